"""Real schedulers behind the interface that the simulator's event loop drives.

The trace's clock jumps from event to event, and stands still until the scheduler has answered.
So a scheduler's fixed periods cost its jobs no time.
"""

import json
import sys
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Empty, SimpleQueue

import msgspec

from closeknit.apis import topology_assignment
from closeknit.apis.keys import LAST_CHECKPOINT
from closeknit.apis.workload import TopologyAssignment
from closeknit.model import Admission, Admit, Cause, Evict, PodSetPlacement, PodSetQuota, Refusal
from closeknit.sandbox import ApiError, SandboxError, free_port
from closeknit.sandbox.objects import RACK
from closeknit.sandbox.processes import LOOPBACK
from peers.interface import PATIENCE, Job, is_bound, job_of
from peers.kueue import Closeknit

_GLANCE = 0.07
_AT_REST = 12
"""A scheduler has answered once nothing has changed for so many glances."""
_ASLEEP = 4
"""A glance at which all its threads sleep counts so many times."""


class Live(ABC):
    """Submits and ends jobs as it is told, and reports the starts and evictions that it sees."""

    quiet: float
    """The seconds for which the scheduler may sleep on a change before it acts."""
    watched: tuple[str, ...]

    def __init__(self, scheduler, jobs):
        """`jobs` are the plain descriptions by name."""
        self._scheduler, self._sandbox, self._jobs = scheduler, scheduler.cluster, jobs
        self._gangs, self._running = {}, set()
        self._awaited = set()
        """Jobs whose arrival or end the scheduler has not yet been seen to notice."""
        self._decisions, self._now, self._changed_at = [], 0.0, 0.0
        self._ended, self._arrived = [], []
        self._events = SimpleQueue()
        for kind in self.watched:
            path = self._sandbox.resource(kind).path()
            threading.Thread(target=self._watch, args=(path,), daemon=True).start()

    def _watch(self, path):
        since = ""
        with suppress(OSError):  # The sandbox has stopped.
            while True:
                with suppress(ApiError):  # A new kind cannot be watched at first.
                    for event in self._sandbox.connection.stream(f"{path}?watch=true{since}"):
                        if event["type"] == "ERROR":  # Its CRD changed. Start from the present.
                            since = ""
                            break
                        version = event["object"]["metadata"]["resourceVersion"]
                        since = f"&resourceVersion={version}"
                        self._events.put(event)
                time.sleep(_GLANCE)

    def warm_up(self):
        """Wait until the scheduler has started a first job, which is then ended."""
        queue = self._scheduler.setup.queues[0].name
        job = Job("first", gpus=1, queue=queue, required=RACK)
        self._submit(job)
        self._scheduler.wait_until(lambda: self._has_started(job), "start a first job")
        self._end(job)
        self._settle()

    def put_gang(self, gang, admission=None):
        if gang.key not in self._gangs:
            self._gangs[gang.key] = gang
            self._arrived.append(gang.key)

    def remove_gang(self, key):
        self._running.remove(key)
        del self._gangs[key]
        self._ended.append(key)

    def decide(self, now):
        self._now = now
        if not (self._move_clock() or self._ended or self._arrived):
            return []
        while self._ended:
            self._end(self._jobs[self._ended.pop()])
        while self._arrived:
            self._submit(self._jobs[self._arrived.pop(0)])
        self._settle()
        decisions, self._decisions = self._decisions, []
        return decisions

    def _move_clock(self):
        """Whether the new time alone may lead to a decision."""
        if self._ended or self._arrived:
            # The peers order jobs by stamps in whole seconds, so two events may not share one.
            time.sleep(max(0.0, int(self._changed_at) + 1.01 - time.time()))
        return False

    def _settle(self):
        """Follow the cluster until every job runs, or until the scheduler has come to rest."""
        began, calm = time.monotonic(), 0
        while self._awaited or self.waiting() or not self._events.empty():
            try:
                event = self._events.get(timeout=_GLANCE)
            except Empty:
                self._sandbox.processes.check()
                if not self._awaited and time.time() > self._changed_at + self.quiet:
                    # A round trip slows down as the scheduler does, when the machine is busy.
                    self._sandbox.get("Namespace", "default")
                    calm += 1 if any(map(_wants_cpu, self._scheduler.pids)) else _ASLEEP
                if calm >= _AT_REST and self._events.empty():
                    break
            else:
                self._see(event["object"], gone=event["type"] == "DELETED")
                calm = 0
            if time.monotonic() > began + PATIENCE:
                raise SandboxError(f"{self._scheduler.name} did not come to rest")

    def _started(self, name, nodes):
        gang = self._gangs[name]
        (pods,) = gang.pod_sets
        placed = PodSetQuota(pods.name, pods.count, pods.requests, {}), PodSetPlacement(nodes)
        self._decisions.append(Admit(gang, Admission.of(gang.queue, [placed], self._now)))
        self._running.add(name)
        self._changed_at = time.time()

    def _evicted(self, name):
        self._decisions.append(Evict(self._gangs[name], Cause.IN_QUEUE, "", 0.0))
        self._running.remove(name)
        self._changed_at = time.time()

    def next_wake(self):
        return None

    def waiting(self):
        return [gang for key, gang in self._gangs.items() if key not in self._running]

    def refusal(self, key, now):
        return Refusal()

    @abstractmethod
    def _submit(self, job): ...

    @abstractmethod
    def _has_started(self, job): ...

    @abstractmethod
    def _end(self, job): ...

    @abstractmethod
    def _see(self, obj, gone): ...


