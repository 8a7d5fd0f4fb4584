"""Why a waiting gang may not evict an admitted one, in words."""

from functools import partial

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.claim import Claim, Victim
from closeknit.engine.preemption.defragmentation import shield
from closeknit.engine.preemption.eligibility import PreemptionEligibility
from closeknit.model import Preempt
from closeknit.model.policy import PreemptionStrategy


def why_protected(eligibility: PreemptionEligibility, victim: AdmittedGang) -> str | None:
    """The policy that keeps a gang from being evicted. None where nothing does."""
    attempt, rules = eligibility.attempt, eligibility.rules
    strategies = attempt.policy.preemption_strategies
    if (
        not eligibility.oversized
        and eligibility.causes([victim], eligibility.owner, strategies)[victim]
    ):
        return None
    if immunity := eligibility.immunity(victim.gang):
        return immunity
    if not (victim.queue and attempt.queue.name):
        reason = f"{'it' if attempt.queue.name else 'this job'} is in no queue"
    elif victim.queue == attempt.queue.name:
        reason = f"ClusterQueue {victim.queue} has withinClusterQueue: {rules.within_queue}"
        if rules.within_queue is not Preempt.NEVER:
            reason = _why_outranked(eligibility, victim, rules.within_queue)
    elif (branches := eligibility.branches(victim)) is None:
        reason = f"ClusterQueue {victim.queue} is not in this job's cohort"
    elif not all(account.borrows(eligibility.contested) for account in branches[1]):
        reason = f"it is within the quota of ClusterQueue {victim.queue}"
    elif rules.reclaim is Preempt.NEVER:
        reason = f"ClusterQueue {attempt.queue.name} has reclaimWithinCohort: Never"
    else:
        reason = _why_outranked(eligibility, victim, rules.reclaim)
    if eligibility.short:
        return reason
    limit = shield(eligibility, victim) if attempt.defragments else "defragmentation is off"
    limit = limit or "the hourly defragmentation budget is spent"
    return " and ".join(dict.fromkeys((reason, limit)))


def _why_outranked(claim: Claim, victim: Victim, rule: Preempt) -> str:
    if not claim.outranks(victim, rule):
        return claim.why_not_lower(victim)
    if victim.queue == claim.attempt.queue.name and claim.yields_to(victim):
        return "it is newer, but the SchedulerPolicy lets it go before this job"
    if claim.fair and not claim.oversized:
        if isinstance(victim, AdmittedGang) and _past_protects(claim, victim):
            return f"this job's queue has lately borrowed more than {victim.queue} has"
        if PreemptionStrategy.INITIAL_SHARE not in claim.attempt.policy.preemption_strategies:
            return f"this job's queue would have a higher share than {victim.queue} without it"
        return f"this job's queue would have a share no lower than that of {victim.queue}"
    return "this job would have to borrow, and borrowWithinCohort does not cover it"


def _past_protects(claim: Claim, victim: AdmittedGang) -> bool:
    """Whether the shares would allow its eviction, were it not for past borrowing."""
    if not (branches := claim.borrower_branches(victim)) or not all(branches):
        return False
    strategies = claim.attempt.policy.preemption_strategies
    allow = partial(claim.shares_allow, victim, branches, strategies)
    return allow(with_past=False) and not allow(with_past=True)
