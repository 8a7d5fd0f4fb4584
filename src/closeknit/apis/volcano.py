"""Volcano's Job and PodGroup, and the labels and annotations that go with them."""

from typing import Literal

from msgspec import field

from closeknit.apis.core import PodTemplate
from closeknit.apis.keys import OURS
from closeknit.apis.meta import Count, LabelSelector, Name, Object, Wire

SCHEDULER = "volcano"
"""The `schedulerName` of the pods that Volcano's scheduler binds."""
GROUP_NAME = "scheduling.k8s.io/group-name"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
JOB_NAME = "volcano.sh/job-name"
TASK = "volcano.sh/task-spec"
TASK_INDEX = "volcano.sh/task-index"

OPT_IN = f"{OURS}volcano"
"""With the value "true" on a Namespace, closeknit takes the new work there that names Volcano."""
TAKEN_JOB = f"{OURS}volcano-job"
"""The webhook's label on the templates of a Job that closeknit has taken, and so on its pods."""
TAKEN_POD = f"{OURS}volcano-pod-group"
"""The webhook's annotation on any other pod that it has taken: its PodGroup's name, or "".

Volcano's own annotation would not do, since its controller adds that to pods that already run.
"""
RANK = f"{OURS}volcano-rank"
"""On a released pod of a sub-group: its index in its pod set."""
TIERS = f"{OURS}tiers"
"""An annotation of a Topology: a JSON list of `Tier`."""
ANNOTATIONS = (GROUP_NAME, QUEUE_NAME, TASK, TAKEN_POD, RANK, TIERS)
"""The annotations that scheduling reads, and that a snapshot therefore keeps."""


class Tier(Wire, frozen=True, forbid_unknown_fields=True):
    """The level of a Topology that stands for one tier of HyperNodes."""

    tier: Count
    level: Name
    name: str = ""


class NetworkTopology(Wire, frozen=True):
    """The `networkTopology` of a Job, a PodGroup, a partition or a sub-group."""

    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Count | None = None
    highest_tier_name: str = ""

    @property
    def binds(self) -> bool:
        """Whether it is a constraint. A hard one that names no tier allows every tier."""
        named = self.highest_tier_allowed is not None or bool(self.highest_tier_name)
        return self.mode == "hard" and named


class TierRequest(Wire, frozen=True):
    """What one pod set asks for in tiers. It becomes levels once the Topologies are known."""

    whole: NetworkTopology | None = None
    slices: NetworkTopology | None = None
    slice_size: int = 1
    joins: str = ""
    """The UID of another gang of the same Job or PodGroup, whose domain it must share."""


class PartitionPolicy(Wire, frozen=True, kw_only=True):
    """The `partitionPolicy` of a task."""

    total_partitions: Count
    partition_size: Count
    min_partitions: Count = 0
    network_topology: NetworkTopology | None = None


class LifecyclePolicy(Wire, frozen=True):
    """An entry of `policies`: what Volcano's controller does on an event."""

    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()


class DependsOn(Wire, frozen=True):
    """The `dependsOn` of a task."""

    name: tuple[str, ...] = ()


class Task(Wire, frozen=True):
    """An entry of a Job's `tasks`."""

    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    template: PodTemplate = PodTemplate()
    policies: tuple[LifecyclePolicy, ...] = ()
    topology_policy: str = ""
    depends_on: DependsOn = DependsOn()
    partition_policy: PartitionPolicy | None = None


class JobVolume(Wire, frozen=True):
    """An entry of a Job's `volumes`, which its controller mounts in every pod."""

    volume_claim_name: str = ""


class JobSpec(Wire, frozen=True):
    """The `spec` of a Volcano Job."""

    scheduler_name: str = ""
    min_available: Count = 0
    tasks: tuple[Task, ...] = ()
    volumes: tuple[JobVolume, ...] = ()
    policies: tuple[LifecyclePolicy, ...] = ()
    queue: str = ""
    priority_class_name: str = ""
    running_estimate: str = ""
    network_topology: NetworkTopology | None = None


class Phase(Wire, frozen=True):
    """A Job's `status.state`, or a PodGroup's `status`."""

    phase: str = ""


class JobStatus(Wire, frozen=True):
    """The `status` of a Volcano Job."""

    state: Phase = Phase()


class VolcanoJob(Object, frozen=True):
    """Volcano's Job. It cannot be suspended, and its templates cannot be changed."""

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class SubGroupPolicy(Wire, frozen=True):
    """An entry of a PodGroup's `subGroupPolicy`."""

    name: str = ""
    sub_group_size: Count = 1
    min_sub_groups: Count = 0
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Wire, frozen=True):
    """The `spec` of a Volcano PodGroup."""

    min_member: Count = 0
    min_task_member: dict[str, Count] = field(default_factory=dict)
    min_resources: Wire | None = None
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class VolcanoPodGroup(Object, frozen=True):
    """Volcano's PodGroup."""

    spec: PodGroupSpec = PodGroupSpec()
    status: Phase = Phase()
