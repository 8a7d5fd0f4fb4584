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

    def tree(self, demand: Demand) -> Tree:
        return self.rooms.tree(demand.pod.levels)

    def only(self, columns: Ints | list[int]) -> "Ground":
        allowed = np.zeros(len(self.rooms.ledger.nodes), bool)
        allowed[columns] = True if self.allowed is None else self.allowed[columns]
        return Ground(self.rooms, self.view, allowed)

    def without(self, columns: Ints | list[int]) -> "Ground":
        if not len(columns):
            return self
        everywhere = self.allowed is None
        allowed = np.ones(len(self.rooms.ledger.nodes), bool) if everywhere else self.allowed
        allowed = np.array(allowed)
        allowed[columns] = False
        return Ground(self.rooms, self.view, allowed)

    def seen(self, view: View) -> "Ground":
        return Ground(self.rooms, view, self.allowed)

    def fit(self, demand: Demand) -> Ints:
        fit = self.rooms.fit(demand.pod, self.view)
        return fit if self.allowed is None else fit * self.allowed[self.tree(demand).columns]

    def holds(self, demand: Demand) -> bool:
        return most_pods(self.tree(demand), self.fit(demand), demand.shape) >= demand.shape.count

    def place(self, demand: Demand) -> Counts | None:
        ledger, tree, fit = self.rooms.ledger, self.tree(demand), self.fit(demand)
        clean = None
        if ledger.verified:
            clean = np.minimum(fit, self.rooms.fit(demand.pod, View.CLEAN))
        # Nodes that this pod set cannot use are no part of any free domain for it.
        free = np.maximum(ledger.free[GPUS][tree.columns], 0) * self.rooms.usable(demand.pod)
        whole = (free == ledger.allocatable[GPUS][tree.columns]) & (free > 0)
        wants_gpus = GPUS in ledger.vector(demand.pod.requests)
        return place(Site(tree, fit, clean, free, whole, wants_gpus), demand.shape)

    def load(self, demand: Demand, counts: Counts) -> Load:
        vector, columns = self.rooms.ledger.vector(demand.pod.requests), self.tree(demand).columns
        load: Load = {}
        for position, count in counts.items():
            accumulate(load.setdefault(int(columns[position]), {}), vector, count)
        return load
