"""A count of the engine's work, by which explanations and forecasts keep to a budget.

The engine has no clock, so work is counted. The same input then gets the same answer on any
machine. The costly steps are weighted so that a unit is roughly a microsecond.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

SECOND = 1_000_000
"""Roughly a second's work."""


class OutOfWork(Exception):
    """The budget is spent. Nothing may be concluded from the search that this interrupts."""


class WorkMeter:
    """Counts work, and interrupts it once a budget is spent. Scheduling itself sets no budget."""

    def __init__(self) -> None:
        self.spent = 0
        self.abandoned = 0
        """How many searches have stopped at a limit of their own, with cases left untried."""
        self._limit = inf

    def spend(self, units: int) -> None:
        self.spent += units
        if self.spent > self._limit:
            raise OutOfWork

    @contextmanager
    def budget(self, units: float) -> Iterator[None]:
        """Allow this much more work in the block, or less where an outer budget ends sooner."""
        outer = self._limit
        self._limit = min(outer, self.spent + units)
        try:
            yield
        finally:
            self._limit = outer
