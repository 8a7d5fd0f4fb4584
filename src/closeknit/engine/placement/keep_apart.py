"""Move a placement away from the pods that it shuns, wherever that leaves it as tight."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from closeknit.engine.nodes.ledger import Ints
from closeknit.engine.placement.aversion import Aversion
from closeknit.engine.placement.domain_limits import ANY
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import Counts, PodSetRequest

_Placed: TypeAlias = dict[str, Counts]


def keep_apart(
    node_set: NodeSet,
    requests: Sequence[PodSetRequest],
    placed: _Placed,
    solve: Callable[[NodeSet], _Placed | None],
) -> _Placed:
    """The placement whose worst-placed pod minds least. `placed` is the best that ignores that."""
    aversion = node_set.aversion
    averse = [each for each in requests if aversion and each.name in aversion.terms]
    if aversion is None or not averse:
        return placed
    best = _looseness(node_set, requests, placed)

    def within(caps: Mapping[str, Ints]) -> _Placed | None:
        found = solve(node_set.capped(caps))
        return found if found and _looseness(node_set, requests, found) <= best else None

    scores = {each.name: aversion.scores(each.name) for each in averse}
    if all(each.shape.scatter for each in averse):
        dealt = {each.name: _dealt(node_set, aversion, each, scores[each.name]) for each in averse}
        if found := within(dealt):
            return found
    # Each further pod on a node minds those before it by this much.
    steps = {name: sum(weight for weight, _ in aversion.among_own(name)) for name in scores}

    def caps(limit: int) -> dict[str, Ints]:
        return {
            name: ((limit - each) // steps[name] + 1).clip(0)
            if steps[name]
            else (each <= limit) * ANY
            for name, each in scores.items()
        }

    limits = sorted(
        {
            score + nth * steps[each.name]
            for each in averse
            for score in np.unique(scores[each.name]).tolist()
            for nth in range(min(each.shape.count, int(node_set.fit(each).max())))
        }
    )
    lowest = bisect_left(limits, True, hi=len(limits) - 1, key=lambda n: bool(within(caps(n))))
    return within(caps(limits[lowest])) or placed


def _dealt(node_set: NodeSet, aversion: Aversion, request: PodSetRequest, scores: Ints) -> Ints:
    """Pods for each column, where each in turn goes to the node that it minds least."""
    columns = node_set.tree(request).columns
    order = np.argsort(node_set.harm(request))
    columns, room = columns[order], node_set.fit(request)[order]
    own = [(weight, ids[columns]) for weight, ids in aversion.among_own(request.name)]
    pods, scores = np.zeros(len(scores), np.int64), scores[columns]
    for _ in range(request.shape.count):
        at = int(np.where(room > 0, scores, np.iinfo(np.int64).max).argmin())
        pods[columns[at]] += 1
        room[at] -= 1
        for weight, ids in own:
            scores += weight * ((ids == ids[at]) & (ids >= 0))
    return pods


def _looseness(
    node_set: NodeSet, requests: Sequence[PodSetRequest], placed: _Placed
) -> list[tuple[int, ...]]:
    """What a preference must not worsen: the domains used, and how evenly the racks are."""
    packed = [each for each in requests if not each.shape.scatter]
    looseness = []
    for request in packed:
        tree, counts = node_set.tree(request), placed[request.name]
        alike = [at for each in packed if node_set.tree(each) is tree for at in placed[each.name]]
        racks: Counter[int] = Counter()
        for position, pods in counts.items():
            racks[int(tree.owners[tree.rack_depth][position])] += pods
        nodes = len(counts) if request.shape.preferred == tree.node_depth else 0
        evenness = sum(pods * pods for pods in racks.values())
        looseness.append((*tree.spread(alike), *tree.spread(list(counts)), nodes, evenness))
    return looseness
