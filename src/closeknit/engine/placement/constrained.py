"""Place one pod set whose rules bear on whole domains, not just on single nodes.

The packer's answer is used where it happens to keep the rules. Otherwise pods are placed greedily,
first where a spread needs them and then compactly. That misses nothing where the labels nest and
there are no slices; other cases go on to a search with a budget.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from closeknit.engine.nodes.ledger import Ints
from closeknit.engine.nodes.work import SECOND, WorkMeter
from closeknit.engine.placement.domain_limits import ANY, Bounds, Limit, Tally
from closeknit.engine.placement.request import Counts, Shape, capacities
from closeknit.engine.placement.single_set import PlacementInput, narrowed
from closeknit.engine.placement.weighted import pack

_GROUPS_COMPARED = 6
_FLOORS_TRIED = 16
_STEPS = 3_000
SEARCH_WORK = SECOND // 4
"""The most work for a search for a placement, once the quick ways have failed."""


class ConstrainedPlacer:
    """Places one pod set within the limits that its affinity and spread set on domains."""

    def __init__(
        self,
        inputs: PlacementInput,
        shape: Shape,
        bounds: Bounds,
        binds: Callable[[Ints], bool],
        work: WorkMeter,
    ) -> None:
        """`binds` is a last test of the pods on each column."""
        self._inputs, self._tree, self._shape, self._binds = inputs, inputs.tree, shape, binds
        self._bounds, self._work = bounds, work
        self._steps = _STEPS
        self._pass_cost = 500 + inputs.tree.size // 2
        """The work of one pass over the nodes."""
        self._doubtful = bool(shape.layers)

    def best(self) -> Counts | None:
        """The best placement. A soft spread gets the least skew that works, found by doubling."""
        bounds, found, stretch = self._bounds, self.any(_GROUPS_COMPARED), 1
        while found and bounds.soft_spreads and stretch < self._shape.count:
            soft_spreads = [
                replace(tally, skew=tally.skew * stretch) for tally in bounds.soft_spreads
            ]
            caps = bounds.caps * np.logical_and.reduce([tally.ids >= 0 for tally in soft_spreads])
            firm = Bounds(caps, bounds.apart, bounds.together, bounds.spreads + soft_spreads)
            placer = ConstrainedPlacer(self._inputs, self._shape, firm, self._binds, self._work)
            if granted := placer.any(_GROUPS_COMPARED):
                return granted
            stretch *= 2
        return found

    def any(self, compared: int = 1) -> Counts | None:
        if not self._tree.size:
            return None
        found = islice(filter(None, map(self._within, self._groups())), compared)
        return min(found, key=lambda counts: self._tree.spread(list(counts)), default=None)

    def _groups(self) -> Iterator[Ints]:
        """The room in each set of nodes that agree in the labels that must, smallest first."""
        columns = self._tree.columns
        fit = np.minimum(self._inputs.fit, self._bounds.caps[columns])
        if not self._bounds.together:
            yield fit
            return
        labels = np.stack(self._bounds.together)[:, columns]
        groups = np.unique(labels, axis=1, return_inverse=True)[1].ravel()
        room = np.bincount(groups, fit)
        for group in np.argsort(room, kind="stable").tolist():
            if room[group] >= self._shape.count:
                yield fit * (groups == group)

    def _within(self, fit: Ints) -> Counts | None:
        self._work.spend(self._pass_cost)
        if not all(self._floors(tally, fit) for tally in self._bounds.spreads):
            return None
        packed = pack(narrowed(self._inputs, fit), self._shape)
        if packed is None or self._valid(packed):
            return packed
        ends_at = self._work.spent + SEARCH_WORK
        for way in (self._greedily, self._exhaustively):
            for scope in self._scopes(fit):
                for limits in self._limits(scope):
                    self._work.spend(self._pass_cost)
                    results = way(
                        _Allocation(scope, limits, self._tree.columns), self._in_order(scope)
                    )
                    if counts := next(filter(self._valid, results), None):
                        return dict(sorted(counts.items()))
                    is_over = self._steps <= 0 or self._work.spent > ends_at
                    if way == self._exhaustively and is_over:
                        self._work.abandoned += 1
                        return None
            if not self._doubtful:
                break
        return None

    def _by_column(self, values: Ints) -> Ints:
        spread = np.zeros(len(self._bounds.caps), np.int64)
        spread[self._tree.columns] = values
        return spread

    def _floors(self, tally: Tally, fit: Ints) -> range:
        return tally.floors(self._by_column(fit), self._shape.count)

    def _valid(self, counts: Counts) -> bool:
        pods = np.zeros(self._tree.size, np.int64)
        pods[list(counts)] = list(counts.values())
        if capacities(self._tree, pods, self._shape)[0][0] < self._shape.count:
            return False
        pods = self._by_column(pods)
        if not self._bounds.allows(pods):
            return False
        binds = self._binds(pods)
        self._doubtful |= not binds
        return binds

    def _scopes(self, fit: Ints) -> Iterator[Ints]:
        """The room in each domain that might hold them all, tightest first."""
        tree, shape = self._tree, self._shape
        room = capacities(tree, fit, shape)
        tightest = shape.required if shape.scatter else max(tree.rack_depth, shape.required)
        for depth in range(tightest, shape.required - 1, -1):
            most = np.minimum(room[depth], self._ceilings(depth, fit))
            domains = np.flatnonzero(most >= shape.count)
            for domain in domains[np.argsort(room[depth][domains], kind="stable")].tolist():
                yield fit * (tree.owners[depth] == domain)

    def _ceilings(self, depth: int, fit: Ints) -> Ints:
        """The most that the rules could allow each domain, which rules out most at little cost."""
        tree, bounds = self._tree, self._bounds
        ceilings = np.full(len(tree.bounds[depth]) - 1, ANY)
        limits = [(ids, _one_each(ids), 0) for ids in bounds.apart]
        for tally in bounds.spreads:
            floor = tally.floor(tally.counts)
            emptiest = int(np.count_nonzero(tally.eligible & (tally.counts == floor)))
            limits.append((tally.ids, tally.limit(floor).most, emptiest))
        for ids, most, emptiest in limits:
            keys = tree.owners[depth] * len(most) + ids[tree.columns] % len(most)
            pairs, members = np.unique(keys, return_inverse=True)
            domains, values = np.divmod(pairs, len(most))
            allowed = np.bincount(domains, np.minimum(np.bincount(members, fit), most[values]))
            # A domain that may reach all of a spread's emptiest can raise its floor.
            allowed[(np.bincount(domains) >= emptiest) & (emptiest > 0)] = ANY
            ceilings = np.minimum(ceilings, allowed.astype(np.int64))
        return ceilings

    def _in_order(self, fit: Ints) -> list[int]:
        inputs, tree = self._inputs, self._tree
        keys = [inputs.free_gpus, inputs.whole]
        if inputs.clean is not None:
            keys.append(inputs.clean == 0)
        if not self._shape.scatter:
            for depth in range(tree.rack_depth, 0, -1):
                keys += [tree.owners[depth], -tree.total(depth, fit)[tree.owners[depth]]]
        order = np.lexsort(keys)
        nodes: list[int] = order[fit[order] > 0].tolist()
        return nodes

    def _limits(self, fit: Ints) -> Iterator[list[Limit]]:
        """Each choice of the spreads' floors. The finest label comes first."""
        spreads = self._bounds.spreads
        apart = [Limit(ids, 0 * _one_each(ids), _one_each(ids)) for ids in self._bounds.apart]
        # The highest floor allows the most, so with several spreads it is the likeliest.
        floors = [self._floors(tally, fit)[:: 1 if len(spreads) == 1 else -1] for tally in spreads]
        for tried, chosen in enumerate(product(*floors)):
            if tried == _FLOORS_TRIED:
                self._work.abandoned += 1
                return
            limits = apart + [t.limit(floor) for t, floor in zip(spreads, chosen, strict=True)]
            limits.sort(key=lambda limit: -len(limit.most))
            self._doubtful |= not all(_nests(a.ids, b.ids) for a, b in combinations(limits, 2))
            yield limits

    def _greedily(self, allocation: "_Allocation", nodes: list[int]) -> Iterator[Counts]:
        if self._allocate(allocation, nodes, self._shape.count, self._shape.layers):
            yield allocation.counts()

    def _allocate(
        self,
        allocation: "_Allocation",
        nodes: list[int],
        need: int,
        layers: Sequence[tuple[int, int]],
    ) -> bool:
        if not layers:
            return allocation.fill(nodes, need)
        owners, size = self._tree.owners[layers[0][0]], layers[0][1]
        homes: dict[int, list[int]] = {}
        for node in nodes:
            homes.setdefault(int(owners[node]), []).append(node)
        while need and homes:
            home = max(homes, key=lambda domain: any(map(allocation.is_wanted, homes[domain])))
            mark = len(allocation.log)
            if self._allocate(allocation, homes[home], min(size, need), layers[1:]):
                need -= min(size, need)
            else:
                allocation.undo(mark)
                del homes[home]
        return not need

    def _exhaustively(self, allocation: "_Allocation", nodes: list[int]) -> Iterator[Counts]:
        rest = np.cumsum([allocation.room(node) for node in nodes[::-1]])[::-1].tolist()
        # An explicit stack of: the next node, the pods left, and the step that led there.
        stack = [(0, self._shape.count, 0, 0)]
        while stack and self._steps > 0:
            self._steps -= 1
            self._work.spend(15)
            index, left, mark, taken = stack.pop()
            allocation.undo(mark)
            if taken:
                allocation.take(nodes[index - 1], taken)
            if not left:
                yield allocation.counts()
            elif index < len(nodes) and rest[index] >= left >= allocation.owed():
                shares = range(min(left, allocation.room(nodes[index])) + 1)
                stack += [(index + 1, left - n, len(allocation.log), n) for n in shares]


