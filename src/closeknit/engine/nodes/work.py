"""A count of the engine's work, by which searches, explanations and forecasts keep to a budget.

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
    """Counts work, and interrupts it once a budget is spent."""

    def __init__(self) -> None:
        self.spent = 0
        self.abandoned = 0
        """How many searches have stopped at a limit of their own, with cases left untried."""
        self._limit = self._allowed_until = inf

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

    @contextmanager
    def at_most(self, units: float) -> Iterator[None]:
        """Abandon the block after this much work. The end of an outer budget is still raised."""
        try:
            with self.budget(units):
                yield
        except OutOfWork:
            if self.spent > self._limit:
                raise
            self.abandoned += 1

    @contextmanager
    def allowing(self, units: float) -> Iterator[None]:
        """Give the searches in the block an allowance. They keep to it themselves."""
        outer, self._allowed_until = self._allowed_until, self.spent + units
        try:
            yield
        finally:
            self._allowed_until = outer

    @property
    def allowance(self) -> float:
        """What is left of the allowance. It is infinite where none has been set."""
        return self._allowed_until - self.spent

    def gives_up(self) -> bool:
        """Whether the allowance is spent. The search that asks is then counted as abandoned."""
        self.abandoned += self.allowance < 0
        return self.allowance < 0
