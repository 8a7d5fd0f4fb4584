"""The order in which gangs are tried: by strategy within a queue, and by fairness between."""

from bisect import bisect_left
from heapq import heapify, heappop, heappush
from typing import TypeAlias

from closeknit.engine.cache.state import State
from closeknit.engine.queueing.attempt import (
    QueueOrder,
    SchedulingAttempt,
    over_user_limit,
    place_in_line,
    turn,
)
from closeknit.engine.queueing.pending import EquivalenceClass, PendingQueue
from closeknit.engine.quota.accounts import NO_SHARE, Account, Share
from closeknit.model import Behind, ClusterQueue, Gang, Refusal, Strategy
from closeknit.model.values import Amounts

Standing: TypeAlias = tuple[int, Share, QueueOrder]


class QueueCursor:
    """One ClusterQueue's position among its buckets during a scheduling cycle."""

    def __init__(
        self, state: State, queue: str, buckets: list[EquivalenceClass], now: float
    ) -> None:
        self._state, self._now = state, now
        self.queue, self.account = state.config.queues[queue], state.config.accounts.queues[queue]
        self.closed: set[str] = set()
        """Flavors that a refused gang keeps to itself."""
        self.bucket = buckets[0]
        """The bucket whose turn it is, once `seek` has found one."""
        self._line_up(buckets)
        self._standings: dict[Account | None, Standing] = {}
        self._stood: tuple[int, Gang] | None = None
        """The state's version and the head for which those were worked out."""

    def _line_up(self, buckets: list[EquivalenceClass]) -> None:
        self._heap = [(turn(self._state, bucket.head), bucket) for bucket in buckets]
        heapify(self._heap)

    @property
    def place(self) -> QueueOrder:
        """The place in line of the gang whose turn it is."""
        return place_in_line(self._state, self.bucket.head)

    def seek(self) -> bool:
        """Move to the first bucket that is not known to be refused. Returns whether one is left."""
        while self._heap:
            bucket = self.bucket = self._heap[0][1]
            if over_user_limit(self._state, bucket.head, self.queue.name):
                heappop(self._heap)  # It has left the line since the cycle began.
                continue
            if bucket.refused_in != self._state.requeue_generation or self._now >= bucket.retry_at:
                return True
            if self.queue.strategy is Strategy.STRICT:
                return False
            if self.queue.strategy is Strategy.STRICT_PER_FLAVOR:
                self.closed.update(
                    *(flavors.names for flavors in self._state.flavor_options(bucket.head))
                )
            heappop(self._heap)
        return False

    def advance(self) -> None:
        """The head of the first bucket has been admitted."""
        _, bucket = heappop(self._heap)
        if bucket.members:
            heappush(self._heap, (turn(self._state, bucket.head), bucket))
        # Its LocalQueue and its user have just been charged.
        if self.queue.by_usage or self._state.config.policy.users.half_life:
            self._line_up([bucket for _, bucket in self._heap])

    def standing(self, side: Account | None) -> Standing:
        """Its claim to the next turn, for one `side` of a cohort under fair sharing. Less wins."""
        head, version = self.bucket.head, self._state.version
        if self._stood is None or self._stood[0] != version or self._stood[1] is not head:
            self._stood, self._standings = (version, head), {}
        if side not in self._standings:
            self._standings[side] = self._standing(side)
        return self._standings[side]

    def _standing(self, side: Account | None) -> Standing:
        if side is None:
            # Whoever borrows from a lower cohort, or not at all, has the better claim to the quota.
            distance = self.account.distance(self._usage()) if self.account.parent else 0
            return distance, NO_SHARE, self.place
        usage = self._usage()
        with self.account.charged(usage):
            return side.borrows(usage), side.share(), self.place

    def _usage(self) -> Amounts:
        """What its head would most likely take: the first flavors that have quota."""
        self._state.ledger.work.spend(8)
        usages = [flavors.usage for flavors in self._state.flavor_options(self.bucket.head)]
        if not self.queue.fungibility.stop_when_borrowing:
            usages.sort(key=self.account.distance)
            if usages and not self.account.would_borrow(usages[0]):
                return usages[0]
        return next(filter(self.account.covers, usages), usages[0] if usages else {})


def buckets_by_queue(state: State, pending: PendingQueue) -> dict[str, list[EquivalenceClass]]:
    """Each ClusterQueue's line. A gang that its user's limit keeps out holds up nobody."""
    buckets: dict[str, list[EquivalenceClass]] = {}
    for bucket in pending.buckets.values():
        queue = state.config.route(bucket.namespace, bucket.queue)
        if isinstance(queue, ClusterQueue) and not over_user_limit(state, bucket.head, queue.name):
            buckets.setdefault(queue.name, []).append(bucket)
    return buckets


def position(state: State, buckets: list[EquivalenceClass], gang: Gang) -> int:
    """A gang's place among the buckets of its ClusterQueue, from 1, as the usage stands."""
    own = turn(state, gang)
    ahead = (
        bisect_left(b.members, own, key=lambda member: turn(state, member[1])) for b in buckets
    )
    return sum(ahead) + 1


def positions(state: State, pending: PendingQueue) -> dict[str, int]:
    """The `position` of every gang that is in a ClusterQueue's line, by its key."""
    found: dict[str, int] = {}
    for buckets in buckets_by_queue(state, pending).values():
        line = [member[1] for bucket in buckets for member in bucket.members]
        line.sort(key=lambda gang: turn(state, gang))
        found |= {gang.key: place for place, gang in enumerate(line, 1)}
        for bucket in buckets:
            if isinstance(state.assign_flavors(bucket.head), Refusal):
                for member in bucket.members:
                    del found[member[1].key]
    return found


def behind(state: State, pending: PendingQueue, attempt: SchedulingAttempt) -> Behind | None:
    """The gang that a strict queue makes it wait for."""
    if attempt.queue.strategy is Strategy.BEST_EFFORT or attempt.gang.key in state.reserved:
        return None
    buckets = buckets_by_queue(state, pending).get(attempt.queue.name, [])
    ahead = (bucket for bucket in buckets if turn(state, bucket.head) < turn(state, attempt.gang))
    closed: set[str] = set()
    for bucket in sorted(ahead, key=lambda bucket: turn(state, bucket.head)):
        closed.update(*(flavors.names for flavors in state.flavor_options(bucket.head)))
        strict = attempt.queue.strategy is Strategy.STRICT
        if strict or not any(closed.isdisjoint(flavors.names) for flavors in attempt.options):
            return Behind(bucket.head.ref, attempt.queue.name, attempt.queue.strategy.value)
    return None


def first(cursors: list[QueueCursor], *, fair: bool) -> QueueCursor:
    """The queue whose gang is tried next."""
    if len(cursors) == 1:
        return cursors[0]
    return _fairest(cursors, 0) if fair else min(cursors, key=lambda each: each.standing(None))


def _fairest(cursors: list[QueueCursor], depth: int) -> QueueCursor:
    """A tournament down the cohort tree, in which the side whose share would be lowest wins.

    But a side that owns the quota that it asks for beats one that would borrow it.
    """
    sides: dict[Account, list[QueueCursor]] = {}
    for cursor in cursors:
        sides.setdefault(cursor.account.path[-1 - depth], []).append(cursor)
    winners = {
        side: members[0] if len(members) == 1 else _fairest(members, depth + 1)
        for side, members in sides.items()
    }
    return winners[min(winners, key=lambda side: winners[side].standing(side))]
