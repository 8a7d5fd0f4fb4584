"""The `serve` process: it stands by, leads while it holds the lease, and hands over on a signal."""

import asyncio
import gc
import logging
import os
import socket
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path

from closeknit.controller.migration.kueue_lease import KueueLeaseWatcher
from closeknit.controller.runtime.addresses import Address, listening
from closeknit.controller.runtime.heap import shrink_tls_buffers
from closeknit.controller.runtime.leader_election import host_of, own_namespace
from closeknit.controller.server.manager import Controller
from closeknit.controller.server.replica import (
    ReplicaServices,
    Settings,
    cancel,
    first_of,
    retry_until_reachable,
)
from closeknit.controller.server.routes import LiveSource, build_app
from closeknit.daemon import run_until_signal
from closeknit.dashboard.usage import UsageReader
from closeknit.errors import InputError
from closeknit.install.webhooks import WEBHOOK_PORT
from closeknit.kube import ApiError, Client, Fence, connect

log = logging.getLogger(__name__)

_LAST_WRITES = 5.0


def run(
    kubeconfig: Path | None,
    listen: Address,
    webhook: Address | None,
    lease_seconds: int,
    usage: UsageReader,
) -> None:
    """Serve until SIGTERM or SIGINT. Without `webhook`, the API server calls through a Service."""
    if webhook is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError(
            "outside a cluster, serve needs --webhook-url: an address of this machine "
            "that the API server can reach, such as https://127.0.0.1:9443"
        )
    settings = Settings(kubeconfig, own_namespace(), webhook, lease_seconds)
    shrink_tls_buffers()
    gc.freeze()  # What is loaded by now lives as long as the process.
    with ExitStack() as sockets:
        probes = sockets.enter_context(listen.bind("--listen"))
        calls = sockets.enter_context((webhook or Address("", WEBHOOK_PORT)).bind("--webhook-url"))
        run_until_signal(_serve(settings, probes, calls, usage))
    log.info("Stopped. Running jobs go on; queued jobs wait for the next leader.")


async def _serve(
    settings: Settings, probes: socket.socket, calls: socket.socket, usage: UsageReader
) -> None:
    async with connect(settings.kubeconfig) as client:
        kueue_lease = KueueLeaseWatcher(client)
        await Controller(client).check_api()
        await retry_until_reachable(kueue_lease.reflector.sync)
        following = asyncio.create_task(kueue_lease.reflector.follow())
        while True:
            await kueue_lease.until_stopped(probes)
            if settings.webhook:
                await _ensure_namespace(client, settings.namespace)
            replica = _Replica(client, ReplicaServices(settings, calls), probes, usage)
            tasks = [*map(asyncio.create_task, (replica.run(), kueue_lease.until_running()))]
            try:
                await first_of(*tasks, following)
            finally:
                await cancel(*tasks)


class _Replica:
    """One replica's life while Kueue is not running: a new `Controller` for each term as leader."""

    def __init__(
        self, client: Client, services: ReplicaServices, probes: socket.socket, usage: UsageReader
    ) -> None:
        self._client = client
        self._services = services
        self._probes = probes
        self._usage = usage
        self._live = LiveSource(Controller(client).transitions, client.server)
        self._fence = Fence(lambda: 0)
        self._settled = False
        """Whether it has read the cluster or taken over. Nothing makes it unready again."""
        self._scheduling = False
        self._stopping = False

    async def run(self) -> None:
        app = build_app(self._client, self._live, self._is_ready, self._why_idle, self._usage)
        async with listening(app, self._probes):
            services = asyncio.create_task(self._services.run())
            terms = asyncio.create_task(self._serve_terms())
            try:
                await first_of(services, terms)
            finally:
                await self._step_down(terms)
                await asyncio.wait([services])

    async def _step_down(self, terms: asyncio.Task[None]) -> None:
        """Stop writing. The lease is released only if no write is unanswered and could yet land."""
        fence, answered = self._fence, False
        self._stopping = True
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(fence.close(), _LAST_WRITES)
                answered = not terms.done()
            await cancel(terms)
        finally:
            self._services.stop(hand_over=answered and fence is self._fence)

    async def _serve_terms(self) -> None:
        await self._services.started.wait()
        while True:
            await self._serve_term()

    async def _serve_term(self) -> None:
        """With a new controller, stand by until a term begins, and then lead until it ends."""
        lease, term = self._services.lease, 0
        self._fence = Fence(lambda: lease.permit(term))
        controller = Controller(self._client.behind(self._fence))
        self._live.switch_to(controller.transitions)
        gc.collect()  # The last term's state is large, and full of cycles.
        while not (term := lease.term):
            await self._during(term, self._stand_by(controller))
            self._settled = True  # It may be the only replica left to answer the webhook.
        await self._during(term, self._lead(controller))

    async def _during(self, term: int, work: Coroutine[None, None, None]) -> None:
        """Run `work` until the term ends. Term 0 is a time of standing by."""
        tasks = [*map(asyncio.create_task, (work, self._services.until_term_ends(term)))]
        try:
            await first_of(*tasks)
        finally:
            self._scheduling = False
            await cancel(*tasks)

    async def _lead(self, controller: Controller) -> None:
        await retry_until_reachable(controller.rebuild)
        self._settled = self._scheduling = True
        log.info("Scheduling the cluster at %s", self._client.server)
        await controller.run()

    async def _stand_by(self, controller: Controller) -> None:
        log.info("Standing by for %s", self._services.lease.holder or "another replica")
        await retry_until_reachable(controller.cache.fill)
        # Only now may a rolling update go on to stop the leader.
        self._settled = True
        await controller.cache.follow()

    def _is_ready(self) -> bool:
        return self._settled and self._services.reached and not self._stopping

    def _why_idle(self) -> str:
        if self._scheduling:
            return ""
        if self._settled and not self._services.lease.term:
            leader = host_of(self._services.lease.holder)
            return f"This replica stands by. The leader runs on {leader or 'no host yet'}."
        return "closeknit is still reading the cluster."


async def _ensure_namespace(client: Client, name: str) -> None:
    if await client.get(f"/api/v1/namespaces/{name}") is None:
        try:
            await client.create("/api/v1/namespaces", {"metadata": {"name": name}})
        except ApiError as error:
            if error.status != 409:  # Another replica was quicker.
                raise
