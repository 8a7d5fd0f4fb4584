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
    after: Duration | None = None
    max_open_ended_gpus: Count | None = field(default=None, name="maxOpenEndedGPUs")


class Defragmentation(Wire, frozen=True):
    """The policy's `defragmentation`: when jobs are evicted to free a topology domain."""

    enabled: bool = False
    after: Duration | None = None
    min_runtime: Duration | None = None
    max_evictions_per_hour: Count | None = None
    max_lost_gpu_hours_per_hour: Hours | None = field(default=None, name="maxLostGPUHoursPerHour")


class FairSharing(Wire, frozen=True):
    """The policy's `fairSharing`."""

    enabled: bool = False
    preemption_strategies: (
        tuple[Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"], ...] | None
    ) = None
    usage_half_life_time: Duration | None = None


class UserLimit(Wire, frozen=True):
    """An entry of `users.limits`: the most GPUs that one user may hold in one ClusterQueue."""

    max_gpus: Count = field(name="maxGPUs")
    cluster_queue: Name | None = None
    user: Name | None = None


class Users(Wire, frozen=True):
    """The policy's `users`: fairness among the users of each ClusterQueue."""

    take_turns: bool = False
    usage_half_life_time: Duration | None = None
    limits: tuple[UserLimit, ...] = ()


class AdmissionFairSharing(Wire, frozen=True):
    """The policy's `admissionFairSharing`: how the past usage of LocalQueues is measured."""

    usage_half_life_time: Duration
    usage_sampling_interval: Duration | None = None
    resource_weights: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e18)]] = field(
        default_factory=dict
    )


class Ordering(Wire, frozen=True):
    """The policy's `ordering`: how waiting jobs of one priority are ordered."""

    favor_short_jobs: bool = False


class Checkpoints(Wire, frozen=True):
    """The policy's `checkpoints`, from which the cost of an eviction is estimated."""

    interval: Duration | None = None
    restart_cost: Duration | None = None
    max_wait: Duration | None = None


class Timeouts(Wire, frozen=True):
    """The policy's `timeouts` for releasing, starting, retrying and repairing a gang."""

    release: Duration | None = None
    start: Duration | None = None
    backoff: Duration | None = None
    max_backoff: Duration | None = None
    repair: Duration | None = None


class RequeuingStrategy(Wire, frozen=True):
    """How a gang that did not start in time returns to its queue."""

    timestamp: Literal["Creation", "Eviction"] = "Creation"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count | None = None
    backoff_max_seconds: Count | None = None


class WaitForPodsReady(Wire, frozen=True):
    """The policy's `waitForPodsReady`, spelt as in Kueue's Configuration."""

    timeout: Duration | None = None
    recovery_timeout: Duration | None = None
    block_admission: bool = False
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


class Transformation(Wire, frozen=True):
    """An entry of `resources.transformations`: what quota counts for one requested resource."""

    input: Name
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: Name | None = None
    outputs: dict[str, Quantity] = field(default_factory=dict)


class DeviceClassMapping(Wire, frozen=True):
    """An entry of `resources.deviceClassMappings`: the resource that some devices count as."""

    name: Name
    device_class_names: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    sources: tuple[dict[str, Any], ...] = ()


class QuotaResources(Wire, frozen=True):
    """The policy's `resources`, spelt as in Kueue's Configuration."""

    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: tuple[Name, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()


class Slices(Wire, frozen=True):
    """The slices that a size rule divides a job into, each within one domain."""

    level: Name
    size: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]


class SizeRule(Wire, frozen=True):
    """An entry of `sizeRules`: topology constraints for jobs of at least some size."""

    min_gpus: Count = field(default=0, name="minGPUs")
    cluster_queue: Name | None = None
    required: Name | None = None
    slices: Slices | None = None
    never_cross: Name | None = None
    wait_for_preferred: Duration | None = None


class MaintenanceWindow(Wire, frozen=True):
    """An entry of `maintenance`: a period in which some nodes are out of use."""

    name: Name
    node_labels: dict[str, str]
    start: Time
    end: Time
    hold_from: Time | None = None
    evict: bool = False


class Uplink(Wire, frozen=True):
    """The bandwidth out of a domain at one topology level."""

    level: Name
    rate: Rate = field(name="GBps")


class LinkRates(Wire, frozen=True):
    """An entry of `linkRates`: link speeds, from which bandwidth is estimated."""

    flavor: Name | None = None
    preset: Name | None = None
    gpu_link: Rate | None = field(default=None, name="gpuLinkGBps")
    network: Rate | None = field(default=None, name="networkGBps")
    nvlink_level: Name | None = None
    uplinks: tuple[Uplink, ...] = ()


class Spares(Wire, frozen=True):
    """The policy's `spares`: nodes kept in each domain to replace failed ones."""

    level: Name
    nodes: Count
    lend_to_priority_below: Int32 | None = None


class HealthCondition(Wire, frozen=True):
    """A node condition, and the verdict that it gives on the node."""

    type: Name
    status: Literal["True", "False", "Unknown"] = "True"
    verdict: Literal["faulty", "suspect", "healthy"] = "faulty"


class Health(Wire, frozen=True):
    """The policy's `health`: which nodes count as faulty, and what is done about them."""

    conditions: tuple[HealthCondition, ...] = ()
    taints: tuple[Name, ...] = ()
    unready_after: Duration | None = None
    quiet_period: Duration | None = None
    max_condemned: Count | None = None
    hot_swap: bool = True


class Pairs(Wire, frozen=True):
    """The setting that makes verification test nodes in pairs."""

    within: Name | None = None


class Verification(Wire, frozen=True):
    """The policy's `verification`: the test pod that is run on idle nodes."""

    template: dict[str, Any]
    interval: Duration = "24h"
    timeout: Duration = "10m"
    pairs: Pairs | None = None
    max_tests: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 16
    tolerance_percent: Annotated[int, msgspec.Meta(ge=1, le=99)] = 10


class PolicySpec(Wire, frozen=True):
    """The `spec` of a SchedulerPolicy."""

    reservation: Reservation | None = None
    defragmentation: Defragmentation = Defragmentation()
    fair_sharing: FairSharing = FairSharing()
    admission_fair_sharing: AdmissionFairSharing | None = None
    users: Users = Users()
    ordering: Ordering = Ordering()
    checkpoints: Checkpoints = Checkpoints()
    timeouts: Timeouts = Timeouts()
    size_rules: tuple[SizeRule, ...] = ()
    maintenance: tuple[MaintenanceWindow, ...] = ()
    verification: Verification | None = None
    link_rates: tuple[LinkRates, ...] = ()
    spares: Spares | None = None
    health: Health = Health()
    resources: QuotaResources = QuotaResources()
    wait_for_pods_ready: WaitForPodsReady | None = None
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector = LabelSelector()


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
