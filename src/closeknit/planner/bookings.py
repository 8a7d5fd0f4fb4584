"""How a plan reports each Booking."""

from datetime import datetime

from msgspec import Struct

from closeknit.apis.scalars import to_time
from closeknit.model.bookings import BookingStatus


class BookingEntry(Struct, frozen=True, rename="camel"):
    """One Booking's state in a plan, with the nodes that are picked for it now."""

    name: str
    cluster_queue: str
    phase: str
    start: datetime
    end: datetime
    nodes: tuple[str, ...]
    evicts: tuple[str, ...]
    """The jobs that it would evict if they still ran at its start."""
    reason: str | None
    """Why it is refused, or else why it lacks nodes."""
    message: str


def booking_entry(status: BookingStatus) -> BookingEntry:
    terms = status.promise.terms if status.promise else status.booking
    obstacle = status.refusal or status.shortfall
    return BookingEntry(
        name=terms.name,
        cluster_queue=terms.cluster_queue,
        phase=status.phase.value,
        start=to_time(terms.start),
        end=to_time(terms.end),
        nodes=status.promise.nodes if status.promise else (),
        evicts=status.evicts,
        reason=obstacle.reason if obstacle else None,
        message=status.message,
    )
