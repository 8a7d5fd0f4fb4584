"""Builds the gangs of a Volcano PodGroup: one for its minimum, and one for each pod more.

The pods of a sub-group go together, and have consecutive ranks, so that they fill one slice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis import volcano as api
from closeknit.apis.core import Pod
from closeknit.apis.meta import LabelSelector
from closeknit.apis.scalars import to_seconds
from closeknit.apis.volcano import SubGroupPolicy, TierRequest, VolcanoPodGroup
from closeknit.apis.workload import PodSet
from closeknit.jobs import membership, volcano
from closeknit.jobs.adapter import is_gated, number
from closeknit.jobs.membership import Group, Slots, is_alive
from closeknit.jobs.pod_group_builder import (
    Formed,
    GroupSpec,
    gang_of_pods,
    has_succeeded,
    is_second_run,
    without_rerun,
)
from closeknit.jobs.volcano_job_gangs import anchor_of, beside, beyond
from closeknit.model import Requirement
from closeknit.model.text import plural


class _Unit(NamedTuple):
    """The identity of pods that go together: a sub-group, or one pod that is in none."""

    name: str
    policy: SubGroupPolicy | None = None
    """The policy that groups them, with its index in the PodGroup for a name."""

    @property
    def size(self) -> int:
        return max(self.policy.sub_group_size, 1) if self.policy else 1


_Units = dict[_Unit, list[Pod]]


def form(group: Group, owner: VolcanoPodGroup, pods: Sequence[Pod]) -> Iterator[Formed]:
    """The PodGroup's gangs. Pods that Volcano's scheduler started only count toward its minimum."""
    least = max(owner.spec.min_member, 1)
    if is_second_run(pods, owner, least):
        pods = [pod for pod in pods if not pod.ended]
    waiting = sorted(
        membership.in_order([pod for pod in pods if is_gated(pod) and is_alive(pod)]),
        key=lambda pod: to_seconds(pod.metadata.creation_timestamp) or 0,
    )
    members = [pod for pod in pods if membership.gang_of(pod) == group.uid]
    members = without_rerun(members, len(waiting), least)
    others = [pod for pod in pods if not is_gated(pod) and membership.gang_of(pod) != group.uid]
    further = _units(owner, list(filter(membership.gang_of, others)))
    chosen, short, lacks = _choose(owner, members, others, _units(owner, waiting))
    names = {pod.metadata.name for pod in chosen}
    for unit, own in _units(owner, [p for p in waiting if p.metadata.name not in names]).items():
        further.setdefault(unit, []).extend(own)
    first, anchor = None, anchor_of([*members, *others])
    if members or chosen:
        first = _first_gang(group, owner, members, chosen, short, lacks, further)
        yield beside(first, anchor)
    for unit, own in further.items():
        spec = GroupSpec(unit.size)
        formed = beyond(first, group._replace(part=unit.name), owner, spec, own, _asks(owner, unit))
        if lacks and first is None and all(map(is_gated, own)):
            formed = Formed(replace(formed.gang, lacks=lacks), own)
        yield beside(formed, anchor)


def _counts(pod: Pod) -> bool:
    return is_alive(pod) or has_succeeded(pod)


def _task_of(pod: Pod) -> str:
    return pod.metadata.annotations.get(api.TASK) or pod.metadata.labels.get(api.TASK, "")


def _selects(selector: LabelSelector | None, labels: dict[str, str]) -> bool:
    selector = selector or LabelSelector()
    needs = (Requirement(r.key, r.operator, r.values) for r in selector.match_expressions)
    return selector.match_labels.items() <= labels.items() and all(n.matches(labels) for n in needs)


def _unit_of(owner: VolcanoPodGroup, pod: Pod) -> _Unit:
    labels = pod.metadata.labels
    for index, policy in enumerate(owner.spec.sub_group_policy):
        values = [labels.get(key, "") for key in policy.match_label_keys]
        has_keys = (values or policy.label_selector) and all(values)
        if has_keys and _selects(policy.label_selector, labels):
            name = "-".join((policy.name or str(index), *values))
            # A selector holds a dict, which cannot be hashed.
            return _Unit(name, replace(policy, name=str(index), label_selector=None))
    return _Unit(pod.metadata.name)


def _units(owner: VolcanoPodGroup, pods: Sequence[Pod]) -> _Units:
    units: _Units = defaultdict(list)
    for pod in pods:
        units[_unit_of(owner, pod)].append(pod)
    return units


def _asks(owner: VolcanoPodGroup, unit: _Unit) -> TierRequest:
    slices = unit.policy.network_topology if unit.policy else None
    return TierRequest(owner.spec.network_topology, slices, unit.size)


def _choose(
    owner: VolcanoPodGroup, members: Sequence[Pod], others: Sequence[Pod], waiting: _Units
) -> tuple[list[Pod], int, str | None]:
    """The waiting pods that the minimum needs, how many more it needs, and what is lacking."""
    begun = _units(owner, list(filter(_counts, members)))
    # A pod that runs elsewhere cannot stand in for one whose sub-group would then be short.
    outside = [pod for pod in others if _counts(pod)]
    have = _units(owner, [*filter(_counts, members), *outside])
    tasks = Counter(_task_of(pod) for own in have.values() for pod in own)
    policies = Counter(unit.policy.name for unit in have if unit.policy)
    chosen: _Units = {unit: waiting[unit] for unit in begun if unit in waiting}
    tasks.update(_task_of(pod) for own in chosen.values() for pod in own)
    whole_first = sorted(waiting, key=lambda unit: len(waiting[unit]) < unit.size)
    spec = owner.spec
    wanted = {str(index): each.min_sub_groups for index, each in enumerate(spec.sub_group_policy)}
    total = tasks.total()
    for fills in (False, True):  # The narrower minimums come first.
        for unit in (each for each in whole_first if each not in chosen and each not in have):
            names, policy = list(map(_task_of, waiting[unit])), unit.policy
            needed = any(tasks[name] < spec.min_task_member.get(name, 0) for name in names)
            needed |= policy is not None and policies[policy.name] < wanted[policy.name]
            if needed or (fills and total < max(spec.min_member, 1)):
                chosen[unit], total = waiting[unit], total + len(names)
                tasks.update(names)
                policies.update([policy.name] if policy else [])
    pods = [pod for own in chosen.values() for pod in own]
    for unit in (*begun, *chosen):
        if (found := len(begun.get(unit, ())) + len(chosen.get(unit, ()))) < unit.size:
            lacks = f"Sub-group {unit.name} has {found} of its {plural(unit.size, 'pod')}."
            return pods, unit.size - found, lacks
    for name, least in spec.min_task_member.items():
        if tasks[name] < least:
            lacks = f"It has {tasks[name]} of the {plural(least, 'pod')} of its task {name}."
            return pods, least - tasks[name], lacks
    for index, each in enumerate(spec.sub_group_policy):
        if (found := policies[str(index)]) < each.min_sub_groups:
            asked = plural(each.min_sub_groups, "sub-group")
            return pods, 1, f"It has {found} of the {asked} of spec.subGroupPolicy[{index}]."
    return pods, max(spec.min_member - total, 0), None


def _first_gang(
    group: Group,
    owner: VolcanoPodGroup,
    members: list[Pod],
    chosen: list[Pod],
    short: int,
    lacks: str | None,
    further: _Units,
) -> Formed:
    counted = [*filter(_counts, members), *chosen]
    pods = members + chosen
    pod_sets, slots, tiers, problem = _shape(owner, counted or pods[:1])
    problem = volcano.topology_problem(owner) or problem
    spec = GroupSpec(max(len(counted) + short, 1), lacks, problem, shape=(pod_sets, slots))
    gang = gang_of_pods(group, owner, spec, counted, pods)
    more = Counter(
        _role(unit, pod) for unit, own in further.items() for pod in filter(is_gated, own)
    )
    labels = {keys.QUEUE: volcano.queue_of(owner)} | gang.metadata.labels
    gang = replace(
        gang,
        metadata=replace(gang.metadata, labels=labels),
        tiers=tiers,
        followers={} if gang.released else dict(more),
    )
    return Formed(gang, pods)


def _is_slice(unit: _Unit) -> bool:
    topology = unit.policy.network_topology if unit.policy else None
    return topology is not None and topology.binds and unit.size > 1


def _role(unit: _Unit, pod: Pod) -> str:
    """The name of a pod's pod set. Pods that are alike but are sliced differently are apart."""
    role = membership.role_of(pod)
    renamed = unit.policy and _is_slice(unit) and not membership.gang_of(pod)
    return f"{role}-{unit.policy.name}" if unit.policy and renamed else role


