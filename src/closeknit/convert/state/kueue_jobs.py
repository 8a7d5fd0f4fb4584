"""Reads a job that Kueue last handled as if closeknit had."""

from collections.abc import Mapping

from closeknit.apis import keys
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.workload import Extras, Workload
from closeknit.convert.workloads.workloads import is_admitted, is_finished
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.adapter import GATE


def is_foreign(workload: Workload) -> bool:
    """Whether it has no status of closeknit's, or only one that Kueue has since outdated."""
    return workload.status.closeknit == Extras() and not is_finished(workload)


def is_unmet(job: Object, workload: Workload) -> bool:
    """Whether it runs under an admission that closeknit has so far seen without the job."""
    if isinstance(job, PodGang) or suspend.state_of(job):
        return False
    return is_admitted(workload) and not adapter_for(job).suspended(job)


def inherited_annotations(job: Object, workload: Workload) -> dict[str, str | None]:
    """The annotations to set on the job, or with None to remove, to record what Kueue did to it."""
    if is_finished(workload) or isinstance(job, PodGang):
        return {}
    foreign, state = is_foreign(workload), suspend.state_of(job)
    runs = not adapter_for(job).suspended(job) and is_admitted(workload)
    wanted: dict[str, str | None] = {}
    if (runs and foreign) or _shows_an_admission(job):
        if foreign or not suspend.is_injected(job) or (runs and state != keys.ADMITTED):
            submitted = {each.name: each.template for each in workload.spec.pod_sets}
            counts = {each.name: each.count for each in workload.spec.pod_sets}
            wanted[keys.INJECTED] = suspend.added_since(job, submitted, counts)
    elif foreign:
        wanted[keys.INJECTED] = None
    if foreign and (runs or state):
        wanted[keys.STATE] = keys.ADMITTED if runs else keys.QUEUED
    has = job.metadata.annotations
    return {key: value for key, value in wanted.items() if has.get(key) != value}


def with_annotations(job: Object, annotations: Mapping[str, str | None]) -> Object:
    for key, value in annotations.items():
        job = suspend.annotated(job, key, value)
    return job


def _shows_an_admission(job: Object) -> bool:
    return any(
        keys.POD_SET in each.metadata.labels or GATE in each.spec.scheduling_gates
        for each in adapter_for(job).templates(job).values()
    )
