"""Matches jobs, Workloads and pods to records, in whatever order their watches bring them."""

import logging
import time

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang, TrainJob
from closeknit.apis.meta import Object
from closeknit.apis.workload import Workload
from closeknit.controller.lifecycle.checks import LifecycleChecks
from closeknit.controller.lifecycle.pod_table import PodTable
from closeknit.controller.lifecycle.stored_workloads import blank_record, take_edits, to_create
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state import kueue_pods
from closeknit.controller.state.allocations import RecordAllocations
from closeknit.controller.state.node_failures import note_end
from closeknit.controller.state.pod_groups import with_pods_to_come
from closeknit.controller.state.record import GangRecord, Phase, is_newer
from closeknit.convert.state.kueue_jobs import with_annotations
from closeknit.convert.workloads import prebuilt
from closeknit.convert.workloads.workloads import (
    draft_workload,
    is_admitted,
    is_finished,
    opts_in,
)
from closeknit.jobs import (
    adapter_for,
    is_cleanup_pod,
    job_uid,
    labelled_jobs,
    on_its_own,
    parent_of,
    suspend,
    together,
)
from closeknit.jobs.membership import Group, follows_its_job
from closeknit.jobs.owner_tree import OwnerTree
from closeknit.jobs.pod_group_index import PodGroupIndex

log = logging.getLogger(__name__)

_WITH_STATUS = (kinds.POD_GROUP, kinds.VOLCANO_POD_GROUP)


