"""Writes Kubernetes Events in the background."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from closeknit.apis.kinds import kind_of, real
from closeknit.apis.meta import Object
from closeknit.apis.scalars import to_time
from closeknit.kube import Client, KubeError

log = logging.getLogger(__name__)

_MAX_WAITING = 20_000
_MAX_MESSAGE = 1024
_SENDERS = 4
_PAUSE = 0.5
_MAX_WAIT = 60.0
"""Seconds after which an Event is sent even while busy, as some clusters are never quiet."""


class _Waiting(NamedTuple):
    due: float
    namespace: str
    body: msgspec.Raw


class EventRecorder:
    """A queue of Events to send. While `busy`, they wait, so that scheduling writes go first."""

    def __init__(self, client: Client, busy: Callable[[], bool]) -> None:
        self._client = client
        self._busy = busy
        self._waiting: deque[_Waiting] = deque(maxlen=_MAX_WAITING)
        self._arrived = asyncio.Event()

    def record(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        """Queue an Event about `subject`. The oldest are dropped if too many wait."""
        now, subject = to_time(time.time()), real(subject)
        kind, meta = kind_of(subject), subject.metadata
        event: dict[str, object] = {
            "metadata": {"name": f"{meta.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": kind.api_version,
                "kind": kind.name,
                "namespace": meta.namespace,
                "name": meta.name,
                "uid": meta.uid,
            },
            "reason": reason,
            "message": message[:_MAX_MESSAGE],
            "type": "Warning" if warning else "Normal",
            "source": {"component": "closeknit"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        body = msgspec.Raw(msgspec.json.encode(event))
        self._waiting.append(_Waiting(time.monotonic() + _MAX_WAIT, meta.namespace, body))
        self._arrived.set()

    async def run(self) -> None:
        await asyncio.gather(*(self._send() for _ in range(_SENDERS)))

    async def _send(self) -> None:
        while True:
            await self._arrived.wait()
            if self._waiting and time.monotonic() < self._waiting[0].due and self._busy():
                await asyncio.sleep(_PAUSE)
            if not self._waiting:
                self._arrived.clear()
                continue
            _, namespace, body = self._waiting.popleft()
            path = f"/api/v1/namespaces/{namespace}/events"
            try:
                await self._client.request("POST", path, body, retries=5)
            except KubeError as error:
                log.debug("An event was dropped: %s", error)
