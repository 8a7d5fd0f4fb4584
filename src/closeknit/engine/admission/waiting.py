"""A waiting gang's turn: its plan if it can start, and else its hold and its next try."""

from functools import partial
from math import inf

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.admission.partial import enlarged
from closeknit.engine.admission.phases import awaited_checks, is_provisioned
from closeknit.engine.preemption.checkpoint_delay import best_moment
from closeknit.engine.preemption.defragmentation import HOUR
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt, place_in_line, turn
from closeknit.engine.queueing.pending import EquivalenceClass, PendingQueue
from closeknit.engine.reservations.backfill import Pause, has_idle_gpu
from closeknit.model import Gang, Refusal, Stopping, Strategy
from closeknit.model.sizes import is_partial


class Waits:
    """Decides which waiting gangs get a hold, and when each is worth trying again."""

    def __init__(self, evaluator: AdmissionEvaluator, pending: PendingQueue) -> None:
        self._state, self._holds = evaluator.state, evaluator.holds
        self._evaluator, self._pending = evaluator, pending

    def review(self, buckets: dict[str, list[EquivalenceClass]], now: float) -> None:
        """Drop the holds of gangs that are not queued, and rebuild those from before a restart."""
        state, holds, policy = self._state, self._holds, self._state.config.policy
        if not (holds.active or holds.restored):
            return
        owners = filter(None, map(self._state.reserved.get, (*holds.active, *holds.restored)))
        heads = {h.gang.key: h.gang for h in owners if not awaited_checks(self._state, h)}
        for name, each in buckets.items():
            strict = self._state.config.queues[name].strategy is Strategy.STRICT
            for bucket in [min(each, key=lambda b: turn(self._state, b.head))] if strict else each:
                heads[bucket.head.key] = bucket.head
        for key in [*holds.active, *holds.restored]:
            gang = self._pending.gangs.get(key)
            stopping = key in holds.active and gang and isinstance(gang.blocked, Stopping)
            if not (key in heads or stopping) or not policy.reservation.enabled:
                holds.drop(key)
        for owner in sorted(
            (heads[key] for key in holds.restored), key=partial(place_in_line, state)
        ):
            attempt = self._evaluator.attempt(owner, now)
            if isinstance(attempt, Refusal) or not self._consider(attempt):
                holds.drop(owner.key)

    def plan(self, attempt: SchedulingAttempt, *, searches: bool = True) -> AdmissionPlan | None:
        """How the gang can start now. If it cannot, its hold is brought up to date."""
        evaluator, state, key = self._evaluator, self._state, attempt.gang.key
        if searches:
            evaluator.limits.forget(key)
        plan = evaluator.plan(attempt, evicts=searches)
        if plan is None and searches and self._reserve(attempt):
            plan = evaluator.plan(attempt)
        if plan and is_partial(attempt.gang):
            plan = enlarged(evaluator, attempt, plan)
            if is_provisioned(state, key):  # The rest of its nodes are coming.
                pods = sum(each.request.shape.count for each in plan.flavors.pod_sets)
                if pods < state.reserved[key].admission.quota.pods:
                    return None
        return None if plan is None or self._delay_for_checkpoint(attempt, plan) else plan

    def may_hold(
        self, gang: Gang, queue: str, now: float, attempt: SchedulingAttempt | None = None
    ) -> bool:
        """Whether it has waited long enough for a hold, and is first in its queue to ask."""
        reservation = self._state.config.policy.reservation
        if not reservation.enabled or now < gang.queued_at + reservation.after:
            return False
        if is_provisioned(self._state, gang.key):
            return False
        holds = self._holds.active.values()
        if any(hold.queue == queue and hold.is_ahead_of(gang, queue) for hold in holds):
            return False
        if gang.gpus != 1 or gang.key in self._holds.active:
            return True
        # A one-GPU gang gets the next GPU that comes free, unless it lacks something else too.
        return attempt is not None and has_idle_gpu(self._state, attempt)

    def _delay_for_checkpoint(self, attempt: SchedulingAttempt, plan: AdmissionPlan) -> bool:
        """Hold a plan's room and carry it out later, where its victims then lose less."""
        if not plan.victims or not self.may_hold(attempt.gang, attempt.queue.name, attempt.now):
            return False
        pause = self._holds.pause_of(attempt.gang.key)
        deadline = pause.deadline if pause else attempt.now + attempt.policy.checkpoints.max_wait
        moment = best_moment(attempt, plan.victims, deadline)
        if later := moment > attempt.now:
            self._holds.pause(attempt, plan, Pause(moment, deadline))
        return later

    def _reserve(self, attempt: SchedulingAttempt) -> bool:
        """Make or update the gang's hold. Returns whether it now covers `evictable` gangs."""
        holds, gang = self._holds, attempt.gang
        if not self.may_hold(gang, attempt.queue.name, attempt.now, attempt):
            holds.drop(gang.key)
            return False
        before = holds.active.get(gang.key)
        if not self._consider(attempt) or (hold := holds.active[gang.key]) is before:
            return False
        return any(admitted.gang.evictable for admitted in hold.awaited)

    def _consider(self, attempt: SchedulingAttempt) -> bool:
        return self._evaluator.limits.run(attempt, partial(self._holds.consider, attempt))

    def retry_at(self, attempt: SchedulingAttempt) -> float:
        """When time alone could next let a refused gang start, or give it a hold."""
        policy, since = attempt.policy, attempt.gang.queued_at
        times = [attempt.insists_until or inf, self._state.cooldowns.earliest_end(attempt.gang.key)]
        if pause := self._holds.pause_of(attempt.gang.key):
            times.append(pause.until)
        if policy.reservation.enabled:
            times.append(since + policy.reservation.after)
        if attempt.defragments:
            rules = policy.defragmentation
            times.append(since + rules.after)
            if rules.min_runtime:
                times += (g.at + rules.min_runtime for g in self._state.admitted.values())
            if (rules.max_evictions_per_hour, rules.max_lost_gpu_hours_per_hour) != (None, None):
                times += (at + HOUR for at, _ in self._state.evictions)
        return min((time for time in times if time > attempt.now), default=inf)
