"""What the cluster tests share. It judges by the API server, never by the controller's memory."""

from collections import Counter

from agreement import assigned_nodes
from barrier import catch_up

from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU, RACK

GATE = {"name": "kueue.x-k8s.io/topology"}
INDEX = "batch.kubernetes.io/job-completion-index"
QUEUE = "kueue.x-k8s.io/queue-name"
FILLER = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "filler"},
    "value": -1,
}
PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def job(name, pods=1, *, queue="team", spec=None, labels=None, annotations=None, **options):
    made = objects.job(name, pods, queue=queue, **options)
    made["spec"] |= spec or {}
    made["metadata"]["labels"] |= labels or {}
    made["metadata"]["annotations"] = annotations or {}
    return made


def pod(name, gpus=4, spec=None, **metadata):
    made = job(name, gpus=gpus)["spec"]["template"]["spec"] | (spec or {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": made}


def on_rack(number):
    return {RACK: f"r{number:02}"}


def condition(obj, type_):
    found = (each for each in obj.get("status", {}).get("conditions", []) if each["type"] == type_)
    return next(found, {})


def by_index(pods):
    return {int(pod["metadata"]["labels"][INDEX]): pod for pod in pods}


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


def racks_of(pods):
    return {node[:3] for node in nodes_of(pods)}


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


class Stage:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.serve = None
        self._gpus = {}
        self._quota = None
        sandbox.install_crds()
        self._path = sandbox.resource("Workload").path()
        self._start = sandbox.connection.request("GET", self._path)["metadata"]["resourceVersion"]

    def build(self, *more, racks=1, nodes=2, quota=None, start=True, **queue):
        """Racks of 4-GPU nodes, the queue `team`, two priority classes and a controller."""
        self.add_nodes(objects.racks(range(1, racks + 1), nodes))
        self._quota = 4 * racks * nodes if quota is None else quota
        classes = [
            objects.kueue("WorkloadPriorityClass", name, value=value)
            for name, value in (("high", 100), ("low", -100))
        ]
        self.sandbox.apply(
            objects.fabric(), objects.queue("team", self._quota, **queue), classes, *more
        )
        if "cohortName" in queue:
            self._quota = None
        if start:
            self.start()

    def add_nodes(self, nodes):
        self.know_nodes(nodes)
        self.sandbox.create_all(nodes)

    def know_nodes(self, nodes):
        """Note their sizes, for the audit."""
        for node in nodes:
            hostname = node["metadata"]["labels"]["kubernetes.io/hostname"]
            self._gpus[hostname] = int(node["status"]["allocatable"][GPU])

    def start(self, **options):
        self.serve = self.sandbox.serve(**options)

    def submit(self, name, pods=1, **options):
        return self.sandbox.create(job(name, pods, **options))

    def run(self, name, pods=1, **options):
        """Its pods, once they all run and, if it was queued, closeknit has seen that."""
        queued = self.submit(name, pods, **options)["spec"]["suspend"]
        running = self.sandbox.wait_running(name, pods)
        if queued:
            self.until(name, "PodsReady")
        return running

    def workload(self, name, namespace="default"):
        uid = self.sandbox.get("Job", name, namespace)["metadata"]["uid"]
        found = self.sandbox.list("Workload", namespace, labels=f"kueue.x-k8s.io/job-uid={uid}")
        return found[0] if found else {}

    def until(self, name, type_, status="True", reason=None, saying="", namespace="default"):
        """The Job's Workload, once it has such a condition."""

        def probe():
            workload = self.workload(name, namespace)
            found = condition(workload, type_)
            matches = found.get("status") == status and reason in (None, found["reason"])
            return matches and saying in found.get("message", "") and workload

        return self.sandbox.wait_until(probe, f"{name}: {type_}={status} {reason} {saying}", 30)

    def waits(self, name, reason=None, saying="", namespace="default"):
        """The message with which it waits."""
        workload = self.until(name, "QuotaReserved", "False", reason, saying, namespace)
        return condition(workload, "QuotaReserved")["message"]

    def gated(self, name, count):
        def probe():
            pods = [
                p for p in self.sandbox.pods(name) if GATE in p["spec"].get("schedulingGates", [])
            ]
            return len(pods) == count and pods

        return self.sandbox.wait_until(probe, f"{count} gated pods of {name}")

    def events(self, kind, name):
        fields = f"involvedObject.kind={kind},involvedObject.name={name}"
        return {e["reason"]: e["message"] for e in self.sandbox.list("Event", fields=fields)}

    def suspend(self, name, suspend=True):
        return self.sandbox.patch("Job", name, {"spec": {"suspend": suspend}})

    def history(self):
        """Every change to a Workload since the test began, in the API server's order."""
        last = objects.kueue("Workload", "", spec={"podSets": []})
        last["metadata"] = {"generateName": "end-", "labels": {"kueue.x-k8s.io/job-uid": "none"}}
        uid = self.sandbox.create(last)["metadata"]["uid"]
        for event in self.sandbox.connection.stream(
            f"{self._path}?watch=1&resourceVersion={self._start}"
        ):
            if event["object"]["metadata"].get("uid") == uid:
                return
            yield event["type"], event["object"]

    def evictions(self):
        """The Jobs that have been evicted, once for each time. None is still on its way."""
        catch_up(self.sandbox, needs_leader=False)
        evicted, names = set(), []
        for _, workload in self.history():
            uid = workload["metadata"]["uid"]
            if condition(workload, "Evicted").get("status") != "True":
                evicted.discard(uid)
            elif uid not in evicted:
                evicted.add(uid)
                names.append(workload["metadata"]["ownerReferences"][0]["name"])
        return names

    def forget_history(self):
        """A restarted API server may no longer have it."""
        reply = self.sandbox.connection.request("GET", self._path)
        self._start = reply["metadata"]["resourceVersion"]

    def audit(self):
        """At no moment did the Workloads promise a node's GPUs, or the queue's, twice."""
        booked = {}
        for change, workload in self.history():
            uid = workload["metadata"]["uid"]
            booked.pop(uid, None)
            admission = workload.get("status", {}).get("admission")
            if change == "DELETED" or not admission or condition(workload, "Finished"):
                continue
            nodes = assigned_nodes(workload)
            total = int(admission["podSetAssignments"][0]["resourceUsage"].get(GPU, 0))
            gpus = Counter({node: n * total // len(nodes) for node, n in Counter(nodes).items()})
            booked[uid] = (admission["clusterQueue"], gpus)
            used = sum((gpus for _, gpus in booked.values()), Counter())
            assert all(used[node] <= self._gpus[node] for node in used), used
            team = sum(gpus.total() for queue, gpus in booked.values() if queue == "team")
            assert self._quota is None or team <= self._quota
