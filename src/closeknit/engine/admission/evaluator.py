"""Decide whether one gang can start now, choosing its flavors, nodes and victims together."""

from functools import cached_property, partial

import numpy as np

from closeknit.engine.admission.booked import barred_columns, partly_booked, to_steer_from
from closeknit.engine.admission.phases import in_its_phase, is_provisioned
from closeknit.engine.admission.search_limits import SearchLimits
from closeknit.engine.cache.state import State
from closeknit.engine.cache.unplaced import is_quota_only
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.ledger import Mask, View
from closeknit.engine.placement.affinity import Rules
from closeknit.engine.placement.aversion import Aversion
from closeknit.engine.placement.headroom import with_room_for
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption.claim import outranks_anyone
from closeknit.engine.preemption.preemptor import AdmissionPlan, Preemptor
from closeknit.engine.preemption.shrinking import Shrinker
from closeknit.engine.queueing.attempt import SchedulingAttempt, over_user_limit
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.quota.size_rules import at_its_best, rule_for
from closeknit.engine.reservations.bookings.calendar import Calendar
from closeknit.engine.reservations.holds import Holds
from closeknit.engine.reservations.maintenance import Window
from closeknit.engine.reservations.restriction import NodeRestriction
from closeknit.engine.reservations.spares import SpareNodes
from closeknit.model import Admission, ClusterQueue, Gang, PodSetPlacement, PodSetQuota, Refusal

_MANY_HOLDS = 4


