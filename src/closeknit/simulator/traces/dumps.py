"""Reads a trace from a dump of finished Jobs or Workloads."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from closeknit.apis import core, kinds
from closeknit.apis.codec import naming
from closeknit.apis.keys import DEFAULT
from closeknit.apis.meta import Object
from closeknit.apis.scalars import parse_time, to_seconds
from closeknit.apis.workload import Workload, WorkloadStatus
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import is_finished, to_gang
from closeknit.files.inventory import Inventory, Source
from closeknit.files.loader import take_documents
from closeknit.history.sightings import main_flavor
from closeknit.jobs import adapter_for
from closeknit.model import Gang, Repair
from closeknit.planner.matching import JobObjects, match
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces.drafting import Drafter


def dumped_jobs(documents: Iterable[Any], drafter: Drafter) -> list[Job]:
    """The finished jobs of a dump.

    A job's duration is that of its last run. Priority classes in the dump count too.
    """
    ends: dict[str, float] = {}
    inventory, catalog = Inventory(partial(_note_end, ends)), drafter.cluster.catalog
    take_documents(documents, Source("the trace"), inventory)
    for obj in (*inventory.of(kinds.PRIORITY_CLASS), *inventory.of(kinds.WORKLOAD_CLASS)):
        catalog.put(obj)
    jobs = []
    for objects in match(inventory, catalog)[0]:
        start, end = _run(objects, ends)
        submit = to_seconds(objects.subject.metadata.creation_timestamp)
        if end is None:
            drafter.skip("not finished")
        elif start is None or submit is None or end < start:
            drafter.skip("no record of when they were created and started")
        else:
            gang = _as_new(objects, catalog)
            namespace, queue = drafter.known_queue(gang.queue, namespace=gang.namespace)
            key = drafter.unused(gang.ref)
            gang = replace(gang, key=key, namespace=namespace, queue=queue, queued_at=submit)
            pod_sets = drafter.on_flavors(gang.pod_sets, _flavors(objects), (namespace, queue))
            jobs.append(Job(replace(gang, pod_sets=pod_sets), end - start))
    return jobs


def _flavors(objects: JobObjects) -> dict[str, str]:
    """The flavor that each pod set ran on. Only a Workload tells that."""
    admission = objects.workload.status.admission if objects.workload else None
    return {e.name: main_flavor(e) for e in admission.pod_set_assignments} if admission else {}


def _run(objects: JobObjects, ends: dict[str, float]) -> tuple[float | None, float | None]:
    job, workload = objects.job, objects.workload
    if job and adapter_for(job).outcome(job) and job.metadata.key in ends:
        return adapter_for(job).started_at(job), ends[job.metadata.key]
    if workload and is_finished(workload) and (ending := workload.condition("Finished")):
        return _started_at(workload), to_seconds(ending.last_transition_time)
    return None, None


def _started_at(workload: Workload) -> float | None:
    """When it was admitted, or None if it ended while queued.

    Admission checks may take long after quota is reserved.
    """
    found = workload.condition("Admitted") or workload.condition("QuotaReserved")
    return to_seconds(found.last_transition_time) if found and found.status == "True" else None


def _as_new(objects: JobObjects, catalog: Catalog) -> Gang:
    """As it was submitted, with all its pods still to run."""
    job, workload = objects.job, objects.workload
    if workload is None:
        workload = objects.current_workload(catalog)
    annotations = {**workload.metadata.annotations, **objects.subject.metadata.annotations}
    fresh = replace(
        workload,
        metadata=replace(workload.metadata, annotations=annotations, deletion_timestamp=None),
        spec=replace(workload.spec, active=True, queue_name=workload.spec.queue_name or DEFAULT),
        status=WorkloadStatus(),
    )
    gang = to_gang(fresh, catalog, 0.0)
    limits = (gang.time_limit, adapter_for(job).time_limit(job) if job else None)
    limit = min(filter(None, limits), default=None)
    return replace(gang, last_checkpoint=None, time_limit=limit, repair=Repair.NODES)


def _note_end(ends: dict[str, float], obj: Object, document: dict[str, Any]) -> None:
    """Record when a Job ended, which the decoded object does not keep."""
    status = document.get("status") or {} if isinstance(obj, core.Job) else {}
    times = [status.get("completionTime")] + [
        condition.get("lastTransitionTime")
        for condition in status.get("conditions") or ()
        if condition["type"] in ("Complete", "Failed") and condition.get("status") == "True"
    ]
    if time := next(filter(None, times), None):
        with naming(obj):
            ends[obj.metadata.key] = parse_time(str(time), "status")
