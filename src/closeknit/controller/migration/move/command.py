"""Works out a move from the cluster as it stands, and takes its steps."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from closeknit.controller.migration.move import back, forward
from closeknit.controller.migration.move.cluster import Cluster, read_cluster
from closeknit.controller.migration.move.steps import Course
from closeknit.controller.migration.uninstall import find_home
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory
from closeknit.files.job_kinds import use_job_kinds
from closeknit.kube import KubeError, connect
from closeknit.planner import cluster_reader
from closeknit.views.migrate import Change, Migration

_RETRIES = 8
"""A webhook that has just been changed or deleted is still called for a moment."""


async def move(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    wishes: forward.Wishes | None,
    *,
    apply: bool,
    force: bool,
    patience: float,
    announce: Callable[[Change], None],
) -> Migration:
    """Go to closeknit, or without `wishes` back to Kueue. Without `apply`, only report."""
    report, inventory = Migration("closeknit" if wishes else "kueue"), Inventory()
    await asyncio.to_thread(cluster_reader.read_cluster, inventory, kubeconfig, context)
    use_job_kinds(inventory)
    async with connect(kubeconfig, context=context, retries=_RETRIES) as client:
        cluster = await read_cluster(client, await find_home(client, namespace))
        course = Course(cluster, report, patience)
        if wishes:
            await forward.chart_course(course, inventory, wishes)
        else:
            await back.chart_course(course, inventory)
        if force or _is_between(cluster, to_closeknit=bool(wishes)):
            report.warnings[:0], report.blockers = report.blockers, []
        report.applied = apply and not report.blockers
        for change, action in zip(report.changes, course.actions, strict=True):
            if not report.applied:
                break
            announce(change)
            try:
                await action()
            except (InputError, KubeError) as error:
                report.failure = f"{change.step}: {error}"
                break
            change.done = True
    return report


def _is_between(cluster: Cluster, *, to_closeknit: bool) -> bool:
    """Whether the old scheduler has been stopped already, so that refusing would help nobody."""
    if to_closeknit:
        return cluster.journal is not None and not cluster.kueue_replicas
    return not cluster.ours.get("spec", {}).get("replicas") and bool(
        cluster.ours or cluster.webhooks
    )
