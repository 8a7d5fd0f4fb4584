"""The `closeknit simulate` command."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from closeknit.cli.options import Context, Files, Format, Kubeconfig, Output, option
from closeknit.errors import InputError, in_file

if TYPE_CHECKING:
    from closeknit.simulator.experiment import Experiment


_option = partial(option, show_default=False)


_TRACE = _option(
    "FILE",
    "A CSV of jobs, Philly, ITP, Kalos, `sacct -P`, a dump of finished Jobs or Workloads, "
    "the database of `closeknit record`, or generate[:jobs=N,load=X,seed=N].",
)
_PRESET = _option(
    "NAME",
    "Use a made-up cluster. nvl72:N has N racks of 18 four-GPU nodes, and leaf-spine:N has N "
    "leaves of 8 eight-GPU H100 nodes. N is 8 if you leave it out.",
)
_COMPARE = _option(
    "WHAT",
    "Add a run to compare with. Give a file of changes, such as another policy, or name a "
    "baseline: kueue, kueue-strict, kueue-preempt, blind, blind-preempt, or baselines for all "
    "five. With requeue, the run has no hot swap. You can repeat this flag.",
)
_CHECKPOINTS = _option(
    "TIME",
    "How long a job runs between checkpoints, or 0 if it saves none. "
    "Default: the policy's interval, or 30m.",
)
_RESTART = _option(
    "TIME",
    "How much time a job loses each time it restarts. Default: the policy's restartCost, or 5m.",
)
_SPEED_UP = _option("N", "Submit the jobs N times as fast, with their durations unchanged.")
_WINDOW = _option(
    "FROM:TO",
    "When goodput is measured, such as 3d:21d, or all. Default: the last six sevenths of the "
    "submissions, or all for a trace of a day or less.",
)
_FAULTS = _option(
    "WHAT",
    "Make nodes fail. With mtbf=240d[,repair=20h,seed=1], each fails at random with that mean "
    "time between failures, and returns after the repair time. With FILE[,servers=400,seed=1], "
    "they replay the file's faults; servers includes those that never failed.",
)
_EVENTS = _option("FILE", "Write the first run's events, as one JSON object on each line.")
_REPORT = _option("FILE", "Write a self-contained HTML report.")


def simulate(
    trace: Annotated[str, _TRACE],
    files: Files = None,
    preset: Annotated[str | None, _PRESET] = None,
    compare: Annotated[list[str] | None, _COMPARE] = None,
    checkpoint_every: Annotated[str | None, _CHECKPOINTS] = None,
    restart_cost: Annotated[str | None, _RESTART] = None,
    speed_up: Annotated[float, _SPEED_UP] = 1.0,
    window: Annotated[str | None, _WINDOW] = None,
    faults: Annotated[str | None, _FAULTS] = None,
    events: Annotated[Path | None, _EVENTS] = None,
    report: Annotated[Path | None, _REPORT] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replay a trace of jobs through the scheduler, beside other policies. Changes nothing."""
    from closeknit.simulator.setup import Request, prepare

    _check_targets([events, report], [trace, faults or "", *(files or ()), *(compare or ())])
    request = Request(
        trace=trace,
        files=files or (),
        preset=preset,
        kubeconfig=kubeconfig,
        context=context,
        compare=compare or (),
        checkpoint_every=checkpoint_every,
        restart_cost=restart_cost,
        speed_up=speed_up,
        window=window,
        faults=faults,
    )
    _run(prepare(request), output, events, report)


def _run(
    experiment: "Experiment", output: Format, events: Path | None, report: Path | None
) -> None:
    from closeknit.simulator.events import event_lines
    from closeknit.simulator.timeline import timeline
    from closeknit.views.progress import progress_bar
    from closeknit.views.report import report_html
    from closeknit.views.simulation import simulation_text
    from closeknit.views.text import as_json

    figures, timelines = [], []
    for variant in experiment.variants:
        with progress_bar(variant.name, len(experiment.jobs)) as progress:
            run = experiment.run(variant, progress)
        if events and variant is experiment.variants[0]:
            _write(events, event_lines(run.replay.log))
        figures.append(run.figures)
        if report:
            timelines.append(timeline(run))
    summary = experiment.summary(figures)
    print(as_json(summary) if output is Format.JSON else simulation_text(summary))
    if report:
        _write(report, [report_html(summary, timelines).encode()])


def _check_targets(targets: Sequence[Path | None], inputs: Sequence[str]) -> None:
    """Check the output paths now, since the replay may be long."""
    taken = {Path(each).resolve() for each in inputs}
    for target in filter(None, targets):
        if target.resolve() in taken:
            raise InputError(f"{target}: this command already uses that file; name another")
        if target.is_dir() or not target.parent.is_dir():
            raise InputError(f"{target}: name a file, in a folder that exists")
        taken.add(target.resolve())


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with in_file(path), path.open("wb") as file:
        file.writelines(chunks)
