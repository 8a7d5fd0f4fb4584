"""Flavors, queues and cohorts, with the meaning that Kueue gives them."""

from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from closeknit.model.preemption_rules import PreemptionRule
from closeknit.model.selectors import Selector, Taint, Toleration
from closeknit.model.values import NO_LABELS, Labels


class Flavor(Struct, frozen=True):
    name: str
    node_labels: Labels = NO_LABELS
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str | None = None


class Quota(Struct, frozen=True):
    flavor: str
    resource: str
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceGroup(Struct, frozen=True):
    resources: tuple[str, ...]
    flavors: tuple[str, ...]
    """In the order in which they are tried."""
    quotas: tuple[Quota, ...]


class Strategy(StrEnum):
    BEST_EFFORT = "BestEffortFIFO"
    STRICT = "StrictFIFO"
    STRICT_PER_FLAVOR = "StrictFIFOPerFlavor"
    """Nobody overtakes a waiting gang on a flavor that it could use."""


class StopPolicy(StrEnum):
    NONE = "None"
    HOLD = "Hold"
    HOLD_AND_DRAIN = "HoldAndDrain"


class Preempt(StrEnum):
    NEVER = "Never"
    LOWER_PRIORITY = "LowerPriority"
    LOWER_OR_NEWER = "LowerOrNewerEqualPriority"
    ANY = "Any"


class Preemption(Struct, frozen=True):
    within_queue: Preempt = Preempt.NEVER
    reclaim: Preempt = Preempt.NEVER
    while_borrowing: Preempt = Preempt.NEVER
    borrowing_threshold: int | None = None


class Fungibility(Struct, frozen=True):
    stop_when_borrowing: bool = True
    stop_when_preempting: bool = False
    prefer_preemption: bool = False


class ClusterQueue(Struct, frozen=True):
    name: str
    resource_groups: tuple[ResourceGroup, ...] = ()
    namespace_selector: Selector | None = None
    """None admits nobody."""
    cohort: str | None = None
    strategy: Strategy = Strategy.BEST_EFFORT
    preemption: Preemption = Preemption()
    fungibility: Fungibility = Fungibility()
    stop: StopPolicy = StopPolicy.NONE
    weight: Fraction = Fraction(1)
    preemption_config: str | None = None
    problem: str | None = None
    """Why the queue cannot be honoured as written. It then admits nothing and evicts nothing."""
    labels: Labels = NO_LABELS


class Cohort(Struct, frozen=True):
    name: str
    parent: str | None = None
    resource_groups: tuple[ResourceGroup, ...] = ()
    weight: Fraction = Fraction(1)


class LocalQueue(Struct, frozen=True):
    namespace: str
    name: str
    cluster_queue: str
    stop: StopPolicy = StopPolicy.NONE


class PreemptionConfig(Struct, frozen=True):
    name: str
    defragments: bool
    """It has a rule for gangs that have quota but no shape."""
    only: tuple[PreemptionRule, ...] = ()
    """If there are any, one of them must cover each eviction."""


class Usage(Struct, frozen=True):
    flavor: str
    resource: str
    total: int
    borrowed: int


class QueueStatus(Struct, frozen=True):
    reason: str
    """`Ready`, or Kueue's name for why the queue admits nothing."""
    message: str
    pending: int
    admitted: int
    usage: tuple[Usage, ...]
    share: Fraction | None = Fraction(0)
    """The weighted share. None stands for infinity: a borrower of weight zero."""
