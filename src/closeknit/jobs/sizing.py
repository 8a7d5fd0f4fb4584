"""The annotations that let a job change size, and a batch Job's size while it runs in part."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import Job
from closeknit.apis.meta import Object, Wire
from closeknit.apis.scalars import FieldError, parse_boolean, parse_count

J = TypeVar("J", bound=Object)


class Reduced(Wire, frozen=True):
    """A Job's own parallelism, and the lower one that it was admitted with."""

    asked: int
    admitted: int
    completions: bool = False
    """Whether its completions were lowered too."""


def is_elastic(job: Object) -> bool:
    """Whether it asks to be. Its adapter's `scaling` says whether its kind can."""
    return job.metadata.annotations.get(keys.ELASTIC) == "true"


def min_parallelism(job: Job) -> int | None:
    """None where the annotation is absent, or is one that `problem` reports."""
    text = job.metadata.annotations.get(keys.MIN_PARALLELISM)
    try:
        return None if text is None else parse_count(text, keys.MIN_PARALLELISM)
    except FieldError:
        return None


def _completions_follow(job: Job) -> bool:
    text = job.metadata.annotations.get(keys.EQUAL_COMPLETIONS, "false")
    return parse_boolean(text, keys.EQUAL_COMPLETIONS)


def problem(job: Job) -> str | None:
    spec, text = job.spec, job.metadata.annotations.get(keys.MIN_PARALLELISM)
    try:
        least = 0 if text is None else parse_count(text, keys.MIN_PARALLELISM)
        follow = _completions_follow(job)
    except FieldError as error:
        return str(error)
    if least > spec.parallelism and not is_elastic(job):
        return f"{keys.MIN_PARALLELISM} is {least}; make it at most spec.parallelism"
    if follow and (spec.completion_mode != "Indexed" or spec.completions != spec.parallelism):
        needs = "completionMode Indexed, and spec.completions equal to spec.parallelism"
        return f"{keys.EQUAL_COMPLETIONS} needs {needs}"
    return None


def reduction(job: Object, counts: Mapping[str, int], asks: Mapping[str, int]) -> Reduced | None:
    """How a Job that was admitted with fewer pods than it `asks` for must be changed to run.

    An elastic one keeps its size, and its further pods wait behind their gate.
    """
    if not isinstance(job, Job) or is_elastic(job) or min_parallelism(job) is None or problem(job):
        return None
    admitted = counts.get(keys.MAIN)
    if admitted is None or admitted >= asks[keys.MAIN]:
        return None
    return Reduced(job.spec.parallelism, admitted, _completions_follow(job))


def reduced_by_kueue(job: Object, asked: int) -> Reduced | None:
    """What Kueue has done to a Job whose Workload asks for so many pods."""
    if not isinstance(job, Job) or is_elastic(job) or min_parallelism(job) is None or problem(job):
        return None
    size = job.spec.parallelism
    return Reduced(asked, size, _completions_follow(job)) if size < asked else None


def reduced(job: J, change: Reduced | None) -> J:
    return _resized(job, change.asked, change.admitted, change) if change else job


def restored(job: J, change: Reduced | None) -> J:
    """The job at its own size. One that its user has resized since stays as they made it."""
    return _resized(job, change.admitted, change.asked, change) if change else job


def _resized(job: J, old: int, new: int, change: Reduced) -> J:
    if not isinstance(job, Job) or job.spec.parallelism != old:
        return job
    completions = new if change.completions else job.spec.completions
    return replace(job, spec=replace(job.spec, parallelism=new, completions=completions))
