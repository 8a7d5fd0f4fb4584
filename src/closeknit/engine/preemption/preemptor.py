"""Preemption: making room for a gang by the cheapest evictions that are allowed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple, TypeAlias

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.ledger import GPUS, View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest
from closeknit.engine.preemption.cost import DISTURBANCE, LOST_PLACE, STRANDING, eviction_price
from closeknit.engine.preemption.eligibility import FROM_BORROWERS, PreemptionEligibility
from closeknit.engine.preemption.fair_sharing import FairTurns, Strategies
from closeknit.engine.preemption.victim_search import EXACT_UP_TO, Candidate, Goal, cheapest_sets
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.queueing.short_jobs import favors_short_jobs
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Cause, count_gpus

_TIER_BITS = 48
"""Each tier's prices outweigh any sum of the prices of the tiers below."""
_MAX_MOVES_TRIED = 16
_FEW = 100
"""Up to so many candidates, it pays to ask first whether all of them together would suffice."""
_ON_LOAN = (Cause.BACKFILL, Cause.SPARE, Cause.BOOKING_LOAN)
_LAST_RESORTS = (Cause.IN_QUEUE, Cause.DEFRAGMENTATION)

_Grounds: TypeAlias = dict[AdmittedGang, list[Cause]]


class Cost(NamedTuple):
    """How bad a set of victims is. Less is better."""

    rank: tuple[int, ...]
    """That of the victim that should go last."""
    last_resorts: int
    """The price of the victims that borrow nothing from the gang."""
    price: int


_FREE = Cost((), 0, 0)


@dataclass
class AdmissionPlan:
    """The flavors, nodes and victims with which a gang can start."""

    flavors: FlavorAssignment
    placed: Placed
    victims: dict[AdmittedGang, Cause] = field(default_factory=dict)
    cost: Cost = _FREE

    @property
    def only_reclaims(self) -> bool:
        """Whether every victim runs on borrowed quota, or on a held, spare or booked node."""
        return not any(cause in _LAST_RESORTS for cause in self.victims.values())


