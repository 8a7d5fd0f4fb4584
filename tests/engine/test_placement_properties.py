"""Placement against brute force, on clusters small enough to try every way."""

import json
import random
from collections import Counter
from itertools import groupby, product

import pytest
from msgspec.structs import replace
from world import LOWER, World, layout, pods, resources

from closeknit.model import HOSTNAME, BoundPod, FrozenMap, Mode, Repair


def domain(name, level, levels):
    return name if level == HOSTNAME else tuple(name.split("-")[: levels.index(level) + 1])


def shares(counts, level, levels):
    total = Counter()
    for name, count in counts.items():
        total[domain(name, level, levels)] += count
    return [count for count in total.values() if count]


def valid(counts, pod_set, levels):
    request = pod_set.topology
    if request.mode is Mode.REQUIRED and len(shares(counts, request.level, levels)) > 1:
        return False
    return all(n % s.size == 0 for s in request.slices for n in shares(counts, s.level, levels))


def score(counts, levels):
    split = [shares(counts, level, levels) for level in levels]
    return [len(s) for s in split], [sum(n * n for n in s) for s in split]


def distributions(room, count):
    if not room:
        yield from [{}] if count == 0 else []
        return
    (name, most), rest = room[0], room[1:]
    for here in range(max(0, count - sum(n for _, n in rest)), min(most, count) + 1):
        yield from ({name: here, **others} for others in distributions(rest, count - here))


