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
from closeknit.engine.quota.config import Config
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
from closeknit.model.pod_constraints import NodeZones
from closeknit.simulator.baselines.fitting import Ints
from closeknit.simulator.baselines.free_capacity import FreeCapacity
from closeknit.simulator.baselines.running_gangs import RunningGang, RunningGangs
from closeknit.simulator.cluster import Cluster


class Setup(Struct, frozen=True):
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
    """Takes only gangs that could start on the idle cluster, and removes only running ones."""

    def __init__(self, cluster: Cluster, setup: Setup) -> None:
        self._config, self._blind = Config(), setup.blind
        for fact in cluster.facts:
            if not isinstance(fact, Node | NodeZones | BoundPod):
                self._config.set(fact, present=True)
        queues = list(self._config.queues.values())
        self._merged = _merge(cluster, *setup.one_queue) if setup.one_queue else None
        self._accounts = Accounts([self._merged] if self._merged else queues, self._config.cohorts)
        self._floor = FreeCapacity(cluster.of(Node), cluster.of(BoundPod))
        self._tenants = RunningGangs(self._floor)
        self._lots: dict[Hashable, _EquivalenceClass] = {}
        self._lines: dict[str, dict[_EquivalenceClass, None]] = defaultdict(dict)
        self._parked: set[_EquivalenceClass] = set()
        """Refused since room was last freed."""
        self._lot_of: dict[str, _EquivalenceClass] = {}

    def put_gang(self, gang: Gang, admission: Admission | None = None) -> None:
        """News of a running gang is of no use here: Kueue does not weigh checkpoints."""
        if admission is None:
            key = gang.namespace, gang.queue, gang.priority, gang.pod_sets
            lot = self._lots.get(key) or self._lots.setdefault(key, self._new_lot(gang))
            heappush(lot.members, (queue_order(gang), gang))
            self._lines[lot.queue.name][lot] = None
            self._lot_of[gang.key] = lot

    def _new_lot(self, gang: Gang) -> _EquivalenceClass:
        own = self._config.route(gang.namespace, gang.queue)
        assert not isinstance(own, Refusal)
        options = options_for(self._config, own, gang.pod_sets)
        assert not isinstance(options, Refusal)
        queue = self._merged or own
        options = [*map(_blinded, options)] if self._blind else options
        return _EquivalenceClass(queue, self._accounts.queues[queue.name], options)

    def remove_gang(self, key: str) -> None:
        self._tenants.remove(key)
        self._parked.clear()

    def next_wake(self) -> None:
        return None

    def spares(self) -> list[str]:
        return []

    def waiting(self) -> list[Gang]:
        return [gang for _, gang in sorted(m for lot in self._lots.values() for m in lot.members)]

    def refusal(self, key: str, now: float) -> Refusal:
        lot = self._lot_of[key]
        if lot.queue.strategy is Strategy.STRICT and lot not in self._heads(parked_too=True):
            return Refusal()
        return _NoRoom() if any(lot.account.covers(o.usage) for o in lot.options) else _NoQuota()

    def decide(self, now: float) -> list[Decision]:
        """Stops at an eviction, so that the victims are back in line for what follows."""
        decisions: list[Decision] = []
        while lot := min(self._heads(parked_too=False), key=_turn, default=None):
            if admit := self._admit(lot, now):
                decisions.append(admit)
                if admit.victims:
                    break
            else:
                self._parked.add(lot)
        return decisions

    def _heads(self, *, parked_too: bool) -> Iterator[_EquivalenceClass]:
        for line in self._lines.values():
            lots = list(line)
            if lots and lots[0].queue.strategy is Strategy.STRICT:
                lots = [min(lots, key=lambda lot: lot.members[0][0])]
            yield from (lot for lot in lots if parked_too or lot not in self._parked)

    def _admit(self, lot: _EquivalenceClass, now: float) -> Admit | None:
        """Any flavor that fits comes before any eviction."""
        for option in lot.options:
            if placed := self._place(lot, option, self._floor.free):
                return Admit(*self._book(lot, option, placed, now))
        for option in lot.options if lot.queue.preemption != Preemption() else ():
            if victims := self._evict_for(lot, option):
                placed = self._place(lot, option, self._floor.free)
                assert placed
                return Admit(*self._book(lot, option, placed, now), victims)
        return None

    def _place(
        self, lot: _EquivalenceClass, option: FlavorAssignment, free: Ints
    ) -> list[list[str]] | None:
        if not lot.account.covers(option.usage):
            return None
        return self._floor.place([choice.demand for choice in option.choices], free)

    def _evict_for(self, lot: _EquivalenceClass, option: FlavorAssignment) -> tuple[Evict, ...]:
        gang = lot.members[0][1]
        victims = self._tenants.victims(
            RunningGang(gang, lot.account, option.usage, []),
            lot.queue.preemption,
            lambda free: self._place(lot, option, free) is not None,
        )
        for tenant, _ in victims:
            self.remove_gang(tenant.gang.key)
        return tuple(Evict(t.gang, cause, f"Displaced by {gang.ref}.", 0.0) for t, cause in victims)

    def _book(
        self, lot: _EquivalenceClass, option: FlavorAssignment, placed: list[list[str]], now: float
    ) -> tuple[Gang, Admission]:
        _, gang = heappop(lot.members)
        del self._lot_of[gang.key]
        if not lot.members:
            del self._lines[lot.queue.name][lot]
        shares = tuple(
            (
                PodSetQuota(p.name, p.count, p.requests, c.flavors),
                PodSetPlacement(tuple(nodes), c.topology),
            )
            for p, c, nodes in zip(gang.pod_sets, option.choices, placed, strict=True)
        )
        load = [each for quota, at in shares for each in self._floor.load(quota.requests, at.nodes)]
        self._tenants.add(RunningGang(gang, lot.account, option.usage, load))
        if lot.account.borrows(option.usage):
            self._parked.clear()  # Its quota can now be reclaimed.
        return gang, Admission.of(lot.queue.name, shares, now)


def _turn(lot: _EquivalenceClass) -> tuple[bool, QueueOrder]:
    return lot.account.would_borrow(lot.options[0].usage), lot.members[0][0]


def _merge(cluster: Cluster, strategy: Strategy, preemption: Preemption) -> ClusterQueue:
    totals: Counter[tuple[str, str]] = Counter()
    owners: list[ClusterQueue | Cohort] = [*cluster.of(ClusterQueue), *cluster.of(Cohort)]
    for quota in (q for owner in owners for group in owner.resource_groups for q in group.quotas):
        totals[quota.flavor, quota.resource] += quota.nominal
    group = ResourceGroup((), (), tuple(Quota(*item, total) for item, total in totals.items()))
    return ClusterQueue("all", (group,), strategy=strategy, preemption=preemption)


def _blinded(option: FlavorAssignment) -> FlavorAssignment:
    def blind(demand: PodSetRequest) -> PodSetRequest:
        shape = Shape(demand.shape.count, scatter=True)
        return replace(demand, pod=replace(demand.pod, levels=()), shape=shape)

    choices = tuple(replace_fields(each, demand=blind(each.demand)) for each in option.choices)
    return replace_fields(option, choices=choices)
