"""What still stands between an admitted gang and its nodes."""

from closeknit.engine.cache.affinity_conflicts import must_bind_first, terminating_conflicts
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Vector, View, accumulate
from closeknit.engine.nodes.node_fit import objection
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.quota.flavor_assigner import with_flavors
from closeknit.model import BoundPod, NodeFilter, PodState, ReleaseBlockers, Verdict


def release_blockers(state: State, key: str) -> ReleaseBlockers:
    admitted = state.admitted.get(key)
    if admitted is None:
        return ReleaseBlockers()
    evict: list[str] = []
    leaving: list[str] = []
    lost: list[str] = []
    whole = True
    for name, (ranks, filters) in _promised(state, admitted).items():
        pods = sorted(state.pods_on.get(name, {}).values(), key=lambda pod: pod.key)
        if sum(pod.gang == key and pod.state is PodState.RUNNING for pod in pods) >= ranks:
            continue
        whole = False
        node, column = state.ledger.node(name), state.ledger.columns[name]
        rows = list(admitted.load[column])
        soon = state.ledger.spare_on(View.AFTER_TERMINATION, rows, column)
        clean = state.ledger.spare_on(View.ALL_PODS, rows, column)
        faulty = state.node_health.health(name).verdict is Verdict.FAULTY
        unfit = node is None or faulty or any(objection(each, node) for each in filters)
        if unfit or min(soon.values()) < 0:
            lost.append(name)
        elif min(clean.values()) < 0:
            going = [pod for pod in pods if state.is_leaving(pod)]
            leaving += (pod.key for pod in going)
            evict += _verification_pods(state, pods, going, clean)
    if whole:
        return ReleaseBlockers()
    leaving += (pod for pod in terminating_conflicts(state, admitted) if pod not in leaving)
    follows = must_bind_first(state, key)
    return ReleaseBlockers(tuple(evict), tuple(leaving), tuple(lost), tuple(follows))


def _promised(state: State, admitted: AdmittedGang) -> dict[str, tuple[int, list[NodeFilter]]]:
    """For each node, how many ranks it was promised and what they ask of it."""
    asks = {pod_set.name: pod_set.nodes for pod_set in admitted.gang.pod_sets}
    known = state.config.flavors
    promised: dict[str, tuple[int, list[NodeFilter]]] = {}
    for share, place in admitted.admission.placed:
        names = set(share.flavors.values())
        # Without its flavors, the tolerations that they gave it are not known.
        filters = []
        if share.pod_set in asks and names <= known.keys():
            filters = [with_flavors(asks[share.pod_set], [known[name] for name in names])]
        for node in place.nodes:
            ranks, seen = promised.get(node, (0, []))
            promised[node] = ranks + 1, seen + [f for f in filters if f not in seen]
    return promised


def _verification_pods(
    state: State, pods: list[BoundPod], going: list[BoundPod], spare: Vector
) -> list[str]:
    """Those that must go even once the leaving pods have: none that can be spared."""
    vector = state.ledger.vector
    staying = [pod for pod in pods if pod.verification and pod.state is PodState.RUNNING]
    for pod in going + staying:
        accumulate(spare, {row: n for row, n in vector(pod.requests).items() if row in spare})
    evict = []
    for pod in staying:
        taken = {row: n for row, n in vector(pod.requests).items() if row in spare}
        if all(spare[row] >= amount for row, amount in taken.items()):
            accumulate(spare, taken, -1)
        else:
            evict.append(pod.key)
    return evict
