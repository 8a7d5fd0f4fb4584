"""Lists and watches one collection for an event handler, like client-go's Reflector."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Protocol

import msgspec

from closeknit.kube.client import Client, Params, backoff
from closeknit.kube.errors import ApiError, KubeError

log = logging.getLogger(__name__)

_LOOK_AGAIN = 2.0
_LISTED_A_SECOND = 2000
"""Roughly how many objects a list brings in a second."""
_BRIEF_WATCH = 3
"""Seconds. The API server sends a bookmark two seconds before a watch's end, so after about one."""


class EventHandler(Protocol):
    """Receives a reflector's changes.

    Neither method may raise. `namespace` is empty for a cluster-scoped object.
    """

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None: ...

    def delete(self, namespace: str, name: str) -> None: ...


class _Metadata(msgspec.Struct, rename={"version": "resourceVersion"}, gc=False):
    version: str
    name: str = ""
    namespace: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Object).decode


class Reflector:
    """Keeps a handler in step with a collection.

    It lists, watches, and lists again if the watch's history is lost.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        handler: EventHandler,
        params: Params | None = None,
        *,
        optional: bool = False,
        older: Sequence[str] = (),
    ) -> None:
        """An `optional` collection that is not served counts as empty, until it is.

        `older` are its paths in other API versions, for a server that lacks the first.
        """
        self._optional = optional
        self._client = client
        self.path = path
        self._paths = (path, *older)
        self.handler = handler
        self._params = params
        self._seen: dict[tuple[str, str], str] = {}
        self._version: str | None = None

    @property
    def listed(self) -> bool:
        """Whether it has read the whole collection, and can go on from there with a watch."""
        return self._version is not None

    async def sync(self) -> None:
        """List everything, and tell the handler what differs from last time, deletions included."""
        vanished = set(self._seen)
        version = None
        for path in self._paths:
            try:
                async for page in self._client.pages(path, self._params):
                    version = page.metadata.version
                    for body in page.items or ():
                        metadata = _decode(body).metadata
                        vanished.discard((metadata.namespace, metadata.name))
                        self._put(metadata, body)
            except ApiError as error:
                if not (self._optional and error.status == 404):
                    raise
            else:
                self.path = path
                break
        for key in sorted(vanished):
            self._delete(key)
        self._version = version

    async def catch_up(self) -> None:
        """Return once the handler has been told of every write that was made before this call.

        A large collection is watched up to the version that it has now. Where that fails, or takes
        longer than a list would, it is listed. Do not call this while `follow` runs.
        """
        patience = len(self._seen) / _LISTED_A_SECOND
        if patience >= 1:
            with suppress(ApiError):
                if await self._watch_to_present(time.monotonic() + patience):
                    return
        self._version = None
        await self.sync()

    async def _watch_to_present(self, deadline: float) -> bool:
        # A list that names no version is as new as etcd, whichever API server answers it.
        pages = self._client.pages(self.path, {**(self._params or {}), "limit": "1"})
        async with aclosing(pages):
            present, own = (await anext(pages)).metadata.version, self._version or ""
        # A version from the future means that etcd has been restored from a backup.
        if not (present.isdecimal() and own.isdecimal()) or int(own) > int(present):
            return False
        while not self._has_reached(int(present)):
            if time.monotonic() > deadline:
                return False
            await self._watch(until=int(present))
        return True

    def _has_reached(self, version: int) -> bool:
        return int(self._version or 0) >= version

    async def follow(self) -> None:
        """Runs until cancelled, through any outage."""
        failures = 0
        while True:
            try:
                if self._version is None:
                    await self.sync()
                await (asyncio.sleep(_LOOK_AGAIN) if self._version is None else self._watch())
                failures = 0
                await asyncio.sleep(backoff(0))
            except KubeError as error:
                # 504 is the answer to a version from the future, as after a restore of etcd.
                if isinstance(error, ApiError) and error.status in (404, 410, 504):
                    self._version = None
                elif failures == 3:
                    log.warning("Cannot watch %s, and will keep trying: %s", self.path, error)
                failures += 1
                await asyncio.sleep(backoff(failures, error, most=2.0))

    async def _watch(self, until: int | None = None) -> None:
        seconds = None if until is None else _BRIEF_WATCH
        events = self._client.watch(self.path, self._version or "", self._params, seconds)
        async with aclosing(events):
            async for event in events:
                metadata = _decode(event.object).metadata
                if event.type == "DELETED":
                    self._delete((metadata.namespace, metadata.name))
                elif event.type != "BOOKMARK":
                    self._put(metadata, event.object)
                self._version = metadata.version
                if until is not None and (event.type == "BOOKMARK" or self._has_reached(until)):
                    return  # A watch gets only one early bookmark.

    def _put(self, metadata: _Metadata, body: msgspec.Raw) -> None:
        key = (metadata.namespace, metadata.name)
        if self._seen.get(key) != metadata.version:
            self._seen[key] = metadata.version
            self.handler.put(*key, body)

    def _delete(self, key: tuple[str, str]) -> None:
        if self._seen.pop(key, None) is not None:
            self.handler.delete(*key)
