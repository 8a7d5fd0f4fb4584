"""Fairness with a memory: shares that count past borrowing, users' turns, and users' limits."""

import random
from collections import Counter
from fractions import Fraction

import pytest
from msgspec.structs import replace
from world import GPU, World, pods

from closeknit.model import Cohort, FrozenMap, Preempt, Preemption, Reservation, Strategy
from closeknit.model.decay import DecayedUsage
from closeknit.model.fairness import QueueHistory, UserLimit, UserLimitReached, Users
from closeknit.model.gangs import Scaling

HOUR, DAY = 3600, 86400
RECLAIMS = Preemption(reclaim=Preempt.ANY)
TURNS = Users(half_life=DAY)


def cohort(nodes, half_life=DAY, **queue):
    """The queues a and b own nothing, and borrow from a queue that owns every node."""
    world = World([[8] * nodes], fair_sharing=True, share_half_life=half_life)
    world.queue("q", 8 * nodes, cohort="hall", **queue)
    for name in "ab":
        world.queue(name, 0, cohort="hall", **queue)
    return world


def history(world, queue="q"):
    return world.engine.queue_status(queue).history


def running(world):
    return sorted(gang.key for gang in world.engine.gangs() if world.nodes(gang.key))


def flood(world, count, **fields):
    name = "".join(fields.values())
    for index in range(count):
        world.add(f"{name}{index}", pods(1), **fields)


def test_a_job_is_counted_exactly_however_short_it_is_and_then_fades():
    world = World([[8]], users=TURNS)
    world.step(1000)
    world.submit("brief", pods(1), user="ann")
    world.now += 10
    world.finish("brief")
    used = 8 * (1 - 0.5 ** (10 / DAY))
    assert history(world).users.amounts == {"ann": pytest.approx(used)}
    assert world.engine.next_wake() is None
    world.step(2 * DAY)
    assert history(world).users.amounts == {"ann": pytest.approx(used / 4)}


@pytest.mark.parametrize(("half_life", "idle", "of_a"), [(None, 0, 4), (DAY, 0, 1), (DAY, 1, 3)])
def test_a_queue_that_borrowed_everything_yields_until_that_has_faded(half_life, idle, of_a):
    world = cohort(8, half_life)
    world.submit("hog", pods(8), queue="a")
    world.now += 2 * DAY
    world.finish("hog")
    world.now += idle * 1.5 * DAY
    flood(world, 8, queue="a")
    flood(world, 8, queue="b")
    world.step()
    assert [world.engine.queue_status(name).admitted for name in "ab"] == [of_a, 8 - of_a]


def test_only_borrowing_counts_and_a_queue_keeps_its_own_quota_whatever_its_past():
    world = cohort(2, preemption=RECLAIMS)
    world.queue("a", 8, cohort="hall", preemption=RECLAIMS)
    world.queue("q", 8, cohort="hall")
    world.submit("hog", pods(2), queue="a")
    world.step(DAY)
    assert history(world, "a").borrowed.amounts == {GPU: pytest.approx(4)}
    assert world.engine.queue_status("a").share == Fraction(8 + 4, 16)
    world.finish("hog")
    flood(world, 2, queue="b")
    world.step()
    assert world.submit("own", pods(1), queue="a")


def test_a_cohorts_past_counts_against_each_of_its_queues_also_after_a_restart():
    def tree():
        world = cohort(1)
        world.put(Cohort("wing", "hall"))
        for name in ("a", "sibling"):
            world.queue(name, 0, cohort="wing")
        return world

    before, after = tree(), tree()
    before.submit("hog", pods(1), queue="a")
    before.now = after.now = DAY
    before.finish("hog")
    after.put(history(before, "a"))
    for world in before, after:
        world.add("older", pods(1), queue="sibling")
        assert world.submit("newer", pods(1), queue="b")


def test_a_cohort_is_charged_nothing_while_it_has_no_queue():
    world = cohort(1)
    world.put(Cohort("wing", "hall"))
    world.queue("a", 0, cohort="wing")
    world.submit("job", pods(1), queue="a")
    for parent in ("hall", "wing"):
        world.step(DAY)
        world.queue("a", 0, cohort=parent)
        world.step()
    assert history(world, "a").cohorts["wing"].amounts == {GPU: pytest.approx(2)}


