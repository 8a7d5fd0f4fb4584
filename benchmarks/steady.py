"""A full cluster with a long line, on which jobs end all the time.

    python benchmarks/steady.py [--kueue-checkout FOLDER]
    python benchmarks/steady.py --pods --racks 8 --queues 10 --waiting 200 --kai-scheduler ...

Without `--pods`, closeknit alone is timed until it resumes a Job, and no pods are made. With it,
each scheduler is timed until a job's pods are bound. docs/performance.md describes the case.
"""

import argparse
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import count
from statistics import median, quantiles

import peers
import rig
from peers import Job, Queue, Setup
from peers.interface import is_bound
from scale import bare, time_reviews

from closeknit.sandbox import SandboxError
from closeknit.sandbox.objects import BLOCK, RACK

URGENT = 100
# A weight, and the fields of the job.
MIX = (
    (25, {"gpus": 1}),
    (10, {"gpus": 2}),
    (20, {}),
    (15, {"pods": 2, "required": RACK}),
    (12, {"pods": 4, "preferred": RACK}),
    (8, {"pods": 8, "required": RACK}),
    (5, {"pods": 16, "required": RACK}),
    (2, {"pods": 32, "preferred": BLOCK, "rack_slice": 16}),
    (3, {"pods": 4, "gpus": 1, "spread": ((RACK, 1),)}),
)
PATIENCE = 5.0
"""How long an idle scheduler has to start a job, before the room counts as left unused."""
BUSY_PATIENCE = 30.0
FULL = 0.9


def arrivals(queues, seed, spread):
    """An endless stream of jobs, of which a tenth are urgent."""
    chance, (weights, shapes) = random.Random(seed), zip(*MIX, strict=True)
    for number in count():
        (shape,) = chance.choices(shapes, weights)
        queue, priority = f"q{chance.randrange(queues)}", URGENT * (chance.random() < 0.1)
        job = Job(f"job-{number}", queue=queue, priority=priority, **shape)
        yield job if spread else job._replace(spread=())


class Running:
    """Follows which jobs run: those that are resumed, or with `pods`, whose pods are all bound."""

    def __init__(self, sandbox, pods):
        self.jobs, self.starts, self.evictions = {}, [], 0
        self._running, self._bound, self._lock = set(), defaultdict(set), threading.Lock()
        rig.follow(sandbox, "Pod" if pods else "Job", self._pod if pods else self._job)

    def _job(self, job, gone):
        self._note(job["metadata"]["name"], not gone and rig.is_resumed(job))

    def _pod(self, pod, gone):
        name, meta = peers.job_of(pod), pod["metadata"]
        up = is_bound(pod) and not (gone or "deletionTimestamp" in meta)
        (self._bound[name].add if up else self._bound[name].discard)(meta["uid"])
        self._note(name, name in self.jobs and len(self._bound[name]) >= self.jobs[name].pods)

    def _note(self, name, runs):
        with self._lock:
            if runs and name in self.jobs and name not in self._running:
                self._running.add(name)
                self.starts.append(time.monotonic())
            elif not runs and name in self._running:
                self._running.remove(name)
                self.evictions += 1

    def gpus(self):
        with self._lock:
            return sum(self.jobs[name].pods * self.jobs[name].gpus for name in self._running)

    def pop(self, chance):
        """Choose a running job to end."""
        with self._lock:
            name = chance.choice(sorted(self._running))
            self._running.remove(name)
            return self.jobs.pop(name)


def is_busy(scheduler):
    before = sum(map(rig.cpu, scheduler.pids))
    time.sleep(0.5)
    return sum(map(rig.cpu, scheduler.pids)) - before > 0.1


