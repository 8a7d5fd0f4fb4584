"""`topology import`: from the fabric's own view to labels, and how today's differ."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from closeknit.errors import InputError
from closeknit.fabric.combining import combine
from closeknit.fabric.inputs import read_inputs
from closeknit.fabric.labels import FABRIC
from closeknit.fabric.machines import Machines
from closeknit.fabric.readers import providers
from closeknit.fabric.reading import Reading, about
from closeknit.model import Node, count_gpus

_NODE_NAME = re.compile(
    r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
)
_POOL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "node.kubernetes.io/instance-type",
    "nvidia.com/gpu.present",
)


class Input(msgspec.Struct, frozen=True):
    file: str
    kind: str
    summary: str


class Change(msgspec.Struct, frozen=True):
    node: str
    label: str
    old: str | None
    new: str


@dataclass
class Imported:
    name: str
    inputs: list[Input]
    levels: tuple[str, ...]
    labels: dict[str, dict[str, str]]
    """By Node where the Nodes are known, and otherwise by the fabric's name for the host."""
    adapters: dict[str, str]
    """The annotation of each Node where it would change."""
    nodes: dict[str, Node]
    warnings: list[str]
    selector: dict[str, str] = field(default_factory=dict)
    """The flavor's nodeLabels."""

    def members(self) -> list[str]:
        """The hosts that the Topology covers. With no level, that is every GPU Node."""
        if not self.levels:
            return sorted(name for name, node in self.nodes.items() if count_gpus(node.allocatable))
        return sorted(host for host, own in self.labels.items() if own.keys() >= set(self.levels))

    def changes(self) -> list[Change]:
        return [
            Change(name, key, old, value)
            for name in sorted(self.labels.keys() & self.nodes.keys())
            for key, value in self.labels[name].items()
            if (old := self.nodes[name].labels.get(key)) != value
        ]


def import_fabric(
    files: Sequence[str], name: str, cluster: tuple[Path | None, str | None] | None
) -> Imported:
    """`cluster` is a kubeconfig and a context, to read the Nodes from. Raises InputError."""
    if len(name) > 63 or not _NODE_NAME.fullmatch(name):
        raise InputError(f"--name: {name!r} is not up to 63 lower-case letters, digits and dashes")
    machines = Machines()
    named = read_inputs(files, machines)
    if cluster:
        machines = _cluster_nodes(cluster, machines, named)
    inputs = [Input(file, reading.kind, reading.summary) for file, reading in named]
    for _, reading in named:
        _match(reading, machines)
    # The fabric's own view is what the labels are there to follow, so it replaces them.
    taken = {level for _, reading in named for level in reading.levels}
    labelled = providers.read(list(machines.nodes.values()))
    named += [("Nodes", each) for each in labelled if taken.isdisjoint(each.levels)]
    whole = combine(named)
    warnings = [f"{file}: {text}" for file, reading in named for text in reading.warnings]
    warnings += [f"{error} (refused)" for error in machines.inventory.refused]
    labels = {host: own for host, own in sorted(whole.hosts.items()) if own}
    adapters = _adapters(whole, machines)
    found = Imported(name, inputs, whole.levels, labels, adapters, machines.nodes, warnings)
    found.warnings += [*whole.warnings, *machines.inventory.notes, *_gaps(found)]
    _select(found, imported=bool(taken))
    return found


def _cluster_nodes(
    cluster: tuple[Path | None, str | None], dumped: Machines, named: list[tuple[str, Reading]]
) -> Machines:
    """Against a cluster, a dump's labels are one more view of the fabric."""
    from closeknit.planner.cluster_reader import read_nodes

    for reading in providers.read(list(dumped.nodes.values())):
        reading.summary = f"on {len(reading.hosts)} of the Nodes"
        named.append(("the dump", reading))
    machines = Machines()
    read_nodes(machines.inventory, *cluster)
    machines.settle()
    if not machines.nodes:
        raise InputError("the cluster has no Node")
    named.append(("the cluster", Reading("Nodes", providers.describe(machines.nodes.values()))))
    return machines


def _match(reading: Reading, machines: Machines) -> None:
    """Rename its hosts to their Nodes."""
    if not machines.nodes:
        odd = (host for host in reading.hosts if not _NODE_NAME.fullmatch(host.lower()))
        reading.report("No Node can have such a name", odd)
        return
    found = {host: machines.find(host) for host in reading.hosts}
    claims = Counter(found.values())
    nodes = {host: node for host, node in found.items() if node and claims[node] == 1}
    reading.report("Not labelled, as they match no one Node", found.keys() - nodes.keys())
    reading.hosts = {node: reading.hosts[host] for host, node in nodes.items()}
    reading.adapters = {nodes[h]: each for h, each in reading.adapters.items() if h in nodes}
    if not reading.hosts:
        reading.levels = ()


def _adapters(whole: Reading, machines: Machines) -> dict[str, str]:
    """A dump sees one subnet's live adapters, so those that are already known stay."""
    found = {}
    for host in whole.adapters.keys() & whole.hosts.keys():
        known = set(filter(None, machines.adapters.get(host, "").split(",")))
        if not whole.adapters[host] <= known:
            found[host] = ",".join(sorted(known | whole.adapters[host]))
    return found


def _gaps(found: Imported) -> list[str]:
    if not found.levels:
        alone = "There are no network topology labels; add the fabric's view, such as ibnetdiscover"
        return [alone] if found.nodes else []
    with_gpus = {name for name, node in found.nodes.items() if count_gpus(node.allocatable)}
    outside = (with_gpus | found.labels.keys()) - set(found.members())
    return about("Left out of the Topology, as no input gives them every level", outside)


def _select(found: Imported, *, imported: bool) -> None:
    """A provider's own label also selects the nodes that it adds later, so it is preferred."""
    members = found.members()
    for key in () if imported else (*_POOL_LABELS, *found.levels[:1]):
        values = {found.nodes[name].labels.get(key) for name in members}
        if len(values) == 1 and (value := values.pop()):
            found.selector = {key: value}
            return
    found.selector = {FABRIC: found.name}
    for name in members:
        found.labels.setdefault(name, {}).update(found.selector)


def is_node_name(host: str) -> bool:
    return _NODE_NAME.fullmatch(host) is not None
