"""Corrects a waiting gang's refusal for what its queue's bookings add to its quota."""

from msgspec.structs import replace

from closeknit.engine.admission.booked import partly_booked
from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.booked import confined, is_booked
from closeknit.engine.nodes.ledger import View
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import NoDomainFits, Refusal
from closeknit.model.bookings import AwaitingBooking
from closeknit.model.text import listing, plural


def with_partly_booked(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt
) -> list[FlavorAssignment]:
    """The gang's choices of flavors. One that needs booked nodes and quota is charged as such."""
    state, account, options = evaluator.state, attempt.account, []
    if not state.booked.of(attempt.queue.name):
        return attempt.options
    drained = NodeSet(state.fit_cache, View.UNMANAGED_ONLY)
    for flavors in attempt.options:
        plan = None
        if not account.covers(flavors.usage, idle=True):
            plan = partly_booked(state, attempt.queue.name, drained, flavors)
        options.append(plan.flavors if plan and plan.flavors.usage else flavors)
    return options


def next_closures(evaluator: AdmissionEvaluator, attempt: SchedulingAttempt) -> list[float]:
    """The starts of the windows and bookings that keep a gang off nodes, the latest first."""
    gang, now = attempt.gang, attempt.now
    barring = evaluator.restrictions_on(gang, now)
    starts = {each.spec.start for each in evaluator.windows if each in barring}
    starts |= {each.terms.start for each in evaluator.bookings.in_order() if each in barring}
    return sorted((start for start in starts if start > now), reverse=True)


def in_view_of_bookings(
    evaluator: AdmissionEvaluator,
    attempt: SchedulingAttempt,
    flavors: FlavorAssignment,
    refusal: Refusal,
) -> Refusal:
    state, queue = evaluator.state, attempt.queue.name
    drained = NodeSet(state.fit_cache, View.UNMANAGED_ONLY)
    bookings = sorted(evaluator.bookings.in_order(), key=lambda each: each.terms.start)
    own = [each for each in bookings if each.terms.cluster_queue == queue]
    for booking in own if refusal.never else ():
        start = booking.terms.start
        then = (each for each in own if each.is_active(start) and not booking.started)
        nodes = {name: each.terms for each in then for name in each.nodes}
        options = (confined(each, nodes) for each in attempt.options if not is_booked(each))
        for inside in filter(None, options):
            has_quota = attempt.account.covers(inside.usage, idle=True)
            if has_quota and gang_fits(drained, inside.requests):
                return AwaitingBooking(booking.name, start)
    if not (bookings and isinstance(refusal, NoDomainFits)):
        return refusal
    if is_booked(flavors):
        names = listing([each.name for each in own if each.started])
        note = f"That counts only the nodes of Booking {names}, where it needs no other quota."
        domain = refusal.domain if refusal.best else None  # Any domain is as good as another.
        return replace(refusal, domain=domain, notes=(note, *refusal.notes))
    # The refusal names a booking by itself only where the booking's nodes are idle.
    notes = [
        f"{plural(len(each.nodes), 'node')} of flavor {each.terms.flavor} "
        f"{'is' if len(each.nodes) == 1 else 'are'} held {each.purpose}."
        for each in bookings
        if each.terms.flavor in flavors.names
        and each.excludes(attempt.gang, queue, attempt.now)
        and not any(each.purpose in note for note in refusal.notes)
    ]
    return refusal if refusal.never else replace(refusal, notes=(*refusal.notes, *notes[:3]))
