"""Makes a record from a Workload, and follows the edits that others make to that Workload."""

import time

from msgspec.structs import replace

from closeknit.apis.meta import Meta, Object
from closeknit.apis.workload import Workload
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state import check_list
from closeknit.controller.state.record import CONDITIONS, GangRecord, Phase
from closeknit.convert.workloads.workloads import (
    is_finished,
    job_identity,
)
from closeknit.model import Gang


def to_create(meta: Meta, workload: Workload) -> Workload:
    """The Workload without what the API server adds, so that it can be created again."""
    kept = Meta(meta.name, namespace=meta.namespace, labels=meta.labels)
    kept = replace(kept, annotations=meta.annotations, owner_references=meta.owner_references)
    return Workload(metadata=kept, spec=workload.spec)


def blank_record(draft: Workload, job: Object | None) -> GangRecord:
    """A record whose gang is still to be read."""
    meta, (kind, name) = draft.metadata, job_identity(draft)
    gang = Gang(meta.key, meta.namespace, name, draft.spec.queue_name, (), kind)
    return GangRecord(meta.key, draft, gang, job=job)


def take_edits(transitions: Transitions, record: GangRecord, workload: Workload) -> None:
    """Take what others may change on a Workload. Anything else is written over."""
    before, after = (record.workload or workload).spec, workload.spec
    if after.active != before.active:
        record.update_spec(active=after.active)
    if after.priority != before.priority and after.priority is not None:
        record.update_spec(priority=after.priority)
    # Only its own controller knows how the pods of a Workload that stands alone are doing.
    own = [each for each in CONDITIONS if record.job or each != "PodsReady"]
    theirs = [each for each in workload.status.conditions if each.type not in own]
    ours = [each for each in record.status.conditions if each.type in own]
    record.update(conditions=(*ours, *theirs))
    evicting = record.phase is Phase.PENDING and workload.status.admission is not None
    check_list.take_verdicts(record, workload, evicting=evicting, now=time.time())
    record.note_stored(workload)
    record.create_error = None
    if record.job is None:
        record.update(reclaimable_pods=workload.status.reclaimable_pods)
        spec = replace(after, active=record.desired_workload.spec.active)
        record.desired_workload = replace(workload, spec=spec)
        if is_finished(workload) and record.phase not in (Phase.FINISHED, Phase.DELETED):
            record.status = workload.status
            transitions.withdraw(record, Phase.FINISHED)
