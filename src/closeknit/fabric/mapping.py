"""`map`: the engine's survey of files or a cluster."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct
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
    halls: tuple[TopologyMap, ...]
    waiting: tuple[str, ...]
    """Jobs as `namespace/name`, in line order."""
    warnings: tuple[str, ...]


def survey_cluster(
    files: Sequence[str],
    kubeconfig: Path | None,
    context: str | None,
    now: datetime | None,
    gpus: int | None,
    *,
    planned: bool,
) -> Map:
    inventory, _ = gather(files, kubeconfig, context)
    scene = OfflineCluster(inventory, clock(now, inventory))
    engine, warnings = scene.engine, scene.warnings()
    if planned:
        Planning(scene)
    warnings += assume_topology(engine, inventory)
    waiting = tuple(gang.ref for gang in engine.waiting())
    return Map(engine.survey(scene.now, gpus), waiting, tuple(warnings))


def assume_topology(engine: Engine, inventory: Inventory) -> list[str]:
    """With no Topology, draws by policies or a provider's labels. Returns warnings."""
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
    """A hall for each domain whose path ends that way. Slots are the whole hall's, so they go."""
    end = tuple(wanted.strip("/").split("/"))
    domains = [(hall, domain) for hall in whole.halls for domain in hall.root.walk()]
    halls = [replace(h, root=d, slots=()) for h, d in domains if d.path[-len(end) :] == end]
    if not halls:
        known = listing(["/".join(domain.path) for _, domain in domains if domain.path])
        raise InputError(f"--domain: there is no {wanted}; the domains are {known or 'none'}")
    return replace(whole, halls=tuple(halls))
