"""The engine's public interface: changes and the time go in, and frozen decisions come out."""

from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from functools import partial
from math import inf
from typing import TypeAlias

from closeknit.engine.cache.bandwidth import BandwidthEstimator
from closeknit.engine.cache.release_check import release_blockers
from closeknit.engine.cache.state import State
from closeknit.engine.explain import queue_status
from closeknit.engine.explain.cluster_map import cluster_map
from closeknit.engine.explain.explainer import Explainer
from closeknit.engine.explain.forecast import Forecaster
from closeknit.engine.nodes.node_fit import objection
from closeknit.engine.nodes.work import SECOND
from closeknit.engine.queueing.attempt import place_in_line, queue_order
from closeknit.engine.queueing.growing import wants_more
from closeknit.engine.queueing.order import positions
from closeknit.engine.quota.config import Setting
from closeknit.engine.reservations.bookings import report
from closeknit.engine.scheduler import Scheduler
from closeknit.model import (
    Admission,
    BoundPod,
    ClusterQueue,
    Decision,
    Explanation,
    Flavor,
    Gang,
    Health,
    Hold,
    LocalQueue,
    Node,
    NodeFilter,
    Policy,
    QueueStatus,
    Refusal,
    ReleaseBlockers,
    Resources,
    Stall,
    Topology,
)
from closeknit.model.admission_checks import ProvisioningConfig
from closeknit.model.bandwidth import Bandwidth
from closeknit.model.bookings import Booking, BookingStatus, Notice, StoredBooking
from closeknit.model.cautions import Caution, texts
from closeknit.model.cluster_map import TopologyMap
from closeknit.model.fairness import QueueHistory
from closeknit.model.pod_constraints import NodeZones
from closeknit.model.queues import StoredUsage
from closeknit.model.run_times import RunTimes
from closeknit.model.starts import ExpectedStart
from closeknit.model.values import count_gpus

Fact: TypeAlias = (
    Node | BoundPod | NodeZones | StoredUsage | QueueHistory | Booking | StoredBooking | Setting
)

_ONE_GANG = 8 * SECOND
"""The budget for the remedies of a gang that is asked about alone, and again for its start."""


