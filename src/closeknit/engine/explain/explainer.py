"""Why a gang waits, what is in its way, and what would help. Identical gangs share the answer."""

from collections.abc import Hashable

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.admission.phases import is_provisioned
from closeknit.engine.explain.blockers import Blockers
from closeknit.engine.explain.diagnose import diagnose, not_queued
from closeknit.engine.explain.growth import why_not_grown
from closeknit.engine.explain.remedies import Remedies
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.queueing.growing import wants_more
from closeknit.engine.queueing.order import behind, buckets_by_queue, position
from closeknit.engine.queueing.pending import PendingQueue, equivalence_key
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.backfill import drain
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
)
from closeknit.model.admission_checks import AwaitingChecks, AwaitingNodes
from closeknit.model.refusals import AwaitingPodsReady, RuleUnmet
from closeknit.model.text import clock, listing, plural


class Explainer:
    """Answers why gangs wait, and caches the answers until the state changes."""

    def __init__(self, evaluator: AdmissionEvaluator, pending: PendingQueue) -> None:
        self._evaluator, self._pending, self._state = evaluator, pending, evaluator.state
        self._version = -1
        self._refusals: dict[Hashable, tuple[FlavorAssignment, Refusal]] = {}
        self._explanations: dict[Hashable, Explanation] = {}

    def refusal(self, gang: Gang, now: float) -> Refusal:
        attempt = not_queued(gang, now) or self._evaluator.attempt(gang, now)
        return attempt if isinstance(attempt, Refusal) else self._diagnose(attempt)[2]

    def explain(self, gang: Gang, now: float) -> Explanation:
        if (runs := self._state.elastic.get(gang.key)) and wants_more(runs):
            refusal, message, tried = why_not_grown(self._evaluator, self._pending, runs, now)
            found_in_way = self._blockers(*tried, refusal) if tried else []
            others = [each for each in found_in_way if each.name != gang.ref]
            return Explanation(refusal, " ".join([message, *_summary(others)]), tuple(others))
        attempt = not_queued(gang, now) or self._evaluator.attempt(gang, now)
        if isinstance(attempt, AwaitingChecks):
            checks = tuple(
                Blocker("check", each.name, f"AdmissionCheck {each.name} has not passed.")
                for each in attempt.checks
            )
            return Explanation(attempt, attempt.message(), checks)
        if isinstance(attempt, Refusal):
            return Explanation(attempt, attempt.message())
        key, flavors, refusal = self._diagnose(attempt)
        if isinstance(refusal, AwaitingNodes):
            return Explanation(refusal, refusal.message())
        if gang.key in self._state.reserved:
            found = self._explain(attempt, flavors, refusal, is_first=True)
            return replace(found, message=f"Its admission checks have passed. {found.message}")
        buckets = buckets_by_queue(self._state, self._pending).get(attempt.queue.name, [])
        place = position(self._state, buckets, gang)
        key = key, place == 1
        if key not in self._explanations:
            self._explanations[key] = self._explain(attempt, flavors, refusal, place == 1)
        return replace(self._explanations[key], position=place)

    def _diagnose(self, attempt: SchedulingAttempt) -> tuple[Hashable, FlavorAssignment, Refusal]:
        evaluator, gang, now = self._evaluator, attempt.gang, attempt.now
        if self._version != self._state.version:
            self._version = self._state.version
            self._refusals.clear()
            self._explanations.clear()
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
            flavors, refusal = diagnose(evaluator, attempt)
            if is_provisioned(self._state, gang.key):
                # Neither "never" nor a remedy would be true of nodes that are still coming.
                lack = replace(refusal, most=None) if isinstance(refusal, NoDomainFits) else refusal
                refusal = AwaitingNodes(lack)
            self._refusals[key] = flavors, ahead if ahead and not refusal.never else refusal
        return key, *self._refusals[key]

    def _explain(
        self,
        attempt: SchedulingAttempt,
        flavors: FlavorAssignment,
        refusal: Refusal,
        is_first: bool,
    ) -> Explanation:
        evaluator = self._evaluator
        hold = evaluator.holds.hold(attempt.gang.key)
        if isinstance(refusal, AwaitingCheckpoints):
            return Explanation(refusal, refusal.message(), expected_start=refusal.until, hold=hold)
        if isinstance(refusal, AwaitingPodsReady):
            awaited = Blocker("job", refusal.job, refusal.message())
            return Explanation(refusal, refusal.message(), (awaited,), hold=hold)
        blockers = self._blockers(attempt, flavors, refusal)
        remedies = Remedies(evaluator, attempt, flavors).all(
            behind(self._state, self._pending, attempt)
        )
        expected = hold.expected_start if hold else None
        if hold is None and is_first and (best := drain(self._state, attempt, attempt.node_set)):
            expected = best.expected_start
        # Where it never fits, the refusal has already counted the nodes that are left out.
        summary = [] if refusal.never else _summary(blockers)
        sentences = [refusal.message(), *summary, *_outlook(hold, expected)]
        sentences += (remedy.message for remedy in remedies[:1] if remedy.kind != "jobs")
        return Explanation(
            refusal, " ".join(sentences), tuple(blockers), tuple(remedies), None, expected, hold
        )

    def _blockers(
        self, attempt: SchedulingAttempt, flavors: FlavorAssignment, refusal: Refusal
    ) -> list[Blocker]:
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


def _outlook(hold: Hold | None, expected: float | None) -> list[str]:
    sentences = []
    if hold and hold.nodes:
        where = f" in {listing(hold.domains, 3)}" if hold.domains else ""
        verb = "is" if len(hold.nodes) == 1 else "are"
        sentences.append(f"{plural(len(hold.nodes), 'node')}{where} {verb} held for it.")
    elif hold:
        sentences.append("Quota is held for it as it comes free.")
    if expected is not None:
        sentences.append(f"Going by time limits, it should start by {clock(expected)}.")
    return sentences
