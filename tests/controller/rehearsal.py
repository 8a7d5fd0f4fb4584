"""The offline controller, with a store of objects and stand-ins for all that writes to it.

The reconciler, the kubelets and the controllers of StatefulSets and LeaderWorkerSets are played
here, so that a test can edit an object, let things come to rest, and see which pods were stopped.
"""

import json
import pickle
from itertools import count

from msgspec.structs import replace
from offline import GATE, Offline

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError, encode
from closeknit.apis.jobs import PodGang
from closeknit.apis.salvage import decode_leniently
from closeknit.apis.workload import PodSetUpdate
from closeknit.controller.lifecycle.restore import restore
from closeknit.controller.state.pod_groups import released_pods
from closeknit.controller.state.record import Phase
from closeknit.convert.workloads.prebuilt import is_awaited
from closeknit.files.inventory import CLUSTER, Inventory
from closeknit.jobs import adapter_for, is_job, membership, pod_owners, suspend
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.planning import Planning
from closeknit.sandbox import objects

LWS = "leaderworkerset.sigs.k8s.io/"
REVISION = "controller-revision-hash"


def template(gpus=4, **annotations):
    container = {"name": "main", "resources": {"limits": {objects.GPU: str(gpus)}}}
    meta = {"labels": {keys.QUEUE: "q"}, "annotations": annotations}
    return {"metadata": meta, "spec": {"containers": [container]}}


def manifest(api_version, kind, name, **spec):
    meta = {"name": name, "labels": {keys.QUEUE: "q"}, "annotations": {keys.STATE: keys.QUEUED}}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


