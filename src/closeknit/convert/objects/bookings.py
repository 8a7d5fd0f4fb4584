"""Converts a Booking to the model, and its status both ways. Any mistake in it is an error."""

from contextlib import suppress
from datetime import UTC, datetime
from math import inf

from msgspec.structs import replace

from closeknit.apis import booking as wire
from closeknit.apis.policy import Slices
from closeknit.apis.scalars import FieldError
from closeknit.model import Slice
from closeknit.model.bookings import Booking, BookingPhase, BookingStatus, StoredBooking


def to_booking(obj: wire.Booking) -> Booking:
    """Raises FieldError."""
    if unknown := obj.metadata.unknown_fields:
        raise FieldError("", f"unknown field {', '.join(unknown)}")
    spec, created = obj.spec, obj.metadata.creation_timestamp
    if spec.end <= spec.start:
        raise FieldError("spec.end", "it must be after spec.start")
    if spec.slices and spec.nodes % spec.slices.size:
        problem = f"{spec.slices.size} does not divide spec.nodes, which is {spec.nodes}"
        raise FieldError("spec.slices.size", problem)
    return Booking(
        name=obj.metadata.name,
        cluster_queue=spec.cluster_queue,
        flavor=spec.flavor,
        nodes=spec.nodes,
        start=spec.start.timestamp(),
        end=spec.end.timestamp(),
        required=spec.required,
        slices=Slice(spec.slices.level, spec.slices.size) if spec.slices else None,
        lend_to_priority_below=spec.lend_to_priority_below,
        created_at=created.timestamp() if created else inf,
    )


def to_stored_booking(obj: wire.Booking) -> StoredBooking | None:
    """The promise that a Booking's status records, if it was accepted."""
    status = obj.status
    if status.promised and status.accepted_at:
        with suppress(FieldError):  # Somebody has edited the status, so it is judged afresh.
            meta, at = replace(obj.metadata, unknown_fields=()), status.accepted_at
            terms = to_booking(replace(obj, metadata=meta, spec=status.promised))
            started = status.phase == BookingPhase.ACTIVE
            return StoredBooking(terms, at.timestamp(), status.nodes, status.replaced, started)
    return None


def write_booking_status(status: BookingStatus) -> wire.BookingStatus:
    """Everything but the conditions."""
    promise = status.promise
    if promise is None:
        return wire.BookingStatus(status.phase)
    terms = promise.terms
    promised = wire.BookingSpec(
        cluster_queue=terms.cluster_queue,
        flavor=terms.flavor,
        nodes=terms.nodes,
        start=_exactly(terms.start),
        end=_exactly(terms.end),
        required=terms.required,
        slices=Slices(terms.slices.level, terms.slices.size) if terms.slices else None,
        lend_to_priority_below=terms.lend_to_priority_below,
    )
    at = _exactly(promise.accepted_at)
    return wire.BookingStatus(status.phase, promise.nodes, promise.replaced, promised, at)


def _exactly(seconds: float) -> datetime:
    """With its fraction of a second. Rounded terms would look like an edit after a restart."""
    return datetime.fromtimestamp(seconds, UTC)
