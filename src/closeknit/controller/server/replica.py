"""What every replica runs, whether or not it leads: leader election and the webhook."""

import asyncio
import logging
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from aiohttp import web

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.apis.meta import Object
from closeknit.controller.runtime.addresses import Address, listening
from closeknit.controller.runtime.leader_election import RETRY_PERIOD, Identity, Lease
from closeknit.controller.runtime.operator_versions import crd_reflectors
from closeknit.controller.runtime.watches import reflector_for
from closeknit.controller.webhook.admission_policies import AdmissionPolicies
from closeknit.controller.webhook.handlers import Webhook
from closeknit.controller.webhook.registration import Registration
from closeknit.convert.workloads.catalog import Catalog
from closeknit.kube import Client, KubeError, Reflector, connect

log = logging.getLogger(__name__)

_SWITCH_INTERVAL = 0.0005
"""How long a webhook call waits for the GIL after each system call. Python's default is 5 ms."""
_LARGE_KINDS = (kinds.NODE, kinds.SLICE, kinds.ZONES, kinds.BUDGET)
"""These bear on no job's validity, so the webhook does not watch them."""
_CATALOG_KINDS = [kind for kind in kinds.CONFIGURATION if kind not in _LARGE_KINDS]
_MAX_REFUSALS = 40
"""An API server that is starting forbids everything until it has read its roles."""
_LINGER = 5.0
"""Seconds for which a stopping replica goes on answering, while its Service forgets it."""
_LAST_CALLS = 1.0
_SUCCESSOR_CHECKS = 4


@dataclass(frozen=True)
class Settings:
    """The options of `serve`."""

    kubeconfig: Path | None
    namespace: str
    webhook: Address | None
    """The webhook's address. Without it, the API server calls through a Service."""
    lease_seconds: int


@dataclass(frozen=True)
class _CatalogHandler:
    catalog: Catalog

    def put(self, kind: kinds.Kind[Object], namespace: str, name: str, body: msgspec.Raw) -> None:
        with suppress(Exception):  # The leader reads the same object, and reports it.
            obj = decode(kind, body)
            if all(owner.kind != kinds.POD.name for owner in obj.metadata.owner_references):
                self.catalog.put(obj)

    def delete(self, kind: kinds.Kind[Object], namespace: str, name: str) -> None:
        self.catalog.delete(kind, namespace, name)


class ReplicaServices:
    """Runs leader election and the webhook in a thread of their own.

    They also have their own event loop, client and catalog, so that a long scheduling cycle can
    delay neither a renewal of the lease nor an answer to the API server.
    """

    lease: Lease
    """It exists once `started` is set."""

    def __init__(self, settings: Settings, calls: socket.socket) -> None:
        self._settings = settings
        self._calls = calls
        self._main_loop = asyncio.get_running_loop()
        self._stopping = threading.Event()
        self._hands_over = False
        self._attempted = asyncio.Event()
        self._term_changed = asyncio.Event()
        self.started = asyncio.Event()
        self.reached = False
        """Whether the API server can call the webhook, as far as this replica can tell."""

    async def run(self) -> None:
        """Run until `stop` is called. A failure in the thread is raised here."""
        sys.setswitchinterval(_SWITCH_INTERVAL)
        await asyncio.to_thread(asyncio.run, self._run())

    async def until_term_ends(self, term: int) -> None:
        while self.lease.term == term:
            await self._term_changed.wait()
            self._term_changed.clear()

    def stop(self, *, hand_over: bool) -> None:
        """With `hand_over`, the lease is released. Otherwise it is left to expire."""
        self._hands_over = hand_over
        self._stopping.set()

    async def _run(self) -> None:
        settings = self._settings
        async with connect(settings.kubeconfig) as client, AsyncExitStack() as stack:
            self.lease = Lease(
                client,
                settings.namespace,
                Identity.at(self._calls),
                settings.lease_seconds,
                lambda: self._main_loop.call_soon_threadsafe(self._term_changed.set),
            )
            catalog = Catalog()
            catalog.complete = True
            registration = Registration(client, self.lease, settings.webhook, catalog)
            electing = asyncio.create_task(self._elect())
            answering = asyncio.create_task(self._answer(client, catalog, registration, stack))
            try:
                while not self._stopping.is_set():
                    for task in (await asyncio.wait((electing, answering), timeout=0.1))[0]:
                        task.result()
                await cancel(electing)
                with suppress(KubeError, TimeoutError):
                    async with asyncio.timeout(_LINGER):
                        await self._leave(registration)
            finally:
                await cancel(electing, answering)

    async def _elect(self) -> None:
        await retry_until_reachable(self.lease.attempt)
        self._attempted.set()
        await self.lease.keep()

    async def _answer(
        self, client: Client, catalog: Catalog, registration: Registration, stack: AsyncExitStack
    ) -> None:
        handler = _CatalogHandler(catalog)
        reflectors = [reflector_for(client, kind, handler) for kind in _CATALOG_KINDS]
        reflectors += crd_reflectors(client, catalog.set_unsupported)
        reflectors += registration.conversions.reflectors
        await asyncio.gather(*(retry_until_reachable(reflector.sync) for reflector in reflectors))
        await self._attempted.wait()
        await retry_until_reachable(registration.start)
        app = Webhook(client, catalog, registration).app()
        app.on_response_prepare.append(self._close_if_stopping)
        await stack.enter_async_context(listening(app, self._calls, registration.tls))
        self._main_loop.call_soon_threadsafe(self.started.set)

        policies = AdmissionPolicies(client, self.lease, registration.user)

        async def be_reached() -> None:
            # A Service routes only to Ready pods, so a pod cannot wait for the round trip.
            if self._settings.webhook:
                await registration.round_trip()
                await retry_until_reachable(policies.start)
            self.reached = True
            if self._settings.webhook:
                await policies.keep_current()

        following = map(Reflector.follow, reflectors)
        await asyncio.gather(*following, registration.keep_current(), be_reached())

    async def _close_if_stopping(self, _: web.Request, response: web.StreamResponse) -> None:
        """End keep-alive, or the API server would go on calling a pod that is going away."""
        if self._stopping.is_set():
            response.force_close()
            response.headers["Connection"] = "close"

    async def _leave(self, registration: Registration) -> None:
        """Give the lease back, and go on answering until the calls go elsewhere."""
        led = self.lease.term and self._hands_over
        if led:
            await self.lease.release()
        if not self._settings.webhook:
            await asyncio.sleep(_LINGER if self.reached else 0)
        elif led:
            for _ in range(_SUCCESSOR_CHECKS):
                await asyncio.sleep(RETRY_PERIOD)
                if await self.lease.refresh() and self.lease.holder:
                    await registration.superseded()
                    await asyncio.sleep(_LAST_CALLS)
                    return


async def retry_until_reachable(step: Callable[[], Awaitable[None]]) -> None:
    """Retry `step` through an outage. A lasting refusal is raised, since it needs a person."""
    warned, refusals = False, 0
    while True:
        try:
            return await step()
        except KubeError as error:
            refusals = refusals + 1 if error.refused else 0
            if refusals > _MAX_REFUSALS:
                raise
            if not warned:
                log.warning("Cannot start yet, and will keep trying: %s", error)
            warned = True
            await asyncio.sleep(RETRY_PERIOD)


async def first_of(*tasks: asyncio.Task[None]) -> None:
    """Wait for one to end, and raise its failure. The others run on, even if this is cancelled."""
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
        task.result()


async def cancel(*tasks: asyncio.Task[None]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
