"""Finds which pod group a pod belongs to, and its pod set and index in that group."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys, kinds, volcano
from closeknit.apis.core import NodeSelector, Pod, PodSpec, PodTemplate
from closeknit.apis.jobs import NativePodGroup, PodGang, PodGroup
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Meta, Object
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSet, PodSetUpdate
from closeknit.jobs import pod_owners
from closeknit.jobs.adapter import GATE, is_gated, number
from closeknit.jobs.batch import INDEX
from closeknit.jobs.injection import further_tolerations, supplemented, without
from closeknit.jobs.kubeflow import REPLICA_INDEX
from closeknit.model import HOSTNAME, Flavor

_INDEXES = (keys.POD_INDEX, INDEX, pod_owners.POD_INDEX, REPLICA_INDEX)
_RELEASE_ANNOTATIONS = (
    keys.NODE,
    keys.ROLE,
    keys.RELEASED_UNDER,
    keys.ADDED_SELECTOR,
    volcano.RANK,
)
PLUGIN = "scheduler-plugins|coschedul"
"""A pattern for the names that guides give to the scheduler that runs Coscheduling."""

Slots = dict[str, tuple[str, int | None]]


class Group(NamedTuple):
    """The identity of a pod group."""

    kind: Kind[Object]
    """The kind of the group owner. For Kueue's pod groups, which have none, it is Workload."""
    namespace: str
    name: str
    part: str = ""
    """A LeaderWorkerSet's group index, or a lone pod's UID."""

    @property
    def whole(self) -> "Group":
        return self._replace(part="")

    @property
    def uid(self) -> str:
        """A UID for the group's gang, which is the same in every process."""
        return _digest([self.kind.group, self.kind.name, *self[1:]], 32)


def alone(pod: Pod) -> Group:
    return Group(kinds.POD, pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)


def named_group(pod: Pod | PodTemplate) -> tuple[Kind[Object], str] | None:
    """The kind and name of the group that a pod asks to join, whatever created the pod."""
    meta = pod.metadata
    if name := meta.labels.get(keys.COSCHEDULING):
        return kinds.POD_GROUP, name
    if pod.spec.scheduling_group:
        return kinds.NATIVE_POD_GROUP, pod.spec.scheduling_group.pod_group_name
    name = meta.annotations.get(keys.POD_GROUP) or meta.labels.get(keys.POD_GROUP)
    if name:
        return kinds.WORKLOAD, name
    name = meta.annotations.get(volcano.TAKEN_POD)
    return (kinds.VOLCANO_POD_GROUP, name) if name else None


def is_volcanos(pod: Pod) -> bool:
    """Whether it is in a Volcano PodGroup, and is left to Volcano's scheduler."""
    meta = pod.metadata
    if not meta.annotations.get(volcano.GROUP_NAME) or volcano.JOB_NAME in meta.labels:
        return False
    ours = keys.QUEUE in meta.labels or volcano.TAKEN_POD in meta.annotations
    return not (ours or is_gated(pod) or named_group(pod))


def group_of(pod: Pod) -> Group | None:
    """A pod's group, or None if the pod has not opted in.

    A Coscheduling PodGroup also includes the pods that are queued through their job.
    """
    meta, owner = pod.metadata, pod.metadata.owner
    if keys.WORKLOAD in meta.annotations and keys.COSCHEDULING not in meta.labels:
        return None
    if not is_gated(pod) and (
        meta.namespace in keys.SYSTEM_NAMESPACES or (owner and owner.kind == "DaemonSet")
    ):
        return None
    if volcano.TAKEN_JOB in meta.labels and (name := meta.labels.get(volcano.JOB_NAME)):
        return Group(kinds.VOLCANO_JOB, meta.namespace, name)
    if named := named_group(pod):
        return Group(named[0], meta.namespace, named[1])
    if volcano.TAKEN_POD in meta.annotations:
        return alone(pod)
    if is_volcanos(pod):  # It is in no gang, but it counts toward its PodGroup's minimum.
        return Group(kinds.VOLCANO_POD_GROUP, meta.namespace, meta.annotations[volcano.GROUP_NAME])
    if keys.QUEUE not in meta.labels or (
        owner and any(kind.is_named_by(owner) for kind in kinds.QUEUED_WHOLE)
    ):
        # A gate is ours to remove, whatever has become of the label that brought it.
        return alone(pod) if is_gated(pod) else None
    if (name := meta.labels.get(pod_owners.SET_NAME)) and pod_owners.GROUP_INDEX in meta.labels:
        return Group(
            kinds.LEADER_WORKER_SET, meta.namespace, name, meta.labels[pod_owners.GROUP_INDEX]
        )
    if owner and kinds.STATEFUL_SET.is_named_by(owner):
        return Group(kinds.STATEFUL_SET, meta.namespace, owner.name)
    # After `delete --cascade=orphan` it stays in its gang, for the next StatefulSet of that name.
    if not owner and gang_of(pod) and meta.labels.get(pod_owners.POD_NAME) == meta.name:
        return Group(kinds.STATEFUL_SET, meta.namespace, meta.name.rpartition("-")[0])
    return alone(pod)


