"""Whether flavors, queues and the policy fit together, and fit the nodes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from closeknit.apis import kinds
from closeknit.fabric.checks.case import Case, Problem, error, warning
from closeknit.model import Flavor, Node, Quota, is_gpu
from closeknit.model.health import Verdict

_ABOUT_NODES = re.compile(r"Left out of Topology|Nodes? .* (is|are) (faulty|suspect): ")
_REAL_NODES = "Add the output of `kubectl get nodes -o yaml`, or import with --gpus-per-node."
_CREATE = "Create it, or correct the name."
_ADVICE = tuple(
    (re.compile(pattern), make, code, fix)
    for pattern, make, code, fix in (
        (r"\(refused\)$", error, "invalid-object", "Correct that field."),
        (r"does not exist\.$|which no Topology has", error, "dangling-reference", _CREATE),
        (r"selects no node", warning, "dangling-reference", "Correct its nodeLabels."),
        (r"is a cycle", error, "dangling-reference", "Remove one cohort's spec.parentName."),
        (r"admits no", error, "not-honoured", "Change that field: the queue takes no job."),
        (r"^Maintenance window", warning, "maintenance", "Move the jobs, or the window."),
        (
            r"^There are no Nodes",
            warning,
            "input",
            "Add them, to check labels and capacity.",
        ),
        (r"^Nodes? .*: not used|^The imported Nodes", warning, "input", _REAL_NODES),
        (r"skipped|duplicate in|is empty$|not in the input", warning, "input", "Check the input."),
        (
            r"not queued|not part of a queued job",
            warning,
            "not-queued",
            "Queue it, if it should be.",
        ),
        (r"", warning, "not-honoured", "Remove or correct it, or accept the difference."),
    )
)


def problems(case: Case) -> Iterator[Problem]:
    quotas = list(_quotas(case))
    yield from _known_to_the_engine(case)
    yield from _flavors(case)
    yield from _overlaps(case, sorted({q.flavor for _, q in quotas if is_gpu(q.resource)}))
    yield from _excess_quota(case, quotas)


def _known_to_the_engine(case: Case) -> Iterator[Problem]:
    """The warnings that `plan` and `serve` give, each with its fix. Nodes have fuller checks."""
    for text in case.scene.warnings():
        if not _ABOUT_NODES.match(text):
            _, make, code, fix = next(each for each in _ADVICE if each[0].search(text))
            yield make(code, text, fix)


def _flavors(case: Case) -> Iterator[Problem]:
    for name, flavor in sorted(case.flavors.items()):
        if flavor.topology and not case.engine.topology(flavor.topology):
            text = f"Topology {flavor.topology}, which ResourceFlavor {name} names, does not exist."
            yield error("dangling-reference", text, _CREATE)
        if case.nodes and not case.selected[name]:
            wanted = ", ".join(f"{key}={value}" for key, value in flavor.node_labels.items())
            text = f"ResourceFlavor {name} selects no Node: none has {wanted}."
            yield warning(
                "dangling-reference", text, "Correct spec.nodeLabels, or label the Nodes."
            )


def _quotas(case: Case) -> Iterator[tuple[str, Quota]]:
    """With the name of the ClusterQueue or Cohort that has each."""
    for kind in (kinds.CLUSTER_QUEUE, kinds.COHORT):
        for obj in case.inventory.of(kind):
            owner = case.scene.value(kind, obj.metadata.key)
            for group in owner.resource_groups if owner else ():
                yield from ((owner.name, quota) for quota in group.quotas)


def _overlaps(case: Case, flavors: list[str]) -> Iterator[Problem]:
    members = {name: {node.name for node in case.gpu_nodes([name])} for name in flavors}
    for one, other in combinations(flavors, 2):
        if both := members[one] & members[other]:
            yield warning(
                "overlapping-flavors",
                f"ResourceFlavors {one} and {other} both have quota on the same GPUs, of",
                "Give the flavors nodeLabels that set their nodes apart, or use one flavor.",
                both,
            )


def _excess_quota(case: Case, quotas: list[tuple[str, Quota]]) -> Iterator[Problem]:
    """Only for GPUs: quota on CPU and memory is often set high, so that it never binds."""
    owners: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for owner, quota in quotas:
        described = any(node.allocatable for node in case.selected.get(quota.flavor, ()))
        if is_gpu(quota.resource) and quota.nominal and described:
            owners[quota.flavor, quota.resource][owner] += quota.nominal
    for (name, resource), shares in sorted(owners.items()):
        nodes = [node for node in case.selected[name] if _is_usable(case, case.flavors[name], node)]
        healthy = sum(node.allocatable.get(resource, 0) for node in nodes)
        if shares.total() > healthy:
            yield warning(
                "quota-above-capacity",
                f"Quota on {resource} of flavor {name} adds up to {shares.total()}, but its "
                f"healthy nodes have {healthy}. It is held by",
                f"Lower nominalQuota by {shares.total() - healthy} in all, or bring nodes back. "
                "Until then a job can have quota and no room.",
                (f"{owner} ({amount})" for owner, amount in shares.items()),
            )


def _is_usable(case: Case, flavor: Flavor, node: Node) -> bool:
    topology = case.engine.topology(flavor.topology or "")
    labelled = topology is None or all(level in node.labels for level in topology.levels)
    healthy = case.engine.health(node.name, case.scene.now).verdict is Verdict.HEALTHY
    return labelled and healthy and node.ready and not node.cordoned
