"""Changes with which a waiting gang would fit. `confirmation` then tries each in the line."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from math import floor
from typing import NamedTuple

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.explain.bookings import next_closures
from closeknit.engine.explain.diagnose import QUOTA_ONLY, lacks_nodes
from closeknit.engine.explain.trial import Trial
from closeknit.engine.nodes.node_fit import selects
from closeknit.engine.placement.best_domain import in_service
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.config import Setting
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.backfill import footprint
from closeknit.model import (
    ClusterQueue,
    Defragmentation,
    Gang,
    Mode,
    Node,
    PodSet,
    Preempt,
    Quota,
    Refusal,
    Slice,
    Strategy,
    Toleration,
    count_gpus,
    format_amount,
    untolerated,
)
from closeknit.model.text import clock, listing, plural, short_level
from closeknit.model.values import Amounts

_MAX_SIZES_TRIED = 8


class Proposal(NamedTuple):
    """A change with which a gang would start, if no other gang were waiting."""

    kind: str
    text: str
    """The opening of a sentence, such as `With 4 pods`."""
    make: Callable[[Gang, Trial], None]
    identity: Hashable = None
    """What is changed, for a change to the cluster. None for a change to the gang itself."""
    evicts: bool = False


class Proposals:
    """Tries changes to a waiting gang or to the cluster. Identical gangs share the results."""

    def __init__(
        self, evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, flavors: FlavorAssignment
    ) -> None:
        self._evaluator, self._state = evaluator, evaluator.state
        self._attempt, self._flavors = attempt, flavors
        self._main = max(attempt.gang.pod_sets, key=lambda pod_set: (pod_set.gpus, pod_set.count))
        self._found: dict[str, list[Proposal]] = {}

    def of(self, kind: str) -> list[Proposal]:
        """The changes of one kind that work, the smallest first."""
        searches = {
            "strategy": self._best_effort,
            "time-limit": self._time_limit,
            "toleration": self._toleration,
            "quota-only": self._quota_only,
            "slices": self._smaller_slices,
            "preferred": self._looser_level,
            "defragmentation": self._defragmentation,
            "preemption": self._preemption,
            "quota": self._more_quota,
            "nodes": self._back_in_service,
            "spares": self._no_spares,
            "priority": self._higher_priority,
            "pods": self._fewer_pods,
        }
        if kind not in self._found:
            self._found[kind] = list(searches[kind]())
        return self._found[kind]

    def _plan(self, **edits: object) -> AdmissionPlan | None:
        """How the gang would start with these of its fields changed."""
        attempt = self._evaluator.attempt(replace(self._attempt.gang, **edits), self._attempt.now)
        return None if isinstance(attempt, Refusal) else self._evaluator.plan(attempt)

    def _edit(self, kind: str, text: str, **edits: object) -> list[Proposal]:
        """The proposal to change these fields of the gang, if that works."""

        def make(gang: Gang, trial: Trial) -> None:
            held = trial.state.reserved.get(gang.key)
            trial.scheduler.put(gang.key, replace(gang, **edits), held.admission if held else None)

        plan = self._plan(**edits)
        return [Proposal(kind, text, make, evicts=bool(plan.victims))] if plan else []

    def _with(self, kind: str, text: str, pod_set: PodSet) -> list[Proposal]:
        pod_sets = self._attempt.gang.pod_sets
        changed = tuple(pod_set if each is self._main else each for each in pod_sets)
        return self._edit(kind, text, pod_sets=changed)

    def _best_effort(self) -> Iterator[Proposal]:
        if self._evaluator.plan(self._attempt):
            queue = replace(self._attempt.queue, strategy=Strategy.BEST_EFFORT)
            yield _setting("strategy", f"With BestEffortFIFO on ClusterQueue {queue.name}", queue)

    def _time_limit(self) -> Iterator[Proposal]:
        for start in next_closures(self._evaluator, self._attempt):
            text = f"With a time limit that ends by {clock(start)}"
            if found := self._edit("time-limit", text, time_limit=floor(start - self._attempt.now)):
                yield from found
                return

    def _smaller_slices(self) -> Iterator[Proposal]:
        main, asked = self._main, self._main.topology
        if asked.group:
            return
        if asked.slices:
            level, size, inner = asked.slices[0].level, asked.slices[0].size, asked.slices[1:]
        elif asked.mode is Mode.REQUIRED and asked.level:
            level, size, inner = asked.level, main.count, ()
            asked = replace(asked, mode=Mode.PREFERRED)
        else:
            return
        step = inner[0].size if inner else 1
        sizes = [n for n in range(size // 2, 1, -1) if main.count % n == 0 and n % step == 0]
        for smaller in sizes[:_MAX_SIZES_TRIED]:
            changed = replace(asked, slices=(Slice(level, smaller), *inner))
            text = f"With slices of {smaller}"
            if not main.topology.slices:
                text = f"With {short_level(level)} preferred and slices of {smaller}"
            if found := self._with("slices", text, replace(main, topology=changed)):
                yield from found
                return

    def _looser_level(self) -> Iterator[Proposal]:
        asked, gang = self._main.topology, self._attempt.gang
        if asked.mode is not Mode.REQUIRED or not asked.level:
            return
        pod_sets = tuple(
            replace(each, topology=replace(each.topology, mode=Mode.PREFERRED))
            if each.topology.mode is Mode.REQUIRED
            else each
            for each in gang.pod_sets
        )
        text = f"With {short_level(asked.level)} preferred instead of required"
        yield from self._edit("preferred", text, pod_sets=pod_sets)

    def _fewer_pods(self) -> Iterator[Proposal]:
        main = self._main
        step = main.topology.slices[0].size if main.topology.slices else 1
        yield from _first_working(
            range(main.count - step, 0, -step),
            lambda n: self._with("pods", f"With {plural(n, 'pod')}", replace(main, count=n)),
        )

    def _higher_priority(self) -> Iterator[Proposal]:
        owners = (hold.gang.priority for hold in self._evaluator.holds.active.values())
        others = sorted({*self._state.priorities, *owners})
        yield from _first_working(
            [priority for priority in others if priority >= self._attempt.gang.priority],
            lambda n: self._edit("priority", f"With a priority above {n}", priority=n + 1),
        )

    def _defragmentation(self) -> Iterator[Proposal]:
        attempt = self._attempt
        rules = replace(attempt.policy.defragmentation, after=0.0)
        rules = rules if attempt.defragments else replace(rules, enabled=True)
        change = "With defragmentation.after at 0s"
        if not attempt.defragments:
            change = "With defragmentation enabled in the SchedulerPolicy"
        for relaxed in dict.fromkeys((rules, Defragmentation(rules.enabled))):
            policy = replace(attempt.policy, defragmentation=relaxed)
            changed = replace(attempt, policy=policy, defragments=True)
            if self._evaluator.plan(changed):
                yield _setting("defragmentation", change, policy)
                return
            change += ", and no minimum runtime or hourly budget,"

    def _preemption(self) -> Iterator[Proposal]:
        attempt, rules = self._attempt, self._attempt.queue.preemption
        changes = {}
        if rules.within_queue is Preempt.NEVER:
            lower = replace(rules, within_queue=Preempt.LOWER_PRIORITY)
            changes["withinClusterQueue: LowerPriority"] = lower
        if attempt.queue.cohort and rules.reclaim is not Preempt.ANY:
            changes["reclaimWithinCohort: Any"] = replace(rules, reclaim=Preempt.ANY)
        for setting, changed in changes.items():
            queue = replace(attempt.queue, preemption=changed)
            if self._evaluator.plan(replace(attempt, queue=queue)):
                yield _setting("preemption", f"With {setting} on {queue.name}", queue)

    def _more_quota(self) -> Iterator[Proposal]:
        attempt = self._attempt
        if not (lacking := attempt.quota_shortfall(self._flavors.usage)):
            return
        with what_if(self._state) as scenario:
            scenario.with_quotas(_raised(attempt.queue, lacking))
            plan = self._plan()
        if plan:
            yield more_quota(attempt.queue, lacking)

    def _toleration(self) -> Iterator[Proposal]:
        """Only for the taint that most of its nodes have: a rarer one is there to keep jobs off."""
        requests, gang = self._flavors.requests, self._attempt.gang
        if not any(node and node.taints for node in self._state.ledger.nodes):
            return
        self._state.ledger.work.spend(5 * len(self._state.ledger.nodes))
        taints = Counter(
            untolerated(in_service(node).taints, request.pod.nodes.tolerations)
            for node in filter(None, self._state.ledger.nodes)
            for request in requests
            if selects(request.pod.nodes, node) and count_gpus(node.allocatable)
        )
        for taint, _ in taints.most_common(1):
            if taint:
                added = Toleration(taint.key, "Exists")
                pod_sets = tuple(
                    replace(s, nodes=replace(s.nodes, tolerations=(*s.nodes.tolerations, added)))
                    for s in gang.pod_sets
                )
                change = f"With a toleration for {taint.key}, on the job or its flavor,"
                yield from self._edit("toleration", change, pod_sets=pod_sets)

    def _quota_only(self) -> Iterator[Proposal]:
        state = self._state
        bare = (part for part in self._flavors.pod_sets if lacks_nodes(state, part))
        if names := sorted({name for part in bare for name in part.flavors.values()}):
            flavors = [replace(state.config.flavors[name], quota_only=True) for name in names]
            with what_if(state) as scenario:
                scenario.with_flavors(flavors)
                plan = self._plan()
            change = (
                f"If an autoscaler adds the nodes of ResourceFlavor {listing(names)}, "
                f"then with the annotation {QUOTA_ONLY} on it"
            )
            if plan:
                yield _setting("quota-only", change, *flavors)

    def _no_spares(self) -> Iterator[Proposal]:
        if self._attempt.policy.spares:
            policy = replace(self._attempt.policy, spares=None)
            with what_if(self._state) as scenario:
                scenario.with_policy(policy)
                plan = self._plan()
            if plan:
                yield _setting("spares", "With no spares in the SchedulerPolicy", policy)

    def _back_in_service(self) -> Iterator[Proposal]:
        attempt, faulty = self._attempt, set(self._state.node_health.faulty)
        down = {
            column: node
            for column, node in enumerate(self._state.ledger.nodes)
            if node
            and (node.cordoned or not node.ready or column in faulty)
            and any(selects(request.pod.nodes, node) for request in self._flavors.requests)
        }
        if not down:
            return
        with what_if(self._state) as scenario:
            scenario.with_repaired(down.values())
            node_set = self._evaluator.node_set(attempt.gang, attempt.now).avoiding(list(down))
            plan = self._evaluator.plan(replace(attempt, node_set=node_set))
        if plan:
            used, _ = footprint(node_set, plan.flavors, plan.placed)
            yield _repair({column: down[column] for column in used if column in down})
            yield _repair(down)  # Gangs further ahead may take the first few.


def more_quota(queue: ClusterQueue, extra: Amounts) -> Proposal:
    amounts = [f"{format_amount(r, n)} more {r} of {f}" for (f, r), n in extra.items()]
    text = f"With {listing(amounts)} in the nominalQuota of {queue.name}"
    return _setting("quota", text, _raised(queue, extra))


def _setting(kind: str, text: str, *settings: Setting) -> Proposal:
    """The proposal to put these objects in place of the cluster's own."""

    def make(_: Gang, trial: Trial) -> None:
        for each in settings:
            trial.state.set(each, present=True)

    return Proposal(kind, text, make, settings)


def _repair(nodes: dict[int, Node]) -> Proposal:
    """The proposal to put the nodes of these columns back in service."""

    def make(_: Gang, trial: Trial) -> None:
        state = trial.state
        state.node_health.faulty = [each for each in state.node_health.faulty if each not in nodes]
        for node in nodes.values():
            state.fit_cache.set_node(node.name, in_service(node))
        state.cluster_changed(may_unblock=True)

    names = sorted(node.name for node in nodes.values())
    return Proposal("nodes", f"With {listing(names)} back in service", make, tuple(names))


def _first_working(
    values: Sequence[int], attempt: Callable[[int], list[Proposal]]
) -> list[Proposal]:
    """The proposal for the first value that works. All later ones are taken to work too."""
    index = bisect_left(values, True, key=lambda value: bool(attempt(value)))
    return attempt(values[index]) if index < len(values) else []


def _raised(queue: ClusterQueue, extra: Amounts) -> ClusterQueue:
    def raised(quota: Quota) -> Quota:
        return replace(quota, nominal=quota.nominal + extra.get((quota.flavor, quota.resource), 0))

    groups = (replace(g, quotas=tuple(map(raised, g.quotas))) for g in queue.resource_groups)
    return replace(queue, resource_groups=tuple(groups))
