"""What every check looks at, and what it finds."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from closeknit.apis import kinds
from closeknit.files.inventory import Inventory
from closeknit.model import Flavor, Gang, Node, count_gpus
from closeknit.model.text import listing
from closeknit.planner.offline_cluster import OfflineCluster

_MAX_NAMES = 10
_RDMA_WORDS = ("rdma", "/efa", "roce", "infiniband", "mlnx", "/hca", "/ib", "/hostdev")


class Severity(StrEnum):
    ERROR = "error"
    """Something cannot work as it is written."""
    WARNING = "warning"


class Problem(Struct, frozen=True):
    severity: Severity
    code: str
    message: str
    fix: str
    objects: tuple[str, ...] = ()
    """Every node or job that it concerns, where the message may name only the first."""


class Report(Struct, frozen=True):
    problems: tuple[Problem, ...]
    errors: int
    warnings: int
    checked: dict[str, int]


def error(code: str, message: str, fix: str, objects: Iterable[str] = ()) -> Problem:
    return _problem(Severity.ERROR, code, message, fix, objects)


def warning(code: str, message: str, fix: str, objects: Iterable[str] = ()) -> Problem:
    return _problem(Severity.WARNING, code, message, fix, objects)


def _problem(severity: Severity, code: str, text: str, fix: str, objects: Iterable[str]) -> Problem:
    named = tuple(sorted(objects))
    message = f"{text}: {listing(named, _MAX_NAMES)}." if named else text
    return Problem(severity, code, message, fix, named)


def is_rdma(resource: str) -> bool:
    return any(word in resource.lower() for word in _RDMA_WORDS)


class Case:
    def __init__(self, inventory: Inventory, scene: OfflineCluster, namespace: str | None) -> None:
        self.inventory, self.scene, self.engine = inventory, scene, scene.engine
        self.nodes = self.engine.nodes()
        flavors = (self.engine.flavor(each.metadata.name) for each in inventory.of(kinds.FLAVOR))
        self.flavors = {flavor.name: flavor for flavor in flavors if flavor}
        self.selected = {name: self._select(flavor) for name, flavor in self.flavors.items()}
        """Each flavor's nodes."""
        gangs = filter(None, map(self.engine.gang, sorted(scene.jobs)))
        self.gangs = [gang for gang in gangs if namespace in (None, gang.namespace)]

    def _select(self, flavor: Flavor) -> list[Node]:
        return [node for node in self.nodes if flavor.node_labels.items() <= node.labels.items()]

    def gpu_nodes(self, flavors: Iterable[str]) -> list[Node]:
        chosen = {node.name: node for name in flavors for node in self.selected.get(name, ())}
        return [node for node in chosen.values() if count_gpus(node.allocatable)]

    def flavors_of(self, gang: Gang) -> list[str]:
        """Those that it runs on, or else those of its queue."""
        if admission := self.engine.admission(gang.key):
            return sorted({f for each in admission.quota.pod_sets for f in each.flavors.values()})
        usage = self.engine.local_queue_status(gang.namespace, gang.queue).usage
        return sorted({each.flavor for each in usage})
