"""Keeps the latest version of every watched object until a replica leads.

A standby fills the cache and keeps it current, and a replica that leads from its start only fills
it. Both then load it into an empty controller. The cache has no history, so what a new leader
builds depends on the cluster's objects alone, however long it has stood by.
"""

import asyncio
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.controller.runtime.heap import keep_trimmed
from closeknit.controller.state.unmanaged_pods import as_unmanaged
from closeknit.kube import Reflector
from closeknit.model import BoundPod

_LOADED_AT_ONCE = 2000
"""The probes are answered between one batch of objects and the next."""


class _Collection:
    """Takes the place of one reflector's handler, and keeps the objects for it."""

    def __init__(self, reflector: Reflector) -> None:
        self._reflector = reflector
        self._handler, reflector.handler = reflector.handler, self
        self._of_pods = reflector.path == kinds.POD.path()
        self._objects: dict[str, bytes | BoundPod] = {}

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        pod = None
        if self._of_pods:
            with suppress(Exception):  # The controller will read the same pod, and report it.
                pod = as_unmanaged(decode(kinds.POD, body))
        self._objects[pod.key if pod else f"{namespace}/{name}"] = pod or zlib.compress(body, 1)

    def delete(self, namespace: str, name: str) -> None:
        del self._objects[f"{namespace}/{name}"]

    async def load(self, put_unmanaged: Callable[[BoundPod], None]) -> None:
        for number, key in enumerate(sorted(self._objects), 1):
            kept = self._objects.pop(key)
            if isinstance(kept, BoundPod):
                put_unmanaged(kept)
            else:
                namespace, _, name = key.partition("/")
                self._handler.put(namespace, name, msgspec.Raw(zlib.decompress(kept)))
            if number % _LOADED_AT_ONCE == 0:
                await asyncio.sleep(0)
        self._reflector.handler = self._handler


class WatchCache:
    """The objects that some reflectors have read, held back from their handlers until `load`.

    Most of a large cluster's objects are pods that have nothing to do with any queue. Those are
    kept already converted, since converting them is nearly all of the work of a start.
    """

    def __init__(self, reflectors: Sequence[Reflector]) -> None:
        self._reflectors = reflectors
        self._collections = [_Collection(each) for each in reflectors]

    async def fill(self) -> None:
        """List each collection that has not been listed yet, in order."""
        for reflector in self._reflectors:
            if not reflector.listed:
                await reflector.sync()

    async def follow(self) -> None:
        """Keep the cache current until cancelled. Every watch has ended when this does."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_trimmed())
            for reflector in self._reflectors:
                tasks.create_task(reflector.follow())

    async def catch_up(self) -> None:
        """Return once the cache has every write that was made before this call."""
        behind = (each.catch_up() for each in self._reflectors if each.listed)
        # All must have ended before a failure is raised, since the caller will try again.
        for result in await asyncio.gather(*behind, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
        await self.fill()

    async def load(self, put_unmanaged: Callable[[BoundPod], None]) -> None:
        """Give the handlers their objects, in order. Later changes go straight to them."""
        for collection in self._collections:
            await collection.load(put_unmanaged)
        self._collections.clear()
