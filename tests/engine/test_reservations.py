import pytest
from world import LOWER, World, pods, racks

from closeknit.model import (
    Cause,
    Checkpoints,
    DropHold,
    FrozenMap,
    Hold,
    MaintenanceWindow,
    Reservation,
)

HOUR = 3600
AT_ONCE = Reservation(after=0)


def blocked(**limit):
    """Two racks of three with one and two jobs, and a whole-rack gang waiting."""
    world = World([[8] * 3] * 2, reservation=AT_ONCE)
    for name in ("r0-n0", "r1-n0", "r1-n1"):
        world.run(name, [name], **limit)
    world.submit("big", pods(3, required="rack"))
    world.now += 1
    return world


@pytest.mark.parametrize("quota", [32, 999])
def test_a_big_job_starts_an_hour_into_an_endless_stream_of_small_ones(quota):
    world = World([[8] * 4], reservation=Reservation(after=600))
    world.queue("q", quota)
    ends = {}
    for minute in range(0, 200, 5):
        world.now = minute * 60
        for name in [name for name, end in ends.items() if end <= minute]:
            world.engine.remove_gang(name)
        if minute % 15 == 0:
            world.add(f"small{minute}", pods(1))
        if minute == 50:
            world.add("big", pods(4))
        started = [d.gang.name for d in world.step() if hasattr(d, "admission")]
        ends |= dict.fromkeys(started, minute + 60)
    assert ends["big"] - 60 <= 50 + 10 + 60


def test_only_the_held_rack_drains():
    world = blocked()
    assert world.engine.hold("big").domains == ("r0",)
    assert world.submit("a", pods(1)) == ["r1-n2"]
    assert world.submit("b", pods(1)) is None
    assert "held for ns/big" in world.refusal("b").message()
    world.finish("r0-n0")
    assert racks(world.nodes("big")) == {"r0": 3}


def test_a_job_that_ends_in_time_fills_the_gap():
    world = blocked(time_limit=HOUR)
    world.submit("a", pods(1))
    assert world.engine.hold("big").expected_start == HOUR
    assert world.submit("long", pods(1), time_limit=2 * HOUR) is None
    assert racks(world.submit("short", pods(1), time_limit=HOUR / 2)) == {"r0": 1}


def test_a_job_that_opts_in_is_evicted_only_when_the_gang_can_start():
    world = blocked()
    world.submit("a", pods(1))
    assert racks(world.submit("guest", pods(1), evictable=True)) == {"r0": 1}
    assert world.victims() == []
    world.finish("r0-n0")
    assert world.nodes("big")
    assert [(v.gang.name, v.cause) for v in world.evicted] == [("guest", Cause.BACKFILL)]


def test_a_hold_moves_when_another_domain_comes_nearer():
    world = World([[8] * 4] * 2, reservation=AT_ONCE)
    for name in ("r0-n0", "r0-n1", "r1-n0", "r1-n1", "r1-n2"):
        world.run(name, [name])
    world.submit("big", pods(4, required="rack"))
    assert world.finish("r1-n0") == []
    [hold] = world.finish("r1-n1")
    assert hold.domains == ("r1",)


def test_the_domain_whose_limits_end_first_is_held():
    world = World([[8] * 2] * 2, reservation=AT_ONCE)
    world.run("one", ["r0-n0"], time_limit=9 * HOUR)
    world.run("two", ["r1-n0"], time_limit=HOUR)
    world.run("three", ["r1-n1"], time_limit=2 * HOUR)
    world.submit("big", pods(2, required="rack"))
    assert world.engine.hold("big") == Hold("big", ("r1-n0", "r1-n1"), ("r1",), 2 * HOUR)


@pytest.mark.parametrize("free", [[[8, 8]], [[8, 8, 0]]])
def test_nothing_is_held_for_a_gang_that_draining_cannot_help(free):
    world = World(free, reservation=AT_ONCE)
    world.submit("big", pods(3, required="rack"))
    assert world.engine.hold("big") is None
    assert world.submit("small", pods(1))


def test_two_queues_that_want_one_rack_take_it_in_turn():
    world = World([[8] * 3], reservation=AT_ONCE)
    world.queue("other")
    world.run("small", ["r0-n0", "r0-n1"])
    world.submit("first", pods(2))
    world.submit("urgent", pods(3), queue="other", priority=1)
    assert world.engine.hold("first") is None
    world.finish("small")
    world.finish("urgent")
    assert world.nodes("first")


def test_quota_is_held_without_idling_nodes():
    world = World([[8] * 6], reservation=AT_ONCE)
    world.queue("q", 16)
    world.queue("other")
    world.submit("small", pods(1))
    world.submit("big", pods(2))
    assert world.submit("overtaker", pods(1)) is None
    assert "held for ns/big" in world.refusal("overtaker").message()
    assert world.submit("unrelated", pods(3), queue="other")
    world.finish("small")
    assert world.nodes("big")


