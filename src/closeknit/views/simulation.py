"""Renders a simulation as text: the verdict, a table of figures, and what each figure means."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from closeknit.model.text import listing
from closeknit.simulator.experiment import Summary
from closeknit.simulator.metrics import DAY, HOUR, Figures
from closeknit.views.figures import Row, figure_rows
from closeknit.views.plan import bullets, titled
from closeknit.views.text import table, wrapped
from closeknit.views.verdict import verdict

_MAX_REFUSALS = 8


def simulation_text(summary: Summary) -> str:
    runs = summary.runs
    heading = ["", *(run.name for run in runs)]
    legend = [f"{run.name}: {run.description}" for run in runs]
    rows = figure_rows(runs)
    meanings = [f"{row.label.strip()}: {row.meaning}" for row in rows if _needs_defining(row)]
    sections = {
        "What the figures mean": bullets(meanings),
        "Runs": bullets(legend if len(runs) > 1 else []),
        "Never started": bullets(never_started(runs)),
        "Warnings": bullets(summary.warnings),
    }
    figures = "\n".join(table([heading, *([row.label, *row.cells] for row in rows)]))
    opening = (wrapped(text, "") for text in (verdict(runs), premise(summary)))
    return "\n\n".join([*opening, figures, *titled(sections)])


def _needs_defining(row: Row) -> bool:
    """An indented row is a part of the figure above it."""
    return bool(row.meaning) and not row.label.startswith(" ")


def format_span(seconds: float) -> str:
    for unit, size, least in (("d", DAY, 2 * DAY), ("h", HOUR, HOUR), ("min", 60, 60)):
        if seconds >= least:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def premise(summary: Summary) -> str:
    trace, run = summary.trace, summary.runs[0]
    jobs = f"{trace.jobs:,} job{'' if trace.jobs == 1 else 's'}"
    text = f"The simulation replayed {jobs} from {trace.name} on {run.gpus:,} GPUs."
    if trace.load is not None and (span := trace.last_submit - trace.first_submit) >= HOUR:
        text += (
            f" The jobs arrived over {format_span(span)}, and asked for {trace.load:.0%} of the "
            "GPU time in that period."
        )
    every = summary.checkpoint_every
    saving = f"a checkpoint every {format_span(every)}" if every else "no checkpoints"
    text += f" Jobs save {saving}, and a restart takes {format_span(summary.restart_cost)}. "
    text += "The shares of GPU time are measured from "
    if all(each.window.start == trace.first_submit for each in summary.runs):
        return f"{text}the first submission to the last finish."
    start, end = (
        format_span(max(0, t - trace.first_submit)) for t in (run.window.start, run.window.end)
    )
    return f"{text}{start} to {end} into the trace."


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
        lines[_MAX_REFUSALS:] = [f"There are {more} more causes. `-o json` lists every job."]
    return lines


def _refusals(run: Figures) -> Iterator[str]:
    jobs: dict[str, list[str]] = defaultdict(list)
    for each in run.never_started:
        jobs[each.message].append(each.job)
    return (f"{listing(names, 3)}: {message}" for message, names in jobs.items())
