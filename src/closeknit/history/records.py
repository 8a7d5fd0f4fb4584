"""The values that the history keeps. Times are Unix seconds."""

from msgspec import Struct

DELETED, SUSPENDED = "Deleted", "Suspended"
REQUEUED = "Requeued"
"""The ending of a run that was followed by another, with no trace left of why."""
CHANGED = "Changed"
"""The ending of a record whose job went on, with other GPUs or in another queue or booking."""


class Share(Struct, frozen=True, rename="camel"):
    """What one pod set of a run was given."""

    pod_set: str
    pods: int
    flavor: str
    nodes: tuple[str, ...]
    """Each node once. Kueue names them only if the flavor's topology ends in the hostname."""


class Run(Struct, frozen=True):
    """One wait in a queue, and the run that followed it, if any did.

    A run that changes its size or its booking continues in a further record, which has no wait.
    """

    queue: str
    """The ClusterQueue."""
    gpus: int
    queued_at: float
    started_at: float | None = None
    ended_at: float | None = None
    admitted_at: float | None = None
    """Shared by all the records of one admission."""
    flavor: str = ""
    """The flavor of its GPUs. Several are joined by `+`."""
    booking: str = ""
    shares: tuple[Share, ...] = ()
    ending: str = ""
    """The job's outcome, the cause of an eviction, or one of this module's constants."""
    message: str = ""
    evicted: bool = False
    lost_from: float | None = None
    """An eviction lost all the work from this time to the end of the run."""
    loss_assumed: bool = False
    """The eviction did not say what it cost, so the whole run counts as lost."""
    end_unseen: bool = False
    """It ended during a gap, at or after `ended_at`."""

    @property
    def wait_seconds(self) -> float:
        return (self.started_at or self.ended_at or self.queued_at) - self.queued_at

    @property
    def run_seconds(self) -> float:
        return self.ended_at - self.started_at if self.ended_at and self.started_at else 0.0

    @property
    def lost_seconds(self) -> float:
        return self.ended_at - self.lost_from if self.ended_at and self.lost_from else 0.0

    @property
    def lost_gpu_seconds(self) -> float:
        return self.lost_seconds * self.gpus


class Swap(Struct, frozen=True):
    """The replacement of a failed node in a running job."""

    at: float
    message: str


class Job(Struct, frozen=True):
    """One Workload, under its job's name, with all that became of it."""

    uid: str
    namespace: str
    name: str
    kind: str
    submitter: str
    local_queue: str
    priority: int
    time_limit: int | None
    pod_sets: str
    """The Workload's pod sets as JSON, with only the fields that scheduling reads."""
    submitted_at: float
    ended_at: float | None = None
    outcome: str = ""
    runs: tuple[Run, ...] = ()
    swaps: tuple[Swap, ...] = ()

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"


class Gap(Struct, frozen=True):
    """A time in which the recorder did not follow the cluster."""

    began_at: float
    ended_at: float
    caught_up: bool
    """Whether the API server still had every change that was made meanwhile."""


class Booking(Struct, frozen=True):
    """An accepted Booking. One that is withdrawn early ends then."""

    uid: str
    name: str
    queue: str
    flavor: str
    gpus: int
    starts_at: float
    ends_at: float
