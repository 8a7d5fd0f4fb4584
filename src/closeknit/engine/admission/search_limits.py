"""The budget for one gang's searches for victims and for a hold.

For a gang with one pod set and no pod rules, a test of whether it fits is one pass over the nodes,
so its searches need no budget. For any other gang, each such test is a search of its own.
"""

from collections.abc import Callable, Hashable
from typing import TypeVar

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.work import SECOND
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.queueing.pending import equivalence_key
from closeknit.model import Gang

T = TypeVar("T")

_BUDGET = 0.45 * SECOND
_NODES = 2_304
"""On a larger cluster the budget grows in proportion, as the cost of each test does."""


class SearchLimits:
    """Runs searches within their budget, and remembers the gangs whose searches ran out."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._cut_short: dict[str, Hashable] = {}
        """The equivalence key of each gang whose last search failed with cases left untried."""
        self.costly = 0
        """How many searches have ended with over a quarter of their budget spent."""

    def run(self, attempt: SchedulingAttempt, search: Callable[[], T]) -> T:
        """Make a search with what is left of the attempt's budget."""
        state, gang, work = self._state, attempt.gang, self._state.ledger.work
        if len(gang.pod_sets) == 1 and not attempt.node_set.rules:
            return search()
        budget = _BUDGET * max(1.0, len(state.ledger.nodes) / _NODES)
        began, abandoned = work.spent, work.abandoned
        with work.allowing(budget - attempt.searched):
            found = search()
        attempt.searched += work.spent - began
        self.costly += attempt.searched > budget / 4
        if not found and work.abandoned > abandoned:
            self._cut_short[gang.key] = equivalence_key(gang)
        return found

    def forget(self, key: str) -> None:
        self._cut_short.pop(key, None)

    def cut_short(self, gang: Gang) -> bool:
        """Whether the last search for this gang, or for one just like it, left cases untried."""
        return bool(self._cut_short) and equivalence_key(gang) in self._cut_short.values()