class LiveKueue(Live):
    """A job runs while its Workload is admitted. No pods are made, so an eviction is instant."""

    quiet = 1.1
    """Kueue gathers the reasons to retry its waiting jobs for one second."""
    watched = ("Workload",)

    def _submit(self, job):
        self._awaited.add(job.name)
        self._scheduler.submit([job])

    def _has_started(self, job):
        return not self._sandbox.get("Job", job.name)["spec"]["suspend"]

    def _end(self, job):
        self._awaited.add(job.name)
        self._scheduler.wait_until(lambda: self._has_started(job), f"resume {job.name}")
        stamp = _stamp(time.time())
        conditions = [
            {"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")
        ]
        status = {"startTime": stamp, "completionTime": stamp, "conditions": conditions}
        status |= {"succeeded": job.pods, "completedIndexes": ",".join(map(str, range(job.pods)))}
        self._sandbox.patch("Job", job.name, {"status": status}, subresource="status")

    def _see(self, workload, gone):
        name, status = (
            workload["metadata"]["ownerReferences"][0]["name"],
            workload.get("status", {}),
        )
        true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        if name in self._awaited and (name in self._gangs or "Finished" in true):
            self._awaited.remove(name)
            self._changed_at = time.time()
        runs = "Admitted" in true and "Evicted" not in true
        if name in self._running and not runs:
            self._evicted(name)
        elif runs and name in self._gangs and name not in self._running:
            (share,) = status["admission"]["podSetAssignments"]
            assignment = msgspec.convert(share["topologyAssignment"], TopologyAssignment)
            self._started(name, tuple(each[-1] for each in topology_assignment.expand(assignment)))


class LiveCloseknit(LiveKueue):
    """The same, and it moves closeknit's clock and reports checkpoints as a job would."""

    quiet = 0.1

    def __init__(self, scheduler, jobs):
        super().__init__(scheduler, jobs)
        self._folder = self._sandbox.processes.folder
        self._epoch = float((self._folder / "now").read_text())

    def put_gang(self, gang, admission=None):
        super().put_gang(gang)
        if admission:
            saved = {LAST_CHECKPOINT: _stamp(self._epoch + gang.last_checkpoint)}
            self._sandbox.patch("Job", gang.key, {"metadata": {"annotations": saved}})

    def _idle(self):
        with suppress(FileNotFoundError):
            return json.loads((self._folder / "idle").read_text())
        return None, None

    def _move_clock(self):
        due, now = self.next_wake(), self._epoch + self._now
        _set_clock(self._folder, now)
        self._scheduler.wait_until(lambda: self._idle()[0] == now, "read the clock")
        self._changed_at = time.time()
        return due is not None and due <= self._now

    def next_wake(self):
        due = self._idle()[1]
        return due and due - self._epoch


class SteppedCloseknit(Closeknit):
    """closeknit, with `serve` reading the replay's clock."""

    def launch(self):
        sandbox, port = self.cluster, free_port()
        _set_clock(sandbox.processes.folder, float(int(time.time())))
        script = Path(__file__).with_name("stepped_serve.py")
        flags = (
            f"--kubeconfig={sandbox.kubeconfig}",
            f"--listen={LOOPBACK}:{port}",
            f"--webhook-url=https://{LOOPBACK}:{free_port()}",
            "--lease-seconds=300",
        )
        command = [sys.executable, "-P", script, sandbox.processes.folder, "serve", *flags]
        self.processes.append(sandbox.processes.spawn("closeknit", command))


def _set_clock(folder, now):
    (folder / "now.new").write_text(repr(now))
    (folder / "now.new").replace(folder / "now")


class LivePodGroups(Live):
    """A job runs once all its pods are bound. When one is evicted, all are made again at once."""

    quiet = 0.2
    watched = ("Pod", "PodGroup")

    def __init__(self, scheduler, jobs):
        super().__init__(scheduler, jobs)
        self._nodes = {}
        """For each job, its present pods by name, with the node of each or None."""
        self._attempts = 0

    def _submit(self, job):
        self._make_pods(job)
        self._sandbox.create(self._scheduler.pod_group(job))
        self._changed_at = time.time()

    def _make_pods(self, job):
        self._attempts += 1
        pods = self._scheduler.bare_pods(job, self._attempts)
        self._nodes[job.name] = dict.fromkeys(pod["metadata"]["name"] for pod in pods)
        self._sandbox.create_all(pods)

    def _has_started(self, job):
        return all(is_bound(self._sandbox.get("Pod", pod)) for pod in self._nodes[job.name])

    def _delete_pods(self, job):
        for pod in self._nodes.pop(job.name):
            with suppress(ApiError):  # It was evicted.
                self._sandbox.delete("Pod", pod, grace=0)

    def _end(self, job):
        self._delete_pods(job)
        self._sandbox.delete("PodGroup", job.name)
        self._changed_at = time.time()

    def _see(self, obj, gone):
        name, pod = job_of(obj), obj["metadata"]["name"]
        if pod not in (nodes := self._nodes.get(name, ())):
            return
        if gone or "deletionTimestamp" in obj["metadata"]:
            if name in self._running:
                self._evicted(name)
            self._delete_pods(self._jobs[name])
            self._make_pods(self._jobs[name])
        elif is_bound(obj) and not nodes[pod]:
            nodes[pod] = obj["spec"]["nodeName"]
            if all(nodes.values()):
                self._started(name, tuple(nodes.values()))


def _wants_cpu(pid):
    """Whether any of its threads runs, waits for a core, or waits for the disk."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):  # The thread has ended.
            if (thread / "stat").read_text().rpartition(")")[2][1] in "RD":
                return True
    return False


def _stamp(moment):
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
