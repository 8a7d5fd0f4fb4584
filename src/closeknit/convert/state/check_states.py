"""Reads a Workload's `status.admissionChecks`, and what the checks add to its pods."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from closeknit.apis.workload import PodSetUpdate, WorkloadStatus
from closeknit.convert.objects.selectors import to_tolerations
from closeknit.model import FrozenMap, Gang, PodSet, Suspended
from closeknit.model.admission_checks import AwaitingChecks, AwaitingNodes, CheckState
from closeknit.model.text import quote

PENDING, READY, RETRY, REJECTED = "Pending", "Ready", "Retry", "Rejected"


def is_reserved(status: WorkloadStatus) -> bool:
    """Whether its admission is only a reservation of quota."""
    admitted = next((each for each in status.conditions if each.type == "Admitted"), None)
    if status.admission is None or (admitted and admitted.status == "True"):
        return False
    reasons = AwaitingChecks.reason, AwaitingNodes.reason
    return bool(status.admission_checks or (admitted and admitted.reason in reasons))


def passed_updates(status: WorkloadStatus) -> tuple[PodSetUpdate, ...]:
    """The updates of the checks that have passed. One pod set may have several."""
    ready = (each for each in status.admission_checks if each.state == READY)
    return tuple(update for each in ready for update in each.pod_set_updates or ())


def final_updates(status: WorkloadStatus) -> tuple[PodSetUpdate, ...]:
    """The same, with one for each pod set."""
    updates = passed_updates(status)
    return tuple(merged(updates, name) for name in dict.fromkeys(each.name for each in updates))


def merged(updates: Iterable[PodSetUpdate], pod_set: str) -> PodSetUpdate:
    """All the updates of one pod set as one."""
    total = PodSetUpdate(pod_set)
    for each in (each for each in updates if each.name == pod_set):
        total = PodSetUpdate(
            pod_set,
            total.labels | each.labels,
            total.annotations | each.annotations,
            total.node_selector | each.node_selector,
            tuple(dict.fromkeys(total.tolerations + each.tolerations)),
        )
    return total


def clash(given: PodSetUpdate, update: PodSetUpdate) -> str | None:
    """Where an update would change a value that the pods are given already."""
    pairs: Mapping[str, tuple[dict[str, str], dict[str, str]]] = {
        "label": (given.labels, update.labels),
        "annotation": (given.annotations, update.annotations),
        "node selector": (given.node_selector, update.node_selector),
    }
    for what, (old, new) in pairs.items():
        for key in (key for key in sorted(new) if old.get(key, new[key]) != new[key]):
            return f"the {what} {key} of pod set {update.name} is {old[key]!r}, not {new[key]!r}"
    return None


def with_checks(gang: Gang, status: WorkloadStatus, *, admitted: bool) -> Gang:
    """The gang with its checks' verdicts, and with the node selectors and tolerations they add."""
    updates = status.closeknit.pod_set_updates if admitted else passed_updates(status)
    if updates:
        pod_sets = (_updated(each, merged(updates, each.name)) for each in gang.pod_sets)
        gang = replace(gang, pod_sets=tuple(pod_sets))
    if admitted or not status.admission_checks:
        return gang
    past = status.closeknit.last_eviction
    if isinstance(gang.blocked, Suspended) and past and past.cause == "Deactivated":
        gang = replace(gang, blocked=Suspended(f"{gang.blocked.cause} {past.message}"))
    said = (CheckState(e.name, e.state == READY, quote(e.message)) for e in status.admission_checks)
    return replace(gang, checks=tuple(said))


def _updated(pod_set: PodSet, update: PodSetUpdate) -> PodSet:
    nodes = pod_set.nodes
    selector = FrozenMap({**update.node_selector, **nodes.selector})
    tolerations = nodes.tolerations + to_tolerations(update.tolerations)
    return replace(pod_set, nodes=replace(nodes, selector=selector, tolerations=tolerations))
