"""With `favorShortJobs`, small and young jobs pass others of their priority, within a bound."""

import random

import pytest
from world import LOWER, World, pods

from closeknit.model import Preempt, Preemption, Reservation, Strategy

HOUR = 3600


def full(**policy):
    """One node of 8 GPUs, which a job named `running` fills."""
    world = World([[8]], **{"favor_short_jobs": True, **policy})
    world.run("running", ["r0-n0"], priority=9)
    return world


def started(world):
    return sorted(gang.key for gang in world.engine.gangs() if world.nodes(gang.key))


@pytest.mark.parametrize(
    ("favors", "strategy", "priority", "order"),
    [
        (True, Strategy.BEST_EFFORT, 0, ["small", "large"]),
        (True, Strategy.BEST_EFFORT, 1, ["large", "small"]),
        (False, Strategy.BEST_EFFORT, 0, ["large", "small"]),
        (True, Strategy.STRICT, 0, ["large", "small"]),
        (True, Strategy.STRICT_PER_FLAVOR, 0, ["large", "small"]),
    ],
)
def test_a_small_job_passes_a_large_one_of_its_priority(favors, strategy, priority, order):
    world = full(favor_short_jobs=False, reservation=Reservation(after=0))
    world.submit("large", pods(1), priority=priority)
    world.step(60)
    world.submit("small", pods(1, 1))
    # The settings change while the jobs wait.
    world.policy(favor_short_jobs=favors, reservation=Reservation(after=0))
    world.queue("q", strategy=strategy)
    assert [world.explain(name).position for name in order] == [1, 2]
    assert [gang.key for gang in world.engine.waiting()] == order
    world.finish("running")
    assert started(world) == order[:1]


def test_an_evicted_job_that_had_much_service_yields_to_a_new_one_of_its_size():
    world = World([[8]], favor_short_jobs=True)
    world.queue("q", preemption=LOWER)
    world.submit("veteran", pods(1))
    world.step(5 * HOUR)
    world.submit("urgent", pods(1), priority=1)
    assert world.engine.gang("veteran").served == 5 * HOUR
    world.step(60)
    world.submit("new", pods(1))
    world.finish("urgent")
    assert started(world) == ["new"]


@pytest.mark.parametrize(("later", "first"), [(46, "small"), (50, "large")])
def test_a_job_is_passed_only_by_those_that_came_within_the_bound(later, first):
    world = full()
    world.submit("large", pods(1))
    world.step(later * HOUR)
    world.submit("small", pods(1, 1))
    world.step(1000 * HOUR)
    world.finish("running")
    assert started(world) == [first]


def test_time_alone_lets_a_small_job_onto_held_nodes_and_the_engine_asks_to_be_woken():
    world = World([[8, 8]], favor_short_jobs=True, reservation=Reservation(after=0))
    world.submit("running", pods(1))
    world.submit("large", pods(2))
    world.step(17 * HOUR)
    assert not world.submit("small", pods(1, 1))
    while not world.nodes("small"):
        world.step(world.engine.next_wake() - world.now)
    assert 1 * HOUR <= world.now - 17 * HOUR <= 1.25 * HOUR


def test_a_job_does_not_evict_a_newer_one_that_was_let_pass_it():
    world = full()
    world.queue("q", preemption=Preemption(within_queue=Preempt.LOWER_OR_NEWER))
    world.submit("large", pods(1))
    world.step(60)
    world.submit("small", pods(1, 1))
    world.finish("running")
    assert (started(world), world.evicted) == (["small"], [])
    assert "lets it go before this job" in world.explain("large").message


@pytest.mark.parametrize("seed", range(3))
def test_a_large_job_starts_under_an_endless_overload_of_small_ones(seed):
    rng = random.Random(seed)
    world = World([[8, 8]], favor_short_jobs=True, reservation=Reservation(after=0))
    world.submit("first", pods(1, 4))
    world.submit("large", pods(2), served=20 * HOUR, queued_at=-20 * HOUR)
    for step in range(300):
        for index in range(2):
            world.add(f"small-{step}-{index}", pods(1, rng.choice([1, 2, 4])))
        world.step(HOUR)
        if world.nodes("large"):
            break
        world.finish(rng.choice(started(world)))
    assert world.nodes("large")
    # It was passed, but by no job that came more than the bound after it.
    last = int(min(gang.queued_at for gang in world.engine.waiting()) / HOUR)
    assert 0 < last <= 48 + 3


@pytest.mark.parametrize(("favors", "victims"), [(False, ["a", "b"]), (True, ["old"])])
def test_fewer_victims_are_chosen_where_each_would_lose_its_place(favors, victims):
    world = World([[8, 8]], favor_short_jobs=favors)
    world.queue("q", preemption=LOWER)
    world.run("old", ["r0-n0"], at=-HOUR)
    for name in "ab":
        world.run(name, ["r0-n1"], gpus=4)
    world.submit("urgent", pods(1), priority=1)
    assert world.victims() == victims
