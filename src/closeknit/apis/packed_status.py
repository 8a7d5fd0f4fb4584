"""A Workload's status on Kueue's own CRD, which prunes `status.closeknit`.

There the notes are packed into conditions, so that one write still changes the admission and the
notes together. They are sealed with the admission that they describe: Kueue may have run since.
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
"""Stays in a status that has been unpacked, so that it is written back the same way."""
_MAX_MESSAGE = 32_768
_MAX_UNHEALTHY_NODES = 8
_LARGEST = 32 * 2**20


class _Notes(Wire, frozen=True):
    seal: int
    extras: wire.Extras
    more_unhealthy: tuple[wire.UnhealthyNode, ...] = ()
    idle_sets: tuple[str, ...] = ()
    """Pod sets that are in the admission only because Kueue's schema wants every one."""


def was_packed(status: wire.WorkloadStatus) -> bool:
    return _UNPACKED in status.conditions


def without_packing(status: wire.WorkloadStatus) -> wire.WorkloadStatus:
    """In a form that can be compared: the server may keep conditions in another order."""
    kept = (each for each in status.conditions if not each.type.startswith(TYPE))
    return replace(status, conditions=tuple(sorted(kept, key=lambda each: each.type)))


def pack(status: wire.WorkloadStatus, spec: wire.WorkloadSpec, now: float) -> wire.WorkloadStatus:
    status, idle = _with_every_pod_set(without_packing(status), spec)
    unhealthy, most = status.unhealthy_nodes, _MAX_UNHEALTHY_NODES
    notes = _Notes(_seal(status), status.closeknit, unhealthy[most:], idle)
    text = base64.b64encode(zlib.compress(msgspec.json.encode(notes))).decode()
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
    """Notes that cannot be read, or whose admission has changed, are dropped."""
    status = workload.status
    parts = [each for each in status.conditions if each.type.startswith(TYPE) and each.message]
    if not parts:
        return workload
    parts.sort(key=lambda each: (len(each.type), each.type))
    notes = _read("".join(each.message for each in parts))
    status = without_packing(status)
    status = replace(status, conditions=(*status.conditions, _UNPACKED))
    if notes is None or notes.seal != _seal(status):
        return replace(workload, status=status)
    if (admission := status.admission) and notes.idle_sets:
        busy = (each for each in admission.pod_set_assignments if each.name not in notes.idle_sets)
        status = replace(status, admission=replace(admission, pod_set_assignments=tuple(busy)))
    unhealthy = status.unhealthy_nodes + notes.more_unhealthy
    status = replace(status, closeknit=notes.extras, unhealthy_nodes=unhealthy)
    return replace(workload, status=status)


def _read(text: str) -> _Notes | None:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST)
        return msgspec.json.decode(data, type=_Notes)
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None


def _seal(status: wire.WorkloadStatus) -> int:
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
