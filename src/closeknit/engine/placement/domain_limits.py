"""Affinity and spread rules as numeric limits on nodes and domains. Node arrays are by column.

Domains are numbered, and a node without the label has -1. So every array of domains has an extra
last entry, which stands for no domain.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from closeknit.engine.nodes.ledger import Ints, Mask
from closeknit.engine.nodes.work import WorkMeter

ANY = 1 << 30

_MAX_STATES = 5_000


def by_domain(ids: Ints, values: Ints) -> Ints:
    size = int(ids.max(initial=-1)) + 2
    totals = np.bincount(ids % size, values, size).astype(np.int64)
    totals[-1] = 0
    return totals


@dataclass(frozen=True)
class Limit:
    """The least and the most new pods for each domain of one label."""

    ids: Ints
    least: Ints
    most: Ints


@dataclass(frozen=True)
class Tally:
    """A spread constraint, with the pods that it counts so far."""

    ids: Ints
    counts: Ints
    eligible: Mask
    """None are where there are fewer than minDomains, which makes the minimum zero."""
    skew: int

    def floor(self, counts: Ints) -> int:
        return int(counts[self.eligible].min()) if self.eligible.any() else 0

    def allows(self, pods: Ints) -> bool:
        added = by_domain(self.ids, pods)
        final = self.counts + added
        return bool((final[added > 0] <= self.floor(final) + self.skew).all())

    def limit(self, floor: int) -> Limit:
        """What keeps the constraint, if the emptiest domain is to end with `floor` or more."""
        short = floor - self.counts
        return Limit(self.ids, short.clip(0) * self.eligible, (short + self.skew).clip(0))

    def floors(self, room: Ints, count: int) -> range:
        """Those with which that many pods could be placed, going by each domain's room alone."""
        room, lowest = by_domain(self.ids, room), self.floor(self.counts)

        def too_high(floor: int) -> bool:
            least = self.limit(floor).least
            return bool(least.sum() > count or (least > room).any())

        def suffices(floor: int) -> bool:
            return bool(np.minimum(self.limit(floor).most, room).sum() >= count)

        floors = range(lowest, lowest + 1 + count * bool(self.eligible.any()))
        floors = floors[: bisect_left(floors, True, key=too_high)]
        return floors[bisect_left(floors, True, key=suffices) :]


@dataclass
class Bounds:
    """All the limits that pod rules set on the placement of one pod set."""

    caps: Ints
    """The most pods that each node may take."""
    apart: list[Ints] = field(default_factory=list)
    """Labels whose domains take one pod each."""
    together: list[Ints] = field(default_factory=list)
    """Labels in which all pods must agree."""
    spreads: list[Tally] = field(default_factory=list)
    soft_spreads: list[Tally] = field(default_factory=list)

    @property
    def by_node(self) -> bool:
        """Whether the caps say all that is binding."""
        return not (self.apart or self.together or self.spreads)

    def allows(self, pods: Ints) -> bool:
        return (
            bool((pods <= self.caps).all())
            and all(by_domain(ids, pods).max() <= 1 for ids in self.apart)
            and all(len(np.unique(ids[pods > 0])) <= 1 for ids in self.together)
            and all(tally.allows(pods) for tally in self.spreads)
        )


@dataclass(frozen=True)
class Batch:
    """Pods that the spread constraints treat alike. Constraints are given by index."""

    domains: tuple[int, ...]
    obeys: tuple[int, ...]
    counted_by: tuple[int, ...]


def binds_in_any_order(
    tallies: Sequence[Tally], batches: dict[Batch, int], work: WorkMeter
) -> bool:
    """Whether no order of binding leaves every remaining pod waiting for another.

    One constraint cannot do that, since a pod of the emptiest domain may always go next. Two can.
    Past a budget of orders tried, none is taken to.
    """
    start, eligible = tuple(batches.values()), [tally.eligible.tolist() for tally in tallies]
    # Each entry is the pods left, the counts before its last pod was bound, and that pod's batch.
    stack = [(start, [tally.counts.tolist() for tally in tallies], Batch((), (), ()))]
    seen = {start}
    # For each constraint that a batch obeys: the constraint, the domain, and what a pod adds.
    tests = [[(i, b.domains[i], i in b.counted_by) for i in b.obeys] for b in batches]
    while stack and len(seen) < _MAX_STATES:
        left, before, last = stack.pop()
        counts, known = [each.copy() for each in before], len(seen)
        for i in last.counted_by:
            counts[i][last.domains[i]] += 1
        floors = (min(compress(*each), default=0) for each in zip(counts, eligible, strict=True))
        tops = [floor + tally.skew for floor, tally in zip(floors, tallies, strict=True)]
        stuck = any(left)
        for index, batch in compress(enumerate(batches), left):
            for i, domain, adds in tests[index]:
                if counts[i][domain] + adds > tops[i]:
                    break
            else:
                stuck = False
                after = (*left[:index], left[index] - 1, *left[index + 1 :])
                if after not in seen:
                    seen.add(after)
                    stack.append((after, counts, batch))
        if stuck:
            return False
        sizes = sum(map(len, counts)) // 50 + len(start) // 4
        work.spend(5 + sizes + (len(seen) - known) * (1 + len(start) // 30))
    return True
