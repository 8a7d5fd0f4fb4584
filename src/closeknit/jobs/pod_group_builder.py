"""Builds the gangs of one pod group from its pods and its group owner."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Affinity, Pod, PodAffinityTerm
from closeknit.apis.jobs import LeaderWorkerSet, NativePodGroup, PodGang, PodGroup
from closeknit.apis.meta import LabelSelector, Meta, Object, is_condition_true
from closeknit.apis.scalars import FieldError, parse_count, to_seconds
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.apis.workload import PodSet
from closeknit.jobs import membership, pod_owners, scaling
from closeknit.jobs.adapter import is_gated, number
from closeknit.jobs.injection import without
from closeknit.jobs.membership import Group, is_alive
from closeknit.model import Repair
from closeknit.model.text import plural

_SETS = (kinds.STATEFUL_SET, kinds.LEADER_WORKER_SET)


class Formed(NamedTuple):
    """A gang, and the pods that belong to it."""

    gang: PodGang
    pods: Sequence[Pod]


class GroupSpec(NamedTuple):
    """A group's size, and what it lacks or has wrong."""

    size: int
    """How many pods go together."""
    lacks: str | None = None
    problem: str | None = None
    fast: bool = False
    """Whether its first pod stands for all, so that it is admitted before the rest exist."""
    serving: bool = False
    """Whether it never finishes."""
    final: bool = False
    """Whether a pod that fails is not replaced."""
    shape: tuple[tuple[PodSet, ...], membership.Slots] | None = None
    """Its pod sets and each pod's place, where those do not follow from the pods alone."""


def form(
    group: Group,
    owner: Object | None,
    pods: Sequence[Pod],
    orphans: bool,
    allocations: scaling.Allocations,
) -> Iterator[Formed]:
    """The gangs of one pod group.

    `orphans` says that the owner was deleted, so that the pods should not wait for it.

    Pods beyond the group's size are gangs of one. A grouped pod that we never gated is in no gang.
    """
    if group.kind == kinds.POD:
        yield from (Formed(lone(pod), [pod]) for pod in pods if _is_ours(pod))
        return
    uid = group.uid
    pods = [pod for pod in pods if keys.WORKLOAD not in pod.metadata.annotations]
    waiting = [pod for pod in pods if is_gated(pod)]
    homes = [(pod, scaling.released_in(pod, group, allocations)) for pod in pods]
    members = [pod for pod, home in homes if home]
    apart = [pod for pod, home in homes if not (home or is_gated(pod))]
    singles, early = list(filter(membership.gang_of, apart)), None
    joins = uid if any(map(is_alive, members)) else None
    if isinstance(owner, NativePodGroup) and _asks_nothing(owner):
        singles += members + waiting
    elif owner is None and group.kind in _SETS and (orphans or _runs_on(members, waiting)):
        singles, joins = singles + waiting, None
        if group.kind == kinds.STATEFUL_SET and not orphans:  # They are about to be collected.
            early = f"StatefulSet {group.name} does not exist."
        yield from _left_behind(homes)
    elif owner is None and group.kind != kinds.WORKLOAD and (orphans or _runs_on(members, waiting)):
        singles, joins = singles + waiting, None
        yield from _counted(group, None, GroupSpec(1), members, [], apart)[0]
    elif not isinstance(owner, pod_owners.GangOwner):
        asked = _group_spec(group, owner, pods)
        formed, surplus, may_go = _counted(group, owner, asked, members, waiting, apart)
        singles += surplus
        if not may_go:
            joins = uid
            first = plural(asked.size, "pod")
            early = f"It is beyond the {first} of group {group.name}, and waits for them."
        yield from formed
    elif any(map(is_alive, apart)) and not any(map(is_alive, members)):
        singles += waiting  # It ran before it was queued; its pods are being replaced one by one.
    elif members or waiting or group in declared(owner):
        if isinstance(owner, LeaderWorkerSet):
            running = scaling.as_running(owner, members + waiting, allocations.get(group.part))
            yield templated(group, running, members + waiting)
        else:
            yield from _divided(
                group, list(scaling.Replicas(group, owner, pods, allocations).parts())
            )
    for pod in singles:
        gang = _single(pod, owner, joins)
        if early and is_gated(pod):
            gang = replace(gang, lacks=early, follows=uid)
        yield Formed(gang, [pod])


