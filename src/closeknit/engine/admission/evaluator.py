"""Decide whether one gang can start now, choosing its flavors, nodes and victims together."""

from functools import partial

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Ints, View
from closeknit.engine.placement.affinity import Rules
from closeknit.engine.placement.headroom import with_room_for
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import Ground
from closeknit.engine.preemption.eligibility import may_evict_anyone
from closeknit.engine.preemption.preemptor import Plan, Preemptor
from closeknit.engine.queueing.attempt import Bid
from closeknit.engine.quota.flavor_assigner import Option
from closeknit.engine.quota.size_rules import at_its_best, rule_for
from closeknit.engine.reservations.holds import Holds
from closeknit.engine.reservations.maintenance import Windows
from closeknit.engine.reservations.spares import SpareNodes
from closeknit.model import Admission, Assignment, Gang, Refusal


class Judge:
    def __init__(self, state: State) -> None:
        self.state = state
        self.holds = Holds(state)
        self.windows = Windows(state)
        self._spares = SpareNodes(state)

    def bid(self, gang: Gang, now: float) -> Bid | Refusal:
        state, config = self.state, self.state.config
        queue, options = config.route(gang.namespace, gang.queue), state.options(gang)
        if isinstance(queue, Refusal):
            return queue
        if isinstance(options, Refusal):
            return options
        ground = self.ground(gang, now)
        account, policy = config.accounts.queues[queue.name], config.policy
        bid = Bid(gang, queue, account, options, ground, policy, config.defragments(queue), now)
        bid.licences = config.licences(queue)
        rule = rule_for(policy, queue.name, gang)
        if rule and rule.wait_for_preferred and now < gang.queued_at + rule.wait_for_preferred:
            drained = Ground(state.rooms, View.DRAINED)
            bid.options = [at_its_best(option, drained) for option in options]
            if bid.options != options:
                bid.patient_until = gang.queued_at + rule.wait_for_preferred
        return bid

    def ground(self, gang: Gang, now: float, *, repairing: bool = False) -> Ground:
        """The nodes open to a gang. One that is being repaired may take held nodes and spares."""
        state, spares = self.state, self.state.config.policy.spares
        ground = Ground(state.rooms, View.NOW, rules=Rules.of(state.census, gang))
        ground = ground.without(state.doctor.faulty)
        if gang.bad_nodes:
            known = state.ledger.columns
            ground = ground.without([known[name] for name in gang.bad_nodes if name in known])
        for window in self.windows.barring(gang, now):
            ground = ground.without(self.windows.columns(window))
        if repairing:
            ground = ground.avoiding(self.holds.columns())
        else:
            for claim in self.holds.binding(gang, now):
                ground = ground.without(claim.columns)
            if spares and gang.gpus and not spares.lends_to(gang.priority):
                ground = ground.without(self.spare_columns())
        if former := state.former.get(gang.key):
            ground = ground.favouring(former)
        return ground.avoiding(state.doctor.suspect)

    def spare_columns(self) -> Ints:
        return self._spares.columns(self.holds.columns())

    def has_quota(self, bid: Bid, option: Option) -> bool:
        return bid.account.covers(option.usage) and not self.holds.quota_holder(bid, option.usage)

    def plan(self, bid: Bid) -> Plan | None:
        """Flavors are tried in order, and the queue's fungibility says when to stop."""
        rules = bid.queue.fungibility
        holding = bid.gang.key in self.holds.claims
        may_evict = may_evict_anyone(
            self.state, bid.gang, bid.queue, defragments=bid.defragments, holding=holding
        )
        if (pause := self.holds.pause_of(bid.gang.key)) and bid.now < pause.until:
            may_evict = False
        borrowed: Plan | None = None
        crowded: list[Option] = []
        for option in bid.options:
            borrows = bid.account.would_borrow(option.usage)
            placed = self._place(bid, option) if self.has_quota(bid, option) else None
            if placed is not None:
                if not borrows or (rules.stop_when_borrowing and not rules.prefer_preemption):
                    return Plan(option, placed)
                borrowed = borrowed or Plan(option, placed)
                if rules.stop_when_borrowing:
                    break
            elif may_evict and rules.stop_when_preempting and borrowed is None:
                if plan := self._preempt(bid, [option]):
                    return plan
            elif may_evict:
                crowded.append(option)
        if borrowed and not rules.prefer_preemption:
            return borrowed
        plan = self._preempt(bid, crowded) if crowded else None
        return plan if plan and not (borrowed and self._borrows_after(bid, plan)) else borrowed

    def _borrows_after(self, bid: Bid, plan: Plan) -> bool:
        with self.state.trial() as trial:
            trial.without(plan.victims)
            return bid.account.would_borrow(plan.option.usage)

    def _place(self, bid: Bid, option: Option) -> Placed | None:
        if suspect := self.state.doctor.suspect:
            trusted = self._place_on(bid.ground.without(suspect), bid, option)
            if trusted is not None:
                return trusted
        return self._place_on(bid.ground, bid, option)

    def _place_on(self, ground: Ground, bid: Bid, option: Option) -> Placed | None:
        placed = place_gang(ground, option.demands)
        if placed and (followers := bid.gang.followers):
            placed = with_room_for(followers, ground, option.demands) or placed
        if placed is None or not self.holds.claims or bid.gang.evictable or bid.gang.time_limit:
            return placed
        # A gang that is ahead of a hold may use its nodes, but not for nothing.
        others = [c for key, c in self.holds.claims.items() if key != bid.gang.key]
        held = {column for claim in others for column in claim.columns}
        trees = {demand.name: bid.ground.tree(demand) for demand in option.demands}
        if all(held.isdisjoint(trees[n].columns[list(c)].tolist()) for n, c in placed.items()):
            return placed
        aside = place_gang(ground.without(list(held)), option.demands)
        if aside and all(
            trees[name].spread(list(aside[name])) <= trees[name].spread(list(counts))
            for name, counts in placed.items()
        ):
            return aside
        return placed

    def awaits_leavers(self, bid: Bid) -> bool:
        """Whether pods that are already on their way out will make room."""
        if not self.state.ledger.leaving.any():
            return False
        soon = bid.ground.seen(View.SOON)
        return any(self.has_quota(bid, o) and gang_fits(soon, o.demands) for o in bid.options)

    def _preempt(self, bid: Bid, options: list[Option]) -> Plan | None:
        if self.awaits_leavers(bid):
            return None
        held = self.holds.held_for(bid.gang.key)
        found = (
            Preemptor(self.state, bid, option, held, partial(self.has_quota, bid, option)).plan()
            for option in options
        )
        plans = filter(None, found)
        return min(plans, key=lambda plan: plan.cost, default=None)

    def admission(self, bid: Bid, plan: Plan) -> Admission:
        assignments = []
        for choice in plan.option.choices:
            demand = choice.demand
            names = bid.ground.tree(demand).names
            counts = plan.placed.get(demand.name, {})
            nodes = tuple(names[position] for position, n in counts.items() for _ in range(n))
            assignments.append(
                Assignment(
                    demand.name,
                    len(nodes),
                    demand.pod.requests,
                    choice.flavors,
                    nodes,
                    choice.topology,
                    choice.levels,
                )
            )
        return Admission(bid.queue.name, tuple(assignments), bid.now)
