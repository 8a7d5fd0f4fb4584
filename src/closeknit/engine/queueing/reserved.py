"""The gangs that hold only quota, and which of them are worth another try."""

from collections.abc import Hashable, Iterator
from math import inf

from closeknit.engine.cache.state import State
from closeknit.engine.queueing.attempt import queue_order
from closeknit.engine.queueing.pending import equivalence_key
from closeknit.model import Gang


class ReservedGangs:
    """Remembers why each was last refused, until something changes that could help it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._barred: dict[str, int] = {}
        """The cluster generation in which a gang was found to await a check, or its queue."""
        self._crowded: dict[str, tuple[int, float]] = {}
        """The requeue generation in which a gang found no room, and when time alone may help."""

    def due(self, now: float) -> Iterator[Gang]:
        """In queue order. One is passed over where a like gang has just found no room."""
        state = self._state
        hopeful = [
            held
            for key, held in state.reserved.items()
            if self._barred.get(key) != state.cluster_generation
        ]
        refused: set[Hashable] = set()
        for held in sorted(hopeful, key=lambda held: queue_order(held.gang)):
            gang = held.gang
            tried_in, retry_at = self._crowded.get(gang.key, (-1, inf))
            like = equivalence_key(gang), gang.pod_labels, held.admission.quota.pod_sets
            if like in refused:
                self._crowded.pop(gang.key, None)
            elif tried_in != state.requeue_generation or now >= retry_at:
                yield gang
            if gang.key in self._crowded:
                refused.add(like)

    def bar(self, key: str) -> None:
        self.forget(key)
        self._barred[key] = self._state.cluster_generation

    def crowd_out(self, key: str, retry_at: float) -> None:
        self._crowded[key] = self._state.requeue_generation, retry_at

    def forget(self, key: str) -> None:
        """Call it whenever the gang itself changes."""
        self._barred.pop(key, None)
        self._crowded.pop(key, None)

    def timers(self) -> Iterator[float]:
        return (retry_at for _, retry_at in self._crowded.values())
