"""Keeps the MutatingWebhookConfiguration and the webhook's certificate current.

The leader does the upkeep. A standby only adds to the configuration what it needs to answer calls.
"""

import asyncio
import itertools
import logging
import secrets
import ssl
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from closeknit.apis import kinds
from closeknit.controller.runtime.addresses import Address
from closeknit.controller.runtime.leader_election import Lease
from closeknit.controller.webhook.certificate import Authority, store_authority, stored_authority
from closeknit.controller.webhook.conversion import Conversions
from closeknit.controller.webhook.dry_run import create_probe
from closeknit.convert.workloads.catalog import Catalog
from closeknit.install.webhooks import (
    CONFIGURATIONS,
    DEFAULT_HOOK,
    JOB_KINDS,
    NAME,
    PROBE,
    in_house_json,
    service_target,
    webhook_configuration,
)
from closeknit.kube import ApiError, Client, KubeError

log = logging.getLogger(__name__)

_TICK = 0.1
_DRIFT_CHECK = 2.0
_AFTER_REFUSAL = 10.0
_EXPECT_FOR = 10.0
_SPREAD = 5.0
"""Seconds for every API server to learn of a new authority, before any replica uses it."""
_PROBES_BEFORE_WARNING = 50
_TRIES = 3
_TAKING_EFFECT = 0.3
"""Seconds for an API server to hear of a changed configuration, through its own watch."""


class _Stored:
    """The webhook configuration as it was read. Empty if it does not exist."""

    def __init__(self, body: bytes | None) -> None:
        tree = msgspec.json.decode(body or b"{}")
        self.version: str = tree.get("metadata", {}).get("resourceVersion", "")
        self.webhooks: list[dict[str, Any]] = tree.get("webhooks", [])
        called = self.webhooks[0]["clientConfig"] if self.webhooks else {}
        self.url: str | None = called.get("url", "").rpartition("/")[0] or None
        self.bundle = msgspec.convert(called.get("caBundle", ""), bytes)
        self.namespaces = {
            namespace
            for webhook in self.webhooks
            if webhook["name"] == f"{DEFAULT_HOOK}.{kinds.OUR_GROUP}"
            for term in webhook.get("namespaceSelector", {}).get("matchExpressions", ())
            if term["operator"] == "In"
            for namespace in term["values"]
        }


