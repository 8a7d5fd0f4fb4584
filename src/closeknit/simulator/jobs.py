"""A job of a trace, and the record of what became of it."""

from collections import Counter
from enum import StrEnum
from math import inf

from msgspec import Struct

from closeknit.model import Admission, Gang
from closeknit.model.bandwidth import Estimate
from closeknit.model.values import count_gpus


class Job(Struct, frozen=True):
    """One job of a trace. Only `gang` is shown to a scheduler."""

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
    """The start or the end of a node's fault."""

    time: float
    node: str
    step: int
    """1 where a fault begins, and -1 where it is repaired. A node's faults may overlap."""


class Ending(StrEnum):
    """Why a run interval ended."""

    FINISHED = "finished"
    EVICTED = "evicted"
    TIMED_OUT = "timedOut"
    FAULTED = "faulted"
    """A node failed. The job keeps its nodes, in an interval that makes no progress."""
    SWAPPED = "swapped"
    MENDED = "mended"
    """Its failed nodes were repaired."""


class RunInterval(Struct, gc=False):
    """One period of a job on one placement.

    It is a restart, then progress that is kept, then progress that is lost.
    """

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

    def gpus_by_node(self) -> Counter[str]:
        used: Counter[str] = Counter()
        for share, place in self.admission.placed:
            used.update(place.nodes * count_gpus(share.requests))
        return used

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
        """The GPU-seconds that gave no kept progress."""
        return max(0.0, self.end - self.start - self.kept * self.stretch) * self.gpus

    @property
    def delay(self) -> float:
        """For a job's last interval: its time in the cluster, less the work that it got done."""
        done = self.kept
        if self.ending is Ending.TIMED_OUT:
            done = max(0.0, self.end - self.working_from) / self.stretch
        return max(0.0, self.end - self.job.submit - self.done_before - done)


class Unplaced(Struct, frozen=True):
    """A job that can never start, and why."""

    job: Job
    reason: str
    message: str
