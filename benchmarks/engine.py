"""Time the engine alone: decisions on a large cluster, and a large victim search.

python benchmarks/engine.py [--nodes 23040] [--decisions 5000] [--seed 0]
"""

import argparse
import random
import statistics
import time

from closeknit.engine import Engine
from closeknit.model import (
    HOSTNAME,
    Admit,
    ClusterQueue,
    Flavor,
    FrozenMap,
    Gang,
    LocalQueue,
    Mode,
    Node,
    PodSet,
    Preempt,
    Preemption,
    Quota,
    ResourceGroup,
    Selector,
    Slice,
    Topology,
    TopologyRequest,
)

GPU = "nvidia.com/gpu"
NODE = FrozenMap({GPU: 4, "cpu": 140_000, "memory": 900 << 30, "pods": 110})
RACK_SLICES = (Slice("rack", 16),)
# Weight, pods, GPUs a pod, and request.
MIX = [
    (20, 1, 1, TopologyRequest()),
    (20, 1, 4, TopologyRequest(Mode.REQUIRED, "rack")),
    (15, 2, 4, TopologyRequest(Mode.REQUIRED, "rack")),
    (15, 4, 4, TopologyRequest(Mode.PREFERRED, "rack")),
    (10, 8, 4, TopologyRequest(Mode.PREFERRED, "rack")),
    (10, 16, 4, TopologyRequest(Mode.REQUIRED, "rack")),
    (4, 32, 4, TopologyRequest(Mode.PREFERRED, "rack")),
    (4, 128, 4, TopologyRequest(Mode.PREFERRED, "block", RACK_SLICES)),
    (2, 256, 4, TopologyRequest(Mode.PREFERRED, "block", RACK_SLICES)),
]


def cluster(nodes):
    """Blocks of 8 racks of 18 nodes, and one queue that may preempt."""
    engine = Engine()
    resources = (GPU, "cpu", "memory")
    quotas = tuple(Quota("gpu", name, NODE[name] * nodes) for name in resources)
    groups = (ResourceGroup(resources, ("gpu",), quotas),)
    preemption = Preemption(within_queue=Preempt.LOWER_PRIORITY)
    engine.put(Topology("fabric", ("block", "rack", HOSTNAME)))
    engine.put(Flavor("gpu", topology="fabric"))
    engine.put(ClusterQueue("all", groups, Selector(), preemption=preemption))
    engine.put(LocalQueue("default", "all", "all"))
    for index in range(nodes):
        name = f"n{index:05}"
        labels = {"block": f"b{index // 144:03}", "rack": f"r{index // 18 % 8}", HOSTNAME: name}
        engine.put(Node(name, FrozenMap(labels), NODE))
    return engine


def gang(name, pods, gpus, request, priority=0):
    requests = FrozenMap({GPU: gpus, "cpu": 30_000 * gpus, "memory": (200 << 30) * gpus})
    pod_sets = (PodSet("main", pods, requests, request),)
    return Gang(name, "default", name, "all", pod_sets, priority=priority)


def timed(engine, job):
    start = time.perf_counter()
    engine.put_gang(job)
    decisions = engine.decide(0)
    return (time.perf_counter() - start) * 1000, [d for d in decisions if isinstance(d, Admit)]


def decisions(nodes, count, rng):
    """Fill the cluster to 85%, and then time submissions while random jobs end to keep it so."""
    engine, running, used, times = cluster(nodes), [], 0, []
    full = False
    while len(times) < count:
        _, *shape = rng.choices(MIX, [entry[0] for entry in MIX])[0]
        job = gang(f"j{rng.getrandbits(64)}", *shape)
        milliseconds, admitted = timed(engine, job)
        if full:
            times.append(milliseconds)
        if admitted:
            running.append(job)
            used += job.gpus
        else:
            engine.remove_gang(job.key)
        while used > 0.85 * nodes * NODE[GPU]:
            full = True
            ended = running.pop(rng.randrange(len(running)))
            engine.remove_gang(ended.key)
            used -= ended.gpus
    percentiles = statistics.quantiles(times, n=100)
    print(
        f"{count} decisions at {nodes} nodes: median {percentiles[49]:.2f} ms, "
        f"99th percentile {percentiles[98]:.2f} ms, longest {max(times):.1f} ms"
    )


def victim_search(runs):
    times = []
    for _ in range(runs):
        engine = cluster(2304)
        for index in range(1152):
            engine.put_gang(gang(f"j{index}", 2, 4, TopologyRequest(Mode.REQUIRED, "rack")))
        engine.decide(0)
        request = TopologyRequest(Mode.PREFERRED, "block", RACK_SLICES)
        milliseconds, [admit] = timed(engine, gang("hero", 640, 4, request, priority=1))
        times.append(milliseconds)
    print(
        f"A 640-pod gang on 2304 full nodes evicts {len(admit.victims)} jobs: "
        f"median {statistics.median(times):.0f} ms over {runs} runs"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=23_040)
    parser.add_argument("--decisions", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    decisions(args.nodes, args.decisions, random.Random(args.seed))
    victim_search(5)
