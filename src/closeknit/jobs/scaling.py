"""Follows edits to a StatefulSet or LeaderWorkerSet without disturbing the pods that run.

A StatefulSet's first gang keeps the replicas that it was admitted with. Each replica that is added,
or that outgrows its rank, is a further gang. A LeaderWorkerSet's group keeps its shape until the
operator's rollout replaces its leader.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from closeknit.apis.core import Pod, PodSpec, PodTemplate, Requirements
from closeknit.apis.jobs import LeaderWorkerSet, Ordinals, StatefulSet
from closeknit.apis.scalars import FieldError, thousandths
from closeknit.apis.workload import PodSet
from closeknit.jobs import membership, pod_owners
from closeknit.jobs.adapter import is_gated, number
from closeknit.jobs.membership import Group, is_alive

FIRST = ""
"""The `Group.part` of a StatefulSet's first gang. Any other's is its lowest ordinal."""

_MAX_REPLICAS = 20_000
"""How many ordinals are ever listed, since `replicas` may be any number."""


class Allocation(NamedTuple):
    """What a gang's Workload says of it."""

    pod_sets: tuple[PodSet, ...]
    ranks: int | None
    """How many it holds, or None while it is not admitted."""
    was_evicted: bool
    slice_size: int
    excess: Callable[[PodSpec], set[str]]
    """The names of whatever such a pod asks for that its ranks do not give."""


Allocations: TypeAlias = Mapping[str, Allocation]
"""By `Group.part`."""


class Part(NamedTuple):
    """One of a StatefulSet's gangs."""

    group: Group
    owner: StatefulSet
    """The StatefulSet as it would be with only this gang's replicas."""
    pods: list[Pod]
    ordinals: range | frozenset[int] | None
    lacks: str | None = None


def released_in(pod: Pod, group: Group, allocations: Allocations) -> Group | None:
    """The gang of that StatefulSet or LeaderWorkerSet group that a pod was released in, if any."""
    uid = membership.gang_of(pod)
    if uid is None or uid == group.uid:
        return group if uid else None
    parts = (group._replace(part=part) for part in (str(_ordinal(pod)), *allocations))
    return next((part for part in parts if part.uid == uid), None)


def as_running(
    owner: LeaderWorkerSet, pods: Sequence[Pod], allocation: Allocation | None
) -> LeaderWorkerSet:
    """The LeaderWorkerSet with the size and templates that one group's pods were made from."""
    live, shape = list(filter(is_alive, pods)), owner.spec.leader_worker_template
    leader = next((pod for pod in live if number(pod, pod_owners.WORKER_INDEX) == 0), None)
    if leader and not is_gated(leader) and allocation:
        shape = pod_owners.with_pod_sets(shape, allocation.pod_sets)
    else:
        own = shape.leader_template
        workers = [pod for pod in live if not (own and pod is leader)]
        shape = replace(
            shape,
            leader_template=own and _as_made(own, [leader] if leader else []),
            worker_template=_as_made(shape.worker_template, workers),
        )
    # The operator takes the number of workers from the spec of the day, whatever their leader says.
    revision = leader and leader.metadata.labels.get(pod_owners.REVISION)
    current = (
        pod for pod in live if revision in (None, pod.metadata.labels.get(pod_owners.REVISION))
    )
    stated = (number(pod, pod_owners.SIZE) for pod in current if pod is not leader)
    shape = replace(shape, size=next(filter(None, stated), shape.size))
    return replace(owner, spec=replace(owner.spec, leader_worker_template=shape))


