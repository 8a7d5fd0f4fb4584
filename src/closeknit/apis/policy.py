"""Wire structs for SchedulerPolicy and TopologyPolicy. A None field takes the model's default."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import field

from closeknit.apis.meta import Count, Int32, LabelSelector, Name, Object, Time, Wire
from closeknit.apis.scalars import DURATION_PATTERN, Quantity

Duration: TypeAlias = Annotated[str, msgspec.Meta(pattern=DURATION_PATTERN)]
Hours: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]
Rate: TypeAlias = Annotated[float, msgspec.Meta(ge=0.001, le=1e6)]


class Reservation(Wire, frozen=True):
    """The policy's `reservation`: when nodes are held for a waiting gang."""

    enabled: bool = True
    """Whether nodes are held for a job that has waited."""
    after: Duration | None = None
    """How long a job waits before nodes are held for it."""
    max_open_ended_gpus: Count | None = field(default=None, name="maxOpenEndedGPUs")
    """Nodes are held for a job of more GPUs than this only if every job in its way has a time
    limit. The default is 256 only while `reservation` is left out: **writing any field of
    `reservation` lifts the limit**, unless you set this one too."""


class Defragmentation(Wire, frozen=True):
    """The policy's `defragmentation`: when jobs are evicted to free a topology domain."""

    enabled: bool = False
    """Whether a job that has quota, but no room in its shape, may evict lower-priority jobs of any
    queue."""
    after: Duration | None = None
    """How long such a job waits first."""
    min_runtime: Duration | None = None
    """Jobs that have run for less time than this are spared."""
    max_evictions_per_hour: Count | None = None
    """The most jobs that it may evict in an hour. By default there is no limit."""
    max_lost_gpu_hours_per_hour: Hours | None = field(default=None, name="maxLostGPUHoursPerHour")
    """The most work that it may throw away in an hour. By default there is no limit."""


class FairSharing(Wire, frozen=True):
    """The policy's `fairSharing`."""

    enabled: bool = False
    """Whether a cohort admits the queue with the lowest share first, and preempts the one with the
    highest first."""
    preemption_strategies: (
        tuple[Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"], ...] | None
    ) = None
    """Which evictions the shares allow. By default both do, and `LessThanOrEqualToFinalShare` is
    tried first."""
    usage_half_life_time: Duration | None = None
    """If it is set, shares also count past borrowing, which fades with this half-life."""


class UserLimit(Wire, frozen=True):
    """An entry of `users.limits`: the most GPUs that one user may hold in one ClusterQueue."""

    max_gpus: Count = field(name="maxGPUs")
    """The most GPUs that one user may hold in one ClusterQueue."""
    cluster_queue: Name | None = None
    """The only ClusterQueue to which the limit applies. By default it applies to each."""
    user: Name | None = None
    """The only user to whom the limit applies. By default it applies to each."""


class Users(Wire, frozen=True):
    """The policy's `users`: fairness among the users of each ClusterQueue."""

    take_turns: bool = False
    """Whether the users of a ClusterQueue take turns, by what they hold and have used."""
    usage_half_life_time: Duration | None = None
    """How fast a user's past usage fades. The default is `168h`."""
    limits: tuple[UserLimit, ...] = ()
    """Limits on what each user may hold."""


class AdmissionFairSharing(Wire, frozen=True):
    """The policy's `admissionFairSharing`: how the past usage of LocalQueues is measured."""

    usage_half_life_time: Duration
    """How fast a LocalQueue's past usage fades."""
    usage_sampling_interval: Duration | None = None
    """How often usage is sampled."""
    resource_weights: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e18)]] = field(
        default_factory=dict
    )
    """The weight of one unit of each resource. The default is 1 for each."""


class Ordering(Wire, frozen=True):
    """The policy's `ordering`: how waiting jobs of one priority are ordered."""

    favor_short_jobs: bool = False
    """Whether small and young jobs pass others of their priority, by a bounded amount."""


