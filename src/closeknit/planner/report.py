"""What `plan` and `why` answer. These are the JSON contract, field for field."""

from datetime import datetime
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct, field

from closeknit.apis.workload import Bandwidth, Blocker, Remedy, StartEstimate
from closeknit.planner.bookings import BookingEntry

State: TypeAlias = Literal["running", "admitted", "pending", "invalid"]


class _Report(Struct, frozen=True, rename="camel"):
    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()


class PlacedPod(_Report, frozen=True):
    """The node of one rank."""

    pod_set: str
    rank: int
    node: str


class Share(_Report, frozen=True):
    """A pod set's pods in one of the narrowest domains above the node."""

    pod_set: str
    domain: str | None
    """Its whole path. None where the flavor has no such level."""
    pods: int
    nodes: tuple[str, ...]


class Victim(_Report, frozen=True):
    """A job that is evicted to make room for another."""

    job: str
    cause: str
    gpus: int
    priority: int
    lost_gpu_hours: float = field(name="lostGPUHours")
    restarts_at_once: bool
    """Whether it would find other room as soon as its pods had stopped."""


class Moved(_Report, frozen=True):
    """A rank that leaves a failed node."""

    pod_set: str
    rank: int
    old: str = field(name="from")
    new: str = field(name="to")


class Held(_Report, frozen=True):
    """The nodes that are reserved for a waiting job."""

    nodes: tuple[str, ...]
    domains: tuple[str, ...]
    expected_start: datetime | None


class PastEviction(_Report, frozen=True):
    """The last eviction that a job's Workload records."""

    at: datetime | None
    cause: str
    message: str
    """It names the job that displaced this one, if any did."""
    lost_gpu_hours: float | None = field(name="lostGPUHours")


class Entry(_Report, frozen=True):
    """One job's state in a plan, with its placement or its reason for waiting."""

    namespace: str
    name: str
    kind: str
    state: State
    pods: tuple[PlacedPod, ...] = ()
    evicts: tuple[str, ...] = ()
    reason: str | None = None
    message: str = ""
    queue: str = ""
    priority: int = 0
    gpus: int = 0
    flavors: tuple[str, ...] = ()
    placement: tuple[Share, ...] = ()
    spans: dict[str, int] = field(default_factory=dict)
    """How many domains it touches at each level."""
    bandwidth: Bandwidth | None = None
    victims: tuple[Victim, ...] = ()
    hold: Held | None = None
    never_fits: bool = False
    swaps: tuple[Moved, ...] = ()
    unhealthy_nodes: tuple[str, ...] = ()
    """Failed nodes whose ranks have nowhere to go yet."""
    quota_reserved: bool = False
    """It is pending, but holds its quota: it waits for admission checks, or then for room."""
    quota_only_pods: int = 0
    """How many of its pods are left to kube-scheduler, and so are not in `pods`."""
    resized: bool = False
    """It starts in part, or it runs and would grow or be shrunk. `message` says how."""
    shrinks: tuple[str, ...] = ()
    """The elastic jobs that give up some of their pods for it."""
    waiting_pods: int = 0
    """How many more pods a running elastic job waits for. `reason` says why."""
    waiting_ranks: int = 0
    """How many ranks of a running job wait for a node."""
    expected_start: datetime | None = None
    """When it starts if every job runs to its time limit, and those without one never end."""
    estimated_start: StartEstimate | None = None
    cut_short: bool = False
    """The budget of work ran out, so a missing start, blocker or remedy proves nothing."""
    last_eviction: PastEviction | None = None
    booking: str | None = None
    """The Booking that it runs in."""
    notices: tuple[str, ...] = ()
    """The bookings and maintenance windows that may stop it. `message` includes these."""

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"


class Plan(_Report, frozen=True):
    """What would happen to every job, and the warnings about the input."""

    workloads: tuple[Entry, ...]
    warnings: tuple[str, ...]
    bookings: tuple[BookingEntry, ...] = ()

    def within(self, namespace: str) -> "Plan":
        """The same plan, listing only one namespace's jobs."""
        shown = tuple(entry for entry in self.workloads if entry.namespace == namespace)
        others = len(self.workloads) - len(shown)
        note = (f"Jobs outside namespace {namespace} are planned but not shown: {others}.",)
        return Plan(shown, self.warnings + note if others else self.warnings, self.bookings)


class Answer(Entry, frozen=True):
    """One job, with what is in its way and what would help."""

    blockers: tuple[Blocker, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    position: int | None = None
    warnings: tuple[str, ...] = ()
