"""Which admitted gangs a waiting gang should wait for, and where that would let it start."""

from collections.abc import Collection
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.ledger import GPUS, View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption.eligibility import PreemptionEligibility
from closeknit.engine.preemption.preemptor import relevant_gangs
from closeknit.engine.preemption.victim_search import Candidate, Goal, cheapest_sets
from closeknit.engine.queueing.attempt import QueueOrder, SchedulingAttempt, place_in_line, turn
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.restriction import RepairAccess
from closeknit.engine.reservations.shortlist import MOVING, STAYING, shortlist
from closeknit.model import Gang, count_gpus, is_gpu

_FEW_VICTIMS = 0.05
"""A share of the admitted gangs."""


class Pause(NamedTuple):
    """A wait for the victims' checkpoints, by a gang that could otherwise preempt now."""

    until: float
    deadline: float


class ActiveHold:
    """Nodes and quota reserved for one waiting gang, its owner, as a `NodeRestriction`."""

    kind = "hold"
    repairs: RepairAccess = "avoided"

    def __init__(self, state: State, attempt: SchedulingAttempt, flavors: FlavorAssignment) -> None:
        self.gang, self.queue, self.flavors = attempt.gang, attempt.queue.name, flavors
        self._state, self._defragments = state, attempt.defragments
        self.name, self.purpose = self.gang.ref, f"for {self.gang.ref}"
        self.eligibility = PreemptionEligibility(state, attempt, flavors, held=())
        self.generation = state.cluster_generation
        """The cluster generation in which it was made, or -1 if it must be made again."""
        self.columns: list[int] = []
        self.domains: tuple[str, ...] = ()
        self.awaited: set[AdmittedGang] = set()
        """The gangs whose ending lets the owner start."""
        self.strict = False
        """Whether it also keeps out gangs that the owner could evict without their consent."""
        self.freed = 0
        """How many gangs have ended elsewhere since a better place was last looked for."""
        self.pause: Pause | None = None
        self._names: tuple[int, tuple[str, ...]] = -1, ()

    def node_names(self) -> tuple[str, ...]:
        """Its nodes that still exist, sorted. Call it only once the hold has its columns."""
        if self._names[0] != (generation := self._state.cluster_generation):
            nodes = (self._state.ledger.nodes[column] for column in self.columns)
            self._names = generation, tuple(sorted(node.name for node in nodes if node))
        return self._names[1]

    @property
    def queue_order(self) -> QueueOrder:
        return place_in_line(self._state, self.gang)

    def is_ahead_of(self, gang: Gang, queue: str) -> bool:
        """A ClusterQueue has one hold, so its own order cannot make holds wait for each other."""
        if queue == self.queue:
            return turn(self._state, self.gang) < turn(self._state, gang)
        return self.queue_order < place_in_line(self._state, gang)

    def ignores(self, gang: Gang, queue: str, *, for_quota: bool = False) -> bool:
        """Gangs that the owner can evict are let in: keeping them out would only idle GPUs."""
        if self.strict or not (self._defragments or queue == self.queue):
            return False  # Only defragmentation makes another queue's gang a sure victim.
        return self.eligibility.is_sure_victim(gang, queue, for_quota=for_quota)

    @property
    def horizon(self) -> float:
        """The owner cannot be expected to start before this."""
        if self.pause:
            return self.pause.until
        return max((g.end for g in self.awaited if g.end < inf), default=-inf)

    @property
    def expected_start(self) -> float | None:
        known = self.awaited and all(admitted.end < inf for admitted in self.awaited)
        return self.horizon if known or self.pause else None

    @property
    def wait(self) -> tuple[float, int]:
        """Less is better."""
        if not self.awaited:
            return -inf, 0
        return self.expected_start or inf, len(self.awaited)

    def is_active(self, now: float) -> bool:
        return True

    def excludes(self, gang: Gang, queue: str, now: float, *, for_quota: bool = False) -> bool:
        ahead = self.is_ahead_of(gang, queue)
        return ahead and not self.lets_in(gang, queue, now, for_quota=for_quota)

    def lets_in(self, gang: Gang, queue: str, now: float, *, for_quota: bool = False) -> bool:
        """Whether a gang that is behind the owner would end in time, or could be made to."""
        if gang.time_limit is not None and now + gang.time_limit <= self.horizon:
            return True
        lent = gang.evictable and self.eligibility.lends_to(gang, queue, for_quota=for_quota)
        return lent or self.ignores(gang, queue, for_quota=for_quota)


def drain(
    state: State, attempt: SchedulingAttempt, node_set: NodeSet, held: Collection[int] = ()
) -> ActiveHold | None:
    """The place that should come free soonest: by time limits, and then by the fewest gangs.

    Nodes that are `held` already are preferred: what has drained there is lost if the hold leaves.
    """
    node_set = node_set.seen(View.AFTER_TERMINATION)
    if held:
        node_set = node_set.favouring(list(held))
    holds = []
    for flavors in attempt.options:
        few = promising(state, attempt, node_set, flavors, held)
        hold = None
        if few and not attempt.account.covers(flavors.usage):
            # On a full cluster, the gangs that free the nodes usually free the quota too.
            hold = _drain(state, attempt, node_set.only(few), flavors, held, elsewhere=False)
        if few and not hold:
            hold = _drain(state, attempt, node_set.only(few), flavors, held)
        if hold := hold or _drain(state, attempt, node_set, flavors, held):
            holds.append(hold)
    return min(holds, key=lambda hold: hold.wait, default=None)


