"""Volumes, devices and NUMA zones: the kinds that confine a pod without being part of it."""

from typing import Literal

from closeknit.apis.core import Named, NodeSelector
from closeknit.apis.meta import Count, Object, Wire
from closeknit.apis.scalars import Quantity


class VolumeClaimSpec(Wire, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(Object, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Wire, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()


class Attribute(Wire, frozen=True):
    string: str = ""


class Attributes(Wire, frozen=True):
    type: Attribute = Attribute()


class DeviceTaint(Wire, frozen=True):
    effect: str = ""


class BasicDevice(Wire, frozen=True):
    attributes: Attributes = Attributes()
    taints: tuple[DeviceTaint, ...] = ()


class Device(BasicDevice, frozen=True):
    name: str = ""
    basic: BasicDevice | None = None
    """Where v1beta1 has the other fields."""


class Pool(Wire, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Wire, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class DeviceClassSpec(Wire, frozen=True):
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class ExactRequest(Wire, frozen=True):
    device_class_name: str = ""
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Count = 1
    admin_access: bool = False
    selectors: tuple[Wire, ...] = ()


class DeviceRequest(ExactRequest, frozen=True):
    """v1beta1 has the fields of `exactly` here."""

    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceClaim(Wire, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Wire, ...] = ()


class ClaimSpec(Wire, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Wire, frozen=True):
    driver: str = ""
    device: str = ""
    admin_access: bool = False


class AllocatedDevices(Wire, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Wire, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class ClaimStatus(Wire, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Named, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class ClaimTemplateSpec(Wire, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


class Channel(Wire, frozen=True):
    resource_claim_template: Named = Named()


class ComputeDomainSpec(Wire, frozen=True):
    channel: Channel = Channel()


class ComputeDomain(Object, frozen=True):
    spec: ComputeDomainSpec = ComputeDomainSpec()


class ZoneResource(Wire, frozen=True):
    name: str
    capacity: Quantity
    allocatable: Quantity
    available: Quantity


class Zone(Wire, frozen=True):
    name: str = ""
    type: str = ""
    resources: tuple[ZoneResource, ...] = ()


class NodeAttribute(Wire, frozen=True):
    name: str = ""
    value: str = ""


class NodeResourceTopology(Object, frozen=True):
    attributes: tuple[NodeAttribute, ...] = ()
    topology_policies: tuple[str, ...] = ()
    zones: tuple[Zone, ...] = ()
