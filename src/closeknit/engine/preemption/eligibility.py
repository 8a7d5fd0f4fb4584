"""The rules on which gangs a waiting gang may evict, and for what cause."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from itertools import groupby
from math import inf
from typing import NamedTuple, TypeAlias

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.preemption.fair_sharing import Strategies
from closeknit.engine.queueing.attempt import SchedulingAttempt, place_in_line, queue_order
from closeknit.engine.queueing.short_jobs import reordering_queue
from closeknit.engine.quota.accounts import NO_SHARE, Account, Branches, Share
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import (
    Cause,
    ClusterQueue,
    Defragmentation,
    DisruptionBudget,
    Gang,
    Preempt,
    Preemption,
)
from closeknit.model.policy import PreemptionStrategy
from closeknit.model.preemption_rules import PreemptionScope
from closeknit.model.text import clock

HOUR = 3600.0
FROM_BORROWERS = (Cause.RECLAIM, Cause.RECLAIM_WHILE_BORROWING, Cause.FAIR_SHARING)


class Newcomer(NamedTuple):
    """A gang considered as a victim without knowing when or where it starts."""

    gang: Gang
    queue: str


Victim: TypeAlias = AdmittedGang | Newcomer


def _outranks(gang: Gang, rule: Preempt, priority: int, queued_at: float = inf) -> bool:
    """Whether a ClusterQueue's rule lets the gang evict one of this priority and age."""
    if rule is Preempt.LOWER_OR_NEWER and priority == gang.priority:
        return gang.queued_at < queued_at
    return rule is Preempt.ANY or (rule is not Preempt.NEVER and priority < gang.priority)


def outranks_anyone(state: State, gang: Gang, queue: ClusterQueue, defragments: bool) -> bool:
    """A shortcut: whether the priority test in `grounds` passes for the lowest admitted gang."""
    rules, lowest = queue.preemption, min(state.priorities, default=None)
    return lowest is not None and (
        (defragments and lowest < gang.priority)
        or queue.name in state.booked.by_queue
        or _outranks(gang, rules.within_queue, lowest)
        or _outranks(gang, rules.reclaim, lowest)
    )


