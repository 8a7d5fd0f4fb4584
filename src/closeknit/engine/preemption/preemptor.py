"""Make room for a gang by the cheapest evictions that its rights allow."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from closeknit.engine.cache.state import State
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
from closeknit.model import Cause, Refusal

_TIER_BITS = 48
"""Each tier's prices outweigh any sum of the prices of the tiers below."""
_MAX_MOVES_TRIED = 16


@dataclass
class AdmissionPlan:
    option: FlavorAssignment
    placed: Placed
    victims: dict[AdmittedGang, Cause] = field(default_factory=dict)
    cost: tuple[int, int] = (0, 0)
    """The highest priority among the victims, and their total price."""


def in_play(
    state: State, node_set: NodeSet, option: FlavorAssignment, *, for_quota: bool
) -> list[AdmittedGang]:
    """Gangs on nodes that the option could use, and those that hold quota which it needs."""
    columns: set[int] = set()
    for demand in option.demands:
        usable = node_set.seen(View.UNMANAGED_ONLY).fit(demand) > 0
        columns.update(node_set.tree(demand).columns[usable].tolist())
    found = {key: r for column in columns for key, r in state.tenants.get(column, {}).items()}
    if node_set.rules:
        found |= {running.gang.key: running for running in node_set.rules.rivals()}
    if for_quota:
        usage = option.usage.keys()
        found |= {key: r for key, r in state.running.items() if not usage.isdisjoint(r.usage)}
    anchors = node_set.rules.anchors() if node_set.rules else ()
    return [running for running in found.values() if running not in anchors]


class Preemptor:
    def __init__(
        self,
        state: State,
        attempt: SchedulingAttempt,
        option: FlavorAssignment,
        held: Collection[int] | None,
        has_quota: Callable[[], bool],
    ) -> None:
        self._state, self._attempt, self._option, self._has_quota = (
            state,
            attempt,
            option,
            has_quota,
        )
        self._eligibility = PreemptionEligibility(state, attempt, option, held)
        self._node_set = attempt.node_set.seen(View.AFTER_TERMINATION)

    def plan(self) -> AdmissionPlan | None:
        """None where nothing suffices, and also where pods that are leaving already will."""
        account = self._attempt.account
        if self._eligibility.oversized or not account.covers(self._option.usage, idle=True):
            return None
        # Reclaiming is open only to a gang that ends up within the quota of its side of the cohort.
        plans = [plan for within in (*account.path[:-1], None) if (plan := self._plan(within))]
        best = min(plans, key=lambda plan: plan.cost, default=None)
        return best if best and best.victims else None

    def _plan(self, within: Account | None) -> AdmissionPlan | None:
        eligibility, usage = self._eligibility, self._option.usage
        grounds = {
            running: causes
            for running in self._state.running.values()
            if (causes := eligibility.grounds(running, within))
        }
        if within and not any(Cause.RECLAIM in causes for causes in grounds.values()):
            return None
        if not grounds or not self._enough_gpus(grounds):
            return None

        def has_quota() -> bool:
            return self._has_quota() and not (within and within.would_borrow(usage))

        def excess(victims: Collection[AdmittedGang]) -> list[AdmittedGang]:
            return [r for r, cause in eligibility.causes(victims, within).items() if cause is None]

        relevant = in_play(self._state, self._node_set, self._option, for_quota=not has_quota())
        candidates = self._priced({r: grounds[r] for r in relevant if r in grounds})
        goal = Goal(self._node_set, self._option, has_quota, excess)
        sets = cheapest_sets(self._state, goal, candidates)
        if not sets:
            return None
        best = self._carry_out(sets[0], within)
        if Cause.DEFRAGMENTATION not in best.victims.values():
            return best

        def priorities(gangs: list[AdmittedGang]) -> set[int]:
            return {running.gang.priority for running in gangs}

        rivals = [
            self._carry_out(gangs, within)
            for gangs in sets[1:]
            if len(gangs) <= _MAX_MOVES_TRIED and priorities(gangs) <= priorities(sets[0])
        ]
        if not rivals or len(sets[0]) > _MAX_MOVES_TRIED:
            return best
        return min([best, *rivals], key=lambda plan: plan.cost[1] + self._stranding(plan))

    def _enough_gpus(self, candidates: Collection[AdmittedGang]) -> bool:
        ledger = self._state.ledger
        spare = int((ledger.free[GPUS] + ledger.leaving[GPUS]).clip(min=0).sum())
        need = sum(
            demand.shape.count * ledger.vector(demand.pod.requests).get(GPUS, 0)
            for demand in self._option.demands
        )
        return spare + sum(running.gpus for running in candidates) >= need

    def _priced(self, grounds: dict[AdmittedGang, list[Cause]]) -> dict[AdmittedGang, Candidate]:
        by_queue = {running.queue: running for running in grounds}
        shares = {queue: self._eligibility.fairness(running) for queue, running in by_queue.items()}
        order = sorted(set(shares.values()), reverse=True)
        tiers = {
            running: (
                causes[0] not in (Cause.BACKFILL, Cause.SPARE),
                order.index(shares[running.queue]),
                running.gang.priority,
                # What was lent comes back before the queue turns on its own.
                causes[0] is not Cause.RECLAIM,
            )
            for running, causes in grounds.items()
        }
        shifts = {tier: _TIER_BITS * i for i, tier in enumerate(sorted(set(tiers.values())))}
        checkpoints, now = self._attempt.policy.checkpoints, self._attempt.now
        return {
            running: Candidate(tier, eviction_price(running, checkpoints, now) << shifts[tier])
            for running, tier in tiers.items()
        }

    def _carry_out(self, gangs: list[AdmittedGang], within: Account | None) -> AdmissionPlan:
        causes = self._eligibility.causes(gangs, within)
        with self._state.trial() as trial:
            trial.without(gangs)
            placed = place_gang(self._node_set, self._option.demands)
        assert placed is not None
        checkpoints, now = self._attempt.policy.checkpoints, self._attempt.now
        cost = (
            max((running.gang.priority for running in gangs), default=-(2**63)),
            sum(eviction_price(running, checkpoints, now) for running in gangs),
        )
        victims = {running: cause for running in gangs if (cause := causes[running])}
        return AdmissionPlan(self._option, placed, victims, cost)

    def _stranding(self, plan: AdmissionPlan) -> int:
        """The further price of the victims that would find no other room at once."""
        ledger, node_set = (
            self._state.ledger,
            NodeSet(self._state.fit_cache, View.AFTER_TERMINATION),
        )
        price = 0
        with self._state.trial() as trial, ExitStack() as taken:

            def take(demands: Sequence[PodSetRequest], placed: Placed) -> None:
                for demand in demands:
                    taken.enter_context(ledger.taking(node_set.load(demand, placed[demand.name])))

            trial.without(plan.victims)
            take(plan.option.demands, plan.placed)
            for running in sorted(plan.victims, key=lambda running: queue_order(running.gang)):
                options = self._state.options(running.gang)
                for option in () if isinstance(options, Refusal) else options:
                    if (placed := place_gang(node_set, option.demands)) is not None:
                        take(option.demands, placed)
                        break
                else:
                    price += STRANDING * running.gpus + DISTURBANCE
        return price
