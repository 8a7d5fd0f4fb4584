"""The labels and annotations that closeknit reads or writes."""

KUEUE = "kueue.x-k8s.io/"
OURS = "closeknit.dev/"

QUEUE = f"{KUEUE}queue-name"
PRIORITY_CLASS = f"{KUEUE}priority-class"
MAX_EXEC_TIME = f"{KUEUE}max-exec-time-seconds"
PREBUILT = f"{KUEUE}prebuilt-workload-name"
JOB_UID = f"{KUEUE}job-uid"
POD_SET = f"{KUEUE}podset"
WORKLOAD = f"{KUEUE}workload"
POD_GROUP = f"{KUEUE}pod-group-name"
GROUP_SIZE = f"{KUEUE}pod-group-total-count"
FAST_ADMISSION = f"{KUEUE}pod-group-fast-admission"
SERVING = f"{KUEUE}pod-group-serving"
RETRIABLE = f"{KUEUE}retriable-in-group"
POD_INDEX = f"{KUEUE}pod-group-pod-index"
POD_INDEX_LABEL = f"{KUEUE}pod-group-pod-index-label"
ROLE = f"{KUEUE}role-hash"
COSCHEDULING = "scheduling.x-k8s.io/pod-group"
TOPOLOGY_GATE = f"{KUEUE}topology"
ADMISSION_GATE = f"{KUEUE}admission"
MANAGED = f"{KUEUE}managed"
"""Kueue's label, and its finalizer, on the pods that it queues one by one."""
GATED_FOR = f"{KUEUE}pod-suspending-parent"
"""What Kueue puts on a StatefulSet's template, in place of the queue label."""
GATED_BY = f"{KUEUE}admission-gated-by"
MIN_PARALLELISM = f"{KUEUE}job-min-parallelism"
EQUAL_COMPLETIONS = f"{KUEUE}job-completions-equal-parallelism"
ELASTIC = f"{KUEUE}elastic-job"
"""An annotation of a job, and the gate that Kueue puts on such a job's templates."""
SLICE_NAME = f"{KUEUE}workload-slice-name"
"""What Kueue adds to the templates of an elastic job as it admits it."""
PROVISIONING_PARAMETER = f"provreq.{KUEUE}"
"""The prefix of a job's annotations that become parameters of its ProvisioningRequests."""
RESERVED_AT = f"{OURS}reserved-at"
"""On a ProvisioningRequest: which of its Workload's reservations it was made for."""
KUEUE_LEASE = "c1f6bfd2.kueue.x-k8s.io"

REQUIRED = f"{KUEUE}podset-required-topology"
PREFERRED = f"{KUEUE}podset-preferred-topology"
UNCONSTRAINED = f"{KUEUE}podset-unconstrained-topology"
SLICE_LEVEL = f"{KUEUE}podset-slice-required-topology"
SLICE_SIZE = f"{KUEUE}podset-slice-size"
SLICE_LAYERS = f"{KUEUE}podset-slice-required-topology-constraints"
GROUP = f"{KUEUE}podset-group-name"

_ADMISSION_PLUGINS = "scheduler.alpha.kubernetes.io/"
NAMESPACE_SELECTORS = (f"{_ADMISSION_PLUGINS}node-selector", "openshift.io/node-selector")
NAMESPACE_TOLERATIONS = (
    f"{_ADMISSION_PLUGINS}defaultTolerations",
    f"{_ADMISSION_PLUGINS}tolerationsWhitelist",
)

TOPOLOGY_POLICY = "scheduling.k8s.io/topology-policy"
CHECKPOINT_INTERVAL = f"{OURS}checkpoint-interval"
LAST_CHECKPOINT = f"{OURS}last-checkpoint"
DO_NOT_EVICT = f"{OURS}do-not-evict"
EVICTABLE = f"{OURS}evictable"
QUEUED_ONLY = f"{OURS}queued-only"
SANDBOX_RUN_SECONDS = f"{OURS}sandbox-run-seconds"

STATE = f"{OURS}state"
INJECTED = f"{OURS}injected"
APART_FROM = f"{OURS}apart-from"
"""On a job that is queued by itself: the UID of its parent, which is not queued."""
ARRIVAL = f"{OURS}arrival"
SUBMITTER = f"{OURS}submitted-by"
"""The user who submitted a job. The webhook writes it, and it is copied to the Workload."""
NODE = f"{OURS}node"
ADDED_SELECTOR = f"{OURS}added-selector"
"""The keys that were added to the node selector of a pod group's pod as it was released."""
GANG = f"{OURS}gang"
RELEASED_UNDER = f"{OURS}pod-group-uid"
PART_OF = f"{OURS}stateful-set"
"""The label by which a StatefulSet's gangs find each other in the engine. No real pod has it."""
AWAITS = f"{OURS}awaits"
"""Why a job cannot yet take its prebuilt Workload. No stored object has it."""
QUEUED, ADMITTED = "Queued", "Admitted"
"""The values of STATE."""

CLIQUE = "nvidia.com/gpu.clique"
NVLINK_GROUP_SIZE = f"{OURS}nvlink-group-size"
GPUS_PER_NUMA_ZONE = f"{OURS}gpus-per-numa-zone"
NVLINK_LABELS = (CLIQUE, NVLINK_GROUP_SIZE, GPUS_PER_NUMA_ZONE)
ADAPTERS = f"{OURS}adapters"
INTERFACES = f"{OURS}interfaces"
IMPORTED = f"{OURS}imported"

AGENT_STATE = f"{OURS}agent-state"
REPAIRED = f"{OURS}repaired"
FAULTY, SUSPECT, SLOW = "CloseknitFaulty", "CloseknitSuspect", "CloseknitSlow"
"""Node conditions. True means bad."""

PREEMPTION_CONFIG = f"{KUEUE}preemption-config-name"
QUEUEING_STRATEGY = f"{OURS}queueing-strategy"
PLACEMENT, QUOTA_ONLY = f"{OURS}placement", "quota-only"
"""An annotation of a ResourceFlavor, and its one value."""

JOB_LABELS = (QUEUE, PRIORITY_CLASS, MAX_EXEC_TIME)
JOB_ANNOTATIONS = (
    CHECKPOINT_INTERVAL,
    LAST_CHECKPOINT,
    DO_NOT_EVICT,
    EVICTABLE,
    TOPOLOGY_POLICY,
    GATED_BY,
    MIN_PARALLELISM,
    EQUAL_COMPLETIONS,
    ELASTIC,
)
TEMPLATE_ANNOTATIONS = (
    REQUIRED,
    PREFERRED,
    UNCONSTRAINED,
    SLICE_LEVEL,
    SLICE_SIZE,
    SLICE_LAYERS,
    GROUP,
)

DEFAULT = "default"
"""The name of the default namespace, LocalQueue, WorkloadPriorityClass and SchedulerPolicy."""
MAIN = "main"
"""The pod set of a job that has only one."""
HOME = "closeknit-system"
SYSTEM_NAMESPACES = ("kube-system", HOME, "closeknit-verification")
"""Nothing in these is ever queued."""


def meant_for_us(key: str) -> bool:
    """Whether a label or annotation is Kueue's or closeknit's, however badly it is spelt."""
    prefix, _, name = key.lower().rpartition("/")
    policy = "scheduling" in prefix and name.replace("-", "") == "topologypolicy"
    return "kueue" in prefix or "closeknit" in prefix or name.startswith("podset-") or policy
