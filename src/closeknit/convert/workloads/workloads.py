"""Converts a job of any kind to its Workload, and a Workload to a gang."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis import workload as wire
from closeknit.apis.codec import ObjectError, naming
from closeknit.apis.core import Job
from closeknit.apis.jobs import PodGang
from closeknit.apis.kinds import QUEUED_WHOLE, WORKLOAD, kind_name, kind_of
from closeknit.apis.meta import Meta, Object, OwnerReference, is_condition_true
from closeknit.apis.salvage import check_whole
from closeknit.apis.scalars import (
    FieldError,
    parse_boolean,
    parse_count,
    parse_duration,
    parse_time,
)
from closeknit.convert.objects.pod_constraints import to_rules
from closeknit.convert.objects.requests import check_devices
from closeknit.convert.objects.topology_policies import under_policy
from closeknit.convert.objects.topology_requests import check_groups, parse_annotations, to_request
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.pod_set_constraints import (
    attach,
    is_created,
    labels_of,
    template_field,
    why_refused,
)
from closeknit.jobs import adapter_for, is_job, parent_of, suspend
from closeknit.jobs.membership import named_group, only
from closeknit.model import (
    FrozenMap,
    Gang,
    Incomplete,
    Misconfigured,
    PodSet,
    Refusal,
    Suspended,
    TopologyRequest,
)

T = TypeVar("T")


_MAX_POD_SETS = 18


class Invalid(Misconfigured, frozen=True):
    """The refusal of a job whose spec is invalid. The webhook rejects such a job."""


class Forbidden(Misconfigured, frozen=True):
    """The refusal of a job whose pods the API server would not create, as under a LimitRange."""


def why_exempt(job: Object) -> str | None:
    """Why a job is never queued, whatever its labels say, or None."""
    if parent := parent_of(job):
        return f"it belongs to {parent.kind} {parent.name}"
    if job.metadata.namespace in keys.SYSTEM_NAMESPACES:
        return f"nothing in {job.metadata.namespace} is"
    return adapter_for(job).exempt(job)


def queue_of(job: Object, catalog: Catalog) -> str | None:
    """The job's LocalQueue, or None if it has not opted in. Verification jobs never do.

    It is empty for a job that the policy keeps waiting until it names one.
    """
    if why_exempt(job):
        return None
    if queue := job.metadata.labels.get(keys.QUEUE):
        return queue
    default = keys.DEFAULT if job.metadata.namespace in catalog.default_queues else ""
    if not (default or _must_name_a_queue(job, catalog)):
        return None
    if isinstance(job, PodGang):
        # Its queue was written on its pods as they were released, unless it had none.
        return None if job.released else keys.DEFAULT
    if needs_no_queue(job):
        return keys.DEFAULT  # It is admitted either way, and must not bypass the quota.
    if why_passed_over(job, catalog):
        return None
    templates = [pod_set.template for pod_set in adapter_for(job).pod_sets(job)]
    if any(map(named_group, templates)):
        return None  # Its pods are queued with the rest of their group.
    verifies = bool(templates) and all(catalog.pod_priority(t.spec) < 0 for t in templates)
    return None if verifies and keys.PRIORITY_CLASS not in job.metadata.labels else default


def why_passed_over(job: Object, catalog: Catalog) -> str | None:
    """The warning for a job that a `default` LocalQueue would take, but cannot. It runs unqueued.

    That is only for the kinds that such a queue has not always taken, and for their children.
    """
    meta = job.metadata
    strict = kind_of(job) in QUEUED_WHOLE and keys.APART_FROM not in meta.annotations
    if strict or meta.namespace not in catalog.default_queues:
        return None
    asks = meta.labels.get(keys.QUEUE) or suspend.state_of(job) or needs_no_queue(job)
    if asks or why_exempt(job) or catalog.manages_all_jobs(meta.namespace):
        return None
    try:
        problem = why_invalid(suspend.in_queue(job, keys.DEFAULT), catalog)
    except ObjectError as error:
        problem = str(error)
    return problem and f"it runs unqueued, as the LocalQueue default cannot take it: {problem}"


def _must_name_a_queue(job: Object, catalog: Catalog) -> bool:
    """A job that a cluster has already let start is left alone, even between its pods."""
    meta = job.metadata
    if not catalog.manages_all_jobs(meta.namespace) or needs_no_queue(job):
        return False
    stored = meta.generation and meta.creation_timestamp
    return not stored or keys.STATE in meta.annotations or adapter_for(job).suspended(job)


def needs_no_queue(job: Object) -> bool:
    """Whether a job asks to be a gang without Kueue's API, so that it may run with no queue."""
    if isinstance(job, PodGang):
        return True
    return bool(job.metadata.annotations.get(keys.TOPOLOGY_POLICY)) and not (
        is_job(job) and why_exempt(job)
    )


