"""A gang's state machine: the table of allowed transitions, and the code that makes each.

A transition changes the record's phase, its status and the engine together. Nothing here waits or
calls the API server; the reconcilers write the status afterwards.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from closeknit.apis import workload as wire
from closeknit.apis.scalars import to_time
from closeknit.controller.state import check_list, evictions
from closeknit.controller.state.decision_log import DecisionLog
from closeknit.controller.state.evictions import DEACTIVATED, NOT_RUNNING, TIMEOUT
from closeknit.controller.state.pod_groups import is_pod_group, released_pods
from closeknit.controller.state.record import GangRecord, Phase
from closeknit.controller.state.write_order import WriteOrder, nodes_of
from closeknit.convert.objects.link_rates import write_bandwidth
from closeknit.convert.state.check_states import RETRY, final_updates, is_reserved, with_checks
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.gangs import refreshed
from closeknit.convert.state.pods import is_stuck
from closeknit.convert.state.workload_status import write_admission, write_hold, write_requests
from closeknit.jobs import adapter_for, suspend
from closeknit.model import (
    Admission,
    Admit,
    Decision,
    Evict,
    FrozenMap,
    Hold,
    Refusal,
    Stall,
    Stopping,
    Swap,
)
from closeknit.model.admission_checks import AwaitingChecks
from closeknit.model.decisions import Resize
from closeknit.model.sizes import in_part
from closeknit.model.text import ADMITTED, listing, plural

_SWAPS_KEPT = 10
_ENDS = {Phase.FINISHED, Phase.DELETED}
ALLOWED = {
    Phase.PENDING: {Phase.QUOTA_RESERVED, Phase.ADMITTED, *_ENDS},
    Phase.QUOTA_RESERVED: {Phase.ADMITTED, Phase.PENDING, *_ENDS},
    Phase.ADMITTED: {Phase.RESUMED, Phase.PENDING, *_ENDS},
    Phase.RESUMED: {Phase.RELEASED, Phase.PENDING, *_ENDS},
    Phase.RELEASED: {Phase.PENDING, *_ENDS},
    Phase.FINISHED: {Phase.DELETED},
    Phase.DELETED: set(),
}
"""The phases that may follow each. The way back to `PENDING` is an eviction."""


class Transitions:
    """Every gang's record, and the operations that move it from phase to phase."""

    def __init__(self, sync: EngineSync, wake: Callable[[str], None]) -> None:
        self.sync = sync
        self.engine = sync.engine
        self.wake = wake
        self.decision_log = DecisionLog(sync.engine)
        self.write_order = WriteOrder(sync, wake)
        self.records: dict[str, GangRecord] = {}
        self.undecided: set[str] = set()
        """Gangs that the engine has been told of since it last considered everybody."""
        self._on_node: dict[str, set[GangRecord]] = defaultdict(set)

    def on_node(self, node: str) -> list[GangRecord]:
        """The admitted gangs with a rank there."""
        return list(self._on_node.get(node, ()))

    def carry_out(self, decision: Decision, now: float) -> None:
        """The engine has already applied it to itself."""
        if isinstance(decision, Admit):
            record = self.records[decision.gang.key]
            victims = [self._displace(each, now) for each in decision.victims]
            self.admit(record, decision.admission, victims, now)
        elif isinstance(decision, Evict):
            self._displace(decision, now)
        elif isinstance(decision, Swap):
            self._swap(decision, now)
        elif isinstance(decision, Resize):
            self._resize(decision, now)
        elif isinstance(decision, Stall):
            self._stall(decision, now)
        else:
            self.decision_log.held(self.records[decision.gang], decision)
            hold = write_hold(decision) if isinstance(decision, Hold) else None
            self.records[decision.gang].update_own_status(hold=hold)
            self.wake(decision.gang)

    def admit(
        self, record: GangRecord, admission: Admission, victims: Sequence[wire.Victim], now: float
    ) -> None:
        """Give a gang its quota, its nodes or both, and say so in its status."""
        self.charge(record, admission)
        self.publish_admission(record, admission, victims, now)

    def publish_admission(
        self, record: GangRecord, admission: Admission, victims: Sequence[wire.Victim], now: float
    ) -> None:
        queue, at = admission.quota.cluster_queue, admission.quota.at
        had_quota = is_reserved(record.status) and not admission.reserved
        self.take(record, admission, victims, None if had_quota else queue)
        record.update_own_status(hold=None, explanation=None, queue=record.gang.queue)
        if not had_quota:
            self._note_reservation(record, admission, now)
        check_list.follow_queue(record, self.sync, now)
        if admission.reserved:
            message = self._reserved_message(record, admission, victims)
            record.set_condition("Admitted", False, AwaitingChecks.reason, message, now)
            record.queue_event("QuotaReserved", message)
            self.decision_log.tell(record, "QuotaReserved", message)
        else:
            record.update_own_status(pod_set_updates=final_updates(record.status))
            message = self._admitted_message(admission, victims) + in_part(record.gang, admission)
            record.set_condition("Admitted", True, "Admitted", message, at)
            if record.job:
                record.set_condition("PodsReady", False, "WaitForStart", NOT_RUNNING, now)
            record.queue_event("Admitted", message)
            self.decision_log.admitted(record, admission, message)
        self.sync_to_engine(record, now)
        self.wake(record.key)

    def _note_reservation(self, record: GangRecord, admission: Admission, now: float) -> None:
        queue, at = admission.quota.cluster_queue, admission.quota.at
        check_list.reset(record, now, only=RETRY)
        evictions.note_return(record, now)
        reserved = f"Quota reserved in ClusterQueue {queue}." if queue else "It runs without quota."
        # Its time is the admission's, so it must be new even if no eviction was written between.
        record.set_condition("QuotaReserved", False, "Pending", "", now)
        record.set_condition("QuotaReserved", True, "QuotaReserved", reserved, at)
        for past in filter(record.is_condition_true, ("Evicted", "Preempted")):
            was = record.condition(past)
            text = f"Previously: {was and was.message}"
            record.set_condition(past, False, "QuotaReserved", text, now)
        self.decision_log.reserved(record, admission)

    def charge(self, record: GangRecord, admission: Admission) -> None:
        """Give it an admission, newly decided or found in the API, without touching its status."""
        # closeknit finds nodes only for a job that it is still to start, or whose pods it gates.
        steered = record.job and (record.suspended or suspend.gates_its_pods(record.job))
        starts = (admission.is_whole or steered) and not admission.reserved
        _enter(record, Phase.ADMITTED if starts else Phase.QUOTA_RESERVED)
        self._move(record, admission)
        record.decided = record.gang.pod_sets
        record.since, record.progress = None if admission.reserved else admission.quota.at, None
        record.most_pods, record.resume_error = 0, ""
        self.follow_job(record)

    def follow_job(self, record: GangRecord) -> None:
        """Move an admitted gang on to the phase that its job and its status show."""
        released = record.status.closeknit.released_at is not None
        begun = released or not record.suspended or is_pod_group(record)
        if record.phase is Phase.ADMITTED and begun:
            _enter(record, Phase.RESUMED)
        if record.phase is Phase.RESUMED and released:
            _enter(record, Phase.RELEASED)

    def release(self, record: GangRecord, pods: int, now: float) -> None:
        """The point of no return: once it is written, a restart finishes the release."""
        _enter(record, Phase.RELEASED)
        record.update_own_status(released_at=to_time(now))
        message = f"Released {plural(pods, 'pod')} to their nodes together."
        record.queue_event("Released", message)
        self.decision_log.tell(record, "Released", message)

    def take(
        self,
        record: GangRecord,
        admission: Admission,
        victims: Sequence[wire.Victim],
        queue: str | None,
    ) -> None:
        """Put it in the status, to be written once its room is free. A swap takes no quota."""
        written = self._write(record, admission)
        intent = wire.Intent(
            written, to_time(admission.quota.at), tuple(victims), admission.reserved
        )
        record.update_own_status(intent=intent if victims else None)
        self.write_order.take(record.key, nodes_of(admission), queue, [v.workload for v in victims])

    def amend(self, record: GangRecord, admission: Admission, now: float) -> None:
        """Give back ranks that it no longer needs, or record where its pods have been bound."""
        queue = admission.quota.cluster_queue
        self.write_order.vacate(record.key, nodes_of(record.admission), queue)
        self._move(record, admission)
        self._write(record, admission)
        if record.phase is Phase.QUOTA_RESERVED and admission.is_whole:
            # A takeover may have noted these for the ranks that had nodes then.
            record.update_own_status(released_at=None, indexes=())
            self.charge(record, admission)
        self.sync_to_engine(record, now)

    def evict(
        self, record: GangRecord, reason: str, message: str, now: float, lost: float = 0.0
    ) -> wire.Eviction:
        """`reason` is a `Cause`, or Kueue's name for why the controller itself evicts."""
        self.decision_log.evicted(record, evictions.shown_as(reason), str(reason), message, lost)
        evictions.count_run_time(record, now)
        evictions.back_off_if_repeated(record, self.engine.policy.timeouts, now)
        if record.is_reserved:
            record.update_own_status(explanation=None)
        self._free(record, Phase.PENDING)
        eviction = evictions.note_eviction(record, reason, message, now, lost)
        self.sync_to_engine(record, now)
        self.wake(record.key)
        return eviction

    def roll_back(self, record: GangRecord, message: str, now: float) -> None:
        """Evict it, and keep it out of line for twice as long as the last time."""
        timeouts, state = self.engine.policy.timeouts, record.status.requeue_state
        failures = state.count if state else 0
        self.decision_log.timed_out(record)
        limit = self.engine.policy.pods_ready.backoff_limit
        if limit is not None and failures >= limit:
            record.update_spec(active=False)
            spent = (
                f"It has used the policy's backoffLimitCount of {limit}, and is deactivated. "
                "To try again, set its Workload's spec.active to true."
            )
            self.evict(record, DEACTIVATED, f"{message} {spent}", now)
            record.update(requeue_state=None)
            return
        wait = min(timeouts.backoff * 2.0 ** min(failures, 64), timeouts.max_backoff)
        record.update(requeue_state=wire.RequeueState(failures + 1, to_time(math.ceil(now + wait))))
        self.evict(record, TIMEOUT, message, now)

    def finish(self, record: GangRecord, outcome: str, now: float) -> None:
        """As with Kueue, it keeps the admission that it ran under, for the record."""
        if not (record.workload and record.workload.status.admission):
            evictions.erase_admission(record)
        record.update_own_status(intent=None, hold=None, explanation=None)
        message = f"The job {outcome.lower()}."
        record.set_condition("Finished", True, outcome, message, now)
        record.queue_event("Finished", message)
        self.decision_log.finished(record, message)
        self.engine.record_run(record.key, now)
        self.withdraw(record, Phase.FINISHED)

    def withdraw(self, record: GangRecord, phase: Phase = Phase.DELETED) -> None:
        """Take it out of the engine for good."""
        self._free(record, phase)
        if record.last_synced:
            self.engine.remove_gang(record.key)
            record.last_synced = None
        self.wake(record.key)

    def sync_to_engine(self, record: GangRecord, now: float) -> None:
        job, admitted = record.job, record.admission is not None
        gang = refreshed(
            record.gang, job, record.status, record.pods.values(), admitted, self.sync, now
        )
        blocked = None if admitted else gang.blocked or self._unwritten(record, now)
        gang = replace(gang, blocked=blocked, bad_nodes=FrozenMap(gang.bad_nodes | record.closed))
        gang = with_checks(gang, record.status, admitted=record.is_admitted)
        if record.last_synced != (gang, record.admission):
            record.last_synced = (gang, record.admission)
            self.undecided.add(record.key)
            self.engine.put_gang(gang, record.admission)
        explained = record.is_admitted and record.status.closeknit.explanation
        if explained and not self.engine.is_growing(record.key):
            record.update_own_status(explanation=None)

    def _unwritten(self, record: GangRecord, now: float) -> Refusal | None:
        """What keeps it out of line until the reconciler has caught up."""
        stopping = self.write_order.is_freeing(record.key) or not has_stopped(record, now)
        stopping = stopping or (record.job is not None and suspend.is_injected(record.job))
        return record.create_error or (Stopping() if stopping else None)

    def _swap(self, swap: Swap, now: float) -> None:
        record = self.records[swap.gang.key]
        victims = [self._displace(each, now) for each in swap.victims]
        self.write_order.vacate(record.key, frozenset(move.old for move in swap.moves), None)
        self._move(record, swap.admission)
        self.take(record, swap.admission, victims, None)
        swaps = (*record.status.closeknit.swaps, wire.Swap(to_time(now), swap.message))
        record.update_own_status(swaps=swaps[-_SWAPS_KEPT:])
        record.queue_event("Swapped", swap.message, warning=True)
        self.decision_log.swapped(record, swap)
        self.sync_to_engine(record, now)
        self.wake(record.key)

    def _resize(self, resize: Resize, now: float) -> None:
        """Pods whose ranks are taken away are removed as strays, once that is written."""
        record, admission = self.records[resize.gang.key], resize.admission
        if resize.shrunk_for:
            self.amend(record, admission, now)
        else:
            victims = [self._displace(each, now) for each in resize.victims]
            self._move(record, admission)
            self.take(record, admission, victims, admission.quota.cluster_queue)
            self.sync_to_engine(record, now)
        reason = "Shrunk" if resize.shrunk_for else "Grown"
        record.queue_event(reason, resize.message, warning=bool(resize.shrunk_for))
        self.decision_log.tell(record, reason, resize.message)
        self.wake(record.key)

    def _stall(self, stall: Stall, now: float) -> None:
        record = self.records[stall.gang]
        nodes = tuple(map(wire.UnhealthyNode, stall.nodes))
        if nodes and nodes != record.status.unhealthy_nodes:
            record.queue_event("WaitingForNode", stall.message, warning=True)
            self.decision_log.tell(record, "WaitingForNode", stall.message)
        if nodes:
            record.set_condition("PodsReady", False, recovery_reason(record), stall.message, now)
        record.update(unhealthy_nodes=nodes)
        record.update_own_status(stalled_since=to_time(stall.since) if nodes else None)
        self.wake(record.key)

    def _move(self, record: GangRecord, admission: Admission) -> None:
        self._leave_nodes(record, nodes_of(record.admission) - nodes_of(admission))
        self.decision_log.metrics.gpu_time.change(record.admission, admission)
        record.admission = admission
        for node in nodes_of(admission):
            self._on_node[node].add(record)

    def _displace(self, decision: Evict, now: float) -> wire.Victim:
        record = self.records[decision.gang.key]
        lost = decision.lost_gpu_seconds
        if decision.cooldown_until:
            record.update_own_status(cooldown_until=to_time(decision.cooldown_until))
        return wire.Victim(
            record.key, self.evict(record, decision.cause, decision.message, now, lost)
        )

    def _write(self, record: GangRecord, admission: Admission) -> wire.Admission:
        written, exact = write_admission(admission, self.engine)
        record.update(admission=written)
        bandwidth = write_bandwidth(self.engine.bandwidth(admission))
        record.update_own_status(
            pod_sets=exact, bandwidth=bandwidth, requests=write_requests(admission)
        )
        record.update_own_status(booking=self.engine.booking_of(record.key))
        return written

    def _free(self, record: GangRecord, phase: Phase) -> None:
        _enter(record, phase)
        if record.admission:
            self.write_order.free(record.key, record.admission)
        self._leave_nodes(record, nodes_of(record.admission))
        self.decision_log.metrics.gpu_time.change(record.admission, None)
        record.admission = record.since = None
        record.failures, record.unschedulable, record.closed = Counter(), {}, {}

    def _leave_nodes(self, record: GangRecord, nodes: frozenset[str]) -> None:
        for node in nodes:
            self._on_node[node].discard(record)
            if not self._on_node[node]:
                del self._on_node[node]

    def _reserved_message(
        self, record: GangRecord, admission: Admission, victims: Sequence[wire.Victim]
    ) -> str:
        checks = listing(self.engine.checks_for(record.gang, admission))
        text = f"Quota reserved in ClusterQueue {admission.quota.cluster_queue}."
        return f"{text} It waits for AdmissionCheck {checks}.{self._displacing(victims)}"

    def _displacing(self, victims: Sequence[wire.Victim]) -> str:
        refs = [self.records[each.workload].gang.ref for each in victims]
        return f" It displaces {listing(refs)}." if refs else ""

    def _admitted_message(self, admission: Admission, victims: Sequence[wire.Victim]) -> str:
        nodes = list(dict.fromkeys(admission.nodes))
        queue = admission.quota.cluster_queue
        text = ADMITTED + (f"by ClusterQueue {queue}: " if queue else "without quota: ")
        placed, unplaced = admission.quota.pods - admission.unplaced, admission.unplaced
        parts = [f"{plural(placed, 'pod')} on {listing(nodes, most=4)}"] if placed else []
        parts += [f"{plural(unplaced, 'pod')} left to kube-scheduler"] if unplaced else []
        text += f"{', and '.join(parts)}.{self._displacing(victims)}"
        return f"{text} {self.engine.bandwidth(admission).message()}" if nodes else text


def _enter(record: GangRecord, phase: Phase) -> None:
    if phase is not record.phase and phase not in ALLOWED[record.phase]:
        raise RuntimeError(f"{record.key} cannot go from {record.phase.name} to {phase.name}")
    record.phase = phase


def has_stopped(record: GangRecord, now: float) -> bool:
    """Whether its job is suspended and its pods have gone, but for any that may never go."""
    if record.job is None:
        return True
    if is_pod_group(record):
        return all(is_stuck(pod, now) for pod in released_pods(record))
    stopped = record.suspended and adapter_for(record.job).stopped(record.job)
    return stopped and all(is_stuck(pod, now) for pod in record.pods.values())


def recovery_reason(record: GangRecord) -> str:
    """PodsReady's reason while some of its pods do not run."""
    ready = record.condition("PodsReady")
    return "WaitForRecovery" if ready and ready.reason != "WaitForStart" else "WaitForStart"
