"""Reads the Usage page from the history's database. Only a command that is given one imports this.

Each question opens the database anew, in a forked process. So the scheduler holds no connection,
and a database that is slow or down costs only this page.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise

import sqlalchemy as sa

from closeknit.dashboard.usage import FinishedJob, TeamUsage, UsageQuery, UsageReport
from closeknit.errors import InputError
from closeknit.history.database import Database
from closeknit.history.jobs import finished_jobs
from closeknit.history.records import Job
from closeknit.history.usage import Row, Usage

_MAX_FINISHED = 100


def read_usage(address: str, query: UsageQuery) -> UsageReport:
    try:
        with closing(Database(address)) as database, database.reading() as connection:
            return _report(connection, query)
    except InputError as error:
        # The database's address is for operators.
        cause = "" if query.namespace else f" {error}"
        return UsageReport(problem=f"The history cannot be read now.{cause}")


def _report(connection: sa.Connection, query: UsageQuery) -> UsageReport:
    def rows(usage: Usage) -> Iterator[Row]:
        found = chain.from_iterable(usage.rows("namespace" if query.namespace else query.by))
        return (row for row in found if query.namespace in ("", row[0]))

    start, end = query.edges[0], query.edges[-1]
    whole = Usage(connection, start, end)
    steps = [
        {name: used for name, _, used, _, _ in rows(Usage(connection, *step))}
        for step in pairwise(query.edges)
    ]
    teams = [TeamUsage(*row, [step.get(row[0], 0.0) for step in steps]) for row in rows(whole)]
    jobs = finished_jobs(connection, start, end, _MAX_FINISHED + 1, query.namespace, query.find)
    return UsageReport(
        query.edges,
        sorted(teams, key=lambda team: (-team.used, team.name)),
        [_finished(job) for job in jobs[:_MAX_FINISHED]],
        len(jobs) > _MAX_FINISHED,
        whole.warnings(query.now),
    )


def _finished(job: Job) -> FinishedJob:
    evictions = [run for run in job.runs if run.evicted]
    return FinishedJob(
        job.ref,
        job.submitter,
        job.runs[-1].queue if job.runs else "",
        job.outcome,
        job.ended_at or job.submitted_at,
        max((run.gpus for run in job.runs), default=0),
        sum(run.wait_seconds for run in job.runs),
        sum(run.run_seconds for run in job.runs),
        len(evictions),
        sum(run.lost_gpu_seconds for run in job.runs) / 3600,
        evictions[-1].message if evictions else "",
    )
