"""What the controller's benchmarks share: a filled sandbox, watches, and a process's costs."""

import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from closeknit.sandbox import objects

RACK_NODES = 18
QUEUES = 8
NODES = 2304
"""16 blocks of 8 racks."""
PATIENCE = 300.0


def fill(sandbox, nodes):
    sandbox.create_all(objects.racks(range(1, nodes // RACK_NODES + 1), racks_per_block=8))


def configuration(nodes):
    """Each queue may use the whole cluster, and preempts its own lower priorities."""
    preemption = {"withinClusterQueue": "LowerPriority"}
    queues = (objects.queue(f"q{n}", 4 * nodes, preemption=preemption) for n in range(QUEUES))
    urgent = objects.kueue("WorkloadPriorityClass", "urgent", value=1000)
    return [*objects.fabric(), urgent, *(each for pair in queues for each in pair)]


def configure(sandbox, nodes):
    sandbox.apply(configuration(nodes))

    def active():
        statuses = (queue.get("status", {}) for queue in sandbox.list("LocalQueue"))
        conditions = (each for status in statuses for each in status.get("conditions", ()))
        return sum((c["type"], c["status"]) == ("Active", "True") for c in conditions) == QUEUES

    sandbox.wait_until(active, "the queues to be active", PATIENCE)


def burst_jobs(count, prefix="job"):
    return [
        objects.job(
            f"{prefix}-{n}",
            (1, 1, 2, 4)[n % 4],
            queue=f"q{n % QUEUES}",
            **{"required" if n // 8 % 2 else "preferred": objects.RACK},
        )
        for n in range(count)
    ]


def sliced_job(name, pods, **more):
    shape = {"preferred": objects.BLOCK, "slices": (objects.RACK, 16)}
    return objects.job(name, pods, queue="q0", **shape, **more)


def is_resumed(job):
    return not job["spec"].get("suspend")


def follow(sandbox, kind, notice):
    """From now on, call `notice(object, gone)` on another thread for each change of that kind."""
    path = sandbox.resource(kind).path()

    def watch(version):
        with suppress(OSError):  # The sandbox has stopped.
            while True:  # The server ends a watch that falls behind.
                events = sandbox.connection.stream(f"{path}?watch=true&resourceVersion={version}")
                for event in events:
                    version = event["object"]["metadata"]["resourceVersion"]
                    notice(event["object"], event["type"] == "DELETED")

    version = sandbox.connection.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
    threading.Thread(target=watch, args=(version,), daemon=True).start()


class Tally:
    """Notes when each object of a kind is first seen to pass a test, from now on."""

    def __init__(self, sandbox, kind, passes):
        self._sandbox, self._passes = sandbox, passes
        self.seen = {}
        follow(sandbox, kind, self._notice)

    def _notice(self, obj, gone):
        if not gone and self._passes(obj):
            self.seen.setdefault(obj["metadata"]["name"], time.monotonic())

    def reached(self, count):
        """The moment at which there were that many."""
        self._sandbox.wait_until(lambda: len(self.seen) >= count, f"{count} objects", PATIENCE)
        return sorted(self.seen.values())[count - 1]


def memory(pid, field="VmHWM", file="status"):
    """In MiB: the peak by default, or `VmRSS` for now."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class PeakWithForks:
    """Samples the memory of a process and its children, with each shared page counted once."""

    def __init__(self, pid):
        self.mib = 0.0
        threading.Thread(target=self._sample, args=(pid,), daemon=True).start()

    def _sample(self, pid):
        while Path(f"/proc/{pid}").exists():
            with suppress(OSError, StopIteration):  # One of them has just ended.
                listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
                children = listed.stdout.split()
                sizes = (memory(each, "Pss", "smaps_rollup") for each in (pid, *children))
                self.mib = max(self.mib, sum(sizes))
            time.sleep(1)


def cpu(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def settle(sandbox, most=120.0):
    """Wait until the sandbox's programs are idle, so that no timing pays for its set-up."""
    pids = [process.pid for process in sandbox.processes.members if process.pid]
    deadline = time.monotonic() + most
    while time.monotonic() < deadline:
        before = sum(map(cpu, pids))
        time.sleep(1)
        if sum(map(cpu, pids)) - before < 0.15:
            return


@contextmanager
def closeknit_on(sandbox):
    serve = sandbox.serve(wait=False)
    sandbox.wait_until(serve.is_ready, "closeknit serve to be ready", PATIENCE)
    yield serve.process
