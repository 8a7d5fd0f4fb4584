"""The time until pods are bound, under closeknit, Kueue, KAI and Volcano.

    python benchmarks/peers_speed.py --kueue BINARY --kueue-checkout FOLDER --kai-scheduler ...

Each scheduler has a fresh sandbox for each case. docs/comparison.md describes the cases.
"""

import argparse
import time

import peers
import rig
from peers import Job, Queue, Setup
from peers.interface import is_bound

from closeknit.sandbox import SandboxError
from closeknit.sandbox.objects import BLOCK, RACK
from closeknit.views.text import table

URGENT = 1000
SLICE = 16


def burst(racks):
    """Small jobs in eight queues, which ask for 89% of the nodes."""
    jobs = [
        Job(
            f"job-{n}",
            (1, 1, 2, 4)[n % 4],
            queue=f"q{n % rig.QUEUES}",
            **{"required" if n // 8 % 2 else "preferred": RACK},
        )
        for n in range(8 * racks)
    ]
    return [], jobs


def hero(racks):
    """The cluster is full of 2-pod jobs, and an urgent job needs a slice in a quarter of racks."""
    small = [Job(f"job-{n}", 2, required=RACK) for n in range(racks * rig.RACK_NODES // 2)]
    return small, [sliced(racks // 4)._replace(priority=URGENT)]


def gang(racks):
    """One job with a slice in half of the racks of an idle cluster."""
    return [], [sliced(racks // 2)]


def sliced(slices):
    return Job("large", slices * SLICE, preferred=BLOCK, rack_slice=SLICE)


CASES = {"burst": burst, "hero": hero, "gang": gang}
"""Each gives the jobs that run beforehand, and the jobs that are timed."""


def bind(scheduler, jobs, patience):
    """Submit jobs. Returns the seconds until all their pods were bound, or None, and the count."""
    names, pods = {job.name for job in jobs}, sum(job.pods for job in jobs)
    sandbox = scheduler.cluster
    bound = rig.Tally(sandbox, "Pod", lambda pod: peers.job_of(pod) in names and is_bound(pod))
    began = time.monotonic()
    scheduler.submit(jobs)
    while len(bound.seen) < pods and time.monotonic() < began + patience:
        sandbox.processes.check()
        time.sleep(0.1)
    moments = sorted(bound.seen.values())
    return (moments[pods - 1] - began if len(moments) >= pods else None), len(moments), pods


def run(case, kind, args):
    nodes = args.racks * rig.RACK_NODES
    queues = [Queue(f"q{n}", 4 * nodes) for n in range(rig.QUEUES)]
    before, timed = CASES[case](args.racks)
    with kind.sandbox() as sandbox:
        rig.fill(sandbox, nodes)
        with kind(sandbox, args, Setup(queues, (0, URGENT), period=args.period)) as scheduler:
            scheduler.warm_up()
            if before and bind(scheduler, before, rig.PATIENCE)[0] is None:
                raise SandboxError(f"{kind.name} did not fill the cluster")
            rig.settle(sandbox, most=30)  # KAI and Volcano run their cycles even when idle.
            helpers = [
                each.pid for each in sandbox.processes.members if each.name == "kube-scheduler"
            ]
            pids = scheduler.pids + helpers
            cpu = sum(map(rig.cpu, pids))
            seconds, bound, pods = bind(scheduler, timed, args.patience)
            cpu = sum(map(rig.cpu, pids)) - cpu
            memory = sum(map(rig.memory, pids))
    took = f"{seconds:.1f} s" if seconds else f"{bound} of {pods} pods in {args.patience:g} s"
    return [case, kind.name, took, f"{cpu:.1f} s", f"{memory:.0f} MiB"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--racks", type=int, default=32, help="of 18 nodes each; default: 32")
    parser.add_argument(
        "--period", type=float, default=1.0, help="between KAI's or Volcano's cycles"
    )
    parser.add_argument("--patience", type=float, default=60.0, help="the most seconds for a case")
    peers.add_options(parser)
    args = parser.parse_args()
    if args.racks < 4:
        parser.error("--racks must be 4 or more")
    kinds = peers.chosen(parser, args)
    for case in args.case or CASES:
        rows = [run(case, kind, args) for kind in kinds]
        heading = ["CASE", "SCHEDULER", "TO BOUND PODS", "CPU", "PEAK MEMORY"]
        print("\n".join(table([heading, *rows])), end="\n\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        raise SystemExit(f"peers_speed.py: {error}") from None
