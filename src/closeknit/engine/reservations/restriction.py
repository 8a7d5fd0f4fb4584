"""The common interface of everything that keeps gangs off nodes on which they would fit."""

from collections.abc import Hashable
from typing import Literal, Protocol, TypeAlias

from closeknit.model import Gang

RepairAccess: TypeAlias = Literal["barred", "avoided", "allowed"]


class NodeRestriction(Hashable, Protocol):
    """Nodes that are kept for some purpose: a hold, a window, a booking or the spares.

    Placement, explanations and the cluster map all read `AdmissionEvaluator.restrictions`.
    """

    kind: str
    """Its `Blocker.kind`."""
    repairs: RepairAccess
    """Whether the pods of a failed node may move to its nodes."""

    @property
    def name(self) -> str:
        """Its `Blocker.name`."""

    @property
    def columns(self) -> list[int]:
        """Its nodes, as columns of the ledger."""

    @property
    def purpose(self) -> str:
        """Why and, where that is fixed, until when. It completes "Node n1 is held ..."."""

    def is_active(self, now: float) -> bool:
        """Whether it is in force now, as opposed to being planned or over."""

    def excludes(self, gang: Gang, queue: str, now: float) -> bool:
        """Whether a gang of this ClusterQueue may not start on its nodes now."""
