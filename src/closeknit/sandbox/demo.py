"""Runs the demo on a sandbox, and with `keep` hands the sandbox over to the user."""

import shlex
import signal
import sys
import time
from pathlib import Path
from types import FrameType

import yaml
from rich.console import Console
from rich.text import Text

from closeknit.sandbox import objects, story
from closeknit.sandbox.binaries import ensure_binaries
from closeknit.sandbox.cluster import Sandbox
from closeknit.sandbox.kubelet import RUN_SECONDS
from closeknit.sandbox.objects import RACK
from closeknit.sandbox.stage import Stage

_ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REDRAW_EVERY = 2.0


def run(keep: bool) -> None:
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _leave)
    ensure_binaries()  # Its progress bar cannot share the terminal with a spinner.
    stage = Stage(Sandbox(), Console(highlight=False, soft_wrap=True))
    try:
        with stage.busy("Starting Kubernetes and closeknit"):
            stage.sandbox.start().serve()
            story.set_up(stage)
        version = stage.sandbox.connection.request("GET", "/version")["gitVersion"]
        stage.say(
            f"closeknit is running on a real Kubernetes {version.partition('-')[0]} control plane "
            "on this machine. The Jobs are real; the nodes and their GPUs are stand-ins.",
            indent="",
        )
        story.play(stage)
        if keep:
            _hand_over(stage)
    finally:
        stage.sandbox.stop()
    stage.console.print()
    stage.say("`closeknit demo --keep` stays up afterwards, for your own kubectl.", indent="")


def _leave(number: int, _frame: FrameType | None) -> None:
    """Unwind through the clean-up, which a second signal must not cut short."""
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def _hand_over(stage: Stage) -> None:
    sandbox = stage.sandbox
    with stage.busy("Making room for your jobs"):
        story.clear(stage)
        sandbox.delete_all("SchedulerPolicy")
        sandbox.create_all(objects.racks(story.FIRST_RACKS))
        sandbox.create(objects.job("finetune", 16, queue=story.RESEARCH, required=RACK))
        sandbox.wait_running("finetune", 16)
        sandbox.create(objects.job("too-wide", 20, queue=story.RESEARCH, required=RACK))
    stage.heading("Your turn")
    stage.say(
        f"The hall is back to four racks, with the queues {story.RESEARCH} and {story.PRODUCTION}. "
        f"No container runs: a pod lasts until it is deleted, or for its {RUN_SECONDS} annotation. "
        "In another terminal:"
    )
    stage.console.print(Text("\n" + "".join(f"    {line}\n" for line in _things_to_try(sandbox))))
    stage.say("The racks are drawn again when they change. Ctrl-C stops and removes everything.")
    _follow(stage)


def _things_to_try(sandbox: Sandbox) -> list[str]:
    sample = sandbox.processes.folder / "job.yaml"
    job = objects.job(
        "mine", 8, queue=story.RESEARCH, required=RACK, pod_annotations={RUN_SECONDS: "60"}
    )
    sample.write_text(yaml.safe_dump(job, sort_keys=False))
    programs = f"{sandbox.kubectl_path.parent}:{Path(sys.argv[0]).absolute().parent}"
    return [
        f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}",
        f'export PATH={shlex.quote(programs)}:"$PATH"',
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
