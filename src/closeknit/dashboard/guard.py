"""Access control for the dashboard: only this machine, and users who may list all Workloads."""

import asyncio
import hashlib
import logging
import time
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from closeknit.apis.kinds import WORKLOAD
from closeknit.kube import Client, KubeError

log = logging.getLogger(__name__)

_OWN_PEERS = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
"""Not all of 127/8: a service mesh's sidecar brings strangers in from 127.0.0.6."""
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via")
_NEEDED_RIGHT = {"group": WORKLOAD.group, "resource": WORKLOAD.plural, "verb": "list"}
_REMEMBER = 30.0
_MAX_REMEMBERED = 1024
_MAX_REVIEWS = 8
_TIMEOUT = 10.0


class Denial(NamedTuple):
    """The HTTP status and message with which a request is refused."""

    status: int
    message: str


_NO_TOKEN = Denial(401, "This needs a Kubernetes token with the right to list Workloads.")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Checks each request's origin or bearer token, and remembers the API server's answers."""

    def __init__(self, client: Client | None) -> None:
        """Without a cluster to ask, only this machine gets in."""
        self._client = client
        self._verdicts: dict[bytes, tuple[float, Denial | None]] = {}
        self._reviews = asyncio.Semaphore(_MAX_REVIEWS)

    async def denial(self, request: web.Request) -> Denial | None:
        if _is_local(request):
            return None
        if self._client is None:
            return Denial(403, "A dump is shown only on its own machine, at localhost.")
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not (token and token.isascii()):
            return _NO_TOKEN
        digest, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        until, verdict = self._verdicts.get(digest, (now, None))
        if now < until:
            return verdict
        # Strangers must not take up the connections that scheduling needs.
        if self._reviews.locked():
            return Denial(429, "Too many tokens are being checked. Try again in a moment.")
        try:
            async with self._reviews, asyncio.timeout(_TIMEOUT):
                verdict = await _review(self._client, token)
        except (KubeError, TimeoutError) as error:
            log.warning("A dashboard token could not be checked: %s", error)
            return Denial(503, "The API server could not check the token.")
        if len(self._verdicts) >= _MAX_REMEMBERED:
            self._verdicts.clear()
        self._verdicts[digest] = now + _REMEMBER, verdict
        return verdict


def _is_local(request: web.Request) -> bool:
    """Whether a request comes from this machine.

    Headers can only count against it. A foreign Host is how DNS rebinding looks.
    """
    try:
        host = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
    except ValueError:
        return False
    proxied = any(header in request.headers for header in _PROXY_HEADERS)
    return request.remote in _OWN_PEERS and is_loopback(host) and not proxied


async def _review(client: Client, token: str) -> Denial | None:
    found = await _ask(client, "authentication.k8s.io/v1/tokenreviews", {"token": token})
    if not found.get("authenticated"):
        return Denial(401, "The API server does not accept this token.")
    user = found["user"]
    spec = {
        "user": user.get("username"),
        **{field: user.get(field) for field in ("uid", "groups", "extra")},
        "resourceAttributes": _NEEDED_RIGHT,
    }
    if (await _ask(client, "authorization.k8s.io/v1/subjectaccessreviews", spec)).get("allowed"):
        return None
    return Denial(403, f"{spec['user']} may not list Workloads in all namespaces.")


async def _ask(client: Client, path: str, spec: object) -> dict[str, Any]:
    reply = await client.request("POST", f"/apis/{path}", {"spec": spec}, retries=1)
    return dict(msgspec.json.decode(reply).get("status") or {})
