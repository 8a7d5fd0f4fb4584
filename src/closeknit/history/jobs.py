"""Reads jobs, each with its runs and swaps, from the history."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from closeknit.history.records import Job, Run, Share, Swap
from closeknit.history.schema import jobs, runs, shapes, swaps

_PAGE = 5000
_OWN_FIELDS = [name for name in Job.__struct_fields__ if name in jobs.c]
_decode_shares = msgspec.json.Decoder(tuple[Share, ...]).decode


def read_jobs(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[int, Job]:
    """The jobs that meet a condition on the table `jobs`, by id, as they were first seen."""

    def parts(table: sa.Table, names: tuple[str, ...]) -> Iterator[tuple[int, dict[str, Any]]]:
        query = sa.select(table.c.job_id, *table.c[names]).join(jobs).where(chosen)
        for key, *values in connection.execute(query.order_by(table.c.job_id, table.c.number)):
            yield key, dict(zip(names, values, strict=True))

    ran, swapped = defaultdict(list), defaultdict(list)
    for key, fields in parts(runs, Run.__struct_fields__):
        fields["shares"] = _decode_shares(fields["shares"])
        ran[key].append(Run(**fields))
    for key, fields in parts(swaps, Swap.__struct_fields__):
        swapped[key].append(Swap(**fields))
    query = sa.select(jobs.c.id, shapes.c.pod_sets, *jobs.c[*_OWN_FIELDS]).join(shapes)
    return {
        key: Job(
            **dict(zip(_OWN_FIELDS, values, strict=True)),
            pod_sets=pod_sets,
            runs=tuple(ran[key]),
            swaps=tuple(swapped[key]),
        )
        for key, pod_sets, *values in connection.execute(query.where(chosen).order_by(jobs.c.id))
    }


def every_job(connection: sa.Connection) -> Iterator[Job]:
    for first in range(0, last_id(connection), _PAGE):
        yield from read_jobs(connection, jobs.c.id.between(first + 1, first + _PAGE)).values()


def jobs_named(connection: sa.Connection, name: str, namespace: str = "") -> list[Job]:
    """The jobs of one name, in one namespace or in any, the latest last."""
    chosen = (jobs.c.name == name) & (jobs.c.namespace == namespace if namespace else sa.true())
    return sorted(read_jobs(connection, chosen).values(), key=lambda job: job.submitted_at)


def finished_jobs(
    connection: sa.Connection, start: float, end: float, most: int, namespace: str, text: str
) -> list[Job]:
    """The last jobs that ended in a period and whose `namespace/name` contains `text`.

    The latest comes first. An empty `namespace` stands for all of them.
    """
    query = sa.select(jobs.c.id).where(
        jobs.c.ended_at >= start,
        jobs.c.ended_at < end,
        jobs.c.namespace == namespace if namespace else sa.true(),
        (jobs.c.namespace + "/" + jobs.c.name).icontains(text, autoescape=True),
    )
    ids = connection.scalars(query.order_by(jobs.c.ended_at.desc(), jobs.c.id).limit(most)).all()
    found = read_jobs(connection, jobs.c.id.in_(ids))
    return [found[each] for each in ids]


def last_id(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(jobs.c.id))) or 0
