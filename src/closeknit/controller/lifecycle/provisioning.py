"""Answers the admission checks that ask an autoscaler for nodes, from their ProvisioningRequests.

A request serves one reservation of quota. It is deleted when that ends, and a retry makes another.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.autoscaling import CLASS_NAME, CONSUMES, ProvisioningRequest
from closeknit.apis.workload import CheckState, PodSetUpdate
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state import check_list
from closeknit.controller.state.pod_groups import is_pod_group
from closeknit.controller.state.record import GangRecord, is_newer
from closeknit.convert.state.check_states import PENDING, READY, REJECTED, RETRY
from closeknit.model.admission_checks import ProvisioningConfig

_MAX_NAME = 253


class Wanted(NamedTuple):
    """The request that one check of a gang stands on, whether or not it exists yet."""

    check: CheckState
    name: str
    config: ProvisioningConfig


class Provisioning:
    """The ProvisioningRequests that exist, and the verdicts that follow from them."""

    def __init__(self, transitions: Transitions) -> None:
        self._engine, self._wake = transitions.engine, transitions.wake
        self._requests: dict[str, dict[str, ProvisioningRequest]] = defaultdict(dict)
        """By their Workload's key, and then by name."""
        self._owners: dict[str, str] = {}

    def put(self, request: ProvisioningRequest) -> None:
        meta, owner = request.metadata, request.metadata.owner
        if owner and owner.kind == "Workload":
            key = self._owners[meta.key] = f"{meta.namespace}/{owner.name}"
            if is_newer(request, self._requests[key].get(meta.name)):
                self._requests[key][meta.name] = request
                self._wake(key)

    def delete(self, namespace: str, name: str) -> None:
        if key := self._owners.pop(f"{namespace}/{name}", None):
            del self._requests[key][name]
            if not self._requests[key]:
                del self._requests[key]
            self._wake(key)

    def missing(self, record: GangRecord) -> list[Wanted]:
        """The requests to create. One whose name is still taken waits for the deletion."""
        taken = self._requests.get(record.key, {})
        pending = (each for each in self._wanted(record) if each.check.state == PENDING)
        return [each for each in pending if record.is_reserved and each.name not in taken]

    def surplus(self, record: GangRecord) -> list[ProvisioningRequest]:
        """The requests to delete. A running job keeps its own, as its nodes may go with them."""
        requests = () if record.is_admitted else self._requests.get(record.key, {}).values()
        if not requests:
            return []
        used = [self._request(record, each) for each in self._wanted(record)]
        return [r for r in requests if r not in used and not r.metadata.deletion_timestamp]

    def answer(self, record: GangRecord, now: float) -> None:
        for wanted in self._wanted(record):
            if wanted.check.state in (PENDING, READY):
                check_list.put(record, [self._verdict(record, wanted, now)])

    def give_up(self, record: GangRecord, message: str, now: float) -> bool:
        """Count nodes that did not hold the gang as a failure. False if it asked for none."""
        failed = [_failed(each, message, now) for each in self._wanted(record)]
        check_list.put(record, failed)
        return bool(failed)

    def _wanted(self, record: GangRecord) -> Iterator[Wanted]:
        needed = self._engine.checks_for(record.gang, record.admission) if record.admission else []
        for check in record.status.admission_checks:
            if check.name in needed and (config := self._engine.provisioning_for(check.name)):
                workload, attempt = record.desired_workload.metadata.name, check.retry_count or 0
                yield Wanted(check, limited(f"{workload}-{check.name}-{attempt + 1}"), config)

    def _request(self, record: GangRecord, wanted: Wanted) -> ProvisioningRequest | None:
        """None also where the one of that name was made for an earlier reservation or config."""
        request = self._requests.get(record.key, {}).get(wanted.name)
        if request is None or request.metadata.deletion_timestamp:
            return None
        # One that Kueue made has no such note, and holds until closeknit evicts the job.
        unnoted = None if record.status.closeknit.last_eviction else reserved_at(record)
        if request.metadata.annotations.get(keys.RESERVED_AT, unnoted) != reserved_at(record):
            return None
        config, spec = wanted.config, request.spec
        fixed = {k: v for k, v in config.parameters.items() if k not in own_parameters(record)}
        same = spec.provisioning_class_name == config.class_name
        same = same and fixed.items() <= spec.parameters.items()
        return request if same or wanted.check.state != PENDING else None

    def _verdict(self, record: GangRecord, wanted: Wanted, now: float) -> CheckState:
        check, request = wanted.check, self._request(record, wanted)
        if request is None:
            error = record.request_error
            return replace(check, message=error) if error and check.state == PENDING else check
        conditions = request.status.conditions
        said = {
            each.type: each.message or each.type for each in conditions if each.status == "True"
        }
        if "CapacityRevoked" in said:  # Its nodes have gone, so new pods would wait for ever.
            return check_list.judged(check, REJECTED, said["CapacityRevoked"], now)
        if record.is_admitted:
            return check
        if failure := said.get("Failed") or said.get("BookingExpired"):
            return _failed(wanted, failure, now)
        if check.state == READY:
            return check
        if "Provisioned" in said:
            passed = check_list.judged(check, READY, said["Provisioned"], now)
            return replace(passed, pod_set_updates=_updates(record, wanted.config, request))
        progress = next((each.message for each in conditions if each.type == "Provisioned"), "")
        waits = f"The autoscaler has not granted ProvisioningRequest {wanted.name} yet."
        return replace(check, message=progress or waits)


def reserved_at(record: GangRecord) -> str:
    reserved = record.condition("QuotaReserved")
    since = reserved and reserved.last_transition_time
    return since.isoformat() if since else ""


def own_parameters(record: GangRecord) -> dict[str, str]:
    """The parameters that the job's annotations give. A pod group's are on its pods."""
    workload, prefix = record.desired_workload, keys.PROVISIONING_PARAMETER
    sources = [(record.job or workload).metadata]
    if is_pod_group(record):
        sources[:0] = (each.template.metadata for each in workload.spec.pod_sets)
    given = (item for meta in sources for item in meta.annotations.items())
    return {key.removeprefix(prefix): value for key, value in given if key.startswith(prefix)}


def limited(name: str) -> str:
    """The name, or where that is too long for an object, its beginning and a hash."""
    digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()[:5]
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 6].rstrip('.')}-{digest}"


def _failed(wanted: Wanted, message: str, now: float) -> CheckState:
    config, retries = wanted.config, wanted.check.retry_count or 0
    if retries >= config.retries:
        return check_list.judged(wanted.check, REJECTED, message, now)
    delay = min(config.backoff * 2 ** min(retries, 32), config.max_backoff)
    return replace(
        check_list.judged(wanted.check, RETRY, message, now), requeue_after_seconds=delay
    )


def _updates(
    record: GangRecord, config: ProvisioningConfig, request: ProvisioningRequest
) -> tuple[PodSetUpdate, ...]:
    """What ties the pods to their request, and to the very nodes that it has brought."""
    details, name = request.status.provisioning_class_details, request.metadata.name
    notes = {CONSUMES: name, CLASS_NAME: request.spec.provisioning_class_name}
    selector = {
        key: details[detail] for key, detail in config.selectors.items() if detail in details
    }
    covered = (each for each in record.gang.pod_sets if config.covers(each.requests))
    return tuple(PodSetUpdate(each.name, {}, notes, selector) for each in covered)
