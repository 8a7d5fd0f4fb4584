"""Usage that fades: an exponential moving average of how much of each resource was in use."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct

from closeknit.model.values import FrozenMap

_NEGLIGIBLE = 1e-9
"""The least that a Kubernetes quantity can hold."""


def faded(elapsed: float, half_life: float) -> float:
    """The share of an average that this much time replaces. With no half-life nothing is kept."""
    return float(1 - 0.5 ** (max(0.0, elapsed) / half_life)) if half_life else 0.0


class DecayedUsage(Struct, frozen=True):
    """The average as of one moment, in whole units such as cores. Steady use is its limit."""

    at: float
    amounts: FrozenMap[float] = FrozenMap()

    def sampled(self, in_use: Mapping[str, float], now: float, half_life: float) -> Self:
        """The average now, supposing that so much has been in use since the last sample."""
        share = faded(now - self.at, half_life)
        kept = {name: n * (1 - share) for name, n in self.amounts.items()} if half_life else {}
        return type(self)(now, FrozenMap(kept)).plus(in_use, share)

    def plus(self, amounts: Mapping[str, float], share: float) -> Self:
        total = dict(self.amounts)
        for name, amount in amounts.items():
            total[name] = total.get(name, 0.0) + amount * share
        return type(self)(self.at, FrozenMap({k: n for k, n in total.items() if n >= _NEGLIGIBLE}))

    def total(self, weights: Mapping[str, float]) -> float:
        """One figure for all resources. Those with no weight count once."""
        return sum(weights.get(name, 1.0) * self.amounts[name] for name in sorted(self.amounts))