def has_idle_gpu(state: State, attempt: SchedulingAttempt) -> bool:
    """Whether a one-GPU gang has GPU quota, and a GPU is free on a node that it could use."""
    idle = attempt.node_set.only(np.flatnonzero(state.ledger.free[GPUS] > 0))
    return any(
        idle.seen(View.UNMANAGED_ONLY).fits(request)
        for flavors in attempt.options
        if not any(is_gpu(resource) for _, resource in attempt.quota_shortfall(flavors.usage))
        for request in flavors.requests
        if count_gpus(request.pod.requests)
    )


def needs_time_limits(attempt: SchedulingAttempt) -> bool:
    """The more jobs a hold waits for, the likelier that one runs for weeks beside idle nodes."""
    most = attempt.policy.reservation.max_open_ended_gpus
    return most is not None and attempt.gang.gpus > most


def drains_in_time(state: State, attempt: SchedulingAttempt, node_set: NodeSet) -> bool:
    """Whether the gang fits on nodes that are empty, or whose gangs all have time limits."""
    ends, _ = state.outlook()
    if not np.isfinite(ends).any():
        return False
    timed = node_set.only(np.flatnonzero(ends < inf).tolist()).seen(View.UNMANAGED_ONLY)
    return any(gang_fits(timed, flavors.requests) for flavors in attempt.options)


def promising(
    state: State,
    attempt: SchedulingAttempt,
    node_set: NodeSet,
    flavors: FlavorAssignment,
    held: Collection[int],
) -> list[int] | None:
    """The shortlist, and the nodes of the gangs that the waiting one may evict.

    The shortlist counts every gang, and so is no guide for one that may evict many.
    """
    victims = sure_victims(state, attempt, flavors)
    if len(victims) > _FEW_VICTIMS * len(state.admitted):
        return None
    few = shortlist(state, node_set.seen(View.AFTER_TERMINATION), flavors, held)
    return few and sorted({*few, *(column for each in victims for column in each.load)})


def sure_victims(
    state: State, attempt: SchedulingAttempt, flavors: FlavorAssignment
) -> list[AdmittedGang]:
    """The admitted gangs that it may evict at any time. It stops counting once they are many."""
    if min(state.priorities, default=inf) >= attempt.gang.priority:
        return []
    among = state.admitted if attempt.defragments else state.admitted_in.get(attempt.queue.name, {})
    lower = [each for each in among.values() if each.gang.priority < attempt.gang.priority]
    if not lower:
        return []
    hold = ActiveHold(state, attempt, flavors)
    found = (each for each in lower if hold.ignores(each.gang, each.queue))
    return list(islice(found, int(_FEW_VICTIMS * len(state.admitted)) + 1))


def _drain(
    state: State,
    attempt: SchedulingAttempt,
    node_set: NodeSet,
    flavors: FlavorAssignment,
    held: Collection[int],
    *,
    elsewhere: bool = True,
) -> ActiveHold | None:
    """With `elsewhere`, it may also wait for gangs on other nodes, for the sake of their quota."""
    account, usage = attempt.account, flavors.usage
    if not account.covers(usage, idle=True) or state.ledger.work.gives_up():
        return None
    if not gang_fits(node_set.seen(View.UNMANAGED_ONLY), flavors.requests):
        return None
    hold, has_room = ActiveHold(state, attempt, flavors), gang_fits(node_set, flavors.requests)
    for_quota = elsewhere and not account.covers(usage)
    admitted = relevant_gangs(state, node_set, flavors, for_quota=for_quota)
    if not account.covers(usage) and not hold.eligibility.within_nominal:
        # Quota that must be borrowed cannot be held: others may take whatever comes free.
        with what_if(state, [g for g in admitted if g.queue == attempt.queue.name]):
            if not account.covers(usage):
                return None
    with what_if(state, [g for g in admitted if hold.ignores(g.gang, g.queue)]) as scenario:
        begun = set(state.occupants(held).values())
        candidates = {
            g: Candidate((g.end,), STAYING if g in begun else MOVING)
            for g in admitted
            if not g.gone
        }
        goal = Goal(node_set, flavors, lambda: account.covers(usage))
        sets = cheapest_sets(state, goal, candidates, exact=False)
        if not sets:
            return None
        scenario.without([*scenario.gone, *sets[0]])
        placed = goal.placed or place_gang(node_set, flavors.requests)
    assert placed is not None
    columns, domains = footprint(node_set, flavors, placed)
    # No node is held while the gang waits for quota that is used elsewhere: it would only idle.
    if not (has_room and sets[0]) and not any(g.load.keys().isdisjoint(columns) for g in sets[0]):
        hold.columns, hold.domains = columns, domains
    hold.awaited = set(sets[0])
    return hold


def footprint(
    node_set: NodeSet, flavors: FlavorAssignment, placed: Placed
) -> tuple[list[int], tuple[str, ...]]:
    """The columns of a placement, and the names of its racks."""
    columns: set[int] = set()
    domains: dict[str, None] = {}
    for request in flavors.requests:
        tree, positions = node_set.tree(request), list(placed[request.name])
        columns.update(tree.columns[positions].tolist())
        for rack in tree.domains(tree.rack_depth, positions) if tree.rack_depth else ():
            domains[tree.name(tree.rack_depth, rack)] = None
    return sorted(columns), tuple(domains)
