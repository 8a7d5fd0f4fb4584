"""The adapter for every kind that is described as data, by a `JobKindSpec`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import Pod, PodTemplate
from closeknit.apis.job_kinds import (
    CONDITIONS,
    EACH_ITEM,
    EACH_KEY,
    JobKindSpec,
    Match,
    PodSetSource,
    attribute,
    steps,
)
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome, number
from closeknit.model import Repair
from closeknit.model.text import listing

_NAME = attribute("name")


class _Role(NamedTuple):
    """One pod set of a job."""

    name: str
    source: PodSetSource
    entry: str
    """The key or name that the `*` of its paths stands for."""


class DescribedJobs(Adapter[Object]):
    """The adapter that follows a kind's description."""

    def __init__(self, kind: Kind[Object], spec: JobKindSpec) -> None:
        self.kind, self._spec = kind, spec
        self.name_label = spec.name_label or None

    def pod_sets(self, job: Object) -> tuple[PodSet, ...]:
        return tuple(
            PodSet(
                _get(job, source.template, entry) or PodTemplate(),
                name,
                _get(job, source.count, entry, source.default_count),
            )
            for name, source, entry in self._roles(job)
        )

    def problem(self, job: Object) -> str | None:
        for source in (each for each in self._spec.pod_sets if each.entries):
            if unknown := sorted({*_entries(job, source.template)} - {*source.entries}):
                field = _spelt(source.template[: source.template.index(EACH_KEY) + 2], unknown[0])
                return f"{field.rstrip('.')} is unknown; use {listing(source.entries, most=9)}"
        return None

    def template_field(self, job: Object, pod_set: str) -> str:
        found = (_spelt(r.source.template, r.entry) for r in self._roles(job) if r.name == pod_set)
        return next(found, "spec")

    def slot(self, job: Object, pod: Pod) -> tuple[str, int | None]:
        labels = pod.metadata.labels
        name = labels.get(self._spec.pod_set_label, "").lower() or labels.get(keys.POD_SET, "")
        if not name and len(roles := list(self._roles(job))) == 1:
            name = roles[0].name
        return name, number(pod, self._spec.rank_label)

    def suspended(self, job: Object) -> bool:
        return bool(_get(job, self._spec.suspend))

    def edited(self, job: Object, suspend: bool, templates: Mapping[str, PodTemplate]) -> Object:
        for name, source, entry in list(self._roles(job)):
            if name in templates:
                job = _set(job, steps(source.template), entry, templates[name])
        if suspend != self.suspended(job):
            job = _set(job, steps(self._spec.suspend), "", suspend)
        return job

    def expected_pods(self, job: Object) -> Mapping[str, int]:
        # Suspension deletes the pods that have succeeded too, and they are all made again.
        done = {} if self.suspended(job) else self._succeeded(job)
        return {s.name: max(0, s.count - done.get(s.name, 0)) for s in self.pod_sets(job)}

    def completed(self, job: Object) -> int:
        return sum(self._succeeded(job).values())

    def pods_at_first(self, job: Object) -> Mapping[str, int]:
        return {role.name: 0 for role in self._roles(job) if role.source.later}

    def outcome(self, job: Object) -> Outcome | None:
        if _holds(job, self._spec.succeeded):
            return "Succeeded"
        return "Failed" if _holds(job, self._spec.failed) else None

    def started_at(self, job: Object) -> float | None:
        return None if self.suspended(job) else to_seconds(_get(job, self._spec.start_time))

    def has_begun(self, job: Object) -> bool:
        """Its templates may not show where its pods are queued: an operator can add a PodGroup."""
        if not self._spec.start_time:
            return not self.suspended(job)
        return self.started_at(job) is not None

    def priority_class(self, job: Object) -> str:
        return str(_get(job, self._spec.priority_class, default=""))

    def time_limit(self, job: Object) -> float | None:
        limit: int | None = _get(job, self._spec.deadline)
        return limit

    def repair(self, job: Object) -> Repair:
        outlives = self._spec.replaces_pods and not _holds(job, self._spec.unless)
        return Repair.NODES if outlives else Repair.NONE

    def _roles(self, job: Object) -> Iterator[_Role]:
        for source in self._spec.pod_sets:
            if EACH_KEY in source.template:
                found = _entries(job, source.template)
                chosen = (each for each in source.entries or found if each in found)
                yield from (_Role(each.lower(), source, each) for each in chosen)
            elif _get(job, source.template):
                yield _Role(source.name, source, source.name)

    def _succeeded(self, job: Object) -> dict[str, int]:
        return {r.name: _get(job, r.source.succeeded, r.entry, 0) for r in self._roles(job)}


def _holds(job: Object, matches: Sequence[Match]) -> bool:
    """Whether any of them does, for any entry."""
    return any(
        is_condition_true(_get(job, CONDITIONS, default=()), match.condition)
        if match.condition
        else any(_get(job, match.field, e, "") in match.values for e in _entries(job, match.field))
        for match in matches
    )


def _entries(job: Object, path: str) -> list[str]:
    """What the path's `*` may stand for. A path that has none has one nameless entry."""
    if EACH_KEY not in path:
        return [""]
    found = _get(job, path.partition(EACH_KEY)[0][:-1])
    return sorted(found) if isinstance(found, dict) else [getattr(e, _NAME) or "" for e in found]


def _get(node: Any, path: str, entry: str = "", default: Any = None) -> Any:
    if not path:
        return default
    for step in steps(path):
        if step == EACH_KEY:
            node = node.get(entry)
        elif step == EACH_ITEM:
            node = next((each for each in node if getattr(each, _NAME) == entry), None)
        else:
            node = getattr(node, attribute(step))
        if node is None:
            return default
    return node


def _set(node: Any, path: Sequence[str], entry: str, value: object) -> Any:
    if not path:
        return value
    step, rest = path[0], path[1:]
    if step == EACH_KEY:
        return node | {entry: _set(node[entry], rest, entry, value)}
    if step == EACH_ITEM:
        return tuple(_set(e, rest, entry, value) if getattr(e, _NAME) == entry else e for e in node)
    name = attribute(step)
    return replace(node, **{name: _set(getattr(node, name), rest, entry, value)})


def _spelt(path: str, entry: str) -> str:
    return path.replace(EACH_KEY, entry)
