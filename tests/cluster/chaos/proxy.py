"""The network between each replica and the API server, which can be made to misbehave."""

import asyncio
import json
import random
import ssl
import threading
from collections import Counter
from contextlib import suppress

import aiohttp
from aiohttp import web

from closeknit.sandbox import free_port

_PASSED_ON = ("Accept", "Authorization", "Content-Type", "User-Agent")
_ANY_REPLICAS = ("selfsubjectreviews", "mutatingwebhookconfigurations", "/leases")


class Network:
    """Its attributes may be set from any thread."""

    def __init__(self, upstream, certificate, seed):
        self.upstream = upstream
        self.refusal = None
        """The status with which half of all requests are answered."""
        self.losing_replies = False
        self.barred = False
        """No watch can be opened."""
        self.lagging = set()
        """The resources whose watches bring nothing for now."""
        self.cut_off = set()
        """The ports from which nothing gets through."""
        self.waking = set()
        """Replicas whose pause is ending. It may have begun between a write's last check and the
        system call that sends it, and no client can take that one write back."""
        self.seen = Counter()
        self.strays = []
        """Writes from a replica that was not the last to write the lease."""
        self._tls = ssl.create_default_context(cafile=certificate)
        self._chance = random.Random(seed)
        self.holder = None
        """The port of the replica that last wrote the lease."""
        self._watches = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._open())

    def listen(self):
        """A port for one replica."""
        port = free_port()
        self._call(web.TCPSite(self._runner, "127.0.0.1", port).start())
        return port

    def drop_watches(self, share=1.0):
        def drop():
            for link in list(self._watches):
                if self._chance.random() < share:
                    link.abort()
                    self.seen["watches dropped"] += 1

        self._loop.call_soon_threadsafe(drop)

    def close(self):
        self._call(self._runner.cleanup())
        self._call(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls), timeout=aiohttp.ClientTimeout()
        )
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()

    async def _handle(self, request):
        link, watch = request.transport, "watch" in request.query
        port = link.get_extra_info("sockname")[1]
        with suppress(aiohttp.ClientError, OSError):
            body = await request.read()
            if request.method != "GET":
                self._note_write(request, port)
            if self.refusal and self._chance.random() < 0.5:
                self.seen[f"answers of {self.refusal}"] += 1
                status = {"kind": "Status", "code": self.refusal, "message": "injected refusal"}
                wait = {"Retry-After": "1"} if self.refusal == 429 else {}
                return web.json_response(status, status=self.refusal, headers=wait)
            if port not in self.cut_off and not (watch and self.barred):
                headers = {
                    key: request.headers[key] for key in _PASSED_ON if key in request.headers
                }
                async with self._session.request(
                    request.method, self.upstream + request.raw_path, data=body, headers=headers
                ) as reply:
                    if watch and reply.ok:
                        return await self._stream(request, reply)
                    if (answer := await self._answer(request, reply, port)) is not None:
                        return answer
        link.abort()
        return web.Response()

    def _note_write(self, request, port):
        exempt = "dryRun" in request.query or request.path == "/api/v1/namespaces"
        if not exempt and not any(part in request.path for part in _ANY_REPLICAS):
            self.seen["writes"] += 1
            if port != self.holder and port in self.waking:
                self.waking.remove(port)
                self.seen["writes that a pause caught on their way out"] += 1
            elif port != self.holder:
                self.strays.append(f"{request.method} {request.path}")

    async def _answer(self, request, reply, port):
        body = await reply.read()
        if request.method != "GET":
            if "/leases" in request.path and reply.ok:
                self.holder = port if json.loads(body)["spec"].get("holderIdentity") else None
            if self.losing_replies and self._chance.random() < 0.4:
                self.seen["replies lost"] += 1
                return None
        headers = {
            k: reply.headers[k] for k in ("Content-Type", "Retry-After") if k in reply.headers
        }
        return web.Response(status=reply.status, body=body, headers=headers)

    async def _stream(self, request, reply):
        link, resource = request.transport, request.path.rpartition("/")[2]
        response = web.StreamResponse()
        await response.prepare(request)
        self._watches.add(link)
        try:
            async for chunk in reply.content.iter_any():
                while resource in self.lagging:  # noqa: ASYNC110 (it is set from another thread)
                    await asyncio.sleep(0.05)
                self.seen["watches told 410"] += b'"code":410' in chunk
                await response.write(chunk)
        finally:
            self._watches.discard(link)
        return response
