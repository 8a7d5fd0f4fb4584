"""Room and quota kept for gangs that have waited long, and who may still use it meanwhile.

A hold is a whole placement, made only where draining admitted gangs would give one. It binds only
gangs behind its owner in line, and the gang further ahead wins a contested node.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from closeknit.engine.bid import Bid, Rank, rank
from closeknit.engine.ground import Ground
from closeknit.engine.joint import Placed, gang_fits, place_gang
from closeknit.engine.ledger import View
from closeknit.engine.options import Option
from closeknit.engine.preempt import Plan, in_play
from closeknit.engine.quota import Amounts
from closeknit.engine.rights import Sway
from closeknit.engine.search import Candidate, Goal, cheapest_sets
from closeknit.engine.state import Running, State
from closeknit.model import ClusterQueue, Gang, Hold

_MANY_GANGS = 100
_REVIEW_SHARE = 0.05


class Pause(NamedTuple):
    """The owner could evict its way in now, and waits for its victims' checkpoints."""

    until: float
    deadline: float


@dataclass
class Claim:
    gang: Gang
    queue: str
    option: Option
    columns: list[int]
    domains: tuple[str, ...]
    awaited: set[Running]
    """The gangs whose ending lets the owner start."""
    era: int
    sway: Sway
    """Gangs that the owner can evict are let in: kept out, they would only leave GPUs idle."""
    freed: int = 0
    """Gangs that have ended elsewhere since a better place was last looked for."""
    pause: Pause | None = None
    rank: Rank = field(init=False)

    def __post_init__(self) -> None:
        self.rank = rank(self.gang)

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
        if rank(gang) <= self.rank:
            return False
        if gang.evictable and (gang.priority, -gang.queued_at) < (-self.rank[0], -self.rank[1]):
            return False
        return gang.time_limit is None or now + gang.time_limit > self.horizon


def drain(state: State, bid: Bid, ground: Ground) -> Claim | None:
    """The place that should come free soonest: by time limits, and then by the fewest gangs."""
    ground = ground.seen(View.SOON)
    claims = []
    for option in bid.options:
        few = shortlist(state, ground, option) if bid.account.covers(option.usage) else None
        claim = _drain(state, bid, ground.only(few), option) if few else None
        if claim := claim or _drain(state, bid, ground, option):
            claims.append(claim)
    return min(claims, key=lambda claim: claim.wait, default=None)


def _end(running: Running) -> float:
    return inf if running.end is None else running.end


def shortlist(state: State, ground: Ground, option: Option) -> list[int] | None:
    """On a large cluster, just the nodes that should empty first, to keep the search short."""
    demand = option.demands[0]
    tree, shape = ground.tree(demand), demand.shape
    depth = tree.node_depth if shape.count == 1 else shape.required
    if len(state.running) < _MANY_GANGS or len(option.demands) > 1 or shape.layers or not depth:
        return None
    ends, gangs = state.outlook()
    now, most = ground.fit(demand), ground.seen(View.DRAINED).fit(demand)
    owners, short = tree.owners[depth], now < most
    ends, gangs = np.where(short, ends[tree.columns], -inf), gangs[tree.columns] * short
    order = np.lexsort((gangs, ends, owners))
    before = np.cumsum(most[order]) - most[order]
    needed = (before - before[tree.bounds[depth][owners]] < shape.count) & (most[order] > 0)
    latest = np.maximum.reduceat(np.where(needed, ends[order], -inf), tree.bounds[depth][:-1])
    too_small = tree.total(depth, most) < shape.count
    best = np.lexsort((tree.total(depth, gangs[order] * needed), latest, too_small))[0]
    return [] if too_small[best] else tree.columns[order[needed & (owners == best)]].tolist()


def _outlook(state: State, columns: list[int]) -> tuple[float, int]:
    ends, gangs = state.outlook()
    return ends[columns].max(), gangs[columns].sum()


