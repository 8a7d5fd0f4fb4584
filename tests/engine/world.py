"""Small clusters for engine tests, written as nested lists of free GPUs."""

from collections import Counter

from closeknit.engine import Engine
from closeknit.model import (
    HOSTNAME,
    Admission,
    BoundPod,
    ClusterQueue,
    Evict,
    Flavor,
    FrozenMap,
    Gang,
    LocalQueue,
    Mode,
    Node,
    PodSet,
    PodSetPlacement,
    PodSetQuota,
    Policy,
    Preempt,
    Preemption,
    Quota,
    Reservation,
    ResourceGroup,
    Selector,
    Slice,
    Topology,
    TopologyRequest,
)

GPU = "nvidia.com/gpu"
PLENTY = 10**9
LOWER = Preemption(within_queue=Preempt.LOWER_PRIORITY)
NO_HOLDS = Reservation(enabled=False)
LEVELS = ("zone", "block", "rack")


def node(name, gpus=8, cpu=64_000, pods=110, labels=(), **fields):
    allocatable = FrozenMap({GPU: gpus, "cpu": cpu, "pods": pods})
    return Node(name, FrozenMap({HOSTNAME: name, **dict(labels)}), allocatable, **fields)


def resources(gpus=0, cpu=0):
    return FrozenMap({name: amount for name, amount in ((GPU, gpus), ("cpu", cpu)) if amount})


def pods(count, gpus=8, *, name="main", cpu=0, slices=(), group=None, **where):
    """`where` is `required=LEVEL`, `preferred=LEVEL`, `unconstrained=None` or nothing."""
    mode, level = next(((Mode(key), value) for key, value in where.items()), (None, None))
    request = TopologyRequest(mode, level, tuple(Slice(*layer) for layer in slices), group)
    return PodSet(name, count, resources(gpus, cpu), request)


def quotas(flavors, **limits):
    entries = [Quota(flavor, GPU, gpus, **limits) for flavor, gpus in flavors.items()]
    entries += [Quota(flavor, "cpu", PLENTY) for flavor in flavors]
    return (ResourceGroup((GPU, "cpu"), tuple(flavors), tuple(entries)),)


def layout(free, levels):
    """The name, labels and free GPUs of each node."""
    if not levels:
        return [(f"n{i}", {}, gpus) for i, gpus in enumerate(free)]
    level = levels[0]
    return [
        (f"{level[0]}{i}-{name}", {level: f"{level[0]}{i}", **labels}, gpus)
        for i, child in enumerate(free)
        for name, labels, gpus in layout(child, levels[1:])
    ]


def depth_of(free):
    return 1 + depth_of(free[0]) if isinstance(free[0], list) else 0


class World:
    """An engine, with a driver for which evictions are instant."""

    def __init__(self, free, gpus=8, order=list, **policy):
        self.engine = Engine()
        self.now = 0.0
        self.evicted = []
        self.submitted = 0
        self.levels = LEVELS[len(LEVELS) - depth_of(free) :]
        self.put(Topology("fabric", (*self.levels, HOSTNAME)), Flavor("gpu", topology="fabric"))
        self.policy(**policy)
        self.queue("q")
        for name, labels, spare in order(layout(free, self.levels)):
            self.put(node(name, gpus, labels=labels))
            if spare < gpus:
                self.put(BoundPod(f"other/{name}", name, resources(gpus - spare)))

    def put(self, *facts):
        for fact in facts:
            self.engine.put(fact)

    def policy(self, **fields):
        self.put(Policy(**{"reservation": NO_HOLDS, **fields}))

    def queue(self, name, gpus=PLENTY, *, limits=(), **fields):
        groups = quotas(gpus if isinstance(gpus, dict) else {"gpu": gpus}, **dict(limits))
        self.put(ClusterQueue(name, groups, **{"namespace_selector": Selector(), **fields}))
        self.put(LocalQueue("ns", name, name))

    def gang(self, name, *pod_sets, queue="q", **fields):
        self.submitted += 1
        fields = {"queued_at": self.now, "order": self.submitted, **fields}
        return Gang(name, "ns", name, queue, pod_sets, **fields)

    def add(self, name, *pod_sets, **fields):
        self.engine.put_gang(self.gang(name, *pod_sets, **fields))

    def submit(self, name, *pod_sets, **fields):
        self.add(name, *pod_sets, **fields)
        self.step()
        return self.nodes(name)

    def run(self, name, nodes, gpus=8, *, cpu=0, at=None, **fields):
        """A gang that is already running on these nodes."""
        gang = self.gang(name, pods(len(nodes), gpus, cpu=cpu), **fields)
        requests = gang.pod_sets[0].requests
        flavors = FrozenMap(dict.fromkeys(requests, "gpu"))
        share = (
            PodSetQuota("main", len(nodes), requests, flavors),
            PodSetPlacement(tuple(nodes), "fabric"),
        )
        self.engine.put_gang(
            gang, Admission.of(gang.queue, (share,), self.now if at is None else at)
        )

    def finish(self, *names):
        for name in names:
            self.engine.remove_gang(name)
        return self.step()

    def step(self, seconds=0):
        """Decide until nothing changes, and fail if that never happens."""
        self.now += seconds
        decisions = []
        for _ in range(100):
            made = self.engine.decide(self.now)
            self.engine.check()
            if not made:
                return decisions
            decisions += made
            for decision in made:
                lone = [decision] if isinstance(decision, Evict) else []
                for victim in getattr(decision, "victims", lone):
                    self.evicted.append(victim)
                    self.engine.put_gang(victim.gang)
        raise AssertionError("the cluster does not settle")

    def victims(self):
        return sorted(victim.gang.name for victim in self.evicted)

    def nodes(self, name):
        admission = self.engine.admission(name)
        return admission and admission.nodes

    def refusal(self, name):
        return self.engine.refusal(name, self.now)

    def explain(self, name):
        return self.engine.explain(name, self.now)


def rack(name):
    return name.rpartition("-")[0]


def racks(nodes):
    return dict(Counter(map(rack, nodes)))
