"""How many pods of a shape each node would take, kept current from the ledger's journal."""

from collections.abc import Callable, Hashable
from functools import reduce
from typing import TypeVar

import numpy as np
from msgspec import Struct

from closeknit.engine.nodes.ledger import Ints, Ledger, Mask, View
from closeknit.engine.nodes.numa import Numa
from closeknit.engine.nodes.topology_tree import Tree, path_of
from closeknit.model import Node, NodeFilter, Resources, Taint, untolerated
from closeknit.model.pod_constraints import Aligned

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MAX_CACHED = 128
_FEW = 16
_MAX_PODS_ON_A_NODE = 1 << 20
_NO_GANGS = (View.UNMANAGED_ONLY, View.EMPTY)
_PATCHED = (View.CURRENT, View.AFTER_TERMINATION)


class PodFitKey(Struct, frozen=True, cache_hash=True):
    """Everything about a pod that decides which nodes it fits on."""

    levels: tuple[str, ...]
    nodes: NodeFilter
    """With its flavors' labels and tolerations added."""
    requests: Resources
    aligned: Aligned = ()


def selects(nodes: NodeFilter, node: Node) -> bool:
    return nodes.selector.items() <= node.labels.items() and (
        nodes.affinity is None or any(t.matches(node.name, node.labels) for t in nodes.affinity)
    )


def objection(nodes: NodeFilter, node: Node) -> str | None:
    """Why kube-scheduler would not bind such a pod there, room aside."""
    if not selects(nodes, node):
        return "not selected"
    if not node.ready:
        return "not Ready"
    if node.cordoned:
        return f"unreadable ({node.problem})" if node.problem else "cordoned"
    if taint := untolerated(node.taints, nodes.tolerations):
        return f"tainted {taint}"
    for need in nodes.needs:
        if not any(term.matches(node.name, node.labels) for term in need.terms):
            return need.unmet
    return None


def _recall(cache: dict[K, V], key: K, make: Callable[[], V]) -> V:
    """Look a key up in a cache that drops the least recently used."""
    value = cache.pop(key, None)
    if value is None:
        value = make()
        if len(cache) >= _MAX_CACHED:
            del cache[next(iter(cache))]
    cache[key] = value
    return value


class _Room:
    def __init__(self, ledger: Ledger, tree: Tree, requests: Resources) -> None:
        vector = ledger.vector(requests)
        self.tree, self.vector = tree, vector
        self.rows = np.array(list(vector), np.int64)
        self.amounts = np.array(list(vector.values()), np.int64)[:, None]
        self.fit = np.zeros(tree.size, np.int64)
        self.seen = -1


class FitCache:
    """A cache of how many pods of each kind fit on each node."""

    def __init__(self, ledger: Ledger, numa: Numa) -> None:
        self.ledger, self.numa = ledger, numa
        self._trees: dict[tuple[str, ...], Tree] = {}
        self._usable: dict[tuple[tuple[str, ...], NodeFilter], Mask] = {}
        self._discouraging: dict[int, list[Taint]] = {}
        """The PreferNoSchedule taints of each column that has any."""
        self._welcoming: dict[tuple[tuple[str, ...], NodeFilter], Mask] = {}
        self._fits: dict[tuple[PodFitKey, View, bool], _Room] = {}

    def set_node(self, name: str, node: Node | None) -> None:
        old = self.ledger.node(name)
        self.ledger.set_node(name, node)
        self.numa.set_node(self.ledger.columns[name], node)
        self._welcoming.clear()
        self._discouraging.pop(self.ledger.columns[name], None)
        if node and (
            soft := [taint for taint in node.taints if taint.effect == "PreferNoSchedule"]
        ):
            self._discouraging[self.ledger.columns[name]] = soft
        if any(path_of(old, levels) != path_of(node, levels) for levels in self._trees):
            self._trees.clear()
            self._usable.clear()
            self._fits.clear()
        for (levels, nodes), usable in self._usable.items():
            position = self._trees[levels].positions.get(self.ledger.columns[name])
            if node and position is not None:
                usable[position] = objection(nodes, node) is None

    def tree(self, levels: tuple[str, ...]) -> Tree:
        tree = self._trees.get(levels)
        if tree is None:
            tree = self._trees[levels] = Tree(levels, self.ledger.nodes)
        return tree

    def usable(self, pod: PodFitKey) -> Mask:
        def compute() -> Mask:
            nodes = (self.ledger.nodes[c] for c in self.tree(pod.levels).columns.tolist())
            return np.array([n is not None and not objection(pod.nodes, n) for n in nodes], bool)

        return _recall(self._usable, (pod.levels, pod.nodes), compute)

    def welcoming(self, pod: PodFitKey) -> Mask | None:
        """The nodes with no PreferNoSchedule taint that the pod minds. None if there are none."""

        def compute() -> Mask:
            minded = [
                column
                for column, taints in self._discouraging.items()
                if not all(
                    any(t.tolerates(taint) for t in pod.nodes.tolerations) for taint in taints
                )
            ]
            return ~np.isin(self.tree(pod.levels).columns, minded)

        if not self._discouraging:
            return None
        return _recall(self._welcoming, (pod.levels, pod.nodes), compute)

    def fit(self, pod: PodFitKey, view: View, close: bool = False) -> Ints:
        """Pods that fit each node, in tree order. The array is shared: read it, and only now.

        With `close`, only those whose GPUs could share a NUMA zone and an NVLink group.
        """
        ledger, key = self.ledger, (pod, view, close)
        room = _recall(self._fits, key, lambda: _Room(ledger, self.tree(pod.levels), pod.requests))
        position, simple = ledger.position, not (pod.aligned or close)
        if room.seen >= (ledger.capacity_changed_at if simple and view in _NO_GANGS else position):
            return room.fit
        tree = room.tree
        touched = ledger.touched_since(room.seen, most=max(_FEW, tree.size // 32))
        if simple and view in _PATCHED and touched is not None and len(touched) <= _FEW:
            self._patch(room, pod, view, touched)
            return room.fit
        stale: Ints | slice = slice(None)
        if touched is None:
            by_row = (ledger.spare_row(view, row) // n for row, n in room.vector.items())
            fit = reduce(np.minimum, by_row)[tree.columns]
        else:
            positions = tree.positions
            stale = np.array([positions[c] for c in touched if c in positions], np.int64)
            fit = (ledger.spare(view, room.rows, tree.columns[stale]) // room.amounts).min(axis=0)
        fit = np.minimum(np.maximum(fit, 0), _MAX_PODS_ON_A_NODE)
        fit *= self.usable(pod)[stale]
        if pod.aligned:
            fit = self.numa.admitted(pod.aligned, view, tree.columns[stale], fit)
        if close:
            fit = self.numa.close(pod.requests, view, tree.columns[stale], fit)
        room.fit[stale] = fit
        room.seen = position
        return room.fit

    def _patch(self, room: _Room, pod: PodFitKey, view: View, columns: list[int]) -> None:
        """The same as `fit` does, without the cost of setting up arrays for a node or two."""
        free, usable, fits = self.ledger.free.data, self.usable(pod).data, room.fit.data
        leaving = None if view is View.CURRENT else self.ledger.leaving.data
        positions = room.tree.positions
        for column in columns:
            if (position := positions.get(column)) is None:
                continue
            fit = _MAX_PODS_ON_A_NODE if usable[position] else 0
            for row, amount in room.vector.items():
                spare = free[row, column] + (0 if leaving is None else leaving[row, column])
                if spare < fit * amount:
                    fit = spare // amount if spare > 0 else 0
            fits[position] = fit
        room.seen = self.ledger.position