def follows_its_job(pod: Pod) -> bool:
    """Whether it is its job's pod, if that job is queued, whatever its own queue label says.

    Kueue names the Workload on a job's pods only with topology-aware scheduling.
    """
    return keys.GANG not in pod.metadata.labels and not named_group(pod)


def is_marked(pod: Pod, key: str, value: str = "true") -> bool:
    """Whether it is in one of Kueue's pod groups, and has that annotation."""
    meta = pod.metadata
    grouped = keys.POD_GROUP in meta.labels or keys.POD_GROUP in meta.annotations
    return grouped and meta.annotations.get(key) == value


def is_alive(pod: Pod) -> bool:
    return not pod.ended and not pod.metadata.deletion_timestamp


def gated(pod: Pod) -> Pod:
    gates = tuple(dict.fromkeys((*pod.spec.scheduling_gates, GATE)))
    return replace(pod, spec=replace(pod.spec, scheduling_gates=gates))


def ungated(pod: Pod) -> Pod:
    gates = tuple(each for each in pod.spec.scheduling_gates if each != GATE)
    return replace(pod, spec=replace(pod.spec, scheduling_gates=gates))


def names_the_plugin(pod: Pod | PodTemplate) -> bool:
    grouped = keys.COSCHEDULING in pod.metadata.labels
    return grouped and bool(re.search(PLUGIN, pod.spec.scheduler_name))


def without_the_plugin(pod: Pod) -> Pod:
    """The pod handed from Coscheduling, which closeknit replaces, to kube-scheduler."""
    if not names_the_plugin(pod):
        return pod
    return replace(pod, spec=replace(pod.spec, scheduler_name="default-scheduler"))


def enrolled(pod: Pod, gang: PodGang, pod_set: str, queue: str, flavors: Sequence[Flavor]) -> Pod:
    """The pod as it is released, labelled so that a later process finds its gang and pod set."""
    meta, spec = pod.metadata, pod.spec
    labels = {keys.GANG: gang.metadata.uid} | ({keys.QUEUE: queue} if queue else {})
    added = {keys.ROLE: pod_set}
    if isinstance(gang.origin, PodGroup | NativePodGroup | volcano.VolcanoPodGroup):
        added[keys.RELEASED_UNDER] = gang.origin.metadata.uid
        _, index = gang.slots.get(meta.name, ("", None))
        if pod_set in gang.tiers and gang.tiers[pod_set].slices and index is not None:
            added[volcano.RANK] = str(index)
    meta = replace(meta, labels=meta.labels | labels, annotations=meta.annotations | added)
    tolerations = spec.tolerations + further_tolerations(spec, flavors)
    return replace(pod, metadata=meta, spec=replace(spec, tolerations=tolerations))


def updated(pod: Pod, flavors: Sequence[Flavor], update: PodSetUpdate) -> Pod:
    """The pod with what these add. New selectors are noted, so as not to pass for its user's."""
    edited, added = supplemented(PodTemplate(pod.metadata, pod.spec), flavors, update)
    noted = {keys.ADDED_SELECTOR: ",".join(added.node_selector)} if added.node_selector else {}
    meta = replace(edited.metadata, annotations=edited.metadata.annotations | noted)
    return replace(pod, metadata=meta, spec=edited.spec)


def gang_of(pod: Pod) -> str | None:
    """The UID of the gang that it was released in."""
    return None if is_gated(pod) else pod.metadata.labels.get(keys.GANG)


def index_of(pod: Pod) -> int | None:
    chosen = pod.metadata.annotations.get(keys.POD_INDEX_LABEL)
    found = (number(pod, key) for key in ((chosen,) if chosen else _INDEXES))
    return next((index for index in found if index is not None), None)


