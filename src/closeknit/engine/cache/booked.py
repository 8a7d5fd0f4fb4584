"""The quota of active bookings: a queue's pods on its booked nodes are charged to no account.

The nodes themselves limit what a booking gives, so it needs no account of its own.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.request import PodSetRequest
from closeknit.engine.quota.flavor_assigner import FlavorAssignment, PodSetFlavors
from closeknit.model.bookings import Booking
from closeknit.model.selectors import NodeTerm, Requirement
from closeknit.model.values import Amounts, add_usage


@dataclass(frozen=True)
class _BookedPodSet(PodSetFlavors):
    """A pod set that may go only to booked nodes, and so needs no quota."""


class BookedNodes:
    """Which nodes each ClusterQueue has booked now, and which gangs run on them."""

    def __init__(self) -> None:
        self.by_queue: dict[str, dict[str, Booking]] = {}
        """For each ClusterQueue, its booking on each node, by the node's name."""
        self.inside: dict[str, str] = {}
        """By gang, the booking that it runs in. After the end, until its quota has been judged."""

    def of(self, queue: str) -> Mapping[str, Booking]:
        return self.by_queue.get(queue, {})

    def booking_of(self, admitted: AdmittedGang) -> Booking | None:
        """The booking of its own queue that some of a gang's pods are in."""
        booked = self.of(admitted.queue)
        found = (booked[name] for name in admitted.admission.nodes if name in booked)
        return next(found, None) if booked else None

    def note(self, admitted: AdmittedGang) -> None:
        if self.by_queue and (booking := self.booking_of(admitted)):
            self.inside[admitted.gang.key] = booking.name

    def has_lent(self, queue: str, admitted: AdmittedGang) -> bool:
        """Whether a gang runs on nodes that this queue has booked, and must give them back."""
        booked = self.of(queue)
        if not booked or admitted.queue == queue:
            return False
        nodes = admitted.admission.nodes
        return any(booked[name].lends_to(admitted.gang) for name in nodes if name in booked)

    def with_booked(self, queue: str, options: list[FlavorAssignment]) -> list[FlavorAssignment]:
        """A gang's choices of flavors, led by the same choices inside its queue's bookings."""
        if not (booked := self.of(queue)):
            return options
        return [*filter(None, (confined(flavors, booked) for flavors in options)), *options]


def is_booked(flavors: FlavorAssignment) -> bool:
    return any(isinstance(part, _BookedPodSet) for part in flavors.pod_sets)


def confined(flavors: FlavorAssignment, booked: Mapping[str, Booking]) -> FlavorAssignment | None:
    """The same flavors, with the pod sets of booked flavors kept to the booked nodes.

    Returns None if no pod set has a booked flavor.
    """
    parts: list[PodSetFlavors] = []
    requests = {request.name: request for request in flavors.requests}
    free: dict[str, int] = {}
    for part in flavors.pod_sets:
        name, taken = part.request.name, set(part.flavors.values())
        nodes = [node for node, booking in booked.items() if booking.flavor in taken]
        if nodes and name in requests:
            requests[name], free[name] = _only_on(requests[name], nodes), part.request.shape.count
            booked_part = _BookedPodSet(**vars(part))
            parts.append(replace_fields(booked_part, request=_only_on(part.request, nodes)))
        else:
            parts.append(part)
    if not free:
        return None
    inside = replace_fields(flavors, pod_sets=tuple(parts), requests=tuple(requests.values()))
    return without_charge(inside, free)


def without_charge(flavors: FlavorAssignment, free: Mapping[str, int]) -> FlavorAssignment:
    """The same flavors, with no quota counted for so many pods of each pod set."""
    usage: Amounts = {}
    for part in flavors.pod_sets:
        request = part.request
        charged = request.pod.requests if part.counted is None else part.counted
        add_usage(usage, request.shape.count - free.get(request.name, 0), charged, part.flavors)
    return replace_fields(flavors, usage=usage)


def _only_on(request: PodSetRequest, names: Collection[str]) -> PodSetRequest:
    named, nodes = Requirement("metadata.name", "In", tuple(sorted(names))), request.pod.nodes
    terms = [NodeTerm(fields=(named,))] if nodes.affinity is None else []
    # An empty term matches no node, and must not come to match these.
    terms += (
        replace(t, fields=(*t.fields, named)) for t in nodes.affinity or () if t != NodeTerm()
    )
    return replace(request, pod=replace(request.pod, nodes=replace(nodes, affinity=tuple(terms))))
