"""Converts a job of any kind to its Workload, and a Workload to a gang."""

import hashlib
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from closeknit.apis import keys, volcano
from closeknit.apis import workload as wire
from closeknit.apis.codec import ObjectError, naming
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
from closeknit.convert.objects.topology_requests import parse_annotations
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.spec_reader import Invalid, SpecReader, pod_class_of
from closeknit.jobs import adapter_for, is_job, parent_of, suspend
from closeknit.jobs.membership import named_group, only
from closeknit.jobs.volcano import would_take
from closeknit.model import (
    FrozenMap,
    Gang,
    PodSet,
)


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
    by_namespace = catalog.takes_volcano(job.metadata.namespace)
    in_volcanos = (t for t in templates if volcano.GROUP_NAME in t.metadata.annotations)
    if any(map(named_group, templates)) or any(would_take(t, by_namespace) for t in in_volcanos):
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
    pod_sets = tuple(map(_with_request, catalog.tiers.applied(job, adapter_for(job).pod_sets(job))))
    pod_class = adapter_for(job).priority_class(job) or pod_class_of(pod_sets)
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
    reader = SpecReader(workload, job, catalog)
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
    return replace(gang, blocked=reader.blocked(pod_sets, quota_free=gang.quota_free))


def _idle(job: Object, pod_sets: tuple[PodSet, ...]) -> tuple[str, ...]:
    expected = adapter_for(job).expected_pods(job)
    return tuple(each.name for each in pod_sets if expected.get(each.name) == 0)


def _with_request(pod_set: wire.PodSet) -> wire.PodSet:
    try:
        request = parse_annotations(pod_set.template.metadata.annotations)
    except FieldError:
        return pod_set
    return replace(pod_set, topology_request=request)
