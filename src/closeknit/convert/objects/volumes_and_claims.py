"""Works out what a pod's volumes and resource claims request, and which nodes they allow."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import storage_and_devices as wire
from closeknit.apis.core import Pod, PodSpec
from closeknit.apis.meta import Meta, Object
from closeknit.convert.objects.resource_slices import (
    CHANNEL_DRIVER,
    GPU,
    GPU_DRIVER,
    NEEDS_PLUGIN,
    NEEDS_SLICES,
    Slices,
    device_kind,
)
from closeknit.convert.objects.selectors import to_node_terms
from closeknit.model import NodeTerm, Requirement
from closeknit.model.gangs import ClassDevices
from closeknit.model.pod_constraints import CHANNEL
from closeknit.model.selectors import NodeNeed

T = TypeVar("T", bound=Object)

_KINDS = (
    wire.PersistentVolumeClaim,
    wire.PersistentVolume,
    wire.DeviceClass,
    wire.ResourceClaim,
    wire.ResourceClaimTemplate,
)
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_RESOURCES = {(GPU_DRIVER, "gpu"): GPU, (CHANNEL_DRIVER, "channel"): CHANNEL}
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_MAX_REMEMBERED = 100_000


@dataclass
class Attached:
    """What one pod's volumes and claims add to its requests and node constraints."""

    requests: Counter[str] = field(default_factory=Counter)
    classes: Counter[str] = field(default_factory=Counter)
    """The devices that its claims ask for, by class."""
    needs: list[NodeNeed] = field(default_factory=list)
    one_node: bool = False
    """Whether all the pods must run on one node, because they share a claim."""
    missing: list[str] = field(default_factory=list)
    unmodelled: list[str] = field(default_factory=list)