class Registration:
    """One replica's registration with the API server as an admission webhook.

    `tls` holds its serving certificate. `user` is the name by which the API server knows it.
    """

    def __init__(
        self, client: Client, lease: Lease, address: Address | None, catalog: Catalog
    ) -> None:
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.conversions = Conversions(client)
        self._client = client
        self._lease = lease
        self._catalog = catalog
        self._default_queues = catalog.default_queues
        self._url = f"https://{address}" if address else None
        self._host = address.host if address else f"{NAME}.{lease.namespace}.svc"
        self.user = ""
        self._native = False
        self._authority: Authority | None = None
        self._expected: dict[str, float] = {}
        """Namespaces whose `default` LocalQueue is about to exist, with when to give up on it."""
        self._registered: set[str] = set()
        """The namespaces that the configuration selects for their `default` LocalQueue."""
        self._managed = catalog.policy.managed_namespaces
        self._sent: list[dict[str, Any]] = []
        self._bundle = b""
        self._version = ""
        self._probe = f"probe-{secrets.token_hex(8)}"
        self._reached = False

    async def start(self) -> None:
        """Return once `tls` has a certificate. A standby may have to wait for the leader."""
        review = await self._client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        self.user = msgspec.json.decode(review)["status"]["userInfo"]["username"]
        self._native = bool(await self._client.get(f"{kinds.NATIVE_POD_GROUP.path()}?limit=1"))
        await self._refresh()
        while self._authority is None:
            await asyncio.sleep(_TICK)
            await self._refresh()

    async def keep_current(self) -> None:
        checked, term = time.monotonic(), self._lease.term
        while True:
            await asyncio.sleep(_TICK)
            try:
                if self._lease.term != term or time.monotonic() - checked > _DRIFT_CHECK:
                    checked, term = time.monotonic(), self._lease.term
                    await self._refresh()
                elif term and self._authority and self._is_outdated():
                    await self._register(self._authority)
                if term and self._bundle:
                    target = self._target(self._bundle)
                    await self.conversions.take_over(self._lease.as_leader, target)
            except KubeError as error:
                log.warning("Cannot keep the webhook's registration current: %s", error)
                await asyncio.sleep(_AFTER_REFUSAL if error.refused else _DRIFT_CHECK)

    async def superseded(self) -> None:
        """Return once another replica has registered its own URL."""
        while True:
            if (await self._read()).url != self._url:
                return
            await asyncio.sleep(_TICK)

    async def expect_default_queue(self, namespace: str) -> None:
        """Select the namespace before its queue exists, so that the very next job is caught."""
        self._expected[namespace] = time.monotonic() + _EXPECT_FOR
        with suppress(KubeError):
            for _ in range(_TRIES):
                stored = await self._read()
                if namespace in stored.namespaces or stored.url != self._url:
                    return
                webhooks = self._webhooks(stored.bundle, {*stored.namespaces, namespace})
                if await _write(self._client, stored, webhooks):
                    await asyncio.sleep(_TAKING_EFFECT)
                    return

    async def round_trip(self) -> None:
        """Return once the API server has called this replica's webhook about a probe."""
        labels, cause = {PROBE: self._probe}, "no call has come"
        for attempt in itertools.count(1):
            try:
                if not self._lease.term:
                    await self._invite_probe()
                await create_probe(
                    self._client, self._lease.namespace, name=self._probe, labels=labels
                )
            except KubeError as error:
                cause = str(error)
            if self._reached:
                return
            if attempt == _PROBES_BEFORE_WARNING:
                url = self._url
                log.warning("The API server has not reached the webhook at %s: %s", url, cause)
            await asyncio.sleep(_TICK if attempt < _PROBES_BEFORE_WARNING else 1)

    def note_probe(self, name: str) -> None:
        self._reached |= name == self._probe

    async def _invite_probe(self) -> None:
        """Only the leader's URL is registered, so add one for our probe. The leader removes it."""
        stored, name = await self._read(), f"{self._probe}.{kinds.OUR_GROUP}"
        if stored.webhooks and all(each["name"] != name for each in stored.webhooks):
            ours = next(w for w in self._webhooks(stored.bundle) if w["name"].startswith("probe."))
            ours |= {"name": name, "objectSelector": {"matchLabels": {PROBE: self._probe}}}
            await _write(self._client, stored, [*stored.webhooks, ours])

    async def _refresh(self) -> None:
        authority = await stored_authority(self._client, self._lease.namespace)
        if authority:
            self._use(authority)
        if self._lease.term:
            await (self._register(authority) if authority and not authority.due else self._rotate())

    async def _rotate(self) -> None:
        """Replace the authority. It is trusted before it is stored, so a stored one is safe."""
        authority = Authority.new()
        await self._register(authority)
        if self._authority:
            log.info("Replacing the webhook's certificate")
            await asyncio.sleep(_SPREAD)
        await store_authority(self._lease.as_leader, self._lease.namespace, authority)
        self._use(authority)

    def _use(self, authority: Authority) -> None:
        if not self._authority or self._authority.certificate != authority.certificate:
            authority.issue(self.tls, self._host)
            self._authority = authority

    async def _register(self, authority: Authority) -> None:
        while True:
            stored = await self._read()
            # A standby has been told of these queues before our watch has.
            for namespace in stored.namespaces - self._registered:
                self._expected[namespace] = time.monotonic() + _EXPECT_FOR
            bundle, namespaces = authority.added_to(stored.bundle), self._wanted()
            webhooks = self._webhooks(bundle, namespaces)
            self._managed = self._catalog.policy.managed_namespaces
            if (webhooks, stored.version) == (self._sent, self._version):
                return
            if version := await _write(self._lease.as_leader, stored, webhooks):
                self._registered, self._sent, self._version = namespaces, webhooks, version
                self._bundle = bundle
                return

    def _is_outdated(self) -> bool:
        managed = self._catalog.policy.managed_namespaces
        return (self._wanted(), managed) != (self._registered, self._managed)

    def _wanted(self) -> set[str]:
        now = time.monotonic()
        self._expected = {
            namespace: until
            for namespace, until in self._expected.items()
            if until > now and namespace not in self._default_queues
        }
        return {*self._default_queues, *self._expected}

    def _target(self, bundle: bytes) -> dict[str, Any]:
        target = {"url": self._url} if self._url else service_target(self._lease.namespace)
        return target | {"caBundle": bundle}

    def _webhooks(self, bundle: bytes, namespaces: Collection[str] = ()) -> list[dict[str, Any]]:
        spared, managed = self._catalog.negative_classes(), self._catalog.policy.managed_namespaces
        made = webhook_configuration(
            self._target(bundle), self.user, namespaces, self._native, spared, managed
        )
        return list(made["webhooks"])

    async def _read(self) -> _Stored:
        return _Stored(await self._client.get(f"{CONFIGURATIONS}/{NAME}"))


async def _write(client: Client, stored: _Stored, webhooks: list[dict[str, Any]]) -> str | None:
    """Write the configuration. Returns its new version, or None if `stored` was out of date."""
    meta = {"name": NAME, "resourceVersion": stored.version}
    body = {"metadata": meta | {"annotations": {JOB_KINDS: in_house_json()}}, "webhooks": webhooks}
    try:
        if stored.version:
            return _Stored(await client.patch(f"{CONFIGURATIONS}/{NAME}", body)).version
        return _Stored(await client.create(CONFIGURATIONS, body)).version
    except ApiError as error:
        if error.status != 409:
            raise
        return None