def test_a_hold_is_dropped_with_the_policy_and_restored_after_a_restart():
    world = blocked()
    world.policy()
    assert world.step() == [DropHold("big")]
    world = World([[8] * 2] * 2, reservation=AT_ONCE)
    world.run("a", ["r0-n0"])
    world.run("b", ["r1-n0"])
    for name in ("r0", "r1"):
        world.engine.remove_gang("big")
        world.add("big", pods(2, required="rack"))
        world.engine.restore_hold(Hold("big", (f"{name}-n0", f"{name}-n1"), (name,)))
        assert world.step() == [] and world.engine.hold("big").domains == (name,)


@pytest.mark.parametrize(("evict", "victims"), [(False, ["guest"]), (True, ["guest", "old"])])
def test_a_maintenance_window_admits_only_what_ends_in_time(evict, victims):
    world = World([[8] * 4])
    world.submit("old", pods(1))
    window = MaintenanceWindow("firmware", FrozenMap(rack="r0"), HOUR, 2 * HOUR, evict=evict)
    world.policy(maintenance=(window,))
    assert world.submit("long", pods(1)) is None
    assert "firmware" in world.refusal("long").message()
    assert world.submit("short", pods(1), time_limit=600)
    assert world.submit("guest", pods(1), evictable=True)
    assert any("ns/old" in warning for warning in world.engine.warnings())
    world.finish("short")
    world.step(HOUR)
    assert world.victims() == victims and world.engine.next_wake() == 2 * HOUR
    world.step(HOUR)
    assert not world.engine.waiting()


@pytest.mark.parametrize(("max_wait", "wait", "lost"), [(1800, 301, 8), (60, 0, 1500 * 8)])
def test_an_eviction_is_put_off_until_just_after_a_checkpoint(max_wait, wait, lost):
    world = World([[8]], reservation=AT_ONCE, checkpoints=Checkpoints(1800, max_wait=max_wait))
    world.queue("q", preemption=LOWER)
    world.submit("low", pods(1))
    world.now = 1500
    if not world.submit("high", pods(1), priority=1):
        assert world.explain("high").expected_start == world.engine.next_wake()
        world.step(world.engine.next_wake() - world.now)
    assert world.engine.admission("high").quota.at == 1500 + wait
    assert [victim.lost_gpu_seconds for victim in world.evicted] == [lost]


def test_gangs_that_the_owner_can_evict_may_use_its_held_nodes():
    world = World([[8] * 2], reservation=AT_ONCE)
    world.queue("q", preemption=LOWER)
    world.submit("peer", pods(1), priority=5)
    world.submit("big", pods(2), priority=5)
    assert world.submit("equal", pods(1), priority=5) is None
    assert world.submit("low", pods(1))
    world.finish("peer")
    assert world.nodes("big") and world.victims() == ["low"]


def test_on_a_busy_cluster_the_rack_with_the_fewest_gangs_is_held():
    world = World([[8] * 8] * 8, reservation=AT_ONCE)
    for node in world.engine.nodes():
        for index in range(1 if node.name.startswith("r5") else 2):
            world.run(f"{node.name}-{index}", [node.name], 4)
    world.submit("big", pods(8, required="rack"))
    assert world.engine.hold("big").domains == ("r5",)


def test_on_a_busy_cluster_a_sliced_gang_holds_the_emptiest_racks():
    world = World([[8] * 5] * 14, reservation=AT_ONCE)
    for node in world.engine.nodes():
        for index in range(1 if node.name.startswith(("r5-", "r9-")) else 2):
            world.run(f"{node.name}-{index}", [node.name], 4)
    world.submit("big", pods(8, preferred="rack", slices=[("rack", 4)]))
    hold = world.engine.hold("big")
    assert racks(hold.nodes) == {"r5": 4, "r9": 4}


@pytest.mark.parametrize(
    ("most", "limit", "held"), [(24, None, True), (23, None, False), (23, HOUR, True)]
)
def test_a_gang_over_the_open_ended_size_is_held_for_only_behind_time_limits(most, limit, held):
    world = World([[8] * 3] * 2, reservation=Reservation(after=0, max_open_ended_gpus=most))
    world.run("endless", ["r0-n0"])
    for name in ("r1-n0", "r1-n1"):
        world.run(name, [name], time_limit=limit)
    world.submit("big", pods(3, required="rack"))
    hold = world.engine.hold("big")
    assert bool(hold) == held
    assert not limit or hold.nodes == ("r1-n0", "r1-n1", "r1-n2")
