"""Finds the SchedulerPolicy fields that do more, or less, than their author is likely to expect."""

from collections.abc import Iterator

from closeknit.apis import kinds
from closeknit.apis.meta import LabelSelector
from closeknit.fabric.checks.codes import Warnings
from closeknit.fabric.checks.context import CheckContext, Problem, problem
from closeknit.model import Policy

_DEFAULTS = Policy()


def problems(context: CheckContext) -> Iterator[Problem]:
    policy = context.engine.policy
    if policy.reservation.enabled and policy.reservation.max_open_ended_gpus is None:
        cap = _DEFAULTS.reservation.max_open_ended_gpus
        yield problem(
            Warnings.POLICY_SIDE_EFFECT,
            "The SchedulerPolicy sets spec.reservation without maxOpenEndedGPUs, which lifts the "
            f"default cap of {cap} GPUs. Nodes can now be held for a waiting job of any size, and "
            "they may stay idle for as long as a job with no time limit is in its way.",
            f"To keep the cap, set spec.reservation.maxOpenEndedGPUs to {cap}. If you want no cap, "
            "set it to more GPUs than the cluster has.",
        )
    # A longer wait than the default shows that its author wants patience with silent nodes.
    health = policy.health
    if not health.swaps_dead_nodes and 0 < health.unready_after <= _DEFAULTS.health.unready_after:
        yield problem(
            Warnings.POLICY_SIDE_EFFECT,
            "The SchedulerPolicy sets spec.health.unreadyAfter, which turns off the early "
            f"replacement of dead nodes. A job now waits {health.unready_after:g} seconds for a "
            "node that has stopped answering, even if all its other GPU pods have already failed.",
            "Remove spec.health.unreadyAfter, unless jobs should always wait that long.",
        )
    for obj in context.inventory.of(kinds.POLICY):
        selects = obj.spec.managed_jobs_namespace_selector != LabelSelector()
        if selects and not obj.spec.manage_jobs_without_queue_name:
            yield problem(
                Warnings.NOT_HONOURED,
                "SchedulerPolicy spec.managedJobsNamespaceSelector has no effect without "
                "manageJobsWithoutQueueName: true. A job that names a queue is queued whether or "
                "not its namespace matches.",
                "Set spec.manageJobsWithoutQueueName to true, or remove the selector.",
            )
