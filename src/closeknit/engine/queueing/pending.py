"""The waiting gangs, grouped into buckets whose members would all get the same answer."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from heapq import heappop, heappush
from math import inf

from closeknit.engine.queueing.attempt import QueueOrder
from closeknit.model import Gang


class EquivalenceClass:
    """A bucket of gangs that ask for the same. If the first cannot start, neither can the rest."""

    def __init__(self, gang: Gang) -> None:
        self.namespace, self.queue = gang.namespace, gang.queue
        self.gpus = gang.gpus
        self.members: list[tuple[QueueOrder, Gang]] = []
        self.refused_in = -1
        """The state's requeue generation when its head was last refused."""
        self.evaluated_in = -1
        """The state's cluster generation when `retry_at` was worked out."""
        self.retry_at = inf
        """When time alone could change that."""

    @property
    def head(self) -> Gang:
        return self.members[0][1]

    def ahead_of(self, place: QueueOrder) -> int:
        return bisect_left(self.members, place, key=lambda member: member[0])


def equivalence_key(gang: Gang) -> Hashable:
    asks = gang.pod_sets, gang.time_limit, gang.evictable, gang.do_not_evict, gang.bad_nodes
    eligibility = gang.priority, gang.priority_class, gang.labels, gang.recreated
    return gang.namespace, gang.queue, gang.quota_free, eligibility, asks


class PendingQueue:
    """All waiting gangs, like kube-scheduler's scheduling queue."""

    def __init__(self, lane: Callable[[Gang], tuple[Hashable, QueueOrder]]) -> None:
        """`lane` says which like gangs may share a bucket, and gives their order in it."""
        self._lane = lane
        self._lanes: dict[str, tuple[Hashable, QueueOrder]] = {}
        self.buckets: dict[Hashable, EquivalenceClass] = {}
        self.gangs: dict[str, Gang] = {}
        """Every waiting gang, also those that are blocked or backing off."""
        self._bucket_keys: dict[str, Hashable] = {}
        self._backoffs: list[tuple[float, str]] = []

    def add(self, gang: Gang) -> None:
        self.gangs[gang.key] = gang
        if gang.blocked is not None:
            return
        if gang.not_before is None:
            self._join(gang)
        else:
            heappush(self._backoffs, (gang.not_before, gang.key))

    def divide(self, bucket: EquivalenceClass, tell: Callable[[Gang], Hashable]) -> bool:
        """Move members that differ from the head to new buckets. Returns whether any moved."""
        head = tell(bucket.head)
        others = [(gang, mark) for _, gang in bucket.members[1:] if (mark := tell(gang)) != head]
        key = self._bucket_keys[bucket.head.key]
        for gang, mark in others:
            self.remove(gang.key)
            self.gangs[gang.key] = gang
            self._join(gang, (key, mark))
        return bool(others)

    def _join(self, gang: Gang, key: Hashable = None) -> None:
        lane, place = self._lanes[gang.key] = self._lane(gang)
        key = key or (equivalence_key(gang), lane)
        bucket = self.buckets.get(key) or self.buckets.setdefault(key, EquivalenceClass(gang))
        insort(bucket.members, (place, gang), key=lambda member: member[0])
        self._bucket_keys[gang.key] = key
        if bucket.head is gang:
            bucket.refused_in = -1

    def remove(self, key: str) -> bool:
        """Returns whether it was in a bucket."""
        gang = self.gangs.pop(key, None)
        if gang is None or key not in self._bucket_keys:
            return False
        like = self._bucket_keys.pop(key)
        bucket = self.buckets[like]
        index = bucket.ahead_of(self._lanes.pop(key)[1])
        del bucket.members[index]
        if not bucket.members:
            del self.buckets[like]
        elif index == 0:
            bucket.refused_in = -1
        return True

    def reorder(self) -> None:
        """Move the gangs to which a change of settings has given another lane or place."""
        for key, known in list(self._lanes.items()):
            if self._lane(gang := self.gangs[key]) != known:
                self.remove(key)
                self.gangs[key] = gang
                self._join(gang)

    def end_backoffs(self, now: float) -> bool:
        """Returns whether any gang came back."""
        before = len(self._bucket_keys)
        while self._backoffs and self._backoffs[0][0] <= now:
            until, key = heappop(self._backoffs)
            gang = self.gangs.get(key)
            if gang and gang.not_before == until and not (gang.blocked or key in self._bucket_keys):
                self._join(gang)
        return len(self._bucket_keys) > before

    def timers(self) -> Iterator[float]:
        if self._backoffs:
            yield self._backoffs[0][0]
        yield from (bucket.retry_at for bucket in self.buckets.values() if bucket.retry_at < inf)
