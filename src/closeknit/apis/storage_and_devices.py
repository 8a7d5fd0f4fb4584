"""Wire structs for volumes, DRA devices and NUMA zones, which limit where a pod can run."""

from typing import Literal

from closeknit.apis.core import Named, NodeSelector
from closeknit.apis.meta import Count, Object, Wire
from closeknit.apis.scalars import Quantity


class VolumeClaimSpec(Wire, frozen=True):
    """The `spec` of a PersistentVolumeClaim."""

    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(Object, frozen=True):
    """A Kubernetes PersistentVolumeClaim."""

    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeAffinity(Wire, frozen=True):
    """The `nodeAffinity` of a PersistentVolume."""

    required: NodeSelector | None = None


class VolumeSpec(Wire, frozen=True):
    """The `spec` of a PersistentVolume."""

    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Object, frozen=True):
    """A Kubernetes PersistentVolume."""

    spec: VolumeSpec = VolumeSpec()


class Attribute(Wire, frozen=True):
    """The value of a device attribute."""

    string: str = ""


class Attributes(Wire, frozen=True):
    """The `attributes` of a device."""

    type: Attribute = Attribute()


class DeviceTaint(Wire, frozen=True):
    """A taint of a device."""

    effect: str = ""


class BasicDevice(Wire, frozen=True):
    """A device's attributes and taints."""

    attributes: Attributes = Attributes()
    allow_multiple_allocations: bool = False
    taints: tuple[DeviceTaint, ...] = ()


class Device(BasicDevice, frozen=True):
    """An entry of a ResourceSlice's `devices`."""

    name: str = ""
    basic: BasicDevice | None = None
    """Where v1beta1 has the other fields."""


class Pool(Wire, frozen=True):
    """The pool of devices that a ResourceSlice is part of."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Wire, frozen=True):
    """The `spec` of a ResourceSlice."""

    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    """A ResourceSlice: the devices that a DRA driver publishes."""

    spec: SliceSpec = SliceSpec()


class DeviceClassSpec(Wire, frozen=True):
    """The `spec` of a DeviceClass."""

    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    """A DRA DeviceClass."""

    spec: DeviceClassSpec = DeviceClassSpec()


class ExactRequest(Wire, frozen=True):
    """A request for devices of one class."""

    device_class_name: str = ""
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Count = 1
    admin_access: bool = False
    selectors: tuple[Wire, ...] = ()


class DeviceRequest(ExactRequest, frozen=True):
    """An entry of a claim's `devices.requests`. In v1beta1 the fields of `exactly` are inline."""

    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceClaim(Wire, frozen=True):
    """The `spec.devices` of a ResourceClaim."""

    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Wire, ...] = ()


class ClaimSpec(Wire, frozen=True):
    """The `spec` of a ResourceClaim."""

    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Wire, frozen=True):
    """One device that is allocated to a ResourceClaim."""

    driver: str = ""
    device: str = ""
    admin_access: bool = False


class AllocatedDevices(Wire, frozen=True):
    """The `status.allocation.devices` of a ResourceClaim."""

    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Wire, frozen=True):
    """The `status.allocation` of a ResourceClaim."""

    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class ClaimStatus(Wire, frozen=True):
    """The `status` of a ResourceClaim."""

    allocation: Allocation | None = None
    reserved_for: tuple[Named, ...] = ()


class ResourceClaim(Object, frozen=True):
    """A ResourceClaim: a request for DRA devices."""

    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class ClaimTemplateSpec(Wire, frozen=True):
    """The `spec` of a ResourceClaimTemplate."""

    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    """A ResourceClaimTemplate, from which each pod gets its own ResourceClaim."""

    spec: ClaimTemplateSpec = ClaimTemplateSpec()


class Channel(Wire, frozen=True):
    """The `channel` of a ComputeDomain, which names the claim template that it creates."""

    resource_claim_template: Named = Named()


class ComputeDomainSpec(Wire, frozen=True):
    """The `spec` of a ComputeDomain."""

    channel: Channel = Channel()


class ComputeDomain(Object, frozen=True):
    """NVIDIA's ComputeDomain, which connects pods over multi-node NVLink."""

    spec: ComputeDomainSpec = ComputeDomainSpec()


class ZoneResource(Wire, frozen=True):
    """The amount of one resource in a NUMA zone."""

    name: str
    capacity: Quantity
    allocatable: Quantity
    available: Quantity


class Zone(Wire, frozen=True):
    """A zone of a NodeResourceTopology, usually a NUMA node."""

    name: str = ""
    type: str = ""
    resources: tuple[ZoneResource, ...] = ()


class NodeAttribute(Wire, frozen=True):
    """An attribute of a NodeResourceTopology, such as the topology manager's policy."""

    name: str = ""
    value: str = ""


class NodeResourceTopology(Object, frozen=True):
    """A NodeResourceTopology: one node's resources by NUMA zone."""

    attributes: tuple[NodeAttribute, ...] = ()
    topology_policies: tuple[str, ...] = ()
    zones: tuple[Zone, ...] = ()
