"""Warnings that say what they are about, so that no code depends on a warning's words."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Concern(StrEnum):
    """What a warning is about. It decides the code, severity and advice that `check` gives.

    Snapshots store these values.
    """

    NO_EFFECT = "no-effect"
    REFUSED = "refused"
    MISSING_OBJECT = "missing-object"
    COHORT_CYCLE = "cohort-cycle"
    COHORTS_TOO_DEEP = "cohorts-too-deep"
    QUEUE_ADMITS_NOTHING = "queue-admits-nothing"
    RUNS_UNQUEUED = "runs-unqueued"
    NOT_QUEUED = "not-queued"
    BOOKING_REFUSED = "booking-refused"
    BOOKING_LACKS_NODES = "booking-lacks-nodes"
    BOOKING_IN_THE_PAST = "booking-in-the-past"
    WINDOW_SELECTS_NO_NODE = "window-selects-no-node"
    JOBS_IN_WINDOW = "jobs-in-window"
    NODE_LEFT_OUT = "node-left-out"
    """A node lacks a level's label, or is not healthy."""
    NO_NODES = "no-nodes"
    NODE_LACKS_STATUS = "node-lacks-status"
    INPUT = "input"
    """Part of the input is skipped, repeated, empty or incomplete."""


class Caution(Struct, frozen=True, order=True):
    """One warning. Most are about a setting that closeknit does not act on."""

    text: str
    concern: Concern = Concern.NO_EFFECT

    def about(self, subject: str) -> "Caution":
        """The same warning, opening with the name of the object that it concerns."""
        return Caution(f"{subject}: {self.text}", self.concern)


def texts(cautions: Iterable[Caution]) -> list[str]:
    return [each.text for each in cautions]
