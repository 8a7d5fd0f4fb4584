"""The physical cluster: nodes, the pods on them, and the levels of the fabric."""

from enum import Enum

from msgspec import Struct

from closeknit.model.health import NodeCondition
from closeknit.model.pod_constraints import PodTerm
from closeknit.model.selectors import Selector, Taint
from closeknit.model.values import NO_LABELS, Labels, Resources


class Node(Struct, frozen=True):
    """A Kubernetes Node. It has no heartbeat time, so a heartbeat changes nothing here."""

    name: str
    labels: Labels
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    conditions: tuple[NodeCondition, ...] = ()
    installed_gpus: int = 0
    """What it should offer, where that is known."""
    problem: str = ""
    """Why its Node cannot be read, if it cannot. It then counts as cordoned."""


class Topology(Struct, frozen=True):
    """A Kueue Topology: the node labels that describe the network's hierarchy."""

    name: str
    levels: tuple[str, ...]
    """Node label keys, widest first."""


class Namespace(Struct, frozen=True):
    """A Kubernetes Namespace, for the selectors that match its labels."""

    name: str
    labels: Labels = NO_LABELS


class PodState(Enum):
    """Whether a bound pod is staying, terminating, or stuck in termination."""

    RUNNING = "running"
    LEAVING = "leaving"
    """Being deleted: still charged, but nothing else is evicted for room that it will free."""
    STUCK = "stuck"
    """Being deleted, and well past its grace period: nobody counts on it going."""


class BoundPod(Struct, frozen=True):
    """A pod that is bound to a node and has not ended."""

    key: str
    """`namespace/name`."""
    node: str
    requests: Resources
    gang: str | None = None
    """The key of the gang that owns it, whose admission, if it has one, covers the pod."""
    state: PodState = PodState.RUNNING
    verification: bool = False
    """An idle-node verification pod, which gives way to any gang."""
    labels: Labels = NO_LABELS
    anti_affinity: tuple[PodTerm, ...] = ()
    pending: bool = False
    """Released to its node, with rules that kube-scheduler has yet to check."""
    problem: str = ""
    """Why its Pod cannot be read, if it cannot. Its requests are then the most they could be."""


class DisruptionBudget(Struct, frozen=True):
    """A PodDisruptionBudget, with the disruptions that it allows now."""

    namespace: str
    name: str
    selector: Selector
    allowed: int
    """How many matching pods may be disrupted now."""
