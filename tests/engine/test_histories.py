"""Random histories of jobs, nodes and settings, with the invariants checked at every step."""

import random
from collections import Counter
from fractions import Fraction

import pytest
from msgspec.structs import replace
from world import GPU, World, pods, quotas

from closeknit.engine import Engine
from closeknit.model import (
    Admit,
    Cohort,
    Defragmentation,
    Preempt,
    Preemption,
    Refusal,
    Reservation,
    Strategy,
)


class History(World):
    def __init__(self, rng):
        self.rng, self.facts, self.nominal = rng, {}, {}
        super().__init__([[[8] * rng.randint(1, 3) for _ in range(2)] for _ in range(2)])
        self.put(Cohort("left", "root", quotas({"gpu": 0})))
        self.policy(
            reservation=Reservation(rng.random() < 0.6, rng.choice([0, 300])),
            defragmentation=Defragmentation(rng.random() < 0.5, rng.choice([0, 300])),
            fair_sharing=rng.random() < 0.4,
        )
        for name in "abc":
            self.nominal[name] = rng.choice([0, 16, 24, 40])
            self.configure(name)

    def put(self, *facts):
        self.facts |= {(type(fact), getattr(fact, "name", "")): fact for fact in facts}
        super().put(*facts)

    def configure(self, name):
        rng, lower = self.rng, Preempt.LOWER_PRIORITY
        reclaim = rng.choice([Preempt.NEVER, lower, Preempt.ANY])
        rules = Preemption(
            rng.choice([Preempt.NEVER, lower, Preempt.LOWER_OR_NEWER]),
            reclaim,
            Preempt.NEVER if reclaim is Preempt.NEVER else rng.choice([Preempt.NEVER, lower]),
        )
        self.queue(
            name,
            self.nominal[name],
            cohort="root" if name == "c" else "left",
            preemption=rules,
            strategy=rng.choice([*Strategy, Strategy.BEST_EFFORT]),
            weight=Fraction(rng.choice([0, 1, 1, 3])),
        )

    def admitted(self):
        keys = (f"j{index}" for index in range(self.submitted))
        return {key: admission for key in keys if (admission := self.engine.admission(key))}

    def change(self):
        rng, draw = self.rng, self.rng.random()
        if draw < 0.55:
            where = {rng.choice(["required", "preferred"]): rng.choice(["block", "rack"])}
            self.add(
                f"j{self.submitted}",
                pods(rng.randint(1, 3), rng.choice([2, 4, 8]), **where),
                queue=rng.choice("abc"),
                priority=rng.randrange(3),
                time_limit=rng.choice([None, None, 900]),
                evictable=rng.random() < 0.15,
            )
        elif draw < 0.85:
            keys = [*self.admitted(), *(gang.key for gang in self.engine.waiting()[:1])]
            self.engine.remove_gang(rng.choice(keys or ["none"]))
        elif draw < 0.93:
            node = rng.choice(self.engine.nodes())
            self.put(replace(node, cordoned=not node.cordoned))
        else:
            self.configure(rng.choice("abc"))

    def rebuilt(self):
        engine = Engine()
        for fact in reversed(self.facts.values()):
            engine.put(fact)
        for key, admission in self.admitted().items():
            engine.put_gang(self.engine.gang(key), admission)
        for gang in self.engine.waiting():
            engine.put_gang(gang)
            if hold := self.engine.hold(gang.key):
                engine.restore_hold(hold)
        return engine


@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_invariants_hold_and_the_cluster_settles(first_seed):
    causes = Counter()
    for seed in range(first_seed, first_seed + 20):
        world = History(random.Random(seed))
        for step in range(50):
            world.change()
            world.step(world.rng.choice([1, 60, 200]))
            used = Counter()
            for key, admission in world.admitted().items():
                [(share, place)] = admission.placed
                assert len(place.nodes) == world.engine.gang(key).pod_sets[0].count, seed
                for name in place.nodes:
                    used[name] += share.requests[GPU]
            assert max(used.values(), default=0) <= 8, seed
            assert used.total() <= sum(world.nominal.values()), seed
            holds = [world.engine.hold(gang.key) for gang in world.engine.waiting()]
            held = [name for hold in holds if hold for name in hold.nodes]
            assert len(held) == len(set(held)), seed
            if step % 10 == 9:
                # No wake-up was missed, and a restart would change nothing.
                # It forgets only which displaced gangs are keeping a truce.
                displaced = {victim.gang.key for victim in world.evicted}
                again = [d for d in world.rebuilt().decide(world.now) if isinstance(d, Admit)]
                assert not again or (again[0].victims and again[0].gang.key in displaced), (
                    seed,
                    step,
                )
                for gang in world.engine.waiting()[:2]:
                    assert type(world.explain(gang.key).refusal) is not Refusal, (seed, step)
        world.step(3600)
        before = len(world.evicted)
        for _ in range(3):
            world.step(3600)
        assert len(world.evicted) == before, seed
        causes.update(victim.cause for victim in world.evicted)
    assert len(causes) >= 4
