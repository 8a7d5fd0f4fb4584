"""A waiting gang's claim to quota, and how it compares with each gang that it might evict."""

from functools import cached_property, partial
from math import inf
from typing import NamedTuple, TypeAlias

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.fair_sharing import Strategies
from closeknit.engine.queueing.attempt import SchedulingAttempt, place_in_line
from closeknit.engine.queueing.short_jobs import reordering_queue
from closeknit.engine.quota.accounts import NO_SHARE, Account, Branches, Share
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import ClusterQueue, Gang, Preempt
from closeknit.model.policy import PreemptionStrategy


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


def outranks_lowest(state: State, gang: Gang, rule: Preempt) -> bool:
    """Whether a ClusterQueue's rule could let the gang evict the lowest admitted gang."""
    return bool(state.priorities) and _outranks(gang, rule, min(state.priorities))


def outranks_anyone(state: State, gang: Gang, queue: ClusterQueue, defragments: bool) -> bool:
    """A shortcut: whether the priority test for any cause passes for the lowest admitted gang."""
    rules, lowest = queue.preemption, min(state.priorities, default=None)
    return lowest is not None and (
        (defragments and lowest < gang.priority)
        or queue.name in state.booked.by_queue
        or _outranks(gang, rules.within_queue, lowest)
        or _outranks(gang, rules.reclaim, lowest)
    )


class Claim:
    """Where one waiting gang stands towards the others, by priority and by quota.

    Build it outside any `what_if` block, because it records the gang's quota position.
    """

    def __init__(self, state: State, attempt: SchedulingAttempt, flavors: FlavorAssignment) -> None:
        self.state, self.attempt, self.usage = state, attempt, flavors.usage
        self.account, self.rules = attempt.account, attempt.queue.preemption
        self.short = [] if attempt.repairing else list(attempt.quota_shortfall(flavors.usage))
        """The quotas of which it lacks some."""
        self.contested = self.short or list(flavors.usage)
        self.fair = attempt.policy.fair_sharing
        self.borrowing = attempt.account.would_borrow(flavors.usage)
        self.within_nominal = all(n <= self.account.subtree[i] for i, n in self.usage.items())
        self.only = state.config.preemption_rules(attempt.queue)
        """The rules of a PreemptionConfig, where only the gangs that they select may be moved."""

    @cached_property
    def oversized(self) -> bool:
        """A gang that must borrow may not preempt for quota, unless its queue says so."""
        if self.rules.while_borrowing is not Preempt.NEVER:
            return False
        if self.fair and self.rules.reclaim is not Preempt.NEVER:
            return False
        return any(self.usage[item] > self.account.most_owned(item) for item in self.short)

    @cached_property
    def owner(self) -> Account | None:
        """The lowest of its queue and cohorts that would not borrow, even if nobody left."""
        account, usage = self.account, self.usage
        if self.fair:
            # A queue reclaims the quota that is contested, whatever else it borrows.
            contested = {item: usage[item] for item in self.contested}
            return None if account.would_borrow(contested) else account
        return next((a for a in account.path[:-1] if not account.would_overdraw(a, usage)), None)

    def has_better_claim(self, victim: AdmittedGang) -> bool:
        """Whether the victim's side borrows from the waiting gang's, as things stand."""
        branches = self.branches(victim)
        return branches is not None and self.owner in branches[0]

    def competes(self, victim: AdmittedGang) -> bool:
        """Whether it uses quota that the gang lacks, or any of its quota if it lacks only room."""
        return not victim.usage.keys().isdisjoint(self.contested)

    def outranks(self, victim: Victim, rule: Preempt) -> bool:
        return _outranks(self.attempt.gang, rule, victim.gang.priority, victim.gang.queued_at)

    def yields_to(self, victim: Victim) -> bool:
        """Whether the policy lets a newer gang of its queue and priority go before it.

        Evicting that gang for being newer would undo the turn that it has just been given.
        """
        state, gang = self.state, self.attempt.gang
        if victim.gang.priority != gang.priority or not reordering_queue(state.config, gang):
            return False
        if self.attempt.policy.users.half_life and victim.gang.user != gang.user:
            return True
        return place_in_line(state, victim.gang) < place_in_line(state, gang)

    def borrower_branches(self, victim: Victim) -> Branches | None:
        """The paths to the common cohort, if the victim's side borrows and can be reclaimed."""
        branches = self.outranks(victim, self.rules.reclaim) and self.branches(victim)
        if not branches:
            return None
        if isinstance(victim, Newcomer):
            borrows = not any(a.subtree.get(i) for a in branches[1] for i in self.usage)
        else:
            borrows = self.competes(victim) and all(a.borrows(self.contested) for a in branches[1])
        return branches if borrows else None

    def branches(self, victim: Victim) -> Branches | None:
        theirs = self.state.config.accounts.queues.get(victim.queue)
        return self.account.branches(theirs) if theirs else None

    def could_reclaim(self, victim: Victim) -> bool:
        """Whether it could answer an eviction at once, by taking back what the gang borrows."""
        if not self.borrowing or victim.queue == self.attempt.queue.name:
            return False
        kin = self.branches(victim) is not None
        return kin and self.state.config.queues[victim.queue].preemption.reclaim is Preempt.ANY

    def fairness(self, victim: AdmittedGang) -> Share:
        """The share of its side of the cohort, with the waiting gang. The highest pays first."""
        branches = self.branches(victim) if self.fair else None
        if branches is None:
            return NO_SHARE
        with self.account.charged(self.usage):
            return (branches[1][-1] if branches[1] else self.account).share()

    def shares_allow(
        self, victim: AdmittedGang, branches: Branches, strategies: Strategies, *, with_past: bool
    ) -> bool:
        with self.account.charged(self.usage):
            mine = branches[0][-1].share(with_past=with_past)
        theirs = partial(branches[1][-1].share, with_past=with_past)
        if PreemptionStrategy.INITIAL_SHARE in strategies and mine < theirs():
            return True
        with branches[1][0].charged(victim.usage, -1):
            return PreemptionStrategy.FINAL_SHARE in strategies and mine <= theirs()

    def why_not_lower(self, victim: Victim) -> str:
        mine = self.attempt.gang.priority
        return f"its priority, {victim.gang.priority}, is not below this job's {mine}"
