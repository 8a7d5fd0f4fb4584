"""Why an elastic gang's further pods wait."""

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.admission.growth import Growth
from closeknit.engine.explain.diagnose import diagnose
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.queueing.order import behind
from closeknit.engine.queueing.pending import PendingQueue
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Refusal
from closeknit.model.refusals import AwaitingPodsReady
from closeknit.model.sizes import missing_pods
from closeknit.model.text import plural


def why_not_grown(
    evaluator: AdmissionEvaluator, pending: PendingQueue, admitted: AdmittedGang, now: float
) -> tuple[Refusal, str, tuple[SchedulingAttempt, FlavorAssignment] | None]:
    """The refusal for the first pod set that lacks pods, its message, and what was tried."""
    state, missing = evaluator.state, missing_pods(admitted.gang, admitted.admission)
    count, name = sum(missing.values()), next(iter(missing))
    text = f"{plural(count, 'more pod')} {'waits' if count == 1 else 'wait'}, gated."
    attempts = Growth(evaluator, admitted, name, now).attempts()
    if isinstance(attempts, Refusal):
        return attempts, f"{text} {attempts.message()}", None
    attempt = attempts[0]
    flavors, refusal = diagnose(evaluator, attempt)
    if state.blocking:
        refusal = AwaitingPodsReady(state.gangs[min(state.blocking)].ref)
    elif ahead := behind(state, pending, attempt):
        refusal = ahead
    elif any(request.shape.required for request in flavors.requests):
        text += " It can grow only inside the domain that its running pods are in."
    return refusal, f"{text} {refusal.message()}", (attempt, flavors)
