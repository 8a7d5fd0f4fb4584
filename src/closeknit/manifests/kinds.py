"""The one table of kinds, which drives file reading, live reads, watches, RBAC and the CRDs."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from closeknit.manifests import wire_core as core
from closeknit.manifests import wire_kueue as kueue
from closeknit.manifests.wire import Object
from closeknit.manifests.wire_policy import SchedulerPolicy
from closeknit.manifests.wire_workload import Workload

T_co = TypeVar("T_co", bound=Object, covariant=True)

KUEUE_GROUP = "kueue.x-k8s.io"
OUR_GROUP = "closeknit.dev"


@dataclass(frozen=True)
class Kind(Generic[T_co]):
    struct: type[T_co]
    group: str
    plural: str
    versions: tuple[str, ...] = ("v1",)
    """The first is the one that closeknit serves and writes; the others can be read."""
    namespaced: bool = False

    @property
    def name(self) -> str:
        return self.struct.__name__

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.versions[0]}".lstrip("/")

    @property
    def custom(self) -> bool:
        """Whether it needs a CRD."""
        return self.group in (KUEUE_GROUP, OUR_GROUP)

    def path(self, namespace: str = "", name: str = "") -> str:
        """Its place in the API: of one object, of a namespace's, or of all."""
        root = "apis" if self.group else "api"
        parts = (root, self.api_version, namespace and f"namespaces/{namespace}", self.plural, name)
        return "/" + "/".join(filter(None, parts))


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
PREEMPTION_CONFIG = Kind(kueue.PreemptionConfig, KUEUE_GROUP, "preemptionconfigs", ("v1alpha1",))
WORKLOAD = Kind(Workload, KUEUE_GROUP, "workloads", _BETA, namespaced=True)
POLICY = Kind(SchedulerPolicy, OUR_GROUP, "schedulerpolicies", ("v1alpha1",))

CONFIGURATION: tuple[Kind[Object], ...] = (
    POLICY,
    NAMESPACE,
    LIMIT_RANGE,
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    WORKLOAD_CLASS,
    TOPOLOGY,
    FLAVOR,
    PREEMPTION_CONFIG,
    COHORT,
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    BUDGET,
    NODE,
)
"""What `Feed.put` takes."""
KINDS: tuple[Kind[Object], ...] = (*CONFIGURATION, JOB, WORKLOAD, POD)

_BY_STRUCT = {kind.struct: kind for kind in KINDS}
_BY_NAME = {(kind.group, kind.name): kind for kind in KINDS}


def kind_of(obj: Object) -> Kind[Any]:
    return _BY_STRUCT[type(obj)]


def find_kind(api_version: str, name: str) -> Kind[Object] | None:
    """The kind of that name in the version's group."""
    return _BY_NAME.get((api_version.rpartition("/")[0], name))


def describe(obj: Object) -> str:
    """`Job team/train`."""
    return f"{type(obj).__name__} {obj.metadata.key}"
