"""Pods that Kueue queued one by one or gated for growth, seen as if closeknit had."""

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode
from closeknit.apis.core import Pod
from closeknit.apis.workload import Workload
from closeknit.jobs import membership, pod_owners, suspend
from closeknit.jobs.adapter import GATE, is_gated
from closeknit.jobs.pod_group_index import PodGroupIndex
from closeknit.kube import Client

_GROUPING = (keys.POD_GROUP, keys.GROUP_SIZE)


def as_ours(pod: Pod) -> Pod:
    """The pod is not rewritten. A pin replaces its whole list of gates, Kueue's included."""
    meta, spec = pod.metadata, pod.spec
    if keys.MANAGED not in meta.labels:
        admitted = spec.scheduling_gates and keys.WORKLOAD in meta.annotations
        return _with_our_gate(pod, keys.ELASTIC) if admitted else pod
    # Kueue makes a pod group of a StatefulSet, where closeknit goes by the owner.
    in_a_set = pod_owners.SET_NAME in meta.labels or (
        meta.owner is not None and kinds.STATEFUL_SET.is_named_by(meta.owner)
    )
    # Neither the webhook nor the guard vouches for the submitter of a pod that names a Workload.
    unvouched = (keys.SUBMITTER,) if keys.WORKLOAD in meta.annotations else ()
    dropped = (keys.WORKLOAD, *unvouched, *(_GROUPING if in_a_set else ()))
    meta = replace(
        meta,
        labels={key: value for key, value in meta.labels.items() if key not in dropped},
        annotations={key: value for key, value in meta.annotations.items() if key not in dropped},
    )
    pod = _with_our_gate(replace(pod, metadata=meta), keys.ADMISSION_GATE)
    group = membership.group_of(pod)
    if group is None or is_gated(pod) or keys.GANG in meta.labels:
        return pod
    meta = replace(
        meta,
        labels=meta.labels | {keys.GANG: group.uid},
        annotations=meta.annotations | {keys.NODE: spec.node_name},
    )
    return replace(pod, metadata=meta)


def _with_our_gate(pod: Pod, theirs: str) -> Pod:
    gates = (GATE if each.name == theirs else each for each in pod.spec.scheduling_gates)
    return replace(pod, spec=replace(pod.spec, scheduling_gates=tuple(dict.fromkeys(gates))))


async def with_its_sets_queue(client: Client, pod: Pod) -> Pod:
    """A new pod of a StatefulSet that Kueue took in, with the label that Kueue would add."""
    owner = pod.metadata.owner
    if not (owner and kinds.STATEFUL_SET.is_named_by(owner) and pod_owners.is_kueues(pod)):
        return pod
    path = kinds.STATEFUL_SET.path(pod.metadata.namespace)
    for item in await client.items(path, {"fieldSelector": f"metadata.name={owner.name}"}):
        labels = decode(kinds.STATEFUL_SET, item).metadata.labels
        pod = suspend.in_queue(pod, labels.get(keys.QUEUE, ""))
    return pod


def is_for_pods(workload: Workload) -> bool:
    """Whether Kueue made it for a pod, a pod group, a StatefulSet or a LeaderWorkerSet."""
    owners = (kinds.POD, kinds.STATEFUL_SET, kinds.LEADER_WORKER_SET)
    owned_by = workload.metadata.owner_references
    return any(kind.is_named_by(owner) for owner in owned_by for kind in owners)


def gang_uid(workload: Workload, pod_groups: PodGroupIndex) -> str:
    """Of the gang that its pods are in. Empty if they have all gone."""
    meta = workload.metadata
    for owner in filter(kinds.POD.is_named_by, meta.owner_references):
        pod = pod_groups.pod(f"{meta.namespace}/{owner.name}")
        if pod and pod.metadata.uid == owner.uid and (uid := pod_groups.gang_uid(pod)):
            return uid
    return ""