def _one_each(ids: Ints) -> Ints:
    return np.append(np.ones(ids.max() + 1, np.int64), ANY)


def _nests(fine: Ints, coarse: Ints) -> bool:
    parents = np.zeros(fine.max() + 2, np.int64)
    parents[fine] = coarse
    return bool((parents[fine] == coarse).all())


class _Allocation:
    """A placement under construction, with what each limit still needs and allows."""

    def __init__(self, fit: Ints, limits: list[Limit], columns: Ints) -> None:
        self._fit: list[int] = fit.tolist()
        self._limits: list[tuple[list[int], list[int], list[int]]] = [
            (each.ids[columns].tolist(), each.least.tolist(), each.most.tolist()) for each in limits
        ]
        self.log: list[tuple[int, int]] = []

    def room(self, node: int) -> int:
        return min([self._fit[node], *(most[ids[node]] for ids, _, most in self._limits)])

    def is_wanted(self, node: int) -> bool:
        return any(least[ids[node]] > 0 for ids, least, _ in self._limits) and self.room(node) > 0

    def owed(self) -> int:
        return max((sum(n for n in least if n > 0) for _, least, _ in self._limits), default=0)

    def fill(self, nodes: list[int], need: int) -> bool:
        for ids, least, _ in self._limits:
            for node in nodes:
                if need and least[ids[node]] > 0:
                    need -= self.take(node, min(need, least[ids[node]], self.room(node)))
        for node in nodes:
            if need:
                need -= self.take(node, min(need, self.room(node)))
        return not need

    def take(self, node: int, pods: int) -> int:
        if pods:
            self.log.append((node, pods))
            self._shift(node, -pods)
        return pods

    def undo(self, mark: int) -> None:
        while len(self.log) > mark:
            self._shift(*self.log.pop())

    def _shift(self, node: int, pods: int) -> None:
        self._fit[node] += pods
        for ids, least, most in self._limits:
            least[ids[node]] += pods
            most[ids[node]] += pods

    def counts(self) -> Counts:
        return Counter(node for node, pods in self.log for _ in range(pods))
