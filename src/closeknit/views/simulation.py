"""Renders a simulation's figures as a table: one row a figure, one column a run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

from closeknit.model.text import listing, plural
from closeknit.simulator.bookings import BookingFigures
from closeknit.simulator.experiment import Summary
from closeknit.simulator.metrics import DAY, HOUR, Delay, Figures
from closeknit.views.plan import bullets, titled
from closeknit.views.text import table, wrapped

T = TypeVar("T")

_Row: TypeAlias = list[str]
_MAX_REFUSALS = 8
_FIGURES: tuple[tuple[str, str, bool, Callable[[Figures], float | None]], ...] = (
    ("Goodput", ".1%", True, lambda run: run.goodput),
    ("Occupancy", ".1%", True, lambda run: run.occupancy),
    ("Idle, fragmented", ".1%", True, lambda run: run.idle_fragmented),
    ("Idle, held", ".1%", True, lambda run: run.idle_held),
    ("Idle, spare", ".1%", False, lambda run: run.idle_spare),
    ("Down", ".1%", False, lambda run: run.down),
    ("Stops by faults", ",", False, lambda run: run.interruptions),
    ("Hot swaps", ",", False, lambda run: run.swaps),
    ("Evictions", ",", True, lambda run: run.evictions),
    ("Lost GPU-hours", ",.1f", True, lambda run: run.lost_gpu_hours),
    ("Finished", ",", True, lambda run: run.finished),
    ("Stopped at time limit", ",", False, lambda run: run.timed_out),
    ("Never started", ",", False, lambda run: len(run.never_started)),
    ("All-reduce, of the best", ".1%", False, lambda run: getattr(run.bandwidth, "of_best", None)),
)


def simulation_text(summary: Summary) -> str:
    runs = summary.runs
    heading = ["", *(run.name for run in runs)]
    legend = [f"{run.name}: {run.description}" for run in runs]
    sections = {
        "Runs": bullets(legend if len(runs) > 1 else []),
        "Never started": bullets(never_started(runs)),
        "Warnings": bullets(summary.warnings),
    }
    figures = "\n".join(table([heading, *figure_rows(runs)]))
    return "\n\n".join([wrapped(premise(summary), ""), figures, *titled(sections)])


def format_span(seconds: float) -> str:
    for unit, size, least in (("d", DAY, 2 * DAY), ("h", HOUR, HOUR), ("min", 60, 60)):
        if seconds >= least:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def premise(summary: Summary) -> str:
    trace, run = summary.trace, summary.runs[0]
    jobs = f"{trace.jobs:,} job{'' if trace.jobs == 1 else 's'}"
    text = f"Simulated: {jobs} of {trace.name} on {run.gpus:,} GPUs"
    if trace.load is not None and (span := trace.last_submit - trace.first_submit) >= HOUR:
        text += f", offering {trace.load:.0%} of capacity over {format_span(span)}"
    every = summary.checkpoint_every
    saving = f"checkpoint every {format_span(every)}" if every else "never checkpoint"
    text += f". Jobs {saving} and restart in {format_span(summary.restart_cost)}. "
    if all(each.window.start == trace.first_submit for each in summary.runs):
        return f"{text}Shares of capacity are from the first submission to the last finish."
    start, end = (
        format_span(max(0, t - trace.first_submit)) for t in (run.window.start, run.window.end)
    )
    return f"{text}Shares of capacity are from {start} to {end} into the trace."


def figure_rows(runs: Sequence[Figures]) -> list[_Row]:
    """A figure that only some replays have is left out where it is nothing in every run."""
    rows = [
        [label, *("-" if value is None else format(value, style) for value in values)]
        for label, style, always, figure in _FIGURES
        for values in [[figure(run) for run in runs]]
        if always or any(values)
    ]
    rows.append(["Delay, mean (p95)", *(_delay(run.delay) for run in runs)])
    rows += _breakdown("  queue", [run.delay_by_queue for run in runs], _delay, least=2)
    rows += _breakdown("  size", [run.delay_by_size for run in runs], _delay, least=2)
    bookings = [{each.name: each for each in run.bookings} for run in runs]
    rows += _breakdown("Booking", bookings, _booking, least=1)
    if any(run.interruptions for run in runs):
        shares = [run.effective_time_by_size for run in runs]
        rows += _breakdown("Effective time, size", shares, "{:.1%}".format, least=1)
    return rows


def _breakdown(
    label: str, groups: Sequence[Mapping[str, T]], render: Callable[[T], str], least: int
) -> list[_Row]:
    names = dict.fromkeys(name for group in groups for name in group)
    return [
        [f"{label} {name}", *(render(group[name]) if name in group else "-" for group in groups)]
        for name in names
        if len(names) >= least
    ]


def _booking(booking: BookingFigures) -> str:
    if not booking.booked_gpu_hours:
        return "not reached" if booking.accepted else "refused"
    return f"{booking.used_gpu_hours / booking.booked_gpu_hours:.1%} used"


def _delay(delay: Delay | None) -> str:
    return f"{delay.mean_hours:,.2f} h ({delay.p95_hours:,.1f})" if delay else "-"


def never_started(runs: Sequence[Figures]) -> list[str]:
    """Jobs that share a cause take one line, and so do runs that agree."""
    where: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for line in _refusals(run):
            where[line].append(run.name)
    lines = [
        line if len(names) == len(runs) else f"{line} (Under {listing(names)}.)"
        for line, names in where.items()
    ]
    if (more := len(lines) - _MAX_REFUSALS) > 1:
        lines[_MAX_REFUSALS:] = [f"{plural(more, 'more cause')}; -o json lists every job."]
    return lines


def _refusals(run: Figures) -> Iterator[str]:
    jobs: dict[str, list[str]] = defaultdict(list)
    for each in run.never_started:
        jobs[each.message].append(each.job)
    return (f"{listing(names, 3)}: {message}" for message, names in jobs.items())
