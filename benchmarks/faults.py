"""What node faults cost large jobs under requeue, hot swap and spares. All figures are simulated.

On 32 NVL72 racks, one job of 1,024 GPUs and two of 256 train for the whole time, in rack slices of
16 nodes. A backlog of smaller jobs fills the rest. docs/simulating.md gives the assumptions.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import fmean

from msgspec.structs import replace

from closeknit.model import (
    Defragmentation,
    HealthPolicy,
    Mode,
    Policy,
    Slice,
    Spares,
    TopologyRequest,
)
from closeknit.simulator.cluster import Cluster
from closeknit.simulator.experiment import Experiment
from closeknit.simulator.jobs import Job, JobBehavior
from closeknit.simulator.metrics import DAY, Figures, Window
from closeknit.simulator.presets import preset_facts
from closeknit.simulator.setup import under_faults, variants_for
from closeknit.simulator.traces.drafting import Drafter, in_order

BLOCK, RACK = "example.com/block", "example.com/rack"
LARGE = (1024, 256, 256)
SMALL = ((4, -10), (4, -10), (4, 0), (8, 0), (16, 0), (32, 0))
"""GPUs and priority, equally likely. Those below zero may run on lent spares."""
REQUEUE, EVICTS = HealthPolicy(hot_swap=False), Defragmentation(enabled=True)
SETUPS = {
    "No faults": Policy(),
    "Whole-job requeue": Policy(health=REQUEUE),
    "Hot swap": Policy(),
    "Hot swap, 1 idle spare a rack": Policy(spares=Spares(RACK, 1)),
    "Hot swap, 1 lent spare a rack": Policy(spares=Spares(RACK, 1, lend_below=0)),
    "Hot swap, 2 lent spares a rack": Policy(spares=Spares(RACK, 2, lend_below=0)),
    "Whole-job requeue, defragmentation": Policy(health=REQUEUE, defragmentation=EVICTS),
    "Hot swap, defragmentation": Policy(defragmentation=EVICTS),
    "Hot swap, 1 lent spare a rack, defragmentation": Policy(
        defragmentation=EVICTS, spares=Spares(RACK, 1, lend_below=0)
    ),
}
HEADING = (
    "Set-up",
    "Effective time at 1,024 GPUs",
    "At 256 GPUs",
    "Goodput",
    "Idle spares",
    "Swaps",
    "Requeues",
    "Other evictions",
)


def jobs_for(cluster: Cluster, days: float, random: Random) -> list[Job]:
    drafter, sliced = Drafter(cluster), TopologyRequest(Mode.PREFERRED, BLOCK, (Slice(RACK, 16),))
    jobs = [
        drafter.job(f"large-{index}", ("default", "prod"), shape, 0, days * DAY, priority=100)
        for index, gpus in enumerate(LARGE)
        for shape in [drafter.pod_sets(gpus // 4, 4, sliced)]
    ]
    # Each is submitted as the rest of the cluster would have got through those before it.
    rest, submit = cluster.capacity - sum(LARGE), -3 * DAY
    while submit < days * DAY:
        (gpus, priority), seconds = random.choice(SMALL), random.uniform(1, 5) * DAY // 1
        name, shape = f"small-{len(jobs)}", drafter.shaped(gpus)
        jobs.append(
            drafter.job(
                name, ("default", "lab"), shape, max(0, submit) // 1, seconds, priority=priority
            )
        )
        submit += gpus * seconds / rest
    return in_order(jobs)


def replay(name: str, faults: str, days: float, seed: int) -> Figures:
    cluster = Cluster(preset_facts("nvl72:32"))
    cluster = cluster.plus(replace(SETUPS[name], link_rates=cluster.policy.link_rates))
    jobs = jobs_for(cluster, days, Random(seed))
    (variant,) = variants_for(cluster, jobs, [])
    if name != "No faults":
        variant = under_faults(variant, jobs, f"{faults},seed={seed}")
    experiment = Experiment(name, jobs, JobBehavior(1800, 300), Window(0, days * DAY), [variant])
    return experiment.run(variant).figures


def cells(runs: list[Figures]) -> list[str]:
    requeues = fmean(run.evictions_by_reason.get("NodeFailures", 0) for run in runs)
    return [
        f"{fmean(run.effective_time_by_size['1024+'] for run in runs):.1%}",
        f"{fmean(run.effective_time_by_size['256-1023'] for run in runs):.1%}",
        f"{fmean(run.goodput for run in runs):.1%}",
        f"{fmean(run.idle_spare for run in runs):.1%}",
        f"{fmean(run.swaps for run in runs):.0f}",
        f"{requeues:.0f}",
        f"{fmean(run.evictions for run in runs) - requeues:.0f}",
    ]


def main() -> None:
    trace = Path(__file__).resolve().parents[2] / "shared/data/traces/infinitehbd-fault-trace.json"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", default=str(trace), help="as for closeknit simulate")
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--seeds", type=int, default=1, help="fault histories to average")
    parser.add_argument("--workers", type=int, default=1, help="replays at a time")
    args = parser.parse_args()
    print(f"| {' | '.join(HEADING)} |\n{'|---' * len(HEADING)}|")
    with ProcessPoolExecutor(args.workers) as pool:
        seeds = range(1, args.seeds + 1)
        pending = {
            name: [pool.submit(replay, name, args.faults, args.days, seed) for seed in seeds]
            for name in SETUPS
        }
        for name, futures in pending.items():
            row = cells([future.result() for future in futures])
            print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
