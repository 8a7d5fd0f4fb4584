"""Flavors, queues and cohorts, with the meaning that Kueue gives them."""

from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from closeknit.model.admission_checks import CheckRule
from closeknit.model.decay import DecayedUsage
from closeknit.model.fairness import QueueHistory
from closeknit.model.preemption_rules import PreemptionRule
from closeknit.model.selectors import Selector, Taint, Toleration
from closeknit.model.values import NO_LABELS, Labels


class Flavor(Struct, frozen=True):
    """A Kueue ResourceFlavor: one kind of node."""

    name: str
    node_labels: Labels = NO_LABELS
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str | None = None
    quota_only: bool = False
    """Its nodes may not exist yet, so its pods are left to kube-scheduler."""


class Quota(Struct, frozen=True):
    """The quota for one resource of one flavor."""

    flavor: str
    resource: str
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceGroup(Struct, frozen=True):
    """Resources that a pod set must take from the same flavor, with their quotas."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]
    """In the order in which they are tried."""
    quotas: tuple[Quota, ...]


class Strategy(StrEnum):
    """A ClusterQueue's queueingStrategy: whether a gang may overtake one that cannot start."""

    BEST_EFFORT = "BestEffortFIFO"
    STRICT = "StrictFIFO"
    STRICT_PER_FLAVOR = "StrictFIFOPerFlavor"
    """Nobody overtakes a waiting gang on a flavor that it could use."""


class StopPolicy(StrEnum):
    """A queue's stopPolicy: whether it admits gangs, and whether it evicts those that run."""

    NONE = "None"
    HOLD = "Hold"
    HOLD_AND_DRAIN = "HoldAndDrain"


class Preempt(StrEnum):
    """The gangs that one preemption setting of a ClusterQueue covers."""

    NEVER = "Never"
    LOWER_PRIORITY = "LowerPriority"
    LOWER_OR_NEWER = "LowerOrNewerEqualPriority"
    ANY = "Any"


class Preemption(Struct, frozen=True):
    """A ClusterQueue's `spec.preemption`."""

    within_queue: Preempt = Preempt.NEVER
    reclaim: Preempt = Preempt.NEVER
    while_borrowing: Preempt = Preempt.NEVER
    borrowing_threshold: int | None = None


class Fungibility(Struct, frozen=True):
    """A ClusterQueue's `spec.flavorFungibility`: when to stop trying further flavors."""

    stop_when_borrowing: bool = True
    stop_when_preempting: bool = False
    prefer_preemption: bool = False


class ClusterQueue(Struct, frozen=True):
    """A Kueue ClusterQueue: a pool of quota, with its rules for order and preemption."""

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
    by_usage: bool = False
    """Whether its LocalQueues take turns by their past usage, where the policy measures that."""
    checks: tuple[CheckRule, ...] = ()


class Cohort(Struct, frozen=True):
    """A Kueue Cohort: a group of queues that lend each other unused quota."""

    name: str
    parent: str | None = None
    resource_groups: tuple[ResourceGroup, ...] = ()
    weight: Fraction = Fraction(1)


class LocalQueue(Struct, frozen=True):
    """A Kueue LocalQueue: a namespace's way into a ClusterQueue."""

    namespace: str
    name: str
    cluster_queue: str
    stop: StopPolicy = StopPolicy.NONE
    weight: Fraction = Fraction(1)


class StoredUsage(Struct, frozen=True):
    """A LocalQueue's past usage, as its status has kept it."""

    namespace: str
    name: str
    usage: DecayedUsage


class PreemptionConfig(Struct, frozen=True):
    """The part of a Kueue PreemptionConfig that bears on defragmentation."""

    name: str
    defragments: bool
    """It has a rule for gangs that have quota but no shape."""
    only: tuple[PreemptionRule, ...] = ()
    """If there are any, one of them must cover each eviction."""


class Usage(Struct, frozen=True):
    """How much of one quota is used, and how much of that is borrowed."""

    flavor: str
    resource: str
    total: int
    borrowed: int
    reserved: int = 0
    """The part of `total` that gangs hold which are not admitted yet."""

    @property
    def admitted(self) -> "Usage":
        """The same, without what is only reserved."""
        borrowed = max(0, self.borrowed - self.reserved)
        return Usage(self.flavor, self.resource, self.total - self.reserved, borrowed)


class QueueStatus(Struct, frozen=True):
    """What is reported in the status of a ClusterQueue or LocalQueue."""

    reason: str
    """`Ready`, or Kueue's name for why the queue admits nothing."""
    message: str
    pending: int
    admitted: int
    usage: tuple[Usage, ...]
    share: Fraction | None = Fraction(0)
    """The weighted share. None stands for infinity: a borrower of weight zero."""
    past_usage: DecayedUsage | None = None
    """For a LocalQueue, once admission fair sharing has measured it."""
    weighted_usage: float = 0.0
    reserved: int = 0
    """How many gangs hold quota and are not admitted yet. They count in neither other number."""
    history: QueueHistory | None = None
    """For a ClusterQueue, once the policy has had its past measured."""
