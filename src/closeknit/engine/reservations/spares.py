"""Which nodes are spares.

No node is a spare for good: each domain keeps a number of nodes free of ordinary work, and they
are whichever suit best now. So nothing is stored, and a restart picks the same ones.
"""

from collections.abc import Iterable

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS, Ints
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.model import Spares, count_gpus

# What a node is to its domain. Spares are taken from the first five, in this order.
_LENT, _FREE, _HELD, _SUSPECT, _BUSY, _FAILED, _NOTHING = range(7)
_NO_COLUMNS = np.zeros(0, np.int64)


class SpareNodes:
    def __init__(self, state: State) -> None:
        self._state = state
        self._basis: tuple[Tree, Spares] | None = None
        self._roles: Ints = _NO_COLUMNS
        self._seen = self._version = -1
        self._columns: Ints = _NO_COLUMNS

    def columns(self, held: Iterable[int]) -> Ints:
        state, spares = self._state, self._state.config.policy.spares
        if spares is None or not spares.nodes:
            return _NO_COLUMNS
        if self._version != state.version:
            self._version = state.version
            tree = state.fit_cache.tree(self._levels(spares.level))
            self._columns = self._choose(tree, spares, held) if tree.size else _NO_COLUMNS
        return self._columns

    def _levels(self, level: str) -> tuple[str, ...]:
        for _, topology in sorted(self._state.config.topologies.items()):
            if level in topology.levels:
                return topology.levels[: topology.levels.index(level) + 1]
        return (level,)

    def _choose(self, tree: Tree, spares: Spares, held: Iterable[int]) -> Ints:
        self._refresh(tree, spares)
        node_health, roles, depth = self._state.node_health, self._roles.copy(), len(tree.levels)
        for columns, role in (
            (held, _HELD),
            (node_health.suspect, _SUSPECT),
            (node_health.faulty, _FAILED),
        ):
            at = [tree.positions[column] for column in columns if column in tree.positions]
            roles[at] = np.where(roles[at] < _BUSY, role, roles[at])
        owners, ends = tree.owners[depth], tree.bounds[depth][1:] - 1
        wanted = spares.nodes - tree.total(depth, (roles == _FAILED).astype(np.int64))
        chosen = np.zeros(tree.size, bool)
        for role in range(_FAILED):
            # The last of each domain, since placement fills from the first.
            these = roles == role
            before = np.cumsum(these)
            chosen |= these & (before[ends][owners] - before < wanted[owners])
            wanted = wanted - tree.total(depth, these.astype(np.int64))
        return tree.columns[chosen]

    def _refresh(self, tree: Tree, spares: Spares) -> None:
        ledger = self._state.ledger
        touched = ledger.touched_since(self._seen, most=tree.size)
        if touched is None or self._basis != (tree, spares):
            self._basis, self._roles = (tree, spares), np.zeros(tree.size, np.int64)
            touched = list(tree.positions)
        for column in tree.positions.keys() & touched:
            self._roles[tree.positions[column]] = self._role(column, spares)
        self._seen = ledger.position

    def _role(self, column: int, spares: Spares) -> int:
        """A failed node uses up the allowance only once its ranks have left it."""
        ledger = self._state.ledger
        node = ledger.nodes[column]
        if node is None or not (count_gpus(node.allocatable) or node.installed_gpus):
            return _NOTHING
        tenants = [
            r for r in self._state.tenants.get(column, {}).values() if GPUS in r.load[column]
        ]
        if not all(spares.lends_to(running.gang.priority) for running in tenants):
            return _BUSY
        if not node.ready or node.cordoned or count_gpus(node.allocatable) < node.installed_gpus:
            return _FAILED
        if ledger.foreign[GPUS, column] and node.name not in self._state.node_health.verdicts:
            return _BUSY
        return _LENT if tenants else _FREE
