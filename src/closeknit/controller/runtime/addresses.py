"""Parses the addresses that `serve` is given, and serves HTTP at them."""

import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from closeknit.errors import InputError


class Address(NamedTuple):
    """A host and port to listen at."""

    host: str
    """Empty for every interface."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def bind(self, purpose: str) -> socket.socket:
        """Open a listening socket. `purpose` names the flag in an error."""
        both = not self.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in self.host else socket.AF_INET
        try:
            return socket.create_server(self, family=family, dualstack_ipv6=both)
        except (OSError, TypeError) as error:
            code = getattr(error, "errno", None)
            cause = os.strerror(code) if code and code > 0 else error
            raise InputError(f"{purpose}: cannot listen at {self}: {cause}") from error


@asynccontextmanager
async def listening(
    app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve `app` within the block. The address stays bound until `listener` is closed."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener.dup(), ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _parse(url: str, default_port: int | None) -> Address | None:
    try:
        parts = urlsplit(url)
        port = default_port if parts.port is None else parts.port
    except ValueError:
        return None
    if not port or parts.path.strip("/") or parts.query or parts.fragment or parts.username:
        return None
    return Address(parts.hostname or "", port)


def listen_address(text: str) -> Address:
    if address := _parse(f"//{text}", None):
        return address
    raise InputError(f"--listen: {text!r} is not HOST:PORT, such as 127.0.0.1:8080")


def webhook_address(url: str) -> Address:
    address = _parse(url, 443)
    if address and address.host and url.startswith("https://"):
        return address
    raise InputError(
        f"--webhook-url: {url!r} is not https://HOST:PORT, such as https://127.0.0.1:9443"
    )
