"""The rules on which gangs a waiting gang may evict, and for what cause."""

from collections.abc import Collection, Mapping
from itertools import groupby

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.claim import Claim, Newcomer, Victim, outranks_lowest
from closeknit.engine.preemption.defragmentation import Allowance, shield
from closeknit.engine.preemption.fair_sharing import Strategies
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Cause, Gang, Preempt, Preemption

FROM_BORROWERS = (Cause.RECLAIM, Cause.RECLAIM_WHILE_BORROWING, Cause.FAIR_SHARING)


class PreemptionEligibility(Claim):
    """Decides which gangs one waiting gang may evict. Preemption and holds both ask `grounds`."""

    def __init__(
        self,
        state: State,
        attempt: SchedulingAttempt,
        flavors: FlavorAssignment,
        held: Collection[int] | None,
    ):
        """`held` is the columns held for the gang, where it has a hold."""
        super().__init__(state, attempt, flavors)
        self._held = held
        self._cooldown = state.cooldowns.binds(attempt.gang.key, attempt.now)

    def grounds(self, victim: Victim, within: Account | None) -> list[Cause]:
        """Every cause for which the victim may be evicted, the preferred one first.

        The waiting gang is taken not to borrow at `within`. For a `Newcomer`, only causes that
        are certain are given.
        """
        if self.immunity(victim.gang):
            return []
        causes = [Cause.SPARE] if self._is_on_loan(victim) else []
        booked, queue = self.state.booked, self.attempt.queue.name
        if booked.by_queue and isinstance(victim, AdmittedGang) and booked.has_lent(queue, victim):
            causes.append(Cause.BOOKING_LOAN)
        if self._is_backfill(victim):
            causes.append(Cause.BACKFILL)
        if victim.queue == self.attempt.queue.name:
            if self.outranks(victim, self.rules.within_queue) and not self.yields_to(victim):
                return [*causes, Cause.IN_QUEUE]
        elif branches := self.borrower_branches(victim):
            if within in branches[0]:
                causes.append(Cause.RECLAIM)
            elif self.fair:
                causes.append(Cause.FAIR_SHARING)
            elif self._outranks_while_borrowing(victim):
                causes.append(Cause.RECLAIM_WHILE_BORROWING)
        if self.attempt.defragments and self._has_quota(victim) and not shield(self, victim):
            causes.append(Cause.DEFRAGMENTATION)
        return causes

    def candidates(self, within: Account | None) -> list[AdmittedGang]:
        """The admitted gangs, less those of queues for which `grounds` is sure to be of no use."""
        state, name = self.state, self.attempt.queue.name
        lent = self.attempt.repairing or state.booked.by_queue
        if self.attempt.defragments or lent or (self._held is not None and state.evictable_count):
            return list(state.admitted.values())
        outranks = outranks_lowest(state, self.attempt.gang, self.rules.within_queue)
        own = list(state.admitted_in.get(name, {}).values()) if outranks else []
        others = (q for q in self._borrowers_in_reach(own, within) if q != name)
        return [*own, *(each for q in others for each in state.admitted_in[q].values())]

    def _borrowers_in_reach(self, own: list[AdmittedGang], within: Account | None) -> list[str]:
        """The queues that borrow, and that the gang might take quota from."""
        state, account, rules = self.state, self.account, self.rules
        may_borrow = self.fair or rules.while_borrowing is not Preempt.NEVER
        if rules.reclaim is Preempt.NEVER or account.parent is None or not (within or may_borrow):
            return []
        # Its claim is at its best once every gang of its own that it may evict has gone.
        best = dict(self.usage)
        for each in own:
            for item, amount in each.usage.items() if self.grounds(each, within) else ():
                best[item] = best.get(item, 0) - amount
        needed = {item: best[item] for item in self.usage}
        if within is account and not self.fair and account.would_borrow(needed):
            return []
        accounts = state.config.accounts.queues
        state.ledger.work.spend(2 * len(accounts))
        queues = (q for q in state.admitted_in if q in accounts)
        if self.fair and within is None:
            with account.charged(best):
                least = account.share(with_past=False)
            queues = (
                q
                for q in queues
                if accounts[q].parent is not account.parent
                or least <= accounts[q].share(with_past=False)
            )
        return [q for q in queues if accounts[q].borrows(self.contested)]

    def is_sure_victim(self, gang: Gang, queue: str, *, for_quota: bool = False) -> bool:
        """Whether a hold can ignore a lower-priority gang, as its owner can evict it at any time.

        With `for_quota`, the owner must be able to do so even if that gang has taken its quota.
        """
        if gang.priority >= self.attempt.gang.priority or not self.within_nominal:
            return False
        victim = Newcomer(gang, queue)
        causes = self.grounds(victim, self.account)
        if Cause.IN_QUEUE in causes or self.borrowing:
            return Cause.IN_QUEUE in causes
        if Cause.RECLAIM in causes:
            # A borrower is let in to be evicted only where the policy accepts that of any gang.
            return self.attempt.defragments and shield(self, victim) is None
        return Cause.DEFRAGMENTATION in causes and not for_quota

    def lends_to(self, gang: Gang, queue: str, *, for_quota: bool) -> bool:
        """Whether an `evictable` gang could be made to give back held nodes, or held quota."""
        victim = Newcomer(gang, queue)
        if not gang.evictable or Cause.BACKFILL not in self.grounds(victim, None):
            return False
        regains = queue == self.attempt.queue.name or self.outranks(victim, self.rules.reclaim)
        return not for_quota or (regains and self.within_nominal)

    def _has_quota(self, victim: Victim) -> bool:
        """Whether the gang has its quota by the time it evicts, which defragmentation needs."""
        if not isinstance(victim, Newcomer):
            return not self.short
        # A hold waits for quota that cannot be preempted, and an unrelated queue cannot take it.
        awaited = self.rules == Preemption() and not self.branches(victim)
        return awaited or self.account.covers(self.usage)

    def immunity(self, gang: Gang) -> str | None:
        """What protects a gang from this one, whatever the cause."""
        if gang.unmanaged:
            return "it began outside the queues or cannot be read, and could not be queued again"
        if self._cooldown and queue_order(gang) < queue_order(self.attempt.gang):
            return (
                "it is ahead in line, and this job has just displaced such a job and been "
                "displaced itself, so the two could evict each other for ever"
            )
        rules = self.attempt.node_set.rules
        return "this job's podAffinity selects it" if rules and rules.attracted_to(gang) else None

    def _is_on_loan(self, victim: Victim) -> bool:
        attempt, spares = self.attempt, self.attempt.policy.spares
        if not attempt.repairing or spares is None:
            return False
        return spares.lends_to(victim.gang.priority) and not spares.lends_to(attempt.gang.priority)

    def _is_backfill(self, victim: Victim) -> bool:
        gang, held = victim.gang, self._held
        if held is None or not gang.evictable or self.could_reclaim(victim):
            return False
        if not self.outranks(victim, Preempt.LOWER_OR_NEWER):
            return False  # It would be first in the queue again, and take the room back.
        if isinstance(victim, Newcomer) or any(column in held for column in victim.load):
            return True
        return bool(self.short) and victim.queue == self.attempt.queue.name

    def _outranks_while_borrowing(self, victim: Victim) -> bool:
        threshold = self.rules.borrowing_threshold
        under = threshold is None or victim.gang.priority <= threshold
        return under and self.outranks(victim, self.rules.while_borrowing)

    def causes(
        self, victims: Collection[AdmittedGang], within: Account | None, strategies: Strategies
    ) -> dict[AdmittedGang, Cause | None]:
        """The cause for each, if they go together. None for those that then may not go."""
        grounds = {victim: self.grounds(victim, within) for victim in victims}
        allowance = Allowance(self.state, self.attempt)

        def order(victim: AdmittedGang) -> tuple[object, ...]:
            # Near victims lower the gang's own share, so they go first. The largest is last: a
            # queue can be reclaimed from as long as it borrows anything.
            size = [victim.usage.get(item, 0) for item in self.contested]
            return self._remoteness(victim) if self.fair else 0, size, victim.gang.key

        def stands(cause: Cause, victim: AdmittedGang) -> bool:
            if cause is Cause.DEFRAGMENTATION:
                return allowance.spend(victim)
            return self.still_applies(cause, victim, strategies)

        causes: dict[AdmittedGang, Cause | None] = {}
        with what_if(self.state) as scenario:
            for victim in sorted(victims, key=order):
                causes[victim] = next((c for c in grounds[victim] if stands(c, victim)), None)
                account = self.state.config.accounts.queues.get(victim.queue)
                if causes[victim] and account:
                    scenario.charge(account, victim.usage, -1)
        return causes

    def out_of_reach(
        self, grounds: Mapping[AdmittedGang, list[Cause]], strategies: Strategies
    ) -> set[AdmittedGang]:
        """Those that fair sharing would protect even if every nearer gang were evicted first."""
        found: set[AdmittedGang] = set()
        with what_if(self.state) as scenario:
            for _, group in groupby(sorted(grounds, key=self._remoteness), self._remoteness):
                alike = list(group)
                for victim in alike:
                    if not any(self.still_applies(c, victim, strategies) for c in grounds[victim]):
                        found.add(victim)
                for victim in alike:
                    if victim not in found and (branches := self.branches(victim)):
                        scenario.charge((branches[1] or [self.account])[0], victim.usage, -1)
        return found

    def _remoteness(self, victim: AdmittedGang) -> int:
        """How many steps lead up to the cohort that it shares with the gang."""
        branches = self.branches(victim)
        return len(branches[0]) if branches else 0

    def still_applies(self, cause: Cause, victim: AdmittedGang, strategies: Strategies) -> bool:
        """Whether one of its `grounds` holds with the quota as earlier victims have left it."""
        if cause not in FROM_BORROWERS:
            return True
        branches = self.borrower_branches(victim)
        if branches is None or cause is not Cause.FAIR_SHARING:
            return branches is not None
        # Past borrowing may forbid an eviction, but never justifies one. It changes with time
        # alone, so two queues would otherwise evict each other by turns for ever.
        if not self.shares_allow(victim, branches, strategies, with_past=False):
            return False
        remembers = self.attempt.policy.share_half_life is not None
        return not remembers or self.shares_allow(victim, branches, strategies, with_past=True)
