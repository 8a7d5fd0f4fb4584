"""The two things that closeknit does to a pod: pin and release it, or evict it."""

from typing import Any

from msgspec.structs import replace

from closeknit.kube import ApiError, Client
from closeknit.manifests import kinds, names
from closeknit.manifests.jobs.editing import GATE
from closeknit.manifests.patches import merge_patch
from closeknit.manifests.wire_core import (
    Affinity,
    NodeRequirement,
    NodeSelector,
    NodeSelectorTerm,
    Pod,
)
from closeknit.model import HOSTNAME, Node


def pin_patch(pod: Pod, node: Node) -> dict[str, Any]:
    """One update both narrows the pod to its node and removes our gate."""
    spec, hostname = pod.spec, node.labels.get(HOSTNAME)
    pinned = replace(
        spec,
        scheduling_gates=tuple(gate for gate in spec.scheduling_gates if gate != GATE),
        node_selector=spec.node_selector | ({HOSTNAME: hostname} if hostname else {}),
        # Only a node's name is sure to be unique.
        affinity=spec.affinity if hostname == node.name else _by_name(spec.affinity, node.name),
    )
    return {"metadata": {"annotations": {names.NODE: node.name}}, "spec": merge_patch(spec, pinned)}


def _by_name(affinity: Affinity | None, name: str) -> Affinity:
    affinity = affinity or Affinity()
    required = affinity.node_affinity.required or NodeSelector()
    named = NodeRequirement("metadata.name", "In", (name,))
    terms = tuple(
        replace(term, match_fields=(*term.match_fields, named))
        for term in required.node_selector_terms or (NodeSelectorTerm(),)
    )
    nodes = replace(affinity.node_affinity, required=NodeSelector(terms))
    return replace(affinity, node_affinity=nodes)


async def evict_pod(client: Client, key: str) -> None:
    """Through the Eviction API, which answers 429 for as long as a disruption budget forbids it."""
    namespace, name = key.split("/")
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        await client.request("POST", f"{kinds.POD.path(namespace, name)}/eviction", body, retries=0)
    except ApiError as error:
        if error.status != 404:
            raise
