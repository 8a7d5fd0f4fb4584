"""The `serve` process: start in a safe order, answer probes, and stop cleanly on a signal."""

import asyncio
import logging
import os
import socket
import ssl
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

from aiohttp import web

from closeknit.controller.addresses import Address
from closeknit.controller.certificate import ensure_certificate
from closeknit.controller.controller import Controller
from closeknit.controller.pages import pages
from closeknit.controller.registration import Registration
from closeknit.controller.webhook import Webhook
from closeknit.daemon import run_until_signal
from closeknit.errors import InputError
from closeknit.kube import Client, connect
from closeknit.manifests.webhooks import NAMESPACE, NAMESPACE_VARIABLE, WEBHOOK_PORT

log = logging.getLogger(__name__)


def run(kubeconfig: Path | None, listen: Address, webhook: Address | None) -> None:
    """Serve until SIGTERM or SIGINT. Without `webhook`, the API server calls through a Service."""
    if webhook is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError(
            "outside a cluster, serve needs --webhook-url: an address of this machine "
            "that the API server can reach, such as https://127.0.0.1:9443"
        )
    with ExitStack() as sockets:
        probes = sockets.enter_context(listen.bind("--listen"))
        calls = sockets.enter_context((webhook or Address("", WEBHOOK_PORT)).bind("--webhook-url"))
        # Nothing needs flushing: the next start recovers from a stop at any moment.
        run_until_signal(_serve(kubeconfig, probes, calls, webhook))
    log.info("Stopped. Running jobs go on; queued jobs wait for the next start.")


async def _serve(
    kubeconfig: Path | None, probes: socket.socket, calls: socket.socket, webhook: Address | None
) -> None:
    ready = asyncio.Event()
    namespace = os.environ.get(NAMESPACE_VARIABLE, NAMESPACE)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(kubeconfig))
        controller = Controller(client)
        await _listen(stack, pages(client, controller.book, ready.is_set), probes)
        await controller.check_api()
        if webhook:
            await _ensure_namespace(client, namespace)
        catalog = controller.feed.catalog
        registration = Registration(client, namespace, webhook, catalog.default_queues)
        certificate = await ensure_certificate(client, namespace, registration.host)
        await controller.rebuild()
        app = Webhook(client, catalog, registration).app()
        await _listen(stack, app, calls, certificate.server_context())
        await registration.start(certificate.public)

        async def become_ready() -> None:
            # A Service routes only to Ready pods, so a pod cannot wait for the round trip.
            if webhook:
                await registration.round_trip()
            ready.set()
            log.info("Ready: scheduling the cluster at %s", client.server)

        async with asyncio.TaskGroup() as tasks:
            for work in (controller.run(), registration.keep_current(), become_ready()):
                tasks.create_task(work)


async def _ensure_namespace(client: Client, name: str) -> None:
    if await client.get(f"/api/v1/namespaces/{name}") is None:
        await client.create("/api/v1/namespaces", {"metadata": {"name": name}})


async def _listen(
    stack: AsyncExitStack,
    app: web.Application,
    listener: socket.socket,
    tls: ssl.SSLContext | None = None,
) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls).start()
