"""Elects one replica through a Lease, and knows for how long it may still write.

Expiry is timed on the local clock from the last change seen, so clocks need not agree.
"""

import asyncio
import hashlib
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from closeknit.apis.meta import Wire
from closeknit.install.webhooks import NAME, NAMESPACE, NAMESPACE_VARIABLE
from closeknit.kube import ApiError, Client, KubeError

log = logging.getLogger(__name__)

LOOK = 0.5
"""Seconds between a standby's looks."""
_WRITING_SHARE = 2 / 3
"""Of the lease's duration. The rest is for writes that are under way to land."""
_RENEWING_SHARE = 2 / 15
_TIMEOUT_SHARE = 2 / 5
"""Short enough for a second try in time, where a connection has died without a word."""


def _clock() -> float:
    """On Linux, the plain monotonic clock stands still while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Identity(NamedTuple):
    """A holder's name, with enough in it to prove, on its own machine, that it has died."""

    host: str
    seat: str
    """Stands for a listening address on one network stack, which one process alone can hold."""
    family: str
    """Stands for the processes whose numbers mean the same as its own."""
    pid: str

    @classmethod
    def at(cls, listener: socket.socket) -> "Identity":
        host = socket.gethostname()
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
            network, pids = (Path("/proc/self/ns", each).readlink() for each in ("net", "pid"))
            family = _digest(host, boot, pids)
        except OSError:
            boot, network, family = "", Path(), ""
        seat = _digest(host, boot, network, listener.getsockname())
        return cls(host, seat, family, str(os.getpid()))

    def __str__(self) -> str:
        return "_".join(self)

    def outlives(self, holder: str) -> bool:
        parts = holder.rsplit("_", 3)
        if len(parts) != len(self):
            return False
        other = Identity(*parts)
        if other.seat == self.seat:
            return True
        if self.family and other.family == self.family and other.pid.isdecimal():
            return not Path("/proc", other.pid).exists()
        return False


def host_of(holder: str) -> str:
    return holder.rsplit("_", 3)[0]


def own_namespace() -> str:
    """Where the lease and the certificate are kept."""
    return os.environ.get(NAMESPACE_VARIABLE, NAMESPACE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class _Meta(Wire, frozen=True):
    resource_version: str = ""


class _Spec(Wire, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0


class _Stored(Wire, frozen=True):
    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()


class Lease:
    """`term`, `holder` and `permit` may be read from any thread."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        identity: Identity,
        duration: int,
        changed: Callable[[], object],
    ) -> None:
        self._client = client
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._duration = duration
        self._changed = changed
        self._stored = _Stored()
        self._seen_at = _clock()
        self._renewed_at = 0.0
        self._terms = 0
        self.term = 0
        """Not 0 while it leads. It stays the same for as long as nobody else can have written."""

    @property
    def holder(self) -> str:
        return self._stored.spec.holder_identity

    def permit(self, term: int) -> float:
        """For a `Fence`."""
        # Read first: a renewal that belongs to a later term must not count for this one.
        age = _clock() - self._renewed_at
        in_time = age < self._duration * _WRITING_SHARE
        return self._duration - age if in_time and term and term == self.term else 0.0

    async def keep(self) -> None:
        """Renew it or wait for it, through any outage."""
        troubled = False
        while True:
            resting = self.term and not troubled
            await asyncio.sleep(self._duration * _RENEWING_SHARE if resting else LOOK)
            try:
                await self.attempt()
                troubled = False
            except KubeError as error:
                if not troubled:
                    log.warning("Cannot reach the lease, and will keep trying: %s", error)
                troubled = True

    async def attempt(self) -> None:
        """One try at renewing or taking it."""
        try:
            async with asyncio.timeout(self._duration * _TIMEOUT_SHARE):
                await self._attempt()
        except TimeoutError:
            raise KubeError("the API server did not answer in time") from None
        except ApiError as error:
            if error.status != 409:
                raise

    async def _attempt(self) -> None:
        if self.term:
            # One request rather than two. It fails if anybody else has touched the lease.
            with suppress(ApiError):
                await self._hold(exists=True)
                return
        exists = await self.look()
        mine = self.holder == str(self._identity)
        # A lease that was deleted does not tell who has held it meanwhile.
        if self.term and not (mine and (exists or self.permit(self.term))):
            log.warning("Lost the lease to %s, and stands by", self.holder or "nobody")
            self._set_term(0)
        spec = self._stored.spec
        expired = _clock() - self._seen_at >= spec.lease_duration_seconds
        if not self.holder or expired or self._identity.outlives(self.holder):
            await self._hold(exists)

    async def look(self) -> bool:
        """Whether it exists. If not, its last holder may still be writing."""
        try:
            body = await self._client.request("GET", f"{self._leases}/{NAME}", retries=0)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        self._observe(body)
        return True

    async def release(self) -> None:
        """Call it only once every write has been answered."""
        self._set_term(0)
        with suppress(KubeError):
            if await self.look() and self.holder == str(self._identity):
                await self._patch({"holderIdentity": ""})

    async def _hold(self, exists: bool) -> None:
        began, now = _clock(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: dict[str, object] = {
            "holderIdentity": str(self._identity),
            "leaseDurationSeconds": self._duration,
            "renewTime": now,
        }
        if not self.term:
            transitions = self._stored.spec.lease_transitions + exists
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        if exists:
            await self._patch(spec)
        else:
            body = {"metadata": {"name": NAME}, "spec": spec}
            self._observe(await self._client.request("POST", self._leases, body, retries=0))
        self._renewed_at = began
        if not self.term:
            log.info("Took the lease as %s", self._identity)
            self._terms += 1
            self._set_term(self._terms)

    async def _patch(self, spec: dict[str, object]) -> None:
        body = {"metadata": self._stored.metadata, "spec": spec}
        self._observe(await self._client.patch(f"{self._leases}/{NAME}", body))

    def _observe(self, body: bytes) -> None:
        stored = msgspec.json.decode(body, type=_Stored)
        if stored != self._stored:
            self._stored, self._seen_at = stored, _clock()

    def _set_term(self, term: int) -> None:
        self.term = term
        self._changed()