class Rehearsal:
    """Two racks of 4-GPU nodes and the queue `q`."""

    def __init__(self, *more, nodes=4, quota=32, **queue):
        self.store, self.stopped = {}, []
        """`stopped` names the running pods that closeknit has deleted."""
        self.stuck = set()
        """The pods that never start, as with a bad image."""
        self.operates = True
        self._serial, self._elapsed = count(1), 0
        self.controller = None
        settings = (*objects.fabric(), *objects.queue("q", quota, **queue))
        for each in (*objects.racks([1, 2], nodes), *settings, *more):
            self.put(each)
        self.restart()

    def restart(self):
        self.load()
        self.rest()

    def load(self):
        """Replace the controller by one that has read the store, and has yet to act."""
        self.controller = controller = Offline(nodes=0)
        controller.now, controller.index.loading = controller.now + self._elapsed, True
        order = [*kinds.CONFIGURATION, *kinds.JOBS, *kinds.GROUP_OWNERS, kinds.POD, kinds.WORKLOAD]
        for key in sorted(self.store, key=lambda key: (order.index(key[0]), key[1])):
            self._notify(self.read(*key))
        restore(controller.transitions, controller.index, controller.checks, controller.now)

    def get(self, kind, name):
        return _copy(self.store[kind, name])

    def read(self, kind, name):
        return decode_leniently(kind, json.dumps(self.store[kind, name]).encode())

    def put(self, obj):
        obj = _copy(obj if isinstance(obj, dict) else encode(obj))
        kind, meta = kinds.find_kind(obj["apiVersion"], obj["kind"]), obj["metadata"]
        old = self.store.get((kind, meta["name"]), {}).get("metadata", {})
        serial = str(next(self._serial))
        meta |= {"uid": old.get("uid", serial), "resourceVersion": serial, "generation": 1}
        self.store[kind, meta["name"]] = obj
        if self.controller:
            self._notify(self.read(kind, meta["name"]))

    def apply(self, *manifests):
        for each in manifests:
            self.put(each)
        self.rest()

    def edit(self, kind, name, **spec):
        obj = self.get(kind, name)
        self.apply(obj | {"spec": obj["spec"] | spec})

    def delete(self, kind, name):
        del self.store[kind, name]
        index = self.controller.index
        if kind == kinds.POD:
            index.delete_pod(f"default/{name}")
        elif kind in kinds.GROUP_OWNERS:
            index.pod_groups.delete_owner(membership.Group(kind, "default", name))
        elif kind in kinds.JOBS:
            index.delete_job(kind.name, "default", name)

    def end(self, name, phase):
        self.apply(self.get(kinds.POD, name) | {"status": _status(phase)})

    def names(self, kind):
        return sorted(name for each, name in self.store if each == kind)

    def running(self):
        """Each running pod's node and UID, by its name."""
        pods = (self.read(kinds.POD, name) for name in self.names(kinds.POD))
        up = (pod for pod in pods if pod.status.phase == "Running")
        return {pod.metadata.name: (pod.spec.node_name, pod.metadata.uid) for pod in up}

    def gpus_charged(self):
        return sum(each.total for each in self.controller.engine.queue_status("q").usage)

    def why(self, name):
        controller = self.controller
        return controller.engine.explain(controller.record(name).key, controller.now)

    def inventory(self):
        inventory = Inventory()
        for key in self.store:
            inventory.add(self.read(*key), CLUSTER)
        return inventory

    def plan(self, inventory=None):
        return Planning(OfflineCluster(inventory or self.inventory(), self.controller.now)).plan()

    def rest(self, seconds=0):
        """Run until nothing changes, and check that `plan` then proposes nothing more."""
        self._elapsed += seconds
        if self.controller is None:
            return
        self.controller.now += seconds
        for _ in range(100):
            before = {key: _copy(obj) for key, obj in self.store.items()}
            if self.operates:
                self._run_operators()
            self.controller.index.settle()
            decided = self.controller.decide()
            for record in list(self.controller.transitions.records.values()):
                self._reconcile(record)
            self.controller.index.settle()
            if self.store == before and not decided and not self.controller.decide():
                break
        else:
            raise AssertionError("it never came to rest")
        records = self.controller.transitions.records.values()
        served = {r.gang.name: r.admission.nodes for r in records if r.is_admitted}
        entries = [each for each in self.plan().workloads if each.state in ("running", "admitted")]
        assert {each.name: [pod.node for pod in each.pods] for each in entries} == served

    def _notify(self, obj):
        kind, index = kinds.kind_of(obj), self.controller.index
        if kind == kinds.POD:
            index.put_pod(obj)
        elif kind == kinds.WORKLOAD:
            index.put_workload(obj)
        elif is_job(obj):
            index.put_job(obj)
        elif kind in kinds.GROUP_OWNERS:
            index.pod_groups.put_owner(obj)
        else:
            try:
                self.controller.sync.put(obj)
            except ObjectError:
                assert kind in (kinds.NODE, kinds.BOOKING)

    def _reconcile(self, record):
        controller, name = self.controller, record.desired_workload.metadata.name
        controller.index.settle()
        work = controller.review(record)
        controller.transitions.write_order.release_written(record.key)
        if record.phase is Phase.DELETED:
            self.store.pop((kinds.WORKLOAD, name), None)
            controller.index.drop(record)
            return
        workload, known = replace(record.desired_workload, status=record.status), record.workload
        if is_awaited(workload):
            return
        if not known or _written(known) != _written(workload):
            self.put(workload)
        job, grouped = record.job, isinstance(record.job, PodGang)
        if record.is_admitted and job and not grouped and record.suspended:
            updates = record.status.closeknit.pod_set_updates
            self.put(suspend.resumed(job, name, {}, updates, record.admission))
        for pod, node in work.pins:
            self._start(pod, node, job)
        for pod in released_pods(record) if record.phase is Phase.PENDING else work.strays:
            self.stopped.append(pod.metadata.name)
            self.delete(kinds.POD, pod.metadata.name)

    def _start(self, pod, node, job):
        if isinstance(job, PodGang):
            queue = "q" if keys.QUEUE in job.metadata.labels else ""
            pod = membership.enrolled(pod, job, adapter_for(job).slot(job, pod)[0], queue, [])
            flavors = [] if node else [self.controller.engine.flavor(objects.FLAVOR)]
            pod = membership.updated(pod, flavors, PodSetUpdate(""))
        pod = encode(membership.ungated(pod))
        pod["metadata"].setdefault("annotations", {})[keys.NODE] = node
        pod["spec"]["nodeName"] = node
        phase = "Pending" if pod["metadata"]["name"] in self.stuck else "Running"
        self.put(pod | {"status": _status(phase)})

    def make_pod(self, name, template, labels=None, annotations=None, owner=None):
        """A gated pod."""
        pod = _copy(template) | {"apiVersion": "v1", "kind": "Pod"}
        meta = pod.setdefault("metadata", {})
        meta["name"], meta["labels"] = name, meta.get("labels", {}) | (labels or {})
        meta["annotations"] = meta.get("annotations", {}) | (annotations or {})
        meta["ownerReferences"] = [_reference(owner)] if owner else []
        pod["spec"]["schedulingGates"] = pod["spec"].get("schedulingGates") or [GATE]
        self.put(pod)

    def _run_operators(self):
        for name in self.names(kinds.STATEFUL_SET):
            self._run_stateful_set(self.get(kinds.STATEFUL_SET, name))
        for name in self.names(kinds.LEADER_WORKER_SET):
            self._run_leader_worker_set(self.get(kinds.LEADER_WORKER_SET, name))

    def _run_stateful_set(self, owner):
        """One step: adopt, create, scale down, or replace the highest pod that is out of date."""
        name, spec, up = owner["metadata"]["name"], owner["spec"], self.running()
        revision = str(hash(json.dumps(spec["template"])))
        ordered = spec.get("podManagementPolicy") != "Parallel"
        start = spec.get("ordinals", {}).get("start", 0)
        wanted = {f"{name}-{each}": each for each in range(start, start + spec["replicas"])}
        own = [each for each in self.names(kinds.POD) if each.rpartition("-")[0] == name]
        pods = {each: self.get(kinds.POD, each) for each in own}
        for pod in pods.values():
            if not pod["metadata"].get("ownerReferences"):
                pod["metadata"]["ownerReferences"] = [_reference(owner)]
                return self.put(pod)
        for each, ordinal in wanted.items():
            if each not in pods:
                labels = {pod_owners.POD_INDEX: str(ordinal), pod_owners.POD_NAME: each}
                self.make_pod(each, spec["template"], labels | {REVISION: revision}, owner=owner)
            if ordered and each not in up:
                return None
        for each in sorted(pods.keys() - wanted.keys(), reverse=True):
            return self.delete(kinds.POD, each)
        rolls = spec.get("updateStrategy", {}).get("type") != "OnDelete"
        for each in reversed(wanted) if rolls else ():
            if each in pods and pods[each]["metadata"]["labels"][REVISION] != revision:
                return self.delete(kinds.POD, each)
            if each not in up:
                break
        return None

    def _run_leader_worker_set(self, owner):
        """One step. Groups are replaced from the highest, each once those above it run."""
        name, spec, up = owner["metadata"]["name"], owner["spec"], self.running()
        shape, groups = spec["leaderWorkerTemplate"], {}
        revision, size = str(hash(json.dumps(shape))), shape["size"]
        for each in self.names(kinds.POD):
            meta = self.get(kinds.POD, each)["metadata"]
            if meta["labels"].get(pod_owners.SET_NAME) == name:
                groups.setdefault(int(meta["labels"][pod_owners.GROUP_INDEX]), {})[each] = meta

        def make(group, index):
            labels = {"name": name, "group-index": group, "worker-index": index}
            labels = {LWS + key: str(value) for key, value in labels.items()}
            labels |= {pod_owners.REVISION: revision, pod_owners.POD_INDEX: str(index or group)}
            own = f"{name}-{group}" + f"-{index}" * bool(index)
            made = shape.get(
                "workerTemplate" if index else "leaderTemplate", shape["workerTemplate"]
            )
            self.make_pod(own, made, labels, {pod_owners.SIZE: str(size)}, owner)

        for group in sorted({*groups, *range(spec["replicas"])}):
            pods, leader = groups.get(group, {}), f"{name}-{group}"
            if pods and (leader not in pods or group >= spec["replicas"]):
                self.delete(kinds.POD, min(pods))
            elif not pods:
                make(group, 0)
            elif len(pods) == 1 and pods[leader]["labels"][pod_owners.REVISION] == revision:
                waits = spec.get("startupPolicy") == "LeaderReady" and leader not in up
                for index in () if waits else range(1, size):
                    make(group, index)
        for group in reversed(range(spec["replicas"])):
            pods, leader = groups.get(group, {}), f"{name}-{group}"
            if leader in pods and pods[leader]["labels"][pod_owners.REVISION] != revision:
                return self.delete(kinds.POD, leader)
            if leader not in pods or len(pods.keys() & up.keys()) < size:
                break
        return None


def _written(workload):
    return workload.metadata.labels, workload.spec, workload.status


def _status(phase):
    return {"phase": phase, "conditions": [{"type": "Ready", "status": str(phase == "Running")}]}


def _reference(owner):
    meta = owner["metadata"]
    kind = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    return kind | {"name": meta["name"], "uid": meta["uid"], "controller": True}


def _copy(obj):
    """A deep copy, in a tenth of the time that `copy.deepcopy` takes."""
    return pickle.loads(pickle.dumps(obj))
