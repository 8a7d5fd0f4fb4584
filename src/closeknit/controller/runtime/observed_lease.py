"""Reads a coordination.k8s.io Lease, and says whether somebody holds it.

A lease expires one `leaseDurationSeconds` after this process last saw its spec change. That is
timed on the local clock, as client-go does it, so the holder's clock need not agree with ours.
"""

import time
from datetime import datetime

import msgspec

from closeknit.apis.meta import Meta, Wire


def clock() -> float:
    """Monotonic seconds. Unlike `time.monotonic` on Linux, they go on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class _Spec(Wire, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: datetime | None = None


class _Lease(Wire, frozen=True):
    metadata: Meta = Meta()
    spec: _Spec = _Spec()


class ObservedLease:
    """The last version seen of one Lease. Deleting it ends nothing, as its holder may lead on.

    A lease may be long expired when it is first seen. With `trust_renew_time`, its `renewTime`
    tells that at once. A candidate for the lease must wait out a whole duration instead, or a
    wrong clock could give the cluster two leaders.
    """

    def __init__(self, *, trust_renew_time: bool) -> None:
        self._trust_renew_time = trust_renew_time
        self._expires = 0.0
        self.spec = _Spec()
        self.version = ""
        """Its resourceVersion. Empty until it has been seen."""
        self.renewed = False
        """Whether its spec has changed since it was first seen."""

    @property
    def held(self) -> bool:
        return bool(self.spec.holder_identity) and clock() < self._expires

    def observe(self, body: bytes | msgspec.Raw) -> None:
        lease = msgspec.json.decode(body, type=_Lease)
        if lease.spec != self.spec:
            self.spec, self.renewed = lease.spec, bool(self.version)
            self._expires = clock() + self.spec.lease_duration_seconds
            if self._trust_renew_time and self.spec.renew_time and not self.renewed:
                self._expires -= max(0.0, time.time() - self.spec.renew_time.timestamp())
        self.version = lease.metadata.resource_version