def lone(pod: Pod) -> PodGang:
    return gang_of_pods(membership.alone(pod), None, GroupSpec(1), [pod], [pod])


def has_sibling(pod: Pod, others: Sequence[Pod]) -> bool:
    owner = pod.metadata.owner
    return owner is not None and any(each.metadata.owner == owner for each in others)


def _runs_on(members: Sequence[Pod], waiting: Sequence[Pod]) -> bool:
    """Whether the pods that wait belong to a run that has begun, and not to the next."""
    if any(map(is_alive, members)):
        return True
    return bool(members) and all(has_sibling(pod, members) for pod in waiting)


def _asks_nothing(owner: NativePodGroup) -> bool:
    return not (owner.spec.scheduling_policy.gang or owner.spec.scheduling_constraints.topology)


def _is_ours(pod: Pod) -> bool:
    """Whether a lone pod is closeknit's to queue.

    One that ran before it could be gated is adopted on its node, unless Kueue managed it.
    """
    adoptable = bool(pod.spec.node_name) and keys.MANAGED not in pod.metadata.labels
    return is_gated(pod) or bool(membership.gang_of(pod)) or adoptable


def _single(pod: Pod, owner: Object | None, joins: str | None) -> PodGang:
    """A gang of one surplus pod. A required level keeps it with the gang that it `joins`."""
    meta, spec = pod.metadata, pod.spec
    level = meta.annotations.get(keys.REQUIRED)
    if isinstance(owner, NativePodGroup) and (levels := owner.spec.scheduling_constraints.topology):
        level = levels[0].key
    if joins and level and is_gated(pod):
        affinity = spec.affinity or Affinity()
        near = PodAffinityTerm(level, LabelSelector({keys.GANG: joins}))
        terms = replace(affinity.pod_affinity, required=(*affinity.pod_affinity.required, near))
        spec = replace(spec, affinity=replace(affinity, pod_affinity=terms))
    if isinstance(owner, NativePodGroup) and owner.spec.priority_class_name:
        spec = replace(spec, priority_class_name=owner.spec.priority_class_name)
    own = owner.metadata if owner else Meta()
    kept = {k: v for k, v in meta.annotations.items() if k not in keys.TEMPLATE_ANNOTATIONS}
    meta = replace(
        meta,
        labels=without(meta.labels, [keys.PREBUILT]) | membership.only(own.labels, keys.JOB_LABELS),
        annotations=without(kept, [keys.PREBUILT])
        | membership.only(own.annotations, keys.JOB_ANNOTATIONS)
        | membership.submitted_by(owner, [pod]),
    )
    return lone(replace(pod, metadata=meta, spec=spec))


def declared(owner: Object) -> list[Group]:
    """The gangs that an owner stands for, even while they have no pods."""
    meta = owner.metadata
    if not isinstance(owner, pod_owners.GangOwner) or keys.STATE not in meta.annotations:
        return []
    templates = (each.template for each in pod_owners.pod_sets(owner))
    if not owner.spec.replicas or any(map(membership.named_group, templates)):
        return []
    whole = Group(kinds.kind_of(owner), meta.namespace, meta.name)
    if whole.kind == kinds.STATEFUL_SET:
        return [whole]
    return [whole._replace(part=str(index)) for index in range(owner.spec.replicas)]


def has_succeeded(pod: Pod) -> bool:
    """Whether a pod finished its work. An evicted pod may exit with 0 too, and does not count."""
    ended = pod.status.phase == "Succeeded" and not pod.metadata.deletion_timestamp
    return ended and not membership.is_marked(pod, keys.SERVING)


def _counts(pod: Pod, spec: GroupSpec) -> bool:
    """Whether a pod fills a place in its group, so that no replacement is awaited."""
    return is_alive(pod) or has_succeeded(pod) or (spec.final and pod.ended)


