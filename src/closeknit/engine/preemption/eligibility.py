"""Whom a waiting gang may evict, and on what grounds."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.quota.accounts import NO_SHARE, Account, Share
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Cause, ClusterQueue, Defragmentation, DisruptionBudget, Gang, Preempt
from closeknit.model.preemption_rules import PreemptionScope
from closeknit.model.text import clock

HOUR = 3600.0


def may_evict_anyone(
    state: State, gang: Gang, queue: ClusterQueue, *, defragments: bool, holding: bool
) -> bool:
    """A cheap test that rules out most gangs."""
    rules, lowest = queue.preemption, min(state.priorities, default=None)
    if lowest is None:
        return False
    if rules.reclaim is Preempt.ANY or (holding and state.evictable_count):
        return True
    if rules.within_queue is Preempt.LOWER_OR_NEWER:
        return lowest <= gang.priority
    asks = rules.within_queue is not Preempt.NEVER or rules.reclaim is not Preempt.NEVER
    return (asks or defragments) and lowest < gang.priority


class SureVictims(NamedTuple):
    """The gangs that another is sure to be allowed to evict, whenever they started."""

    priority: int
    own_queue: str | None
    everywhere: bool
    state: State

    @classmethod
    def of(
        cls, state: State, attempt: SchedulingAttempt, flavors: FlavorAssignment
    ) -> "SureVictims":
        rules, usage = attempt.policy.defragmentation, flavors.usage
        owned = all(amount <= attempt.account.subtree[item] for item, amount in usage.items())
        own = owned and attempt.queue.preemption.within_queue is not Preempt.NEVER
        everywhere = (
            attempt.defragments
            and not state.config.preemption_rules(attempt.queue)
            and rules == Defragmentation(rules.enabled, rules.after)
            and attempt.now >= attempt.gang.queued_at + rules.after
            and owned
            and not attempt.account.would_borrow(usage)
        )
        return cls(attempt.gang.priority, attempt.queue.name if own else None, everywhere, state)

    def covers(self, gang: Gang, queue: str) -> bool:
        if gang.priority >= self.priority:
            return False
        if queue == self.own_queue:
            return True
        guarded = gang.do_not_evict or any(
            ns == gang.namespace for ns, _ in self.state.config.budgets
        )
        return self.everywhere and not guarded


class PreemptionEligibility:
    """Made, and asked, while no gang is supposed gone."""

    def __init__(
        self,
        state: State,
        attempt: SchedulingAttempt,
        flavors: FlavorAssignment,
        held: Collection[int] | None,
    ):
        """`held` is the columns held for the gang, where it has a hold."""
        self._state, self._attempt, self._usage, self._held = state, attempt, flavors.usage, held
        self._account, self._rules = attempt.account, attempt.queue.preemption
        self._short = [] if attempt.repairing else list(attempt.quota_shortfall(flavors.usage))
        self._only = state.config.preemption_rules(attempt.queue)
        self._contested = self._short or list(flavors.usage)
        self._cooldown = state.cooldowns.binds(attempt.gang.key, attempt.now)
        self._fair = attempt.policy.fair_sharing
        self._borrowing = attempt.account.would_borrow(flavors.usage)

    @cached_property
    def oversized(self) -> bool:
        """A gang that must borrow may not preempt for quota, unless its queue says so."""
        if self._rules.while_borrowing is not Preempt.NEVER:
            return False
        if self._fair and self._rules.reclaim is not Preempt.NEVER:
            return False
        owners = self._account.path[:-1] or self._account.path
        return any(all(self._usage[i] > a.subtree[i] for a in owners) for i in self._short)

    def grounds(self, victim: AdmittedGang, within: Account | None) -> list[Cause]:
        """What could justify evicting it, given that the gang will not borrow at `within`."""
        causes: list[Cause] = []
        if self._cooldown and queue_order(victim.gang) < queue_order(self._attempt.gang):
            return causes
        if self._is_on_loan(victim):
            return [Cause.SPARE]
        if self._is_backfill(victim):
            return [Cause.BACKFILL]
        if victim.queue == self._attempt.queue.name:
            if self._outranks(victim, self._rules.within_queue):
                return [Cause.IN_QUEUE]
        elif branches := self._borrower_branches(victim):
            if within in branches[0]:
                causes.append(Cause.RECLAIM)
            elif self._fair:
                causes.append(Cause.FAIR_SHARING)
            elif self._outranks_while_borrowing(victim):
                causes.append(Cause.RECLAIM_WHILE_BORROWING)
        if self._defragmenting and self._shield(victim) is None:
            causes.append(Cause.DEFRAGMENTATION)
        return causes

    def _is_on_loan(self, victim: AdmittedGang) -> bool:
        attempt, spares = self._attempt, self._attempt.policy.spares
        if not attempt.repairing or spares is None:
            return False
        return spares.lends_to(victim.gang.priority) and not spares.lends_to(attempt.gang.priority)

    def _is_backfill(self, victim: AdmittedGang) -> bool:
        gang = victim.gang
        if self._held is None or not gang.evictable or gang.priority > self._attempt.gang.priority:
            return False
        mine = self._attempt.gang
        if gang.priority == mine.priority and gang.queued_at <= mine.queued_at:
            return False  # It would be first in line again, and take the room back.
        if self._could_reclaim(victim):
            return False
        on_held_nodes = any(column in self._held for column in victim.load)
        return on_held_nodes or (bool(self._short) and victim.queue == self._attempt.queue.name)

    def _outranks(self, victim: AdmittedGang, rule: Preempt) -> bool:
        mine, theirs = self._attempt.gang, victim.gang
        if rule is Preempt.LOWER_OR_NEWER and mine.priority == theirs.priority:
            return mine.queued_at < theirs.queued_at
        return rule is Preempt.ANY or (
            rule is not Preempt.NEVER and theirs.priority < mine.priority
        )

    def _outranks_while_borrowing(self, victim: AdmittedGang) -> bool:
        threshold = self._rules.borrowing_threshold
        under = threshold is None or victim.gang.priority <= threshold
        return under and self._outranks(victim, self._rules.while_borrowing)

    def _borrower_branches(
        self, victim: AdmittedGang
    ) -> tuple[list[Account], list[Account]] | None:
        """The paths to the common cohort, where it may be reclaimed from and its side borrows."""
        if not self._outranks(victim, self._rules.reclaim):
            return None
        if victim.usage.keys().isdisjoint(self._contested):
            return None
        branches = self._branches(victim)
        if branches and all(account.borrows(self._contested) for account in branches[1]):
            return branches
        return None

    def _branches(self, victim: AdmittedGang) -> tuple[list[Account], list[Account]] | None:
        theirs = self._state.config.accounts.queues.get(victim.queue)
        return self._account.branches(theirs) if theirs else None

    @cached_property
    def _defragmenting(self) -> bool:
        attempt = self._attempt
        waited = attempt.now >= attempt.gang.queued_at + attempt.policy.defragmentation.after
        return attempt.defragments and waited and not self._short

    def _shield(self, victim: AdmittedGang) -> str | None:
        """What protects a gang from defragmentation."""
        attempt, gang = self._attempt, victim.gang
        if gang.priority >= attempt.gang.priority:
            return f"its priority, {gang.priority}, is not below this job's {attempt.gang.priority}"
        if gang.do_not_evict:
            return "it is annotated closeknit.dev/do-not-evict"
        if not gang.recreated:
            return "nothing would make its pods again"
        if self._only and not self._is_selected(victim):
            return f"no rule of PreemptionConfig {attempt.queue.preemption_config} selects it"
        safe_until = victim.admission.quota.at + attempt.policy.defragmentation.min_runtime
        if attempt.now < safe_until and attempt.policy.defragmentation.min_runtime:
            return f"defragmentation.minRuntime covers it until {clock(safe_until)}"
        for budget in self._budgets(victim):
            if _pods(victim) > budget.allowed:
                return f"PodDisruptionBudget {budget.namespace}/{budget.name} does not allow it"
        if self._could_reclaim(victim):
            return f"ClusterQueue {victim.queue} may reclaim what this job would borrow"
        return None

    def _is_selected(self, victim: AdmittedGang) -> bool:
        mine, theirs, own = self._attempt.gang, victim.gang, self._attempt.queue
        queue = self._state.config.queues.get(victim.queue) or ClusterQueue(victim.queue)
        if queue.name == own.name:
            local = (mine.namespace, mine.queue) == (theirs.namespace, theirs.queue)
            scope = (
                PreemptionScope.WithinLocalQueue if local else PreemptionScope.WithinClusterQueue
            )
        elif own.cohort and own.cohort == queue.cohort:
            scope = PreemptionScope.WithinParentCohort
        else:
            related = self._branches(victim) is not None
            scope = PreemptionScope.WithinCohortTree if related else PreemptionScope.AnyClusterQueue
        return any(each.covers(mine, theirs, scope, queue.labels) for each in self._only)

    def _could_reclaim(self, victim: AdmittedGang) -> bool:
        """Whether it could answer an eviction at once, by taking back what the gang borrows."""
        if not self._borrowing or victim.queue == self._attempt.queue.name:
            return False
        kin = self._branches(victim) is not None
        return kin and self._state.config.queues[victim.queue].preemption.reclaim is Preempt.ANY

    def _budgets(self, victim: AdmittedGang) -> list[DisruptionBudget]:
        gang = victim.gang
        return [
            budget
            for budget in self._state.config.budgets.values()
            if budget.namespace == gang.namespace and budget.selector.matches(gang.pod_labels)
        ]

    def fairness(self, victim: AdmittedGang) -> Share:
        """The share of its side of the cohort, where the highest is preempted first."""
        branches = self._branches(victim) if self._fair else None
        return branches[1][-1].share() if branches and branches[1] else NO_SHARE

    def causes(
        self, victims: Collection[AdmittedGang], within: Account | None
    ) -> dict[AdmittedGang, Cause | None]:
        """The grounds for each, if they go together. None for those that then may not go."""
        grounds = {victim: self.grounds(victim, within) for victim in victims}
        with self._account.charged(self._usage):
            shares = {a: a.share() for a in self._account.path} if self._fair else {}
        allowance = _Allowance(self._state, self._attempt)
        causes: dict[AdmittedGang, Cause | None] = {}
        # The largest goes last: a queue is fair game for as long as it borrows anything.
        order = sorted(
            victims, key=lambda v: ([v.usage.get(i, 0) for i in self._contested], v.gang.key)
        )
        with what_if(self._state) as scenario:
            for victim in order:
                valid = (c for c in grounds[victim] if self._holds(c, victim, shares, allowance))
                causes[victim] = next(valid, None)
                account = self._state.config.accounts.queues.get(victim.queue)
                if causes[victim] and account and account is not self._account:
                    scenario.charge(account, victim.usage, -1)
        return causes

    def _holds(
        self,
        cause: Cause,
        victim: AdmittedGang,
        shares: dict[Account, Share],
        allowance: "_Allowance",
    ) -> bool:
        if cause is Cause.DEFRAGMENTATION:
            return allowance.spend(victim, self._budgets(victim))
        if cause in (Cause.IN_QUEUE, Cause.BACKFILL, Cause.SPARE):
            return True
        branches = self._borrower_branches(victim)
        if branches is None or cause is not Cause.FAIR_SHARING:
            return branches is not None
        # Strictly lower, so that the victim's queue can never answer in kind.
        return shares[branches[0][-1]] < branches[1][-1].share()

    def protection(self, victim: AdmittedGang) -> str | None:
        """The policy that keeps a gang from being evicted. None where nothing does."""
        attempt, rules = self._attempt, self._rules
        within = next((a for a in self._account.path[:-1] if not a.would_borrow(self._usage)), None)
        if not self.oversized and self.causes([victim], within)[victim]:
            return None
        if self._cooldown and queue_order(victim.gang) < queue_order(attempt.gang):
            return (
                "it is ahead in line, and this job has just displaced such a job and been displaced"
            )
        if not (victim.queue and attempt.queue.name):
            reason = f"{'it' if attempt.queue.name else 'this job'} is in no queue"
        elif victim.queue == attempt.queue.name:
            reason = (
                f"ClusterQueue {attempt.queue.name} has withinClusterQueue: {rules.within_queue}"
            )
            if rules.within_queue is not Preempt.NEVER:
                reason = self._why_outranked(victim, rules.within_queue)
        elif (branches := self._branches(victim)) is None:
            reason = f"ClusterQueue {victim.queue} is not in this job's cohort"
        elif not all(account.borrows(self._contested) for account in branches[1]):
            reason = f"it is within the quota of ClusterQueue {victim.queue}"
        elif rules.reclaim is Preempt.NEVER:
            reason = f"ClusterQueue {attempt.queue.name} has reclaimWithinCohort: Never"
        else:
            reason = self._why_outranked(victim, rules.reclaim)
        if self._short:
            return reason
        return " and ".join(dict.fromkeys((reason, self._why_not_defragmented(victim))))

    def _why_outranked(self, victim: AdmittedGang, rule: Preempt) -> str:
        if not self._outranks(victim, rule):
            mine = self._attempt.gang.priority
            return f"its priority, {victim.gang.priority}, is not below this job's {mine}"
        if self._fair and not self.oversized:
            return f"this job's queue would have a share no lower than that of {victim.queue}"
        return "this job would have to borrow, and borrowWithinCohort does not cover it"

    def _why_not_defragmented(self, victim: AdmittedGang) -> str:
        attempt = self._attempt
        if not attempt.defragments:
            return "defragmentation is off"
        if shield := self._shield(victim):
            return shield
        if not self._defragmenting:
            start = attempt.gang.queued_at + attempt.policy.defragmentation.after
            return f"defragmentation.after holds it off until {clock(start)}"
        return "the hourly defragmentation budget is spent"


def _pods(victim: AdmittedGang) -> int:
    return sum(share.count for share in victim.admission.quota.pod_sets)


class _Allowance:
    """What defragmentation may still disturb: the hourly budget, and disruption budgets."""

    def __init__(self, state: State, attempt: SchedulingAttempt) -> None:
        self._attempt = attempt
        recent = [lost for at, lost in state.evictions if at > attempt.now - HOUR]
        self._evictions, self._lost = len(recent), sum(recent)
        self._disrupted: Counter[DisruptionBudget] = Counter()

    def spend(self, victim: AdmittedGang, budgets: list[DisruptionBudget]) -> bool:
        policy = self._attempt.policy
        most, most_hours = (
            policy.defragmentation.max_evictions_per_hour,
            policy.defragmentation.max_lost_gpu_hours_per_hour,
        )
        lost = self._lost + lost_work(victim, policy.checkpoints, self._attempt.now)
        if (
            (most is not None and self._evictions >= most)
            or (most_hours is not None and lost > most_hours * HOUR)
            or any(self._disrupted[b] + _pods(victim) > b.allowed for b in budgets)
        ):
            return False
        self._evictions, self._lost = self._evictions + 1, lost
        self._disrupted.update(dict.fromkeys(budgets, _pods(victim)))
        return True
