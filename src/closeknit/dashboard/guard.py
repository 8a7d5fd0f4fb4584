"""Access control for the dashboard: only this machine, and users who may list Workloads."""

import asyncio
import hashlib
import logging
import re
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
_NAMESPACE_HEADER = "Closeknit-Namespace"
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_SERVICE_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):[^:]+")
_REMEMBER = 30.0
_MAX_REMEMBERED = 1024
_MAX_REVIEWS = 8
_TIMEOUT = 10.0


class Denial(NamedTuple):
    """The HTTP status and message with which a request is refused."""

    status: int
    message: str


class Visitor(NamedTuple):
    """Somebody who has been let in."""

    namespace: str = ""
    """The only namespace whose jobs they see. It is empty for an operator, who sees all."""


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
        self._verdicts: dict[tuple[bytes, str], tuple[float, Visitor | Denial]] = {}
        self._reviews = asyncio.Semaphore(_MAX_REVIEWS)

    async def check(self, request: web.Request) -> Visitor | Denial:
        """A request that names a namespace sees only that one, whatever else its token allows."""
        namespace = request.headers.get(_NAMESPACE_HEADER, "")
        if namespace and not _NAMESPACE.fullmatch(namespace):
            return Denial(403, "A namespace's name has only lower-case letters, digits and dashes.")
        if _is_local(request):
            return Visitor(namespace)
        if self._client is None:
            return Denial(403, "A dump is shown only on its own machine, at localhost.")
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not (token and token.isascii()):
            return _NO_TOKEN
        key, now = (hashlib.sha256(token.encode()).digest(), namespace), time.monotonic()
        until, verdict = self._verdicts.get(key, (now, _NO_TOKEN))
        if now < until:
            return verdict
        # Strangers must not take up the connections that scheduling needs.
        if self._reviews.locked():
            return Denial(429, "Too many tokens are being checked. Try again in a moment.")
        try:
            async with self._reviews, asyncio.timeout(_TIMEOUT):
                verdict = await _review(self._client, token, namespace)
        except (KubeError, TimeoutError) as error:
            log.warning("A dashboard token could not be checked: %s", error)
            return Denial(503, "The API server could not check the token.")
        if len(self._verdicts) >= _MAX_REMEMBERED:
            self._verdicts.clear()
        self._verdicts[key] = now + _REMEMBER, verdict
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


async def _review(client: Client, token: str, namespace: str) -> Visitor | Denial:
    """With no namespace named, it tries all namespaces, and then a ServiceAccount's own."""
    found = await _ask(client, "authentication.k8s.io/v1/tokenreviews", {"token": token})
    if not found.get("authenticated"):
        return Denial(401, "The API server does not accept this token.")
    user = found["user"]
    name = user.get("username", "")
    who = {"user": name, **{field: user.get(field) for field in ("uid", "groups", "extra")}}
    account = None if namespace else _SERVICE_ACCOUNT.fullmatch(name)
    for each in (namespace, account[1]) if account else (namespace,):
        spec = {**who, "resourceAttributes": {**_NEEDED_RIGHT, "namespace": each}}
        review = await _ask(client, "authorization.k8s.io/v1/subjectaccessreviews", spec)
        if review.get("allowed"):
            return Visitor(each)
    if namespace:
        return Denial(403, f"{name} may not list Workloads in namespace {namespace}.")
    advice = "To see one namespace, give its name with the token."
    return Denial(403, f"{name} may not list Workloads in all namespaces. {advice}")


async def _ask(client: Client, path: str, spec: object) -> dict[str, Any]:
    reply = await client.request("POST", f"/apis/{path}", {"spec": spec}, retries=1)
    return dict(msgspec.json.decode(reply).get("status") or {})
