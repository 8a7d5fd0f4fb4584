"""What the controller knows of one gang.

Once a record is loaded, its `status` is the truth and the Workload's is a copy on its way. So a
late watch event can never undo a decision, and everything a restart needs must be in `status`.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec.structs import replace

from closeknit.apis.core import Pod
from closeknit.apis.meta import Condition, Object, is_condition_true
from closeknit.apis.scalars import to_time
from closeknit.apis.workload import CheckState, Workload, WorkloadSpec, WorkloadStatus
from closeknit.convert.state.unreadable_gangs import Unreadable
from closeknit.dashboard.source import HistoryEntry
from closeknit.jobs import adapter_for
from closeknit.model import Admission, Gang, PodSet, Refusal

CONDITIONS = (
    "QuotaReserved",
    "Admitted",
    "PodsReady",
    "Evicted",
    "Preempted",
    "Requeued",
    "Finished",
)
_MAX_MESSAGE = 32_768


class Phase(Enum):
    """Where a gang is in its life cycle. `lifecycle.transitions` alone changes it."""

    PENDING = auto()
    """It holds nothing. It is in line, or is kept out of it while it stops or backs off."""
    QUOTA_RESERVED = auto()
    """It holds quota, but not every rank has a node. closeknit leaves its pods alone.

    Either it waits, suspended, for its admission checks and then for room, or it was found running.
    """
    ADMITTED = auto()
    """It holds quota and nodes, and its job is still suspended."""
    RESUMED = auto()
    """Its job is making pods, which wait behind the scheduling gate for each other."""
    RELEASED = auto()
    """Its pods have been let go to their nodes, and any replacement follows singly."""
    FINISHED = auto()
    """Its job has succeeded or failed. The Workload stays, as a record."""
    DELETED = auto()
    """Its job is deleted or has opted out, so only the Workload is left to remove."""


class Notice(NamedTuple):
    """An Event that waits for the status which it announces."""

    reason: str
    message: str
    warning: bool


@dataclass(eq=False, slots=True)
class GangRecord:
    """One gang: its API objects, its phase, and the status that its Workload should have."""

    key: str
    """The Workload's `namespace/name`."""
    desired_workload: Workload
    """The Workload's metadata and spec as they should be."""
    gang: Gang
    phase: Phase = Phase.PENDING
    job: Object | None = None
    """None for a Workload that stands alone, whose pods are not closeknit's to handle."""
    pods: dict[str, Pod] = field(default_factory=dict)
    """The job's pods that have not ended, by key."""
    workload: Workload | None = None
    """As the API server has it."""
    status: WorkloadStatus = field(default_factory=WorkloadStatus)
    manifest: bytes = b""
    """The job's whole JSON, kept only until its Workload has been made."""
    inherited: dict[str, str | None] = field(default_factory=dict)
    """The annotations that `job` has here but not yet in the API, since Kueue last handled it."""
    class_value: int | None = None
    """Its priority class's last known value. An edit to the Workload stands until that changes."""
    source: object = None
    """What `desired_workload` and `gang` were made from."""

    admission: Admission | None = None
    decided: tuple[PodSet, ...] = ()
    """The shape that was admitted."""
    last_synced: tuple[Gang, Admission | None] | None = None
    """What the engine was last given."""

    since: float | None = None
    """When the clock of its present deadline started. None while all its pods run."""
    most_pods: int = 0
    """The most pods that it has had since its clock last stopped. Each new high is progress."""
    progress: object = None
    """When this changes, the clock starts again."""

    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By pod set and node, how many pods have failed since one last succeeded there."""
    unschedulable: dict[str, float] = field(default_factory=dict)
    """Since when kube-scheduler has refused each of its pods."""
    evicted_pods: dict[str, Pod] = field(default_factory=dict)
    """By UID: its pods that went through the Eviction API since its last review."""
    closed: dict[str, str] = field(default_factory=dict)
    """Nodes that cannot take the pod that now waits for them, with why."""

    create_error: Refusal | None = None
    """Why it is out of line while the API server refuses its Workload."""
    resume_error: str = ""
    """Why the API server refused the last attempt to resume its job."""
    request_error: str = ""
    """Why its ProvisioningRequest could not be created."""
    status_write_unconfirmed: bool = False
    """A write of its status may or may not have landed."""
    checks_sent: tuple[CheckState, ...] = ()
    """The states of its admission checks in the last such write."""
    spec_sent: tuple[WorkloadSpec, int] | None = None
    """With the generation that it made, since the server may add defaults to what was sent."""
    explained_at: float = 0.0
    notices: list[Notice] = field(default_factory=list)
    history: tuple[HistoryEntry, ...] = ()

    @property
    def suspended(self) -> bool:
        return self.job is None or adapter_for(self.job).suspended(self.job)

    @property
    def is_reserved(self) -> bool:
        """Whether it has only quota, and waits for its admission checks or then for room."""
        return self.admission is not None and self.admission.reserved

    @property
    def is_admitted(self) -> bool:
        return self.admission is not None and not self.admission.reserved

    @property
    def is_unreadable(self) -> bool:
        return isinstance(self.gang.blocked, Unreadable)

    def note_stored(self, workload: Workload) -> None:
        """Take the API server's copy. Its spec is most of its size, and usually a duplicate."""
        spec = self.desired_workload.spec
        self.workload = replace(workload, spec=spec) if workload.spec == spec else workload

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == type_), None)

    def is_condition_true(self, type_: str) -> bool:
        return is_condition_true(self.status.conditions, type_)

    def set_condition(self, type_: str, true: bool, reason: str, message: str, now: float) -> None:
        conditions = with_condition(self.status.conditions, type_, true, reason, message, now)
        self.update(conditions=conditions)

    def update(self, **changes: Any) -> None:
        self.status = replace(self.status, **changes)

    def update_spec(self, **changes: Any) -> None:
        desired = self.desired_workload
        self.desired_workload = replace(desired, spec=replace(desired.spec, **changes))

    def update_own_status(self, **changes: Any) -> None:
        """Change fields of `status.closeknit`."""
        self.update(closeknit=replace(self.status.closeknit, **changes))

    def queue_event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.notices.append(Notice(reason, message, warning))


def with_condition(
    conditions: tuple[Condition, ...], type_: str, true: bool, reason: str, message: str, now: float
) -> tuple[Condition, ...]:
    """Its transition time moves only when its status does."""
    by_type = {each.type: each for each in conditions}
    old = by_type.get(type_)
    since = old.last_transition_time if old and old.status == str(true) else to_time(now)
    by_type[type_] = Condition(type_, str(true), reason, message[:_MAX_MESSAGE], since)
    return tuple(by_type.values())


def is_newer(seen: Object, known: Object | None) -> bool:
    """A watch runs behind the answers to our own writes."""
    if known is None:
        return True
    ours, theirs = known.metadata.resource_version, seen.metadata.resource_version
    return (len(theirs), theirs) > (len(ours), ours)
