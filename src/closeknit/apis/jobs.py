"""Wire structs for the job kinds other than the batch Job, and for the objects that group pods."""

from typing import Literal

from msgspec import field

from closeknit.apis.core import Job, JobSpec, Named, PodTemplate, Requirements
from closeknit.apis.meta import Count, Flag, Meta, Object, Seconds, Time, Wire
from closeknit.apis.volcano import TierRequest
from closeknit.apis.workload import PodSet
from closeknit.model import Repair


class JobTemplate(Wire, frozen=True):
    """The template of a JobSet's or a CronJob's Jobs."""

    spec: JobSpec
    metadata: Meta = Meta()


class ReplicatedJob(Wire, frozen=True):
    """An entry of a JobSet's `replicatedJobs`."""

    name: str
    template: JobTemplate
    replicas: Count = 1
    depends_on: tuple[Named, ...] = ()


class StartupPolicy(Wire, frozen=True):
    """The `startupPolicy` of a JobSet."""

    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class FailureRule(Wire, frozen=True):
    """An entry of a JobSet's `failurePolicy.rules`."""

    action: str = ""


class FailurePolicy(Wire, frozen=True):
    """When a JobSet restarts after one of its Jobs has failed."""

    max_restarts: int = 0
    rules: tuple[FailureRule, ...] = ()


class JobSetSpec(Wire, frozen=True):
    """The `spec` of a JobSet."""

    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()
    failure_policy: FailurePolicy = FailurePolicy()
    suspend: bool = False


class Tally(Wire, frozen=True):
    """The counts that a job's status gives for one replicated job or replica type."""

    name: str = ""
    active: int = 0
    succeeded: int = 0


class JobSetStatus(Wire, frozen=True):
    """The `status` of a JobSet."""

    conditions: tuple[Flag, ...] = ()
    replicated_jobs_status: tuple[Tally, ...] = ()


class JobSet(Object, frozen=True, kw_only=True):
    """A JobSet: a group of batch Jobs that run together."""

    spec: JobSetSpec
    status: JobSetStatus = JobSetStatus()
    children: tuple[Job, ...] = ()
    """The Jobs that it owns. This is not an API field: the adapter fills it in."""


class ReplicaSpec(Wire, frozen=True):
    """One replica type of a PyTorchJob or MPIJob, such as Worker."""

    template: PodTemplate
    replicas: Count | None = None
    restart_policy: str = ""


class KubeflowScheduling(Wire, frozen=True):
    """The `runPolicy.schedulingPolicy` of a PyTorchJob or MPIJob."""

    priority_class: str = ""


class RunPolicy(Wire, frozen=True):
    """The `runPolicy` of a PyTorchJob or MPIJob."""

    scheduling_policy: KubeflowScheduling = KubeflowScheduling()
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None
    backoff_limit: int | None = None


class KubeflowStatus(Wire, frozen=True):
    """The `status` of a PyTorchJob or MPIJob."""

    conditions: tuple[Flag, ...] = ()
    replica_statuses: dict[str, Tally] = field(default_factory=dict)
    start_time: Time | None = None


class PyTorchJobSpec(Wire, frozen=True):
    """The `spec` of a PyTorchJob."""

    roles: dict[str, ReplicaSpec] = field(name="pytorchReplicaSpecs")
    run_policy: RunPolicy = RunPolicy()


class PyTorchJob(Object, frozen=True, kw_only=True):
    """Kubeflow's PyTorchJob."""

    spec: PyTorchJobSpec
    status: KubeflowStatus = KubeflowStatus()


class MPIJobSpec(Wire, frozen=True):
    """The `spec` of an MPIJob."""

    roles: dict[str, ReplicaSpec] = field(name="mpiReplicaSpecs")
    run_policy: RunPolicy = RunPolicy()
    run_launcher_as_worker: bool = False
    launcher_creation_policy: str = "AtStartup"


class MPIJob(Object, frozen=True, kw_only=True):
    """Kubeflow's MPIJob."""

    spec: MPIJobSpec
    status: KubeflowStatus = KubeflowStatus()
    launcher: Job | None = None
    """Its launcher Job, which its adapter fills in. This is not an API field."""


class MPIPolicy(Wire, frozen=True):
    """The `mlPolicy.mpi` of a training runtime."""

    run_launcher_as_node: bool = False


class MLPolicy(Wire, frozen=True):
    """The `mlPolicy` of a training runtime."""

    num_nodes: Count = 1
    mpi: MPIPolicy | None = None


class JobSetTemplate(Wire, frozen=True):
    """The template of the JobSet that a training runtime describes."""

    spec: JobSetSpec = JobSetSpec()
    metadata: Meta = Meta()


class RuntimeSpec(Wire, frozen=True):
    """The `spec` of a TrainingRuntime or ClusterTrainingRuntime."""

    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MLPolicy | None = None


class TrainingRuntime(Object, frozen=True):
    """Kubeflow's TrainingRuntime: the template for a namespace's TrainJobs."""

    spec: RuntimeSpec = RuntimeSpec()


