"""The status of queues, cohorts, bookings and the policy; and the cluster's warnings."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeAlias

import msgspec

from closeknit.apis import kinds
from closeknit.apis.codec import to_tree
from closeknit.apis.kinds import Kind
from closeknit.apis.kueue import ClusterQueueStatus
from closeknit.apis.meta import Condition, Object
from closeknit.apis.patches import merge_patch
from closeknit.apis.scalars import FieldError, to_time
from closeknit.controller.state.record import with_condition
from closeknit.convert.objects import run_times
from closeknit.convert.objects.admission_checks import PROVISIONING
from closeknit.convert.objects.bookings import write_booking_status
from closeknit.convert.objects.usage_history import CONDITION, write_history
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.kube import Client, KubeError
from closeknit.model import QueueStatus, Usage, format_amount
from closeknit.model.decay import DecayedUsage

log = logging.getLogger(__name__)

_Key: TypeAlias = tuple[Kind[Object], str, str]
_Tree: TypeAlias = dict[str, Any]

_GAP = 1.0
_WARNINGS_GAP = 5.0
_LARGEST_SHARE = 2**63 - 1


class _Metadata(msgspec.Struct):
    generation: int = 0
    uid: str = ""


class _Stored(msgspec.Struct):
    metadata: _Metadata
    spec: _Tree = {}
    status: _Tree = {}


class QueueStatuses:
    """The loop that writes the changed statuses of queues, cohorts, bookings and the policy."""

    def __init__(self, client: Client, sync: EngineSync) -> None:
        self._client = client
        self._sync = sync
        self._engine = sync.engine
        self._stored: dict[_Key, _Stored] = {}
        self._stale = True

    def put(self, kind: Kind[Object], namespace: str, name: str, body: msgspec.Raw) -> None:
        stored = self._stored[kind, namespace, name] = msgspec.json.decode(body, type=_Stored)
        if kind == kinds.CLUSTER_QUEUE:
            with suppress(msgspec.ValidationError, FieldError):  # The queue is warned of it.
                kept = run_times.to_run_times(msgspec.convert(stored.status, ClusterQueueStatus))
                self._engine.restore_run_times(name, kept)
        self._stale = True

    def delete(self, kind: Kind[Object], namespace: str, name: str) -> None:
        self._stored.pop((kind, namespace, name), None)

    async def run(self) -> None:
        await asyncio.gather(self._publish(), self._log_warnings())

    async def _publish(self) -> None:
        version = -1
        refused: set[object] = set()
        while True:
            if self._stale or version != self._engine.version:
                self._stale, version = False, self._engine.version
                for key in list(self._stored):
                    try:
                        await self._write(key)
                    except KubeError as error:
                        news = error.refused and key not in refused
                        refused |= {key} if news else set()
                        level = logging.WARNING if news else logging.DEBUG
                        log.log(level, "The status of %s was not written: %s", key[2], error)
                        self._stale = True
                    await asyncio.sleep(0)
            await asyncio.sleep(_GAP)

    async def _log_warnings(self) -> None:
        logged: set[str] = set()
        version = -1
        while True:
            # Objects applied together arrive apart, and would be warned of in between.
            await asyncio.sleep(_WARNINGS_GAP)
            if version != self._engine.version:
                version = self._engine.version
                warnings = {*self._sync.warnings(), *self._engine.warnings()}
                for warning in sorted(warnings - logged):
                    log.warning("%s", warning)
                logged = warnings

    async def _write(self, key: _Key) -> None:
        if stored := self._stored.get(key):
            kind, namespace, name = key
            status = to_tree(self._status(key, stored))
            if stored.status != status:
                patch = {"status": merge_patch(stored.status, status)}
                if kind == kinds.BOOKING:  # A new one of the same name must inherit no promise.
                    patch["metadata"] = {"uid": stored.metadata.uid}
                await self._client.patch(f"{kind.path(namespace, name)}/status", patch)
                stored.status = status

    def _check_status(self, name: str, stored: _Stored) -> _Tree:
        """Nothing for an AdmissionCheck that is another controller's."""
        if stored.spec.get("controllerName") != PROVISIONING:
            return {}
        known = self._sync.value(kinds.ADMISSION_CHECK, name)
        problem = self._engine.check_problem(name) if known else "cannot be read"
        verdict = ("BadParametersRef", f"It {problem}.") if problem else ("Active", "It is active.")
        return {"conditions": _conditions(stored, "Active", not problem, *verdict)}

    def _booking_status(self, name: str, stored: _Stored) -> _Tree:
        found = self._engine.booking(name)
        if error := self._sync.error(kinds.BOOKING, name):
            problem = f"{error.problem}. Its last valid version, if any, stays in force."
            conditions = _conditions(stored, "Accepted", False, "Invalid", problem)
            # That version's nodes go on changing, and a restart takes them from here.
            kept = to_tree(write_booking_status(found)) if found else stored.status
            return {"phase": "Refused"} | kept | {"conditions": conditions}
        if found is None:
            return stored.status  # The engine has yet to judge it.
        accepted = found.promise is not None and not found.refusal
        reason = found.refusal.reason if found.refusal else found.phase.value
        verdicts = [("Accepted", accepted, reason, found.message)]
        if lack := found.shortfall:
            verdicts.append(("Whole", False, lack.reason, lack.message))
        elif found.usable:
            verdicts.append(("Whole", True, "Whole", "All its nodes are picked and usable."))
        conditions = [c for v in verdicts for c in _conditions(stored, *v) if c["type"] == v[0]]
        return {**to_tree(write_booking_status(found)), "conditions": conditions}

    def _status(self, key: _Key, stored: _Stored) -> _Tree:
        kind, namespace, name = key
        error = self._sync.error(kind, f"{namespace}/{name}".lstrip("/"))
        if kind == kinds.BOOKING:
            return self._booking_status(name, stored)
        if kind == kinds.ADMISSION_CHECK:
            return stored.status | self._check_status(name, stored)
        if kind in (kinds.COHORT, kinds.POLICY):
            problem = error and f"{error.problem}. Its last valid version, if any, stays in force."
            verdict = ("Invalid", problem) if problem else ("Valid", "It is in force.")
            status = {"conditions": _conditions(stored, "Valid", not error, *verdict)}
            if kind == kinds.COHORT and self._engine.policy.fair_sharing and not error:
                status["fairSharing"] = _share(self._engine.cohort_share(name))
            return status
        if self._sync.value(kind, f"{namespace}/{name}".lstrip("/")) is None:
            problem = f"{error.problem}." if error else ""
            return {"conditions": _conditions(stored, "Active", False, "Invalid", problem)}
        if kind == kinds.LOCAL_QUEUE:
            local = self._engine.local_queue_status(namespace, name)
            past = {"fairSharing": _past_usage(local.past_usage)} if local.past_usage else {}
            return _queue(stored, local, borrows=False) | past
        queue = self._engine.queue_status(name)
        fair = {"fairSharing": _share(queue.share)} if self._engine.policy.fair_sharing else {}
        status = _queue(stored, queue, borrows=True) | fair
        if queue.history:
            usage = write_history(queue.history)
            status["conditions"] = _keeping(status["conditions"], CONDITION, usage)
        times = run_times.write_run_times(self._engine.run_times(name))
        status["conditions"] = _keeping(status["conditions"], run_times.CONDITION, times)
        return status


