"""Histories that are written out step by step, for the checker's own tests."""

from datetime import UTC, datetime

from stagehand import GATE, INDEX, job

from chaos import fields as f
from chaos.checker import Checker
from closeknit.sandbox import objects


def conditions(status="True", **reasons):
    return [{"type": t, "status": status, "reason": r, "message": "."} for t, r in reasons.items()]


class Story:
    """Four nodes, quota for two, and `train`, a gang of two that runs on n1 and n2."""

    def __init__(self, kind="Job"):
        self.checker = Checker()
        self._revision, self._clock = 0, 1000
        for name in ("n1", "n2", "n3", "n4"):
            self.node(name)
        self.queue()
        self.job("train", 2, kind=kind)
        self.admit("train", "n1", "n2")
        self.job("train", 2, kind=kind, suspend=False)
        for index in (0, 1):
            self.pod("train", index)
        for index in (0, 1):
            self.pod("train", index, f"n{index + 1}")
        self.wait()

    def wait(self, read=True):
        """Ten seconds pass, at whose start the leader may have read everything."""
        if read:
            kinds = ("Node", "SchedulerPolicy", "Workload", *f.JOB_KINDS)
            self.checker.history.note_read(self._clock - 1, dict.fromkeys(kinds, self._revision))
        self._clock += 10

    def put(self, obj, change="MODIFIED"):
        self._revision += 1
        meta = obj["metadata"] | {"uid": f.name_of(obj), "resourceVersion": str(self._revision)}
        self.checker.see(obj["kind"], change, {"spec": {}, "status": {}} | obj | {"metadata": meta})

    def delete(self, kind, name):
        self.put(self.checker.history.now[kind][name], "DELETED")

    def stop(self, name, reason=None):
        pod = self.checker.history.now["Pod"][name]
        said = {"conditions": conditions(DisruptionTarget=reason)} if reason else {}
        self.put(pod | {"status": pod["status"] | said}, "DELETED")

    def node(self, name, ready=True, **spec):
        node = objects.node(name, {objects.RACK: "r1"})
        node["status"]["conditions"][0] |= {"status": str(ready), "lastTransitionTime": self._now()}
        self.put(node | {"spec": spec})

    def policy(self, **spec):
        self.put(objects.policy(**spec))

    def queue(self, name="team", used=8, quota=8):
        usage = [{"resources": [{"total": str(used)}]}]
        status = {"admittedWorkloads": 1, "flavorsUsage": usage}
        status["conditions"] = conditions(Active="Ready")
        self.put(objects.queue(name, quota, cohortName="lab")[0] | {"status": status})

    def job(self, name, pods=1, suspend=True, kind="Job", status=(), notes=(), **options):
        asked = {f.PODS: str(pods), f.GPUS: "4", **dict(notes)}
        spec = {"suspend": suspend and kind in f.SUSPENDABLE}
        made = job(name, pods, spec=spec, annotations=asked, **options)
        self.put(made | {"kind": kind, "status": dict(status)})

    def workload(self, name, reason="PendingEvaluation", status=None, **notes):
        status = status or {"conditions": conditions("False", QuotaReserved=reason)}
        meta = {"name": f"job-{name}", "ownerReferences": [{"name": name}]}
        meta["labels"] = {"kueue.x-k8s.io/job-uid": name}
        self.put({"kind": "Workload", "metadata": meta, "status": status | {"closeknit": notes}})

    def admit(self, name, *nodes, **notes):
        status = {"conditions": conditions(QuotaReserved="QuotaReserved", PodsReady="Started")}
        status["conditions"][0]["lastTransitionTime"] = self._now()
        placed = {"name": "main", "resourceUsage": {f.GPU: str(4 * len(nodes))}}
        status["admission"] = {"clusterQueue": "team", "podSetAssignments": [placed]}
        self.workload(name, status=status, podSets=[{"name": "main", "nodes": nodes}], **notes)

    def swap(self, *nodes):
        self.admit("train", *nodes, swaps=[{"at": self._now()}])

    def evict(self, cause):
        eviction = {"at": self._now(), "cause": cause, "message": "It is for default/other."}
        self.workload("train", lastEviction=eviction)

    def preempt(self, priority_class, cause="InClusterQueue"):
        self.job("other", priority_class=priority_class)
        self.evict(cause)

    def log(self, event, name, gpus):
        line = {"time": self._now(), "event": event, "gpus": gpus, "clusterQueue": "team"}
        line |= {"job": f"default/{name}", "workload": f"default/job-{name}"}
        self.checker.causes.note_log(line)

    def pod(self, name, index, node=None):
        spec = job(name)["spec"]["template"]["spec"]
        spec |= {"nodeName": node} if node else {"schedulingGates": [GATE]}
        meta = {"name": f"{name}-{index}"}
        meta["labels"] = {INDEX: str(index), "closeknit.dev/gang": name}
        status = {"phase": "Running" if node else "Pending"}
        self.put({"kind": "Pod", "metadata": meta, "spec": spec, "status": status})

    def _now(self):
        return datetime.fromtimestamp(self._clock, UTC).isoformat()
