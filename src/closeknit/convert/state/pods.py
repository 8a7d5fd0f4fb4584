"""What a gang's pods say about it: which pod set each is in, and where it is."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from closeknit.apis import keys
from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.apis.workload import Workload
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.workloads.nodes_and_pods import STUCK_AFTER
from closeknit.jobs import adapter_for
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.membership import name_order
from closeknit.model import HOSTNAME

IndexedPod: TypeAlias = tuple[int | None, Pod]


def node_of(pod: Pod) -> str:
    """The node that it is bound to, or is pinned to and about to be bound to."""
    if pod.spec.node_name or is_gated(pod):
        return pod.spec.node_name
    return pod.metadata.annotations.get(keys.NODE, "")


def destination(pod: Pod, sync: EngineSync) -> str:
    """Like `node_of`, but also for a pod that Kueue has pinned."""
    hostname = "" if is_gated(pod) else pod.spec.node_selector.get(HOSTNAME, "")
    return node_of(pod) or (hostname and sync.node_named(hostname))


def is_stuck(pod: Pod, now: float) -> bool:
    """Whether it was deleted so long ago that it is no longer expected to go."""
    due = pod.metadata.deletion_timestamp
    return due is not None and now > due.timestamp() + STUCK_AFTER


def live_pods(owner: Object, pods: Iterable[Pod]) -> dict[str, list[IndexedPod]]:
    """Each pod set's pods that are not being deleted, in order of index, then of name.

    `owner` is their job, or else their Workload.
    """
    by_set: dict[str, list[IndexedPod]] = defaultdict(list)
    for pod in pods:
        if not pod.metadata.deletion_timestamp:
            pod_set, index = _slot(owner, pod)
            by_set[pod_set].append((index, pod))
    for members in by_set.values():
        members.sort(key=lambda member: (member[0] or 0, *name_order(member[1])))
    return by_set


def _slot(owner: Object, pod: Pod) -> tuple[str, int | None]:
    if not isinstance(owner, Workload):
        return adapter_for(owner).slot(owner, pod)
    sets = owner.spec.pod_sets
    return sets[0].name if len(sets) == 1 else pod.metadata.labels.get(keys.POD_SET, ""), None