class ClusterTrainingRuntime(TrainingRuntime, frozen=True):
    """A TrainingRuntime that every namespace may use."""


class JobPatchSpec(Wire, frozen=True):
    """The part of a runtime patch that changes a Job's `spec`."""

    template: PodTemplate = PodTemplate()


class JobPatch(Wire, frozen=True):
    """The part of a runtime patch that changes a Job template."""

    spec: JobPatchSpec = JobPatchSpec()
    metadata: Meta = Meta()


class ReplicatedJobPatch(Wire, frozen=True):
    """The part of a runtime patch that changes one replicated job."""

    name: str
    template: JobPatch = JobPatch()


class JobSetPatchSpec(Wire, frozen=True):
    """The part of a runtime patch that changes the JobSet's `spec`."""

    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Wire, frozen=True):
    """The part of a runtime patch that changes the JobSet template."""

    spec: JobSetPatchSpec = JobSetPatchSpec()
    metadata: Meta = Meta()


class RuntimeSpecPatch(Wire, frozen=True):
    """The `trainingRuntimeSpec` of a runtime patch."""

    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Wire, frozen=True):
    """An entry of a TrainJob's `runtimePatches`: one manager's changes to the runtime."""

    manager: str
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()
    time: Time | None = None


class RuntimeRef(Wire, frozen=True):
    """The `runtimeRef` of a TrainJob."""

    name: str
    kind: str = "ClusterTrainingRuntime"


class Trainer(Wire, frozen=True):
    """The `trainer` of a TrainJob."""

    num_nodes: Count | None = None
    resources_per_node: Requirements = Requirements()


class TrainJobSpec(Wire, frozen=True):
    """The `spec` of a TrainJob."""

    runtime_ref: RuntimeRef
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None
    pod_template_overrides: tuple[Wire, ...] = ()
    pod_spec_overrides: tuple[Wire, ...] = ()
    """Trainer 2.1 and 2.0 had these in place of `runtimePatches`. They only get a warning."""


class TrainJobStatus(Wire, frozen=True):
    """The `status` of a TrainJob."""

    conditions: tuple[Flag, ...] = ()
    jobs_status: tuple[Tally, ...] = ()


class TrainJob(Object, frozen=True, kw_only=True):
    """Kubeflow's TrainJob."""

    spec: TrainJobSpec
    status: TrainJobStatus = TrainJobStatus()
    job_set: JobSet | None = None
    """The JobSet that its operator will create.

    This is not an API field: the adapter derives it.
    """


class HeadGroup(Wire, frozen=True):
    """The `headGroupSpec` of a RayCluster."""

    template: PodTemplate


class WorkerGroup(Wire, frozen=True):
    """An entry of a RayCluster's `workerGroupSpecs`."""

    group_name: str
    template: PodTemplate
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class AutoscalerOptions(Wire, frozen=True):
    """The `autoscalerOptions` of a RayCluster."""

    resources: Requirements | None = None


class RayClusterSpec(Wire, frozen=True):
    """The `spec` of a RayCluster."""

    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions | None = None
    suspend: bool | None = None
    """KubeRay resumes a suspended cluster only if this is false, and not if it is absent."""


class RayCluster(Object, frozen=True, kw_only=True):
    """KubeRay's RayCluster."""

    spec: RayClusterSpec


class RayJobSpec(Wire, frozen=True):
    """The `spec` of a RayJob."""

    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = field(default_factory=dict)
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    shutdown_after_job_finishes: bool = False
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None


class RayJobStatus(Wire, frozen=True):
    """The `status` of a RayJob."""

    job_deployment_status: str = ""
    job_status: str = ""
    start_time: Time | None = None


class RayJob(Object, frozen=True, kw_only=True):
    """KubeRay's RayJob."""

    spec: RayJobSpec
    status: RayJobStatus = RayJobStatus()


class RayServiceSpec(Wire, frozen=True):
    """The `spec` of a RayService."""

    ray_cluster_config: RayClusterSpec
    suspend: bool = False


class RayServiceCluster(Wire, frozen=True):
    """The part of a RayService's status that is about one of its clusters."""

    ray_cluster_name: str = ""


class RayServiceStatus(Wire, frozen=True):
    """The `status` of a RayService."""

    active_service_status: RayServiceCluster = RayServiceCluster()
    pending_service_status: RayServiceCluster = RayServiceCluster()
    conditions: tuple[Flag, ...] = ()


class RayService(Object, frozen=True, kw_only=True):
    """KubeRay's RayService."""

    spec: RayServiceSpec
    status: RayServiceStatus = RayServiceStatus()


class CronJobSpec(Wire, frozen=True):
    """The `spec` of a CronJob."""

    job_template: JobTemplate
    suspend: bool = False


class CronJob(Object, frozen=True, kw_only=True):
    """A Kubernetes CronJob."""

    spec: CronJobSpec


