"""Wire structs for Kueue's configuration kinds, in version v1beta2."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import field

from closeknit.apis.meta import (
    Condition,
    Count,
    Int32,
    LabelSelector,
    Name,
    Object,
    Taint,
    Time,
    Toleration,
    Wire,
)
from closeknit.apis.scalars import Quantity

StopPolicy: TypeAlias = Literal["None", "Hold", "HoldAndDrain"]
FlavorSearch: TypeAlias = Literal["MayStopSearch", "TryNextFlavor"]


class Level(Wire, frozen=True):
    """An entry of a Topology's `levels`."""

    node_label: Name


class TopologySpec(Wire, frozen=True):
    """The `spec` of a Topology."""

    levels: Annotated[tuple[Level, ...], msgspec.Meta(min_length=1, max_length=16)]


class Topology(Object, frozen=True, kw_only=True):
    """A Topology: the node labels that name a cluster's levels, widest first."""

    spec: TopologySpec


class FlavorSpec(Wire, frozen=True):
    """The `spec` of a ResourceFlavor."""

    node_labels: dict[str, str] = field(default_factory=dict)
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    """A ResourceFlavor: a class of nodes that quota is given for."""

    spec: FlavorSpec = FlavorSpec()


class ResourceQuota(Wire, frozen=True):
    """The quota for one resource of one flavor."""

    name: Name
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Wire, frozen=True):
    """The quotas for one flavor of a resource group."""

    name: Name
    resources: tuple[ResourceQuota, ...]


class ResourceGroup(Wire, frozen=True):
    """Resources that a pod set takes from one flavor, and the flavors that offer them."""

    covered_resources: tuple[str, ...]
    flavors: tuple[FlavorQuotas, ...]


class BorrowWithinCohort(Wire, frozen=True):
    """The `preemption.borrowWithinCohort` of a ClusterQueue."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class Preemption(Wire, frozen=True):
    """The `preemption` of a ClusterQueue."""

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FlavorFungibility(Wire, frozen=True):
    """The `flavorFungibility` of a ClusterQueue: when to try the next flavor."""

    when_can_borrow: FlavorSearch = "MayStopSearch"
    when_can_preempt: FlavorSearch = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class FairSharing(Wire, frozen=True):
    """The `fairSharing` of a ClusterQueue, Cohort or LocalQueue."""

    weight: Quantity = 1


class AdmissionCheckRule(Wire, frozen=True):
    """An admission check, and the flavors that it applies to."""

    name: str
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(Wire, frozen=True):
    """The `admissionChecksStrategy` of a ClusterQueue."""

    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class AdmissionScope(Wire, frozen=True):
    """The `admissionScope` of a ClusterQueue."""

    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class ClusterQueueSpec(Wire, frozen=True):
    """The `spec` of a ClusterQueue."""

    resource_groups: tuple[ResourceGroup, ...] = ()
    namespace_selector: LabelSelector | None = None
    cohort_name: str = ""
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    preemption: Preemption = Preemption()
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()
    admission_checks_strategy: AdmissionChecksStrategy = AdmissionChecksStrategy()
    admission_scope: AdmissionScope | None = None
    concurrent_admission_policy: dict[str, Any] | None = None


class ClusterQueueStatus(Wire, frozen=True):
    """The part of a ClusterQueue's `status` that cannot be worked out again: its usage history."""

    conditions: tuple[Condition, ...] = ()


class ClusterQueue(Object, frozen=True):
    """A ClusterQueue: a pool of quota, with rules for ordering and preemption."""

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus = ClusterQueueStatus()


class CohortSpec(Wire, frozen=True):
    """The `spec` of a Cohort."""

    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = FairSharing()


class Cohort(Object, frozen=True):
    """A Cohort: ClusterQueues and Cohorts that may borrow each other's quota."""

    spec: CohortSpec = CohortSpec()


class LocalQueueSpec(Wire, frozen=True):
    """The `spec` of a LocalQueue."""

    cluster_queue: Name
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()


class ConsumedResources(Wire, frozen=True):
    """The `admissionFairSharingStatus` of a LocalQueue: its decayed usage."""

    consumed_resources: dict[str, Quantity] | None = None
    last_update: Time | None = None


class LocalQueueSharing(Wire, frozen=True):
    """The `status.fairSharing` of a LocalQueue."""

    admission_fair_sharing_status: ConsumedResources | None = None


class LocalQueueStatus(Wire, frozen=True):
    """The part of a LocalQueue's `status` that cannot be worked out again."""

    fair_sharing: LocalQueueSharing = LocalQueueSharing()


