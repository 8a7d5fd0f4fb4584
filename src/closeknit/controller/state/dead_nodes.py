"""Finds the unreachable nodes that a gang gains nothing by waiting for.

A node that stops answering may only be cut off from the control plane, so it is normally given
`health.unreadyAfter`. But if every other rank has failed or restarted since its last heartbeat,
the training has stopped already.
"""

from collections.abc import Iterator, Mapping, Sequence

from closeknit.apis.core import Pod
from closeknit.apis.jobs import RayCluster
from closeknit.apis.scalars import to_seconds
from closeknit.controller.state.ranks import Ranks
from closeknit.controller.state.record import GangRecord
from closeknit.jobs import adapter_for
from closeknit.model import count_gpus

EVIDENCE = "it is unreachable, and the job's other ranks have stopped since its last heartbeat"

_SERVING = ("StatefulSet", "ReplicaSet")
_SWAP_TAKES = 15.0
"""A pod that is made this soon after a swap may be the moved rank's, and so shows no failure."""


def dead_nodes(
    record: GangRecord, ranks: Sequence[Ranks], unreachable: Mapping[str, float]
) -> list[str]:
    """`unreachable` gives the last heartbeat of each such node."""
    silent = sorted({node for each in ranks for node in each.nodes if node in unreachable})
    if not silent or _serves(record):
        return []
    # A launcher or a head that uses no GPU says nothing of the training.
    training = [each for each in ranks if count_gpus(each.quota.requests)] or ranks
    slots = [node in unreachable for each in training for node in each.nodes]
    # Vacant ranks may be those of pods that have succeeded, or of a stage that has not begun.
    if sum(each.due for each in training) <= sum(slots):
        return []
    others = [p for each in training for _, p in each.pods if p.spec.node_name not in unreachable]
    return [name for name in silent if _have_stopped(record, others, unreachable[name])]


def _have_stopped(record: GangRecord, pods: Sequence[Pod], since: float) -> bool:
    if any(_runs_on(record, pod, since) for pod in pods):
        return False
    # A job that works through its completions has a gap after each, so it must show a failure.
    failed = record.failures.total() or any(at >= since for pod in pods for at in _restarts(pod))
    return bool(failed or not _completed(record))


def _completed(record: GangRecord) -> bool:
    return bool(record.job and adapter_for(record.job).completed(record.job))


def _serves(record: GangRecord) -> bool:
    """Replicas that serve do not stop together, so their restarts prove nothing."""
    owners = (pod.metadata.owner for pod in record.pods.values())
    return isinstance(record.job, RayCluster) or any(o and o.kind in _SERVING for o in owners)


def _runs_on(record: GangRecord, pod: Pod, since: float) -> bool:
    if pod.status.phase != "Running" or any(at >= since for at in _restarts(pod)):
        return False
    own = record.status.closeknit
    swaps = (each.at.timestamp() + _SWAP_TAKES for each in own.swaps)
    latest = max(since, to_seconds(own.released_at) or since, *swaps)
    replaces_another = (to_seconds(pod.metadata.creation_timestamp) or 0) > latest
    return not replaces_another or _completed(record)


def _restarts(pod: Pod) -> Iterator[float]:
    """The times at which its containers are known to have failed or been started again."""
    for each in pod.status.container_statuses:
        ends = filter(None, (each.state.terminated, each.last_state.terminated))
        times = [end.finished_at for end in ends if end.exit_code or each.restart_count]
        times += (
            [each.state.running.started_at] if each.state.running and each.restart_count else []
        )
        yield from (time.timestamp() for time in times if time)
