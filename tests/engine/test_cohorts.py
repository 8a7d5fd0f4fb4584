"""Who gets a cohort's quota, and who gives it back. On one large node, only quota limits."""

import random
from collections import Counter

import pytest
from world import NO_HOLDS, World, pods, quotas, racks

from closeknit.model import Cause, Cohort, Flavor, Fungibility, Preempt, Preemption
from closeknit.model.policy import PreemptionStrategy

RECLAIM = Preemption(reclaim=Preempt.ANY)
BOTH_WAYS = Preemption(Preempt.LOWER_PRIORITY, Preempt.ANY)
FINAL, INITIAL = PreemptionStrategy


def roomy(**policy):
    world = World([[200]], 200, **policy)
    world.put(Flavor("old", topology="fabric"))
    return world


def start(world, queue, *sizes, **fields):
    """Jobs named after their queue and their turn in it, from 0."""
    for size in sizes:
        name = f"{queue}{sum(gang.queue == queue for gang in world.engine.gangs())}"
        assert world.submit(name, pods(1, size), queue=queue, **fields)


def flavor_of(world, name):
    [share] = world.engine.admission(name).quota.pod_sets
    return set(share.flavors.values())


@pytest.mark.parametrize(("asked", "victims"), [(10, ["out0"]), (11, [])])
def test_quota_that_a_lending_limit_keeps_counts_towards_a_reclaim(asked, victims):
    world = roomy()
    world.put(Cohort("team", "root", quotas({"gpu": 4})))
    world.queue("owner", 6, limits={"lending_limit": 1}, cohort="team", preemption=RECLAIM)
    world.queue("out", 3, cohort="root")
    start(world, "out", 8)
    world.submit("job", pods(1, asked), queue="owner")
    assert world.victims() == victims


def test_the_job_that_borrows_from_the_lower_cohort_goes_first():
    world = roomy()
    world.put(Cohort("team", "root", quotas({"gpu": 8})))
    world.queue("inside", 0, cohort="team")
    world.queue("outside", 0, cohort="root")
    world.add("stranger", pods(1), queue="outside", priority=9)
    assert world.submit("member", pods(1), queue="inside")
    assert world.nodes("stranger") is None


@pytest.mark.parametrize(("stops", "flavor"), [(True, "gpu"), (False, "old")])
def test_trying_the_next_flavor_finds_the_nearest_lender(stops, flavor):
    world = roomy()
    world.put(Cohort("root", None, quotas({"gpu": 8})), Cohort("team", "root", quotas({"old": 8})))
    world.queue("a", {"gpu": 0, "old": 0}, cohort="team", fungibility=Fungibility(stops))
    start(world, "a", 8)
    assert flavor_of(world, "a0") == {flavor}


def test_a_borrower_goes_before_a_job_of_the_queues_own_whatever_their_priorities():
    world = roomy()
    world.queue("a", 8, cohort="c", preemption=BOTH_WAYS)
    world.queue("b", 0, cohort="c")
    start(world, "a", 4, priority=0)
    start(world, "b", 4, priority=7)
    start(world, "a", 4, priority=1)
    assert world.victims() == ["b0"]


def test_a_borrower_from_outside_the_cohort_goes_before_a_sibling():
    world = roomy()
    rules = Preemption(Preempt.NEVER, Preempt.ANY, Preempt.LOWER_PRIORITY)
    world.put(Cohort("team", "root", quotas({"gpu": 8})))
    world.queue("a", 0, cohort="team", preemption=rules)
    world.queue("sibling", 0, cohort="team")
    world.queue("out", 0, cohort="root")
    start(world, "sibling", 4, priority=0)
    start(world, "out", 4, priority=7)
    start(world, "a", 4, priority=1)
    assert world.victims() == ["out0"]


def test_the_flavor_that_can_be_reclaimed_beats_one_that_costs_the_queue_a_job():
    world = roomy()
    world.queue("a", {"gpu": 4, "old": 4}, cohort="c", preemption=BOTH_WAYS)
    world.queue("b", {"old": 0}, cohort="c")
    start(world, "a", 4, priority=0)
    start(world, "b", 4, priority=7)
    start(world, "a", 4, priority=1)
    assert (world.victims(), flavor_of(world, "a1")) == (["b0"], {"old"})


def borrowing_old_gpus(**fields):
    """Queue a has a high share, all of it in the flavor `old`."""
    world = roomy(fair_sharing=True)
    world.queue("lender", {"old": 20}, cohort="c")
    world.queue("a", {"old": 0, "gpu": 4}, cohort="c", **fields)
    world.queue("b", 0, cohort="c")
    start(world, "a", 20)
    return world


def test_with_fair_sharing_an_owner_goes_before_a_borrower_of_lower_share():
    world = borrowing_old_gpus()
    world.add("borrower", pods(1, 1), queue="b")
    assert world.submit("owner", pods(1, 4), queue="a")
    assert world.nodes("borrower") is None


