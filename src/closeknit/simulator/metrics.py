"""Computes the figures of a replay. Their names are those of `simulate -o json`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import ceil, fsum

import numpy as np
from msgspec import Struct, field

from closeknit.simulator.bookings import BookingFigures
from closeknit.simulator.jobs import Ending, Job, RunInterval
from closeknit.simulator.replay import Replay
from closeknit.simulator.sampling import Sample

HOUR = 3600
DAY = 24 * HOUR
_WARM_UP = 1 / 7
_SIZES = {0: "0", 1: "1", 7: "2-7", 15: "8-15", 63: "16-63", 255: "64-255", 1023: "256-1023"}
"""The name of each size class, by the most GPUs in it."""


class Record(Struct, frozen=True, rename="camel"):
    """The base of the simulator's JSON objects."""


class Window(Record, frozen=True):
    """The stretch of the trace's clock over which shares of capacity are taken."""

    start: float
    end: float

    def overlap(self, start: float, end: float) -> float:
        return max(0.0, min(end, self.end) - max(start, self.start))


class Delay(Record, frozen=True):
    """Statistics of jobs' delay, in hours. A delay is finish less submit less duration."""

    jobs: int
    mean_hours: float
    median_hours: float
    p95_hours: float
    max_hours: float


class Refused(Record, frozen=True):
    """A job that never started, and why."""

    job: str
    reason: str
    message: str


class Achieved(Record, frozen=True):
    """The estimated all-reduce bandwidth, averaged over the GPU time of multi-GPU jobs."""

    all_reduce: float = field(name="allReduceGBps")
    of_best: float


class Figures(Record, frozen=True, kw_only=True):
    """The results of one run."""

    name: str
    description: str = ""
    gpus: int
    window: Window
    goodput: float
    occupancy: float
    idle_fragmented: float
    idle_held: float
    idle_spare: float
    down: float
    bandwidth: Achieved | None
    finished: int
    timed_out: int
    last_finish: float | None
    evictions: int
    evictions_by_reason: dict[str, int]
    interruptions: int
    swaps: int
    lost_gpu_hours: float = field(name="lostGPUHours")
    delay: Delay | None
    delay_by_queue: dict[str, Delay]
    delay_by_size: dict[str, Delay]
    effective_time_by_size: dict[str, float]
    never_started: list[Refused]
    bookings: list[BookingFigures] = field(default_factory=list)


def origin(jobs: Sequence[Job]) -> float:
    """The hour in which the trace begins."""
    return jobs[0].submit // HOUR * HOUR


def steady_window(jobs: Sequence[Job]) -> Window | None:
    """A window that leaves out the cluster's filling and draining.

    None for under a day of submissions.
    """
    start = origin(jobs)
    span = ceil((jobs[-1].submit - start) / HOUR) * HOUR
    return Window(start + round(span * _WARM_UP), start + span) if span > DAY else None


def whole_window(jobs: Sequence[Job], intervals: Iterable[RunInterval]) -> Window:
    start = jobs[0].submit
    return Window(start, max((each.end for each in intervals), default=start))


def measure(
    name: str, replay: Replay, samples: Sequence[Sample], window: Window, capacity: int
) -> Figures:
    intervals = replay.intervals
    last = [each for each in intervals if each.is_last]
    by_size = sorted(last, key=lambda each: each.gpus)
    causes = Counter(each.cause for each in intervals if each.cause)
    endings = Counter(each.ending for each in intervals)
    room = capacity * (window.end - window.start) or 1.0
    kept = (s.gpus * window.overlap(s.working_from, s.kept_until) / s.stretch for s in intervals)
    used = fsum(s.gpus * window.overlap(s.start, s.end) for s in intervals)
    seen = [sample for sample in samples if window.start <= sample.time <= window.end]
    looked_at = capacity * len(seen) or 1
    return Figures(
        name=name,
        gpus=capacity,
        window=window,
        goodput=round(fsum(kept) / room, 6),
        occupancy=round(used / room, 6),
        idle_fragmented=round(sum(sample.fragmented for sample in seen) / looked_at, 6),
        idle_held=round(sum(sample.held for sample in seen) / looked_at, 6),
        idle_spare=round(sum(sample.spare for sample in seen) / looked_at, 6),
        down=round(sum(sample.down for sample in seen) / looked_at, 6),
        bandwidth=_achieved(intervals),
        finished=endings[Ending.FINISHED],
        timed_out=endings[Ending.TIMED_OUT],
        last_finish=max((each.end for each in last), default=None),
        evictions=causes.total(),
        evictions_by_reason=dict(sorted(causes.items())),
        interruptions=endings[Ending.FAULTED],
        swaps=endings[Ending.SWAPPED],
        lost_gpu_hours=round(fsum(each.lost for each in intervals) / HOUR, 4),
        delay=_delay(last) if last else None,
        delay_by_queue=dict(sorted(_delays(last, queue_of).items())),
        delay_by_size=_delays(by_size, _size_of),
        effective_time_by_size=_effective_time(intervals, by_size),
        never_started=[Refused(u.job.gang.key, u.reason, u.message) for u in replay.unplaced],
    )


def _achieved(intervals: Iterable[RunInterval]) -> Achieved | None:
    priced = [(s.gpus * (s.end - s.start), s.estimate) for s in intervals if s.estimate]
    if not (total := fsum(weight for weight, _ in priced)):
        return None
    rate = fsum(weight * estimate.all_reduce for weight, estimate in priced)
    penalty = fsum(weight * estimate.penalty for weight, estimate in priced)
    return Achieved(round(rate / total, 2), round(1 - penalty / total, 6))


def _effective_time(intervals: Sequence[RunInterval], last: list[RunInterval]) -> dict[str, float]:
    """Kept progress over the time from first start to finish, weighted by each job's GPUs."""
    starts = {interval.job.gang.key: interval.start for interval in reversed(intervals)}
    kept: dict[str, float] = defaultdict(float)
    taken: dict[str, float] = defaultdict(float)
    for interval in last:
        kept[_size_of(interval)] += interval.gpus * (interval.done_before + interval.kept)
        taken[_size_of(interval)] += interval.gpus * (interval.end - starts[interval.job.gang.key])
    return {size: round(kept[size] / taken[size], 6) for size in kept if taken[size]}


def queue_of(interval: RunInterval) -> str:
    gang = interval.job.gang
    return gang.queue if gang.namespace == "default" else f"{gang.namespace}/{gang.queue}"


def _size_of(interval: RunInterval) -> str:
    return next((name for most, name in _SIZES.items() if interval.gpus <= most), "1024+")


def _delays(
    intervals: Iterable[RunInterval], group_of: Callable[[RunInterval], str]
) -> dict[str, Delay]:
    groups = defaultdict(list)
    for interval in intervals:
        groups[group_of(interval)].append(interval)
    return {name: _delay(group) for name, group in groups.items()}


def _delay(intervals: Sequence[RunInterval]) -> Delay:
    hours = np.array([interval.delay for interval in intervals]) / HOUR
    figures = (hours.mean(), *np.percentile(hours, (50, 95, 100)))
    return Delay(len(intervals), *(round(float(each), 6) for each in figures))
