"""What a Workload's status says has happened to its job, for `plan` and `why` to pass on."""

from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis.workload import WorkloadStatus
from closeknit.model.text import clock, listing, plural
from closeknit.planner.report import Entry, PastEviction

E = TypeVar("E", bound=Entry)


def with_last_eviction(entry: E, status: WorkloadStatus) -> E:
    """The entry with the job's last eviction, which the message tells of while the job waits."""
    if own := status.closeknit.last_eviction:
        past = PastEviction(own.at, own.cause, own.message, round(own.lost_gpu_seconds / 3600, 2))
    else:  # Kueue records no cost.
        evicted = (c for c in status.conditions if c.type == "Evicted" and c.status == "True")
        if (said := next(evicted, None)) is None:
            return entry
        past = PastEviction(said.last_transition_time, said.reason, said.message, None)
    told = f"{entry.message} {eviction_text(past)}" if entry.state == "pending" else entry.message
    return replace(entry, last_eviction=past, message=told)


def eviction_text(past: PastEviction) -> str:
    when = f" at {clock(past.at.timestamp())}" if past.at else ""
    lost = f", and lost {past.lost_gpu_hours:g} GPU-hours of work" if past.lost_gpu_hours else ""
    return f"It was last evicted{when}{lost}. {(past.message or past.cause).rstrip('.')}."


def with_waiting_ranks(entry: E, failed: tuple[str, ...], unplaced: int = 0) -> E:
    """The entry of a running job, with its ranks that are on `failed` nodes or on none."""
    count = unplaced + sum(pod.node in failed for pod in entry.pods)
    if not count:
        return entry
    ranks = plural(len(entry.pods) + unplaced, "rank")
    text = f"{count} of its {ranks} {'waits' if count == 1 else 'wait'} for a node"
    text += f" in place of {listing(failed)}." if failed else "."
    return replace(
        entry, message=f"{entry.message} {text}", unhealthy_nodes=failed, waiting_ranks=count
    )
