"""How well rounds of all-reduce tests find one slow node or link among simulated nodes.

python benchmarks/verification.py [--nodes 18] [--noise 0.03] [--slow 0.2] [--trials 2000]
"""

import argparse
import random
import statistics
from dataclasses import dataclass

from closeknit.health.comparison import History, Result, assess
from closeknit.health.rounds import next_pairs, next_singles

FAULTS = {
    "node": "One node, tested alone",
    "network": "One node, slow only in pairs",
    "link": "One link between two nodes",
}


@dataclass
class Trial:
    found_in: int | None = None
    """Rounds until the culprit was named, if it still is at the end."""
    false_alarm: bool = False
    """Whether anything else was named at any time."""


def trial(rng, fault, nodes=18, noise=0.03, slow=0.2):
    """Sweep every node once, or for a link until all pairs could have met, and follow up doubts."""
    names = [f"n{number:02}" for number in range(nodes)]
    culprit = tuple(sorted(rng.sample(names, 2 if fault == "link" else 1)))
    history, outcome, rounds = History(), Trial(), 0
    found = assess([])
    for _ in range(2 * nodes if fault == "link" else 1):
        due = set(names)
        while tests := (
            next_singles(found, names, due)
            if fault == "node"
            else next_pairs(found, history, dict.fromkeys(names), due)
        ):
            for group in tests:
                pace = 1 - slow * set(culprit).issubset(group)
                history.add(Result(group, len(group), 480 * pace * rng.gauss(1, noise)))
                due -= set(group)
            rounds += 1
            history.trim()
            found = assess(history.results)
            outcome.false_alarm |= any(not slow or group != culprit for group in found.slow)
            outcome.found_in = (outcome.found_in or rounds) if culprit in found.slow else None
        if outcome.found_in:
            break
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=18)
    parser.add_argument("--noise", type=float, default=0.03, help="relative standard deviation")
    parser.add_argument("--slow", type=float, default=0.2)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    print("| What is slow | Found | Rounds, median | Most | False alarms | With nothing slow |")
    print("|---|---|---|---|---|---|")
    for fault, title in FAULTS.items():
        sick, sound = (
            [trial(rng, fault, args.nodes, args.noise, slow) for _ in range(args.trials)]
            for slow in (args.slow, 0)
        )
        rounds = [each.found_in for each in sick if each.found_in]
        alarms = (statistics.mean(each.false_alarm for each in run) for run in (sick, sound))
        print(
            f"| {title} | {len(rounds) / args.trials:.2%} | {statistics.median(rounds or [0]):g} "
            f"| {max(rounds, default=0)} | {' | '.join(f'{share:.2%}' for share in alarms)} |"
        )


if __name__ == "__main__":
    main()
