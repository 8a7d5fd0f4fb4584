"""The labels and annotations that closeknit reads or writes."""

KUEUE = "kueue.x-k8s.io/"
OURS = "closeknit.dev/"

QUEUE = f"{KUEUE}queue-name"
"""The job's LocalQueue. Without it, the job goes to the namespace's LocalQueue named `default`, if
there is one."""
PRIORITY_CLASS = f"{KUEUE}priority-class"
"""The job's WorkloadPriorityClass."""
MAX_EXEC_TIME = f"{KUEUE}max-exec-time-seconds"
"""A time limit, in seconds from the job's admission. If `spec.activeDeadlineSeconds` is shorter,
that counts. A job that will end in time may use nodes that are held for another."""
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
"""The names of controllers, separated by commas. The job waits until all have been removed."""
MIN_PARALLELISM = f"{KUEUE}job-min-parallelism"
"""The fewest pods with which a Job may start, if there is no room for all."""
EQUAL_COMPLETIONS = f"{KUEUE}job-completions-equal-parallelism"
"""With `"true"`, an Indexed Job that starts with fewer pods also gets fewer `completions`."""
ELASTIC = f"{KUEUE}elastic-job"
"""With `"true"`, the job may change its size while it runs. Kueue also gives this name to a gate on
such a job's templates."""
SLICE_NAME = f"{KUEUE}workload-slice-name"
"""What Kueue adds to the templates of an elastic job as it admits it."""
PROVISIONING_PARAMETER = f"provreq.{KUEUE}"
"""The prefix of a job's annotations that become parameters of its ProvisioningRequests."""
RESERVED_AT = f"{OURS}reserved-at"
"""On a ProvisioningRequest: which of its Workload's reservations it was made for."""
KUEUE_LEASE = "c1f6bfd2.kueue.x-k8s.io"

REQUIRED = f"{KUEUE}podset-required-topology"
"""A level. All the pods go in one domain of that level, or the job waits."""
PREFERRED = f"{KUEUE}podset-preferred-topology"
"""A level. The pods go in one domain if there is room, and otherwise in as few as possible."""
UNCONSTRAINED = f"{KUEUE}podset-unconstrained-topology"
"""With `"true"`, the pods go anywhere, and fill gaps first. `"false"` has no effect on
placement."""
SLICE_LEVEL = f"{KUEUE}podset-slice-required-topology"
"""A level. Each slice of consecutive pods shares one domain of that level."""
SLICE_SIZE = f"{KUEUE}podset-slice-size"
"""The number of pods in a slice, such as `"16"`. If it does not divide the pods, the last slice is
short."""
SLICE_LAYERS = f"{KUEUE}podset-slice-required-topology-constraints"
"""Up to three layers of slices, widest first, as in `[{"topology": LEVEL, "size": 16}]`."""
GROUP = f"{KUEUE}podset-group-name"
"""A name. A leader and its workers that have the same name share a flavor and a domain."""

_ADMISSION_PLUGINS = "scheduler.alpha.kubernetes.io/"
NAMESPACE_SELECTORS = (f"{_ADMISSION_PLUGINS}node-selector", "openshift.io/node-selector")
NAMESPACE_TOLERATIONS = (
    f"{_ADMISSION_PLUGINS}defaultTolerations",
    f"{_ADMISSION_PLUGINS}tolerationsWhitelist",
)

TOPOLOGY_POLICY = "scheduling.k8s.io/topology-policy"
"""The name of a TopologyPolicy. Such a job needs no queue."""
CHECKPOINT_INTERVAL = f"{OURS}checkpoint-interval"
"""How often the job saves its work, such as `30m` or `1h30m`. The cost of evicting the job is
estimated from it."""
LAST_CHECKPOINT = f"{OURS}last-checkpoint"
"""When the job last saved its work, such as `2026-01-31T15:00:00Z`. The job may update this as it
runs."""
DO_NOT_EVICT = f"{OURS}do-not-evict"
"""With `"true"`, defragmentation spares the job. **Preemption for quota does not.**"""
EVICTABLE = f"{OURS}evictable"
"""With `"true"`, the job may use held nodes, and is evicted when they are needed."""
QUEUED_ONLY = f"{OURS}queued-only"
"""A label of a Namespace. With `"true"`, pods that ask for GPUs there must come through a queue."""
SANDBOX_RUN_SECONDS = f"{OURS}sandbox-run-seconds"
"""An annotation of a pod on the sandbox. The pod succeeds after this many seconds."""

STATE = f"{OURS}state"
INJECTED = f"{OURS}injected"
APART_FROM = f"{OURS}apart-from"
"""On a job that is queued by itself: the UID of its parent, which is not queued."""
ARRIVAL = f"{OURS}arrival"
SUBMITTER = f"{OURS}submitted-by"
"""An annotation of a job, which names the user who submitted it. The webhook writes it, and it is
copied to the Workload."""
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
