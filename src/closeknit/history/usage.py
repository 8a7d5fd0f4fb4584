"""Sums the GPU-hours that were used, lost and waited for in a period. It prints nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from closeknit.history.database import pages_of
from closeknit.history.records import Gap
from closeknit.history.schema import bookings, gaps, jobs, progress, runs
from closeknit.model.text import clock, plural

_GROUPS = {
    "queue": runs.c.queue,
    "namespace": jobs.c.namespace,
    "user": jobs.c.submitter,
    "flavor": runs.c.flavor,
}
_MAX_GAPS = 5
_STALE = 60.0
"""A recorder that has not written for this many seconds has stopped."""

Row = tuple[str, int, float, float, float]
"""A group's name, its jobs, and the GPU-hours that they used, lost and waited for."""


class BookingUse(NamedTuple):
    """The GPU-hours that one Booking held in a period, and how many of them its jobs used."""

    name: str
    queue: str
    flavor: str
    booked: float
    used: float


class Report(NamedTuple):
    """All that is known of one period. Read `pages` before the transaction ends."""

    by: str
    start: float | None
    end: float | None
    pages: Iterable[Sequence[Row]]
    bookings: list[BookingUse]
    warnings: list[str]


class Usage:
    """The queries for one period, in one transaction. Runs are cut at the period's edges."""

    def __init__(
        self, connection: sa.Connection, start: float | None = None, end: float | None = None
    ) -> None:
        self._connection, self._start, self._end = connection, start, end
        seen = sa.select(progress.c.seen_from, progress.c.seen_until)
        self.seen_from, self.seen_until = connection.execute(seen).one()
        """The times between which the cluster was followed. None if it never was."""
        sqlite = connection.dialect.name == "sqlite"
        self._later = sa.func.max if sqlite else sa.func.greatest
        self._earlier = sa.func.min if sqlite else sa.func.least
        # What is still going on counts up to the last moment at which it was seen.
        self._ended = sa.func.coalesce(runs.c.ended_at, self.seen_until or 0.0)
        self._within = sa.and_(
            sa.true() if end is None else runs.c.queued_at < end,
            sa.true() if start is None else (self._ended > start) | (runs.c.queued_at >= start),
        )

    def report(self, by: str, now: float) -> Report:
        start, end = self._start, self._end
        if start is None:  # A job that was found at the first start may be older than the record.
            start = self._connection.scalar(sa.select(sa.func.min(jobs.c.submitted_at)))
        pages = () if by == "booking" else self.rows(by)
        end = self.seen_until if end is None else end
        return Report(by, start, end, pages, self.bookings(), self.warnings(now))

    def rows(self, by: str) -> Iterator[Sequence[Row]]:
        """The rows, a page at a time: by name, or for jobs in the order of their arrival."""
        sums = [
            self._gpu_hours(runs.c.started_at, runs.c.ended_at),
            self._gpu_hours(runs.c.lost_from, runs.c.ended_at),
            self._gpu_hours(runs.c.queued_at, runs.c.started_at),
        ]
        if by == "job":
            # The runs are stored in this order, so nothing needs sorting.
            named = (
                sa.func.min(jobs.c.namespace + "/" + jobs.c.name),
                sa.literal_column("1", sa.Integer),
            )
            query, group = sa.select(*named, *sums).join_from(runs, jobs), runs.c.job_id
        else:
            group = _GROUPS[by]
            query = sa.select(group, sa.func.count(runs.c.job_id.distinct()), *sums)
            query = query.select_from(runs if group.table is runs else runs.join(jobs))
        query = query.where(self._within).group_by(group).order_by(group)
        yield from pages_of(self._connection, query)

    def bookings(self) -> list[BookingUse]:
        """The Bookings that had begun, each up to the last moment that was seen."""
        start = -math.inf if self._start is None else self._start
        end = min(self.seen_until or 0.0, math.inf if self._end is None else self._end)
        begun = bookings.select().where(bookings.c.starts_at < end, bookings.c.ends_at > start)
        found = self._connection.execute(
            begun.order_by(bookings.c.starts_at, bookings.c.name)
        ).all()
        if not found:
            return []
        inside = self._seconds(
            self._later(runs.c.started_at, bookings.c.starts_at),
            self._earlier(self._ended, bookings.c.ends_at),
        )
        query = sa.select(bookings.c.uid, _hours(sa.func.sum(inside * runs.c.gpus)))
        query = query.join_from(runs, bookings, runs.c.booking == bookings.c.name)
        query = query.where(runs.c.booking != "", self._within).group_by(bookings.c.uid)
        used: dict[str, float] = dict(self._connection.execute(query).all())
        uses = []
        for each in found:
            seconds = max(0.0, min(each.ends_at, end) - max(each.starts_at, start))
            booked = round(seconds * each.gpus / 3600, 6)
            uses.append(
                BookingUse(each.name, each.queue, each.flavor, booked, used.get(each.uid, 0.0))
            )
        return uses

    def gaps(self) -> list[Gap]:
        query = sa.select(*gaps.c[Gap.__struct_fields__]).order_by(gaps.c.began_at)
        if self._start is not None:
            query = query.where(gaps.c.ended_at > self._start)
        if self._end is not None:
            query = query.where(gaps.c.began_at < self._end)
        return [Gap(*each) for each in self._connection.execute(query)]

    def warnings(self, now: float) -> list[str]:
        """What the figures for this period leave out or assume."""
        if self.seen_until is None:
            return ["Nothing has been recorded yet."]
        found = []
        if self._start is not None and self._start < self.seen_from:
            found.append(
                f"Recording began at {clock(self.seen_from)}. "
                "Jobs that were deleted before then are missing."
            )
        if min(now - _STALE, math.inf if self._end is None else self._end) > self.seen_until:
            found.append(f"Nothing has been recorded since {clock(self.seen_until)}.")
        return [*found, *_of_gaps(self.gaps()), *self._of_runs()]

    def _of_runs(self) -> Iterator[str]:
        flags = (runs.c.end_unseen, runs.c.loss_assumed)
        query = sa.select(sa.func.count().filter(flags[0]), sa.func.count().filter(flags[1]))
        query = query.where(sa.or_(*flags), self._within)
        unseen, assumed = self._connection.execute(query).one()
        if unseen:
            yield (
                f"The ends of some runs or waits were not seen ({unseen:,} in all). "
                "Each counts only until it was last seen."
            )
        if assumed:
            yield (
                f"Kueue does not say what an eviction cost, so for {plural(assumed, 'eviction')} "
                "the whole run counts as lost."
            )

    def _gpu_hours(self, start: sa.Column[Any], end: sa.Column[Any]) -> Any:
        """The sum for one span of each run. A span with no `end` lasts as long as its run."""
        # Most runs lie wholly inside the period, and cutting them would double the time.
        whole = sa.and_(
            end.is_not(None),
            sa.true() if self._start is None else start >= self._start,
            sa.true() if self._end is None else end <= self._end,
        )
        cut = self._seconds(start, sa.func.coalesce(end, self._ended))
        seconds = sa.case((whole, end - start), else_=cut)
        total = sa.func.sum(sa.case((start.is_(None), 0.0), else_=seconds * runs.c.gpus))
        return _hours(total)

    def _seconds(self, start: Any, end: Any) -> Any:
        """The length of the part of a span that lies inside the period."""
        start = start if self._start is None else self._later(start, self._start)
        end = end if self._end is None else self._earlier(end, self._end)
        return self._later(end - start, 0.0)


def _hours(seconds: Any) -> Any:
    """To six decimals. PostgreSQL rounds a float only to a whole number."""
    return sa.func.round(seconds * (1e6 / 3600), type_=sa.Double) / sa.literal(1e6, sa.Double)


def _of_gaps(found: Sequence[Gap]) -> Iterator[str]:
    worst = sorted(found, key=lambda gap: (gap.caught_up, gap.began_at - gap.ended_at))
    for gap in sorted(worst[:_MAX_GAPS], key=lambda gap: gap.began_at):
        effect = (
            "Its changes were read afterwards, but not the times of deletions."
            if gap.caught_up
            else "Jobs and runs that came and went in that time may be missing."
        )
        yield (
            f"There is a gap in the record from {clock(gap.began_at)} to {clock(gap.ended_at)}. "
            f"{effect}"
        )
    if rest := worst[_MAX_GAPS:]:
        seconds = math.ceil(sum(gap.ended_at - gap.began_at for gap in rest))
        yield f"The record has {plural(len(rest), 'more gap')}, of {seconds:,} seconds in all."
