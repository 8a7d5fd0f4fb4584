"""From the Workloads as a past process left them to the state that it had."""

from closeknit.apis import keys
from closeknit.apis.codec import ObjectError
from closeknit.apis.workload import Intent
from closeknit.controller.lifecycle.checks import LifecycleChecks
from closeknit.controller.lifecycle.kueue_takeover import Takeover, inherit_job, is_foreign
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.lifecycle.transitions import HOUR, Transitions
from closeknit.controller.state.adoption import running_admission
from closeknit.controller.state.pod_groups import is_out_of_date, is_pod_group
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.workload_status import as_intended, read_admission, read_hold
from closeknit.convert.workloads.workloads import is_admitted
from closeknit.jobs import suspend
from closeknit.model import Admission, Cause


def restore(
    transitions: Transitions, index: ObjectIndex, checks: LifecycleChecks, now: float
) -> None:
    """Call it once, when everything has been listed."""
    index.settle()
    records = list(transitions.records.values())
    intents, takeover = [], Takeover(transitions, now)
    for record in records:
        for eviction in record.status.closeknit.defragmented:
            if now - eviction.at.timestamp() < HOUR:
                transitions.engine.record_eviction(
                    eviction.at.timestamp(), eviction.lost_gpu_seconds
                )
        inherit_job(record)
        record.gone |= is_out_of_date(record)
        checks.derive(record, now)
        if admission := _admission(transitions, record, takeover, now):
            transitions.charge(record, admission)
            record.update_own_status(queue=record.status.closeknit.queue or record.gang.queue)
            if intent := record.status.closeknit.intent:
                intents.append((record, admission, intent))
        elif running := _started_meanwhile(transitions, record, now):
            transitions.admit(record, running, (), now)
    # A preemptor may itself be the victim of a later one, and then needs no room.
    for record, admission, intent in sorted(intents, key=lambda each: -each[1].quota.at):
        if record.admission and not record.gone:
            _finish_preemption(transitions, record, admission, intent, now)
    for record in records:
        if record.gone:
            transitions.withdraw(record)
        checks.review(record, now)
        hold = record.workload and read_hold(record.workload)
        if hold and record.last_synced and not record.admission:
            transitions.engine.restore_hold(hold)
        transitions.wake(record.key)
    index.loading = False
    index.reconsider()


def _admission(
    transitions: Transitions, record: GangRecord, takeover: Takeover, now: float
) -> Admission | None:
    workload = record.workload and as_intended(record.workload)
    if workload is None:
        return None
    try:
        if is_foreign(record):
            admission = takeover.admission(record, workload)
        elif is_admitted(workload):
            admission = read_admission(workload, record.gang, transitions.sync, now)
        else:
            return None
    except ObjectError as error:
        cause = error.problem
    else:
        # Kueue may have admitted more than there are nodes for. What runs is not stopped for that.
        runs = record.job is None or any(pod.spec.node_name for pod in record.pods.values())
        if not admission or runs or admission.is_whole:
            return admission
        cause = "it does not name a node for every pod"
    transitions.evict(record, "OutOfSync", f"Its admission cannot be read: {cause}.", now)
    return None


def _started_meanwhile(
    transitions: Transitions, record: GangRecord, now: float
) -> Admission | None:
    """The place of a job that was left waiting, and resumed while closeknit was uninstalled."""
    job, workload = record.job, record.workload
    if (
        not (job and workload)
        or workload.status.admission
        or record.finished
        or is_pod_group(record)
    ):
        return None
    if suspend.state_of(job) != keys.QUEUED or suspend.is_injected(job):
        return None
    return running_admission(record, job, record.pods.values(), transitions.sync, now)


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
    if record.status.admission:
        transitions.take(record, admission, victims, None)  # It runs already, so this is a swap.
    else:
        transitions.admit(record, admission, victims, now)
