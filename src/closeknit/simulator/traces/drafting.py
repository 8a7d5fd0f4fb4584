"""Turns what a trace says of a job into a gang for one cluster."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from closeknit.apis.keys import DEFAULT
from closeknit.model import (
    ClusterQueue,
    Flavor,
    FrozenMap,
    Gang,
    LocalQueue,
    Mode,
    Node,
    NodeFilter,
    PodSet,
    TopologyRequest,
)
from closeknit.model.text import listing, plural
from closeknit.simulator.cluster import Cluster, tolerating
from closeknit.simulator.jobs import Job


class Drafter:
    """Builds a trace's jobs for one cluster, and collects warnings about the trace."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.notes: list[str] = []
        self.unread: list[str] = []
        """What is wrong with each row that was left out because it could not be read."""
        self._skipped: Counter[str] = Counter()
        self._pod_sets: dict[tuple[int, int, TopologyRequest], tuple[PodSet, ...]] = {}
        self._queues = sorted((each.namespace, each.name) for each in cluster.of(LocalQueue))
        self._open = not cluster.of(ClusterQueue)
        self._flavors = {flavor.name: flavor for flavor in cluster.of(Flavor)}
        self._offered = {
            (local.namespace, local.name): {n for g in queue.resource_groups for n in g.flavors}
            for queue in cluster.of(ClusterQueue)
            for local in cluster.of(LocalQueue)
            if local.cluster_queue == queue.name
        }
        """The flavors that each LocalQueue's ClusterQueue has quota in."""
        self._flavored: dict[tuple[PodSet, str, bool], PodSet] = {}
        self._unoffered: Counter[str] = Counter()
        self._strays = 0
        self._names: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()
        domains: Counter[tuple[str, ...]] = Counter()
        for node in cluster.of(Node):
            domains[cluster.path(node)] += node.name in cluster.gpus
        self._domain_gpus = max(domains.values(), default=0) * cluster.usual_node[1]
        """Of the largest domain at the narrowest level above the node."""

    def pod_sets(self, pods: int, gpus: int, request: TopologyRequest) -> tuple[PodSet, ...]:
        """Jobs of one shape share one value, which saves memory and comparisons."""
        key = pods, gpus, request
        if key not in self._pod_sets:
            requests = FrozenMap({self.cluster.usual_node[0]: gpus} if gpus else {})
            nodes = NodeFilter(tolerations=self.cluster.tolerations)
            self._pod_sets[key] = (PodSet("main", pods, requests, request, nodes),)
        return self._pod_sets[key]

    def shaped(self, gpus: int, nodes: int = 1) -> tuple[PodSet, ...]:
        """For a trace that gives only a size: equal pods, as close together as they can be."""
        size, levels = self.cluster.usual_node[1], self.cluster.levels
        pods = max(nodes, -(-gpus // size))
        each = -(-gpus // pods)
        if not levels:
            return self.pod_sets(pods, each, TopologyRequest())
        fits = pods <= self._domain_gpus // size * (size // each)
        mode = Mode.REQUIRED if fits else Mode.PREFERRED
        return self.pod_sets(pods, each, TopologyRequest(mode, levels[-1]))

    def on_flavors(
        self, pod_sets: tuple[PodSet, ...], flavors: Mapping[str, str], queue: tuple[str, str]
    ) -> tuple[PodSet, ...]:
        """The pod sets of one job, each kept to the flavor that `flavors` names for it."""
        if not any(flavors.values()):
            return pod_sets
        offered = self._offered.get(queue, set()) & self._flavors.keys()
        self._unoffered.update({*flavors.values()} - offered - {""})
        kept = []
        for pod_set in pod_sets:
            name = flavors.get(pod_set.name, "")
            if (key := (pod_set, name, name in offered)) not in self._flavored:
                self._flavored[key] = self._on_flavor(*key) if name else pod_set
            kept.append(self._flavored[key])
        return tuple(kept)

    def _on_flavor(self, pod_set: PodSet, name: str, offered: bool) -> PodSet:
        nodes = pod_set.nodes
        if offered:  # It ran there, so it tolerated what it had to.
            flavor = self._flavors[name]
            hosts = (n for n in self.cluster.of(Node) if _has(n, flavor.node_labels))
            keys = [{taint.key for taint in each.taints} for each in hosts] or [set()]
            taints = set.intersection(*keys) | {taint.key for taint in flavor.taints}
            more = tuple(each for each in tolerating(taints) if each not in nodes.tolerations)
            nodes = replace(nodes, tolerations=nodes.tolerations + more)
        elif not any(_selects(nodes, node) for node in self.cluster.of(Node)):
            # It selected the hardware that this cluster lacks.
            tolerations = nodes.tolerations + self.cluster.tolerations
            nodes = replace(nodes, selector=FrozenMap(), affinity=None, tolerations=tolerations)
        return replace(pod_set, flavor=name, nodes=nodes)

    def queue(self, named: str) -> tuple[str, str]:
        """A namespace and a LocalQueue, for `name` or `namespace/name`."""
        if not named:
            self._strays += 1
            return self._fallback()
        namespace, _, name = named.rpartition("/")
        return namespace or DEFAULT, name

    def known_queue(self, *names: str, namespace: str = DEFAULT) -> tuple[str, str]:
        """The first of another cluster's queue names that this cluster has, or else the default."""
        for name in filter(None, names):
            if self._open or (namespace, name) in self._queues:
                return namespace, name
            if elsewhere := next((each for each in self._queues if each[1] == name), None):
                return elsewhere
        return self.queue("")

    def _fallback(self) -> tuple[str, str]:
        usual = DEFAULT, DEFAULT
        return usual if usual in self._queues or not self._queues else self._queues[0]

    def job(
        self,
        name: str,
        queue: tuple[str, str],
        pod_sets: tuple[PodSet, ...],
        submit: float,
        duration: float,
        *,
        priority: int = 0,
        time_limit: float | None = None,
        comm_fraction: float = 0.0,
        user: str = "",
    ) -> Job:
        """A job whose key is its name. `queue` is a namespace and a LocalQueue."""
        gang = Gang(name, queue[0], name, queue[1], pod_sets, priority=priority, queued_at=submit)
        gang = replace(gang, time_limit=time_limit, user=user)
        return Job(gang, duration, comm_fraction)

    def claim(self, name: str) -> bool:
        """Register a job's name. Returns whether no earlier job has it."""
        self._names[name] += 1
        return self._names[name] == 1

    def unused(self, name: str) -> str:
        """A unique name, for traces in which one may repeat, as a requeued Slurm job's does."""
        self._repeats[name] += 1
        return name if self._repeats[name] == 1 else f"{name}#{self._repeats[name]}"

    def skip(self, why: str) -> None:
        self._skipped[why] += 1

    def warnings(self) -> list[str]:
        found = [f"{plural(n, 'job')} left out: {why}" for why, n in sorted(self._skipped.items())]
        if self.unread:
            rows = plural(len(self.unread), "row")
            found.append(f"{rows} left out as unreadable: {listing(self.unread, 3)}")
        for name, count in sorted(self._unoffered.items()):
            lacks = "has no quota in their queue" if name in self._flavors else "does not exist"
            found.append(
                f"ResourceFlavor {name} {lacks}, so {plural(count, 'job')} that ran on it "
                "may run on any flavor"
            )
        if self._strays and len(self._queues) > 1 and self._fallback() != (DEFAULT, DEFAULT):
            others = listing([name for _, name in self._queues[1:]])
            found.append(
                f"{plural(self._strays, 'job')} with no LocalQueue of their own went to "
                f"{'/'.join(self._fallback())}, the first by name, and none to {others}"
            )
        return [*self.notes, *found]


def _has(node: Node, labels: Mapping[str, str]) -> bool:
    return labels.items() <= node.labels.items()


def _selects(nodes: NodeFilter, node: Node) -> bool:
    terms = (term.matches(node.name, node.labels) for term in nodes.affinity or ())
    return _has(node, nodes.selector) and (nodes.affinity is None or any(terms))


def in_order(jobs: Iterable[Job], speed_up: float = 1.0) -> list[Job]:
    """The jobs by submission and then as listed, with the gaps divided by `speed_up`."""
    ordered = sorted(jobs, key=lambda job: job.submit)
    first = ordered[0].submit if ordered else 0.0

    def moved(at: float) -> float:
        return at if speed_up == 1 else round(first + (at - first) / speed_up, 3)

    return [
        replace(job, gang=replace(job.gang, order=index, queued_at=moved(job.submit)))
        for index, job in enumerate(ordered)
    ]
