"""Random histories of elastic and partial gangs in a cohort, judged after every step."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace
from world import World, pods

from closeknit.model import Admit, FrozenMap, Preempt, Preemption, Reservation
from closeknit.model.decisions import Resize
from closeknit.model.gangs import Scaling

RULES = Preemption(within_queue=Preempt.LOWER_PRIORITY, reclaim=Preempt.ANY)


def submit(world, chance, name):
    where = chance.choice([{}, {"required": "rack"}, {"slices": [("rack", 2)]}])
    asked = pods(chance.randint(2, 6), chance.choice([4, 8]), **where)
    asked = replace(asked, min_count=chance.choice([None, 2]))
    elastic = chance.choice([None, *(FrozenMap({"main": Scaling(n)}) for n in (1, 2))])
    world.add(
        name, asked, queue=chance.choice("abc"), priority=chance.randint(0, 2), elastic=elastic
    )


def decide(world):
    """Decide until nothing is left, and check each change of size. Returns what happened."""
    engine, seen = world.engine, Counter()
    for _ in range(50):
        nodes = {g.key: a.nodes for g in engine.gangs() if (a := engine.admission(g.key))}
        if not (decisions := engine.decide(world.now, limit=20)):
            return seen
        for each in (each for each in decisions if isinstance(each, Admit | Resize)):
            gang, now = each.gang, each.admission.nodes
            (asked,), before = gang.pod_sets, nodes.get(gang.key, [])
            if isinstance(each, Admit):
                assert (asked.min_count or asked.count) <= len(now) <= asked.count
            elif each.shrunk_for:
                assert now == before[: len(now)]
                assert gang.elastic["main"].least <= len(now) < len(before)
            else:
                assert now[: len(before)] == before
                assert len(before) < len(now) <= asked.count
            seen["admitted" if isinstance(each, Admit) else each.message.split()[0]] += 1
            nodes[gang.key] = now
            for victim in each.victims:
                engine.put_gang(victim.gang)
    raise AssertionError("it never came to rest")


@pytest.mark.parametrize("seed", range(6))
def test_sizes_change_only_at_the_last_ranks_and_overbook_nothing(seed):
    chance = random.Random(seed)
    world = World([[8] * 4] * 3, fair_sharing=bool(seed % 2), reservation=Reservation(after=60))
    engine, seen = world.engine, Counter()
    for name in "abc":
        world.queue(name, 32, cohort="all", preemption=RULES)
    for step in range(60):
        world.now += chance.choice([1, 50, 400])
        gangs, roll = engine.gangs(), chance.random()
        growable = [g for g in gangs if g.elastic and engine.admission(g.key)]
        if growable and roll < 0.25:
            gang = chance.choice(growable)
            larger = replace(gang.pod_sets[0], count=gang.pod_sets[0].count + chance.randint(1, 3))
            engine.put_gang(replace(gang, pod_sets=(larger,)), engine.admission(gang.key))
        elif len(gangs) > 4 and roll < 0.7:
            engine.remove_gang(chance.choice(gangs).key)
        else:
            submit(world, chance, f"g{step}")
        seen += decide(world)
        engine.check()
        used = Counter()
        for gang in (gang for gang in engine.gangs() if engine.admission(gang.key)):
            (asked,), nodes = gang.pod_sets, engine.admission(gang.key).nodes
            used.update(nodes * (asked.gpus // asked.count))
            racks = [node.partition("-")[0] for node in nodes]
            assert asked.topology.level is None or len(set(racks)) == 1
            assert not asked.topology.slices or racks[1::2] == racks[::2][: len(racks) // 2]
        assert max(used.values(), default=0) <= 8
        for gang in engine.growing():
            assert engine.explain(gang.key, world.now).refusal.reason
    assert seen["Grown"] + seen["Shrunk"]