class PreemptionEligibility:
    """Decides which gangs one waiting gang may evict. Preemption and holds both ask `grounds`.

    Build it outside any `what_if` block, because it records the gang's quota position.
    """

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
        self.within_nominal = all(n <= self._account.subtree[i] for i, n in self._usage.items())
        self._defragments_at = attempt.gang.queued_at + attempt.policy.defragmentation.after

    @cached_property
    def oversized(self) -> bool:
        """A gang that must borrow may not preempt for quota, unless its queue says so."""
        if self._rules.while_borrowing is not Preempt.NEVER:
            return False
        if self._fair and self._rules.reclaim is not Preempt.NEVER:
            return False
        return any(self._usage[item] > self._account.most_owned(item) for item in self._short)

    @cached_property
    def owner(self) -> Account | None:
        """The lowest of its queue and cohorts that would not borrow, even if nobody left."""
        account, usage = self._account, self._usage
        if self._fair:
            # A queue reclaims the quota that is contested, whatever else it borrows.
            contested = {item: usage[item] for item in self._contested}
            return None if account.would_borrow(contested) else account
        return next((a for a in account.path[:-1] if not account.would_overdraw(a, usage)), None)

    def has_better_claim(self, victim: AdmittedGang) -> bool:
        """Whether the victim's side borrows from the waiting gang's, as things stand."""
        branches = self._branches(victim)
        return branches is not None and self.owner in branches[0]

    def competes(self, victim: AdmittedGang) -> bool:
        """Whether it uses quota that the gang lacks, or any of its quota if it lacks only room."""
        return not victim.usage.keys().isdisjoint(self._contested)

    def grounds(self, victim: Victim, within: Account | None) -> list[Cause]:
        """Every cause for which the victim may be evicted, the preferred one first.

        The waiting gang is taken not to borrow at `within`. For a `Newcomer`, only causes that
        are certain are given.
        """
        if self._immunity(victim.gang):
            return []
        causes = [Cause.SPARE] if self._is_on_loan(victim) else []
        booked, queue = self._state.booked, self._attempt.queue.name
        if booked.by_queue and isinstance(victim, AdmittedGang) and booked.has_lent(queue, victim):
            causes.append(Cause.BOOKING_LOAN)
        if self._is_backfill(victim):
            causes.append(Cause.BACKFILL)
        if victim.queue == self._attempt.queue.name:
            if self._outranks(victim, self._rules.within_queue) and not self._yields_to(victim):
                return [*causes, Cause.IN_QUEUE]
        elif branches := self._borrower_branches(victim):
            if within in branches[0]:
                causes.append(Cause.RECLAIM)
            elif self._fair:
                causes.append(Cause.FAIR_SHARING)
            elif self._outranks_while_borrowing(victim):
                causes.append(Cause.RECLAIM_WHILE_BORROWING)
        if self._attempt.defragments and self._has_quota(victim) and not self._shield(victim):
            causes.append(Cause.DEFRAGMENTATION)
        return causes

    def candidates(self, within: Account | None) -> list[AdmittedGang]:
        """The admitted gangs, less those of queues for which `grounds` is sure to be of no use."""
        state, name = self._state, self._attempt.queue.name
        lent = self._attempt.repairing or state.booked.by_queue
        if self._attempt.defragments or lent or (self._held is not None and state.evictable_count):
            return list(state.admitted.values())
        own = list(state.admitted_in.get(name, {}).values())
        others = (q for q in self._borrowers_in_reach(own, within) if q != name)
        return [*own, *(each for q in others for each in state.admitted_in[q].values())]

    def _borrowers_in_reach(self, own: list[AdmittedGang], within: Account | None) -> list[str]:
        """The queues that borrow, and that the gang might take quota from."""
        state, account, rules = self._state, self._account, self._rules
        may_borrow = self._fair or rules.while_borrowing is not Preempt.NEVER
        if rules.reclaim is Preempt.NEVER or account.parent is None or not (within or may_borrow):
            return []
        # Its claim is at its best once every gang of its own that it may evict has gone.
        best = dict(self._usage)
        for each in own:
            for item, amount in each.usage.items() if self.grounds(each, within) else ():
                best[item] = best.get(item, 0) - amount
        needed = {item: best[item] for item in self._usage}
        if within is account and not self._fair and account.would_borrow(needed):
            return []
        accounts = state.config.accounts.queues
        state.ledger.work.spend(2 * len(accounts))
        queues = (q for q in state.admitted_in if q in accounts)
        if self._fair and within is None:
            with account.charged(best):
                least = account.share(with_past=False)
            queues = (
                q
                for q in queues
                if accounts[q].parent is not account.parent
                or least <= accounts[q].share(with_past=False)
            )
        return [q for q in queues if accounts[q].borrows(self._contested)]

    def is_sure_victim(self, gang: Gang, queue: str, *, for_quota: bool = False) -> bool:
        """Whether a hold can ignore a lower-priority gang, as its owner can evict it at any time.

        With `for_quota`, the owner must be able to do so even if that gang has taken its quota.
        """
        if gang.priority >= self._attempt.gang.priority or not self.within_nominal:
            return False
        victim = Newcomer(gang, queue)
        causes = self.grounds(victim, self._account)
        if Cause.IN_QUEUE in causes or self._borrowing:
            return Cause.IN_QUEUE in causes
        if Cause.RECLAIM in causes:
            # A borrower is let in to be evicted only where the policy accepts that of any gang.
            return self._attempt.defragments and self._shield(victim) is None
        return Cause.DEFRAGMENTATION in causes and not for_quota

    def lends_to(self, gang: Gang, queue: str, *, for_quota: bool) -> bool:
        """Whether an `evictable` gang could be made to give back held nodes, or held quota."""
        victim = Newcomer(gang, queue)
        if not gang.evictable or Cause.BACKFILL not in self.grounds(victim, None):
            return False
        regains = queue == self._attempt.queue.name or self._outranks(victim, self._rules.reclaim)
        return not for_quota or (regains and self.within_nominal)

    def _has_quota(self, victim: Victim) -> bool:
        """Whether the gang has its quota by the time it evicts, which defragmentation needs."""
        if not isinstance(victim, Newcomer):
            return not self._short
        # A hold waits for quota that cannot be preempted, and an unrelated queue cannot take it.
        awaited = self._rules == Preemption() and not self._branches(victim)
        return awaited or self._account.covers(self._usage)

    def _immunity(self, gang: Gang) -> str | None:
        """What protects a gang from this one, whatever the cause."""
        if gang.unmanaged:
            return "it began outside the queues or cannot be read, and could not be queued again"
        if self._cooldown and queue_order(gang) < queue_order(self._attempt.gang):
            return (
                "it is ahead in line, and this job has just displaced such a job and been "
                "displaced itself, so the two could evict each other for ever"
            )
        rules = self._attempt.node_set.rules
        return "this job's podAffinity selects it" if rules and rules.attracted_to(gang) else None

    def _is_on_loan(self, victim: Victim) -> bool:
        attempt, spares = self._attempt, self._attempt.policy.spares
        if not attempt.repairing or spares is None:
            return False
        return spares.lends_to(victim.gang.priority) and not spares.lends_to(attempt.gang.priority)

    def _is_backfill(self, victim: Victim) -> bool:
        gang, held = victim.gang, self._held
        if held is None or not gang.evictable or self._could_reclaim(victim):
            return False
        if not self._outranks(victim, Preempt.LOWER_OR_NEWER):
            return False  # It would be first in the queue again, and take the room back.
        if isinstance(victim, Newcomer) or any(column in held for column in victim.load):
            return True
        return bool(self._short) and victim.queue == self._attempt.queue.name

    def _outranks(self, victim: Victim, rule: Preempt) -> bool:
        return _outranks(self._attempt.gang, rule, victim.gang.priority, victim.gang.queued_at)

    def _yields_to(self, victim: Victim) -> bool:
        """Whether the policy lets a newer gang of its queue and priority go before it.

        Evicting that gang for being newer would undo the turn that it has just been given.
        """
        state, gang = self._state, self._attempt.gang
        if victim.gang.priority != gang.priority or not reordering_queue(state.config, gang):
            return False
        if self._attempt.policy.users.half_life and victim.gang.user != gang.user:
            return True
        return place_in_line(state, victim.gang) < place_in_line(state, gang)

    def _outranks_while_borrowing(self, victim: Victim) -> bool:
        threshold = self._rules.borrowing_threshold
        under = threshold is None or victim.gang.priority <= threshold
        return under and self._outranks(victim, self._rules.while_borrowing)

    def _borrower_branches(self, victim: Victim) -> Branches | None:
        """The paths to the common cohort, if the victim's side borrows and can be reclaimed."""
        branches = self._outranks(victim, self._rules.reclaim) and self._branches(victim)
        if not branches:
            return None
        if isinstance(victim, Newcomer):
            borrows = not any(a.subtree.get(i) for a in branches[1] for i in self._usage)
        else:
            borrows = self.competes(victim) and all(a.borrows(self._contested) for a in branches[1])
        return branches if borrows else None

    def _branches(self, victim: Victim) -> Branches | None:
        theirs = self._state.config.accounts.queues.get(victim.queue)
        return self._account.branches(theirs) if theirs else None

    def _shield(self, victim: Victim) -> str | None:
        """What protects a gang from defragmentation, where that is on."""
        attempt, gang, limits = self._attempt, victim.gang, self._attempt.policy.defragmentation
        if gang.priority >= attempt.gang.priority:
            return self._why_outranked(victim, Preempt.NEVER)
        if gang.do_not_evict:
            return "it is annotated closeknit.dev/do-not-evict"
        if not gang.recreated:
            return "no controller would create its pods again"
        if self._only and not self._is_selected(victim):
            return f"no rule of PreemptionConfig {attempt.queue.preemption_config} selects it"
        if isinstance(victim, Newcomer):
            limited = self._only or limits != Defragmentation(limits.enabled, limits.after)
            if limited or any(ns == gang.namespace for ns, _ in self._state.config.budgets):
                return "a limit or a PodDisruptionBudget may protect it when the eviction is due"
        elif limits.min_runtime and attempt.now < (until := victim.at + limits.min_runtime):
            return f"defragmentation.minRuntime protects it until {clock(until)}"
        elif budget := next((b for b in self._budgets(gang) if _pods(victim) > b.allowed), None):
            return f"PodDisruptionBudget {budget.namespace}/{budget.name} does not allow it"
        if self._could_reclaim(victim):
            return f"ClusterQueue {victim.queue} may reclaim what this job would borrow"
        if attempt.now < self._defragments_at:
            return f"defragmentation.after makes this job wait until {clock(self._defragments_at)}"
        return None

    def _is_selected(self, victim: Victim) -> bool:
        mine, theirs, own = self._attempt.gang, victim.gang, self._attempt.queue
        queue = self._state.config.queues.get(victim.queue) or ClusterQueue(victim.queue)
        local = (mine.namespace, mine.queue) == (theirs.namespace, theirs.queue)
        if queue.name == own.name and local:
            scope = PreemptionScope.WithinLocalQueue
        elif queue.name == own.name:
            scope = PreemptionScope.WithinClusterQueue
        elif own.cohort and own.cohort == queue.cohort:
            scope = PreemptionScope.WithinParentCohort
        else:
            related = self._branches(victim) is not None
            scope = PreemptionScope.WithinCohortTree if related else PreemptionScope.AnyClusterQueue
        return any(each.covers(mine, theirs, scope, queue.labels) for each in self._only)

    def _could_reclaim(self, victim: Victim) -> bool:
        """Whether it could answer an eviction at once, by taking back what the gang borrows."""
        if not self._borrowing or victim.queue == self._attempt.queue.name:
            return False
        kin = self._branches(victim) is not None
        return kin and self._state.config.queues[victim.queue].preemption.reclaim is Preempt.ANY

    def _budgets(self, gang: Gang) -> list[DisruptionBudget]:
        budgets = (b for b in self._state.config.budgets.values() if b.namespace == gang.namespace)
        return [budget for budget in budgets if budget.selector.matches(gang.pod_labels)]

    def fairness(self, victim: AdmittedGang) -> Share:
        """The share of its side of the cohort, with the waiting gang. The highest pays first."""
        branches = self._branches(victim) if self._fair else None
        if branches is None:
            return NO_SHARE
        with self._account.charged(self._usage):
            return (branches[1][-1] if branches[1] else self._account).share()

    def causes(
        self, victims: Collection[AdmittedGang], within: Account | None, strategies: Strategies
    ) -> dict[AdmittedGang, Cause | None]:
        """The cause for each, if they go together. None for those that then may not go."""
        grounds = {victim: self.grounds(victim, within) for victim in victims}
        allowance = _Allowance(self._state, self._attempt)

        def order(victim: AdmittedGang) -> tuple[object, ...]:
            # Near victims lower the gang's own share, so they go first. The largest is last: a
            # queue can be reclaimed from as long as it borrows anything.
            size = [victim.usage.get(item, 0) for item in self._contested]
            return self._remoteness(victim) if self._fair else 0, size, victim.gang.key

        def stands(cause: Cause, victim: AdmittedGang) -> bool:
            if cause is Cause.DEFRAGMENTATION:
                return allowance.spend(victim, self._budgets(victim.gang))
            return self.still_applies(cause, victim, strategies)

        causes: dict[AdmittedGang, Cause | None] = {}
        with what_if(self._state) as scenario:
            for victim in sorted(victims, key=order):
                causes[victim] = next((c for c in grounds[victim] if stands(c, victim)), None)
                account = self._state.config.accounts.queues.get(victim.queue)
                if causes[victim] and account:
                    scenario.charge(account, victim.usage, -1)
        return causes

    def out_of_reach(
        self, grounds: Mapping[AdmittedGang, list[Cause]], strategies: Strategies
    ) -> set[AdmittedGang]:
        """Those that fair sharing would protect even if every nearer gang were evicted first."""
        found: set[AdmittedGang] = set()
        with what_if(self._state) as scenario:
            for _, group in groupby(sorted(grounds, key=self._remoteness), self._remoteness):
                alike = list(group)
                for victim in alike:
                    if not any(self.still_applies(c, victim, strategies) for c in grounds[victim]):
                        found.add(victim)
                for victim in alike:
                    if victim not in found and (branches := self._branches(victim)):
                        scenario.charge((branches[1] or [self._account])[0], victim.usage, -1)
        return found

    def _remoteness(self, victim: AdmittedGang) -> int:
        """How many steps lead up to the cohort that it shares with the gang."""
        branches = self._branches(victim)
        return len(branches[0]) if branches else 0

    def still_applies(self, cause: Cause, victim: AdmittedGang, strategies: Strategies) -> bool:
        """Whether one of its `grounds` holds with the quota as earlier victims have left it."""
        if cause not in FROM_BORROWERS:
            return True
        branches = self._borrower_branches(victim)
        if branches is None or cause is not Cause.FAIR_SHARING:
            return branches is not None
        # Past borrowing may forbid an eviction, but never justifies one. It changes with time
        # alone, so two queues would otherwise evict each other by turns for ever.
        if not self._shares_allow(victim, branches, strategies, with_past=False):
            return False
        remembers = self._attempt.policy.share_half_life is not None
        return not remembers or self._shares_allow(victim, branches, strategies, with_past=True)

    def _shares_allow(
        self, victim: AdmittedGang, branches: Branches, strategies: Strategies, *, with_past: bool
    ) -> bool:
        with self._account.charged(self._usage):
            mine = branches[0][-1].share(with_past=with_past)
        theirs = partial(branches[1][-1].share, with_past=with_past)
        if PreemptionStrategy.INITIAL_SHARE in strategies and mine < theirs():
            return True
        with branches[1][0].charged(victim.usage, -1):
            return PreemptionStrategy.FINAL_SHARE in strategies and mine <= theirs()

    def _past_protects(self, victim: AdmittedGang) -> bool:
        """Whether the shares would allow its eviction, were it not for past borrowing."""
        if not (branches := self._borrower_branches(victim)) or not all(branches):
            return False
        strategies = self._attempt.policy.preemption_strategies
        allow = partial(self._shares_allow, victim, branches, strategies)
        return allow(with_past=False) and not allow(with_past=True)

    def protection(self, victim: AdmittedGang) -> str | None:
        """The policy that keeps a gang from being evicted. None where nothing does."""
        attempt, rules = self._attempt, self._rules
        strategies = attempt.policy.preemption_strategies
        if not self.oversized and self.causes([victim], self.owner, strategies)[victim]:
            return None
        if immunity := self._immunity(victim.gang):
            return immunity
        if not (victim.queue and attempt.queue.name):
            reason = f"{'it' if attempt.queue.name else 'this job'} is in no queue"
        elif victim.queue == attempt.queue.name:
            reason = f"ClusterQueue {victim.queue} has withinClusterQueue: {rules.within_queue}"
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
        shield = self._shield(victim) if attempt.defragments else "defragmentation is off"
        shield = shield or "the hourly defragmentation budget is spent"
        return " and ".join(dict.fromkeys((reason, shield)))

    def _why_outranked(self, victim: Victim, rule: Preempt) -> str:
        if not self._outranks(victim, rule):
            mine = self._attempt.gang.priority
            return f"its priority, {victim.gang.priority}, is not below this job's {mine}"
        if victim.queue == self._attempt.queue.name and self._yields_to(victim):
            return "it is newer, but the SchedulerPolicy lets it go before this job"
        if self._fair and not self.oversized:
            if isinstance(victim, AdmittedGang) and self._past_protects(victim):
                return f"this job's queue has lately borrowed more than {victim.queue} has"
            if PreemptionStrategy.INITIAL_SHARE not in self._attempt.policy.preemption_strategies:
                return f"this job's queue would have a higher share than {victim.queue} without it"
            return f"this job's queue would have a share no lower than that of {victim.queue}"
        return "this job would have to borrow, and borrowWithinCohort does not cover it"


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
        most = policy.defragmentation.max_evictions_per_hour
        most_hours = policy.defragmentation.max_lost_gpu_hours_per_hour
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
