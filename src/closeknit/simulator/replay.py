"""The simulator's event loop. It plays the jobs, nodes and clock, and the scheduler decides."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush
from math import inf
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from closeknit.model import (
    Admission,
    Admit,
    Decision,
    DropHold,
    Evict,
    Gang,
    Hold,
    Refusal,
    Swap,
)
from closeknit.simulator.hardware import SimulatedHardware
from closeknit.simulator.jobs import Change, Ending, Job, JobBehavior, RunInterval, Unplaced

_TOLERANCE = 1e-6
"""Seconds. A checkpoint that falls at the very moment of an eviction counts."""

Entry: TypeAlias = tuple[float, str, Job | None, RunInterval | Hold | Unplaced | Change | None]
"""The time, the event's name, its job, and what else there is to say."""


class Scheduler(Protocol):
    """The part of the engine's interface that a replay needs."""

    def put_gang(self, gang: Gang, admission: Admission | None = None) -> None: ...
    def remove_gang(self, key: str) -> None: ...
    def decide(self, now: float) -> list[Decision]: ...
    def next_wake(self) -> float | None: ...
    def waiting(self) -> list[Gang]: ...
    def refusal(self, key: str, now: float) -> Refusal: ...
    def spares(self) -> Collection[str]: ...


class Replay:
    """Plays a trace against one scheduler, and records what happens to each job."""

    def __init__(
        self, scheduler: Scheduler, hardware: SimulatedHardware, behavior: JobBehavior
    ) -> None:
        self.scheduler = scheduler
        self.log: list[Entry] = []
        self.intervals: list[RunInterval] = []
        self.unplaced: list[Unplaced] = []
        self.running: dict[str, RunInterval] = {}
        self.holds: dict[str, Hold] = {}
        self.down: Counter[str] = Counter()
        """How many faults each failed node has."""
        self.settled = 0
        """How many jobs have left for good."""
        self._hardware, self._behavior = hardware, behavior
        self._present: dict[str, Job] = {}
        self._saved: dict[str, float] = {}
        """The progress of each job that has been stopped."""
        self._served: dict[str, float] = {}
        """The attained service of each job that has been evicted."""
        self._ends: list[tuple[float, int, Ending]] = []
        self._unreported: list[RunInterval] = []

    def play(
        self, jobs: Sequence[Job], faults: Sequence[Change], before: Callable[[float], None]
    ) -> None:
        """Play jobs and faults, both in time order. `before` is told each time that is to come."""
        coming, changes, now = deque(jobs), deque(faults), -inf
        while coming or self._present:
            arrival = coming[0].submit if coming else inf
            then = min(arrival, changes[0].time if changes else inf, self._next_time(now))
            if then == inf:
                break
            before(now := then)
            self._end_intervals(now)
            while changes and changes[0].time <= now:
                self._change(changes.popleft(), now)
            while coming and coming[0].submit <= now:
                self._submit(coming.popleft(), now)
            self._decide(now)
        for gang in self.scheduler.waiting():
            self._give_up(self._present[gang.key], self.scheduler.refusal(gang.key, now), now)

    def _next_time(self, now: float) -> float:
        ends = self._ends
        while ends and self.intervals[ends[0][1]].ending:
            heappop(ends)
        wake = self.scheduler.next_wake()
        return min(ends[0][0] if ends else inf, wake if wake is not None and wake > now else inf)

    def _submit(self, job: Job, now: float) -> None:
        self.log.append((now, "submit", job, None))
        if refusal := self._hardware.screen(job.gang):
            self._give_up(job, refusal, now)
        else:
            self._present[job.gang.key] = job
            self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        period, served = self._checkpoint_period(job), self._served.get(job.gang.key, 0.0)
        self.scheduler.put_gang(replace(job.gang, checkpoint_interval=period, served=served))

    def _checkpoint_period(self, job: Job) -> float | None:
        return job.gang.checkpoint_interval or self._behavior.checkpoint_every

    def _give_up(self, job: Job, refusal: Refusal, now: float) -> None:
        self.unplaced.append(Unplaced(job, refusal.reason, refusal.message()))
        self.log.append((now, "refuse", job, self.unplaced[-1]))
        self.settled += 1

    def _change(self, change: Change, now: float) -> None:
        """A job stops the moment that a node of its fails, whatever the scheduler makes of it."""
        node, failing = change.node, change.step > 0
        self.down[node] += change.step
        if self.down[node] > failing:
            return
        if not failing:
            del self.down[node]
        self.log.append((now, "fault" if failing else "repair", None, change))
        self._hardware.report(node, faulty=failing)
        for interval in [each for each in self.running.values() if node in each.nodes]:
            if failing and not interval.stalled:
                self._close(interval, Ending.FAULTED, now, "stall")
                self._open(interval.job, interval.admission, now)
            elif self.down.keys().isdisjoint(interval.nodes):
                self._close(interval, Ending.MENDED, now)
                self._open(interval.job, interval.admission, now, "resume")

    def _decide(self, now: float) -> None:
        while True:
            evicted = [job for each in self.scheduler.decide(now) for job in self._apply(each, now)]
            # Only now: the scheduler has already applied the whole batch, later evictions too.
            while self._unreported:
                self._report_checkpoints(self._unreported.pop())
            for job in evicted:
                self._enqueue(job)
            if not evicted:
                return

    def _apply(self, decision: Decision, now: float) -> list[Job]:
        """Carry out a decision. Returns the jobs that it evicts."""
        if isinstance(decision, Admit | Swap):
            evicted = [self._evict(victim, now) for victim in decision.victims]
            key, event = decision.gang.key, "start"
            if isinstance(decision, Swap):
                self._close(self.running[key], Ending.SWAPPED, now)
                event = "swap"
            self.holds.pop(key, None)
            self._open(self._present[key], decision.admission, now, event)
            return evicted
        if isinstance(decision, Evict):
            return [self._evict(decision, now)]
        if isinstance(decision, Hold | DropHold):
            self._note_hold(decision, now)
        return []

    def _note_hold(self, decision: Hold | DropHold, now: float) -> None:
        key = decision.gang
        before = self.holds.pop(key, None)
        if isinstance(decision, Hold):
            self.holds[key] = decision
            if before is None or before.nodes != decision.nodes:
                self.log.append((now, "hold", self._present[key], decision))
        elif before:
            self.log.append((now, "unhold", self._present[key], None))

    def _open(self, job: Job, admission: Admission, now: float, event: str = "") -> None:
        gang, done = job.gang, self._saved.get(job.gang.key)
        estimate = self._hardware.estimate(admission)
        interval = RunInterval(job, admission, gang.gpus, now, now, estimate, job.stretch(estimate))
        if done is not None:
            interval.done_before, interval.working_from = done, now + self._behavior.restart_cost
        if self.down and not self.down.keys().isdisjoint(interval.nodes):
            interval.working_from = inf
        elif interval.working_from > admission.quota.at or interval.stretch != 1:
            self._unreported.append(interval)
        end = interval.working_from + (job.duration - interval.done_before) * interval.stretch
        ending = Ending.FINISHED
        if gang.time_limit is not None and admission.quota.at + gang.time_limit < end - _TOLERANCE:
            end, ending = admission.quota.at + gang.time_limit, Ending.TIMED_OUT
        heappush(self._ends, (end, len(self.intervals), ending))
        self.intervals.append(interval)
        self.running[gang.key] = interval
        if event:
            self.log.append((now, event, job, interval))

    def _report_checkpoints(self, interval: RunInterval) -> None:
        """Report a job's real checkpoint times, as it would through its annotations."""
        if interval.ending is None:
            period = self._checkpoint_period(interval.job)
            gang = replace(
                interval.job.gang,
                checkpoint_interval=period and period * interval.stretch,
                last_checkpoint=interval.working_from,
                served=self._served.get(interval.job.gang.key, 0.0),
            )
            self.scheduler.put_gang(gang, interval.admission)

    def _evict(self, eviction: Evict, now: float) -> Job:
        interval = self.running[eviction.gang.key]
        interval.cause = eviction.cause.value
        self._served[eviction.gang.key] = eviction.gang.served
        self._close(interval, Ending.EVICTED, now, "evict")
        return interval.job

    def _end_intervals(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            _, index, ending = heappop(self._ends)
            interval = self.intervals[index]
            if interval.ending is None:
                self._close(interval, ending, now, "finish")
                key = interval.job.gang.key
                self.scheduler.remove_gang(key)
                del self._present[key], self._saved[key]
                self.settled += 1

    def _close(self, interval: RunInterval, ending: Ending, now: float, event: str = "") -> None:
        job = interval.job
        interval.end, interval.ending = now, ending
        if ending is Ending.FINISHED:
            interval.kept = job.duration - interval.done_before
        elif period := self._checkpoint_period(job):
            progress = max(0.0, now - interval.working_from) / interval.stretch
            checkpoints = (progress + _TOLERANCE) // period
            interval.kept = min(checkpoints * period, job.duration - interval.done_before)
        self._saved[job.gang.key] = interval.done_before + interval.kept
        del self.running[job.gang.key]
        if event:
            self.log.append((now, event, job, interval))
