"""Checks that flavors, queues and the policy agree with each other and with the nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from closeknit.apis import kinds
from closeknit.engine.explain.diagnose import QUOTA_ONLY
from closeknit.fabric.checks.codes import Errors, Warnings
from closeknit.fabric.checks.context import CheckContext, Problem, problem
from closeknit.model import Flavor, Node, Quota, is_gpu
from closeknit.model.cautions import Concern
from closeknit.model.health import Verdict

_REAL_NODES = "Add the output of `kubectl get nodes -o yaml`, or import with --gpus-per-node."
_CREATE = "Create it, or correct the name."
_ADVICE: dict[Concern, tuple[Errors | Warnings, str]] = {
    Concern.NO_EFFECT: (
        Warnings.NOT_HONOURED,
        "Correct or remove the setting, unless you can do without its effect.",
    ),
    Concern.REFUSED: (Errors.INVALID_OBJECT, "Correct that field."),
    Concern.MISSING_OBJECT: (Errors.DANGLING_REFERENCE, _CREATE),
    Concern.COHORT_CYCLE: (Errors.DANGLING_REFERENCE, "Remove one cohort's spec.parentName."),
    Concern.COHORTS_TOO_DEEP: (Errors.DANGLING_REFERENCE, "Nest the cohorts less deeply."),
    Concern.QUEUE_ADMITS_NOTHING: (
        Errors.NOT_HONOURED,
        "Correct that setting. Until then, the queue admits no job.",
    ),
    Concern.RUNS_UNQUEUED: (
        Errors.RUNS_UNQUEUED,
        "Make that change, or its pods will take GPUs that no quota counts.",
    ),
    Concern.NOT_QUEUED: (
        Warnings.NOT_QUEUED,
        "If closeknit should schedule it, give it the label of a queue.",
    ),
    Concern.BOOKING_REFUSED: (Errors.BOOKING, "Change the Booking, or what is in its way."),
    Concern.BOOKING_LACKS_NODES: (
        Warnings.BOOKING,
        "Bring nodes back, or move what is in its way.",
    ),
    Concern.BOOKING_IN_THE_PAST: (Warnings.BOOKING, "Correct its start and end, or delete it."),
    Concern.WINDOW_SELECTS_NO_NODE: (Warnings.DANGLING_REFERENCE, "Correct its nodeLabels."),
    Concern.JOBS_IN_WINDOW: (Warnings.MAINTENANCE, "Move the jobs, or the window."),
    Concern.NO_NODES: (
        Warnings.INPUT,
        "Add the Nodes, so that their labels and capacity can be checked.",
    ),
    Concern.NODE_LACKS_STATUS: (Warnings.INPUT, _REAL_NODES),
    Concern.INPUT: (Warnings.INPUT, "Check that you gave the files that you meant to."),
}
"""The code and the fix that `check` gives to each kind of warning."""


def problems(context: CheckContext) -> Iterator[Problem]:
    quotas = list(_quotas(context))
    yield from _known_to_the_engine(context)
    yield from _flavors(context)
    yield from _overlaps(context, sorted({q.flavor for _, q in quotas if is_gpu(q.resource)}))
    yield from _excess_quota(context, quotas)


def _known_to_the_engine(context: CheckContext) -> Iterator[Problem]:
    """The warnings that `plan` and `serve` give, each with its fix. Nodes have fuller checks."""
    for caution in context.cluster.cautions():
        if caution.concern is not Concern.NODE_LEFT_OUT:
            code, fix = _ADVICE[caution.concern]
            yield problem(code, caution.text, fix)


def _flavors(context: CheckContext) -> Iterator[Problem]:
    for name, flavor in sorted(context.flavors.items()):
        if flavor.topology and not context.engine.topology(flavor.topology):
            text = f"Topology {flavor.topology}, which ResourceFlavor {name} names, does not exist."
            yield problem(Errors.DANGLING_REFERENCE, text, _CREATE)
        if context.nodes and not context.selected[name] and not flavor.quota_only:
            wanted = ", ".join(f"{key}={value}" for key, value in flavor.node_labels.items())
            text = f"ResourceFlavor {name} selects no Node: none has {wanted}."
            fix = "Correct spec.nodeLabels, or label the Nodes."
            if not flavor.topology:
                fix += f" If an autoscaler adds them, annotate the flavor with {QUOTA_ONLY}."
            yield problem(Warnings.DANGLING_REFERENCE, text, fix)


def _quotas(context: CheckContext) -> Iterator[tuple[str, Quota]]:
    """Every quota, with the name of its ClusterQueue or Cohort."""
    for kind in (kinds.CLUSTER_QUEUE, kinds.COHORT):
        for obj in context.inventory.of(kind):
            owner = context.cluster.value(kind, obj.metadata.key)
            for group in owner.resource_groups if owner else ():
                yield from ((owner.name, quota) for quota in group.quotas)


def _overlaps(context: CheckContext, flavors: list[str]) -> Iterator[Problem]:
    members = {name: {node.name for node in context.gpu_nodes([name])} for name in flavors}
    for one, other in combinations(flavors, 2):
        if both := members[one] & members[other]:
            yield problem(
                Warnings.OVERLAPPING_FLAVORS,
                f"ResourceFlavors {one} and {other} both have quota on the GPUs of these nodes",
                "Give the flavors nodeLabels that set their nodes apart, or use one flavor.",
                both,
            )


def _excess_quota(context: CheckContext, quotas: list[tuple[str, Quota]]) -> Iterator[Problem]:
    """Find GPU quota above capacity. CPU and memory quota is often set high on purpose."""
    owners: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for owner, quota in quotas:
        described = any(node.allocatable for node in context.selected.get(quota.flavor, ()))
        grows = described and context.flavors[quota.flavor].quota_only
        if is_gpu(quota.resource) and quota.nominal and described and not grows:
            owners[quota.flavor, quota.resource][owner] += quota.nominal
    for (name, resource), shares in sorted(owners.items()):
        nodes = [
            node
            for node in context.selected[name]
            if _is_usable(context, context.flavors[name], node)
        ]
        healthy = sum(node.allocatable.get(resource, 0) for node in nodes)
        if shares.total() > healthy:
            yield problem(
                Warnings.QUOTA_ABOVE_CAPACITY,
                f"Quota on {resource} of flavor {name} adds up to {shares.total()}, but its "
                f"healthy nodes have {healthy}. These queues and cohorts hold it",
                f"Lower nominalQuota by {shares.total() - healthy} in all, or bring nodes back. "
                "Until then a job can have quota and no room.",
                (f"{owner} ({amount})" for owner, amount in shares.items()),
            )


def _is_usable(context: CheckContext, flavor: Flavor, node: Node) -> bool:
    topology = context.engine.topology(flavor.topology or "")
    labelled = topology is None or all(level in node.labels for level in topology.levels)
    healthy = context.engine.health(node.name, context.cluster.now).verdict is Verdict.HEALTHY
    return labelled and healthy and node.ready and not node.cordoned