def test_past_borrowing_keeps_a_queue_from_evicting_and_why_says_so():
    world = cohort(4, preemption=RECLAIMS)
    world.put(QueueHistory("a", borrowed=DecayedUsage(0, FrozenMap({GPU: 32}))))
    flood(world, 4, queue="b")
    world.step()
    assert not world.submit("late", pods(1), queue="a")
    reasons = {each.protected_by for each in world.explain("late").blockers if each.kind == "job"}
    assert reasons == {"this job's queue has lately borrowed more than b has"}
    world.step(DAY)
    assert world.nodes("late") and len(world.evicted) == 1


def contested(past, own_gpus=0):
    """Both queues want both nodes. The job of queue a is an hour older, and has the hold."""
    world = cohort(2)
    world.policy(fair_sharing=True, share_half_life=DAY, reservation=Reservation(after=0))
    world.queue("a", own_gpus, cohort="hall")
    world.queue("q", 32, cohort="hall")
    world.put(QueueHistory("a", borrowed=DecayedUsage(0, FrozenMap({GPU: past}))))
    world.submit("running", pods(1))
    world.submit("of-a", pods(2), queue="a")
    world.step(HOUR)
    assert world.engine.hold("of-a").nodes
    return world


@pytest.mark.parametrize(
    ("past", "own_gpus", "passes"), [(16, 0, True), (0.01, 0, False), (16, 16, False)]
)
def test_a_heavy_borrowers_hold_yields_unless_it_has_quota_of_its_own(past, own_gpus, passes):
    world = contested(past, own_gpus)
    assert bool(world.submit("of-b", pods(1), queue="b")) is passes
    assert world.evicted == []


def test_a_heavy_borrowers_hold_binds_again_once_its_job_has_waited_long_enough():
    world = contested(16)
    world.step(DAY)
    assert not world.submit("of-b", pods(1), queue="b")


def test_a_long_half_life_wakes_the_line_only_once_an_hour():
    world = cohort(1, 7 * DAY)
    world.submit("job", pods(1), queue="a")
    assert world.engine.next_wake() == HOUR


@pytest.mark.parametrize("seed", range(16))
def test_while_no_job_ends_evictions_stop_however_the_averages_move(seed):
    rng, world = random.Random(seed), cohort(1 + seed % 4, HOUR, preemption=RECLAIMS)
    holds = Reservation(enabled=seed >= 8, after=0)
    world.policy(fair_sharing=True, share_half_life=HOUR, reservation=holds)
    world.queue("c", 0, cohort="hall", preemption=RECLAIMS, weight=Fraction(2))
    for index in range(10):
        world.submit(f"j{index}", pods(1, rng.choice([4, 8, 8])), queue=rng.choice("abc"))
        world.step(rng.uniform(0, HOUR))
    evictions = []
    for _ in range(60):
        world.step(HOUR / 2)
        evictions.append(len(world.evicted))
    assert evictions[20] == evictions[-1] <= 10


@pytest.mark.parametrize(
    ("users", "strategy", "expected"),
    [
        (TURNS, Strategy.BEST_EFFORT, "ann bob ann bob ann ann"),
        (TURNS, Strategy.STRICT, "ann ann ann ann bob bob"),
        (Users(), Strategy.BEST_EFFORT, "ann ann ann ann bob bob"),
    ],
)
def test_users_take_turns_on_one_node(users, strategy, expected):
    world, order = World([[8]], users=users), []
    world.queue("q", strategy=strategy)
    flood(world, 4, user="ann")
    flood(world, 2, user="bob")
    world.step()
    for _ in range(6):
        order += running(world)
        world.now += 10
        world.finish(order[-1])
    assert " ".join(name[:3] for name in order) == expected


def test_users_share_free_room_at_once_and_priority_still_comes_first():
    world = World([[8] * 5], users=TURNS)
    flood(world, 4, user="ann")
    flood(world, 4, user="bob")
    world.submit("urgent", pods(1), user="ann", priority=1)
    assert running(world) == ["ann0", "ann1", "bob0", "bob1", "urgent"]
    assert [world.explain(name).position for name in ("bob2", "ann2")] == [1, 3]


def test_an_older_job_does_not_evict_the_user_whose_turn_it_was():
    world = World([[8]], users=TURNS)
    world.queue("q", preemption=Preemption(within_queue=Preempt.LOWER_OR_NEWER))
    flood(world, 2, user="ann")
    world.step()
    world.step(HOUR)
    world.submit("bob", pods(1), user="bob")
    world.finish("ann0")
    assert (running(world), world.evicted) == (["bob"], [])


def test_an_echo_changes_nothing_and_nothing_is_counted_while_the_setting_is_off():
    world = World([[8]], users=TURNS)
    world.submit("job", pods(1), user="ann")
    world.step(DAY)
    version = world.engine.version
    world.put(history(world))
    assert world.engine.version == version
    world.policy()
    world.step()
    world.now += DAY
    world.policy(users=TURNS)
    world.step()
    assert history(world).users.amounts == {"ann": pytest.approx(2)}


