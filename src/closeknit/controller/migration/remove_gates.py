"""Clears closeknit's scheduling gates during an uninstall, without starting a job that waits."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError, decode
from closeknit.apis.core import Pod
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.apis.patches import merge_patch, on_version, patch_for
from closeknit.controller.state.kueue_pods import as_ours
from closeknit.jobs import adapter_for, job_uid, labelled_jobs, membership, parent_of, suspend
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.owner_tree import OwnerTree
from closeknit.kube import ApiError, Client, KubeError
from closeknit.views.uninstall import Removal

T = TypeVar("T", bound=Object)

_TIMEOUT = 30.0
"""Seconds for the API server to forget the webhooks and policies, and for jobs to stop."""
_PAUSE = 1.0
_AT_ONCE = 16


class GateRemover:
    """Takes the gates off pods and job templates, and notes in a `Removal` those that must stay.

    It works in passes. Each reads every job and pod afresh, and makes one edit to each at most.
    """

    def __init__(self, client: Client, removal: Removal, release_waiting: bool) -> None:
        self._client = client
        self._removal = removal
        self._release_waiting = release_waiting
        self._bodies: dict[str, bytes] = {}
        """Each job's whole JSON, by UID. A patch replaces lists, which decoding has pruned."""
        self._edits: list[tuple[Object, Object, str]] = []
        self._problems: list[str] = []

    async def run(self) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while await self._pass():
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_PAUSE)
        if self._removal.applied:
            self._removal.failures += self._problems

    async def _pass(self) -> bool:
        """Make one pass, and say whether another is needed."""
        removal, owner_tree = self._removal, OwnerTree[str]()
        removal.waiting_jobs, removal.waiting_pods, removal.still_gating = [], [], []
        self._bodies, self._edits, self._problems = {}, [], []
        every = kinds.job_kinds()
        jobs = {job.metadata.uid: job for kind in every async for job in self._list(kind)}
        named = {
            (kinds.kind_name(job), job.metadata.namespace, job.metadata.name): uid
            for uid, job in jobs.items()
        }
        for uid, job in jobs.items():
            owner_tree.link(uid, parent.uid if (parent := parent_of(job)) else None)
        # KubeRay copies a RayJob's annotations to its RayCluster, which is no job of its own.
        ours = {uid for uid, job in jobs.items() if suspend.state_of(job) and not parent_of(job)}
        pods: dict[str | None, list[Pod]] = defaultdict(list)
        async for listed in self._list(kinds.POD):
            pod = as_ours(listed)
            owners = (job_uid(pod), *map(named.get, labelled_jobs(pod)))
            top = owner_tree.top(next(filter(None, owners), ""))
            pods[top if top in ours else None].append(pod)
        for uid in ours:
            self._step(jobs[uid], pods[uid])
        self._step_bare_pods(pods[None])
        if not removal.applied:
            return False
        edits = iter(self._edits)
        await asyncio.gather(*(self._write(edits) for _ in range(_AT_ONCE)))
        return bool(self._edits or self._problems)

    def _step(self, job: Object, pods: list[Pod]) -> None:
        adapter, name, removal = adapter_for(job), kinds.describe(job), self._removal
        if adapter.outcome(job) or job.metadata.deletion_timestamp:
            return
        if adapter.suspended(job):
            removal.waiting_jobs.append(name)
            if not suspend.is_injected(job):
                return
            self._problems.append(f"{name}: its template still has the gate")
            if adapter.stopped(job):
                unlocked = adapter.unlocked(job)
                if unlocked == job:
                    self._edits.append((job, suspend.as_submitted(job), ""))
                else:
                    self._edits.append((job, unlocked, "/status"))
        elif not suspend.is_injected(job):
            # A JobSet's operator adds to its Jobs' gates, and never takes one away.
            self._ungate(filter(_awaits_release, pods))
        elif adapter.completed(job) or not all(map(is_gated, pods)):
            removal.still_gating.append(name)
            self._ungate(filter(_awaits_release, pods))
        else:
            # Nobody is left to release it whole, or to clear its nodes.
            removal.suspended.add(name)
            self._edits.append((job, suspend.queued(job), ""))

    def _step_bare_pods(self, pods: list[Pod]) -> None:
        """Pods with no job to suspend stay gated, but for replacements in a running group."""
        running = {
            membership.group_of(pod) for pod in pods if membership.gang_of(pod) and not pod.ended
        }
        for pod in filter(_awaits_release, pods):
            if self._release_waiting or membership.group_of(pod) in running - {None}:
                self._ungate([pod])
            else:
                self._removal.waiting_pods.append(kinds.describe(pod))

    def _ungate(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._edits.append((pod, membership.ungated(pod), ""))
            self._removal.ungated.add(kinds.describe(pod))

    async def _list(self, kind: Kind[T]) -> AsyncIterator[T]:
        try:
            async for page in self._client.pages(kind.path()):
                for body in page.items or ():
                    with suppress(ObjectError):  # What cannot be read was never queued.
                        obj = decode(kind, body)
                        if not isinstance(obj, Pod):
                            self._bodies[obj.metadata.uid] = bytes(body)
                        yield obj
        except ApiError as error:
            if error.status != 404:
                raise

    async def _write(self, edits: Iterable[tuple[Object, Object, str]]) -> None:
        for obj, edited, part in edits:
            if body := self._bodies.get(obj.metadata.uid):
                patch = patch_for(msgspec.json.decode(body), obj, edited)
            else:
                patch = merge_patch(obj, edited)
            try:
                await self._client.patch(kinds.path_of(obj) + part, on_version(obj, patch))
            except KubeError as error:
                self._problems.append(f"{kinds.describe(obj)}: {error}")


def _awaits_release(pod: Pod) -> bool:
    return is_gated(pod) and not pod.metadata.deletion_timestamp
