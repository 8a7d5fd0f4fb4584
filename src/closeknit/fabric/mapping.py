"""`map`: the topology tree of a cluster, with what runs where and what is free."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.convert.objects.topology_policies import as_topology, levels_by_policy
from closeknit.engine import Engine
from closeknit.errors import InputError
from closeknit.fabric.combining import combine
from closeknit.fabric.readers import providers
from closeknit.files.inventory import Inventory
from closeknit.model import HOSTNAME, Topology
from closeknit.model.cluster_map import TopologyMap
from closeknit.model.text import listing
from closeknit.planner.api import clock, gather
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.planning import Planning


class Map(Struct, frozen=True):
    """What `map` shows: a tree for each Topology, the waiting jobs, and warnings."""

    topologies: tuple[TopologyMap, ...] = field(name="halls")
    waiting: tuple[str, ...]
    """Jobs as `namespace/name`, in queue order."""
    warnings: tuple[str, ...]


def map_cluster(
    files: Sequence[str],
    kubeconfig: Path | None,
    context: str | None,
    now: datetime | None,
    gpus: int | None,
    *,
    planned: bool,
) -> Map:
    inventory, _ = gather(files, kubeconfig, context)
    cluster = OfflineCluster(inventory, clock(now, inventory))
    engine, warnings = cluster.engine, cluster.warnings()
    if planned:
        Planning(cluster)
    warnings += assume_topology(engine, inventory)
    waiting = tuple(gang.ref for gang in engine.waiting())
    return Map(engine.cluster_map(cluster.now, gpus), waiting, tuple(warnings))


def assume_topology(engine: Engine, inventory: Inventory) -> list[str]:
    """Give the engine a Topology if the input has none, and return warnings.

    Its levels come from topology policies, or else from a provider's labels.
    """
    if inventory.count(kinds.TOPOLOGY):
        return []
    if policies := levels_by_policy(inventory.of(kinds.TOPOLOGY_POLICY)):
        for name, levels in policies.items():
            engine.put(as_topology(name, levels))
        return []
    labelled = combine([("Nodes", each) for each in providers.read(engine.nodes())])
    if not labelled.levels:
        return []
    engine.put(Topology("from-labels", (*labelled.levels, HOSTNAME)))
    return ["There is no Topology, so the levels are those of the Nodes' labels."]


def find_domains(whole: Map, wanted: str) -> Map:
    """Narrow the map to the domains whose path ends with `wanted`.

    Counts of free slots describe a whole Topology, so they are dropped.
    """
    end = tuple(wanted.strip("/").split("/"))
    domains = [(each, domain) for each in whole.topologies for domain in each.root.walk()]
    found = [replace(t, root=d, slots=()) for t, d in domains if d.path[-len(end) :] == end]
    if not found:
        known = listing(["/".join(domain.path) for _, domain in domains if domain.path])
        raise InputError(f"--domain: there is no {wanted}; the domains are {known or 'none'}")
    return replace(whole, topologies=tuple(found))
