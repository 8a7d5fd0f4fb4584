"""Reads a cluster into an inventory. It never writes."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

import msgspec

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.apis.salvage import decode_leniently
from closeknit.errors import Forbidden, InputError
from closeknit.files.inventory import CLUSTER, Inventory
from closeknit.files.job_kinds import take_job_kinds, use_job_kinds
from closeknit.files.unqueued import FIXES, OLD_MPI_JOB, note_label
from closeknit.install.webhooks import CONFIGURATIONS, JOB_KINDS, NAME
from closeknit.kube import ApiError, Client, KubeError, connect
from closeknit.model.cautions import Concern
from closeknit.model.text import listing

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_NO_PODS = (
    "coordination",
    "discovery",
    "events",
    "metrics",
    "networking",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
)
"""Kubernetes' own groups, which are not worth searching for the queue label."""


def read_cluster(
    inventory: Inventory, kubeconfig: str | os.PathLike[str] | None, context: str | None
) -> str:
    """Every kind in every namespace. Returns the context's namespace. Raises InputError."""
    home = asyncio.run(_read(inventory, kubeconfig, context, kinds.KINDS, None))
    use_job_kinds(inventory)
    return home


async def read_installed_kinds(client: Client, inventory: Inventory) -> None:
    """Take in the installation's JobKinds. Without the right to, their Workloads stand alone."""
    try:
        stored = msgspec.json.decode(await client.get(f"{CONFIGURATIONS}/{NAME}") or b"{}")
    except ApiError as error:
        if error.status != 403:
            raise
        stored = {}
    listed = stored.get("metadata", {}).get("annotations", {}).get(JOB_KINDS, "[]")
    take_job_kinds(listed, CLUSTER, inventory)
    use_job_kinds(inventory)


def read_labelled(
    inventory: Inventory, kubeconfig: str | os.PathLike[str] | None, context: str | None
) -> None:
    """Note the objects that have the queue label, of all the kinds that closeknit does not read."""

    async def read() -> None:
        async with connect(kubeconfig, context=context, retries=1) as client:
            others, unlisted = await _other_kinds(client), []
            for (api_version, name), plural in others.items():
                path = f"/{'apis' if '/' in api_version else 'api'}/{api_version}/{plural}"
                try:
                    for item in await client.items(path, {"labelSelector": keys.QUEUE}):
                        typed = {"apiVersion": api_version, "kind": name}
                        note_label(msgspec.json.decode(item) | typed, inventory)
                except ApiError:
                    unlisted.append(plural)
            if unlisted:
                text = "skipped in the search for queue labels, as they could not be listed"
                inventory.note(f"{listing(unlisted)}: {text}", Concern.INPUT)

    try:
        asyncio.run(read())
    except KubeError as error:
        raise InputError(f"cannot read the cluster: {error}") from None


async def _other_kinds(client: Client) -> dict[tuple[str, str], str]:
    """The plurals of the namespaced kinds that could run pods, by their API version and name."""
    found = {name: f"{name[1].lower()}s" for name in FIXES if name != OLD_MPI_JOB}
    seen = set()
    for group in msgspec.json.decode(await client.request("GET", "/apis"))["groups"]:
        custom = "." in group["name"] and group["name"].removesuffix(".k8s.io") not in _NO_PODS
        for version in (each["groupVersion"] for each in group["versions"] if custom):
            served = None
            with suppress(ApiError):  # An aggregated API that is down runs no pods.
                served = await client.get(f"/apis/{version}")
            for each in msgspec.json.decode(served or b"{}").get("resources", ()):
                name, resource = (version, each["kind"]), (group["name"], each["name"])
                unread = name == OLD_MPI_JOB or not kinds.find_kind(*name)
                if (
                    unread
                    and each["namespaced"]
                    and "list" in each["verbs"]
                    and resource not in seen
                ):
                    found[name] = each["name"]
                    seen.add(resource)
    return found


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
            if wanted is kinds.KINDS:
                await read_installed_kinds(client, inventory)
                wanted = (*wanted, *kinds.in_house())
            lists = await asyncio.gather(
                *(_list(client, kind, scope, inventory) for kind in wanted), return_exceptions=True
            )
            for kind, objects in zip(wanted, lists, strict=True):
                if isinstance(objects, BaseException):
                    raise objects
                if objects is None and kind in (kinds.CLUSTER_QUEUE, kinds.WORKLOAD):
                    inventory.note(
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
                inventory.note(f"You may not list {kind.plural}, so none is counted.")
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