def _drain(state: State, bid: Bid, ground: Ground, option: Option) -> Claim | None:
    account, usage = bid.account, option.usage
    if not account.covers(usage, idle=True):
        return None
    if not gang_fits(ground.seen(View.DRAINED), option.demands):
        return None
    has_room = gang_fits(ground, option.demands)
    running = in_play(state, ground, option, for_quota=not account.covers(usage))
    if not account.covers(usage) and any(usage[i] > account.subtree[i] for i in usage):
        # A borrower is owed nothing: others may refill whatever it would wait for.
        with state.trial() as trial:
            trial.without([r for r in running if r.queue == bid.queue.name])
            if not account.covers(usage):
                return None
    sway = Sway.of(bid, option)
    with state.trial() as trial:
        trial.without([r for r in running if sway.covers(state, r.gang, r.queue)])
        candidates = {r: Candidate((_end(r),), 1) for r in running if not r.gone}
        goal = Goal(ground, option, lambda: account.covers(usage))
        sets = cheapest_sets(state, goal, candidates, exact=False)
        if not sets:
            return None
        trial.without([*trial.gone, *sets[0]])
        placed = place_gang(ground, option.demands)
    assert placed is not None
    columns, domains = _footprint(ground, option, placed)
    # Nodes would stand idle for nothing while the gang waits for quota that is used elsewhere.
    if (has_room and sets[0]) or any(r.load.keys().isdisjoint(columns) for r in sets[0]):
        columns, domains = [], ()
    return Claim(bid.gang, bid.queue.name, option, columns, domains, set(sets[0]), state.era, sway)


def _footprint(ground: Ground, option: Option, placed: Placed) -> tuple[list[int], tuple[str, ...]]:
    """The columns of a placement, and the names of its racks."""
    columns: set[int] = set()
    domains: dict[str, None] = {}
    for demand in option.demands:
        tree, positions = ground.tree(demand), list(placed[demand.name])
        columns.update(tree.columns[positions].tolist())
        for rack in tree.domains(tree.rack_depth, positions) if tree.rack_depth else ():
            domains[tree.name(tree.rack_depth, rack)] = None
    return sorted(columns), tuple(domains)


