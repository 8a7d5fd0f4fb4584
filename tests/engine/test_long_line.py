"""Under a long line, searches are put off and shortened. No gang may be forgotten for that."""

import random

import pytest
import test_histories
from msgspec.structs import replace
from test_histories import History
from world import LOWER, World, pods

from closeknit.engine import Engine
from closeknit.engine.admission import deferred
from closeknit.engine.preemption.eligibility import PreemptionEligibility
from closeknit.model import Admit, Cohort, Flavor, Strategy
from closeknit.model.admission_checks import AdmissionCheck, CheckRule, ProvisioningConfig
from closeknit.model.bookings import Booking
from closeknit.model.fairness import UserLimit, Users


@pytest.fixture
def every_line_is_long(monkeypatch):
    monkeypatch.setattr(deferred, "_LONG_LINE", 0)
    monkeypatch.setattr(deferred, "_BUDGET", -1)


def test_the_invariants_hold_when_every_search_is_put_off(every_line_is_long, monkeypatch):
    decide = Engine.decide

    def in_small_pieces(engine, now):
        for _ in range(10_000):
            if (made := decide(engine, now, None, 1)) or not engine.is_searching:
                return made
        raise AssertionError("the searches never end")

    monkeypatch.setattr(Engine, "decide", in_small_pieces)
    test_histories.test_invariants_hold_and_the_cluster_settles(100)


def test_a_gang_that_fits_does_not_wait_for_the_searches_of_a_long_line(monkeypatch):
    monkeypatch.setattr(deferred, "_BUDGET", 5_000)
    world = World([[8] * 4] * 8, fair_sharing=True)
    for number in range(30):
        world.queue(f"q{number}", preemption=LOWER)
    world.queue("last")
    for node in world.engine.nodes():
        world.run(node.name, [node.name], queue="q0", priority=int(node.name.endswith("0")))
    # Each rack has a gang that these cannot evict, and they need a whole rack.
    for number in range(300):
        whole_rack = pods(4, required="rack", cpu=number + 1)
        world.add(f"large-{number}", whole_rack, queue=f"q{number % 30}", priority=1)
    world.add("small", pods(1), queue="last")
    assert world.step() == []

    work = world.engine._unsettled.ledger.work
    world.engine.remove_gang("r0-n1")
    began = work.spent
    (admit,) = world.engine.decide(0, None, 1)
    until_admitted = work.spent - began
    assert isinstance(admit, Admit) and admit.gang.name == "small"
    assert world.engine.stopped_early and world.engine.is_searching
    assert world.step() == [] and not world.engine.is_searching
    assert until_admitted < (work.spent - began) / 3


def test_deferred_searches_wait_until_they_are_asked_for(every_line_is_long):
    world = World([[8, 8]])
    world.queue("q", preemption=LOWER)
    world.run("low", ["r0-n0"], priority=-1)
    world.add("large", pods(2), priority=2)
    world.add("small", pods(1), priority=-1)
    engine, work = world.engine, world.engine._unsettled.ledger.work
    assert [each.gang.name for each in engine.decide(0, catch_up=False)] == ["small"]
    spent = work.spent
    assert engine.decide(0, catch_up=False) == [] and work.spent == spent
    assert engine.is_searching
    (admit,) = engine.decide(0)
    assert {each.gang.name for each in admit.victims} == {"low", "small"}


def test_a_strict_queue_keeps_its_order_while_searches_are_put_off(every_line_is_long):
    world = World([[8, 8], [8, 8]])
    world.queue("q", preemption=LOWER, strategy=Strategy.STRICT)
    world.run("low", ["r0-n0", "r0-n1", "r1-n0"], priority=-1)
    world.run("high", ["r1-n1"], priority=9)
    world.add("head", pods(4), priority=2)
    world.add("behind", pods(1), priority=1)
    world.step()
    assert world.evicted == []
    world.finish("high")
    assert (world.victims(), bool(world.nodes("head")), world.nodes("behind")) == (
        ["low"],
        True,
        None,
    )


def test_a_user_who_has_just_reached_the_limit_keeps_nobody_from_a_search(every_line_is_long):
    world = World([[8, 8]], users=Users(limits=(UserLimit(8),)))
    world.queue("q", preemption=LOWER, strategy=Strategy.STRICT)
    world.run("low", ["r0-n0"], priority=-1)
    world.add("first", pods(1), user="ann")
    world.add("beyond", pods(1), user="ann")
    world.add("behind", pods(1), user="bob")
    assert [each.gang.name for each in world.engine.decide(0)] == ["first", "behind"]


def in_part(world):
    world.queue("q", 8)
    return replace(pods(4), min_count=1)


def provisioned(world):
    world.put(ProvisioningConfig("ask", "atomic"), AdmissionCheck("vet", config="ask"))
    world.queue("q", 32, checks=(CheckRule("vet"),))
    return pods(4)


def on_quota_alone(world):
    world.put(Flavor("gpu", quota_only=True))
    world.queue("q", 32)
    return pods(4)


def partly_booked(world):
    world.queue("q", 8)
    world.put(Booking("b", "q", "gpu", 1, 0, 1000))
    return pods(2)


@pytest.mark.parametrize("set_up", [in_part, provisioned, on_quota_alone, partly_booked])
def test_a_gang_that_can_start_at_once_is_not_passed(set_up, every_line_is_long):
    world = World([[8, 8]])
    world.add("urgent", set_up(world), priority=1)
    world.add("small", pods(1))
    world.step()
    assert world.engine.admission("urgent") and not world.engine.admission("small")


def test_new_kinds_of_gang_that_keep_coming_do_not_put_off_older_ones(every_line_is_long):
    world = World([[8, 8]])
    world.queue("old", preemption=LOWER)
    world.run("low", ["r0-n0"], queue="old", priority=-1)
    world.run("high", ["r0-n1"], queue="old", priority=9)
    world.submit("waiting", pods(2), queue="old")
    world.engine.remove_gang("high")
    for number in range(20):
        world.queue(f"q{number}")
        world.add(f"new-{number}", pods(3), queue=f"q{number}")
        world.engine.decide(0, None, 1)
    assert world.nodes("waiting")


@pytest.mark.parametrize("seed", range(200, 215))
def test_leaving_out_the_queues_beyond_reach_changes_no_decision(seed, monkeypatch):
    def play():
        world, made = History(random.Random(seed)), []
        for _ in range(50):
            world.change()
            made += world.step(world.rng.choice([1, 60, 200]))
        return made

    shortened = play()
    monkeypatch.setattr(
        PreemptionEligibility, "candidates", lambda self, _: list(self.state.admitted.values())
    )
    assert shortened == play() and shortened


@pytest.mark.parametrize(("depth", "admitted"), [(32, True), (33, False), (1500, False)])
def test_cohorts_may_nest_32_deep(depth, admitted):
    world = World([[8]])
    world.put(*(Cohort(f"c{number}", f"c{number + 1}") for number in range(1, depth)))
    world.queue("q", cohort="c1")
    assert bool(world.submit("a", pods(1))) is admitted
    if not admitted:
        assert "spec.parentName nests over 32 deep: c1 -> c2" in world.refusal("a").message()