def _group_spec(group: Group, owner: Object | None, pods: Sequence[Pod]) -> GroupSpec:
    if isinstance(owner, PodGroup):
        return GroupSpec(owner.spec.min_member)
    if isinstance(owner, NativePodGroup):
        policy = owner.spec.scheduling_policy.gang
        return GroupSpec(policy.min_count if policy else 1)
    if group.kind != kinds.WORKLOAD:
        return GroupSpec(len(pods), lacks=f"{group.kind.name} {group.name} does not exist.")
    try:
        sizes = sorted({total_count(pod) for pod in pods if is_alive(pod)})
    except FieldError as error:
        return GroupSpec(len(pods), problem=str(error))
    if len(sizes) > 1:
        both = f"{sizes[0]} on one pod and {sizes[-1]} on another"
        return GroupSpec(sizes[-1], problem=f"{keys.GROUP_SIZE} is {both}; make them agree")
    serving = any(membership.is_marked(pod, keys.SERVING) for pod in pods)
    return GroupSpec(
        sizes[0] if sizes else min(map(_stated_count, pods), default=1),
        fast=any(membership.is_marked(pod, keys.FAST_ADMISSION) for pod in pods),
        serving=serving,
        final=not serving and any(membership.is_marked(p, keys.RETRIABLE, "false") for p in pods),
    )


def total_count(pod: Pod) -> int:
    """The size that a pod states for its Kueue pod group. Raises FieldError."""
    text = pod.metadata.annotations.get(keys.GROUP_SIZE)
    if text is None:
        raise FieldError(keys.POD_GROUP, f"add the annotation {keys.GROUP_SIZE}")
    return parse_count(text, keys.GROUP_SIZE)


def _stated_count(pod: Pod) -> int:
    return number(pod, keys.GROUP_SIZE) or 1


def _counted(
    group: Group,
    owner: Object | None,
    asked: GroupSpec,
    members: list[Pod],
    waiting: list[Pod],
    apart: list[Pod],
) -> tuple[list[Formed], list[Pod], bool]:
    """Divide a group of known size into its gang, its surplus pods, and whether those may start.

    Surplus pods wait for the gang's gated pods, since each that runs apart makes the gang smaller.
    """
    queue = sorted(
        membership.in_order(list(filter(is_alive, waiting))),
        key=lambda pod: to_seconds(pod.metadata.creation_timestamp) or 0,
    )
    if is_second_run(members + apart + waiting, owner, asked.size):
        members, apart = ([pod for pod in each if not pod.ended] for each in (members, apart))
    members = without_rerun(members, len(queue), asked.size)
    if asked.final and queue and len(members) >= asked.size and all(p.ended for p in members):
        members, apart = [], []  # It has finished, and its name is used again.
    begun = [pod for pod in members if _counts(pod, asked)]
    others = [pod for pod in apart if is_alive(pod) or has_succeeded(pod)]
    size = asked.size if asked.fast else max(asked.size - len(others), 1)
    vacancies = max(size - len(begun), 0)
    chosen, surplus = queue[:vacancies], queue[vacancies:]
    if asked.fast and queue:  # Its ranks were allocated for pods like its first.
        role = membership.role_of((begun or queue)[0])
        chosen = [pod for pod in queue if membership.role_of(pod) == role][:vacancies]
        names = {pod.metadata.name for pod in chosen}
        surplus = [pod for pod in queue if pod.metadata.name not in names]
    leaving = {pod.metadata.name for pod in surplus}
    pods = members + [pod for pod in waiting if pod.metadata.name not in leaving]
    if not pods:
        return [], surplus, True
    gang = gang_of_pods(group, owner, asked._replace(size=size), begun + chosen, pods)
    if not begun:
        roles = {each.name for each in gang.pod_sets}
        further, _ = membership.shape_of(surplus, False)
        gang = replace(gang, followers={s.name: s.count for s in further if s.name in roles})
    return [Formed(gang, pods)], surplus, bool(begun) and not chosen


def without_rerun(members: list[Pod], waiting: int, size: int) -> list[Pod]:
    """A stopped gang's members, less those whose success their Job has not counted.

    An eviction removes the Job's finalizer first. A pod that succeeds just then is made again.
    """
    done = list(filter(has_succeeded, members))
    extra = len(done) + waiting - size
    if extra <= 0 or any(map(is_alive, members)):
        return members
    evicted = [pod for pod in done if is_condition_true(pod.status.conditions, "DisruptionTarget")]
    return [pod for pod in members if pod not in evicted[:extra]]


