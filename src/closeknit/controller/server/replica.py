"""What every replica runs, leader or not: the lease and the webhook.

They have a thread, a loop, a client and a catalog of their own, so no decision keeps them waiting.
"""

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
from closeknit.controller.runtime.leader_election import LOOK, Identity, Lease
from closeknit.controller.webhook.admission_policies import AdmissionPolicies
from closeknit.controller.webhook.handlers import Webhook
from closeknit.controller.webhook.registration import Registration
from closeknit.convert.workloads.catalog import Catalog
from closeknit.kube import Client, KubeError, Reflector, connect

log = logging.getLogger(__name__)

_SWITCH_INTERVAL = 0.0005
"""A call waits this long for the interpreter after each system call. Python's own is 5 ms."""
_NOT_IN_THE_CATALOG = (kinds.NODE, kinds.SLICE, kinds.ZONES, kinds.BUDGET)
"""The large collections that bear on no job's validity."""
_MAX_REFUSALS = 40
"""An API server that is starting forbids everything until it has read its roles."""
_LINGER = 5.0
_LAST_CALLS = 1.0
_LOOKS_FOR_A_SUCCESSOR = 4


@dataclass(frozen=True)
class Settings:
    kubeconfig: Path | None
    namespace: str
    webhook: Address | None
    """Without it, the API server calls through a Service."""
    lease_seconds: int


@dataclass(frozen=True)
class _CatalogHandler:
    catalog: Catalog
    kind: kinds.Kind[Object]

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        with suppress(Exception):  # The leader reads the same object, and reports it.
            obj = decode(self.kind, body)
            if all(owner.kind != kinds.POD.name for owner in obj.metadata.owner_references):
                self.catalog.put(obj)

    def delete(self, namespace: str, name: str) -> None:
        self.catalog.delete(self.kind, namespace, name)


class ReplicaServices:
    lease: Lease
    """There once `started` is set."""

    def __init__(self, settings: Settings, calls: socket.socket) -> None:
        self._settings = settings
        self._calls = calls
        self._home = asyncio.get_running_loop()
        self._stopping = threading.Event()
        self._hands_over = False
        self._stood = asyncio.Event()
        self._term_changed = asyncio.Event()
        self.started = asyncio.Event()
        self.reached = False

    async def run(self) -> None:
        """Until `stop`, or a failure, which it raises."""
        sys.setswitchinterval(_SWITCH_INTERVAL)
        await asyncio.to_thread(asyncio.run, self._run())

    async def outlast(self, term: int) -> None:
        while self.lease.term == term:
            await self._term_changed.wait()
            self._term_changed.clear()

    def stop(self, *, hand_over: bool) -> None:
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
                lambda: self._home.call_soon_threadsafe(self._term_changed.set),
            )
            catalog = Catalog()
            catalog.complete = True
            registration = Registration(
                client, self.lease, settings.namespace, settings.webhook, catalog
            )
            electing = asyncio.create_task(self._elect())
            answering = asyncio.create_task(self._answer(client, catalog, registration, stack))
            try:
                while not self._stopping.is_set():
                    for task in (await asyncio.wait((electing, answering), timeout=0.1))[0]:
                        task.result()
                await end(electing)
                with suppress(KubeError, TimeoutError):
                    async with asyncio.timeout(_LINGER):
                        await self._leave(registration)
            finally:
                await end(electing, answering)

    async def _elect(self) -> None:
        await retry_until_reachable(self.lease.attempt)
        self._stood.set()
        await self.lease.keep()

    async def _answer(
        self, client: Client, catalog: Catalog, registration: Registration, stack: AsyncExitStack
    ) -> None:
        reflectors = [
            Reflector(
                client,
                kind.path(),
                _CatalogHandler(catalog, kind),
                optional=True,
                older=kind.older_paths(),
            )
            for kind in kinds.CONFIGURATION
            if kind not in _NOT_IN_THE_CATALOG
        ]
        await asyncio.gather(*(retry_until_reachable(reflector.sync) for reflector in reflectors))
        await self._stood.wait()
        await retry_until_reachable(registration.start)
        app = Webhook(client, catalog, registration).app()
        app.on_response_prepare.append(self._part_if_stopping)
        await stack.enter_async_context(listening(app, self._calls, registration.tls))
        self._home.call_soon_threadsafe(self.started.set)

        guarding = AdmissionPolicies(
            client, self.lease, self._settings.namespace, registration.user
        )

        async def be_reached() -> None:
            # A Service routes only to Ready pods, so a pod cannot wait for the round trip.
            if self._settings.webhook:
                await registration.round_trip()
                await retry_until_reachable(guarding.start)
            self.reached = True
            if self._settings.webhook:
                await guarding.keep_current()

        following = (reflector.follow() for reflector in reflectors)
        await asyncio.gather(*following, registration.keep_current(), be_reached())

    async def _part_if_stopping(self, _: web.Request, response: web.StreamResponse) -> None:
        """A kept connection would stay with this pod, whatever its Service has since learnt."""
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
            for _ in range(_LOOKS_FOR_A_SUCCESSOR):
                await asyncio.sleep(LOOK)
                if await self.lease.look() and self.lease.holder:
                    await registration.superseded()
                    await asyncio.sleep(_LAST_CALLS)
                    return


async def retry_until_reachable(step: Callable[[], Awaitable[None]]) -> None:
    """Try through an outage. A refusal that lasts is raised, since it needs a person."""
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
            await asyncio.sleep(LOOK)


async def first_of(*tasks: asyncio.Task[None]) -> None:
    """Wait for one to end, and raise its failure. The others run on, even if this is cancelled."""
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
        task.result()


async def end(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
