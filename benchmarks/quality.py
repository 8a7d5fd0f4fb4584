"""Scheduling quality: the engine beside the baselines, on public traces. All figures are simulated.

    python benchmarks/quality.py                           the mixed trace
    python benchmarks/quality.py --case all --workers 2    every case
    python benchmarks/quality.py --policy a.yaml --policy b.yaml

docs/simulating.md describes the cases and the data folder.
"""

import argparse
import hashlib
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
from quality_cases import CASES, DAY

import closeknit.simulator
from closeknit import InputError
from closeknit.simulator.baselines import SETUPS
from closeknit.simulator.experiment import Experiment
from closeknit.simulator.jobs import JobBehavior, RunInterval
from closeknit.simulator.metrics import HOUR, Figures, steady_window
from closeknit.simulator.setup import variants_for
from closeknit.views.text import table

ROOT = Path(__file__).resolve().parent.parent
BEHAVIOR = JobBehavior(checkpoint_every=1800, restart_cost=300)
REFERENCE = "kueue-preempt"
HEADING = (
    "SET-UP,GOODPUT,OCCUPANCY,PROD DELAY,LAB DELAY,LAB P99,LAB MAX,LONGEST 1%,EVICTIONS,LOST GPU-H,"
    "CPU,PEAK MEMORY,TARGETS"
)


class Tail(msgspec.Struct):
    """The delays of the lab jobs that fare worst, in hours."""

    p99: float
    most: float
    longest: float
    """The mean delay of the 1% of jobs that have the longest durations."""


class Result(msgspec.Struct):
    figures: Figures
    load: float | None
    tail: Tail
    favors_short_jobs: bool
    cost: tuple[str, str] = ("cached", "-")


def replay(data: Path, case: str, days: float | None, name: str, cache: Path | None) -> Result:
    """`name` is a baseline or a policy file. Each call has a process of its own."""
    cluster, jobs = CASES[case](data)
    jobs = [job for job in jobs if days is None or job.submit < jobs[0].submit + days * DAY]
    variant = variants_for(cluster, jobs, [name])[-1]
    saved = None
    if cache and name in SETUPS:
        saved = cache / f"{case}-{name}-{fingerprint(cluster.facts, jobs)}.json"
        if saved.exists():
            return msgspec.json.decode(saved.read_bytes(), type=Result)
    experiment = Experiment(case, jobs, BEHAVIOR, steady_window(jobs), [variant])
    started = time.process_time()
    run, load = experiment.run(variant), experiment.summary([]).trace.load
    favors = variant.cluster.policy.favor_short_jobs
    result = Result(run.figures, load, lab_tail(run.replay.intervals), favors)
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_bytes(msgspec.json.encode(result))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    result.cost = f"{time.process_time() - started:.1f} s", f"{memory} MiB"
    return result


def lab_tail(intervals: list[RunInterval]) -> Tail:
    ended = (each for each in intervals if each.is_last and each.job.gang.queue == "lab")
    hours = [each.delay / HOUR for each in sorted(ended, key=lambda each: each.job.duration)] or [0]
    longest = hours[len(hours) * 99 // 100 :]
    return Tail(float(np.percentile(hours, 99)), max(hours), float(np.mean(longest)))


def fingerprint(facts: list, jobs: list) -> str:
    """Of what a baseline's result depends on, but for the engine's own quota arithmetic."""
    digest = hashlib.sha256(repr([f for f in facts if type(f).__name__ != "Policy"]).encode())
    for job in jobs:
        digest.update(repr((job.submit, job.duration, job.gang.queue, job.gang.gpus)).encode())
    home = Path(closeknit.simulator.__file__).parent
    sources = *home.glob("baselines/*.py"), home / "replay.py", home / "metrics.py", Path(__file__)
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def delay(figures: Figures, queue: str) -> float:
    found = figures.delay_by_queue.get(queue)
    return found.mean_hours if found else 0.0


def targets(result: Result, reference: Result) -> str:
    """Which targets a result misses. Each limit is a pair whose first may not exceed its second."""
    ours, theirs = result.figures, reference.figures
    limits = {
        "goodput": (theirs.goodput, ours.goodput),
        "prod delay": (delay(ours, "prod"), delay(theirs, "prod") + 0.25),
        "lab delay": (delay(ours, "lab"), 0.7 * delay(theirs, "lab")),
        "evictions": (ours.evictions, 0.5 * theirs.evictions),
        "lost work": (ours.lost_gpu_hours, 0.7 * theirs.lost_gpu_hours),
    }
    if result.favors_short_jobs:
        limits |= {
            "goodput": (theirs.goodput - 0.004, ours.goodput),
            "lab delay": (delay(ours, "lab"), 0.35 * delay(theirs, "lab")),
            "lab p99": (result.tail.p99, reference.tail.p99),
            "lab max": (result.tail.most, 2 * reference.tail.most),
            "evictions": (ours.evictions, 0.55 * theirs.evictions),
        }
    missed = [name for name, (low, high) in limits.items() if low > high]
    return f"misses {', '.join(missed)}" if missed else "all met"


def show(case: str, results: dict[str, Result]) -> None:
    reference = results.get(REFERENCE)
    rows = [HEADING.split(",")]
    for name, result in results.items():
        found = result.figures
        judged = reference and name not in SETUPS
        verdict = targets(result, reference) if judged else ""
        if found.never_started:
            verdict += f" ({len(found.never_started)} jobs never started)"
        shares = (f"{share:.1%}" for share in (found.goodput, found.occupancy))
        delays = [f"{delay(found, queue):.2f} h" for queue in ("prod", "lab")]
        delays += (f"{hours:.1f} h" for hours in msgspec.structs.astuple(result.tail))
        losses = f"{found.evictions:,}", f"{found.lost_gpu_hours:,.0f}"
        label = name if name in SETUPS else f"closeknit, {found.name}"
        rows.append([label, *shares, *delays, *losses, *result.cost, verdict])
    print(f"{case}: {found.finished:,} jobs on {found.gpus:,} GPUs, offering {result.load:.0%}")
    print("\n".join(table(rows)), end="\n\n", flush=True)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=ROOT.parent / "shared", help="holds bench/ and data/")
    add("--case", action="append", choices=[*CASES, "all"], help="default: mixed")
    add("--policy", action="append", help="a file laid over the cluster, or none")
    add("--baseline", action="append", choices=[*SETUPS, "none"], help="default: all")
    add("--days", type=float, help="replay only the jobs of the first days")
    add("--workers", type=int, default=1, help="replays at a time")
    add("--fresh", action="store_true", help="do not use or keep baselines in build/quality")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    cases = list(CASES) if "all" in (args.case or ()) else args.case or ["mixed"]
    policies = args.policy or [str(args.data / "bench/policy.yaml")]
    names = [name for name in (*(args.baseline or SETUPS), *policies) if name != "none"]
    cache = None if args.fresh else ROOT / "build/quality"
    with ProcessPoolExecutor(args.workers, max_tasks_per_child=1) as pool:
        pending = {
            case: {n: pool.submit(replay, args.data, case, args.days, n, cache) for n in names}
            for case in cases
        }
        for case, futures in pending.items():
            show(case, {name: future.result() for name, future in futures.items()})


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"quality.py: {error}") from None
