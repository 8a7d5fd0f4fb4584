"""The job kinds that closeknit queues, each behind an adapter."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Job, Pod
from closeknit.apis.meta import Object, OwnerReference
from closeknit.jobs.adapter import Adapter
from closeknit.jobs.appwrapper import AppWrappers
from closeknit.jobs.batch import BatchJob
from closeknit.jobs.described import DescribedJobs
from closeknit.jobs.jobset import JobSets
from closeknit.jobs.kubeflow import MPIJobs, PyTorchJobs
from closeknit.jobs.pod_group_adapter import PodGangs
from closeknit.jobs.ray import RayClusters, RayJobs, RayServices
from closeknit.jobs.spark import SparkApplications
from closeknit.jobs.trainer import TrainJobs

_CODED: dict[type[Object], Adapter[Any]] = {
    each.kind.struct: each
    for each in (
        BatchJob(),
        JobSets(),
        PyTorchJobs(),
        MPIJobs(),
        TrainJobs(),
        RayJobs(),
        RayClusters(),
        RayServices(),
        AppWrappers(),
        SparkApplications(),
        PodGangs(),
    )
}
_BY_LABEL = [each for each in _CODED.values() if each.owns_by_label]


def adapters() -> tuple[Adapter[Any], ...]:
    """The adapters of the kinds that can be suspended."""
    return _adapters(kinds.in_house())


@cache
def _adapters(in_house: tuple[kinds.Kind[Object], ...]) -> tuple[Adapter[Any], ...]:
    return tuple(_CODED.get(kind.struct) or _described(kind) for kind in (*kinds.JOBS, *in_house))


@cache
def _described(kind: kinds.Kind[Object]) -> Adapter[Any]:
    assert kind.description
    return DescribedJobs(kind, kind.description)


def adapter_for(job: Object) -> Adapter[Any]:
    return _CODED.get(type(job)) or _described(kinds.kind_of(job))


def is_job(obj: Object) -> bool:
    return type(obj) in _CODED or kinds.kind_of(obj).description is not None


def parent_of(job: Object) -> OwnerReference | None:
    """The job whose operator created this one, if any. It is queued in this one's place.

    A job that the webhook has queued apart from its parent has none.
    """
    owner = job.metadata.owner
    if owner is None:
        return None
    apart = job.metadata.annotations.get(keys.APART_FROM) == owner.uid and is_job(job)
    parents = kinds.QUEUED_WHOLE if apart else kinds.job_kinds()
    return owner if any(kind.is_named_by(owner) for kind in parents) else None


def on_its_own(job: Object) -> Object:
    """The job without its parent. One that was queued before its parent's kind was stays so."""
    if not parent_of(job):
        return job
    return replace(job, metadata=replace(job.metadata, owner_references=()))


def together(one: Object, other: Object) -> bool:
    """Whether two objects are in one namespace.

    An owner reference can be made to name a job in somebody else's namespace.
    """
    return one.metadata.namespace == other.metadata.namespace


def job_uid(pod: Pod) -> str:
    """The UID of the pod's job, or "".

    Labels can be copied by anyone, so this goes by its owner reference.
    """
    return owner.uid if (owner := parent_of(pod)) else ""


def labelled_jobs(pod: Pod) -> Iterator[tuple[str, str, str]]:
    """The kind, namespace and name of each job that the pod's labels tie it to.

    That is only for the kinds whose pods have other owners. A copied label gains a pod nothing but
    a vacant rank of a job in its own namespace.
    """
    for adapter in _BY_LABEL:
        if found := adapter.owner_of(pod):
            yield adapter.kind.name, pod.metadata.namespace, found[0]


def is_cleanup_pod(pod: Pod, jobs: Mapping[str, Object]) -> bool:
    """Whether it clears a deleted RayCluster's data from Redis. `jobs` are by UID.

    KubeRay copies it from the head's template, gate included, but it is no part of the gang.
    """
    job = jobs.get(job_uid(pod))
    parent = parent_of(job) if isinstance(job, Job) else None
    return parent is not None and kinds.RAY_CLUSTER.is_named_by(parent)
