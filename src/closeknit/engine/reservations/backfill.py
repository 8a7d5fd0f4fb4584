"""Which admitted gangs a waiting gang should wait for, and where that would let it start."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption.eligibility import SureVictims
from closeknit.engine.preemption.preemptor import in_play
from closeknit.engine.preemption.victim_search import Candidate, Goal, cheapest_sets
from closeknit.engine.queueing.attempt import QueueOrder, SchedulingAttempt, queue_order
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.shortlist import MOVING, STAYING, shortlist
from closeknit.model import Gang


class Pause(NamedTuple):
    """The owner could evict its way in now, and waits for its victims' checkpoints."""

    until: float
    deadline: float


@dataclass
class ActiveHold:
    gang: Gang
    queue: str
    option: FlavorAssignment
    columns: list[int]
    domains: tuple[str, ...]
    awaited: set[AdmittedGang]
    """The gangs whose ending lets the owner start."""
    cluster_generation: int
    sure_victims: SureVictims
    """Gangs that the owner can evict are let in: kept out, they would only leave GPUs idle."""
    freed: int = 0
    """Gangs that have ended elsewhere since a better place was last looked for."""
    pause: Pause | None = None
    queue_order: QueueOrder = field(init=False)

    def __post_init__(self) -> None:
        self.queue_order = queue_order(self.gang)

    @property
    def horizon(self) -> float:
        """The owner cannot be expected to start before this."""
        if self.pause:
            return self.pause.until
        return max((r.end for r in self.awaited if r.end is not None), default=-inf)

    @property
    def expected_start(self) -> float | None:
        if self.pause:
            return self.pause.until
        known = self.awaited and all(running.end is not None for running in self.awaited)
        return self.horizon if known else None

    @property
    def wait(self) -> tuple[float, int]:
        """Less is better."""
        if not self.awaited:
            return -inf, 0
        return self.expected_start or inf, len(self.awaited)

    def binds(self, gang: Gang, now: float) -> bool:
        if queue_order(gang) <= self.queue_order:
            return False
        if gang.evictable and (gang.priority, -gang.queued_at) < (
            -self.queue_order[0],
            -self.queue_order[1],
        ):
            return False
        return gang.time_limit is None or now + gang.time_limit > self.horizon


def drain(
    state: State, attempt: SchedulingAttempt, node_set: NodeSet, held: Collection[int] = ()
) -> ActiveHold | None:
    """The place that should come free soonest: by time limits, and then by the fewest gangs.

    Nodes that are `held` already are preferred: what has drained there is lost if the hold leaves.
    """
    node_set = (
        node_set.seen(View.AFTER_TERMINATION).favouring(list(held))
        if held
        else node_set.seen(View.AFTER_TERMINATION)
    )
    claims = []
    for option in attempt.options:
        few = promising(state, attempt, node_set, option, held)
        claim = _drain(state, attempt, node_set.only(few), option, held) if few else None
        if claim := claim or _drain(state, attempt, node_set, option, held):
            claims.append(claim)
    return min(claims, key=lambda claim: claim.wait, default=None)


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
    return any(gang_fits(timed, option.demands) for option in attempt.options)


def _end(running: AdmittedGang) -> float:
    return inf if running.end is None else running.end


def promising(
    state: State,
    attempt: SchedulingAttempt,
    node_set: NodeSet,
    option: FlavorAssignment,
    held: Collection[int],
) -> list[int] | None:
    """The shortlist, which counts every gang, and so is no guide for one that may evict some."""
    if _may_evict(state, attempt, option):
        return None
    return shortlist(state, node_set.seen(View.AFTER_TERMINATION), option, held)


def is_unbeatable(
    state: State, attempt: SchedulingAttempt, node_set: NodeSet, claim: ActiveHold
) -> bool:
    """A wait for one gang is bettered only by no wait, or by one whose end is known.

    A hold spends most of its life on its last gang, so this spares most searches.
    """
    if claim.wait != (inf, 1) or any(each.end is not None for each in state.running.values()):
        return False
    return not any(
        _may_evict(state, attempt, option)
        or gang_fits(node_set.seen(View.AFTER_TERMINATION), option.demands)
        for option in attempt.options
    )


def _may_evict(state: State, attempt: SchedulingAttempt, option: FlavorAssignment) -> bool:
    sure_victims = SureVictims.of(attempt, option)
    lowest = min(state.priorities, default=inf)
    return (
        bool(sure_victims.own_queue or sure_victims.everywhere) and lowest < sure_victims.priority
    )


def _drain(
    state: State,
    attempt: SchedulingAttempt,
    node_set: NodeSet,
    option: FlavorAssignment,
    held: Collection[int],
) -> ActiveHold | None:
    account, usage = attempt.account, option.usage
    if not account.covers(usage, idle=True):
        return None
    if not gang_fits(node_set.seen(View.UNMANAGED_ONLY), option.demands):
        return None
    has_room = gang_fits(node_set, option.demands)
    running = in_play(state, node_set, option, for_quota=not account.covers(usage))
    if not account.covers(usage) and any(usage[i] > account.subtree[i] for i in usage):
        # A borrower is owed nothing: others may refill whatever it would wait for.
        with state.trial() as trial:
            trial.without([r for r in running if r.queue == attempt.queue.name])
            if not account.covers(usage):
                return None
    sure_victims = SureVictims.of(attempt, option)
    with state.trial() as trial:
        trial.without([r for r in running if sure_victims.covers(state, r.gang, r.queue)])
        begun = {r for column in held for r in state.tenants.get(column, {}).values()}
        candidates = {
            r: Candidate((_end(r),), STAYING if r in begun else MOVING)
            for r in running
            if not r.gone
        }
        goal = Goal(node_set, option, lambda: account.covers(usage))
        sets = cheapest_sets(state, goal, candidates, exact=False)
        if not sets:
            return None
        trial.without([*trial.gone, *sets[0]])
        placed = place_gang(node_set, option.demands)
    assert placed is not None
    columns, domains = footprint(node_set, option, placed)
    # Nodes would stand idle for nothing while the gang waits for quota that is used elsewhere.
    if (has_room and sets[0]) or any(r.load.keys().isdisjoint(columns) for r in sets[0]):
        columns, domains = [], ()
    return ActiveHold(
        attempt.gang,
        attempt.queue.name,
        option,
        columns,
        domains,
        set(sets[0]),
        state.cluster_generation,
        sure_victims,
    )


def footprint(
    node_set: NodeSet, option: FlavorAssignment, placed: Placed
) -> tuple[list[int], tuple[str, ...]]:
    """The columns of a placement, and the names of its racks."""
    columns: set[int] = set()
    domains: dict[str, None] = {}
    for demand in option.demands:
        tree, positions = node_set.tree(demand), list(placed[demand.name])
        columns.update(tree.columns[positions].tolist())
        for rack in tree.domains(tree.rack_depth, positions) if tree.rack_depth else ():
            domains[tree.name(tree.rack_depth, rack)] = None
    return sorted(columns), tuple(domains)
