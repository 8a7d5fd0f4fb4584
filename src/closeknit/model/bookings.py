"""Bookings: promises of nodes to a ClusterQueue for a period, and what is reported about them."""

from enum import StrEnum
from math import inf

from msgspec import Struct

from closeknit.model.gangs import Gang, Slice
from closeknit.model.refusals import Refusal
from closeknit.model.text import clock, plural, short_level


def is_protected(gang: Gang) -> bool:
    """Whether no booking may evict a gang: it forbids that, or it could not start again."""
    return gang.do_not_evict or gang.unmanaged or not gang.recreated


class Booking(Struct, frozen=True):
    """A number of whole nodes in one shape, asked for from `start` until `end`."""

    name: str
    cluster_queue: str
    flavor: str
    nodes: int
    start: float
    end: float
    required: str | None = None
    slices: Slice | None = None
    """Its size is in nodes, and divides `nodes`."""
    lend_to_priority_below: int | None = None
    created_at: float = inf
    """Of two that wait to be accepted, the older is tried first."""

    def overlaps(self, start: float, end: float) -> bool:
        return self.start < end and start < self.end

    def lends_to(self, gang: Gang) -> bool:
        """Whether another queue's gang may use its nodes for as long as they are not needed."""
        below = self.lend_to_priority_below
        low = below is not None and gang.priority < below
        return (low or gang.evictable) and not is_protected(gang)

    @property
    def shape(self) -> str:
        """Such as `32 nodes in one block, in slices of 16 to a rack`."""
        text = plural(self.nodes, "node")
        if self.required:
            text += f" in one {short_level(self.required)}"
        if self.slices:
            text += f", in slices of {self.slices.size} to a {short_level(self.slices.level)}"
        return text


class StoredBooking(Struct, frozen=True):
    """What an accepted booking was promised. A restarted engine takes it up again."""

    terms: Booking
    """The booking as it was accepted. An edit that cannot be met leaves these in force."""
    accepted_at: float
    nodes: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    """Failed nodes that it has given up, and that its jobs have yet to leave."""
    started: bool = False

    @property
    def name(self) -> str:
        return self.terms.name


class BookingPhase(StrEnum):
    """Where a booking is in its life."""

    REFUSED = "Refused"
    """It cannot be met. It is tried again as the cluster changes."""
    ACCEPTED = "Accepted"
    ACTIVE = "Active"
    ENDED = "Ended"


class Obstacle(Struct, frozen=True):
    """Why a booking cannot be met, as a condition's reason and message."""

    reason: str
    message: str


class BookingStatus(Struct, frozen=True):
    """How one booking stands."""

    booking: Booking
    phase: BookingPhase
    message: str
    """The whole account, in sentences."""
    promise: StoredBooking | None = None
    refusal: Obstacle | None = None
    """Why it, or its latest edit, is not accepted."""
    shortfall: Obstacle | None = None
    """Why an accepted booking lacks some of its nodes."""
    usable: int = 0
    """How many of its nodes it can count on."""
    evicts: tuple[str, ...] = ()
    """The jobs, as `namespace/name`, that it evicts if they still run at its start."""
    gpus: int = 0
    used_gpus: int = 0
    """Those of its nodes' GPUs that its queue's jobs hold, while it is active."""


class Notice(Struct, frozen=True):
    """What the owner of a running job should know of a booking or window on the job's nodes."""

    reason: str
    """The reason of its Event."""
    at: float
    message: str


class AwaitingBooking(Refusal, frozen=True):
    """Only a booking that has yet to start has the quota or the room for the gang."""

    reason = "WaitingForBooking"
    booking: str
    start: float

    def message(self) -> str:
        return (
            f"It waits for Booking {self.booking}, which starts at {clock(self.start)}. "
            "Until then its ClusterQueue has too little quota or room for it."
        )