class Checkpoints(Wire, frozen=True):
    """The policy's `checkpoints`, from which the cost of an eviction is estimated."""

    interval: Duration | None = None
    """The checkpoint interval of jobs that declare none. Without it, an eviction is taken to lose
    all the work since the job started."""
    restart_cost: Duration | None = None
    """How long an evicted job is taken to spend on starting again."""
    max_wait: Duration | None = None
    """How long a job that is due a hold may wait for its victims to save a checkpoint."""


class Timeouts(Wire, frozen=True):
    """The policy's `timeouts` for releasing, starting, retrying and repairing a gang."""

    release: Duration | None = None
    """How long an admitted job's next pod may take to be created, before the job is rolled back."""
    start: Duration | None = None
    """How long its pods may take to run, before it is rolled back. Raise it if image pulls are
    slow."""
    backoff: Duration | None = None
    """How long a job stays out of line after a rollback. The time doubles with each rollback."""
    max_backoff: Duration | None = None
    """The longest that it stays out of line."""
    repair: Duration | None = None
    """How long a job that has lost a node waits for another, before it is requeued at its old place
    in line."""


class RequeuingStrategy(Wire, frozen=True):
    """How a gang that did not start in time returns to its queue."""

    timestamp: Literal["Creation", "Eviction"] = "Creation"
    """With `Eviction`, a job that timed out loses its age."""
    backoff_limit_count: Count | None = None
    """After this many retries, the next timeout sets the Workload's `spec.active` to `false`. By
    default there is no limit."""
    backoff_base_seconds: Count | None = None
    """Another name for `timeouts.backoff`."""
    backoff_max_seconds: Count | None = None
    """Another name for `timeouts.maxBackoff`."""


class WaitForPodsReady(Wire, frozen=True):
    """The policy's `waitForPodsReady`, spelt as in Kueue's Configuration."""

    timeout: Duration | None = None
    """Another name for `timeouts.start`."""
    recovery_timeout: Duration | None = None
    """How long a started job may lack a ready pod. The default is `timeout`, and `0s` means for
    ever. A new value counts from the change."""
    block_admission: bool = False
    """Whether all queues stop admitting while an admitted job's pods are not all ready."""
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()
    """How a job that timed out returns to its queue."""


class Transformation(Wire, frozen=True):
    """An entry of `resources.transformations`: what quota counts for one requested resource."""

    input: Name
    """The resource that pods request."""
    strategy: Literal["Retain", "Replace"] = "Retain"
    """With `Replace`, quota stops counting the input itself."""
    multiply_by: Name | None = None
    """A resource. The outputs are multiplied by the pod's request for it."""
    outputs: dict[str, Quantity] = field(default_factory=dict)
    """What each unit of the input counts as."""


class DeviceClassMapping(Wire, frozen=True):
    """An entry of `resources.deviceClassMappings`: the resource that some devices count as."""

    name: Name
    """The resource that each device counts as, whether it is claimed or requested by its class's
    `extendedResourceName`."""
    device_class_names: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    """The DRA classes of those devices."""
    sources: tuple[dict[str, Any], ...] = ()
    """This field of Kueue's is refused."""


class QuotaResources(Wire, frozen=True):
    """The policy's `resources`, spelt as in Kueue's Configuration."""

    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    """With `IgnoreUndeclared`, a job may request a resource that its queue does not cover."""
    exclude_resource_prefixes: tuple[Name, ...] = ()
    """Requests whose names start with one of these are neither counted nor transformed."""
    transformations: tuple[Transformation, ...] = ()
    """Rules by which a request counts as other resources."""
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
    """Rules by which DRA devices count as resources."""


class Slices(Wire, frozen=True):
    """The slices that a size rule divides a job into, each within one domain."""

    level: Name
    """The topology level. Each of its domains that is used holds a multiple of `size`."""
    size: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
    """The number of pods in a slice, or of nodes for a Booking. It must divide their total."""