class Attachments:
    """An index of the volumes, claims and device classes that pods can refer to."""

    def __init__(self) -> None:
        self.slices = Slices()
        self._objects: dict[tuple[type[Object], str], Object] = {}
        self._asked: set[tuple[type[Object], str]] = set()
        self._holders: dict[str, set[str]] = defaultdict(set)
        """The allocated claims that each pod is charged for."""
        self._domains: dict[str, str] = {}
        """The claim template that each ComputeDomain makes."""

    def set(self, kind: type[Object], key: str, obj: Object | None) -> bool:
        """Store an object, or delete it if `obj` is None.

        Returns whether a job's needs may change.
        """
        if kind is wire.ComputeDomain:
            old = self._domains.pop(key, None)
            if isinstance(obj, wire.ComputeDomain):
                template = obj.spec.channel.resource_claim_template.name
                self._domains[key] = f"{obj.metadata.namespace}/{template}"
            return old != self._domains.get(key)
        if kind not in _KINDS:
            return False
        if holder := self.holder(key) if kind is wire.ResourceClaim else None:
            self._holders[holder].remove(key)
            if not self._holders[holder]:
                del self._holders[holder]
        before = self._objects.pop((kind, key), None)
        if obj:
            meta = Meta(labels=obj.metadata.labels, owner_references=obj.metadata.owner_references)
            obj = self._objects[kind, key] = replace(obj, metadata=meta)
        if holder := self.holder(key) if kind is wire.ResourceClaim else None:
            self._holders[holder].add(key)
        asked = (kind, key) in self._asked or len(self._asked) >= _MAX_REMEMBERED
        if kind is wire.DeviceClass:
            asked |= bool(self.slices.extended.pop(key, ""))
            if isinstance(obj, wire.DeviceClass) and obj.spec.extended_resource_name:
                self.slices.extended[key], asked = obj.spec.extended_resource_name, True
        if changed := asked and before != obj:
            self._asked.clear()  # Every job is read again, and asks again for what it needs.
        return changed

    def holder(self, claim: str) -> str | None:
        """The pod that a claim is charged to.

        A shared claim counts once, against the first pod that it is reserved for.
        """
        found = self._objects.get((wire.ResourceClaim, claim))
        if isinstance(found, wire.ResourceClaim) and found.status.reserved_for:
            return f"{claim.partition('/')[0]}/{found.status.reserved_for[0].name}"
        return None

    def of_template(self, namespace: str, spec: PodSpec, count: int, gpus: int) -> Attached:
        """The needs of each of `count` pods that also ask the device plugin for `gpus`."""
        found = Attached()
        for volume in spec.volumes:
            if volume.persistent_volume_claim:
                name = volume.persistent_volume_claim.claim_name
                self._volume(found, f"{namespace}/{name}", count)
            elif volume.ephemeral:
                found.unmodelled.append(f"ephemeral volume {volume.name}")
        for claim in spec.resource_claims:
            if claim.resource_claim_name:
                self._shared(found, f"{namespace}/{claim.resource_claim_name}", count)
            else:
                self._template(found, f"{namespace}/{claim.resource_claim_template_name}")
        if found.classes[GPU_DRIVER]:
            found.needs.append(NEEDS_SLICES)
        if gpus and self.slices.publishes(GPU_DRIVER):
            served = self._get(wire.DeviceClass, GPU_DRIVER)
            if not (served and served.spec.extended_resource_name == GPU):
                found.needs.append(NEEDS_PLUGIN)
        return found

    def devices(self, requests: Mapping[str, int], found: Attached) -> tuple[ClassDevices, ...]:
        """The devices that a pod asks for through its claims, and as extended resources."""
        served = {resource: name for name, resource in sorted(self.slices.extended.items())}
        asked = [ClassDevices(served[r], n, r) for r, n in requests.items() if r in served]
        for name, count in sorted(found.classes.items()):
            if resource := self.slices.resource_of(name):
                asked.append(ClassDevices(name, count, resource, free=True))
            else:
                asked.append(ClassDevices(name, count, GPU if name == GPU_DRIVER else ""))
        return tuple(asked)

    def of_pod(self, pod: Pod, requests: Counter[str]) -> Counter[str]:
        """A pod's requests with its DRA devices added.

        Once allocated, its own claims repeat what its spec asks for, so they are counted once.
        """
        asked, owned, shared = Attached(requests.copy()), Counter[str](), Counter[str]()
        for each in pod.spec.resource_claims:
            if name := each.resource_claim_template_name:
                self._template(asked, f"{pod.metadata.namespace}/{name}")
        for key in self._holders.get(pod.metadata.key, ()):
            claim = self._objects[wire.ResourceClaim, key]
            if isinstance(claim, wire.ResourceClaim) and claim.status.allocation:
                results = (r for r in claim.status.allocation.devices.results if not r.admin_access)
                devices = (self._resource_of(each) for each in results)
                own = any(each.kind == "Pod" for each in claim.metadata.owner_references)
                (owned if own else shared).update(filter(None, devices))
        return (asked.requests | owned) + shared

    def _resource_of(self, device: wire.AllocatedDevice) -> str | None:
        known = _RESOURCES.get((device.driver, device_kind(device.device)))
        return known or self.slices.resource_of(device.driver)

    def holds_claims(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims) or pod.metadata.key in self._holders

    def _get(self, kind: type[T], key: str) -> T | None:
        if len(self._asked) < _MAX_REMEMBERED:
            self._asked.add((kind, key))
        found = self._objects.get((kind, key))
        return found if isinstance(found, kind) else None

    def _volume(self, found: Attached, key: str, count: int) -> None:
        claim = self._get(wire.PersistentVolumeClaim, key)
        if claim is None:
            found.missing.append(f"PersistentVolumeClaim {key}")
            return
        modes = claim.spec.access_modes
        if modes == ("ReadWriteOncePod",) or (modes == ("ReadWriteOnce",) and count > 1):
            found.unmodelled.append(f"the {modes[0]} mode of PersistentVolumeClaim {key}")
        volume = self._get(wire.PersistentVolume, claim.spec.volume_name)
        if volume is None:
            found.unmodelled.append(f"PersistentVolumeClaim {key}, which has no volume yet")
            return
        unmet = f"out of reach of PersistentVolumeClaim {key}"
        if required := volume.spec.node_affinity.required:
            found.needs.append(NodeNeed(to_node_terms(required), unmet))
        # Older volumes give their zone in a label, which restricts only nodes with zone labels.
        zoneless = NodeTerm(tuple(Requirement(label, "DoesNotExist") for label in _ZONE_LABELS))
        for label in _ZONE_LABELS:
            if zones := volume.metadata.labels.get(label):
                inside = NodeTerm((Requirement(label, "In", tuple(zones.split("__"))),))
                found.needs.append(NodeNeed((inside, zoneless), unmet))

    def _template(self, found: Attached, key: str) -> None:
        if template := self._get(wire.ResourceClaimTemplate, key):
            found.requests += self._devices(
                found, template.spec.spec, f"ResourceClaimTemplate {key}"
            )
        elif key in self._domains.values():
            found.requests[CHANNEL] += 1
        else:
            found.missing.append(f"ResourceClaimTemplate {key}")

    def _shared(self, found: Attached, key: str, count: int) -> None:
        claim, name = self._get(wire.ResourceClaim, key), f"ResourceClaim {key}"
        if claim is None:
            found.missing.append(name)
        elif allocation := claim.status.allocation:
            if allocation.node_selector:
                terms = to_node_terms(allocation.node_selector)
                found.needs.append(NodeNeed(terms, f"out of reach of {name}"))
        elif devices := self._devices(found, claim.spec, name, count):
            # On one node, the pods' shares add up to the whole.
            found.one_node = count > 1
            if found.one_node and devices.pop(CHANNEL, 0):
                found.unmodelled.append(f"the shared channel of {name}")
            found.requests.update({each: -(-n // count) for each, n in devices.items()})

    def _devices(
        self, found: Attached, spec: wire.ClaimSpec, name: str, sharers: int = 1
    ) -> Counter[str]:
        devices = Counter[str]()
        if spec.devices.constraints:
            found.unmodelled.append(f"the constraints of {name}")
        for request in spec.devices.requests:
            exact = request.exactly or next(iter(request.first_available), request)
            if request.first_available[1:]:
                found.unmodelled.append(f"the later alternatives of {name}")
            if exact.selectors:
                found.unmodelled.append(f"the selectors of {name}")
            if exact.admin_access:
                continue
            every = exact.allocation_mode == "All" and exact.device_class_name == GPU_DRIVER
            count = self.slices.most_gpus() if every else exact.count
            found.classes[exact.device_class_name] += -(-count // sharers)
            if exact.device_class_name == _CHANNEL_CLASS:
                devices[CHANNEL] += 1
            # Selectors are not evaluated: a class stands for the driver of the same name.
            elif resource := self.slices.resource_of(exact.device_class_name):
                devices[resource] += count
            elif exact.device_class_name != GPU_DRIVER:
                found.unmodelled.append(f"device class {exact.device_class_name}")
            else:
                devices[GPU] += count
        return devices
