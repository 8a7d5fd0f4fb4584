"""Converts a NodeResourceTopology to the model, and finds what the kubelet aligns to NUMA zones."""

from collections import Counter

from closeknit.apis import storage_and_devices as wire
from closeknit.apis.core import PodSpec
from closeknit.apis.scalars import FieldError, shown, thousandths, to_resources
from closeknit.convert.objects.requests import Amounts
from closeknit.model import CPU
from closeknit.model.pod_constraints import Aligned, Alignment, NodeZones, Zone

_POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
_OLDER = {"SingleNUMANode": "single-numa-node", "Restricted": "restricted"}
_MAX_ZONES = 16


def to_zones(obj: wire.NodeResourceTopology) -> NodeZones:
    """A node's NUMA zones and topology manager policy. Raises FieldError."""
    attributes = {each.name: each.value for each in obj.attributes}
    older = next(iter(obj.topology_policies), "")
    implied = next((policy for name, policy in _OLDER.items() if older.startswith(name)), "none")
    policy = attributes.get("topologyManagerPolicy", implied)
    if policy not in _POLICIES:
        known = ", ".join(_POLICIES)
        raise FieldError(
            "attributes", f"topologyManagerPolicy {shown(policy)} is not one of {known}"
        )
    scope = attributes.get("topologyManagerScope", "pod" if older.endswith("PodLevel") else "")
    numbered = sorted(enumerate(obj.zones), key=lambda each: (len(each[1].name), each[1].name))
    zones = tuple(_zone(zone, f"zones[{at}]") for at, zone in numbered if zone.type == "Node")
    if len(zones) > _MAX_ZONES:
        raise FieldError("zones", f"closeknit reads up to {_MAX_ZONES} NUMA zones")
    return NodeZones(obj.metadata.name, Alignment(zones, policy, scope == "pod"))


def _zone(zone: wire.Zone, field: str) -> Zone:
    parts = (
        thousandths({r.name: getattr(r, part) for r in zone.resources}, f"{field}.resources.{part}")
        for part in ("capacity", "allocatable", "available")
    )
    return Zone(*map(to_resources, parts))


def aligned(spec: PodSpec, field: str, default_limits: Amounts, defaults: Amounts) -> Aligned:
    """The requests that the kubelet aligns, for each container.

    Devices are always aligned; memory and whole CPUs only in the Guaranteed class.
    """
    containers = (*spec.init_containers, *spec.containers)
    # The kubelet's CPU and memory managers pass over pods with pod-level resources.
    asks, guaranteed = [], spec.resources is None
    for container in containers:
        own = thousandths(container.resources.limits, field)
        asks.append(defaults | own | thousandths(container.resources.requests, field))
        limits = default_limits | own
        guaranteed &= all(0 < limits.get(n, 0) == asks[-1].get(n) for n in (CPU, "memory"))

    def is_aligned(name: str, amount: int) -> bool:
        return "/" in name or (guaranteed and (name != CPU or amount % 1000 == 0))

    running: list[Counter[str]] = []
    peak = Counter[str]()
    for index, (container, amounts) in enumerate(zip(containers, asks, strict=True)):
        kept = +Counter({n: a for n, a in amounts.items() if is_aligned(n, a)})
        if index >= len(spec.init_containers) or container.restart_policy == "Always":
            running.append(kept)
        else:
            peak |= kept
    # Later containers reuse an init container's resources, so only its excess is added.
    if excess := peak - sum(running, Counter[str]()):
        running[-1:] = [sum(running[-1:], excess)]
    return tuple(to_resources(each) for each in running if each)