def _conditions(stored: _Stored, type_: str, true: bool, reason: str, message: str) -> Any:
    old: tuple[Condition, ...] = ()
    with suppress(msgspec.ValidationError):
        old = msgspec.convert(stored.status.get("conditions", ()), tuple[Condition, ...])
    new = to_tree(with_condition(old, type_, true, reason, message, time.time()))
    judged = {"observedGeneration": stored.metadata.generation}
    return [each | judged if each["type"] == type_ else each for each in new]


def _keeping(conditions: list[_Tree], type_: str, message: str | None) -> list[_Tree]:
    """The conditions with one that keeps a record in its message. It is left out without one."""
    old = next((each for each in conditions if each["type"] == type_), None)
    others = [each for each in conditions if each is not old]
    if message is None:
        return others
    new = Condition(type_, "True", "Measured", "", to_time(time.time()))
    return [*others, (old or to_tree(new)) | {"message": message}]


def _by_flavor(usage: Iterable[Usage], borrows: bool) -> list[_Tree]:
    by_flavor = defaultdict(list)
    for each in usage:
        amounts = {"total": each.total, **({"borrowed": each.borrowed} if borrows else {})}
        spelt = {field: format_amount(each.resource, amount) for field, amount in amounts.items()}
        by_flavor[each.flavor].append({"name": each.resource, **spelt})
    return [{"name": name, "resources": resources} for name, resources in by_flavor.items()]


def _queue(stored: _Stored, status: QueueStatus, borrows: bool) -> _Tree:
    active = status.reason == "Ready"
    return {
        "conditions": _conditions(stored, "Active", active, status.reason, status.message),
        "pendingWorkloads": status.pending,
        "reservingWorkloads": status.admitted + status.reserved,
        "admittedWorkloads": status.admitted,
        "flavorsReservation": _by_flavor(status.usage, borrows),
        "flavorsUsage": _by_flavor((each.admitted for each in status.usage), borrows),
    }


def _past_usage(usage: DecayedUsage) -> _Tree:
    """Kueue's schema requires a share too, which means nothing for a LocalQueue."""
    consumed = {name: f"{n:.9f}".rstrip("0").rstrip(".") for name, n in usage.amounts.items()}
    status = {"consumedResources": consumed, "lastUpdate": to_time(usage.at)}
    return {"weightedShare": 0, "admissionFairSharingStatus": status}


def _share(share: Fraction | None) -> _Tree:
    """In thousandths, rounded up, as Kueue reports it."""
    thousandths = _LARGEST_SHARE if share is None else math.ceil(share * 1000)
    return {"weightedShare": min(thousandths, _LARGEST_SHARE)}
