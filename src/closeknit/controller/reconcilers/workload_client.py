"""Requests for Workloads, in the form that the installed CRD takes: closeknit's or Kueue's."""

import logging
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from closeknit.apis import kinds, packed_status
from closeknit.apis.codec import encode, to_tree
from closeknit.apis.jobs import PodGang
from closeknit.apis.patches import merge_patch, on_version
from closeknit.apis.salvage import decode_leniently
from closeknit.apis.workload import Workload, WorkloadSpec, WorkloadStatus
from closeknit.controller.state.kueue_pods import is_for_pods
from closeknit.controller.state.record import GangRecord
from closeknit.convert.workloads.workload_spec import same_pods, settings, whole_pod_sets
from closeknit.install.webhooks import NAME
from closeknit.kube import ApiError, Client

log = logging.getLogger(__name__)

_KUEUES_MANAGER = "kueue-admission"
"""Kueue removes a field by leaving it out of an apply, which works only if no other owns it."""


class WorkloadClient:
    """A client that creates and updates Workloads.

    Each write is made only on the version that was seen, and returns the new one.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._prunes = False

    async def create(self, record: GangRecord) -> Workload:
        draft = record.desired_workload
        spec = settings(draft.spec) | {"podSets": await self._pod_sets(record, draft.spec)}
        body = encode(replace(draft, spec=WorkloadSpec(()))) | {"spec": spec}
        made = await self._client.create(kinds.WORKLOAD.path(draft.metadata.namespace), body)
        record.manifest = b""
        return decode_leniently(kinds.WORKLOAD, made)

    async def write_owner(self, workload: Workload, wanted: Workload) -> Workload:
        """Make a prebuilt Workload its job's."""
        return await self._patch(workload, "", {"metadata": to_tree(wanted.metadata)})

    async def write_spec(
        self, record: GangRecord, workload: Workload, spec: WorkloadSpec
    ) -> Workload:
        patch = merge_patch(settings(workload.spec), settings(spec))
        if not (same_pods(workload.spec, spec) or _should_stay(workload, spec)):
            patch["podSets"] = await self._pod_sets(record, spec)
        return await self._patch(workload, "", {"spec": patch}) if patch else workload

    async def write_status(
        self, workload: Workload, status: WorkloadStatus, *, force: bool
    ) -> Workload:
        """Without `force`, nothing is sent if nothing differs."""
        if not (self._prunes or packed_status.was_packed(workload.status)):
            try:
                # Strictly, so that a CRD that would prune the notes refuses the whole write.
                patch = {"status": merge_patch(workload.status, status)}
                return await self._patch(workload, "/status", patch, "&fieldValidation=Strict")
            except ApiError as error:
                if 'unknown field "status.closeknit"' not in str(error):
                    raise
                if not self._prunes:
                    log.info("The Workload CRD is Kueue's, so notes are kept in conditions")
                self._prunes = True
        status = packed_status.without_packing(status)
        if force or packed_status.without_packing(workload.status) != status:
            workload = await self._apply(workload, status)
        return workload

    async def _apply(self, workload: Workload, status: WorkloadStatus) -> Workload:
        meta = workload.metadata
        packed = packed_status.pack(status, workload.spec, time.time())
        body = {
            "apiVersion": kinds.WORKLOAD.api_version,
            "kind": kinds.WORKLOAD.name,
            "metadata": {"name": meta.name, "resourceVersion": meta.resource_version},
            "status": to_tree(packed),
        }
        answer = await self._client.request(
            "PATCH",
            f"{kinds.path_of(workload)}/status?fieldManager={_KUEUES_MANAGER}&force=true",
            body,
            content_type="application/apply-patch+yaml",
        )
        written = decode_leniently(kinds.WORKLOAD, answer)
        if packed_status.without_packing(written.status) == status:
            return written
        # An apply leaves what Kueue's other managers wrote, such as reclaimablePods.
        stored = msgspec.json.decode(answer, type=Workload).status
        return await self._patch(written, "/status", {"status": merge_patch(stored, packed)})

    async def _patch(
        self, workload: Workload, part: str, patch: dict[str, Any], query: str = ""
    ) -> Workload:
        path = f"{kinds.path_of(workload)}{part}?fieldManager={NAME}{query}"
        return decode_leniently(
            kinds.WORKLOAD, await self._client.patch(path, on_version(workload, patch))
        )

    async def _pod_sets(self, record: GangRecord, spec: WorkloadSpec) -> list[dict[str, Any]]:
        job, manifest = record.job, record.manifest or None
        if manifest is None and job and not isinstance(job, PodGang):
            manifest = await self._client.get(kinds.path_of(job))
        return whole_pod_sets(spec, job, msgspec.json.decode(manifest or b"{}"))


def _should_stay(workload: Workload, spec: WorkloadSpec) -> bool:
    """Kueue makes some templates that we cannot, and stops a job that has lost them."""
    theirs, ours = ({s.name: s.count for s in each.pod_sets} for each in (workload.spec, spec))
    if workload.status.admission:
        return ours.items() <= theirs.items()
    return is_for_pods(workload) and ours == theirs
