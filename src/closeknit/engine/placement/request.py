"""What a pod set asks of the topology, and how much of it each domain could take."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from closeknit.engine.nodes.ledger import Ints
from closeknit.engine.nodes.node_fit import PodFitKey
from closeknit.engine.nodes.topology_tree import Tree

Counts: TypeAlias = dict[int, int]
"""Pods for each position in a tree."""


class Shape(Struct, frozen=True):
    """A pod count and its topology constraints. Levels are depths, where 0 is the whole cluster."""

    count: int
    required: int = 0
    preferred: int = 0
    layers: tuple[tuple[int, int], ...] = ()
    """The depth and size of each layer of slices, widest first."""
    scatter: bool = False
    """Its pods need not be close, so they go where they do least harm."""
    weights: tuple[int, ...] = ()
    """What a domain of each level costs. Without, the widest level counts first."""

    @property
    def short_slice(self) -> int:
        """The pods of the last slice, where the size does not divide the count. Otherwise zero."""
        return self.count % self.layers[0][1] if self.layers else 0

    def granule(self, depth: int) -> int:
        """Every domain of this depth holds a multiple of this many pods, a short slice aside."""
        return next((size for at, size in self.layers if at >= depth), 1)


class PodSetRequest(Struct, frozen=True):
    """A pod set, once its flavors are chosen."""

    name: str
    pod: PodFitKey
    shape: Shape
    group: str | None = None


def capacities(tree: Tree, fit: Ints, shape: Shape) -> list[Ints]:
    """For each depth, the pods that each domain could hold in whole slices and one short one."""
    sizes = dict(shape.layers)
    short = np.zeros_like(fit) if shape.short_slice else None
    result = []
    for depth in range(tree.node_depth, -1, -1):
        if depth < tree.node_depth:
            fit = np.add.reduceat(fit, tree.children[depth][:-1])
            if short is not None:
                short = np.maximum.reduceat(short, tree.children[depth][:-1])
        if depth in sizes:
            whole = fit // sizes[depth] * sizes[depth]
            if short is not None:
                rest = shape.count % sizes[depth]
                short = rest * (fit + short - whole >= rest)
            fit = whole
        result.append(fit if short is None else fit + short)
    return result[::-1]


def most_pods(tree: Tree, fit: Ints, shape: Shape) -> int:
    """The most that any one domain of the required level could hold."""
    if not tree.size:
        return 0
    if not shape.layers:
        room = tree.total(shape.required, fit)
        return int(room[room.argmax()])  # On short arrays, `max` takes four times as long.
    return int(capacities(tree, fit, shape)[shape.required].max())
