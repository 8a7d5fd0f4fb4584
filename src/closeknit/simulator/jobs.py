"""A job of a trace, and the record of what became of it."""

from enum import StrEnum
from math import inf

from msgspec import Struct

from closeknit.model import Admission, Gang
from closeknit.model.bandwidth import Estimate


class Job(Struct, frozen=True):
    """Only `gang` is shown to a scheduler."""

    gang: Gang
    duration: float
    """Seconds of work, on the best placement."""
    comm_fraction: float = 0.0

    @property
    def submit(self) -> float:
        return self.gang.queued_at

    def stretch(self, estimate: Estimate | None) -> float:
        """Only the communicating share of its time grows, as the all-reduce slows."""
        if estimate is None:
            return 1.0
        return 1 + self.comm_fraction * (estimate.best_all_reduce / estimate.all_reduce - 1)


class JobBehavior(Struct, frozen=True):
    """How the jobs themselves behave, whoever schedules them."""

    checkpoint_every: float | None
    """Seconds of progress."""
    restart_cost: float


class Change(Struct, frozen=True):
    time: float
    node: str
    step: int
    """1 where a fault begins, and -1 where it is repaired. A node's faults may overlap."""


class Ending(StrEnum):
    FINISHED = "finished"
    EVICTED = "evicted"
    TIMED_OUT = "timedOut"
    FAULTED = "faulted"
    """A node failed. The job keeps its nodes, in a spell that makes no progress."""
    SWAPPED = "swapped"
    MENDED = "mended"
    """Its failed nodes were repaired."""


class RunInterval(Struct, gc=False):
    """One stay on the nodes: first a restart, then kept progress, then progress that is lost."""

    job: Job
    admission: Admission
    gpus: int
    start: float
    working_from: float
    estimate: Estimate | None
    stretch: float
    """Seconds that each second of progress takes on this placement."""
    done_before: float = 0.0
    end: float = 0.0
    kept: float = 0.0
    """Seconds of progress."""
    ending: Ending | None = None
    cause: str | None = None
    """Why it was evicted."""

    @property
    def nodes(self) -> list[str]:
        return self.admission.nodes

    @property
    def stalled(self) -> bool:
        return self.working_from == inf

    @property
    def is_last(self) -> bool:
        return self.ending in (Ending.FINISHED, Ending.TIMED_OUT)

    @property
    def kept_until(self) -> float:
        return min(self.end, self.working_from + self.kept * self.stretch)

    @property
    def lost(self) -> float:
        """GPU-seconds."""
        return max(0.0, self.end - self.start - self.kept * self.stretch) * self.gpus

    @property
    def delay(self) -> float:
        """Of a last spell: the job's time in the cluster, less the work that it got done."""
        done = self.kept
        if self.ending is Ending.TIMED_OUT:
            done = max(0.0, self.end - self.working_from) / self.stretch
        return max(0.0, self.end - self.job.submit - self.done_before - done)


class Unplaced(Struct, frozen=True):
    """A job that waiting would not help."""

    job: Job
    reason: str
    message: str
