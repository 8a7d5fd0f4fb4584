"""Reads what a move acts on: Kueue's installation, closeknit's, and the journal of the move."""

from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any

import msgspec

from closeknit.apis import kinds
from closeknit.controller.runtime.observed_lease import ObservedLease
from closeknit.controller.webhook.admission_policies import read_manifest
from closeknit.controller.webhook.conversion import CRDS
from closeknit.convert.objects.kueue_configuration import default_configuration
from closeknit.errors import InputError
from closeknit.files.yaml_text import yaml_documents
from closeknit.install.builders import collection_of, manifest, path_of
from closeknit.install.crds import Manifest
from closeknit.kube import Client

_VISIBILITY = f"visibility.{kinds.KUEUE_GROUP}"
_HOOKS = "admissionregistration.k8s.io/v1"
_KUEUES_HOOKS = {
    f"{prefix}{name}.kb.io" for prefix in "mv" for name in ("workload", "clusterqueue")
}
"""Any installation has these, whatever it has called its objects."""


class Journal(msgspec.Struct, rename="camel"):
    """What a move has taken from Kueue, and what it was asked for. It is kept in a ConfigMap."""

    kueue_namespace: str = ""
    kueue_deployment: str = ""
    replicas: int = 1
    removed: list[Manifest] = []
    """Kueue's webhook configurations and APIServices, ready to be created again."""
    flavors: list[str] = []
    """Those that the move marks quota-only."""
    policy: Manifest | None = None
    """The spec of the SchedulerPolicy, if the move creates it."""
    image: str = ""
    """Empty where closeknit was installed in another way, and is left as it is."""
    agent: bool = False
    finished: bool = False


@dataclass
class Cluster:
    """The objects that a move acts on, as it found them. Each is empty if it does not exist."""

    client: Client
    home: str
    """closeknit's namespace."""
    journal: Journal | None
    kueue: Manifest
    """Kueue's Deployment."""
    webhooks: list[Manifest]
    api_services: list[Manifest]
    crds: list[Manifest]
    ours: Manifest
    """closeknit's Deployment."""

    @property
    def kueue_replicas(self) -> int:
        return int(self.kueue["spec"].get("replicas", 1)) if self.kueue else 0

    async def lease_is_held(self) -> bool:
        """Whether a closeknit leads."""
        lease = ObservedLease(trust_renew_time=True)
        named = manifest("coordination.k8s.io/v1", "Lease", namespace=self.home)
        if body := await self.client.get(path_of(named)):
            lease.observe(body)
        return lease.held


def journal_map(home: str, journal: Journal | None = None) -> Manifest:
    data = {"journal": msgspec.json.encode(journal).decode()}
    return manifest("v1", "ConfigMap", "closeknit-migration", home, data=data)


def describe(obj: Manifest) -> str:
    meta = obj["metadata"]
    return f"{obj['kind']} " + "/".join(filter(None, (meta.get("namespace"), meta["name"])))


async def list_manifests(client: Client, api_version: str, kind: str, path: str) -> list[Manifest]:
    typed = {"apiVersion": api_version, "kind": kind}
    return [typed | msgspec.json.decode(each) for each in await client.items(path)]


async def _all(client: Client, api_version: str, kind: str, namespace: str = "") -> list[Manifest]:
    like = {"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace}}
    return await list_manifests(client, api_version, kind, collection_of(like))


async def read_cluster(client: Client, home: str) -> Cluster:
    """Kueue is found through its webhooks, which only an administrator can have made."""
    journal = await _read_journal(client, home)
    webhooks = [
        each
        for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
        for each in await _all(client, _HOOKS, kind)
        if any(hook["name"] in _KUEUES_HOOKS for hook in each.get("webhooks", ()))
    ]
    kueue = await _deployment_behind(client, webhooks)
    if not kueue and journal and journal.kueue_deployment:
        named = manifest("apps/v1", "Deployment", journal.kueue_deployment, journal.kueue_namespace)
        kueue = await read_manifest(client, named)
    services = await _all(client, "apiregistration.k8s.io/v1", "APIService")
    visibility = [each for each in services if each["spec"].get("group") == _VISIBILITY]
    # No list can select CRDs by group, and a cluster's others are many and large.
    crds = []
    for plural in await _kueue_resources(client):
        body = await client.get(f"{CRDS}/{plural}.{kinds.KUEUE_GROUP}")
        crds += [msgspec.json.decode(body)] if body else []
    ours = await read_manifest(client, manifest("apps/v1", "Deployment", namespace=home))
    return Cluster(client, home, journal, kueue, webhooks, visibility, crds, ours)


async def _read_journal(client: Client, home: str) -> Journal | None:
    stored = await read_manifest(client, journal_map(home))
    try:
        return msgspec.json.decode(stored["data"]["journal"], type=Journal) if stored else None
    except (KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{describe(stored)}: data.journal cannot be read: {error}") from None


async def _kueue_resources(client: Client) -> list[str]:
    served = msgspec.json.decode(await client.get(f"/apis/{kinds.WORKLOAD.api_version}") or b"{}")
    return sorted(each["name"] for each in served.get("resources", ()) if "/" not in each["name"])


async def _deployment_behind(client: Client, webhooks: list[Manifest]) -> Manifest:
    called = webhooks[0]["webhooks"][0]["clientConfig"].get("service") if webhooks else None
    if not called:
        return {}
    namespace = called["namespace"]
    service = await read_manifest(client, manifest("v1", "Service", called["name"], namespace))
    selector = service.get("spec", {}).get("selector", {})
    for each in await _all(client, "apps/v1", "Deployment", namespace) if selector else ():
        if selector.items() <= each["spec"]["template"]["metadata"]["labels"].items():
            return each
    return {}


def _flag(kueue: Manifest, name: str) -> tuple[str, Manifest]:
    """The value of one of Kueue's flags, and the container that has it."""
    for container in kueue["spec"]["template"]["spec"]["containers"] if kueue else ():
        words = [*container.get("command", ()), *container.get("args", ())]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, equals, value = word.partition("=")
            if flag in (f"-{name}", f"--{name}"):
                return value if equals else following, container
    return "", {}


def feature_gates(kueue: Manifest) -> dict[str, bool]:
    pairs = (each.partition("=") for each in _flag(kueue, "feature-gates")[0].split(",") if each)
    return {name.strip(): value.strip().lower() in ("true", "t", "1") for name, _, value in pairs}


async def read_configuration(client: Client, kueue: Manifest) -> Any:
    """The Configuration that Kueue's Deployment mounts from a ConfigMap. Raises InputError."""
    path, container = _flag(kueue, "config")
    if not path:
        return default_configuration()
    volumes = {each["name"]: each for each in kueue["spec"]["template"]["spec"].get("volumes", ())}
    for mount in container.get("volumeMounts", ()):
        source, at = volumes[mount["name"]].get("configMap"), mount["mountPath"].rstrip("/")
        if source and at in (path, dirname(path)):
            name = mount.get("subPath", "") if at == path else basename(path)
            key = next((i["key"] for i in source.get("items", ()) if i["path"] == name), name)
            named = manifest("v1", "ConfigMap", source["name"], kueue["metadata"]["namespace"])
            if text := (await read_manifest(client, named)).get("data", {}).get(key):
                return next(yaml_documents(text), None)
    raise InputError(f"{path} is in no ConfigMap; give a copy of it with --kueue-config")
