"""Prebuilt Workloads: a job may name a Workload that somebody else makes for it.

The job waits until that exists and asks for the same pods. It then takes it for its own.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.scalars import FieldError
from closeknit.apis.workload import PodSet, Workload, WorkloadSpec
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import draft_workload, is_finished
from closeknit.jobs import suspend


def prebuilt_name(job: Object) -> str:
    """The name of the Workload that the job asks for, or ""."""
    if isinstance(job, PodGang) and job.kind not in (kinds.POD.name, kinds.POD_GROUP.name):
        return ""  # A StatefulSet or a LeaderWorkerSet has many gangs.
    meta = job.metadata
    return meta.annotations.get(keys.PREBUILT) or meta.labels.get(keys.PREBUILT, "")


def is_prebuilt(workload: Workload, job: Object | None) -> bool:
    return job is not None and prebuilt_name(job) == workload.metadata.name


def why_unusable(workload: Workload | None, job: Object, catalog: Catalog) -> str | None:
    """Why the job cannot take the Workload that it names, as a sentence, or None."""
    named = f"Its prebuilt Workload {prebuilt_name(job)}"
    if workload is None:
        return f"{named} does not exist."
    meta = workload.metadata
    if keys.JOB_UID in meta.labels or any(each.controller for each in meta.owner_references):
        return f"{named} belongs to another job."
    if is_finished(workload):
        return f"{named} has finished."
    asked = draft_workload(suspend.as_submitted(job), catalog).spec.pod_sets
    try:
        same = _needs(asked, job, catalog) == _needs(workload.spec.pod_sets, job, catalog)
    except FieldError as error:
        return f"{named} cannot be compared with it: {error}."
    return None if same else f"{named} has other pod sets, counts or requests; make them agree."


def awaiting(draft: Workload, why: str) -> Workload:
    """A stand-in for the Workload that a job waits for. It is never created."""
    noted = draft.metadata.annotations | {keys.AWAITS: why}
    return replace(draft, metadata=replace(draft.metadata, annotations=noted))


def is_awaited(workload: Workload) -> bool:
    return keys.AWAITS in workload.metadata.annotations


def taken_by(job: Object, workload: Workload, catalog: Catalog) -> Workload:
    """The Workload with the owner, labels and annotations that make it the job's."""
    meta, own = workload.metadata, draft_workload(job, catalog).metadata
    meta = replace(
        meta,
        labels=meta.labels | own.labels,
        annotations=meta.annotations | own.annotations,
        owner_references=meta.owner_references + own.owner_references,
    )
    return replace(workload, metadata=meta)


def overridden(asked: WorkloadSpec, prebuilt: WorkloadSpec) -> WorkloadSpec:
    """What a job asks for, with whatever its prebuilt Workload says in its place."""
    requests = {each.name: each.topology_request for each in prebuilt.pod_sets}
    ranked = prebuilt if prebuilt.priority_class_ref or prebuilt.priority is not None else asked
    return replace(
        asked,
        pod_sets=tuple(
            replace(each, topology_request=each.topology_request or requests.get(each.name))
            for each in asked.pod_sets
        ),
        queue_name=prebuilt.queue_name or asked.queue_name,
        priority=ranked.priority,
        priority_class_ref=ranked.priority_class_ref,
        maximum_execution_time_seconds=prebuilt.maximum_execution_time_seconds
        or asked.maximum_execution_time_seconds,
    )


def _needs(pod_sets: Sequence[PodSet], job: Object, catalog: Catalog) -> list[object]:
    """Each pod set's name, count and requests. A pod group's names are hashes, and do not count."""
    found = []
    for each in pod_sets:
        requests, _ = catalog.shape(job.metadata.namespace, each.template.spec, each.name)
        name = "" if isinstance(job, PodGang) else each.name
        found.append((name, each.count, sorted(requests.items())))
    return [*sorted(found)]
