"""Each shortcut that the engine takes gives the same decisions as the plain way."""

import random
from collections import Counter

import numpy as np
import pytest
from world import LOWER, World, pods, resources

from closeknit.engine.cache import state
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.ledger import View
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.weighted import pack
from closeknit.engine.preemption.victim_seeds import VictimSeeder
from closeknit.engine.quota.accounts import Account
from closeknit.engine.reservations import holds
from closeknit.model import BoundPod, Defragmentation, PodState, Preemption, Reservation

SHAPES = [
    *([pods(1, gpus)] for gpus in (1, 1, 2, 3, 4, 4, 8)),
    [pods(1, 0, cpu=8_000)],
    [pods(2, 8, required="rack")],
    [pods(3, 8, required="rack")],
    [pods(5, 4, required="rack")],
    [pods(6, 8, preferred="rack")],
    [pods(4, 8, required="block", slices=[("rack", 2)])],
    [pods(1, 2, name="head"), pods(2, 8, required="rack")],
]


def busy_history(seed, each_step=lambda world: None):
    """The decisions on a cluster that is kept full, so that large jobs wait under holds."""
    rng = random.Random(seed)
    world = World(
        [[[rng.choice([8, 8, 8, 8, 6]) for _ in range(4)] for _ in range(2)] for _ in range(2)],
        reservation=Reservation(True, 0),
        defragmentation=Defragmentation(seed % 4 == 1, 0),
    )
    for name in "ab":
        rules = LOWER if seed % 2 else Preemption()
        world.queue(name, 56 if seed % 3 == 0 else 128, cohort="all", preemption=rules)
    decisions = []
    for step in range(70):
        running = [gang.key for gang in world.engine.gangs() if world.nodes(gang.key)]
        if len(world.engine.waiting()) > 3 and running:
            world.engine.remove_gang(rng.choice(running))
        else:
            limit = 900 if seed % 5 == 4 and rng.random() < 0.2 else None
            fields = {"queue": rng.choice("ab"), "priority": rng.randrange(2), "time_limit": limit}
            world.add(f"j{step}", *rng.choice(SHAPES), **fields)
        if step % 10 == 9:
            name, phase = rng.choice(world.engine.nodes()).name, rng.choice(list(PodState))
            world.put(BoundPod("other/moving", name, resources(1), state=phase))
        decisions += world.step(60)
        each_step(world)
    return decisions


def test_skipped_searches_for_holds_change_no_decision(monkeypatch):
    taken = Counter()
    renewed, is_unbeatable = holds.renewed, holds.is_unbeatable

    def counted(name, shortcut):
        def call(*args):
            result = shortcut(*args)
            taken[name] += bool(result) and len(args[-1].awaited) > 1
            return result

        return call

    def for_one_gang(*args):
        """This also spares a hold from being made again, so it is part of the plain way."""
        return len(args[-1].awaited) == 1 and is_unbeatable(*args)

    for seed in range(6):
        monkeypatch.setattr(holds, "renewed", counted("renewed", renewed))
        monkeypatch.setattr(holds, "is_unbeatable", counted("unbeatable", is_unbeatable))
        quick = busy_history(seed)
        monkeypatch.setattr(holds, "renewed", lambda *_: None)
        monkeypatch.setattr(holds, "is_unbeatable", for_one_gang)
        assert quick == busy_history(seed), seed
    assert min(taken["renewed"], taken["unbeatable"]) > 10


@pytest.mark.parametrize("seed", [1, 7])
def test_quicker_sums_and_guesses_change_no_decision(seed, monkeypatch):
    monkeypatch.setattr(state, "_MANY_CHARGES", 1)
    quick = busy_history(seed)
    monkeypatch.setattr(state, "_MANY_CHARGES", 1_000)
    monkeypatch.setattr(Account, "covers_both", lambda *_: False)
    monkeypatch.setattr(VictimSeeder, "_whole_nodes", lambda _: {})
    monkeypatch.setattr(
        NodeSet, "place", lambda self, r: pack(self._inputs(r, self.fit(r)), r.shape)
    )
    assert quick == busy_history(seed)
    assert any(getattr(decision, "victims", ()) for decision in quick)


def test_cached_room_is_what_the_ledger_gives_in_every_view():
    rng = random.Random(0)

    def compare(world):
        known = world.engine._state
        [flavors] = known.flavor_options(world.gang("probe", pods(1, 2, cpu=30_000), queue="a"))
        pod, ledger = flavors.requests[0].pod, known.ledger
        vector, columns = ledger.vector(pod.requests), known.fit_cache.tree(pod.levels).columns
        gangs = list(known.admitted.values())
        with what_if(known, rng.sample(gangs, rng.randint(0, len(gangs)))):
            for view in View:
                spare = ledger.spare(view, np.array(list(vector)), columns)
                plain = (spare // np.array(list(vector.values()))[:, None]).min(axis=0)
                assert known.fit_cache.fit(pod, view).tolist() == plain.clip(0).tolist()

    assert busy_history(2, compare)
