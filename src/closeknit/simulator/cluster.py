"""The simulated cluster: its nodes, its settings, and the pods that stay on it throughout."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.convert.objects.resource_slices import GPU
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.workloads.catalog import Catalog
from closeknit.engine import Engine
from closeknit.engine.engine import Fact
from closeknit.files.inventory import Inventory
from closeknit.model import (
    HOSTNAME,
    BoundPod,
    ClusterQueue,
    Flavor,
    Gang,
    LocalQueue,
    Node,
    PodState,
    Policy,
    Quota,
    ResourceGroup,
    Selector,
    Toleration,
    Topology,
)
from closeknit.model.bookings import StoredBooking
from closeknit.model.fairness import QueueHistory
from closeknit.model.queues import StoredUsage
from closeknit.model.text import listing, plural
from closeknit.model.values import count_gpus, is_gpu
from closeknit.planner.matching import match

T = TypeVar("T", bound=Fact)

_MADE_UP = "simulated"
_PLENTY = 2**60


class Cluster:
    """A simulated cluster: the nodes, queues, policy and fixed pods that an engine is given."""

    def __init__(
        self, facts: Iterable[Fact], catalog: Catalog | None = None, warnings: Sequence[str] = ()
    ) -> None:
        """Of two facts with one name, the later counts."""
        self.facts = list({_identity(fact): fact for fact in facts}.values())
        self.catalog = catalog or Catalog()
        self.warnings = list(warnings)

    def plus(self, *facts: Fact) -> "Cluster":
        return Cluster([*self.facts, *facts], self.catalog, self.warnings)

    def of(self, kind: type[T]) -> list[T]:
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def engine(self) -> Engine:
        engine = Engine()
        for fact in self.facts:
            engine.put(fact)
        return engine

    @cached_property
    def policy(self) -> Policy:
        return next(iter(self.of(Policy)), Policy())

    @cached_property
    def gpus(self) -> dict[str, int]:
        """What jobs could use of each node in service that has any."""
        nodes = (node for node in self.of(Node) if node.ready and not node.cordoned)
        free = Counter({node.name: count_gpus(node.allocatable) for node in nodes})
        for pod in self.of(BoundPod):
            free[pod.node] -= count_gpus(pod.requests)
        return dict(+free)

    @cached_property
    def capacity(self) -> int:
        return sum(self.gpus.values())

    @cached_property
    def usual_node(self) -> tuple[str, int]:
        """The GPU resource and the count of it of the nodes that hold the most GPUs."""
        sizes: Counter[tuple[str, int]] = Counter()
        for node in self.of(Node):
            sizes.update({each: each[1] for each in node.allocatable.items() if is_gpu(each[0])})
        return max(sorted(sizes), key=sizes.__getitem__, default=(GPU, 1))

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The levels above the node, of the Topology that covers the most nodes."""

        def covered(topology: Topology) -> int:
            return sum(node.labels.keys() >= set(topology.levels) for node in self.of(Node))

        widest = max(self.of(Topology), key=covered, default=None)
        return tuple(level for level in widest.levels if level != HOSTNAME) if widest else ()

    @cached_property
    def tolerations(self) -> tuple[Toleration, ...]:
        """Of the taints on every GPU node, as clouds set them. Real jobs must tolerate those."""
        each = [{taint.key for taint in n.taints} for n in self.of(Node) if n.name in self.gpus]
        return tolerating(set.intersection(*each) if each else set())

    def path(self, node: Node) -> tuple[str, ...]:
        return tuple(node.labels.get(level, "") for level in self.levels)

    def with_queues_for(self, gangs: Sequence[Gang]) -> "Cluster":
        """Where there is no ClusterQueue, each queue that the trace names gets every node."""
        if self.of(ClusterQueue):
            return self
        pod_sets = {pod_set for gang in gangs for pod_set in gang.pod_sets}
        asked = {each.topology.level for each in pod_sets}
        asked |= {layer.level for each in pod_sets for layer in each.topology.slices}
        levels = self.levels or self._by_width({level for level in asked if level} - {HOSTNAME})
        named = all(HOSTNAME in node.labels for node in self.of(Node))
        topology = Topology(_MADE_UP, (*levels, HOSTNAME) if named else levels)
        resources = tuple(sorted({name for each in pod_sets for name in each.requests}))
        quotas = tuple(Quota(_MADE_UP, name, _PLENTY) for name in resources)
        groups = (ResourceGroup(resources, (_MADE_UP,), quotas),)
        tolerations = tolerating({taint.key for node in self.of(Node) for taint in node.taints})
        facts: list[Fact] = [topology, Flavor(_MADE_UP, tolerations=tolerations, topology=_MADE_UP)]
        for namespace, name in sorted({(gang.namespace, gang.queue) for gang in gangs}):
            facts += [ClusterQueue(name, groups, Selector()), LocalQueue(namespace, name, name)]
        return self.plus(*facts)

    def _by_width(self, levels: set[str]) -> tuple[str, ...]:
        """The levels that nodes carry. A wider one has fewer values."""
        nodes = self.of(Node)
        values = {each: {node.labels.get(each) for node in nodes} - {None} for each in levels}
        return tuple(sorted(filter(values.get, levels), key=lambda each: (len(values[each]), each)))


