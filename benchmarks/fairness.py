"""What fairness with a memory changes, on two generated traces. All figures are simulated.

    python benchmarks/fairness.py
    python benchmarks/fairness.py --seed 1 --keep DIR    also saves the traces and manifests

The cluster has 128 GPUs. docs/policy.md describes the traces and has the results.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import mean
from tempfile import TemporaryDirectory

from closeknit.sandbox import objects
from closeknit.simulator.experiment import Run
from closeknit.simulator.metrics import DAY, HOUR, Window
from closeknit.simulator.setup import Request, prepare
from closeknit.views.text import table

GPUS, GPUS_PER_NODE = 128, 4
WEEK = 7 * DAY
WEEKS = 4
MEAN_DURATION = 8 * HOUR
PODS = (2, 4, 4, 8)
HEADER = "name,submit,duration,pods,gpus_per_pod,queue,user"

TEAM_POLICIES = {
    "fair sharing": {"fairSharing": {"enabled": True}},
    "with a half-life of a week": {"fairSharing": {"enabled": True, "usageHalfLifeTime": "168h"}},
    "with a half-life of a day": {"fairSharing": {"enabled": True, "usageHalfLifeTime": "24h"}},
}
USER_POLICIES = {
    "by age": {},
    "users take turns": {"users": {"takeTurns": True}},
    "turns, and 96 GPUs each at most": {"users": {"takeTurns": True, "limits": [{"maxGPUs": 96}]}},
}


def cluster() -> list[dict]:
    """The queues a and b own nothing, and borrow from a cohort that owns every GPU."""
    rules = {"cohortName": "hall", "preemption": {"reclaimWithinCohort": "Any"}}
    queues = [each for name in "ab" for each in objects.queue(name, 0, **rules)]
    owned = objects.queue("hall", GPUS)[0]["spec"]["resourceGroups"]
    hall = objects.kueue("Cohort", "hall", spec={"resourceGroups": owned})
    return [*objects.racks([1, 2], GPUS // GPUS_PER_NODE // 2), *objects.fabric(), hall, *queues]


def stream(
    random: Random, queue: str, user: str, load: float, during: Window, at_once: bool = False
) -> Iterator[str]:
    """The rows of jobs that offer a share of the cluster for a time, perhaps all at its start."""
    gap = mean(PODS) * GPUS_PER_NODE * MEAN_DURATION / (load * GPUS)
    at = during.start
    while (at := at + random.expovariate(1 / gap)) < during.end:
        submit, duration = during.start if at_once else at, random.expovariate(1 / MEAN_DURATION)
        shape = f"{random.choice(PODS)},{GPUS_PER_NODE}"
        yield f"{user}-{at:.3f},{submit:.0f},{duration + 1:.0f},{shape},{queue},{user}"


def teams(random: Random) -> Iterator[str]:
    """Team a wants the whole cluster throughout. Team b wants it too, from the second week."""
    yield from stream(random, "a", "a", 1.2, Window(0, WEEKS * WEEK))
    yield from stream(random, "b", "b", 1.2, Window(WEEK, WEEKS * WEEK))


def users(random: Random) -> Iterator[str]:
    """In one queue, a user submits a large sweep each week, and five others submit steadily."""
    for week in range(WEEKS):
        during = Window(week * WEEK, (week + 1) * WEEK)
        yield from stream(random, "a", "sweeper", 0.5, during, at_once=True)
    for number in range(5):
        yield from stream(random, "a", f"other{number}", 0.07, Window(0, WEEKS * WEEK))


def replay(folder: Path, trace: str, rows: list[str], number: int, spec: dict) -> Run:
    manifests, csv = folder / f"{trace}-{number}.json", folder / f"{trace}.csv"
    items = [*cluster(), objects.policy(**spec)]
    manifests.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    csv.write_text("\n".join([HEADER, *rows]) + "\n")
    experiment = prepare(Request(str(csv), [str(manifests)]))
    return experiment.run(experiment.variants[0])


def share_of_a(run: Run, during: Window) -> str:
    used: Counter[str] = Counter()
    for each in run.replay.intervals:
        used[each.job.gang.queue] += each.gpus * during.overlap(each.start, each.end)
    return f"{used['a'] / used.total():.0%}"


def team_figures(run: Run) -> list[str]:
    weeks = [Window(week * WEEK, (week + 1) * WEEK) for week in range(WEEKS)]
    return [share_of_a(run, during) for during in (*weeks, Window(0, WEEKS * WEEK))]


def user_figures(run: Run) -> list[str]:
    delays = defaultdict(list)
    for each in run.replay.intervals:
        if each.is_last:
            delays[each.job.gang.user == "sweeper"].append(each.delay / HOUR)
    return [f"{mean(delays[sweeps]):.2f} h" for sweeps in (True, False)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the traces and manifests")
    args = parser.parse_args()
    weeks = [f"TEAM A, WEEK {week + 1}" for week in range(WEEKS)]
    cases = (
        (teams, TEAM_POLICIES, team_figures, [*weeks, "IN ALL"]),
        (users, USER_POLICIES, user_figures, ["SWEEPER'S DELAY", "OTHERS' DELAY"]),
    )
    with TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for trace, policies, figures, heading in cases:
            jobs, rows = (
                list(trace(Random(args.seed))),
                [["POLICY", *heading, "GOODPUT", "EVICTIONS"]],
            )
            for number, (name, spec) in enumerate(policies.items()):
                run = replay(folder, trace.__name__, jobs, number, spec)
                found = run.figures
                rows.append([name, *figures(run), f"{found.goodput:.1%}", f"{found.evictions:,}"])
            print(f"{trace.__name__}: {len(jobs):,} jobs on {GPUS} GPUs")
            print("\n".join(table(rows)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
