"""First guesses at which gangs to evict from each domain, for the victim search to refine.

Each pod slot of a node is priced by the gangs that must leave to free it. Slots are merged up the
tree, cheapest first, and bundled into whole slices at each slice level.
"""

from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from itertools import compress
from typing import NamedTuple

import numpy as np

from closeknit.engine.nodes.ledger import GPUS, Ints
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest, capacities


class VictimSeed(NamedTuple):
    """Room for some pods, with the victims that would free it and its price."""

    price: int
    """For each pod."""
    victims: tuple[int, ...]
    pods: int


class VictimSeeder:
    """Guesses a cheap set of victims for each domain that could take a pod set.

    Build it with all candidates removed from the ledger, and query it after they are restored.
    """

    def __init__(
        self, node_set: NodeSet, request: PodSetRequest, prices: Mapping[AdmittedGang, int]
    ) -> None:
        self._node_set, self._request = node_set, request
        self._tree = tree = node_set.tree(request)
        self._gangs = list(prices)
        self._prices = list(prices.values())
        self._most = node_set.fit(request).tolist()
        self._room = capacities(tree, node_set.fit(request), request.shape)
        self._vector = node_set.fit_cache.ledger.vector(request.pod.requests)
        self._occupants: dict[int, list[int]] = {}
        for index, victim in enumerate(self._gangs):
            for column in victim.load:
                if column in tree.positions:
                    self._occupants.setdefault(tree.positions[column], []).append(index)
        self._spare: Ints = np.zeros(0, np.int64)
        self._whole: dict[int, tuple[int, ...]] = {}
        """The nodes that give one slot once all their gangs have left, with those gangs."""
        self._shares: list[int] = []

    def guesses(self) -> Iterator[list[AdmittedGang]]:
        """A set for each domain that could hold the pod set, at its required and preferred levels.

        A gang that frees many slots may be cheap or costly, depending on how many of them are
        used, so it is priced both ways: shared among the slots, and whole for each.
        """
        shape, tree, gpus = self._request.shape, self._tree, self._vector.get(GPUS)
        ledger, rows = self._node_set.fit_cache.ledger, np.array(list(self._vector))
        self._spare = ledger.spare(self._node_set.view, rows, tree.columns)
        self._whole = self._whole_nodes()
        slots = (victim.gpus // gpus if gpus else len(victim.load) for victim in self._gangs)
        shared = [
            p // max(1, min(shape.count, n)) for p, n in zip(self._prices, slots, strict=True)
        ]
        for shares in [shared] if shared == self._prices else [shared, self._prices]:
            self._shares = shares
            for depth in sorted({shape.required, max(shape.required, shape.preferred)})[::-1]:
                layers = tuple(layer for layer in shape.layers if layer[0] >= depth)
                # The search adds whoever must go for a short last slice.
                need = shape.count - (shape.count % layers[0][1] if layers else 0)
                for domain in np.flatnonzero(self._room[depth] >= shape.count).tolist():
                    seeds = self._seeds(tree.span(depth, domain), layers)
                    victims = next(self._bundles(seeds, need)).victims if need else ()
                    yield [self._gangs[index] for index in victims]

    def _seeds(self, span: slice, layers: tuple[tuple[int, int], ...]) -> Iterator[VictimSeed]:
        if not layers:
            share, whole, others = self._shares.__getitem__, [], []
            for node in compress(range(span.start, span.stop), self._most[span]):
                if (gangs := self._whole.get(node)) is not None:
                    whole.append((sum(map(share, gangs)), gangs, 1))
                else:
                    others.append(self._node_seeds(node))
            seeds = map(VictimSeed._make, sorted(whole))
            return merge(seeds, *others) if others else seeds
        (depth, size), tree = layers[0], self._tree
        spans = (tree.span(depth, at) for at in tree.within(depth, span) if self._room[depth][at])
        return merge(*(self._bundles(self._seeds(each, layers[1:]), size) for each in spans))

    def _bundles(self, seeds: Iterable[VictimSeed], size: int) -> Iterator[VictimSeed]:
        taken: set[int] = set()
        victims: list[int] = []
        pods = shares = 0
        for seed in seeds:
            victims += (index for index in seed.victims if index not in taken)
            taken.update(seed.victims)
            pods += seed.pods
            shares += seed.price * seed.pods
            if pods >= size:
                whole = pods // size * size
                full = sum(self._prices[index] for index in victims)
                price = full // whole if self._shares is self._prices else shares // pods
                yield VictimSeed(price, tuple(victims), whole)
                victims, pods, shares = [], pods - whole, price * (pods - whole)

    def _node_seeds(self, node: int) -> Iterator[VictimSeed]:
        """A node's free slots, and then each further slot for the cheapest gangs that give it."""
        rows, amounts = list(self._vector), list(self._vector.values())
        spare, column = self._spare[:, node].tolist(), int(self._tree.columns[node])
        occupants = self._occupants.get(node, [])
        frees = {
            index: [self._gangs[index].load[column].get(row, 0) for row in rows]
            for index in occupants
        }
        offered = price = 0
        victims: list[int] = []
        while offered < self._most[node]:
            fit = min(self._most[node], *map(int.__floordiv__, spare, amounts))
            if fit > offered:
                yield VictimSeed(price, tuple(victims), fit - offered)
                offered, price, victims = fit, 0, []
                continue
            index = next(iter(frees))
            if len(frees) > 1:
                lacking = [a * (offered + 1) - s for a, s in zip(amounts, spare, strict=True)]
                index = self._best_value(frees, lacking)
            spare = list(map(int.__add__, spare, frees.pop(index)))
            victims.append(index)
            price += self._shares[index]

    def _whole_nodes(self) -> dict[int, tuple[int, ...]]:
        """The nodes on which a pod needs the GPUs of every gang, as a whole-node pod does."""
        if GPUS not in self._vector:
            return {}
        need, columns = self._vector[GPUS], self._tree.columns.tolist()
        have, gangs, found = self._spare[list(self._vector).index(GPUS)].tolist(), self._gangs, {}
        for node, occupants in self._occupants.items():
            if self._most[node] != 1:
                continue
            but_one = have[node]
            if len(occupants) > 1:
                gpus = [gangs[index].load[columns[node]].get(GPUS, 0) for index in occupants]
                but_one += sum(gpus) - min(gpus)
            if but_one < need:
                found[node] = tuple(occupants)
        return found

    def _best_value(self, frees: dict[int, list[int]], lacking: list[int]) -> int:
        def unit_price(index: int) -> tuple[bool, int]:
            pairs = zip(frees[index], lacking, strict=True)
            help_given = sum(min(freed, lack) * 1000 // lack for freed, lack in pairs if lack > 0)
            return not help_given, self._shares[index] * 1000 // (help_given or 1)

        return min(frees, key=unit_price)