def test_the_most_specific_limit_applies_and_an_unknown_user_has_none():
    entries = UserLimit(1), UserLimit(2, "q"), UserLimit(3, None, "ann"), UserLimit(4, "q", "ann")
    asked = ("p", "bob"), ("q", "bob"), ("p", "ann"), ("q", "ann"), ("q", "")
    assert [Users(limits=entries).limit(*each) for each in asked] == [1, 2, 3, 4, None]


@pytest.mark.parametrize("strategy", list(Strategy))
def test_a_user_at_the_limit_waits_and_holds_up_nobody(strategy):
    world = World([[8] * 4], users=Users(limits=(UserLimit(16),)), reservation=Reservation(after=0))
    world.queue("q", strategy=strategy)
    world.add("huge", pods(3), user="ann")
    flood(world, 3, user="ann")
    flood(world, 1, user="bob")
    world.step()
    assert running(world) == ["ann0", "ann1", "bob0"]
    assert world.refusal("ann2") == UserLimitReached("ann", "q", need=8, held=16, most=16)
    assert "until their jobs give back 8" in world.explain("ann2").message
    assert world.refusal("huge").never and not world.engine.hold("ann2")
    assert world.submit("no-gpus", pods(1, 0, cpu=1000), user="ann")
    world.finish("ann0")
    assert world.nodes("ann2")


def test_a_hold_ends_when_its_owners_user_reaches_the_limit_and_a_lower_limit_evicts_nobody():
    holds = Reservation(after=0)
    world = World([[8] * 3], users=Users(limits=(UserLimit(24),)), reservation=holds)
    world.submit("other", pods(1), user="bob")
    world.submit("large", pods(3), user="ann")
    assert world.engine.hold("large")
    world.submit("urgent", pods(1), user="ann", priority=1)
    assert not world.engine.hold("large")
    world.policy(users=Users(limits=(UserLimit(0),)), reservation=holds)
    world.step()
    assert running(world) == ["other", "urgent"]


def test_partial_admission_and_growth_stop_at_the_limit():
    world = World([[8] * 8], users=Users(limits=(UserLimit(24),)))
    assert len(world.submit("partial", replace(pods(4), min_count=1), user="ann")) == 3
    elastic = {"user": "bob", "elastic": FrozenMap({"main": Scaling(1)})}
    world.submit("elastic", pods(1), **elastic)
    world.engine.put_gang(
        world.gang("elastic", pods(4), **elastic), world.engine.admission("elastic")
    )
    world.step()
    assert len(world.nodes("elastic")) == 3
    assert world.explain("elastic").refusal.reason == "UserLimitReached"


def test_a_running_job_whose_user_becomes_known_is_charged_to_that_user():
    world = World([[8, 8]], users=Users(limits=(UserLimit(8),)))
    world.submit("first", pods(1))
    known = replace(world.engine.gang("first"), user="ann")
    world.engine.put_gang(known, world.engine.admission("first"))
    assert not world.submit("second", pods(1), user="ann")


@pytest.mark.parametrize("strategy", list(Strategy))
@pytest.mark.parametrize("seed", range(3))
def test_with_every_setting_on_limits_hold_and_every_job_runs_in_the_end(strategy, seed):
    rng, users = random.Random(seed), Users(HOUR, (UserLimit(16),))
    rules = Preemption(within_queue=Preempt.LOWER_OR_NEWER, reclaim=Preempt.ANY)
    policy = {"fair_sharing": True, "share_half_life": HOUR, "favor_short_jobs": True}
    world = World([[8, 8], [8, 8]], users=users, reservation=Reservation(after=0), **policy)
    for name in "qa":
        world.queue(name, 16, cohort="hall", preemption=rules, strategy=strategy)
    for index in range(20):
        shape = pods(rng.randint(1, 2), rng.choice([1, 4, 8]), required="rack")
        fields = {"queue": rng.choice("qa"), "user": rng.choice("xy"), "priority": rng.randrange(2)}
        world.submit(f"j{index}", shape, **fields)
        world.step(rng.uniform(0, HOUR))
    while world.engine.gangs():
        world.step(rng.uniform(0, HOUR))
        held = Counter()
        for gang in map(world.engine.gang, running(world)):
            held[gang.queue, gang.user] += gang.gpus
        assert 0 < max(held.values(), default=0) <= 16
        world.finish(rng.choice(running(world)))
