"""What an eviction leaves in a gang's status: its conditions, its backoff and its time spent."""

import math

from msgspec.structs import replace

from closeknit.apis import workload as wire
from closeknit.apis.scalars import to_seconds, to_time
from closeknit.controller.state import check_list
from closeknit.controller.state.record import GangRecord
from closeknit.model import (
    Cause,
    Stopping,
)
from closeknit.model.health import DRAINED
from closeknit.model.policy import Timeouts

HOUR = 3600.0
DEACTIVATED = "Deactivated"
JOB_SUSPENDED = "JobSuspended"
NOT_RUNNING = "Not all of its pods run."
TIMEOUT = "PodsReadyTimeout"
CHECK_RETRY = "AdmissionCheck"

_OWN_REASON = (
    Cause.NODE_FAILURES,
    Cause.NODE_DRAINED,
    Cause.MAINTENANCE,
    Cause.BOOKING,
    Cause.BOOKING_ENDED,
    Cause.CLUSTER_QUEUE_STOPPED,
    Cause.LOCAL_QUEUE_STOPPED,
)
_PREEMPTIONS = frozenset(Cause) - set(_OWN_REASON)
_RETURNS: dict[str, str] = {
    TIMEOUT: "BackoffFinished",
    CHECK_RETRY: "BackoffFinished",
    DEACTIVATED: "Reactivated",
    JOB_SUSPENDED: "JobResumed",
    Cause.CLUSTER_QUEUE_STOPPED: "ClusterQueueRestarted",
    Cause.LOCAL_QUEUE_STOPPED: "LocalQueueRestarted",
}
"""The evictions that keep a gang out of line for a time, and the reason for its return."""


def shown_as(reason: str) -> str:
    """The reason of the condition `Evicted`."""
    return "Preempted" if reason in _PREEMPTIONS else str(reason)


def note_eviction(
    record: GangRecord, reason: str, message: str, now: float, lost: float
) -> wire.Eviction:
    """Take the admission out of its status, and give the reason in its conditions."""
    shown = shown_as(reason)
    eviction = wire.Eviction(to_time(now), str(reason), message, lost)
    recent = [e for e in record.status.closeknit.defragmented if now - e.at.timestamp() < HOUR]
    recent += [eviction] if reason == Cause.DEFRAGMENTATION else []
    erase_admission(record)
    check_list.reset(record, now)
    record.update_own_status(last_eviction=eviction, defragmented=tuple(recent))
    record.set_condition("QuotaReserved", False, Stopping.reason, message, now)
    record.set_condition("Admitted", False, "NoReservation", "It holds no quota.", now)
    record.set_condition("Evicted", True, shown, message, now)
    if reason in _PREEMPTIONS:
        record.set_condition("Preempted", True, str(reason), message, now)
    record.set_condition("Requeued", reason not in _RETURNS, shown, message, now)
    if record.job:
        record.set_condition("PodsReady", False, "WaitForStart", NOT_RUNNING, now)
    event = shown if reason in _PREEMPTIONS else f"EvictedDueTo{shown}"
    record.queue_event(event, message, warning=True)
    return eviction


def note_return(record: GangRecord, now: float) -> None:
    """Say that it is back in line, if its eviction had kept it out."""
    was = record.condition("Requeued")
    if was and was.status == "False":
        reason = _RETURNS.get(was.reason, was.reason)
        record.set_condition("Requeued", True, reason, "It is back in line.", now)


def erase_admission(record: GangRecord) -> None:
    record.update(admission=None, reclaimable_pods=(), unhealthy_nodes=())
    bad = tuple(each for each in record.status.closeknit.bad_nodes if each.evidence != DRAINED)
    record.update_own_status(stalled_since=None, bandwidth=None, bad_nodes=bad, requests=())
    record.update_own_status(pod_sets=(), intent=None, queue="", released_at=None, indexes=())
    record.update_own_status(pod_set_updates=(), booking="", notices=())


def back_off_if_repeated(record: GangRecord, timeouts: Timeouts, now: float) -> None:
    """Whatever the cause, a gang that cannot stay admitted must not be evicted in a tight loop.

    The first eviction costs it no time. Each further one costs twice the last, from a second.
    """
    own = record.status.closeknit
    soon = min(timeouts.start, HOUR)
    quick = record.admission is None or now - record.admission.quota.at < soon
    repeats = own.quick_evictions if quick else 0
    record.update_own_status(quick_evictions=repeats + 1)
    state = record.status.requeue_state or wire.RequeueState()
    until = now + min(2.0 ** min(repeats - 1, 64), timeouts.max_backoff)
    if repeats and until > (to_seconds(state.requeue_at) or 0):
        record.update(requeue_state=replace(state, requeue_at=to_time(math.ceil(until))))


def count_run_time(record: GangRecord, now: float) -> None:
    """Add the run that is ending to the attained service, and to max-exec-time-seconds.

    Reactivating a gang gives it its whole time limit again, but leaves its service.
    """
    if record.admission is None:
        return
    spec = record.desired_workload.spec
    ran = max(0, round(now - record.admission.quota.at)) if record.is_admitted else 0
    record.update_own_status(served_seconds=record.status.closeknit.served_seconds + ran)
    if spec.maximum_execution_time_seconds:
        spent = record.status.accumulated_past_execution_time_seconds + ran
        record.update(accumulated_past_execution_time_seconds=spent if spec.active else 0)
