"""Place all of a gang's pod sets together.

Pod sets of different shapes make this bin packing, so the search widens in steps: greedily inside
the tightest domain that might hold them all, then anywhere, then by trying every placement. It
has a budget, and says when the budget ran out.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from math import inf
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from closeknit.engine.nodes.ledger import Vector, accumulate
from closeknit.engine.placement.constrained import SEARCH_WORK
from closeknit.engine.placement.keep_apart import keep_apart
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import Counts, PodSetRequest, capacities

Placed: TypeAlias = dict[str, Counts]
"""Each pod set's nodes, in rank order."""
Candidates: TypeAlias = Callable[[NodeSet, PodSetRequest, Placed], Iterator[Counts]]

_DOMAINS_TRIED = 6
_STEPS = 4_000
_NODES_A_STEP = 500
"""A step over a large tree costs more, so there are fewer of them."""


class _OutOfStepsError(Exception):
    pass


def place_gang(node_set: NodeSet, requests: Sequence[PodSetRequest]) -> Placed | None:
    placed = _tightest(node_set, requests)
    if placed and node_set.aversion:
        return keep_apart(node_set, requests, placed, lambda nodes: _tightest(nodes, requests))
    return placed


def _tightest(node_set: NodeSet, requests: Sequence[PodSetRequest]) -> Placed | None:
    if len(requests) == 1:
        counts = node_set.place(requests[0]) if node_set.fits(requests[0]) else None
        return None if counts is None else {requests[0].name: counts}
    return MultiSetPlacer(node_set, requests).solve() if requests else {}


def gang_fits(node_set: NodeSet, requests: Sequence[PodSetRequest]) -> bool:
    if len(requests) == 1:
        return node_set.fits(requests[0])
    return not requests or MultiSetPlacer(node_set, requests).fits()


