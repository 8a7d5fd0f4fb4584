"""Reads a gang's pod sets, priority and time limit, and finds what keeps it out of line."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis import workload as wire
from closeknit.apis.core import Job
from closeknit.apis.meta import Object
from closeknit.apis.scalars import (
    FieldError,
    parse_count,
)
from closeknit.convert.objects.pod_constraints import to_rules
from closeknit.convert.objects.requests import check_devices
from closeknit.convert.objects.topology_policies import under_policy
from closeknit.convert.objects.topology_requests import check_groups, to_request
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.pod_set_constraints import (
    attach,
    is_created,
    labels_of,
    template_field,
    why_refused,
)
from closeknit.jobs import adapter_for
from closeknit.model import (
    Incomplete,
    Misconfigured,
    PodSet,
    Refusal,
    Suspended,
    TopologyRequest,
)
from closeknit.model.refusals import MissingReference

T = TypeVar("T")


_MAX_POD_SETS = 18


class Invalid(Misconfigured, frozen=True):
    """The refusal of a job whose spec is invalid. The webhook rejects such a job."""


class Forbidden(Misconfigured, frozen=True):
    """The refusal of a job whose pods the API server would not create, as under a LimitRange."""


def has_several_minimums(workload: wire.Workload) -> bool:
    """Whether it breaks Kueue's rule that one pod set at most has a `minCount`."""
    return sum(each.min_count is not None for each in workload.spec.pod_sets) > 1


def pod_class_of(pod_sets: tuple[wire.PodSet, ...]) -> str:
    named = (pod_set.template.spec.priority_class_name for pod_set in pod_sets)
    return next(filter(None, named), "")


