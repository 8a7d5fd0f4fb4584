"""Blocking HTTPS to a sandbox's API server. `http.client` heeds no proxy variable."""

import json
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from closeknit.sandbox.errors import ApiError, Unreachable
from closeknit.sandbox.processes import LOOPBACK

JSON = "application/json"

_TIMEOUT = 60.0
_RETRIES_WHEN_BUSY = 100


class Connection:
    """A pool of connections to the API server.

    It is safe to share between threads. Raises OSError where the server cannot be reached.
    """

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=certificate)
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._idle: SimpleQueue[HTTPSConnection] = SimpleQueue()
        self._streams: set[socket.socket] = set()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Any:
        """The reply, decoded if it is JSON."""
        headers = {**self._authorization, "Content-Type": content_type, "Accept": accept}
        # YAML makes datetimes of unquoted times, which msgspec encodes.
        payload = None if body is None else msgspec.json.encode(body)
        for _ in range(_RETRIES_WHEN_BUSY):
            response, data = self._exchange(method, path, payload, headers)
            # A cache that is still filling answers reads with 429.
            if response.status != 429 or method != "GET":
                break
            time.sleep(0.1)
        return _decode(response, data)

    def stream(self, path: str) -> Iterator[Any]:
        """Each line of a watch, until the server or `close` ends it."""
        with closing(self._open()) as link:
            link.request("GET", path, headers=self._authorization)
            self._streams.add(wire := link.sock)
            try:
                with link.getresponse() as response:
                    if response.status != 200:
                        _decode(response, response.read())
                    wire.settimeout(None)
                    yield from map(json.loads, response)
            except (HTTPException, ValueError) as error:
                raise Unreachable(f"the watch broke off: {error!r}") from error
            finally:
                self._streams.discard(wire)

    def close(self) -> None:
        """End every watch and drop idle connections. Later requests open new ones."""
        for wire in list(self._streams):
            with suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def _open(self) -> HTTPSConnection:
        return HTTPSConnection(LOOPBACK, self._port, context=self._tls, timeout=_TIMEOUT)

    def _exchange(
        self, method: str, path: str, payload: bytes | None, headers: dict[str, str]
    ) -> tuple[HTTPResponse, bytes]:
        while True:
            try:
                link, reused = self._idle.get_nowait(), True
            except Empty:
                link, reused = self._open(), False
            try:
                link.request(method, path, payload, headers)
                response = link.getresponse()
                data = response.read()
            except (OSError, HTTPException) as error:
                link.close()
                # The server closes connections that have been idle for long.
                if not reused or isinstance(error, TimeoutError):
                    raise Unreachable(f"{method} {path}: {error!r}") from error
            else:
                self._idle.put(link)
                return response, data


def _decode(response: HTTPResponse, data: bytes) -> Any:
    is_json = response.getheader("Content-Type", "").startswith(JSON)
    reply: Any = msgspec.json.decode(data) if is_json else data.decode(errors="replace")
    if response.status >= 400:
        raise ApiError(response.status, reply.get("message", "") if is_json else reply)
    return reply