class SizeRule(Wire, frozen=True):
    """An entry of `sizeRules`: topology constraints for jobs of at least some size."""

    min_gpus: Count = field(default=0, name="minGPUs")
    """The rule covers jobs of at least this many GPUs."""
    cluster_queue: Name | None = None
    """The only ClusterQueue that the rule covers. By default it covers all."""
    required: Name | None = None
    """The required level of a job that names no level, unless the job has slices of that level or a
    wider one."""
    slices: Slices | None = None
    """The slices of a job that has none of its own, unless the job is unconstrained or names a
    narrower level."""
    never_cross: Name | None = None
    """A level. A job's GPU pods stay in one of its domains, whatever the job asks for."""
    wait_for_preferred: Duration | None = None
    """How long a job with a preferred level waits for the tightest level that could hold it."""


class MaintenanceWindow(Wire, frozen=True):
    """An entry of `maintenance`: a period in which some nodes are out of use."""

    name: Name
    """The name by which messages refer to the window."""
    node_labels: dict[str, str]
    """The window covers the nodes that have all these labels."""
    start: Time
    """When the nodes go out of use."""
    end: Time
    """When they return."""
    hold_from: Time | None = None
    """From when jobs that might still run at the start are kept off the nodes. By default that
    begins at once."""
    evict: bool = False
    """Whether every job that is still there at the start is evicted. Otherwise only `evictable`
    jobs are."""


class Uplink(Wire, frozen=True):
    """The bandwidth out of a domain at one topology level."""

    level: Name
    """The topology level."""
    rate: Rate = field(name="GBps")
    """The rate for a job that is in several domains of that level."""


class LinkRates(Wire, frozen=True):
    """An entry of `linkRates`: link speeds, from which bandwidth is estimated."""

    flavor: Name | None = None
    """The ResourceFlavor that the entry covers. Without it, the entry covers every flavor that has
    none."""
    preset: Name | None = None
    """The name of a set of usual rates. The other fields override it."""
    gpu_link: Rate | None = field(default=None, name="gpuLinkGBps")
    """The rate inside an NVLink group or a PCIe box."""
    network: Rate | None = field(default=None, name="networkGBps")
    """The rate of a node's network adapters, divided by its GPUs."""
    nvlink_level: Name | None = None
    """The level that is one NVLink group. If a job's Topology lacks it, there is no estimate."""
    uplinks: tuple[Uplink, ...] = ()
    """Lower rates between the domains of some levels."""


class Spares(Wire, frozen=True):
    """The policy's `spares`: nodes kept in each domain to replace failed ones."""

    level: Name
    """The node label whose domains each keep spares."""
    nodes: Count
    """How many nodes each domain keeps free of ordinary work. Failed nodes count towards the
    number, so a rack with 16 healthy nodes of 18 still takes 16."""
    lend_to_priority_below: Int32 | None = None
    """Jobs of a lower priority than this may run on spares. A swap evicts them at once, whatever
    their queue."""


class HealthCondition(Wire, frozen=True):
    """A node condition, and the verdict that it gives on the node."""

    type: Name
    """The type of the node condition."""
    status: Literal["True", "False", "Unknown"] = "True"
    """The status at which the verdict applies."""
    verdict: Literal["faulty", "suspect", "healthy"] = "faulty"
    """What the node then counts as."""


class Health(Wire, frozen=True):
    """The policy's `health`: which nodes count as faulty, and what is done about them."""

    conditions: tuple[HealthCondition, ...] = ()
    """Node conditions to heed beside the usual ones. Each replaces a usual one of the same type."""
    taints: tuple[Name, ...] = ()
    """The keys of taints that mean a fault."""
    unready_after: Duration | None = None
    """How long a node may be not Ready before its pods are moved. **Setting it, even to the
    default, turns off the early swap of a dead node.**"""
    quiet_period: Duration | None = None
    """How long a node stays suspect after its fault has cleared."""
    max_condemned: Count | None = None
    """How many nodes may be faulty at once because of conditions and taints. Further ones are only
    suspect. The default is a tenth of the nodes, or 3 if that is more."""
    hot_swap: bool = True
    """With `false`, a job that loses a node is requeued whole."""


