"""Recognises the pods that only take room on a node, and so can be converted in advance."""

from functools import lru_cache

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import Pod
from closeknit.controller.state.standalone import ties_of
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.nodes_and_pods import to_bound_pod
from closeknit.jobs import job_uid, labelled_jobs
from closeknit.jobs.membership import group_of
from closeknit.model import BoundPod, Labels, Resources
from closeknit.model.pod_constraints import exclusive

_NO_OBJECTS = Catalog()


def as_unmanaged(pod: Pod) -> BoundPod | None:
    """The pod as the engine takes it, or None if that could depend on another object or the time.

    Raises FieldError.
    """
    meta, spec = pod.metadata, pod.spec
    if not pod.holds_room or meta.deletion_timestamp or meta.unreadable or spec.priority is None:
        return None
    if keys.MANAGED in meta.labels or keys.WORKLOAD in meta.annotations or ties_of(pod):
        return None
    if job_uid(pod) or any(labelled_jobs(pod)) or group_of(pod) or spec.resource_claims:
        return None
    bound = to_bound_pod(pod, None, _NO_OBJECTS, 0)
    # A device may come from a ResourceClaim that the pod's spec does not name.
    if any("/" in name and not exclusive(name) for name in bound.requests):
        return None
    requests, labels = _shared(bound.requests, bound.labels)
    return replace(bound, requests=requests, labels=labels)


@lru_cache(maxsize=4096)
def _shared(requests: Resources, labels: Labels) -> tuple[Resources, Labels]:
    """The replicas of one Deployment share one copy of these, which saves memory."""
    return requests, labels
