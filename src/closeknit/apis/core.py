"""Wire structs for the built-in Kubernetes kinds, such as Node, Pod and Job."""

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
    """The `spec` of a Node."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Flag, frozen=True):
    """An entry of a Node's `status.conditions`."""

    message: str = ""
    last_transition_time: Time | None = None
    last_heartbeat_time: Time | None = None


class NodeStatus(Wire, frozen=True):
    """The `status` of a Node."""

    allocatable: Quantities = field(default_factory=dict)
    capacity: Quantities = field(default_factory=dict)
    conditions: tuple[NodeCondition, ...] = ()


class Node(Object, frozen=True):
    """A Kubernetes Node."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Requirements(Wire, frozen=True):
    """The `resources` of a container or a pod: its requests and limits."""

    requests: Quantities = field(default_factory=dict)
    limits: Quantities = field(default_factory=dict)


class Port(Wire, frozen=True):
    """An entry of a container's `ports`."""

    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"


class Container(Wire, frozen=True):
    """A container or init container of a pod."""

    name: str = ""
    resources: Requirements = Requirements()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class NodeRequirement(Wire, frozen=True):
    """One expression of a node selector term."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    """Requirements that a node must all meet."""

    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    """Terms of which a node must match at least one."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredTerm(Wire, frozen=True):
    """A weighted term of preferred node affinity."""

    weight: int = 0
    preference: NodeSelectorTerm | None = None


REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Wire, frozen=True):
    """A pod's `affinity.nodeAffinity`."""

    required: NodeSelector | None = field(default=None, name=REQUIRED_AFFINITY)
    preferred: tuple[PreferredTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire, frozen=True):
    """The pods that a pod must share, or must not share, a topology domain with."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Wire, frozen=True):
    """A weighted term of preferred pod affinity or anti-affinity."""

    weight: int = 0
    pod_affinity_term: PodAffinityTerm | None = None


class PodAffinity(Wire, frozen=True):
    """A pod's `affinity.podAffinity` or `affinity.podAntiAffinity`."""

    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED_AFFINITY)
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    """The `affinity` of a pod."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Wire, frozen=True):
    """An entry of a pod's `topologySpreadConstraints`."""

    topology_key: str = ""
    max_skew: int = 0
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: Count | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: Literal["", "Honor", "Ignore"] = ""
    node_taints_policy: Literal["", "Honor", "Ignore"] = ""


class ClaimSource(Wire, frozen=True):
    """The `persistentVolumeClaim` of a volume."""

    claim_name: str = ""


class Volume(Wire, frozen=True):
    """An entry of a pod's `volumes`."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Wire | None = None


class Named(Wire, frozen=True):
    """Anything of which only the name is read, such as a scheduling gate."""

    name: str = ""


class SchedulingGroup(Wire, frozen=True):
    """A pod's `schedulingGroup`, which names its PodGroup."""

    pod_group_name: str = ""


class PodClaim(Named, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire, frozen=True):
    """The `spec` of a Pod."""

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
    """A pod template, as jobs and Workloads hold it."""

    metadata: Meta = Meta()
    spec: PodSpec = PodSpec()


class ContainerRun(Wire, frozen=True):
    """The times and the exit code of one run of a container."""

    started_at: Time | None = None
    finished_at: Time | None = None
    exit_code: int = 0


class ContainerState(Wire, frozen=True):
    """A container's `state` or `lastState`."""

    running: ContainerRun | None = None
    terminated: ContainerRun | None = None


class ContainerStatus(Wire, frozen=True):
    """An entry of a Pod's `containerStatuses` or `initContainerStatuses`."""

    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    allocated_resources: Quantities = field(default_factory=dict)
    resources: Requirements = Requirements()


class PodStatus(Wire, frozen=True):
    """The `status` of a Pod."""

    phase: str = ""
    reason: str = ""
    start_time: Time | None = None
    conditions: tuple[Flag, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    """A Kubernetes Pod."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def holds_room(self) -> bool:
        return bool(self.spec.node_name) and not self.ended


class PodConditionPattern(Wire, frozen=True):
    """An entry of a failure rule's `onPodConditions`."""

    type: str = ""
    status: str = "True"


class ExitCodes(Wire, frozen=True):
    """A failure rule's `onExitCodes`."""

    operator: str = ""
    values: tuple[int, ...] = ()
    container_name: str = ""


class FailureRule(Wire, frozen=True):
    """A rule of a Job's `podFailurePolicy`."""

    action: str = ""
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()


class PodFailurePolicy(Wire, frozen=True):
    """The `podFailurePolicy` of a Job."""

    rules: tuple[FailureRule, ...] = ()


class JobSpec(Wire, frozen=True):
    """The `spec` of a batch Job."""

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
    """The `status` of a batch Job."""

    active: int = 0
    ready: int = 0
    terminating: int = 0
    succeeded: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    start_time: Time | None = None
    conditions: tuple[Flag, ...] = ()


class Job(Object, frozen=True, kw_only=True):
    """A batch Job."""

    spec: JobSpec
    status: JobStatus = JobStatus()


class Namespace(Object, frozen=True):
    """A Kubernetes Namespace, of which only the metadata is read."""


class PriorityClass(Object, frozen=True, kw_only=True):
    """A Kubernetes PriorityClass."""

    value: Int32
    global_default: bool = False


class Limit(Wire, frozen=True):
    """An entry of a LimitRange's `spec.limits`."""

    type: str = ""
    default: Quantities = field(default_factory=dict)
    default_request: Quantities = field(default_factory=dict)
    min: Quantities = field(default_factory=dict)
    max: Quantities = field(default_factory=dict)
    max_limit_request_ratio: Quantities = field(default_factory=dict)


class LimitRangeSpec(Wire, frozen=True):
    """The `spec` of a LimitRange."""

    limits: tuple[Limit, ...] = ()


class LimitRange(Object, frozen=True):
    """A LimitRange, which gives default resources to a namespace's containers, and bounds them."""

    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Wire, frozen=True):
    """The `overhead` of a RuntimeClass."""

    pod_fixed: Quantities = field(default_factory=dict)


class Scheduling(Wire, frozen=True):
    """The `scheduling` of a RuntimeClass."""

    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    """A RuntimeClass, which adds overhead, a node selector and tolerations to its pods."""

    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class BudgetSpec(Wire, frozen=True):
    """The `spec` of a PodDisruptionBudget."""

    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetStatus(Wire, frozen=True):
    """The `status` of a PodDisruptionBudget."""

    disruptions_allowed: int | None = None


class PodDisruptionBudget(Object, frozen=True):
    """A Kubernetes PodDisruptionBudget."""

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
