"""Reads and edits pod owners: Deployments, StatefulSets and LeaderWorkerSets.

They create pods, and cannot be suspended.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import Pod, PodTemplate
from closeknit.apis.jobs import Deployment, LeaderWorkerSet, LeaderWorkerTemplate, StatefulSet
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import number
from closeknit.model import Repair

GangOwner: TypeAlias = StatefulSet | LeaderWorkerSet
PodOwner: TypeAlias = Deployment | GangOwner
O = TypeVar("O", bound=PodOwner)  # noqa: E741

_PREFIX = "leaderworkerset.sigs.k8s.io/"
SET_NAME = f"{_PREFIX}name"
GROUP_INDEX = f"{_PREFIX}group-index"
WORKER_INDEX = f"{_PREFIX}worker-index"
REVISION = f"{_PREFIX}template-revision-hash"
SIZE = f"{_PREFIX}size"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
_EXCLUSIVE = {
    f"{_PREFIX}exclusive-topology": keys.REQUIRED,
    f"{_PREFIX}subgroup-exclusive-topology": f"{keys.SLICE_LEVEL} and {keys.SLICE_SIZE}",
}
"""The annotations for which its operator adds pod affinities, each with what to use instead."""
_LEADER, _WORKER = "leader", "worker"


def pod_sets(owner: PodOwner) -> tuple[PodSet, ...]:
    """The owner's pod sets. For a LeaderWorkerSet, those of one group."""
    if not isinstance(owner, LeaderWorkerSet):
        return (PodSet(owner.spec.template, keys.MAIN, owner.spec.replicas),)
    group = owner.spec.leader_worker_template
    if group.leader_template is None:
        return (PodSet(group.worker_template, keys.MAIN, group.size),)
    workers = PodSet(group.worker_template, _WORKER, max(group.size - 1, 0))
    return PodSet(group.leader_template, _LEADER), workers


def with_pod_sets(group: LeaderWorkerTemplate, wanted: Sequence[PodSet]) -> LeaderWorkerTemplate:
    """The template of a LeaderWorkerSet's group that would have those pod sets."""
    named = {each.name: each for each in wanted}
    leader, workers = named.get(_LEADER), named.get(_WORKER) or named.get(keys.MAIN)
    return replace(
        group,
        leader_template=leader.template if leader else None,
        worker_template=workers.template if workers else group.worker_template,
        size=sum(each.count for each in wanted),
    )


def slot(owner: GangOwner, pod: Pod) -> tuple[str, int | None]:
    if isinstance(owner, StatefulSet):
        return keys.MAIN, number(pod, POD_INDEX, owner.spec.ordinals.start)
    index = number(pod, WORKER_INDEX)
    if owner.spec.leader_worker_template.leader_template is None:
        return keys.MAIN, index
    return (_LEADER, 0) if index == 0 else (_WORKER, index and index - 1)


def pods_at_first(owner: GangOwner) -> dict[str, int]:
    if isinstance(owner, StatefulSet):
        return {keys.MAIN: 1} if owner.spec.pod_management_policy == "OrderedReady" else {}
    return {keys.MAIN: 1, _WORKER: 0} if owner.spec.startup_policy == "LeaderReady" else {}


def repair(owner: GangOwner) -> Repair:
    """Which pods may be replaced when a node fails.

    A group that restarts whole loses nothing more if its healthy pods move too.
    """
    whole = isinstance(owner, LeaderWorkerSet) and (
        owner.spec.leader_worker_template.restart_policy.startswith("RecreateGroup")
    )
    return Repair.SLICES if whole else Repair.NODES


def problem(owner: GangOwner) -> str | None:
    metas = (owner.metadata, *(each.template.metadata for each in pod_sets(owner)))
    for key, instead in _EXCLUSIVE.items():
        if any(key in meta.annotations for meta in metas):
            return f"{key} would fight the placement; use {instead} on the templates"
    return None


def is_child(owner: PodOwner) -> bool:
    """Whether it is a LeaderWorkerSet's StatefulSet. Those for workers are owned by a pod."""
    return isinstance(owner, StatefulSet) and SET_NAME in owner.metadata.labels


def is_kueues(pod: Pod | PodTemplate) -> bool:
    """Whether Kueue manages its StatefulSet, so that only the set itself names the queue."""
    return keys.GATED_FOR in pod.metadata.annotations and keys.QUEUE not in pod.metadata.labels


def handed_down(owner: O, before: PodOwner | None = None) -> O:
    """The owner with its queue label copied to its templates, so that its pods are gated.

    A Deployment's pods are queued singly, so they also get its priority and its annotations.
    """
    alone = isinstance(owner, Deployment)
    handed: tuple[str, ...] = keys.JOB_LABELS if alone else (keys.QUEUE,)
    if isinstance(owner, StatefulSet) and is_kueues(owner.spec.template):
        handed = ()  # A new label would restart its pods.
    copied = (keys.CHECKPOINT_INTERVAL, keys.DO_NOT_EVICT, keys.EVICTABLE) if alone else ()
    now, then = owner.metadata, (before or owner).metadata

    def edit(template: PodTemplate) -> PodTemplate:
        meta = template.metadata
        labels = _followed(meta.labels, handed, then.labels, now.labels)
        annotations = _followed(meta.annotations, copied, then.annotations, now.annotations)
        return replace(template, metadata=replace(meta, labels=labels, annotations=annotations))

    state = {keys.STATE: keys.QUEUED} if keys.QUEUE in now.labels and not alone else {}
    marked = _followed(now.annotations, (keys.STATE,), now.annotations, state)
    return replace(_with_templates(owner, edit), metadata=replace(now, annotations=marked))


def _followed(
    own: dict[str, str], keys: tuple[str, ...], then: dict[str, str], now: dict[str, str]
) -> dict[str, str]:
    kept = {key: value for key, value in own.items() if key not in keys or key not in then}
    return kept | {key: now[key] for key in keys if key in now}


def _with_templates(owner: O, edit: Callable[[PodTemplate], PodTemplate]) -> O:
    if not isinstance(owner, LeaderWorkerSet):
        return replace(owner, spec=replace(owner.spec, template=edit(owner.spec.template)))
    group = owner.spec.leader_worker_template
    leader = group.leader_template and edit(group.leader_template)
    group = replace(group, leader_template=leader, worker_template=edit(group.worker_template))
    return replace(owner, spec=replace(owner.spec, leader_worker_template=group))