def opts_in(job: Object, catalog: Catalog) -> bool:
    return needs_no_queue(job) or queue_of(job, catalog) is not None


def workload_name(job: Object) -> str:
    """The name that Kueue would give the job's Workload."""
    kind, meta = kind_of(job), job.metadata
    identity = "\n".join((kind.name, kind.group, meta.name, meta.uid))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    return f"{f'{kind_name(job).lower()}-{meta.name}'[:247]}-{digest[:5]}"


def draft_workload(job: Object, catalog: Catalog) -> wire.Workload:
    """The Workload that stands for the job as it is now. `to_gang` says whether it is valid."""
    kind, meta = kind_of(job), job.metadata
    pod_sets = tuple(_with_request(pod_set) for pod_set in adapter_for(job).pod_sets(job))
    pod_class = adapter_for(job).priority_class(job) or _pod_class(pod_sets)
    priority_class = catalog.class_for(meta.labels.get(keys.PRIORITY_CLASS, ""), pod_class)
    limit = None
    with suppress(FieldError):
        limit = parse_count(meta.labels.get(keys.MAX_EXEC_TIME, ""), keys.MAX_EXEC_TIME)
    owner = OwnerReference(kind.api_version, kind.name, meta.name, meta.uid, True, True)
    # A gang of pods may outlive any one object, so nothing owns its Workload.
    ownerless = isinstance(job, PodGang)
    named = {keys.GANG: f"{kind_name(job)}/{meta.name}"} if ownerless else {}
    return wire.Workload(
        metadata=Meta(
            name=workload_name(job),
            namespace=meta.namespace,
            labels={keys.JOB_UID: meta.uid},
            annotations=named | only(meta.annotations, [keys.SUBMITTER]),
            owner_references=() if ownerless else (owner,),
        ),
        spec=wire.WorkloadSpec(
            pod_sets=pod_sets,
            queue_name=queue_of(job, catalog) or "",
            priority=catalog.priority(priority_class),
            priority_class_ref=priority_class,
            maximum_execution_time_seconds=limit,
        ),
    )


def why_invalid(job: Object, catalog: Catalog) -> str | None:
    """The message that the webhook rejects the job with, or None for a valid job."""
    blocked = to_gang(draft_workload(job, catalog), catalog, 0.0, job).blocked
    return blocked.cause if isinstance(blocked, Invalid) else None


def arrival(workload: wire.Workload) -> int:
    """The resource version at which a job was first seen. It orders jobs created in one second."""
    noted = workload.metadata.annotations.get(keys.ARRIVAL, "")
    return int(noted) if noted.isdecimal() and len(noted) < 20 else 0


def requeued_at(status: wire.WorkloadStatus, catalog: Catalog) -> datetime | None:
    """When it was rolled back, if the policy sends such a gang to the back of the line."""
    for each in status.conditions if catalog.policy.pods_ready.ages_from_eviction else ():
        if (each.type, each.status, each.reason) == ("Evicted", "True", "PodsReadyTimeout"):
            return each.last_transition_time
    return None


def has_several_minimums(workload: wire.Workload) -> bool:
    """Whether it breaks Kueue's rule that one pod set at most has a `minCount`."""
    return sum(each.min_count is not None for each in workload.spec.pod_sets) > 1


def is_finished(workload: wire.Workload) -> bool:
    return is_condition_true(workload.status.conditions, "Finished")


def is_admitted(workload: wire.Workload) -> bool:
    """Whether the Workload is admitted now.

    An evicted Workload may keep `status.admission` while its pods stop, but it has lost it.
    """
    status = workload.status
    lost = is_condition_true(status.conditions, "Evicted") or is_finished(workload)
    return status.admission is not None and not lost


