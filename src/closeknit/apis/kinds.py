"""The table of API kinds, which drives file reading, live reads, watches, RBAC and the CRDs."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Generic, TypeVar

from closeknit.apis import core, jobs, kueue
from closeknit.apis import storage_and_devices as extras
from closeknit.apis.appwrapper import AppWrapper
from closeknit.apis.booking import Booking
from closeknit.apis.job_kinds import JobKind, JobKindSpec, kubeflow_kind, struct_for
from closeknit.apis.meta import Object, OwnerReference
from closeknit.apis.policy import SchedulerPolicy, TopologyPolicy
from closeknit.apis.spark import SparkApplication
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.apis.workload import Workload

T_co = TypeVar("T_co", bound=Object, covariant=True)

KUEUE_GROUP = "kueue.x-k8s.io"
OUR_GROUP = "closeknit.dev"


@dataclass(frozen=True)
class Kind(Generic[T_co]):
    """An API kind: its wire struct, group, versions and REST paths."""

    struct: type[T_co]
    group: str
    plural: str
    versions: tuple[str, ...] = ("v1",)
    """The first is the one that closeknit serves and writes; the others can be read."""
    namespaced: bool = False
    called: str = ""
    """Its name in the API, where that is not its struct's."""
    optional: bool = False
    """Whether a cluster may lack it, as it does until the kind's operator is installed."""
    description: JobKindSpec | None = field(default=None, compare=False, repr=False)
    """For a job kind that is described as data, and so has no adapter of its own."""

    @property
    def name(self) -> str:
        return self.called or self.struct.__name__

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.versions[0]}".lstrip("/")

    @property
    def custom(self) -> bool:
        """Whether it needs a CRD."""
        return self.group in (KUEUE_GROUP, OUR_GROUP)

    def is_named_by(self, owner: OwnerReference) -> bool:
        """Whether an owner reference is to this kind.

        Files written by hand may leave out the version.
        """
        group = owner.api_version.rpartition("/")[0]
        return owner.kind == self.name and (group == self.group or not owner.api_version)

    def path(self, namespace: str = "", name: str = "") -> str:
        """The REST path of one object, of a namespace's objects, or of all objects."""
        root = "apis" if self.group else "api"
        parts = (root, self.api_version, namespace and f"namespaces/{namespace}", self.plural, name)
        return "/" + "/".join(filter(None, parts))

    def older_paths(self) -> list[str]:
        """The REST path of all its objects, in each older version that can be read."""
        return [replace(self, versions=(version,)).path() for version in self.versions[1:]]


def _operator_kind(
    struct: type[T_co], api_version: str, plural: str, called: str = ""
) -> Kind[T_co]:
    group, version = api_version.split("/")
    return Kind(struct, group, plural, (version,), not plural.startswith("cluster"), called, True)


_BY_STRUCT: dict[type[Object], Kind[Any]] = {}


@cache
def described(spec: JobKindSpec) -> Kind[Object]:
    """The kind that a description stands for."""
    kind = replace(_operator_kind(struct_for(spec), spec.api_version, spec.plural), namespaced=True)
    return _BY_STRUCT.setdefault(kind.struct, replace(kind, description=spec))


_BETA = ("v1beta2", "v1beta1")
_ALPHA_TOO = (*_BETA, "v1alpha1")

NODE = Kind(core.Node, "", "nodes")
POD = Kind(core.Pod, "", "pods", namespaced=True)
NAMESPACE = Kind(core.Namespace, "", "namespaces")
LIMIT_RANGE = Kind(core.LimitRange, "", "limitranges", namespaced=True)
PRIORITY_CLASS = Kind(core.PriorityClass, "scheduling.k8s.io", "priorityclasses")
RUNTIME_CLASS = Kind(core.RuntimeClass, "node.k8s.io", "runtimeclasses")
BUDGET = Kind(core.PodDisruptionBudget, "policy", "poddisruptionbudgets", namespaced=True)
JOB = Kind(core.Job, "batch", "jobs", namespaced=True)
TOPOLOGY = Kind(kueue.Topology, KUEUE_GROUP, "topologies", _ALPHA_TOO)
FLAVOR = Kind(kueue.ResourceFlavor, KUEUE_GROUP, "resourceflavors", _BETA)
COHORT = Kind(kueue.Cohort, KUEUE_GROUP, "cohorts", _ALPHA_TOO)
CLUSTER_QUEUE = Kind(kueue.ClusterQueue, KUEUE_GROUP, "clusterqueues", _BETA)
LOCAL_QUEUE = Kind(kueue.LocalQueue, KUEUE_GROUP, "localqueues", _BETA, namespaced=True)
WORKLOAD_CLASS = Kind(kueue.WorkloadPriorityClass, KUEUE_GROUP, "workloadpriorityclasses", _BETA)
PREEMPTION_CONFIG = Kind(
    kueue.PreemptionConfig, KUEUE_GROUP, "preemptionconfigs", ("v1alpha1",), optional=True
)
ADMISSION_CHECK = Kind(kueue.AdmissionCheck, KUEUE_GROUP, "admissionchecks", _BETA, optional=True)
PROVISIONING_CONFIG = Kind(
    kueue.ProvisioningRequestConfig, KUEUE_GROUP, "provisioningrequestconfigs", _BETA, optional=True
)
WORKLOAD = Kind(Workload, KUEUE_GROUP, "workloads", _BETA, namespaced=True)
POLICY = Kind(SchedulerPolicy, OUR_GROUP, "schedulerpolicies", ("v1alpha1",), optional=True)
TOPOLOGY_POLICY = Kind(TopologyPolicy, OUR_GROUP, "topologypolicies", ("v1alpha1",), optional=True)
BOOKING = Kind(Booking, OUR_GROUP, "bookings", ("v1alpha1",), optional=True)

