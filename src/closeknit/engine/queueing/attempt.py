"""The order of waiting gangs, and the context in which one of them is evaluated."""

from collections.abc import Hashable
from typing import TypeAlias

from msgspec import Struct

from closeknit.engine.cache.state import State
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.queueing.short_jobs import ageing, reordering_queue
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import ClusterQueue, Gang, Policy
from closeknit.model.fairness import UserLimitReached, Users
from closeknit.model.sizes import smallest
from closeknit.model.values import Amounts

QueueOrder: TypeAlias = tuple[int, float, int, str]

_ALIKE = Users()
"""The settings under which it does not matter whose a gang is."""


def queue_order(gang: Gang) -> QueueOrder:
    """The order of all gangs by priority and age. Neither time nor a setting changes it."""
    return -gang.priority, gang.queued_at, gang.order, gang.key


def place_in_line(state: State, gang: Gang) -> QueueOrder:
    """One order over all waiting gangs: `queue_order`, with the setbacks that the policy asks for.

    A hold binds only the gangs that are behind it in this order, so holds cannot deadlock.
    """
    config, setbacks = state.config, state.history.setbacks
    if not (config.policy.favor_short_jobs or setbacks):
        return queue_order(gang)
    since = ageing(config, gang).queued_at(state.now)
    if setbacks and isinstance(queue := config.route(gang.namespace, gang.queue), ClusterQueue):
        since += setbacks.get(queue.name, 0.0)
    return -gang.priority, since, gang.order, gang.key


def lane(state: State, gang: Gang) -> tuple[Hashable, QueueOrder]:
    """A gang's lane and its place there. Like gangs of one lane never change places in `turn`."""
    since, slowdown = ageing(state.config, gang)
    user = gang.user if state.config.policy.users != _ALIKE else ""
    return (slowdown, user), (-gang.priority, since, gang.order, gang.key)


def turn(state: State, gang: Gang) -> tuple[float, int, float, QueueOrder]:
    """The order within one ClusterQueue: by LocalQueue, priority, user and place in line."""
    handicap, standing = state.past_usage.handicap(gang.namespace, gang.queue), 0.0
    if state.config.policy.users.half_life and (queue := reordering_queue(state.config, gang)):
        standing = state.history.standing(queue.name, gang.user)
    return handicap, -gang.priority, standing, place_in_line(state, gang)


def over_user_limit(state: State, gang: Gang, queue: str) -> UserLimitReached | None:
    """The refusal of a gang that would take its user beyond their limit, even at its smallest."""
    if not state.config.policy.users.limits or gang.key in state.admitted:
        return None
    return state.history.over_limit(queue, gang.user, smallest(gang).gpus)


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
    searched: int = 0
    """The work that its searches for victims and for a hold have spent of their budget."""

    def quota_shortfall(self, usage: Amounts) -> Amounts:
        """How much is missing of each quota that its queue cannot give now."""
        missing = {item: need - self.account.available(item) for item, need in usage.items()}
        return {item: amount for item, amount in missing.items() if amount > 0}