class DeploymentSpec(Wire, frozen=True):
    """The `spec` of a Deployment or ReplicaSet."""

    template: PodTemplate
    replicas: Count = 1


class Deployment(Object, frozen=True, kw_only=True):
    """A Kubernetes Deployment."""

    spec: DeploymentSpec


class ReplicaSet(Deployment, frozen=True, kw_only=True):
    """A Kubernetes ReplicaSet."""


class Ordinals(Wire, frozen=True):
    """The `ordinals` of a StatefulSet."""

    start: Count = 0


class StatefulSetSpec(DeploymentSpec, frozen=True):
    """The `spec` of a StatefulSet."""

    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    ordinals: Ordinals = Ordinals()


class StatefulSet(Object, frozen=True, kw_only=True):
    """A Kubernetes StatefulSet."""

    spec: StatefulSetSpec


class LeaderWorkerTemplate(Wire, frozen=True):
    """The template of one group of a LeaderWorkerSet."""

    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: Count = 1
    restart_policy: str = "RecreateGroupOnPodRestart"


class LeaderWorkerSetSpec(Wire, frozen=True):
    """The `spec` of a LeaderWorkerSet."""

    leader_worker_template: LeaderWorkerTemplate
    replicas: Count = 1
    startup_policy: str = "LeaderCreated"


class LeaderWorkerSet(Object, frozen=True, kw_only=True):
    """A LeaderWorkerSet: replicated groups, each of a leader pod and its workers."""

    spec: LeaderWorkerSetSpec


class PodGroupSpec(Wire, frozen=True):
    """The `spec` of a Coscheduling PodGroup."""

    min_member: Count = 1
    schedule_timeout_seconds: Seconds | None = None


class PodGroupStatus(Wire, frozen=True):
    """The `status` of a Coscheduling PodGroup."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    occupied_by: str = ""
    schedule_start_time: Time | None = None


class PodGroup(Object, frozen=True):
    """The PodGroup of the Coscheduling plugin, from scheduler-plugins."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class GangPolicy(Wire, frozen=True):
    """The `schedulingPolicy.gang` of a native PodGroup."""

    min_count: Count


class SchedulingPolicy(Wire, frozen=True):
    """The `schedulingPolicy` of a native PodGroup."""

    gang: GangPolicy | None = None


class TopologyKey(Wire, frozen=True):
    """A node label whose value all pods of a native PodGroup must share."""

    key: str


class SchedulingConstraints(Wire, frozen=True):
    """The `schedulingConstraints` of a native PodGroup."""

    topology: tuple[TopologyKey, ...] = ()


class NativePodGroupSpec(Wire, frozen=True):
    """The `spec` of a native PodGroup."""

    scheduling_policy: SchedulingPolicy
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    priority_class_name: str = ""


class NativePodGroup(Object, frozen=True, kw_only=True):
    """The PodGroup that is built into Kubernetes."""

    spec: NativePodGroupSpec


class PodGang(Object, frozen=True, kw_only=True):
    """A gang of pods that scheduling gates hold back, since they have no job to suspend.

    No API serves it. It is derived from the pods and their group owner, so that the rest of
    closeknit can treat it as one more job kind.
    """

    kind: str
    origin: Object
    """The metadata of the real object that users know it by."""
    pod_sets: tuple[PodSet, ...]
    slots: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    """Each member's pod set and index, by the pod's name."""
    succeeded: dict[str, int] = field(default_factory=dict)
    at_first: dict[str, int] = field(default_factory=dict)
    one_by_one: bool = False
    bare: bool = False
    """Whether it has a pod with no owner, which nothing would recreate."""
    serving: bool = False
    """Whether its pods serve without each other, and are replaced however they end."""
    repair: Repair = Repair.NONE
    released: bool = False
    """Whether any member that is alive has lost its gate."""
    gated: bool = False
    lacks: str | None = None
    """What must exist before it can be placed, as a sentence."""
    problem: str | None = None
    outcome: Literal["Succeeded", "Failed"] | None = None
    schedule_timeout: int | None = None
    """The PodGroup's own timeout from admission to release, in seconds."""
    followers: dict[str, int] = field(default_factory=dict)
    """For each pod set, how many more such pods wait beyond the group's size."""
    follows: str | None = None
    """For a pod beyond its group's size, the UID of the gang that it waits for."""
    part_of: str | None = None
    """For one of a StatefulSet's several gangs, a UID that they all share."""
    ordinals: range | frozenset[int] | None = None
    """The indexes that it has ranks for, if it is a StatefulSet's first gang."""
    tiers: dict[str, TierRequest] = field(default_factory=dict)
    """For a gang of Volcano's, what each pod set asks of the network."""
    template_fields: dict[str, str] = field(default_factory=dict)
    """Where each pod set's template is in a Volcano Job, for messages."""
    restarts: bool = False
    """Whether a pod that has ended may be made again, so that its rank is kept."""
    held: tuple[PodSet, ...] = ()
    """The pod sets as they were at release. Their ranks are kept for replacement pods."""
