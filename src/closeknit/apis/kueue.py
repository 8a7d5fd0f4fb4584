"""Kueue's configuration kinds, as v1beta2 spells them."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import field

from closeknit.apis.meta import Int32, LabelSelector, Name, Object, Taint, Toleration, Wire
from closeknit.apis.scalars import Quantity

StopPolicy: TypeAlias = Literal["None", "Hold", "HoldAndDrain"]
FlavorSearch: TypeAlias = Literal["MayStopSearch", "TryNextFlavor"]


class Level(Wire, frozen=True):
    node_label: Name


class TopologySpec(Wire, frozen=True):
    levels: Annotated[tuple[Level, ...], msgspec.Meta(min_length=1, max_length=16)]


class Topology(Object, frozen=True, kw_only=True):
    spec: TopologySpec


class FlavorSpec(Wire, frozen=True):
    node_labels: dict[str, str] = field(default_factory=dict)
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    spec: FlavorSpec = FlavorSpec()


class ResourceQuota(Wire, frozen=True):
    name: Name
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Wire, frozen=True):
    name: Name
    resources: tuple[ResourceQuota, ...]


class ResourceGroup(Wire, frozen=True):
    covered_resources: tuple[str, ...]
    flavors: tuple[FlavorQuotas, ...]


class BorrowWithinCohort(Wire, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class Preemption(Wire, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FlavorFungibility(Wire, frozen=True):
    when_can_borrow: FlavorSearch = "MayStopSearch"
    when_can_preempt: FlavorSearch = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class FairSharing(Wire, frozen=True):
    weight: Quantity = 1


class AdmissionCheckRule(Wire, frozen=True):
    name: str
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(Wire, frozen=True):
    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class AdmissionScope(Wire, frozen=True):
    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class ClusterQueueSpec(Wire, frozen=True):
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


class ClusterQueue(Object, frozen=True):
    spec: ClusterQueueSpec = ClusterQueueSpec()


class CohortSpec(Wire, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = FairSharing()


class Cohort(Object, frozen=True):
    spec: CohortSpec = CohortSpec()


class LocalQueueSpec(Wire, frozen=True):
    cluster_queue: Name
    stop_policy: StopPolicy = "None"


class LocalQueue(Object, frozen=True, kw_only=True):
    spec: LocalQueueSpec


class WorkloadPriorityClass(Object, frozen=True, kw_only=True):
    value: Int32
    description: str = ""


class ActivationPolicy(Wire, frozen=True):
    trigger: Literal["Always", "InsufficientQuota", "QuotaFeasibleAndInsufficientTopology"]


class ClassSelector(Wire, frozen=True):
    match_names: tuple[str, ...] = ()
    not_match_names: tuple[str, ...] = ()


class PriorityConstraint(ClassSelector, frozen=True):
    mode: str = ""
    comparison: str = ""


class NumericLabel(Wire, frozen=True):
    key: Name
    fallback_value: Int32 | None = None
    comparison: (
        Literal["LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"] | None
    ) = None
    min_value: Int32 | None = None
    max_value: Int32 | None = None


class CandidateSelector(Wire, frozen=True):
    scope: str = ""
    priority: PriorityConstraint = PriorityConstraint()
    cluster_queue_selector: LabelSelector = LabelSelector()
    label_selector: LabelSelector = LabelSelector()
    numeric_labels: tuple[NumericLabel, ...] = ()


class PreemptionRule(Wire, frozen=True):
    activation_policy: ActivationPolicy
    name: str = ""
    preemptor_selector: LabelSelector = LabelSelector()
    preemptor_priority_class_selector: ClassSelector = ClassSelector()
    candidate_selectors: tuple[CandidateSelector, ...] = ()


class PreemptionConfigSpec(Wire, frozen=True):
    rules: tuple[PreemptionRule, ...] = ()


class PreemptionConfig(Object, frozen=True):
    spec: PreemptionConfigSpec = PreemptionConfigSpec()
