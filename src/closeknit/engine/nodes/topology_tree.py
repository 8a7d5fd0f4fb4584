"""A topology laid over the ledger. Nodes are sorted by path, so a domain is a slice of an array.

Depth 0 is the whole cluster, then come the levels, widest first, and last the nodes themselves.
The level just above the nodes is called the rack here, whatever its label.
"""

from collections.abc import Sequence

import numpy as np

from closeknit.engine.nodes.ledger import Ints
from closeknit.model import HOSTNAME, Node

_NO_DOMAIN = "no-imds-data"
"""Oracle Cloud's value where a node's place is unknown. Such nodes are not near each other."""


def missing_levels(node: Node, levels: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(level for level in levels if node.labels.get(level, _NO_DOMAIN) == _NO_DOMAIN)


def path_of(node: Node | None, levels: tuple[str, ...]) -> tuple[str, ...] | None:
    """None for a node that lacks a level's label."""
    if node is None or missing_levels(node, levels):
        return None
    return tuple(node.labels[level] for level in levels)


class Tree:
    """The nodes of one topology, sorted by path, with the bounds of every domain."""

    def __init__(self, levels: tuple[str, ...], nodes: Sequence[Node | None]) -> None:
        self.levels = levels
        self.rack_depth = len(levels) - (levels[-1:] == (HOSTNAME,))
        self.node_depth = self.rack_depth + 1
        members = sorted(
            (path, node.name, column)
            for column, node in enumerate(nodes)
            if node and (path := path_of(node, levels)) is not None
        )
        self.size = len(members)
        self.paths = [path for path, _, _ in members]
        self.names = [name for _, name, _ in members]
        self.columns = np.array([column for _, _, column in members], np.int64)
        """The ledger's column for each position."""
        self.positions = {column: position for position, (_, _, column) in enumerate(members)}
        self.bounds = [self._bounds(depth) for depth in range(self.node_depth)]
        """For each depth, the position at which each domain starts, and then the end."""
        self.bounds.append(np.arange(self.size + 1))
        self.children = [
            np.searchsorted(self.bounds[depth + 1], self.bounds[depth])
            for depth in range(self.node_depth)
        ]
        """For each depth, each domain's first child, and then the end."""
        self.owners = [
            np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)) for bounds in self.bounds
        ]
        """For each depth, the domain of each position."""

    def _bounds(self, depth: int) -> Ints:
        paths = self.paths
        starts = [i for i in range(self.size) if i == 0 or paths[i][:depth] != paths[i - 1][:depth]]
        return np.array([*starts, self.size], np.int64)

    def span(self, depth: int, domain: int) -> slice:
        bounds = self.bounds[depth]
        return slice(int(bounds[domain]), int(bounds[domain + 1]))

    def columns_of(self, depth: int, domain: int) -> Ints:
        return self.columns[self.span(depth, domain)]

    def within(self, depth: int, span: slice) -> range:
        """The domains of a depth inside a wider domain's span."""
        owners = self.owners[depth]
        return range(int(owners[span.start]), int(owners[span.stop - 1]) + 1)

    def total(self, depth: int, values: Ints) -> Ints:
        """Sum a value of each node by domain."""
        return np.add.reduceat(values, self.bounds[depth][:-1], dtype=np.int64)

    def name(self, depth: int, domain: int) -> str:
        """The whole path, since a rack's own name may repeat in another block."""
        position = int(self.bounds[depth][domain])
        if depth == self.node_depth:
            return self.names[position]
        return "/".join(self.paths[position][:depth])

    def domains(self, depth: int, positions: Sequence[int]) -> list[int]:
        return sorted(set(self.owners[depth][positions].tolist()))

    def spread(self, positions: Sequence[int]) -> tuple[int, ...]:
        """How many domains some nodes touch at each level above the node, widest first."""
        return tuple(len(self.domains(depth, positions)) for depth in range(1, self.node_depth))