def is_second_run(pods: Sequence[Pod], owner: Object | None, size: int) -> bool:
    """Whether the group ran to its end or was made anew, and its live pods use its name again."""
    earlier, live = list(filter(has_succeeded, pods)), list(filter(is_alive, pods))
    creators = {pod.metadata.owner for pod in earlier} - {None}
    if not live or any(pod.metadata.owner in creators for pod in live):
        return False
    past = _pod_groups(earlier)
    if owner and past and past.isdisjoint({owner.metadata.uid, *_pod_groups(live)}):
        return True
    began = max((to_seconds(pod.status.start_time) or 0 for pod in earlier), default=0)
    return len(earlier) >= size and all(
        (to_seconds(pod.metadata.creation_timestamp) or math.inf) > began for pod in live
    )


def _pod_groups(pods: Sequence[Pod]) -> set[str]:
    """The UIDs of the PodGroups that they were released under."""
    return {uid for pod in pods if (uid := pod.metadata.annotations.get(keys.RELEASED_UNDER))}


def gang_of_pods(
    group: Group,
    owner: Object | None,
    asked: GroupSpec,
    counted: Sequence[Pod],
    pods: Sequence[Pod],
) -> PodGang:
    counted = [pod for pod in counted if _counts(pod, asked)]
    is_lone = group.kind == kinds.POD
    pod_sets, slots = asked.shape or membership.shape_of(counted or pods[:1], is_lone)
    pod_sets, problem = _constrained(pod_sets, owner) if owner else (pod_sets, None)
    problem = problem or asked.problem
    done = [pod for pod in counted if pod.ended]
    lacks = asked.lacks
    kept = [pod for pod in pods if not pod.metadata.deletion_timestamp]
    at_first = {}
    if asked.fast and len(pod_sets) == 1 and any(map(is_alive, counted)):
        pod_sets = (replace(pod_sets[0], count=asked.size),)
        at_first = {pod_sets[0].name: 1}
    elif not lacks and not problem and len(counted) < asked.size:
        short = f"It has {len(counted)} of its {plural(asked.size, 'pod')}."
        lacks = short if kept else "Its pods are being deleted."
    awaits = asked.fast and len(done) < asked.size and all(map(has_succeeded, pods))
    over = bool(kept) and all(pod.ended for pod in pods) and not (asked.serving or awaits)
    succeeded = sum(map(has_succeeded, done)) >= asked.size
    bare = not all(pod.metadata.owner for pod in pods)
    return new_gang(
        group,
        owner,
        pods,
        pod_sets=pod_sets,
        slots=slots,
        succeeded=Counter(slots[pod.metadata.name][0] for pod in done),
        at_first=at_first,
        one_by_one=bool(at_first),
        serving=asked.serving,
        bare=bare,
        repair=Repair.NONE if bare or group.kind == kinds.POD else Repair.NODES,
        lacks=lacks,
        problem=problem,
        outcome=("Succeeded" if succeeded else "Failed") if over else None,
        schedule_timeout=owner.spec.schedule_timeout_seconds
        if isinstance(owner, PodGroup)
        else None,
    )


def _constrained(
    pod_sets: tuple[PodSet, ...], owner: Object
) -> tuple[tuple[PodSet, ...], str | None]:
    """The pod sets with a PodGroup's constraints applied, and any problem with those."""
    levels = []
    if isinstance(owner, VolcanoPodGroup | VolcanoJob):
        pod_sets = tuple(_amended(s, {}, owner.spec.priority_class_name) for s in pod_sets)
    if isinstance(owner, NativePodGroup):
        levels = [each.key for each in owner.spec.scheduling_constraints.topology]
        own = {each.template.metadata.annotations.get(keys.REQUIRED) for each in pod_sets}
        if levels and (others := sorted(filter(None, own - {*levels}))):
            fix = "remove one of them"
            return pod_sets, f"it requires {levels[0]}, and its pods require {others[0]}; {fix}"
        wanted = {keys.REQUIRED: levels[0]} if levels else {}
        pod_sets = tuple(_amended(s, wanted, owner.spec.priority_class_name) for s in pod_sets)
    annotations = (each.template.metadata.annotations for each in pod_sets)
    asked = [membership.only(each, keys.TEMPLATE_ANNOTATIONS) for each in annotations]
    # The user sees one group, so pod sets that name the same level must share its domain.
    pod_sets = tuple(
        _amended(each, {keys.GROUP: f"{keys.OURS}group-{asked.index(ask)}"})
        if asked.count(ask) > 1 and list(ask) in ([keys.REQUIRED], [keys.PREFERRED])
        else each
        for each, ask in zip(pod_sets, asked, strict=True)
    )
    if len(levels) > 1:
        return pod_sets, f"spec.schedulingConstraints.topology has {len(levels)} keys; keep one"
    return pod_sets, None


