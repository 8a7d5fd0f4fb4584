"""Picks the nodes of a booking's shape that are the cheapest to clear.

A node costs the evictions that would clear it. A job's price is paid once however many of its nodes
are taken, which makes the exact problem hard. So each domain's cheapest slices are taken under two
ways of sharing out that price, and the best pick is then tried without its dearest victims.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS, Ints, Mask
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.request import Shape, most_pods
from closeknit.engine.preemption.cost import eviction_price
from closeknit.engine.reservations.bookings.pool import Pool
from closeknit.engine.reservations.maintenance import Window
from closeknit.model import PodState, count_gpus
from closeknit.model.bookings import Booking, is_protected

Costs: TypeAlias = NDArray[np.float64]

# What a whole pick of such nodes costs, in GPU-seconds. Together they are less than one eviction.
_SUSPECT, _OWN_JOB, _LATER_WINDOW, _LENT, _SHARED, _MOVED = 3000, 1000, 500, 300, 100, 1
_DECISIVE = 1e12
"""For one node, more than any evictions cost."""
_DOMAINS_TRIED = 6
_VICTIMS_TRIED = 6


class Picker:
    """The nodes open to one booking and their costs. Masks are over the positions of the tree."""

    def __init__(
        self, state: State, pool: Pool, terms: Booking, windows: Sequence[Window], now: float
    ) -> None:
        self._state, self._terms, self._tree, self.pool = state, terms, pool.tree, pool
        levels, slices = pool.tree.levels, terms.slices
        self._required = levels.index(terms.required) + 1 if terms.required else 0
        self._depth = levels.index(slices.level) + 1 if slices else pool.tree.node_depth
        self._size = slices.size if slices else 1
        self._costs: Costs = np.zeros(pool.tree.size)
        self._costs += _SUSPECT / terms.nodes * self._at(state.node_health.suspect)
        self.faulty = self._at(state.node_health.faulty)
        self.in_service = pool.schedulable & pool.ready & ~self.faulty
        at = max(now, terms.start)
        self.windows: dict[str, Mask] = {}
        """The nodes of each maintenance window that falls in the booking's period."""
        for window in windows:
            if window.spec.start >= terms.end:  # It keeps jobs with no time limit off its nodes.
                self._costs += _LATER_WINDOW / terms.nodes * self._at(window.columns)
            elif window.spec.end > at:
                self.windows[window.name] = self._at(window.columns) & pool.members
        self.jobs: dict[str, Mask] = {}
        """The nodes of each job that cannot be cleared away."""
        self._victims: dict[AdmittedGang, tuple[int, list[int]]] = {}
        """The price and the positions of each gang that can."""
        self._price_gangs(at)
        self.pods = self._unmanaged_pods()
        """The node of each pod with GPUs that closeknit cannot evict."""
        closed = [*self.windows.values(), *self.jobs.values(), *self.pods.values()]
        self.open = self.in_service & ~self.union(closed)

    def _price_gangs(self, at: float) -> None:
        state, terms, positions = self._state, self._terms, self._tree.positions
        columns = self._tree.columns[self.pool.members].tolist()
        own: set[int] = set()
        inside: set[int] = set()
        lent: set[int] = set()
        for key, admitted in sorted(state.occupants(columns).items()):
            gang, load = admitted.gang, admitted.load
            if admitted.end <= at:
                continue
            if admitted.queue == terms.cluster_queue:
                (inside if key in state.booked.inside else own).update(load)
            elif terms.lends_to(gang):
                lent.update(load)
            elif is_protected(gang):
                gpus = state.ledger.allocatable[GPUS]
                taken = [column for column in load if GPUS in load[column] or not gpus[column]]
                self.jobs[gang.ref] = self._at(taken)
            else:
                price = eviction_price(admitted, state.config.policy.checkpoints, at)
                self._victims[admitted] = price, [positions[c] for c in load if c in positions]
        # A job in a booking that is followed by another of its queue should run on in that one.
        self._costs += _OWN_JOB / terms.nodes * (1.0 * self._at(own) - self._at(inside))
        self._costs += _LENT / terms.nodes * self._at(lent)

    def _unmanaged_pods(self) -> dict[str, Mask]:
        state, tree, found = self._state, self._tree, {}
        for at in np.flatnonzero(state.ledger.foreign[GPUS][tree.columns] > 0).tolist():
            for pod in state.pods_on.get(tree.names[at], {}).values():
                stays = pod.state is PodState.RUNNING and not (pod.gang or pod.verification)
                if (stays or pod.state is PodState.STUCK) and count_gpus(pod.requests):
                    found[f"pod {pod.key}"] = self.mask([pod.node])
        return found

    def _at(self, columns: Iterable[int]) -> Mask:
        mask, positions = np.zeros(self._tree.size, bool), self._tree.positions
        mask[[positions[column] for column in columns if column in positions]] = True
        return mask

    def mask(self, names: Iterable[str]) -> Mask:
        columns = self._state.ledger.columns
        return self._at(columns[name] for name in names if name in columns)

    def union(self, masks: Iterable[Mask]) -> Mask:
        total = np.zeros(self._tree.size, bool)
        for mask in masks:
            total |= mask
        return total

    def names(self, mask: Mask) -> list[str]:
        return [self._tree.names[at] for at in np.flatnonzero(mask).tolist()]

    def prefer(self, present: Mask, shared: Mask) -> None:
        """Break ties for the booking's present nodes, and against those of other periods."""
        self._costs += (_MOVED * ~present + _SHARED * shared) / self._terms.nodes

    def insist_on(self, nodes: Mask) -> None:
        """Take as many of these nodes as the shape allows, whatever the rest then cost."""
        self._costs += _DECISIVE * ~nodes

    def most(self, allowed: Mask) -> int:
        """How many of the booking's nodes could be found among these, in whole slices."""
        shape = Shape(self._terms.nodes, self._required, layers=((self._depth, self._size),))
        return min(self._terms.nodes, most_pods(self._tree, allowed.astype(np.int64), shape))

    def victims(self, pick: Mask) -> list[AdmittedGang]:
        taken = set(np.flatnonzero(pick).tolist())
        return [each for each, (_, at) in self._victims.items() if not taken.isdisjoint(at)]

    def cost(self, pick: Mask) -> float:
        prices = (self._victims[each][0] for each in self.victims(pick))
        return float(self._costs[pick].sum()) + sum(prices)

    def sparing_all_but(self, victims: Collection[AdmittedGang]) -> Mask:
        """The nodes that could be cleared by evicting only these gangs."""
        mask = np.ones(self._tree.size, bool)
        mask[[at for g, (_, each) in self._victims.items() if g not in victims for at in each]] = 0
        return mask

    def picks(self, allowed: Mask) -> list[Mask]:
        """Some whole picks among the open nodes, the cheapest first. Empty only if none exists."""
        allowed = allowed & self.open
        shared_among = (self._terms.nodes, 1)
        found = [pick for n in shared_among for pick in self._greedy(allowed, self._shares(n))]
        return sorted({pick.tobytes(): pick for pick in found}.values(), key=self.cost)

    def cheapest(self, allowed: Mask) -> Mask | None:
        best = next(iter(self.picks(allowed)), None)
        if best is None:
            return None
        dearest = sorted(self.victims(best), key=lambda each: -self._victims[each][0])
        for spared in dearest[:_VICTIMS_TRIED]:
            paid, rest = set(self.victims(best)), allowed & self.open
            rest[self._victims[spared][1]] = False
            others = self._greedy(rest, self._shares(self._terms.nodes, paid))
            best = min([best, *others[:1]], key=self.cost)
        return best

    def topped_up(self, kept: Mask, allowed: Mask, near: Mask) -> Mask:
        """The kept nodes, and as many more as can join them in their domain and their slices.

        Nodes in the racks of `near` come first, since a running job's ranks can move only there.
        """
        tree, pick = self._tree, kept.copy()
        slices, domains = tree.owners[self._depth], tree.owners[self._required]
        racks = tree.owners[tree.rack_depth]
        far = ~np.isin(racks, racks[near])
        while pick.any() and pick.sum() < self._terms.nodes:
            free = allowed & self.open & ~pick & np.isin(domains, domains[pick])
            if self._size > 1:
                free &= (tree.total(self._depth, pick.astype(np.int64)) % self._size > 0)[slices]
            if not free.any():
                break
            at, costs = np.flatnonzero(free), self._shares(1, set(self.victims(pick)))
            pick[at[np.lexsort((costs[at], far[at]))[0]]] = True
        return pick

    def _shares(self, among: int, paid: Collection[AdmittedGang] = ()) -> Costs:
        """Each node's cost, with each gang's price shared among at most so many of its nodes."""
        costs = self._costs.tolist()
        for admitted, (price, positions) in self._victims.items():
            for at in () if admitted in paid else positions:
                costs[at] += price / min(among, len(positions))
        return np.array(costs, np.float64)

    def _greedy(self, allowed: Mask, costs: Costs) -> list[Mask]:
        """The cheapest slices of each of the few required domains where they cost least."""
        tree, size, wanted = self._tree, self._size, self._terms.nodes // self._size
        at = np.flatnonzero(allowed)
        if len(at) < self._terms.nodes:
            return []
        owners, racks = tree.owners[self._depth], tree.owners[tree.rack_depth]
        at = at[np.lexsort((costs[at], owners[at]))]
        rank, count = _ranks(owners[at])
        slices = at[rank < count // size * size].reshape(-1, size)
        prices, first = costs[slices].sum(axis=1), slices[:, 0]
        domains = tree.owners[self._required][first]
        # Among equals, racks that have more of the cheapest nodes keep the booking close together.
        company = tree.total(tree.rack_depth, 1 * (allowed & (costs == costs[at].min())))
        order = np.lexsort((-company[racks[first]], prices, domains))
        rank, count = _ranks(domains[order])
        chosen = order[(rank < wanted) & (count >= wanted)].reshape(-1, wanted)
        best = np.argsort(prices[chosen].sum(axis=1), kind="stable")[:_DOMAINS_TRIED]
        return [self._at(tree.columns[slices[chosen[each]].ravel()].tolist()) for each in best]


def _ranks(groups: Ints) -> tuple[Ints, Ints]:
    """For each entry of a sorted array, its place among its equals, and how many those are."""
    first = np.searchsorted(groups, groups)
    return np.arange(len(groups)) - first, np.searchsorted(groups, groups, side="right") - first
