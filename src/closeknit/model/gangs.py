"""Gangs: what a job asks for, and what it was given."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self, TypeAlias

from msgspec import Struct

from closeknit.model.admission_checks import CheckState
from closeknit.model.pod_constraints import Aligned, PodRules
from closeknit.model.refusals import Refusal
from closeknit.model.selectors import NodeNeed, NodeTerm, Toleration
from closeknit.model.values import NO_LABELS, FrozenMap, Labels, Resources, count_gpus


class Mode(StrEnum):
    """How strictly a pod set wants to stay inside one topology domain."""

    REQUIRED = "required"
    PREFERRED = "preferred"
    UNCONSTRAINED = "unconstrained"


class Repair(StrEnum):
    """What of a running gang may be moved when a node fails."""

    NONE = "none"
    """Nothing would recreate a pod, so the gang is evicted."""
    NODES = "nodes"
    """The pods of the failed node."""
    SLICES = "slices"
    """Also the healthy pods of their slice: the job does not count that against itself."""


class Slice(Struct, frozen=True):
    """A slice constraint: every domain of `level` holds a multiple of `size` pods."""

    level: str
    size: int


class TopologyRequest(Struct, frozen=True):
    """What a pod set's topology annotations ask for."""

    mode: Mode | None = None
    """None where the job says nothing, or names slices alone."""
    level: str | None = None
    slices: tuple[Slice, ...] = ()
    """Widest first. Each size divides the one before. The last slice of a layer may be short."""
    group: str | None = None
    """Pod sets of one group share their flavors and their domain."""
    levels: tuple[str, ...] = ()
    """Node label keys, widest first, to use in place of its flavor's Topology."""
    weights: tuple[int, ...] = ()
    """What each domain of those levels costs. Without, the widest level counts first."""


class NodeFilter(Struct, frozen=True, cache_hash=True):
    """The node selector, node affinity and tolerations of a pod."""

    selector: Labels = NO_LABELS
    affinity: tuple[NodeTerm, ...] | None = None
    """Any one term must match. None where the pod has no required node affinity."""
    tolerations: tuple[Toleration, ...] = ()
    needs: tuple[NodeNeed, ...] = ()
    implied: tuple[Toleration, ...] = ()
    """Tolerations that the cluster adds. As in Kueue, they do not count for a flavor's taints."""


class ClassDevices(Struct, frozen=True):
    """The devices of one DRA class that a pod asks for."""

    device_class: str
    count: int
    resource: str = ""
    """The request that includes them, if any does."""
    free: bool = False
    """Whether quota leaves them out, unless the policy maps their class."""


class PodSet(Struct, frozen=True, cache_hash=True):
    """A number of identical pods of one gang, as in Kueue's Workload."""

    name: str
    count: int
    requests: Resources
    """One pod's effective requests, without its pod slot."""
    topology: TopologyRequest = TopologyRequest()
    nodes: NodeFilter = NodeFilter()
    rules: PodRules | None = None
    aligned: Aligned = ()
    devices: tuple[ClassDevices, ...] = ()
    min_count: int | None = None
    """The fewest pods that it may be admitted with, where that is not all of them."""
    flavor: str = ""
    """The only flavor that it may take, if its queue has that one. Only a trace names one."""

    @property
    def gpus(self) -> int:
        return self.count * count_gpus(self.requests)


class Scaling(Struct, frozen=True):
    """How one pod set of an elastic gang changes size."""

    least: int
    """The fewest pods that preemption leaves it, short of evicting the gang."""
    step: int = 1
    """How many pods come and go together."""


