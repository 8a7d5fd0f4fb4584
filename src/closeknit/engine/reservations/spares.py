"""Spare nodes, which are kept free to replace nodes that fail.

No node is a spare for good: each domain keeps a number of nodes free of ordinary work, and they
are whichever suit best now. So nothing is stored, and a restart picks the same ones.
"""

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS, Ints
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.reservations.bookings.calendar import Calendar
from closeknit.engine.reservations.holds import Holds
from closeknit.engine.reservations.restriction import RepairAccess
from closeknit.model import Gang, Spares, count_gpus

# What a node is to its domain. Spares are taken from the first five, in this order.
_LENT, _FREE, _HELD, _SUSPECT, _BUSY, _FAILED, _NOTHING = range(7)
_NO_SPARES = Spares("", 0)


class SpareNodes:
    """The nodes kept free to replace failed ones, as a `NodeRestriction`."""

    kind = "spare"
    repairs: RepairAccess = "allowed"

    def __init__(self, state: State, holds: Holds, bookings: Calendar) -> None:
        self._state, self._holds, self._bookings = state, holds, bookings
        self._basis: tuple[Tree, Spares] | None = None
        self._roles = np.zeros(0, np.int64)
        self._seen = self._version = -1
        self._columns: list[int] = []

    @property
    def name(self) -> str:
        return self._spares.level

    @property
    def purpose(self) -> str:
        return f"as spare: the policy keeps {self._spares}"

    @property
    def _spares(self) -> Spares:
        return self._state.config.policy.spares or _NO_SPARES

    def is_active(self, now: float) -> bool:
        return True

    def excludes(self, gang: Gang, queue: str, now: float) -> bool:
        return self._spares.excludes(gang)

    @property
    def columns(self) -> list[int]:
        if not self._spares.nodes:
            return []
        if self._version != self._state.version:
            self._version = self._state.version
            tree = self._state.fit_cache.tree(self._levels(self.name))
            self._columns = self._choose(tree).tolist() if tree.size else []
        return self._columns

    def _levels(self, level: str) -> tuple[str, ...]:
        for _, topology in sorted(self._state.config.topologies.items()):
            if level in topology.levels:
                return topology.levels[: topology.levels.index(level) + 1]
        return (level,)

    def _choose(self, tree: Tree) -> Ints:
        self._refresh(tree)
        health, roles, depth = self._state.node_health, self._roles.copy(), len(tree.levels)
        held = [*self._holds.columns(), *self._bookings.columns()]
        marks = (held, _HELD), (health.suspect, _SUSPECT), (health.faulty, _FAILED)
        for columns, role in marks:
            at = [tree.positions[column] for column in columns if column in tree.positions]
            roles[at] = np.where(roles[at] < _BUSY, role, roles[at])
        booked = self._bookings.active_columns()
        roles[[tree.positions[column] for column in booked if column in tree.positions]] = _NOTHING
        owners, ends = tree.owners[depth], tree.bounds[depth][1:] - 1
        wanted = self._spares.nodes - tree.total(depth, (roles == _FAILED).astype(np.int64))
        chosen = np.zeros(tree.size, bool)
        for role in range(_FAILED):
            # The last of each domain, since placement fills from the first.
            these = roles == role
            before = np.cumsum(these)
            chosen |= these & (before[ends][owners] - before < wanted[owners])
            wanted = wanted - tree.total(depth, these.astype(np.int64))
        return tree.columns[chosen]

    def _refresh(self, tree: Tree) -> None:
        ledger = self._state.ledger
        touched = ledger.touched_since(self._seen, most=tree.size)
        if touched is None or self._basis != (tree, self._spares):
            self._basis, self._roles = (tree, self._spares), np.zeros(tree.size, np.int64)
            touched = list(tree.positions)
        for column in tree.positions.keys() & touched:
            self._roles[tree.positions[column]] = self._role(column)
        self._seen = ledger.position

    def _role(self, column: int) -> int:
        """A failed node uses up the allowance only once its ranks have left it."""
        ledger = self._state.ledger
        node = ledger.nodes[column]
        if node is None or not (count_gpus(node.allocatable) or node.installed_gpus):
            return _NOTHING
        gangs = self._state.gangs_on.get(column, {}).values()
        occupants = [admitted for admitted in gangs if GPUS in admitted.load[column]]
        if not all(self._spares.lends_to(admitted.gang.priority) for admitted in occupants):
            return _BUSY
        if not node.ready or node.cordoned or count_gpus(node.allocatable) < node.installed_gpus:
            return _FAILED
        if ledger.foreign[GPUS, column] and node.name not in self._state.node_health.verdicts:
            return _BUSY
        return _LENT if occupants else _FREE
