"""The kinds, other than the batch Job, through which people ask for a gang."""

from typing import Literal

from msgspec import field

from closeknit.apis.core import Job, JobSpec, Named, PodTemplate, Requirements
from closeknit.apis.meta import Count, Flag, Meta, Object, Seconds, Time, Wire
from closeknit.apis.workload import PodSet
from closeknit.model import Repair


class JobTemplate(Wire, frozen=True):
    spec: JobSpec
    metadata: Meta = Meta()


class ReplicatedJob(Wire, frozen=True):
    name: str
    template: JobTemplate
    replicas: Count = 1
    depends_on: tuple[Named, ...] = ()


class StartupPolicy(Wire, frozen=True):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class JobSetSpec(Wire, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool = False


class Tally(Wire, frozen=True):
    name: str = ""
    active: int = 0
    succeeded: int = 0


class JobSetStatus(Wire, frozen=True):
    conditions: tuple[Flag, ...] = ()
    replicated_jobs_status: tuple[Tally, ...] = ()


class JobSet(Object, frozen=True, kw_only=True):
    spec: JobSetSpec
    status: JobSetStatus = JobSetStatus()
    children: tuple[Job, ...] = ()
    """Not the API's: its adapter fills this in."""


class ReplicaSpec(Wire, frozen=True):
    template: PodTemplate
    replicas: Count | None = None
    restart_policy: str = ""


class RunPolicy(Wire, frozen=True):
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None


class KubeflowStatus(Wire, frozen=True):
    conditions: tuple[Flag, ...] = ()
    replica_statuses: dict[str, Tally] = field(default_factory=dict)
    start_time: Time | None = None


class PyTorchJobSpec(Wire, frozen=True):
    roles: dict[str, ReplicaSpec] = field(name="pytorchReplicaSpecs")
    run_policy: RunPolicy = RunPolicy()


class PyTorchJob(Object, frozen=True, kw_only=True):
    spec: PyTorchJobSpec
    status: KubeflowStatus = KubeflowStatus()


class MPIJobSpec(Wire, frozen=True):
    roles: dict[str, ReplicaSpec] = field(name="mpiReplicaSpecs")
    run_policy: RunPolicy = RunPolicy()
    run_launcher_as_worker: bool = False
    launcher_creation_policy: str = "AtStartup"


class MPIJob(Object, frozen=True, kw_only=True):
    spec: MPIJobSpec
    status: KubeflowStatus = KubeflowStatus()


class MPIPolicy(Wire, frozen=True):
    run_launcher_as_node: bool = False


class MLPolicy(Wire, frozen=True):
    num_nodes: Count = 1
    mpi: MPIPolicy | None = None


class JobSetTemplate(Wire, frozen=True):
    spec: JobSetSpec = JobSetSpec()


class RuntimeSpec(Wire, frozen=True):
    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MLPolicy | None = None


class TrainingRuntime(Object, frozen=True):
    spec: RuntimeSpec = RuntimeSpec()


class ClusterTrainingRuntime(TrainingRuntime, frozen=True):
    pass


class JobPatchSpec(Wire, frozen=True):
    template: PodTemplate = PodTemplate()


class JobPatch(Wire, frozen=True):
    spec: JobPatchSpec = JobPatchSpec()


class ReplicatedJobPatch(Wire, frozen=True):
    name: str
    template: JobPatch = JobPatch()


class JobSetPatchSpec(Wire, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Wire, frozen=True):
    spec: JobSetPatchSpec = JobSetPatchSpec()


class RuntimeSpecPatch(Wire, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Wire, frozen=True):
    manager: str
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class RuntimeRef(Wire, frozen=True):
    name: str
    kind: str = "ClusterTrainingRuntime"


class Trainer(Wire, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Requirements = Requirements()


class TrainJobSpec(Wire, frozen=True):
    runtime_ref: RuntimeRef
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None


class TrainJobStatus(Wire, frozen=True):
    conditions: tuple[Flag, ...] = ()
    jobs_status: tuple[Tally, ...] = ()


class TrainJob(Object, frozen=True, kw_only=True):
    spec: TrainJobSpec
    status: TrainJobStatus = TrainJobStatus()
    job_set: JobSet | None = None
    """Not the API's: what its operator will make of it, which its adapter works out."""


class HeadGroup(Wire, frozen=True):
    template: PodTemplate


class WorkerGroup(Wire, frozen=True):
    group_name: str
    template: PodTemplate
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class RayClusterSpec(Wire, frozen=True):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    suspend: bool = False


class RayCluster(Object, frozen=True, kw_only=True):
    spec: RayClusterSpec


class RayJobSpec(Wire, frozen=True):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = field(default_factory=dict)
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    shutdown_after_job_finishes: bool = False
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None


class RayJobStatus(Wire, frozen=True):
    job_deployment_status: str = ""
    job_status: str = ""
    start_time: Time | None = None


class RayJob(Object, frozen=True, kw_only=True):
    spec: RayJobSpec
    status: RayJobStatus = RayJobStatus()


class DeploymentSpec(Wire, frozen=True):
    template: PodTemplate
    replicas: Count = 1


class Deployment(Object, frozen=True, kw_only=True):
    spec: DeploymentSpec


class ReplicaSet(Deployment, frozen=True, kw_only=True):
    pass


class Ordinals(Wire, frozen=True):
    start: Count = 0


class StatefulSetSpec(DeploymentSpec, frozen=True):
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    ordinals: Ordinals = Ordinals()


class StatefulSet(Object, frozen=True, kw_only=True):
    spec: StatefulSetSpec


class LeaderWorkerTemplate(Wire, frozen=True):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: Count = 1
    restart_policy: str = "RecreateGroupOnPodRestart"


class LeaderWorkerSetSpec(Wire, frozen=True):
    leader_worker_template: LeaderWorkerTemplate
    replicas: Count = 1
    startup_policy: str = "LeaderCreated"


class LeaderWorkerSet(Object, frozen=True, kw_only=True):
    spec: LeaderWorkerSetSpec


class PodGroupSpec(Wire, frozen=True):
    min_member: Count = 1
    schedule_timeout_seconds: Seconds | None = None


class PodGroupStatus(Wire, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    occupied_by: str = ""
    schedule_start_time: Time | None = None


class PodGroup(Object, frozen=True):
    """Coscheduling's."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class GangPolicy(Wire, frozen=True):
    min_count: Count


class SchedulingPolicy(Wire, frozen=True):
    gang: GangPolicy | None = None


class TopologyKey(Wire, frozen=True):
    key: str


class SchedulingConstraints(Wire, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class NativePodGroupSpec(Wire, frozen=True):
    scheduling_policy: SchedulingPolicy
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    priority_class_name: str = ""


class NativePodGroup(Object, frozen=True, kw_only=True):
    """Kubernetes' own PodGroup."""

    spec: NativePodGroupSpec


class PodGang(Object, frozen=True, kw_only=True):
    """Pods that are queued by their gates, as nothing above them can be suspended.

    No API serves it: it is worked out from the pods, and from the object that groups them.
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
    """Whether it has a pod that nothing would make again."""
    repair: Repair = Repair.NONE
    released: bool = False
    """Whether any member that is alive has lost its gate."""
    gated: bool = False
    lacks: str | None = None
    problem: str | None = None
    outcome: Literal["Succeeded", "Failed"] | None = None
    patience: int | None = None
    """Its own limit on the time from admission to release."""
    followers: dict[str, int] = field(default_factory=dict)
    """By pod set, the like pods that are beyond its group's size."""
    follows: str | None = None
    """For such a pod, the UID of the gang that it waits for."""
    held: tuple[PodSet, ...] = ()
    """The shape in which it was released, whose ranks are kept for replacement pods."""
