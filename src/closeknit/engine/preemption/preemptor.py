"""Preemption: making room for a gang by the cheapest evictions that are allowed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.ledger import GPUS, View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import Placed, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest
from closeknit.engine.preemption.cost import DISTURBANCE, STRANDING, eviction_price
from closeknit.engine.preemption.eligibility import PreemptionEligibility
from closeknit.engine.preemption.victim_search import Candidate, Goal, cheapest_sets
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Cause, count_gpus

_TIER_BITS = 48
"""Each tier's prices outweigh any sum of the prices of the tiers below."""
_MAX_MOVES_TRIED = 16


@dataclass
class AdmissionPlan:
    """The flavors, nodes and victims with which a gang can start."""

    flavors: FlavorAssignment
    placed: Placed
    victims: dict[AdmittedGang, Cause] = field(default_factory=dict)
    cost: tuple[int, int] = (0, 0)
    """The highest priority among the victims, and their total price."""


def relevant_gangs(
    state: State, node_set: NodeSet, flavors: FlavorAssignment, *, for_quota: bool
) -> list[AdmittedGang]:
    """Gangs on nodes that these flavors could use, and those that hold quota which it needs."""
    columns: set[int] = set()
    for request in flavors.requests:
        usable = node_set.seen(View.UNMANAGED_ONLY).fit(request) > 0
        columns.update(node_set.tree(request).columns[usable].tolist())
    found = state.occupants(columns)
    if node_set.rules:
        found |= {victim.gang.key: victim for victim in node_set.rules.conflicting_gangs()}
    if for_quota:
        usage = flavors.usage.keys()
        found |= {key: v for key, v in state.admitted.items() if not usage.isdisjoint(v.usage)}
    anchors = node_set.rules.anchors() if node_set.rules else ()
    return [victim for victim in found.values() if victim not in anchors]


class Preemptor:
    """Finds the cheapest allowed evictions that let a gang start on one choice of flavors."""

    def __init__(
        self,
        state: State,
        attempt: SchedulingAttempt,
        flavors: FlavorAssignment,
        held: Collection[int] | None,
        has_quota: Callable[[], bool],
    ) -> None:
        self._state, self._attempt, self._flavors = state, attempt, flavors
        self._has_quota = has_quota
        self._eligibility = PreemptionEligibility(state, attempt, flavors, held)
        self._node_set = attempt.node_set.seen(View.AFTER_TERMINATION)

    def plan(self) -> AdmissionPlan | None:
        """None where nothing suffices, and also where pods that are leaving already will."""
        account = self._attempt.account
        if self._eligibility.oversized or not account.covers(self._flavors.usage, idle=True):
            return None
        # Reclaiming is open only to a gang that ends up within the quota of its side of the cohort.
        plans = [plan for within in (*account.path[:-1], None) if (plan := self._plan(within))]
        best = min(plans, key=lambda plan: plan.cost, default=None)
        return best if best and best.victims else None

    def _plan(self, within: Account | None) -> AdmissionPlan | None:
        eligibility, usage = self._eligibility, self._flavors.usage
        grounds = {
            victim: causes
            for victim in self._state.admitted.values()
            if (causes := eligibility.grounds(victim, within))
        }
        if within and not any(causes[0] is Cause.RECLAIM for causes in grounds.values()):
            return None
        if not grounds or not self._enough_gpus(grounds):
            return None

        def has_quota() -> bool:
            return self._has_quota() and not (within and within.would_borrow(usage))

        def excess(victims: Collection[AdmittedGang]) -> list[AdmittedGang]:
            return [v for v, cause in eligibility.causes(victims, within).items() if cause is None]

        relevant = relevant_gangs(
            self._state, self._node_set, self._flavors, for_quota=not has_quota()
        )
        candidates = self._priced({v: grounds[v] for v in relevant if v in grounds})
        goal = Goal(self._node_set, self._flavors, has_quota, excess)
        sets = cheapest_sets(self._state, goal, candidates)
        if not sets:
            return None
        best = self._plan_for(sets[0], within)
        if Cause.DEFRAGMENTATION not in best.victims.values():
            return best

        priorities = {victim.gang.priority for victim in sets[0]}
        rivals = [
            self._plan_for(gangs, within)
            for gangs in sets[1:]
            if len(gangs) <= _MAX_MOVES_TRIED and {v.gang.priority for v in gangs} <= priorities
        ]
        if not rivals or len(sets[0]) > _MAX_MOVES_TRIED:
            return best
        return min([best, *rivals], key=lambda plan: plan.cost[1] + self._requeue_price(plan))

    def _enough_gpus(self, candidates: Collection[AdmittedGang]) -> bool:
        ledger = self._state.ledger
        spare = int((ledger.free[GPUS] + ledger.leaving[GPUS]).clip(min=0).sum())
        need = sum(r.shape.count * count_gpus(r.pod.requests) for r in self._flavors.requests)
        return spare + sum(victim.gpus for victim in candidates) >= need

    def _priced(self, grounds: dict[AdmittedGang, list[Cause]]) -> dict[AdmittedGang, Candidate]:
        by_queue = {victim.queue: victim for victim in grounds}
        shares = {queue: self._eligibility.fairness(victim) for queue, victim in by_queue.items()}
        order = sorted(set(shares.values()), reverse=True)
        tiers = {
            victim: (
                causes[0] not in (Cause.BACKFILL, Cause.SPARE),
                order.index(shares[victim.queue]),
                victim.gang.priority,
                # What was lent comes back before the queue turns on its own.
                causes[0] is not Cause.RECLAIM,
            )
            for victim, causes in grounds.items()
        }
        shifts = {tier: _TIER_BITS * i for i, tier in enumerate(sorted(set(tiers.values())))}
        checkpoints, now = self._attempt.policy.checkpoints, self._attempt.now
        return {
            victim: Candidate(tier, eviction_price(victim, checkpoints, now) << shifts[tier])
            for victim, tier in tiers.items()
        }

    def _plan_for(self, gangs: list[AdmittedGang], within: Account | None) -> AdmissionPlan:
        causes = self._eligibility.causes(gangs, within)
        with what_if(self._state, gangs):
            placed = place_gang(self._node_set, self._flavors.requests)
        assert placed is not None
        checkpoints, now = self._attempt.policy.checkpoints, self._attempt.now
        cost = (
            max((victim.gang.priority for victim in gangs), default=-(2**63)),
            sum(eviction_price(victim, checkpoints, now) for victim in gangs),
        )
        victims = {victim: cause for victim in gangs if (cause := causes[victim])}
        return AdmissionPlan(self._flavors, placed, victims, cost)

    def _requeue_price(self, plan: AdmissionPlan) -> int:
        """The further price of the victims that would find no other room at once."""
        node_set, price = NodeSet(self._state.fit_cache, View.AFTER_TERMINATION), 0
        with what_if(self._state, plan.victims) as scenario:

            def take(requests: Sequence[PodSetRequest], placed: Placed) -> None:
                for request in requests:
                    scenario.occupy(node_set.load(request, placed[request.name]))

            take(plan.flavors.requests, plan.placed)
            for victim in sorted(plan.victims, key=lambda victim: queue_order(victim.gang)):
                for flavors in self._state.flavor_options(victim.gang):
                    if (placed := place_gang(node_set, flavors.requests)) is not None:
                        take(flavors.requests, placed)
                        break
                else:
                    price += STRANDING * victim.gpus + DISTURBANCE
        return price
