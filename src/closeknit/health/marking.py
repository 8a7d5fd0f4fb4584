"""`health scan --mark-slow`: sets or clears the slow condition on the Nodes that were compared."""

import asyncio
from pathlib import Path

from closeknit.errors import InputError
from closeknit.health.conditions import NODES, decode_node, mark_slow
from closeknit.health.scan import Scan
from closeknit.kube import KubeError, connect
from closeknit.model.text import listing


def mark_nodes(scan: Scan, kubeconfig: Path | None, context: str | None) -> tuple[int, int]:
    """Update the Nodes, and return how many are slow and how many are not. Raises InputError."""
    found, slow = scan.comparison, scan.slow_nodes()
    doubted = {node for node, _ in found.unsettled}
    marks = {node: "" for node, _ in found.passed if node not in doubted} | slow
    if not marks:
        raise InputError(
            "--mark-slow: nothing to compare; give nccl-tests logs, with their Rank lines, "
            "from at least 3 nodes of like hardware"
        )
    try:
        asyncio.run(_mark(marks, kubeconfig, context))
    except KubeError as error:
        raise InputError(str(error)) from None
    return len(slow), len(marks) - len(slow)


async def _mark(marks: dict[str, str], kubeconfig: Path | None, context: str | None) -> None:
    async with connect(kubeconfig, context=context) as client:
        names = [decode_node(item).metadata.name for item in await client.items(NODES)]
        # nccl-tests cuts a host's name at its first dot.
        by_host: dict[str, list[str]] = {}
        for name in names:
            for host in {name, name.partition(".")[0]}:
                by_host.setdefault(host, []).append(name)
        if unknown := sorted(host for host in marks if len(by_host.get(host, ())) != 1):
            raise InputError(
                f"--mark-slow: no one Node is named {listing(unknown)}, so none was marked; "
                "run the test with hostNetwork, so that its log gives the nodes' names"
            )
        for host, evidence in sorted(marks.items()):
            await mark_slow(client, by_host[host][0], evidence)
