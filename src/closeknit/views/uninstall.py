"""Renders what `closeknit uninstall` did, or would do."""

from dataclasses import dataclass, field

from closeknit.apis.keys import TOPOLOGY_GATE
from closeknit.model.text import plural
from closeknit.views.text import plain, wrapped


@dataclass
class Removal:
    """The changes that `uninstall` made or would make. Objects are named as `Job team/train`."""

    applied: bool
    deleted: list[str] = field(default_factory=list)
    suspended: set[str] = field(default_factory=set)
    ungated: set[str] = field(default_factory=set)
    unprotected: list[str] = field(default_factory=list)
    waiting_jobs: list[str] = field(default_factory=list)
    waiting_pods: list[str] = field(default_factory=list)
    still_gating: list[str] = field(default_factory=list)
    bookings: list[str] = field(default_factory=list)
    """Those that have not ended."""
    failures: list[str] = field(default_factory=list)
    kueue: str = ""
    """Says that Kueue runs, if it does."""


def removal_text(removal: Removal) -> str:
    def did(done: str, planned: str) -> str:
        return done if removal.applied else f"Would {planned}"

    sections = (
        (did("Deleted", "delete") + " {}:", "object", removal.deleted),
        (did("Suspended", "suspend") + " {} that had not started:", "job", removal.suspended),
        (did("Removed", "remove") + " the gate from {}:", "pod", removal.ungated),
        (did("Lifted", "lift") + " the ban on scaling down {}:", "node", removal.unprotected),
        (
            "{} will stay suspended. Start each by setting its `suspend` to false:",
            "waiting job",
            removal.waiting_jobs,
        ),
        (
            "{} will stay gated. Delete them, or add --release-waiting-pods to start them all:",
            "waiting pod",
            removal.waiting_pods,
        ),
        (
            f"{{}} will keep the gate {TOPOLOGY_GATE} in a template, so later pods will wait. "
            "Run this command again to release those pods. To clear a job for good, suspend it, "
            "run this command again, and resume it:",
            "running job",
            removal.still_gating,
        ),
        (
            "Without closeknit, nothing keeps nodes for {}. Tell their owners:",
            "Booking",
            removal.bookings if removal.deleted else [],
        ),
        ("{} failed. Run this command again:", "change", removal.failures),
    )
    blocks = [
        "\n".join(
            [wrapped(title.format(plural(len(items), noun)), "")]
            + [f"  {plain(item)}" for item in sorted(items)]
        )
        for title, noun, items in sections
        if items
    ]
    if removal.kueue:
        blocks.append(wrapped(f"{removal.kueue} Jobs, pods and gates are left to it.", ""))
    if not blocks:
        return "Nothing of closeknit's is left to remove."
    kept = "The CRDs, the queues and the Workloads are kept."
    return "\n\n".join(
        [*blocks, kept + " Nothing was written: add --apply." * (not removal.applied)]
    )
