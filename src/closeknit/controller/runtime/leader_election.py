"""Leader election through a Lease: which replica may write, and for how much longer.

The leader stops writing well before its lease can expire, so two replicas never write at once.
"""

import asyncio
import hashlib
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from closeknit.controller.runtime.observed_lease import ObservedLease, clock
from closeknit.install.webhooks import NAME, NAMESPACE, NAMESPACE_VARIABLE
from closeknit.kube import ApiError, Client, Fence, KubeError

log = logging.getLogger(__name__)

RETRY_PERIOD = 0.5
"""Seconds between a standby's readings of the lease."""
_WRITING_SHARE = 2 / 3
"""The part of the lease's duration in which a write may begin. The rest is for it to land."""
_RENEWING_SHARE = 2 / 15
_TIMEOUT_SHARE = 2 / 5
"""The limit on one renewal. It leaves time for a second try if a connection has died silently."""


class Identity(NamedTuple):
    """A replica's holderIdentity.

    It says enough for a process on the same machine to prove that the holder has died, so that a
    restarted replica need not wait for its old lease to expire.
    """

    host: str
    address: str
    """A digest of its listening address and network namespace. Only one process can hold them."""
    pid_namespace: str
    """A digest of its PID namespace. Empty where the system has none."""
    pid: str

    @classmethod
    def at(cls, listener: socket.socket) -> "Identity":
        host = socket.gethostname()
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
            network, pids = (Path("/proc/self/ns", each).readlink() for each in ("net", "pid"))
            pid_namespace = _digest(host, boot, pids)
        except OSError:
            boot, network, pid_namespace = "", Path(), ""
        address = _digest(host, boot, network, listener.getsockname())
        return cls(host, address, pid_namespace, str(os.getpid()))

    def __str__(self) -> str:
        return "_".join(self)

    def outlives(self, holder: str) -> bool:
        """Whether the process with that identity is certain to have ended."""
        parts = holder.rsplit("_", 3)
        if len(parts) != len(self):
            return False
        other = Identity(*parts)
        if other.address == self.address:
            return True
        if (
            self.pid_namespace
            and other.pid_namespace == self.pid_namespace
            and other.pid.isdecimal()
        ):
            return not Path("/proc", other.pid).exists()
        return False


def host_of(holder: str) -> str:
    """The host name within a holderIdentity."""
    return holder.rsplit("_", 3)[0]


def own_namespace() -> str:
    """The namespace in which the lease and the webhook's certificate are kept."""
    return os.environ.get(NAMESPACE_VARIABLE, NAMESPACE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Lease:
    """This replica's part in the election: it takes, renews and releases closeknit's Lease.

    A term is one unbroken time as leader. `changed` is called when a term begins or ends.
    `term`, `holder` and `permit` may be read from any thread.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        identity: Identity,
        duration: int,
        changed: Callable[[], object],
    ) -> None:
        self._client = client
        self.as_leader = client.behind(Fence(lambda: self.permit(self.term)))
        """A client whose writes fail unless this replica leads."""
        self.namespace = namespace
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._duration = duration
        self._changed = changed
        self._seen = ObservedLease(trust_renew_time=False)
        self._renewed_at = 0.0
        self._terms = 0
        self.term = 0
        """The present term's number, or 0. While it stays the same, nobody else has written."""

    @property
    def holder(self) -> str:
        return self._seen.spec.holder_identity

    def permit(self, term: int) -> float:
        """The seconds that a write of that term may take, or 0 if none may begin."""
        # Read first: a renewal that belongs to a later term must not count for this one.
        age = clock() - self._renewed_at
        in_time = age < self._duration * _WRITING_SHARE
        return self._duration - age if in_time and term and term == self.term else 0.0

    async def keep(self) -> None:
        """Keep renewing the lease, or trying to take it, through any outage."""
        troubled = False
        while True:
            resting = self.term and not troubled
            await asyncio.sleep(self._duration * _RENEWING_SHARE if resting else RETRY_PERIOD)
            try:
                await self.attempt()
                troubled = False
            except KubeError as error:
                if not troubled:
                    log.warning("Cannot reach the lease, and will keep trying: %s", error)
                troubled = True

    async def attempt(self) -> None:
        """Try once to renew or take the lease."""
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
        exists = await self.refresh()
        mine = self.holder == str(self._identity)
        # A lease that was deleted does not tell who has held it meanwhile.
        if self.term and not (mine and (exists or self.permit(self.term))):
            log.warning("Lost the lease to %s, and stands by", self.holder or "nobody")
            self._set_term(0)
        if not self._seen.held or self._identity.outlives(self.holder):
            await self._hold(exists)

    async def refresh(self) -> bool:
        """Read the lease, and say whether it exists. If not, its last holder may still write."""
        try:
            body = await self._client.request("GET", f"{self._leases}/{NAME}", retries=0)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        self._seen.observe(body)
        return True

    async def release(self) -> None:
        """Give up the lease. Call this only once every write has been answered."""
        self._set_term(0)
        with suppress(KubeError):
            if await self.refresh() and self.holder == str(self._identity):
                await self._patch({"holderIdentity": ""})

    async def _hold(self, exists: bool) -> None:
        began, now = clock(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: dict[str, object] = {
            "holderIdentity": str(self._identity),
            "leaseDurationSeconds": self._duration,
            "renewTime": now,
        }
        if not self.term:
            transitions = self._seen.spec.lease_transitions + exists
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        if exists:
            await self._patch(spec)
        else:
            body = {"metadata": {"name": NAME}, "spec": spec}
            self._seen.observe(await self._client.request("POST", self._leases, body, retries=0))
        self._renewed_at = began
        if not self.term:
            log.info("Took the lease as %s", self._identity)
            self._terms += 1
            self._set_term(self._terms)

    async def _patch(self, spec: dict[str, object]) -> None:
        body = {"metadata": {"resourceVersion": self._seen.version}, "spec": spec}
        self._seen.observe(await self._client.patch(f"{self._leases}/{NAME}", body))

    def _set_term(self, term: int) -> None:
        self.term = term
        self._changed()
