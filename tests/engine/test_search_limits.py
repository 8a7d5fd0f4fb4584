"""The budget for the searches of a gang with several pod sets or with pod rules."""

import pickle
import random

import pytest
import test_rule_histories
from msgspec.structs import replace
from world import LOWER, World, pods

from closeknit.engine.admission import search_limits
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.work import SECOND
from closeknit.engine.placement.multi_set import gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption import victim_search
from closeknit.model import FrozenMap, Requirement, Reservation, Selector
from closeknit.model.pod_constraints import PodQuery, PodRules, Spread

OWN = PodQuery(Selector((Requirement("app", "In", ("x",)),)), ("ns",))
EVEN = PodRules(spread=(Spread("rack", OWN), Spread("block", OWN)))


@pytest.fixture
def every_search_hurries(monkeypatch):
    monkeypatch.setattr(victim_search, "FOR_NARROWING", 1_000 * SECOND)


def full_cluster(blocks=2, **policy):
    """Each node runs two jobs, and those on the last node of each rack have priority 0."""
    world = World([[[8] * 3] * 2] * blocks, **policy)
    world.queue("q", 48 * blocks, preemption=LOWER)
    for each in world.engine.nodes():
        for half in "ab":
            world.run(each.name + half, [each.name], 4, priority=int(each.name[-1] != "2"))
    return world


def add_spread_job(world, name="job", workers=3):
    asks = (replace(each, rules=EVEN) for each in (pods(1, name="head"), pods(workers)))
    world.add(name, *asks, priority=2, pod_labels=FrozenMap({"app": "x"}))


@pytest.mark.parametrize("fair_sharing", [False, True])
def test_a_hurried_search_takes_the_lowest_gangs_and_no_others(every_search_hurries, fair_sharing):
    world = full_cluster(fair_sharing=fair_sharing)
    world.add("job", pods(1, 4, name="head"), pods(2), priority=2)
    world.step()
    assert len(world.victims()) == 5
    assert {name[:-1] for name in world.victims()} == set(world.nodes("job"))
    assert all(victim.gang.priority == 0 for victim in world.evicted)


def test_hurried_searches_keep_every_pod_rule(every_search_hurries):
    test_rule_histories.test_every_admission_can_bind_and_no_wake_up_is_missed()


def test_a_hurried_search_still_gives_a_hold(every_search_hurries):
    world = full_cluster(reservation=Reservation(True, 0))
    world.submit("job", pods(1, 4, name="head"), pods(2))
    held = world.engine.hold("job").nodes
    assert len(held) == 3
    world.finish(*(name + half for name in held for half in "ab"))
    assert set(world.nodes("job")) == set(held)


def test_a_search_that_runs_out_says_so_and_harms_nobody(monkeypatch):
    monkeypatch.setattr(search_limits, "_BUDGET", 1_000)
    world = full_cluster(reservation=Reservation(True, 0))
    add_spread_job(world)
    assert world.submit("plain", pods(1), priority=1)
    assert len(world.victims()) == 2 and not world.nodes("job")
    world.engine = pickle.loads(pickle.dumps(world.engine))
    found = world.explain("job")
    assert "was cut short, so it may yet fit" in found.message
    assert found.cut_short and not found.refusal.never

    monkeypatch.undo()
    world.step(3600)
    assert world.nodes("job")


def test_a_review_that_runs_out_keeps_the_hold(monkeypatch):
    world = full_cluster(reservation=Reservation(True, 0))
    world.submit("job", pods(1, 4, name="head"), pods(2))
    hold = world.engine.hold("job")
    monkeypatch.setattr(search_limits, "_BUDGET", -1)
    world.finish(next(g.key for g in world.engine.gangs() if g.key[:-1] not in hold.nodes))
    assert world.engine.hold("job") == hold


def test_one_call_does_not_search_for_many_costly_gangs(monkeypatch):
    monkeypatch.setattr(search_limits, "_BUDGET", 1_000)
    world = full_cluster()
    for workers in range(3, 8):
        add_spread_job(world, f"job{workers}", workers)
    limits = world.engine._evaluator.limits
    world.engine.decide(0, work=1)
    assert limits.costly == 2 and world.engine.is_searching
    while world.engine.is_searching:
        world.engine.decide(0, work=1)
    assert all(map(limits.cut_short, world.engine.waiting()))


def test_the_quick_test_of_several_pod_sets_agrees_with_placing_them():
    rng, answers = random.Random(0), set()
    for _ in range(150):
        free = [[[rng.choice([0, 2, 4, 8]) for _ in range(2)] for _ in range(2)] for _ in range(2)]
        world, group = World(free), rng.choice([None, None, "g"])
        where = {"required": rng.choice(["block", "rack"])} if group or rng.random() < 0.5 else {}
        asks = [
            pods(rng.randint(1, 3), rng.choice([2, 4]), name=name, group=group, **where)
            for name in "abc"[: rng.randint(2, 3)]
        ]
        state = world.engine._state
        [flavors] = state.flavor_options(world.gang("job", *asks))
        nodes = NodeSet(state.fit_cache, View.CURRENT)
        answers.add(fits := gang_fits(nodes, flavors.requests))
        assert fits == (place_gang(nodes, flavors.requests) is not None)
    assert answers == {True, False}
