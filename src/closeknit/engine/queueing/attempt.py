"""The order of waiting gangs, and the context in which one of them is evaluated."""

from collections.abc import Hashable
from typing import TypeAlias

from msgspec import Struct

from closeknit.engine.cache.state import State
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.queueing.short_jobs import ageing
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import ClusterQueue, Gang, Policy
from closeknit.model.values import Amounts

QueueOrder: TypeAlias = tuple[int, float, int, str]


def queue_order(gang: Gang) -> QueueOrder:
    """The order of all gangs by priority and age. Neither time nor a setting changes it."""
    return -gang.priority, gang.queued_at, gang.order, gang.key


def place_in_line(state: State, gang: Gang) -> QueueOrder:
    """One order over all waiting gangs: `queue_order`, with short jobs first if the policy says so.

    A hold binds only the gangs that are behind it in this order, so holds cannot deadlock.
    """
    if not state.config.policy.favor_short_jobs:
        return queue_order(gang)
    return -gang.priority, ageing(state.config, gang).queued_at(state.now), gang.order, gang.key


def lane(state: State, gang: Gang) -> tuple[Hashable, QueueOrder]:
    """A gang's lane and its place there. Like gangs of one lane never change places in `turn`."""
    since, slowdown = ageing(state.config, gang)
    return slowdown, (-gang.priority, since, gang.order, gang.key)


def turn(state: State, gang: Gang) -> tuple[float, QueueOrder]:
    """The order within one ClusterQueue, in which admission fair sharing comes before all else."""
    return state.past_usage.handicap(gang.namespace, gang.queue), place_in_line(state, gang)


class SchedulingAttempt(Struct):
    """One gang's context for one evaluation, like kube-scheduler's CycleState."""

    gang: Gang
    queue: ClusterQueue
    account: Account
    options: list[FlavorAssignment]
    node_set: NodeSet
    """The nodes that it may use, after every `NodeRestriction`."""
    policy: Policy
    defragments: bool
    now: float
    insists_until: float | None = None
    """Until then it accepts no placement looser than its preferred level."""
    repairing: bool = False
    """The gang is running, and needs room only for the pods of a failed node."""

    def quota_shortfall(self, usage: Amounts) -> Amounts:
        """How much is missing of each quota that its queue cannot give now."""
        missing = {item: need - self.account.available(item) for item, need in usage.items()}
        return {item: amount for item, amount in missing.items() if amount > 0}
