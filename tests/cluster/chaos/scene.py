"""The cluster under test: 48 GPUs, three queues, two replicas, and users who keep it full."""

import itertools
import json
from contextlib import suppress
from http.client import HTTPException

from stagehand import job

from chaos.checker import PRIORITIES, SUSPENDED_BY_USER, holds, is_over, name_of
from chaos.proxy import Network
from chaos.witness import Witness
from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.objects import RACK

OURS = "closeknit-system"
LEASE_SECONDS = 6
NODES = objects.racks([1, 2, 3], 4)
_FEWEST_JOBS = 10
_MAX_JOBS = 20


def _queue(name, gpus, cohort=None):
    preemption = {"withinClusterQueue": "LowerPriority"}
    if not cohort:
        return objects.queue(name, gpus, preemption=preemption)
    preemption["reclaimWithinCohort"] = "Any"
    made = objects.queue(name, gpus, cohortName=cohort, preemption=preemption)
    made[0]["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] = 8
    return made


def policy(defragments=False, holds=False):
    return objects.policy(
        health={"unreadyAfter": "1s", "quietPeriod": "0s"},
        defragmentation={"enabled": defragments, "after": "0s"},
        reservation={"enabled": holds, "after": "0s"},
    )


CONFIGURATION = [
    *objects.fabric(),
    objects.kueue("Cohort", "lab", spec={}),
    *_queue("a", 16, "lab"),
    *_queue("b", 16, "lab"),
    *_queue("c", 16),
    *(objects.kueue("WorkloadPriorityClass", n, value=v) for n, v in PRIORITIES.items() if n),
    policy(),
]


class Scene:
    """Users, faults and the checker all go through `api`, the witness's API server."""

    def __init__(self, sandbox, seed, stack):
        self.sandbox = sandbox
        sandbox.install_crds()
        self.api = Witness(sandbox)
        stack.callback(self.api.close)
        self.network = Network(sandbox.url, sandbox.plane.certificate, seed)
        stack.callback(self.network.close)
        self.ports = {}
        """Each replica's port on the network."""
        for _ in range(2):
            self._add_replica(stack)
        sandbox.wait_until(self.api.is_up, "the witness", 180)
        self.api.record()
        self.api.apply(NODES, CONFIGURATION)
        self._names = (f"j{number}" for number in itertools.count(1))

    def _add_replica(self, stack):
        port = self.network.listen()
        config = json.loads(self.sandbox.install().read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        path = self.sandbox.processes.folder / f"kubeconfig_{port}"
        path.write_text(json.dumps(config))
        flag = f"--lease-seconds={LEASE_SECONDS}"
        replica = self.sandbox.serve(flag, kubeconfig=path, wait=False)
        stack.callback(replica.kill)
        self.ports[replica] = port

    def leader(self):
        """The replica that the lease names, if it runs."""
        lease = self.api.find("Lease", "closeknit", OURS)
        pid = lease["spec"].get("holderIdentity", "").rpartition("_")[2] if lease else ""
        return next((each for each in self.ports if str(each.process.pid) == pid), None)

    def memory(self):
        """The leader's own picture of each node and job. None while nobody can give it.

        It leaves out which nodes are held, as a new leader looks for a better place for each hold.
        """
        with suppress(OSError, HTTPException):
            if (leader := self.leader()) and (reply := leader.get("/api/overview"))[0] == 200:
                overview = json.loads(reply[1])
                fields = ("queue", "gpus", "priority", "running", "reason", "held")
                found = {job["ref"]: [job.get(f) for f in fields] for job in overview["jobs"]}
                found |= {queue["name"]: queue["allowances"] for queue in overview["queues"]}
                return found | dict(_berths(overview["halls"]))
        return None

    def submit(self, chance):
        """It is refused while no replica answers, and is then simply not done."""
        with suppress(ApiError):
            if len(self._unfinished()) < _MAX_JOBS:
                self._submit(chance)

    def end(self, chance):
        """A job finishes, whole or in part, or its user deletes, suspends or resumes it."""
        with suppress(ApiError):
            jobs, roll = self._unfinished(), chance.random()
            running = [name_of(each) for each in jobs if each["status"].get("ready")]
            paused = [name_of(each) for each in jobs if is_paused(each)]
            if not running or len(jobs) < _FEWEST_JOBS:
                return
            if roll < 0.8:
                self.finish(chance.choice(running), most=1 if roll < 0.1 else None)
            elif roll < 0.9:
                self.api.delete("Job", name_of(chance.choice(jobs)))
            else:
                self.suspend(chance.choice(paused or running), not paused)

    def _unfinished(self):
        jobs = self.api.list("Job")
        for over in [each for each in jobs if is_over(each)][2:]:
            self.api.delete("Job", name_of(over))
        return [each for each in jobs if not is_over(each)]

    def finish(self, name, most=None):
        running = [pod for pod in self.api.pods(name) if holds(pod, "Ready")]
        for pod in running[:most]:
            with suppress(OSError, ApiError):
                self.sandbox.kubelet.finish(pod)

    def suspend(self, name, suspend):
        mark = {"annotations": {SUSPENDED_BY_USER: "true" if suspend else None}}
        self.api.patch("Job", name, {"metadata": mark, "spec": {"suspend": suspend}})

    def _submit(self, chance):
        made = job(
            next(self._names),
            chance.choice([1, 1, 2, 2, 3, 4]),
            queue=chance.choice("aabc"),
            gpus=chance.choice([1, 2, 4, 4]),
            priority_class=chance.choice(list(PRIORITIES)),
            **chance.choice([{"required": RACK}, {"required": RACK}, {"preferred": RACK}, {}]),
        )
        self.api.create(made)


def is_paused(job):
    return SUSPENDED_BY_USER in job["metadata"].get("annotations", {})


def _berths(tree):
    if isinstance(tree, dict) and "tenants" in tree:
        tenants = sorted((each["name"], each["gpus"]) for each in tree["tenants"])
        yield tree["name"], (tree["state"], tenants)
    elif isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _berths(part)
