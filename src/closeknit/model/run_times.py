"""How long the finished jobs of a ClusterQueue ran, as histograms of a bounded size."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import floor, log2

from msgspec import Struct, field

STEPS_PER_DOUBLING = 4
LAST_STEP = 26 * STEPS_PER_DOUBLING
"""Step `n` holds the run times from 2 ** (n / 4) seconds. The last begins at about two years."""
LAST_SIZE = 8

_MAX_WEIGHT = 4096
_MIN_WEIGHT = 0.1


def size_class(gpus: int) -> int:
    """0 for no GPU, 1 for one, 2 for two or three, 3 for four to seven, and so on."""
    return min(gpus.bit_length(), LAST_SIZE)


def _step(seconds: float) -> float:
    return log2(max(seconds, 1.0)) * STEPS_PER_DOUBLING


class RunTimes(Struct, frozen=True):
    """The run times of one ClusterQueue's finished jobs. Older jobs count for less and less."""

    jobs: int = 0
    """How many have ever been counted. Of two copies, the one with more is the newer."""
    sizes: dict[int, dict[int, float]] = field(default_factory=dict)
    """For each size class, the weight of each step of run time."""

    def plus(self, gpus: int, seconds: float) -> "RunTimes":
        size, step = size_class(gpus), min(floor(_step(seconds)), LAST_STEP)
        steps = dict(self.sizes.get(size, {}))
        if sum(steps.values()) >= _MAX_WEIGHT:
            steps = {at: round(n / 2, 2) for at, n in steps.items() if n / 2 >= _MIN_WEIGHT}
        steps[step] = round(steps.get(step, 0) + 1, 2)
        return RunTimes(self.jobs + 1, self.sizes | {size: steps})


class Distribution:
    """The sum of some histograms of run times, from which a job's run time can be drawn."""

    def __init__(self, histograms: Iterable[Mapping[int, float]]) -> None:
        weights: Counter[int] = Counter()
        for each in histograms:
            weights.update(each)
        self._steps = sorted(weights)
        self._below = [0.0, *accumulate(weights[step] for step in self._steps)]
        self.weight = self._below[-1]

    def quantile(self, share: float, elapsed: float) -> float:
        """The run time that this share of the jobs which ran for `elapsed` seconds end within.

        One more job is supposed that outlasts them all. Its chance of running on halves each time
        that its age doubles, which also covers a job that is older than any that has finished.
        """
        steps, below = self._steps, self._below
        at = _step(elapsed)
        index = bisect_right(steps, at - 1)
        passed = below[index]
        if index < len(steps) and at > steps[index]:
            passed += (below[index + 1] - below[index]) * (at - steps[index])
        wanted = passed + share * (self.weight - passed + 1)
        if wanted >= self.weight:
            longest = max(elapsed, 2 ** ((steps[-1] + 1) / STEPS_PER_DOUBLING))
            return longest / max(self.weight + 1 - wanted, 1e-3)
        index = bisect_right(below, wanted) - 1
        part = (wanted - below[index]) / (below[index + 1] - below[index])
        return max(elapsed, 2 ** ((steps[index] + part) / STEPS_PER_DOUBLING))
