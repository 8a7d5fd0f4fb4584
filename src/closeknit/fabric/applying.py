"""Writes imported labels to the cluster's Nodes. It creates and removes no object."""

import asyncio
from collections import defaultdict
from pathlib import Path

from closeknit.apis import kinds
from closeknit.apis.keys import ADAPTERS
from closeknit.errors import InputError
from closeknit.fabric.importing import Imported
from closeknit.kube import ApiError, KubeError, connect
from closeknit.model.text import listing, plural

_AT_ONCE = 16


def apply_labels(found: Imported, kubeconfig: Path | None, context: str | None) -> int:
    """Patch the Nodes, and return how many changed.

    A Node that the API server refuses does not stop the others. Raises InputError.
    """
    patches: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for change in found.changes():
        patches[change.node].setdefault("labels", {})[change.label] = change.new
    for node, adapters in found.adapters.items():
        patches[node]["annotations"] = {ADAPTERS: adapters}
    try:
        refused = asyncio.run(_patch_all(patches, kubeconfig, context))
    except KubeError as error:
        raise InputError(f"{error}; run the command again to finish") from None
    if refused:
        raise InputError(
            f"labelled {plural(len(patches) - len(refused), 'Node')}, but not "
            f"{listing(sorted(refused))}: {refused[min(refused)]}"
        )
    return len(patches)


async def _patch_all(
    patches: dict[str, dict[str, dict[str, str]]], kubeconfig: Path | None, context: str | None
) -> dict[str, ApiError]:
    refused, left = {}, iter(patches.items())
    async with connect(kubeconfig, context=context) as client:

        async def work() -> None:
            for node, metadata in left:
                try:
                    await client.patch(kinds.NODE.path(name=node), {"metadata": metadata})
                except ApiError as error:
                    refused[node] = error

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    return refused
