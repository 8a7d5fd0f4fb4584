"""Whose turn it is: within a ClusterQueue by its strategy, and between queues by fairness."""

from heapq import heapify, heappop, heappush

from closeknit.engine.cache.state import State
from closeknit.engine.queueing.pending import EquivalenceClass, PendingQueue
from closeknit.engine.quota.accounts import Account, Share
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import ClusterQueue, Refusal, Strategy
from closeknit.model.values import Amounts


class QueueCursor:
    """One ClusterQueue's way through its lots in one round."""

    def __init__(
        self, state: State, queue: ClusterQueue, lots: list[EquivalenceClass], now: float
    ) -> None:
        self._state, self._now = state, now
        self.queue = queue
        self.account = state.config.accounts.queues[queue.name]
        self.closed: set[str] = set()
        """Flavors that a refused gang keeps to itself."""
        self._heap = [(lot.queue_order, lot) for lot in lots]
        heapify(self._heap)

    def next_lot(self) -> EquivalenceClass | None:
        """The first lot that is not known to be refused."""
        while self._heap:
            lot = self._heap[0][1]
            if lot.refused_in != self._state.requeue_generation or self._now >= lot.retry_at:
                return lot
            if self.queue.strategy is Strategy.STRICT:
                return None
            if self.queue.strategy is Strategy.STRICT_PER_FLAVOR:
                self.closed.update(*(option.flavors for option in self.options(lot)))
            heappop(self._heap)
        return None

    def advance(self) -> None:
        """The head of the first lot has been admitted."""
        _, lot = heappop(self._heap)
        if lot.members:
            heappush(self._heap, (lot.queue_order, lot))

    def options(self, lot: EquivalenceClass) -> list[FlavorAssignment]:
        options = self._state.options(lot.head)
        return [] if isinstance(options, Refusal) else options

    def usage(self, lot: EquivalenceClass) -> Amounts:
        """What its head would most likely take: the first flavors that have quota."""
        usages = [option.usage for option in self.options(lot)]
        owned = (usage for usage in usages if not self.account.would_borrow(usage))
        if not self.queue.fungibility.stop_when_borrowing and (usage := next(owned, None)):
            return usage
        return next(filter(self.account.covers, usages), usages[0] if usages else {})


def lots_by_queue(state: State, line: PendingQueue) -> dict[str, list[EquivalenceClass]]:
    lots: dict[str, list[EquivalenceClass]] = {}
    for lot in line.lots.values():
        queue = state.config.route(lot.namespace, lot.queue)
        if isinstance(queue, ClusterQueue):
            lots.setdefault(queue.name, []).append(lot)
    return lots


def first(
    heads: list[tuple[QueueCursor, EquivalenceClass]], *, fair: bool
) -> tuple[QueueCursor, EquivalenceClass]:
    if len(heads) == 1:
        return heads[0]
    return _fairest(heads, 0) if fair else min(heads, key=_borrowers_last)


def _borrowers_last(head: tuple[QueueCursor, EquivalenceClass]) -> tuple[object, ...]:
    turn, lot = head
    borrows = turn.account.parent is not None and turn.account.would_borrow(turn.usage(lot))
    return borrows, lot.queue_order


def _fairest(
    heads: list[tuple[QueueCursor, EquivalenceClass]], depth: int
) -> tuple[QueueCursor, EquivalenceClass]:
    """A tournament down the cohort tree: the side whose share would be lowest wins each match."""
    sides: dict[Account, list[tuple[QueueCursor, EquivalenceClass]]] = {}
    for head in heads:
        sides.setdefault(head[0].account.path[-1 - depth], []).append(head)
    winners = {
        side: members[0] if len(members) == 1 else _fairest(members, depth + 1)
        for side, members in sides.items()
    }

    def standing(side: Account) -> tuple[Share, object]:
        turn, lot = winners[side]
        with turn.account.charged(turn.usage(lot)):
            return side.share(), lot.queue_order

    return winners[min(winners, key=standing)]
