"""Pod rules, weighted levels and NUMA zones against brute force."""

import random
from collections import Counter
from itertools import combinations, permutations, product

from msgspec.structs import replace
from world import GPU, World, layout, node, pods, resources

from closeknit.engine.nodes.topology_manager import admits
from closeknit.model import HOSTNAME, BoundPod, FrozenMap, Mode, Requirement, Selector
from closeknit.model.pod_constraints import Alignment, PodQuery, PodRules, PodTerm, Spread, Zone

KEYS = (HOSTNAME, "rack", "feed")
"""Power feeds cut across racks, and some nodes have none."""


def query(app):
    return PodQuery(Selector((Requirement("app", "In", (app,)),)), ("ns",))


def selects(rule, app):
    return rule.pods == query(app)


def random_rules(rng):
    def terms(chance):
        count = (rng.random() < chance) + (rng.random() < chance / 4)
        return tuple(PodTerm(rng.choice(KEYS), query(rng.choice("aab"))) for _ in range(count))

    spread = [
        Spread(key, query(rng.choice("aaab")), rng.choice([1, 1, 2]), True, rng.choice([1, 1, 3]))
        for key in rng.sample(KEYS, rng.choice([0, 1, 1, 2]))
    ]
    return PodRules(terms(0.3), terms(0.3), tuple(spread))


class Scheduler:
    """kube-scheduler's filters, a pod at a time. A pod is its node, its app and its rules."""

    def __init__(self, labels):
        self.labels = labels

    def same(self, key, one, other):
        return key in self.labels[one] and self.labels[one][key] == self.labels[other].get(key)

    def accepts(self, bound, at, app, rules):
        for where, other, theirs in bound:
            against = [t for t in rules.anti_affinity if selects(t, other)]
            against += [t for t in theirs.anti_affinity if selects(t, app)]
            if any(self.same(term.key, at, where) for term in against):
                return False
        return self.attracts(bound, at, app, rules.affinity) and all(
            self.evens(bound, at, app, each, rules.spread) for each in rules.spread
        )

    def attracts(self, bound, at, app, terms):
        anchors = [n for n, other, _ in bound if all(selects(t, other) for t in terms)]
        if any(term.key not in self.labels[at] for term in terms):
            return False
        if not any(term.key in self.labels[n] for n in anchors for term in terms):
            return all(selects(term, app) for term in terms)
        return all(any(self.same(term.key, at, n) for n in anchors) for term in terms)

    def evens(self, bound, at, app, spread, every):
        keyed = {n: own for n, own in self.labels.items() if all(s.key in own for s in every)}
        if at not in keyed:
            return False
        counts = dict.fromkeys((own[spread.key] for own in keyed.values()), 0)
        for where, other, _ in bound:
            if where in keyed and selects(spread, other):
                counts[keyed[where][spread.key]] += 1
        least = min(counts.values()) if len(counts) >= spread.min_domains else 0
        worst = counts[keyed[at][spread.key]] - least
        if spread.min_domains > 1:  # Pinned, the pod sees one node, which is too few domains.
            worst = max(worst, sum(n == at and selects(spread, other) for n, other, _ in bound))
        return worst + selects(spread, app) <= spread.max_skew

    def outcomes(self, bound, room, rules, count):
        """Every placement that some order of binding reaches."""
        reached = {()}
        for _ in range(count):
            reached = {
                tuple(sorted((*nodes, at)))
                for nodes in reached
                for at in room
                if nodes.count(at) < room[at]
                and self.accepts([*bound, *((n, "a", rules) for n in nodes)], at, "a", rules)
            }
        return reached


def test_rules_are_kept_and_a_placement_is_found_if_there_is_one():
    verdicts = Counter()
    for seed in range(700):
        rng = random.Random(seed)
        free = [[rng.choice([0, 4, 8, 8]) for _ in range(rng.randint(1, 3))] for _ in range(3)]
        world, labels, room, bound = World(free), {}, {}, []
        for name, own, gpus in layout(free, world.levels):
            labels[name] = own | {HOSTNAME: name} | rng.choice([{}, *[{"feed": f} for f in "xxyy"]])
            room[name] = gpus // 4
            world.put(node(name, labels=labels[name]))
        for number in range(rng.randrange(3)):
            at, app = rng.choice(list(room)), rng.choice("ab")
            apart = random_rules(rng).anti_affinity
            bound.append((at, app, PodRules(anti_affinity=apart)))
            marks = FrozenMap(app=app)
            world.put(BoundPod(f"ns/{number}", at, resources(), labels=marks, anti_affinity=apart))
        rules, count, scheduler = random_rules(rng), rng.randint(1, 4), Scheduler(labels)
        where = rng.choice([{}, {"preferred": "rack"}, {"required": "rack"}])
        asked = replace(pods(count, 4, **where), rules=rules)
        nodes = world.submit("job", asked, pod_labels=FrozenMap(app="a"))

        def allowed(placement, required="required" in where, labels=labels):
            return not required or len({labels[name]["rack"] for name in placement}) == 1

        verdicts[bool(nodes)] += 1
        if not nodes:
            assert not any(map(allowed, scheduler.outcomes(bound, room, rules, count))), seed
            assert world.refusal("job").reason == "TopologyPlacementFailed", seed
            continue
        assert allowed(nodes), seed
        # Pinned pods may bind in any order, so two spreads need not share one.
        for first in range(max(1, len(rules.spread))):
            loose = [
                replace(s, max_skew=s.max_skew + 9 * (i != first))
                for i, s in enumerate(rules.spread)
            ]
            one = replace(rules, spread=tuple(loose))
            assert tuple(sorted(nodes)) in scheduler.outcomes(bound, room, one, count), seed
    assert min(verdicts.values()) > 200


