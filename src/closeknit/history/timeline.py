"""Works out a job's waits and runs from successive sightings of its Workload. It does no I/O.

A job's records follow each other without overlapping, and only the last can be open. Times come
from the Workload where it has them, so they are right even if it is seen late.
"""

from msgspec import Struct
from msgspec.structs import replace

from closeknit.history.records import CHANGED, DELETED, REQUEUED, SUSPENDED, Job, Run, Swap
from closeknit.history.sightings import Admitted, Evicted, Sighting
from closeknit.model.text import listing


class Moment(Struct, frozen=True):
    """When a change happened, for a change that does not say so itself."""

    at: float
    in_gap: bool = False
    """Whether it happened during a gap, of which `at` is the beginning."""


def after_sighting(known: Job | None, seen: Sighting, moment: Moment) -> Job:
    """The job's history, with what a new version of its Workload adds to it."""
    if known and known.ended_at is not None:
        return known
    line = _Timeline(known or replace(seen.job, swaps=()), moment)
    if seen.evicted:
        line.evict(seen.evicted, seen)
    if seen.admitted:
        line.admit(seen.admitted, seen)
    else:
        line.wait(seen)
    line.swaps += [each for each in seen.job.swaps if each not in line.swaps]
    # An elastic job is replayed as it was first admitted.
    began = known and any(run.started_at is not None for run in known.runs)
    job = replace(seen.job, pod_sets=known.pod_sets) if known and began else seen.job
    if job.ended_at is not None:
        return line.ended(job, job.outcome, job.ended_at)
    if seen.deleted_at is not None:
        return line.ended(job, DELETED, seen.deleted_at)
    return replace(job, runs=tuple(line.runs), swaps=tuple(line.swaps))


def after_deletion(known: Job, moment: Moment) -> Job:
    """The job's history, now that its Workload has gone."""
    return known if known.ended_at is not None else _Timeline(known, moment).ended(known, DELETED)


