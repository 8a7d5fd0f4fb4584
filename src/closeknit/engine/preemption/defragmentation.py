"""The limits on defragmentation: which gangs it may not move, and how much it may disturb."""

from collections import Counter

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.claim import Claim, Newcomer, Victim
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.model import ClusterQueue, Defragmentation, DisruptionBudget, Gang
from closeknit.model.preemption_rules import PreemptionScope
from closeknit.model.text import clock

HOUR = 3600.0


def shield(claim: Claim, victim: Victim) -> str | None:
    """What protects a gang from defragmentation, where that is on."""
    state, attempt, gang = claim.state, claim.attempt, victim.gang
    limits = attempt.policy.defragmentation
    if gang.priority >= attempt.gang.priority:
        return claim.why_not_lower(victim)
    if gang.do_not_evict:
        return "it is annotated closeknit.dev/do-not-evict"
    if not gang.recreated:
        return "no controller would create its pods again"
    if claim.only and not _is_selected(claim, victim):
        return f"no rule of PreemptionConfig {attempt.queue.preemption_config} selects it"
    if isinstance(victim, Newcomer):
        limited = claim.only or limits != Defragmentation(limits.enabled, limits.after)
        if limited or any(ns == gang.namespace for ns, _ in state.config.budgets):
            return "a limit or a PodDisruptionBudget may protect it when the eviction is due"
    elif limits.min_runtime and attempt.now < (until := victim.at + limits.min_runtime):
        return f"defragmentation.minRuntime protects it until {clock(until)}"
    elif budget := next((b for b in _budgets(state, gang) if _pods(victim) > b.allowed), None):
        return f"PodDisruptionBudget {budget.namespace}/{budget.name} does not allow it"
    if claim.could_reclaim(victim):
        return f"ClusterQueue {victim.queue} may reclaim what this job would borrow"
    if attempt.now < (until := attempt.gang.queued_at + limits.after):
        return f"defragmentation.after makes this job wait until {clock(until)}"
    return None


def _is_selected(claim: Claim, victim: Victim) -> bool:
    mine, theirs, own = claim.attempt.gang, victim.gang, claim.attempt.queue
    queue = claim.state.config.queues.get(victim.queue) or ClusterQueue(victim.queue)
    local = (mine.namespace, mine.queue) == (theirs.namespace, theirs.queue)
    if queue.name == own.name and local:
        scope = PreemptionScope.WithinLocalQueue
    elif queue.name == own.name:
        scope = PreemptionScope.WithinClusterQueue
    elif own.cohort and own.cohort == queue.cohort:
        scope = PreemptionScope.WithinParentCohort
    else:
        related = claim.branches(victim) is not None
        scope = PreemptionScope.WithinCohortTree if related else PreemptionScope.AnyClusterQueue
    return any(each.covers(mine, theirs, scope, queue.labels) for each in claim.only)


def _budgets(state: State, gang: Gang) -> list[DisruptionBudget]:
    budgets = (b for b in state.config.budgets.values() if b.namespace == gang.namespace)
    return [budget for budget in budgets if budget.selector.matches(gang.pod_labels)]


def _pods(victim: AdmittedGang) -> int:
    return sum(share.count for share in victim.admission.quota.pod_sets)


class Allowance:
    """What defragmentation may still disturb: the hourly budget, and disruption budgets."""

    def __init__(self, state: State, attempt: SchedulingAttempt) -> None:
        self._state, self._attempt = state, attempt
        recent = [lost for at, lost in state.evictions if at > attempt.now - HOUR]
        self._evictions, self._lost = len(recent), sum(recent)
        self._disrupted: Counter[DisruptionBudget] = Counter()

    def spend(self, victim: AdmittedGang) -> bool:
        policy, budgets = self._attempt.policy, _budgets(self._state, victim.gang)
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
