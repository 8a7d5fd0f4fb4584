"""The input that all checks share, and the problems that they report."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from closeknit.apis import kinds
from closeknit.fabric.checks.codes import Errors, Warnings
from closeknit.files.inventory import Inventory
from closeknit.model import Gang, Node, count_gpus
from closeknit.model.text import listing
from closeknit.planner.offline_cluster import OfflineCluster

_MAX_NAMES = 10
_RDMA_WORDS = ("rdma", "/efa", "roce", "infiniband", "mlnx", "/hca", "/ib", "/hostdev")


class Severity(StrEnum):
    """How serious a problem is."""

    ERROR = "error"
    """Something cannot work as it is written."""
    WARNING = "warning"


class Problem(Struct, frozen=True):
    """One thing that is wrong, with a stable code and advice on fixing it."""

    severity: Severity
    code: str
    message: str
    fix: str
    objects: tuple[str, ...] = ()
    """Every node or job that it concerns, where the message may name only the first."""


class Report(Struct, frozen=True):
    """The result of `check`: the problems, and how many objects of each kind were checked."""

    problems: tuple[Problem, ...]
    errors: int
    warnings: int
    checked: dict[str, int]


def problem(code: Errors | Warnings, text: str, fix: str, about: Iterable[str] = ()) -> Problem:
    named = tuple(sorted(about))
    message = f"{text}: {listing(named, _MAX_NAMES)}." if named else text
    severity = Severity.ERROR if isinstance(code, Errors) else Severity.WARNING
    return Problem(severity, code.value, message, fix, named)


def is_rdma(resource: str) -> bool:
    return any(word in resource.lower() for word in _RDMA_WORDS)


class CheckContext:
    """The cluster under check, with its nodes, flavors and gangs looked up once."""

    def __init__(
        self, inventory: Inventory, cluster: OfflineCluster, namespace: str | None
    ) -> None:
        self.inventory, self.cluster, self.engine = inventory, cluster, cluster.engine
        self.nodes = self.engine.nodes()
        flavors = (self.engine.flavor(each.metadata.name) for each in inventory.of(kinds.FLAVOR))
        self.flavors = {flavor.name: flavor for flavor in flavors if flavor}
        self.selected = {
            name: [n for n in self.nodes if flavor.node_labels.items() <= n.labels.items()]
            for name, flavor in self.flavors.items()
        }
        """Each flavor's nodes."""
        gangs = filter(None, map(self.engine.gang, sorted(cluster.jobs)))
        self.gangs = [gang for gang in gangs if namespace in (None, gang.namespace)]

    def gpu_nodes(self, flavors: Iterable[str]) -> list[Node]:
        chosen = {node.name: node for name in flavors for node in self.selected.get(name, ())}
        return [node for node in chosen.values() if count_gpus(node.allocatable)]

    def flavors_of(self, gang: Gang) -> list[str]:
        """The flavors that a gang runs on, or those of its queue if it is waiting."""
        if admission := self.engine.admission(gang.key):
            return sorted({f for each in admission.quota.pod_sets for f in each.flavors.values()})
        usage = self.engine.local_queue_status(gang.namespace, gang.queue).usage
        return sorted({each.flavor for each in usage})
