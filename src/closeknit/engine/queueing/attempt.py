"""A waiting gang as the engine weighs it at one moment."""

from dataclasses import dataclass
from typing import TypeAlias

from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.quota.accounts import Account
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import ClusterQueue, Gang, Policy
from closeknit.model.preemption_rules import PreemptionRule

QueueOrder: TypeAlias = tuple[int, float, int, str]


def queue_order(gang: Gang) -> QueueOrder:
    """One order over all gangs. A hold binds only those behind it, so holds cannot deadlock."""
    return -gang.priority, gang.queued_at, gang.order, gang.key


@dataclass(slots=True)
class SchedulingAttempt:
    gang: Gang
    queue: ClusterQueue
    account: Account
    options: list[FlavorAssignment]
    node_set: NodeSet
    """Without the nodes that holds and maintenance keep from it."""
    policy: Policy
    defragments: bool
    now: float
    patient_until: float | None = None
    """Until then it insists on its preferred level."""
    repairing: bool = False
    """It is running, and wants room for the ranks of a failed node."""
    preemption_rules: tuple[PreemptionRule, ...] = ()
    """If there are any, it defragments only as one of them allows."""
