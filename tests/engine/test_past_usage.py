"""Admission fair sharing: LocalQueues take turns by their decayed usage."""

import random
from fractions import Fraction

import pytest
from world import GPU, LOWER, NO_HOLDS, World, pods

from closeknit.model import FrozenMap, LocalQueue, Reservation, Strategy
from closeknit.model.decay import DecayedUsage
from closeknit.model.policy import AdmissionFairSharing
from closeknit.model.queues import StoredUsage

HOURLY = AdmissionFairSharing(half_life=3600)


def shared(free, settings=HOURLY, reservation=NO_HOLDS, used=(), **queue):
    """The LocalQueues a and b of one ClusterQueue, with the GPUs that they have `used`."""
    world = World(free, admission_fair_sharing=settings, reservation=reservation)
    world.queue("q", **{"by_usage": True, **queue})
    world.put(LocalQueue("ns", "a", "q"), LocalQueue("ns", "b", "q"))
    for name, gpus in dict(used).items():
        world.put(StoredUsage("ns", name, DecayedUsage(0, FrozenMap({GPU: gpus}))))
    return world


def usage(world, name):
    return world.engine.local_queue_status("ns", name).past_usage.amounts.get(GPU, 0)


def test_the_average_does_not_depend_on_how_often_it_is_sampled():
    rng, often = random.Random(0), DecayedUsage(0, FrozenMap({GPU: 40}))
    for now in [*sorted(rng.uniform(0, 200) for _ in range(50)), 200]:
        often = often.sampled({GPU: 8}, now, half_life=100)
    assert often.amounts == {GPU: pytest.approx(40 / 4 + 8 * 3 / 4)}
    assert often.sampled({}, 100, half_life=100).amounts == often.amounts
    assert often.sampled({GPU: 8}, 201, half_life=0).amounts == {}


def test_usage_starts_with_the_entry_penalty_rises_while_a_job_runs_and_then_fades():
    world = shared([[8]], AdmissionFairSharing(3600, sampling_interval=3600))
    world.submit("job", pods(1), queue="a")
    assert (usage(world, "a"), usage(world, "b"), world.engine.next_wake()) == (4, 0, 3600)
    world.step(3600)
    assert usage(world, "a") == 6
    world.finish("job")
    assert world.engine.next_wake() is None
    world.step(7200)
    assert usage(world, "a") == 1.5


@pytest.mark.parametrize(("weight", "running"), [(1, [4, 4]), (3, [2, 6]), (0, [8, 0])])
def test_local_queues_alternate_by_weight_between_two_samples(weight, running):
    world = shared([[8]])
    world.put(LocalQueue("ns", "b", "q", weight=Fraction(weight)))
    for queue in "ab":
        for index in range(8):
            world.add(f"{queue}{index}", pods(1, 1), queue=queue)
    world.step()
    assert [world.engine.local_queue_status("ns", name).admitted for name in "ab"] == running


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({}, "light"),
        ({"by_usage": False}, "heavy"),
        ({"settings": None}, "heavy"),
        ({"settings": AdmissionFairSharing(3600, resource_weights=FrozenMap({GPU: 0}))}, "heavy"),
    ],
)
def test_usage_comes_before_priority_where_the_queue_and_the_policy_say_so(options, first):
    world = shared([[8]], used={"a": 5, "b": 4}, **options)
    world.add("heavy", pods(1), queue="a", priority=9)
    world.submit("light", pods(1), queue="b")
    assert [name for name in ("heavy", "light") if world.nodes(name)] == [first]
    assert ("settings" in options and not options["settings"]) == any(
        "admissionScope of q" in each for each in world.engine.warnings()
    )


def test_a_strict_queue_waits_for_the_job_whose_turn_it_is_and_why_says_so():
    world = shared([[8]], used={"a": 5}, strategy=Strategy.STRICT)
    world.add("small", pods(1, 1), queue="a")
    world.submit("large", pods(2), queue="b")
    assert "ns/large" in world.refusal("small").message()
    assert [world.explain(name).position for name in ("large", "small")] == [1, 2]


def test_a_hold_does_not_keep_out_a_local_queue_that_has_used_less():
    world = shared([[8, 8]], reservation=Reservation(after=0), used={"a": 5})
    world.submit("running", pods(1), queue="a")
    world.submit("old", pods(2), queue="a")
    assert world.engine.hold("old") and not world.submit("sibling", pods(1), queue="a")
    assert world.submit("light", pods(1), queue="b")
    world.submit("large", pods(2), queue="b")
    assert world.engine.hold("large") and not world.engine.hold("old")


def test_the_local_queue_that_has_used_most_loses_a_job_first():
    world = shared([[8, 8]], used={"a": 5}, preemption=LOWER)
    world.submit("heavy", pods(1), queue="a", priority=1)
    world.submit("light", pods(1), queue="b", priority=0)
    world.add("urgent", pods(1), priority=9)
    [admit] = world.engine.decide(0)
    assert [victim.gang.name for victim in admit.victims] == ["heavy"]


def test_the_echo_of_a_written_status_undoes_no_penalty_and_a_deleted_queue_is_forgotten():
    world = shared([[8]], used={"a": 1})
    world.submit("job", pods(1), queue="a")
    world.put(StoredUsage("ns", "a", DecayedUsage(0, FrozenMap({GPU: 1}))))
    assert usage(world, "a") > 1
    world.engine.remove(LocalQueue("ns", "a", "q"))
    world.put(LocalQueue("ns", "a", "q"))
    world.step()
    assert usage(world, "a") == 0


@pytest.mark.parametrize("strategy", list(Strategy))
def test_every_job_runs_in_the_end_though_holds_change_hands(strategy):
    for seed in range(5):
        rng, holds = random.Random(seed), Reservation(after=0)
        world = shared([[8, 8], [8, 8]], reservation=holds, strategy=strategy, preemption=LOWER)
        world.queue("apart")
        for index in range(16):
            shape = pods(rng.randint(1, 2), rng.choice([2, 8]), required="rack")
            fields = {"queue": rng.choice(["a", "b", "apart"]), "priority": rng.randrange(2)}
            world.submit(f"j{index}", shape, **fields)
        while gangs := world.engine.gangs():
            world.step(400)
            running = [gang.key for gang in gangs if world.nodes(gang.key)]
            assert running, seed
            world.finish(rng.choice(running))
