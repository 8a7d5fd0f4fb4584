"""The job kinds that closeknit queues, each behind an adapter."""

from collections.abc import Mapping
from typing import Any

from closeknit.apis import kinds
from closeknit.apis.core import Job, Pod
from closeknit.apis.meta import Object, OwnerReference
from closeknit.jobs.adapter import Adapter
from closeknit.jobs.batch import BatchJob
from closeknit.jobs.jobset import JobSets
from closeknit.jobs.kubeflow import MPIJobs, PyTorchJobs
from closeknit.jobs.pod_group_adapter import PodGangs
from closeknit.jobs.ray import RayClusters, RayJobs
from closeknit.jobs.trainer import TrainJobs

ADAPTERS: tuple[Adapter[Any], ...] = (
    BatchJob(),
    JobSets(),
    PyTorchJobs(),
    MPIJobs(),
    TrainJobs(),
    RayJobs(),
    RayClusters(),
)
"""The adapters of the kinds that can be suspended."""

_BY_STRUCT = {adapter.kind.struct: adapter for adapter in (*ADAPTERS, PodGangs())}


def adapter_for(job: Object) -> Adapter[Any]:
    return _BY_STRUCT[type(job)]


def is_job(obj: Object) -> bool:
    return type(obj) in _BY_STRUCT


def parent_of(job: Object) -> OwnerReference | None:
    """The job whose operator created this one, if any. Only the topmost job is ever queued."""
    owner = job.metadata.owner
    return owner if owner and any(each.kind.is_named_by(owner) for each in ADAPTERS) else None


def together(one: Object, other: Object) -> bool:
    """Whether two objects are in one namespace.

    An owner reference can be made to name a job in somebody else's namespace.
    """
    return one.metadata.namespace == other.metadata.namespace


def job_uid(pod: Pod) -> str:
    """The UID of the pod's job, or "".

    Labels can be copied by anyone, so only an owner reference ties a pod to a job.
    """
    owners = (adapter.owner_of(pod) for adapter in ADAPTERS) if pod.metadata.owner else ()
    return next((owner[1] for owner in owners if owner), "")


def is_cleanup_pod(pod: Pod, jobs: Mapping[str, Object]) -> bool:
    """Whether it clears a deleted RayCluster's data from Redis. `jobs` are by UID.

    KubeRay copies it from the head's template, gate included, but it is no part of the gang.
    """
    job = jobs.get(job_uid(pod))
    parent = parent_of(job) if isinstance(job, Job) else None
    return parent is not None and kinds.RAY_CLUSTER.is_named_by(parent)
