"""Why a gang waits. Each refusal carries its numbers, Kueue's name for it, and its own words."""

from typing import ClassVar

from msgspec import Struct

from closeknit.model.text import clock, listing, plural, short_level
from closeknit.model.values import format_amount


class Refusal(Struct, frozen=True):
    """A reason why a gang waits. The base class stands for a gang that is not yet evaluated."""

    reason: ClassVar[str] = "Pending"

    @property
    def never(self) -> bool:
        """Whether waiting cannot help: the job, the queues or the nodes must change."""
        return False

    def message(self) -> str:
        return "The scheduler has not looked at it yet."


class Misconfigured(Refusal, frozen=True):
    """A queue, class or flavor is missing or unusable."""

    reason = "Misconfigured"
    never = True
    cause: str

    def message(self) -> str:
        return self.cause


class MissingReference(Misconfigured, frozen=True):
    """The gang names an object or a topology level that does not exist."""


class NoMatchingFlavor(Misconfigured, frozen=True):
    """No flavor of its ClusterQueue suits the gang."""

    reason = "NoMatchingFlavor"


class Suspended(Refusal, frozen=True):
    """The gang is inactive, or its queue is stopped."""

    reason = "Suspended"
    cause: str

    def message(self) -> str:
        return self.cause


class Incomplete(Suspended, frozen=True):
    """Some of its pods, or an object that describes them, do not exist yet."""

    reason = "Incomplete"


class Stopping(Refusal, frozen=True):
    """The gang was evicted, and its pods are still terminating."""

    reason = "PendingEvaluation"

    def message(self) -> str:
        return "It was evicted, and returns to its place in line once its pods have stopped."


class BackingOff(Refusal, frozen=True):
    """The gang failed to start in time, and waits before its next try."""

    reason = "PendingEvaluation"
    until: float

    def message(self) -> str:
        return (
            f"It is backing off after its last eviction, and is tried again at {clock(self.until)}."
        )


class AwaitingCheckpoints(Refusal, frozen=True):
    """The gang could preempt now, but waits for its victims to save a checkpoint."""

    reason = "WaitingForPreemptedWorkloads"
    until: float

    def message(self) -> str:
        return (
            f"It will evict other jobs to make room at {clock(self.until)}, just after a "
            "checkpoint, so that less work is lost."
        )


class Behind(Refusal, frozen=True):
    """A strict queue makes the gang wait behind an earlier one."""

    reason = "PendingEvaluation"
    head: str
    queue: str
    strategy: str

    def message(self) -> str:
        return f"It waits behind {self.head}: ClusterQueue {self.queue} is {self.strategy}."


class AwaitingPodsReady(Refusal, frozen=True):
    """The policy admits nothing while an admitted gang's pods do not all run."""

    reason = "WaitingForPodsReady"
    job: str

    def message(self) -> str:
        return f"It waits for all pods of {self.job} to run, since the policy has blockAdmission."


class QuotaShort(Refusal, frozen=True):
    """The gang's ClusterQueue has too little quota left."""

    reason = "WaitingForQuota"
    queue: str
    flavor: str
    resource: str
    need: int
    available: int

    def message(self) -> str:
        need = format_amount(self.resource, self.need)
        available = format_amount(self.resource, max(0, self.available))
        return (
            f"Quota is short. It needs {need} {self.resource} of flavor {self.flavor}, "
            f"and ClusterQueue {self.queue} has {available} left."
        )


class OverMaxQuota(QuotaShort, frozen=True):
    """The gang needs more than `available`, which is all that its queue could ever have."""

    reason = "ExceedsMaxQuota"
    never = True

    def message(self) -> str:
        need = format_amount(self.resource, self.need)
        most = format_amount(self.resource, self.available)
        return (
            f"It never fits its quota. It needs {need} {self.resource} of flavor {self.flavor}, "
            f"and ClusterQueue {self.queue} can have {most} at most."
        )


class QuotaHeld(Refusal, frozen=True):
    """The quota that the gang needs is held for a gang ahead of it."""

    reason = "WaitingForQuota"
    holder: str

    def message(self) -> str:
        return f"The quota that it needs is held for {self.holder}, which is ahead in line."


