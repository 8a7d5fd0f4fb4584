"""SchedulerPolicy and TopologyPolicy. A field that is None takes the model's default."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import field

from closeknit.apis.meta import Count, Int32, Name, Object, Time, Wire
from closeknit.apis.scalars import DURATION_PATTERN

Duration: TypeAlias = Annotated[str, msgspec.Meta(pattern=DURATION_PATTERN)]
Hours: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]
Rate: TypeAlias = Annotated[float, msgspec.Meta(ge=0.001, le=1e6)]


class Reservation(Wire, frozen=True):
    enabled: bool = True
    after: Duration | None = None
    max_open_ended_gpus: Count | None = field(default=None, name="maxOpenEndedGPUs")


class Defragmentation(Wire, frozen=True):
    enabled: bool = False
    after: Duration | None = None
    min_runtime: Duration | None = None
    max_evictions_per_hour: Count | None = None
    max_lost_gpu_hours_per_hour: Hours | None = field(default=None, name="maxLostGPUHoursPerHour")


class FairSharing(Wire, frozen=True):
    enabled: bool = False


class Checkpoints(Wire, frozen=True):
    interval: Duration | None = None
    restart_cost: Duration | None = None
    max_wait: Duration | None = None


class Timeouts(Wire, frozen=True):
    release: Duration | None = None
    start: Duration | None = None
    backoff: Duration | None = None
    max_backoff: Duration | None = None
    repair: Duration | None = None


class Slices(Wire, frozen=True):
    level: Name
    size: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]


class SizeRule(Wire, frozen=True):
    min_gpus: Count = field(default=0, name="minGPUs")
    cluster_queue: Name | None = None
    required: Name | None = None
    slices: Slices | None = None
    never_cross: Name | None = None
    wait_for_preferred: Duration | None = None


class MaintenanceWindow(Wire, frozen=True):
    name: Name
    node_labels: dict[str, str]
    start: Time
    end: Time
    hold_from: Time | None = None
    evict: bool = False


class Uplink(Wire, frozen=True):
    level: Name
    rate: Rate = field(name="GBps")


class LinkRates(Wire, frozen=True):
    flavor: Name | None = None
    preset: Name | None = None
    gpu_link: Rate | None = field(default=None, name="gpuLinkGBps")
    network: Rate | None = field(default=None, name="networkGBps")
    nvlink_level: Name | None = None
    uplinks: tuple[Uplink, ...] = ()


class Spares(Wire, frozen=True):
    level: Name
    nodes: Count
    lend_to_priority_below: Int32 | None = None


class HealthCondition(Wire, frozen=True):
    type: Name
    status: Literal["True", "False", "Unknown"] = "True"
    verdict: Literal["faulty", "suspect", "healthy"] = "faulty"


class Health(Wire, frozen=True):
    conditions: tuple[HealthCondition, ...] = ()
    taints: tuple[Name, ...] = ()
    unready_after: Duration | None = None
    quiet_period: Duration | None = None
    max_condemned: Count | None = None
    hot_swap: bool = True


class Pairs(Wire, frozen=True):
    within: Name | None = None


class Verification(Wire, frozen=True):
    template: dict[str, Any]
    interval: Duration = "24h"
    timeout: Duration = "10m"
    pairs: Pairs | None = None
    max_tests: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 16
    tolerance_percent: Annotated[int, msgspec.Meta(ge=1, le=99)] = 10


class PolicySpec(Wire, frozen=True):
    reservation: Reservation | None = None
    defragmentation: Defragmentation = Defragmentation()
    fair_sharing: FairSharing = FairSharing()
    checkpoints: Checkpoints = Checkpoints()
    timeouts: Timeouts = Timeouts()
    size_rules: tuple[SizeRule, ...] = ()
    maintenance: tuple[MaintenanceWindow, ...] = ()
    verification: Verification | None = None
    link_rates: tuple[LinkRates, ...] = ()
    spares: Spares | None = None
    health: Health = Health()


class WeightedLevel(Wire, frozen=True):
    label_key: Name
    weight: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
    name: str = ""


class TopologyPolicySpec(Wire, frozen=True):
    levels: Annotated[tuple[WeightedLevel, ...], msgspec.Meta(max_length=16)]
    optimization: Literal["MinimizeSpread"] = "MinimizeSpread"


class TopologyPolicy(Object, frozen=True, kw_only=True):
    spec: TopologyPolicySpec


class SchedulerPolicy(Object, frozen=True):
    spec: PolicySpec = PolicySpec()
