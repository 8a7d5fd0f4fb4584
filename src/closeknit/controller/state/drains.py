"""Finds the pods that a drain takes from a gang, whether by `kubectl drain` or an autoscaler."""

from closeknit.apis.core import Pod
from closeknit.apis.meta import Flag
from closeknit.controller.state.record import GangRecord
from closeknit.engine import Engine

_EVICTED = Flag("DisruptionTarget", "True", "EvictionByEvictionAPI")
_DRAINING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
"""The taints that autoscalers use in place of a cordon."""


def note_eviction(record: GangRecord, pod: Pod) -> None:
    """Call it on each event for a pod, since an evicted one may be gone by the next review."""
    if pod.metadata.deletion_timestamp and _EVICTED in pod.status.conditions:
        record.evicted_pods[pod.metadata.uid] = pod


def take_drained_pods(record: GangRecord, engine: Engine) -> list[Pod]:
    """Its pods that have been evicted since the last call, from nodes that take no new ones."""
    pods, record.evicted_pods = record.evicted_pods.values(), {}
    return [pod for pod in pods if _is_closed(engine, pod.spec.node_name)]


def _is_closed(engine: Engine, name: str) -> bool:
    node = engine.node(name)
    return node is not None and (node.cordoned or any(t.key in _DRAINING for t in node.taints))
