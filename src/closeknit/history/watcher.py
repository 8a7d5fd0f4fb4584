"""Follows a cluster's Workloads and collects their changes. It only reads, and knows no database.

The scheduler's `Reflector` would not do here: this watch goes on from a stored position, needs the
last version of a deleted object, and must know when it was not watching.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.salvage import decode_leniently
from closeknit.history.records import Gap
from closeknit.history.sightings import sighting_of
from closeknit.history.timeline import Moment
from closeknit.history.writer import Change, Listed, Position, Seen
from closeknit.kube import ApiError, Client, KubeError
from closeknit.kube.client import Page, backoff
from closeknit.model.text import clock

log = logging.getLogger(__name__)

_TICK = 1.0
"""Seconds between notes that the watch is still open."""
_SILENCE = 10.0
"""A longer time without such a note is a gap."""
_MAX_BACKLOG = 50_000
"""With this many changes unwritten, the watch pauses, so that memory stays bounded."""


class _Identity(msgspec.Struct, rename="camel"):
    resource_version: str
    uid: str = ""


class _Identified(msgspec.Struct):
    metadata: _Identity


async def find_workloads(client: Client) -> tuple[str, int]:
    """The path at which Workloads are served, and their latest version. Raises KubeError."""
    for path in (kinds.WORKLOAD.path(), *kinds.WORKLOAD.older_paths()):
        try:
            body = await client.request("GET", path, params={"limit": "1"})
            return path, int(msgspec.json.decode(body, type=Page).metadata.version)
        except ValueError:
            raise KubeError(f"{path}: the answer is not a list") from None
        except ApiError as error:
            if error.status != 404:
                raise
    raise KubeError("the cluster has no Workloads; install closeknit or Kueue first")


class WorkloadWatcher:
    """A list and watch of all Workloads, whose changes wait in `changes` to be written."""

    def __init__(
        self, client: Client, position: Position, cluster_queue: Callable[[str, str], str]
    ) -> None:
        self.changes: list[Change] = []
        self.position = position
        if position.server != client.server:
            self.position = replace(position, server=client.server, resource_version="")
        self._client, self._cluster_queue = client, cluster_queue
        self._awake_at = 0.0
        """When the open watch was last known to be read."""
        self._restarted = True
        self._hashes: dict[str, int] = {}
        """Of each Workload's last sighting. Most changes to a Workload are of no interest here."""

    def note(self, change: Change) -> None:
        self.changes.append(change)

    async def follow(self) -> None:
        """Runs until it is cancelled, through any outage."""
        failures = 0
        while True:
            try:
                if len(self.changes) < _MAX_BACKLOG:
                    await self._follow_once()
                failures = 0
            except KubeError as error:
                if isinstance(error, ApiError) and error.status in (410, 504):
                    self.position = replace(self.position, resource_version="")
                elif failures == 3:
                    log.warning("Cannot watch the Workloads, and will keep trying: %s", error)
                failures += 1
            await asyncio.sleep(backoff(failures, most=2.0))

    async def _follow_once(self) -> None:
        path, latest = await find_workloads(self._client)
        if not (known := self.position.resource_version) or int(known) > latest:
            await self._list(path)
        self._awake_at = time.time()
        missed = self._start_of_gap() if self._is_away() else None
        watch = asyncio.create_task(self._watch(path, latest, missed))
        try:
            # A watch whose position is too old is accepted, and fails in its first event.
            while not (await asyncio.wait([watch], timeout=_TICK))[0]:
                if self._has_stalled() or len(self.changes) >= _MAX_BACKLOG:
                    return
                self._note_seen(caught_up=True)
                self._awake_at = time.time()
            watch.result()
        finally:
            watch.cancel()

    async def _list(self, path: str) -> None:
        self.position = replace(self.position, resource_version="")
        moment, uids, version = self._start_of_gap(), set(), ""
        async for page in self._client.pages(path):
            version = page.metadata.version
            for body in page.items or ():
                uids.add(self._take(body, moment).uid)
        self._hashes = {uid: each for uid, each in self._hashes.items() if uid in uids}
        self.changes.append(Listed(frozenset(uids), moment))
        self.position = replace(self.position, resource_version=version)
        self._note_seen(caught_up=False)

    async def _watch(self, path: str, latest: int, missed: Moment | None) -> None:
        """Changes up to the version `latest` were made before this watch, at `missed`."""
        events = self._client.watch(path, self.position.resource_version)
        async with aclosing(events):
            async for event in events:
                meta = msgspec.json.decode(event.object, type=_Identified).metadata
                late = missed if int(meta.resource_version) <= latest else None
                if event.type != "BOOKMARK":
                    stalled = self._start_of_gap() if self._has_stalled() else None
                    moment = late or stalled or Moment(int(time.time()))
                    self._take(event.object, moment, deleted=event.type == "DELETED")
                self.position = replace(self.position, resource_version=meta.resource_version)

    def _take(self, body: msgspec.Raw, moment: Moment, *, deleted: bool = False) -> _Identity:
        meta = msgspec.json.decode(body, type=_Identified).metadata
        try:
            sighting = sighting_of(decode_leniently(kinds.WORKLOAD, body), self._cluster_queue)
        except ObjectError as error:
            log.warning("A change is not recorded: %s", error)
            return meta
        digest = hash(sighting)
        if deleted or self._hashes.get(meta.uid) != digest:
            self.changes.append(Seen(sighting, moment, deleted))
        self._hashes[meta.uid] = digest
        if deleted:
            del self._hashes[meta.uid]
        return meta

    def _has_stalled(self) -> bool:
        """Whether the process was paused, so that the events that it now reads may be old."""
        return time.time() - self._awake_at > _SILENCE

    def _is_away(self) -> bool:
        return self._restarted or time.time() - (self.position.seen_until or 0) > _SILENCE

    def _start_of_gap(self) -> Moment:
        until = self.position.seen_until
        return Moment(0.0 if until is None else int(until), in_gap=True)

    def _note_seen(self, *, caught_up: bool) -> None:
        """Note that the cluster has been followed up to now, and any gap that this ends."""
        now, since = time.time(), self.position.seen_until
        if since is not None and (self._is_away() or not caught_up):
            self.changes.append(Gap(since, max(since, now), caught_up))
            log.warning("The cluster was not followed from %s until now", clock(since))
        self._restarted = False
        self.position = replace(
            self.position, seen_from=self.position.seen_from or now, seen_until=now
        )
