"""Quick proofs of what the search for a hold would find, so that the search can be skipped.

A hold is reviewed whenever a gang ends, and nearly always stays where it is. Nothing here changes
a decision: where a proof fails, the search is made.
"""

from math import inf

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS, View, unpacked
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.reservations.backfill import ActiveHold, sure_victims

_ROUNDING = 1e-6


def renewed(
    state: State, attempt: SchedulingAttempt, node_set: NodeSet, old: ActiveHold
) -> ActiveHold | None:
    """What `drain` would make of a hold's own nodes, if the gang needs all the GPUs on them.

    It then has no choice of place, and must wait for every gang there.
    """
    flavors, ledger = old.flavors, state.ledger
    if attempt.options != [flavors] or len(flavors.requests) != 1 or node_set.rules:
        return None
    if not (old.columns and attempt.account.covers(flavors.usage)):
        return None
    [request] = flavors.requests
    each = ledger.vector(request.pod.requests).get(GPUS, 0)
    drained = node_set.only(old.columns).seen(View.UNMANAGED_ONLY)
    most = drained.fit(request)
    if most.sum() != request.shape.count or np.count_nonzero(most) != len(old.columns):
        return None
    # The held nodes must give that many pods with no GPU to spare.
    gpus = ledger.spare_row(View.UNMANAGED_ONLY, GPUS)[old.columns].sum()
    if not each or gpus != each * request.shape.count or not drained.fits(request):
        return None
    hold = ActiveHold(state, attempt, flavors)
    hold.columns, hold.domains = old.columns, old.domains
    for column in old.columns:
        for admitted in state.gangs_on.get(column, {}).values():
            if GPUS not in admitted.load[column]:
                return None
            hold.awaited.add(admitted)
    hold.awaited = {each for each in hold.awaited if not hold.ignores(each.gang, each.queue)}
    return hold if hold.awaited else None


def is_unbeatable(
    state: State, attempt: SchedulingAttempt, node_set: NodeSet, hold: ActiveHold
) -> bool:
    """Whether no other place could have a shorter wait.

    Where no gang has a time limit, a wait is shorter only if it is for fewer gangs.
    """
    if hold.wait[0] != inf or state.timed_count:
        return False
    fewer, soon = len(hold.awaited) - 1, node_set.seen(View.AFTER_TERMINATION)
    for flavors in attempt.options:
        if sure_victims(state, attempt, flavors):
            return False
        if not fewer:
            if gang_fits(soon, flavors.requests):
                return False
        elif node_set.rules or all(_might_fit(state, soon, r, fewer) for r in flavors.requests):
            return False
    return True


def _might_fit(state: State, node_set: NodeSet, request: PodSetRequest, ending: int) -> bool:
    """Whether some domain might take a pod set, were any `ending` gangs to end.

    Each gang is credited with the part of a pod that its GPUs make up on each node. No gangs can
    make room for more pods than the sum of their credits, so it is enough to add the largest.
    """
    ledger, tree, depth = state.ledger, node_set.tree(request), request.shape.required
    each = ledger.vector(request.pod.requests).get(GPUS)
    if not (each and tree.size):
        return True
    ledger.work.spend(100 + len(state.admitted) // 2)
    most = node_set.seen(View.UNMANAGED_ONLY).fit(request)
    free = np.maximum(ledger.spare_row(node_set.view, GPUS)[tree.columns], 0)
    already = np.minimum(free // each, most)
    positions = np.full(len(ledger.nodes), -1)
    positions[tree.columns] = np.arange(tree.size)

    loads = [admitted.packed_load() for admitted in state.admitted.values()]
    gangs, columns, gpus = unpacked(loads, GPUS)
    at = positions[columns]
    gangs, gpus, at = gangs[at >= 0], gpus[at >= 0], at[at >= 0]
    credits = np.minimum(gpus / (each - free[at] % each), (most - already)[at])
    pairs, pair_of = np.unique(tree.owners[depth][at] * len(loads) + gangs, return_inverse=True)
    domains, credits = pairs // len(loads), np.bincount(pair_of, credits)
    credits = credits[np.lexsort((-credits, domains))]
    largest = np.arange(len(domains)) - np.searchsorted(domains, domains) < ending
    room = tree.total(depth, already)
    gained = np.bincount(domains[largest], credits[largest], len(room))
    return bool((room + gained).max() + _ROUNDING >= request.shape.count)
