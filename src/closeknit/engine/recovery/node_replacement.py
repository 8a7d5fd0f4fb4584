"""Find new nodes for the ranks of a failed node, while the rest of the gang stays where it is.

The ranks stay inside their slice's and their required domain, as near their old place as there is
room. Failing that, the slice around them moves, where that costs the job nothing.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS, View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest, Shape
from closeknit.engine.preemption.preemptor import AdmissionPlan, Preemptor
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment, admitted_request
from closeknit.engine.quota.size_rules import rule_for, ruled_request
from closeknit.model import Cause, Preemption, Repair, Verdict


def failed_nodes(
    state: State, admitted: AdmittedGang, pod_set: str | None = None
) -> dict[str, str]:
    """The nodes that its ranks must leave, each with the evidence. Optionally for one pod set.

    A fault of a node's GPUs does not concern the pods that use none of its devices.
    """
    found: dict[str, str] = {}
    if admitted.gang.unmanaged:
        return found
    for share, place in admitted.admission.placed:
        if pod_set not in (None, share.pod_set) or share.pod_set in admitted.gang.idle:
            continue
        uses_devices = any("/" in name and n for name, n in share.requests.items())
        for name in set(place.nodes):
            health, column = state.node_health.health(name), state.ledger.columns[name]
            faulty = health.verdict is Verdict.FAULTY and (uses_devices or not health.devices_only)
            # With no GPU at all, it is more likely that the device plugin is restarting.
            offered = state.ledger.allocatable[GPUS, column]
            lost_a_gpu = uses_devices and 0 < offered < admitted.load[column].get(GPUS, 0)
            if faulty or lost_a_gpu:
                found[name] = "; ".join(health.evidence) or f"it offers only {offered} GPUs"
            elif name in admitted.gang.bad_nodes:
                found.setdefault(name, admitted.gang.bad_nodes[name])
    return dict(sorted(found.items()))


@dataclass
class Replacement:
    """New nodes for some ranks of a pod set, with the evictions that free them."""

    nodes: dict[int, str]
    """The new node of each rank that moves."""
    victims: dict[AdmittedGang, Cause]


class NodeReplacer:
    """Finds replacement nodes for one pod set of one admitted gang."""

    def __init__(
        self, evaluator: AdmissionEvaluator, admitted: AdmittedGang, index: int, now: float
    ) -> None:
        self._evaluator, self._state, self._now = evaluator, evaluator.state, now
        self._admitted, (self._share, self._place) = admitted, admitted.admission.placed[index]

    def find_for(self, failed: str, failures: dict[str, str]) -> Replacement | None:
        request = self._request()
        if request is None:
            return None
        node_set = self._evaluator.node_set(self._admitted.gang, self._now, repairing=True)
        tree, nodes = node_set.tree(request), self._place.nodes
        shape = request.shape
        # The required level is one more layer, whose single slice is the whole pod set.
        layers = [(0, len(nodes)), (shape.required, len(nodes)), *shape.layers]
        layers.sort(key=lambda layer: layer[0])
        ranks = [rank for rank, name in enumerate(nodes) if name == failed]
        inner = len([layer for layer in layers if layer[0] < tree.node_depth])
        for cut in range(inner, 0, -1):
            if cut < inner:
                size = layers[cut][1]
                slices = {rank // size for rank in ranks}
                ranks = [rank for rank in range(len(nodes)) if rank // size in slices]
                if not self._may_move(ranks, failures):
                    return None
            # The ranks that move are whole slices of a layer, and perhaps its short last one.
            last = len(nodes) if ranks[-1] == len(nodes) - 1 else 0
            kept = tuple((at, n) for at, n in layers[cut:] if at and len(ranks) % n == last % n)
            smaller = Shape(len(ranks), layers=tuple(dict(kept[::-1]).items())[::-1])
            scopes = self._scopes(self._without(node_set, ranks), request, ranks, layers[cut - 1])
            if replacement := self._find(scopes, replace(request, shape=smaller), ranks):
                return replacement
        return None

    def _without(self, node_set: NodeSet, ranks: list[int]) -> NodeSet:
        """With the ranks that stay in place, for pod affinity and spread to count."""
        if node_set.rules is None:
            return node_set
        ledger, staying = self._state.ledger, {}
        for share, place in self._admitted.admission.placed:
            moved = ranks if share.pod_set == self._share.pod_set else ()
            columns = [ledger.columns[n] for rank, n in enumerate(place.nodes) if rank not in moved]
            staying[share.pod_set] = np.bincount(np.array(columns, int), None, len(ledger.nodes))
        return replace(node_set, rules=node_set.rules.beside(staying))

    def _request(self) -> PodSetRequest | None:
        gang, config = self._admitted.gang, self._state.config
        pod_set = next((each for each in gang.pod_sets if each.name == self._share.pod_set), None)
        request = admitted_request(config, pod_set, self._share, self._place) if pod_set else None
        rule = rule_for(config.policy, self._admitted.queue, gang)
        return ruled_request(request, rule, pod_set) if request and pod_set and rule else request

    def _may_move(self, ranks: list[int], failures: dict[str, str]) -> bool:
        nodes, gang = self._place.nodes, self._admitted.gang
        whole = len(ranks) == len(nodes)
        if whole and any(s.topology.group for s in gang.pod_sets if s.name == self._share.pod_set):
            return False
        if all(nodes[rank] in failures for rank in ranks):
            return True
        return gang.repair is Repair.SLICES and not whole

    def _scopes(
        self, node_set: NodeSet, request: PodSetRequest, ranks: list[int], layer: tuple[int, int]
    ) -> list[NodeSet]:
        """From the old rack outward, as far as the layer that the ranks must stay inside."""
        tree, (limit, size) = node_set.tree(request), layer
        columns, nodes, first = self._state.ledger.columns, self._place.nodes, ranks[0]
        # A deleted node has no labels, so the nearest rank of any of its slices shows where it was.
        slices = {rank // size for rank in ranks}
        peers = [rank for rank in range(len(nodes)) if rank // size in slices]
        names = [nodes[rank] for rank in sorted(peers, key=lambda rank: abs(rank - first))]
        if size == len(nodes):
            names += self._admitted.admission.nodes
        known = (tree.positions[columns[n]] for n in names if columns[n] in tree.positions)
        if (anchor := next(known, None)) is None:
            # Alone in its slice, it is bound only by the wider layers, which are tried next.
            return [node_set] if limit == 0 else []
        return [
            node_set.around(request, at, anchor) for at in range(tree.rack_depth, limit - 1, -1)
        ]

    def _find(
        self, scopes: list[NodeSet], request: PodSetRequest, ranks: list[int]
    ) -> Replacement | None:
        flavors = FlavorAssignment(
            (), (request,), dict.fromkeys(self._admitted.usage, 0), frozenset()
        )
        suspect = self._state.node_health.suspect
        rounds = [[scope.without(suspect) for scope in scopes], scopes][not suspect :]
        tries = (self._unopposed(scope, flavors) for each in rounds for scope in each)
        plan = next(filter(None, tries), None)
        if plan is None and scopes:
            plan = self._evicting(scopes[-1], flavors, spares_only=False)
        if plan is None:
            return None
        nodes = scopes[0].rank_nodes(request, plan.placed[request.name])
        return Replacement(dict(zip(ranks, nodes, strict=True)), plan.victims)

    def _unopposed(self, scope: NodeSet, flavors: FlavorAssignment) -> AdmissionPlan | None:
        """On free nodes, or else on spares that were only lent."""
        for view in (View.CURRENT, View.AFTER_TERMINATION):
            if placed := place_gang(scope.seen(view), flavors.requests):
                return AdmissionPlan(flavors, placed)
        return self._evicting(scope, flavors, spares_only=True)

    def _evicting(
        self, scope: NodeSet, flavors: FlavorAssignment, *, spares_only: bool
    ) -> AdmissionPlan | None:
        config, admitted = self._state.config, self._admitted
        queue, policy = config.queues.get(admitted.queue), config.policy
        if queue is None or (spares_only and policy.spares is None):
            return None
        account, defragments = config.accounts.queues[queue.name], config.defragments(queue)
        if spares_only or queue.problem:
            queue, defragments = replace(queue, preemption=Preemption()), False
        attempt = SchedulingAttempt(
            admitted.gang, queue, account, [flavors], scope, policy, defragments, self._now
        )
        attempt.repairing = True
        return Preemptor(self._state, attempt, flavors, None, lambda: True).plan()