_DRA, _DRA_VERSIONS = "resource.k8s.io", ("v1", *_BETA)
ZONES = Kind(
    extras.NodeResourceTopology,
    "topology.node.k8s.io",
    "noderesourcetopologies",
    ("v1alpha2", "v1alpha1"),
)
SLICE = Kind(extras.ResourceSlice, _DRA, "resourceslices", _DRA_VERSIONS)
CLAIM = Kind(extras.ResourceClaim, _DRA, "resourceclaims", _DRA_VERSIONS, True)
SURROUNDINGS: tuple[Kind[Object], ...] = (
    Kind(extras.PersistentVolume, "", "persistentvolumes"),
    Kind(extras.PersistentVolumeClaim, "", "persistentvolumeclaims", namespaced=True),
    Kind(extras.DeviceClass, _DRA, "deviceclasses", _DRA_VERSIONS),
    Kind(extras.ResourceClaimTemplate, _DRA, "resourceclaimtemplates", _DRA_VERSIONS, True),
    Kind(extras.ComputeDomain, "resource.nvidia.com", "computedomains", ("v1beta1",), True),
    CLAIM,
    SLICE,
    ZONES,
)
"""The storage, device and NUMA kinds that limit where a pod runs. A cluster need not serve them."""

DEPLOYMENT = Kind(jobs.Deployment, "apps", "deployments", namespaced=True)
REPLICA_SET = Kind(jobs.ReplicaSet, "apps", "replicasets", namespaced=True)
STATEFUL_SET = Kind(jobs.StatefulSet, "apps", "statefulsets", namespaced=True)
JOB_SET = _operator_kind(jobs.JobSet, "jobset.x-k8s.io/v1alpha2", "jobsets")
LEADER_WORKER_SET = _operator_kind(
    jobs.LeaderWorkerSet, "leaderworkerset.x-k8s.io/v1", "leaderworkersets"
)
PYTORCH_JOB = _operator_kind(jobs.PyTorchJob, "kubeflow.org/v1", "pytorchjobs")
MPI_JOB = _operator_kind(jobs.MPIJob, "kubeflow.org/v2beta1", "mpijobs")
_TRAINER = "trainer.kubeflow.org/v1alpha1"
TRAIN_JOB = _operator_kind(jobs.TrainJob, _TRAINER, "trainjobs")
TRAINING_RUNTIME = _operator_kind(jobs.TrainingRuntime, _TRAINER, "trainingruntimes")
CLUSTER_RUNTIME = _operator_kind(jobs.ClusterTrainingRuntime, _TRAINER, "clustertrainingruntimes")
RAY_JOB = _operator_kind(jobs.RayJob, "ray.io/v1", "rayjobs")
RAY_CLUSTER = _operator_kind(jobs.RayCluster, "ray.io/v1", "rayclusters")
RAY_SERVICE = _operator_kind(jobs.RayService, "ray.io/v1", "rayservices")
TF_JOB = described(kubeflow_kind("TFJob", "tf", "Chief Master PS Worker Evaluator"))
XGBOOST_JOB = described(kubeflow_kind("XGBoostJob", "xgb", "Master Worker"))
# The first rank to notice a loss exits with status 1, and ExitCode retries only from 128 on.
PADDLE_JOB = described(kubeflow_kind("PaddleJob", "paddle", "Master Worker", "Never", "ExitCode"))
JAX_JOB = described(kubeflow_kind("JAXJob", "jax", "Worker", "Never", "ExitCode", ""))
APP_WRAPPER = _operator_kind(AppWrapper, "workload.codeflare.dev/v1beta2", "appwrappers")
SPARK_APPLICATION = _operator_kind(
    SparkApplication, "sparkoperator.k8s.io/v1beta2", "sparkapplications"
)
CRON_JOB = Kind(jobs.CronJob, "batch", "cronjobs", namespaced=True)
JOB_KIND = Kind(JobKind, OUR_GROUP, "", ("v1alpha1",))
POD_GROUP = _operator_kind(jobs.PodGroup, "scheduling.x-k8s.io/v1alpha1", "podgroups")
NATIVE_POD_GROUP = _operator_kind(
    jobs.NativePodGroup, "scheduling.k8s.io/v1alpha2", "podgroups", "PodGroup"
)
VOLCANO_JOB = _operator_kind(VolcanoJob, "batch.volcano.sh/v1alpha1", "jobs", "Job")
VOLCANO_POD_GROUP = _operator_kind(
    VolcanoPodGroup, "scheduling.volcano.sh/v1beta1", "podgroups", "PodGroup"
)
POD_GANG = Kind(jobs.PodGang, OUR_GROUP, "", namespaced=True)
"""The kind of `PodGang`, which no API serves."""