def test_weighted_levels_take_the_lightest_domains():
    unlike_widest_first = 0
    for seed in range(250):
        rng = random.Random(seed)
        free = [
            [[rng.choice([0, 2, 4, 8]) for _ in range(rng.randint(1, 2))] for _ in range(racks)]
            for racks in (rng.randint(1, 3), rng.randint(1, 2), 1)
        ]
        room = {name: gpus // 2 for name, _, gpus in layout(free, ("block", "rack")) if gpus}
        levels = ("block", "rack", HOSTNAME)[: rng.choice([2, 3])]
        weights = tuple(sorted(rng.choice([0, 10, 50, 100]) for _ in levels))
        count = rng.randint(1, max(1, sum(room.values()) * 2 // 3))

        def spread(names, depths=range(1, len(levels) + 1)):  # noqa: B008
            return [len({tuple(name.split("-")[:depth]) for name in names}) for depth in depths]

        def weight(names, weights=weights):
            return sum(map(int.__mul__, weights, spread(names)))

        subsets = [s for size in range(len(room) + 1) for s in combinations(room, size)]
        enough = [names for names in subsets if sum(map(room.get, names)) >= count]
        asked = pods(count, 2)
        request = replace(
            asked.topology, mode=Mode.PREFERRED, level=levels[-1], levels=levels, weights=weights
        )
        nodes = World(free).submit("job", replace(asked, topology=request))
        assert bool(nodes) == bool(enough), seed
        if nodes:
            assert weight(nodes) == min(map(weight, enough)), seed
            unlike_widest_first += weight(nodes) < weight(min(enough, key=spread))
    assert unlike_widest_first > 5


def kubelet_admits(alignment, arrivals):
    """The topology manager's own steps: hints from each resource, merged, and the best taken."""
    zones = alignment.zones
    free = [dict(zone.available) for zone in zones]
    masks = [[z for z in range(len(zones)) if bits >> z & 1] for bits in range(1, 2 ** len(zones))]
    for pod in arrivals:
        for ask in [sum(map(Counter, pod), Counter())] if alignment.whole_pods else pod:
            preferred = []
            for name, need in ask.items():
                able = [m for m in masks if sum(zones[z].capacity[name] for z in m) >= need]
                fits = [m for m in able if sum(free[z][name] for z in m) >= need]
                preferred.append([m for m in fits if len(m) == min(map(len, able))])
            merged = [hints[0] for hints in product(*preferred) if hints == hints[:1] * len(hints)]
            if not merged or (alignment.policy == "single-numa-node" and len(merged[0]) > 1):
                return False
            for name, need in ask.items():
                for z in merged[0]:
                    taken = min(need, free[z][name])
                    free[z][name], need = free[z][name] - taken, need - taken
    return True


def test_a_kubelet_admits_exactly_what_is_counted_in_every_order():
    counts = Counter()
    for seed in range(400):
        rng = random.Random(seed)

        def random_pod(rng=rng):
            sizes = range(rng.choice([1, 1, 2]))
            return tuple(resources(rng.choice([1, 2, 3, 6]), rng.choice([0, 2, 9])) for _ in sizes)

        whole = resources(4, 8)
        zones = tuple(
            Zone(
                whole, whole, FrozenMap({GPU: rng.choice([1, 3, 4, 4]), "cpu": rng.choice([3, 8])})
            )
            for _ in range(rng.choice([2, 4]))
        )
        policy = rng.choice(["restricted", "single-numa-node"])
        alignment = Alignment(zones, policy, rng.random() < 0.5)
        coming, pod = tuple(random_pod() for _ in range(rng.randrange(2))), random_pod()
        most = 0
        while most < 3 and all(
            kubelet_admits(alignment, order)
            for order in permutations((*coming, *[pod] * (most + 1)))
        ):
            most += 1
        assert admits(alignment, (), coming, pod, 3) == most, seed
        counts[most] += 1
    assert len(counts) == 4
