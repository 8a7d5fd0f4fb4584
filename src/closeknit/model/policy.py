"""The cluster's SchedulerPolicy. Durations and times are in seconds."""

from enum import StrEnum

from msgspec import Struct

from closeknit.model.bandwidth import LinkRates
from closeknit.model.fairness import Users
from closeknit.model.gangs import NodeFilter, Slice
from closeknit.model.health import HealthPolicy, Spares
from closeknit.model.quota_rules import QuotaRules
from closeknit.model.selectors import Selector
from closeknit.model.values import FrozenMap, Labels


class Reservation(Struct, frozen=True):
    """The settings for when a waiting gang gets a hold."""

    enabled: bool = True
    after: float = 3600.0
    max_open_ended_gpus: int | None = None
    """A larger gang gets a hold only where time limits say when it will start."""


class Defragmentation(Struct, frozen=True):
    """The settings for evictions that free a topology domain. A PreemptionConfig obeys them."""

    enabled: bool = False
    after: float = 0.0
    min_runtime: float = 0.0
    max_evictions_per_hour: int | None = None
    max_lost_gpu_hours_per_hour: float | None = None


class PreemptionStrategy(StrEnum):
    """A test of whether fair sharing allows an eviction, by the shares of the two sides."""

    FINAL_SHARE = "LessThanOrEqualToFinalShare"
    """The preemptor's share is at most what the victim's side is left with."""
    INITIAL_SHARE = "LessThanInitialShare"
    """The preemptor's share is below what the victim's side has now."""


class AdmissionFairSharing(Struct, frozen=True):
    """The settings for ordering a ClusterQueue's gangs by what their LocalQueues have used."""

    half_life: float
    sampling_interval: float = 300.0
    resource_weights: FrozenMap[float] = FrozenMap()
    """For one whole unit of a resource, such as a core or a byte. The default is 1."""


class Checkpoints(Struct, frozen=True):
    """The assumptions that price an eviction where a job declares nothing itself."""

    interval: float | None = None
    restart_cost: float = 300.0
    max_wait: float = 1800.0
    """How long a gang that is due a hold may wait for its victims to reach a checkpoint."""


class Timeouts(Struct, frozen=True):
    """How long each stage of a gang's start or repair may take."""

    release: float = 120.0
    """For every pod of an admitted gang to exist."""
    start: float = 600.0
    """For every pod of a released gang to run."""
    backoff: float = 60.0
    """The first wait after a rollback. It doubles each time."""
    max_backoff: float = 3600.0
    repair: float = 900.0
    """For the ranks of a failed node to find another, before the gang is requeued."""


class PodsReady(Struct, frozen=True):
    """What else follows from a gang's pods not all running, beside `Timeouts.start`."""

    recovery_timeout: float | None = None
    """For a started gang's pods to run again. None means `Timeouts.start`, and zero no limit."""
    blocks_admission: bool = False
    backoff_limit: int | None = None
    """How many times in a row it is requeued after a rollback, before it is deactivated."""
    ages_from_eviction: bool = False
    needs_readiness: bool = False
    """Whether a pod that runs counts only once it is also ready."""


class SizeRule(Struct, frozen=True):
    """Topology defaults for large gangs. A queue's own rule wins, then the largest `min_gpus`."""

    min_gpus: int = 0
    cluster_queue: str | None = None
    required: str | None = None
    """The required level for a job that names none."""
    slices: Slice | None = None
    """The slices for a job that names none, where the size divides its pods."""
    never_cross: str | None = None
    """A level that the job stays inside, whatever it asks for."""
    wait_for_preferred: float = 0.0
    """How long a preferred job waits for its best shape before it spreads."""


class MaintenanceWindow(Struct, frozen=True):
    """A planned period in which some nodes take no gangs."""

    name: str
    nodes: Labels
    """The labels of the domain."""
    start: float
    end: float
    hold_from: float | None = None
    """When jobs that would overrun begin to be kept away. None means at once."""
    evict: bool = False
    """Whether every gang still there at the start is evicted, and not only those that opted in."""


class Verification(Struct, frozen=True):
    """An all-reduce test for idle nodes."""

    template: str
    """The pod template, as JSON."""
    nodes: NodeFilter
    interval: float
    timeout: float
    pairs: bool
    pairs_within: str | None
    """The label whose value a pair shares."""
    max_tests: int
    tolerance: float
    """How far below like hardware a result may fall, as a share."""


class Policy(Struct, frozen=True):
    """All settings of the SchedulerPolicy."""

    reservation: Reservation = Reservation(max_open_ended_gpus=256)
    defragmentation: Defragmentation = Defragmentation()
    fair_sharing: bool = False
    checkpoints: Checkpoints = Checkpoints()
    timeouts: Timeouts = Timeouts()
    size_rules: tuple[SizeRule, ...] = ()
    maintenance: tuple[MaintenanceWindow, ...] = ()
    health: HealthPolicy = HealthPolicy()
    spares: Spares | None = None
    verification: Verification | None = None
    link_rates: tuple[LinkRates, ...] = ()
    quota_rules: QuotaRules = QuotaRules()
    pods_ready: PodsReady = PodsReady()
    managed_namespaces: Selector | None = None
    """Where a job that names no queue is kept waiting until it names one."""
    preemption_strategies: tuple[PreemptionStrategy, ...] = tuple(PreemptionStrategy)
    admission_fair_sharing: AdmissionFairSharing | None = None
    favor_short_jobs: bool = False
    """Whether small and young gangs pass those of their priority that have had much service."""
    share_half_life: float | None = None
    """How fast past borrowing fades. It is None unless fair sharing counts past borrowing."""
    users: Users = Users()
