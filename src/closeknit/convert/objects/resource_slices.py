"""Counts each node's DRA devices: NVIDIA's GPUs and IMEX channels, and other drivers'."""

from collections import defaultdict

from msgspec.structs import replace

from closeknit.apis.keys import OURS
from closeknit.apis.storage_and_devices import Device, ResourceSlice, SliceSpec
from closeknit.model import FrozenMap, Node, NodeTerm, Requirement
from closeknit.model.pod_constraints import CHANNEL
from closeknit.model.selectors import NodeNeed

GPU = "nvidia.com/gpu"
GPU_DRIVER = "gpu.nvidia.com"
CHANNEL_DRIVER = "compute-domain.nvidia.com"

_UNLIMITED = 10**6
_BY_CLAIM = f"{OURS}gpus-by-claim"
"""A label that only the engine's copy of a node has: `only`, or `too` beside a device plugin."""
NEEDS_SLICES = NodeNeed(
    (NodeTerm((Requirement(_BY_CLAIM, "Exists"),)),), "without GPUs in a ResourceSlice"
)
NEEDS_PLUGIN = NodeNeed(
    (NodeTerm((Requirement(_BY_CLAIM, "NotIn", ("only",)),)),), "with GPUs for claims only"
)


class Slices:
    """An index of ResourceSlices, by driver and node."""

    def __init__(self) -> None:
        self._nodes: dict[str, str] = {}
        self._specs: dict[str, dict[str, dict[str, SliceSpec]]] = defaultdict(dict)
        """By driver, node and name."""
        self.extended: dict[str, str] = {}
        """The extended resource that each device class serves."""

    def publishes(self, driver: str) -> bool:
        return bool(self._specs.get(driver))

    def drivers(self) -> frozenset[str]:
        """Those that publish devices for some node."""
        return frozenset(filter(self.publishes, self._specs))

    def resource_of(self, driver: str) -> str | None:
        """The resource as which nodes offer the devices of a driver that is not NVIDIA's."""
        if driver in (GPU_DRIVER, CHANNEL_DRIVER) or not self.publishes(driver):
            return None
        return self.extended.get(driver) or f"{driver}/devices"

    def set(self, name: str, obj: ResourceSlice | None) -> set[str]:
        """Store a slice, or delete it if `obj` is None. Returns the nodes that this affects."""
        touched = set()
        if node := self._nodes.pop(name, None):
            touched.add(node)
            for by_node in self._specs.values():
                if by_node.get(node, {}).pop(name, None) and not by_node[node]:
                    del by_node[node]
        if obj and obj.spec.node_name:
            node = self._nodes[name] = obj.spec.node_name
            self._specs[obj.spec.driver].setdefault(node, {})[name] = obj.spec
            touched.add(node)
        return touched

    def most_gpus(self) -> int:
        return max((self._count(GPU_DRIVER, n, "gpu") for n in self._specs[GPU_DRIVER]), default=1)

    def equip(self, node: Node) -> Node:
        """The node with its DRA devices added to its allocatable resources.

        A node that also has a device plugin offers the same GPUs in two ways, not twice as many.
        """
        if self.publishes(CHANNEL_DRIVER) and not self._count(CHANNEL_DRIVER, node.name, "channel"):
            node = replace(node, allocatable=FrozenMap(node.allocatable | {CHANNEL: 0}))
        if gpus := self._count(GPU_DRIVER, node.name, "gpu"):
            plugin = node.allocatable.get(GPU)
            node = replace(
                node,
                labels=FrozenMap(node.labels | {_BY_CLAIM: "too" if plugin else "only"}),
                allocatable=FrozenMap(node.allocatable | {GPU: min(gpus, plugin or gpus)}),
            )
        for driver in list(self._specs):
            resource, count = self.resource_of(driver), self._count(driver, node.name)
            if resource and count and not node.allocatable.get(resource):
                node = replace(node, allocatable=FrozenMap(node.allocatable | {resource: count}))
        return node

    def _count(self, driver: str, node: str, kind: str = "") -> int:
        """Count a node's usable devices of a kind, or all, in each pool's last whole generation."""
        generations = defaultdict(list)
        for spec in self._specs[driver].get(node, {}).values():
            generations[spec.pool.name, spec.pool.generation].append(spec)
        pools = {
            pool: specs
            for (pool, _), specs in sorted(generations.items())
            if len(specs) >= specs[0].pool.resource_slice_count
        }
        found = [d for specs in pools.values() for s in specs for d in s.devices if _is(d, kind)]
        shared = not kind and any((each.basic or each).allow_multiple_allocations for each in found)
        return _UNLIMITED if shared else len(found)


def device_kind(name: str) -> str:
    """`gpu`, `mig`, `channel` or `daemon`, from names such as `gpu-0` and `gpu-0-mig-19-0-1`."""
    return "mig" if "-mig-" in name else name.partition("-")[0]


def _is(device: Device, kind: str) -> bool:
    basic = device.basic or device
    tainted = any(each.effect in ("NoSchedule", "NoExecute") for each in basic.taints)
    return not tainted and kind in ("", basic.attributes.type.string or device_kind(device.name))
