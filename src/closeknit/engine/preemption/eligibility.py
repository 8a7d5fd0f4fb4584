"""Whom a waiting gang may evict, and on what grounds."""

from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from closeknit.engine.cache.state import State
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

    @classmethod
    def of(cls, attempt: SchedulingAttempt, option: FlavorAssignment) -> "SureVictims":
        rules, usage = attempt.policy.defragmentation, option.usage
        owned = all(amount <= attempt.account.subtree[item] for item, amount in usage.items())
        own = owned and attempt.queue.preemption.within_queue is not Preempt.NEVER
        everywhere = (
            attempt.defragments
            and not attempt.preemption_rules
            and rules == Defragmentation(rules.enabled, rules.after)
            and attempt.now >= attempt.gang.queued_at + rules.after
            and owned
            and not attempt.account.would_borrow(usage)
        )
        return cls(attempt.gang.priority, attempt.queue.name if own else None, everywhere)

    def covers(self, state: State, gang: Gang, queue: str) -> bool:
        if gang.priority >= self.priority:
            return False
        if queue == self.own_queue:
            return True
        guarded = gang.do_not_evict or any(ns == gang.namespace for ns, _ in state.config.budgets)
        return self.everywhere and not guarded


class PreemptionEligibility:
    """Made, and asked, while no gang is supposed gone."""

    def __init__(
        self,
        state: State,
        attempt: SchedulingAttempt,
        option: FlavorAssignment,
        held: Collection[int] | None,
    ):
        """`held` is the columns held for the gang, where it has a hold."""
        self._state, self._attempt, self._usage, self._held = state, attempt, option.usage, held
        self._account, self._rules = attempt.account, attempt.queue.preemption
        self._short = [
            i for i, amount in option.usage.items() if amount > attempt.account.available(i)
        ]
        if attempt.repairing:
            self._short = []
        self._contested = self._short or list(option.usage)
        self._cooldown = state.cooldowns.binds(attempt.gang.key, attempt.now)
        self._fair = attempt.policy.fair_sharing
        self._borrowing = attempt.account.would_borrow(option.usage)

    @cached_property
    def oversized(self) -> bool:
        """A gang that must borrow may not preempt for quota, unless its queue says so."""
        if self._rules.while_borrowing is not Preempt.NEVER:
            return False
        if self._fair and self._rules.reclaim is not Preempt.NEVER:
            return False
        owners = self._account.path[:-1] or self._account.path
        return any(all(self._usage[i] > a.subtree[i] for a in owners) for i in self._short)

    def grounds(self, running: AdmittedGang, within: Account | None) -> list[Cause]:
        """What could justify evicting it, given that the gang will not borrow at `within`."""
        causes: list[Cause] = []
        if self._cooldown and queue_order(running.gang) < queue_order(self._attempt.gang):
            return causes
        if self._is_on_loan(running):
            return [Cause.SPARE]
        if self._is_backfill(running):
            return [Cause.BACKFILL]
        if running.queue == self._attempt.queue.name:
            if self._outranks(running, self._rules.within_queue):
                return [Cause.IN_QUEUE]
        elif branches := self._borrower_branches(running):
            if within in branches[0]:
                causes.append(Cause.RECLAIM)
            elif self._fair:
                causes.append(Cause.FAIR_SHARING)
            elif self._outranks_while_borrowing(running):
                causes.append(Cause.RECLAIM_WHILE_BORROWING)
        if self._defragmenting and self._shield(running) is None:
            causes.append(Cause.DEFRAGMENTATION)
        return causes

    def _is_on_loan(self, running: AdmittedGang) -> bool:
        attempt, spares = self._attempt, self._attempt.policy.spares
        if not attempt.repairing or spares is None:
            return False
        return spares.lends_to(running.gang.priority) and not spares.lends_to(attempt.gang.priority)

    def _is_backfill(self, running: AdmittedGang) -> bool:
        gang = running.gang
        if self._held is None or not gang.evictable or gang.priority > self._attempt.gang.priority:
            return False
        mine = self._attempt.gang
        if gang.priority == mine.priority and gang.queued_at <= mine.queued_at:
            return False  # It would be first in line again, and take the room back.
        if self._could_reclaim(running):
            return False
        on_held_nodes = any(column in self._held for column in running.load)
        return on_held_nodes or (bool(self._short) and running.queue == self._attempt.queue.name)

    def _outranks(self, running: AdmittedGang, rule: Preempt) -> bool:
        mine, theirs = self._attempt.gang, running.gang
        if rule is Preempt.LOWER_OR_NEWER and mine.priority == theirs.priority:
            return mine.queued_at < theirs.queued_at
        return rule is Preempt.ANY or (
            rule is not Preempt.NEVER and theirs.priority < mine.priority
        )

    def _outranks_while_borrowing(self, running: AdmittedGang) -> bool:
        threshold = self._rules.borrowing_threshold
        under = threshold is None or running.gang.priority <= threshold
        return under and self._outranks(running, self._rules.while_borrowing)

    def _borrower_branches(
        self, running: AdmittedGang
    ) -> tuple[list[Account], list[Account]] | None:
        """The paths to the common cohort, where it may be reclaimed from and its side borrows."""
        if not self._outranks(running, self._rules.reclaim):
            return None
        if running.usage.keys().isdisjoint(self._contested):
            return None
        branches = self._branches(running)
        if branches and all(account.borrows(self._contested) for account in branches[1]):
            return branches
        return None

    def _branches(self, running: AdmittedGang) -> tuple[list[Account], list[Account]] | None:
        theirs = self._state.config.accounts.queues.get(running.queue)
        return self._account.branches(theirs) if theirs else None

    @cached_property
    def _defragmenting(self) -> bool:
        attempt = self._attempt
        waited = attempt.now >= attempt.gang.queued_at + attempt.policy.defragmentation.after
        return attempt.defragments and waited and not self._short

    def _shield(self, running: AdmittedGang) -> str | None:
        """What protects a gang from defragmentation."""
        attempt, gang = self._attempt, running.gang
        if gang.priority >= attempt.gang.priority:
            return f"its priority, {gang.priority}, is not below this job's {attempt.gang.priority}"
        if gang.do_not_evict:
            return "it is annotated closeknit.dev/do-not-evict"
        if not gang.recreated:
            return "nothing would make its pods again"
        if attempt.preemption_rules and not self._is_licensed(running):
            return f"no rule of PreemptionConfig {attempt.queue.preemption_config} selects it"
        safe_until = running.admission.quota.at + attempt.policy.defragmentation.min_runtime
        if attempt.now < safe_until and attempt.policy.defragmentation.min_runtime:
            return f"defragmentation.minRuntime covers it until {clock(safe_until)}"
        for budget in self._budgets(running):
            if _pods(running) > budget.allowed:
                return f"PodDisruptionBudget {budget.namespace}/{budget.name} does not allow it"
        if self._could_reclaim(running):
            return f"ClusterQueue {running.queue} may reclaim what this job would borrow"
        return None

    def _is_licensed(self, running: AdmittedGang) -> bool:
        mine, theirs, own = self._attempt.gang, running.gang, self._attempt.queue
        queue = self._state.config.queues.get(running.queue) or ClusterQueue(running.queue)
        if queue.name == own.name:
            local = (mine.namespace, mine.queue) == (theirs.namespace, theirs.queue)
            scope = (
                PreemptionScope.WithinLocalQueue if local else PreemptionScope.WithinClusterQueue
            )
        elif own.cohort and own.cohort == queue.cohort:
            scope = PreemptionScope.WithinParentCohort
        else:
            related = self._branches(running) is not None
            scope = PreemptionScope.WithinCohortTree if related else PreemptionScope.AnyClusterQueue
        return any(
            each.covers(mine, theirs, scope, queue.labels)
            for each in self._attempt.preemption_rules
        )

    def _could_reclaim(self, running: AdmittedGang) -> bool:
        """Whether it could answer an eviction at once, by taking back what the gang borrows."""
        if not self._borrowing or running.queue == self._attempt.queue.name:
            return False
        kin = self._branches(running) is not None
        return kin and self._state.config.queues[running.queue].preemption.reclaim is Preempt.ANY

    def _budgets(self, running: AdmittedGang) -> list[DisruptionBudget]:
        gang = running.gang
        return [
            budget
            for budget in self._state.config.budgets.values()
            if budget.namespace == gang.namespace and budget.selector.matches(gang.pod_labels)
        ]

    def fairness(self, running: AdmittedGang) -> Share:
        """The share of its side of the cohort, where the highest is preempted first."""
        branches = self._branches(running) if self._fair else None
        return branches[1][-1].share() if branches and branches[1] else NO_SHARE

    def causes(
        self, victims: Collection[AdmittedGang], within: Account | None
    ) -> dict[AdmittedGang, Cause | None]:
        """The grounds for each, if they go together. None for those that then may not go."""
        grounds = {running: self.grounds(running, within) for running in victims}
        with self._account.charged(self._usage):
            shares = {a: a.share() for a in self._account.path} if self._fair else {}
        allowance = _Allowance(self._state, self._attempt)
        causes: dict[AdmittedGang, Cause | None] = {}
        # The largest goes last: a queue is fair game for as long as it borrows anything.
        order = sorted(
            victims, key=lambda r: ([r.usage.get(i, 0) for i in self._contested], r.gang.key)
        )
        with ExitStack() as undo:
            for running in order:
                valid = (c for c in grounds[running] if self._holds(c, running, shares, allowance))
                causes[running] = next(valid, None)
                account = self._state.config.accounts.queues.get(running.queue)
                if causes[running] and account and account is not self._account:
                    undo.enter_context(account.charged(running.usage, -1))
        return causes

    def _holds(
        self,
        cause: Cause,
        running: AdmittedGang,
        shares: dict[Account, Share],
        allowance: "_Allowance",
    ) -> bool:
        if cause is Cause.DEFRAGMENTATION:
            return allowance.spend(running, self._budgets(running))
        if cause in (Cause.IN_QUEUE, Cause.BACKFILL, Cause.SPARE):
            return True
        branches = self._borrower_branches(running)
        if branches is None or cause is not Cause.FAIR_SHARING:
            return branches is not None
        # Strictly lower, so that the victim's queue can never answer in kind.
        return shares[branches[0][-1]] < branches[1][-1].share()

    def protection(self, running: AdmittedGang) -> str | None:
        """The policy that keeps a gang from being evicted. None where nothing does."""
        attempt, rules = self._attempt, self._rules
        within = next((a for a in self._account.path[:-1] if not a.would_borrow(self._usage)), None)
        if not self.oversized and self.causes([running], within)[running]:
            return None
        if self._cooldown and queue_order(running.gang) < queue_order(attempt.gang):
            return (
                "it is ahead in line, and this job has just displaced such a job and been displaced"
            )
        if not (running.queue and attempt.queue.name):
            reason = f"{'it' if attempt.queue.name else 'this job'} is in no queue"
        elif running.queue == attempt.queue.name:
            reason = (
                f"ClusterQueue {attempt.queue.name} has withinClusterQueue: {rules.within_queue}"
            )
            if rules.within_queue is not Preempt.NEVER:
                reason = self._why_outranked(running, rules.within_queue)
        elif (branches := self._branches(running)) is None:
            reason = f"ClusterQueue {running.queue} is not in this job's cohort"
        elif not all(account.borrows(self._contested) for account in branches[1]):
            reason = f"it is within the quota of ClusterQueue {running.queue}"
        elif rules.reclaim is Preempt.NEVER:
            reason = f"ClusterQueue {attempt.queue.name} has reclaimWithinCohort: Never"
        else:
            reason = self._why_outranked(running, rules.reclaim)
        if self._short:
            return reason
        return " and ".join(dict.fromkeys((reason, self._why_not_defragmented(running))))

    def _why_outranked(self, running: AdmittedGang, rule: Preempt) -> str:
        if not self._outranks(running, rule):
            mine = self._attempt.gang.priority
            return f"its priority, {running.gang.priority}, is not below this job's {mine}"
        if self._fair and not self.oversized:
            return f"this job's queue would have a share no lower than that of {running.queue}"
        return "this job would have to borrow, and borrowWithinCohort does not cover it"

    def _why_not_defragmented(self, running: AdmittedGang) -> str:
        attempt = self._attempt
        if not attempt.defragments:
            return "defragmentation is off"
        if shield := self._shield(running):
            return shield
        if not self._defragmenting:
            start = attempt.gang.queued_at + attempt.policy.defragmentation.after
            return f"defragmentation.after holds it off until {clock(start)}"
        return "the hourly defragmentation budget is spent"


def _pods(running: AdmittedGang) -> int:
    return sum(share.count for share in running.admission.quota.pod_sets)


class _Allowance:
    """What defragmentation may still disturb: the hourly budget, and disruption budgets."""

    def __init__(self, state: State, attempt: SchedulingAttempt) -> None:
        self._attempt = attempt
        recent = [lost for at, lost in state.evictions if at > attempt.now - HOUR]
        self._evictions, self._lost = len(recent), sum(recent)
        self._disrupted: Counter[DisruptionBudget] = Counter()

    def spend(self, running: AdmittedGang, budgets: list[DisruptionBudget]) -> bool:
        policy = self._attempt.policy
        most, most_hours = (
            policy.defragmentation.max_evictions_per_hour,
            policy.defragmentation.max_lost_gpu_hours_per_hour,
        )
        lost = self._lost + lost_work(running, policy.checkpoints, self._attempt.now)
        if (
            (most is not None and self._evictions >= most)
            or (most_hours is not None and lost > most_hours * HOUR)
            or any(self._disrupted[b] + _pods(running) > b.allowed for b in budgets)
        ):
            return False
        self._evictions, self._lost = self._evictions + 1, lost
        self._disrupted.update(dict.fromkeys(budgets, _pods(running)))
        return True
