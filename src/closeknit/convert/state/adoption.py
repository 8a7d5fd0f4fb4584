"""Adoption: the admission of a job that is found running, worked out from its pods."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.salvage import without_bad_amounts
from closeknit.apis.scalars import FieldError, to_seconds
from closeknit.convert.objects.requests import pod_requests
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.pods import live_pods, node_of
from closeknit.jobs import adapter_for
from closeknit.model import (
    PODS,
    Admission,
    ClusterQueue,
    FrozenMap,
    Gang,
    PodSet,
    PodSetPlacement,
    PodSetQuota,
    Resources,
)
from closeknit.model.gangs import Placed


def adopt(
    gang: Gang,
    job: Object,
    pods: Collection[Pod],
    queue: str,
    sync: EngineSync,
    at: float,
    held: Collection[str] = (),
) -> Admission:
    """Its pods' nodes as its placement, with quota in the flavors that match those nodes.

    A job is charged for the pods that it is still to start too, since nothing holds them back.
    Of flavors that match equally, it keeps those that it has `held` so far.
    Put the queues and nodes first.
    """
    live, expected = live_pods(job, pods), adapter_for(job).expected_pods(job)
    spec = sync.value(kinds.CLUSTER_QUEUE, queue) or ClusterQueue(queue)
    parts = []
    for each in gang.pod_sets:
        placed = [pod for _, pod in live.get(each.name, ()) if node_of(pod)]
        # The rest of a pod group is still gated.
        if count := max(len(placed), 0 if isinstance(job, PodGang) else expected[each.name]):
            parts.append(_adopt_pod_set(each, count, placed, spec, sync, held))
    return Admission.of(queue, parts, at)


def started_at(owner: Object, job: Object | None, pods: Collection[Pod]) -> float | None:
    """When the job began, which may be before its present pods did."""
    if job and (at := adapter_for(job).started_at(job)):
        return at
    times = (pod.status.start_time or pod.metadata.creation_timestamp for pod in pods)
    return to_seconds(min(filter(None, times), default=owner.metadata.creation_timestamp))


def _adopt_pod_set(
    pod_set: PodSet,
    count: int,
    pods: Sequence[Pod],
    queue: ClusterQueue,
    sync: EngineSync,
    held: Collection[str],
) -> Placed:
    nodes = tuple(map(node_of, pods))
    # Other webhooks may have made the pods larger than their template.
    requests = dict(pod_set.requests)
    for pod in pods:
        for resource, amount in _readable_requests(pod).items():
            requests[resource] = max(amount, requests.get(resource, 0))
    counted = sync.engine.policy.quota_rules.counted(FrozenMap(requests), pod_set.devices)
    charged = requests if counted is None else counted
    flavors: dict[str, str] = {}
    for group in queue.resource_groups:
        best = max(
            group.flavors, key=lambda flavor: (_matches(flavor, nodes, sync), flavor in held)
        )
        flavors |= {name: best for name in group.resources if name in charged or name == PODS}
    quota = PodSetQuota(pod_set.name, count, FrozenMap(requests), FrozenMap(flavors), counted)
    if sync.is_quota_only(flavors.values()):
        return replace(quota, quota_only=True), PodSetPlacement(())
    return quota, PodSetPlacement(nodes, sync.topology_of(flavors.values()))


def _readable_requests(pod: Pod) -> Resources:
    try:
        return pod_requests(pod)
    except FieldError:
        return pod_requests(without_bad_amounts(pod)[0])


def _matches(name: str, nodes: Sequence[str], sync: EngineSync) -> int:
    flavor = sync.engine.flavor(name)
    if flavor is None:
        return -1
    found = filter(None, map(sync.engine.node, nodes))
    return sum(flavor.node_labels.items() <= node.labels.items() for node in found)
