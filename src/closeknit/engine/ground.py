"""The nodes that one gang may use, as one view of the ledger shows them."""

from dataclasses import dataclass

import numpy as np

from closeknit.engine.ledger import GPUS, Ints, Load, Mask, View, accumulate
from closeknit.engine.place import Site, place
from closeknit.engine.room import Rooms
from closeknit.engine.shape import Counts, Demand, most_pods
from closeknit.engine.tree import Tree


@dataclass(frozen=True)
class Ground:
    rooms: Rooms
    view: View
    allowed: Mask | None = None
    """By column of the ledger. None allows every node."""
    favoured: Mask | None = None
    """Among placements of equal shape, the one with the most pods on these wins."""

    def tree(self, demand: Demand) -> Tree:
        return self.rooms.tree(demand.pod.levels)

    def only(self, columns: Ints | list[int]) -> "Ground":
        allowed = np.zeros(len(self.rooms.ledger.nodes), bool)
        allowed[columns] = True if self.allowed is None else self.allowed[columns]
        return Ground(self.rooms, self.view, allowed, self.favoured)

    def without(self, columns: Ints | list[int]) -> "Ground":
        if not len(columns):
            return self
        return Ground(self.rooms, self.view, self._less(self.allowed, columns), self.favoured)

    def avoiding(self, columns: Ints | list[int]) -> "Ground":
        if not len(columns):
            return self
        return Ground(self.rooms, self.view, self.allowed, self._less(self.favoured, columns))

    def favouring(self, columns: list[int]) -> "Ground":
        return self.avoiding(np.flatnonzero(self._less(None, columns)))

    def _less(self, mask: Mask | None, columns: Ints | list[int]) -> Mask:
        mask = np.ones(len(self.rooms.ledger.nodes), bool) if mask is None else mask.copy()
        mask[columns] = False
        return mask

    def seen(self, view: View) -> "Ground":
        return Ground(self.rooms, view, self.allowed, self.favoured)

    def fit(self, demand: Demand) -> Ints:
        fit = self.rooms.fit(demand.pod, self.view)
        return fit if self.allowed is None else fit * self.allowed[self.tree(demand).columns]

    def holds(self, demand: Demand) -> bool:
        fit, shape = self.fit(demand), demand.shape
        if not np.count_nonzero(fit):
            return False
        return shape.count == 1 or most_pods(self.tree(demand), fit, shape) >= shape.count

    def place(self, demand: Demand) -> Counts | None:
        ledger, tree, fit = self.rooms.ledger, self.tree(demand), self.fit(demand)
        clean = None
        if ledger.verified:
            clean = np.minimum(fit, self.rooms.fit(demand.pod, View.CLEAN))
        if self.favoured is not None:
            clean = (fit if clean is None else clean) * self.favoured[tree.columns]
        # Nodes that this pod set cannot use are no part of any free domain for it.
        free = np.maximum(ledger.free[GPUS][tree.columns], 0) * self.rooms.usable(demand.pod)
        if self.allowed is not None:
            free *= self.allowed[tree.columns]
        whole = (free == ledger.allocatable[GPUS][tree.columns]) & (free > 0)
        wants_gpus = GPUS in ledger.vector(demand.pod.requests)
        return place(Site(tree, fit, clean, free, whole, wants_gpus), demand.shape)

    def load(self, demand: Demand, counts: Counts) -> Load:
        vector, columns = self.rooms.ledger.vector(demand.pod.requests), self.tree(demand).columns
        load: Load = {}
        for position, count in counts.items():
            accumulate(load.setdefault(int(columns[position]), {}), vector, count)
        return load
