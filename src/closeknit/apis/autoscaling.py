"""Wire structs for Cluster Autoscaler's ProvisioningRequest, and its keys for pods and nodes."""

from msgspec import field

from closeknit.apis import keys
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Condition, Object, Wire

GROUP = "autoscaling.x-k8s.io"
CONSUMES = f"{GROUP}/consume-provisioning-request"
CLASS_NAME = f"{GROUP}/provisioning-class-name"
"""The annotations by which a pod says which request's nodes it takes."""
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
"""The annotation with which a node is never removed as unneeded."""
PROMISED = f"{keys.OURS}promised"
"""Stands beside `NO_SCALE_DOWN` where closeknit set that, and so may remove it."""


class TemplateRef(Wire, frozen=True):
    """The name of a PodTemplate in the request's namespace."""

    name: str


class RequestedPods(Wire, frozen=True):
    """An entry of a ProvisioningRequest's `podSets`."""

    pod_template_ref: TemplateRef
    count: int


class RequestSpec(Wire, frozen=True):
    """The `spec` of a ProvisioningRequest."""

    provisioning_class_name: str
    pod_sets: tuple[RequestedPods, ...]
    parameters: dict[str, str] = field(default_factory=dict)


class RequestStatus(Wire, frozen=True):
    """The `status` of a ProvisioningRequest."""

    conditions: tuple[Condition, ...] = ()
    provisioning_class_details: dict[str, str] = field(default_factory=dict)


class ProvisioningRequest(Object, frozen=True, kw_only=True):
    """A request to an autoscaler for the nodes of a whole group of pods."""

    spec: RequestSpec
    status: RequestStatus = RequestStatus()


REQUEST = Kind(ProvisioningRequest, GROUP, "provisioningrequests", namespaced=True, optional=True)
POD_TEMPLATE = Kind(Object, "", "podtemplates", namespaced=True, called="PodTemplate")
"""Only `serve` touches these two, so they are not among the kinds that a plan reads."""