class LocalQueue(Object, frozen=True, kw_only=True):
    """A LocalQueue: the queue in a namespace through which jobs reach a ClusterQueue."""

    spec: LocalQueueSpec
    status: LocalQueueStatus = LocalQueueStatus()


class ParametersRef(Wire, frozen=True):
    """A reference to the object that configures an AdmissionCheck."""

    api_group: str = ""
    kind: str = ""
    name: str = ""


class AdmissionCheckSpec(Wire, frozen=True):
    """The `spec` of an AdmissionCheck."""

    controller_name: Name
    parameters: ParametersRef | None = None


class AdmissionCheckStatus(Wire, frozen=True):
    """The `status` of an AdmissionCheck."""

    conditions: tuple[Condition, ...] = ()


class AdmissionCheck(Object, frozen=True, kw_only=True):
    """An AdmissionCheck: a condition that some controller sets on Workloads that hold quota."""

    spec: AdmissionCheckSpec
    status: AdmissionCheckStatus = AdmissionCheckStatus()


class RetryStrategy(Wire, frozen=True):
    """How often, and after what pauses, a failed ProvisioningRequest is made again."""

    backoff_limit_count: Count = 3
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 1800


class DetailSelector(Wire, frozen=True):
    """A node selector whose value comes from a ProvisioningRequest's status."""

    key: Name
    value_from_provisioning_class_detail: Name


class ProvisionedUpdates(Wire, frozen=True):
    """The `podSetUpdates` of a ProvisioningRequestConfig."""

    node_selector: tuple[DetailSelector, ...] = ()


MergePolicy: TypeAlias = Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"]


class ProvisioningRequestConfigSpec(Wire, frozen=True):
    """The `spec` of a ProvisioningRequestConfig."""

    provisioning_class_name: Name
    parameters: dict[str, str] = field(default_factory=dict)
    managed_resources: tuple[str, ...] = ()
    retry_strategy: RetryStrategy = RetryStrategy()
    pod_set_updates: ProvisionedUpdates = ProvisionedUpdates()
    pod_set_merge_policy: MergePolicy | None = None


class ProvisioningRequestConfig(Object, frozen=True, kw_only=True):
    """A ProvisioningRequestConfig: how an AdmissionCheck asks an autoscaler for nodes."""

    spec: ProvisioningRequestConfigSpec


class WorkloadPriorityClass(Object, frozen=True, kw_only=True):
    """A WorkloadPriorityClass: a priority for queueing, apart from the pods' own."""

    value: Int32
    description: str = ""


class ActivationPolicy(Wire, frozen=True):
    """The condition under which a preemption rule applies."""

    trigger: Literal["Always", "InsufficientQuota", "QuotaFeasibleAndInsufficientTopology"]


class ClassSelector(Wire, frozen=True):
    """A selector of priority classes by name."""

    match_names: tuple[str, ...] = ()
    not_match_names: tuple[str, ...] = ()


class PriorityConstraint(ClassSelector, frozen=True):
    """A test of a preemption candidate's priority."""

    mode: str = ""
    comparison: str = ""


class NumericLabel(Wire, frozen=True):
    """A test of a numeric label on a preemption candidate."""

    key: Name
    fallback_value: Int32 | None = None
    comparison: (
        Literal["LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"] | None
    ) = None
    min_value: Int32 | None = None
    max_value: Int32 | None = None


class CandidateSelector(Wire, frozen=True):
    """A selector of the Workloads that a preemption rule may evict."""

    scope: str = ""
    priority: PriorityConstraint = PriorityConstraint()
    cluster_queue_selector: LabelSelector = LabelSelector()
    label_selector: LabelSelector = LabelSelector()
    numeric_labels: tuple[NumericLabel, ...] = ()


class PreemptionRule(Wire, frozen=True):
    """A rule of a PreemptionConfig: who may preempt whom, and when."""

    activation_policy: ActivationPolicy
    name: str = ""
    preemptor_selector: LabelSelector = LabelSelector()
    preemptor_priority_class_selector: ClassSelector = ClassSelector()
    candidate_selectors: tuple[CandidateSelector, ...] = ()


class PreemptionConfigSpec(Wire, frozen=True):
    """The `spec` of a PreemptionConfig."""

    rules: tuple[PreemptionRule, ...] = ()


class PreemptionConfig(Object, frozen=True):
    """Kueue's PreemptionConfig: preemption rules that a ClusterQueue can name."""

    spec: PreemptionConfigSpec = PreemptionConfigSpec()
