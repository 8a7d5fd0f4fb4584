"""All bookings through their lives: accepted or refused, started, and ended."""

from collections.abc import Iterator, Sequence
from math import floor, inf

from msgspec.structs import replace

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.reservations.bookings.accepted import AcceptedBooking
from closeknit.engine.reservations.bookings.allotment import Allotment
from closeknit.engine.reservations.bookings.pool import Pool, misconfiguration
from closeknit.engine.reservations.maintenance import Window
from closeknit.engine.reservations.shortlist import MANY_GANGS
from closeknit.model import Cause
from closeknit.model.bookings import Booking, Obstacle, StoredBooking
from closeknit.model.text import clock

_REVIEW_SHARE = 0.05
"""On a busy cluster, nodes are picked again only after this share of its gangs has changed."""
_REVIEW_AFTER = 600.0
"""Or with the first change after so many seconds."""


class Calendar:
    """The bookings that are asked for, and what has been promised to each."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.asked: dict[str, Booking] = {}
        self.accepted: dict[str, AcceptedBooking] = {}
        """Those that have been accepted and have not ended."""
        self.ended: dict[str, StoredBooking] = {}
        self.refusals: dict[str, Obstacle] = {}
        self.next_change = inf
        """When time alone next changes a booking."""
        self.reviewed_at = -inf
        self._pools: dict[str, Pool] = {}
        self.reviewed: dict[str, Booking] = {}
        """`asked` as of the last review. Of these, the engine knows more than what is stored."""
        self._stale = False
        self._health: tuple[list[int], list[int]] = [], []
        self._changes = 0
        self._left: set[str] = set()
        """Gangs that have lost a booking's quota, and whose ordinary quota is yet to be judged."""
        self._restored: set[str] = set()

    def put(self, booking: Booking) -> None:
        old = self.asked.get(booking.name)
        if old and old.created_at != booking.created_at:
            self.remove(booking.name)  # It was deleted and made again.
        self.asked[booking.name] = booking
        self._stale |= old != booking

    def remove(self, name: str) -> None:
        for table in (self.asked, self.accepted, self.ended, self.refusals, self.reviewed):
            table.pop(name, None)

        self._stale = True
        self._state.cluster_changed(may_unblock=True)

    def restore(self, stored: StoredBooking) -> None:
        """Take up a promise from before a restart. Put its booking first."""
        if stored.name in self.asked and stored.name not in self.reviewed:
            self.accepted[stored.name] = AcceptedBooking(self._state, stored)
            self._stale = True

    def restore_gang(self, key: str, booking: str) -> None:
        """Note that a gang ran in a booking before a restart, in case that has ended since."""
        if key in self._state.admitted:
            self._state.booked.inside[key] = booking
            self._restored.add(key)
            self._state.changed(may_unblock=False)
            self._stale = True

    def forget_nodes(self) -> None:
        """Call this when nodes or settings change."""
        self._pools.clear()
        self._stale |= bool(self.asked)

    def in_order(self) -> list[AcceptedBooking]:
        return sorted(self.accepted.values(), key=lambda each: each.precedence)

    def columns(self) -> list[int]:
        return [column for each in self.accepted.values() for column in each.columns]

    def active_columns(self) -> list[int]:
        return [c for each in self.accepted.values() if each.started for c in each.columns]

    def is_due(self, now: float) -> bool:
        """Whether a review could change anything."""
        if self._stale or now >= self.next_change:
            return True
        if not (self.accepted or self.refusals):
            return False
        state = self._state
        changes = state.turnover + state.cluster_generation - self._changes
        patience = max(0, _REVIEW_SHARE * (len(state.admitted) - MANY_GANGS))
        if changes > (0 if now >= self.reviewed_at + _REVIEW_AFTER else patience):
            return True
        return self._health != (state.node_health.faulty, state.node_health.suspect)

    def review(self, windows: Sequence[Window], now: float) -> None:
        """Bring the bookings, their nodes and their quota up to date. It evicts nobody."""
        state, before = self._state, self._outcome()
        allotment = Allotment(state, self.accepted, self._pools, windows, now)
        for booking in self.in_order():
            if booking.terms.end <= now:
                self.ended[booking.name] = replace(booking.stored, nodes=(), replaced=())
                del self.accepted[booking.name]
        self._maintain(allotment, now)
        for asked in sorted(self.asked.values(), key=lambda each: each.created_at):
            self._consider(asked, allotment, now)
        self._grant_quota()
        if before != self._outcome():
            state.cluster_changed(may_unblock=True)
        elif self._stale or now >= self.next_change:
            state.changed(may_unblock=False)  # What is reported may still have changed.
        periods = [*self.asked.values(), *(each.terms for each in self.accepted.values())]
        times = [time for each in periods for time in (each.start, each.end)]
        times += (window.spec.end for window in windows if periods)
        self.next_change = min((time for time in times if time > now), default=inf)
        self.reviewed, self._stale, self.reviewed_at = dict(self.asked), False, now
        self._health = list(state.node_health.faulty), list(state.node_health.suspect)
        self._changes = state.turnover + state.cluster_generation

    def _outcome(self) -> object:
        promises = {name: (each.stored, each.shortfall) for name, each in self.accepted.items()}
        return promises, dict(self.refusals)

    def _maintain(self, allotment: Allotment, now: float) -> None:
        for booking in self.in_order():
            booking.take(booking.nodes)  # Their columns may have changed.
            problem = misconfiguration(self._state.config, booking.terms)
            booking.misconfigured = problem is not None
            if problem:
                booking.shortfall, booking.usable = problem, 0
            else:
                allotment.maintain(booking)
            booking.started = booking.is_active(now)

    def _consider(self, asked: Booking, allotment: Allotment, now: float) -> None:
        """Accept or refuse a booking that is new, refused so far, or edited."""
        name, old = asked.name, self.accepted.get(asked.name)
        self.refusals.pop(name, None)
        lending = asked.lend_to_priority_below
        if old and replace(old.terms, lend_to_priority_below=lending) == asked:
            old.terms = asked
        elif asked.end <= now:
            if old:  # An edit has ended it early.
                self.ended[name] = StoredBooking(asked, self.accepted.pop(name).accepted_at)
        elif obstacle := misconfiguration(self._state.config, asked) or self._accept(
            asked, allotment, now
        ):
            self.refusals[name] = obstacle

    def _accept(self, asked: Booking, allotment: Allotment, now: float) -> Obstacle | None:
        """An edit queues behind the other bookings. If it is refused, the old terms stand."""
        name, old = asked.name, self.accepted.get(asked.name)
        new = AcceptedBooking(self._state, StoredBooking(asked, floor(now)))
        if old and old.terms.flavor == asked.flavor:
            new.take(old.nodes)
            new.started, new.replaced = old.started and asked.start <= now, old.replaced
        self.accepted[name] = new
        if obstacle := allotment.place(new):
            del self.accepted[name]
            self.accepted.update({name: old} if old else {})
            return obstacle
        new.started, new.usable = new.is_active(now), asked.nodes
        self.ended.pop(name, None)
        return None

    def _grant_quota(self) -> None:
        state = self._state
        booked: dict[str, dict[str, Booking]] = {}
        for each in self.in_order():
            each.replaced = tuple(sorted(each.in_use(each.replaced))) if each.started else ()
            if each.started:
                nodes = dict.fromkeys((*each.replaced, *each.nodes), each.terms)
                booked.setdefault(each.terms.cluster_queue, {}).update(nodes)
        lost = state.set_booked(booked)
        restored = filter(None, map(state.admitted.get, self._restored))
        self._left |= {*lost, *(g.gang.key for g in restored if not state.booked.booking_of(g))}
        self._restored.clear()

    def evictions(self, now: float) -> Iterator[tuple[AdmittedGang, Cause, str]]:
        """The gangs that must stop for a booking's start or end. Evict each before the next."""
        for booking in self.in_order():
            terms = booking.terms
            for admitted in booking.victims(now) if booking.started else ():
                text = (
                    f"Evicted for Booking {terms.name}, which gives its nodes to "
                    f"ClusterQueue {terms.cluster_queue} until {clock(terms.end)}."
                )
                yield admitted, Cause.BOOKING, text
        if self._left:
            yield from self._over_quota()

    def _over_quota(self) -> list[tuple[AdmittedGang, Cause, str]]:
        """Of the gangs that have left a booking, the higher priority and then the older run on."""
        state, inside, over = self._state, self._state.booked.inside, []
        left = [state.admitted[key] for key in self._left if key in state.admitted]
        left.sort(key=lambda g: (g.admission.reserved, -g.gang.priority, g.at, g.gang.key))
        accounts = state.config.accounts.queues
        judged = [each for each in left if each.queue in accounts and not each.gang.unmanaged]
        with what_if(state, judged) as scenario:
            for each in judged:
                if accounts[each.queue].covers(each.usage):
                    scenario.restore(each)
                    continue
                name = inside.get(each.gang.key)
                booking = f"Booking {name}" if name else "Its queue's Booking"
                text = (
                    f"{booking} no longer covers it, and ClusterQueue {each.queue} "
                    "has too little ordinary quota for it to run on."
                )
                over.append((each, Cause.BOOKING_ENDED, text))
        for each in left:
            if not state.booked.booking_of(each):
                inside.pop(each.gang.key, None)
        self._left.clear()
        state.changed(may_unblock=False)
        return over