def relevant_gangs(
    state: State,
    node_set: NodeSet,
    flavors: FlavorAssignment,
    among: Collection[AdmittedGang] | None = None,
    *,
    for_quota: bool,
) -> list[AdmittedGang]:
    """Gangs on nodes that these flavors could use, and those that hold quota which it needs."""
    columns: set[int] = set()
    for request in flavors.requests:
        usable = node_set.seen(View.UNMANAGED_ONLY).fit(request) > 0
        columns.update(node_set.tree(request).columns[usable].tolist())
    state.ledger.work.spend(8 * len(columns))  # For all that a search then does with each node.
    rules, usage = node_set.rules, flavors.usage.keys()
    conflicting, anchors = (set(rules.conflicting_gangs()), rules.anchors()) if rules else ((), ())
    if among is None:
        nearby = not (for_quota or rules) and len(columns) < len(state.admitted)
        among = (state.occupants(columns) if nearby else state.admitted).values()
    return [
        each
        for each in among
        if each not in anchors
        and (
            not columns.isdisjoint(each.load)
            or (for_quota and not usage.isdisjoint(each.usage))
            or each in conflicting
        )
    ]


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
        if self._attempt.policy.fair_sharing:
            best = self._fair_plan()
        else:
            # Only a gang that ends up within the quota of its side of the cohort may reclaim.
            plans = (self._plan(within) for within in (*account.path[:-1], None))
            best = min(filter(None, plans), key=lambda plan: plan.cost, default=None)
        return best if best and best.victims else None

    def _plan(self, within: Account | None) -> AdmissionPlan | None:
        account, usage = self._attempt.account, self._flavors.usage

        def has_quota() -> bool:
            return self._has_quota() and not (within and account.would_overdraw(within, usage))

        grounds = self._grounds(within, has_quota)
        if within and not any(causes[0] is Cause.RECLAIM for causes in grounds.values()):
            return None
        return self._cheapest(grounds, within, has_quota, ()) if grounds else None

    def _fair_plan(self) -> AdmissionPlan | None:
        """Victims go in turn, unless the search by price finds a set that is as fair.

        Turns alone know nothing of racks, and the search alone holds the shares fixed.
        """
        within, strategies = self._eligibility.owner, self._attempt.policy.preemption_strategies
        if not (grounds := self._grounds(within, self._has_quota)):
            return None
        turns, work = self._turns(grounds), self._state.ledger.work
        by_share = any(Cause.FAIR_SHARING in causes for causes in grounds.values())
        # A strategy is used only where those before it do not suffice.
        for count in range(1, len(strategies) + 1 if by_share else 2):
            tried = strategies[:count]
            taken, frees_quota = None, True
            with work.at_most(work.allowance / 3):  # Turns take two tests for each victim.
                taken, frees_quota = turns.take(tried)
            plans = [self._plan_for({v: grounds[v][0] for v in taken})] if taken else []
            safe = self._eligibility.out_of_reach(grounds, tried) if by_share else ()
            open_ = {victim: causes for victim, causes in grounds.items() if victim not in safe}
            cheapest = self._cheapest(
                open_, within, self._has_quota, tried, exact=frees_quota, optional=bool(taken)
            )
            if cheapest and self._is_rival(list(cheapest.victims), turns, tried, frees_quota):
                plans.insert(0, cheapest)
            if len(plans) > 1 and plans[0].victims != plans[1].victims:
                return min(plans, key=lambda p: (turns.out_of_turn(p.victims, tried), p.cost))
            if plans:
                return plans[0]
        return None

    def _is_rival(
        self,
        victims: list[AdmittedGang],
        turns: FairTurns,
        strategies: Strategies,
        frees_quota: bool,
    ) -> bool:
        """Gangs go out of turn only for their nodes, and none goes just to lower a share."""
        if not frees_quota and turns.out_of_turn(victims, strategies):
            return False
        # Only the exact search among a few gangs can give a set with one to spare.
        if len(victims) > EXACT_UP_TO and self._state.ledger.work.allowance < inf:
            return True
        return turns.needed(victims) == victims

    def _turns(self, grounds: _Grounds) -> FairTurns:
        eligibility, by_quota = self._eligibility, (Cause.IN_QUEUE, *FROM_BORROWERS)
        causes = {v: c for v in grounds for c in grounds[v] if c in by_quota}
        ranks = {v: self._rank(v, c) for v, c in causes.items() if eligibility.competes(v)}
        order = sorted(ranks, key=lambda v: (ranks[v], self._price(v), -v.at, v.gang.key))
        return FairTurns(
            self._state,
            self._attempt.account,
            Goal(self._node_set, self._flavors, self._has_quota),
            {victim: ranks[victim] for victim in order},
            lambda victim, tried: eligibility.still_applies(causes[victim], victim, tried),
        )

    def _grounds(self, within: Account | None, has_quota: Callable[[], bool]) -> _Grounds:
        """The gangs that may be evicted and are in the way. Empty where they cannot suffice."""
        candidates = self._eligibility.candidates(within)
        if candidates and self._state.ledger.work.gives_up():
            return {}
        self._state.ledger.work.spend(8 * len(candidates))
        grounds = {
            victim: causes
            for victim in candidates
            if (causes := self._eligibility.grounds(victim, within))
        }
        if not grounds or not self._enough_gpus(grounds):
            return {}
        if len(grounds) <= _FEW and not self._node_set.rules:
            with what_if(self._state, grounds):
                if not (gang_fits(self._node_set, self._flavors.requests) and has_quota()):
                    return {}
        relevant = relevant_gangs(
            self._state, self._node_set, self._flavors, grounds, for_quota=not has_quota()
        )
        return {victim: grounds[victim] for victim in relevant}

    def _cheapest(
        self,
        grounds: _Grounds,
        within: Account | None,
        has_quota: Callable[[], bool],
        strategies: Strategies,
        *,
        exact: bool = True,
        optional: bool = False,
    ) -> AdmissionPlan | None:
        def excess(victims: Collection[AdmittedGang]) -> list[AdmittedGang]:
            causes = self._eligibility.causes(victims, within, strategies)
            return [victim for victim, cause in causes.items() if cause is None]

        def plan_for(gangs: list[AdmittedGang]) -> AdmissionPlan:
            causes = self._eligibility.causes(gangs, within, strategies)
            victims = {victim: cause for victim in gangs if (cause := causes[victim])}
            return self._plan_for(victims, goal.placed)

        goal = Goal(self._node_set, self._flavors, has_quota, excess)
        sets = cheapest_sets(
            self._state, goal, self._priced(grounds), exact=exact, optional=optional
        )
        if not sets:
            return None
        best = plan_for(sets[0])
        if Cause.DEFRAGMENTATION not in best.victims.values():
            return best

        priorities = {victim.gang.priority for victim in sets[0]}
        rivals = [
            plan_for(gangs)
            for gangs in sets[1:]
            if len(gangs) <= _MAX_MOVES_TRIED and {v.gang.priority for v in gangs} <= priorities
        ]
        if not rivals or len(sets[0]) > _MAX_MOVES_TRIED:
            return best
        return min([best, *rivals], key=lambda plan: plan.cost.price + self._requeue_price(plan))

    def _enough_gpus(self, candidates: Collection[AdmittedGang]) -> bool:
        ledger = self._state.ledger
        spare = int((ledger.free[GPUS] + ledger.leaving[GPUS]).clip(min=0).sum())
        need = sum(r.shape.count * count_gpus(r.pod.requests) for r in self._flavors.requests)
        return spare + sum(victim.gpus for victim in candidates) >= need

    def _rank(self, victim: AdmittedGang, cause: Cause) -> tuple[int, ...]:
        """Lower ranks go first. What was lent comes back before a queue turns on its own."""
        if cause in _ON_LOAN:
            kind = 0
        elif cause in _LAST_RESORTS:
            kind = 3
        else:
            kind = 1 if self._eligibility.has_better_claim(victim) else 2
        by_quota = cause is Cause.IN_QUEUE or cause in FROM_BORROWERS
        gang = victim.gang
        lighter = self._usage_ranks.get((gang.namespace, gang.queue), 0) if by_quota else 0
        return kind, lighter, gang.priority

    @cached_property
    def _usage_ranks(self) -> dict[tuple[str, str], int]:
        return self._state.past_usage.ranks()

    def _price(self, victim: AdmittedGang) -> int:
        price = eviction_price(victim, self._attempt.policy.checkpoints, self._attempt.now)
        return price + LOST_PLACE * favors_short_jobs(self._state.config, victim.gang)

    def _priced(self, grounds: _Grounds) -> dict[AdmittedGang, Candidate]:
        by_queue = {victim.queue: victim for victim in grounds}
        shares = {queue: self._eligibility.fairness(victim) for queue, victim in by_queue.items()}
        order = sorted(set(shares.values()), reverse=True)
        places = {queue: order.index(share) for queue, share in shares.items()}
        tiers = {
            victim: (cause not in _ON_LOAN, places[victim.queue], *self._rank(victim, cause))
            for victim, (cause, *_) in grounds.items()
        }
        shifts = {tier: _TIER_BITS * i for i, tier in enumerate(sorted(set(tiers.values())))}
        return {v: Candidate(tier, self._price(v) << shifts[tier]) for v, tier in tiers.items()}

    def _plan_for(
        self, victims: dict[AdmittedGang, Cause], placed: Placed | None = None
    ) -> AdmissionPlan:
        placed = placed or self._place_without(victims)
        assert placed is not None
        prices = {victim: self._price(victim) for victim in victims}
        cost = Cost(
            max((self._rank(victim, cause) for victim, cause in victims.items()), default=()),
            sum(prices[victim] for victim, cause in victims.items() if cause in _LAST_RESORTS),
            sum(prices.values()),
        )
        return AdmissionPlan(self._flavors, placed, victims, cost)

    def _place_without(self, victims: Collection[AdmittedGang]) -> Placed | None:
        with what_if(self._state, victims):
            return place_gang(self._node_set, self._flavors.requests)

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
