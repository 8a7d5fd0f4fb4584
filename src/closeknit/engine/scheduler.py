"""The scheduling loop, which tries each queue's gangs in order until no more can start."""

from collections.abc import Iterator
from functools import partial
from math import inf

from msgspec.structs import replace

from closeknit.engine.admission.deferred import DeferredSearches
from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.admission.forced_evictions import forced_evictions
from closeknit.engine.admission.growth import Growth
from closeknit.engine.admission.phases import awaited_checks
from closeknit.engine.admission.waiting import Waits
from closeknit.engine.cache.release_check import release_blockers
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.claim import outranks_anyone
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.preemption.defragmentation import HOUR
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.preemption.shrinking import Tail, shrunk
from closeknit.engine.queueing.attempt import (
    SchedulingAttempt,
    lane,
    place_in_line,
    queue_order,
)
from closeknit.engine.queueing.growing import GrowingGangs
from closeknit.engine.queueing.order import QueueCursor, buckets_by_queue, first
from closeknit.engine.queueing.pending import EquivalenceClass, PendingQueue
from closeknit.engine.queueing.reserved import ReservedGangs
from closeknit.engine.queueing.short_jobs import STEP
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.recovery.stalls import FailureRecovery
from closeknit.model import (
    Admission,
    Admit,
    Cause,
    Decision,
    DropHold,
    Evict,
    Gang,
    Hold,
    Refusal,
    Stopping,
    Strategy,
    count_gpus,
)
from closeknit.model.decisions import Resize
from closeknit.model.fairness import Users
from closeknit.model.sizes import missing_pods
from closeknit.model.text import listing, plural

_SAFETY_NET = 600.0
"""Everything is evaluated again this often, in case a wake-up was missed."""

_REASONS = {
    Cause.IN_QUEUE: "which comes first in the same ClusterQueue",
    Cause.RECLAIM: "whose ClusterQueue reclaims quota that it had lent",
    Cause.RECLAIM_WHILE_BORROWING: "which has a higher priority in the cohort",
    Cause.FAIR_SHARING: "whose ClusterQueue has a lower share of the cohort",
    Cause.DEFRAGMENTATION: "which has a higher priority and needs these nodes together",
    Cause.SPARE: "which needs the spare node after a failure",
    Cause.BOOKING_LOAN: "whose ClusterQueue has booked these nodes",
    Cause.BACKFILL: "for which the room was held",
}


def _terms(gang: Gang, admission: Admission) -> tuple[object, ...]:
    """What says when an admitted gang should end, and who may evict it before then."""
    end = None if gang.time_limit is None else admission.quota.at + gang.time_limit
    return end, gang.priority, gang.evictable, gang.do_not_evict, gang.recreated


def _charged_alike(old: AdmittedGang, gang: Gang, admission: Admission | None) -> bool:
    same_gang = gang.elastic == old.gang.elastic and gang.user == old.gang.user
    return same_gang and admission == old.admission


def _gpus_to_place(flavors: FlavorAssignment) -> int:
    return sum(each.shape.count * count_gpus(each.pod.requests) for each in flavors.requests)


