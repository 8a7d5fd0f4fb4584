"""How bookings bear on where one gang starts: steering, and running partly in a booking."""

from bisect import bisect_left

import numpy as np

from closeknit.engine.cache.booked import is_booked, without_charge
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Ints
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.backfill import ActiveHold
from closeknit.engine.reservations.bookings.accepted import AcceptedBooking
from closeknit.engine.reservations.bookings.calendar import Calendar
from closeknit.engine.reservations.restriction import NodeRestriction
from closeknit.model import Gang


def to_steer_from(calendar: Calendar, gang: Gang, queue: str, now: float) -> list[int]:
    """The nodes of coming bookings that the gang would overrun, and should use only if it must."""
    coming = (each for each in calendar.accepted.values() if each.would_overrun(gang, now))
    unwelcome = (e for e in coming if queue == e.terms.cluster_queue or not e.terms.lends_to(gang))
    active = _own_columns(calendar, queue)
    return [column for each in unwelcome for column in each.columns if column not in active]


def _own_columns(calendar: Calendar, queue: str) -> dict[int, AcceptedBooking]:
    """The nodes that a queue has booked now, each with its booking."""
    own = (e for e in calendar.accepted.values() if e.started and e.terms.cluster_queue == queue)
    return {column: each for each in own for column in each.columns}


def barred_columns(calendar: Calendar, restriction: NodeRestriction, queue: str) -> list[int]:
    """A queue's booked nodes are closed to it by no other queue's hold and by no later booking."""
    columns = restriction.columns
    if not calendar.accepted or not (own := _own_columns(calendar, queue)):
        return columns
    if isinstance(restriction, ActiveHold) and restriction.queue != queue:
        return [column for column in columns if column not in own]
    if isinstance(restriction, AcceptedBooking):
        return [c for c in columns if c not in own or restriction.precedence < own[c].precedence]
    return columns


def partly_booked(
    state: State, queue: str, node_set: NodeSet, flavors: FlavorAssignment
) -> AdmissionPlan | None:
    """A placement on the queue's booked nodes and on few others, charged only for the others."""
    known = state.ledger.columns
    booked = [known[name] for name in state.booked.of(queue) if name in known]
    if is_booked(flavors) or not booked:
        return None
    if not (loose := place_gang(node_set.favouring(booked), flavors.requests)):
        return None
    used = np.concatenate([columns for _, columns, _ in _pods(node_set, flavors, loose)])
    others = list(dict.fromkeys(used[~np.isin(used, booked)].tolist()))

    def fits(count: int) -> bool:
        return gang_fits(node_set.only(booked + others[:count]), flavors.requests)

    needed = others[: bisect_left(range(len(others)), True, key=fits)]
    placed = place_gang(node_set.only(booked + needed).favouring(booked), flavors.requests) or loose
    pods = _pods(node_set, flavors, placed)
    free = {name: int(counts[np.isin(columns, booked)].sum()) for name, columns, counts in pods}
    return AdmissionPlan(without_charge(flavors, free), placed)


def _pods(
    node_set: NodeSet, flavors: FlavorAssignment, placed: Placed
) -> list[tuple[str, Ints, Ints]]:
    """Each pod set's name, its columns, and how many pods it has on each."""
    found = []
    for request in flavors.requests:
        counts = placed[request.name]
        columns = node_set.tree(request).columns[list(counts)]
        found.append((request.name, columns, np.array(list(counts.values()), np.int64)))
    return found
