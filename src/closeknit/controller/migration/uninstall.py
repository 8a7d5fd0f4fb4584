"""Takes closeknit out of a cluster. It may be run again, and after the rest has been deleted."""

import asyncio
import time
from datetime import datetime
from pathlib import Path

from closeknit.controller.migration.kueue_lease import KueueLeaseWatcher
from closeknit.controller.migration.remove_gates import GateRemover
from closeknit.controller.runtime.leader_election import host_of, own_namespace
from closeknit.controller.webhook.admission_policies import read_manifest
from closeknit.errors import InputError
from closeknit.install.builders import RBAC, manifest, path_of, selecting
from closeknit.install.bundle import installation
from closeknit.install.controller import Choices
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME, SECRET
from closeknit.kube import Client, KubeError, connect
from closeknit.views.uninstall import Removal

_TIMEOUT = 120.0
_PAUSE = 0.5


async def remove(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    *,
    apply: bool,
    release_waiting: bool,
) -> Removal:
    removal = Removal(apply)
    async with connect(kubeconfig, context=context) as client:
        home = await _find_home(client, namespace)
        deployment = manifest("apps/v1", "Deployment", namespace=home)
        lease = manifest("coordination.k8s.io/v1", "Lease", namespace=home)
        # The controller goes first, since it would put back whatever else was removed.
        await _delete(client, deployment, removal)
        if apply:
            await _await_silence(client, lease, stopping=bool(removal.deleted))
        made_by_serve = (manifest("v1", "Secret", SECRET, home), lease)
        for each in (*reversed(installation(Choices(home))), *made_by_serve):
            kind, name = each["kind"], each["metadata"]["name"]
            # A CRD would take every queue with it, and the namespace may hold Helm's records.
            kept = kind == "CustomResourceDefinition" or (kind, name) == ("Namespace", home)
            if not kept and kind != deployment["kind"]:
                await _delete(client, each, removal)
        kueue_lease = KueueLeaseWatcher(client)
        await kueue_lease.reflector.sync()
        removal.kueue = kueue_lease.complaint()
        if not removal.kueue:
            await GateRemover(client, removal, release_waiting).run()
    return removal


async def _find_home(client: Client, named: str | None) -> str:
    """Looking in the wrong namespace would take a running controller's rights, and leave it."""
    binding = await read_manifest(client, manifest(f"{RBAC}/v1", "ClusterRoleBinding"))
    found: str | None = binding.get("subjects", [{}])[0].get("namespace")
    if named and found and named != found:
        raise InputError(f"--namespace is {named}, but {NAME} is installed in {found}")
    return named or found or own_namespace()


async def _await_silence(client: Client, lease: Manifest, stopping: bool) -> None:
    home, deadline = lease["metadata"]["namespace"], time.monotonic() + _TIMEOUT
    first = (await read_manifest(client, lease)).get("spec", {})
    while time.monotonic() < deadline:
        pods = await client.items(f"/api/v1/namespaces/{home}/pods", selecting())
        spec = (await read_manifest(client, lease)).get("spec", {})
        if not pods and not _is_held(spec):
            return
        stopping |= bool(pods)
        if not stopping and spec != first:
            holder = host_of(spec["holderIdentity"])
            raise InputError(f"`{NAME} serve` still runs, on {holder}; stop it first")
        await asyncio.sleep(_PAUSE)
    raise InputError(
        f"the controller in {home} has not stopped; run this command again once it has"
    )


def _is_held(spec: Manifest) -> bool:
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    age = time.time() - datetime.fromisoformat(spec["renewTime"]).timestamp()
    return bool(age < spec.get("leaseDurationSeconds", 0))


async def _delete(client: Client, obj: Manifest, removal: Removal) -> None:
    meta = obj["metadata"]
    name = f"{obj['kind']} " + "/".join(filter(None, (meta.get("namespace"), meta["name"])))
    stored = await read_manifest(client, obj)
    if not stored or "deletionTimestamp" in stored["metadata"]:
        return
    try:
        if removal.applied:
            await client.delete(path_of(obj), stored["metadata"]["uid"])
        removal.deleted.append(name)
    except KubeError as error:
        removal.failures.append(f"{name}: {error}")
