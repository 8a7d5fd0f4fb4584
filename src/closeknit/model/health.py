"""Node health, and the policy for it."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from closeknit.model.gangs import Gang
from closeknit.model.text import plural, short_level


class Verdict(StrEnum):
    """How far a node can be trusted."""

    HEALTHY = "healthy"
    SUSPECT = "suspect"
    """Used last. Nothing that runs there is moved."""
    FAULTY = "faulty"
    """Never used, and its ranks are moved."""


severity = list(Verdict).index
"""A sort key for verdicts: healthy is lowest and faulty is highest."""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=severity, default=Verdict.HEALTHY)


class NodeCondition(Struct, frozen=True):
    """One entry of a Node's `status.conditions`."""

    type: str
    status: str
    since: float | None = None
    message: str = ""
    heartbeat: float | None = None
    """The kubelet's last report, for a status that has become Unknown."""
    at_worst: Verdict = Verdict.FAULTY
    """The most severe verdict that the error codes in the whole message justify."""


class Health(Struct, frozen=True):
    """A node's verdict, with the evidence for it."""

    verdict: Verdict = Verdict.HEALTHY
    evidence: tuple[str, ...] = ()
    """Clauses such as `condition GpuMemWatch is True`."""
    devices_only: bool = False
    """Whether it is faulty only in its GPUs or their links, so that other pods may run on."""


class ConditionRule(Struct, frozen=True):
    """The verdict that a node condition leads to when it has a given status."""

    type: str
    status: str = "True"
    verdict: Verdict = Verdict.FAULTY


class HealthPolicy(Struct, frozen=True):
    """The SchedulerPolicy's rules for finding faulty nodes."""

    conditions: tuple[ConditionRule, ...] = ()
    """Added to the usual ones, and in place of any of the same type."""
    taints: tuple[str, ...] = ()
    """Keys of taints that mark a node as faulty."""
    unready_after: float = 300.0
    """How long a node may be NotReady before its ranks move."""
    swaps_dead_nodes: bool = True
    """Whether that wait is skipped for a gang that an unreachable node has already stopped."""
    quiet_period: float = 900.0
    max_condemned: int | None = None
    """How many nodes conditions and taints may make faulty at once. None: a tenth, or three."""
    hot_swap: bool = True


class Spares(Struct, frozen=True):
    """The SchedulerPolicy's setting for how many nodes each domain keeps free as replacements."""

    level: str
    nodes: int
    lend_below: int | None = None

    def __str__(self) -> str:
        return f"{plural(self.nodes, 'node')} spare in each {short_level(self.level)}"

    def lends_to(self, priority: int) -> bool:
        return self.lend_below is not None and priority < self.lend_below

    def excludes(self, gang: Gang) -> bool:
        return self.nodes > 0 and gang.gpus > 0 and not self.lends_to(gang.priority)


DRAINED = "is being drained"
CLOSED = "can no longer take the job's pod"
"""These two are evidence in `Gang.bad_nodes` of a node that must be left, but has not failed."""
