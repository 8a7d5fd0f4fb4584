"""Outside a cluster, where only the CRDs may have been applied, `serve` installs the guards."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import msgspec

from closeknit.apis import kinds
from closeknit.controller.runtime.leader_election import Lease
from closeknit.install.admission_policies import PROBE, guards, probe_refusal
from closeknit.install.builders import collection_of, path_of
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME
from closeknit.kube import ApiError, Client, Fence, KubeError

log = logging.getLogger(__name__)

_WEBHOOKS = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "MutatingWebhookConfiguration",
}
_DRIFT_CHECK = 10.0
_TICK = 0.1


class AdmissionPolicies:
    def __init__(self, client: Client, lease: Lease, namespace: str, user: str) -> None:
        self._client = client
        self._as_leader = client.behind(Fence(lambda: lease.permit(lease.term)))
        self._lease = lease
        self._namespace = namespace
        self._policies = guards(user)
        self._refusal = probe_refusal(user)
        self._forbidden = False

    async def start(self) -> None:
        """Returns once they are in force, which takes the API server up to a second."""
        await self._ensure()
        while self._lease.term:
            if self._forbidden or await self._in_force():
                return
            await asyncio.sleep(_TICK)

    async def keep_current(self) -> None:
        while not self._forbidden:
            await asyncio.sleep(_DRIFT_CHECK)
            with suppress(KubeError):
                await self._ensure()

    async def _ensure(self) -> None:
        """Writes nothing where they are right. Those that it makes go when the webhooks do."""
        webhooks = self._lease.term and await read_manifest(
            self._client, _WEBHOOKS | {"metadata": {"name": NAME}}
        )
        if not webhooks:
            return
        owners = [_WEBHOOKS | {"name": NAME, "uid": webhooks["metadata"]["uid"]}]
        try:
            for guard in self._policies:
                if not (stored := await read_manifest(self._client, guard)):
                    metadata = guard["metadata"] | {"ownerReferences": owners}
                    await self._as_leader.create(
                        collection_of(guard), guard | {"metadata": metadata}
                    )
                elif not _covers(stored["spec"], guard["spec"]):
                    edited = stored | {"spec": guard["spec"]}
                    await self._as_leader.request("PUT", path_of(guard), edited)
        except ApiError as error:
            if error.status != 403:
                raise
            self._forbidden = True
            log.warning("Users can get past quota until `%s manifests` is applied: %s", NAME, error)

    async def _in_force(self) -> bool:
        probe = {
            "apiVersion": kinds.WORKLOAD.api_version,
            "kind": kinds.WORKLOAD.name,
            "metadata": {"name": PROBE},
            "spec": {"podSets": [{"name": "main", "count": 0, "template": {}}]},
        }
        try:
            await self._client.create(f"{kinds.WORKLOAD.path(self._namespace)}?dryRun=All", probe)
        except ApiError as error:
            # Any other refusal would hide the answer for ever.
            return self._refusal in str(error) or (error.refused and PROBE + "'" not in str(error))
        return False


async def withdraw_admission_policies(client: Client) -> None:
    """Delete those that `serve` made. Kueue may share its identity, and so be held back by them."""
    for guard in guards(""):
        meta = (await read_manifest(client, guard)).get("metadata", {})
        if meta.get("ownerReferences"):
            await client.delete(path_of(guard), meta["uid"])


async def read_manifest(client: Client, obj: Manifest) -> Manifest:
    """As the cluster has it. Empty where it has none."""
    return dict(msgspec.json.decode(await client.get(path_of(obj)) or b"{}"))


def _covers(stored: Any, wanted: Any) -> bool:
    """Equal, but for the defaults that the API server adds."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return all(_covers(stored.get(key), value) for key, value in wanted.items())
    if isinstance(stored, list) and isinstance(wanted, list):
        return len(stored) == len(wanted) and all(map(_covers, stored, wanted))
    return bool(stored == wanted)
