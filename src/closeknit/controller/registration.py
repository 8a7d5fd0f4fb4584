"""Keeps the webhook configuration in the cluster current, and proves that it works."""

import asyncio
import itertools
import logging
import secrets
import time
from collections.abc import Set
from contextlib import suppress

import msgspec

from closeknit.controller.addresses import Address
from closeknit.kube import Client, KubeError
from closeknit.manifests import kinds
from closeknit.manifests.webhooks import NAME, PROBE, service_target, webhook_configuration

log = logging.getLogger(__name__)

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_TICK = 0.1
_DRIFT_CHECK = 10.0
_EXPECT_FOR = 10.0
_PROBES_BEFORE_WARNING = 50


class Registration:
    def __init__(
        self, client: Client, namespace: str, address: Address | None, default_queues: Set[str]
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._default_queues = default_queues
        self._target = {"url": f"https://{address}"} if address else service_target(namespace)
        self.host = address.host if address else f"{NAME}.{namespace}.svc"
        self._user = ""
        self._expected: dict[str, float] = {}
        self._registered: frozenset[str] | None = None
        self._version = ""
        self._writing = asyncio.Lock()
        self._probe = f"probe-{secrets.token_hex(8)}"
        self._reached = False

    async def start(self, authority: bytes) -> None:
        self._target = self._target | {"caBundle": authority}
        review = await self._client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        self._user = msgspec.json.decode(review)["status"]["userInfo"]["username"]
        await self._register()

    async def keep_current(self) -> None:
        checked = time.monotonic()
        while True:
            await asyncio.sleep(_TICK)
            try:
                if time.monotonic() - checked > _DRIFT_CHECK:
                    checked = time.monotonic()
                    if await self._stored_version() != self._version:
                        self._registered = None
                await self._register()
            except KubeError as error:
                log.warning("Cannot keep the webhook configuration current: %s", error)
                await asyncio.sleep(_DRIFT_CHECK if error.refused else 1)

    async def expect_default_queue(self, namespace: str) -> None:
        """Select the namespace before its queue exists, so that the very next job is caught."""
        self._expected[namespace] = time.monotonic() + _EXPECT_FOR
        with suppress(KubeError):
            await self._register()

    async def await_default_queue(self, namespace: str) -> None:
        """A job can reach the webhook before the watch has brought the queue created before it."""
        for _ in range(100):
            if namespace in self._default_queues or namespace not in self._expected:
                return
            await asyncio.sleep(0.01)

    async def round_trip(self) -> None:
        """Return once a dry run of ours has come back through the webhook."""
        probe = {
            "apiVersion": kinds.WORKLOAD.api_version,
            "kind": kinds.WORKLOAD.name,
            "metadata": {"name": self._probe, "labels": {PROBE: "true"}},
            "spec": {"podSets": []},
        }
        cause = "no call has come"
        for attempt in itertools.count(1):
            try:
                await self._client.create(
                    f"{kinds.WORKLOAD.path(self._namespace)}?dryRun=All", probe
                )
            except KubeError as error:
                cause = str(error)
            if self._reached:
                return
            if attempt == _PROBES_BEFORE_WARNING:
                url = self._target["url"]
                log.warning("The API server has not reached the webhook at %s: %s", url, cause)
            await asyncio.sleep(_TICK if attempt < _PROBES_BEFORE_WARNING else 1)

    def note_probe(self, name: str) -> None:
        self._reached |= name == self._probe

    async def _register(self) -> None:
        async with self._writing:
            now = time.monotonic()
            self._expected = {
                namespace: until
                for namespace, until in self._expected.items()
                if until > now and namespace not in self._default_queues
            }
            namespaces = frozenset({*self._default_queues, *self._expected})
            if namespaces == self._registered:
                return
            body = webhook_configuration(self._target, self._user, namespaces)
            if await self._stored_version() is None:
                answer = await self._client.create(_CONFIGURATIONS, body)
            else:
                answer = await self._client.patch(f"{_CONFIGURATIONS}/{NAME}", body)
            self._registered, self._version = namespaces, _version(answer)

    async def _stored_version(self) -> str | None:
        stored = await self._client.get(f"{_CONFIGURATIONS}/{NAME}")
        return None if stored is None else _version(stored)


def _version(body: bytes) -> str:
    return str(msgspec.json.decode(body)["metadata"]["resourceVersion"])
