"""Room and quota kept for gangs that have waited long, and who may still use it meanwhile.

A hold is a whole placement, made only where draining admitted gangs would give one. It binds only
gangs behind its owner in line, and the gang further ahead wins a contested node.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.preemption.eligibility import SureVictims
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.backfill import (
    ActiveHold,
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
        self.claims: dict[str, ActiveHold] = {}
        """By the key of the owner."""
        self.restored: dict[str, Hold] = {}
        """Holds from before a restart, until their owners are next weighed."""

    def binding(self, gang: Gang, now: float) -> Iterator[ActiveHold]:
        state = self._state
        for claim in self.claims.values():
            if claim.binds(gang, now):
                queue = state.config.route(gang.namespace, gang.queue)
                name = queue.name if isinstance(queue, ClusterQueue) else ""
                if not claim.sure_victims.covers(state, gang, name):
                    yield claim

    def columns(self) -> list[int]:
        return [column for claim in self.claims.values() for column in claim.columns]

    def held_for(self, key: str) -> Collection[int] | None:
        claim = self.claims.get(key)
        return None if claim is None else set(claim.columns)

    def quota_holder(self, attempt: SchedulingAttempt, usage: Amounts) -> ActiveHold | None:
        """A gang ahead whose quota this would take."""
        accounts = self._state.config.accounts.queues
        for claim in self.binding(attempt.gang, attempt.now):
            theirs = accounts.get(claim.queue)
            if theirs is None or claim.option.usage.keys().isdisjoint(usage):
                continue
            if theirs is not attempt.account and not (
                theirs.branches(attempt.account) and attempt.account.would_borrow(usage)
            ):
                continue
            with ExitStack() as undo:
                undo.enter_context(attempt.account.charged(usage))
                if theirs.covers(claim.option.usage):
                    continue
                for running in claim.awaited:
                    if running.queue in accounts and not running.gone:
                        undo.enter_context(accounts[running.queue].charged(running.usage, -1))
                if not theirs.covers(claim.option.usage):
                    return claim
        return None

    def released(self, running: AdmittedGang) -> None:
        for claim in self.claims.values():
            if running in claim.awaited:
                claim.awaited.remove(running)
            elif not claim.sure_victims.covers(self._state, running.gang, running.queue):
                claim.freed += 1

    def admitted(self, running: AdmittedGang) -> None:
        """An admission can undo the grounds of a hold, which its owner must then weigh again."""
        accounts = self._state.config.accounts.queues
        for claim in self.claims.values():
            if claim.sure_victims.covers(self._state, running.gang, running.queue):
                continue
            on_its_nodes = any(column in running.load for column in claim.columns)
            if on_its_nodes:
                claim.awaited.add(running)
            overrides = on_its_nodes and queue_order(running.gang) < claim.queue_order
            owner, other = accounts.get(claim.queue), accounts.get(running.queue)
            if owner and other and owner.branches(other) and not owner.covers(claim.option.usage):
                overrides = (
                    overrides or owner is not other or queue_order(running.gang) < claim.queue_order
                )
            if overrides:
                claim.cluster_generation = -1
            if overrides or on_its_nodes:
                self._state.changed(may_unblock=True)

    def drop(self, key: str) -> None:
        self.restored.pop(key, None)
        if self.claims.pop(key, None):
            self._state.changed(may_unblock=True)

    def consider(self, attempt: SchedulingAttempt) -> bool:
        """Make, keep or move the hold of a gang that cannot start. Returns whether it has one."""
        key, state = attempt.gang.key, self._state
        old = self.claims.get(key)
        if old and old.pause and attempt.now < old.pause.until:
            return True
        sound = old is not None and not self._in_doubt(old, attempt)
        # On a busy cluster, a better place is looked for only after a share of its gangs has ended.
        patience = max(0, _REVIEW_SHARE * (len(state.running) - MANY_GANGS))
        if old and sound and old.freed <= patience:
            return True
        columns = old.columns if old else []
        if restored := self.restored.pop(key, None):
            known = state.ledger.columns
            columns = [known[name] for name in restored.nodes if name in known]
        # It may be let onto nodes that are held for others, but may not hold them too.
        ahead = (
            claim for claim in self.claims.values() if claim.queue_order < queue_order(attempt.gang)
        )
        node_set = attempt.node_set.without([column for claim in ahead for column in claim.columns])
        # A hold that stands is kept, or what has drained for it would be wasted.
        timed_only = not (restored or (old and not old.pause)) and needs_time_limits(attempt)
        if timed_only and not drains_in_time(state, attempt, node_set):
            self.drop(key)
            return False
        if old and sound:
            old.freed = 0
            if is_unbeatable(state, attempt, node_set, old):
                return True
            few = promising(state, attempt, node_set, old.option, columns)
            if few and (not columns or outlook(state, few) >= outlook(state, columns)):
                return True
        kept = drain(state, attempt, node_set.only(columns)) if columns else None
        best = drain(state, attempt, node_set, columns)
        if kept and kept.columns and (best is None or not best.wait < kept.wait):
            best = kept
        if best and timed_only and best.awaited and best.expected_start is None:
            best = None
        if best is None or (not best.awaited and self.quota_holder(attempt, best.option.usage)):
            self.drop(key)
            return False
        self._install(best)
        return True

    def pause(self, attempt: SchedulingAttempt, plan: AdmissionPlan, pause: Pause) -> None:
        """Keep the room of a plan that is put off: a newcomer would not reach a checkpoint."""
        columns, domains = footprint(attempt.node_set, plan.option, plan.placed)
        awaited, sure_victims = (
            set(plan.victims),
            SureVictims(attempt.gang.priority, None, everywhere=False),
        )
        about = attempt.gang, attempt.queue.name, plan.option
        self._install(
            ActiveHold(
                *about,
                columns,
                domains,
                awaited,
                self._state.cluster_generation,
                sure_victims,
                pause=pause,
            )
        )

    def keep(self, running: AdmittedGang, option: FlavorAssignment) -> None:
        """Keep the nodes of a gang that a fault has stopped, until it is back in line."""
        gang, nobody = running.gang, SureVictims(running.gang.priority, None, everywhere=False)
        self._install(
            ActiveHold(gang, running.queue, option, sorted(running.load), (), set(), -1, nobody)
        )

    def pause_of(self, key: str) -> Pause | None:
        return self.claims[key].pause if key in self.claims else None

    def _install(self, best: ActiveHold) -> None:
        key, state = best.gang.key, self._state
        old = self.claims.get(key)
        for other in list(self.claims.values()):
            contested = (
                not set(other.columns).isdisjoint(best.columns)
                and other.queue_order > best.queue_order
            )
            if other is not old and (other.queue == best.queue or contested):
                self.drop(other.gang.key)
        self.claims[key] = best
        if old is None or (old.columns, old.awaited) != (best.columns, best.awaited):
            state.changed(may_unblock=old is not None)

    def _in_doubt(self, claim: ActiveHold, attempt: SchedulingAttempt) -> bool:
        """Whether something has changed that may have made the hold wrong."""
        if (
            claim.cluster_generation != self._state.cluster_generation
            or claim.gang is not attempt.gang
            or claim.pause
        ):
            return True
        if claim.option not in attempt.options:
            return True
        if not claim.columns and attempt.account.covers(claim.option.usage):
            return True
        if not claim.awaited:
            return not gang_fits(
                attempt.node_set.seen(View.AFTER_TERMINATION), claim.option.demands
            ) or (not attempt.account.covers(claim.option.usage))
        return False

    def hold(self, key: str) -> Hold | None:
        claim = self.claims.get(key)
        if claim is None:
            return self.restored.get(key)
        nodes = (self._state.ledger.nodes[column] for column in claim.columns)
        names = tuple(sorted(node.name for node in nodes if node))
        return Hold(key, names, claim.domains, claim.expected_start)
