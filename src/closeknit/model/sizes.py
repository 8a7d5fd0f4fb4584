"""The sizes that a gang can have: with partial admission, and as an elastic job."""

from collections.abc import Sequence
from math import lcm

from msgspec.structs import replace

from closeknit.model.gangs import Admission, Gang, PodSet


def step_of(gang: Gang, pod_set: PodSet) -> int:
    """How many of its pods come and go together: a slice, or the hosts of one replica."""
    scaling = gang.elastic.get(pod_set.name) if gang.elastic else None
    slices = pod_set.topology.slices
    return lcm(slices[0].size if slices else 1, scaling.step if scaling else 1)


def least_count(gang: Gang, pod_set: PodSet) -> int:
    """The fewest pods that it may be admitted with."""
    if pod_set.min_count is None:
        return pod_set.count
    step = step_of(gang, pod_set)
    return min(pod_set.count, -(-pod_set.min_count // step) * step)


def with_counts(gang: Gang, counts: Sequence[int]) -> Gang:
    """The gang as if it asked for exactly so many pods of each pod set."""
    pairs = zip(gang.pod_sets, counts, strict=True)
    return replace(gang, pod_sets=tuple(replace(s, count=n, min_count=None) for s, n in pairs))


def is_partial(gang: Gang) -> bool:
    """Whether it may be admitted with fewer pods than it asks for."""
    return any(each.min_count is not None for each in gang.pod_sets)


def smallest(gang: Gang) -> Gang:
    if not is_partial(gang):
        return gang
    return with_counts(gang, [least_count(gang, each) for each in gang.pod_sets])


def missing_pods(gang: Gang, admission: Admission) -> dict[str, int]:
    """How many more pods each pod set asks for than it was given, where it does."""
    given = {each.pod_set: each.count for each in admission.quota.pod_sets}
    lacks = {each.name: each.count - given.get(each.name, 0) for each in gang.pod_sets}
    return {name: count for name, count in lacks.items() if count > 0}


def in_part(gang: Gang, admission: Admission) -> str:
    """A sentence, after a space, where the gang has fewer pods than it asks for."""
    lacks = sum(missing_pods(gang, admission).values())
    if not lacks or not (gang.elastic or is_partial(gang)):
        return ""
    has = admission.quota.pods
    return f" It has {has} of the {has + lacks} pods that it asks for."
