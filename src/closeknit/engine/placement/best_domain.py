"""Measures of how near each domain comes to fitting a pod set, for explanations."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from closeknit.engine.nodes.ledger import GPUS, Ints, View
from closeknit.engine.nodes.node_fit import FitCache, objection
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest, capacities
from closeknit.model import Node, Spares

_OUTAGE_TAINTS = {
    f"node.kubernetes.io/{state}"
    for state in ("unschedulable", "not-ready", "unreachable", "out-of-service")
}


def in_service(node: Node) -> Node:
    """Ready and uncordoned, without the taints that Kubernetes gives a node that is not."""
    if node.ready and not node.cordoned and not node.taints:
        return node
    taints = tuple(taint for taint in node.taints if taint.key not in _OUTAGE_TAINTS)
    return replace(node, ready=True, cordoned=False, taints=taints)


def fit_at_best(fit_cache: FitCache, request: PodSetRequest, spares: Spares | None = None) -> Ints:
    """Pods that fit each node if nothing ran and none were out of service, spares aside."""
    ledger, pod, tree = fit_cache.ledger, request.pod, fit_cache.tree(request.pod.levels)
    fit = fit_cache.fit(pod, View.EMPTY).copy()
    for position in np.flatnonzero(~fit_cache.usable(pod)).tolist():
        column = tree.columns[position]
        node = ledger.nodes[column]
        if node and (back := in_service(node)) != node and not objection(pod.nodes, back):
            vector = ledger.vector(pod.requests)
            fit[position] = min(ledger.allocatable[row, column] // n for row, n in vector.items())
    depth = tree.levels.index(spares.level) + 1 if spares and spares.level in tree.levels else 0
    bound = (request.shape.required, *(at for at, _ in request.shape.layers))
    # The spares of a domain wider than the shape's may be in some other part of it.
    if spares and depth and not any(depth < at < tree.node_depth for at in bound):
        # They may be whichever of its GPU nodes suit the pod least.
        owners = tree.owners[depth]
        order = np.lexsort((fit, owners))
        order = order[ledger.allocatable[GPUS, tree.columns[order]] > 0]
        place = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        fit[order[place < spares.nodes]] = 0
    return fit


def best_domain(
    node_set: NodeSet, request: PodSetRequest, ready: NDArray[np.float64]
) -> tuple[int, int]:
    """The domain of the required level with the most room, and that room in whole slices.

    Of equals, it is the one that is `ready` first.
    """
    tree, fit, depth = node_set.tree(request), node_set.fit(request), request.shape.required
    room = capacities(tree, fit, request.shape)[depth]
    index = int(np.lexsort((ready, -tree.total(depth, fit), -room))[0])
    return index, int(room[index])


def towards_a_slice(node_set: NodeSet, request: PodSetRequest, depth: int) -> tuple[Ints, Ints]:
    """A depth's domains, nearest to taking one more slice first, and each one's room towards it.

    Those that would take no more with nothing in the way come last.
    """
    tree, shape = node_set.tree(request), request.shape
    room = capacities(tree, node_set.fit(request), shape)
    most = capacities(tree, fit_at_best(node_set.fit_cache, request), shape)[depth]
    if not shape.layers:
        towards = room[depth]
    elif depth == tree.node_depth:
        towards = node_set.fit(request) - room[depth]
    else:
        towards = np.add.reduceat(room[depth + 1], tree.children[depth][:-1]) - room[depth]
    return np.lexsort((-towards, most <= room[depth])), towards