def test_with_fair_sharing_an_owner_reclaims_from_a_borrower_of_lower_share():
    world = borrowing_old_gpus(preemption=RECLAIM)
    start(world, "b", 1)
    start(world, "a", 4)
    assert [(v.gang.name, v.cause) for v in world.evicted] == [("b0", Cause.RECLAIM)]


def test_the_highest_share_pays_for_each_gpu_in_turn():
    world = roomy(fair_sharing=True)
    world.queue("owner", 18, cohort="c", preemption=RECLAIM)
    for name, jobs in (("a", 9), ("b", 7), ("c", 2)):
        world.queue(name, 0, cohort="c")
        start(world, name, *[1] * jobs)
    start(world, "owner", 8)
    assert [world.engine.queue_status(name).admitted for name in "abc"] == [4, 4, 2]


def test_the_highest_share_is_found_from_the_root_down():
    world = roomy(fair_sharing=True)
    world.put(Cohort("pair", "root"))
    world.queue("owner", 13, cohort="root", preemption=RECLAIM)
    for name, jobs, cohort in (("a", 4, "pair"), ("b", 4, "pair"), ("c", 5, "root")):
        world.queue(name, 0, cohort=cohort)
        start(world, name, *[1] * jobs)
    start(world, "owner", 2)
    assert [world.engine.queue_status(name).admitted for name in "abc"] == [3, 3, 5]


def test_a_queues_own_victims_lower_its_share():
    world = roomy(fair_sharing=True)
    world.queue("lender", 14, cohort="c")
    world.queue("a", 0, cohort="c", preemption=BOTH_WAYS)
    world.queue("b", 0, cohort="c")
    start(world, "a", 5, priority=-1)
    start(world, "b", 3, 3, 3)
    start(world, "a", 7)
    assert [v.cause for v in world.evicted] == [Cause.IN_QUEUE, Cause.FAIR_SHARING]


def test_price_chooses_among_those_whose_turn_it_is():
    world = World([[8, 8], [8, 8], [8, 8]], fair_sharing=True)
    world.queue("owner", 48, cohort="c", preemption=RECLAIM)
    world.queue("b", 0, cohort="c")
    world.now = 1000
    ages = {"r0-n0": 1, "r0-n1": 900, "r1-n0": 2, "r1-n1": 800, "r2-n0": 300, "r2-n1": 300}
    for name, age in ages.items():
        world.run(name, [name], queue="b", at=world.now - age)
    assert racks(world.submit("job", pods(2, required="rack"), queue="owner")) == {"r2": 2}


@pytest.mark.parametrize(
    ("strategies", "sizes", "victims"),
    [
        ((FINAL, INITIAL), (6, 2), ["b1"]),
        ((FINAL,), (6, 2), ["b1"]),
        ((INITIAL,), (6, 2), ["b0"]),
        ((FINAL, INITIAL), (8,), ["b0"]),
        ((FINAL,), (8,), []),
    ],
)
def test_strategies_are_tried_in_order(strategies, sizes, victims):
    world = roomy(fair_sharing=True, preemption_strategies=strategies)
    world.queue("lender", 9, cohort="c")
    world.queue("a", 0, cohort="c", preemption=RECLAIM)
    world.queue("b", 0, cohort="c")
    for priority, size in enumerate(sizes):
        start(world, "b", size, priority=priority)
    world.add("job", pods(1, 3), queue="a")
    admits = world.engine.decide(0)
    assert [victim.gang.name for admit in admits for victim in admit.victims] == victims
    if not victims:
        reasons = [blocker.message for blocker in world.explain("job").blockers]
        assert any("a higher share than b without it" in text for text in reasons)


@pytest.mark.parametrize("strategies", [(FINAL, INITIAL), (FINAL,), (INITIAL,)])
def test_fair_sharing_comes_to_rest_in_random_trees(strategies):
    causes = Counter()
    for seed in range(8):
        rng, world = random.Random(seed), roomy()
        world.policy(reservation=NO_HOLDS, fair_sharing=True, preemption_strategies=strategies)
        world.put(Cohort("left", "root"), Cohort("root", None, quotas({"gpu": 8})))
        for name in "abcd":
            cohort = rng.choice(["left", "root"])
            world.queue(name, rng.randrange(4), cohort=cohort, preemption=BOTH_WAYS)
        for index in range(20):
            fields = {"queue": rng.choice("abcd"), "priority": rng.randrange(3)}
            world.submit(f"j{index}", pods(1, rng.randint(1, 4)), **fields)
        world.step(3600)
        causes.update(victim.cause for victim in world.evicted)
        assert world.step(3600) == [], seed
    assert set(causes) == {Cause.IN_QUEUE, Cause.RECLAIM, Cause.FAIR_SHARING}
