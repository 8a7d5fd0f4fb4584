"""Keeps a record's `status.admissionChecks`, the one part of the status that others write too.

closeknit adds and removes entries, and resets them on eviction. Each verdict is its controller's.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.scalars import to_seconds, to_time
from closeknit.apis.workload import CheckState, Workload
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.check_states import PENDING, READY, RETRY
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.model import ClusterQueue


def take_verdicts(record: GangRecord, workload: Workload, *, evicting: bool, now: float) -> None:
    """Take over each entry that somebody else has changed since the version that was last seen.

    Every write names the version that it was made on, so none can undo a verdict unseen. While
    it is `evicting`, a pass is for the reservation that has just been lost.
    """
    known = record.workload.status.admission_checks if record.workload else ()
    known += record.checks_sent if record.status_write_unconfirmed else ()
    if changed := [each for each in workload.status.admission_checks if each not in known]:
        put(record, (_reset(e, now) if evicting and e.state == READY else e for e in changed))


def put(record: GangRecord, states: Iterable[CheckState]) -> None:
    by_name = {each.name: each for each in (*record.status.admission_checks, *states)}
    record.update(admission_checks=tuple(by_name.values()))


def follow_queue(record: GangRecord, sync: EngineSync, now: float) -> None:
    """List the checks that apply to it. None is added once it has been admitted."""
    admission, old = record.admission, record.status.admission_checks
    name = admission.quota.cluster_queue if admission else sync.engine.cluster_queue_of(record.gang)
    queue: ClusterQueue | None = sync.value(kinds.CLUSTER_QUEUE, name)
    if queue is None or not (queue.checks or old):
        return
    if admission:
        due = kept = {r.check for r in queue.checks if r.applies_to(admission.quota.flavors)}
    else:
        flavors = [flavor for group in queue.resource_groups for flavor in group.flavors]
        due = {r.check for r in queue.checks if all(r.applies_to([each]) for each in flavors)}
        kept = {rule.check for rule in queue.checks}  # With their counts of retries.
    states = {each.name: each for each in old if each.name in kept}
    states |= {each: CheckState(each, PENDING, to_time(now)) for each in sorted(due - {*states})}
    if admission:
        for each in due.difference(sync.engine.checks_for(record.gang, admission)):
            if states[each].state != READY:
                states[each] = CheckState(each, READY, to_time(now), "It needs no new nodes.")
    # A job that was found running is put before no check, since one could still refuse it.
    listed = (each for each in states.values() if each.state == READY or not record.is_admitted)
    record.update(admission_checks=tuple(listed))


def reset(record: GangRecord, now: float, only: str | None = None) -> None:
    """Have the checks judge its next reservation afresh: all of them, or those in one state."""
    judged = (each for each in record.status.admission_checks if each.state != PENDING)
    put(record, (_reset(each, now) for each in judged if only in (None, each.state)))


def _reset(old: CheckState, now: float) -> CheckState:
    retries = (old.retry_count or 0) + 1 if old.state == RETRY else None
    message = f"The check starts again. Its last state was {old.state}."
    # Emptied, not dropped: on Kueue's CRD, an apply cannot remove a field that another one set.
    delay, updates = old.requeue_after_seconds and 0, old.pod_set_updates and ()
    return CheckState(old.name, PENDING, to_time(now), message, delay, retries, updates)


def retry_at(record: GangRecord) -> float | None:
    """The end of the longest delay that a check in the state `Retry` asks for."""
    times = (
        since + each.requeue_after_seconds
        for each in record.status.admission_checks
        if each.state == RETRY and each.requeue_after_seconds
        if (since := to_seconds(each.last_transition_time)) is not None
    )
    return max(times, default=None)


def judged(old: CheckState, state: str, message: str, now: float) -> CheckState:
    """The entry with a new verdict. Its transition time moves only when its state does."""
    since = old.last_transition_time if old.state == state else to_time(now)
    return replace(old, state=state, message=message, last_transition_time=since)
