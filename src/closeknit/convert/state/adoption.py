"""The admission of a job that is already running, worked out from its pods."""

from collections.abc import Mapping, Sequence

from closeknit.apis import kinds
from closeknit.apis.codec import naming
from closeknit.apis.core import Pod
from closeknit.convert.objects.requests import pod_requests
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.model import (
    PODS,
    Admission,
    ClusterQueue,
    FrozenMap,
    Gang,
    PodSet,
    PodSetPlacement,
    PodSetQuota,
)
from closeknit.model.gangs import Placed


def adopt(gang: Gang, pods: Mapping[str, Sequence[Pod]], sync: EngineSync, at: float) -> Admission:
    """`pods` are each pod set's bound pods, in rank order. Put the queues and nodes first.

    Quota is charged to the flavors that match their nodes. Raises ObjectError.
    """
    local = sync.value(kinds.LOCAL_QUEUE, f"{gang.namespace}/{gang.queue}")
    name = local.cluster_queue if local else ""
    queue = sync.value(kinds.CLUSTER_QUEUE, name) or ClusterQueue(name)
    parts = [_assignment(each, pods.get(each.name, ()), queue, sync) for each in gang.pod_sets]
    return Admission.of(name, parts, at)


def _assignment(
    pod_set: PodSet, pods: Sequence[Pod], queue: ClusterQueue, sync: EngineSync
) -> Placed:
    nodes = tuple(pod.spec.node_name for pod in pods)
    # Other webhooks may have made the pods larger than their template.
    requests = dict(pod_set.requests)
    for pod in pods:
        with naming(pod):
            for resource, amount in pod_requests(pod).items():
                requests[resource] = max(amount, requests.get(resource, 0))
    flavors: dict[str, str] = {}
    for group in queue.resource_groups:
        best = max(group.flavors, key=lambda flavor: _matches(flavor, nodes, sync))
        flavors |= {name: best for name in group.resources if name in requests or name == PODS}
    count = max(pod_set.count, len(nodes))
    topology = sync.topology_of(flavors.values())
    return PodSetQuota(
        pod_set.name, count, FrozenMap(requests), FrozenMap(flavors)
    ), PodSetPlacement(nodes, topology)


def _matches(name: str, nodes: Sequence[str], sync: EngineSync) -> int:
    flavor = sync.engine.flavor(name)
    if flavor is None:
        return -1
    found = filter(None, map(sync.engine.node, nodes))
    return sum(flavor.node_labels.items() <= node.labels.items() for node in found)
