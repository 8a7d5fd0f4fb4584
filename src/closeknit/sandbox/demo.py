"""Runs the demo on a sandbox, and with `keep` hands the sandbox over to the user."""

import shlex
import signal
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import yaml
from rich.console import Console
from rich.text import Text

from closeknit.apis.keys import SANDBOX_RUN_SECONDS
from closeknit.sandbox import story
from closeknit.sandbox.binaries import ensure_binaries
from closeknit.sandbox.cluster import Sandbox
from closeknit.sandbox.objects import RACK
from closeknit.sandbox.serve import Serve
from closeknit.sandbox.stage import Stage

_ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REDRAW_EVERY = 2.0


def run(keep: bool, empty: bool = False) -> None:
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _leave)
    ensure_binaries()  # Its progress bar cannot share the terminal with a spinner.
    console = Console(highlight=False, soft_wrap=True)
    with _cluster(console, "Starting Kubernetes and closeknit") as (stage, serve):
        if empty:
            stage.say("The cluster is up, with no nodes yet. In another terminal:", indent="")
            _stay_up(stage, serve, _exports(stage.sandbox))
        story.set_up(stage)
        story.play(stage)
        if not keep:
            console.print()
            stage.say("`closeknit demo --keep` stays up afterwards, for your kubectl.", indent="")
            return
    # Starting afresh is quicker than deleting the story's hundreds of Jobs, and leaves no events.
    with _cluster(console, "Making room for your jobs") as (stage, serve):
        story.set_up(stage)
        _hand_over(stage, serve)


@contextmanager
def _cluster(console: Console, doing: str) -> Iterator[tuple[Stage, Serve]]:
    stage = Stage(Sandbox(), console)
    try:
        with stage.busy(doing):
            serve = stage.sandbox.start().serve()
        yield stage, serve
    finally:
        stage.sandbox.stop()


def _leave(number: int, _frame: FrameType | None) -> None:
    """Unwind through the clean-up, which a second signal must not cut short."""
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def _hand_over(stage: Stage, serve: Serve) -> None:
    sandbox = stage.sandbox
    sandbox.create(story.training("finetune", 16, queue=story.RESEARCH, required=RACK))
    sandbox.wait_running("finetune", 16)
    sandbox.create(story.training("too-wide", 20, queue=story.RESEARCH, required=RACK))
    stage.heading("Your turn")
    stage.say(
        f"Here are four fresh racks, with the queues {story.RESEARCH} and {story.PRODUCTION}. "
        "No container runs: a pod lasts until it is deleted, or for as long as its annotation "
        f"{SANDBOX_RUN_SECONDS} says. In another terminal:"
    )
    _stay_up(stage, serve, [*_exports(sandbox), *_things_to_try(sandbox)])


def _stay_up(stage: Stage, serve: Serve, commands: list[str]) -> None:
    stage.console.print(Text("\n" + "".join(f"    {line}\n" for line in commands)))
    stage.say(f"The dashboard is at {serve.url}")
    stage.say("The racks are drawn again when they change. Ctrl-C stops and removes everything.")
    _follow(stage)


def _exports(sandbox: Sandbox) -> list[str]:
    programs = f"{sandbox.kubectl_path.parent}:{sysconfig.get_path('scripts')}"
    return [
        f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}",
        f'export PATH={shlex.quote(programs)}:"$PATH"',
    ]


def _things_to_try(sandbox: Sandbox) -> list[str]:
    sample = sandbox.processes.folder / "job.yaml"
    job = story.training(
        "mine", 8, queue=story.RESEARCH, required=RACK, pod_annotations={SANDBOX_RUN_SECONDS: "60"}
    )
    sample.write_text(yaml.safe_dump(job, sort_keys=False))
    return [
        f"kubectl apply -f {shlex.quote(str(sample))}",
        "kubectl get workloads",
        "kubectl get pods -o wide -l job-name=mine",
        "closeknit why too-wide",
        "closeknit plan",
    ]


def _follow(stage: Stage) -> None:
    """Draw the racks each time that they settle into something new."""
    shown = last = None
    while True:
        stage.sandbox.processes.check()
        drawing = stage.drawing()
        if drawing != shown and (drawing == last or shown is None):
            stage.show(drawing)
            shown = drawing
        last = drawing
        time.sleep(_REDRAW_EVERY)
