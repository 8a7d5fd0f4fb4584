"""The cluster under test: 48 GPUs, three queues, two replicas, and users who keep it full."""

import json
from collections import Counter
from contextlib import suppress
from http.client import HTTPException

from hall import FOREIGN, schemaless_crd

from chaos.at_rest import WAIT
from chaos.causes import UNREADY_AFTER
from chaos.controllers import Controllers
from chaos.fields import PRIORITIES
from chaos.manifests import runtime
from chaos.proxy import Network
from chaos.users import Users
from chaos.witness import KINDS, Witness
from closeknit.sandbox import objects

OURS = "closeknit-system"
LEASE_SECONDS = 6
NODES = objects.racks([1, 2, 3], 4)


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
        health={"unreadyAfter": f"{UNREADY_AFTER}s", "quietPeriod": "0s"},
        timeouts={"backoff": "2s", "maxBackoff": "2s"},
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
        # The real schemas would cost each start of an API server many seconds.
        sandbox.apply(map(schemaless_crd, FOREIGN))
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
        self.api.apply(NODES, CONFIGURATION, runtime())
        self.users = Users(self.api, sandbox.kubelet)
        self.controllers = Controllers(self.api, self.users)
        stack.callback(self.controllers.close)
        self._lines_read = Counter()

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
        """The leader's own picture of each node and job. None while nobody can give it."""
        with suppress(OSError, HTTPException):
            if (leader := self.leader()) and (reply := leader.get("/api/overview"))[0] == 200:
                overview = json.loads(reply[1])
                found = {queue["name"]: queue["allowances"] for queue in overview["queues"]}
                for job in overview["jobs"]:
                    found[job["ref"]] = [
                        job.get(f) for f in ("queue", "gpus", "priority", "running")
                    ]
                    found[f"{WAIT} {job['ref']}"] = job.get("reason"), job.get("held")
                return found | dict(_berths(overview["halls"]))
        return None

    def reads(self, replica):
        """The revision up to which it has read each kind. Empty unless it leads."""
        with suppress(OSError, HTTPException):
            status, body = replica.get("/revisions")
            if status == 200 and self.network.holder == self.ports[replica]:
                found = json.loads(body)
                plurals = ((kind, self.api.resource(kind).plural) for kind in KINDS)
                return {kind: found[plural] for kind, plural in plurals if plural in found}
        return {}

    def log_lines(self):
        """What the replicas have logged in JSON since the last call."""
        lines = []
        for replica in self.ports:
            whole = replica.process.log.read_bytes().split(b"\n")[:-1]
            lines += whole[self._lines_read[replica] :]
            self._lines_read[replica] = len(whole)
        return [json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}")]


def _berths(tree):
    if isinstance(tree, dict) and "tenants" in tree:
        tenants = sorted((each["name"], each["gpus"]) for each in tree["tenants"])
        yield tree["name"], (tree["state"], tenants)
    elif isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _berths(part)
