"""A run over time, reduced to what its report draws."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from closeknit.model import Node
from closeknit.simulator.experiment import Run
from closeknit.simulator.jobs import RunInterval
from closeknit.simulator.metrics import HOUR, Record, queue_of

_SAMPLES_TO_A_POINT = 4
_MAX_FRAMES = 240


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

    times: list[float]
    series: dict[str, list[float | None]]
    """One value for each time. Shares are of capacity; `lost` is GPU-hours so far."""
    nodes: list[tuple[str, tuple[str, ...], int]]
    """The name, path and GPUs of each."""
    frames: list[float]
    stays: list[Stay]
    marked: list[dict[str, list[int]]]
    """For each frame, the nodes that are held, spare and down."""
    waiting: list[int]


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
        *_series(run),
        nodes=nodes,
        frames=[round(time, 3) for time in frames],
        stays=[stay for stay in stays if stay],
        marked=[
            {mark: [index[n] for n in names if n in index] for mark, names in sample.marked.items()}
            for sample in shown
        ],
        waiting=[sample.waiting for sample in shown],
    )


def _stay(interval: RunInterval, frames: list[float], index: dict[str, int]) -> Stay | None:
    first, after = bisect_left(frames, interval.start), bisect_left(frames, interval.end)
    if first == after or not interval.gpus:
        return None
    places = [n for node, gpus in interval.gpus_by_node().items() for n in (index[node], gpus)]
    return Stay(first, after, interval.job.gang.key, queue_of(interval), places)


def _series(run: Run) -> tuple[list[float], dict[str, list[float | None]]]:
    size, capacity, intervals = _SAMPLES_TO_A_POINT, run.cluster.capacity or 1, run.replay.intervals
    count = len(run.samples) // size
    if not count:
        return [], {}
    step = run.samples[1].time - run.samples[0].time
    edges = run.samples[0].time - step / 2 + np.arange(count + 1) * size * step

    def mean(spans: Sequence[tuple[float, float, float]]) -> NDArray[np.float64]:
        return np.diff(_integral(spans, edges)) / (size * step)

    def sampled(values: list[int]) -> NDArray[np.float64]:
        return np.asarray(np.reshape(values[: count * size], (count, size)).mean(axis=1))

    priced = [(s, s.estimate) for s in intervals if s.estimate]
    weight = mean([(s.start, s.end, s.gpus) for s, _ in priced])
    of_best = mean([(s.start, s.end, s.gpus * (1 - found.penalty)) for s, found in priced])
    restarts = [(s.start, min(s.end, s.working_from), s.gpus) for s in intervals]
    wasted = [(s.kept_until, s.end, s.gpus) for s in intervals]
    kept = [(min(s.working_from, s.end), s.kept_until, s.gpus / s.stretch) for s in intervals]
    series = {
        "goodput": mean(kept) / capacity,
        "fragmented": sampled([sample.fragmented for sample in run.samples]) / capacity,
        "held": sampled([sample.held for sample in run.samples]) / capacity,
        "waiting": sampled([sample.waiting for sample in run.samples]),
        "lost": _integral(restarts + wasted, edges)[1:] / HOUR,
        "bandwidth": of_best / np.where(weight > 1e-6, weight, np.nan),
    }
    times = [round(float(time), 3) for time in (edges[:-1] + edges[1:]) / 2]
    return times, {
        name: [None if np.isnan(value) else round(float(value), 4) for value in values]
        for name, values in series.items()
    }


def _integral(
    spans: Sequence[tuple[float, float, float]], edges: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Up to each edge, the sum of each span's weight times its length so far."""
    starts, ends, weights = np.array(spans, float).reshape(-1, 3).T
    return np.array([(weights * (np.clip(edge, starts, ends) - starts)).sum() for edge in edges])
