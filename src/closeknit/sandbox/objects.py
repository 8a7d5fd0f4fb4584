"""Manifests for stand-in GPU nodes, queues and Jobs, as plain dicts."""

from collections.abc import Iterable, Mapping

from closeknit.model.values import HOSTNAME
from closeknit.sandbox.client import Object

GPU = "nvidia.com/gpu"
BLOCK = "example.com/block"
RACK = "example.com/rack"
FLAVOR = "gb200"

_KUEUE = "kueue.x-k8s.io"
POOL = {"example.com/pool": FLAVOR}


def node(name: str, labels: Mapping[str, str] | None = None, gpus: int = 4) -> Object:
    """A Ready node. It has no address, so nothing ever tries to reach it."""
    room = {"cpu": "144", "memory": "960Gi", "pods": "110", GPU: str(gpus)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **POOL, **(labels or {})}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def racks(
    numbers: Iterable[int], nodes: int = 18, gpus: int = 4, racks_per_block: int = 4
) -> list[Object]:
    """NVL72 racks by default. Rack 1 is `r01` in block `b1`, and its first node is `r01-n01`."""
    return [
        node(
            f"r{rack:02}-n{slot:02}",
            {BLOCK: f"b{(rack - 1) // racks_per_block + 1}", RACK: f"r{rack:02}"},
            gpus,
        )
        for rack in numbers
        for slot in range(1, nodes + 1)
    ]


def kueue(kind: str, name: str, **fields: object) -> Object:
    return {"apiVersion": f"{_KUEUE}/v1beta2", "kind": kind, "metadata": {"name": name}, **fields}


def fabric() -> list[Object]:
    """The Topology and the ResourceFlavor that cover `racks`."""
    levels = [{"nodeLabel": label} for label in (BLOCK, RACK, HOSTNAME)]
    return [
        kueue("Topology", "hall", spec={"levels": levels}),
        kueue("ResourceFlavor", FLAVOR, spec={"nodeLabels": POOL, "topologyName": "hall"}),
    ]


def queue(name: str, gpus: int, **spec: object) -> list[Object]:
    """A ClusterQueue, with any further fields, and its LocalQueue in `default`."""
    flavors = [{"name": FLAVOR, "resources": [{"name": GPU, "nominalQuota": gpus}]}]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups, **spec}
    return [
        kueue("ClusterQueue", name, spec=spec),
        kueue("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def policy(**spec: object) -> Object:
    return {
        "apiVersion": "closeknit.dev/v1alpha1",
        "kind": "SchedulerPolicy",
        "metadata": {"name": "default"},
        "spec": spec,
    }


def job(
    name: str,
    pods: int = 1,
    *,
    queue: str | None = None,
    gpus: int = 4,
    priority_class: str | None = None,
    required: str | None = None,
    preferred: str | None = None,
    slices: tuple[str, int] | None = None,
    pod_annotations: Mapping[str, str] | None = None,
    node_selector: Mapping[str, str] | None = None,
    retries: int | None = None,
) -> Object:
    """An Indexed Job. `slices` is a level and a size, and `retries` are for each index."""
    level, size = slices or (None, None)
    labels = _kueue_keys({"queue-name": queue, "priority-class": priority_class})
    whole = {"podset-required-topology": required, "podset-preferred-topology": preferred}
    sliced = {"podset-slice-required-topology": level, "podset-slice-size": size}
    annotations = _kueue_keys(whole | sliced)
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: str(gpus)}}}
    template = {
        "metadata": {"annotations": {**annotations, **(pod_annotations or {})}},
        "spec": {
            "restartPolicy": "Never",
            "nodeSelector": dict(node_selector or {}),
            "containers": [container],
        },
    }
    spec = {"completionMode": "Indexed", "parallelism": pods, "completions": pods}
    if retries is not None:
        spec |= {"backoffLimitPerIndex": retries, "maxFailedIndexes": 0}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {**spec, "template": template},
    }


def _kueue_keys(values: Mapping[str, object]) -> dict[str, str]:
    return {f"{_KUEUE}/{key}": str(value) for key, value in values.items() if value is not None}