class ObjectIndex:
    """The watched jobs, Workloads and pods, each tied to its gang's record.

    Until `loading` is turned off it only collects, so that nothing acts on half a picture.
    """

    def __init__(self, transitions: Transitions, checks: LifecycleChecks) -> None:
        self.loading = True
        self.catalog = transitions.sync.catalog
        self.jobs: dict[str, Object] = {}
        """By UID."""
        self._allocations = RecordAllocations(transitions.sync.catalog)
        self.pod_groups = PodGroupIndex(self._allocations.of)
        self.changed_groups: set[Group] = set()
        """For whoever writes their status."""
        self._owner_tree = OwnerTree[str]()
        self._transitions = transitions
        self._checks = checks
        self._uids: dict[tuple[str, str, str], str] = {}
        self._by_job: dict[str, GangRecord] = {}
        self._left_alone: set[str] = set()
        """Jobs that were running before closeknit could have suspended them."""
        self._own_jobs: set[str] = set()
        """Jobs that have a parent, and yet a Workload of their own."""
        self._awaiting: set[str] = set()
        """Jobs that wait for their prebuilt Workloads."""
        self._successors: dict[str, str] = {}
        """The UID of the job that waits for each Workload's name to come free."""
        self._apart: dict[str, str] = {}
        """The UID of the job of each pod that opts in by its own labels."""
        self._listed: dict[str, Workload] = {}
        """The Workloads that wait for `load_workloads`."""
        self.pods = PodTable(transitions, checks, self._by_job, self.jobs)

    def put_job(self, job: Object, manifest: msgspec.Raw | None = None) -> None:
        job = on_its_own(job) if job.metadata.uid in self._own_jobs else job
        meta = job.metadata
        name = (kinds.kind_of(job).name, meta.namespace, meta.name)
        if meta.deletion_timestamp or self._uids.get(name, meta.uid) != meta.uid:
            self.delete_job(*name)
        if not meta.deletion_timestamp and is_newer(job, self.jobs.get(meta.uid)):
            self._uids[name] = meta.uid
            first = meta.uid not in self.jobs
            self.jobs[meta.uid] = job
            for pod in list(self.pods.of(meta.uid).values()) if first else ():
                if not together(pod, job):
                    self._file(pod)
            self._link(job)
            self._refresh(self._owner_tree.top(meta.uid))
            if manifest and (record := self._by_job.get(meta.uid)) and record.workload is None:
                record.manifest = bytes(manifest)

    def _link(self, job: Object) -> None:
        uid, parent = job.metadata.uid, owner.uid if (owner := parent_of(job)) else None
        if parent != self._owner_tree.parent(uid):
            top = self._owner_tree.top(uid)
            self._owner_tree.link(uid, parent)
            for pod in list(self.pods.of(top).values()):
                self._file(pod)

    def delete_job(self, kind: str, namespace: str, name: str) -> None:
        uid = self._uids.pop((kind, namespace, name), "")
        self._forget(uid)
        if (top := self._owner_tree.top(uid)) != uid:
            self._owner_tree.link(uid, None)
            self._refresh(top)

    def settle(self) -> None:
        """Catch up with the gangs that are made of pods. One pass serves many events."""
        if not self.pod_groups.stale:
            return
        changes = self.pod_groups.settle()
        self.changed_groups.update(g for g in changes.groups if g.kind in _WITH_STATUS)
        for uid in changes.gone:
            self._forget(uid)
        self.jobs |= {gang.metadata.uid: gang for gang in changes.gangs}
        for pod in changes.moved:
            self._file(pod)
        for gang in changes.gangs:
            record = self._by_job.get(gang.metadata.uid)
            if record and record.phase is Phase.FINISHED and not gang.outcome:
                self._transitions.withdraw(record)  # Its name is being used again.
            self._refresh(gang.metadata.uid)

    def record_of(self, uid: str) -> GangRecord | None:
        """The record of the job or gang of pods with that UID."""
        return self._by_job.get(uid)

    def take_in(self, job: Object) -> None:
        """Bring its record up to date, making one if the job has opted in."""
        now, uid, job = time.time(), job.metadata.uid, self._resolved(job)
        awaited = self._take_prebuilt(job)
        record = self._by_job.get(uid) or self._enrol(job, now)
        if record and awaited:
            record.desired_workload = prebuilt.awaiting(record.desired_workload, awaited)
        if record and record.phase is not Phase.DELETED:
            record.job = with_annotations(job, record.inherited)
            self._checks.review(record, now)
            self._transitions.wake(record.key)

    def reconsider(self) -> None:
        """After a change to the queues, which may have opted jobs in, or to a training runtime."""
        for uid, job in list(self.jobs.items()):
            if uid not in self._by_job or isinstance(job, TrainJob):
                self.take_in(job)

    def load_workloads(self) -> None:
        """Make their records. Which gangs a StatefulSet has depends on all of its Workloads."""
        for workload in self._listed.values():
            self._allocations.put(workload)
            job = self.jobs.get(owner.uid) if (owner := workload.metadata.owner) else None
            if job and parent_of(job) and together(job, workload) and suspend.state_of(job):
                self._own_jobs.add(job.metadata.uid)
                self.jobs[job.metadata.uid] = job = on_its_own(job)
                self._link(job)
        self.settle()
        # Kueue leaves an elastic job a Workload for each size. The first to load gets the job.
        listed = self._listed.values()
        for workload in sorted(listed, key=lambda each: (not is_admitted(each), is_finished(each))):
            self._load(workload)
        self._listed.clear()
        self.settle()

    def put_workload(self, workload: Workload) -> None:
        if self.loading:
            self._listed[workload.metadata.key] = workload
            return
        if group := self._allocations.changed_by(workload):
            self.pod_groups.reallocate(group)
        record = self._transitions.records.get(workload.metadata.key)
        if record is None:
            record = self._load(workload)
        elif is_newer(workload, record.workload):
            take_edits(self._transitions, record, workload)
        else:
            return
        self._checks.review(record, time.time())
        self._transitions.wake(record.key)
        for uid in sorted(self._awaiting) if record.job is None else ():
            self._refresh(uid)

    def delete_workload(self, key: str) -> None:
        """A job's Workload is only its record here, so it is made again and the job runs on."""
        self._listed.pop(key, None)
        if record := self._transitions.records.get(key):
            record.workload = record.spec_sent = None
            if record.job is None:
                self._transitions.withdraw(record)
            self._transitions.wake(key)

    def drop(self, record: GangRecord) -> None:
        """Once its Workload has gone."""
        self._unregister(record)
        self._refresh(self._successors.pop(record.key, ""))
        if record.job:
            self._refresh(record.job.metadata.uid)

    def put_pod(self, pod: Pod) -> None:
        key, pod = pod.metadata.key, kueue_pods.as_ours(pod)
        known = self.pod_groups.pod(key) or self.pods.get(key)
        if is_newer(pod, known):
            self._group(pod)
            self._file(pod)

    def _group(self, pod: Pod) -> None:
        """Give a pod to the pod groups, unless its job's Workload already counts it."""
        key = pod.metadata.key
        self._apart.pop(key, None)
        self.pod_groups.put_pod(pod)
        if not (self.pod_groups.pod(key) and (uid := self._job_of(pod))):
            return
        job = record.job if (record := self._by_job.get(uid)) else None
        if job and together(pod, job) and follows_its_job(pod) and not suspend.gates_its_pods(job):
            self.pod_groups.delete_pod(key)
        elif not pod.ended:
            self._apart[key] = uid

    def _pods_apart(self, job: Object) -> list[Pod]:
        """Its pods that opt in by their own labels."""
        if isinstance(job, PodGang) or kinds.kind_of(job) in kinds.QUEUED_WHOLE:
            return []
        own = (key for key, uid in self._apart.items() if uid == job.metadata.uid)
        return [pod for pod in map(self.pod_groups.pod, own) if pod and together(pod, job)]

    def delete_pod(self, key: str) -> None:
        self._apart.pop(key, None)
        self.pod_groups.delete_pod(key)
        self.pods.delete(key)

    def _file(self, pod: Pod) -> None:
        key = pod.metadata.key
        if record := self._by_job.get(self.pods.owner(key)):
            self._checks.review_head(record, pod, time.time())
        if pod.ended:
            if record:
                note_end(record, pod, self._transitions.engine.policy, time.time())
            self.pods.delete(key)
            return
        uid = self.pod_groups.gang_uid(pod) or self._job_of(pod)
        if uid in self.jobs and not together(pod, self.jobs[uid]):
            uid = ""
        self.pods.put(pod, uid)

    def _job_of(self, pod: Pod) -> str:
        """A pod stays with its JobSet, say, after the Job between them has gone."""
        uid, key = job_uid(pod), pod.metadata.key
        uid = uid or next(filter(None, map(self._uids.get, labelled_jobs(pod))), "")
        if is_cleanup_pod(pod, self.jobs):
            return uid
        if uid and uid not in self.jobs and (last := self.pods.owner(key)):
            return last if job_uid(self.pods.of(last)[key]) == uid and last in self.jobs else uid
        return self._owner_tree.top(uid)

    def _resolved(self, job: Object) -> Object:
        if isinstance(job, PodGang):
            uids = set(map(job_uid, self.pods.of(job.metadata.uid).values()))
            return with_pods_to_come(job, (self.jobs[uid] for uid in uids if uid in self.jobs))
        found = (self.jobs[uid] for uid in self._owner_tree.descendants(job.metadata.uid))
        below = [each for each in found if together(each, job)]
        runtimes = self._transitions.sync.catalog.training_runtimes
        resolved: Object = adapter_for(job).resolved(job, below, runtimes)
        return resolved

    def _refresh(self, uid: str) -> None:
        if not self.loading and uid in self.jobs:
            self.take_in(self.jobs[uid])

    def _forget(self, uid: str) -> None:
        self.jobs.pop(uid, None)
        self._left_alone.discard(uid)
        self._own_jobs.discard(uid)
        self._awaiting.discard(uid)
        if record := self._by_job.get(uid):
            self._transitions.withdraw(record)

    def _take_prebuilt(self, job: Object) -> str | None:
        """Give a new job the record of the Workload that it names. Returns why it must wait."""
        meta, catalog = job.metadata, self._transitions.sync.catalog
        name, waiting = prebuilt.prebuilt_name(job), self._by_job.get(meta.uid)
        if waiting and meta.uid not in self._awaiting:
            return None
        self._awaiting.discard(meta.uid)
        adapter = adapter_for(job)
        held = adapter.suspended(job) and (suspend.state_of(job) or isinstance(job, PodGang))
        host, why = self._transitions.records.get(f"{meta.namespace}/{name}"), None
        if wanted := name and held and opts_in(job, catalog) and not adapter.outcome(job):
            stored = None
            if host and host.phase is not Phase.DELETED:
                stored = replace(host.desired_workload, status=host.status)
            why = prebuilt.why_unusable(stored, job, catalog)
        if why:
            self._awaiting.add(meta.uid)
            return why
        if waiting:
            self._transitions.withdraw(waiting)
            self._unregister(waiting)
        if wanted and host:
            self.pods.follow(host, stands_alone=False)
            taken = prebuilt.taken_by(job, host.desired_workload, catalog)
            host.job, host.desired_workload = job, to_create(taken.metadata, taken)
            self._register(host)
        return None

    def _enrol(self, job: Object, now: float) -> GangRecord | None:
        adapter, catalog = adapter_for(job), self._transitions.sync.catalog
        if adapter.outcome(job) or not opts_in(job, catalog):
            return None
        draft = draft_workload(job, catalog)
        if draft.metadata.key in self._transitions.records:
            # That Workload was found with no job, or its job's name has the same short hash.
            self._successors[draft.metadata.key] = job.metadata.uid
            return None
        pods = self.pods.of(job.metadata.uid)
        versions = (each.metadata.resource_version for each in (job, *pods.values()))
        noted = draft.metadata.annotations | {keys.ARRIVAL: next(filter(None, versions), "")}
        record = blank_record(
            replace(draft, metadata=replace(draft.metadata, annotations=noted)), job
        )
        record.pods = pods
        running = self._checks.read(record, now)
        ours = suspend.state_of(job) or isinstance(job, PodGang)
        if record.gang.unmanaged and not (record.is_unreadable and ours):
            running, record.source = None, None
        bound = (pod for pod in self._pods_apart(job) if pod.spec.node_name)
        if not ours and any(map(self.pod_groups.gang_uid, bound)):
            running = None  # It would be rolled back for lack of the pods that are in other gangs.
            self._left_alone.add(job.metadata.uid)
        if running is None and self._predates_us(job):
            return None
        self._register(record)
        if running:
            self._transitions.admit(record, running, (), now)
        return record

    def _predates_us(self, job: Object) -> bool:
        """Whether it has begun without passing the webhook. Stopping it would lose its work."""
        adapter, uid = adapter_for(job), job.metadata.uid
        if suspend.state_of(job) or isinstance(job, PodGang):
            return False
        bound = any(pod.spec.node_name for pod in self.pods.of(uid).values())
        paused = adapter.suspended(job) and adapter.started_at(job) is not None
        begun = bound or paused or adapter.completed(job) or adapter.has_begun(job)
        if uid not in self._left_alone and begun:
            log.info("%s began before it was queued, and is left alone", kinds.describe(job))
            self._left_alone.add(uid)
        return uid in self._left_alone

    def _load(self, workload: Workload) -> GangRecord:
        """A record for a Workload that was there before this process, or that stands alone."""
        meta, owner = workload.metadata, workload.metadata.owner
        owned = owner is not None and (owner.api_version, owner.kind) in (
            (kind.api_version, kind.name) for kind in kinds.job_kinds()
        )
        job = self.jobs.get(owner.uid) if owner and owned else None
        if keys.GANG in meta.annotations:
            self.settle()
            job = self.jobs.get(meta.labels.get(keys.JOB_UID, ""))
        elif kueue_pods.is_for_pods(workload):
            self.settle()
            job, owned = self.jobs.get(kueue_pods.gang_uid(workload, self.pod_groups)), True
            if job:  # If it must be made again, its owners will have gone.
                ours = draft_workload(job, self._transitions.sync.catalog).metadata
                meta = replace(ours, name=meta.name)
        job = job and self._resolved(job)
        if job and (job.metadata.uid in self._by_job or job.metadata.namespace != meta.namespace):
            job = None
        record = blank_record(workload, job)
        record.workload, record.status = workload, workload.status
        if job:
            record.desired_workload = to_create(meta, workload)
        self._register(record)
        # Deleting a job but not what it owns takes the owner away, and leaves the label.
        orphaned = job is None and (owned or (owner is None and keys.JOB_UID in meta.labels))
        # A pod group may use the name of one that has finished.
        reused = is_finished(workload) and isinstance(job, PodGang) and not job.outcome
        if job is None and not orphaned:
            self.pods.follow(record, stands_alone=True)
        if orphaned or reused or is_finished(workload):
            self._transitions.withdraw(
                record, Phase.DELETED if orphaned or reused else Phase.FINISHED
            )
        return record

    def _register(self, record: GangRecord) -> None:
        self._transitions.records[record.key] = record
        self._allocations.follow(record)
        if record.job:
            uid = record.job.metadata.uid
            self._by_job[uid] = record
            record.pods = self.pods.shared_with(uid)
            for pod in self._pods_apart(record.job):
                self._group(pod)
                self._file(pod)
            self.pods.charge_all(uid)

    def _unregister(self, record: GangRecord) -> None:
        del self._transitions.records[record.key]
        self._allocations.forget(record)
        self.pods.follow(record, stands_alone=False)
        if record.job and self._by_job.pop(record.job.metadata.uid, None):
            self.pods.charge_all(record.job.metadata.uid)
