"""Shares the nodes out among the accepted bookings.

Two bookings whose periods overlap never share a node. One that has not started may be moved to
other nodes for another's sake, but only a booking that was accepted before it can leave it short.
"""

from collections.abc import Iterable, Sequence

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Mask
from closeknit.engine.reservations.bookings.accepted import AcceptedBooking
from closeknit.engine.reservations.bookings.picker import Picker
from closeknit.engine.reservations.bookings.pool import Pool
from closeknit.engine.reservations.maintenance import Window
from closeknit.model.bookings import Obstacle
from closeknit.model.text import listing

_NOTICE = 600.0
"""This close to its start, a booking does not move onto unwarned jobs to save work."""
_WORTH_A_MOVE = 0.9
"""Before that, it moves onto other jobs only where they cost at most this share of the present."""


class Allotment:
    """One review's work on the accepted bookings' nodes. It changes those bookings in place."""

    def __init__(
        self,
        state: State,
        accepted: dict[str, AcceptedBooking],
        pools: dict[str, Pool],
        windows: Sequence[Window],
        now: float,
    ) -> None:
        """`pools` is a cache, by flavor."""
        self._state, self._accepted, self._pools = state, accepted, pools
        self._windows, self._now = windows, now

    def place(self, booking: AcceptedBooking) -> Obstacle | None:
        """Give a new or edited booking all its nodes, or say why that cannot be done."""
        picker = self._picker(booking)
        if self._pick_whole(booking, picker, self._sound(booking, picker)):
            return None
        return self._obstacle(booking, picker)

    def maintain(self, booking: AcceptedBooking) -> None:
        """Replace its unusable nodes and, before its start, move it to nodes that cost less."""
        earlier = [each for each in self._rivals(booking) if each.precedence < booking.precedence]
        booking.take(set(booking.nodes).difference(_nodes(earlier)))
        picker, wanted = self._picker(booking), booking.terms.nodes
        sound = self._sound(booking, picker)
        if picker.most(sound) < wanted:
            self._mend(booking, picker, sound)
        elif not booking.started:
            self._economize(booking, picker, sound)
        sound = self._sound(booking, picker) & ~picker.union(picker.pods.values())
        whole = picker.most(sound) == wanted
        booking.usable = int(sound.sum())
        booking.shortfall = None if whole else self._obstacle(booking, picker)

    def _rivals(self, booking: AcceptedBooking) -> list[AcceptedBooking]:
        period = max(self._now, booking.terms.start), booking.terms.end
        others = (each for each in self._accepted.values() if each is not booking)
        return [each for each in others if each.terms.overlaps(*period)]

    def _picker(self, booking: AcceptedBooking) -> Picker:
        state, flavor = self._state, booking.terms.flavor
        if flavor not in self._pools:
            self._pools[flavor] = Pool(state, state.config.flavors[flavor])
        picker = Picker(state, self._pools[flavor], booking.terms, self._windows, self._now)
        others = (each for each in self._accepted.values() if each is not booking)
        picker.prefer(picker.mask(booking.nodes), picker.mask(_nodes(others)))
        return picker

    def _sound(self, booking: AcceptedBooking, picker: Picker) -> Mask:
        """Those of its nodes that it has no reason to leave."""
        present = picker.mask(booking.nodes)
        if not booking.started:
            return present & picker.open
        # A replacement may cost an eviction, so a node that is briefly not Ready is kept.
        closed = picker.union([*picker.windows.values(), *picker.jobs.values()])
        busy = picker.mask(booking.in_use(booking.nodes))
        return present & ~picker.faulty & (busy | (picker.pool.schedulable & ~closed))

    def _economize(self, booking: AcceptedBooking, picker: Picker, present: Mask) -> None:
        free = ~picker.mask(_nodes(self._rivals(booking)))
        warned, cost = set(picker.victims(present)), picker.cost(present)
        best = picker.cheapest(free)
        if best is not None and not warned.issuperset(picker.victims(best)):
            late = self._now > booking.terms.start - _NOTICE
            if late or picker.cost(best) > _WORTH_A_MOVE * cost:
                best = picker.cheapest(free & picker.sparing_all_but(warned))
        if best is not None and picker.cost(best) < cost:
            booking.take(picker.names(best))

    def _mend(self, booking: AcceptedBooking, picker: Picker, sound: Mask) -> None:
        """Nodes that cannot be replaced are kept, in case they come back."""
        before, rivals, wanted = booking.nodes, self._rivals(booking), booking.terms.nodes
        firm = [each for each in rivals if each.started or each.precedence < booking.precedence]
        near = picker.mask(before) & ~sound
        free, contested = (~picker.mask(_nodes(each)) for each in (rivals, firm))
        pick = picker.topped_up(sound, free, near)
        if not (booking.started and picker.most(pick) == wanted):
            if self._pick_whole(booking, picker, sound):
                pick = picker.mask(booking.nodes)
            else:
                pick = picker.topped_up(pick, contested, near)
            if picker.most(pick) < wanted and not booking.started:
                pick = next(iter(picker.picks(contested)), pick)
        nodes = picker.names(pick)
        left = sorted(set(before).difference(nodes))
        booking.take([*nodes, *left[: wanted - len(nodes)]])
        if booking.started:
            booking.replaced = tuple(sorted({*booking.replaced, *left}.difference(booking.nodes)))

    def _pick_whole(self, booking: AcceptedBooking, picker: Picker, sound: Mask) -> bool:
        """Pick all its nodes, if need be by moving other bookings. Returns whether that worked."""
        rivals, busy = self._rivals(booking), picker.mask(())
        if booking.started:
            busy = sound & picker.mask(booking.in_use(booking.nodes))
            picker.open |= sound
            for nodes in (sound, busy):
                picker.insist_on(nodes)

        def keeps_its_jobs(pick: Mask) -> bool:
            return int((pick & busy).sum()) >= min(int(busy.sum()), booking.terms.nodes)

        free = ~picker.mask(_nodes(rivals))
        if (pick := picker.cheapest(free)) is not None and keeps_its_jobs(pick):
            booking.take(picker.names(pick))
            return True
        movable = [each for each in rivals if not (each.started or each.misconfigured)]
        if not movable:
            return False
        picker.insist_on(free)
        picks = picker.picks(~picker.mask(_nodes(each for each in rivals if each not in movable)))
        picks = list(filter(keeps_its_jobs, picks))
        return any(self._move_aside(booking, picker.names(each), movable) for each in picks)

    def _move_aside(
        self, booking: AcceptedBooking, nodes: list[str], movable: list[AcceptedBooking]
    ) -> bool:
        """Take these nodes, if each booking that has some of them finds its whole shape again."""
        before = {each: each.nodes for each in (booking, *movable)}
        booking.take(nodes)
        for other in (each for each in movable if not set(nodes).isdisjoint(each.nodes)):
            picker = self._picker(other)
            pick = picker.cheapest(~picker.mask(_nodes(self._rivals(other))))
            if pick is None:
                for each, had in before.items():
                    each.take(had)
                return False
            other.take(picker.names(pick))
        return True

    def _obstacle(self, booking: AcceptedBooking, picker: Picker) -> Obstacle:
        """The first of the things that stand in a booking's way that leaves it too few nodes."""
        terms, allowed = booking.terms, picker.pool.members
        down = {name: picker.mask([name]) for name in picker.names(allowed & ~picker.in_service)}
        rivals = {each.name: picker.mask(each.nodes) for each in self._rivals(booking)}
        causes: tuple[tuple[str, str, dict[str, Mask]], ...] = (
            ("TooFewNodes", "Even with nothing running,{}", {}),
            ("NodesOutOfService", "With {} out of service,", down),
            ("Maintenance", "Because of maintenance window {},", picker.windows),
            ("Conflict", "Beside Booking {},", rivals),
            ("NotEvictable", "Because of {}, which may not be evicted,", picker.jobs | picker.pods),
        )
        for reason, opening, taken in causes:
            names = sorted(name for name, nodes in taken.items() if (nodes & allowed).any())
            allowed = allowed & ~picker.union(taken.values())
            if (most := picker.most(allowed)) < terms.nodes:
                has = f"flavor {terms.flavor} has {most or 'none'} of them"
                text = f"It needs {terms.shape}. {opening.format(listing(names))} {has}."
                return Obstacle(reason, text)
        text = f"It needs {terms.shape}, and could have them only by leaving its running jobs."
        return Obstacle("JobsInPlace", text)


def _nodes(bookings: Iterable[AcceptedBooking]) -> list[str]:
    return [name for booking in bookings for name in booking.nodes]
