"""What the engine decides, and what it can say about a gang."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from closeknit.model.gangs import Admission, Gang
from closeknit.model.refusals import Refusal
from closeknit.model.starts import ExpectedStart


class Cause(StrEnum):
    """Why a gang is evicted. The values are condition reasons: Kueue's, where it has one."""

    IN_QUEUE = "InClusterQueue"
    """A job of the same ClusterQueue needed its place."""
    RECLAIM = "InCohortReclamation"
    """Its queue was borrowing, and another queue of the cohort took its own quota back."""
    RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
    """Its queue was borrowing, and a job of higher priority borrowed in its place."""
    FAIR_SHARING = "InCohortFairSharing"
    """Its queue had more than a fair share of the cohort."""
    DEFRAGMENTATION = "Defragmentation"
    """A job of higher priority needed its nodes to get a whole domain."""
    BACKFILL = "BackfillEnded"
    """It ran on held nodes, and the job that they were held for needed them."""
    SPARE = "SpareReclaimed"
    """It ran on a spare node, which was needed to replace a failed one."""
    NODE_FAILURES = "NodeFailures"
    """One of its nodes failed, and was not replaced."""
    NODE_DRAINED = "NodeDrained"
    """One of its nodes was drained, and its domain had no other."""
    MAINTENANCE = "Maintenance"
    """A maintenance window began on its nodes."""
    BOOKING = "BookingStarted"
    """Another queue's Booking took its nodes."""
    BOOKING_ENDED = "BookingEnded"
    """The Booking that it ran in ended, and its queue has too little quota to keep it."""
    BOOKING_LOAN = "BookingReclaimed"
    """It had borrowed booked nodes, and the Booking's queue needed them."""
    CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped"
    """Its ClusterQueue was stopped with `HoldAndDrain`."""
    LOCAL_QUEUE_STOPPED = "LocalQueueStopped"
    """Its LocalQueue was stopped with `HoldAndDrain`."""


class Evict(Struct, frozen=True):
    """A decision to stop a gang. It is not queued again until the driver puts it again."""

    gang: Gang
    cause: Cause
    message: str
    lost_gpu_seconds: float
    """Work since its last checkpoint."""
    cooldown_until: float | None = None
    """For the driver to keep and put back on the gang, so that it outlives this engine."""


class Admit(Struct, frozen=True):
    """A decision to start a gang. The room is its own at once, even while its victims terminate.

    A gang with admission checks gets two: one that only reserves its quota, and then its placement.
    """

    gang: Gang
    admission: Admission
    victims: tuple[Evict, ...] = ()
    verification_pods: tuple[str, ...] = ()


class Hold(Struct, frozen=True):
    """Nodes and quota reserved for a waiting gang. It replaces the gang's earlier hold."""

    gang: str
    """The gang's key."""
    nodes: tuple[str, ...]
    """Empty where only quota is held."""
    domains: tuple[str, ...] = ()
    expected_start: float | None = None
    """Known only where everything in the way has a time limit."""


class DropHold(Struct, frozen=True):
    """The end of a hold whose gang still waits. An admission ends a hold without this."""

    gang: str


class Move(Struct, frozen=True):
    """One rank's move from a failed node to another."""

    pod_set: str
    rank: int
    old: str
    new: str


class Swap(Struct, frozen=True):
    """A node replacement: some ranks of a running gang move, and its other pods stay up."""

    gang: Gang
    admission: Admission
    moves: tuple[Move, ...]
    message: str
    victims: tuple[Evict, ...] = ()


class Resize(Struct, frozen=True):
    """A change in the size of an admitted elastic gang. Its other ranks stay where they are."""

    gang: Gang
    admission: Admission
    message: str
    victims: tuple[Evict, ...] = ()
    shrunk_for: str | None = None
    """The key of the gang that takes its last ranks. None where it grows."""


class Stall(Struct, frozen=True):
    """A notice that a running gang has ranks on failed nodes, and no room for them yet."""

    gang: str
    nodes: tuple[str, ...]
    """Empty where the stall is over."""
    since: float
    deadline: float
    message: str


Decision: TypeAlias = Admit | Evict | Hold | DropHold | Swap | Resize | Stall


class ReleaseBlockers(Struct, frozen=True):
    """What stands between an admitted gang and its nodes. Pods are `namespace/name`."""

    evict: tuple[str, ...] = ()
    """Verification pods that the driver must evict."""
    leaving: tuple[str, ...] = ()
    """Pods on their way out, which must have gone first."""
    lost: tuple[str, ...] = ()
    """Nodes that can no longer take their ranks: gone, unfit, or filled by somebody else."""
    follows: tuple[str, ...] = ()
    """Jobs whose pods must bind first, as their affinity or spread would count this gang's."""

    @property
    def clear(self) -> bool:
        return not (self.evict or self.leaving or self.lost or self.follows)


class Blocker(Struct, frozen=True):
    """One thing in a waiting gang's way."""

    kind: str
    """`job`, `pod`, `node`, `hold`, `spare`, `maintenance`, `booking`, `quota` or `check`."""
    name: str
    message: str
    domain: str | None = None
    nodes: tuple[str, ...] = ()
    protected_by: str | None = None
    """For a job: the policy that keeps it from being evicted."""


class Remedy(Struct, frozen=True):
    """A change that the engine has tried, and with which the gang would start now."""

    kind: str
    message: str
    lost_gpu_hours: float | None = None
    """The work that its evictions would lose, where it needs any."""


class Explanation(Struct, frozen=True):
    """The full account of why a gang waits, and of what would help."""

    refusal: Refusal
    message: str
    """The short form: the refusal, who is in the way, the hold, and the first remedy."""
    blockers: tuple[Blocker, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    position: int | None = None
    """Its place in its ClusterQueue, from 1."""
    start: ExpectedStart = ExpectedStart()
    hold: Hold | None = None
    cut_short: bool = False
    """The budget of work ran out, so there may be further blockers and remedies."""

    @property
    def expected_start(self) -> float | None:
        return self.start.by

    def with_start(self, start: ExpectedStart) -> "Explanation":
        """The same, ending with its start. A hold's time stands in for one that was not reached."""
        if start.by is None and start.cut_short and self.hold:
            start = replace(start, by=self.hold.expected_start)
        return replace(self, start=start, message=" ".join([self.message, *start.sentences()]))
