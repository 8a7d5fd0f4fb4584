"""Watches Kueue's lease: two schedulers at once would hand out the same nodes."""

import asyncio
import logging
import socket
import time
from contextlib import suppress
from datetime import datetime

import msgspec

from closeknit.apis.keys import KUEUE_LEASE
from closeknit.apis.meta import Wire
from closeknit.controller.runtime.addresses import listening
from closeknit.controller.runtime.probes import probes_alone
from closeknit.controller.webhook.admission_policies import withdraw_admission_policies
from closeknit.install.webhooks import CONFIGURATIONS, NAME
from closeknit.kube import Client, KubeError, Reflector

log = logging.getLogger(__name__)

_OUR_WEBHOOKS = f"{CONFIGURATIONS}/{NAME}"
_LOOK_AGAIN = 1.0


class _Spec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None


class _Lease(Wire, frozen=True):
    spec: _Spec = _Spec()


class KueueLeaseWatcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._seen: dict[str, tuple[_Spec, float]] = {}
        """By namespace, each with when it expires on the local clock."""
        self._changed = asyncio.Event()
        only = {"fieldSelector": f"metadata.name={KUEUE_LEASE}"}
        self.reflector = Reflector(client, "/apis/coordination.k8s.io/v1/leases", self, only)

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        spec = msgspec.json.decode(body, type=_Lease).spec
        before = self._seen.get(namespace)
        if before and before[0] == spec:
            return
        left = float(spec.lease_duration_seconds or 0) if spec.holder_identity else 0.0
        # A renewal that is seen counts from now, so clocks need not agree.
        if before is None and spec.renew_time:
            left -= max(0.0, time.time() - spec.renew_time.timestamp())
        self._seen[namespace] = (spec, time.monotonic() + left)
        self._changed.set()

    def delete(self, namespace: str, name: str) -> None:
        """Its holder may lead on until the time is up, so only time ends it."""

    def complaint(self) -> str:
        """Empty unless Kueue leads."""
        for namespace, (spec, until) in self._seen.items():
            if time.monotonic() < until:
                lease = f"{namespace}/{KUEUE_LEASE}"
                return f"Kueue is running: {spec.holder_identity} holds the lease {lease}."
        return ""

    async def comes(self) -> None:
        while not self.complaint():
            self._changed.clear()
            await self._changed.wait()

    async def wait_out(self, probes: socket.socket) -> None:
        """Alive, but not ready, for as long as Kueue leads."""
        if not self.complaint():
            return
        advice = "closeknit does nothing until it has stopped; `serve --shadow` can run beside it."
        log.warning("%s %s", self.complaint(), advice)
        async with listening(probes_alone(self.complaint), probes):
            while self.complaint():
                with suppress(KubeError):
                    await self._withdraw()
                await asyncio.sleep(_LOOK_AGAIN)
        log.info("Kueue has stopped")

    async def _withdraw(self) -> None:
        """Our webhooks, with nobody to answer them, would keep Kueue from starting any job."""
        stored = await self._client.get(_OUR_WEBHOOKS)
        if stored and msgspec.json.decode(stored).get("webhooks"):
            await self._client.patch(_OUR_WEBHOOKS, {"webhooks": []})
            log.info("Emptied the webhook configuration %s, to leave the jobs to Kueue", NAME)
        await withdraw_admission_policies(self._client)
