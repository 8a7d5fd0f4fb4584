"""The elastic gangs that wait for more pods, and when each has its turn.

Growth stands in line as a new job of the same priority would: behind the waiting gangs of that
priority, and ahead of those below it.
"""

from math import inf

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.queueing.attempt import queue_order
from closeknit.engine.queueing.order import QueueCursor
from closeknit.model.sizes import missing_pods

_COOLDOWN = 300.0
"""How long a gang that was shrunk may not preempt to grow, lest two take ranks from each other."""


def wants_more(admitted: AdmittedGang) -> bool:
    gang, admission = admitted.gang, admitted.admission
    if not gang.elastic or gang.blocked or admission.reserved or not admission.is_whole:
        return False
    return bool(missing_pods(gang, admission))


class GrowingGangs:
    """Remembers which could not grow, until something changes that could help them."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._tried: set[str] = set()
        self._generation = -1
        self.cooling: dict[str, float] = {}
        """When each gang that was shrunk may preempt again."""

    def note_shrunk(self, key: str, now: float) -> None:
        self.cooling[key] = now + _COOLDOWN

    def end_cooldowns(self, now: float) -> bool:
        """Returns whether any has ended."""
        ended = [key for key, until in self.cooling.items() if until <= now]
        for key in ended:
            del self.cooling[key]
        return bool(ended)

    def next(self, cursors: list[QueueCursor]) -> AdmittedGang | None:
        """The first that is worth a try, of those that outrank the gangs whose turn it is."""
        state, above = self._state, max((c.bucket.head.priority for c in cursors), default=-inf)
        if self._generation != state.requeue_generation:
            self._generation, self._tried = state.requeue_generation, set()
        due = [
            each
            for key, each in state.elastic.items()
            if key not in self._tried and each.gang.priority > above
        ]
        first = min(filter(wants_more, due), key=lambda e: queue_order(e.gang), default=None)
        self._tried.update(each.gang.key for each in ([first] if first else due))
        return first
