"""Renders what `closeknit migrate` did, or would do."""

from typing import Any, Literal

from msgspec import Struct

from closeknit.install.bundle import to_yaml
from closeknit.views.text import plain, wrapped

RESUME = "Run the same command again to go on, or add --back to undo the move."


class Change(Struct):
    """One step of a move."""

    step: str
    """A stable name."""
    description: str
    objects: list[str]
    done: bool = False


class Migration(Struct):
    """The steps of a move that were still to be taken, and what stands in its way."""

    to: Literal["closeknit", "kueue"]
    applied: bool = False
    changes: list[Change] = []
    policy: dict[str, Any] | None = None
    blockers: list[str] = []
    warnings: list[str] = []
    failure: str | None = None


def migration_text(report: Migration) -> str:
    target = "closeknit" if report.to == "closeknit" else "Kueue"
    if not report.changes:
        return f"The cluster is on {target} already."
    blocks = []
    if not report.applied:
        lines = [f"The move to {target} would take these steps:"]
        for number, change in enumerate(report.changes, 1):
            lines.append(wrapped(change.description, " " * 6, f"  {number:2}. "))
            lines += (f"        {plain(name)}" for name in change.objects)
        blocks.append("\n".join(lines))
    if report.policy and not report.applied:
        policy = (f"  {plain(line)}" for line in to_yaml([report.policy]).splitlines())
        blocks.append("\n".join(["The policy would be:", *policy]))
    for title, items in (("Warnings:", report.warnings), ("Blockers:", report.blockers)):
        if items:
            blocks.append("\n".join([title, *(wrapped(each, "    ", "  - ") for each in items)]))
    return "\n\n".join([*blocks, wrapped(_outcome(report, target), "")])


def _outcome(report: Migration, target: str) -> str:
    if report.failure:
        advice = RESUME if report.to == "closeknit" else "Run the same command again to go on."
        return f"The move stopped at {report.failure}. {advice}"
    if report.blockers:
        return "Nothing was written. Remove the blockers, or accept them with --force."
    if not report.applied:
        return "Nothing blocks the move. Nothing was written: add --apply."
    kept = " Keep Kueue installed: removing it deletes its CRDs, with every queue and Workload."
    return f"The cluster is on {target}." + kept * (report.to == "closeknit")
