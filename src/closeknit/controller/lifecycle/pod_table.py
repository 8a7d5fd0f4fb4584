"""Keeps the pods that have not ended under their jobs, and tells the engine where they are."""

import time
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.controller.lifecycle.checks import LifecycleChecks
from closeknit.controller.lifecycle.orphan_pods import OrphanPods
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.drains import note_eviction
from closeknit.controller.state.record import GangRecord
from closeknit.controller.state.standalone import StandalonePods
from closeknit.convert.state.pods import is_stuck, node_of
from closeknit.model import BoundPod


class PodTable:
    """The pods by their job's UID. A bound pod is charged under its job's record, if it has one."""

    def __init__(
        self,
        transitions: Transitions,
        checks: LifecycleChecks,
        records: Mapping[str, GangRecord],
        jobs: Mapping[str, Object],
    ) -> None:
        """`records` and `jobs` are by the job's UID."""
        self._transitions, self._checks, self._by_job = transitions, checks, records
        self._pods: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._owners: dict[str, str] = {}
        self._nodes: dict[str, str] = {}
        self._leaving: dict[str, Pod] = {}
        self._standalone = StandalonePods()
        self.orphans = OrphanPods(transitions, self._owners, jobs)

    def owner(self, key: str) -> str:
        """The UID of the pod's job, or ""."""
        return self._owners.get(key, "")

    def get(self, key: str) -> Pod | None:
        return self.of(self.owner(key)).get(key)

    def of(self, uid: str) -> dict[str, Pod]:
        return self._pods.get(uid, {})

    def shared_with(self, uid: str) -> dict[str, Pod]:
        """A job's pods, in a dictionary that stays current for as long as the job has a record."""
        return self._pods[uid]

    def put(self, pod: Pod, uid: str) -> None:
        key = pod.metadata.key
        if self._owners.get(key, uid) != uid:
            self.delete(key)
        if uid:
            self._owners[key] = uid
            self._pods[uid][key] = pod
        self._charge(pod, uid)
        self._changed(uid, self._nodes.get(key))

    def load_unmanaged(self, pod: BoundPod) -> None:
        """At a start, do what `put` would for a pod that `as_unmanaged` has converted."""
        self._nodes[pod.key] = pod.node
        self._transitions.sync.put_bound_pod(pod)

    def delete(self, key: str) -> None:
        self.orphans.forget(key)
        if host := self._standalone.delete(key):
            self._checks.pods_changed(host)
        uid = self._owners.pop(key, "")
        if uid:
            del self._pods[uid][key]
            if not self._pods[uid] and uid not in self._by_job:
                del self._pods[uid]
        self._leaving.pop(key, None)
        self._transitions.sync.delete_pod(key)
        self._changed(uid, self._nodes.pop(key, None))

    def give_up_on_stuck_pods(self, now: float) -> None:
        """No event marks the moment from which a deleted pod is no longer expected to go."""
        for key, pod in list(self._leaving.items()):
            if is_stuck(pod, now):
                uid = self.owner(key)
                self._charge(pod, uid)
                self._changed(uid, self._nodes.get(key))
                del self._leaving[key]

    def charge_all(self, uid: str) -> None:
        """Call it when a job has gained or lost its record."""
        for pod in self._pods[uid].values():
            self._charge(pod, uid)
        if not self._pods[uid] and uid not in self._by_job:
            del self._pods[uid]

    def follow(self, record: GangRecord, *, stands_alone: bool) -> None:
        """Begin or cease to charge a record for the pods that another controller makes for it."""
        pods = self._standalone.add(record) if stands_alone else self._standalone.remove(record)
        for pod in pods:
            self._charge(pod, self.owner(pod.metadata.key))

    def _charge(self, pod: Pod, uid: str) -> None:
        record, key = self._by_job.get(uid), pod.metadata.key
        # A released pod counts from its release: it may be bound before we hear of it.
        if record and not pod.spec.node_name and (node := node_of(pod)):
            pod = replace(pod, spec=replace(pod.spec, node_name=node))
        if record:
            note_eviction(record, pod)
            self._standalone.delete(key)
        elif host := self._standalone.put(pod):
            self._checks.pods_changed(host)
        self.orphans.put(pod, record is not None)
        if pod.spec.node_name:
            self._nodes[key] = pod.spec.node_name
        if pod.metadata.deletion_timestamp:
            self._leaving[key] = pod
        else:
            self._leaving.pop(key, None)
        gang = record or host
        self._transitions.sync.put_pod(pod, gang.key if gang else None, time.time())

    def _changed(self, uid: str, node: str | None) -> None:
        if record := self._by_job.get(uid):
            self._checks.pods_changed(record)
        for neighbour in self._transitions.on_node(node or ""):
            if neighbour.since is not None:
                self._checks.pods_changed(neighbour)
