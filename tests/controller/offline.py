"""The controller's life cycle with no API server: tests hand it the objects that a watch would."""

import json
import time
from datetime import UTC, datetime
from itertools import count

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.controller.lifecycle.checks import LifecycleChecks
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.lifecycle.restore import restore
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.engine import Engine
from closeknit.jobs import suspend
from closeknit.sandbox import objects

INDEX = "batch.kubernetes.io/job-completion-index"
GATE = {"name": "kueue.x-k8s.io/topology"}


class Offline:
    """One rack of 4-GPU nodes and the queue `q`."""

    def __init__(self, *more, nodes=2, quota=8, **queue):
        self._versions = count(1)
        self.sync = EngineSync(Engine())
        self.engine = self.sync.engine
        self.transitions = Transitions(self.sync, lambda key: None)
        self.checks = LifecycleChecks(self.transitions, lambda key, at: None)
        self.index = ObjectIndex(self.transitions, self.checks)
        self.now = time.time()
        self.nodes = {each["metadata"]["name"]: each for each in objects.racks([1], nodes)}
        queues = objects.queue("q", quota, **queue)
        for each in (*self.nodes.values(), *objects.fabric(), *queues, *more):
            self.sync.put(self.stored(each))
        restore(self.transitions, self.index, self.checks, self.now)

    def stored(self, manifest):
        """As the API server would return it."""
        kind, name = kinds.find_kind(manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
        meta = {"uid": name["name"], "generation": 1, "resourceVersion": str(next(self._versions))}
        return decode(kind, json.dumps(manifest | {"metadata": meta | name}).encode())

    def record(self, name):
        records = self.transitions.records.values()
        return next((each for each in records if each.gang.name == name), None)

    def submit(self, name, pods=1, **options):
        """A Job that the webhook has suspended."""
        job = self.stored(objects.job(name, pods, queue="q", **options))
        self.put_job(suspend.queued(job))
        return self.record(name)

    def put_job(self, job):
        version = str(next(self._versions))
        self.index.put_job(replace(job, metadata=replace(job.metadata, resource_version=version)))

    def put_pod(self, job, index, node="", phase="Running", meta=(), **status):
        """A gated pod, or one that is bound to `node`."""
        spec = objects.job(job)["spec"]["template"]["spec"]
        spec |= {"nodeName": node} if node else {"schedulingGates": [GATE]}
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job}
        meta = {"name": f"{job}-{index}", "labels": {INDEX: str(index)}, **dict(meta)}
        meta["ownerReferences"] = [owner | {"controller": True}]
        status["phase"] = phase if node else "Pending"
        if status["phase"] == "Running":
            status.setdefault("conditions", [{"type": "Ready", "status": "True"}])
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}
        self.index.put_pod(self.stored(pod))

    def put_node(self, name, spec=(), **ready):
        """With its spec, and the fields of its Ready condition, set anew."""
        node = self.nodes[name]
        status = node["status"] | {"conditions": [{"type": "Ready", "status": "True", **ready}]}
        self.sync.put(self.stored(node | {"spec": dict(spec), "status": status}))

    def at(self, seconds):
        """A timestamp so long from now."""
        return datetime.fromtimestamp(int(self.now + seconds), UTC).isoformat()

    def decide(self):
        decisions = self.engine.decide(self.now)
        for decision in decisions:
            self.transitions.carry_out(decision, self.now)
        return decisions

    def review(self, record, seconds=0):
        """What the reconciler would then do to its pods."""
        self.now += seconds
        self.checks.review(record, self.now)
        return self.checks.review_pods(record, self.now)

    def resume(self, record):
        self.put_job(suspend.resumed(record.job, record.desired_workload.metadata.name, {}))

    def run(self, name, pods=1, **options):
        record = self.submit(name, pods, **options)
        self.decide()
        self.resume(record)
        for index in range(pods):
            self.put_pod(name, index)
        for index, (_, node) in enumerate(self.review(record).pins):
            self.put_pod(name, index, node)
        self.review(record)
        return record
