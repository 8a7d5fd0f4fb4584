"""A dump of finished Jobs or Workloads."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.keys import DEFAULT
from closeknit.apis.scalars import FieldError, parse_time, to_seconds
from closeknit.apis.workload import Workload, WorkloadStatus
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import is_finished, to_gang
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory, Source
from closeknit.files.loader import take_documents
from closeknit.jobs import adapter_for
from closeknit.model import Gang, Repair
from closeknit.planner.matching import JobObjects, match
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces.drafting import Drafter


def dumped_jobs(documents: Iterable[Any], drafter: Drafter) -> list[Job]:
    """A job's duration is that of its last run. Priority classes in the dump count too."""
    documents, inventory, catalog = list(documents), Inventory(), drafter.cluster.catalog
    take_documents(documents, Source("the trace"), inventory)
    for obj in (*inventory.of(kinds.PRIORITY_CLASS), *inventory.of(kinds.WORKLOAD_CLASS)):
        catalog.put(obj)
    ends = dict(_ends(documents))
    jobs = []
    for family in match(inventory, catalog)[0]:
        start, end = _run(family, ends)
        submit = to_seconds(family.head.metadata.creation_timestamp)
        if end is None:
            drafter.skip("not finished")
        elif start is None or submit is None or end < start:
            drafter.skip("no record of when they were created and started")
        else:
            gang = _as_new(family, catalog)
            namespace, queue = drafter.tenant(gang.queue, namespace=gang.namespace)
            key = drafter.unused(gang.ref)
            gang = replace(gang, key=key, namespace=namespace, queue=queue, queued_at=submit)
            jobs.append(Job(gang, end - start))
    return jobs


def _run(family: JobObjects, ends: dict[str, float]) -> tuple[float | None, float | None]:
    job, workload = family.job, family.workload
    if job and adapter_for(job).outcome(job) and job.metadata.key in ends:
        return adapter_for(job).started_at(job), ends[job.metadata.key]
    if workload and is_finished(workload) and (ending := workload.condition("Finished")):
        return _started_at(workload), to_seconds(ending.last_transition_time)
    return None, None


def _started_at(workload: Workload) -> float | None:
    """None if it ended in line. Admission checks may take long after quota is reserved."""
    found = workload.condition("Admitted") or workload.condition("QuotaReserved")
    return to_seconds(found.last_transition_time) if found and found.status == "True" else None


def _as_new(family: JobObjects, catalog: Catalog) -> Gang:
    """As it was submitted, with all its pods still to run."""
    job, workload = family.job, family.workload
    if workload is None:
        workload = family.current_workload(catalog)
    notes = {**workload.metadata.annotations, **family.head.metadata.annotations}
    fresh = replace(
        workload,
        metadata=replace(workload.metadata, annotations=notes, deletion_timestamp=None),
        spec=replace(workload.spec, active=True, queue_name=workload.spec.queue_name or DEFAULT),
        status=WorkloadStatus(),
    )
    gang = to_gang(fresh, catalog, 0.0)
    limits = (gang.time_limit, adapter_for(job).time_limit(job) if job else None)
    limit = min(filter(None, limits), default=None)
    return replace(gang, last_checkpoint=None, time_limit=limit, repair=Repair.NODES)


def _ends(documents: Iterable[Any]) -> Iterator[tuple[str, float]]:
    """When each job ended, which the decoded objects do not keep."""
    for document in documents:
        if isinstance(document, list):
            yield from _ends(document)
        elif isinstance(document, dict):
            yield from _ends(document.get("items") or ())
            if document.get("kind", kinds.JOB.name) == kinds.JOB.name and "metadata" in document:
                yield from _end(document["metadata"], document.get("status") or {})


def _end(meta: dict[str, Any], status: dict[str, Any]) -> Iterator[tuple[str, float]]:
    key = f"{meta.get('namespace') or DEFAULT}/{meta.get('name')}"
    times = [status.get("completionTime")] + [
        condition.get("lastTransitionTime")
        for condition in status.get("conditions") or ()
        if condition["type"] in ("Complete", "Failed") and condition.get("status") == "True"
    ]
    if time := next(filter(None, times), None):
        try:
            yield key, parse_time(str(time), "status")
        except FieldError as error:
            raise InputError(f"Job {key}: {error}") from None
