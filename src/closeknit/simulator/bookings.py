"""Measures how much of each booking its queue used in a replay."""

from collections import defaultdict

from msgspec import Struct, field

from closeknit.engine import Engine
from closeknit.model.bookings import BookingPhase, BookingStatus

_HOUR = 3600


class BookingFigures(Struct, frozen=True, rename="camel"):
    """One booking's outcome, up to the replay's last event."""

    name: str
    accepted: bool
    booked_gpu_hours: float = field(name="bookedGPUHours")
    used_gpu_hours: float = field(name="usedGPUHours")
    """What its own queue's jobs held of them."""
    short_hours: float
    """For how long it was active without its whole shape."""


class BookingMeter:
    """Adds up the bookings' GPU time between the events of a replay."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._time = engine, 0.0
        self._booked: dict[str, float] = defaultdict(float)
        self._used: dict[str, float] = defaultdict(float)
        self._short: dict[str, float] = defaultdict(float)

    def catch_up(self, time: float) -> None:
        hours, self._time = (time - self._time) / _HOUR, time
        for each in self._engine.bookings():
            if each.phase is BookingPhase.ACTIVE:
                self._booked[each.booking.name] += hours * each.gpus
                self._used[each.booking.name] += hours * each.used_gpus
                self._short[each.booking.name] += hours * bool(each.shortfall)

    def figures(self) -> list[BookingFigures]:
        return list(map(self._figures, self._engine.bookings()))

    def _figures(self, status: BookingStatus) -> BookingFigures:
        name = status.booking.name
        hours = (round(table[name], 4) for table in (self._booked, self._used, self._short))
        return BookingFigures(name, status.promise is not None, *hours)
