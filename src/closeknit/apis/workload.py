"""Kueue's Workload, with closeknit's own state under `status.closeknit`."""

from typing import Any

from msgspec import field

from closeknit.apis.core import PodTemplate, Quantities
from closeknit.apis.meta import Condition, Count, Int32, Object, Time, Wire


class SliceLayer(Wire, frozen=True):
    topology: str
    size: int


class TopologyRequest(Wire, frozen=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_index_label: str | None = None
    sub_group_index_label: str | None = None
    sub_group_count: int | None = None
    pod_set_group_name: str | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: int | None = None
    podset_slice_required_topology_constraints: tuple[SliceLayer, ...] = ()


class PodSet(Wire, frozen=True, omit_defaults=False):
    template: PodTemplate
    name: str = "main"
    count: Count = 1
    min_count: Count | None = None
    topology_request: TopologyRequest | None = None


class PriorityClassRef(Wire, frozen=True):
    group: str
    kind: str
    name: str


class WorkloadSpec(Wire, frozen=True):
    pod_sets: tuple[PodSet, ...]
    queue_name: str = ""
    priority: Int32 | None = None
    priority_class_ref: PriorityClassRef | None = None
    active: bool = True
    maximum_execution_time_seconds: Count | None = None


class Roots(Wire, frozen=True):
    roots: tuple[str, ...]
    prefix: str = ""
    suffix: str = ""


class LevelValues(Wire, frozen=True):
    universal: str | None = None
    individual: Roots | None = None


class PodCounts(Wire, frozen=True):
    universal: Count | None = None
    individual: tuple[Count, ...] = ()


class AssignmentSlice(Wire, frozen=True):
    domain_count: Count
    values_per_level: tuple[LevelValues, ...]
    pod_counts: PodCounts


class TopologyAssignment(Wire, frozen=True):
    levels: tuple[str, ...]
    slices: tuple[AssignmentSlice, ...]


class PodSetAssignment(Wire, frozen=True, omit_defaults=False):
    name: str = "main"
    flavors: dict[str, str] = field(default_factory=dict)
    resource_usage: Quantities = field(default_factory=dict)
    count: Count | None = None
    topology_assignment: TopologyAssignment | None = None


class Admission(Wire, frozen=True):
    cluster_queue: str = ""
    """Absent for a gang that needs no quota."""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class ReclaimablePods(Wire, frozen=True):
    name: str
    count: Count


class RequeueState(Wire, frozen=True):
    count: Count = 0
    requeue_at: Time | None = None


class RankNodes(Wire, frozen=True):
    name: str
    """The pod set."""
    nodes: tuple[str, ...]
    """One for each rank."""
    levels: tuple[str, ...] = ()
    """Those that it was placed by, where they are not its flavor's."""


class Hold(Wire, frozen=True):
    nodes: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    expected_start: Time | None = None


class Blocker(Wire, frozen=True):
    kind: str
    name: str
    message: str
    domain: str | None = None
    nodes: tuple[str, ...] = ()
    protected_by: str | None = None


class Remedy(Wire, frozen=True):
    kind: str
    message: str
    lost_gpu_hours: float | None = field(default=None, name="lostGPUHours")


class Explanation(Wire, frozen=True):
    reason: str
    message: str
    never_fits: bool = False
    blockers: tuple[Blocker, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    position: int | None = None
    expected_start: Time | None = None


class Eviction(Wire, frozen=True):
    at: Time
    cause: str
    message: str = ""
    lost_gpu_seconds: float = field(default=0.0, name="lostGPUSeconds")


class Victim(Wire, frozen=True):
    workload: str
    """As `namespace/name`."""
    eviction: Eviction


class Intent(Wire, frozen=True):
    """An admission that is decided, and is written once its victims have given theirs up."""

    admission: Admission
    at: Time
    victims: tuple[Victim, ...]


class RankIndexes(Wire, frozen=True):
    name: str
    """The pod set."""
    indexes: tuple[int, ...]
    """The completion index that each rank serves, or -1."""


class Bandwidth(Wire, frozen=True):
    """An estimate from the policy's link rates."""

    slowest_link: float = field(name="slowestLinkGBps")
    all_reduce: float = field(name="allReduceGBps")
    best_all_reduce: float = field(name="bestAllReduceGBps")
    penalty: float
    message: str


class Swap(Wire, frozen=True):
    at: Time
    message: str


class BadNode(Wire, frozen=True):
    name: str
    evidence: str
    until: Time


class UnhealthyNode(Wire, frozen=True):
    name: str


class Extras(Wire, frozen=True):
    """What a restart needs and Kueue's own fields cannot say."""

    pod_sets: tuple[RankNodes, ...] = ()
    """Only for pod sets whose topologyAssignment does not name their nodes."""
    hold: Hold | None = None
    bandwidth: Bandwidth | None = None
    explanation: Explanation | None = None
    queued_at: Time | None = None
    """Where its age in line is not its job's."""
    last_eviction: Eviction | None = None
    defragmented: tuple[Eviction, ...] = ()
    """Its evictions that count towards defragmentation's hourly budget."""
    swaps: tuple[Swap, ...] = ()
    """The latest few."""
    stalled_since: Time | None = None
    bad_nodes: tuple[BadNode, ...] = ()
    """Nodes that look healthy, but could not run this job's pods."""
    intent: Intent | None = None
    queue: str = ""
    """The LocalQueue through which it was admitted."""
    released_at: Time | None = None
    """From here on its pods are let go singly."""
    indexes: tuple[RankIndexes, ...] = ()
    """Only for pod sets in which some rank serves another index than its own."""


class WorkloadStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: Admission | None = None
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    requeue_state: RequeueState | None = None
    accumulated_past_execution_time_seconds: Count = 0
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    admission_checks: tuple[dict[str, Any], ...] = ()
    """Kueue's, kept for its return."""
    closeknit: Extras = Extras()


class Workload(Object, frozen=True, kw_only=True):
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == type_), None)
