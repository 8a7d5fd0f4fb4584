"""Places a pod set as Kueue does: counts room upward, chooses domains, and descends."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from closeknit.engine.placement.request import Shape

Ints: TypeAlias = NDArray[np.int64]
_Shares: TypeAlias = dict[int, int]


class Domains:
    """A topology tree, as arrays. Depth 0 is the whole cluster, and the last depth is the nodes."""

    def __init__(self, paths: Sequence[tuple[str, ...]]) -> None:
        """One path a node, in order, each ending in something that tells its node apart."""
        starts = [
            [i for i, path in enumerate(paths) if i == 0 or path[:depth] != paths[i - 1][:depth]]
            for depth in range(len(paths[0]) + 1)
        ]
        self.leaves = len(starts) - 1
        self._first_child = [np.searchsorted(below, above) for above, below in pairwise(starts)]
        self._bounds = [
            [*first.tolist(), len(below)]
            for first, below in zip(self._first_child, starts[1:], strict=True)
        ]

    def sums(self, counts: Ints, depth: int) -> list[Ints]:
        """From the counts at one depth, those at every depth down to it."""
        sums = [counts]
        for first in reversed(self._first_child[:depth]):
            sums.append(np.add.reduceat(sums[-1], first))
        return sums[::-1]

    def children(self, depth: int, domain: int) -> range:
        return range(*self._bounds[depth][domain : domain + 2])


def fit_pods(domains: Domains, room: Ints, shape: Shape) -> _Shares | None:
    """Pods for each node, given how many each could take. Only the widest slices are modelled."""
    slice_depth, size = shape.layers[0] if shape.layers else (domains.leaves, 1)
    pods = domains.sums(room, domains.leaves)
    slices = domains.sums(pods[slice_depth] // size, slice_depth) if size > 1 else pods
    need, tight = shape.count // size, bool(shape.required or shape.preferred)
    if slices[shape.required].max() < need:
        return None
    depth = shape.required or shape.preferred or (slice_depth if shape.scatter else 1)
    while tight and depth > 1 and slices[depth].max() < need:
        depth -= 1
    sufficient = np.flatnonzero(slices[depth] >= need).tolist()
    usable = sufficient or np.flatnonzero(slices[depth]).tolist()
    shares = _share_out(usable, slices[depth], pods[depth], need, tight=tight)
    for at in range(depth, slice_depth):
        pool = sorted(child for domain in shares for child in domains.children(at, domain))
        shares = _share_out(pool, slices[at + 1], pods[at + 1], need, tight=tight)
    shares = {domain: count * size for domain, count in shares.items()}
    for at in range(slice_depth, domains.leaves):  # Inside a slice, the smallest fill first.
        parents, shares, below = shares, {}, pods[at + 1]
        for domain, count in parents.items():
            shares |= _share_out(domains.children(at, domain), below, below, count, tight=False)
    return shares


def _share_out(pool: Sequence[int], slices: Ints, pods: Ints, need: int, *, tight: bool) -> _Shares:
    """Best fit takes the largest domains first; least free capacity takes the smallest."""
    sign = -1 if tight else 1
    rows = zip(pool, slices[pool].tolist(), pods[pool].tolist(), strict=True)
    ranked = sorted((sign * room, spare, domain) for domain, room, spare in rows if room)
    shares = {}
    for index, (room, _, domain) in enumerate(ranked):
        if abs(room) >= need:
            enough = (each for each in ranked[index:] if abs(each[0]) >= need)
            shares[min(enough, key=lambda each: abs(each[0]))[2]] = need
            break
        shares[domain] = abs(room)
        need -= abs(room)
    return shares
