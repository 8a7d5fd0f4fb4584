"""On a busy cluster, the nodes that should empty first, so that the search for a hold is short.

It is an estimate from each node's latest time limit and number of gangs. The search still decides
whether the gang would fit there.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Ints, View
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import capacities
from closeknit.engine.quota.flavor_assigner import FlavorAssignment

MANY_GANGS = 100
STAYING, MOVING = 3, 4
"""The weight of a gang on nodes that are held already, and elsewhere."""


class _Units(NamedTuple):
    """Nodes, or slices' worth of nodes."""

    domain: Ints
    end: NDArray[np.float64]
    gangs: Ints
    pods: Ints

    def ahead(self) -> Ints:
        """For each, the pods of those in its domain that should empty sooner."""
        order = np.lexsort((self.gangs, self.end, self.domain))
        domains, before = self.domain[order], np.cumsum(self.pods[order]) - self.pods[order]
        ahead = np.empty_like(before)
        ahead[order] = before - before[np.searchsorted(domains, domains)]
        return ahead

    def merged(self, group: Ints, domain: Ints) -> "_Units":
        size = int(group.max()) + 1
        owner, end = np.zeros(size, np.int64), np.full(size, -np.inf)
        owner[group] = domain
        np.maximum.at(end, group, self.end)
        gangs, pods = (
            np.bincount(group, v, size).astype(np.int64) for v in (self.gangs, self.pods)
        )
        return _Units(owner, end, gangs, pods)


def shortlist(
    state: State, node_set: NodeSet, flavors: FlavorAssignment, held: Collection[int]
) -> list[int] | None:
    """None where the cluster is small, or the gang's shape too involved to estimate."""
    if len(flavors.requests) != 1:
        return None
    request = flavors.requests[0]
    tree, shape = node_set.tree(request), request.shape
    layers = [layer for layer in shape.layers if layer[1] > 1]
    if len(state.admitted) < MANY_GANGS or len(layers) > 1 or shape.short_slice or not tree.size:
        return None
    most = node_set.seen(View.UNMANAGED_ONLY).fit(request)
    room = capacities(tree, most, shape)
    tightest = shape.required if layers else max(shape.required, shape.preferred)
    if shape.count == 1:
        tightest = tree.node_depth
    depths = range(tightest, shape.required - 1, -1)
    depth = next((depth for depth in depths if room[depth].max() >= shape.count), None)
    if depth is None:
        return None
    at = np.flatnonzero(most)
    columns, busy = tree.columns[at], (node_set.fit(request) < most)[at]
    ends, gangs = state.outlook()
    weights = np.full(len(gangs), MOVING)
    weights[list(held)] = STAYING
    end, load = np.where(busy, ends[columns], -np.inf), (gangs * weights)[columns] * busy
    units = _Units(tree.owners[depth][at], end, load, most[at])
    unit_of = np.arange(len(at))
    for slice_depth, size in layers:
        inner = tree.owners[max(depth, slice_depth)][at]
        nth = units._replace(domain=inner).ahead() // size
        unit_of = np.unique(inner * (nth.max() + 1) + nth, return_inverse=True)[1]
        units = units.merged(unit_of, units.domain)
        units = units._replace(pods=units.pods // size * size)
    needed = (units.ahead() < shape.count) & (units.pods > 0)
    if not needed.any():
        return None
    domain = units.domain[needed]
    totals = _Units(domain, units.end[needed], units.gangs[needed], units.pods[needed])
    totals = totals.merged(domain, domain)
    best = np.lexsort((totals.gangs, totals.end, totals.pods < shape.count))[0]
    chosen: list[int] = columns[(needed & (units.domain == best))[unit_of]].tolist()
    return chosen


def outlook(state: State, columns: list[int]) -> tuple[float, int]:
    """When some nodes should be empty, and how much is on them. Less is better."""
    ends, gangs = state.outlook()
    return ends[columns].max(), gangs[columns].sum()
