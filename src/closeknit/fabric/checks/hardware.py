"""Checks for nodes that are unhealthy, or offer fewer GPUs or RDMA devices than their peers."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import multimode

from closeknit.fabric.checks.codes import Warnings
from closeknit.fabric.checks.context import CheckContext, Problem, is_rdma, problem
from closeknit.model import CPU, Node, count_gpus, is_gpu
from closeknit.model.health import Verdict
from closeknit.model.text import plural

_TYPE_LABELS = ("node.kubernetes.io/instance-type", "nvidia.com/gpu.product")


def problems(context: CheckContext) -> Iterator[Problem]:
    short: dict[tuple[int, int], list[str]] = defaultdict(list)
    no_device: dict[str, list[str]] = defaultdict(list)
    for peers in _peer_groups(context):
        usual = max(multimode(count_gpus(node.allocatable) for node in peers))
        offered = {r for n in peers for r, amount in n.allocatable.items() if amount and is_rdma(r)}
        for node in peers:
            gpus, due = count_gpus(node.allocatable), node.installed_gpus
            if gpus < (due := max(due, usual if _is_comparable(node, usual) else 0)):
                short[gpus, due].append(node.name)
            for resource in offered if gpus else ():
                if not node.allocatable.get(resource):
                    no_device[resource].append(node.name)
    for (gpus, due), names in sorted(short.items()):
        fix = "Run `nvidia-smi` and `closeknit health scan` there, or restart the device plugin."
        yield problem(
            Warnings.SHORT_OF_GPUS,
            f"These nodes offer {plural(gpus, 'GPU')} each, but should offer {due}",
            fix,
            names,
        )
    for resource, names in sorted(no_device.items()):
        text = f"These nodes offer no {resource}, although similar nodes do"
        yield problem(
            Warnings.SHORT_OF_RDMA, text, "Check their adapters and RDMA device plugin.", names
        )
    yield from _unhealthy(context, {name for names in short.values() for name in names})


def _peer_groups(context: CheckContext) -> list[list[Node]]:
    """Nodes of one machine type; or where no label says, of one flavor and number of cores."""
    flavors = defaultdict(list)
    for flavor, nodes in context.selected.items():
        for node in nodes:
            flavors[node.name].append(flavor)
    groups = defaultdict(list)
    for node in context.nodes:
        machine = next(filter(None, map(node.labels.get, _TYPE_LABELS)), None)
        partitioned = any("/mig-" in name and n for name, n in node.allocatable.items())
        if node.allocatable and not partitioned:
            groups[machine, node.allocatable.get(CPU), *flavors[node.name]].append(node)
    return list(groups.values())


def _is_comparable(node: Node, usual: int) -> bool:
    """Whether a node should have as many GPUs as its peers.

    If no label gives its machine type, a node with half as many, or none, is taken for another
    model.
    """
    if any(label in node.labels for label in _TYPE_LABELS):
        return True
    gpus = count_gpus(node.allocatable)
    return usual % gpus != 0 if gpus else any(map(is_gpu, node.allocatable))


def _unhealthy(context: CheckContext, reported: set[str]) -> Iterator[Problem]:
    alike: dict[tuple[Verdict, str], list[str]] = defaultdict(list)
    for node in context.nodes:
        health = context.engine.health(node.name, context.cluster.now)
        if health.verdict is not Verdict.HEALTHY and count_gpus(node.allocatable):
            alike[health.verdict, "; ".join(health.evidence)] += {node.name} - reported
    for (verdict, evidence), names in alike.items():
        if names:
            use = (
                "are kept off these nodes" if verdict is Verdict.FAULTY else "use these nodes last"
            )
            text = f"New jobs {use}, as they are {verdict} ({evidence})"
            yield problem(Warnings.UNHEALTHY_NODE, text, "Repair or replace them.", names)