class AdmissionEvaluator:
    """Works out how one gang could start now. It proposes a plan, and applies nothing."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.holds = Holds(state)
        self.bookings = Calendar(state)
        self.spares = SpareNodes(state, self.holds, self.bookings)
        self.limits = SearchLimits(state)
        self._last_barred: tuple[list[int], Mask] = [], np.ones(0, bool)

    @cached_property
    def windows(self) -> list[Window]:
        return [Window(self.state, spec) for spec in self.state.config.policy.maintenance]

    def forget_windows(self) -> None:
        """Call this when nodes or the policy change."""
        self.__dict__.pop("windows", None)
        self.bookings.forget_nodes()

    def review_bookings(self, now: float) -> None:
        """Call this after `State.examine`."""
        if self.bookings.is_due(now):
            self.bookings.review(self.windows, now)

    def restrictions(self) -> list[NodeRestriction]:
        """Everything that keeps some gangs off some nodes."""
        holds = sorted(self.holds.active.values(), key=lambda hold: hold.queue_order)
        return [*holds, *self._besides_holds()]

    def _besides_holds(self) -> list[NodeRestriction]:
        """A new kind of restriction is added here."""
        return [*self.windows, *self.bookings.in_order(), self.spares]

    def restrictions_on(self, gang: Gang, now: float) -> list[NodeRestriction]:
        queue = self._queue_of(gang)
        others = (each for each in self._besides_holds() if each.excludes(gang, queue, now))
        return [*self.holds.against(gang, queue, now), *others]

    def _queue_of(self, gang: Gang) -> str:
        """The ClusterQueue that admitted it, which may be stopped since, or else that would."""
        if admitted := self.state.admitted.get(gang.key):
            return admitted.queue
        queue = self.state.config.route(gang.namespace, gang.queue)
        return queue.name if isinstance(queue, ClusterQueue) else ""

    def attempt(self, gang: Gang, now: float) -> SchedulingAttempt | Refusal:
        state, config = self.state, self.state.config
        queue, options = config.route(gang.namespace, gang.queue), state.assign_flavors(gang)
        if isinstance(queue, Refusal):
            return queue
        if isinstance(options, Refusal):
            return options
        if over := over_user_limit(state, gang, queue.name):
            return over
        account, nodes = config.accounts.queues[queue.name], self.node_set(gang, now)
        attempt = SchedulingAttempt(
            gang, queue, account, options, nodes, config.policy, config.defragments(queue), now
        )
        rule = rule_for(config.policy, queue.name, gang)
        if rule and rule.wait_for_preferred and now < gang.queued_at + rule.wait_for_preferred:
            drained = NodeSet(state.fit_cache, View.UNMANAGED_ONLY)
            attempt.options = [at_its_best(flavors, drained) for flavors in options]
            if attempt.options != options:
                attempt.insists_until = gang.queued_at + rule.wait_for_preferred
        return in_its_phase(state, attempt)

    def node_set(self, gang: Gang, now: float, *, repairing: bool = False) -> NodeSet:
        """The nodes open to a gang. One that is being repaired may take held nodes and spares."""
        state, queue = self.state, self._queue_of(gang)
        rules, aversion = Rules.of(state.pod_index, gang), Aversion.of(state.pod_index, gang)
        barred = list(state.node_health.faulty)
        if gang.bad_nodes:
            known = state.ledger.columns
            barred += (known[name] for name in gang.bad_nodes if name in known)
        for each in self.restrictions_on(gang, now):
            if not repairing or each.repairs == "barred":
                barred.extend(barred_columns(self.bookings, each, queue))
        allowed = self._all_but(barred)
        node_set = NodeSet(state.fit_cache, View.CURRENT, allowed, rules=rules, aversion=aversion)
        if self.bookings.accepted:
            node_set = node_set.avoiding(to_steer_from(self.bookings, gang, queue, now))
            if repairing and gang.key in state.booked.inside:
                node_set = node_set.favouring(self.bookings.active_columns())
        for each in self.restrictions() if repairing else ():
            if each.repairs == "avoided":
                node_set = node_set.avoiding(each.columns)
        if former := state.former.get(gang.key):
            node_set = node_set.favouring(former)
        return node_set.avoiding(state.node_health.suspect)

    def _all_but(self, barred: list[int]) -> Mask | None:
        """A mask of the other columns. One gang after another is barred from the same ones."""
        if not barred:
            return None
        size, (known, mask) = len(self.state.ledger.nodes), self._last_barred
        if barred != known or len(mask) != size:
            mask = np.ones(size, bool)
            mask[barred] = False
            self._last_barred = barred, mask
        return mask

    def has_quota(self, attempt: SchedulingAttempt, flavors: FlavorAssignment) -> bool:
        usage = flavors.usage
        if attempt.gang.key in self.state.reserved:
            return True
        return attempt.account.covers(usage) and not self.holds.quota_holder(attempt, usage)

    def plan(self, attempt: SchedulingAttempt, *, evicts: bool = True) -> AdmissionPlan | None:
        """Flavors are tried in order, and the queue's fungibility says when to stop."""
        gang, rules = attempt.gang, attempt.queue.fungibility
        holding, paused = gang.key in self.holds.active, self.holds.paused_until(attempt)
        backfilled = holding and self.state.evictable_count
        outranks = outranks_anyone(self.state, gang, attempt.queue, attempt.defragments)
        # A queue that would rather evict than take a later flavor must search before it takes one.
        prefers = rules.stop_when_preempting or rules.prefer_preemption
        evicts = evicts or (prefers and len(attempt.options) > 1)
        may_evict = evicts and not paused and (outranks or backfilled)
        may_evict = may_evict and not is_provisioned(self.state, gang.key)
        found: list[AdmissionPlan] = []
        crowded: list[FlavorAssignment] = []
        for flavors in attempt.options:
            placed = self._place(attempt, flavors) if self._may_fit(attempt, flavors) else None
            plan = None if placed is None else AdmissionPlan(flavors, placed)
            if plan is None and may_evict:
                if rules.stop_when_preempting:
                    plan = self._preempt(attempt, [flavors])
                else:
                    crowded.append(flavors)
            if plan is None:
                continue
            if len(attempt.options) == 1 or not self._distance(attempt, plan):
                return plan
            found.append(plan)
            if rules.stop_when_borrowing:
                break
        if crowded and (rules.prefer_preemption or not found):
            found += filter(None, [self._preempt(attempt, crowded)])
        if not found and attempt.queue.name in self.state.booked.by_queue:
            return self._partly_booked(attempt)
        return self._preferred(attempt, found)

    def _partly_booked(self, attempt: SchedulingAttempt) -> AdmissionPlan | None:
        """For a gang that neither its queue's bookings nor its quota can hold alone."""
        queue, nodes = attempt.queue.name, attempt.node_set
        plans = (partly_booked(self.state, queue, nodes, flavors) for flavors in attempt.options)
        return next((p for p in plans if p and self.has_quota(attempt, p.flavors)), None)

    def _may_fit(self, attempt: SchedulingAttempt, flavors: FlavorAssignment) -> bool:
        """Whether it has quota. Asking many holds about that costs more than looking for room."""
        nodes, many = attempt.node_set, len(self.holds.active) > _MANY_HOLDS
        if many and not nodes.rules and not all(map(nodes.fits, flavors.requests)):
            return False
        return self.has_quota(attempt, flavors)

    def _preferred(
        self, attempt: SchedulingAttempt, plans: list[AdmissionPlan]
    ) -> AdmissionPlan | None:
        """The queue's `preference` says which counts more: whom it evicts, or where it borrows."""

        def rank(plan: AdmissionPlan) -> tuple[object, ...]:
            harm = bool(plan.victims), not plan.only_reclaims
            distance = self._distance(attempt, plan)
            if attempt.queue.fungibility.prefer_preemption:
                return distance, harm, plan.cost
            return harm, distance, plan.cost

        return min(plans, key=rank) if len(plans) > 1 else next(iter(plans), None)

    def _distance(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> int:
        if attempt.account.parent is None:
            return 0
        with what_if(self.state, plan.victims):
            return attempt.account.distance(plan.flavors.usage)

    def _place(self, attempt: SchedulingAttempt, flavors: FlavorAssignment) -> Placed | None:
        nodes, suspect = attempt.node_set, self.state.node_health.suspect
        booked = []
        if self.bookings.accepted:
            booked = to_steer_from(self.bookings, attempt.gang, attempt.queue.name, attempt.now)
        for shunned in (suspect and booked and [*suspect, *booked], booked, suspect):
            if shunned and (placed := self._place_on(nodes.without(shunned), attempt, flavors)):
                return placed
        return self._place_on(nodes, attempt, flavors)

    def _place_on(
        self, node_set: NodeSet, attempt: SchedulingAttempt, flavors: FlavorAssignment
    ) -> Placed | None:
        gang, placed = attempt.gang, place_gang(node_set, flavors.requests)
        if placed and gang.followers:
            placed = with_room_for(gang.followers, node_set, flavors.requests) or placed
        if placed is None or not self.holds.active or gang.evictable or gang.time_limit:
            return placed
        # A gang that is ahead of a hold uses its nodes only where they give a tighter placement.
        held = set(self.holds.columns(except_for=gang.key))
        trees = {request.name: attempt.node_set.tree(request) for request in flavors.requests}
        if all(held.isdisjoint(trees[n].columns[list(c)].tolist()) for n, c in placed.items()):
            return placed
        aside = place_gang(node_set.without(list(held)), flavors.requests)
        if aside and all(
            trees[name].spread(list(aside[name])) <= trees[name].spread(list(counts))
            for name, counts in placed.items()
        ):
            return aside
        return placed

    def awaits_termination(self, attempt: SchedulingAttempt) -> bool:
        """Whether pods that are already on their way out will make room."""
        if not self.state.ledger.emptying:
            return False
        soon = attempt.node_set.seen(View.AFTER_TERMINATION)
        return any(
            gang_fits(soon, f.requests) and self.has_quota(attempt, f) for f in attempt.options
        )

    def _preempt(
        self, attempt: SchedulingAttempt, options: list[FlavorAssignment]
    ) -> AdmissionPlan | None:
        if self.awaits_termination(attempt):
            return None
        held, plans = self.holds.held_for(attempt.gang.key), []
        for flavors in options:
            has_quota = partial(self.has_quota, attempt, flavors)
            for kind in (Preemptor, Shrinker) if self.state.elastic else (Preemptor,):
                search = kind(self.state, attempt, flavors, held, has_quota)
                plans.append(self.limits.run(attempt, search.plan))
        return self._preferred(attempt, list(filter(None, plans)))

    def admission(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> Admission:
        parts = []
        for part in plan.flavors.pod_sets:
            request = part.request
            nodes = attempt.node_set.rank_nodes(request, plan.placed.get(request.name, {}))
            asked = request.name, request.shape.count, request.pod.requests
            alone = is_quota_only(self.state.config, part)
            quota = PodSetQuota(*asked, part.flavors, part.counted, alone)
            parts.append((quota, PodSetPlacement(nodes, part.topology, part.levels)))
        admission, state = Admission.of(attempt.queue.name, parts, attempt.now), self.state
        checked = state.config.checks_for(attempt.queue.name, plan.flavors.names, attempt.gang)
        if checked and attempt.gang.key not in state.reserved:
            return Admission(admission.quota, reserved=True)
        return admission
