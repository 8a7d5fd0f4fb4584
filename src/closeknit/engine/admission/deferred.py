"""The searches for victims and for holds that a long line has put off.

Whenever room comes free, every waiting gang deserves a new search, and thousands of searches take
minutes. So once a cycle has spent its budget on refusals, gangs that fit as things stand are
admitted first. The others are searched afterwards, one ClusterQueue at a time, until none is left.
Each queue is searched in its own order, and the queues take turns, so none is left out for long.
"""

from collections.abc import Iterator, Mapping
from math import inf

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.work import SECOND
from closeknit.engine.queueing.attempt import over_user_limit, turn
from closeknit.engine.queueing.order import QueueCursor
from closeknit.engine.queueing.pending import EquivalenceClass
from closeknit.engine.reservations.holds import Holds
from closeknit.engine.reservations.open_room import OpenRoom
from closeknit.model import Strategy

_BUDGET = SECOND // 10
"""The work that a cycle may spend on gangs that it refuses."""
_LONG_LINE = 200
"""With fewer kinds of waiting gang than this, every search is made in its turn."""
_NEW_IN_A_ROW = 4
"""After so many turns for queues with new kinds of gang, one of the other queues has a turn."""


class DeferredSearches:
    """The ClusterQueues that are owed a search, and the cycle's budget that decides when."""

    def __init__(self, state: State, holds: Holds) -> None:
        self._state, self._holds = state, holds
        self._new: dict[str, None] = {}
        """The queues with a kind of gang that has never been searched. They go first."""
        self._old: dict[str, None] = {}
        self._new_turns = 0
        self._current: str | None = None
        self._searched: set[EquivalenceClass] = set()
        """The buckets of the current queue that have had their search in this turn."""
        self._budget = inf

    def __bool__(self) -> bool:
        return bool(self._new or self._old) or self._current is not None

    def begin_cycle(self, buckets: int) -> None:
        self._budget = _BUDGET if buckets >= _LONG_LINE else inf

    def note_refusal(self, work: int, *, costly: bool) -> None:
        """A `costly` refusal spends the whole budget, even on a short line."""
        self._budget = -1 if costly else self._budget - work

    @property
    def defers(self) -> bool:
        """Whether searches are being put off. That lasts until all that are owed have been made."""
        return bool(self) or self._budget < 0

    def cursors(self, lines: dict[str, list[EquivalenceClass]], now: float) -> list[QueueCursor]:
        """A cursor for each line. While it `defers`, gangs that cannot fit now are put off."""
        state, cursors = self._state, []
        room = OpenRoom(state, self._holds, now) if self.defers else None
        for name, line in lines.items():
            line = [bucket for bucket in line if bucket.members]
            if room and state.config.queues[name].strategy is Strategy.BEST_EFFORT:
                line = [bucket for bucket in line if self._stays_in_turn(name, bucket, room, now)]
            if line:
                cursors.append(QueueCursor(state, name, line, now))
        return cursors

    def _stays_in_turn(
        self, queue: str, bucket: EquivalenceClass, room: OpenRoom, now: float
    ) -> bool:
        if bucket.refused_in == self._state.requeue_generation and now < bucket.retry_at:
            return False
        if room.might_take(queue, bucket):
            return True
        self.add(queue, bucket)
        return False

    def add(self, queue: str, bucket: EquivalenceClass) -> None:
        """Count the bucket as refused in this cycle, and owe its queue a search."""
        bucket.refused_in, bucket.retry_at = self._state.requeue_generation, inf
        if bucket.evaluated_in < 0:
            self._old.pop(queue, None)
            self._new[queue] = None
        elif queue not in self._new:
            self._old[queue] = None

    def end_turn(self) -> None:
        """A gang of the current queue has been admitted, so the next one waits for a new turn."""
        if self._current is not None and self._current not in self._new:
            self._old[self._current] = None
        self._current = None

    def due(
        self, lines: Mapping[str, list[EquivalenceClass]]
    ) -> Iterator[tuple[EquivalenceClass, set[str]]]:
        """Each bucket to search, with the flavors that gangs ahead of it keep."""
        state = self._state
        while self:
            if self._current is None:
                overdue = self._old and self._new_turns >= _NEW_IN_A_ROW
                owed = self._old if overdue or not self._new else self._new
                self._new_turns = self._new_turns + 1 if owed is self._new else 0
                self._current, self._searched = next(iter(owed)), set()
                del owed[self._current]
            name, closed = self._current, set[str]()
            line = (bucket for bucket in lines.get(name, ()) if bucket.members)
            for bucket in sorted(line, key=lambda each: turn(state, each.head)):
                if over_user_limit(state, bucket.head, name):
                    continue  # It has left the line since the cycle began.
                if bucket not in self._searched:
                    self._searched.add(bucket)
                    yield bucket, closed
                strategy = state.config.queues[name].strategy
                if strategy is Strategy.STRICT:
                    break
                if strategy is Strategy.STRICT_PER_FLAVOR:
                    closed.update(*(each.names for each in state.flavor_options(bucket.head)))
            self._current = None
