"""The manifests that `topology import` prints: labelled Nodes, a Topology, a flavor and queues."""

from collections import Counter

import msgspec

from closeknit.apis import keys, kinds, volcano
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.apis.scalars import thousandths, to_resources
from closeknit.fabric.importing import Imported
from closeknit.fabric.labels import is_node_name, label_value
from closeknit.files.placeholder_nodes import USUAL_GPUS, node_status, supposed_room
from closeknit.install.crds import Manifest
from closeknit.model import HOSTNAME, Taint, format_amount, is_gpu

_NOT_REQUESTED = ("pods", "attachable-volumes-")
_TRANSIENT_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", keys.OURS)


def node_manifests(found: Imported, gpus: int | None) -> list[Manifest]:
    """The labelled Nodes. Each has a status so that `check`, `map` and `plan` can use it."""
    members, nodes = set(found.members()), []
    for host in sorted(members | found.labels.keys()):
        name, known = host.lower(), found.nodes.get(host)
        if not is_node_name(name):
            continue
        labels = found.labels.get(host, {}) | (found.selector if host in members else {})
        annotations = {keys.IMPORTED: "true"}
        if host in found.adapters:
            annotations[keys.ADAPTERS] = found.adapters[host]
        labels[HOSTNAME] = (known and known.labels.get(HOSTNAME)) or label_value(name)
        node = _object(kinds.NODE, name)
        if known:
            room = {key: format_amount(key, amount) for key, amount in known.allocatable.items()}
            node["status"] = node_status(room, ready=known.ready)
        elif gpus:
            node["status"] = node_status(supposed_room(gpus))
        node["metadata"] |= {"labels": labels, "annotations": annotations}
        nodes.append(node)
    return nodes


def queue_manifests(found: Imported, gpus: int | None, namespace: str) -> list[Manifest]:
    members, name = found.members(), found.name
    if not members:
        return []
    levels = [{"nodeLabel": level} for level in (*found.levels, HOSTNAME)]
    flavor: Manifest = {"nodeLabels": found.selector, "topologyName": name}
    if tolerations := _tolerations(found):
        flavor["tolerations"] = tolerations
    quota = _quota(found, gpus)
    resources = [
        {"name": key, "nominalQuota": format_amount(key, amount)} for key, amount in quota.items()
    ]
    group = {"coveredResources": list(quota), "flavors": [{"name": name, "resources": resources}]}
    local = _object(kinds.LOCAL_QUEUE, name, spec={"clusterQueue": name})
    local["metadata"]["namespace"] = namespace
    topology = _object(kinds.TOPOLOGY, name, spec={"levels": levels})
    if found.tiers:
        tiers = msgspec.json.encode(found.tiers).decode()
        topology["metadata"]["annotations"] = {volcano.TIERS: tiers}
    return [
        topology,
        _object(kinds.FLAVOR, name, spec=flavor),
        _object(
            kinds.CLUSTER_QUEUE, name, spec={"namespaceSelector": {}, "resourceGroups": [group]}
        ),
        local,
    ]


def assumptions(found: Imported, gpus: int | None) -> list[str]:
    """Warnings about what the manifests assume when no input describes the real Nodes."""
    if found.nodes or not found.members():
        return []
    if gpus:
        return [
            f"The Nodes in the output are made up, with {gpus} GPUs each and ample CPU and "
            "memory. Use them only for planning."
        ]
    return [
        "No input says what hardware the Nodes have. The queue's quota assumes "
        f"{USUAL_GPUS} GPUs on each, and so will `check`, `map` and `plan`. To correct that, also "
        "give the output of `kubectl get nodes -o yaml`, or set --gpus-per-node."
    ]


def _object(kind: Kind[Object], name: str, **fields: object) -> Manifest:
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, **fields}


def _quota(found: Imported, gpus: int | None) -> dict[str, int]:
    """Quota for the GPUs that are usable now, and for every other resource of the nodes.

    A ClusterQueue refuses a job that asks for a resource that it does not cover.
    """
    members = found.members()
    total: Counter[str] = Counter()
    for node in filter(None, map(found.nodes.get, members)):
        usable = node.ready and not node.cordoned
        for key, amount in node.allocatable.items():
            if is_gpu(key):
                total[key] += amount * usable
            elif amount and not key.startswith(_NOT_REQUESTED):
                total[key] += amount
    if not any(map(is_gpu, total)):
        room = to_resources(thousandths(supposed_room(gpus or USUAL_GPUS), "allocatable"))
        for key, amount in room.items():
            total.setdefault(key, len(members) * amount)
    return dict(sorted(total.items(), key=lambda item: (not is_gpu(item[0]), item[0])))


def _tolerations(found: Imported) -> list[Manifest]:
    """Tolerations for the taints that every node has, except those that report trouble."""
    nodes = list(filter(None, map(found.nodes.get, found.members())))
    shared: set[Taint] = set.intersection(*(set(node.taints) for node in nodes)) if nodes else set()
    return [
        {"key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect}
        for taint in sorted(shared, key=str)
        if not taint.key.startswith(_TRANSIENT_TAINTS)
    ]
