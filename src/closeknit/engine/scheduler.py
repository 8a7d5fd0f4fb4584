"""The decision loop: give each queue's gangs their turn until nothing more can start."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.release_check import release_blockers
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.checkpoint_delay import best_moment
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.preemption.eligibility import HOUR, may_evict_anyone
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.queueing.order import QueueCursor, first, lots_by_queue
from closeknit.engine.queueing.pending import EquivalenceClass, PendingQueue
from closeknit.engine.recovery.stalls import FailureRecovery
from closeknit.engine.reservations.backfill import Pause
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
    StopPolicy,
    Strategy,
)

_SAFETY_NET = 600.0
"""Everything is weighed again this often, in case a wake-up was missed."""

_GROUNDS = {
    Cause.IN_QUEUE: "which comes first in the same ClusterQueue",
    Cause.RECLAIM: "whose ClusterQueue reclaims quota that it had lent",
    Cause.RECLAIM_WHILE_BORROWING: "which has a higher priority in the cohort",
    Cause.FAIR_SHARING: "whose ClusterQueue has a lower share of the cohort",
    Cause.DEFRAGMENTATION: "which has a higher priority and needs these nodes together",
    Cause.SPARE: "which needs the spare node after a failure",
    Cause.BACKFILL: "for which the room was held",
}


def _standing(gang: Gang) -> tuple[int, bool]:
    return gang.priority, gang.evictable


class Scheduler:
    def __init__(self, state: State) -> None:
        self.state = state
        self.evaluator = AdmissionEvaluator(state)
        self.holds = self.evaluator.holds
        self.line = PendingQueue()
        self._recovery = FailureRecovery(
            self.evaluator, lambda gang, new: self.put(gang.key, gang, new), self._evict
        )
        self._announced: dict[str, Hold] = {}
        self._quiet_at = -1
        """The state's version when nothing was left to decide."""
        self._policed_in = -1
        self._next_sweep = -inf
        self._next_window: float | None = None
        self._wake: float | None = None

    def put(self, key: str, gang: Gang | None, admission: Admission | None) -> None:
        state, holds = self.state, self.holds
        old = state.running.get(key)
        if old and gang and admission == old.admission and _standing(gang) == _standing(old.gang):
            # Only its notes changed, such as its last checkpoint.
            may_unblock = replace(gang, last_checkpoint=None) != replace(
                old.gang, last_checkpoint=None
            )
            old.gang = state.gangs[key] = gang
            state.changed(may_unblock=may_unblock)
            return
        left_line = self.line.remove(key)
        state.set_gang(key, gang, admission)
        if old:
            holds.released(old)
        if gang and admission:
            holds.admitted(state.running[key])
        elif gang:
            self.line.add(gang)
            if any(queue_order(gang) < c.queue_order for c in holds.claims.values()):
                state.changed(may_unblock=True)
        if admission or gang is None:
            self._announced.pop(key, None)
        if admission or gang is None or (gang.blocked and not isinstance(gang.blocked, Stopping)):
            holds.drop(key)
        if left_line:
            # Those behind it may have been refused for its sake.
            state.changed(may_unblock=admission is None or self._has_strict_flavors(admission))

    def _has_strict_flavors(self, admission: Admission) -> bool:
        queue = self.state.config.queues.get(admission.quota.cluster_queue)
        return queue is not None and queue.strategy is Strategy.STRICT_PER_FLAVOR

    def report(self, gang: Gang, admission: Admission | None) -> None:
        """Take a driver's word for a gang."""
        self.put(gang.key, gang, admission)
        if admission:
            self._recovery.note(gang)

    def restore_hold(self, hold: Hold) -> None:
        self.holds.restored[hold.gang] = self._announced[hold.gang] = hold
        self.state.changed(may_unblock=True)

    def next_wake(self) -> float | None:
        return self._wake

    def decide(self, now: float, limit: int | None) -> list[Decision]:
        state = self.state
        state.examine(now)
        window_due = self._next_window is not None and now >= self._next_window
        # Even a change for the worse helps those behind a hold, if it ends the hold.
        doubtful = self._policed_in != state.cluster_generation and self.holds.claims
        if window_due or doubtful or now >= self._next_sweep:
            self._next_sweep = now + _SAFETY_NET
            state.changed(may_unblock=True)
        if self.line.end_backoffs(now):
            state.changed(may_unblock=False)
        if self._quiet_at == state.version and (self._wake is None or now < self._wake):
            return []
        decisions: list[Decision] = []
        if window_due or self._policed_in != state.cluster_generation:
            self._policed_in = state.cluster_generation
            decisions += self._forced_evictions(now)
        decisions += self._recovery.rounds(now)
        for admitted, admit in enumerate(self._admissions(now), 1):
            decisions.append(admit)
            if admitted == limit:
                break
        else:
            self._quiet_at = state.version
        self._next_window = self.evaluator.windows.next_change(now)
        timers = [*self.line.timers(), state.node_health.next_change, self._recovery.next_deadline]
        timers.append(self._next_window or inf)
        self._wake = min((time for time in timers if now < time < inf), default=None)
        return decisions + self._hold_changes()

    def _forced_evictions(self, now: float) -> list[Evict]:
        """Evictions that no waiting gang asked for."""
        state, config = self.state, self.state.config
        due: dict[AdmittedGang, tuple[Cause, str]] = {}
        for window, running in self.evaluator.windows.due_out(now):
            due[running] = Cause.MAINTENANCE, f"Evicted for maintenance window {window.name}."
        drain = StopPolicy.HOLD_AND_DRAIN
        queues = {name for name, queue in config.queues.items() if queue.stop is drain}
        locals_ = {key for key, queue in config.local_queues.items() if queue.stop is drain}
        for running in state.running.values() if queues or locals_ else ():
            gang = running.gang
            if running.queue in queues:
                due[running] = (
                    Cause.CLUSTER_QUEUE_STOPPED,
                    f"ClusterQueue {running.queue} is stopped.",
                )
            elif (gang.namespace, gang.queue) in locals_:
                due[running] = Cause.LOCAL_QUEUE_STOPPED, f"LocalQueue {gang.queue} is stopped."
        order = sorted(due, key=lambda running: running.gang.key)
        return [self._evict(running, *due[running], now) for running in order]

    def _admissions(self, now: float) -> Iterator[Admit]:
        state, requeue_generation = self.state, None
        turns: list[QueueCursor] = []
        while True:
            if requeue_generation != state.requeue_generation:
                # Room was freed, so those that were passed over go first again.
                state.settle()
                lots = lots_by_queue(state, self.line)
                self._review_holds(lots, now)
                requeue_generation = state.requeue_generation
                turns = [QueueCursor(state, state.config.queues[q], lots[q], now) for q in lots]
            heads = [(turn, lot) for turn in turns if (lot := turn.next_lot())]
            if not heads:
                return
            turns = [turn for turn, _ in heads]
            turn, lot = first(heads, fair=state.config.policy.fair_sharing)
            if admit := self._try_admit(turn, lot, now):
                turn.advance()
                yield admit

    def _review_holds(self, lots: dict[str, list[EquivalenceClass]], now: float) -> None:
        """Drop the holds of gangs that are out of line, and rebuild those from before a restart."""
        holds, policy = self.holds, self.state.config.policy
        if not (holds.claims or holds.restored):
            return
        heads = {lot.head.key: lot.head for each in lots.values() for lot in each}
        for name, each in lots.items():
            if self.state.config.queues[name].strategy is Strategy.STRICT:
                for lot in sorted(each, key=lambda lot: lot.queue_order)[1:]:
                    del heads[lot.head.key]
        for key in [*holds.claims, *holds.restored]:
            gang = self.line.gangs.get(key)
            stopping = key in holds.claims and gang and isinstance(gang.blocked, Stopping)
            if not (key in heads or stopping) or not policy.reservation.enabled:
                holds.drop(key)
        for owner in sorted((heads[key] for key in holds.restored), key=queue_order):
            attempt = self.evaluator.attempt(owner, now)
            if isinstance(attempt, Refusal) or not holds.consider(attempt):
                holds.drop(owner.key)

    def _try_admit(self, turn: QueueCursor, lot: EquivalenceClass, now: float) -> Admit | None:
        if self._still_hopeless(turn, lot, now):
            lot.refused_in = self.state.requeue_generation
            return None
        attempt = self.evaluator.attempt(lot.head, now)
        lot.retry_at, lot.weighed_in = inf, self.state.cluster_generation
        if isinstance(attempt, Refusal):
            self.holds.drop(lot.head.key)
        else:
            if turn.closed:
                attempt.options = [o for o in attempt.options if turn.closed.isdisjoint(o.flavors)]
            plan = self.evaluator.plan(attempt)
            if plan is None and self._reserve(attempt):
                plan = self.evaluator.plan(attempt)
            if plan is not None and not self._delay_for_checkpoint(attempt, plan):
                return self._admit(attempt, plan)
            lot.retry_at = self._retry_at(attempt)
            # Pod rules select by label, in which the members of a lot may differ.
            if attempt.node_set.rules and self.line.divide(lot, self.state.pod_index.standing):
                self.state.changed(may_unblock=True)
        lot.refused_in = self.state.requeue_generation
        return None

    def _still_hopeless(self, turn: QueueCursor, lot: EquivalenceClass, now: float) -> bool:
        """The common case on a full cluster, which is told without weighing anything."""
        state, gang = self.state, lot.head
        if lot.refused_in < 0 or now >= lot.retry_at or lot.weighed_in != state.cluster_generation:
            return False
        if lot.gpus <= state.ledger.free_gpus() or self._may_hold(gang, turn.queue.name, now):
            return False
        defragments = state.config.defragments(turn.queue)
        return not may_evict_anyone(state, gang, turn.queue, defragments=defragments, holding=False)

    def _may_hold(self, gang: Gang, queue: str, now: float) -> bool:
        reservation = self.state.config.policy.reservation
        if not reservation.enabled or now < gang.queued_at + reservation.after:
            return False
        place = queue_order(gang)
        if any(
            claim.queue == queue and claim.queue_order < place
            for claim in self.holds.claims.values()
        ):
            return False
        # Nothing is smaller than one GPU, so nothing can starve a gang of that size.
        return gang.gpus != 1

    def _delay_for_checkpoint(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> bool:
        """Hold a plan's room and carry it out later, where its victims then lose less."""
        if not plan.victims or not self._may_hold(attempt.gang, attempt.queue.name, attempt.now):
            return False
        pause = self.holds.pause_of(attempt.gang.key)
        deadline = pause.deadline if pause else attempt.now + attempt.policy.checkpoints.max_wait
        moment = best_moment(attempt, plan.victims, deadline)
        if moment > attempt.now:
            self.holds.pause(attempt, plan, Pause(moment, deadline))
        return moment > attempt.now

    def _reserve(self, attempt: SchedulingAttempt) -> bool:
        """Returns whether its hold now covers gangs that agreed to be evicted."""
        holds, gang = self.holds, attempt.gang
        if not self._may_hold(gang, attempt.queue.name, attempt.now):
            holds.drop(gang.key)
            return False
        before = holds.claims.get(gang.key)
        if not holds.consider(attempt) or (claim := holds.claims[gang.key]) is before:
            return False
        return any(running.gang.evictable for running in claim.awaited)

    def _retry_at(self, attempt: SchedulingAttempt) -> float:
        policy, since = attempt.policy, attempt.gang.queued_at
        times = [
            attempt.patient_until or inf,
            self.state.cooldowns.earliest_end(attempt.gang.key) or inf,
        ]
        if pause := self.holds.pause_of(attempt.gang.key):
            times.append(pause.until)
        if policy.reservation.enabled:
            times.append(since + policy.reservation.after)
        if attempt.defragments:
            rules = policy.defragmentation
            times.append(since + rules.after)
            if rules.min_runtime:
                times += (
                    r.admission.quota.at + rules.min_runtime for r in self.state.running.values()
                )
            if (rules.max_evictions_per_hour, rules.max_lost_gpu_hours_per_hour) != (None, None):
                times += (at + HOUR for at, _ in self.state.evictions)
        return min((time for time in times if time > attempt.now), default=inf)

    def _admit(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> Admit:
        state, gang = self.state, attempt.gang
        admission = self.evaluator.admission(attempt, plan)
        victims = tuple(
            self._evict(running, cause, gang, attempt.now)
            for running, cause in plan.victims.items()
        )
        if any(queue_order(victim.gang) < queue_order(gang) for victim in victims):
            state.cooldowns.overtook(gang.key)
        for victim in victims:
            state.cooldowns.displaced(victim.gang.key, attempt.now)
        self.put(gang.key, gang, admission)
        # Its queue may now be open to reclaim, or to fair sharing.
        state.changed(
            may_unblock=any(account.borrows(plan.option.usage) for account in attempt.account.path)
        )
        state.settle()
        evict = release_blockers(state, gang.key).evict if state.ledger.verified else ()
        return Admit(gang, admission, victims, evict)

    def _evict(self, running: AdmittedGang, cause: Cause, by: Gang | str, now: float) -> Evict:
        """`by` is the gang that displaces it, or else the whole message."""
        message = by if isinstance(by, str) else f"Displaced by {by.ref}, {_GROUNDS[cause]}."
        state, gang = self.state, running.gang
        lost = lost_work(running, state.config.policy.checkpoints, now)
        if cause is Cause.DEFRAGMENTATION:
            self.record_eviction(now, lost)
        self.put(gang.key, replace(gang, blocked=Stopping()), None)
        if cause is Cause.NODE_FAILURES and self._may_hold(gang, running.queue, now):
            options = state.options(gang)
            if isinstance(options, list):
                same = (option for option in options if option.usage == running.usage)
                self.holds.keep(running, next(same, options[0]))
        return Evict(gang, cause, message, lost)

    def record_eviction(self, at: float, lost: float) -> None:
        evictions = self.state.evictions
        while evictions and evictions[0][0] <= at - HOUR:
            del evictions[0]
        evictions.append((at, lost))

    def _hold_changes(self) -> list[Decision]:
        changes: list[Decision] = []
        for key in sorted(self._announced.keys() | self.holds.claims.keys()):
            hold = self.holds.hold(key)
            if hold is None:
                del self._announced[key]
                changes.append(DropHold(key))
            elif hold != self._announced.get(key):
                self._announced[key] = hold
                changes.append(hold)
        return changes
