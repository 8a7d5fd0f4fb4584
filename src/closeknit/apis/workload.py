"""Wire structs for Kueue's Workload, with closeknit's own state under `status.closeknit`."""

from msgspec import field

from closeknit.apis.core import PodTemplate, Quantities
from closeknit.apis.meta import Condition, Count, Int32, Object, Time, Toleration, Wire


class SliceLayer(Wire, frozen=True):
    """One layer of nested slices: a topology level, and the pods in each slice."""

    topology: str
    size: int


class TopologyRequest(Wire, frozen=True):
    """The `topologyRequest` of a pod set."""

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
    """An entry of a Workload's `podSets`: a number of pods with one template."""

    template: PodTemplate
    name: str = "main"
    count: Count = 1
    min_count: Count | None = None
    topology_request: TopologyRequest | None = None


class PriorityClassRef(Wire, frozen=True):
    """A reference to a PriorityClass or WorkloadPriorityClass."""

    group: str
    kind: str
    name: str


class WorkloadSpec(Wire, frozen=True):
    """The `spec` of a Workload."""

    pod_sets: tuple[PodSet, ...]
    queue_name: str = ""
    priority: Int32 | None = None
    priority_class_ref: PriorityClassRef | None = None
    active: bool = True
    maximum_execution_time_seconds: Count | None = None


class Roots(Wire, frozen=True):
    """Label values with their common prefix and suffix taken out."""

    roots: tuple[str, ...]
    prefix: str = ""
    suffix: str = ""


class LevelValues(Wire, frozen=True):
    """The label values at one level: one for all domains, or one for each."""

    universal: str | None = None
    individual: Roots | None = None


class PodCounts(Wire, frozen=True):
    """The number of pods in a domain: one for all domains, or one for each."""

    universal: Count | None = None
    individual: tuple[Count, ...] = ()


class AssignmentSlice(Wire, frozen=True):
    """A run of domains in a topology assignment."""

    domain_count: Count
    values_per_level: tuple[LevelValues, ...]
    pod_counts: PodCounts


class TopologyAssignment(Wire, frozen=True):
    """The domains that a pod set's pods are assigned to, in rank order."""

    levels: tuple[str, ...]
    slices: tuple[AssignmentSlice, ...]


class PodSetAssignment(Wire, frozen=True, omit_defaults=False):
    """The flavors, quota usage and domains that one pod set was admitted with."""

    name: str = "main"
    flavors: dict[str, str] = field(default_factory=dict)
    resource_usage: Quantities = field(default_factory=dict)
    count: Count | None = None
    topology_assignment: TopologyAssignment | None = None
    delayed_topology_request: str | None = None
    """`Pending` while it is still to be placed by its flavor's topology."""


class Admission(Wire, frozen=True):
    """The `status.admission` of a Workload."""

    cluster_queue: str = ""
    """Absent for a gang that needs no quota."""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class ReclaimablePods(Wire, frozen=True):
    """How many pods of a pod set are done, and need no more quota."""

    name: str
    count: Count


class PodSetUpdate(Wire, frozen=True):
    """What an admission check adds to the pods of one pod set."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class CheckState(Wire, frozen=True, omit_defaults=False):
    """An entry of `status.admissionChecks`: one check's verdict, which its controller writes."""

    name: str
    state: str = "Pending"
    """Or `Ready`, `Retry` or `Rejected`."""
    last_transition_time: Time | None = None
    message: str = ""
    requeue_after_seconds: Count | None = None
    retry_count: Count | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] | None = None


class RequeueState(Wire, frozen=True):
    """How often a Workload has been requeued, and when its backoff ends."""

    count: Count = 0
    requeue_at: Time | None = None


class RankNodes(Wire, frozen=True):
    """The node of each rank of a pod set."""

    name: str
    """The pod set."""
    nodes: tuple[str, ...]
    """One for each rank."""
    levels: tuple[str, ...] = ()
    """The topology levels that it was placed by, where they are not its flavor's."""
    quota_only: bool = False
    """It was admitted on a quota-only flavor, and so has no nodes."""


class Hold(Wire, frozen=True):
    """The nodes that are reserved for a waiting gang."""

    nodes: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    expected_start: Time | None = None


class Blocker(Wire, frozen=True):
    """Something that keeps a gang waiting."""

    kind: str
    name: str
    message: str
    domain: str | None = None
    nodes: tuple[str, ...] = ()
    protected_by: str | None = None