def job_identity(workload: wire.Workload) -> tuple[str, str]:
    """The kind and name of a Workload's job. A pod group has many owners, and its own name."""
    kind, _, name = workload.metadata.annotations.get(keys.GANG, "").partition("/")
    if name:
        return kind, name
    owner = workload.metadata.owner
    if owner is None or (len(workload.metadata.owner_references) > 1 and not owner.controller):
        return WORKLOAD.name, workload.metadata.name
    return owner.kind, owner.name


def to_gang(
    workload: wire.Workload, catalog: Catalog, now: float, job: Object | None = None
) -> Gang:
    """The gang, whose key is the Workload's `namespace/name`.

    The Workload gives its shape, queue and priority; the job, where there is one, its age, its
    annotations and the pods that it still needs. An invalid gang is returned too, `blocked` by
    `Invalid`, since it may be running and must then be charged. Raises ObjectError for a bad
    quantity. `now` is the age of a job that has no creation time.
    """
    reader = _Reader(workload, job, catalog)
    meta, status = (job or workload).metadata, workload.status
    kind, name = job_identity(workload)
    with naming(job or workload):
        check_whole(job or workload)
        pod_sets = reader.pod_sets()
    priority = reader.priority()
    created = requeued_at(status, catalog) or status.closeknit.queued_at or meta.creation_timestamp
    gang = Gang(
        key=workload.metadata.key,
        namespace=meta.namespace,
        name=name,
        kind=kind,
        queue=workload.spec.queue_name,
        pod_sets=pod_sets,
        priority=priority or 0,
        queued_at=created.timestamp() if created else now,
        order=arrival(workload),
        time_limit=reader.time_limit(),
        checkpoint_interval=reader.annotation(keys.CHECKPOINT_INTERVAL, parse_duration) or None,
        last_checkpoint=reader.annotation(keys.LAST_CHECKPOINT, parse_time),
        # A running job whose annotation cannot be read is protected.
        do_not_evict=keys.DO_NOT_EVICT in meta.annotations
        and reader.annotation(keys.DO_NOT_EVICT, parse_boolean) is not False,
        evictable=bool(reader.annotation(keys.EVICTABLE, parse_boolean)),
        head=adapter_for(job).head if job else None,
        idle=_idle(job, pod_sets) if job else (),
        pod_labels=FrozenMap(pair for each in reader.labels.values() for pair in each.items()),
        set_labels=FrozenMap(reader.labels) if len(reader.labels) > 1 else None,
        recreated=not (isinstance(job, PodGang) and job.bare),
        followers=FrozenMap(job.followers) if isinstance(job, PodGang) and job.followers else None,
        follows=job.follows if isinstance(job, PodGang) else None,
        quota_free=needs_no_queue(job or workload),
        labels=catalog.labels_read(workload.metadata.labels | meta.labels),
        priority_class=ref.name if (ref := workload.spec.priority_class_ref) else "",
        # Not the job's own annotation, which nothing guarded if Kueue made the Workload.
        user=workload.metadata.annotations.get(keys.SUBMITTER, ""),
    )
    return replace(gang, blocked=reader.blocked(pod_sets))


def _idle(job: Object, pod_sets: tuple[PodSet, ...]) -> tuple[str, ...]:
    expected = adapter_for(job).expected_pods(job)
    return tuple(each.name for each in pod_sets if expected.get(each.name) == 0)


def _pod_class(pod_sets: tuple[wire.PodSet, ...]) -> str:
    named = (pod_set.template.spec.priority_class_name for pod_set in pod_sets)
    return next(filter(None, named), "")


def _with_request(pod_set: wire.PodSet) -> wire.PodSet:
    try:
        request = parse_annotations(pod_set.template.metadata.annotations)
    except FieldError:
        return pod_set
    return replace(pod_set, topology_request=request)


class _Reader:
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
            self._meta.labels.get(keys.PRIORITY_CLASS, ""), _pod_class(spec.pod_sets)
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

    def blocked(self, pod_sets: tuple[PodSet, ...]) -> Refusal | None:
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
            return Misconfigured(f"{ref.kind} {ref.name} does not exist.")
        if self._missing:
            return Misconfigured(f"{self._missing[0]} does not exist.")
        if self._refused:
            return Forbidden(f"Its pods cannot be created: {self._refused}.")
        managed = self._catalog.manages_all_jobs(self._meta.namespace)
        free = needs_no_queue(self._job or self._workload) and not managed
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