class NoDomainFits(Refusal, frozen=True):
    """No domain has room. Counts are pods."""

    reason = "TopologyPlacementFailed"
    flavor: str
    pod_set: str | None
    """None where the gang has only one."""
    level: str | None
    """The level that must hold it whole. None where it may span the cluster."""
    need: int
    best: int
    domain: str | None
    slices: tuple[tuple[str, int], ...] = ()
    nearest: tuple[str, int] | None = None
    """The domain that is nearest to taking one more slice, and its room towards that."""
    most: int | None = None
    """What the best domain would hold with nothing in the way, where even that is too few."""
    notes: tuple[str, ...] = ()
    """Sentences on what else bears on it: nodes left out, holds, pods that are leaving."""
    has_quota: bool = True
    """False only where it never fits, which is said before any lack of quota."""

    @property
    def never(self) -> bool:
        return self.most is not None

    def message(self) -> str:
        who = f"Pod set {self.pod_set}" if self.pod_set else "The job"
        text = "Quota is fine. " if self.has_quota else ""
        text += f"{who} needs room for {plural(self.need, 'pod')}"
        if self.level:
            text += f" in one {short_level(self.level)} ({self.level})"
        for level, size in self.slices:
            text += f", in slices of {size} to a {short_level(level)}"
        if self.domain:
            text += f". The best is {self.domain}, with room for {self._share(self.best)}."
        else:
            where = f"Flavor {self.flavor}" if self.flavor else "The cluster"
            text += f". {where} has room for {self._share(self.best)}."
        if self.nearest and self.nearest[1] and not self.most:
            (level, size), (name, room) = self.slices[0], self.nearest
            text += (
                f" The {short_level(level)} nearest to taking {'another' if self.best else 'one'}"
                f" is {name}, with room for {room} of the {size} pods."
            )
        if self.most is not None:
            most = self._share(self.most)
            text += f" It never fits these nodes: with nothing running, there is room for {most}."
        return " ".join((text, *self.notes))

    def _share(self, pods: int) -> str:
        if not self.slices:
            return str(pods)
        size = self.slices[0][1]
        if self.need == size:
            return "no slice"
        return f"{-(-pods // size) or 'none'} of its {-(-self.need // size)} slices"


class NoJointFit(Refusal, frozen=True):
    """Each pod set fits alone, but no way to fit them together was found."""

    reason = "TopologyPlacementFailed"
    pod_sets: tuple[str, ...]
    cut_short: bool

    def message(self) -> str:
        text = f"Quota is fine. Pod sets {listing(self.pod_sets)} each fit alone"
        if self.cut_short:
            return f"{text}, but the search for a way to fit them together was cut short."
        return f"{text}, but not together."


class SearchCutShort(Refusal, frozen=True):
    """The search for the reason ran out of its budget of work."""

    reason = "TopologyPlacementFailed"

    def message(self) -> str:
        return (
            "No placement has been found for it. The search for the reason was cut short, "
            "so it may yet fit."
        )


class RuleUnmet(Refusal, frozen=True):
    """There is room, but no placement in it keeps the pods' affinity or spread."""

    reason = "TopologyPlacementFailed"
    rules: tuple[str, ...]
    counted: tuple[tuple[str, str], ...]
    """The kind and name of each job or pod that the rules count against it."""
    hopeless: bool
    has_quota: bool = True
    """False where quota is short too, but the rules could not be kept once every job had ended."""
    cut_short: bool = False
    """The search stopped with placements left untried."""

    @property
    def never(self) -> bool:
        return self.hopeless

    def message(self) -> str:
        together = " together" if len(self.rules) > 1 else ""
        text = (
            "Quota and room are fine, but" if self.has_quota else "Even with no other job running,"
        )
        text += " no placement was found that" if self.cut_short else " no placement"
        text += f" keeps {listing(self.rules)}{together}."
        if self.cut_short:
            text += " The search was cut short, so there may be one."
        if self.counted:
            text += f" These count against it: {listing([name for _, name in self.counted], 3)}."
        return (
            f"{text} It never fits these nodes, even with nothing running." if self.never else text
        )