class MultiSetPlacer:
    """Searches for a placement of several pod sets at once, within a budget of steps."""

    def __init__(self, node_set: NodeSet, requests: Sequence[PodSetRequest]) -> None:
        self._node_set = node_set
        self._requests = list(requests)
        self._by_name = {request.name: request for request in requests}
        self._hardest_first = sorted(requests, key=self._ease)
        if rules := node_set.rules:
            self._hardest_first.sort(key=lambda request: rules.placement_order(request.name))
        self._steps = _STEPS // (1 + node_set.tree(requests[0]).size // _NODES_A_STEP)
        self._work, self._ends_at = node_set.fit_cache.ledger.work, inf
        self._any_will_do = self.cut_short = False

    def solve(self) -> Placed | None:
        if not self._might_fit(self._node_set):
            return None
        if (merged := self._as_one()) is not None:
            counts = self._node_set.place(merged)
            return None if counts is None else self._divided(counts)
        placed = self._find()
        return None if placed is None else self._in_rank_order(placed)

    def fits(self) -> bool:
        """Whether `solve` would find a placement. It takes the first, where that compares them."""
        if not self._might_fit(self._node_set):
            return False
        if (merged := self._as_one()) is not None:
            return self._node_set.fits(merged)
        self._any_will_do = True
        return self._find() is not None

    def _find(self) -> Placed | None:
        try:
            placed = next(filter(None, map(self._greedily, self._scopes())), None)
            self._ends_at = self._work.spent + SEARCH_WORK
            # This search may end by its work, so `fits` must do the same work here as `solve`.
            self._any_will_do = False
            for wider in (self._each_domain, self._every_placement):
                placed = placed or self._search(self._node_set, self._hardest_first, {}, wider)
        except _OutOfStepsError:
            self.cut_short = True
            placed = None
        if placed is None and self.cut_short:
            self._work.abandoned += 1
        return placed

    def _ease(self, request: PodSetRequest) -> tuple[int, float]:
        room = int(self._node_set.fit(request).sum())
        return -request.shape.required, room / request.shape.count

    def _spend(self) -> None:
        self._steps -= 1
        if self._steps < 0 or self._work.spent > self._ends_at:
            raise _OutOfStepsError

    def _might_fit(self, node_set: NodeSet) -> bool:
        """Each pod set fits alone, and the nodes that any could use have enough in total."""
        if not all(node_set.fits(request) for request in self._requests):
            return False
        ledger = node_set.fit_cache.ledger
        need: Vector = {}
        for request in self._requests:
            accumulate(need, ledger.vector(request.pod.requests), request.shape.count)
        columns = [node_set.tree(r).columns[node_set.fit(r) > 0] for r in self._requests]
        usable = np.unique(np.concatenate(columns))
        spare = ledger.spare(node_set.view, np.array(list(need)), usable)
        totals = np.maximum(spare, 0).sum(axis=1, dtype=np.float64).tolist()
        return all(total >= amount for total, amount in zip(totals, need.values(), strict=True))

    def _as_one(self) -> PodSetRequest | None:
        """Pod sets that differ only in name and count, and need no domain each, are one."""
        first = self._requests[0]
        alike = {replace(r, shape=replace(r.shape, count=0), name="") for r in self._requests}
        if self._node_set.rules or first.shape.layers or len(alike) > 1:
            return None
        caps = self._node_set.caps
        if caps and not all(
            r.name in caps and np.array_equal(caps[first.name], caps[r.name])
            for r in self._requests
        ):
            return None
        large = sum(request.shape.count > 1 for request in self._requests)
        if not first.group and (first.shape.required or (first.shape.preferred and large > 1)):
            return None
        count = sum(request.shape.count for request in self._requests)
        return replace(first, shape=replace(first.shape, count=count))

    def _divided(self, counts: Counts) -> Placed:
        ranks = (position for position, count in counts.items() for _ in range(count))
        return {r.name: dict(Counter(islice(ranks, r.shape.count))) for r in self._requests}

    def _scopes(self) -> Iterator[NodeSet]:
        """Single domains that might hold the whole gang, tightest first, and then everywhere."""
        node_set, main = (
            self._node_set,
            max(self._requests, key=lambda request: request.shape.count),
        )
        tree = node_set.tree(main)
        if not all(request.shape.scatter for request in self._requests):
            room = capacities(tree, node_set.fit(main), main.shape)
            for depth in range(tree.rack_depth, 0, -1):
                domains = np.flatnonzero(room[depth] >= main.shape.count)
                domains = domains[np.argsort(room[depth][domains], kind="stable")]
                # Domains with equal room tend to fail alike, so each size is tried a few times.
                sizes = room[depth][domains]
                domains = domains[np.arange(len(sizes)) - np.searchsorted(sizes, sizes) < 3]
                scopes = (node_set.only(tree.columns_of(depth, at)) for at in domains.tolist())
                yield from islice(filter(self._might_fit, scopes), _DOMAINS_TRIED)
        yield node_set

    def _greedily(self, node_set: NodeSet) -> Placed | None:
        orders = [self._requests]
        if self._hardest_first != self._requests:
            orders.append(self._hardest_first)
        found: list[Placed] = []
        for order in orders:
            if found and (self._any_will_do or self._steps < len(order)):
                break
            found += filter(None, [self._search(node_set, order, {}, self._nearest)])
        return min(found, key=self._looseness) if len(found) > 1 else next(iter(found), None)

    def _search(
        self, node_set: NodeSet, rest: list[PodSetRequest], placed: Placed, candidates: Candidates
    ) -> Placed | None:
        if not rest:
            return placed if self._keeps_rules(placed) else None
        request = rest[0]
        self._spend()
        if self._any_will_do and not (rest[1:] or node_set.rules):
            fits = self._beside_group(node_set, request, placed).fits(request)
            return placed | {request.name: {}} if fits else None
        self._work.spend(100 + 8 * request.shape.count)
        # One placement of the last pod set is as good as any other, unless rules count it.
        choose = candidates if rest[1:] or node_set.rules else self._nearest
        here = node_set.beside([(self._by_name[name], counts) for name, counts in placed.items()])
        bounds = here.rules.bounds(request, here.view) if here.rules else None
        for counts in choose(self._beside_group(here, request, placed), request, placed):
            if bounds and not bounds.allows(here.pods(request, counts)):
                continue
            with node_set.taking(request, counts):
                found = self._search(
                    node_set, rest[1:], placed | {request.name: counts}, candidates
                )
            if found:
                return found
        return None

    def _keeps_rules(self, placed: Placed) -> bool:
        node_set = self._node_set
        if node_set.rules is None:
            return True
        pods = {name: node_set.pods(self._by_name[name], counts) for name, counts in placed.items()}
        return node_set.rules.accepts(self._requests, pods, node_set.view)

    def _beside_group(self, node_set: NodeSet, request: PodSetRequest, placed: Placed) -> NodeSet:
        for name, counts in placed.items():
            if request.group and self._by_name[name].group == request.group:
                return node_set.around(request, request.shape.required, next(iter(counts)))
        return node_set

    def _nearest(
        self, node_set: NodeSet, request: PodSetRequest, placed: Placed
    ) -> Iterator[Counts]:
        """Its best placement, in domains that the gang already uses where that is as tight."""
        best = node_set.place(request)
        if best is None:
            return
        tree = node_set.tree(request)
        used = [p for name, c in placed.items() if self._shares_tree(name, request) for p in c]
        for depth in range(tree.rack_depth if used and not request.shape.scatter else 0, 0, -1):
            inside = np.isin(tree.owners[depth], tree.domains(depth, used))
            near = node_set.only(tree.columns[inside]).place(request)
            if near and tree.spread(list(near)) <= tree.spread(list(best)):
                best = near
                break
        yield best

    def _shares_tree(self, name: str, request: PodSetRequest) -> bool:
        return self._by_name[name].pod.levels == request.pod.levels

    def _each_domain(
        self, node_set: NodeSet, request: PodSetRequest, _: Placed
    ) -> Iterator[Counts]:
        """Its best placement in each domain that could hold it, best first."""
        tree = node_set.tree(request)
        depth = request.shape.required or tree.rack_depth
        while (counts := node_set.place(request)) is not None:
            yield counts
            self._spend()
            domain = int(tree.owners[depth][next(iter(counts))])
            node_set = node_set.without(tree.columns_of(depth, domain))

    def _every_placement(
        self, node_set: NodeSet, request: PodSetRequest, _: Placed
    ) -> Iterator[Counts]:
        tree, shape = node_set.tree(request), request.shape
        if shape.short_slice:
            self.cut_short = True
            yield from self._each_domain(node_set, request, {})
            return
        room = [level.tolist() for level in capacities(tree, node_set.fit(request), shape)]

        def ways(depth: int, domains: list[int], need: int) -> Iterator[Counts]:
            # An explicit stack, as a domain may have more children than Python has frames.
            after = np.cumsum([0, *(room[depth][at] for at in domains[::-1])])[::-1].tolist()
            stack: list[tuple[int, int, Counts]] = [(0, need, {})]
            while stack:
                index, left, counts = stack.pop()
                if not left:
                    yield counts
                    continue
                self._spend()
                least = max(0, left - after[index + 1])
                most = min(left, room[depth][domains[index]])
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
        first = self._requests[0]
        tree = self._node_set.tree(first)
        ordered = self._in_rank_order(placed)
        ranks = [p for name, c in ordered.items() if self._shares_tree(name, first) for p in c]
        racks = tree.owners[tree.rack_depth][ranks].tolist()
        return tree.spread(ranks), sum(a != b for a, b in pairwise(racks))

    def _in_rank_order(self, placed: Placed) -> Placed:
        """Start each pod set in the domain where the one before it ended."""
        ordered = {self._requests[0].name: placed[self._requests[0].name]}
        for before, request in pairwise(self._requests):
            counts = placed[request.name]
            if self._shares_tree(before.name, request):
                last = next(reversed(ordered[before.name]))
                owners = self._node_set.tree(request).owners
                keyed = sorted(([o[p] != o[last] for o in owners], p) for p in counts)
                counts = {position: counts[position] for _, position in keyed}
            ordered[request.name] = counts
        return ordered
