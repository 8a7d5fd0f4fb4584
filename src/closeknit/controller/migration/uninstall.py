"""`closeknit uninstall`: removes closeknit from a cluster. It is safe to run again at any point."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from closeknit.apis import kinds
from closeknit.apis.autoscaling import PROMISED
from closeknit.apis.booking import Booking
from closeknit.apis.meta import Object
from closeknit.controller.migration.kueue_lease import KueueLeaseWatcher
from closeknit.controller.migration.remove_gates import GateRemover
from closeknit.controller.reconcilers.scale_down import UNPROTECTED
from closeknit.controller.runtime.leader_election import host_of, own_namespace
from closeknit.controller.runtime.observed_lease import ObservedLease
from closeknit.controller.webhook.admission_policies import read_manifest
from closeknit.controller.webhook.conversion import give_back_conversion
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory
from closeknit.install.builders import RBAC, manifest, path_of, selecting
from closeknit.install.bundle import installation, recorder_alone
from closeknit.install.controller import Choices
from closeknit.install.crds import Manifest
from closeknit.install.recorder import CLAIM
from closeknit.install.webhooks import NAME, SECRET
from closeknit.kube import ApiError, Client, KubeError, connect
from closeknit.planner.cluster_reader import read_installed_kinds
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
    """Delete the installation and clear its scheduling gates. Without `apply`, only report."""
    removal = Removal(apply)
    async with connect(kubeconfig, context=context) as client:
        home = await find_home(client, namespace)
        if not kinds.in_house():
            await read_installed_kinds(client, Inventory())
        await delete_installation(client, home, removal)
        for each in reversed(recorder_alone(Choices(home))):
            if each["kind"] not in ("Namespace", CLAIM):  # The history is kept.
                await _delete(client, each, removal)
        kueue_lease = KueueLeaseWatcher(client)
        await kueue_lease.reflector.sync()
        removal.kueue = kueue_lease.why_blocked()
        if not removal.kueue:
            await GateRemover(client, removal, release_waiting).run()
    return removal


async def delete_installation(client: Client, home: str, removal: Removal) -> None:
    """Delete closeknit's own objects. No job or pod is touched."""
    deployment = manifest("apps/v1", "Deployment", namespace=home)
    lease = manifest("coordination.k8s.io/v1", "Lease", namespace=home)
    # The controller goes first, since it would put back whatever else was removed.
    await _delete(client, deployment, removal)
    if removal.applied:
        await wait_until_stopped(client, lease, stopping=bool(removal.deleted))
        await give_back_conversion(client)
    made_by_serve = (manifest("v1", "Secret", SECRET, home), lease)
    for each in (*reversed(installation(Choices(home))), *made_by_serve):
        kind, name = each["kind"], each["metadata"]["name"]
        # A CRD would take every queue with it, and the namespace may hold Helm's records.
        kept = kind == "CustomResourceDefinition" or (kind, name) == ("Namespace", home)
        if not kept and kind != deployment["kind"]:
            await _delete(client, each, removal)
    await _unprotect_nodes(client, removal)
    await _note_bookings(client, removal)


async def _note_bookings(client: Client, removal: Removal) -> None:
    """The Bookings are kept, and a later installation takes up their promises again."""
    with suppress(ApiError):  # The cluster may lack the kind.
        for item in await client.items(kinds.BOOKING.path()):
            with suppress(msgspec.ValidationError):
                booking = msgspec.json.decode(item, type=Booking)
                if (
                    booking.status.promised
                    and booking.status.promised.end.timestamp() > time.time()
                ):
                    removal.bookings.append(booking.metadata.name)


async def _unprotect_nodes(client: Client, removal: Removal) -> None:
    """Let Cluster Autoscaler have the nodes that closeknit kept from it."""
    for item in await client.items(kinds.NODE.path()):
        meta = msgspec.json.decode(item, type=Object).metadata
        if PROMISED in meta.annotations:
            try:
                if removal.applied:
                    patch = {"metadata": {"annotations": UNPROTECTED}}
                    await client.patch(kinds.NODE.path("", meta.name), patch)
                removal.unprotected.append(meta.name)
            except KubeError as error:
                removal.failures.append(f"Node {meta.name}: {error}")


async def find_home(client: Client, named: str | None) -> str:
    """The controller's namespace. A wrong one would leave it running, but without its rights."""
    binding = await read_manifest(client, manifest(f"{RBAC}/v1", "ClusterRoleBinding"))
    found: str | None = binding.get("subjects", [{}])[0].get("namespace")
    if named and found and named != found:
        raise InputError(f"--namespace is {named}, but {NAME} is installed in {found}")
    return named or found or own_namespace()


async def wait_until_stopped(client: Client, lease: Manifest, stopping: bool) -> None:
    """Wait for the pods to go and the lease to expire. `stopping` says that they were told to."""
    home, deadline = lease["metadata"]["namespace"], time.monotonic() + _TIMEOUT
    seen = ObservedLease(trust_renew_time=True)
    while time.monotonic() < deadline:
        pods = await client.items(f"/api/v1/namespaces/{home}/pods", selecting())
        if body := await client.get(path_of(lease)):
            seen.observe(body)
        if not pods and not seen.held:
            return
        stopping |= bool(pods)
        if not stopping and seen.renewed:
            holder = host_of(seen.spec.holder_identity)
            raise InputError(f"`{NAME} serve` still runs, on {holder}; stop it first")
        await asyncio.sleep(_PAUSE)
    raise InputError(
        f"the controller in {home} has not stopped; run this command again once it has"
    )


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
