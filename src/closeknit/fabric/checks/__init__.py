"""`check`: finds what is wrong with labels, nodes, queues and jobs, and says how to fix it."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from closeknit.apis import kinds
from closeknit.fabric.checks import hardware, jobs, levels, network, policy, settings
from closeknit.fabric.checks.context import CheckContext, Report, Severity
from closeknit.planner.api import clock, gather
from closeknit.planner.offline_cluster import OfflineCluster


def find_problems(
    files: Sequence[str],
    kubeconfig: Path | None,
    context: str | None,
    now: datetime | None,
    namespace: str | None,
) -> Report:
    """Run every check. With a namespace, only its jobs are checked. Raises InputError."""
    nccl = network.Settings()
    inventory, _ = gather(files, kubeconfig, context, nccl.note, every_kind=True)
    subject = CheckContext(inventory, OfflineCluster(inventory, clock(now, inventory)), namespace)
    problems = [
        *levels.problems(subject),
        *hardware.problems(subject),
        *settings.problems(subject),
        *policy.problems(subject),
        *jobs.problems(subject),
        *network.problems(subject, nccl),
    ]
    problems = sorted(dict.fromkeys(problems), key=lambda each: each.severity is not Severity.ERROR)
    checked = {
        "nodes": len(subject.nodes),
        "queues": inventory.count(kinds.CLUSTER_QUEUE),
        "jobs": len(subject.gangs),
    }
    errors = sum(problem.severity is Severity.ERROR for problem in problems)
    return Report(tuple(problems), errors, len(problems) - errors, checked)
