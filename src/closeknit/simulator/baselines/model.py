"""A model of Kueue's policies behind the engine's interface. It is not Kueue.

It shares the engine's reading of queues and its quota arithmetic, and none of its choices.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from heapq import heappop, heappush
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from closeknit.engine.placement.request import PodSetRequest, Shape
from closeknit.engine.queueing.attempt import QueueOrder, queue_order
from closeknit.engine.quota.accounts import Account, Accounts
from closeknit.engine.quota.config import Config, Setting
from closeknit.engine.quota.flavor_assigner import FlavorAssignment, options_for
from closeknit.model import (
    Admission,
    Admit,
    BoundPod,
    ClusterQueue,
    Cohort,
    Decision,
    Evict,
    Gang,
    Node,
    NoDomainFits,
    PodSetPlacement,
    PodSetQuota,
    Preemption,
    Quota,
    QuotaShort,
    Refusal,
    ResourceGroup,
    Strategy,
)
from closeknit.simulator.baselines.fitting import Ints
from closeknit.simulator.baselines.free_capacity import FreeCapacity, NodesBySet
from closeknit.simulator.baselines.running_gangs import RunningGang, RunningGangs
from closeknit.simulator.cluster import Cluster


class Setup(Struct, frozen=True):
    """The settings of one baseline."""

    description: str
    one_queue: tuple[Strategy, Preemption] | None = None
    """Where given, one such queue with everybody's quota takes the place of the cluster's own."""
    blind: bool = False


class _NoQuota(Refusal, frozen=True):
    reason: ClassVar[str] = QuotaShort.reason

    def message(self) -> str:
        return "Its queue lacks the quota."


class _NoRoom(Refusal, frozen=True):
    reason: ClassVar[str] = NoDomainFits.reason

    def message(self) -> str:
        return "No placement was found."


@dataclass(slots=True, eq=False)
class _EquivalenceClass:
    """Waiting gangs that would all get the same answer."""

    queue: ClusterQueue
    account: Account
    options: list[FlavorAssignment]
    members: list[tuple[QueueOrder, Gang]] = field(default_factory=list)


class Baseline:
    """A scheduler that follows Kueue's policies, or ignores topology.

    It takes only gangs that could start on the idle cluster, and removes only running ones.
    """

    def __init__(self, cluster: Cluster, setup: Setup) -> None:
        self._config, self._blind = Config(), setup.blind
        for fact in cluster.facts:
            if isinstance(fact, Setting):
                self._config.set(fact, present=True)
        queues = list(self._config.queues.values())
        self._merged = _merge(cluster, *setup.one_queue) if setup.one_queue else None
        self._accounts = Accounts([self._merged] if self._merged else queues, self._config.cohorts)
        self._capacity = FreeCapacity(cluster.of(Node), cluster.of(BoundPod))
        self._running = RunningGangs(self._capacity)
        self._classes: dict[Hashable, _EquivalenceClass] = {}
        self._pending: dict[str, dict[_EquivalenceClass, None]] = defaultdict(dict)
        self._parked: set[_EquivalenceClass] = set()
        """Refused since room was last freed."""
        self._class_of: dict[str, _EquivalenceClass] = {}

    def put_gang(self, gang: Gang, admission: Admission | None = None) -> None:
        """Add a waiting gang. Running ones need no updates, as Kueue ignores checkpoints."""
        if admission is None:
            key = gang.namespace, gang.queue, gang.priority, gang.pod_sets
            group = self._classes.get(key) or self._classes.setdefault(key, self._new_class(gang))
            heappush(group.members, (queue_order(gang), gang))
            self._pending[group.queue.name][group] = None
            self._class_of[gang.key] = group

    def _new_class(self, gang: Gang) -> _EquivalenceClass:
        own = self._config.route(gang.namespace, gang.queue)
        assert not isinstance(own, Refusal)
        options = options_for(self._config, own, gang.pod_sets)
        assert not isinstance(options, Refusal)
        queue = self._merged or own
        options = [*map(_blinded, options)] if self._blind else options
        return _EquivalenceClass(queue, self._accounts.queues[queue.name], options)

    def remove_gang(self, key: str) -> None:
        self._running.remove(key)
        self._parked.clear()

    def next_wake(self) -> None:
        return None

    def spares(self) -> list[str]:
        return []

    def waiting(self) -> list[Gang]:
        members = (member for group in self._classes.values() for member in group.members)
        return [gang for _, gang in sorted(members)]

    def refusal(self, key: str, now: float) -> Refusal:
        group = self._class_of[key]
        if group.queue.strategy is Strategy.STRICT and group not in self._heads(parked_too=True):
            return Refusal()
        has_quota = any(group.account.covers(each.usage) for each in group.options)
        return _NoRoom() if has_quota else _NoQuota()

    def decide(self, now: float) -> list[Decision]:
        """Stops at an eviction, so that the victims are back in the queue for what follows."""
        decisions: list[Decision] = []
        while group := min(self._heads(parked_too=False), key=_order, default=None):
            if admit := self._admit(group, now):
                decisions.append(admit)
                if admit.victims:
                    break
            else:
                self._parked.add(group)
        return decisions

    def _heads(self, *, parked_too: bool) -> Iterator[_EquivalenceClass]:
        for pending in self._pending.values():
            groups = list(pending)
            if groups and groups[0].queue.strategy is Strategy.STRICT:
                groups = [min(groups, key=lambda group: group.members[0][0])]
            yield from (group for group in groups if parked_too or group not in self._parked)

    def _admit(self, group: _EquivalenceClass, now: float) -> Admit | None:
        """Any flavor that fits comes before any eviction."""
        for option in group.options:
            if placed := self._place(group, option, self._capacity.free):
                return Admit(*self._reserve(group, option, placed, now))
        for option in group.options if group.queue.preemption != Preemption() else ():
            if victims := self._evict_for(group, option):
                placed = self._place(group, option, self._capacity.free)
                assert placed
                return Admit(*self._reserve(group, option, placed, now), victims)
        return None

    def _place(
        self, group: _EquivalenceClass, option: FlavorAssignment, free: Ints
    ) -> NodesBySet | None:
        if not group.account.covers(option.usage):
            return None
        return self._capacity.place([choice.request for choice in option.pod_sets], free)

    def _evict_for(self, group: _EquivalenceClass, option: FlavorAssignment) -> tuple[Evict, ...]:
        gang = group.members[0][1]
        victims = self._running.victims(
            RunningGang(gang, group.account, option.usage, []),
            group.queue.preemption,
            lambda free: self._place(group, option, free) is not None,
        )
        for victim, _ in victims:
            self.remove_gang(victim.gang.key)
        return tuple(Evict(t.gang, cause, f"Displaced by {gang.ref}.", 0.0) for t, cause in victims)

    def _reserve(
        self, group: _EquivalenceClass, option: FlavorAssignment, placed: NodesBySet, now: float
    ) -> tuple[Gang, Admission]:
        _, gang = heappop(group.members)
        del self._class_of[gang.key]
        if not group.members:
            del self._pending[group.queue.name][group]
        shares, load = [], []
        for pods, choice, nodes in zip(gang.pod_sets, option.pod_sets, placed, strict=True):
            quota = PodSetQuota(pods.name, pods.count, pods.requests, choice.flavors)
            shares.append((quota, PodSetPlacement(tuple(nodes), choice.topology)))
            load += self._capacity.load(pods.requests, nodes)
        self._running.add(RunningGang(gang, group.account, option.usage, load))
        if group.account.borrows(option.usage):
            self._parked.clear()  # Its quota can now be reclaimed.
        return gang, Admission.of(group.queue.name, shares, now)


def _order(group: _EquivalenceClass) -> tuple[bool, QueueOrder]:
    return group.account.would_borrow(group.options[0].usage), group.members[0][0]


def _merge(cluster: Cluster, strategy: Strategy, preemption: Preemption) -> ClusterQueue:
    totals: Counter[tuple[str, str]] = Counter()
    owners: list[ClusterQueue | Cohort] = [*cluster.of(ClusterQueue), *cluster.of(Cohort)]
    for quota in (q for owner in owners for group in owner.resource_groups for q in group.quotas):
        totals[quota.flavor, quota.resource] += quota.nominal
    group = ResourceGroup((), (), tuple(Quota(*item, total) for item, total in totals.items()))
    return ClusterQueue("all", (group,), strategy=strategy, preemption=preemption)


def _blinded(option: FlavorAssignment) -> FlavorAssignment:
    def blind(request: PodSetRequest) -> PodSetRequest:
        shape = Shape(request.shape.count, scatter=True)
        return replace(request, pod=replace(request.pod, levels=()), shape=shape)

    choices = tuple(replace_fields(each, request=blind(each.request)) for each in option.pod_sets)
    return replace_fields(option, pod_sets=choices)
