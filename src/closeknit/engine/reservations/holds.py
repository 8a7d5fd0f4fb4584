"""Room and quota kept for gangs that have waited long, and who may still use it meanwhile.

A hold is a whole placement, made only where draining admitted gangs would give one. It binds only
gangs behind its owner in line, and the gang further ahead wins a contested node.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import Running
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.preemption.eligibility import Sway
from closeknit.engine.preemption.preemptor import Plan
from closeknit.engine.queueing.attempt import Bid, rank
from closeknit.engine.quota.flavor_assigner import Option
from closeknit.engine.reservations.backfill import (
    Claim,
    Pause,
    drain,
    drains_in_time,
    footprint,
    is_unbeatable,
    needs_time_limits,
    promising,
)
from closeknit.engine.reservations.shortlist import MANY_GANGS, outlook
from closeknit.model import ClusterQueue, Gang, Hold
from closeknit.model.values import Amounts

_REVIEW_SHARE = 0.05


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
        patience = max(0, _REVIEW_SHARE * (len(state.running) - MANY_GANGS))
        if old and sound and old.freed <= patience:
            return True
        columns = old.columns if old else []
        if restored := self.restored.pop(key, None):
            known = state.ledger.columns
            columns = [known[name] for name in restored.nodes if name in known]
        # It may be let onto nodes that are held for others, but may not hold them too.
        ahead = (claim for claim in self.claims.values() if claim.rank < rank(bid.gang))
        ground = bid.ground.without([column for claim in ahead for column in claim.columns])
        # A hold that stands is kept, or what has drained for it would be wasted.
        timed_only = not (restored or (old and not old.pause)) and needs_time_limits(bid)
        if timed_only and not drains_in_time(state, bid, ground):
            self.drop(key)
            return False
        if old and sound:
            old.freed = 0
            if is_unbeatable(state, bid, ground, old):
                return True
            few = promising(state, bid, ground, old.option, columns)
            if few and (not columns or outlook(state, few) >= outlook(state, columns)):
                return True
        kept = drain(state, bid, ground.only(columns)) if columns else None
        best = drain(state, bid, ground, columns)
        if kept and kept.columns and (best is None or not best.wait < kept.wait):
            best = kept
        if best and timed_only and best.awaited and best.expected_start is None:
            best = None
        if best is None or (not best.awaited and self.quota_holder(bid, best.option.usage)):
            self.drop(key)
            return False
        self._install(best)
        return True

    def pause(self, bid: Bid, plan: Plan, pause: Pause) -> None:
        """Keep the room of a plan that is put off: a newcomer would not reach a checkpoint."""
        columns, domains = footprint(bid.ground, plan.option, plan.placed)
        awaited, sway = set(plan.victims), Sway(bid.gang.priority, None, everywhere=False)
        about = bid.gang, bid.queue.name, plan.option
        self._install(Claim(*about, columns, domains, awaited, self._state.era, sway, pause=pause))

    def keep(self, running: Running, option: Option) -> None:
        """Keep the nodes of a gang that a fault has stopped, until it is back in line."""
        gang, nobody = running.gang, Sway(running.gang.priority, None, everywhere=False)
        self._install(
            Claim(gang, running.queue, option, sorted(running.load), (), set(), -1, nobody)
        )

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
