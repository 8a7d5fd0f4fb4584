"""Why a gang waits, what is in its way, and what would help. Identical gangs share the answer."""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import islice

from msgspec.structs import replace

from closeknit.engine.admission.phases import is_provisioned
from closeknit.engine.explain.blockers import Blockers
from closeknit.engine.explain.confirmation import Confirmation
from closeknit.engine.explain.diagnose import diagnose, not_queued
from closeknit.engine.explain.growth import why_not_grown
from closeknit.engine.explain.remedies import Proposals
from closeknit.engine.explain.trial import Trials
from closeknit.engine.explain.user_limits import jobs_of_user
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.work import SECOND, OutOfWork
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.queueing.growing import wants_more
from closeknit.engine.queueing.order import behind, buckets_by_queue, position
from closeknit.engine.queueing.pending import EquivalenceClass, equivalence_key
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.scheduler import Scheduler
from closeknit.model import (
    AwaitingCheckpoints,
    Behind,
    Blocker,
    Explanation,
    Gang,
    Hold,
    NoDomainFits,
    NoJointFit,
    Preempt,
    QuotaHeld,
    QuotaShort,
    Refusal,
    Remedy,
    Stopping,
    Suspended,
)
from closeknit.model.admission_checks import AwaitingChecks, AwaitingNodes
from closeknit.model.fairness import UserLimitReached
from closeknit.model.refusals import AwaitingPodsReady, RuleUnmet, SearchCutShort
from closeknit.model.text import listing, plural

_DIAGNOSIS = SECOND
"""The budget for finding the refusal of one kind of gang."""
_CUT_SHORT = "The search for a way to make room for it was cut short, so it may yet fit."
_REMEDIES = (
    *("time-limit", "toleration", "quota-only", "slices", "preferred", "defragmentation"),
    *("preemption", "quota", "nodes", "spares", "priority", "pods", "jobs"),
)
"""The kinds of remedy, in the order in which they are offered."""


