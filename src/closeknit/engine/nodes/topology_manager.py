"""A model of the kubelet's Topology Manager: how many more pods it admits, in any order."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate, combinations
from math import prod
from typing import TypeAlias

from closeknit.model.pod_constraints import Aligned, Alignment

_Amounts: TypeAlias = tuple[int, ...]
_Free: TypeAlias = tuple[_Amounts, ...]
"""For each resource, what each zone has free."""

_MAX_ORDERS = 256
"""Past this many subsets of the pods, only the order from smallest to largest is tried."""


@lru_cache(maxsize=8192)
def admits(
    alignment: Alignment,
    gone: tuple[Aligned, ...] | None,
    coming: tuple[Aligned, ...],
    pod: Aligned,
    most: int,
) -> int:
    """How many such pods, up to `most`, the kubelet is sure to admit.

    `gone` are reported pods that will have left (None: all). `coming` are not reported yet.
    """
    kubelet = _Kubelet(alignment)
    asks = kubelet.asks(pod)
    if not asks:
        return most
    starts = {kubelet.allocatable if gone is None else kubelet.available}
    for amounts in (amounts for each in gone or () for amounts in kubelet.asks(each)):
        starts = {after for free in starts for after in kubelet.releases(free, amounts)}
    pods = Counter(filter(None, map(kubelet.asks, coming)))
    for count in range(most):
        pods[asks] += 1
        if not all(kubelet.admits_all(free, pods) for free in starts):
            return count
    return most


class _Kubelet:
    def __init__(self, alignment: Alignment) -> None:
        self._alignment, zones = alignment, alignment.zones
        # A resource whose manager is off is reported with nothing allocatable.
        names = sorted({n for zone in zones for n, amount in zone.allocatable.items() if amount})
        self._names = names
        self._capacity = tuple(tuple(z.capacity.get(n, 0) for z in zones) for n in names)
        self.allocatable = tuple(tuple(z.allocatable.get(n, 0) for z in zones) for n in names)
        self.available = tuple(tuple(z.available.get(n, 0) for z in zones) for n in names)

    def asks(self, pod: Aligned) -> tuple[_Amounts, ...]:
        """What is aligned as one: each container, or their sum."""
        asks = [tuple(each.get(name, 0) for name in self._names) for each in pod]
        if self._alignment.whole_pods:
            asks = [tuple(map(sum, zip(*asks, strict=True)))]
        return tuple(filter(any, asks))

    def admits_all(self, start: _Free, pods: Counter[tuple[_Amounts, ...]]) -> bool:
        kinds = sorted(pods)
        every_order = prod(count + 1 for count in pods.values()) <= _MAX_ORDERS

        @cache
        def safe(free: _Free, left: tuple[int, ...]) -> bool:
            nexts = [index for index, count in enumerate(left) if count]
            for index in nexts if every_order else nexts[:1]:
                after = self._admit(free, kinds[index])
                rest = (*left[:index], left[index] - 1, *left[index + 1 :])
                if after is None or not safe(after, rest):
                    return False
            return True

        return safe(start, tuple(pods[kind] for kind in kinds))

    def _admit(self, free: _Free, asks: Sequence[_Amounts]) -> _Free | None:
        for amounts in asks:
            zones = next((z for z in self._masks(amounts) if _has(free, z, amounts)), None)
            if zones is None:
                return None
            free = _less(free, zones, amounts)
        return free

    def _masks(self, amounts: _Amounts) -> list[tuple[int, ...]]:
        """The sets of zones that every resource prefers, which is as few as could ever hold it."""
        widths = {
            1 + sum(total < amount for total in accumulate(sorted(sizes, reverse=True)))
            for sizes, amount in zip(self._capacity, amounts, strict=True)
            if amount
        }
        if len(widths) > 1 or (self._alignment.policy != "restricted" and widths != {1}):
            return []
        masks = combinations(range(len(self._alignment.zones)), widths.pop())
        return sorted(masks, key=lambda zones: zones[::-1])

    def releases(self, free: _Free, amounts: _Amounts) -> list[_Free]:
        """A report does not say which zones a pod has, so any that could hold it might."""
        used = _difference(self.allocatable, free)
        masks = [zones for zones in self._masks(amounts) if _has(used, zones, amounts)]
        return [_difference(self.allocatable, _less(used, z, amounts)) for z in masks] or [free]


def _has(free: _Free, zones: Sequence[int], amounts: _Amounts) -> bool:
    return all(sum(row[z] for z in zones) >= n for row, n in zip(free, amounts, strict=True))


def _less(free: _Free, zones: Sequence[int], amounts: _Amounts) -> _Free:
    rows = [list(row) for row in free]
    for row, amount in zip(rows, amounts, strict=True):
        for zone in zones:
            taken = min(amount, row[zone])
            row[zone], amount = row[zone] - taken, amount - taken
    return tuple(map(tuple, rows))


def _difference(first: _Free, second: _Free) -> _Free:
    return tuple(tuple(map(int.__sub__, a, b)) for a, b in zip(first, second, strict=True))