class Scheduler:
    """Makes admissions, evictions and holds, and applies each to the state at once."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.evaluator = AdmissionEvaluator(state)
        self.holds = self.evaluator.holds
        self.pending = PendingQueue(partial(lane, state))
        self._reserved = ReservedGangs(state)
        self._growing = GrowingGangs(state)
        self._deferred = DeferredSearches(state, self.holds)
        self._waits = Waits(self.evaluator, self.pending)
        self._shrunk: list[Resize] = []
        """Those that the admission being made has shrunk. They are announced before it."""
        self.recovery = FailureRecovery(self.evaluator, self.put, self._evict)
        self._announced: dict[str, Hold] = {}
        self._quiet_at = -1
        """The state's version when nothing was left to decide, but for the deferred searches."""
        self._enforced_in = -1
        self._next_sweep = -inf
        self.next_window = inf
        self._next_reorder = inf
        self.next_wake: float | None = None
        self.stopped_early = False

    def put(self, key: str, gang: Gang | None, admission: Admission | None) -> None:
        state, holds = self.state, self.holds
        old = state.admitted.get(key)
        self._reserved.forget(key)
        self.evaluator.limits.forget(key)
        if gang and gang.cooldown_until:
            state.cooldowns.restore(key, gang.cooldown_until)
        terms = _terms(gang, admission) if gang and admission else None
        if old and terms and terms != _terms(old.gang, old.admission):
            # Holds and maintenance evictions were worked out from the old terms.
            state.cluster_changed(may_unblock=True)
        elif old and gang and _charged_alike(old, gang, admission):
            # Nothing that is derived from it has changed. A new checkpoint wakes nobody.
            may_unblock = replace(gang, last_checkpoint=old.gang.last_checkpoint) != old.gang
            old.gang = state.gangs[key] = gang
            blocks = gang.blocks_admission and key not in state.reserved
            (state.blocking.add if blocks else state.blocking.discard)(key)
            state.changed(may_unblock=may_unblock)
            return
        was_queued = self.pending.remove(key)
        state.set_gang(key, gang, admission)
        if old:
            holds.on_released(old)
        if gang and admission:
            holds.on_admitted(state.admitted[key])
        elif gang:
            self.pending.add(gang)
            if any(place_in_line(state, gang) < c.queue_order for c in holds.active.values()):
                state.changed(may_unblock=True)
        if gang is None or (admission and not (admission.reserved and old)):
            self._announced.pop(key, None)
        if admission or gang is None or (gang.blocked and not isinstance(gang.blocked, Stopping)):
            holds.drop(key)
        if was_queued:
            # Those behind it may have been refused for its sake.
            queue = admission and state.config.queues.get(admission.quota.cluster_queue)
            state.changed(may_unblock=not queue or queue.strategy is Strategy.STRICT_PER_FLAVOR)

    @property
    def is_searching(self) -> bool:
        """Whether searches that were put off remain to be made."""
        return bool(self._deferred) and not self.state.blocking

    def restore_hold(self, hold: Hold) -> None:
        self.holds.restored[hold.gang] = self._announced[hold.gang] = hold
        self.state.changed(may_unblock=True)

    def decide(
        self, now: float, limit: int | None, work: float = inf, *, catch_up: bool = True
    ) -> list[Decision]:
        state = self.state
        until, self.stopped_early = state.ledger.work.spent + work, False
        state.examine(now)
        self.evaluator.review_bookings(now)
        window_due = now >= self.next_window
        # Even a change for the worse helps those behind a hold, if it ends the hold.
        doubtful = self._enforced_in != state.cluster_generation and self.holds.active
        if window_due or doubtful or now >= min(self._next_sweep, self._next_reorder):
            self._next_sweep = now + _SAFETY_NET
            state.changed(may_unblock=True)
        if self._growing.cooling and self._growing.end_cooldowns(now):
            state.changed(may_unblock=True)
        if self.pending.end_backoffs(now):
            state.changed(may_unblock=False)
        quiet = self._quiet_at == state.version and (self.next_wake is None or now < self.next_wake)
        if quiet and not (catch_up and self.is_searching):
            return []
        self._quiet_at = -1
        decisions: list[Decision] = []
        if window_due or self._enforced_in != state.cluster_generation:
            self._enforced_in = state.cluster_generation
            decisions += (self._evict(*each, now) for each in forced_evictions(self.evaluator, now))
        decisions += (self._evict(*each, now) for each in self.evaluator.bookings.evictions(now))
        decisions += self.recovery.decide(now)
        for count, admit in enumerate(self._admissions(now, until, catch_up), 1):
            decisions += (*self._shrunk, admit)
            self._shrunk.clear()
            if count == limit or state.ledger.work.spent >= until:
                self.stopped_early = True
                break
        state.update_history()
        edges = (t for each in state.config.policy.maintenance for t in (each.start, each.end))
        self.next_window = min((time for time in edges if time > now), default=inf)
        timers = [self.next_window, state.node_health.next_change, self.recovery.next_deadline]
        # Gangs age at different rates, so time alone can put one ahead of a hold's owner.
        reorders = state.config.policy.favor_short_jobs and self.holds.active
        self._next_reorder = (now // STEP + 1) * STEP if reorders else inf
        timers += (self._next_reorder, *self.pending.timers())
        if state.admitted:  # Otherwise all usage fades alike, and the next sample can wait.
            timers += state.past_usage.next_sample, state.history.next_sample
        timers += (*self._reserved.timers(), *self._growing.cooling.values())
        timers.append(self.evaluator.bookings.next_change)
        self.next_wake = min((time for time in timers if now < time < inf), default=None)
        return decisions + self._hold_changes()

    def _admissions(self, now: float, until: float, catch_up: bool) -> Iterator[Admit | Resize]:
        """`until` is the reading of the work meter at which the deferred searches pause."""
        state, deferred, requeue_generation = self.state, self._deferred, None
        cursors: list[QueueCursor] = []
        swept = room_taken = False
        while not state.blocking:
            if requeue_generation != state.requeue_generation:
                # Room was freed, so those that were passed over go first again.
                state.settle()
                lines = buckets_by_queue(state, self.pending)
                self._waits.review(lines, now)
                requeue_generation = state.requeue_generation
                admit = self._place_reserved(now)
                if admit:
                    yield admit
                if requeue_generation != state.requeue_generation:
                    continue
                deferred.begin_cycle(len(self.pending.buckets))
                swept, room_taken = deferred.defers, False
                cursors = deferred.cursors(lines, now)
            elif deferred.defers and not swept:
                swept, cursors = True, deferred.cursors(lines, now)
            cursors = [cursor for cursor in cursors if cursor.seek()]
            if state.elastic and (growing := self._growing.next(cursors)):
                yield from self._grow(growing, now)
            elif cursors:
                cursor = first(cursors, fair=state.config.policy.fair_sharing)
                if admit := self._try_in_turn(cursor, now):
                    cursor.advance()
                    room_taken = True
                    yield admit
                else:
                    cursor.bucket.refused_in = state.requeue_generation
                    # Hundreds may have counted on that room, and one sweep sets them all aside.
                    swept, room_taken = swept and not room_taken, False
            elif catch_up and (admit := self._search_deferred(lines, now, until)):
                requeue_generation = None
                yield admit
            elif requeue_generation == state.requeue_generation:
                break
            elif state.ledger.work.spent >= until:
                return
        self._quiet_at = state.version

    def _try_in_turn(self, cursor: QueueCursor, now: float) -> Admit | None:
        bucket, work = cursor.bucket, self.state.ledger.work
        if self._still_refused(cursor, bucket, now):
            return None
        began, searches = work.spent, not self._deferred.defers
        limits, costly = self.evaluator.limits, self.evaluator.limits.costly
        if admit := self._try_admit(bucket, cursor.closed, now, searches=searches):
            return admit
        if searches:
            self._deferred.note_refusal(work.spent - began, costly=limits.costly > costly)
        else:
            self._deferred.add(cursor.queue.name, bucket)
        return None

    def _search_deferred(
        self, lines: dict[str, list[EquivalenceClass]], now: float, until: float
    ) -> Admit | None:
        """Go on until a gang is admitted, a hold gives way or the work is spent."""
        state, generation = self.state, self.state.requeue_generation
        for bucket, closed in self._deferred.due(lines):
            if admit := self._try_admit(bucket, closed, now):
                self._deferred.end_turn()
                return admit
            if generation != state.requeue_generation or state.ledger.work.spent >= until:
                break
        return None

    def _grow(self, admitted: AdmittedGang, now: float) -> Iterator[Resize]:
        """Add ranks to the first of its pod sets that has room for some."""
        gang, before = admitted.gang, admitted.admission
        for name in missing_pods(gang, before):
            growth = Growth(self.evaluator, admitted, name, now)
            if grown := growth.find(self.pending, preempts=gang.key not in self._growing.cooling):
                victims, after = self._make_room(grown.plan, gang, now), grown.admission
                self.put(gang.key, gang, after)
                added, total = after.quota.pods - before.quota.pods, after.quota.pods
                where = f" on {listing(sorted(set(grown.nodes)), most=4)}" if grown.nodes else ""
                text = f"Grown by {plural(added, 'pod')}{where}, to {total}."
                yield Resize(gang, after, text, victims)
                return

    def _make_room(self, plan: AdmissionPlan, gang: Gang, now: float) -> tuple[Evict, ...]:
        """Shrink and evict a plan's victims. Returns the evictions."""
        evictions = []
        for victim, cause in plan.victims.items():
            if not isinstance(victim, Tail):
                evictions.append(self._evict(victim, cause, gang, now))
                continue
            if cause is Cause.DEFRAGMENTATION:
                lost = lost_work(victim, self.state.config.policy.checkpoints, now)
                self.record_eviction(now, lost)
            key, pods = victim.gang.key, plural(victim.admission.quota.pods, "pod")
            left = shrunk(self.state.admitted[key].admission, {victim.pod_set: victim.keeps})
            self.put(key, victim.gang, left)
            self._growing.note_shrunk(key, now)
            text = f"Shrunk by {pods}, to {left.quota.pods}, for {gang.ref}, {_REASONS[cause]}."
            self._shrunk.append(Resize(victim.gang, left, text, shrunk_for=gang.key))
        return tuple(evictions)

    def _place_reserved(self, now: float) -> Admit | None:
        """Admit the first gang that has passed its checks and finds room.

        They are in no line: the head of a strict queue may be waiting for the quota that they hold.
        """
        for gang in self._reserved.due(now):
            attempt = self.evaluator.attempt(gang, now)
            if isinstance(attempt, Refusal):
                self.holds.drop(gang.key)
                self._reserved.bar(gang.key)
            elif plan := self._waits.plan(attempt):
                return self._admit(attempt, plan)
            else:
                self._reserved.crowd_out(gang.key, self._waits.retry_at(attempt))
        return None

    def _try_admit(
        self, bucket: EquivalenceClass, closed: set[str], now: float, *, searches: bool = True
    ) -> Admit | None:
        """Without `searches`, the gang is admitted only if it fits as things stand."""
        self.state.ledger.work.spend(100 + 5 * len(self.holds.active))
        attempt = self.evaluator.attempt(bucket.head, now)
        if searches:
            bucket.retry_at, bucket.evaluated_in = inf, self.state.cluster_generation
        if isinstance(attempt, Refusal):
            self.holds.drop(bucket.head.key)
        else:
            bucket.gpus = min(map(_gpus_to_place, attempt.options), default=bucket.gpus)
            if closed:
                attempt.options = [f for f in attempt.options if closed.isdisjoint(f.names)]
            if plan := self._waits.plan(attempt, searches=searches):
                return self._admit(attempt, plan)
            bucket.retry_at = self._waits.retry_at(attempt)
            # Pod rules select by label, in which the members of a bucket may differ.
            standing = self.state.pod_index.standing
            if attempt.node_set.rules and self.pending.divide(bucket, standing):
                self.state.changed(may_unblock=True)
        return None

    def _still_refused(self, cursor: QueueCursor, bucket: EquivalenceClass, now: float) -> bool:
        """Whether a refusal certainly stands. This is cheap, and usual on a full cluster."""
        state, gang, queue = self.state, bucket.head, cursor.queue
        current = bucket.refused_in >= 0 and bucket.evaluated_in == state.cluster_generation
        if not current or now >= bucket.retry_at:
            return False
        if bucket.gpus <= state.ledger.free_gpus() or self._waits.may_hold(gang, queue.name, now):
            return False
        return not outranks_anyone(state, gang, queue, state.config.defragments(queue))

    def _admit(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> Admit:
        state, gang = self.state, attempt.gang
        admission, had_quota = self.evaluator.admission(attempt, plan), gang.key in state.reserved
        victims = self._make_room(plan, gang, attempt.now)
        if any(queue_order(victim.gang) < queue_order(gang) for victim in victims):
            state.cooldowns.overtook(gang.key)
        victims = tuple(
            replace(each, cooldown_until=state.cooldowns.displaced(each.gang.key, attempt.now))
            for each in victims
        )
        self.put(gang.key, gang, admission)
        # Its queue may now be open to reclaim, or to fair sharing.
        borrows = any(account.borrows(plan.flavors.usage) for account in attempt.account.path)
        # And the entry penalty may have put a hold's owner behind those that it kept out.
        entered = not had_quota and state.past_usage.charge_entry(state.admitted[gang.key])
        # And so may its user's new standing, or the owner may now be beyond that user's limit.
        entered |= state.config.policy.users != Users()
        # And its checks may have passed already, so that it is placed in this same round.
        passed = admission.reserved and not awaited_checks(state, state.reserved[gang.key])
        state.changed(may_unblock=borrows or bool(entered and self.holds.active) or passed)
        state.settle()
        evict = release_blockers(state, gang.key).evict if state.ledger.verified else ()
        return Admit(gang, admission, victims, evict)

    def _evict(self, admitted: AdmittedGang, cause: Cause, by: Gang | str, now: float) -> Evict:
        """Evict a gang. `by` is the gang that displaces it, or else the whole message."""
        message = by if isinstance(by, str) else f"Displaced by {by.ref}, {_REASONS[cause]}."
        ran = 0.0 if admitted.admission.reserved else max(0.0, now - admitted.at)
        state = self.state
        gang = replace(admitted.gang, checks=(), served=admitted.gang.served + ran)
        lost = lost_work(admitted, state.config.policy.checkpoints, now)
        if cause is Cause.DEFRAGMENTATION:
            self.record_eviction(now, lost)
        self.put(gang.key, replace(gang, blocked=Stopping()), None)
        if cause is Cause.NODE_FAILURES and self._waits.may_hold(gang, admitted.queue, now):
            attempt = self.evaluator.attempt(gang, now)
            if not isinstance(attempt, Refusal):
                self.holds.keep(attempt, admitted)
        return Evict(gang, cause, message, lost)

    def record_eviction(self, at: float, lost: float) -> None:
        evictions = self.state.evictions
        while evictions and evictions[0][0] <= at - HOUR:
            del evictions[0]
        evictions.append((at, lost))

    def _hold_changes(self) -> list[Decision]:
        changes: list[Decision] = []
        for key in sorted(self._announced.keys() | self.holds.active.keys()):
            hold = self.holds.hold(key)
            if hold is None:
                del self._announced[key]
                changes.append(DropHold(key))
            elif hold != self._announced.get(key):
                self._announced[key] = hold
                changes.append(hold)
        return changes
