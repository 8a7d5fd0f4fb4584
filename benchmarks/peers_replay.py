"""A stretch of the mixed trace through the real schedulers, beside what `simulate` predicts.

    python benchmarks/peers_replay.py mixed-21d.csv.gz --kueue BINARY --kueue-checkout FOLDER ...

The schedulers run at the same time, each on its own sandbox. docs/comparison.md has the method.
"""

import argparse
import csv
import json
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import peers
from peers import Closeknit, Job, Kueue, Queue, Setup, stretch
from peers.live import LiveCloseknit, LiveKueue, LivePodGroups, SteppedCloseknit

from closeknit.sandbox import Sandbox, SandboxError
from closeknit.simulator import metrics
from closeknit.simulator.hardware import SimulatedHardware
from closeknit.simulator.replay import Replay
from closeknit.simulator.setup import Request, prepare
from closeknit.views.text import table

QUEUES = ("prod", "lab")
POLICY = {
    "reservation": {"after": "0s"},
    "defragmentation": {"enabled": True, "after": "0s"},
    "checkpoints": {"interval": "30m", "restartCost": "5m"},
    "timeouts": {"release": "8760h", "start": "8760h"},  # No pods are made, so none ever starts.
}
PREDICTS = {"closeknit": "closeknit", "kueue-preempt": "Kueue"}
"""The real scheduler that each simulated run stands for."""


def setup_for(kind, rows, policy):
    """closeknit keeps the teams' queues apart. The others need one queue to preempt across them."""
    priorities = sorted({int(row["priority"]) for row in rows})
    if kind is Closeknit:
        queues = [Queue(name, stretch.GPUS) for name in QUEUES]
        return Setup(queues, priorities, preemption=False, policy=POLICY | policy)
    return Setup([Queue("all", stretch.GPUS)], priorities, period=0.1)


def experiment_for(rows, hours, policy):
    configuration = Closeknit(None, None, setup_for(Closeknit, rows, policy)).configuration()
    with tempfile.TemporaryDirectory() as folder:
        cluster, trace = Path(folder, "cluster.json"), Path(folder, "trace.csv")
        items = [*stretch.nodes(), *configuration]
        cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        with trace.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        window = f"0s:{hours}h"
        return prepare(
            Request(str(trace), [str(cluster)], compare=["kueue-preempt"], window=window)
        )


def job_for(row, kind):
    return Job(
        row["name"],
        row["pods"],
        int(row["gpus_per_pod"]),
        row["queue"] if kind is Closeknit else "all",
        int(row["priority"]),
        row["required"] or None,
        row["preferred"] or None,
        row["slice_size"] or None,
    )


def play(kind, args, rows, experiment):
    """The figures and the log of a live replay."""
    program, driver = {
        Closeknit: (SteppedCloseknit, LiveCloseknit),
        Kueue: (Kueue, LiveKueue),
    }.get(kind, (kind, LivePodGroups))
    cluster = experiment.variants[0].cluster
    with Sandbox(controller_manager=False, scheduler=False, kubelet=kind.binds_pods) as sandbox:
        sandbox.create_all(stretch.nodes())
        with program(sandbox, args, setup_for(kind, rows, args.policy)) as scheduler:
            live = driver(scheduler, {row["name"]: job_for(row, kind) for row in rows})
            live.warm_up()
            replay = Replay(live, SimulatedHardware(cluster, None), experiment.behavior)
            replay.play(experiment.jobs, (), lambda _: keep(args.events, kind.name, replay))
    keep(args.events, kind.name, replay)
    return metrics.measure(kind.name, replay, (), experiment.window, cluster.capacity)


def keep(folder, name, replay):
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        lines = (
            f"{time:.0f} {event} {job.gang.key} {job.gang.queue} {job.gang.gpus}"
            + (f" {','.join(sorted(more.nodes))}\n" if event in ("start", "evict") else "\n")
            for time, event, job, more in replay.log
            if event not in ("hold", "unhold")
        )
        (folder / f"{name}.txt").write_text("".join(lines))


def nudged(experiment, seed):
    """The experiment with each duration changed by up to 1%, to show how much is chance."""
    rng = random.Random(seed)
    jobs = [
        msgspec.structs.replace(job, duration=job.duration * rng.uniform(0.99, 1.01))
        for job in experiment.jobs
    ]
    return replace(experiment, jobs=jobs)


def columns(found):
    delays = (found.delay_by_queue.get(name) for name in QUEUES)
    hours = (delay.mean_hours if delay else 0.0 for delay in delays)
    return [100 * found.goodput, *hours, found.evictions, found.lost_gpu_hours, found.finished]


def row(name, *runs):
    cells = []
    formats = (".1f", ".2f", ".2f", "d", ".1f", "d")
    for values, spec in zip(zip(*map(columns, runs), strict=True), formats, strict=True):
        cells.append(" to ".join(dict.fromkeys(format(f(values), spec) for f in (min, max))))
    return [name, *cells]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trace", type=Path)
    parser.add_argument(
        "--start", type=int, default=276, help="the hour at which the stretch starts"
    )
    parser.add_argument("--hours", type=int, default=48)
    parser.add_argument("--seed", type=int, default=1, help="chooses the jobs that are kept")
    parser.add_argument("--nudges", type=int, default=10, help="simulated runs that show chance")
    parser.add_argument("--events", type=Path, metavar="FOLDER", help="keep each run's log here")
    parser.add_argument(
        "--policy", type=json.loads, default={}, help="JSON that replaces parts of closeknit's spec"
    )
    peers.add_options(parser)
    args = parser.parse_args()
    kinds = peers.chosen(parser, args)
    start, end = (hour * metrics.HOUR for hour in (args.start, args.start + args.hours))
    if not (rows := stretch.scaled_rows(args.trace, start, end, args.seed)):
        parser.error(f"{args.trace} has no job in that stretch")
    experiment = experiment_for(rows, args.hours, args.policy)
    lines = [["RUN", "GOODPUT %", "PROD DELAY H", "LAB DELAY H", "EVICTIONS", "LOST GPU-H", "JOBS"]]
    for variant in experiment.variants:
        name, run = f"{PREDICTS[variant.name]}, simulated", experiment.run(variant)
        keep(args.events, name, run.replay)
        lines.append(row(name, run.figures))
        if others := [nudged(experiment, n).run(variant).figures for n in range(args.nudges)]:
            lines.append(row("  with durations 1% off", *others))
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda kind: play(kind, args, rows, experiment), kinds)
        lines += (row(f"{each.name}, live", each) for each in found)
    print("\n".join(table(lines)))


if __name__ == "__main__":
    try:
        main()
    except (SandboxError, OSError) as error:
        raise SystemExit(f"peers_replay.py: {error}") from None
