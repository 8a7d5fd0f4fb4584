"""Reads what the history needs from one version of a Workload, whether closeknit's or Kueue's."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis import workload as wire
from closeknit.apis.meta import Condition, Meta
from closeknit.apis.scalars import FieldError, thousandths, to_resources, to_seconds
from closeknit.apis.topology_assignment import expand
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import job_identity
from closeknit.history.records import DELETED, Job, Share, Swap
from closeknit.model import HOSTNAME
from closeknit.model.values import count_gpus, is_gpu

_MOST_GPUS = 2**31 - 1
"""What the column holds. A user may ask for any number, and must not stop the recorder by it."""
_NO_DEFAULTS = Catalog()
_OUTCOMES = {"OwnerNotFound": DELETED}
"""Kueue marks the Workload of a deleted job as finished, with that reason."""


class Admitted(Struct, frozen=True):
    """The admission that a Workload has, or that it finished with."""

    at: float
    queue: str
    gpus: int
    flavor: str
    booking: str
    shares: tuple[Share, ...]
    over: bool
    """All its pods are done, so the sizes here are those that it was granted."""


class Evicted(Struct, frozen=True):
    """A Workload's latest eviction."""

    at: float
    cause: str
    message: str
    lost_gpu_seconds: float | None
    """None where Kueue evicted it."""


class Sighting(Struct, frozen=True):
    """The state of one Workload at one moment."""

    job: Job
    """With the end that the Workload shows, and only its latest swaps. It has no runs."""
    queue: str
    """The ClusterQueue that it waits in, or "" if that is not known."""
    gpus: int
    """How many it asks for."""
    admitted: Admitted | None = None
    evicted: Evicted | None = None
    suspended: bool = False
    """Its user has taken it out of line, so that its time does not count as waiting."""
    resumed_at: float | None = None
    deleted_at: float | None = None


def sighting_of(workload: wire.Workload, cluster_queue: Callable[[str, str], str]) -> Sighting:
    """`cluster_queue` looks up a LocalQueue's ClusterQueue, by namespace and name."""
    meta, spec = workload.metadata, workload.spec
    kind, name = job_identity(workload)
    finished, requeued = _if_true(workload, "Finished"), workload.condition("Requeued")
    created = to_seconds(meta.creation_timestamp) or 0.0
    job = Job(
        uid=meta.uid,
        namespace=meta.namespace,
        name=name,
        kind=kind,
        submitter=meta.annotations.get(keys.SUBMITTER, ""),
        local_queue=spec.queue_name,
        priority=spec.priority or 0,
        time_limit=spec.maximum_execution_time_seconds,
        pod_sets=msgspec.json.encode([*map(_bare, spec.pod_sets)], order="sorted").decode(),
        submitted_at=created,
        ended_at=_time(finished, created) if finished else None,
        outcome=_OUTCOMES.get(finished.reason, finished.reason) if finished else "",
        swaps=tuple(Swap(s.at.timestamp(), s.message) for s in workload.status.closeknit.swaps),
    )
    paused = requeued and (requeued.status, requeued.reason) == ("False", "JobSuspended")
    return Sighting(
        job=job,
        queue=cluster_queue(meta.namespace, spec.queue_name),
        gpus=min(_MOST_GPUS, sum(_left(workload, s) * _gpus_per_pod(s) for s in spec.pod_sets)),
        admitted=_admitted(workload, created),
        evicted=_evicted(workload),
        suspended=bool(paused) or not spec.active,
        resumed_at=_time(requeued, created) if requeued and requeued.status == "True" else None,
        deleted_at=to_seconds(meta.deletion_timestamp),
    )


def main_flavor(given: wire.PodSetAssignment) -> str:
    """The flavor of a pod set's GPUs, or if it has none, the first of its flavors by name."""
    of_gpus = (flavor for resource, flavor in given.flavors.items() if is_gpu(resource))
    return next(of_gpus, None) or min(given.flavors.values(), default="")


def _if_true(workload: wire.Workload, type_: str) -> Condition | None:
    found = workload.condition(type_)
    return found if found and found.status == "True" else None


