"""Deals with gated and released pods that have outlived their job or their group's owner."""

import asyncio
import logging
import time

from closeknit.apis import kinds
from closeknit.apis.core import Pod
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.reconcilers.pod_actions import try_patch
from closeknit.jobs.membership import Group, ungated
from closeknit.kube import Client, KubeError

log = logging.getLogger(__name__)

_PAUSE = 0.25
_GRACE = 3.0
"""What is deleted along with something else should have gone by then."""


class OrphanPodCollector:
    """Ungates such pods, or deletes them in a namespace where every pod must be queued."""

    def __init__(self, client: Client, index: ObjectIndex) -> None:
        self._client, self._index = client, index
        self._ownerless: dict[Group, float] = {}
        self._left_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            self._let_go_of_owners(time.time())
            await self._clear_orphans(time.time())

    def _let_go_of_owners(self, now: float) -> None:
        groups = self._index.pod_groups
        self._ownerless = {each: self._ownerless.get(each, now) for each in groups.ownerless}
        for whole, since in self._ownerless.items():
            if now >= since + _GRACE:
                groups.orphan(whole)
        self._index.settle()

    async def _clear_orphans(self, now: float) -> None:
        due = {pod.metadata.uid: (pod, delete) for pod, delete in self._index.pods.orphans.due()}
        self._left_since = {uid: self._left_since.get(uid, now) for uid in due}
        for uid, (pod, delete) in due.items():
            if now >= self._left_since[uid] + _GRACE:
                self._left_since[uid] = now
                if await (
                    self._delete(pod) if delete else try_patch(self._client, pod, ungated(pod))
                ):
                    fate = "deleted" if delete else "let go"
                    log.info("%s has outlived its job, and is %s", kinds.describe(pod), fate)

    async def _delete(self, pod: Pod) -> bool:
        try:
            await self._client.delete(kinds.path_of(pod), pod.metadata.uid)
        except KubeError as error:
            log.warning("Cannot delete %s: %s", kinds.describe(pod), error)
            return False
        return True