class Pairs(Wire, frozen=True):
    """The setting that makes verification test nodes in pairs."""

    within: Name | None = None
    """A node label. The two nodes of a pair have the same value of it."""


class Verification(Wire, frozen=True):
    """The policy's `verification`: the test pod that is run on idle nodes."""

    template: dict[str, Any]
    """The template of the test's pods."""
    interval: Duration = "24h"
    """How often each idle node is tested."""
    timeout: Duration = "10m"
    """How long a test may take."""
    pairs: Pairs | None = None
    """If it is set, nodes are tested in pairs."""
    max_tests: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 16
    """How many tests may run at once."""
    tolerance_percent: Annotated[int, msgspec.Meta(ge=1, le=99)] = 10
    """How far a result may fall below those of like hardware."""


class PolicySpec(Wire, frozen=True):
    """The `spec` of a SchedulerPolicy."""

    reservation: Reservation | None = None
    """Holds: nodes that are kept for a job that has waited long, as they come free."""
    defragmentation: Defragmentation = Defragmentation()
    """Evictions that clear a whole domain for a large job."""
    fair_sharing: FairSharing = FairSharing()
    """Fairness among the ClusterQueues of a cohort."""
    admission_fair_sharing: AdmissionFairSharing | None = None
    """If it is set, the LocalQueues of a ClusterQueue take turns by their past usage."""
    users: Users = Users()
    """Fairness among the users of each ClusterQueue."""
    ordering: Ordering = Ordering()
    """The order of waiting jobs that have the same priority."""
    checkpoints: Checkpoints = Checkpoints()
    """The assumptions from which the cost of an eviction is estimated."""
    timeouts: Timeouts = Timeouts()
    """How long a job's start or repair may take."""
    size_rules: tuple[SizeRule, ...] = ()
    """A list of topology requests that apply to jobs from some size on."""
    maintenance: tuple[MaintenanceWindow, ...] = ()
    """A list of periods in which some nodes are out of use."""
    verification: Verification | None = None
    """If it is set, idle nodes are tested."""
    link_rates: tuple[LinkRates, ...] = ()
    """A list of link speeds, in GB/s one way for each GPU, from which bandwidth is estimated."""
    spares: Spares | None = None
    """If it is set, each domain keeps nodes free to replace failed ones."""
    health: Health = Health()
    """Which nodes count as faulty, and what is done about them."""
    resources: QuotaResources = QuotaResources()
    """What quota counts. A pod's real requests must still fit its node, and an admitted job stays
    charged what it was admitted with."""
    wait_for_pods_ready: WaitForPodsReady | None = None
    """If it is set, even empty, a pod counts as started only once it is ready, as in Kueue.
    Otherwise it counts once it runs."""
    manage_jobs_without_queue_name: bool = False
    """Whether a new job that names no queue stays suspended until it is given one."""
    managed_jobs_namespace_selector: LabelSelector = LabelSelector()
    """The namespaces in which `manageJobsWithoutQueueName` applies."""


class WeightedLevel(Wire, frozen=True):
    """A level of a TopologyPolicy. A greater weight means closer nodes."""

    label_key: Name
    weight: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
    name: str = ""


class TopologyPolicySpec(Wire, frozen=True):
    """The `spec` of a TopologyPolicy."""

    levels: Annotated[tuple[WeightedLevel, ...], msgspec.Meta(max_length=16)]
    optimization: Literal["MinimizeSpread"] = "MinimizeSpread"


class TopologyPolicy(Object, frozen=True, kw_only=True):
    """A TopologyPolicy: weighted topology levels that a job can name."""

    spec: TopologyPolicySpec


class SchedulerPolicy(Object, frozen=True):
    """The SchedulerPolicy: closeknit's settings for the whole cluster."""

    spec: PolicySpec = PolicySpec()