class Gang(Struct, frozen=True):
    """Pods that start together or not at all. Times are seconds on the driver's clock."""

    key: str
    """Unique and stable, chosen by the driver. It breaks the last tie in the queue."""
    namespace: str
    name: str
    queue: str
    """A LocalQueue in the gang's namespace."""
    pod_sets: tuple[PodSet, ...]
    kind: str = "Job"
    priority: int = 0
    queued_at: float = 0.0
    order: int = 0
    """Orders gangs of equal priority and age, such as by their place in a file."""
    blocked: Refusal | None = None
    """A reason outside the engine to keep it waiting: inactive, still stopping, invalid."""
    not_before: float | None = None
    """The end of its backoff."""
    cooldown_until: float | None = None
    """Until then it may evict no gang that is ahead of it, as an earlier `Evict` has said."""
    served: float = 0.0
    """Its attained service: how long it was admitted, in all of its runs that have ended."""
    time_limit: float | None = None
    """How long it may run from its admission."""
    checkpoint_interval: float | None = None
    last_checkpoint: float | None = None
    do_not_evict: bool = False
    """Exempt from defragmentation. Quota can still be reclaimed from it."""
    unmanaged: bool = False
    """It was found running and could not be queued again, so it is never evicted or repaired."""
    evictable: bool = False
    """May use held nodes, and is evicted when they are needed."""
    pod_labels: Labels = NO_LABELS
    """What disruption budgets select."""
    repair: Repair = Repair.NODES
    head: str | None = None
    """A pod set that cannot be moved whatever `repair` says, since the job would end without it."""
    idle: tuple[str, ...] = ()
    """Pod sets that have finished, and keep their ranks only in case the job restarts."""
    bad_nodes: FrozenMap[str] = NO_LABELS
    """Nodes that the driver found unable to run its pods, with why. Its ranks leave them."""
    stalled_since: float | None = None
    """When it began to wait for a repair, for a driver that has restarted since."""
    quota_free: bool = False
    """With no `queue`, it runs without quota instead of being refused."""
    set_labels: FrozenMap[Labels] | None = None
    """The labels of each pod set's pods, where they are not all `pod_labels`."""
    recreated: bool = True
    """Whether it queues again after an eviction. Nothing makes a bare pod a second time."""
    labels: Labels = NO_LABELS
    """The labels of its job that some PreemptionConfig looks at."""
    priority_class: str = ""
    followers: FrozenMap[int] | None = None
    """By pod set: like pods that will ask to join it. It goes where the most of them would fit."""
    follows: str | None = None
    """For such a pod while it waits: the value of the label that marks that gang's pods."""
    blocks_admission: bool = False
    """Whether no other gang is admitted while it is. The driver clears it once its pods run."""
    checks: tuple[CheckState, ...] = ()
    """What its admission checks have said, until it is admitted."""
    elastic: FrozenMap[Scaling] | None = None
    """By pod set, for a gang that grows and shrinks while it runs."""
    user: str = ""
    """Who submitted it. It is empty where that is not known."""

    def labels_of(self, pod_set: str) -> Labels:
        return self.set_labels.get(pod_set, NO_LABELS) if self.set_labels else self.pod_labels

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def gpus(self) -> int:
        return sum(pod_set.gpus for pod_set in self.pod_sets)


class PodSetQuota(Struct, frozen=True):
    """The quota that one pod set is charged. It is a copy, so a job's edits cannot skew it."""

    pod_set: str
    count: int
    requests: Resources
    """One pod's."""
    flavors: FrozenMap[str]
    """The flavor for each resource that is charged."""
    counted: Resources | None = None
    """What quota counts for one pod, where that is not its requests."""
    quota_only: bool = False
    """Its pods are promised no nodes, and are left to kube-scheduler."""

    @property
    def charged(self) -> Resources:
        return self.requests if self.counted is None else self.counted


class QuotaReservation(Struct, frozen=True):
    """The quota that a gang holds, and since when. `cluster_queue` is empty if it needs none."""

    cluster_queue: str
    pod_sets: tuple[PodSetQuota, ...]
    at: float

    @property
    def pods(self) -> int:
        return sum(each.count for each in self.pod_sets)

    @property
    def flavors(self) -> set[str]:
        return {name for each in self.pod_sets for name in each.flavors.values()}


class PodSetPlacement(Struct, frozen=True):
    """The node promised to each rank of one pod set. An adopted job's last ranks may have none."""

    nodes: tuple[str, ...]
    topology: str | None = None
    levels: tuple[str, ...] = ()
    """The levels that it was placed by, where they are not those of `topology`."""


Placed: TypeAlias = tuple[PodSetQuota, PodSetPlacement]


class Admission(Struct, frozen=True):
    """What a gang has been given: quota, and a placement that may come later or never."""

    quota: QuotaReservation
    placement: tuple[PodSetPlacement, ...] = ()
    """One for each of `quota.pod_sets`, in the same order, or none while it has no nodes."""
    reserved: bool = False
    """It has only quota, and must not start: it waits for admission checks, and then for room."""

    @classmethod
    def of(cls, queue: str, parts: Sequence[Placed], at: float) -> Self:
        """The admission whose `placed` would be these parts."""
        quota = QuotaReservation(queue, tuple(each for each, _ in parts), at)
        placed = any(place.nodes or share.quota_only for share, place in parts)
        return cls(quota, tuple(each for _, each in parts) if placed else ())

    @property
    def placed(self) -> list[Placed]:
        """Each pod set's quota beside its placement. Empty while it has no nodes."""
        return list(zip(self.quota.pod_sets, self.placement, strict=False))

    @property
    def nodes(self) -> list[str]:
        """The node of every rank that has one."""
        return [node for each in self.placement for node in each.nodes]

    @property
    def is_whole(self) -> bool:
        """Whether every rank that needs a node has one."""
        return len(self.nodes) >= self.quota.pods - self.unplaced

    @property
    def unplaced(self) -> int:
        """How many of its pods are on quota-only flavors."""
        return sum(each.count for each in self.quota.pod_sets if each.quota_only)
