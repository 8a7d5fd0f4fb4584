"""Writes batches of changes to the history, each exactly once.

A batch, its number and the watch's position are committed together. So a batch whose commit went
unanswered can be sent again, and a new recorder goes on from where the last commit left off.
"""

import hashlib
import uuid
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy.dialects import postgresql, sqlite

from closeknit.errors import InputError
from closeknit.history.database import Database
from closeknit.history.jobs import last_id, read_jobs
from closeknit.history.records import Booking, Gap, Job
from closeknit.history.schema import bookings, gaps, jobs, progress, runs, shapes, swaps
from closeknit.history.sightings import Sighting
from closeknit.history.timeline import Moment, after_deletion, after_sighting

_AT_ONCE = 500


class Seen(Struct, frozen=True):
    """A new version of a Workload, which is its last if it is `deleted`."""

    sighting: Sighting
    moment: Moment
    deleted: bool = False


class Listed(Struct, frozen=True):
    """The UIDs of all the Workloads that exist. Any other has been deleted."""

    uids: frozenset[str]
    moment: Moment


class Booked(Struct, frozen=True):
    """All the Bookings that are accepted. Any other has been withdrawn by `at`."""

    bookings: tuple[Booking, ...]
    at: float


Change: TypeAlias = Seen | Listed | Booked | Gap


class Position(Struct, frozen=True):
    """How far a recorder has followed a cluster."""

    server: str = ""
    resource_version: str = ""
    """Empty if the Workloads must be listed again."""
    seen_from: float | None = None
    seen_until: float | None = None


class Writer:
    """The one writer of a history. Making a new one stops any other at its next batch."""

    def __init__(self, database: Database) -> None:
        self._database, self._name = database, uuid.uuid4().hex
        with database.writing() as connection:
            connection.execute(progress.update().values(recorder=self._name, batch=0))
            stored = sa.select(*progress.c[Position.__struct_fields__])
            self.position = Position(*connection.execute(stored).one())
            """Where the last recorder stopped."""

    def write(self, number: int, changes: Sequence[Change], position: Position) -> None:
        """Write a batch, unless it is there already. They are numbered from 1.

        After a DatabaseError, send the same batch again. Any other InputError is final.
        """
        with self._database.writing() as connection:
            locked = sa.select(progress.c.recorder, progress.c.batch).with_for_update()
            recorder, last = connection.execute(locked).one()
            if recorder != self._name or last < number - 1:
                raise InputError(
                    f"{self._database.name}: another recorder has taken it over, or it was "
                    "restored from a backup, so this recorder stops"
                )
            if last < number:
                _apply(connection, changes)
                connection.execute(progress.update().values(batch=number, **asdict(position)))


def _apply(connection: sa.Connection, changes: Sequence[Change]) -> None:
    seen: list[Seen] = []
    for change in changes:
        if isinstance(change, Seen):
            seen.append(change)
        if seen and (len(seen) == _AT_ONCE or isinstance(change, Listed)):
            _follow(connection, seen)
            seen = []
        if isinstance(change, Listed):
            _end_the_missing(connection, change)
        elif isinstance(change, Booked):
            _book(connection, change)
        elif isinstance(change, Gap):
            _upsert(connection, gaps, [asdict(change)])
    if seen:
        _follow(connection, seen)


def _follow(connection: sa.Connection, changes: Sequence[Seen]) -> None:
    stored = read_jobs(connection, jobs.c.uid.in_({each.sighting.job.uid for each in changes}))
    current = {job.uid: job for job in stored.values()}
    for change in changes:
        uid = change.sighting.job.uid
        job = after_sighting(current.get(uid), change.sighting, change.moment)
        current[uid] = after_deletion(job, change.moment) if change.deleted else job
    save_jobs(connection, list(current.values()), stored)


def _end_the_missing(connection: sa.Connection, listed: Listed) -> None:
    unfinished = connection.scalars(sa.select(jobs.c.uid).where(jobs.c.ended_at.is_(None)))
    missing = sorted(set(unfinished) - listed.uids)
    for first in range(0, len(missing), _AT_ONCE):
        stored = read_jobs(connection, jobs.c.uid.in_(missing[first : first + _AT_ONCE]))
        save_jobs(connection, [after_deletion(j, listed.moment) for j in stored.values()], stored)


def _book(connection: sa.Connection, booked: Booked) -> None:
    withdrawn = bookings.c.uid.not_in([each.uid for each in booked.bookings])
    connection.execute(bookings.delete().where(withdrawn, bookings.c.starts_at >= booked.at))
    cut = bookings.update().where(withdrawn, bookings.c.ends_at > booked.at)
    connection.execute(cut.values(ends_at=booked.at))
    # A Booking that has ended names no nodes any more, so its GPUs are those that were last known.
    known = dict(connection.execute(sa.select(bookings.c.uid, bookings.c.gpus)).all())
    rows = [asdict(b) | {"gpus": b.gpus or known.get(b.uid, 0)} for b in booked.bookings]
    _upsert(connection, bookings, rows)


def save_jobs(connection: sa.Connection, changed: Sequence[Job], stored: dict[int, Job]) -> None:
    """Write the rows in which these jobs differ from what is `stored` of them."""
    ids = {job.uid: key for key, job in stored.items()}
    rows: dict[sa.Table, list[dict[str, Any]]] = {shapes: [], jobs: [], runs: [], swaps: []}
    highest, known_shapes = last_id(connection), {job.pod_sets for job in stored.values()}
    for job in changed:
        if job.uid not in ids:
            highest = ids[job.uid] = highest + 1
        key, was = ids[job.uid], stored.get(ids[job.uid])
        if job == was:
            continue
        digest = hashlib.sha256(job.pod_sets.encode()).hexdigest()[:32]
        if job.pod_sets not in known_shapes:
            known_shapes.add(job.pod_sets)
            rows[shapes].append({"digest": digest, "pod_sets": job.pod_sets})
        own = {name: value for name, value in asdict(job).items() if name in jobs.c}
        rows[jobs].append(own | {"id": key, "shape": digest})
        for number, run in enumerate(job.runs):
            if not was or was.runs[number : number + 1] != (run,):
                shares = {"shares": msgspec.json.encode(run.shares).decode()}
                rows[runs].append(asdict(run) | shares | {"job_id": key, "number": number})
        for number in range(len(was.swaps) if was else 0, len(job.swaps)):
            rows[swaps].append(asdict(job.swaps[number]) | {"job_id": key, "number": number})
    for table, values in rows.items():
        _upsert(connection, table, values)


def _upsert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if not rows:
        return
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    others = {each.name: insert.excluded[each.name] for each in table.c if not each.primary_key}
    # PostgreSQL cannot store a NUL, and one refused row would hold up all later ones.
    cleaned = [
        {k: v.replace("\0", "\ufffd") if isinstance(v, str) else v for k, v in row.items()}
        for row in rows
    ]
    upsert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=others)
    connection.execute(upsert, cleaned)
