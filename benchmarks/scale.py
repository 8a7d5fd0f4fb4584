"""What closeknit costs at size: a start, a takeover, the webhook under load, a churn, and `plan`.

    python benchmarks/scale.py [--case takeover] [--pods 140000] [--rounds 40]

docs/performance.md describes the cases. It needs Linux.
"""

import argparse
import json
import os
import ssl
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPSConnection
from pathlib import Path
from statistics import median, quantiles

import rig
import speed

from closeknit.sandbox import Sandbox, SandboxError, objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.processes import LOOPBACK
from closeknit.sandbox.serve import CLOSEKNIT


def bare():
    return Sandbox(controller_manager=False, scheduler=False, kubelet=False)


def service_pod(number, node):
    """Somebody else's pod, of about 3 KB as the API server lists it."""
    container = {
        "name": "main",
        "image": "example.com/team/service:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{number}-{n}"} for n in range(10)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    labels = {"app": f"service-{number % 500}", "pod-template-hash": f"{number % 500:010x}"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"service-{number}", "labels": labels},
        "spec": {"nodeName": node, "containers": [container]},
    }


@contextmanager
def large_cluster(args):
    racks = range(1, args.nodes // rig.RACK_NODES + 2)
    nodes = objects.racks(racks, racks_per_block=8)[: args.nodes]
    names = [node["metadata"]["name"] for node in nodes]
    with bare() as sandbox:
        sandbox.install_crds()
        sandbox.create_all(nodes)
        sandbox.apply(rig.configuration(len(nodes)))
        for first in range(0, args.pods, 5000):
            numbers = range(first, min(first + 5000, args.pods))
            sandbox.create_all(service_pod(n, names[n % len(names)]) for n in numbers)
        rig.settle(sandbox)
        yield sandbox


def start_and_admit(sandbox, args):
    """Start the first replica. Returns it, and a line about its start."""
    began = time.monotonic()
    serve = ready_replica(sandbox)
    speed.admit_all(sandbox, rig.burst_jobs(1))
    return serve, (
        f"{args.nodes:,} nodes and {args.pods:,} pods: the first gang is admitted after "
        f"{time.monotonic() - began:.1f} s, with {rig.cpu(serve.process.pid):.1f} s of CPU "
        f"and {rig.memory(serve.process.pid):.0f} MiB"
    )


def ready_replica(sandbox):
    serve = sandbox.serve(wait=False)
    sandbox.wait_until(serve.is_ready, "closeknit serve to be ready", rig.PATIENCE)
    return serve


def cold_start(args):
    with large_cluster(args) as sandbox:
        yield start_and_admit(sandbox, args)[1]


def takeover(args):
    """After a cold start, each leader in turn is killed while a standby and a gang wait."""
    with large_cluster(args) as sandbox:
        leader, line = start_and_admit(sandbox, args)
        yield line
        for number in range(args.takeovers):
            standby = ready_replica(sandbox)
            rig.settle(sandbox)
            pid = standby.process.pid
            idle, before = rig.memory(pid, "VmRSS"), rig.cpu(pid)
            resumed = rig.Tally(sandbox, "Job", rig.is_resumed)
            # A job cannot be submitted while the webhook is down, so it waits for its queue.
            queue = f"late-{number}"
            sandbox.create(objects.job(queue, 2, queue=queue, required=objects.RACK))
            taken = rig.Tally(sandbox, "Lease", partial(is_held_by, pid))
            leader.kill()
            sandbox.create(objects.kueue("LocalQueue", queue, spec={"clusterQueue": "q0"}))
            seconds = resumed.reached(1) - taken.reached(1)
            yield (
                f"a standby of {idle:.0f} MiB admits its first gang {seconds:.1f} s after taking "
                f"the lease, with {rig.cpu(pid) - before:.1f} s of CPU "
                f"and {rig.memory(pid):.0f} MiB"
            )
            leader = standby


def is_held_by(pid, lease):
    return lease["spec"].get("holderIdentity", "").endswith(f"_{pid}")


def time_reviews(port, stop, interval=0.01):
    """Milliseconds for each review. One is sent every `interval` until `stop` exists."""
    kind = {"group": "batch", "version": "v1", "kind": "Job"}
    (job,) = rig.burst_jobs(1, "probe")
    job["metadata"]["namespace"] = "default"
    request = {"uid": "1", "kind": kind, "operation": "CREATE", "dryRun": True, "object": job}
    review = json.dumps({"request": request | {"namespace": "default"}})
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    waits = []
    with closing(HTTPSConnection(LOOPBACK, port, context=tls)) as link:
        link.connect()
        due = time.monotonic()
        while not stop.exists():
            time.sleep(max(0, due - time.monotonic()))
            link.request("POST", "/jobs", review, {"Content-Type": "application/json"})
            if not json.load(link.getresponse())["response"]["allowed"]:
                raise SandboxError("the webhook refused a valid Job")
            # Timed from when it was due, so that a stall counts against every review it holds up.
            waits.append(1000 * (time.monotonic() - due))
            due += interval
    return waits


def webhook(_):
    for name, prepare in (("a burst", speed.burst), ("a 640-pod preemption", speed.hero)):
        with ProcessPoolExecutor(1) as prober:
            prober.submit(int).result()  # It is forked before the sandbox has threads.
            with bare() as sandbox:
                rig.fill(sandbox, rig.NODES)
                serve, stop = sandbox.serve(), sandbox.processes.folder / "stop"
                rig.configure(sandbox, rig.NODES)
                speed.warm_up(sandbox)
                timed = prepare(sandbox)
                rig.settle(sandbox)
                probing = prober.submit(time_reviews, serve.webhook_port, stop)
                try:
                    timed()
                finally:
                    stop.touch()
                waits = probing.result()
        yield (
            f"{len(waits):,} reviews during {name}: median {median(waits):.1f} ms, 99th percentile "
            f"{quantiles(waits, n=100, method='inclusive')[98]:.1f} ms, most {max(waits):.1f} ms"
        )


def churn(args):
    jobs = 200
    with Sandbox() as sandbox:
        rig.fill(sandbox, rig.NODES // 4)
        with rig.closeknit_on(sandbox) as process:
            rig.configure(sandbox, rig.NODES // 4)
            running = rig.Tally(sandbox, "Pod", is_running)
            for number in range(1, args.rounds + 1):
                sandbox.create_all(rig.burst_jobs(jobs, f"round-{number}"))
                running.reached(2 * jobs * number)
                sandbox.delete_all("Job")
                sandbox.wait_until(
                    lambda: not (sandbox.list("Pod") or sandbox.list("Workload")),
                    "the round to be cleared",
                    rig.PATIENCE,
                )
                size = rig.memory(process.pid, "VmRSS")
                yield f"{size:.1f} MiB after {jobs * number:,} Jobs have run and gone"


def plan(_):
    for scale in (1, 10):
        nodes, jobs = scale * rig.NODES, scale * speed.GANGS
        racks = objects.racks(range(1, nodes // rig.RACK_NODES + 1), racks_per_block=8)
        items = [*racks, *rig.configuration(nodes), *rig.burst_jobs(jobs)]
        with tempfile.TemporaryDirectory() as folder:
            dump, answer = Path(folder, "dump.json"), Path(folder, "plan.json")
            dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
            began = time.monotonic()
            with answer.open("w") as output:
                child = subprocess.Popen([*CLOSEKNIT, "plan", dump, "-o", "json"], stdout=output)
                usage = os.wait4(child.pid, 0)[2]
            seconds = time.monotonic() - began
            states = [each["state"] for each in json.loads(answer.read_text())["workloads"]]
        yield (
            f"{nodes:,} nodes, {states.count('admitted'):,} of {jobs:,} Jobs admitted: "
            f"{seconds:.1f} s, {usage.ru_maxrss >> 10} MiB"
        )


def giant(_):
    nodes, pods = 10 * rig.NODES, 20_000
    with bare() as sandbox:
        rig.fill(sandbox, nodes)
        with rig.closeknit_on(sandbox):
            rig.configure(sandbox, nodes)
            speed.warm_up(sandbox)
            seconds = speed.admit_all(sandbox, [rig.sliced_job("giant", pods)])
            size = max(len(json.dumps(each)) for each in sandbox.list("Workload"))
    yield f"{pods:,} nodes admitted in {seconds:.1f} s, on a Workload of {size >> 10} KiB"


CASES = {
    "cold-start": cold_start,
    "takeover": takeover,
    "webhook": webhook,
    "churn": churn,
    "plan": plan,
    "giant": giant,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--nodes", type=int, default=4000, help="for cold-start and takeover")
    parser.add_argument("--pods", type=int, default=140_000, help="for cold-start and takeover")
    parser.add_argument("--takeovers", type=int, default=3, help="for takeover")
    parser.add_argument("--rounds", type=int, default=40, help="for churn")
    args = parser.parse_args()
    for case in args.case or CASES:
        for line in CASES[case](args):
            print(f"{case}: {line}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        raise SystemExit(f"scale.py: {error}") from None
