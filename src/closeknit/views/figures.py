"""A simulation's figures as rows of a table, each with its meaning and its best runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from closeknit.simulator.bookings import BookingFigures
from closeknit.simulator.metrics import Delay, Figures

_Best: TypeAlias = Callable[[Sequence[float]], float]


class Row(Struct, frozen=True):
    """One figure, in every run."""

    label: str
    cells: list[str]
    meaning: str
    """A definition that gives the unit. Only the first row of a group has one."""
    best: list[int]
    """The runs that have the best value. Empty if they all agree, or no value is the better."""


class _Figure(NamedTuple):
    label: str
    style: str
    always: bool
    """Whether it is shown even if it is nothing in every run."""
    best: _Best | None
    value: Callable[[Figures], float | None]
    meaning: str


_OF_CAPACITY = "The share of all GPU time that "
# fmt: off
_FIGURES = (
    _Figure("Goodput", ".1%", True, max, lambda run: run.goodput,
            _OF_CAPACITY + "went into progress that jobs kept."),
    _Figure("Occupancy", ".1%", True, None, lambda run: run.occupancy,
            _OF_CAPACITY + "was given to jobs, whether or not their progress was kept."),
    _Figure("Idle, fragmented", ".1%", True, min, lambda run: run.idle_fragmented,
            _OF_CAPACITY + "was idle while a job had quota, but the idle GPUs were too scattered."),
    _Figure("Idle, held", ".1%", True, None, lambda run: run.idle_held,
            _OF_CAPACITY + "was idle on nodes that were kept for a waiting job or a booking."),
    _Figure("Idle, spare", ".1%", False, None, lambda run: run.idle_spare,
            _OF_CAPACITY + "was idle on nodes that were kept to replace failed ones."),
    _Figure("Down", ".1%", False, None, lambda run: run.down,
            _OF_CAPACITY + "was on failed nodes."),
    _Figure("Stops by faults", ",", False, min, lambda run: run.interruptions,
            "The number of times that a node's failure stopped a job."),
    _Figure("Hot swaps", ",", False, None, lambda run: run.swaps,
            "The number of times that a job replaced a failed node and kept its other nodes."),
    _Figure("Evictions", ",", True, min, lambda run: run.evictions,
            "The number of times that a running job was stopped and put back in line."),
    _Figure("Lost GPU-hours", ",.1f", True, min, lambda run: run.lost_gpu_hours,
            "GPU-hours spent on restarts, on stalls, and on progress that was later lost."),
    _Figure("Finished", ",", True, max, lambda run: run.finished,
            "The number of jobs that ran to their end."),
    _Figure("Stopped at time limit", ",", False, min, lambda run: run.timed_out,
            "The number of jobs that reached their time limit before their end."),
    _Figure("Never started", ",", False, min, lambda run: len(run.never_started),
            "The number of jobs that could not start at all. They count in no delay."),
    _Figure("All-reduce, of the best", ".1%", False, max,
            lambda run: getattr(run.bandwidth, "of_best", None),
            "Jobs' estimated all-reduce bandwidth, as a share of what their best placement gives."),
)
# fmt: on
_DELAY = (
    "The hours by which a job finished later than if it had run at once and undisturbed. "
    "The mean comes first. 95% of jobs were delayed by no more than the hours in brackets."
)
_BY_QUEUE = "The same delay, for the jobs of each queue."
_BY_SIZE = "The same delay, for the jobs of each size in GPUs."
_BOOKING = "The share of a booking's GPU-hours that its queue used."
_EFFECTIVE = "For each size in GPUs, the share of the time from start to finish that was progress."


def best_runs(values: Sequence[float | None], style: str, best: _Best | None) -> list[int]:
    """The runs with the best value. Values that are written alike in that style count as equal."""
    known = [value for value in values if value is not None]
    if best is None or len({format(value, style) for value in known}) < 2:
        return []
    top = format(best(known), style)
    return [at for at, v in enumerate(values) if v is not None and format(v, style) == top]


def same_capacity(runs: Sequence[Figures]) -> bool:
    """Whether shares of capacity can be compared. A run with more nodes has lower shares."""
    return len({run.gpus for run in runs}) == 1


def figure_rows(runs: Sequence[Figures]) -> list[Row]:
    """A figure that only some replays have is left out where it is nothing in every run."""
    rows = []
    for each in _FIGURES:
        values = [each.value(run) for run in runs]
        if each.always or any(values):
            comparable = same_capacity(runs) or not each.meaning.startswith(_OF_CAPACITY)
            best = each.best if comparable else None
            rows.append(_row(each.label, values, each.style, best, each.meaning))
    rows.append(_delay_row("Delay, mean (p95)", [run.delay for run in runs], _DELAY))
    for which, groups, meaning in (
        ("in queue {}".format, [run.delay_by_queue for run in runs], _BY_QUEUE),
        (_of_size, [run.delay_by_size for run in runs], _BY_SIZE),
    ):
        names = _names(groups)
        for at, name in enumerate(names if len(names) > 1 else ()):
            delays = [group.get(name) for group in groups]
            rows.append(_delay_row(f"  Delay {which(name)}", delays, "" if at else meaning))
    bookings = [{each.name: each for each in run.bookings} for run in runs]
    for at, name in enumerate(_names(bookings)):
        cells = [_booking(group[name]) if name in group else "-" for group in bookings]
        rows.append(Row(f"Booking {name}", cells, "" if at else _BOOKING, []))
    shares = [run.effective_time_by_size for run in runs]
    for at, name in enumerate(_names(shares) if any(run.interruptions for run in runs) else ()):
        label, values = f"Effective time {_of_size(name)}", [group.get(name) for group in shares]
        rows.append(_row(label, values, ".1%", max, "" if at else _EFFECTIVE))
    return rows


def _of_size(gpus: str) -> str:
    return f"at {gpus} GPU{'s' * (gpus != '1')}"


def _names(groups: Sequence[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _row(
    label: str, values: Sequence[float | None], style: str, best: _Best | None, meaning: str
) -> Row:
    cells = ["-" if value is None else format(value, style) for value in values]
    return Row(label, cells, meaning, best_runs(values, style, best))


def _delay_row(label: str, delays: Sequence[Delay | None], meaning: str) -> Row:
    cells = [f"{d.mean_hours:,.2f} h ({d.p95_hours:,.1f})" if d else "-" for d in delays]
    means = [delay.mean_hours if delay else None for delay in delays]
    return Row(label, cells, meaning, best_runs(means, ",.2f", min))


def _booking(booking: BookingFigures) -> str:
    if not booking.booked_gpu_hours:
        return "not reached" if booking.accepted else "refused"
    return f"{booking.used_gpu_hours / booking.booked_gpu_hours:.1%} used"
