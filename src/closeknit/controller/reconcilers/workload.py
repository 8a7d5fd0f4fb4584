"""Brings one gang's Workload, job and pods in line with its record, in a crash-safe order."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Job, Pod, PodTemplate
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.patches import merge_patch, patch_for
from closeknit.apis.salvage import decode_leniently
from closeknit.apis.workload import PodSetUpdate, Workload, WorkloadStatus
from closeknit.controller.lifecycle.checks import LifecycleChecks, PodWork
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.lifecycle.transitions import Transitions, has_stopped
from closeknit.controller.reconcilers.kueue_finalizers import remove_finalizers
from closeknit.controller.reconcilers.pod_actions import (
    disrupt,
    evict_pod,
    force_delete,
    pin_patch,
    seen_by_owners,
    stop_counting,
    tolerating,
)
from closeknit.controller.reconcilers.provisioning_requests import RequestReconciler
from closeknit.controller.reconcilers.volcano_pod_groups import pod_groups_of
from closeknit.controller.reconcilers.workload_client import WorkloadClient
from closeknit.controller.runtime.event_recorder import EventRecorder
from closeknit.controller.state.pod_groups import is_pod_group, released_pods
from closeknit.controller.state.record import GangRecord, Phase, is_newer, with_condition
from closeknit.convert.state.check_states import merged
from closeknit.convert.workloads.prebuilt import is_awaited, is_prebuilt
from closeknit.install.webhooks import NAME
from closeknit.jobs import adapter_for, is_job, membership, suspend
from closeknit.kube import ApiError, Client
from closeknit.model import Admission, Flavor, Misconfigured

log = logging.getLogger(__name__)

_POD_WRITES_AT_ONCE = 32


class WorkloadReconciler:
    """The reconciler for one gang's Workload, job and pods.

    The record may change at every `await`. Whatever changes it also queues another turn.
    """

    def __init__(
        self,
        client: Client,
        transitions: Transitions,
        index: ObjectIndex,
        checks: LifecycleChecks,
        events: EventRecorder,
    ) -> None:
        self._client = client
        self._transitions = transitions
        self._write_order = transitions.write_order
        self._index = index
        self._checks = checks
        self._events = events
        self._store = WorkloadClient(client)
        self.requests = RequestReconciler(client, transitions, checks.verdicts.provisioning)
        self._pod_writes = asyncio.Semaphore(_POD_WRITES_AT_ONCE)

    def is_urgent(self, key: str) -> bool:
        """Whether pods are waiting to start, or to stop, on this gang's writes."""
        record = self._transitions.records.get(key)
        return bool(record and (record.admission or self._write_order.is_freeing(key)))

    async def reconcile(self, key: str) -> None:
        self._index.settle()
        record = self._transitions.records.get(key)
        if record is None:
            return
        self._checks.review(record, time.time())
        if record.phase is Phase.DELETED:
            await self._remove(record)
            return
        if record.inherited and record.job:
            await self._annotate(record, record.job)
        work = self._checks.review_pods(record, time.time())
        admission = record.admission
        # The Job controller counts an evicted pod as failed within about a second.
        finalizer = adapter_for(record.job).tracking_finalizer if record.job else None
        await _all(stop_counting(self._client, pod, finalizer) for pod in work.drained)
        if not await self._write_workload(record):
            return
        if record.admission is not admission:
            return
        if record.phase is Phase.FINISHED:
            self._write_order.release_written(key)
        elif admission is None or admission.reserved:
            await self._stop(record)
        else:
            await self._start(record, work)
        stranded = self._checks.stranded(record, time.time())
        await _all(force_delete(self._client, pod) for pod in stranded)
        if record.admission is admission:
            await self.requests.reconcile(record)

    async def _annotate(self, record: GangRecord, job: Object) -> None:
        patch = {"metadata": {"annotations": record.inherited}}
        try:
            answer = await self._patch(job, patch, guard={"uid": job.metadata.uid})
        except ApiError as error:
            if not error.refused:
                raise
            # Other gangs may be waiting on its status.
            log.warning("Cannot annotate %s: %s", kinds.describe(job), error)
            return
        record.inherited = {}
        if job.metadata.uid in self._index.jobs:
            self._index.put_job(decode_leniently(kinds.kind_of(job), answer))

    async def _remove(self, record: GangRecord) -> None:
        if workload := record.workload:
            await remove_finalizers(self._client, workload)  # Or its admission would linger.
            await self._client.delete(kinds.path_of(workload), workload.metadata.uid)
        self._write_order.release_written(record.key)
        job = record.job and self._index.jobs.get(record.job.metadata.uid)
        if job and not is_pod_group(record):
            await self._edit_job(job, suspend.annotated(job, keys.STATE, None))
        self._index.drop(record)

    async def _write_workload(self, record: GangRecord) -> bool:
        """False where its status must wait for other gangs' writes, or has changed meanwhile."""
        wanted, stored = record.desired_workload, record.workload
        if stored is None and record.phase is not Phase.FINISHED and not is_awaited(wanted):
            await self._create(record)
        elif (
            stored
            and is_prebuilt(stored, record.job)
            and keys.JOB_UID not in stored.metadata.labels
        ):
            await self._keep(record, self._store.write_owner(stored, wanted))
        await self._write_spec(record)
        key, status = record.key, record.status
        if not self._write_order.may_evict(key) or not self._write_order.may_take(key):
            return False
        if self._write_order.owes_intent(key):
            await self._write_status(record, _intent_alone(record))
            if record.status.closeknit.intent is status.closeknit.intent:
                self._write_order.intent_written(key)
            self._transitions.wake(key)
            return False
        if status.closeknit.intent:
            record.update_own_status(intent=None)
        status, admission, events = record.status, record.admission, len(record.notices)
        freeing = self._write_order.is_freeing(key)
        await self._write_status(record, status)
        self._send_events(record, events)
        if admission and record.admission is admission:
            self._write_order.admission_written(key)
        return freeing == self._write_order.is_freeing(key) and record.phase is not Phase.DELETED

    async def _create(self, record: GangRecord) -> None:
        try:
            made = await self._store.create(record)
        except ApiError as error:
            if error.refused:
                await self._step_aside(record, error)
            raise
        self._index.put_workload(made)

    async def _step_aside(self, record: GangRecord, error: ApiError) -> None:
        """A gang whose admission cannot be recorded must not keep room from the others."""
        message = f"Its Workload cannot be created: {error}"
        if record.create_error is None and record.job:
            self._events.record(record.job, "Pending", message, warning=True)
        record.create_error = Misconfigured(message)
        if record.admission and record.suspended:
            self._transitions.evict(record, "OutOfSync", message, time.time())
        if not record.admission and self._write_order.may_evict(record.key):
            record.notices.clear()
            await self._stop(record)

    async def _write_spec(self, record: GangRecord) -> None:
        workload, spec = record.workload, record.desired_workload.spec
        if workload is None or record.phase is Phase.FINISHED or workload.spec == spec:
            return
        if record.spec_sent == (spec, workload.metadata.generation):
            return
        try:
            await self._keep(record, self._store.write_spec(record, workload, spec))
        except ApiError as error:
            if not error.refused:
                raise
            # Other gangs may be waiting on its status, and none waits on its spec.
            log.warning("The spec of Workload %s is out of date: %s", record.key, error)
        if record.workload:
            record.spec_sent = (spec, record.workload.metadata.generation)

    async def _write_status(self, record: GangRecord, status: WorkloadStatus) -> None:
        workload = record.workload
        if workload is None or (workload.status == status and not record.status_write_unconfirmed):
            return
        if workload.status.admission and not status.admission:
            record.spec_sent = None  # Kueue's schema fixes some fields while it holds quota.
        unsure, record.status_write_unconfirmed = record.status_write_unconfirmed, True
        record.checks_sent = status.admission_checks
        await self._keep(record, self._store.write_status(workload, status, force=unsure))
        record.status_write_unconfirmed = False

    async def _keep(self, record: GangRecord, write: Awaitable[Workload]) -> None:
        try:
            written = await write
        except ApiError as error:
            if error.status == 404:
                self._index.delete_workload(record.key)
            raise
        if record.workload and is_newer(written, record.workload):
            record.note_stored(written)

    def _send_events(self, record: GangRecord, count: int) -> None:
        notices, record.notices = record.notices[:count], record.notices[count:]
        for reason, message, warning in notices:
            for subject in filter(None, (record.workload, record.job)):
                self._events.record(subject, reason, message, warning=warning)

    async def _stop(self, record: GangRecord) -> None:
        job = record.job
        if job and is_pod_group(record):
            await self._delete_released(record, job)
        elif job and not record.suspended:
            await self._suspend(record, job)
        elif job and (interrupted := adapter_for(job).interrupted(job)) != job:
            await self._edit_job(job, interrupted, "/status")
        elif job and suspend.is_injected(job) and has_stopped(record, time.time()):
            await self._edit_children(suspend.as_submitted(job))
            unlocked = adapter_for(job).unlocked(job)
            if unlocked != job:
                job = await self._edit_job(job, unlocked, "/status")
            await self._edit_job(job, suspend.as_submitted(job))
        if self._write_order.is_freeing(record.key):
            self._write_order.release_written(record.key)
            self._transitions.wake(record.key)

    async def _delete_released(self, record: GangRecord, job: Object) -> None:
        evicted, finalizer = record.condition("Evicted"), adapter_for(job).tracking_finalizer
        why = (evicted.reason, evicted.message) if evicted else ("Evicted", "It is not admitted.")
        self._index.settle()  # A pod that another gang has just released may still be listed here.
        pods = (pod for pod in released_pods(record) if not pod.metadata.deletion_timestamp)
        try:
            await _all(disrupt(self._client, pod, finalizer, *why) for pod in pods)
        except ApiError as error:
            if error.refused:  # As in `_suspend`.
                self._write_order.release_written(record.key)
            raise

    async def _suspend(self, record: GangRecord, job: Object) -> None:
        # With the UID for a guard, the operator's frequent status updates cannot hold it up.
        try:
            await self._edit_job(job, suspend.queued(job), guard={"uid": job.metadata.uid})
        except ApiError as error:
            # Its pods stay charged, so only the gangs that need their very nodes need wait.
            if error.refused:
                self._write_order.release_written(record.key)
            raise

    async def _start(self, record: GangRecord, work: PodWork) -> None:
        job, admission = record.job, record.admission
        if job is None or admission is None:
            return
        if not is_pod_group(record):
            await self._resume(record, job, admission)
        self._index.changed_groups.update(pod_groups_of(job))
        pins = (self._pin(record, admission, pod, node) for pod, node in work.pins)
        finalizer = adapter_for(job).tracking_finalizer
        seen = seen_by_owners(work.strays, record.pods.values(), self._index.jobs)
        strays = (disrupt(self._client, pod, finalizer) for pod in seen)
        await _all([*pins, *strays, *(evict_pod(self._client, key) for key in work.evictions)])

    async def _resume(self, record: GangRecord, job: Object, admission: Admission) -> None:
        if record.suspended:
            if not self._checks.may_resume(record, job, time.time()):
                return
            name, own = record.desired_workload.metadata.name, record.status.closeknit
            added = self._flavors(admission)
            resumed = suspend.resumed(job, name, added, own.pod_set_updates, admission)
            try:
                await self._edit_children(resumed)
                await self._edit_job(job, suspend.in_queue(resumed, record.gang.queue))
            except ApiError as error:
                if error.refused:
                    record.resume_error = f"The API server says: {error}"
                raise
        elif suspend.state_of(job) != keys.ADMITTED:
            await self._edit_job(job, suspend.annotated(job, keys.STATE, keys.ADMITTED))

    async def _edit_children(self, job: Object) -> None:
        """Bring the suspended Jobs that its operator has created in line with its templates."""

        async def edit(child: Object, template: PodTemplate) -> None:
            adapter = adapter_for(child)
            if (unlocked := adapter.unlocked(child)) != child:
                child = await self._edit_job(child, unlocked, "/status")
            await self._edit_job(child, adapter.edited(child, True, {keys.MAIN: template}))

        await _all(edit(*each) for each in adapter_for(job).child_edits(job))

    def _flavors(self, admission: Admission) -> dict[str, list[Flavor]]:
        find = self._transitions.engine.flavor
        return {
            each.pod_set: list(filter(None, map(find, sorted({*each.flavors.values()}))))
            for each in admission.quota.pod_sets
        }

    async def _pin(self, record: GangRecord, admission: Admission, pod: Pod, node: str) -> None:
        async with self._pod_writes:
            target = self._transitions.engine.node(node)
            if record.admission is admission and (target or not node) and (job := record.job):
                edited = pod
                if isinstance(job, PodGang):
                    pod_set, _ = adapter_for(job).slot(job, pod)
                    if (flavors := self._flavors(admission).get(pod_set)) is None:
                        return  # It has left the gang since its pin was chosen.
                    edited = membership.enrolled(pod, job, pod_set, record.gang.queue, flavors)
                    update = merged(record.status.closeknit.pod_set_updates, pod_set)
                    edited = membership.updated(edited, () if node else flavors, update)
                name, _ = adapter_for(job).slot(job, pod)
                if adapter_for(job).scaling(job):  # A pod set that began empty had no flavors.
                    own = self._flavors(admission).get(name, ())
                    edited = membership.updated(edited, own, PodSetUpdate(name))
                for asked in record.gang.pod_sets:
                    if target and asked.name == name:
                        edited = tolerating(edited, target, asked.nodes.implied)
                answer = await self._patch(pod, pin_patch(pod, target, edited))
                if pod.metadata.key in record.pods:
                    self._index.put_pod(decode_leniently(kinds.POD, answer))

    async def _edit_job(
        self, job: Object, edited: Object, part: str = "", guard: dict[str, str] | None = None
    ) -> Object:
        if isinstance(job, Job) or guard:
            answer = await self._patch(job, merge_patch(job, edited), part, guard)
        else:
            # Templates sit in lists, which a patch replaces whole, with all that we do not read.
            answer = await self._client.request("GET", kinds.path_of(job))
            tree = msgspec.json.decode(answer)
            if tree["metadata"]["resourceVersion"] == job.metadata.resource_version:
                answer = await self._patch(job, patch_for(tree, job, edited), part)
        written: Object = decode_leniently(kinds.kind_of(job), answer)
        if job.metadata.uid in self._index.jobs:
            self._index.put_job(written)
        return written

    async def _patch(
        self,
        obj: Object,
        patch: dict[str, Any],
        part: str = "",
        guard: dict[str, str] | None = None,
    ) -> bytes:
        """Made only on the version that was seen. After a 409 the watch brings the newer one."""
        guard = guard or {"resourceVersion": obj.metadata.resource_version}
        is_strict = is_job(obj) and adapter_for(obj).strict_patches
        strict = "&fieldValidation=Strict" if is_strict else ""
        patch = patch | {"metadata": patch.get("metadata", {}) | guard}
        return await self._client.patch(
            f"{kinds.path_of(obj)}{part}?fieldManager={NAME}{strict}", patch
        )


def _intent_alone(record: GangRecord) -> WorkloadStatus:
    """Its status as it stands in the API, with the intent but not yet the admission."""
    status = record.workload.status if record.workload else WorkloadStatus()
    if status.admission:
        return replace(status, closeknit=record.status.closeknit)
    message = "It is admitted once the jobs that it displaces have been evicted."
    reason = "WaitingForPreemptedWorkloads"
    conditions = with_condition(
        status.conditions, "QuotaReserved", False, reason, message, time.time()
    )
    return replace(status, conditions=conditions, closeknit=record.status.closeknit)


async def _all(writes: Iterable[Awaitable[None]]) -> None:
    """Every write ends before a failure is raised, so that none outlives the gang's turn."""
    for result in await asyncio.gather(*writes, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
