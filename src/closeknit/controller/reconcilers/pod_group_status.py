"""Chores that belong to no one gang: PodGroups' status, and pods that outlive their job."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGroup, PodGroupStatus
from closeknit.apis.meta import Object
from closeknit.apis.patches import merge_patch, on_version
from closeknit.apis.scalars import to_seconds, to_time
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.runtime.event_recorder import EventRecorder
from closeknit.install.webhooks import NAME
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.membership import Group, ungated
from closeknit.kube import Client, KubeError
from closeknit.model.text import plural

log = logging.getLogger(__name__)

_PAUSE = 0.25
_GRACE = 3.0
"""What is deleted along with something else should have gone by then."""


class PodGroupReconciler:
    def __init__(self, client: Client, index: ObjectIndex, events: EventRecorder) -> None:
        self._client = client
        self._index = index
        self._pod_groups = index.pod_groups
        self._events = events
        self._ownerless: dict[Group, float] = {}
        self._left_since: dict[str, float] = {}
        self._deadlines: dict[Group, float] = {}
        self._warned: set[Group] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            now = time.time()
            self._let_go_of_owners(now)
            await self._clear_orphans(now)
            due = {group for group, deadline in self._deadlines.items() if now >= deadline}
            changed, self._index.changed_groups = self._index.changed_groups, set()
            for group in changed | due:
                await self._report(group, now)

    def _let_go_of_owners(self, now: float) -> None:
        self._ownerless = {
            each: self._ownerless.get(each, now) for each in self._pod_groups.ownerless
        }
        for whole, since in self._ownerless.items():
            if now >= since + _GRACE:
                self._pod_groups.orphan(whole)
        self._index.settle()

    async def _clear_orphans(self, now: float) -> None:
        due = {pod.metadata.uid: (pod, doomed) for pod, doomed in self._index.orphans.due()}
        self._left_since = {uid: self._left_since.get(uid, now) for uid in due}
        for uid, (pod, doomed) in due.items():
            if now >= self._left_since[uid] + _GRACE:
                self._left_since[uid] = now
                if await (self._delete(pod) if doomed else self._patch(pod, ungated(pod))):
                    fate = "deleted" if doomed else "let go"
                    log.info("%s has outlived its job, and is %s", kinds.describe(pod), fate)

    async def _delete(self, pod: Pod) -> bool:
        try:
            await self._client.delete(kinds.path_of(pod), pod.metadata.uid)
        except KubeError as error:
            log.warning("Cannot delete %s: %s", kinds.describe(pod), error)
            return False
        return True

    async def _report(self, group: Group, now: float) -> None:
        head, pods = self._pod_groups.head(group), self._pod_groups.pods(group)
        self._deadlines.pop(group, None)
        if not isinstance(head, PodGroup):
            self._warned.discard(group)
            return
        self._watch_timeout(group, head, pods, now)
        status = group_status(head, pods, now)
        if status != head.status and not await self._patch(head, replace(head, status=status)):
            self._deadlines[group] = now + _GRACE

    def _watch_timeout(self, group: Group, head: PodGroup, pods: Sequence[Pod], now: float) -> None:
        """Gated pods hold nothing, so a group that is overdue is only reported."""
        limit, gated = head.spec.schedule_timeout_seconds, list(filter(is_gated, pods))
        if not limit or not gated:
            self._warned.discard(group)
            return
        deadline = limit + min(to_seconds(p.metadata.creation_timestamp) or now for p in gated)
        if now < deadline:
            self._deadlines[group] = deadline
        elif group not in self._warned:
            self._warned.add(group)
            message = (
                f"After its scheduleTimeoutSeconds of {limit}, it has {plural(len(gated), 'pod')} "
                "still gated. They stay in line, and take no room."
            )
            self._events.record(head, "Timeout", message, warning=True)

    async def _patch(self, obj: Object, edited: Object) -> bool:
        patch = merge_patch(obj, edited)
        path = kinds.path_of(obj) + "/status" * ("status" in patch)
        try:
            await self._client.patch(f"{path}?fieldManager={NAME}", on_version(obj, patch))
        except KubeError as error:
            level = logging.WARNING if error.refused else logging.DEBUG
            log.log(level, "Cannot write %s: %s", kinds.describe(obj), error)
            return False
        return True


def group_status(head: PodGroup, pods: Sequence[Pod], now: float) -> PodGroupStatus:
    """With Coscheduling's phases."""
    pods = [pod for pod in pods if not pod.metadata.deletion_timestamp]
    counts, least = Counter(pod.status.phase for pod in pods), head.spec.min_member
    running, succeeded, failed = counts["Running"], counts["Succeeded"], counts["Failed"]
    if len(pods) < least:
        phase = "Pending"
    elif succeeded >= least:
        phase = "Finished"
    elif running + succeeded >= least:
        phase = "Running"
    else:
        phase = "Failed" if failed and not counts["Pending"] else "Scheduling"
    owners = {owner.name for pod in pods if (owner := pod.metadata.owner)}
    occupants = ",".join(f"{head.metadata.namespace}/{name}" for name in sorted(owners))
    began = None if phase == "Pending" else head.status.schedule_start_time or to_time(now)
    return PodGroupStatus(phase, running, succeeded, failed, occupants, began)
