"""Choose the racks whose domains weigh least in sum, for a pod set that prices each level."""

from dataclasses import replace

import numpy as np

from closeknit.engine.ledger import Ints, Mask
from closeknit.engine.place import Site, place
from closeknit.engine.shape import Counts, Shape, capacities
from closeknit.engine.split import Costs
from closeknit.engine.tree import Tree


def pack(site: Site, shape: Shape) -> Counts | None:
    if shape.weights and (chosen := _lightest(site.tree, site.fit, shape)) is not None:
        site = narrowed(site, site.fit * chosen)
    return place(site, shape)


def narrowed(site: Site, fit: Ints) -> Site:
    return replace(site, fit=fit, clean=None if site.clean is None else np.minimum(site.clean, fit))


def _lightest(tree: Tree, fit: Ints, shape: Shape) -> Mask | None:
    """The nodes of those racks. None where one rack is enough, or nothing is."""
    if not tree.size or shape.layers or shape.required >= tree.rack_depth:
        return None
    room = capacities(tree, fit, shape)
    if room[tree.rack_depth].max() >= shape.count or room[shape.required].max() < shape.count:
        return None
    scales = _Scales(tree, room, shape)
    tops = np.flatnonzero(room[shape.required] >= shape.count).tolist()
    top = min(tops, key=lambda domain: scales.costs(shape.required, domain)[shape.count])
    racks = scales.racks(shape.required, top, shape.count)
    return np.isin(tree.owners[tree.rack_depth], racks)


class _Scales:
    """A knapsack over the tree. Among equal weights, the racks with the least room win."""

    def __init__(self, tree: Tree, room: list[Ints], shape: Shape) -> None:
        self._tree, self._room, self._need = tree, room, shape.count
        unit = float(room[0][0] + 1)
        self._weights = [0.0, *(weight * unit for weight in shape.weights)]
        self._steps: dict[tuple[int, int], list[tuple[int, Costs, Costs]]] = {}

    def costs(self, depth: int, domain: int) -> Costs:
        """The least weight with which the domain holds each number of pods or more."""
        tree, room = self._tree, int(self._room[depth][domain])
        if depth == tree.rack_depth:
            table = np.full(min(room, self._need) + 1, float(room))
        else:
            table = np.zeros(1)
            steps = self._steps[depth, domain] = []
            for child in tree.within(depth + 1, tree.span(depth, domain)):
                costs = self.costs(depth + 1, child)
                steps.append((child, costs, table))
                table = self._merged(table, costs)
        total: Costs = table + self._weights[depth]
        total[0] = 0
        return total

    def _merged(self, table: Costs, costs: Costs) -> Costs:
        merged = np.full(len(table) + len(costs) - 1, np.inf)
        for pods, cost in enumerate(costs.tolist()):
            part = merged[pods : pods + len(table)]
            np.minimum(part, table + cost, out=part)
        return merged[: self._need + 1]

    def racks(self, depth: int, domain: int, need: int) -> list[int]:
        if depth == self._tree.rack_depth:
            return [domain]
        found = []
        for child, costs, before in reversed(self._steps[depth, domain]):
            shares = np.arange(max(0, need - len(before) + 1), min(need, len(costs) - 1) + 1)
            if share := int(shares[(costs[shares] + before[need - shares]).argmin()]):
                found += self.racks(depth + 1, child, share)
                need -= share
        return found