class Replicas:
    """The division of a StatefulSet's replicas among its gangs."""

    def __init__(
        self, group: Group, owner: StatefulSet, pods: Sequence[Pod], allocations: Allocations
    ) -> None:
        self._group, self._owner, self._allocations = group, owner, allocations
        start = owner.spec.ordinals.start
        self._wanted = range(start, start + owner.spec.replicas)
        self._step = max((each.slice_size for each in allocations.values()), default=1)
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        self._own: set[int] = set()
        """The ordinals of the first gang's pods that run."""
        self._others: set[int] = set()
        """Those of all other pods that run."""
        for pod in pods:
            if home := released_in(pod, group, allocations):
                self._pods[home.part].append(pod)
            if is_alive(pod) and not is_gated(pod):
                (self._own if home == group else self._others).add(_ordinal(pod))
        first = allocations.get(FIRST)
        self._excess = first.excess(owner.spec.template.spec) if first and self._own else set()
        """What the template now asks for beyond the ranks of the first gang, if that runs."""
        waiting = list(filter(is_gated, pods))
        self._first = self._first_ordinals(waiting)
        for pod in waiting:
            part = self._part(ordinal := _ordinal(pod))
            further = ordinal in self._wanted or part in allocations
            self._pods[part if further and ordinal not in self._first else FIRST].append(pod)
        known = {*map(_ordinal, pods), *(int(part) for part in allocations if part)}
        unseen = (
            o for o in self._wanted[:_MAX_REPLICAS] if o not in known and o not in self._first
        )
        self._gap = next(unseen, None) if owner.metadata.uid else None
        """The lowest new ordinal whose pod is still to come. Parallel makes them in any order."""

    def parts(self) -> Iterator[Part]:
        """The first gang, if it has any replicas, and then the others."""
        if self._first or self._pods.get(FIRST):
            yield self._first_part()
        ordinals = {int(part) for part in self._allocations if part}
        if not self._owner.metadata.uid:  # It was written by hand, so its new pods cannot exist.
            ordinals |= set(self._wanted[:_MAX_REPLICAS]) - self._others
        parts = {self._part(o) for o in ordinals if o in self._wanted and o not in self._first}
        for part in sorted((parts | self._pods.keys()) - {FIRST}, key=int):
            yield self._further_part(part)

    def _part(self, ordinal: int) -> str:
        return str(ordinal - (ordinal - self._wanted.start) % self._step)

    def _first_ordinals(self, waiting: Sequence[Pod]) -> range | frozenset[int]:
        allocated = (
            int(part) + each for part in self._allocations if part for each in range(self._step)
        )
        taken = {*self._others, *allocated}
        if self._step == 1:  # A pod cannot leave its slice.
            taken.update(_ordinal(pod) for pod in waiting if self._outgrows(pod))
        # Under OrderedReady, a pod that is no longer wanted keeps its rank until the new ones run.
        size = self._first_size() - sum(
            each >= 0 and each not in self._wanted for each in self._own
        )
        if size >= len(self._wanted) and not taken:
            return self._wanted
        own = [each for each in self._own if each in self._wanted]
        taken |= self._own
        free = (each for each in self._wanted if each not in taken)
        return frozenset((*own, *islice(free, max(0, min(size, _MAX_REPLICAS) - len(own)))))

    def _first_size(self) -> int:
        """Once it has been admitted it never grows, since it might then not fit again."""
        size = len(self._own)
        if (allocation := self._allocations.get(FIRST)) and allocation.ranks is not None:
            size = allocation.ranks
        elif allocation and allocation.was_evicted:
            size = sum(each.count for each in allocation.pod_sets)
        # Without ordinals, which came in Kubernetes 1.28, its pods cannot be told apart.
        return len(self._wanted) if -1 in self._own or not (size or self._others) else size

    def _outgrows(self, pod: Pod) -> bool:
        """Whether an edit made it unfit for its rank. What a webhook adds to it is no edit."""
        return bool(self._excess and self._excess & self._allocations[FIRST].excess(pod.spec))

    def _first_part(self) -> Part:
        pods, template = self._pods.get(FIRST, []), self._owner.spec.template
        start = self._wanted.start
        if not self._own:
            template = _as_made(template, pods)
        elif self._excess and not any(map(self._outgrows, filter(is_gated, pods))):
            template = self._allocations[FIRST].pod_sets[0].template
        indexes: range | frozenset[int] = range(len(self._first))
        if isinstance(self._first, frozenset):
            indexes = frozenset(each - start for each in self._first)
        owner = self._with(start, len(indexes), template)
        lacks = None if 0 in indexes or not indexes else self._lacks_pods(FIRST)
        return Part(self._group, owner, pods, indexes, lacks)

    def _further_part(self, part: str) -> Part:
        pods, start = self._pods.get(part, []), int(part)
        ordinals = range(start, start + self._step)
        count = sum(each in self._wanted and each not in self._first for each in ordinals)
        template, allocation = self._owner.spec.template, self._allocations.get(part)
        # In a rollout, only the pod can say which template it was made from.
        if live := list(filter(is_alive, pods)):
            template = membership.template_of(live)
        elif allocation and allocation.pod_sets:
            template = allocation.pod_sets[0].template
        lacks = self._lacks_pods(part)
        if not self._is_admitted(part):
            lacks = lacks or self._awaits_first(start)
            if not lacks and self._gap is not None and self._gap < start:
                lacks = f"It waits for the pod {self._group.name}-{self._gap} to be created."
        owner = self._with(start, count, template)
        # Replicas of one age would otherwise queue in the order that their pods happened to come.
        if created := owner.metadata.creation_timestamp:
            created += timedelta(microseconds=start - self._wanted.start)
            owner = replace(owner, metadata=replace(owner.metadata, creation_timestamp=created))
        return Part(self._group._replace(part=part), owner, pods, None, lacks)

    def _is_admitted(self, part: str) -> bool:
        return part in self._allocations and self._allocations[part].ranks is not None

    def _lacks_pods(self, part: str) -> str | None:
        """Under OrderedReady, room given before a pod exists may stand idle for long."""
        exists = any(map(is_alive, self._pods.get(part, ())))
        if exists or self._is_admitted(part) or not self._owner.metadata.uid:
            return None
        return f"StatefulSet {self._group.name} has yet to create its pod."

    def _awaits_first(self, ordinal: int) -> str | None:
        name, allocation = self._group.name, self._allocations.get(FIRST)
        if allocation and allocation.ranks is not None:
            # It would evict others for room that is about to be free.
            spare = self._own and allocation.ranks > len({*self._first, *self._own})
            return f"It waits for StatefulSet {name} to give back a rank." if spare else None
        if self._own or min(self._first, default=ordinal) >= ordinal:
            return None
        return f"It waits for the first replicas of StatefulSet {name}, which start together."

    def _with(self, start: int, replicas: int, template: PodTemplate) -> StatefulSet:
        spec = self._owner.spec
        spec = replace(spec, replicas=replicas, template=template, ordinals=Ordinals(start))
        return replace(self._owner, spec=spec)


def _as_made(template: PodTemplate, pods: Sequence[Pod]) -> PodTemplate:
    """The template, or an earlier and larger one that a pod which still waits was made from."""
    now = {each.name: each.resources for each in template.spec.containers}
    for pod in (pod for pod in pods if is_gated(pod) and is_alive(pod)):
        containers = (each for each in pod.spec.containers if each.name in now)
        if any(_asks_more(each.resources, now[each.name]) for each in containers):
            return membership.template_of([pod])
    return template


def _asks_more(made: Requirements, template: Requirements) -> bool:
    """A default, which the template leaves to the API server, is not more."""
    try:
        has, asks = (thousandths(each.limits | each.requests, "") for each in (made, template))
    except FieldError:
        return False
    return any(has[name] > asks.get(name, 0) for name in has if name in asks or "/" in name)


def _ordinal(pod: Pod) -> int:
    ordinal = number(pod, pod_owners.POD_INDEX)
    return -1 if ordinal is None else ordinal
