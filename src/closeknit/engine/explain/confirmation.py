"""Checks remedies with the rest of the line in place, since room goes to whoever is first."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

from closeknit.engine.explain.remedies import Proposal, more_quota
from closeknit.engine.explain.trial import Trial, Trials
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.preemption.defragmentation import HOUR
from closeknit.engine.preemption.preemptor import relevant_gangs
from closeknit.engine.preemption.victim_search import Candidate, Goal, cheapest_sets
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.queueing.order import behind
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.scheduler import Scheduler
from closeknit.model import Gang, Refusal, Remedy
from closeknit.model.text import clock, listing
from closeknit.model.values import Amounts

_MAX_ROUNDS = 8
"""How often a remedy is enlarged because jobs further ahead took what it had freed."""


class _Outcome(NamedTuple):
    """How one gang starts in a trial."""

    victims: tuple[str, ...]
    lost_gpu_seconds: float
    delayed_until: float | None = None


class Confirmation:
    """Turns proposals into remedies, if the real scheduler starts the gang once they are made."""

    def __init__(self, scheduler: Scheduler, trials: Callable[[], Trials]) -> None:
        self._scheduler, self._trials = scheduler, trials
        self._outcomes: dict[Hashable, dict[str, _Outcome]] = {}
        """By the proposal's identity. One trial of a change to the cluster answers for all."""

    def remedy(self, gang: Gang, proposal: Proposal) -> Remedy | None:
        if proposal.identity is None and not proposal.evicts:
            # The others have all been refused, and an edit of this gang changes nothing for them.
            return _remedy(proposal, _Outcome((), 0))
        identity = proposal.identity or (gang.key, proposal.text)
        if identity not in self._outcomes:
            self._try(identity, partial(proposal.make, gang))
        outcome = self._outcomes[identity].get(gang.key)
        return outcome and _remedy(proposal, outcome)

    def more_quota(self, attempt: SchedulingAttempt, flavors: FlavorAssignment) -> Remedy | None:
        """Enough further quota for the gang, and for those ahead that would take it first."""
        gang, extra = attempt.gang, attempt.quota_shortfall(flavors.usage)
        for _ in range(_MAX_ROUNDS):
            proposal = more_quota(attempt.queue, extra)
            trial = self._try(proposal.identity, partial(proposal.make, gang))
            if outcome := self._outcomes[proposal.identity].get(gang.key):
                return _remedy(proposal, outcome)
            later = trial.scheduler.evaluator.attempt(gang, trial.now)
            lacking: Amounts = {}
            if not isinstance(later, Refusal):
                lacking = later.quota_shortfall(flavors.usage)
            if not lacking:
                break
            extra = {item: extra.get(item, 0) + lacking.get(item, 0) for item in extra | lacking}
        return None

    def jobs_to_end(self, gang: Gang) -> Remedy | None:
        """Running jobs whose end makes room for the gang, and for those ahead of it."""
        ending: frozenset[str] = frozenset()
        scheduler, now = self._scheduler, self._trials().now
        for _ in range(_MAX_ROUNDS):
            if not (more := next(filter(None, self._awaited(scheduler, gang, now)), None)):
                break
            ending |= {admitted.gang.key for admitted in more}
            scheduler = self._try(ending, partial(_end, ending)).scheduler
            if gang.key in self._outcomes[ending]:
                names = listing(sorted(self._scheduler.state.gangs[key].ref for key in ending))
                return Remedy("jobs", f"Once {names} had ended it would start.")
        return None

    def _awaited(
        self, scheduler: Scheduler, gang: Gang, now: float
    ) -> Iterator[list[AdmittedGang]]:
        """What the gang waits for, and then what the gangs that keep it out wait for."""
        state, attempt = scheduler.state, scheduler.evaluator.attempt(gang, now)
        if isinstance(attempt, Refusal):
            return
        running = self._scheduler.state.admitted
        if ahead := behind(state, scheduler.pending, attempt):
            head = next(each for each in scheduler.pending.gangs.values() if each.ref == ahead.head)
            yield from self._awaited(scheduler, head, now)
            return
        holds = scheduler.holds.active
        if gang.key in holds:
            yield [each for each in holds[gang.key].awaited if each.gang.key in running]
        node_set = attempt.node_set.seen(View.AFTER_TERMINATION)
        found = []
        for flavors in attempt.options:
            has_quota = partial(attempt.account.covers, flavors.usage)
            relevant = relevant_gangs(state, node_set, flavors, for_quota=not has_quota())
            candidates = {g: Candidate((g.end,), 1) for g in relevant if g.gang.key in running}
            goal = Goal(node_set, flavors, has_quota)
            found += cheapest_sets(state, goal, candidates, exact=False)[:1]
        yield min(found, key=lambda s: (max((g.end for g in s), default=0), len(s)), default=[])
        for hold in sorted(holds.values(), key=lambda hold: hold.queue_order):
            if hold.excludes(gang, attempt.queue.name, now, for_quota=True):
                yield [each for each in hold.awaited if each.gang.key in running]

    def _try(self, identity: Hashable, change: Callable[[Trial], None]) -> Trial:
        trial = self._trials().begin()
        change(trial)
        state, found = trial.state, {}
        for admit in trial.decide():
            if admit.gang.key in state.admitted:
                # One that is admitted and displaced within the trial never ran.
                ran = [v for v in admit.victims if v.gang.key in self._scheduler.state.admitted]
                lost = sum(victim.lost_gpu_seconds for victim in ran)
                found[admit.gang.key] = _Outcome(tuple(sorted(v.gang.ref for v in ran)), lost)
        for key, hold in trial.scheduler.holds.active.items():
            if hold.pause:
                until, checkpoints = hold.pause.until, state.config.policy.checkpoints
                lost = sum(lost_work(victim, checkpoints, until) for victim in hold.awaited)
                found[key] = _Outcome(tuple(sorted(v.gang.ref for v in hold.awaited)), lost, until)
        self._outcomes[identity] = found
        return trial


def _end(keys: frozenset[str], trial: Trial) -> None:
    for key in sorted(keys):
        trial.end(key)


def _remedy(proposal: Proposal, outcome: _Outcome) -> Remedy:
    when = "now"
    if outcome.delayed_until is not None:
        when = f"after a checkpoint at {clock(outcome.delayed_until)}"
    text = f"{proposal.text} it would start {when}"
    if not outcome.victims:
        return Remedy(proposal.kind, f"{text}.")
    lost = round(outcome.lost_gpu_seconds / HOUR, 1)
    return Remedy(proposal.kind, f"{text}, by evicting {listing(outcome.victims, 3)}.", lost)
