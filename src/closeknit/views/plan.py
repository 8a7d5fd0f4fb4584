"""Renders `closeknit plan`: what changes first, then what waits, then what already runs."""

from collections.abc import Iterator, Sequence

from closeknit.model.text import plural
from closeknit.planner.bookings import BookingEntry
from closeknit.planner.report import Entry, Plan
from closeknit.views.text import node_ranges, table, wrapped


def plan_text(plan: Plan) -> str:
    by_state = {
        state: [entry for entry in plan.workloads if entry.state == state]
        for state in ("admitted", "pending", "invalid", "running")
    }
    admitted = by_state["admitted"]
    repaired = [entry for entry in by_state["running"] if entry.swaps or entry.waiting_ranks]
    sized = [entry for entry in plan.workloads if entry.resized or entry.waiting_pods]
    evicting = admitted + [e for e in (*by_state["running"], *by_state["pending"]) if e.victims]
    evicted = {victim.job for entry in evicting for victim in entry.victims}
    waiting = [entry for entry in by_state["pending"] if entry.ref not in evicted]
    sections = {
        "Admitted": placement_table(admitted),
        "Bandwidth, estimated": _bandwidth_table([*admitted, *by_state["running"]]),
        "Repairs": bullets([f"{entry.ref}: {entry.message}" for entry in repaired]),
        "Sizes": bullets([f"{entry.ref}: {entry.message}" for entry in sized]),
        "Evicted": eviction_table(evicting),
        "Pending": list(_refusals(waiting)),
        "Invalid": list(_refusals(by_state["invalid"])),
        "Running": placement_table(by_state["running"]),
        "Bookings": bullets([_booking(each) for each in plan.bookings]),
        "Warnings": bullets(plan.warnings),
    }
    counts = {"admitted": len(admitted), "evicted": len(evicted), "pending": len(waiting)}
    counts |= {state: len(by_state[state]) for state in ("invalid", "running")}
    summary = _summary(counts, evicting)
    if short := sum(entry.cut_short for entry in waiting):
        summary += f" The search for a remedy or a start was cut short for {plural(short, 'job')}."
    return "\n\n".join([*titled(sections), summary])


def _booking(entry: BookingEntry) -> str:
    nodes = f" Its nodes are now {node_ranges(entry.nodes)}." if entry.nodes else ""
    return f"{entry.name} ({entry.phase}): {entry.message}{nodes}"


def titled(sections: dict[str, list[str]]) -> list[str]:
    return ["\n".join([title, *lines]) for title, lines in sections.items() if lines]


def bullets(texts: Sequence[str]) -> list[str]:
    return [wrapped(text, "    ", "  - ") for text in texts]


def placement_table(entries: Sequence[Entry]) -> list[str]:
    """One row for each domain that a job touches."""
    rows = []
    for entry in entries:
        lead = [entry.ref, entry.queue, str(entry.gpus)]
        several = len({share.pod_set for share in entry.placement}) > 1
        for share in entry.placement:
            pods = f"{share.pods} {share.pod_set}" if several else str(share.pods)
            rows.append([*lead, share.domain or "-", pods, node_ranges(share.nodes)])
            lead = [""] * len(lead)
        if entry.quota_only_pods:
            rows.append([*lead, "-", str(entry.quota_only_pods), "left to kube-scheduler"])
        elif not entry.placement:
            rows.append([*lead, "-", "-", "unknown"])
    return table([["JOB", "QUEUE", "GPUS", "DOMAIN", "PODS", "NODES"], *rows]) if rows else []


def _bandwidth_table(entries: Sequence[Entry]) -> list[str]:
    rows = []
    for entry in entries:
        if speed := entry.bandwidth:
            rates = (speed.slowest_link, speed.all_reduce, speed.best_all_reduce)
            rows.append([entry.ref, *(f"{rate:g} GB/s" for rate in rates), f"{speed.penalty:.0%}"])
    heading = ["JOB", "SLOWEST LINK", "ALL-REDUCE", "BEST SHAPE", "PENALTY"]
    return table([heading, *rows]) if rows else []


def eviction_table(entries: Sequence[Entry]) -> list[str]:
    rows = []
    for entry in entries:
        for victim in entry.victims:
            then = "starts elsewhere" if victim.restarts_at_once else "waits"
            lost = f"{victim.lost_gpu_hours:,.1f}"
            rows.append([victim.job, str(victim.gpus), lost, entry.ref, victim.cause, then])
        for pod in entry.evicts[len(entry.victims) :]:
            rows.append([pod, "-", "-", entry.ref, "verification pod", "-"])
    heading = ["JOB", "GPUS", "GPU-HOURS LOST", "FOR", "CAUSE", "THEN"]
    return table([heading, *rows]) if rows else []


def asks(entry: Entry) -> str:
    return f"{plural(entry.gpus, 'GPU')}, queue {entry.queue or 'none'}, priority {entry.priority}"


def _refusals(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        reason = "" if entry.state == "invalid" else f": {entry.reason}"
        yield wrapped(f"{entry.ref} ({asks(entry)}){reason}")
        yield wrapped(entry.message, "    ")


def _summary(counts: dict[str, int], admitted: Sequence[Entry]) -> str:
    if not any(counts.values()):
        return "There are no queued jobs."
    text = ", ".join(f"{count} {state}" for state, count in counts.items() if count) + "."
    if counts["evicted"]:
        lost = sum(victim.lost_gpu_hours for entry in admitted for victim in entry.victims)
        text += f" Evictions lose {lost:,.1f} GPU-hours of work."
    if counts["pending"]:
        text += " `closeknit why NAME` says more about a pending job."
    return text
