"""Split a pod set that no single rack holds among the fewest domains, most evenly.

Taking the largest block first can cost extra racks, so this is a knapsack over the tree. Each
domain has a table of the least cost of hosting each number of pods, and a parent's table is the
min-plus convolution of its children's. A cost is one number whose digits are, from the most
significant: domains used at each level, the sum of squared shares at each level, verification
pods displaced, and the room that the chosen domains had. Costs are floats, so on a huge problem
it is the last digits that are lost.
"""

from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from closeknit.engine.nodes.ledger import Ints
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.placement.request import Shape

Costs: TypeAlias = NDArray[np.float64]

_MAX_CELLS = 40_000_000
"""Past this much work a domain is split among its largest children: still the fewest of those."""


def _sums(table: Costs, child: Costs) -> Costs:
    """`table[d, n - s] + child[d, s]`, indexed `[s, d, n]`."""
    shares = child.shape[1]
    padded = np.full((len(table), shares - 1 + table.shape[1]), np.inf)
    padded[:, shares - 1 :] = table
    rows, step = padded.strides
    shifted = as_strided(padded[:, shares - 1 :], (shares, *table.shape), (-step, rows, step))
    sums: Costs = shifted + child.T[:, :, None]
    return sums


def _nothing_placed(domains: int, most: int) -> Costs:
    table = np.full((domains, most + 1), np.inf)
    table[:, 0] = 0
    return table


def _largest(room: Ints, need: int) -> Ints:
    """The indices of the fewest entries that sum to `need` or more."""
    order = np.argsort(-room, kind="stable")
    return order[: int(np.searchsorted(np.cumsum(room[order]), need)) + 1]


