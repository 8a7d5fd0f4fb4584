"""One accepted booking, with the nodes that are picked for it."""

from collections.abc import Iterable

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.reservations.restriction import RepairAccess
from closeknit.model import Gang
from closeknit.model.bookings import Obstacle, StoredBooking, is_protected
from closeknit.model.text import clock


class AcceptedBooking:
    """An accepted booking's nodes, as a `NodeRestriction`."""

    kind = "booking"
    repairs: RepairAccess = "barred"

    def __init__(self, state: State, stored: StoredBooking) -> None:
        self._state = state
        self.name, self.terms, self.accepted_at = stored.name, stored.terms, stored.accepted_at
        self.nodes, self.replaced, self.started = stored.nodes, stored.replaced, stored.started
        self.columns: list[int] = []
        self.usable = len(self.nodes)
        self.shortfall: Obstacle | None = None
        self.misconfigured = False
        """Its queue or its flavor has gone, so it moves nowhere and evicts nobody."""

    @property
    def stored(self) -> StoredBooking:
        return StoredBooking(self.terms, self.accepted_at, self.nodes, self.replaced, self.started)

    @property
    def precedence(self) -> tuple[float, float, str]:
        """Where two bookings need one node, the lower keeps it."""
        return self.accepted_at, self.terms.created_at, self.name

    @property
    def purpose(self) -> str:
        terms = self.terms
        period = f"from {clock(terms.start)} until {clock(terms.end)}"
        return f"for Booking {self.name} of ClusterQueue {terms.cluster_queue} {period}"

    def take(self, nodes: Iterable[str]) -> None:
        self.nodes, known = tuple(sorted(nodes)), self._state.ledger.columns
        self.columns = [known[name] for name in self.nodes if name in known]

    def is_active(self, now: float) -> bool:
        return self.terms.start <= now < self.terms.end

    def would_overrun(self, gang: Gang, now: float) -> bool:
        """Whether a gang that started now, before the booking, might still run at its start."""
        start = self.terms.start
        return now < start and (gang.time_limit is None or now + gang.time_limit > start)

    def excludes(self, gang: Gang, queue: str, now: float) -> bool:
        if queue == self.terms.cluster_queue:
            return False
        if self.is_active(now):
            return not self.terms.lends_to(gang)
        return is_protected(gang) and self.would_overrun(gang, now)

    def occupants(self) -> list[AdmittedGang]:
        return [each for _, each in sorted(self._state.occupants(self.columns).items())]

    def outsiders(self, now: float) -> list[AdmittedGang]:
        """The other queues' gangs that may be on its nodes at its start, or are there after it."""
        at, queue = max(now, self.terms.start), self.terms.cluster_queue
        return [each for each in self.occupants() if each.queue != queue and each.end > at]

    def victims(self, now: float) -> list[AdmittedGang]:
        """The outsiders that it evicts."""
        outsiders = () if self.misconfigured else self.outsiders(now)
        return [e for e in outsiders if not (is_protected(e.gang) or self.terms.lends_to(e.gang))]

    def in_use(self, nodes: Iterable[str]) -> set[str]:
        """Those of the nodes that its queue's gangs run on."""
        state, queue = self._state, self.terms.cluster_queue
        return {
            name
            for name in nodes
            for each in state.gangs_on.get(state.ledger.columns.get(name, -1), {}).values()
            if each.queue == queue
        }
