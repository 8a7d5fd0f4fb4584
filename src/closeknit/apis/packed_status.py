"""Stores `status.closeknit` in a Workload's conditions, where Kueue's own CRD would prune it.

One write then still changes the admission and closeknit's state together. The packed state carries
a checksum of the admission that it describes, since Kueue may have changed that since.
"""

import base64
import zlib

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis import workload as wire
from closeknit.apis.meta import Condition, Wire
from closeknit.apis.scalars import to_time

TYPE = f"{keys.OURS}Notes"

_UNPACKED = Condition(TYPE, "True")
"""A marker that stays in an unpacked status, so that the status is packed again when written."""
_MAX_MESSAGE = 32_768
_MAX_UNHEALTHY_NODES = 8
_MAX_BYTES = 32 * 2**20


class _Packed(Wire, frozen=True):
    checksum: int = msgspec.field(name="seal")
    extras: wire.Extras
    more_unhealthy: tuple[wire.UnhealthyNode, ...] = ()
    idle_sets: tuple[str, ...] = ()
    """Pod sets that are in the admission only because Kueue's schema wants every one."""


def was_packed(status: wire.WorkloadStatus) -> bool:
    return _UNPACKED in status.conditions


def without_packing(status: wire.WorkloadStatus) -> wire.WorkloadStatus:
    """The status without the packed conditions, and with the rest sorted.

    Statuses can then be compared, whatever order the server keeps conditions in.
    """
    kept = (each for each in status.conditions if not each.type.startswith(TYPE))
    return replace(status, conditions=tuple(sorted(kept, key=lambda each: each.type)))


def pack(status: wire.WorkloadStatus, spec: wire.WorkloadSpec, now: float) -> wire.WorkloadStatus:
    status, idle = _with_every_pod_set(without_packing(status), spec)
    unhealthy, most = status.unhealthy_nodes, _MAX_UNHEALTHY_NODES
    packed = _Packed(_checksum(status), status.closeknit, unhealthy[most:], idle)
    text = base64.b64encode(zlib.compress(msgspec.json.encode(packed))).decode()
    parts = (
        Condition(f"{TYPE}{n or ''}", "True", "Packed", text[at:][:_MAX_MESSAGE], to_time(now))
        for n, at in enumerate(range(0, len(text), _MAX_MESSAGE))
    )
    return replace(
        status,
        conditions=(*status.conditions, *parts),
        unhealthy_nodes=unhealthy[:most],
        closeknit=wire.WorkloadStatus().closeknit,  # Only the default itself is left out.
    )


def unpack(workload: wire.Workload) -> wire.Workload:
    """Restore `status.closeknit`, unless it cannot be read or its admission has changed."""
    status = workload.status
    parts = [each for each in status.conditions if each.type.startswith(TYPE) and each.message]
    if not parts:
        return workload
    parts.sort(key=lambda each: (len(each.type), each.type))
    packed = _read("".join(each.message for each in parts))
    status = without_packing(status)
    status = replace(status, conditions=(*status.conditions, _UNPACKED))
    if packed is None or packed.checksum != _checksum(status):
        return replace(workload, status=status)
    if (admission := status.admission) and packed.idle_sets:
        busy = (each for each in admission.pod_set_assignments if each.name not in packed.idle_sets)
        status = replace(status, admission=replace(admission, pod_set_assignments=tuple(busy)))
    unhealthy = status.unhealthy_nodes + packed.more_unhealthy
    status = replace(status, closeknit=packed.extras, unhealthy_nodes=unhealthy)
    return replace(workload, status=status)


def _read(text: str) -> _Packed | None:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_BYTES)
        return msgspec.json.decode(data, type=_Packed)
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None


def _checksum(status: wire.WorkloadStatus) -> int:
    reserved = [
        (each.status, each.reason, each.message, each.last_transition_time)
        for each in status.conditions
        if each.type == "QuotaReserved"
    ]
    assignments = status.admission.pod_set_assignments if status.admission else ()
    places = {each.name: each.topology_assignment for each in assignments}
    return zlib.crc32(msgspec.json.encode((reserved, places), order="sorted"))


def _with_every_pod_set(
    status: wire.WorkloadStatus, spec: wire.WorkloadSpec
) -> tuple[wire.WorkloadStatus, tuple[str, ...]]:
    if status.admission is None:
        return status, ()
    given = {each.name: each for each in status.admission.pod_set_assignments}
    idle = tuple(each.name for each in spec.pod_sets if each.name not in given)
    if not idle:
        return status, ()
    given |= {name: wire.PodSetAssignment(name, count=0) for name in idle}
    # Kueue pairs assignments with pod sets by position.
    ordered = [given.pop(each.name) for each in spec.pod_sets]
    admission = replace(status.admission, pod_set_assignments=(*ordered, *given.values()))
    return replace(status, admission=admission), idle
