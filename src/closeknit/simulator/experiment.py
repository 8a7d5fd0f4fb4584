"""One trace, replayed under each of several schedulers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from closeknit.engine import Engine
from closeknit.model.bookings import Booking
from closeknit.simulator import metrics
from closeknit.simulator.baselines import Baseline, Setup
from closeknit.simulator.bookings import BookingMeter
from closeknit.simulator.cluster import Cluster
from closeknit.simulator.hardware import SimulatedHardware
from closeknit.simulator.jobs import Change, Job, JobBehavior
from closeknit.simulator.metrics import Figures, Record, Window
from closeknit.simulator.replay import Replay
from closeknit.simulator.sampling import Sample, Sampler


@dataclass(frozen=True)
class Variant:
    """One scheduler and cluster configuration that the trace is replayed under."""

    name: str
    description: str
    cluster: Cluster
    baseline: Setup | None = None
    """The baseline that schedules, or None for the engine."""
    faults: Sequence[Change] = ()


@dataclass(frozen=True)
class Run:
    """The outcome of replaying the trace under one variant."""

    cluster: Cluster
    replay: Replay
    samples: list[Sample]
    figures: Figures


class TraceFacts(Record, frozen=True):
    """The size and load of a trace."""

    name: str
    jobs: int
    gpu_hours: float
    first_submit: float
    last_submit: float
    load: float | None
    """The work submitted over the capacity meanwhile. None where it all comes at once."""


class Summary(Record, frozen=True):
    """What `simulate -o json` prints."""

    trace: TraceFacts
    checkpoint_every: float | None
    restart_cost: float
    runs: list[Figures]
    warnings: list[str]


@dataclass(frozen=True)
class Experiment:
    """A trace, and the variants to replay it under."""

    trace: str
    jobs: Sequence[Job]
    """In order of submission, and at least one."""
    behavior: JobBehavior
    window: Window | None
    """None measures each run from the first submission to its own last finish."""
    variants: Sequence[Variant]
    warnings: Sequence[str] = ()

    def run(self, variant: Variant, progress: Callable[[int], None] | None = None) -> Run:
        """`progress` is told how many jobs have left."""
        jobs, behavior = self.jobs, self.behavior
        policy = variant.cluster.policy
        every, cost = behavior.checkpoint_every, behavior.restart_cost
        checkpoints = replace(policy.checkpoints, interval=every, restart_cost=cost)
        cluster = variant.cluster.plus(replace(policy, checkpoints=checkpoints))
        setup = variant.baseline
        scheduler = Baseline(cluster, setup) if setup else cluster.engine()
        hardware = SimulatedHardware(cluster, scheduler if isinstance(scheduler, Engine) else None)
        replay = Replay(scheduler, hardware, behavior)
        end = self.window.end if self.window else max(job.submit + job.duration for job in jobs)
        start = min(jobs[0].submit, self.window.start if self.window else end)
        sampler = Sampler(replay, cluster, start, end, stops=self.window is not None)
        booked = cluster.of(Booking)
        meter = BookingMeter(scheduler) if isinstance(scheduler, Engine) and booked else None

        def before(time: float) -> None:
            sampler.catch_up(time)
            if meter:
                meter.catch_up(time)
            if progress:
                progress(replay.settled)

        replay.play(jobs, variant.faults, before)
        window = self.window or metrics.whole_window(jobs, replay.intervals)
        sampler.catch_up(window.end)
        found = metrics.measure(variant.name, replay, sampler.samples, window, cluster.capacity)
        found = replace(
            found, description=variant.description, bookings=meter.figures() if meter else []
        )
        return Run(cluster, replay, sampler.samples, found)

    def summary(self, runs: Sequence[Figures]) -> Summary:
        first, last = self.jobs[0].submit, self.jobs[-1].submit
        work = sum(job.duration * job.gang.gpus for job in self.jobs)
        room = (last - first) * self.variants[0].cluster.capacity
        load = round(work / room, 4) if room else None
        hours = round(work / metrics.HOUR, 2)
        trace = TraceFacts(self.trace, len(self.jobs), hours, first, last, load)
        every, cost = self.behavior.checkpoint_every, self.behavior.restart_cost
        return Summary(trace, every, cost, [*runs], [*self.warnings])
