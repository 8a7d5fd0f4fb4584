"""The interface to the dashboard's data, and the history that a Workload's status records."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from closeknit.apis.workload import WorkloadStatus
from closeknit.convert.workloads.catalog import Catalog
from closeknit.model import Gang
from closeknit.planner.cluster_source import ClusterSource

_EVENTS = {"Admitted": "Admitted", "PodsReady": "Started", "Finished": "Finished"}
"""The conditions that mark a moment by becoming true."""


class HistoryEntry(Struct, frozen=True, gc=False):
    """One event in a job's history, such as its admission or an eviction."""

    at: float
    key: str
    job: str
    event: str
    message: str


class Source(ClusterSource, Protocol):
    """The cluster that the dashboard shows: a running controller, or a dump.

    Apart from `stamp` and `now`, it is used only in a forked process, which may change it.
    """

    @property
    def title(self) -> str: ...

    @property
    def live(self) -> bool: ...

    @property
    def catalog(self) -> Catalog: ...

    def stamp(self) -> Hashable:
        """A value that changes whenever a page may have."""

    def history(self, key: str) -> Sequence[HistoryEntry]:
        """A job's events, oldest first. A finished job may also be given as `namespace/name`."""

    def recent(self) -> Sequence[HistoryEntry]:
        """The whole cluster's latest decisions, oldest first."""


def recorded_history(gang: Gang, status: WorkloadStatus) -> list[HistoryEntry]:
    """The history in a Workload's status.

    That keeps only the latest event of each kind, but it outlasts a restart.
    """
    queued = gang.queued_at, "Queued", f"Submitted to LocalQueue {gang.queue or '(none)'}."
    moments = [queued, *sorted(_moments(status), key=lambda moment: moment[0])]
    return [HistoryEntry(at, gang.key, gang.ref, event, message) for at, event, message in moments]


def _moments(status: WorkloadStatus) -> Iterator[tuple[float, str, str]]:
    if eviction := status.closeknit.last_eviction:
        yield eviction.at.timestamp(), "Evicted", eviction.message
    for each in status.conditions:
        if each.type in _EVENTS and each.status == "True" and each.last_transition_time:
            yield each.last_transition_time.timestamp(), _EVENTS[each.type], each.message
    for swap in status.closeknit.swaps:
        yield swap.at.timestamp(), "Swapped", swap.message
