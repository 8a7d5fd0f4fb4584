"""Wire structs for the Booking."""

from typing import Annotated

import msgspec

from closeknit.apis.meta import Condition, Int32, Name, Object, Time, Wire
from closeknit.apis.policy import Slices


class BookingSpec(Wire, frozen=True):
    """The `spec` of a Booking: who is promised which shape, and when."""

    cluster_queue: Name
    """The ClusterQueue that gets the nodes."""
    flavor: Name
    """The ResourceFlavor of the nodes. The queue must list it, but a `nominalQuota` of 0 is
    enough."""
    nodes: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
    """How many nodes. If the flavor has nodes with GPUs, only those are booked."""
    start: Time
    """When the period begins. Give a time zone."""
    end: Time
    """When the period ends."""
    required: Name | None = None
    """A topology level. All the nodes are then in one domain of it."""
    slices: Slices | None = None
    """How the nodes are divided among domains."""
    lend_to_priority_below: Int32 | None = None
    """Other queues' jobs of a lower priority than this may borrow idle booked nodes."""


class BookingStatus(Wire, frozen=True):
    """The `status` of a Booking, from which a restarted controller takes up its nodes again."""

    phase: str = ""
    nodes: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    """Failed nodes that it has given up, and that its jobs have yet to leave."""
    promised: BookingSpec | None = None
    """The spec that was accepted. It differs from `spec` only after an edit that cannot be met."""
    accepted_at: Time | None = None
    conditions: tuple[Condition, ...] = ()


class Booking(Object, frozen=True, kw_only=True):
    """A Booking: the promise of some nodes of one shape to a ClusterQueue, for a period."""

    spec: BookingSpec
    status: BookingStatus = BookingStatus()
