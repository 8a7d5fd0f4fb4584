"""Placement for a pod set that gives each level a weight: the lightest set of domains wins."""

import numpy as np

from closeknit.engine.nodes.ledger import Ints, Mask
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.placement.multi_rack import Costs
from closeknit.engine.placement.request import Counts, Shape, capacities
from closeknit.engine.placement.short_slice import place_with_short_slice
from closeknit.engine.placement.single_set import PlacementInput, narrowed


def pack(inputs: PlacementInput, shape: Shape) -> Counts | None:
    if shape.weights and (chosen := _lightest(inputs.tree, inputs.fit, shape)) is not None:
        inputs = narrowed(inputs, inputs.fit * chosen)
    return place_with_short_slice(inputs, shape)


def _lightest(tree: Tree, fit: Ints, shape: Shape) -> Mask | None:
    """The nodes of those domains. None where one of the closest is enough, or nothing is."""
    closest = len(shape.weights)
    if not tree.size or shape.layers or shape.required >= closest:
        return None
    room = capacities(tree, fit, shape)
    if room[closest].max() >= shape.count or room[shape.required].max() < shape.count:
        return None
    knapsack = _Knapsack(tree, room, shape)
    tops = np.flatnonzero(room[shape.required] >= shape.count).tolist()
    top = min(tops, key=lambda domain: knapsack.costs(shape.required, domain)[shape.count])
    return np.isin(tree.owners[closest], knapsack.leaves(shape.required, top, shape.count))


class _Knapsack:
    """A knapsack over the tree. Among equal weights, the domains with the least room win."""

    def __init__(self, tree: Tree, room: list[Ints], shape: Shape) -> None:
        self._tree, self._room, self._need = tree, room, shape.count
        self._closest = len(shape.weights)
        unit = float(room[0][0] + 1)
        self._weights = [0.0, *(weight * unit for weight in shape.weights)]
        self._steps: dict[tuple[int, int], list[tuple[int, Costs, Costs]]] = {}

    def costs(self, depth: int, domain: int) -> Costs:
        """The least weight with which the domain holds each number of pods or more."""
        tree, room = self._tree, int(self._room[depth][domain])
        if depth == self._closest:
            table = np.full(min(room, self._need) + 1, float(room))
        else:
            table = np.zeros(1)
            steps = self._steps[depth, domain] = []
            children = tree.within(depth + 1, tree.span(depth, domain))
            for child in filter(self._room[depth + 1].item, children):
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

    def leaves(self, depth: int, domain: int, need: int) -> list[int]:
        if depth == self._closest:
            return [domain]
        found = []
        for child, costs, before in reversed(self._steps[depth, domain]):
            shares = np.arange(max(0, need - len(before) + 1), min(need, len(costs) - 1) + 1)
            if share := int(shares[(costs[shares] + before[need - shares]).argmin()]):
                found += self.leaves(depth + 1, child, share)
                need -= share
        return found
