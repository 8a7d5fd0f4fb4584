"""Room and quota kept for gangs that have waited long, and who may still use it meanwhile.

A hold is a whole placement, made only where draining admitted gangs would give one. It binds only
gangs behind its owner in the queue, and the gang further ahead wins a contested node.
"""

from collections.abc import Collection

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt, place_in_line
from closeknit.engine.reservations.backfill import (
    ActiveHold,
    Pause,
    drain,
    drains_in_time,
    footprint,
    needs_time_limits,
    promising,
)
from closeknit.engine.reservations.shortcuts import is_unbeatable, renewed
from closeknit.engine.reservations.shortlist import MANY_GANGS, outlook
from closeknit.model import Gang, Hold
from closeknit.model.values import Amounts

_REVIEW_SHARE = 0.05


class Holds:
    """The active holds. A ClusterQueue has one at most, so the rest of the cluster stays full."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.active: dict[str, ActiveHold] = {}
        """By the key of the owner."""
        self.restored: dict[str, Hold] = {}
        """Holds from before a restart, until their owners are next evaluated."""

    def columns(self, except_for: str | None = None) -> list[int]:
        holds = (hold for key, hold in self.active.items() if key != except_for)
        return [column for hold in holds for column in hold.columns]

    def held_for(self, key: str) -> Collection[int] | None:
        hold = self.active.get(key)
        return set(hold.columns) if hold else None

    def against(self, gang: Gang, queue: str, now: float) -> list[ActiveHold]:
        """Those that exclude a gang of that ClusterQueue, in the order of their owners."""
        state, found = self._state, []
        place = place_in_line(state, gang) if self.active else ()
        for hold in self.active.values():
            theirs = place_in_line(state, hold.gang)
            ahead = hold.is_ahead_of(gang, queue) if hold.queue == queue else theirs < place
            if ahead and not hold.lets_in(gang, queue, now):
                found.append((theirs, hold))
        return [hold for _, hold in sorted(found)]

    def quota_holder(self, attempt: SchedulingAttempt, usage: Amounts) -> ActiveHold | None:
        """A gang ahead whose quota this would take."""
        accounts, name = self._state.config.accounts.queues, attempt.queue.name
        if not self.active:
            return None
        borrows = attempt.account.would_borrow(usage)
        for hold in self.active.values():
            if not (borrows or hold.queue == name):
                continue
            theirs, needed = accounts.get(hold.queue), hold.flavors.usage
            if theirs is None or needed.keys().isdisjoint(usage):
                continue
            if theirs is not attempt.account and not (borrows and theirs.branches(attempt.account)):
                continue
            if theirs.covers_both(needed, usage):
                continue
            if not hold.excludes(attempt.gang, name, attempt.now, for_quota=True):
                continue
            with attempt.account.charged(usage):
                if not (theirs.covers(needed) or self._frees_enough(hold)):
                    return hold
        return None

    def _frees_enough(self, hold: ActiveHold) -> bool:
        """Whether its owner will have its quota once the gangs that it awaits have ended."""
        accounts = self._state.config.accounts
        awaited = [admitted for admitted in hold.awaited if not admitted.gone]
        accounts.charge(awaited, -1)
        enough = accounts.queues[hold.queue].covers(hold.flavors.usage)
        accounts.charge(awaited, 1)
        return enough

    def on_released(self, admitted: AdmittedGang) -> None:
        for hold in self.active.values():
            if admitted in hold.awaited:
                hold.awaited.remove(admitted)
            elif not hold.ignores(admitted.gang, admitted.queue):
                hold.freed += 1

    def on_admitted(self, admitted: AdmittedGang) -> None:
        """Note an admission. One that takes a hold's nodes or quota has the hold made again."""
        accounts = self._state.config.accounts.queues
        for hold in self.active.values():
            if hold.ignores(admitted.gang, admitted.queue):
                continue
            on_its_nodes = any(column in admitted.load for column in hold.columns)
            if on_its_nodes:
                hold.awaited.add(admitted)
            ahead = not hold.is_ahead_of(admitted.gang, admitted.queue)
            overrides = on_its_nodes and ahead
            owner, other = accounts.get(hold.queue), accounts.get(admitted.queue)
            if owner and other and owner.branches(other) and not owner.covers(hold.flavors.usage):
                overrides = ahead or owner is not other
            if overrides:
                hold.generation = -1
            if overrides or on_its_nodes:
                self._state.changed(may_unblock=True)

    def drop(self, key: str) -> None:
        self.restored.pop(key, None)
        if self.active.pop(key, None):
            self._state.changed(may_unblock=True)

    def consider(self, attempt: SchedulingAttempt) -> bool:
        """Make, keep or move the hold of a gang that cannot start. Returns whether it has one."""
        key, state = attempt.gang.key, self._state
        old = self.active.get(key)
        if self.paused_until(attempt):
            return True
        sound = old and not self._in_doubt(old, attempt)
        # On a busy cluster, a better place is looked for only after a share of its gangs has ended.
        patience = max(0, _REVIEW_SHARE * (len(state.admitted) - MANY_GANGS))
        if old and sound and old.freed <= patience:
            return True
        columns = old.columns if old else []
        if restored := self.restored.pop(key, None):
            known = state.ledger.columns
            columns = [known[name] for name in restored.nodes if name in known]
        # It may be let onto nodes that are held for others, but may not hold them too.
        ahead = (h for h in self.active.values() if h.is_ahead_of(attempt.gang, attempt.queue.name))
        node_set = attempt.node_set.without([column for hold in ahead for column in hold.columns])
        # A hold that stands is kept, or what has drained for it would be wasted.
        timed_only = not (restored or (old and not old.pause)) and needs_time_limits(attempt)
        if timed_only and not drains_in_time(state, attempt, node_set):
            self.drop(key)
            return False
        if old and sound:
            old.freed = 0
            # A hold spends most of its life on its last gang.
            if len(old.awaited) == 1 and is_unbeatable(state, attempt, node_set, old):
                return True
            few = promising(state, attempt, node_set, old.flavors, columns)
            if few and (not columns or outlook(state, few) >= outlook(state, columns)):
                return True
        kept = renewed(state, attempt, node_set, old) if old and sound and not restored else None
        if columns and not kept:
            kept = drain(state, attempt, node_set.only(columns))
        # Pods come and go all the time there, and seldom open up a better place.
        stands = old and not (sound or old.pause) and old.generation >= 0 and old.freed < patience
        if old and stands and kept and kept.columns and kept.wait <= old.wait:
            best: ActiveHold | None = kept
            kept.freed = old.freed
        elif kept and kept.columns and is_unbeatable(state, attempt, node_set, kept):
            best = kept
        else:
            best = drain(state, attempt, node_set, columns)
        if kept and kept.columns and (best is None or not best.wait < kept.wait):
            best = kept
        if best is None and old and sound and state.ledger.work.gives_up():
            return True  # The search ran out of work, which says nothing against the hold.
        if best and timed_only and best.awaited and best.expected_start is None:
            best = None
        if best is None or (not best.awaited and self.quota_holder(attempt, best.flavors.usage)):
            self.drop(key)
            return False
        self._install(best)
        return True

    def pause(self, attempt: SchedulingAttempt, plan: AdmissionPlan, pause: Pause) -> None:
        """Keep the room of a plan that is put off: a newcomer would not reach a checkpoint."""
        hold = ActiveHold(self._state, attempt, plan.flavors)
        hold.columns, hold.domains = footprint(attempt.node_set, plan.flavors, plan.placed)
        hold.awaited = {self._state.admitted[victim.gang.key] for victim in plan.victims}
        hold.pause, hold.strict = pause, True
        self._install(hold)

    def keep(self, attempt: SchedulingAttempt, stopped: AdmittedGang) -> None:
        """Hold the nodes of a gang that a fault has stopped, until it is queued again."""
        flavors = min(attempt.options, key=lambda each: each.usage != stopped.usage)
        hold = ActiveHold(self._state, attempt, flavors)
        hold.columns, hold.generation, hold.strict = sorted(stopped.load), -1, True
        self._install(hold)

    def pause_of(self, key: str) -> Pause | None:
        return self.active[key].pause if key in self.active else None

    def paused_until(self, attempt: SchedulingAttempt) -> float | None:
        """The end of the gang's wait for its victims' checkpoints, if it is in one."""
        pause = self.pause_of(attempt.gang.key)
        return pause.until if pause and attempt.now < pause.until else None

    def _install(self, best: ActiveHold) -> None:
        key, state = best.gang.key, self._state
        old = self.active.get(key)
        for other in list(self.active.values()):
            behind = other.queue_order > best.queue_order
            contested = behind and not set(other.columns).isdisjoint(best.columns)
            if other is not old and (other.queue == best.queue or contested):
                self.drop(other.gang.key)
        self.active[key] = best
        if old is None or (old.columns, old.awaited) != (best.columns, best.awaited):
            state.changed(may_unblock=old is not None)

    def _in_doubt(self, hold: ActiveHold, attempt: SchedulingAttempt) -> bool:
        """Whether something has changed that may have made the hold wrong."""
        flavors, stale = hold.flavors, hold.generation != self._state.cluster_generation
        if stale or hold.gang is not attempt.gang or hold.pause or flavors not in attempt.options:
            return True
        has_quota = attempt.account.covers(flavors.usage)
        if has_quota and not hold.columns:
            return True
        soon = attempt.node_set.seen(View.AFTER_TERMINATION)
        return not (hold.awaited or (has_quota and gang_fits(soon, flavors.requests)))

    def hold(self, key: str) -> Hold | None:
        hold = self.active.get(key)
        if hold is None:
            return self.restored.get(key)
        return Hold(key, hold.node_names(), hold.domains, hold.expected_start)
