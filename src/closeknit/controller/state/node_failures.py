"""Finds failed nodes from the behavior of a gang's pods. The engine decides what to do."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from closeknit.apis.core import Pod
from closeknit.apis.meta import Flag, is_condition_true
from closeknit.apis.scalars import to_time
from closeknit.apis.workload import BadNode
from closeknit.controller.state import dead_nodes
from closeknit.controller.state.pod_groups import is_pod_group
from closeknit.controller.state.ranks import Ranks
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.pods import is_stuck, node_of
from closeknit.engine import Engine
from closeknit.engine.nodes.health import OUT_OF_SERVICE
from closeknit.jobs import adapter_for, suspend
from closeknit.model import Policy, ReleaseBlockers, Verdict
from closeknit.model.health import CLOSED, DRAINED

_TRIES = 3
_SCHEDULER_TIMEOUT = 10.0
"""kube-scheduler's longest pause between two tries of a pod."""
_UNSCHEDULABLE = Flag("PodScheduled", "False", "Unschedulable")
_REFUSED = "kube-scheduler refuses its pod there"
_REJECTIONS = (
    "OutOf",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "NodeAffinity",
    "NodePorts",
    "NodeShutdown",
    "TaintToleration",
    "AppArmor",
    "SysctlForbidden",
    "PodOSNotSupported",
)


def note_end(record: GangRecord, pod: Pod, policy: Policy, now: float) -> None:
    node, status = pod.spec.node_name, pod.status
    if pod.metadata.deletion_timestamp or not record.admission or record.job is None:
        return
    pod_set, _ = adapter_for(record.job).slot(record.job, pod)
    if status.phase == "Succeeded":
        del record.failures[pod_set, node]
    elif status.reason.startswith(_REJECTIONS):
        _exclude_node(record, node, f"its kubelet rejected a pod ({status.reason})", policy, now)
    else:
        record.failures[pod_set, node] += 1


def gather(
    record: GangRecord,
    ranks: Sequence[Ranks],
    pins: Sequence[tuple[Pod, str]],
    release_blockers: ReleaseBlockers,
    engine: Engine,
    now: float,
) -> float | None:
    """Note the nodes that its ranks should leave. Returns when to look again."""
    slots, policy = Counter(node for each in ranks for node in each.nodes), engine.policy
    pods = [pod for each in ranks for _, pod in each.pods]
    unbound = [pod for pod in pods if node_of(pod) and not pod.spec.node_name]
    # A cordon or a taint takes a node from pods still to come, but not from those on it.
    awaited = {node for _, node in pins} | set(map(node_of, unbound))
    lost = awaited.intersection(release_blockers.lost)
    record.closed = dict.fromkeys(lost, CLOSED)
    unreachable = engine.unreachable(now) if policy.health.swaps_dead_nodes else {}
    _forgive(record, dead_nodes.EVIDENCE, slots.keys() - unreachable.keys())
    for node in dead_nodes.dead_nodes(record, ranks, unreachable):
        _exclude_node(record, node, dead_nodes.EVIDENCE, policy, now)
    for node in [node for each in ranks for node in _failing(record, each, engine)]:
        _exclude_node(record, node, f"its pod failed {_TRIES} times while others ran", policy, now)
    return _note_refusals(record, slots, pods, release_blockers, policy, now)


def note_drains(
    record: GangRecord, drained: Sequence[Pod], lost: Collection[str], policy: Policy, now: float
) -> None:
    """Note the nodes that a drain has taken a pod from. `lost` could not take a new one."""
    _forgive(record, DRAINED, {each.name for each in record.status.closeknit.bad_nodes} - {*lost})
    # Stopping a pod group would delete its pods past their disruption budget, so it waits instead.
    if suspend.gates_its_pods(record.job) and not is_pod_group(record):
        for node in sorted({pod.spec.node_name for pod in drained}.intersection(lost)):
            _exclude_node(record, node, DRAINED, policy, now)


def _note_refusals(
    record: GangRecord,
    slots: Counter[str],
    pods: Sequence[Pod],
    release_blockers: ReleaseBlockers,
    policy: Policy,
    now: float,
) -> float | None:
    """Exclude each node where kube-scheduler goes on refusing a pod."""
    waiting = (pod for pod in pods if node_of(pod) in slots and not pod.spec.node_name)
    refused = {p.metadata.key: node_of(p) for p in waiting if _UNSCHEDULABLE in p.status.conditions}
    nodes = set(refused.values())
    _forgive(record, _REFUSED, slots.keys() - nodes)  # Until the rank moves, its pod may yet bind.
    kept = record.status.closeknit.bad_nodes
    left = sum(each.evidence == _REFUSED and each.name not in slots for each in kept)
    # Where no node will do, time after time, the job is to blame.
    if release_blockers.leaving or (nodes >= slots.keys() and left >= (_TRIES - 1) * len(slots)):
        refused = {}
    # Under a spread or an affinity, each pod that binds may let the next one follow.
    if any(pod.spec.node_name and pod.metadata.key in record.unschedulable for pod in pods):
        record.unschedulable = {}
    record.unschedulable = {key: record.unschedulable.get(key, now) for key in refused}
    due = min(record.unschedulable.values(), default=-math.inf) + _SCHEDULER_TIMEOUT
    if now < due:
        return due
    # Those that are refused together move together, so that they can stay in one domain.
    for node in refused.values():
        _exclude_node(record, node, _REFUSED, policy, now)
    return None


