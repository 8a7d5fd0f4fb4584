"""The HTTP client for the API server, with its rules for paging, watching and retrying."""

import asyncio
import copy
import os
import random
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import aiohttp
import msgspec

from closeknit.kube.credentials import Credentials, load_credentials
from closeknit.kube.errors import ApiError, KubeError, api_error, one_line
from closeknit.kube.fence import Fence, FencedBody

PAGE_SIZE = 500
_WATCH_SECONDS = 300
_FRESH_SECONDS = 1.0
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=70, sock_connect=5)
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

Params = Mapping[str, str]
T = TypeVar("T")


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str = ""


class Page(msgspec.Struct):
    """One page of a list, with its items not yet decoded."""

    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Event(msgspec.Struct):
    """One event of a watch, with its object not yet decoded."""

    type: str
    object: msgspec.Raw


_decode_page = msgspec.json.Decoder(Page).decode
_decode_event = msgspec.json.Decoder(Event).decode


def backoff(failures: int, error: Exception | None = None, most: float = 5.0) -> float:
    """Seconds before another try: what the server asked for, or else a doubling wait."""
    if isinstance(error, ApiError) and error.retry_after is not None:
        return error.retry_after
    return min(most, 0.05 * 2.0 ** min(failures, 20)) * random.uniform(0.8, 1.2)


