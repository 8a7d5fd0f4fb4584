"""Builds what can be built of a gang whose job or Workload cannot be read.

Such a gang never starts. If it runs, it keeps its room and is never evicted for another.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.apis.salvage import without_bad_amounts
from closeknit.apis.workload import PodSetAssignment, Workload
from closeknit.convert.state.adoption import adopt, started_at
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.gangs import recorded_admission, refreshed, runs_unadmitted
from closeknit.convert.state.workload_status import as_intended
from closeknit.convert.workloads.workloads import is_admitted, job_identity, to_gang
from closeknit.jobs import adapter_for, suspend
from closeknit.model import NO_RESOURCES, Admission, Gang, Misconfigured, PodSet


class Unreadable(Misconfigured, frozen=True):
    """The refusal of a gang whose job, or whose Workload with no job, cannot be read."""


class Salvaged(NamedTuple):
    """A gang and its admission, as far as they are known."""

    gang: Gang
    admission: Admission | None
    relocated: Workload | None = None
    """The Workload without its placement, if that was unreadable and was taken from the pods."""


def as_unreadable(gang: Gang, error: ObjectError) -> Gang:
    return replace(gang, blocked=Unreadable(f"{error.problem}."), unmanaged=True)


def salvage_gang(
    job: Object | None, workload: Workload, pods: Collection[Pod], sync: EngineSync, now: float
) -> Salvaged:
    """What to use where `read_gang` has raised."""
    workload, admission, relocated = as_intended(workload), None, None
    try:
        gang = to_gang(workload, sync.catalog, now, job and suspend.as_submitted(job))
    except ObjectError as error:
        meta, (kind, name) = workload.metadata, job_identity(workload)
        blank = Gang(meta.key, meta.namespace, name, workload.spec.queue_name, (), kind)
        gang = as_unreadable(blank, error)
    began = started_at(job or workload, job, pods) or now
    if is_admitted(workload):
        with suppress(ObjectError):
            admission = recorded_admission(gang, job, workload, pods, sync, began)
        if admission is None:
            relocated = _without_placement(workload)
            admission = recorded_admission(gang, job, relocated, pods, sync, began)
    elif job and runs_unadmitted(job, workload.status, pods):
        local = sync.value(kinds.LOCAL_QUEUE, f"{gang.namespace}/{gang.queue}")
        counts = adapter_for(job).expected_pods(job).items()
        shaped = replace(gang, pod_sets=tuple(PodSet(*each, NO_RESOURCES) for each in counts))
        admission = adopt(shaped, job, pods, local.cluster_queue if local else "", sync, now)
    gang = refreshed(gang, job, workload.status, pods, admission is not None, sync, now)
    return Salvaged(gang, admission, relocated)


def _without_placement(workload: Workload) -> Workload:
    """The admitted Workload with only its quota, as Kueue writes one on a flavor with no levels."""
    status, _ = without_bad_amounts(workload.status)
    if admission := status.admission:
        named = {each.name: PodSetAssignment(each.name) for each in workload.spec.pod_sets}
        for each in admission.pod_set_assignments:
            named[each.name] = replace(each, topology_assignment=None)
        admission = replace(admission, pod_set_assignments=tuple(named.values()))
    status = replace(status, admission=admission, closeknit=replace(status.closeknit, pod_sets=()))
    return replace(workload, metadata=replace(workload.metadata, unreadable=None), status=status)
