"""Removes the finalizers that Kueue left, which nothing else would, once they are in the way."""

import asyncio
import logging

from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.apis.patches import on_version
from closeknit.install.webhooks import NAME
from closeknit.kube import ApiError, Client, KubeError

log = logging.getLogger(__name__)

_KUEUES = frozenset({f"{keys.KUEUE}resource-in-use", keys.MANAGED})
_AT_ONCE = 8
_RETRY_AFTER = 2.0


async def remove_finalizers(client: Client, obj: Object) -> None:
    """Kueue's, if it has any, from the version that was seen."""
    meta = obj.metadata
    if _KUEUES.isdisjoint(meta.finalizers):
        return
    kept = [each for each in meta.finalizers if each not in _KUEUES]
    patch = on_version(obj, {"metadata": {"finalizers": kept}})
    try:
        await client.patch(f"{kinds.path_of(obj)}?fieldManager={NAME}", patch)
    except ApiError as error:
        if error.status != 404:
            raise


class Finalizers:
    """The ended objects that still carry a finalizer of Kueue's, and the loop that frees them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._due: dict[str, Object] = {}
        self._noticed = asyncio.Event()

    def notice(self, obj: Object) -> None:
        """Any version of any object. Until it ends, its finalizer stays for Kueue's return."""
        meta = obj.metadata
        ended = meta.deletion_timestamp or (isinstance(obj, Pod) and obj.ended)
        if ended and not _KUEUES.isdisjoint(meta.finalizers):
            self._due[kinds.path_of(obj)] = obj
            self._noticed.set()

    async def run(self) -> None:
        while True:
            await self._noticed.wait()
            self._noticed.clear()
            await asyncio.gather(*(self._work() for _ in range(_AT_ONCE)))

    async def _work(self) -> None:
        while self._due:
            path = next(iter(self._due))
            obj = self._due.pop(path)
            try:
                await remove_finalizers(self._client, obj)
            except KubeError as error:
                # After a 409 the watch brings the newer version.
                if isinstance(error, ApiError) and error.status == 409:
                    continue
                log.warning("Kueue's finalizer stays on %s: %s", kinds.describe(obj), error)
                if not error.refused:
                    self._due.setdefault(path, obj)
                    await asyncio.sleep(_RETRY_AFTER)