class Client:
    """A client for one API server.

    Paths are the API's own, such as `/apis/batch/v1/namespaces/default/jobs/train`.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession,
        credentials: Credentials,
        reload: Callable[[], Awaitable[Credentials]],
        retries: int,
    ) -> None:
        self._session = session
        self._credentials = credentials
        self._reload = reload
        self._retries = retries
        self._renewing = asyncio.Lock()
        self._renewed_at = -_FRESH_SECONDS
        self._fence: Fence | None = None
        self.server = credentials.server
        self.namespace = credentials.namespace

    def behind(self, fence: Fence) -> "Client":
        """A client on the same connections, each of whose writes must pass the fence."""
        fenced = copy.copy(self)
        fenced._fence = fence
        return fenced

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        content_type: str = "application/json",
        retries: int | None = None,
    ) -> bytes:
        """Make a request. Retries after 429, 5xx and lost connections may make a write twice."""
        data = None if body is None else msgspec.json.encode(body)
        options = {"data": data, "params": params, "timeout": _REQUEST_TIMEOUT}
        allowed = self._retries if retries is None else retries
        failures = 0
        while True:
            try:
                with self._passing(method, options) as sent:
                    async with self._open(method, path, content_type, sent) as response:
                        return await response.read()
            except KubeError as error:
                if failures >= allowed or (isinstance(error, ApiError) and not error.transient):
                    raise
                failures += 1
                await asyncio.sleep(backoff(failures, error))

    async def get(self, path: str) -> bytes | None:
        """One object, or None where there is no such object."""
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def create(self, path: str, body: object) -> bytes:
        return await self.request("POST", path, body)

    async def patch(self, path: str, body: object) -> bytes:
        """A merge patch. With `metadata.resourceVersion` in it, it fails with 409 if stale."""
        return await self.request("PATCH", path, body, content_type="application/merge-patch+json")

    async def delete(self, path: str, uid: str, *, force: bool = False) -> None:
        """Delete that very object, if it is still there, and never a successor of its name."""
        options = {
            "preconditions": {"uid": uid},
            "propagationPolicy": "Background",
            "gracePeriodSeconds": 0 if force else None,
        }
        try:
            await self.request("DELETE", path, options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def pages(self, path: str, params: Params | None = None) -> AsyncGenerator[Page, None]:
        """One consistent list. Fails with 410 if it is read so slowly that its token expires."""
        query = {"limit": str(PAGE_SIZE), **(params or {})}
        while True:
            page = _parse(_decode_page, await self.request("GET", path, params=query), path)
            yield page
            if not page.metadata.token:
                return
            query["continue"] = page.metadata.token

    async def items(self, path: str, params: Params | None = None) -> list[msgspec.Raw]:
        """A whole list. Items of built-in kinds come without `apiVersion` and `kind`."""
        return [item async for page in self.pages(path, params) for item in page.items or ()]

    async def watch(
        self, path: str, version: str, params: Params | None = None, seconds: int | None = None
    ) -> AsyncGenerator[Event, None]:
        """Changes after `version`, and bookmarks, until the server ends the stream.

        It does so after `seconds`, or by default after some minutes.
        """
        seconds = seconds or random.randint(_WATCH_SECONDS, 2 * _WATCH_SECONDS)
        query = {
            **(params or {}),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        # The client's own limit ends a stream that a proxy keeps open, but no longer feeds.
        timeout = aiohttp.ClientTimeout(total=seconds + 30, sock_connect=5)
        options = {"params": query, "timeout": timeout}
        async with self._open("GET", path, "application/json", options) as response:
            _keep_probing(response)
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = _parse(_decode_event, line, path)
                    if event.type == "ERROR":
                        raise api_error(bytes(event.object))
                    yield event
                await asyncio.sleep(0)  # A busy stream always has data, and would never yield.

    @contextmanager
    def _passing(self, method: str, options: dict[str, Any]) -> Iterator[Mapping[str, Any]]:
        if self._fence is None or method == "GET":
            yield options
            return
        with self._fence.passing() as seconds:
            # The server gives up on a write that it could not make while the lease lasted.
            params = {**(options["params"] or {}), "timeout": f"{seconds:.1f}s"}
            body = FencedBody(options["data"] or b"", self._fence)
            yield options | {"params": params, "data": body}

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, content_type: str, options: Mapping[str, Any]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send(credentials: Credentials) -> aiohttp.ClientResponse:
            headers = {"Content-Type": content_type}
            if credentials.authorization:
                headers["Authorization"] = credentials.authorization
            return await self._session.request(
                method,
                self.server + path,
                headers=headers,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
                **options,
            )

        try:
            credentials = self._credentials
            response = await send(credentials)
            if response.status == 401:
                response.release()
                response = await send(await self._renew(credentials))
            async with response:
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise api_error(await response.read(), response.status, retry_after)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = one_line(getattr(error, "os_error", None) or error) or "no answer in time"
            raise KubeError(f"cannot reach the cluster at {self.server}: {cause}") from error

    async def _renew(self, refused: Credentials) -> Credentials:
        """Load the credentials again, once for all the requests that were refused together."""
        async with self._renewing:
            rested = time.monotonic() - self._renewed_at >= _FRESH_SECONDS
            if self._credentials is refused and rested:
                self._renewed_at = time.monotonic()
                renewed = await self._reload()
                # If the current context has moved on, its token is not for this server.
                if renewed.server == self.server:
                    self._credentials = renewed
            return self._credentials


def _keep_probing(response: aiohttp.ClientResponse) -> None:
    """Turn on TCP keepalive.

    A watch sends nothing, so only probes can tell a quiet server from one that has vanished.
    """
    transport = response.connection and response.connection.transport
    if stream := transport and transport.get_extra_info("socket"):
        with suppress(OSError):  # It may have closed already.
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _parse(decode: Callable[[bytes], T], body: bytes, path: str) -> T:
    try:
        return decode(body)
    except msgspec.DecodeError as error:
        raise KubeError(f"the answer for {path} is not from a Kubernetes API: {error}") from error


@asynccontextmanager
async def connect(
    kubeconfig: str | os.PathLike[str] | None = None,
    *,
    context: str | None = None,
    retries: int = 3,
) -> AsyncIterator[Client]:
    """A client for that context, or the current one. Nothing is sent until it is used."""
    load = partial(load_credentials, kubeconfig, context)
    credentials = await load()
    headers = {"Accept": "application/json", "User-Agent": "closeknit"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        yield Client(session, credentials, load, retries)
