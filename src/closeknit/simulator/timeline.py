"""A run over time, reduced to what its report draws."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from closeknit.model import Node
from closeknit.simulator.experiment import Run
from closeknit.simulator.jobs import RunInterval
from closeknit.simulator.metrics import HOUR, Record, queue_of
from closeknit.simulator.sampling import Sample

_MAX_FRAMES = 240
_Span = tuple[float, float, float]
"""A start, an end and a weight."""


class Stay(Record, frozen=True, array_like=True):
    """One run interval of a job, in the frames of the report's rack map."""

    first_frame: int
    after_last_frame: int
    job: str
    queue: str
    places: list[int]
    """A node's index and the GPUs taken there, over and over."""


class Timeline(Record, frozen=True):
    """The series and the rack map frames that the report draws for one run."""

    series: dict[str, list[float | None]]
    """The value at each frame's instant. Shares are of capacity; `lost` is GPU-hours so far."""
    nodes: list[tuple[str, tuple[str, ...], int]]
    """The name, path and GPUs of each."""
    frames: list[float]
    stays: list[Stay]
    marked: list[dict[str, list[int]]]
    """For each frame, the nodes that are held, spare and down."""


def timeline(run: Run) -> Timeline:
    cluster = run.cluster
    nodes = [
        (node.name, cluster.path(node), cluster.gpus[node.name])
        for node in cluster.of(Node)
        if node.name in cluster.gpus
    ]
    nodes.sort(key=lambda node: (node[1], node[0]))
    index = {name: position for position, (name, *_) in enumerate(nodes)}
    shown = run.samples[:: -(-len(run.samples) // _MAX_FRAMES) or 1]
    frames = [sample.time for sample in shown]
    stays = (_stay(interval, frames, index) for interval in run.replay.intervals)
    return Timeline(
        _series(run, shown),
        nodes=nodes,
        frames=[round(time, 3) for time in frames],
        stays=[stay for stay in stays if stay],
        marked=[
            {mark: [index[n] for n in names if n in index] for mark, names in sample.marked.items()}
            for sample in shown
        ],
    )


def _stay(interval: RunInterval, frames: list[float], index: dict[str, int]) -> Stay | None:
    first, after = bisect_left(frames, interval.start), bisect_left(frames, interval.end)
    if first == after or not interval.gpus:
        return None
    places = [n for node, gpus in interval.gpus_by_node().items() for n in (index[node], gpus)]
    return Stay(first, after, interval.job.gang.key, queue_of(interval), places)


def _series(run: Run, samples: Sequence[Sample]) -> dict[str, list[float | None]]:
    """Each series at the instants that the map shows, so that the charts agree with the map."""
    capacity, intervals = run.cluster.capacity or 1, run.replay.intervals
    times = [sample.time for sample in samples]
    priced = [(s, s.estimate) for s in intervals if s.estimate]
    weight = _level([(s.start, s.end, s.gpus) for s, _ in priced], times)
    of_best = _level([(s.start, s.end, s.gpus * (1 - found.penalty)) for s, found in priced], times)
    restarts = [(s.start, min(s.end, s.working_from), s.gpus) for s in intervals]
    wasted = [(s.kept_until, s.end, s.gpus) for s in intervals]
    kept = [(min(s.working_from, s.end), s.kept_until, s.gpus / s.stretch) for s in intervals]
    series = {
        "used": _level([(s.start, s.end, s.gpus) for s in intervals], times) / capacity,
        "goodput": _level(kept, times) / capacity,
        "fragmented": np.array([sample.fragmented for sample in samples]) / capacity,
        "held": np.array([sample.held for sample in samples]) / capacity,
        "waiting": np.array([sample.waiting for sample in samples]),
        "lost": _integral(restarts + wasted, times) / HOUR,
        "bandwidth": of_best / np.where(weight > 1e-6, weight, np.nan),
    }
    return {
        name: [None if np.isnan(value) else round(float(value), 6) for value in values]
        for name, values in series.items()
    }


def _level(spans: Sequence[_Span], times: Sequence[float]) -> NDArray[np.float64]:
    """At each time, the sum of the weights of the spans that have begun and not ended."""
    starts, ends, weights = np.array(spans, float).reshape(-1, 3).T
    return np.array([weights[(starts <= time) & (time < ends)].sum() for time in times])


def _integral(spans: Sequence[_Span], times: Sequence[float]) -> NDArray[np.float64]:
    """Up to each time, the sum of each span's weight times its length so far."""
    starts, ends, weights = np.array(spans, float).reshape(-1, 3).T
    return np.array([(weights * (np.clip(time, starts, ends) - starts)).sum() for time in times])