class Holds:
    """Each ClusterQueue has one hold at most, so that the rest of the cluster stays full."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.claims: dict[str, Claim] = {}
        """By the key of the owner."""
        self.restored: dict[str, Hold] = {}
        """Holds from before a restart, until their owners are next weighed."""

    def binding(self, gang: Gang, now: float) -> Iterator[Claim]:
        state = self._state
        for claim in self.claims.values():
            if claim.binds(gang, now):
                queue = state.config.route(gang.namespace, gang.queue)
                name = queue.name if isinstance(queue, ClusterQueue) else ""
                if not claim.sway.covers(state, gang, name):
                    yield claim

    def columns(self) -> list[int]:
        return [column for claim in self.claims.values() for column in claim.columns]

    def held_for(self, key: str) -> Collection[int] | None:
        claim = self.claims.get(key)
        return None if claim is None else set(claim.columns)

    def quota_holder(self, bid: Bid, usage: Amounts) -> Claim | None:
        """A gang ahead whose quota this would take."""
        accounts = self._state.config.accounts.queues
        for claim in self.binding(bid.gang, bid.now):
            theirs = accounts.get(claim.queue)
            if theirs is None or claim.option.usage.keys().isdisjoint(usage):
                continue
            if theirs is not bid.account and not (
                theirs.branches(bid.account) and bid.account.would_borrow(usage)
            ):
                continue
            with ExitStack() as undo:
                undo.enter_context(bid.account.charged(usage))
                if theirs.covers(claim.option.usage):
                    continue
                for running in claim.awaited:
                    if running.queue in accounts and not running.gone:
                        undo.enter_context(accounts[running.queue].charged(running.usage, -1))
                if not theirs.covers(claim.option.usage):
                    return claim
        return None

    def released(self, running: Running) -> None:
        for claim in self.claims.values():
            if running in claim.awaited:
                claim.awaited.remove(running)
            elif not claim.sway.covers(self._state, running.gang, running.queue):
                claim.freed += 1

    def admitted(self, running: Running) -> None:
        """An admission can undo the grounds of a hold, which its owner must then weigh again."""
        accounts = self._state.config.accounts.queues
        for claim in self.claims.values():
            if claim.sway.covers(self._state, running.gang, running.queue):
                continue
            on_its_nodes = any(column in running.load for column in claim.columns)
            if on_its_nodes:
                claim.awaited.add(running)
            overrides = on_its_nodes and rank(running.gang) < claim.rank
            owner, other = accounts.get(claim.queue), accounts.get(running.queue)
            if owner and other and owner.branches(other) and not owner.covers(claim.option.usage):
                overrides = overrides or owner is not other or rank(running.gang) < claim.rank
            if overrides:
                claim.era = -1
            if overrides or on_its_nodes:
                self._state.changed(eased=True)

    def drop(self, key: str) -> None:
        self.restored.pop(key, None)
        if self.claims.pop(key, None):
            self._state.changed(eased=True)

    def consider(self, bid: Bid) -> bool:
        """Make, keep or move the hold of a gang that cannot start. Returns whether it has one."""
        key, state = bid.gang.key, self._state
        old = self.claims.get(key)
        if old and old.pause and bid.now < old.pause.until:
            return True
        sound = old is not None and not self._in_doubt(old, bid)
        # On a busy cluster, a better place is looked for only after a share of its gangs has ended.
        if (
            old
            and sound
            and old.freed <= max(0, _REVIEW_SHARE * (len(state.running) - _MANY_GANGS))
        ):
            return True
        columns = old.columns if old else []
        if restored := self.restored.pop(key, None):
            known = state.ledger.columns
            columns = [known[name] for name in restored.nodes if name in known]
        # It may be let onto nodes that are held for others, but may not hold them too.
        ahead = (claim for claim in self.claims.values() if claim.rank < rank(bid.gang))
        ground = bid.ground.without([column for claim in ahead for column in claim.columns])
        if old and sound:
            old.freed = 0
            few = shortlist(state, ground.seen(View.SOON), old.option)
            if few and columns and _outlook(state, few) >= _outlook(state, columns):
                return True
        kept = drain(state, bid, ground.only(columns)) if columns else None
        best = drain(state, bid, ground)
        if kept and kept.columns and (best is None or not best.wait < kept.wait):
            best = kept
        if best is None or (not best.awaited and self.quota_holder(bid, best.option.usage)):
            self.drop(key)
            return False
        self._install(best)
        return True

    def pause(self, bid: Bid, plan: Plan, pause: Pause) -> None:
        """Keep the room of a plan that is put off."""
        columns, domains = _footprint(bid.ground, plan.option, plan.placed)
        gang, option, era = bid.gang, plan.option, self._state.era
        claim = Claim(
            gang,
            bid.queue.name,
            option,
            columns,
            domains,
            set(plan.victims),
            era,
            Sway.of(bid, option),
        )
        claim.pause = pause
        self._install(claim)

    def pause_of(self, key: str) -> Pause | None:
        return self.claims[key].pause if key in self.claims else None

    def _install(self, best: Claim) -> None:
        key, state = best.gang.key, self._state
        old = self.claims.get(key)
        for other in list(self.claims.values()):
            contested = not set(other.columns).isdisjoint(best.columns) and other.rank > best.rank
            if other is not old and (other.queue == best.queue or contested):
                self.drop(other.gang.key)
        self.claims[key] = best
        if old is None or (old.columns, old.awaited) != (best.columns, best.awaited):
            state.changed(eased=old is not None)

    def _in_doubt(self, claim: Claim, bid: Bid) -> bool:
        """Whether something has changed that may have made the hold wrong."""
        if claim.era != self._state.era or claim.gang is not bid.gang or claim.pause:
            return True
        if claim.option not in bid.options:
            return True
        if not claim.columns and bid.account.covers(claim.option.usage):
            return True
        if not claim.awaited:
            return not gang_fits(bid.ground.seen(View.SOON), claim.option.demands) or (
                not bid.account.covers(claim.option.usage)
            )
        return False

    def hold(self, key: str) -> Hold | None:
        claim = self.claims.get(key)
        if claim is None:
            return self.restored.get(key)
        nodes = (self._state.ledger.nodes[column] for column in claim.columns)
        names = tuple(sorted(node.name for node in nodes if node))
        return Hold(key, names, claim.domains, claim.expected_start)