def _amended(pod_set: PodSet, annotations: dict[str, str], priority_class: str = "") -> PodSet:
    meta, spec = pod_set.template.metadata, pod_set.template.spec
    template = replace(
        pod_set.template,
        metadata=replace(meta, annotations=meta.annotations | annotations),
        spec=replace(spec, priority_class_name=priority_class or spec.priority_class_name),
    )
    return replace(pod_set, template=template)


def templated(group: Group, owner: pod_owners.GangOwner, pods: Sequence[Pod]) -> Formed:
    gang = new_gang(
        group,
        owner,
        pods,
        pod_sets=pod_owners.pod_sets(owner),
        slots={pod.metadata.name: pod_owners.slot(owner, pod) for pod in pods},
        at_first=pod_owners.pods_at_first(owner),
        one_by_one=group.kind == kinds.STATEFUL_SET,
        repair=pod_owners.repair(owner),
        problem=pod_owners.problem(owner),
    )
    return Formed(gang, pods)


def _divided(group: Group, parts: Sequence[scaling.Part]) -> Iterator[Formed]:
    for part in parts:
        gang, pods = templated(part.group, part.owner, part.pods)
        part_of = group.uid if len(parts) > 1 else None
        yield Formed(replace(gang, ordinals=part.ordinals, lacks=part.lacks, part_of=part_of), pods)


def _left_behind(homes: Sequence[tuple[Pod, Group | None]]) -> Iterator[Formed]:
    """The gangs of a deleted StatefulSet or LeaderWorkerSet, whose pods stay where they are."""
    gangs = defaultdict(list)
    for pod, home in homes:
        if home:
            gangs[home].append(pod)
    for group, pods in gangs.items():
        gang = gang_of_pods(group, None, GroupSpec(1), pods, pods)
        # Only their owner knew which index has which rank.
        slots = {name: (pod_set, None) for name, (pod_set, _) in gang.slots.items()}
        yield Formed(replace(gang, slots=slots), pods)


def new_gang(group: Group, owner: Object | None, pods: Sequence[Pod], **fields: Any) -> PodGang:
    """Build a PodGang. The group owner's queue and priority override those of its pods."""
    source = owner or min(pods, key=lambda pod: (not is_alive(pod), pod.metadata.name))
    own = owner.metadata if owner else Meta()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    prebuilt = [keys.PREBUILT] if group.kind in (kinds.POD, kinds.WORKLOAD) else []
    for pod in sorted(pods, key=is_alive):
        labels |= membership.only(pod.metadata.labels, (*keys.JOB_LABELS, *prebuilt))
        annotations |= membership.only(pod.metadata.annotations, (*keys.JOB_ANNOTATIONS, *prebuilt))
    annotations |= without(own.annotations, [keys.STATE, keys.SUBMITTER])
    annotations |= membership.submitted_by(owner, pods)
    born = (pod.metadata.creation_timestamp for pod in pods)
    damaged = (pod.metadata.unreadable for pod in pods if is_gated(pod) and is_alive(pod))
    numbered = group.part and group.kind in _SETS
    meta = Meta(
        name=f"{group.name}-{group.part}" if numbered else group.name,
        namespace=group.namespace,
        uid=group.uid,
        creation_timestamp=own.creation_timestamp or min(filter(None, born), default=None),
        labels=labels | own.labels,
        annotations=annotations,
        unknown_fields=own.unknown_fields,
        unreadable=next(filter(None, (own.unreadable, *damaged)), None),
    )
    alive = [is_gated(pod) for pod in pods if is_alive(pod)]
    origin = Meta(source.metadata.name, namespace=group.namespace, uid=source.metadata.uid)
    return PodGang(
        metadata=meta,
        kind=kinds.POD_GROUP.name if group.kind == kinds.WORKLOAD else group.kind.name,
        origin=replace(source, metadata=origin) if owner else Pod(metadata=origin),
        released=not all(alive),
        gated=any(alive),
        **fields,
    )
