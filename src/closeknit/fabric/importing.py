"""`topology import`: turns the output of network tools into topology labels for Nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from closeknit.apis.volcano import Tier
from closeknit.errors import InputError
from closeknit.fabric.combining import combine
from closeknit.fabric.inputs import hyper_nodes_in, read_inputs
from closeknit.fabric.known_nodes import KnownNodes
from closeknit.fabric.labels import FABRIC, is_node_name
from closeknit.fabric.readers import hypernodes, providers
from closeknit.fabric.reading import Reading, about
from closeknit.model import Node, count_gpus
from closeknit.model.cautions import texts
from closeknit.model.text import listing

_POOL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "node.kubernetes.io/instance-type",
    "nvidia.com/gpu.present",
)


class Input(msgspec.Struct, frozen=True):
    """One input file, with the kind that it was recognised as and a summary of its contents."""

    file: str
    kind: str
    summary: str


class Change(msgspec.Struct, frozen=True):
    """A Node label whose imported value differs from its current one."""

    node: str
    label: str
    old: str | None
    new: str


@dataclass
class Imported:
    """The result of an import: the topology's levels, each host's labels, and warnings."""

    name: str
    inputs: list[Input]
    levels: tuple[str, ...]
    labels: dict[str, dict[str, str]]
    """Labels by Node name, or by the input's host name if no Nodes were given."""
    adapters: dict[str, str]
    """The new RDMA adapter annotation of each Node on which it changes."""
    nodes: dict[str, Node]
    warnings: list[str]
    selector: dict[str, str] = field(default_factory=dict)
    """The flavor's nodeLabels."""
    tiers: tuple[Tier, ...] = ()
    """The numbers and names by which Volcano's jobs ask for the levels."""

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
    """Read and merge the input files. Raises InputError.

    `cluster` is the kubeconfig and context of a cluster whose Nodes are to be labelled.
    """
    if len(name) > 63 or not is_node_name(name):
        raise InputError(f"--name: {name!r} is not up to 63 lower-case letters, digits and dashes")
    machines = KnownNodes()
    named = read_inputs(files, machines)
    hyper_nodes = hyper_nodes_in(machines)
    if cluster:
        machines = _cluster_nodes(cluster, machines, named)
    if hyper_nodes:
        sources = listing(list(dict.fromkeys(file for file, _ in hyper_nodes)))
        named.insert(0, (sources, hypernodes.read(hyper_nodes, machines.nodes)))
    inputs = [Input(file, reading.kind, reading.summary) for file, reading in named]
    for _, reading in named:
        _match(reading, machines)
    # Labels should follow the real network, so imported levels replace those on the Nodes.
    taken = {level for _, reading in named for level in reading.levels}
    labelled = providers.read(list(machines.nodes.values()))
    named += [("Nodes", each) for each in labelled if taken.isdisjoint(each.levels)]
    whole = combine(named)
    warnings = [f"{file}: {text}" for file, reading in named for text in reading.warnings]
    warnings += [f"{error} (refused)" for error in machines.inventory.refused]
    labels = {host: own for host, own in sorted(whole.hosts.items()) if own}
    adapters = _adapters(whole, machines)
    found = Imported(name, inputs, whole.levels, labels, adapters, machines.nodes, warnings)
    found.warnings += [*whole.warnings, *texts(machines.inventory.notes), *_gaps(found)]
    found.tiers = tuple(t for _, each in named for t in each.tiers if t.level in whole.levels)
    _select(found, imported=bool(taken))
    return found


def _cluster_nodes(
    cluster: tuple[Path | None, str | None], dumped: KnownNodes, named: list[tuple[str, Reading]]
) -> KnownNodes:
    """Read the cluster's Nodes. The labels of Nodes in the files become one more input."""
    from closeknit.planner.cluster_reader import read_nodes

    for reading in providers.read(list(dumped.nodes.values())):
        reading.summary = f"on {len(reading.hosts)} of the Nodes"
        named.append(("the dump", reading))
    machines = KnownNodes()
    read_nodes(machines.inventory, *cluster)
    machines.refresh()
    if not machines.nodes:
        raise InputError("the cluster has no Node")
    named.append(("the cluster", Reading("Nodes", providers.describe(machines.nodes.values()))))
    return machines


def _match(reading: Reading, machines: KnownNodes) -> None:
    """Replace the reading's host names with the names of their Nodes."""
    if not machines.nodes:
        odd = (host for host in reading.hosts if not is_node_name(host.lower()))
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


def _adapters(whole: Reading, machines: KnownNodes) -> dict[str, str]:
    """The adapter annotations that must change.

    An input shows only one subnet's live adapters, so those that are already listed stay.
    """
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
    """Choose the flavor's nodeLabels.

    A provider's own label is preferred, because it also selects nodes that join later.
    """
    members = found.members()
    for key in () if imported else (*_POOL_LABELS, *found.levels[:1]):
        values = {found.nodes[name].labels.get(key) for name in members}
        if len(values) == 1 and (value := values.pop()):
            found.selector = {key: value}
            return
    found.selector = {FABRIC: found.name}
    for name in members:
        found.labels.setdefault(name, {}).update(found.selector)
