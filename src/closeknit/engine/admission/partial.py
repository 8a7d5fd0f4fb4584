"""Partial admission: the largest size at which a gang can start.

A gang with a `min_count` waits, is explained and has room held at its smallest size. Larger sizes
are tried only once that one works, so a refusal costs no more than any other gang's.
"""

from collections.abc import Callable
from typing import TypeVar

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.model import Refusal
from closeknit.model.sizes import least_count, step_of, with_counts

T = TypeVar("T")


def largest(most: int, attempt: Callable[[int], T | None]) -> T | None:
    """The result for the largest number from 1 to `most` that has one, found by bisection."""
    best, low, high, number = None, 0, most, most
    while low < high:
        if (found := attempt(number)) is None:
            high = number - 1
        else:
            best, low = found, number
        number = (low + high + 1) // 2
    return best


def enlarged(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, plan: AdmissionPlan
) -> AdmissionPlan:
    """The plan for as many pods as can start, given one for the fewest.

    Each pod set gives up the same share of the pods that it can do without.
    """
    gang = attempt.gang
    ranges = [(least_count(gang, s), s.count, step_of(gang, s)) for s in gang.pod_sets]
    spare = sum(most - least for least, most, _ in ranges)
    open_to_it = {flavors.names for flavors in attempt.options}

    def plan_with(extra: int) -> AdmissionPlan | None:
        counts = []
        for least, most, step in ranges:
            count = most - (most - least) * (spare - extra) // spare
            counts.append(most if count == most else max(least, count // step * step))
        sized = evaluator.attempt(with_counts(gang, counts), attempt.now)
        if isinstance(sized, Refusal):
            return None
        sized.options = [flavors for flavors in sized.options if flavors.names in open_to_it]
        return evaluator.plan(sized)

    return largest(spare, plan_with) or plan
