"""Installs the ValidatingAdmissionPolicies that keep users from getting past quota.

Only a `serve` that runs outside the cluster does this, since there the CRDs may be all that was
applied. Within a cluster, the policies come with the installation.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import msgspec

from closeknit.controller.runtime.leader_election import Lease
from closeknit.controller.webhook.dry_run import create_probe
from closeknit.install.admission_policies import PROBE, admission_policies, probe_refusal
from closeknit.install.builders import collection_of, manifest, path_of
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME
from closeknit.kube import ApiError, Client, KubeError

log = logging.getLogger(__name__)

WEBHOOKS = manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
_DRIFT_CHECK = 10.0
_TICK = 0.1


class AdmissionPolicies:
    """Creates the admission policies and their bindings, and undoes edits to them, as leader."""

    def __init__(self, client: Client, lease: Lease, user: str) -> None:
        self._client = client
        self._lease = lease
        self._policies = admission_policies(user)
        self._refusal = probe_refusal(user)
        self._forbidden = False

    async def start(self) -> None:
        """Install the policies, and wait the second that the API server takes to enforce them."""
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
        """Create or correct each policy. New ones are owned by the webhook configuration."""
        webhooks = self._lease.term and await read_manifest(self._client, WEBHOOKS)
        if not webhooks:
            return
        owner = {key: WEBHOOKS[key] for key in ("apiVersion", "kind")}
        owners = [owner | {"name": NAME, "uid": webhooks["metadata"]["uid"]}]
        try:
            for policy in self._policies:
                if not (stored := await read_manifest(self._client, policy)):
                    owned = policy | {"metadata": policy["metadata"] | {"ownerReferences": owners}}
                    await self._lease.as_leader.create(collection_of(policy), owned)
                elif not covers(stored["spec"], policy["spec"]):
                    edited = stored | {"spec": policy["spec"]}
                    await self._lease.as_leader.request("PUT", path_of(policy), edited)
        except ApiError as error:
            if error.status != 403:
                raise
            self._forbidden = True
            log.warning("Users can get past quota until `%s manifests` is applied: %s", NAME, error)

    async def _in_force(self) -> bool:
        try:
            await create_probe(self._client, self._lease.namespace, name=PROBE)
        except ApiError as error:
            # Any other refusal would hide the answer for ever.
            return self._refusal in str(error) or (error.refused and PROBE + "'" not in str(error))
        return False


async def withdraw_admission_policies(client: Client) -> None:
    """Delete the policies that `serve` made. They would hold back a Kueue with the same user."""
    for policy in admission_policies(""):
        meta = (await read_manifest(client, policy)).get("metadata", {})
        if meta.get("ownerReferences"):
            await client.delete(path_of(policy), meta["uid"])


async def read_manifest(client: Client, obj: Manifest) -> Manifest:
    """The object as it is in the cluster. Empty if it does not exist."""
    return dict(msgspec.json.decode(await client.get(path_of(obj)) or b"{}"))


def covers(stored: Any, wanted: Any) -> bool:
    """Whether the two are equal, apart from the defaults that the API server adds."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return all(covers(stored.get(key), value) for key, value in wanted.items())
    if isinstance(stored, list) and isinstance(wanted, list):
        return len(stored) == len(wanted) and all(map(covers, stored, wanted))
    return bool(stored == wanted)
