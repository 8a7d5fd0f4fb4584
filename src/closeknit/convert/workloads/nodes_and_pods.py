"""Converts nodes, pods, namespaces and disruption budgets to the model. Raises FieldError."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from closeknit import model
from closeknit.apis import core as wire
from closeknit.apis import keys
from closeknit.apis.meta import is_condition_true
from closeknit.apis.scalars import FieldError, shown, thousandths, to_resources, to_seconds
from closeknit.convert.objects.pod_constraints import host_ports, to_terms
from closeknit.convert.objects.requests import pod_requests
from closeknit.convert.objects.selectors import to_selector, to_taints
from closeknit.convert.workloads.catalog import Catalog
from closeknit.model.gpu_errors import Machine, grade_condition
from closeknit.model.pod_constraints import NOTHING

STUCK_AFTER = 300.0
"""How long past the end of its grace period a deleted pod is still expected to go."""

USUAL_POD_SLOTS = 110
_SETTLING_IN = 600.0
_MAX_EVIDENCE = 300
_GPU_COUNT = "nvidia.com/gpu.count"
_GPU_PRODUCT = "nvidia.com/gpu.product"
_NVSENTINEL = ("Gpu", "SysLogs")
"""How the types of NVSentinel's conditions begin."""


def to_node(obj: wire.Node) -> model.Node:
    """Convert a Node, with the API server's defaults and the kubelet's default number of pods."""
    status = obj.status
    amounts = thousandths(status.allocatable, "status.allocatable")
    amounts = amounts or thousandths(status.capacity, "status.capacity")
    if amounts:
        amounts.setdefault(model.PODS, USUAL_POD_SLOTS * 1000)
    return model.Node(
        name=obj.metadata.name,
        labels=model.FrozenMap(obj.metadata.labels),
        allocatable=to_resources(amounts),
        taints=to_taints(obj.spec.taints),
        ready=is_condition_true(status.conditions, "Ready"),
        cordoned=obj.spec.unschedulable,
        conditions=tuple(_condition(each, obj) for each in status.conditions),
        installed_gpus=_installed_gpus(obj),
    )


def _condition(condition: wire.NodeCondition, obj: wire.Node) -> model.NodeCondition:
    """Convert a condition, less what heartbeats change, so that a healthy node compares equal."""
    since = to_seconds(condition.last_transition_time)
    joined = to_seconds(obj.metadata.creation_timestamp)
    healthy = (condition.status == "True") == (condition.type == "Ready")
    # A problem detector's first report on a new node is not a recovery from a fault.
    settling = since is not None and joined is not None and since < joined + _SETTLING_IN
    if healthy and settling and condition.type != "Ready":
        since = None
    message = "" if healthy else condition.message
    at_worst = model.Verdict.FAULTY
    if message and condition.type.startswith(_NVSENTINEL):
        offered = to_resources(thousandths(obj.status.allocatable, "status.allocatable"))
        gpus = max(_installed_gpus(obj), model.count_gpus(offered))
        machine = Machine(obj.metadata.labels.get(_GPU_PRODUCT, ""), gpus)
        at_worst = grade_condition(condition.type, message, machine) or at_worst
    heartbeat = to_seconds(condition.last_heartbeat_time) if condition.status == "Unknown" else None
    evidence = message[:_MAX_EVIDENCE]
    return model.NodeCondition(
        condition.type, condition.status, since, evidence, heartbeat, at_worst
    )


def _installed_gpus(obj: wire.Node) -> int:
    capacity = to_resources(thousandths(obj.status.capacity, "status.capacity"))
    labelled = obj.metadata.labels.get(_GPU_COUNT, "")
    counted = int(labelled) if re.fullmatch(r"[0-9]{1,4}", labelled) else 0
    return max(model.count_gpus(capacity), counted)


def node_warnings(obj: wire.Node) -> Iterator[str]:
    if not any(each.type == "Ready" for each in obj.status.conditions):
        yield 'it is not used, because status.conditions lacks {type: Ready, status: "True"}'
    elif not (obj.status.allocatable or obj.status.capacity):
        yield "it is not used, because status.allocatable is empty"


def to_namespace(obj: wire.Namespace) -> model.Namespace:
    labels = {**obj.metadata.labels, "kubernetes.io/metadata.name": obj.metadata.name}
    return model.Namespace(obj.metadata.name, model.FrozenMap(labels))


def is_verification(pod: wire.Pod, catalog: Catalog) -> bool:
    """Whether it is a verification pod: one with negative priority that belongs to no queue."""
    meta = pod.metadata
    queued = keys.QUEUE in meta.labels or keys.WORKLOAD in meta.annotations
    return not queued and catalog.pod_priority(pod.spec) < 0


def to_bound_pod(pod: wire.Pod, gang: str | None, catalog: Catalog, now: float) -> model.BoundPod:
    state = model.PodState.RUNNING
    if due := pod.metadata.deletion_timestamp:
        late = now > due.timestamp() + STUCK_AFTER
        state = model.PodState.STUCK if late else model.PodState.LEAVING
    spec, meta, requests = pod.spec, pod.metadata, pod_requests(pod)
    if (ports := host_ports(spec)) or catalog.attachments.holds_claims(pod):
        requests = model.FrozenMap(catalog.attachments.of_pod(pod, Counter(requests | ports)))
    apart = spec.affinity.pod_anti_affinity.required if spec.affinity else ()
    ruled = bool(spec.affinity or spec.topology_spread_constraints)
    scheduled = pod.status.phase == "Running" or is_condition_true(
        pod.status.conditions, "PodScheduled"
    )
    return model.BoundPod(
        key=pod.metadata.key,
        node=pod.spec.node_name,
        requests=requests,
        gang=gang,
        state=state,
        verification=gang is None and is_verification(pod, catalog),
        labels=model.FrozenMap(meta.labels),
        anti_affinity=to_terms(apart, meta.namespace, meta.labels),
        pending=ruled and not scheduled,
    )


def to_budget(obj: wire.PodDisruptionBudget) -> model.DisruptionBudget:
    """Convert a PodDisruptionBudget.

    It allows nothing until Kubernetes has filled in its status.
    """
    selector = NOTHING if obj.spec.selector is None else to_selector(obj.spec.selector)
    allowed = obj.status.disruptions_allowed or 0
    return model.DisruptionBudget(obj.metadata.namespace, obj.metadata.name, selector, allowed)


def disruptions_allowed(obj: wire.PodDisruptionBudget, pods: Iterable[model.Labels]) -> int:
    """Compute `status.disruptionsAllowed` from the labels of the namespace's healthy pods."""
    selector = to_budget(obj).selector
    healthy = sum(selector.matches(labels) for labels in pods)
    if obj.spec.max_unavailable is not None:
        return min(healthy, _scaled(obj.spec.max_unavailable, healthy, "spec.maxUnavailable"))
    return max(0, healthy - _scaled(obj.spec.min_available or 0, healthy, "spec.minAvailable"))


def _scaled(value: int | str, total: int, field: str) -> int:
    if isinstance(value, int) and value >= 0:
        return value
    if not re.fullmatch(r"[0-9]{1,3}%", str(value)):
        raise FieldError(field, f"{shown(value)} is not a count, or a percentage such as 50%")
    return -(-int(str(value)[:-1]) * total // 100)
