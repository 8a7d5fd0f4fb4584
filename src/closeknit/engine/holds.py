"""Room and quota kept for gangs that have waited long, and who may still use it meanwhile.

A hold is a whole placement, made only where draining admitted gangs would give one. It binds only
gangs behind its owner in line, and the gang further ahead wins a contested node.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import inf

from closeknit.engine.bid import Bid, Rank, rank
from closeknit.engine.ground import Ground
from closeknit.engine.joint import gang_fits, place_gang
from closeknit.engine.ledger import View
from closeknit.engine.options import Option
from closeknit.engine.preempt import in_play
from closeknit.engine.quota import Amounts
from closeknit.engine.search import Candidate, Goal, cheapest_sets
from closeknit.engine.state import Running, State
from closeknit.model import Gang, Hold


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
    freed: int = 0
    """GPUs freed elsewhere since a better place was last looked for."""
    rank: Rank = field(init=False)

    def __post_init__(self) -> None:
        self.rank = rank(self.gang)

    @property
    def horizon(self) -> float:
        """The owner cannot be expected to start before this."""
        return max((r.end for r in self.awaited if r.end is not None), default=-inf)

    @property
    def expected_start(self) -> float | None:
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
    claims = [claim for option in bid.options if (claim := _drain(state, bid, ground, option))]
    return min(claims, key=lambda claim: claim.wait, default=None)


def _drain(state: State, bid: Bid, ground: Ground, option: Option) -> Claim | None:
    account, usage = bid.account, option.usage
    if not account.covers(usage, idle=True):
        return None
    if not gang_fits(ground.seen(View.DRAINED), option.demands):
        return None
    has_room = gang_fits(ground, option.demands)
    running = list(in_play(state, ground, option))
    if not account.covers(usage) and any(usage[i] > account.subtree[i] for i in usage):
        # A borrower is owed nothing: others may refill whatever it would wait for.
        with state.trial() as trial:
            trial.without([r for r in running if r.queue == bid.queue.name])
            if not account.covers(usage):
                return None
    candidates = {r: Candidate((inf if r.end is None else r.end,), 1) for r in running}
    goal = Goal(ground, option, lambda: account.covers(usage))
    sets = cheapest_sets(state, goal, candidates, exact=False)
    if not sets:
        return None
    with state.trial() as trial:
        trial.without(sets[0])
        placed = place_gang(ground, option.demands)
    assert placed is not None
    columns: set[int] = set()
    domains: dict[str, None] = {}
    for demand in option.demands:
        tree, positions = ground.tree(demand), list(placed[demand.name])
        columns.update(tree.columns[positions].tolist())
        for rack in tree.domains(tree.rack_depth, positions) if tree.rack_depth else ():
            domains[tree.name(tree.rack_depth, rack)] = None
    # Nodes would stand idle for nothing while the gang waits for quota that is used elsewhere.
    if (has_room and sets[0]) or any(columns.isdisjoint(r.load) for r in sets[0]):
        columns, domains = set(), {}
    return Claim(
        bid.gang, bid.queue.name, option, sorted(columns), tuple(domains), set(sets[0]), state.era
    )


class Holds:
    """Each ClusterQueue has one hold at most, so that the rest of the cluster stays full."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.claims: dict[str, Claim] = {}
        """By the key of the owner."""
        self.restored: dict[str, Hold] = {}
        """Holds from before a restart, until their owners are next weighed."""

    def binding(self, gang: Gang, now: float) -> Iterator[Claim]:
        return (claim for claim in self.claims.values() if claim.binds(gang, now))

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
            else:
                claim.freed += running.gpus

    def admitted(self, running: Running) -> None:
        """An admission can undo the grounds of a hold, which its owner must then weigh again."""
        accounts = self._state.config.accounts.queues
        for claim in self.claims.values():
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
        if old and not self._due(old, bid):
            return True
        columns = old.columns if old else []
        if restored := self.restored.pop(key, None):
            known = state.ledger.columns
            columns = [known[name] for name in restored.nodes if name in known]
        # It may be let onto nodes that are held for others, but may not hold them too.
        ahead = (claim for claim in self.claims.values() if claim.rank < rank(bid.gang))
        ground = bid.ground.without([column for claim in ahead for column in claim.columns])
        kept = drain(state, bid, ground.only(columns)) if columns else None
        best = drain(state, bid, ground)
        if kept and kept.columns and (best is None or not best.wait < kept.wait):
            best = kept
        if best is None or (not best.awaited and self.quota_holder(bid, best.option.usage)):
            self.drop(key)
            return False
        for other in list(self.claims.values()):
            contested = not set(other.columns).isdisjoint(best.columns) and other.rank > best.rank
            if other is not old and (other.queue == best.queue or contested):
                self.drop(other.gang.key)
        self.claims[key] = best
        if old is None or (old.columns, old.awaited) != (best.columns, best.awaited):
            state.changed(eased=old is not None)
        return True

    def _due(self, claim: Claim, bid: Bid) -> bool:
        """Whether enough has changed that the hold may be wrong, or a better one may exist."""
        if claim.era != self._state.era or claim.gang is not bid.gang:
            return True
        if claim.option not in bid.options:
            return True
        if not claim.columns and bid.account.covers(claim.option.usage):
            return True
        if not claim.awaited:
            return not gang_fits(bid.ground.seen(View.SOON), claim.option.demands) or (
                not bid.account.covers(claim.option.usage)
            )
        return claim.freed > 0

    def hold(self, key: str) -> Hold | None:
        claim = self.claims.get(key)
        if claim is None:
            return self.restored.get(key)
        nodes = (self._state.ledger.nodes[column] for column in claim.columns)
        names = tuple(sorted(node.name for node in nodes if node))
        return Hold(key, names, claim.domains, claim.expected_start)
