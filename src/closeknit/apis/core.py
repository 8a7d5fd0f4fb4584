"""Kubernetes' own kinds."""

from typing import Literal, TypeAlias

from msgspec import field

from closeknit.apis.meta import (
    Count,
    Flag,
    Int32,
    LabelSelector,
    Meta,
    Object,
    Seconds,
    Taint,
    Time,
    Toleration,
    Wire,
)
from closeknit.apis.scalars import Quantity
from closeknit.model import Operator

Quantities: TypeAlias = dict[str, Quantity]


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Flag, frozen=True):
    message: str = ""
    last_transition_time: Time | None = None


class NodeStatus(Wire, frozen=True):
    allocatable: Quantities = field(default_factory=dict)
    capacity: Quantities = field(default_factory=dict)
    conditions: tuple[NodeCondition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Requirements(Wire, frozen=True):
    requests: Quantities = field(default_factory=dict)
    limits: Quantities = field(default_factory=dict)


class Port(Wire, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"


class Container(Wire, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class NodeRequirement(Wire, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredTerm(Wire, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm | None = None


REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED_AFFINITY)
    preferred: tuple[PreferredTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Wire, frozen=True):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm | None = None


class PodAffinity(Wire, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED_AFFINITY)
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Wire, frozen=True):
    topology_key: str = ""
    max_skew: int = 0
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: Count | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: Literal["", "Honor", "Ignore"] = ""
    node_taints_policy: Literal["", "Honor", "Ignore"] = ""


class ClaimSource(Wire, frozen=True):
    claim_name: str = ""


class Volume(Wire, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Wire | None = None


class Named(Wire, frozen=True):
    name: str = ""


class SchedulingGroup(Wire, frozen=True):
    pod_group_name: str = ""


class PodClaim(Named, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: Quantities = field(default_factory=dict)
    runtime_class_name: str = ""
    priority_class_name: str = ""
    priority: Int32 | None = None
    node_name: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = ""
    scheduling_group: SchedulingGroup | None = None
    restart_policy: str = ""
    host_network: bool = False


class PodTemplate(Wire, frozen=True):
    metadata: Meta = Meta()
    spec: PodSpec = PodSpec()


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    restart_count: int = 0
    allocated_resources: Quantities = field(default_factory=dict)
    resources: Requirements = Requirements()


class PodStatus(Wire, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: Time | None = None
    conditions: tuple[Flag, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def holds_room(self) -> bool:
        return bool(self.spec.node_name) and not self.ended


class PodConditionPattern(Wire, frozen=True):
    type: str = ""
    status: str = "True"


class FailureRule(Wire, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()


class PodFailurePolicy(Wire, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Wire, frozen=True):
    template: PodTemplate
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: PodFailurePolicy = PodFailurePolicy()


class JobStatus(Wire, frozen=True):
    active: int = 0
    ready: int = 0
    terminating: int = 0
    succeeded: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    start_time: Time | None = None
    conditions: tuple[Flag, ...] = ()


class Job(Object, frozen=True, kw_only=True):
    spec: JobSpec
    status: JobStatus = JobStatus()


class Namespace(Object, frozen=True):
    pass


class PriorityClass(Object, frozen=True, kw_only=True):
    value: Int32
    global_default: bool = False


class Limit(Wire, frozen=True):
    type: str = ""
    default: Quantities = field(default_factory=dict)
    default_request: Quantities = field(default_factory=dict)
    min: Quantities = field(default_factory=dict)
    max: Quantities = field(default_factory=dict)


class LimitRangeSpec(Wire, frozen=True):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Wire, frozen=True):
    pod_fixed: Quantities = field(default_factory=dict)


class Scheduling(Wire, frozen=True):
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class BudgetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetStatus(Wire, frozen=True):
    disruptions_allowed: int | None = None


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