def refusal(record: GangRecord) -> str | None:
    """What is held against a node that the gang has found no replacement for."""
    awaited = {each.name for each in record.status.unhealthy_nodes}
    noted = (each for each in record.status.closeknit.bad_nodes if each.name in awaited)
    failed = (each for each in noted if each.evidence != DRAINED)
    return next((f"Node {each.name} failed: {each.evidence}." for each in failed), None)


def is_stranded(record: GangRecord, pod: Pod, engine: Engine, now: float) -> bool:
    """Whether a deleted pod's node is gone, out of service, dead, or silent past the deadline."""
    name, due = pod.spec.node_name, pod.metadata.deletion_timestamp
    noted = ((each.name, each.evidence) for each in record.status.closeknit.bad_nodes)
    if (name, dead_nodes.EVIDENCE) in noted and name in engine.unreachable(now):
        return True
    if not name or due is None or engine.health(name, now).verdict is not Verdict.FAULTY:
        return False
    node = engine.node(name)
    if node is None or any(taint.key == OUT_OF_SERVICE for taint in node.taints):
        return True
    since = next((each.since for each in node.conditions if each.type == "Ready"), None)
    silent = not node.ready and now >= (since or 0.0) + engine.policy.health.unready_after
    return silent or is_stuck(pod, now)


def _failing(record: GangRecord, ranks: Ranks, engine: Engine) -> Iterator[str]:
    """Nodes where a pod set's rank keeps failing, while its ranks on another node never have.

    Only like pods are compared. An MPI launcher restarts until its idle workers answer.
    """
    slots = Counter(ranks.nodes)
    # The control plane marks the pods of a node that is not Ready as not ready themselves.
    pods = [p for _, p in ranks.pods if (on := engine.node(p.spec.node_name)) is None or on.ready]
    failures = Counter({node: record.failures[ranks.quota.pod_set, node] for node in slots})
    tries = {node: failures[node] // count for node, count in slots.items()}
    restarts: Counter[str] = Counter()
    for pod in pods:
        node = pod.spec.node_name
        count = max((each.restart_count for each in pod.status.container_statuses), default=0)
        restarts[node] += count
        if node in tries and not is_condition_true(pod.status.conditions, "Ready"):
            tries[node] = max(tries[node], failures[node] // slots[node] + count)
    running = {pod.spec.node_name for pod in pods if pod.status.phase == "Running"}
    if any(not failures[node] and not restarts[node] for node in running):
        yield from (node for node in tries if tries[node] >= _TRIES)


def _forgive(record: GangRecord, evidence: str, nodes: Collection[str]) -> None:
    noted = record.status.closeknit.bad_nodes
    kept = tuple(each for each in noted if each.evidence != evidence or each.name not in nodes)
    if kept != noted:
        record.update_own_status(bad_nodes=kept)


def _exclude_node(record: GangRecord, node: str, evidence: str, policy: Policy, now: float) -> None:
    """For the quiet period only, so that a job is never locked out of the only nodes there are."""
    noted = record.status.closeknit.bad_nodes
    record.failures = Counter({at: n for at, n in record.failures.items() if at[1] != node})
    if all(each.name != node for each in noted):
        until = to_time(math.ceil(now + max(policy.health.quiet_period, _SCHEDULER_TIMEOUT)))
        record.update_own_status(bad_nodes=(*noted, BadNode(node, evidence, until)))


def is_lost_head(record: GangRecord, pod: Pod) -> bool:
    """Whether this is the job's head, and is being taken away although it has not failed."""
    if record.job is None or record.admission is None:
        return False
    adapter, conditions = adapter_for(record.job), pod.status.conditions
    if not adapter.has_had_head(record.job) or adapter.slot(record.job, pod)[0] != adapter.head:
        return False
    deleted = bool(pod.metadata.deletion_timestamp) and is_condition_true(conditions, "Ready")
    return deleted or is_condition_true(conditions, "DisruptionTarget")
