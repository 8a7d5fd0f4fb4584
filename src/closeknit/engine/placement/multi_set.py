"""Place all of a gang's pod sets together.

Pod sets of different shapes make this bin packing, so the search widens in steps: greedily inside
the tightest domain that might hold them all, then anywhere, then by trying every placement. It
has a budget, and says when the budget ran out.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from closeknit.engine.nodes.ledger import Vector, accumulate
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import Counts, PodSetRequest, capacities

Placed: TypeAlias = dict[str, Counts]
"""Each pod set's nodes, in rank order."""
Choices: TypeAlias = Callable[[NodeSet, PodSetRequest, Placed], Iterator[Counts]]

_DOMAINS_TRIED = 6
_STEPS = 4_000
_NODES_A_STEP = 500
"""A step over a large tree costs more, so there are fewer of them."""


class _OutOfStepsError(Exception):
    pass


def place_gang(node_set: NodeSet, demands: Sequence[PodSetRequest]) -> Placed | None:
    if len(demands) == 1:
        counts = node_set.place(demands[0]) if node_set.fits(demands[0]) else None
        return None if counts is None else {demands[0].name: counts}
    return MultiSetPlacer(node_set, demands).solve() if demands else {}


def gang_fits(node_set: NodeSet, demands: Sequence[PodSetRequest]) -> bool:
    if len(demands) == 1:
        return node_set.fits(demands[0])
    return place_gang(node_set, demands) is not None