def measure(scheduler, args):
    sandbox, capacity = scheduler.cluster, 4 * rig.RACK_NODES * args.racks
    running, chance = Running(sandbox, args.pods), random.Random(args.seed)
    stream = arrivals(args.queues, args.seed, spread=not args.pods)

    def submit(number):
        jobs = [next(stream) for _ in range(number)]
        running.jobs |= {job.name: job for job in jobs}
        scheduler.submit(jobs)

    mean = sum(w * shape.get("pods", 1) * shape.get("gpus", 4) for w, shape in MIX) / 100
    total = round(capacity / mean) + args.waiting
    queued = None if scheduler.binds_pods else rig.Tally(sandbox, "Workload", bool)
    submit(total)
    # A scheduler that has fallen behind would be timed on that, and not on the steady state.
    if queued:
        queued.reached(total)
    scheduler.wait_until(lambda: running.gpus() >= FULL * capacity, "fill the cluster")
    rig.settle(sandbox, most=args.settle)
    yield
    waits, unused, shares = [], 0, []
    evictions, began, cpu = running.evictions, time.monotonic(), sum(map(rig.cpu, scheduler.pids))
    while len(waits) + unused < args.ends:
        shares.append(running.gpus() / capacity)
        job, started, ended = running.pop(chance), len(running.starts), time.monotonic()
        scheduler.delete(job)
        while len(running.starts) == started and time.monotonic() < ended + BUSY_PATIENCE:
            if time.monotonic() > ended + PATIENCE and not is_busy(scheduler):
                break
            time.sleep(0.005)
        if len(running.starts) > started:
            waits.append(running.starts[started] - ended)
        else:
            unused += 1
        submit(1)
        time.sleep(max(0, ended + args.interval - time.monotonic()))
        # Starts that follow from this end must not be credited to the next.
        while time.monotonic() < running.starts[-1] + args.interval / 2:
            time.sleep(0.02)
    if len(waits) < 2:
        raise SandboxError(f"{scheduler.name} started too few jobs to time")
    busy = (sum(map(rig.cpu, scheduler.pids)) - cpu) / (time.monotonic() - began)
    yield (
        f"{scheduler.name}: from an end to the next start, {spread_of(waits, 's', 2)}. "
        f"{unused} of {args.ends} ends started nothing. In use: {min(shares):.1%} at least, "
        f"{median(shares):.1%} as a rule. {running.evictions - evictions} evictions, "
        f"{busy:.0%} of a core, {sum(map(rig.memory, scheduler.pids)):.0f} MiB."
    )


def spread_of(values, unit, digits):
    figures = median(values), quantiles(values, n=100, method="inclusive")[98], max(values)
    middle, high, most = (f"{each:.{digits}f} {unit}" for each in figures)
    return f"median {middle}, 99th percentile {high}, most {most}"


def run(kind, args):
    nodes = args.racks * rig.RACK_NODES
    queues = [Queue(f"q{n}", 4 * nodes // args.queues, 4 * nodes) for n in range(args.queues)]
    # No pods come without a controller manager, which must not count against an admitted job.
    policy = {"reservation": {"after": args.hold_after}, "timeouts": {"release": "24h"}}
    setup = Setup(queues, (0, URGENT), fair_sharing=True, policy=policy)
    with ExitStack() as stack:
        prober = stack.enter_context(ProcessPoolExecutor(1))
        prober.submit(int).result()  # It is forked before the sandbox has threads.
        sandbox = stack.enter_context(kind.sandbox() if args.pods else bare())
        rig.fill(sandbox, nodes)
        scheduler = stack.enter_context(kind(sandbox, args, setup))
        phases, stop = measure(scheduler, args), sandbox.processes.folder / "stop"
        next(phases)
        stack.callback(stop.touch)
        if args.pods:
            yield next(phases)
            return
        probing = prober.submit(time_reviews, scheduler.serve.webhook_port, stop, 0.1)
        peak = rig.PeakWithForks(scheduler.serve.process.pid)
        yield next(phases)
        stop.touch()
        yield f"With the forked copies that work out explanations: {peak.mib:.0f} MiB."
        yield f"The webhook, meanwhile: {spread_of(probing.result(), 'ms', 0)}."


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--racks", type=int, default=128, help="of 18 nodes each")
    parser.add_argument("--queues", type=int, default=100)
    parser.add_argument("--waiting", type=int, default=10_000, help="jobs")
    parser.add_argument("--ends", type=int, default=200, help="how many jobs to end")
    parser.add_argument("--interval", type=float, default=1.0, help="the least seconds between")
    parser.add_argument("--hold-after", default="1h", help="closeknit's reservation.after")
    parser.add_argument("--settle", type=float, default=30, help="the most seconds to wait first")
    parser.add_argument("--pods", action="store_true", help="time until pods are bound")
    parser.add_argument("--seed", type=int, default=1)
    peers.add_options(parser)
    args = parser.parse_args()
    kinds = peers.chosen(parser, args)
    if not args.pods and kinds != [peers.Closeknit]:
        parser.error("other schedulers are timed only with --pods")
    for kind in kinds:
        for line in run(kind, args):
            print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        raise SystemExit(f"steady.py: {error}") from None
