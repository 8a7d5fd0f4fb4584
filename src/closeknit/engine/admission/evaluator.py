"""Decide whether one gang can start now, choosing its flavors, nodes and victims together."""

from functools import partial

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Ints, View
from closeknit.engine.placement.affinity import Rules
from closeknit.engine.placement.headroom import with_room_for
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption.eligibility import may_evict_anyone
from closeknit.engine.preemption.preemptor import AdmissionPlan, Preemptor
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.quota.size_rules import at_its_best, rule_for
from closeknit.engine.reservations.holds import Holds
from closeknit.engine.reservations.maintenance import Windows
from closeknit.engine.reservations.spares import SpareNodes
from closeknit.model import Admission, Gang, PodSetPlacement, PodSetQuota, Refusal


class AdmissionEvaluator:
    def __init__(self, state: State) -> None:
        self.state = state
        self.holds = Holds(state)
        self.windows = Windows(state)
        self._spares = SpareNodes(state)

    def attempt(self, gang: Gang, now: float) -> SchedulingAttempt | Refusal:
        state, config = self.state, self.state.config
        queue, options = config.route(gang.namespace, gang.queue), state.options(gang)
        if isinstance(queue, Refusal):
            return queue
        if isinstance(options, Refusal):
            return options
        node_set = self.node_set(gang, now)
        account, policy = config.accounts.queues[queue.name], config.policy
        attempt = SchedulingAttempt(
            gang, queue, account, options, node_set, policy, config.defragments(queue), now
        )
        attempt.preemption_rules = config.preemption_rules(queue)
        rule = rule_for(policy, queue.name, gang)
        if rule and rule.wait_for_preferred and now < gang.queued_at + rule.wait_for_preferred:
            drained = NodeSet(state.fit_cache, View.UNMANAGED_ONLY)
            attempt.options = [at_its_best(option, drained) for option in options]
            if attempt.options != options:
                attempt.patient_until = gang.queued_at + rule.wait_for_preferred
        return attempt

    def node_set(self, gang: Gang, now: float, *, repairing: bool = False) -> NodeSet:
        """The nodes open to a gang. One that is being repaired may take held nodes and spares."""
        state, spares = self.state, self.state.config.policy.spares
        node_set = NodeSet(state.fit_cache, View.CURRENT, rules=Rules.of(state.pod_index, gang))
        node_set = node_set.without(state.node_health.faulty)
        if gang.bad_nodes:
            known = state.ledger.columns
            node_set = node_set.without([known[name] for name in gang.bad_nodes if name in known])
        for window in self.windows.barring(gang, now):
            node_set = node_set.without(self.windows.columns(window))
        if repairing:
            node_set = node_set.avoiding(self.holds.columns())
        else:
            for claim in self.holds.binding(gang, now):
                node_set = node_set.without(claim.columns)
            if spares and gang.gpus and not spares.lends_to(gang.priority):
                node_set = node_set.without(self.spare_columns())
        if former := state.former.get(gang.key):
            node_set = node_set.favouring(former)
        return node_set.avoiding(state.node_health.suspect)

    def spare_columns(self) -> Ints:
        return self._spares.columns(self.holds.columns())

    def has_quota(self, attempt: SchedulingAttempt, option: FlavorAssignment) -> bool:
        return attempt.account.covers(option.usage) and not self.holds.quota_holder(
            attempt, option.usage
        )

    def plan(self, attempt: SchedulingAttempt) -> AdmissionPlan | None:
        """Flavors are tried in order, and the queue's fungibility says when to stop."""
        rules = attempt.queue.fungibility
        holding = attempt.gang.key in self.holds.claims
        may_evict = may_evict_anyone(
            self.state,
            attempt.gang,
            attempt.queue,
            defragments=attempt.defragments,
            holding=holding,
        )
        if (pause := self.holds.pause_of(attempt.gang.key)) and attempt.now < pause.until:
            may_evict = False
        borrowed: AdmissionPlan | None = None
        crowded: list[FlavorAssignment] = []
        for option in attempt.options:
            borrows = attempt.account.would_borrow(option.usage)
            placed = self._place(attempt, option) if self.has_quota(attempt, option) else None
            if placed is not None:
                if not borrows or (rules.stop_when_borrowing and not rules.prefer_preemption):
                    return AdmissionPlan(option, placed)
                borrowed = borrowed or AdmissionPlan(option, placed)
                if rules.stop_when_borrowing:
                    break
            elif may_evict and rules.stop_when_preempting and borrowed is None:
                if plan := self._preempt(attempt, [option]):
                    return plan
            elif may_evict:
                crowded.append(option)
        if borrowed and not rules.prefer_preemption:
            return borrowed
        plan = self._preempt(attempt, crowded) if crowded else None
        return plan if plan and not (borrowed and self._borrows_after(attempt, plan)) else borrowed

    def _borrows_after(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> bool:
        with self.state.trial() as trial:
            trial.without(plan.victims)
            return attempt.account.would_borrow(plan.option.usage)

    def _place(self, attempt: SchedulingAttempt, option: FlavorAssignment) -> Placed | None:
        if suspect := self.state.node_health.suspect:
            trusted = self._place_on(attempt.node_set.without(suspect), attempt, option)
            if trusted is not None:
                return trusted
        return self._place_on(attempt.node_set, attempt, option)

    def _place_on(
        self, node_set: NodeSet, attempt: SchedulingAttempt, option: FlavorAssignment
    ) -> Placed | None:
        placed = place_gang(node_set, option.demands)
        if placed and (followers := attempt.gang.followers):
            placed = with_room_for(followers, node_set, option.demands) or placed
        if (
            placed is None
            or not self.holds.claims
            or attempt.gang.evictable
            or attempt.gang.time_limit
        ):
            return placed
        # A gang that is ahead of a hold may use its nodes, but not for nothing.
        others = [c for key, c in self.holds.claims.items() if key != attempt.gang.key]
        held = {column for claim in others for column in claim.columns}
        trees = {demand.name: attempt.node_set.tree(demand) for demand in option.demands}
        if all(held.isdisjoint(trees[n].columns[list(c)].tolist()) for n, c in placed.items()):
            return placed
        aside = place_gang(node_set.without(list(held)), option.demands)
        if aside and all(
            trees[name].spread(list(aside[name])) <= trees[name].spread(list(counts))
            for name, counts in placed.items()
        ):
            return aside
        return placed

    def awaits_leavers(self, attempt: SchedulingAttempt) -> bool:
        """Whether pods that are already on their way out will make room."""
        if not self.state.ledger.leaving.any():
            return False
        soon = attempt.node_set.seen(View.AFTER_TERMINATION)
        return any(
            self.has_quota(attempt, o) and gang_fits(soon, o.demands) for o in attempt.options
        )

    def _preempt(
        self, attempt: SchedulingAttempt, options: list[FlavorAssignment]
    ) -> AdmissionPlan | None:
        if self.awaits_leavers(attempt):
            return None
        held = self.holds.held_for(attempt.gang.key)
        found = (
            Preemptor(
                self.state, attempt, option, held, partial(self.has_quota, attempt, option)
            ).plan()
            for option in options
        )
        plans = filter(None, found)
        return min(plans, key=lambda plan: plan.cost, default=None)

    def admission(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> Admission:
        parts = []
        for choice in plan.option.choices:
            demand = choice.demand
            names = attempt.node_set.tree(demand).names
            counts = plan.placed.get(demand.name, {})
            nodes = tuple(names[position] for position, n in counts.items() for _ in range(n))
            quota = PodSetQuota(demand.name, len(nodes), demand.pod.requests, choice.flavors)
            parts.append((quota, PodSetPlacement(nodes, choice.topology, choice.levels)))
        return Admission.of(attempt.queue.name, parts, attempt.now)
