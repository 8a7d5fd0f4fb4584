"""Rebuilds the controller's state from the Workloads that an earlier process, or Kueue, left."""

from closeknit.apis import kinds
from closeknit.apis.workload import Intent, Workload
from closeknit.controller.lifecycle.checks import LifecycleChecks
from closeknit.controller.lifecycle.kueue_takeover import take_over, unfinished_eviction
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.evictions import HOUR
from closeknit.controller.state.record import GangRecord, Phase
from closeknit.convert.state.check_states import is_reserved
from closeknit.convert.state.kueue_jobs import (
    inherited_annotations,
    is_foreign,
    is_unmet,
    with_annotations,
)
from closeknit.convert.state.workload_status import as_intended, names_its_nodes, read_hold
from closeknit.convert.workloads.workloads import is_admitted
from closeknit.model import Admission, Cause


def restore(
    transitions: Transitions, index: ObjectIndex, checks: LifecycleChecks, now: float
) -> None:
    """Call it once, when everything has been listed."""
    index.load_workloads()
    loaded = [(each, each.workload) for each in transitions.records.values() if each.workload]
    intents = []
    for record, workload in sorted(loaded, key=lambda each: not names_its_nodes(each[1])):
        for eviction in record.status.closeknit.defragmented:
            if now - eviction.at.timestamp() < HOUR:
                transitions.engine.record_eviction(
                    eviction.at.timestamp(), eviction.lost_gpu_seconds
                )
        _restore_record(transitions, checks, record, workload, now)
        if record.admission and (intent := record.status.closeknit.intent):
            intents.append((record, record.admission, intent))
    # A preemptor may itself be the victim of a later one, and then needs no room.
    for record, admission, intent in sorted(intents, key=lambda each: -each[1].quota.at):
        if record.admission:
            _finish_preemption(transitions, record, admission, intent, now)
    for record, workload in loaded:
        checks.review(record, now)
        if (hold := read_hold(workload)) and (record.phase is Phase.PENDING or record.is_reserved):
            transitions.engine.restore_hold(hold)
        booking = record.status.closeknit.booking
        if booking and not transitions.sync.error(kinds.BOOKING, booking):  # Unreadable, not over.
            transitions.engine.restore_booked(record.key, booking)
        transitions.wake(record.key)
    index.loading = False
    index.reconsider()


def _restore_record(
    transitions: Transitions,
    checks: LifecycleChecks,
    record: GangRecord,
    workload: Workload,
    now: float,
) -> None:
    # An earlier release kept the status of Kueue's Workload, but never read this kind of job.
    unmet = record.job is not None and is_unmet(record.job, workload)
    if record.job:
        record.inherited = inherited_annotations(record.job, workload)
        record.job = with_annotations(record.job, record.inherited)
    recorded, foreign, cause = is_admitted(as_intended(workload)), is_foreign(workload), None
    admission = checks.read(record, now)
    reserved = is_reserved(as_intended(workload).status)
    if admission and reserved and not admission.reserved:
        recorded = False  # It was resumed by hand, and is adopted where it runs.
    # Kueue may have admitted more than there are nodes for. What runs is not stopped for that.
    partial = admission and not (admission.is_whole or reserved)
    if partial and record.job and not _has_bound_pods(record):
        cause = "it does not name a node for every pod"
    if record.phase is not Phase.PENDING:
        if admission and recorded:  # Its room is given out only once its Workload has gone.
            transitions.write_order.free(record.key, admission)
    elif foreign and (eviction := unfinished_eviction(workload, transitions.sync)):
        transitions.evict(record, *eviction, now)
    elif cause and recorded:
        transitions.evict(record, "OutOfSync", f"Its admission cannot be read: {cause}.", now)
    elif admission and recorded:
        if (foreign or unmet) and not reserved:
            take_over(record, workload, admission, transitions.sync)
        transitions.charge(record, admission)
        record.update_own_status(queue=record.status.closeknit.queue or record.gang.queue)
        transitions.sync_to_engine(record, now)
    elif admission:
        transitions.admit(record, admission, (), now)


def _has_bound_pods(record: GangRecord) -> bool:
    return any(pod.spec.node_name for pod in record.pods.values())


def _finish_preemption(
    transitions: Transitions, record: GangRecord, admission: Admission, intent: Intent, now: float
) -> None:
    victims = [each for each in intent.victims if each.workload in transitions.records]
    for each in victims:
        victim, eviction = transitions.records[each.workload], each.eviction
        past = victim.status.closeknit.last_eviction
        if victim.admission and past != eviction:
            at, lost = eviction.at.timestamp(), eviction.lost_gpu_seconds
            transitions.evict(victim, eviction.cause, eviction.message, at, lost)
            if eviction.cause == Cause.DEFRAGMENTATION:
                transitions.engine.record_eviction(at, lost)
    if record.status.admission and not is_reserved(record.status):
        transitions.take(record, admission, victims, None)  # It runs already, so this is a swap.
    else:
        transitions.publish_admission(record, admission, victims, now)