def _shape(
    owner: VolcanoPodGroup, pods: Sequence[Pod]
) -> tuple[tuple[PodSet, ...], Slots, dict[str, TierRequest], str | None]:
    """The pod sets, each pod's place, what each pod set asks for, and any problem."""
    units, problem = _units(owner, membership.in_order(pods)), None
    loose = [pod for unit, own in units.items() if not _is_slice(unit) for pod in own]
    pod_sets, slots = membership.shape_of(loose, False)
    tiers = {each.name: TierRequest(owner.spec.network_topology) for each in pod_sets}
    sliced: dict[str, _Units] = defaultdict(dict)
    for unit, own in ((unit, own) for unit, own in units.items() if _is_slice(unit)):
        sliced[_role(unit, own[0])][unit] = own
        if len({_role(unit, pod) for pod in own}) > 1:
            fix = "give them the same requests and constraints"
            problem = f"the pods of sub-group {unit.name} differ, so they are no slice; {fix}"
        elif len(own) > unit.size:
            fix = "raise subGroupSize, or add to matchLabelKeys"
            problem = f"sub-group {unit.name} has {len(own)} pods, not {unit.size}; {fix}"
    for role, parts in sliced.items():
        members = [pod for own in parts.values() for pod in own]
        pod_sets += (PodSet(membership.template_of(members), role, len(members)),)
        tiers[role] = _asks(owner, next(iter(parts)))
        slots |= {name: (role, rank) for name, rank in _ranks(parts)}
    return pod_sets, slots, tiers, problem


def _ranks(parts: _Units) -> Iterator[tuple[str, int]]:
    """Each pod's index. A released pod keeps its own, and a replacement takes the vacant one."""
    ranks = {
        pod.metadata.name: rank
        for own in parts.values()
        for pod in own
        if not is_gated(pod) and (rank := number(pod, api.RANK)) is not None
    }
    size, taken = next(iter(parts)).size, set(ranks.values())
    used = {rank // size for rank in taken}
    vacant = (block for block in count() if block not in used)
    for unit in sorted(parts, key=lambda each: (len(each.name), each.name)):
        names = [pod.metadata.name for pod in parts[unit]]
        known = [ranks[name] // size for name in names if name in ranks]
        block = known[0] if known else next(vacant)
        free = (rank for rank in count(block * size) if rank not in taken)
        yield from ((name, ranks[name] if name in ranks else next(free)) for name in names)