class MultiSetPlacer:
    def __init__(self, node_set: NodeSet, demands: Sequence[PodSetRequest]) -> None:
        self._node_set = node_set
        self._demands = list(demands)
        self._by_name = {demand.name: demand for demand in demands}
        self._hardest_first = sorted(demands, key=self._ease)
        if rules := node_set.rules:
            self._hardest_first.sort(key=lambda demand: rules.lateness(demand.name))
        self._steps = _STEPS // (1 + node_set.tree(demands[0]).size // _NODES_A_STEP)
        self.cut_short = False

    def solve(self) -> Placed | None:
        if not self._might_fit(self._node_set):
            return None
        if (merged := self._as_one()) is not None:
            counts = self._node_set.place(merged)
            return None if counts is None else self._dealt(counts)
        try:
            placed = (
                next(filter(None, map(self._greedily, self._scopes())), None)
                or self._search(self._node_set, self._hardest_first, {}, self._each_domain)
                or self._search(self._node_set, self._hardest_first, {}, self._every_placement)
            )
        except _OutOfStepsError:
            self.cut_short = True
            return None
        return None if placed is None else self._in_rank_order(placed)

    def _ease(self, demand: PodSetRequest) -> tuple[int, float]:
        room = int(self._node_set.fit(demand).sum())
        return -demand.shape.required, room / demand.shape.count

    def _spend(self) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise _OutOfStepsError

    def _might_fit(self, node_set: NodeSet) -> bool:
        """Each pod set fits alone, and the nodes that any could use have enough in total."""
        if not all(node_set.fits(demand) for demand in self._demands):
            return False
        ledger = node_set.fit_cache.ledger
        need: Vector = {}
        for demand in self._demands:
            accumulate(need, ledger.vector(demand.pod.requests), demand.shape.count)
        columns = [node_set.tree(d).columns[node_set.fit(d) > 0] for d in self._demands]
        spare = ledger.spare(
            node_set.view, np.array(list(need)), np.unique(np.concatenate(columns))
        )
        totals = np.maximum(spare, 0).sum(axis=1, dtype=np.float64).tolist()
        return all(total >= amount for total, amount in zip(totals, need.values(), strict=True))

    def _as_one(self) -> PodSetRequest | None:
        """Pod sets that differ only in name and count, and need no domain each, are one."""
        first = self._demands[0]
        one = replace(first, shape=replace(first.shape, count=0), name="")
        if (
            self._node_set.rules
            or first.shape.layers
            or any(
                replace(d, shape=replace(d.shape, count=0), name="") != one for d in self._demands
            )
        ):
            return None
        large = sum(demand.shape.count > 1 for demand in self._demands)
        if not first.group and (first.shape.required or (first.shape.preferred and large > 1)):
            return None
        count = sum(demand.shape.count for demand in self._demands)
        return replace(first, shape=replace(first.shape, count=count))

    def _dealt(self, counts: Counts) -> Placed:
        ranks = (position for position, count in counts.items() for _ in range(count))
        placed: Placed = {}
        for demand in self._demands:
            share = placed[demand.name] = {}
            for position in islice(ranks, demand.shape.count):
                share[position] = share.get(position, 0) + 1
        return placed

    def _scopes(self) -> Iterator[NodeSet]:
        """Single domains that might hold the whole gang, tightest first, and then everywhere."""
        node_set, main = self._node_set, max(self._demands, key=lambda demand: demand.shape.count)
        tree = node_set.tree(main)
        if not all(demand.shape.scatter for demand in self._demands):
            room = capacities(tree, node_set.fit(main), main.shape)
            for depth in range(tree.rack_depth, 0, -1):
                domains = np.flatnonzero(room[depth] >= main.shape.count)
                domains = domains[np.argsort(room[depth][domains], kind="stable")]
                # Domains with equal room tend to fail alike, so each size is tried a few times.
                sizes = room[depth][domains]
                domains = domains[np.arange(len(sizes)) - np.searchsorted(sizes, sizes) < 3]
                scopes = (
                    node_set.only(tree.columns[tree.span(depth, d)]) for d in domains.tolist()
                )
                yield from islice(filter(self._might_fit, scopes), _DOMAINS_TRIED)
        yield node_set

    def _greedily(self, node_set: NodeSet) -> Placed | None:
        orders = [self._demands]
        if self._hardest_first != self._demands:
            orders.append(self._hardest_first)
        found = (self._search(node_set, order, {}, self._nearest) for order in orders)
        return min(filter(None, found), key=self._looseness, default=None)

    def _search(
        self, node_set: NodeSet, rest: list[PodSetRequest], placed: Placed, choices: Choices
    ) -> Placed | None:
        if not rest:
            return placed if self._keeps_rules(placed) else None
        demand = rest[0]
        self._spend()
        # One placement of the last pod set is as good as any other, unless rules count it.
        choose = choices if rest[1:] or node_set.rules else self._nearest
        here = node_set.beside([(self._by_name[name], counts) for name, counts in placed.items()])
        bounds = here.rules.bounds(demand, here.view) if here.rules else None
        for counts in choose(self._beside_group(here, demand, placed), demand, placed):
            if bounds and not bounds.allows(here.pods(demand, counts)):
                continue
            with node_set.taking(demand, counts):
                found = self._search(node_set, rest[1:], placed | {demand.name: counts}, choices)
            if found:
                return found
        return None

    def _keeps_rules(self, placed: Placed) -> bool:
        node_set = self._node_set
        if node_set.rules is None:
            return True
        pods = {name: node_set.pods(self._by_name[name], counts) for name, counts in placed.items()}
        return node_set.rules.accepts(self._demands, pods, node_set.view)

    def _beside_group(self, node_set: NodeSet, demand: PodSetRequest, placed: Placed) -> NodeSet:
        for name, counts in placed.items():
            if demand.group and self._by_name[name].group == demand.group:
                return self._around(node_set, demand, demand.shape.required, next(iter(counts)))
        return node_set

    def _around(
        self, node_set: NodeSet, demand: PodSetRequest, depth: int, position: int
    ) -> NodeSet:
        tree = node_set.tree(demand)
        return node_set.only(tree.columns[tree.span(depth, int(tree.owners[depth][position]))])

    def _nearest(
        self, node_set: NodeSet, demand: PodSetRequest, placed: Placed
    ) -> Iterator[Counts]:
        """Its best placement, in domains that the gang already uses where that is as tight."""
        best = node_set.place(demand)
        if best is None:
            return
        tree = node_set.tree(demand)
        used = [p for name, c in placed.items() if self._shares_tree(name, demand) for p in c]
        for depth in range(tree.rack_depth if used and not demand.shape.scatter else 0, 0, -1):
            inside = np.isin(tree.owners[depth], tree.domains(depth, used))
            near = node_set.only(tree.columns[inside]).place(demand)
            if near and tree.spread(list(near)) <= tree.spread(list(best)):
                best = near
                break
        yield best

    def _shares_tree(self, name: str, demand: PodSetRequest) -> bool:
        return self._by_name[name].pod.levels == demand.pod.levels

    def _each_domain(self, node_set: NodeSet, demand: PodSetRequest, _: Placed) -> Iterator[Counts]:
        """Its best placement in each domain that could hold it, best first."""
        tree = node_set.tree(demand)
        depth = demand.shape.required or tree.rack_depth
        while (counts := node_set.place(demand)) is not None:
            yield counts
            self._spend()
            domain = int(tree.owners[depth][next(iter(counts))])
            node_set = node_set.without(tree.columns[tree.span(depth, domain)])

    def _every_placement(
        self, node_set: NodeSet, demand: PodSetRequest, _: Placed
    ) -> Iterator[Counts]:
        tree, shape = node_set.tree(demand), demand.shape
        room = [level.tolist() for level in capacities(tree, node_set.fit(demand), shape)]

        def ways(depth: int, domains: list[int], need: int) -> Iterator[Counts]:
            # An explicit stack, as a domain may have more children than Python has frames.
            after = np.cumsum([0, *(room[depth][d] for d in domains[::-1])])[::-1].tolist()
            stack: list[tuple[int, int, Counts]] = [(0, need, {})]
            while stack:
                index, left, counts = stack.pop()
                if not left:
                    yield counts
                    continue
                self._spend()
                least, most = (
                    max(0, left - after[index + 1]),
                    min(left, room[depth][domains[index]]),
                )
                for share in range(least, most + 1, shape.granule(depth)):
                    for inner in inside(depth, domains[index], share):
                        stack.append((index + 1, left - share, counts | inner))

        def inside(depth: int, domain: int, need: int) -> Iterator[Counts]:
            if not need or depth == tree.node_depth:
                return iter([{domain: need} if need else {}])
            children = tree.within(depth + 1, tree.span(depth, domain))
            return ways(depth + 1, [c for c in children if room[depth + 1][c]], need)

        for domain, size in enumerate(room[shape.required]):
            if size >= shape.count:
                yield from inside(shape.required, domain, shape.count)

    def _looseness(self, placed: Placed) -> tuple[tuple[int, ...], int]:
        """The domains that the gang uses, and then how often neighbouring ranks change rack."""
        first = self._demands[0]
        tree = self._node_set.tree(first)
        ordered = self._in_rank_order(placed)
        ranks = [p for name, c in ordered.items() if self._shares_tree(name, first) for p in c]
        racks = tree.owners[tree.rack_depth][ranks].tolist()
        return tree.spread(ranks), sum(a != b for a, b in pairwise(racks))

    def _in_rank_order(self, placed: Placed) -> Placed:
        """Start each pod set in the domain where the one before it ended."""
        ordered = {self._demands[0].name: placed[self._demands[0].name]}
        for before, demand in pairwise(self._demands):
            counts = placed[demand.name]
            if self._shares_tree(before.name, demand):
                last = next(reversed(ordered[before.name]))
                owners = self._node_set.tree(demand).owners
                keyed = sorted(([o[p] != o[last] for o in owners], p) for p in counts)
                counts = {position: counts[position] for _, position in keyed}
            ordered[demand.name] = counts
        return ordered