CONFIGURATION: tuple[Kind[Object], ...] = (
    POLICY,
    NAMESPACE,
    LIMIT_RANGE,
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    TRAINING_RUNTIME,
    CLUSTER_RUNTIME,
    WORKLOAD_CLASS,
    TOPOLOGY,
    FLAVOR,
    PREEMPTION_CONFIG,
    PROVISIONING_CONFIG,
    ADMISSION_CHECK,
    COHORT,
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    TOPOLOGY_POLICY,
    BOOKING,
    BUDGET,
    *SURROUNDINGS,
    NODE,
)
"""The kinds that `EngineSync.put` takes."""
QUEUED_WHOLE: tuple[Kind[Object], ...] = (
    JOB,
    JOB_SET,
    PYTORCH_JOB,
    MPI_JOB,
    TRAIN_JOB,
    RAY_JOB,
    RAY_CLUSTER,
)
"""The job kinds whose pods are never queued singly, even if they have the queue label."""
JOBS: tuple[Kind[Object], ...] = (
    *QUEUED_WHOLE,
    RAY_SERVICE,
    TF_JOB,
    PADDLE_JOB,
    XGBOOST_JOB,
    JAX_JOB,
    APP_WRAPPER,
    SPARK_APPLICATION,
)
"""The built-in kinds that can be suspended. `job_kinds` adds the in-house ones."""
GROUP_OWNERS: tuple[Kind[Object], ...] = (
    STATEFUL_SET,
    LEADER_WORKER_SET,
    POD_GROUP,
    NATIVE_POD_GROUP,
    VOLCANO_JOB,
    VOLCANO_POD_GROUP,
)
"""The kinds that tie gated pods into a gang."""
POD_OWNERS: tuple[Kind[Object], ...] = (DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET)
"""The kinds that create pods and cannot be suspended, so their queue label goes on their pods."""
KINDS: tuple[Kind[Object], ...] = (*CONFIGURATION, *JOBS, *GROUP_OWNERS, WORKLOAD, POD)
"""The kinds read from a cluster, where Deployments and ReplicaSets are seen only as pods."""
READABLE: tuple[Kind[Object], ...] = (JOB_KIND, *KINDS, DEPLOYMENT, REPLICA_SET, CRON_JOB)

_BY_STRUCT |= {kind.struct: kind for kind in (*READABLE, POD_GANG)}
_BY_NAME = {(kind.group, kind.name): kind for kind in READABLE}
# As published guides spell it, though Kubernetes has no such kind.
_BY_NAME["scheduling.k8s.io", TOPOLOGY_POLICY.name] = TOPOLOGY_POLICY


_in_house: ContextVar[tuple[Kind[Object], ...]] = ContextVar("in_house", default=())


def use_in_house(specs: Iterable[JobKindSpec]) -> None:
    """Make these the in-house kinds, for this thread and for the tasks that it starts from now."""
    _in_house.set(tuple(map(described, specs)))


def in_house() -> tuple[Kind[Object], ...]:
    return _in_house.get()


def job_kinds() -> tuple[Kind[Object], ...]:
    """Every kind that can be suspended. The watches, webhooks, guards and rights follow from it."""
    return (*JOBS, *in_house())


def kind_of(obj: Object) -> Kind[Any]:
    return _BY_STRUCT[type(obj)]


def find_kind(api_version: str, name: str) -> Kind[Object] | None:
    """The kind of that name in the version's group."""
    wanted = api_version.rpartition("/")[0], name
    added = (kind for kind in in_house() if (kind.group, kind.name) == wanted)
    return _BY_NAME.get(wanted) or next(added, None)


def may_be_absent(kind: Kind[Object]) -> bool:
    return kind.optional or kind in SURROUNDINGS


def path_of(obj: Object) -> str:
    return kind_of(obj).path(obj.metadata.namespace, obj.metadata.name)


def kind_name(obj: Object) -> str:
    return obj.kind if isinstance(obj, jobs.PodGang) else kind_of(obj).name


def real(obj: Object) -> Object:
    """The API object that stands for `obj`: a `PodGang`'s origin, or else `obj` itself."""
    return obj.origin if isinstance(obj, jobs.PodGang) else obj


def describe(obj: Object) -> str:
    """The object's kind and key, such as `Job team/train`."""
    return f"{kind_name(obj)} {obj.metadata.key}"