class SpecReader:
    """Reads the parts of a gang from a Workload and its job, and collects every problem found."""

    def __init__(self, workload: wire.Workload, job: Object | None, catalog: Catalog) -> None:
        self._workload, self._job, self._catalog = workload, job, catalog
        self._meta = (job or workload).metadata
        self._invalid: list[str] = []
        self._missing_class: wire.PriorityClassRef | None = None
        self._missing: list[str] = []
        self._refused: str | None = None
        self._scaling = adapter_for(job).scaling(job) if job else {}
        self.labels = {each.name: labels_of(each, job) for each in workload.spec.pod_sets}

    def pod_sets(self) -> tuple[PodSet, ...]:
        asked = self._workload.spec.pod_sets
        if not 1 <= len({each.name for each in asked}) == len(asked) <= _MAX_POD_SETS:
            self._invalid.append(f"give it 1 to {_MAX_POD_SETS} pod sets, each with its own name")
        full = [self._pod_set(each) for each in asked]
        self._attempt(lambda: check_groups(full))
        needed = self._needed()
        exact = bool(self._scaling)  # Or it would grow back into ranks that it has given up.
        remaining = (_shrunk(each, needed.get(each.name, each.count), exact) for each in full)
        return tuple(each for each in remaining if each.count)

    def priority(self) -> int | None:
        spec = self._workload.spec
        if spec.priority is not None:
            return spec.priority
        ref = spec.priority_class_ref or self._catalog.class_for(
            self._meta.labels.get(keys.PRIORITY_CLASS, ""), pod_class_of(spec.pod_sets)
        )
        priority = self._catalog.priority(ref)
        if priority is None:
            self._missing_class = ref
        return priority

    def time_limit(self) -> float | None:
        limits = [adapter_for(self._job).time_limit(self._job)] if self._job else []
        if (label := self._meta.labels.get(keys.MAX_EXEC_TIME)) is not None:
            self._attempt(lambda: parse_count(label, keys.MAX_EXEC_TIME))
        if most := self._workload.spec.maximum_execution_time_seconds:
            spent = self._workload.status.accumulated_past_execution_time_seconds
            limits.append(max(0, most - spent))
        return min((float(limit) for limit in limits if limit is not None), default=None)

    def annotation(self, name: str, parse: Callable[[str, str], T]) -> T | None:
        text = self._meta.annotations.get(name)
        return None if text is None else self._attempt(lambda: parse(text, name))

    def blocked(self, pod_sets: tuple[PodSet, ...], *, quota_free: bool) -> Refusal | None:
        adapter = adapter_for(self._job) if self._job else None
        if problem := adapter and (
            self._catalog.unsupported.get(adapter.kind) or adapter.problem(self._job)
        ):
            return Invalid(f"{problem}.")
        lacks = adapter and adapter.lacks(self._job)
        if lacks and not (self._invalid and self._workload.spec.pod_sets):
            return Incomplete(lacks)
        if self._invalid:
            return Invalid(" ".join(f"{problem}." for problem in self._invalid))
        if awaited := self._workload.metadata.annotations.get(keys.AWAITS):
            return Incomplete(awaited)
        if not self._workload.spec.active:
            return Suspended("It is deactivated: its Workload has spec.active set to false.")
        if gates := self._meta.annotations.get(keys.GATED_BY):
            return Suspended(f"It waits until {gates} removes its annotation {keys.GATED_BY}.")
        if ref := self._missing_class:
            return MissingReference(f"{ref.kind} {ref.name} does not exist.")
        if unresolved := self._catalog.tiers.problem(self._job):
            return MissingReference(unresolved)
        if self._missing:
            return MissingReference(f"{self._missing[0]} does not exist.")
        if self._refused:
            return Forbidden(f"Its pods cannot be created: {self._refused}.")
        managed = self._catalog.manages_all_jobs(self._meta.namespace)
        free = quota_free and not managed
        if not (self._workload.spec.queue_name or free):
            fix = f"give it the label {keys.QUEUE}" if self._job else "set spec.queueName"
            return Misconfigured(f"It names no LocalQueue: {fix}.")
        if not pod_sets:
            return Suspended("It has no pods to run.")
        return None

    def _pod_set(self, asked: wire.PodSet) -> PodSet:
        field = template_field(asked, self._job or self._workload)
        spec = asked.template.spec
        namespace, labels, catalog = self._meta.namespace, self.labels[asked.name], self._catalog
        created = is_created(spec, self._job)
        requests, nodes = catalog.shape(namespace, spec, f"{field}.spec", created=created)
        self._refused = self._refused or why_refused(asked, self._job or self._workload, catalog)
        if not spec.containers:
            self._invalid.append(f"{field}.spec.containers is empty; add a container")
        if spec.node_name:
            fix = "remove it, and use a nodeSelector"
            self._invalid.append(f"{field}.spec.nodeName would bypass the queue; {fix}")
        self._attempt(lambda: check_devices(spec, f"{field}.spec"))
        several = len(self._workload.spec.pod_sets) > 1
        request = self._attempt(lambda: to_request(asked), f"Pod set {asked.name}: " * several)
        request = self._with_policy(request or TopologyRequest())
        rules = self._attempt(lambda: to_rules(spec, namespace, labels, f"{field}.spec"))
        aligned = catalog.aligned(namespace, spec, f"{field}.spec")
        pod_set = PodSet(asked.name, asked.count, requests, request, nodes, rules, aligned)
        if (least := self._min_count(asked)) is not None:
            pod_set = replace(pod_set, min_count=least)
        pod_set, missing = attach(pod_set, spec, namespace, labels, catalog)
        self._missing += missing if catalog.complete else ()
        return pod_set

    def _min_count(self, asked: wire.PodSet) -> int | None:
        least, status = asked.min_count, self._workload.status
        if least is not None and least > asked.count:
            self._invalid.append(f"Pod set {asked.name}: minCount must be at most its count")
        elif least is not None and has_several_minimums(self._workload):
            return None
        elif least is not None:  # A gang needs a pod.
            return max(least, int(asked is self._workload.spec.pod_sets[0]))
        elif asked.name in self._scaling and status.closeknit.last_eviction:
            # It may have been scaled beyond what can ever start, by an autoscaler now stopped.
            autoscaled = not isinstance(self._job, Job)
            return self._scaling[asked.name].least if autoscaled else None
        return None

    def _with_policy(self, request: TopologyRequest) -> TopologyRequest:
        name = self._meta.annotations.get(keys.TOPOLOGY_POLICY, "")
        if policy := self._catalog.topology_policies.get(name):
            return under_policy(request, policy)
        self._missing += [f"TopologyPolicy {name}"] if name else []
        return request

    def _needed(self) -> Mapping[str, int]:
        if self._job:
            return adapter_for(self._job).reserved_pods(self._job)
        done = {each.name: each.count for each in self._workload.status.reclaimable_pods}
        return {s.name: max(0, s.count - done.get(s.name, 0)) for s in self._workload.spec.pod_sets}

    def _attempt(self, read: Callable[[], T], prefix: str = "") -> T | None:
        try:
            return read()
        except FieldError as error:
            self._invalid.append(f"{prefix}{error}")
            return None


def _shrunk(pod_set: PodSet, needed: int, exact: bool) -> PodSet:
    """A job that is partly done asks for what is left, in whole slices."""
    size = pod_set.topology.slices[0].size if pod_set.topology.slices and not exact else 1
    count = min(pod_set.count, -(-needed // size) * size)
    return pod_set if count == pod_set.count else replace(pod_set, count=count)