class _Timeline:
    def __init__(self, job: Job, moment: Moment) -> None:
        self.runs, self.swaps = list(job.runs), list(job.swaps)
        self._submitted_at, self._moment = job.submitted_at, moment

    @property
    def _open(self) -> Run | None:
        return self.runs[-1] if self.runs and self.runs[-1].ended_at is None else None

    @property
    def _latest(self) -> float:
        """The last time in its history. Nothing that is added may be earlier."""
        if not self.runs:
            return self._submitted_at
        last = self.runs[-1]
        return last.ended_at or last.started_at or last.queued_at

    def evict(self, eviction: Evicted, seen: Sighting) -> None:
        """End the run that an eviction stopped. A Workload shows one eviction for a long time."""
        run, readmitted = self._open, seen.admitted
        if run and run.admitted_at is not None:
            runs_on = readmitted and readmitted.at == run.admitted_at
            if eviction.at >= run.admitted_at and not runs_on:
                self._close(eviction.cause, eviction.at, eviction.message, evicted=True)
                self._lose(run.admitted_at, eviction.lost_gpu_seconds)
        elif eviction.at > self._latest:
            # It ran without being seen to, or it had only quota. Its wait cannot be told apart.
            if not self.runs:
                self.runs.append(Run(seen.queue, seen.gpus, self._latest))
            if self._open:
                self._close(eviction.cause, None, eviction.message, evicted=True, most=eviction.at)
            if not seen.suspended:
                self.runs.append(Run(seen.queue, seen.gpus, max(eviction.at, self._latest)))

    def admit(self, given: Admitted, seen: Sighting) -> None:
        run = self._open
        if run and run.admitted_at == given.at:
            self._continue(run, given, seen)
            return
        if run and run.admitted_at is not None:
            self._close(REQUEUED, None, most=given.at)
            self.runs.append(Run(given.queue, given.gpus, max(given.at, self._latest)))
        waited = self._open or self._join(seen, given.at)
        start = max(given.at, waited.queued_at)
        self.runs[-1] = _with(replace(waited, started_at=start, admitted_at=given.at), given)

    def wait(self, seen: Sighting) -> None:
        run = self._open
        if run and run.admitted_at is not None:
            ended = seen.job.ended_at or seen.deleted_at
            if ended is not None:
                return  # It gave up its admission as it ended.
            self._close(REQUEUED, None)
            run = None
        if seen.suspended:
            if run:
                self._close(SUSPENDED, None)
            elif not self.runs:
                self._close(SUSPENDED, self._join(seen, self._latest).queued_at)
        elif run is None:
            self._join(seen, self._moment.at)
        elif run.queue and seen.queue and run.queue != seen.queue:
            self._close(CHANGED, None)
            self.runs.append(Run(seen.queue, seen.gpus, self._latest))
        else:
            self.runs[-1] = replace(run, queue=run.queue or seen.queue, gpus=seen.gpus)

    def ended(self, job: Job, outcome: str, at: float | None = None) -> Job:
        if self._open:
            self._close(outcome, at)
        end = max(self._latest, self._moment.at if at is None else at)
        return replace(
            job, ended_at=end, outcome=outcome, runs=tuple(self.runs), swaps=tuple(self.swaps)
        )

    def _join(self, seen: Sighting, resumed_at: float) -> Run:
        """Begin a wait. `resumed_at` is for a suspended job that does not say when it returned."""
        since = self._latest
        if self.runs and self.runs[-1].ending in (SUSPENDED, "JobSuspended", "Deactivated"):
            if seen.resumed_at is not None and seen.resumed_at >= since:
                resumed_at = seen.resumed_at
            since = max(since, resumed_at)
        self.runs.append(Run(seen.queue, seen.gpus, since))
        return self.runs[-1]

    def _continue(self, run: Run, given: Admitted, seen: Sighting) -> None:
        """Follow a run through a swap, a change of size, or the end of its booking."""
        if given.over:
            return
        now = _with(run, given)
        old, new = ({node for s in each.shares for node in s.nodes} for each in (run, now))
        if old - new and new - old and not seen.job.swaps:  # Kueue keeps no note of a swap.
            moved = f"Moved from {listing(sorted(old - new))} to {listing(sorted(new - old))}."
            self.swaps.append(Swap(self._moment.at, moved))
        same = (now.gpus, now.flavor, now.booking) == (run.gpus, run.flavor, run.booking)
        if not same and self._moment.at > self._latest:
            self._close(CHANGED, None)
            self.runs.append(replace(now, queued_at=self._latest, started_at=self._latest))
        else:
            self.runs[-1] = now

    def _close(
        self,
        ending: str,
        at: float | None,
        message: str = "",
        *,
        evicted: bool = False,
        most: float = float("inf"),
    ) -> None:
        """End the open record. Without `at`, it ends as the change is seen, and by `most`."""
        self.runs[-1] = replace(
            self.runs[-1],
            ended_at=max(self._latest, min(self._moment.at, most) if at is None else at),
            ending=ending,
            message=message,
            evicted=evicted,
            end_unseen=at is None and self._moment.in_gap,
        )

    def _lose(self, admitted_at: float, lost: float | None) -> None:
        """Mark the last `lost` GPU-seconds of an admission as lost, or all of it for None."""
        self.runs[-1] = replace(self.runs[-1], loss_assumed=lost is None)
        left = float("inf") if lost is None else lost
        for index in reversed(range(len(self.runs))):
            run = self.runs[index]
            if run.admitted_at != admitted_at or run.started_at is None or left <= 0:
                break
            end = run.ended_at or run.started_at
            seconds = min(end - run.started_at, left / max(run.gpus, 1))
            self.runs[index] = replace(run, lost_from=end - seconds)
            left -= seconds * run.gpus


def _with(run: Run, given: Admitted) -> Run:
    return replace(
        run,
        queue=given.queue,
        gpus=given.gpus,
        flavor=given.flavor,
        booking=given.booking,
        shares=given.shares,
    )