class Engine:
    """The scheduler as its drivers see it. The controller, planner and simulator each own one."""

    def __init__(self) -> None:
        self._unsettled = State()
        self._scheduler = Scheduler(self._unsettled)
        self._evaluator, self._pending = self._scheduler.evaluator, self._scheduler.pending
        self._calendar = self._evaluator.bookings
        self._config = self._unsettled.config
        self._explainer = Explainer(self._scheduler)
        self._run_times: dict[str, RunTimes] = {}
        self._bandwidth = BandwidthEstimator(self._unsettled)

    @property
    def _state(self) -> State:
        self._unsettled.settle()
        return self._unsettled

    def put(self, fact: Fact) -> None:
        """Add or replace by name. An equal value changes nothing."""
        self._set(fact, present=True)

    def remove(self, fact: Fact) -> None:
        self._set(fact, present=False)

    def _set(self, fact: Fact, *, present: bool) -> None:
        state = self._unsettled
        if isinstance(fact, ClusterQueue) and not present:
            self._run_times.pop(fact.name, None)
        if isinstance(fact, BoundPod):
            state.set_pod(fact.key, fact if present else None)
        elif isinstance(fact, StoredUsage):
            if present and state.past_usage.restore((fact.namespace, fact.name), fact.usage):
                state.changed(may_unblock=True)
        elif isinstance(fact, QueueHistory):
            if present and state.history.restore(fact):
                state.changed(may_unblock=True)
        elif isinstance(fact, Booking | StoredBooking) and not present:
            self._calendar.remove(fact.name)
        elif isinstance(fact, Booking):
            self._calendar.put(fact)
        elif isinstance(fact, StoredBooking):
            self._calendar.restore(fact)
        elif isinstance(fact, NodeZones):
            state.set_zones(fact.name, fact.alignment if present else None)
        elif (
            state.set_node(fact.name, fact if present else None)
            if isinstance(fact, Node)
            else state.set(fact, present=present)
        ):
            self._evaluator.forget_windows()
            if isinstance(fact, Policy | ClusterQueue | LocalQueue):
                self._pending.reorder()

    def put_gang(self, gang: Gang, admission: Admission | None = None) -> None:
        """With an admission the gang is charged as that says, unchecked. Without, it waits."""
        if (gang, admission) != (self.gang(gang.key), self.admission(gang.key)):
            self._scheduler.put(gang.key, gang, admission)
            if admission:
                self._scheduler.recovery.reported.add(gang.key)

    def remove_gang(self, key: str) -> None:
        if key in self._unsettled.gangs:
            self._scheduler.put(key, None, None)

    def restore_hold(self, hold: Hold) -> None:
        """Take up a hold that was recorded before a restart, if it is still a sound one."""
        self._scheduler.restore_hold(hold)

    def restore_booked(self, key: str, booking: str) -> None:
        """Say that an admitted gang ran in a booking before a restart. That may have ended."""
        self._calendar.restore_gang(key, booking)

    def review_bookings(self, now: float) -> None:
        """Accept or refuse the bookings and pick their nodes, as `decide` does first of all."""
        self._unsettled.examine(now)
        self._evaluator.review_bookings(now)

    def bookings(self) -> list[BookingStatus]:
        """By name, as of their last review."""
        return report.statuses(self._state, self._calendar)

    def booking(self, name: str) -> BookingStatus | None:
        """None until its latest version has been reviewed."""
        return report.status_of(self._state, self._calendar, name)

    def booking_of(self, key: str) -> str:
        """The name of the booking that an admitted gang runs in, or an empty string."""
        return self._unsettled.booked.inside.get(key, "")

    def notices(self, now: float) -> dict[str, list[Notice]]:
        """By gang: the bookings and maintenance windows that may stop it."""
        return report.notices(self._calendar, self._evaluator.windows, now)

    def record_eviction(self, at: float, lost_gpu_seconds: float) -> None:
        """Count an earlier defragmentation eviction against the hourly budget."""
        self._scheduler.record_eviction(at, lost_gpu_seconds)

    def decide(
        self, now: float, limit: int | None = None, work: float = inf, *, catch_up: bool = True
    ) -> list[Decision]:
        """Decisions, already applied here. With a `limit` on admissions, call again for more.

        Under a long line it returns after about that much `work`, and may then be `is_searching`.
        Without `catch_up`, it makes none of the searches that it has put off.
        """
        return self._scheduler.decide(now, limit, work, catch_up=catch_up)

    @property
    def stopped_early(self) -> bool:
        """Whether the last `decide` reached a limit before every waiting gang had had its turn."""
        return self._scheduler.stopped_early

    @property
    def is_searching(self) -> bool:
        """Whether `decide` has searches left to make, even if nothing changes."""
        return self._scheduler.is_searching

    def next_wake(self) -> float | None:
        """When time alone could next change a decision, as of the last `decide`."""
        return self._scheduler.next_wake

    @property
    def version(self) -> int:
        """Rises with each change that could alter a refusal."""
        return self._state.version

    @property
    def policy(self) -> Policy:
        return self._config.policy

    def gang(self, key: str) -> Gang | None:
        return self._unsettled.gangs.get(key)

    def gangs(self) -> list[Gang]:
        return list(self._unsettled.gangs.values())

    def admission(self, key: str) -> Admission | None:
        admitted = self._unsettled.admitted.get(key)
        return admitted.admission if admitted else None

    def hold(self, key: str) -> Hold | None:
        return self._scheduler.holds.hold(key)

    def waiting(self) -> list[Gang]:
        return sorted(self._pending.gangs.values(), key=partial(place_in_line, self._unsettled))

    def positions(self) -> dict[str, int]:
        """Each waiting gang's place in its ClusterQueue's line. A suspended gang has none."""
        return positions(self._state, self._pending)

    def waiting_keys(self) -> list[str]:
        """Those of `waiting`, `reserved` and `growing`, in no order."""
        return [*self._pending.gangs, *self._unsettled.reserved, *(g.key for g in self.growing())]

    def stall(self, key: str) -> Stall | None:
        """The wait of a running gang that has ranks on failed nodes."""
        return self._scheduler.recovery.stall(key)

    def reserved(self) -> list[Gang]:
        """The gangs that hold quota, and wait for their admission checks or then for room."""
        return sorted((held.gang for held in self._unsettled.reserved.values()), key=queue_order)

    def growing(self) -> list[Gang]:
        """The admitted elastic gangs that wait for more pods. `explain` says why."""
        return [each.gang for each in self._unsettled.elastic.values() if wants_more(each)]

    def is_growing(self, key: str) -> bool:
        return key in self._unsettled.elastic and wants_more(self._unsettled.elastic[key])

    def checks_for(self, gang: Gang, admission: Admission) -> list[str]:
        """The admission checks that must pass before a gang with that quota is placed."""
        quota = admission.quota
        return self._config.checks_for(quota.cluster_queue, quota.flavors, gang)

    def check_problem(self, name: str) -> str | None:
        """Why an AdmissionCheck that exists is not active."""
        return self._config.check_problem(name)

    def provisioning_for(self, check: str) -> ProvisioningConfig | None:
        return self._config.provisioning_for(check)

    @property
    def backlog(self) -> int:
        """How many gangs wait."""
        return len(self._pending.gangs)

    def refusal(self, key: str, now: float) -> Refusal:
        self._unsettled.examine(now)
        return self._explainer.refusal(self._state.gangs[key], now)

    def explain(self, key: str, now: float) -> Explanation:
        """All that can be said of one waiting gang, with its expected start."""
        self._unsettled.examine(now)
        gang = self._state.gangs[key]
        found = self._explainer.explain(gang, now, _ONE_GANG, _ONE_GANG, first_remedy=False)
        return found.with_start(self.forecast([key], now, _ONE_GANG).get(key, ExpectedStart()))

    def explain_all(
        self, keys: Iterable[str], now: float, budget: float, *, first_remedy: bool = False
    ) -> dict[str, Explanation]:
        """Why many gangs wait, without their starts. The first of them get the budget of work."""
        self._unsettled.examine(now)
        gangs = (self._state.gangs[key] for key in keys)
        return self._explainer.explain_all(gangs, now, budget, first_remedy=first_remedy)

    def forecast(self, keys: Iterable[str], now: float, budget: float) -> dict[str, ExpectedStart]:
        """The expected starts of those of the gangs that wait for nothing but their turn."""
        self._unsettled.examine(now)
        gangs = (self._state.gangs[key] for key in keys)
        wanted = [gang.key for gang in gangs if self._explainer.awaits_its_turn(gang, now)]
        if not wanted:
            return {}
        trials = self._explainer.trials(now)
        return Forecaster(self._state, trials, self._run_times).starts(wanted, budget)

    def record_run(self, key: str, now: float) -> None:
        """Count an admitted gang that has just come to its end among its queue's run times."""
        runs = self._unsettled.admitted.get(key)
        if runs and runs.queue and not runs.admission.reserved:
            known = self.run_times(runs.queue)
            self._run_times[runs.queue] = known.plus(runs.gang.gpus, now - runs.at)

    def run_times(self, queue: str) -> RunTimes:
        return self._run_times.get(queue, RunTimes())

    def restore_run_times(self, queue: str, stored: RunTimes) -> None:
        """Take up what a ClusterQueue's status holds, unless more has been seen since."""
        if stored.jobs > self.run_times(queue).jobs:
            self._run_times[queue] = stored

    def health(self, name: str, now: float) -> Health:
        self._unsettled.examine(now)
        return self._unsettled.node_health.health(name)

    def unreachable(self, now: float) -> Mapping[str, float]:
        """The last heartbeat of each node that has stopped answering, other than in an outage."""
        self._unsettled.examine(now)
        return self._unsettled.node_health.unreachable

    def spares(self) -> list[str]:
        """The nodes that are kept free of ordinary work, as of the last time given."""
        nodes = self._state.ledger.nodes
        chosen = (nodes[column] for column in self._evaluator.spares.columns)
        return [node.name for node in chosen if node]

    def release_blockers(self, key: str) -> ReleaseBlockers:
        return release_blockers(self._state, key)

    def bandwidth(self, admission: Admission) -> Bandwidth:
        """How wide a placement is and, where the policy has link rates, how fast."""
        return self._bandwidth.bandwidth(admission)

    def cluster_queues(self) -> list[ClusterQueue]:
        return [queue for name, queue in sorted(self._config.queues.items()) if name]

    def local_queues(self) -> list[LocalQueue]:
        return [queue for _, queue in sorted(self._config.local_queues.items())]

    def cluster_queue_of(self, gang: Gang) -> str:
        """The one that admitted it, or else the one that its LocalQueue names, if any."""
        if admission := self.admission(gang.key):
            return admission.quota.cluster_queue
        local = self._config.local_queues.get((gang.namespace, gang.queue))
        return local.cluster_queue if local else ""

    def queue_status(self, name: str) -> QueueStatus:
        return queue_status.queue_status(self._state, name)

    def local_queue_status(self, namespace: str, name: str) -> QueueStatus:
        return queue_status.local_queue_status(self._state, namespace, name)

    def cohort_share(self, name: str) -> Fraction | None:
        """A cohort's weighted share. None stands for infinity: a borrower of weight zero."""
        infinite, share = self._state.config.accounts.cohorts[name].share()
        return None if infinite else share

    def cluster_map(
        self, now: float, gpus: int | None = None, assumed: Iterable[Topology] = ()
    ) -> tuple[TopologyMap, ...]:
        """Who is where. Slots are for jobs of `gpus`, or else of the size that suits each level.

        With no Topology, it draws by those `assumed`.
        """
        return cluster_map(self._evaluator, now, gpus, assumed)

    def warnings(self) -> list[str]:
        return texts(self.cautions())

    def cautions(self) -> list[Caution]:
        found = queue_status.cautions(self._state, self._evaluator.windows)
        return [*found, *report.cautions(self._state, self._calendar)]

    def node(self, name: str) -> Node | None:
        return self._unsettled.ledger.node(name)

    def nodes(self) -> list[Node]:
        return sorted(filter(None, self._unsettled.ledger.nodes), key=lambda node: node.name)

    def idle_nodes(self, among: NodeFilter, ignoring: Collection[str] = ()) -> list[Node]:
        """Usable GPU nodes that no gang is promised, and where no pod but those holds a GPU."""
        state = self._state

        def is_idle(node: Node) -> bool:
            pods = state.pods_on.get(node.name, {}).values()
            taken = any(count_gpus(pod.requests) for pod in pods if pod.key not in ignoring)
            return not taken and not state.gangs_on.get(state.ledger.columns[node.name])

        usable = (node for node in self.nodes() if not objection(among, node))
        return [node for node in usable if count_gpus(node.allocatable) and is_idle(node)]

    def promised_nodes(self) -> set[str]:
        """The nodes that an admitted gang has ranks on, or that are held or booked."""
        state = self._state
        columns = [column for column, gangs in state.gangs_on.items() if gangs]
        columns += self._calendar.columns()
        nodes = (state.ledger.nodes[c] for c in (*columns, *self._scheduler.holds.columns()))
        restored = (name for hold in self._scheduler.holds.restored.values() for name in hold.nodes)
        return {*(node.name for node in nodes if node), *restored}

    def has_room(self, name: str, requests: Resources) -> bool:
        """Whether so much of that node is neither promised nor in use."""
        ledger = self._state.ledger
        vector, column = ledger.vector(requests), ledger.column(name)
        return all(amount <= ledger.free[row, column] for row, amount in vector.items())

    def flavor(self, name: str) -> Flavor | None:
        return self._config.flavors.get(name)

    def topology(self, name: str) -> Topology | None:
        return self._config.topologies.get(name)

    def check(self) -> None:
        """Raise AssertionError if what is kept incrementally differs from a rebuild."""
        queue_status.audit(self._state)
