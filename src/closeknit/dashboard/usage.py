"""The question and the answer of the Usage page. `usage_reader` fills it from the database."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from closeknit.errors import InputError

_HOUR, _DAY = 3600, 86400
_PERIODS = {"day": (24, _HOUR), "week": (7, _DAY), "month": (30, _DAY), "quarter": (13, 7 * _DAY)}
"""How many steps each period has, and the seconds in a step."""
_GROUPS = ("queue", "namespace", "user")


class UsageQuery(NamedTuple):
    """What a visitor asks of the history."""

    edges: Sequence[float]
    """The times between the steps. The last step includes the present."""
    by: str
    find: str
    """Only the finished jobs whose `namespace/name` contains this are listed."""
    now: float
    namespace: str
    """Unless this is empty, the answer covers that namespace alone."""


class _Part(Struct, frozen=True, rename="camel"):
    """The base of the page's JSON objects."""


class TeamUsage(_Part, frozen=True):
    """The GPU-hours of one ClusterQueue, namespace or user."""

    name: str
    jobs: int
    used: float
    lost: float
    waited: float
    steps: list[float]
    """The GPU-hours that it used in each step."""


class FinishedJob(_Part, frozen=True):
    """A job that ended in the period, with the sums of all its runs."""

    ref: str
    user: str
    queue: str
    outcome: str
    ended_at: float
    gpus: int
    wait_seconds: float
    run_seconds: float
    evictions: int
    lost_gpu_hours: float
    last_eviction: str


class UsageReport(_Part, frozen=True):
    """The answer to `/api/usage`."""

    edges: Sequence[float] = ()
    teams: Sequence[TeamUsage] = ()
    finished: Sequence[FinishedJob] = ()
    """The latest first."""
    more_finished: bool = False
    warnings: Sequence[str] = ()
    problem: str = ""
    """Why there are no figures."""


UsageReader: TypeAlias = Callable[[UsageQuery], UsageReport]


def without_database(_: UsageQuery) -> UsageReport:
    return UsageReport(
        problem="This page needs the history that `closeknit record` keeps. "
        "Give its database to `closeknit serve` or `closeknit dashboard` with --database. "
        "With the Helm chart, keep the history in PostgreSQL and set recorderDatabaseSecret."
    )


def read_usage_query(query: Mapping[str, str], now: float, namespace: str) -> UsageQuery:
    """Raises InputError. Steps begin on whole hours, midnights or Mondays in UTC."""
    period, by = query.get("period", "week"), query.get("by", "queue")
    if unknown := sorted(query.keys() - {"period", "by", "find"}):
        raise InputError(f"{unknown[0]}: the only parameters are period, by and find")
    for name, value, choices in (("period", period, _PERIODS), ("by", by, _GROUPS)):
        if value not in choices:
            raise InputError(f"{name}: it must be one of {', '.join(choices)}")
    find = query.get("find", "").strip()
    if not find.isprintable():
        raise InputError("find: a job's name has only printable characters")
    count, step = _PERIODS[period]
    last = now - (now - 4 * _DAY) % step  # The fifth day of 1970 was a Monday.
    edges = [round(last) + step * (at + 1 - count) for at in range(count + 1)]
    return UsageQuery(edges, by, find, now, namespace)
