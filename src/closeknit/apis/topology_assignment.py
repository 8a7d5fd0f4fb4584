"""Compresses and expands Kueue's `topologyAssignment`, which gives each rank's domain."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from os.path import commonprefix
from typing import TypeAlias

from closeknit.apis import workload as wire
from closeknit.apis.scalars import FieldError

Domain: TypeAlias = tuple[str, ...]
"""One value for each level of the assignment."""

_DOMAINS_PER_SLICE = 100_000
_MAX_PODS = 1_000_000
_FIELD = "status.admission.podSetAssignments[].topologyAssignment"


def compress(levels: Sequence[str], ranks: Iterable[Domain]) -> wire.TopologyAssignment:
    runs = [(domain, sum(1 for _ in pods)) for domain, pods in groupby(ranks)]
    starts = range(0, len(runs), _DOMAINS_PER_SLICE)
    slices = (_slice(runs[start : start + _DOMAINS_PER_SLICE]) for start in starts)
    return wire.TopologyAssignment(tuple(levels), tuple(slices))


def expand(assignment: wire.TopologyAssignment) -> list[Domain]:
    """Each rank's domain. Raises FieldError."""
    ranks: list[Domain] = []
    domains = 0
    for part in assignment.slices:
        domains += part.domain_count
        if domains > _MAX_PODS or len(part.values_per_level) != len(assignment.levels):
            raise FieldError(_FIELD, "a slice has too many domains, or not one entry a level")
        for domain, count in _runs(part):
            if len(ranks) + count > _MAX_PODS:
                raise FieldError(_FIELD, f"it places more than {_MAX_PODS:,} pods")
            ranks += [domain] * count
    return ranks


def _slice(runs: list[tuple[Domain, int]]) -> wire.AssignmentSlice:
    domains, counts = zip(*runs, strict=True)
    alike = len(set(counts)) == 1
    return wire.AssignmentSlice(
        domain_count=len(runs),
        values_per_level=tuple(_level(values) for values in zip(*domains, strict=True)),
        pod_counts=wire.PodCounts(counts[0]) if alike else wire.PodCounts(individual=counts),
    )


def _level(values: Sequence[str]) -> wire.LevelValues:
    if len(set(values)) == 1:
        return wire.LevelValues(universal=values[0])
    prefix = commonprefix(values)  # noqa: RUF071 (these are not paths)
    rests = [value[len(prefix) :] for value in values]
    suffix = commonprefix([rest[::-1] for rest in rests])[::-1]  # noqa: RUF071
    roots = tuple(rest.removesuffix(suffix) for rest in rests)
    return wire.LevelValues(individual=wire.Roots(roots, prefix, suffix))


def _runs(part: wire.AssignmentSlice) -> Iterator[tuple[Domain, int]]:
    size, universal = part.domain_count, part.pod_counts.universal
    counts = part.pod_counts.individual if universal is None else (universal,) * size
    columns = [_values(level, size) for level in part.values_per_level]
    if not columns or any(len(column) != size for column in (counts, *columns)):
        raise FieldError(_FIELD, f"a slice's lists do not all have its domainCount, {size}")
    return zip(zip(*columns, strict=True), counts, strict=True)


def _values(level: wire.LevelValues, size: int) -> list[str]:
    if each := level.individual:
        return [f"{each.prefix}{root}{each.suffix}" for root in each.roots]
    return [] if level.universal is None else [level.universal] * size
