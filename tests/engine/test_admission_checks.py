"""Admission in two phases: quota first, and nodes only once every check has passed."""

import random

import pytest
from msgspec.structs import replace
from world import LOWER, World, node, pods, racks

from closeknit.model import Admit, Flavor, FrozenMap, Reservation, StopPolicy, Strategy
from closeknit.model.admission_checks import (
    AdmissionCheck,
    CheckRule,
    CheckState,
    ProvisioningConfig,
)
from closeknit.model.gangs import Scaling

VET = (CheckRule("vet"),)
FREE = [[8, 8], [8, 8]]


def checked(gpus=32, provisions=False, free=FREE, policy=(), **queue):
    world = World(free, **dict(policy))
    world.put(ProvisioningConfig("ask", "atomic"))
    world.put(AdmissionCheck("vet", config="ask" if provisions else None))
    world.queue("q", gpus, **{"checks": VET, **queue})
    return world


def approve(world, name):
    engine = world.engine
    passed = replace(engine.gang(name), checks=(CheckState("vet", passed=True),))
    engine.put_gang(passed, engine.admission(name))
    return world.step()


def test_quota_is_reserved_first_and_nodes_are_found_after_the_pass():
    world = checked(gpus=24)
    assert world.submit("a", pods(2, required="rack")) == []
    assert world.refusal("a").reason == "UnsatisfiedAdmissionChecks"
    assert world.submit("b", pods(2)) is None
    status = world.engine.queue_status("q")
    assert (status.pending, status.reserved, status.admitted) == (1, 1, 0)
    assert (status.usage[0].total, status.usage[0].admitted.total) == (16, 0)
    world.now = 500
    approve(world, "a")
    assert list(racks(world.nodes("a")).values()) == [2]
    assert world.engine.admission("a").quota.at == 500


def test_before_the_pass_it_evicts_for_quota_and_only_after_it_for_room():
    world = checked(preemption=LOWER)
    for index, name in enumerate(("r0-n0", "r1-n0")):
        world.run(f"low{index}", [name])
    world.submit("wide", pods(2, required="rack"), priority=1)
    assert (world.nodes("wide"), world.victims()) == ([], [])
    approve(world, "wide")
    assert (len(world.nodes("wide")), len(world.victims())) == (2, 1)

    world = checked(gpus=16, preemption=LOWER)
    world.run("low", ["r0-n0"])
    world.submit("wide", pods(2), priority=1)
    assert (world.nodes("wide"), world.victims()) == ([], ["low"])


def test_a_gang_that_could_never_be_placed_reserves_nothing_and_evicts_nobody():
    world = checked(gpus=24, preemption=LOWER)
    world.run("low", ["r0-n0"])
    assert world.submit("huge", pods(3, required="rack"), priority=1) is None
    assert (world.refusal("huge").never, world.victims()) == (True, [])


def test_a_provisioned_gang_waits_for_its_own_nodes_and_takes_nobodys():
    world = checked(64, True, policy={"reservation": Reservation(after=0)}, preemption=LOWER)
    world.run("low", ["r0-n0", "r0-n1", "r1-n0"])
    world.submit("wide", pods(2, required="rack"), priority=1)
    approve(world, "wide")
    assert (world.nodes("wide"), world.victims(), world.engine.hold("wide")) == ([], [], None)
    assert "autoscaler's nodes" in world.explain("wide").message


def test_a_gang_that_has_passed_is_held_for_and_is_not_stuck_behind_a_strict_head():
    policy = {"reservation": Reservation(after=0)}
    world = checked(free=[[8, 8]], gpus=24, policy=policy, strategy=Strategy.STRICT)
    world.run("old", ["r0-n0"])
    world.submit("wide", pods(2))
    world.submit("head", pods(2), priority=1)
    assert world.engine.hold("wide") is None
    world.finish("head")
    approve(world, "wide")
    assert len(world.engine.hold("wide").nodes) == 2
    world.submit("head", pods(2), priority=1)
    world.finish("old")
    assert (len(world.nodes("wide")), world.nodes("head")) == (2, None)


def test_a_check_applies_only_on_its_flavors_and_to_the_resources_that_it_manages():
    world = checked(checks=(CheckRule("vet", ("other",)),))
    assert world.submit("a", pods(1))
    world = checked(provisions=True)
    world.put(ProvisioningConfig("ask", "atomic", managed_resources=("nvidia.com/gpu",)))
    assert (len(world.submit("cpu", pods(1, 0, cpu=1))), world.submit("gpu", pods(1))) == (1, [])


def test_a_stopped_queue_cancels_reservations_and_leaves_what_runs():
    world = checked()
    world.run("runs", ["r0-n0"])
    world.submit("waits", pods(1))
    world.queue("q", 32, checks=VET, stop=StopPolicy.HOLD)
    world.step()
    assert world.victims() == ["waits"]


@pytest.mark.parametrize("seed", range(4))
def test_no_history_gives_a_gang_nodes_before_its_pass_or_leaves_one_waiting(seed):
    rng = random.Random(seed)
    policy = {"reservation": Reservation(after=0)}
    strategy = rng.choice([Strategy.STRICT, Strategy.BEST_EFFORT])
    world = checked(24, policy=policy, preemption=LOWER, strategy=strategy, cohort="all")
    world.put(Flavor("burst", quota_only=True))
    world.queue("plain", {"gpu": 16, "burst": 16}, preemption=LOWER, cohort="all")
    engine = world.engine

    def check(decisions):
        for each in decisions:
            if isinstance(each, Admit) and each.gang.queue == "q":
                assert bool(each.admission.nodes) == bool(each.gang.checks)
        for gang in engine.reserved():
            hold = engine.hold(gang.key)
            assert gang.checks or hold is None
            assert world.explain(gang.key).message

    for number in range(40):
        shape = pods(rng.randint(1, 2), **rng.choice([{}, {"required": "rack"}]))
        world.add(f"g{number}", shape, queue=rng.choice(["q", "plain"]), priority=rng.randint(0, 2))
        check(world.step(1))
        if engine.reserved() and rng.random() < 0.6:
            check(approve(world, rng.choice(engine.reserved()).key))
        if rng.random() < 0.5:
            check(world.finish(rng.choice(engine.gangs()).key))
    for _ in range(45):
        for gang in engine.reserved():
            if engine.admission(gang.key):
                check(approve(world, gang.key))
        ended = (each.key for each in engine.gangs() if each not in engine.reserved())
        check(world.finish(*(key for key in list(ended) if engine.admission(key))))
    assert engine.gangs() == []


@pytest.mark.parametrize(("provisions", "starts_with"), [(False, 2), (True, 0)])
def test_a_partial_gang_waits_for_all_the_nodes_that_it_has_ordered(provisions, starts_with):
    world = checked(gpus=24, provisions=provisions, free=[[8, 8]])
    world.submit("a", replace(pods(5), min_count=1))
    approve(world, "a")
    assert len(world.nodes("a")) == starts_with
    if provisions:
        assert world.explain("a").message
        world.put(*(node(name, labels={"rack": "r0"}) for name in ("new1", "new2")))
        world.step()
        assert len(world.nodes("a")) == 3


def test_growth_does_not_bypass_a_check():
    world = checked()
    world.submit("a", pods(1), elastic=FrozenMap({"main": Scaling(1)}))
    approve(world, "a")
    engine = world.engine
    engine.put_gang(replace(engine.gang("a"), pod_sets=(pods(2),)), engine.admission("a"))
    world.step()
    assert len(world.nodes("a")) == 1
    assert "AdmissionCheck vet" in world.explain("a").message
