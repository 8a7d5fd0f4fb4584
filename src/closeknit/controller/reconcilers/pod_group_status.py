"""Writes the status of Coscheduling's PodGroups, as its own controller would, and Volcano's."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGroup, PodGroupStatus
from closeknit.apis.scalars import to_seconds, to_time
from closeknit.apis.volcano import VolcanoPodGroup
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.reconcilers.pod_actions import try_patch
from closeknit.controller.reconcilers.volcano_pod_groups import enqueue
from closeknit.controller.runtime.event_recorder import EventRecorder
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.membership import Group
from closeknit.kube import Client
from closeknit.model.text import plural

_PAUSE = 0.25
_RETRY = 3.0


class PodGroupReconciler:
    """Keeps each PodGroup's phase and counts current, and reports those that wait too long."""

    def __init__(self, client: Client, index: ObjectIndex, events: EventRecorder) -> None:
        self._client = client
        self._index = index
        self._pod_groups = index.pod_groups
        self._events = events
        self._deadlines: dict[Group, float] = {}
        self._warned: set[Group] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            now = time.time()
            due = {group for group, deadline in self._deadlines.items() if now >= deadline}
            changed, self._index.changed_groups = self._index.changed_groups, set()
            for group in changed | due:
                await self._report(group, now)

    async def _report(self, group: Group, now: float) -> None:
        pod_group, pods = self._pod_groups.owner(group), self._pod_groups.pods(group)
        self._deadlines.pop(group, None)
        if isinstance(pod_group, VolcanoPodGroup) and await enqueue(
            self._client, pod_group, self._index
        ):
            self._deadlines[group] = now + _RETRY
        if not isinstance(pod_group, PodGroup):
            self._warned.discard(group)
            return
        self._watch_timeout(group, pod_group, pods, now)
        status = group_status(pod_group, pods, now)
        if status != pod_group.status and not await try_patch(
            self._client, pod_group, replace(pod_group, status=status)
        ):
            self._deadlines[group] = now + _RETRY

    def _watch_timeout(
        self, group: Group, pod_group: PodGroup, pods: Sequence[Pod], now: float
    ) -> None:
        """Gated pods hold nothing, so a group that is overdue is only reported."""
        limit, gated = pod_group.spec.schedule_timeout_seconds, list(filter(is_gated, pods))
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
            self._events.record(pod_group, "Timeout", message, warning=True)


def group_status(pod_group: PodGroup, pods: Sequence[Pod], now: float) -> PodGroupStatus:
    """With Coscheduling's phases."""
    pods = [pod for pod in pods if not pod.metadata.deletion_timestamp]
    counts, least = Counter(pod.status.phase for pod in pods), pod_group.spec.min_member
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
    occupants = ",".join(f"{pod_group.metadata.namespace}/{name}" for name in sorted(owners))
    began = None if phase == "Pending" else pod_group.status.schedule_start_time or to_time(now)
    return PodGroupStatus(phase, running, succeeded, failed, occupants, began)
