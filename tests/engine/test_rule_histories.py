"""Random histories of gangs with pod rules, through preemption, holds and node failures."""

import random
from collections import Counter
from functools import cache

from msgspec.structs import replace
from test_histories import History
from test_rule_properties import Scheduler, random_rules
from world import pods, resources

from closeknit.model import Admit, FrozenMap, Mode, Refusal, Repair, Swap, Taint
from closeknit.model.pod_constraints import Alignment, NodeZones, PodRules, Zone

OUT = (Taint("node.kubernetes.io/out-of-service", "", "NoExecute"),)


class RuledHistory(History):
    def __init__(self, rng):
        super().__init__(rng)
        half = resources(4)
        for node in self.engine.nodes():
            self.put(replace(node, labels=FrozenMap(node.labels | {"feed": rng.choice("xy")})))
            if rng.random() < 0.3:
                self.put(
                    NodeZones(node.name, Alignment((Zone(half, half, half),) * 2, "restricted"))
                )
        self.scheduler = Scheduler({node.name: node.labels for node in self.engine.nodes()})

    def pod_set(self, name):
        rng, gpus = self.rng, self.rng.choice([1, 3, 4, 8])
        made = pods(rng.randint(1, 3), gpus, name=name, **rng.choice([{}, {"required": "block"}]))
        if rng.random() < 0.2:
            weighted = {"levels": ("block", "rack"), "weights": (1, 5)}
            request = replace(made.topology, mode=Mode.PREFERRED, level="rack", **weighted)
            made = replace(made, topology=request)
        rules = random_rules(rng) if rng.random() < 0.6 else None
        rules = rules and replace(rules, spread=rules.spread[:1])
        return replace(made, rules=rules, aligned=(resources(gpus),))

    def change(self):
        rng, draw = self.rng, self.rng.random()
        if draw < 0.5:
            names = ["main", "more"][: rng.choice([1, 1, 1, 2])]
            labels = FrozenMap({name: FrozenMap(app=rng.choice("aab")) for name in names})
            queue = rng.choice([*"abc", ""])
            self.add(
                f"j{self.submitted}",
                *map(self.pod_set, names),
                queue=queue,
                quota_free=not queue,
                priority=rng.randrange(3),
                pod_labels=labels["main"],
                set_labels=labels if len(names) > 1 else None,
                repair=Repair.SLICES,
            )
        elif draw < 0.75:
            node = rng.choice(self.engine.nodes())
            self.put(replace(node, taints=() if node.taints else OUT))
        else:
            self.engine.remove_gang(rng.choice([*self.admitted(), "none"]))

    def pods_of(self, gang, admission):
        rules = {each.name: each.rules or PodRules() for each in gang.pod_sets}
        return [
            (node, gang.labels_of(share.pod_set)["app"], rules[share.pod_set])
            for share, place in admission.placed
            for node in place.nodes
        ]

    def binds(self, bound, new):
        """In some order."""

        @cache
        def search(left):
            done = [*bound, *(pod for index, pod in enumerate(new) if index not in left)]
            return not left or any(
                self.scheduler.accepts(done, *new[index]) and search(left - {index})
                for index in left
            )

        return search(frozenset(range(len(new))))


def test_every_admission_can_bind_and_no_wake_up_is_missed():
    seen = Counter()
    for seed in range(12):
        world = RuledHistory(random.Random(seed))
        for step in range(20):
            world.change()
            placed = {
                k: world.pods_of(world.engine.gang(k), a) for k, a in world.admitted().items()
            }
            for decision in world.step(world.rng.choice([1, 200])):
                for victim in getattr(decision, "victims", [decision] * hasattr(decision, "cause")):
                    del placed[victim.gang.key]
                    seen["evicted"] += 1
                if isinstance(decision, Admit | Swap):
                    key, new = decision.gang.key, world.pods_of(decision.gang, decision.admission)
                    stay = list((Counter(placed.pop(key, [])) & Counter(new)).elements())
                    others = [pod for each in placed.values() for pod in each]
                    moved = list((Counter(new) - Counter(stay)).elements())
                    assert world.binds(others + stay, moved), (seed, step, decision)
                    placed[key] = new
                    seen[type(decision)] += 1
            if step % 10 == 9:
                displaced = {victim.gang.key for victim in world.evicted}
                again = [d for d in world.rebuilt().decide(world.now) if isinstance(d, Admit)]
                assert not again or again[0].gang.key in displaced, (seed, step)
                for gang in world.engine.waiting()[:1]:
                    assert type(world.explain(gang.key).refusal) is not Refusal, (seed, step)
    assert min(seen[each] for each in (Admit, Swap, "evicted")) > 3, seen
