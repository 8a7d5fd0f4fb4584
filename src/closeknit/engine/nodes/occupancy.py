"""What occupies the nodes: the admitted gangs, and the pods that are bound there."""

from collections.abc import Collection
from itertools import zip_longest
from math import inf
from typing import Protocol

from closeknit.engine.nodes.ledger import GPUS, Ledger, Load, accumulate, packed
from closeknit.model import Admission, BoundPod, Gang
from closeknit.model.values import Amounts, add_usage


class AdmittedGang:
    """An admitted gang with its charges. It is compared by identity."""

    __slots__ = (
        "_packed",
        "admission",
        "at",
        "booked",
        "gang",
        "gone",
        "gpus",
        "load",
        "queue",
        "usage",
    )

    def __init__(
        self, ledger: Ledger, gang: Gang, admission: Admission, booked: Collection[str] = ()
    ) -> None:
        self.gang = gang
        self.admission = admission
        self.queue, self.at = admission.quota.cluster_queue, admission.quota.at
        self.load: Load = {}
        self._packed = b""
        self.count_usage(booked)
        self.gone = False
        """Whether a `what_if` scenario has removed it."""
        self.gpus = 0
        for share, place in zip_longest(admission.quota.pod_sets, admission.placement):
            vector, nodes = ledger.vector(share.requests), place.nodes if place else ()
            for node in nodes:
                accumulate(self.load.setdefault(ledger.column(node), {}), vector)
            if not admission.reserved:  # Nothing runs yet, so an eviction would lose no work.
                self.gpus += vector.get(GPUS, 0) * max(share.count, len(nodes))

    def count_usage(self, booked: Collection[str]) -> None:
        """Work out the quota that it uses. Its pods on its queue's `booked` nodes use none."""
        self.booked = booked
        self.usage: Amounts = {}
        for share, place in zip_longest(self.admission.quota.pod_sets, self.admission.placement):
            free = sum(node in booked for node in place.nodes) if booked and place else 0
            add_usage(self.usage, max(0, share.count - free), share.charged, share.flavors)

    def packed_load(self) -> bytes:
        self._packed = self._packed or packed(self.load)
        return self._packed

    @property
    def end(self) -> float:
        """When its time limit runs out. Infinite where it has none, or has not begun."""
        limit = self.gang.time_limit
        return inf if limit is None or self.admission.reserved else self.at + limit


class Occupancy(Protocol):
    """The part of the engine's state that says who is on each node."""

    ledger: Ledger
    admitted: dict[str, AdmittedGang]
    gangs_on: dict[int, dict[str, AdmittedGang]]
    pods_on: dict[str, dict[str, BoundPod]]

    def is_leaving(self, pod: BoundPod) -> bool: ...
