"""What is reported about bookings, and what the owners of the jobs under them are told."""

from collections.abc import Iterator, Sequence

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.reservations.bookings.accepted import AcceptedBooking
from closeknit.engine.reservations.bookings.calendar import Calendar
from closeknit.engine.reservations.maintenance import Window
from closeknit.model.bookings import BookingPhase, BookingStatus, Notice, is_protected
from closeknit.model.cautions import Caution, Concern
from closeknit.model.text import clock, listing, plural


def statuses(state: State, calendar: Calendar) -> list[BookingStatus]:
    """By name, as of the last review. A booking that has not been reviewed yet is left out."""
    return list(filter(None, (status_of(state, calendar, name) for name in sorted(calendar.asked))))


def status_of(state: State, calendar: Calendar, name: str) -> BookingStatus | None:
    asked = calendar.asked.get(name)
    if asked is None or calendar.reviewed.get(name) != asked:
        return None
    refusal, booking = calendar.refusals.get(asked.name), calendar.accepted.get(asked.name)
    if booking is None and refusal:
        text = f"It cannot be met. {refusal.message}"
        return BookingStatus(asked, BookingPhase.REFUSED, text, refusal=refusal)
    if booking is None:
        promise = calendar.ended.get(asked.name)
        text = f"It ended at {clock(asked.end)}{'' if promise else ', and was never accepted'}."
        return BookingStatus(asked, BookingPhase.ENDED, text, promise)
    terms, shortfall = booking.terms, booking.shortfall
    victims = tuple(each.gang.ref for each in booking.victims(calendar.reviewed_at))
    period = f"from {clock(terms.start)} until {clock(terms.end)}"
    text = f"ClusterQueue {terms.cluster_queue} is promised {terms.shape}, {period}."
    if refusal:
        text = f"Its edit cannot be met, so its earlier terms stand. {refusal.message} {text}"
    if shortfall:
        text += f" It can count on only {plural(booking.usable, 'node')}. {shortfall.message}"
    if victims and not booking.started:
        text += f" It evicts these jobs if they still run at its start: {listing(victims)}."
    own = [each for each in booking.occupants() if each.queue == terms.cluster_queue]
    columns = set(booking.columns)
    used = sum(v.get(GPUS, 0) for each in own for c, v in each.load.items() if c in columns)
    return BookingStatus(
        asked,
        BookingPhase.ACTIVE if booking.started else BookingPhase.ACCEPTED,
        text,
        booking.stored,
        refusal,
        shortfall,
        booking.usable,
        victims,
        int(state.ledger.allocatable[GPUS, booking.columns].sum()),
        used if booking.started else 0,
    )


def cautions(state: State, calendar: Calendar) -> Iterator[Caution]:
    for status in statuses(state, calendar):
        name = status.booking.name
        if refusal := status.refusal:
            edit = " as edited, so its earlier terms stand" if status.promise else ""
            text = f"Booking {name} cannot be met{edit}. {refusal.message}"
            yield Caution(text, Concern.BOOKING_REFUSED)
        if shortfall := status.shortfall:
            text = f"Booking {name} lacks nodes that it was promised. {shortfall.message}"
            yield Caution(text, Concern.BOOKING_LACKS_NODES)
        if status.phase is BookingPhase.ENDED and not status.promise:
            text = f"Booking {name} lies in the past: it ended at {clock(status.booking.end)}."
            yield Caution(text, Concern.BOOKING_IN_THE_PAST)


def notices(calendar: Calendar, windows: Sequence[Window], now: float) -> dict[str, list[Notice]]:
    """By gang, what may stop it before its time limit does, the earliest first."""
    found = [each for booking in calendar.in_order() for each in _of_booking(booking, now)]
    found += (each for window in windows for each in _of_window(window, now))
    by_gang: dict[str, list[Notice]] = {}
    for admitted, notice in sorted(found, key=lambda each: each[1].at):
        by_gang.setdefault(admitted.gang.key, []).append(notice)
    return by_gang


def _of_booking(booking: AcceptedBooking, now: float) -> Iterator[tuple[AdmittedGang, Notice]]:
    terms = booking.terms
    start, end, queue = clock(terms.start), clock(terms.end), f"ClusterQueue {terms.cluster_queue}"
    taken = f"Booking {terms.name} gives nodes of this job to {queue} from {start} until {end}."
    for admitted in () if booking.misconfigured else booking.outsiders(now):
        if terms.lends_to(admitted.gang):
            fate = "In that time the job is evicted if that queue needs them."
        elif is_protected(admitted.gang):
            fate = "The job may not be evicted, so it is in the Booking's way if it still runs."
        else:
            fate = "If the job still runs at the start, it is evicted."
        yield admitted, Notice("BookingAhead", terms.start, f"{taken} {fate}")
    text = (
        f"The job runs in Booking {terms.name}, which ends at {end}. After that it is evicted, "
        f"unless {queue} has ordinary quota or another Booking for it."
    )
    for admitted in booking.occupants() if booking.started else ():
        if admitted.queue == terms.cluster_queue and admitted.end > terms.end:
            yield admitted, Notice("BookingEnds", terms.end, text)


def _of_window(window: Window, now: float) -> Iterator[tuple[AdmittedGang, Notice]]:
    spec = window.spec
    period = f"from {clock(spec.start)} until {clock(spec.end)}"
    taken = f"Maintenance window {spec.name} takes nodes of this job out of use {period}."
    fates = {
        True: "If the job still runs at the start, it is evicted.",
        False: "closeknit does not evict the job for it, but the work on the nodes may stop it.",
    }
    for evicted, fate in fates.items() if now < spec.end else ():
        for admitted in window.overrunning(evicted=evicted):
            yield admitted, Notice("MaintenanceAhead", spec.start, f"{taken} {fate}")
