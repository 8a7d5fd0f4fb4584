"""The writes and waits that both directions are made of. Each is safe to repeat."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field

import msgspec

from closeknit.apis import keys, kinds
from closeknit.apis.policy import PolicySpec
from closeknit.controller.migration.kueue_lease import KueueLeaseWatcher
from closeknit.controller.migration.move.cluster import Cluster, Journal, journal_map
from closeknit.controller.webhook.admission_policies import read_manifest
from closeknit.errors import InputError
from closeknit.install.builders import manifest, path_of
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import label_selector
from closeknit.kube import ApiError, Client
from closeknit.views.migrate import Change, Migration

_PAUSE = 0.25
_APPLYING = {"fieldManager": "closeknit-migrate", "force": "true"}

Action = Callable[[], Awaitable[object]]


@dataclass
class Course:
    """The steps that a move still has to take, in order, and its report."""

    cluster: Cluster
    report: Migration
    timeout: float
    """For each wait."""
    actions: list[Action] = field(default_factory=list)

    def add(self, step: str, description: str, action: Action, objects: Iterable[str] = ()) -> None:
        self.report.changes.append(Change(step, description, list(objects)))
        self.actions.append(action)

    async def until(self, probe: Callable[[], Awaitable[bool]], failure: str) -> None:
        deadline = time.monotonic() + self.timeout
        while not await probe():
            if time.monotonic() > deadline:
                raise InputError(f"after {self.timeout:g} s, {failure}")
            await asyncio.sleep(_PAUSE)


async def apply(client: Client, manifests: Iterable[Manifest]) -> None:
    for each in manifests:
        how = "application/apply-patch+yaml"
        await client.request("PATCH", path_of(each), each, params=_APPLYING, content_type=how)


async def delete(client: Client, manifests: Iterable[Manifest]) -> None:
    for each in manifests:
        if stored := await read_manifest(client, each):
            await client.delete(path_of(each), stored["metadata"]["uid"])


async def patch_if_present(client: Client, path: str, patch: Manifest) -> None:
    try:
        await client.patch(path, patch)
    except ApiError as error:
        if error.status != 404:
            raise


async def scale(client: Client, deployment: Manifest, replicas: int) -> None:
    """Through the subresource, which no webhook of a stopped controller can refuse."""
    await client.patch(f"{path_of(deployment)}/scale", {"spec": {"replicas": replicas}})


async def is_available(client: Client, deployment: Manifest) -> bool:
    return bool((await read_manifest(client, deployment)).get("status", {}).get("readyReplicas"))


async def pods_of(client: Client, deployment: Manifest) -> list[Manifest]:
    """Those that have not ended."""
    labels = deployment["spec"]["template"]["metadata"]["labels"].items()
    query = {
        "labelSelector": ",".join(map("=".join, labels)),
        "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
    }
    path = kinds.POD.path(deployment["metadata"]["namespace"])
    return [msgspec.json.decode(each) for each in await client.items(path, query)]


async def kueue_leads(client: Client) -> bool:
    watcher = KueueLeaseWatcher(client)
    await watcher.reflector.sync()
    return bool(watcher.why_blocked())


async def write_journal(cluster: Cluster, journal: Journal) -> None:
    home = manifest("v1", "Namespace", cluster.home) | {"metadata": {"name": cluster.home}}
    await apply(cluster.client, [home, journal_map(cluster.home, journal)])


async def mark_flavors(client: Client, names: Iterable[str], value: str | None) -> None:
    for name in names:
        marked = {"metadata": {"annotations": {keys.PLACEMENT: value}}}
        await patch_if_present(client, kinds.FLAVOR.path(name=name), marked)


def sparing(configuration: Manifest, namespace: str, *, spared: bool) -> Manifest:
    """Kueue's webhook configuration or APIService, with or without an exception for a namespace."""
    (term,) = label_selector("kubernetes.io/metadata.name", "NotIn", [namespace])[
        "matchExpressions"
    ]
    changed = deepcopy(configuration)
    for hook in changed.get("webhooks", ()):
        selector = hook.setdefault("namespaceSelector", {})
        others = [each for each in selector.pop("matchExpressions", ()) if each != term]
        if terms := others + [term] * spared:
            selector["matchExpressions"] = terms
    return changed


async def spare(cluster: Cluster, *, spared: bool) -> None:
    for each in cluster.webhooks:
        stored = await read_manifest(cluster.client, each)
        if (changed := sparing(stored, cluster.home, spared=spared)) != stored:
            await cluster.client.request("PUT", path_of(each), changed)


def is_as_written(spec: Manifest, written: Manifest | None) -> bool:
    """Whether a stored policy is one that the move wrote, apart from its CRD's defaults."""
    return written is not None and msgspec.convert(written, PolicySpec) == _lenient(spec)


def _lenient(spec: Manifest) -> PolicySpec | None:
    try:
        return msgspec.convert(spec, PolicySpec)
    except msgspec.ValidationError:
        return None
