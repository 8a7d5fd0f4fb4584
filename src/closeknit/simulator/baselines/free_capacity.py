"""Tracks the free resources of each node, for the baselines."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from closeknit.convert.workloads.nodes_and_pods import USUAL_POD_SLOTS
from closeknit.engine.nodes.node_fit import PodFitKey, objection
from closeknit.engine.placement.request import PodSetRequest
from closeknit.model import HOSTNAME, PODS, BoundPod, Node, Resources
from closeknit.simulator.baselines.fitting import Domains, Ints, fit_pods

Load: TypeAlias = list[tuple[int, int, int]]
"""The row of a resource, the column of a node, and an amount."""

NodesBySet: TypeAlias = list[list[str]]
"""Each pod set's nodes, in rank order."""


class FreeCapacity:
    """The free resources of every node, on which pod sets are placed as Kueue would."""

    def __init__(self, nodes: Sequence[Node], pods: Iterable[BoundPod]) -> None:
        self._nodes = nodes
        self._columns = {node.name: column for column, node in enumerate(nodes)}
        names = sorted({PODS, *(name for node in nodes for name in node.allocatable)})
        self._rows = {name: row for row, name in enumerate(names)}
        offers = [{PODS: USUAL_POD_SLOTS, **node.allocatable} for node in nodes]
        self.free: Ints = np.array([[each.get(name, 0) for each in offers] for name in names])
        self._view = cache(self._new_view)
        for pod in pods:
            if pod.node in self._columns:
                add(self.free, self.load(pod.requests, [pod.node]), -1)

    def load(self, requests: Resources, nodes: Iterable[str]) -> Load:
        return [
            (row, self._columns[node], amount * count)
            for node, count in Counter(nodes).items()
            for row, amount in self._vector(requests)
        ]

    def _vector(self, requests: Resources) -> list[tuple[int, int]]:
        amounts = {**requests, PODS: 1}.items()
        return [(self._rows[name], amount) for name, amount in amounts if name in self._rows]

    def place(self, requests: Sequence[PodSetRequest], free: Ints) -> NodesBySet | None:
        """Each pod set's nodes, in rank order. As in Kueue, an earlier choice is never undone."""
        placed: NodesBySet = []
        for index, request in enumerate(requests):
            if index:
                free = free.copy()
                add(free, self.load(requests[index - 1].pod.requests, placed[-1]), -1)
            nodes = self._place(request, free) if request.shape.count else []
            if nodes is None:
                return None
            placed.append(nodes)
        return placed

    def _place(self, request: PodSetRequest, free: Ints) -> list[str] | None:
        view = self._view(request.pod)
        if view is None:
            return None
        columns, domains = view
        rooms = [free[row] // amount for row, amount in self._vector(request.pod.requests)]
        room = np.maximum(np.minimum.reduce(rooms)[columns], 0)
        shares = fit_pods(domains, room, request.shape)
        if shares is None:
            return None
        return [self._nodes[columns[at]].name for at in sorted(shares) for _ in range(shares[at])]

    def _new_view(self, pod: PodFitKey) -> tuple[Ints, Domains] | None:
        own = () if HOSTNAME in pod.levels else (None,)
        paths = sorted(
            (tuple(node.labels[key] if key else node.name for key in (*pod.levels, *own)), column)
            for column, node in enumerate(self._nodes)
            if node.labels.keys() >= set(pod.levels)
            and node.allocatable.keys() >= pod.requests.keys()
            and not objection(pod.nodes, node)
        )
        if not paths:
            return None
        return np.array([column for _, column in paths]), Domains([path for path, _ in paths])


def add(amounts: Ints, load: Load, sign: int) -> None:
    for row, column, amount in load:
        amounts[row, column] += sign * amount
