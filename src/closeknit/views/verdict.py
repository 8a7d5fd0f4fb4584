"""Says in a sentence which of a simulation's runs did better.

A run is better if no other beats it on jobs finished, goodput or mean delay. Goodput already
counts lost work, so that decides nothing, but the sentence says if the better run lost more.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from closeknit.model.text import listing
from closeknit.simulator.metrics import Figures
from closeknit.views.figures import best_runs, same_capacity


class _Measure(NamedTuple):
    advantage: str
    style: str
    unit: str
    best: Callable[[Sequence[float]], float]
    value: Callable[[Figures], float | None]

    def leaders(self, runs: Sequence[Figures]) -> list[int]:
        return best_runs([self.value(run) for run in runs], self.style, self.best)

    def lead(self, runs: Sequence[Figures]) -> str:
        """The advantage, with the leaders' value and the best of the other runs' values."""
        leaders, values = self.leaders(runs), [self.value(run) for run in runs]
        rest = self.best([v for at, v in enumerate(values) if v is not None and at not in leaders])
        first, second = (format(v, self.style) + self.unit for v in (values[leaders[0]], rest))
        others = " for the next best" if len(runs) > 2 else ""
        return f"{self.advantage} ({first} against {second}{others})"


_FINISHED = _Measure("more finished jobs", ",", "", max, lambda run: run.finished)
_GOODPUT = _Measure("higher goodput", ".1%", "", max, lambda run: run.goodput)
_DELAY = _Measure(
    "a shorter mean delay", ",.2f", " h", min, lambda run: getattr(run.delay, "mean_hours", None)
)
_LOST = _Measure("less lost work", ",.1f", " GPU-hours", min, lambda run: run.lost_gpu_hours)


def verdict(runs: Sequence[Figures]) -> str:
    if len(runs) == 1:
        return _alone(runs[0])
    if same_capacity(runs):
        return _compared(runs, (_FINISHED, _GOODPUT, _DELAY))
    caveat = "The runs have different numbers of GPUs, so their goodput is not compared."
    return f"{_compared(runs, (_FINISHED, _DELAY))} {caveat}"


def _alone(run: Figures) -> str:
    delay = f" and a mean delay of {run.delay.mean_hours:,.2f} h" if run.delay else ""
    return (
        f"In this simulation, {run.name} had a goodput of {run.goodput:.1%}{delay}. "
        "Add --compare to see whether another policy does better."
    )


def _compared(runs: Sequence[Figures], measures: Sequence[_Measure]) -> str:
    deciding = [each for each in measures if each.leaders(runs)]
    if not deciding and _LOST.leaders(runs):
        deciding = [_LOST]
    if not deciding:
        return "In this simulation, no run did better than another on its main figures."

    def names(chosen: Sequence[int]) -> str:
        return listing([runs[at].name for at in chosen], len(runs))

    everyone = range(len(runs))
    winners = [at for at in everyone if all(at in each.leaders(runs) for each in deciding)]
    if not winners:
        leads = [f"{names(each.leaders(runs))} had {each.lead(runs)}" for each in deciding]
        return f"In this simulation, no run was best on every count: {listing(leads)}."
    rank = f"better than {runs[1 - winners[0]].name}" if len(runs) == 2 else "best"
    thrifty = _LOST.leaders(runs)
    saves = _LOST not in deciding and set(winners) <= set(thrifty)
    gains = listing([each.lead(runs) for each in (*deciding, *[_LOST] * saves)])
    text = f"In this simulation, {names(winners)} did {rank}, with {gains}"
    if thrifty and set(winners).isdisjoint(thrifty):
        lost = min(runs[at].lost_gpu_hours for at in winners), runs[thrifty[0]].lost_gpu_hours
        text += f", but lost more work than {names(thrifty)} "
        text += f"({lost[0]:,.1f} against {lost[1]:,.1f} GPU-hours)"
    return f"{text}."
