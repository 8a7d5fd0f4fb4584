"""The order in which fair sharing takes victims: the highest share pays, one gang at a time."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.victim_search import Goal
from closeknit.engine.quota.accounts import Account
from closeknit.model.policy import PreemptionStrategy

Strategies: TypeAlias = Sequence[PreemptionStrategy]
_Lines: TypeAlias = dict[Account, deque[AdmittedGang]]


class FairTurns:
    """Whose turn it is to be evicted for one waiting gang, as the shares fall with each victim."""

    def __init__(
        self,
        state: State,
        account: Account,
        goal: Goal,
        candidates: Mapping[AdmittedGang, tuple[int, ...]],
        may_go: Callable[[AdmittedGang, Strategies], bool],
    ) -> None:
        """`candidates` are in the order of eviction, each with its rank. Equal ranks are alike."""
        self._state, self._account, self._goal = state, account, goal
        self._ranks, self._may_go = candidates, may_go
        self._places = {victim: place for place, victim in enumerate(candidates)}

    def take(self, strategies: Strategies) -> tuple[list[AdmittedGang] | None, bool]:
        """The victims that turns give, if they suffice, and whether they free the quota at least.

        This is Kueue's choice: gangs go in turn until there is room, and the needless come back.
        """
        taken = []
        with what_if(self._state) as scenario:
            for victim in self._in_turn(strategies):
                scenario.remove(victim)
                taken.append(victim)
                if self._works():
                    break
            else:
                return None, self._goal.has_quota()
        return self.needed(taken), True

    def needed(self, victims: Sequence[AdmittedGang]) -> list[AdmittedGang]:
        """Those of a working set that are left once each that can be spared is, last first."""
        with what_if(self._state, victims) as scenario:
            for victim in reversed(victims):
                scenario.restore(victim)
                if not self._works():
                    scenario.remove(victim)
            return [victim for victim in victims if victim.gone]

    def out_of_turn(self, victims: Collection[AdmittedGang], strategies: Strategies) -> int:
        """How many of these would go while a gang that should go sooner is still running."""
        chosen = sorted(self._places.keys() & set(victims), key=self._places.__getitem__)
        left, lines, count = self._lines(chosen), self._lines(self._ranks), 0
        with what_if(self._state) as scenario:
            while left:
                for account, line in list(lines.items()):
                    while line and (line[0].gone or not self._may_go(line[0], strategies)):
                        line.popleft()
                    if not line:
                        del lines[account]
                due = [
                    account
                    for account in self._due(lines)
                    if account in left
                    and self._ranks[left[account][0]] <= self._ranks[lines[account][0]]
                ]
                count += not due
                account = (due or self._due(left))[0]
                scenario.remove(left[account].popleft())
                if not left[account]:
                    del left[account]
        return count

    def _works(self) -> bool:
        return self._goal.has_quota() and self._goal.has_room()

    def _in_turn(self, strategies: Strategies) -> Iterator[AdmittedGang]:
        """The caller removes each before it asks for the next."""
        passed_over = list(self._ranks)
        for strategy in strategies:
            lines, passed_over = self._lines(passed_over), []
            while lines:
                account = self._due(lines)[0]
                line = lines[account]
                while line and not self._may_go(line[0], (strategy,)):
                    passed_over.append(line.popleft())
                if line:
                    yield line.popleft()
                if not line:
                    del lines[account]

    def _lines(self, victims: Iterable[AdmittedGang]) -> _Lines:
        lines: _Lines = {}
        for victim in victims:
            lines.setdefault(self._state.config.accounts.queues[victim.queue], deque()).append(
                victim
            )
        return lines

    def _due(self, lines: _Lines) -> list[Account]:
        """The queues that tie for the next turn, in the order of their first gangs."""
        with self._account.charged(self._goal.flavors.usage):
            due = _highest(list(lines), 1)
        others = [account for account in due if account is not self._account]
        return sorted(others or due, key=lambda account: self._places[lines[account][0]])


def _highest(queues: list[Account], depth: int) -> list[Account]:
    """Follow the highest share down from the root. A cohort goes before a queue of equal share."""
    if len(queues) < 2:
        return queues
    sides: dict[Account, list[Account]] = {}
    for queue in queues:
        sides.setdefault(queue.path[-1 - depth], []).append(queue)
    standing = {side: (side.share(), side is not below[0]) for side, below in sides.items()}
    top = max(standing.values())
    return [q for side in sides if standing[side] == top for q in _highest(sides[side], depth + 1)]
