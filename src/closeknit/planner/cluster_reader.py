"""Reads a cluster into an inventory. It only ever lists."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import msgspec

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.apis.salvage import decode_leniently
from closeknit.errors import Forbidden, InputError
from closeknit.files.inventory import CLUSTER, Inventory
from closeknit.kube import ApiError, Client, KubeError, connect

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


def read_cluster(
    inventory: Inventory, kubeconfig: str | os.PathLike[str] | None, context: str | None
) -> str:
    """Every kind in every namespace. Returns the context's namespace. Raises InputError."""
    return asyncio.run(_read(inventory, kubeconfig, context, kinds.KINDS, None))


def read_nodes(
    inventory: Inventory, kubeconfig: str | os.PathLike[str] | None, context: str | None
) -> None:
    asyncio.run(_read(inventory, kubeconfig, context, [kinds.NODE], None))


def read_workloads(
    inventory: Inventory, kubeconfig: str | os.PathLike[str] | None, context: str | None, where: str
) -> str:
    """One namespace's Workloads; the context's, if `where` is empty. Returns that namespace."""
    return asyncio.run(_read(inventory, kubeconfig, context, [kinds.WORKLOAD], where))


async def _read(
    inventory: Inventory,
    kubeconfig: str | os.PathLike[str] | None,
    context: str | None,
    wanted: Sequence[Kind[Object]],
    namespace: str | None,
) -> str:
    try:
        async with connect(kubeconfig, context=context, retries=1) as client:
            scope = None if namespace is None else namespace or client.namespace
            lists = await asyncio.gather(
                *(_list(client, kind, scope, inventory) for kind in wanted), return_exceptions=True
            )
            for kind, objects in zip(wanted, lists, strict=True):
                if isinstance(objects, BaseException):
                    raise objects
                if objects is None and kind in (kinds.CLUSTER_QUEUE, kinds.WORKLOAD):
                    inventory.notes.append(
                        "The cluster does not serve Kueue's kinds; "
                        "`closeknit manifests --crds` prints them."
                    )
                for obj in objects or ():
                    inventory.add(obj, CLUSTER)
            return scope or client.namespace
    except KubeError as error:
        if isinstance(error, ApiError):
            problem = Forbidden if error.status == 403 else InputError
            raise problem(f"cannot read the cluster: {error}") from None
        raise InputError(f"{error}; to work without a cluster, name files") from None


async def _list(
    client: Client, kind: Kind[Object], namespace: str | None, inventory: Inventory
) -> list[Object] | None:
    """None where no version of the kind is served."""
    for version in kind.versions:
        path = replace(kind, versions=(version,)).path(quote(namespace or "", safe=""))
        objects = []
        try:
            async for page in client.pages(path, _UNFINISHED if kind == kinds.POD else None):
                objects += _decoded(kind, page.items or [], inventory)
        except ApiError as error:
            optional = kinds.may_be_absent(kind)
            if optional and error.status == 403:
                inventory.notes.append(f"You may not list {kind.plural}, so none is counted.")
                return None
            if error.status != 404 or not (kind.custom or optional):
                raise
        else:
            return objects
    return None


def _decoded(kind: Kind[Object], items: list[msgspec.Raw], inventory: Inventory) -> list[Object]:
    objects = []
    for item in items:
        try:
            objects.append(decode_leniently(kind, item))
        except ObjectError as error:
            inventory.refused.append(error)
        else:
            if inventory.witness and kind != kinds.POD:
                inventory.witness(objects[-1], msgspec.json.decode(item))
    return objects