def _time(condition: Condition, otherwise: float) -> float:
    return to_seconds(condition.last_transition_time) or otherwise


def _bare(pod_set: wire.PodSet) -> wire.PodSet:
    """The pod set without the labels and annotations that have no effect on where it goes."""
    meta, spec = pod_set.template.metadata, pod_set.template.spec
    labels = meta.labels if spec.affinity or spec.topology_spread_constraints else {}
    noted = {k: v for k, v in meta.annotations.items() if k in keys.TEMPLATE_ANNOTATIONS}
    template = replace(pod_set.template, metadata=Meta(labels=labels, annotations=noted))
    return replace(pod_set, template=template)


def _left(workload: wire.Workload, pod_set: wire.PodSet) -> int:
    """How many of its pods are not done."""
    done = (each.count for each in workload.status.reclaimable_pods if each.name == pod_set.name)
    return max(0, pod_set.count - sum(done))


def _gpus_per_pod(pod_set: wire.PodSet) -> int:
    with suppress(FieldError):  # A job with a bad quantity is never admitted.
        return count_gpus(_NO_DEFAULTS.shape("", pod_set.template.spec, pod_set.name)[0])
    return 0


def _admitted(workload: wire.Workload, created: float) -> Admitted | None:
    status, condition = workload.status, _if_true(workload, "Admitted")
    # Kueue leaves the admission on an evicted Workload until its pods have stopped.
    if not (status.admission and condition) or _if_true(workload, "Evicted"):
        return None
    asked = {each.name: each for each in workload.spec.pod_sets}
    done = not any(_left(workload, each) for each in workload.spec.pod_sets)
    over = done or _if_true(workload, "Finished") is not None
    shares, gpus, flavors = [], 0, set()
    for given in status.admission.pod_set_assignments:
        pod_set = asked.get(given.name)
        granted = pod_set.count if pod_set and given.count is None else given.count or 0
        pods = granted
        if pod_set and _left(workload, pod_set) < pod_set.count and not over:
            pods = min(granted, _left(workload, pod_set))
        each = (_gpus_per_pod(pod_set) if pod_set else 0) or _charged(given) // max(granted, 1)
        flavor = main_flavor(given)
        shares.append(Share(given.name, pods, flavor, _nodes(given, status)))
        gpus += pods * each
        flavors |= {flavor} if each else set()
    return Admitted(
        at=_time(condition, created),
        queue=status.admission.cluster_queue,
        gpus=min(gpus, _MOST_GPUS),
        flavor="+".join(sorted((flavors or {each.flavor for each in shares}) - {""})),
        booking=status.closeknit.booking,
        shares=tuple(shares),
        over=over,
    )


def _charged(given: wire.PodSetAssignment) -> int:
    """The GPUs that quota counts. They include devices that a pod claims and does not request."""
    with suppress(FieldError):
        return count_gpus(to_resources(thousandths(given.resource_usage, "resourceUsage")))
    return 0


def _nodes(given: wire.PodSetAssignment, status: wire.WorkloadStatus) -> tuple[str, ...]:
    for each in status.closeknit.pod_sets:
        if each.name == given.name:
            return tuple(dict.fromkeys(each.nodes))
    topology = given.topology_assignment
    if topology and topology.levels[-1:] == (HOSTNAME,):
        with suppress(FieldError):
            return tuple(dict.fromkeys(domain[-1] for domain in expand(topology)))
    return ()


def _evicted(workload: wire.Workload) -> Evicted | None:
    own, condition = workload.status.closeknit.last_eviction, _if_true(workload, "Evicted")
    if own and not (condition and _time(condition, 0.0) > own.at.timestamp()):
        return Evicted(own.at.timestamp(), own.cause, own.message, own.lost_gpu_seconds)
    if condition is None:
        return None
    preempted = condition.reason == "Preempted" and _if_true(workload, "Preempted")
    return Evicted(_time(condition, 0.0), (preempted or condition).reason, condition.message, None)
