"""The order of writes that keeps the API from ever showing a node or quota booked twice.

The engine hands out room the moment that it is freed. So an admission is written only after every
earlier release of its nodes or its quota tree, and a preemption goes in three steps: the
preemptor's intent, its victims' evictions, its admission. Each write waits only for earlier
decisions. But a running gang's unwritten moves go out as one write, so two that exchange nodes can
wait in a circle, and one of them then goes first.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import count

from closeknit.apis import kinds
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.model import Admission


@dataclass(frozen=True, slots=True)
class _Room:
    number: int
    nodes: frozenset[str]
    quota: tuple[str, str] | None

    def follows(self, other: "_Room") -> bool:
        same_quota = self.quota is not None and self.quota == other.quota
        return other.number < self.number and (same_quota or not self.nodes.isdisjoint(other.nodes))


class WriteOrder:
    """The decisions that are not written yet, and which of them must wait for which.

    Each `may_` question that is answered no leads to a `wake` when the answer may differ.
    """

    def __init__(self, sync: EngineSync, wake: Callable[[str], None]) -> None:
        self._sync = sync
        self._wake = wake
        self._numbers = count()
        self._freed: dict[str, _Room] = {}
        self._vacated: dict[str, list[_Room]] = defaultdict(list)
        self._taken: dict[str, _Room] = {}
        self._waiting: dict[str, set[str]] = defaultdict(set)
        self._unannounced: dict[str, frozenset[str]] = {}
        """The victims of each preemptor whose intent is not written yet."""
        self._spared: set[str] = set()

    def free(self, key: str, admission: Admission) -> None:
        self._freed[key] = self._room(nodes_of(admission), admission.quota.cluster_queue)
        self._taken.pop(key, None)
        self.intent_written(key)
        self._wake_waiters(key)

    def vacate(self, key: str, nodes: frozenset[str], queue: str | None) -> None:
        """A gang that runs on has given up room on these nodes, and perhaps that queue's quota."""
        self._vacated[key].append(self._room(nodes, queue))

    def take(
        self, key: str, nodes: frozenset[str], queue: str | None, victims: Collection[str]
    ) -> None:
        """Call it after freeing the victims."""
        # The victims of an earlier swap must not come to wait on what this one waits for.
        self.intent_written(key)
        self._wake_waiters(key)
        room = self._room(nodes, queue)
        if earlier := self._taken.get(key):
            room = _Room(room.number, room.nodes | earlier.nodes, room.quota or earlier.quota)
        self._taken[key] = room
        if victims:
            self._unannounced[key] = frozenset(victims)
            self._spared.update(victims)

    def is_freeing(self, key: str) -> bool:
        return key in self._freed

    def owes_intent(self, key: str) -> bool:
        return key in self._unannounced

    def may_evict(self, key: str) -> bool:
        return key not in self._spared

    def may_take(self, key: str) -> bool:
        """Whether its next write may be made: its intent if it owes one, or else its admission."""
        if key not in self._taken:
            return True
        if blocker := next(self._blockers(key, circles=False), None):
            self._waiting[blocker].add(key)
            return False
        if not self.owes_intent(key):
            del self._taken[key]
        return True

    def intent_written(self, key: str) -> None:
        for victim in sorted(self._unannounced.pop(key, ())):
            self._spared.discard(victim)
            self._wake(victim)

    def admission_written(self, key: str) -> None:
        if self._vacated.pop(key, None):
            self._wake_waiters(key)

    def release_written(self, key: str) -> None:
        self._freed.pop(key, None)
        self._vacated.pop(key, None)
        self._wake_waiters(key)

    def _wake_waiters(self, key: str) -> None:
        for waiter in sorted(self._waiting.pop(key, ())):
            self._wake(waiter)

    def _blockers(self, key: str, *, circles: bool) -> Iterator[str]:
        room, victims = self._taken[key], self._unannounced.get(key, ())
        # The latest release is likely to be the last written, so waiting on it wakes least.
        for other in reversed(self._freed):
            if other not in victims and room.follows(self._freed[other]):
                yield other
        for other, rooms in self._vacated.items():
            follows = other != key and any(map(room.follows, rooms))
            if follows and (circles or not self._waits_for(other, key)):
                yield other

    def _waits_for(self, first: str, last: str) -> bool:
        """Whether one's next write waits for the other's, directly or through others."""
        seen, todo = {first}, [first]
        while todo and last not in seen:
            key = todo.pop()
            ahead = {each for each, victims in self._unannounced.items() if key in victims}
            ahead.update(self._blockers(key, circles=True) if key in self._taken else ())
            todo += ahead - seen
            seen |= ahead
        return last in seen

    def _room(self, nodes: frozenset[str], name: str | None) -> _Room:
        quota = (kinds.CLUSTER_QUEUE.name, name) if name else None
        queue = self._sync.value(kinds.CLUSTER_QUEUE, name or "")
        parent = queue.cohort if queue else None
        while parent:
            quota = (kinds.COHORT.name, parent)
            cohort = self._sync.value(kinds.COHORT, parent)
            parent = cohort.parent if cohort else None
        return _Room(next(self._numbers), nodes, quota)


def nodes_of(admission: Admission | None) -> frozenset[str]:
    return frozenset(admission.nodes if admission else ())