def in_order(pods: Sequence[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (index_of(pod) or 0, *name_order(pod)))


def name_order(pod: Pod) -> tuple[int, str]:
    """`w-2` comes before `w-10`."""
    return len(pod.metadata.name), pod.metadata.name


def shape_of(pods: Sequence[Pod], lone: bool) -> tuple[tuple[PodSet, ...], Slots]:
    """A pod set for each kind of pod among them, and each pod's place."""
    roles: dict[str, list[Pod]] = defaultdict(list)
    for pod in in_order(pods):
        roles[keys.MAIN if lone else role_of(pod)].append(pod)
    slots: Slots = {}
    for role, members in roles.items():
        indexes = list(map(index_of, members))
        # Two Jobs in one group both count from 0.
        usable = None not in indexes and max(Counter(indexes).values()) == 1
        for pod, index in zip(members, indexes, strict=True):
            slots[pod.metadata.name] = role, index if usable else None
    pod_sets = (PodSet(template_of(members), role, len(members)) for role, members in roles.items())
    return tuple(pod_sets), slots


def role_of(pod: Pod) -> str:
    """The name of a pod's pod set, which is a hash of its spec.

    Pinning changes the spec, so the name is written on the pod at the same time.
    """
    if gang_of(pod) and (role := pod.metadata.annotations.get(keys.ROLE)):
        return role
    spec = replace(
        _unpinned(pod),
        volumes=(),
        containers=tuple(replace(each, name="") for each in pod.spec.containers),
        scheduling_gates=(),
    )
    return _digest([spec, only(pod.metadata.annotations, keys.TEMPLATE_ANNOTATIONS)], 8)


def template_of(members: Sequence[Pod]) -> PodTemplate:
    """A pod template of what the members have in common."""
    pod = next(filter(is_gated, members), members[0])
    meta, spec = pod.metadata, _unpinned(pod)
    labels = {
        key: value
        for key, value in meta.labels.items()
        if key != keys.GANG and all(each.metadata.labels.get(key) == value for each in members)
    }
    annotations = {
        key: value
        for key, value in meta.annotations.items()
        if keys.meant_for_us(key)
        and key not in (*keys.JOB_ANNOTATIONS, *_RELEASE_ANNOTATIONS, keys.SUBMITTER)
    }
    claims = (v for v in spec.volumes if v.persistent_volume_claim or v.ephemeral)
    volumes = tuple(v for v in claims if all(v in each.spec.volumes for each in members))
    return PodTemplate(Meta(labels=labels, annotations=annotations), replace(spec, volumes=volumes))


def _unpinned(pod: Pod) -> PodSpec:
    """The pod's spec as its user wrote it, without closeknit's gate and node pin."""
    spec = pod.spec
    gates = tuple(each for each in spec.scheduling_gates if each != GATE)
    spec = replace(spec, node_name="", scheduling_gates=gates)
    if is_gated(pod) or keys.NODE not in pod.metadata.annotations:
        return spec
    affinity = spec.affinity
    if affinity and (required := affinity.node_affinity.required):
        terms = (replace(term, match_fields=()) for term in required.node_selector_terms)
        kept = tuple(term for term in terms if term.match_expressions)
        nodes = replace(affinity.node_affinity, required=NodeSelector(kept) if kept else None)
        affinity = replace(affinity, node_affinity=nodes)
    added = (HOSTNAME, *pod.metadata.annotations.get(keys.ADDED_SELECTOR, "").split(","))
    selector = without(spec.node_selector, added)
    return replace(spec, node_selector=selector, affinity=affinity)


def submitted_by(owner: Object | None, pods: Sequence[Pod]) -> dict[str, str]:
    """The annotation that names a group's submitter, or nothing if none is known.

    It is that of a StatefulSet, a LeaderWorkerSet or a Volcano Job, or else that of the oldest pod.
    Nothing guards the annotation on any other owner.
    """
    if isinstance(owner, volcano.VolcanoJob) or (
        isinstance(owner, pod_owners.GangOwner) and not pod_owners.is_child(owner)
    ):
        return only(owner.metadata.annotations, [keys.SUBMITTER])
    named = (pod.metadata for pod in pods if keys.SUBMITTER in pod.metadata.annotations)
    first = min(named, key=lambda m: (to_seconds(m.creation_timestamp) or 0, m.name), default=None)
    return only(first.annotations, [keys.SUBMITTER]) if first else {}


def only(mapping: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
    return {key: mapping[key] for key in keys if key in mapping}


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]