def placements(free, pod_set, levels):
    gpus = pod_set.gpus // pod_set.count
    room = [(name, spare // gpus) for name, spare in free.items() if spare >= gpus]
    return (c for c in distributions(room, pod_set.count) if valid(c, pod_set, levels))


def random_tree(rng, depth, widths):
    if depth == 0:
        return [rng.choice([0, 4, 8, 8, 8]) for _ in range(rng.randint(1, widths[0]))]
    return [random_tree(rng, depth - 1, widths) for _ in range(rng.randint(1, widths[depth]))]


def random_pods(rng, levels, most, **fields):
    everything = [*levels, HOSTNAME]
    mode = rng.choice(["required", "preferred", "preferred", "unconstrained"])
    at = 0 if mode == "unconstrained" else rng.randrange(len(everything))
    depths = sorted(rng.sample(range(at, len(everything)), min(rng.randrange(3), len(levels) - at)))
    sizes = rng.choice([(2, 1), (2, 2), (4, 2), (3, 1)])
    slices = [(everything[depth], size) for depth, size in zip(depths, sizes, strict=False)]
    step = sizes[0] if slices else 1
    where = {mode: None if mode == "unconstrained" else everything[at]}
    count = step * rng.randint(1, max(1, most // step))
    return pods(count, rng.choice([4, 8, 8]), slices=slices, **where, **fields)


def contiguous(nodes, levels):
    runs = (
        [k for k, _ in groupby(domain(n, v, levels) for n in nodes)] for v in [*levels, HOSTNAME]
    )
    return all(len(run) == len(set(run)) for run in runs)


def test_a_gang_takes_a_domain_that_holds_as_many_of_its_followers_as_any():
    steered = 0
    for seed in range(200):
        rng = random.Random(seed)
        tree, level = random_tree(rng, 2, [4, 3, 3]), rng.choice(["block", "rack"])
        count, more, gpus = rng.randint(1, 3), rng.randint(1, 6), rng.choice([4, 8])
        pod_set, world = pods(count, gpus, required=level), World(tree)
        room = Counter()
        for name, _, free in layout(tree, world.levels):
            room[domain(name, level, world.levels)] += free // gpus
        nodes = world.submit("job", pod_set, followers=FrozenMap({"main": more}))
        assert (nodes is None) == (max(room.values()) < count), seed
        if nodes:
            (taken,) = {domain(name, level, world.levels) for name in nodes}
            assert room[taken] >= min(max(room.values()), count + more), seed
            steered += nodes != World(tree).submit("job", pod_set)
    assert steered > 20


@pytest.mark.parametrize(("depth", "widths"), [(1, [4, 4]), (2, [2, 3, 3]), (3, [2, 2, 2, 2])])
def test_one_pod_set_gets_the_fewest_domains_and_the_most_even_split(depth, widths):
    spanning = 0
    for seed in range(250):
        rng = random.Random(seed)
        tree = random_tree(rng, depth, widths)
        world = World(tree)
        levels, free = world.levels, {name: n for name, _, n in layout(tree, world.levels)}
        for name in rng.sample(sorted(free), 1 if seed % 3 == 0 else 0):
            world.put(BoundPod(f"check/{name}", name, resources(free[name]), verification=True))
        pod_set = random_pods(rng, levels, 7)
        best = min((score(c, levels) for c in placements(free, pod_set, levels)), default=None)
        nodes = world.submit("job", pod_set)
        assert (nodes is None) == (best is None), seed
        if nodes is None:
            continue
        counts = Counter(nodes)
        assert len(nodes) == pod_set.count and valid(counts, pod_set, levels), seed
        assert all(n * pod_set.gpus // pod_set.count <= free[k] for k, n in counts.items()), seed
        assert contiguous(nodes, levels), seed
        if pod_set.topology.mode is not Mode.UNCONSTRAINED:
            assert score(counts, levels) == best, seed
            spanning += best[0][-1] > 1
    assert spanning > 10


def keeps_slices(nodes, pod_set, levels):
    """Whether each run of ranks that makes a slice, short or not, is in one domain."""
    request = pod_set.topology
    layers = [(s.level, s.size) for s in request.slices]
    layers += [(request.level, len(nodes))] * (request.mode is Mode.REQUIRED)
    return all(
        len({domain(name, level, levels) for name in nodes[start : start + size]}) == 1
        for level, size in layers
        for start in range(0, len(nodes), size)
    )


def with_short_slice(rng, levels):
    while True:
        pod_set = random_pods(rng, levels, 6)
        if pod_set.topology.slices:
            more = rng.randrange(1, pod_set.topology.slices[0].size)
            return replace(pod_set, count=pod_set.count + more)


def ends_in_a_short_slice(counts, pod_set, levels):
    """Whether one node could hold the last rank, so that only its domains have a remainder."""
    request = pod_set.topology
    if request.mode is Mode.REQUIRED and len(shares(counts, request.level, levels)) > 1:
        return False
    uneven = []
    for layer in request.slices:
        total = Counter()
        for name, count in counts.items():
            total[domain(name, layer.level, levels)] += count
        uneven += [(layer.level, where) for where, count in total.items() if count % layer.size]
    return any(all(domain(n, level, levels) == where for level, where in uneven) for n in counts)


def test_a_short_last_slice_is_placed_whenever_any_way_exists_and_has_the_last_ranks():
    outcomes = Counter()
    for seed in range(180):
        rng = random.Random(seed)
        tree = [[random_tree(rng, 0, (3,)) for _ in range(2)] for _ in range(2)]
        world = World(tree)
        levels, pod_set = world.levels, with_short_slice(rng, world.levels)
        gpus = pod_set.gpus // pod_set.count
        room = {name: n // gpus for name, _, n in layout(tree, levels) if n >= gpus}
        ways = distributions(list(room.items()), pod_set.count)
        scores = [score(c, levels)[0] for c in ways if ends_in_a_short_slice(c, pod_set, levels)]
        nodes = world.submit("job", pod_set)
        assert (nodes is not None) == bool(scores), seed
        outcomes[bool(scores)] += 1
        if nodes is None:
            assert world.explain("job").message, seed
            continue
        assert len(nodes) == pod_set.count and Counter(nodes) <= Counter(room), seed
        assert keeps_slices(nodes, pod_set, levels) and contiguous(nodes, levels), seed
        if pod_set.topology.mode is not Mode.UNCONSTRAINED:
            assert score(Counter(nodes), levels)[0] == min(scores), seed
    assert min(outcomes.values()) > 40


def test_a_short_last_slice_stays_together_through_preemption_and_repair():
    outcomes = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        world = World([[[8] * rng.randint(1, 3) for _ in range(2)] for _ in range(2)])
        world.queue("q", preemption=LOWER)
        for node in rng.sample(world.engine.nodes(), 3):
            world.run(node.name, [node.name])
        pod_set = with_short_slice(rng, world.levels)
        if before := world.submit("job", pod_set, priority=1, repair=Repair.SLICES):
            assert keeps_slices(before, pod_set, world.levels), seed
            outcomes["evicted"] += bool(world.evicted)
            world.engine.remove(world.engine.node(before[rng.choice([-1, -1, 0])]))
            world.step()
            assert keeps_slices(world.nodes("job"), pod_set, world.levels), seed
            outcomes["moved"] += world.nodes("job") != before
    assert min(outcomes.values()) > 15


def test_several_pod_sets_are_placed_whenever_any_way_exists():
    outcomes = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        tree = [[rng.choice([4, 6, 8]) for _ in range(rng.randint(1, 3))] for _ in range(2)]
        free = {name: n for name, _, n in layout(tree, ["rack"])}
        group = rng.choice([None, None, "g"])
        sets = [
            pods(
                rng.randint(1, 3),
                rng.choice([2, 3, 4, 5]),
                name=f"s{i}",
                group=group,
                **{"required" if group else rng.choice(["required", "preferred"]): "rack"},
            )
            for i in range(2 if group else rng.randint(2, 3))
        ]

        def together(ways, sets=sets, free=free, group=group):
            used = Counter()
            for pod_set, counts in zip(sets, ways, strict=True):
                used.update({k: n * pod_set.gpus // pod_set.count for k, n in counts.items()})
            in_one_rack = len(shares(used, "rack", ["rack"])) == 1
            return all(n <= free[k] for k, n in used.items()) and (in_one_rack or not group)

        exists = any(map(together, product(*(list(placements(free, s, ["rack"])) for s in sets))))
        world = World(tree)
        assert (world.submit("job", *sets) is not None) == exists, seed
        outcomes[exists] += 1
        if exists:
            ways = [Counter(share.nodes) for share in world.engine.admission("job").placement]
            assert together(ways), seed
            assert all(valid(w, s, ["rack"]) for w, s in zip(ways, sets, strict=True)), seed
    assert min(outcomes[True], outcomes[False]) > 50


def test_shuffled_nodes_give_the_same_plan():
    for seed in range(40):
        rng = random.Random(seed)
        tree = random_tree(rng, 2, [5, 4, 3])
        jobs = [random_pods(rng, ["block", "rack"], 8) for _ in range(6)]
        plans = []
        for order in (list, lambda nodes, rng=rng: rng.sample(nodes, len(nodes))):
            world = World(tree, order=order)
            plans.append([world.submit(f"j{i}", job) for i, job in enumerate(jobs)])
        assert plans[0] == plans[1], seed


def test_the_published_cases_use_the_fewest_blocks_and_racks(shared):
    lines = (shared / "cases" / "placements.jsonl").read_text().splitlines()
    assert lines
    for case in map(json.loads, lines):
        where = {case["mode"]: case["level"], "slices": [("rack", case["rack_slice"])]}
        nodes = World(case["free_gpus"]).submit(
            "job", pods(case["pods"], case["gpus_per_pod"], **where)
        )
        got = nodes and score(Counter(nodes), ["block", "rack"])[0]
        assert got == (case["fewest"] and case["fewest"][:2]), case["name"]
