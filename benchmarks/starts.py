"""How often the estimated range of a start holds, on public traces. All figures are simulated.

    python benchmarks/starts.py                     the mixed trace
    python benchmarks/starts.py --case all

A trace is replayed through the engine, which learns the run times of jobs as they finish. At evenly
spaced moments it is asked about the first waiting jobs of each queue. It knows neither the jobs'
durations nor the jobs that are still to come. Each answer is then compared with the real start.
"""

import argparse
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from msgspec.structs import replace
from quality import BEHAVIOR, ROOT
from quality_cases import CASES, DAY, DAYS

from closeknit import InputError
from closeknit.engine import Engine
from closeknit.engine.nodes.work import SECOND
from closeknit.model.starts import ExpectedStart
from closeknit.simulator.hardware import SimulatedHardware
from closeknit.simulator.metrics import HOUR
from closeknit.simulator.replay import Replay
from closeknit.simulator.setup import variants_for
from closeknit.views.text import table

HEADING = "CASE,ASKED,WITH A RANGE,RANGE HELD,EARLIER,LATER,MEDIAN WIDTH,MEDIAN WAIT,CPU"
WARM_UP = DAY


class Forecasting(Engine):
    """An engine that counts run times as `serve` does, and is asked about starts now and then."""

    def __init__(self, moments: list[float], front: int, budget: float) -> None:
        super().__init__()
        self._moments, self._front, self._budget = sorted(moments, reverse=True), front, budget
        self._now = 0.0
        self.answers: list[tuple[float, str, ExpectedStart]] = []

    def remove_gang(self, key: str) -> None:
        self.record_run(key, self._now)
        super().remove_gang(key)

    def before(self, then: float) -> None:
        while self._moments and self._moments[-1] < then:
            self.ask(self._moments.pop())
        self._now = then

    def ask(self, now: float) -> None:
        seen: Counter[str] = Counter()
        keys = []
        for gang in self.waiting():
            seen[gang.queue] += 1
            keys += [gang.key] if seen[gang.queue] <= self._front else []
        found = self.forecast(keys, now, self._budget)
        self.answers += [(now, key, start) for key, start in found.items()]


def measure(case: str, args: argparse.Namespace) -> list[str]:
    began = time.process_time()
    cluster, jobs = CASES[case](args.data)
    jobs = [job for job in jobs if job.submit < jobs[0].submit + args.days * DAY]
    cluster = variants_for(cluster, jobs, [str(args.data / "bench/policy.yaml")])[-1].cluster
    every, cost = BEHAVIOR.checkpoint_every, BEHAVIOR.restart_cost
    checkpoints = replace(cluster.policy.checkpoints, interval=every, restart_cost=cost)
    cluster = cluster.plus(replace(cluster.policy, checkpoints=checkpoints))
    first, last = jobs[0].submit + WARM_UP, jobs[-1].submit
    moments = [first + (last - first) * (n + 0.5) / args.samples for n in range(args.samples)]
    engine = Forecasting(moments, args.front, args.budget * SECOND)
    for fact in cluster.facts:
        engine.put(fact)
    replay = Replay(engine, SimulatedHardware(cluster, engine), BEHAVIOR)
    replay.play(jobs, (), engine.before)
    return [case, *judge(engine.answers, replay), f"{time.process_time() - began:.0f} s"]


def judge(answers: list[tuple[float, str, ExpectedStart]], replay: Replay) -> list[str]:
    """Each moment counts the same, so that a few long lines do not decide the result."""
    starts = defaultdict(list)
    for at, event, job, _ in replay.log:
        if event == "start":
            starts[job.gang.key].append(at)
    ranged = [(now, key, start.estimate) for now, key, start in answers if start.estimate]
    if not ranged:
        return [f"{len(answers):,}", "0", *"-----"]
    sizes = Counter(now for now, _, _ in ranged)
    shares: Counter[int] = Counter()
    widths, waits = [], []
    for now, key, guess in ranged:
        later = starts[key][bisect_left(starts[key], now) :]
        real = later[0] if later else float("inf")
        shares[(real > guess.latest) - (real < guess.earliest)] += 1 / sizes[now] / len(sizes)
        widths.append((guess.latest - guess.earliest) / HOUR)
        waits.append((real - now) / HOUR)
    return [
        f"{len(answers):,}",
        f"{len(ranged) / len(answers):.0%}",
        *(f"{shares[side]:.0%}" for side in (0, -1, 1)),
        *(f"{median(hours):.2f} h" for hours in (widths, waits)),
    ]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=ROOT.parent / "shared", help="holds bench/ and data/")
    add("--case", action="append", choices=[*CASES, "all"], help="default: mixed")
    add("--days", type=float, default=DAYS, help="replay only the jobs of the first days")
    add("--samples", type=int, default=50, help="moments at which to ask")
    add("--front", type=int, default=20, help="how many jobs of each queue to ask about")
    add("--budget", type=float, default=10, help="work for each moment, roughly in seconds")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    cases = list(CASES) if "all" in (args.case or ()) else args.case or ["mixed"]
    print("\n".join(table([HEADING.split(","), *(measure(case, args) for case in cases)])))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"starts.py: {error}") from None
