"""The calendar of the coming days: what ends, starts, is held, booked or serviced in each rack."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from closeknit.dashboard.overview import halls
from closeknit.dashboard.source import Source
from closeknit.engine.nodes.work import SECOND
from closeknit.model import Admission, Gang
from closeknit.model.bookings import BookingPhase
from closeknit.model.starts import ExpectedStart
from closeknit.planner.planning import Planning

_FOR_STARTS = 2 * SECOND
"""The budget of work for the expected starts. It goes to the front of the line."""

Kind = Literal["running", "hold", "booking", "maintenance", "start", "estimate", "waiting"]


class _Part(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base of the calendar's JSON objects."""


class Rack(_Part, frozen=True):
    """One of the narrowest domains above the node."""

    topology: str | None
    path: tuple[str, ...]
    nodes: int


class Period(_Part, frozen=True):
    """One line of the calendar.

    A `start` follows from time limits, and an `estimate` is the range in which a job is likely to
    start, going by the run times of finished jobs. A job that has neither is `waiting`.
    """

    kind: Kind
    name: str
    start: float
    end: float | None
    """None where nothing says when it ends."""
    racks: tuple[tuple[int, int], ...]
    """Each rack's index, with how many of its nodes are concerned. Empty until they are chosen."""
    key: str = ""
    """The gang's key, if this is about a job."""
    queue: str = ""
    gpus: int = 0
    likely: float | None = None
    """The middle of an estimate."""
    message: str = ""


class Calendar(_Part, frozen=True):
    """The answer to `/api/calendar`."""

    now: float
    racks: list[Rack]
    periods: list[Period]


def calendar(source: Source) -> Calendar:
    periods = _Periods(source)
    found = [*periods.running(), *periods.waiting(), *periods.bookings(), *periods.maintenance()]
    return Calendar(periods.now, periods.racks, found)


class _Periods:
    """Reads the calendar's periods from the engine. `waiting` changes the engine."""

    def __init__(self, source: Source) -> None:
        self._source, self._engine, self.now = source, source.engine, source.now
        self.racks: list[Rack] = []
        self._rack_of: dict[str, int] = {}
        for hall in halls(source):
            for domain in hall.root.walk():
                # A node that is in several topologies is listed once, under the first.
                if names := [each.name for each in domain.nodes if each.name not in self._rack_of]:
                    self._rack_of.update(dict.fromkeys(names, len(self.racks)))
                    self.racks.append(Rack(hall.topology, domain.path, len(names)))

    def running(self) -> Iterator[Period]:
        notices = self._engine.notices(self.now)
        for gang in self._engine.gangs():
            if admission := self._placed(gang):
                message = " ".join(each.message for each in notices.get(gang.key, ()))
                period = self._run("running", gang, admission.quota.at, admission.nodes)
                yield replace(period, message=message)

    def waiting(self) -> Iterator[Period]:
        """The engine decides first, since a job that only awaits a decision has no forecast."""
        engine, now = self._engine, self.now
        line = [*engine.reserved(), *engine.waiting()]
        Planning(self._source)
        left = [gang.key for gang in line if not self._placed(gang)]
        starts = engine.forecast(left, now, _FOR_STARTS)
        for gang in line:
            if admission := self._placed(gang):
                yield self._run("start", gang, now, admission.nodes)
            else:
                yield from self._expected(gang, starts.get(gang.key, ExpectedStart()))

    def bookings(self) -> Iterator[Period]:
        for each in self._engine.bookings():
            if each.promise and each.phase is not BookingPhase.ENDED:
                terms, racks = each.promise.terms, self._racks(each.promise.nodes)
                period = Period("booking", terms.name, terms.start, terms.end, racks)
                message = each.shortfall.message if each.shortfall else ""
                yield replace(period, queue=terms.cluster_queue, gpus=each.gpus, message=message)

    def maintenance(self) -> Iterator[Period]:
        nodes = self._engine.nodes()
        for window in self._engine.policy.maintenance:
            chosen = (each.name for each in nodes if window.nodes.items() <= each.labels.items())
            if window.end > self.now and (racks := self._racks(chosen)):
                yield Period("maintenance", window.name, window.start, window.end, racks)

    def _expected(self, gang: Gang, start: ExpectedStart) -> Iterator[Period]:
        hold = self._engine.hold(gang.key)
        nodes, by = hold.nodes if hold else (), start.by
        if by is None and start.cut_short and hold:
            by = hold.expected_start
        message = "Its admission checks must then pass." if start.checked else ""
        base = replace(self._run("waiting", gang, self.now, nodes), end=None)
        if nodes:
            yield replace(base, kind="hold", end=by)
        if by is not None:
            yield replace(self._run("start", gang, by, nodes), message=message)
        if guess := start.estimate:
            period = replace(base, kind="estimate", start=guess.earliest, end=guess.latest)
            yield replace(period, likely=guess.likely, message=message)
        if by is None and guess is None:
            yield base

    def _placed(self, gang: Gang) -> Admission | None:
        admission = self._engine.admission(gang.key)
        return admission if admission and not admission.reserved else None

    def _run(self, kind: Kind, gang: Gang, start: float, nodes: Iterable[str]) -> Period:
        """A job's run from `start` until its time limit."""
        end = None if gang.time_limit is None else start + gang.time_limit
        queue = self._engine.cluster_queue_of(gang)
        return Period(kind, gang.ref, start, end, self._racks(nodes), gang.key, queue, gang.gpus)

    def _racks(self, nodes: Iterable[str]) -> tuple[tuple[int, int], ...]:
        counts = Counter(self._rack_of[name] for name in set(nodes) if name in self._rack_of)
        return tuple(sorted(counts.items()))
