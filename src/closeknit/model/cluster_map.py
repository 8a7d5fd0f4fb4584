"""A picture of the cluster at one moment: who is where, and what shapes are still free."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from closeknit.model.health import Verdict


class NodeState(StrEnum):
    """The one condition that the map shows for a node."""

    READY = "ready"
    SUSPECT = "suspect"
    FAULTY = "faulty"
    CORDONED = "cordoned"
    NOT_READY = "notReady"


class _Part(Struct, frozen=True, rename="camel", gc=False):
    pass


class Occupant(_Part, frozen=True):
    """An admitted gang's GPUs on one node, or those of a pod that no admission covers."""

    name: str
    """`namespace/name`."""
    gpus: int
    gang: str | None = None
    """The gang's key. None for a pod."""
    queue: str | None = None
    """Its ClusterQueue."""


class NodeUsage(_Part, frozen=True):
    """One node on the map, with its GPUs and what occupies them."""

    name: str
    gpus: int
    free: int
    """GPUs that a new job could have: none on a node that is unfit, or kept for some purpose."""
    state: NodeState = NodeState.READY
    tenants: tuple[Occupant, ...] = ()
    held_for: str | None = None
    """A waiting job, as `namespace/name`."""
    spare: bool = False
    maintenance: str | None = None
    """The window that is open on it."""
    evidence: tuple[str, ...] = ()
    """Why it is not healthy."""
    booking: str | None = None
    """The Booking that is active on it."""
    next_booking: str | None = None
    """The earliest coming Booking that it is picked for. Until then it is open to jobs."""
    verdict: Verdict = Verdict.HEALTHY
    """Its health, which `state` hides when the node is cordoned or not ready."""
    faulty_at: float | None = None
    """When a suspect node will count as faulty, if nothing changes."""


class Domain(_Part, frozen=True):
    """One topology domain, such as a rack. The narrowest have `nodes`, and the others `domains`."""

    level: str | None
    """None for the root."""
    path: tuple[str, ...]
    gpus: int
    free: int
    domains: tuple["Domain", ...] = ()
    nodes: tuple[NodeUsage, ...] = ()

    def walk(self) -> "Iterator[Domain]":
        """Itself, and then everything inside it, in label order."""
        yield self
        for domain in self.domains:
            yield from domain.walk()

    def all_nodes(self) -> list[NodeUsage]:
        return [node for domain in self.walk() for node in domain.nodes]


class FragmentingJob(_Part, frozen=True):
    """A job whose position keeps free GPUs from forming a whole slot."""

    name: str
    """A job or a pod, as `namespace/name`."""
    gpus: int
    """The stranded GPUs of the domains where it runs. Its neighbours count them too."""


class Room(_Part, frozen=True):
    """One domain that has free slots."""

    path: tuple[str, ...]
    """The domain's path. A node's path ends with its name."""
    count: int


class Slots(_Part, frozen=True):
    """How many jobs of one size could start now, each on idle nodes in one domain of a level."""

    level: str | None
    """None where the job may span all the nodes."""
    gpus: int
    count: int
    stranded: int
    """Free GPUs outside any slot, in domains that would hold one more if their jobs left."""
    left_over: int
    """The other free GPUs: too few for a slot even if nothing ran."""
    stranded_by: tuple[FragmentingJob, ...] = ()
    """Jobs that keep the most free GPUs unusable are listed first."""
    room: tuple[Room, ...] = ()
    """Where the slots are, in label order."""


class TopologyMap(_Part, frozen=True):
    """The nodes of one Topology, or the GPU nodes that are in none."""

    topology: str | None
    levels: tuple[str, ...]
    """Widest first, without the hostname."""
    root: Domain
    slots: tuple[Slots, ...]
    """Narrowest level first."""
