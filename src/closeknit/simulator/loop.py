"""The event loop. It plays the jobs and the clock; every decision is the scheduler's."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from math import inf
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from closeknit.model import Admission, Admit, Decision, DropHold, Evict, Gang, Hold, Refusal
from closeknit.model.bandwidth import Estimate
from closeknit.simulator.jobs import Ending, Habits, Job, Spell, Unplaced

_TOLERANCE = 1e-6
"""Seconds. A checkpoint that falls at the very moment of an eviction counts."""

Entry: TypeAlias = tuple[float, str, Job, Spell | Hold | Unplaced | None]
"""The time, the event's name, its job, and what else there is to say."""


class Scheduler(Protocol):
    """The part of the engine's interface that a replay needs."""

    def put_gang(self, gang: Gang, admission: Admission | None = None) -> None: ...
    def remove_gang(self, key: str) -> None: ...
    def decide(self, now: float) -> list[Decision]: ...
    def next_wake(self) -> float | None: ...
    def waiting(self) -> list[Gang]: ...
    def refusal(self, key: str, now: float) -> Refusal: ...


class Replay:
    def __init__(
        self,
        scheduler: Scheduler,
        habits: Habits,
        screen: Callable[[Gang], Refusal | None],
        price: Callable[[Admission], Estimate | None],
    ) -> None:
        """`screen` says why a gang could not start even on the idle cluster."""
        self.scheduler = scheduler
        self.log: list[Entry] = []
        self.spells: list[Spell] = []
        self.unplaced: list[Unplaced] = []
        self.running: dict[str, Spell] = {}
        self.holds: dict[str, Hold] = {}
        self.settled = 0
        """How many jobs have left for good."""
        self._habits, self._screen, self._price = habits, screen, price
        self._present: dict[str, Job] = {}
        self._saved: dict[str, float] = {}
        """The progress of each job that has been evicted."""
        self._ends: list[tuple[float, int, Ending]] = []

    def play(self, jobs: Sequence[Job], before: Callable[[float], None]) -> None:
        """`jobs` are in order of submission. `before` is told each time that is about to come."""
        arrivals = iter(jobs)
        coming, now = next(arrivals, None), -inf
        while (then := self._next_time(coming, now)) < inf:
            before(now := then)
            self._end_spells(now)
            while coming and coming.submit <= now:
                self._submit(coming, now)
                coming = next(arrivals, None)
            self._decide(now)
        for gang in self.scheduler.waiting():
            self._give_up(self._present[gang.key], self.scheduler.refusal(gang.key, now), now)

    def _next_time(self, coming: Job | None, now: float) -> float:
        ends = self._ends
        while ends and self.spells[ends[0][1]].ending:
            heappop(ends)
        wake = self.scheduler.next_wake() if self._present else None
        return min(
            coming.submit if coming else inf,
            ends[0][0] if ends else inf,
            wake if wake is not None and wake > now else inf,
        )

    def _submit(self, job: Job, now: float) -> None:
        self.log.append((now, "submit", job, None))
        if refusal := self._screen(job.gang):
            self._give_up(job, refusal, now)
        else:
            self._present[job.gang.key] = job
            self.scheduler.put_gang(self._declared(job))

    def _declared(self, job: Job) -> Gang:
        return replace(job.gang, checkpoint_interval=self._interval(job))

    def _interval(self, job: Job) -> float | None:
        return job.gang.checkpoint_interval or self._habits.checkpoint_every

    def _give_up(self, job: Job, refusal: Refusal, now: float) -> None:
        self.unplaced.append(Unplaced(job, refusal.reason, refusal.message()))
        self.log.append((now, "refuse", job, self.unplaced[-1]))
        self.settled += 1

    def _decide(self, now: float) -> None:
        while True:
            started: list[Spell] = []
            evicted: list[Job] = []
            for decision in self.scheduler.decide(now):
                if isinstance(decision, Admit):
                    evicted += (self._evict(victim, now) for victim in decision.victims)
                    started.append(self._start(decision, now))
                elif isinstance(decision, Evict):
                    evicted.append(self._evict(decision, now))
                else:
                    self._note_hold(decision, now)
            # Only now: the scheduler has already applied the whole batch, later evictions too.
            for spell in started:
                self._report_checkpoints(spell)
            for job in evicted:
                self.scheduler.put_gang(self._declared(job))
            if not evicted:
                return

    def _note_hold(self, decision: Hold | DropHold, now: float) -> None:
        key = decision.gang
        before = self.holds.pop(key, None)
        if isinstance(decision, Hold):
            self.holds[key] = decision
            if before is None or before.nodes != decision.nodes:
                self.log.append((now, "hold", self._present[key], decision))
        elif before:
            self.log.append((now, "unhold", self._present[key], None))

    def _start(self, admit: Admit, now: float) -> Spell:
        key = admit.gang.key
        job, done = self._present[key], self._saved.get(key)
        working_from = now if done is None else now + self._habits.restart_cost
        admission, estimate = admit.admission, self._price(admit.admission)
        stretch, gpus = job.stretch(estimate), job.gang.gpus
        spell = Spell(job, admission, gpus, now, working_from, estimate, stretch, done or 0.0)
        end, ending = working_from + (job.duration - spell.done_before) * stretch, Ending.FINISHED
        if job.gang.time_limit is not None and now + job.gang.time_limit < end - _TOLERANCE:
            end, ending = now + job.gang.time_limit, Ending.TIMED_OUT
        heappush(self._ends, (end, len(self.spells), ending))
        self.spells.append(spell)
        self.running[key] = spell
        self.holds.pop(key, None)
        self.log.append((now, "start", job, spell))
        return spell

    def _report_checkpoints(self, spell: Spell) -> None:
        """As a job would through its annotations, where they differ from what it declared."""
        if spell.ending is None and (spell.working_from > spell.start or spell.stretch != 1):
            interval = self._interval(spell.job)
            gang = replace(
                spell.job.gang,
                checkpoint_interval=interval and interval * spell.stretch,
                last_checkpoint=spell.working_from,
            )
            self.scheduler.put_gang(gang, spell.admission)

    def _evict(self, eviction: Evict, now: float) -> Job:
        spell = self.running[eviction.gang.key]
        spell.cause = eviction.cause.value
        self._close(spell, Ending.EVICTED, now)
        self._saved[eviction.gang.key] = spell.done_before + spell.kept
        return spell.job

    def _end_spells(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            _, index, ending = heappop(self._ends)
            spell = self.spells[index]
            if spell.ending is None:
                self._close(spell, ending, now)
                key = spell.job.gang.key
                self.scheduler.remove_gang(key)
                del self._present[key]
                self._saved.pop(key, None)
                self.settled += 1

    def _close(self, spell: Spell, ending: Ending, now: float) -> None:
        job = spell.job
        spell.end, spell.ending = now, ending
        if ending is Ending.FINISHED:
            spell.kept = job.duration - spell.done_before
        elif interval := self._interval(job):
            progress = max(0.0, now - spell.working_from) / spell.stretch
            spell.kept = (progress + _TOLERANCE) // interval * interval
        del self.running[job.gang.key]
        self.log.append((now, "evict" if ending is Ending.EVICTED else "finish", job, spell))