def _evenly(room: Ints, need: int) -> list[int]:
    shares = [0] * len(room)
    order = np.argsort(room, kind="stable").tolist()
    for done, index in enumerate(order):
        shares[index] = min(int(room[index]), need // (len(order) - done))
        need -= shares[index]
    return shares


class Splitter:
    """Divides a pod set among racks. It counts in units of the pods that must share a rack."""

    def __init__(
        self, tree: Tree, shape: Shape, room: list[Ints], clean: Ints | None, top: int
    ) -> None:
        """`top` is the deepest depth at which one domain holds all; `clean` is room by rack."""
        self._tree, self._shape, self._top = tree, shape, top
        self._unit = shape.granule(tree.rack_depth)
        self._need = shape.count // self._unit
        self._room = [level // self._unit for level in room[: tree.node_depth]]
        self._clean = None if clean is None else clean // self._unit
        self._most = [min(self._need, int(level.max())) for level in self._room]
        depths = range(tree.rack_depth, top, -1)
        weight = 1.0 + min(self._need, len(self._room[-1])) * float(self._room[-1].max())
        self._displacement = weight
        if clean is not None:
            weight *= self._need + 1
        self._square, self._domain = {}, {}
        for depth in depths:
            self._square[depth] = weight
            weight *= self._need * self._most[depth] + 1
        for depth in depths:
            self._domain[depth] = weight
            weight *= min(self._need, len(self._room[depth])) + 1

    def racks(self) -> dict[int, int]:
        """Pods for each rack that is used."""
        shares = {self._best_top(): self._need}
        for depth in range(self._top, self._tree.rack_depth):
            shares = {
                child: share
                for domain, need in shares.items()
                for child, share in self._split(depth, domain, need).items()
            }
        return {rack: share * self._unit for rack, share in shares.items()}

    def _best_top(self) -> int:
        depth, room = self._top, self._room[self._top]
        domains = np.flatnonzero(room >= self._need)
        if len(domains) > 1:
            fewest = self._fewest_children(domains)
            domains = domains[fewest == fewest.min()]
            domains = domains[np.argsort(room[domains], kind="stable")]
        if len(domains) == 1 or self._cells(depth, domains, self._need) > _MAX_CELLS:
            return int(domains[0])
        return int(domains[self._merged(depth, domains, self._need)[:, self._need].argmin()])

    def _fewest_children(self, domains: Ints) -> Ints:
        first = self._tree.children[self._top]
        room = self._room[self._top + 1]
        parents = np.repeat(np.arange(len(first) - 1), np.diff(first))
        totals = np.concatenate(([0], np.cumsum(room[np.lexsort((-room, parents))])))
        starts = first[domains]
        return np.searchsorted(totals, totals[starts] + self._need) - starts

    def _cells(self, depth: int, domains: Ints, need: int) -> int:
        cells, starts, stops = 0, domains, domains + 1
        for at in range(depth, self._tree.rack_depth):
            starts, stops = self._tree.children[at][starts], self._tree.children[at][stops]
            width = min(need, self._most[at]) * min(need, self._most[at + 1])
            cells += int((stops - starts).sum()) * width
        return cells

    def _tables(self, depth: int, domains: Ints, need: int) -> Costs:
        """The least cost of each domain hosting 0 to `need` units."""
        room = self._room[depth][domains][:, None]
        shares = np.arange(min(need, int(room.max())) + 1)
        if depth < self._tree.rack_depth:
            table = self._merged(depth, domains, len(shares) - 1)
        else:
            table = room.astype(np.float64)
            if self._clean is not None:
                displaced = np.maximum(0, shares - self._clean[domains][:, None])
                table = table + displaced * self._displacement
        table = table + (self._domain[depth] + self._square[depth] * shares**2)
        table[(shares > room) | (shares * self._unit % self._shape.granule(depth) != 0)] = np.inf
        table[:, 0] = 0
        return table

    def _merged(self, depth: int, domains: Ints, need: int) -> Costs:
        first = self._tree.children[depth]
        starts, sizes = first[domains], first[domains + 1] - first[domains]
        offsets = np.cumsum(sizes) - sizes
        children = np.repeat(starts - offsets, sizes) + np.arange(sizes.sum())
        tables = self._tables(depth + 1, children, need)
        table = _nothing_placed(len(domains), need)
        reach = 1
        for nth in range(int(sizes.max())):
            rows = np.flatnonzero(sizes > nth)
            reach = min(need + 1, reach + tables.shape[1] - 1)
            sums = _sums(table[rows, :reach], tables[offsets[rows] + nth])
            table[rows, :reach] = sums.min(axis=0)
        return table

    def _split(self, depth: int, domain: int, need: int) -> dict[int, int]:
        first = self._tree.children[depth]
        children = np.arange(first[domain], first[domain + 1])
        room = self._room[depth + 1][children]
        largest = _largest(room, need)
        if self._cells(depth, np.array([domain]), need) > _MAX_CELLS:
            step = self._shape.granule(depth + 1) // self._unit
            shares = _evenly(room[largest] // step, need // step)
            return {int(c): s * step for c, s in zip(children[largest], shares, strict=True)}
        # No child can take less than the largest of the others leave over.
        least = need - int(room[largest[:-1]].sum())
        children = children[room >= least]
        tables = self._tables(depth + 1, children, need)
        tables[:, 1:least] = np.inf
        # A child matters only if, for some share, it is among as many best as will be used.
        best = np.argsort(tables[:, least:], axis=0, kind="stable")[: len(largest)]
        useful = np.unique(best[np.isfinite(np.take_along_axis(tables[:, least:], best, axis=0))])
        return self._backtrack(children[useful], tables[useful], need)

    def _backtrack(self, children: Ints, tables: Costs, need: int) -> dict[int, int]:
        rest = [_nothing_placed(1, need)]
        for table in tables[:0:-1]:
            rest.append(_sums(rest[-1], table[None]).min(axis=0))
        shares = {}
        for child, table, others in zip(children.tolist(), tables, reversed(rest), strict=True):
            # Largest share first, so that a tie goes to the earlier path.
            sizes = np.arange(min(need, len(table) - 1), -1, -1)
            if share := int(sizes[(table[sizes] + others[0, need - sizes]).argmin()]):
                shares[child] = share
                need -= share
        return shares
