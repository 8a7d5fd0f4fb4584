"""The order of waiting gangs, and the context in which one of them is evaluated."""

from typing import TypeAlias

from msgspec import Struct

from closeknit.engine.cache.state import State
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import ClusterQueue, Gang, Policy
from closeknit.model.values import Amounts

QueueOrder: TypeAlias = tuple[int, float, int, str]


def queue_order(gang: Gang) -> QueueOrder:
    """One order over all gangs. A hold binds only those behind it, so holds cannot deadlock."""
    return -gang.priority, gang.queued_at, gang.order, gang.key


def turn(state: State, gang: Gang) -> tuple[float, QueueOrder]:
    """The order within one ClusterQueue, in which admission fair sharing comes before all else."""
    return state.past_usage.handicap(gang.namespace, gang.queue), queue_order(gang)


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
