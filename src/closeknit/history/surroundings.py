"""Follows what the history needs besides Workloads: the LocalQueues and the Bookings.

A recorder that may not read them still records every job.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from closeknit.apis import kinds
from closeknit.apis.booking import Booking as BookingObject
from closeknit.apis.codec import ObjectError, decode
from closeknit.apis.meta import Object
from closeknit.apis.scalars import FieldError, thousandths, to_resources
from closeknit.history.records import Booking
from closeknit.history.writer import Booked, Change
from closeknit.kube import Client, KubeError, Reflector
from closeknit.model.values import count_gpus

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

_PAUSE = 1.0


class _Mirror(Generic[T]):
    """The objects of one kind, by `namespace/name`."""

    def __init__(self, client: Client, kind: kinds.Kind[T]) -> None:
        self.kind = kind
        self.objects: dict[str, T] = {}
        self.allowed = True
        self.reflector = Reflector(
            client, kind.path(), self, optional=True, older=kind.older_paths()
        )

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        try:
            self.objects[f"{namespace}/{name}"] = decode(self.kind, body)
        except ObjectError as error:
            log.warning("A change is not recorded: %s", error)

    def delete(self, namespace: str, name: str) -> None:
        self.objects.pop(f"{namespace}/{name}", None)

    async def sync(self, without: str) -> None:
        try:
            await self.reflector.sync()
        except KubeError as error:
            if not error.refused:
                raise
            self.allowed = False
            log.warning("It may not list %s, so %s", self.kind.plural, without)


class Surroundings:
    """The watches of LocalQueues and Bookings."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queues = _Mirror(client, kinds.LOCAL_QUEUE)
        self._bookings = _Mirror(client, kinds.BOOKING)
        self._node_gpus: dict[str, int] = {}

    def cluster_queue(self, namespace: str, local_queue: str) -> str:
        found = self._queues.objects.get(f"{namespace}/{local_queue}")
        return found.spec.cluster_queue if found else ""

    async def sync(self) -> None:
        await self._queues.sync("a job's ClusterQueue is known only once the job is admitted")
        await self._bookings.sync("they are not recorded")

    async def follow(self, note: Callable[[Change], None], since: float | None) -> None:
        """Runs until cancelled. `since` is when the last recorder stopped."""
        watches = [
            each.reflector.follow() for each in (self._queues, self._bookings) if each.allowed
        ]
        await asyncio.gather(*watches, self._note_bookings(note, since))

    async def _note_bookings(self, note: Callable[[Change], None], since: float | None) -> None:
        noted = None
        while self._bookings.allowed:
            with suppress(KubeError):  # The next round tries again.
                found = [await self._read(each) for each in list(self._bookings.objects.values())]
                if (accepted := tuple(filter(None, found))) != noted:
                    at = since if noted is None and since else time.time()
                    note(Booked(noted := accepted, int(at)))
            await asyncio.sleep(_PAUSE)

    async def _read(self, booking: BookingObject) -> Booking | None:
        meta, spec, status = booking.metadata, booking.status.promised, booking.status
        if spec is None or status.accepted_at is None:
            return None
        sizes = list(filter(None, [await self._gpus_of(node) for node in status.nodes]))
        gpus = min(spec.nodes * sum(sizes) // max(len(sizes), 1), 2**31 - 1)
        start, end = max(spec.start, status.accepted_at).timestamp(), spec.end.timestamp()
        return Booking(meta.uid, meta.name, spec.cluster_queue, spec.flavor, gpus, start, end)

    async def _gpus_of(self, name: str) -> int:
        if name not in self._node_gpus:
            self._node_gpus[name] = await self._ask_node(name)
        return self._node_gpus[name]

    async def _ask_node(self, name: str) -> int:
        try:
            body = await self._client.get(kinds.NODE.path("", name))
            allocatable = decode(kinds.NODE, body).status.allocatable if body else {}
            return count_gpus(to_resources(thousandths(allocatable, "status.allocatable")))
        except (KubeError, ObjectError, FieldError) as error:
            if isinstance(error, KubeError) and not error.refused:
                raise
            log.warning("The GPUs of the booked node %s are not known: %s", name, error)
            return 0
