"""`check`: what is wrong with labels, nodes, queues and jobs, and how to mend each."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from closeknit.apis import kinds
from closeknit.fabric.checks import hardware, jobs, levels, network, settings
from closeknit.fabric.checks.case import Case, Report, Severity
from closeknit.planner.api import clock, gather
from closeknit.planner.offline_cluster import OfflineCluster


def find_problems(
    files: Sequence[str],
    kubeconfig: Path | None,
    context: str | None,
    now: datetime | None,
    namespace: str | None,
) -> Report:
    """With a namespace, the jobs of others are not judged. Raises InputError."""
    nccl = network.Settings()
    inventory, _ = gather(files, kubeconfig, context, nccl.note)
    case = Case(inventory, OfflineCluster(inventory, clock(now, inventory)), namespace)
    problems = [
        *levels.problems(case),
        *hardware.problems(case),
        *settings.problems(case),
        *jobs.problems(case),
        *network.problems(case, nccl),
    ]
    problems = sorted(dict.fromkeys(problems), key=lambda each: each.severity is not Severity.ERROR)
    checked = {
        "nodes": len(case.nodes),
        "queues": inventory.count(kinds.CLUSTER_QUEUE),
        "jobs": len(case.gangs),
    }
    errors = sum(problem.severity is Severity.ERROR for problem in problems)
    return Report(tuple(problems), errors, len(problems) - errors, checked)
