"""Reads a trace from the database that `closeknit record` keeps."""

import time
from contextlib import closing
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.meta import Meta
from closeknit.apis.workload import PodSet, Workload, WorkloadSpec
from closeknit.convert.workloads.workloads import to_gang
from closeknit.errors import InputError
from closeknit.history import records
from closeknit.history.database import Database
from closeknit.history.jobs import every_job
from closeknit.history.usage import Usage
from closeknit.model import Gang
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces.drafting import Drafter

_NEVER_STARTED = "PodsReadyTimeout"


def recorded_jobs(address: str, drafter: Drafter) -> list[Job]:
    """The jobs that ran and have ended. A job's duration is the work that it kept, in all runs."""

    @lru_cache(maxsize=4096)
    def shaped(namespace: str, pod_sets: str) -> Gang:
        asked = msgspec.json.decode(pod_sets, type=tuple[PodSet, ...])
        spec = WorkloadSpec(asked, keys.DEFAULT, priority=0)
        workload = Workload(metadata=Meta("recorded", namespace=namespace), spec=spec)
        return to_gang(workload, drafter.cluster.catalog, 0.0)

    jobs = []
    with closing(Database(address)) as database, database.reading() as connection:
        drafter.notes += Usage(connection).warnings(time.time())
        for past in every_job(connection):
            ran = [run for run in past.runs if run.started_at is not None]
            if past.ended_at is None or not ran:
                drafter.skip("never ran" if past.ended_at else "not finished")
                continue
            try:
                gang = shaped(past.namespace, past.pod_sets)
            except InputError as error:
                drafter.unread.append(f"{past.ref}: {error}")
                continue
            jobs.append(Job(_as_submitted(past, ran[-1], gang, drafter), _work(ran)))
    return jobs


def _as_submitted(past: records.Job, last: records.Run, gang: Gang, drafter: Drafter) -> Gang:
    namespace, queue = drafter.known_queue(past.local_queue, last.queue, namespace=past.namespace)
    flavors = {share.pod_set: share.flavor for share in last.shares}
    return replace(
        gang,
        key=drafter.unused(past.ref),
        namespace=namespace,
        name=past.name,
        kind=past.kind,
        queue=queue,
        pod_sets=drafter.on_flavors(gang.pod_sets, flavors, (namespace, queue)),
        priority=past.priority,
        queued_at=past.submitted_at,
        time_limit=past.time_limit,
        user=past.submitter,
    )


def _work(ran: list[records.Run]) -> float:
    """Seconds of progress. What the last admission lost was never made up, and so counts."""
    earlier = (
        r for r in ran if r.admitted_at != ran[-1].admitted_at and r.ending != _NEVER_STARTED
    )
    last = (run for run in ran if run.admitted_at == ran[-1].admitted_at)
    kept = sum(run.run_seconds - run.lost_seconds for run in earlier)
    # Times are in whole seconds, so a run may seem to have taken none.
    return max(1.0, kept + sum(run.run_seconds for run in last))
