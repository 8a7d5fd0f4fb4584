"""A simulation's figures, for people: one row a figure, one column a run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from closeknit.model.words import listing, plural
from closeknit.simulator.figures import DAY, HOUR, Delay, Figures
from closeknit.simulator.study import Summary
from closeknit.views.plan import bullets, titled
from closeknit.views.text import table, wrapped

_Row: TypeAlias = list[str]
_MOST_REFUSALS = 8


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


def spell_span(seconds: float) -> str:
    for unit, size, least in (("d", DAY, 2 * DAY), ("h", HOUR, HOUR), ("min", 60, 60)):
        if seconds >= least:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def premise(summary: Summary) -> str:
    trace, run = summary.trace, summary.runs[0]
    jobs = f"{trace.jobs:,} job{'' if trace.jobs == 1 else 's'}"
    text = f"Simulated: {jobs} of {trace.name} on {run.gpus:,} GPUs"
    if trace.load is not None and (span := trace.last_submit - trace.first_submit) >= HOUR:
        text += f", offering {trace.load:.0%} of capacity over {spell_span(span)}"
    every = summary.checkpoint_every
    saving = f"checkpoint every {spell_span(every)}" if every else "never checkpoint"
    text += f". Jobs {saving} and restart in {spell_span(summary.restart_cost)}. "
    if all(each.window.start == trace.first_submit for each in summary.runs):
        return f"{text}Shares of capacity are from the first submission to the last finish."
    start, end = (
        spell_span(max(0, t - trace.first_submit)) for t in (run.window.start, run.window.end)
    )
    return f"{text}Shares of capacity are from {start} to {end} into the trace."


def figure_rows(runs: Sequence[Figures]) -> list[_Row]:
    def row(label: str, cell: Callable[[Figures], str]) -> _Row:
        return [label, *map(cell, runs)]

    rows = [
        row("Goodput", lambda run: f"{run.goodput:.1%}"),
        row("Occupancy", lambda run: f"{run.occupancy:.1%}"),
        row("Idle, fragmented", lambda run: f"{run.idle_fragmented:.1%}"),
        row("Idle, held", lambda run: f"{run.idle_held:.1%}"),
        row("Evictions", lambda run: f"{run.evictions:,}"),
        row("Lost GPU-hours", lambda run: f"{run.lost_gpu_hours:,.1f}"),
        row("Finished", lambda run: f"{run.finished:,}"),
    ]
    if any(run.timed_out for run in runs):
        rows.append(row("Stopped at time limit", lambda run: f"{run.timed_out:,}"))
    if any(run.never_started for run in runs):
        rows.append(row("Never started", lambda run: f"{len(run.never_started):,}"))
    if any(run.bandwidth for run in runs):
        achieved = [f"{run.bandwidth.of_best:.1%}" if run.bandwidth else "-" for run in runs]
        rows.append(["All-reduce, of the best", *achieved])
    rows.append(row("Delay, mean (p95)", lambda run: _delay(run.delay)))
    for label, groups in (
        ("  queue {}", [run.delay_by_queue for run in runs]),
        ("  size {}", [run.delay_by_size for run in runs]),
    ):
        names = dict.fromkeys(name for group in groups for name in group)
        for name in names if len(names) > 1 else ():
            rows.append([label.format(name), *(_delay(group.get(name)) for group in groups)])
    return rows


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
    if (more := len(lines) - _MOST_REFUSALS) > 1:
        lines[_MOST_REFUSALS:] = [f"{plural(more, 'more cause')}; -o json lists every job."]
    return lines


def _refusals(run: Figures) -> Iterator[str]:
    jobs: dict[str, list[str]] = defaultdict(list)
    for each in run.never_started:
        jobs[each.message].append(each.job)
    return (f"{listing(names, 3)}: {message}" for message, names in jobs.items())
