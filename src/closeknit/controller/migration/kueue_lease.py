"""Watches Kueue's leader lease, because two schedulers at once would hand out the same nodes."""

import asyncio
import logging
import socket
from contextlib import suppress

import msgspec

from closeknit.apis.keys import KUEUE_LEASE
from closeknit.controller.runtime.addresses import listening
from closeknit.controller.runtime.observed_lease import ObservedLease
from closeknit.controller.runtime.probes import probe_app
from closeknit.controller.webhook.admission_policies import (
    WEBHOOKS,
    read_manifest,
    withdraw_admission_policies,
)
from closeknit.controller.webhook.conversion import give_back_conversion
from closeknit.install.builders import path_of
from closeknit.install.webhooks import NAME
from closeknit.kube import Client, KubeError, Reflector

log = logging.getLogger(__name__)

_RETRY_PERIOD = 1.0


class KueueLeaseWatcher:
    """Knows whether a Kueue controller is running in any namespace, and waits until none is."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._leases: dict[str, ObservedLease] = {}
        """By namespace."""
        self._changed = asyncio.Event()
        only = {"fieldSelector": f"metadata.name={KUEUE_LEASE}"}
        self.reflector = Reflector(client, "/apis/coordination.k8s.io/v1/leases", self, only)

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        self._leases.setdefault(namespace, ObservedLease(trust_renew_time=True)).observe(body)
        self._changed.set()

    def delete(self, namespace: str, name: str) -> None:
        """A deleted lease counts until it expires, since its holder may lead until then."""

    def why_blocked(self) -> str:
        """A sentence that says which Kueue is running. Empty if none is."""
        for namespace, lease in self._leases.items():
            if lease.held:
                holder = lease.spec.holder_identity
                return f"Kueue is running: {holder} holds the lease {namespace}/{KUEUE_LEASE}."
        return ""

    async def until_running(self) -> None:
        while not self.why_blocked():
            self._changed.clear()
            await self._changed.wait()

    async def until_stopped(self, probes: socket.socket) -> None:
        """Wait for Kueue to stop. Meanwhile this replica is live but unready."""
        if not self.why_blocked():
            return
        advice = "closeknit does nothing until it has stopped; `serve --shadow` can run beside it."
        log.warning("%s %s", self.why_blocked(), advice)
        async with listening(probe_app(self.why_blocked), probes):
            converts = True
            while self.why_blocked():
                with suppress(KubeError):
                    await self._withdraw()
                    if converts:
                        await give_back_conversion(self._client)
                        converts = False
                await asyncio.sleep(_RETRY_PERIOD)
        log.info("Kueue has stopped")

    async def _withdraw(self) -> None:
        """Remove our webhooks and policies, which would keep Kueue from starting any job."""
        if (await read_manifest(self._client, WEBHOOKS)).get("webhooks"):
            await self._client.patch(path_of(WEBHOOKS), {"webhooks": []})
            log.info("Emptied the webhook configuration %s, to leave the jobs to Kueue", NAME)
        await withdraw_admission_policies(self._client)