class Explainer:
    """Answers why gangs wait, and caches the answers until the state changes."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._state = scheduler, scheduler.state
        self._evaluator, self._pending = scheduler.evaluator, scheduler.pending
        self._work = self._state.ledger.work
        self._version = -1
        self._forget()

    def _forget(self) -> None:
        self._refusals: dict[Hashable, tuple[FlavorAssignment, Refusal]] = {}
        self._in_the_way: dict[Hashable, list[Blocker]] = {}
        self._proposals: dict[Hashable, Proposals] = {}
        self._buckets: dict[str, list[EquivalenceClass]] | None = None
        self._trials: Trials | None = None
        self._confirmations: dict[float, Confirmation] = {}

    def _catch_up(self) -> None:
        if self._version != self._state.version:
            self._version = self._state.version
            self._forget()

    def trials(self, now: float) -> Trials:
        self._catch_up()
        if self._trials is None or self._trials.now != now:
            self._trials = Trials(self._scheduler, now)
        return self._trials

    def refusal(self, gang: Gang, now: float) -> Refusal:
        attempt = not_queued(gang, now) or self._evaluator.attempt(gang, now)
        return attempt if isinstance(attempt, Refusal) else self._diagnose(attempt)[2]

    def awaits_its_turn(self, gang: Gang, now: float) -> bool:
        """Whether it can start without anything that the engine cannot foresee."""
        if gang.key in self._state.admitted and gang.key not in self._state.reserved:
            return False
        if gang.blocked:
            return isinstance(gang.blocked, Stopping)
        refusal = self.refusal(gang, now)
        return not (
            refusal.never or isinstance(refusal, Suspended | AwaitingChecks | AwaitingNodes)
        )

    def explain_all(
        self, gangs: Iterable[Gang], now: float, budget: float, *, first_remedy: bool
    ) -> dict[str, Explanation]:
        """Every gang gets its refusal, and those first in `gangs` get as much more as can be paid.

        Remedies may use two thirds of the budget, so that the rest finds more gangs' blockers.
        """
        found, end = {}, self._work.spent + budget
        for gang in gangs:
            left = end - self._work.spent
            remedies = min(left - budget / 3, budget / 3)
            found[gang.key] = self.explain(gang, now, left, remedies, first_remedy=first_remedy)
        return found

    def explain(
        self,
        gang: Gang,
        now: float,
        for_blockers: float,
        for_remedies: float,
        *,
        first_remedy: bool,
    ) -> Explanation:
        """With `first_remedy`, only the remedy that the message names is looked for."""
        if (runs := self._state.elastic.get(gang.key)) and wants_more(runs):
            return self._explain_growth(runs, now)
        attempt = not_queued(gang, now) or self._evaluator.attempt(gang, now)
        if isinstance(attempt, AwaitingChecks):
            checks = tuple(
                Blocker("check", each.name, f"AdmissionCheck {each.name} has not passed.")
                for each in attempt.checks
            )
            return Explanation(attempt, attempt.message(), checks)
        if isinstance(attempt, UserLimitReached) and not attempt.never and for_blockers > 0:
            return Explanation(attempt, attempt.message(), jobs_of_user(self._state, attempt))
        if isinstance(attempt, Refusal):
            return Explanation(attempt, attempt.message())
        key, flavors, refusal = self._diagnose(attempt)
        if isinstance(refusal, AwaitingNodes):
            return Explanation(refusal, refusal.message())
        hold = self._evaluator.holds.hold(gang.key)
        found = Explanation(refusal, refusal.message(), hold=hold)
        if self._evaluator.limits.cut_short(gang) and not _is_whole_answer(refusal):
            found = replace(found, message=f"{found.message} {_CUT_SHORT}", cut_short=True)
        if isinstance(refusal, AwaitingPodsReady):
            found = replace(found, blockers=(Blocker("job", refusal.job, refusal.message()),))
        elif isinstance(refusal, SearchCutShort):
            found = replace(found, cut_short=True)
        elif not isinstance(refusal, AwaitingCheckpoints):
            if key not in self._in_the_way and for_blockers > 0:
                self._in_the_way[key] = self._blockers(attempt, flavors, refusal)
            remedies, whole = self._remedies(key, attempt, flavors, for_remedies, first_remedy)
            found = _described(found, self._in_the_way.get(key, []), remedies, whole=whole)
        if gang.key in self._state.reserved:
            return replace(found, message=f"Its admission checks have passed. {found.message}")
        if self._buckets is None:
            self._buckets = buckets_by_queue(self._state, self._pending)
        buckets = self._buckets.get(attempt.queue.name, [])
        return replace(found, position=position(self._state, buckets, gang))

    def _explain_growth(self, runs: AdmittedGang, now: float) -> Explanation:
        refusal, message, tried = why_not_grown(self._evaluator, self._pending, runs, now)
        found_in_way = self._blockers(*tried, refusal) if tried else []
        others = [each for each in found_in_way if each.name != runs.gang.ref]
        return Explanation(refusal, " ".join([message, *_summary(others)]), tuple(others))

    def _diagnose(self, attempt: SchedulingAttempt) -> tuple[Hashable, FlavorAssignment, Refusal]:
        evaluator, gang, now = self._evaluator, attempt.gang, attempt.now
        self._catch_up()
        ahead: Refusal | None = behind(self._state, self._pending, attempt)
        if self._state.blocking:
            ahead = AwaitingPodsReady(self._state.gangs[min(self._state.blocking)].ref)
        too_young = (
            attempt.defragments and now < gang.queued_at + attempt.policy.defragmentation.after
        )
        age_matters = too_young or attempt.queue.preemption.within_queue is Preempt.LOWER_OR_NEWER
        key = (
            gang.key if gang.key in self._state.reserved else equivalence_key(gang),
            attempt.node_set.rules and (gang.pod_labels, gang.set_labels),
            ahead,
            attempt.insists_until,
            self._state.cooldowns.binds(gang.key, now),
            gang.queued_at if age_matters else None,
            evaluator.holds.hold(gang.key),
            tuple(evaluator.restrictions_on(gang, now)),
        )
        if key not in self._refusals:
            try:
                with self._work.budget(_DIAGNOSIS):
                    flavors, refusal = diagnose(evaluator, attempt)
            except OutOfWork:
                flavors, refusal = attempt.options[0], SearchCutShort()
            if is_provisioned(self._state, gang.key):
                # Neither "never" nor a remedy would be true of nodes that are still coming.
                lack = replace(refusal, most=None) if isinstance(refusal, NoDomainFits) else refusal
                refusal = AwaitingNodes(lack)
            self._refusals[key] = flavors, ahead if ahead and not refusal.never else refusal
        return key, *self._refusals[key]

    def _remedies(
        self,
        key: Hashable,
        attempt: SchedulingAttempt,
        flavors: FlavorAssignment,
        budget: float,
        first_only: bool,
    ) -> tuple[list[Remedy], bool]:
        """The remedies that were found within the budget, and whether every kind was tried."""
        if budget <= 0:
            return [], False
        if key not in self._proposals:
            self._proposals[key] = Proposals(self._evaluator, attempt, flavors)
        is_behind = behind(self._state, self._pending, attempt)
        found: list[Remedy] = []
        whole = True
        with self._work.budget(budget):
            for kind in ("strategy", "jobs") if is_behind else _REMEDIES:
                if first_only and (found or kind == "jobs"):
                    break
                try:
                    with self._work.budget(budget / 2):  # A costly kind leaves some for the rest.
                        found += self._confirmed(kind, self._proposals[key], attempt, flavors)
                except OutOfWork:
                    whole = False
        return found, whole

    def _confirmed(
        self, kind: str, proposals: Proposals, attempt: SchedulingAttempt, flavors: FlavorAssignment
    ) -> list[Remedy]:
        gang, now = attempt.gang, attempt.now
        if now not in self._confirmations:
            self._confirmations = {now: Confirmation(self._scheduler, partial(self.trials, now))}
        line = self._confirmations[now]
        tried: Iterable[Remedy | None]
        if kind == "jobs":
            tried = [line.jobs_to_end(gang)]
        elif kind == "quota":
            tried = [line.more_quota(attempt, flavors) for _ in proposals.of(kind)]
        else:
            tried = (line.remedy(gang, each) for each in proposals.of(kind))
        # The settings of preemption are separate remedies. Those of other kinds are alternatives.
        return list(islice(filter(None, tried), None if kind == "preemption" else 1))

    def _blockers(
        self, attempt: SchedulingAttempt, flavors: FlavorAssignment, refusal: Refusal
    ) -> list[Blocker]:
        self._work.spent += 1_000 + len(self._state.admitted) + len(self._state.ledger.nodes)
        blockers = Blockers(self._evaluator, attempt, flavors)
        match refusal:
            case QuotaShort():
                return blockers.of_quota(refusal)[: 1 if refusal.never else None]
            case QuotaHeld():
                return [Blocker("hold", refusal.holder, refusal.message())]
            case RuleUnmet():
                text = "is counted by " + listing(refusal.rules)
                return [
                    Blocker(kind, name, f"{name} {text}.") for kind, name in refusal.counted[:24]
                ]
            case Behind():
                return [Blocker("job", refusal.head, refusal.message())]
            case NoDomainFits() | NoJointFit():
                name = refusal.pod_set if isinstance(refusal, NoDomainFits) else None
                requests = [request for request in flavors.requests if name in (None, request.name)]
                found = blockers.of_shape(max(requests, key=lambda request: request.shape.count))
                return [each for each in found if each.kind == "node" or not refusal.never]
        return []


def _is_whole_answer(refusal: Refusal) -> bool:
    """Whether it holds whatever a search might find, or says itself that one was cut short."""
    if isinstance(refusal, NoJointFit | RuleUnmet) and refusal.cut_short:
        return True
    return refusal.never or isinstance(refusal, SearchCutShort)


def _described(
    found: Explanation, blockers: list[Blocker], remedies: list[Remedy], *, whole: bool
) -> Explanation:
    # Where it never fits, the refusal has already counted the nodes that are left out.
    summary = [] if found.refusal.never else _summary(blockers)
    sentences = [found.message, *summary, *_held(found.hold)]
    sentences += (remedy.message for remedy in remedies[:1] if remedy.kind != "jobs")
    return replace(
        found,
        message=" ".join(sentences),
        blockers=tuple(blockers),
        remedies=tuple(remedies),
        cut_short=found.cut_short or not whole,
    )


def _summary(blockers: list[Blocker]) -> list[str]:
    """What is in the way in the nearest domain, in a few sentences."""
    where = blockers[0].domain if blockers else None
    nearest = [blocker for blocker in blockers if blocker.domain == where]
    sentences = [blocker.message for blocker in nearest if blocker.kind == "node"][:3]
    jobs = [blocker for blocker in nearest if blocker.kind == "job" and blocker.nodes]
    pods = [f"pod {blocker.name}" for blocker in nearest if blocker.kind == "pod" and blocker.nodes]
    if names := [blocker.name for blocker in jobs] + pods:
        sentences.append(f"In the way{f' in {where}' if where else ''}: {listing(names, 3)}.")
    if protected := next((blocker for blocker in jobs if blocker.protected_by), None):
        sentences.append(f"{protected.name} may not be evicted: {protected.protected_by}.")
    return sentences


def _held(hold: Hold | None) -> list[str]:
    sentences = []
    if hold and hold.nodes:
        where = f" in {listing(hold.domains, 3)}" if hold.domains else ""
        verb = "is" if len(hold.nodes) == 1 else "are"
        sentences.append(f"{plural(len(hold.nodes), 'node')}{where} {verb} held for it.")
    elif hold:
        sentences.append("Quota is held for it as it comes free.")
    return sentences