def tolerating(keys: set[str]) -> tuple[Toleration, ...]:
    """Tolerations for these taints, apart from Kubernetes' own, which say that a node is unfit."""
    return tuple(Toleration(key, "Exists") for key in sorted(keys) if "kubernetes.io" not in key)


def _identity(fact: Fact) -> tuple[object, ...]:
    return type(fact), *(getattr(fact, field, None) for field in ("namespace", "name", "key"))


class _Recorder(Engine):
    def __init__(self) -> None:
        super().__init__()
        self.facts: list[Fact] = []

    def put(self, fact: Fact) -> None:
        self.facts.append(fact)
        super().put(fact)


def to_cluster(inventory: Inventory, beneath: Sequence[Fact] = ()) -> Cluster:
    """The cluster in an inventory.

    The trace replaces its jobs, and its other pods stay. Raises InputError.
    """
    recorder = _Recorder()
    sync = EngineSync(recorder)
    for kind in kinds.CONFIGURATION:
        if kind != kinds.BUDGET:
            for obj in inventory.in_order(kind):
                with inventory.using(obj):
                    sync.put(obj)
    jobs, strays, _ = match(inventory, sync.catalog)
    for pod in strays:
        with inventory.using(pod):
            sync.put_pod(pod, None, 0.0)
    facts = [fact for fact in recorder.facts if not _is_transient(fact)]
    notes = [f"{error} (refused)" for error in inventory.refused]
    if growing := [fact.name for fact in facts if isinstance(fact, Flavor) and fact.quota_only]:
        facts = [replace(f, quota_only=False) if isinstance(f, Flavor) else f for f in facts]
        notes.append(
            f"No autoscaler is simulated, so jobs on {listing(growing)} are placed on the "
            "nodes that are given, as if no flavor were quota-only."
        )
    if checked := [fact.name for fact in facts if isinstance(fact, ClusterQueue) and fact.checks]:
        facts = [replace(f, checks=()) if isinstance(f, ClusterQueue) else f for f in facts]
        notes.append(f"The admission checks of {listing(checked)} are taken to pass at once.")
    if jobs:
        notes.append(
            f"The cluster's files hold {plural(len(jobs), 'job')}, left out with their pods: "
            "only the trace's jobs run."
        )
    if held := sum(count_gpus(fact.requests) for fact in facts if isinstance(fact, BoundPod)):
        notes.append(
            f"Pods of no Job or Workload keep {plural(held, 'GPU')} for the whole replay. "
            "Leave Pods out of the files to free them."
        )
    if inventory.count(kinds.BUDGET):
        notes.append("PodDisruptionBudgets are left out: a trace has no pods for them to count.")
    warnings = [*inventory.warnings(), *sync.warnings(), *notes]
    return Cluster([*beneath, *facts], sync.catalog, list(dict.fromkeys(warnings)))


def _is_transient(fact: Fact) -> bool:
    if isinstance(fact, StoredUsage | QueueHistory | StoredBooking):
        return True  # It dates from jobs that the trace replaces, on another clock.
    return isinstance(fact, BoundPod) and (fact.verification or fact.state is not PodState.RUNNING)