class Remedy(Wire, frozen=True):
    """A change that would let a waiting gang start."""

    kind: str
    message: str
    lost_gpu_hours: float | None = field(default=None, name="lostGPUHours")


class StartEstimate(Wire, frozen=True):
    """A range of start times from the run times of finished jobs, and its middle."""

    earliest: Time
    likely: Time
    latest: Time


class Explanation(Wire, frozen=True):
    """Why a gang is waiting, and what would let it start."""

    reason: str
    message: str
    never_fits: bool = False
    blockers: tuple[Blocker, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    position: int | None = None
    expected_start: Time | None = None
    estimated_start: StartEstimate | None = None
    cut_short: bool = False


class Eviction(Wire, frozen=True):
    """The time, cause and cost of one eviction."""

    at: Time
    cause: str
    message: str = ""
    lost_gpu_seconds: float = field(default=0.0, name="lostGPUSeconds")


class Victim(Wire, frozen=True):
    """A Workload that is evicted to make room for another."""

    workload: str
    """As `namespace/name`."""
    eviction: Eviction


class Intent(Wire, frozen=True):
    """An admission that is decided, and is written once its victims have given theirs up."""

    admission: Admission
    at: Time
    victims: tuple[Victim, ...]
    reserved: bool = False
    """It is only a reservation of quota, for admission checks to follow."""


class RankIndexes(Wire, frozen=True):
    """The completion index of each rank of a pod set."""

    name: str
    """The pod set."""
    indexes: tuple[int, ...]
    """The completion index that each rank serves, or -1."""


class PodRequests(Wire, frozen=True):
    """What each pod of a pod set holds on its node."""

    name: str
    """The pod set."""
    requests: Quantities


class Bandwidth(Wire, frozen=True):
    """A placement's bandwidth, estimated from the policy's link rates."""

    slowest_link: float = field(name="slowestLinkGBps")
    all_reduce: float = field(name="allReduceGBps")
    best_all_reduce: float = field(name="bestAllReduceGBps")
    penalty: float
    message: str


class Swap(Wire, frozen=True):
    """A record that a failed node was replaced in a running gang."""

    at: Time
    message: str


class BadNode(Wire, frozen=True):
    """A node that one job avoids for a time, and why."""

    name: str
    evidence: str
    until: Time


class UnhealthyNode(Wire, frozen=True):
    """An entry of Kueue's `status.unhealthyNodes`."""

    name: str


class Extras(Wire, frozen=True):
    """A Workload's `status.closeknit`: what a restart needs that Kueue's fields cannot hold."""

    pod_sets: tuple[RankNodes, ...] = ()
    """Only for pod sets whose topologyAssignment does not name their nodes."""
    hold: Hold | None = None
    bandwidth: Bandwidth | None = None
    explanation: Explanation | None = None
    queued_at: Time | None = None
    """When it joined the queue, where that is not its job's creation time."""
    last_eviction: Eviction | None = None
    served_seconds: Count = 0
    """How long it was admitted, in all of its runs that an eviction has ended."""
    quick_evictions: int = 0
    """How many times in a row it has been evicted soon after being admitted."""
    cooldown_until: Time | None = None
    """Until then it may evict no job that is ahead of it in line."""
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
    """When the gang's gates were removed. Pods that come later are released one by one."""
    indexes: tuple[RankIndexes, ...] = ()
    """Only for pod sets in which some rank serves another index than its own."""
    requests: tuple[PodRequests, ...] = ()
    """Only for pod sets whose `resourceUsage` counts something else."""
    pod_set_updates: tuple[PodSetUpdate, ...] = ()
    """What its admission checks had added to its pods when it was admitted."""
    booking: str = ""
    """The Booking whose nodes and quota it runs on, while that Booking lasts."""
    notices: tuple[str, ...] = ()
    """What its owner has been told of coming bookings and maintenance windows on its nodes."""


class WorkloadStatus(Wire, frozen=True):
    """The `status` of a Workload."""

    conditions: tuple[Condition, ...] = ()
    admission: Admission | None = None
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    requeue_state: RequeueState | None = None
    accumulated_past_execution_time_seconds: Count = 0
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    admission_checks: tuple[CheckState, ...] = ()
    closeknit: Extras = Extras()


class Workload(Object, frozen=True, kw_only=True):
    """Kueue's Workload: the record of one gang's request and admission."""

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == type_), None)
