"""The controller's speed on a real control plane, beside a floor and, given its path, Kueue.

    python benchmarks/speed.py --kueue BINARY --kueue-checkout FOLDER --case burst --repeat 3
    python benchmarks/speed.py

Given Kueue's checkout, closeknit runs on Kueue's own CRDs, as it does for anyone who has switched.
Every run has a fresh sandbox. docs/performance.md describes the cases. It needs Linux.
"""

import argparse
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import rig
from peers.kueue_process import Peer

from closeknit.sandbox import Sandbox, SandboxError, objects
from closeknit.sandbox.cluster import is_running
from closeknit.views.text import table

GANGS = 1000


class Run(NamedTuple):
    seconds: float
    cpu: float
    memory: float
    plane_cpu: float
    """The CPU seconds of the API server and etcd."""
    writes: int


def floor():
    """The writes that any scheduler of this design must make for a burst, with no scheduler."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1beta2", "served": True, "storage": True, "subresources": {"status": {}}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "workloads.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "Workload", "plural": "workloads"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }

    def admit(job):
        name, spec = job["metadata"]["name"], job["spec"]
        sandbox.create(job | {"spec": spec | {"suspend": True}})
        pods = {"name": "main", "count": spec["parallelism"]}
        pod_sets = [pods | {"template": spec["template"]}]
        sandbox.create(objects.kueue("Workload", name, spec={"podSets": pod_sets}))
        status = {"admission": {"clusterQueue": "q0", "podSetAssignments": [pods]}}
        sandbox.patch("Workload", name, {"status": status}, subresource="status")
        sandbox.patch("Job", name, {"spec": {"suspend": False}})

    with Sandbox(controller_manager=False, scheduler=False, kubelet=False) as sandbox:
        sandbox.apply(crd)
        rig.fill(sandbox, rig.NODES)
        jobs = rig.burst_jobs(GANGS)
        admit(rig.burst_jobs(1, "first")[0])  # A new CRD's first create is held up for seconds.
        rig.settle(sandbox)
        began = time.monotonic()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(admit, jobs))
        return time.monotonic() - began


def admit_all(sandbox, jobs):
    resumed = rig.Tally(sandbox, "Job", rig.is_resumed)
    began = time.monotonic()
    sandbox.create_all(jobs)
    return resumed.reached(len(jobs)) - began


def burst(sandbox):
    return partial(admit_all, sandbox, rig.burst_jobs(GANGS))


def hero(sandbox):
    small = range(rig.NODES // 2)
    admit_all(sandbox, [objects.job(f"j{n}", 2, queue="q0", required=objects.RACK) for n in small])

    def preempt():
        resumed = rig.Tally(
            sandbox, "Job", lambda job: job["metadata"]["name"] == "hero" and rig.is_resumed(job)
        )
        began = time.monotonic()
        sandbox.create(rig.sliced_job("hero", 640, priority_class="urgent"))
        return resumed.reached(1) - began

    return preempt


def gang(sandbox):
    def start():
        running = rig.Tally(sandbox, "Pod", is_running)
        began = time.monotonic()
        sandbox.create(rig.sliced_job("gang", 512))
        return running.reached(512) - began

    return start


CASES = {
    "burst": (burst, rig.NODES),
    "hero": (hero, rig.NODES),
    "gang": (gang, rig.NODES),
    "large": (burst, 10 * rig.NODES),
}
"""Each sets the scene, and returns what is timed."""


@contextmanager
def closeknit_on_kueues_crds(sandbox, checkout):
    files = sorted(Path(checkout, "config", "components", "crd", "bases").glob("*.yaml"))
    if not files:
        raise SandboxError(f"{checkout} is not a Kueue checkout: it has no CRDs under config")
    ours = sandbox.closeknit("manifests", "--crds", "--no-kueue-crds")
    sandbox.apply(ours, *(each.read_text() for each in files))
    sandbox.has_crds = True
    with rig.closeknit_on(sandbox) as process:
        yield process


def plane_cpu(sandbox):
    members = sandbox.processes.members
    return sum(rig.cpu(each.pid) for each in members if each.name in ("etcd", "kube-apiserver"))


def writes(sandbox):
    """How many writes the API server has answered, for any client."""
    counter = r'^apiserver_request_total{.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (.+)'
    counts = re.findall(counter, sandbox.kubectl("get", "--raw", "/metrics"), re.MULTILINE)
    return round(sum(map(float, counts)))


def run(case, scheduler):
    prepare, nodes = CASES[case]
    pods = prepare is gang
    with Sandbox(controller_manager=pods, scheduler=pods, kubelet=pods) as sandbox:
        rig.fill(sandbox, nodes)
        with scheduler(sandbox) as process:
            rig.configure(sandbox, nodes)
            warm_up(sandbox)
            timed = prepare(sandbox)
            rig.settle(sandbox)
            written, plane, own = writes(sandbox), plane_cpu(sandbox), rig.cpu(process.pid)
            seconds = timed()
            own, plane = rig.cpu(process.pid) - own, plane_cpu(sandbox) - plane
            return Run(seconds, own, rig.memory(process.pid), plane, writes(sandbox) - written)


def warm_up(sandbox):
    """One gang that asks for nothing, so that connections are open and the CRDs in use."""
    admit_all(sandbox, [objects.job("first", queue="q1", gpus=0)])


def compare(case, schedulers, repeat):
    floors, runs = [], {name: [] for name in schedulers}
    for _ in range(repeat):
        floors.append(floor())
        for name, scheduler in schedulers.items():
            runs[name].append(run(case, scheduler))
    yield [case, "floor", span(floors), *[""] * 6]
    for name, found in runs.items():
        seconds = [each.seconds for each in found]
        faster = name != "Kueue" and [each.seconds for each in runs.get("Kueue", ())]
        yield [
            case,
            name,
            span(seconds),
            ratio(seconds, floors),
            ratio(faster, seconds) if faster else "",
            f"{median(each.cpu for each in found):.1f} s",
            f"{max(each.memory for each in found):.0f} MiB",
            f"{median(each.plane_cpu for each in found):.1f} s",
            f"{median(each.writes for each in found):,.0f}",
        ]


def span(seconds):
    return " to ".join(dict.fromkeys(f"{each:.1f}" for each in (min(seconds), max(seconds)))) + " s"


def ratio(these, those):
    """The median over runs that were made back to back."""
    return f"{median(a / b for a, b in zip(these, those, strict=True)):.2f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--kueue", help="a Kueue binary")
    parser.add_argument("--kueue-checkout", help="its source, for the CRDs and webhooks")
    parser.add_argument("--own-crds", action="store_true", help="also run on closeknit's CRDs")
    args = parser.parse_args()
    if args.kueue and not args.kueue_checkout:
        parser.error("--kueue needs --kueue-checkout")
    schedulers = {}
    if args.kueue_checkout:
        schedulers["closeknit"] = partial(closeknit_on_kueues_crds, checkout=args.kueue_checkout)
    if args.own_crds or not args.kueue_checkout:
        schedulers["closeknit on its own CRDs"] = rig.closeknit_on
    if args.kueue:
        schedulers["Kueue"] = partial(Peer, binary=args.kueue, checkout=args.kueue_checkout)
    heading = ["CASE", "SCHEDULER", "TIME", "X FLOOR", "X FASTER THAN KUEUE", "CPU", "PEAK MEMORY"]
    heading += ["API SERVER AND ETCD CPU", "WRITES"]
    for case in args.case or CASES:
        rows = [heading, *compare(case, schedulers, args.repeat)]
        print("\n".join(table(rows)), end="\n\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        raise SystemExit(f"speed.py: {error}") from None
