import random

import pytest
from msgspec.structs import replace
from world import GPU, LOWER, World, pods, rack, racks, resources

from closeknit.model import (
    HOSTNAME,
    BoundPod,
    Cause,
    ConditionRule,
    FrozenMap,
    HealthPolicy,
    NodeCondition,
    NodeFilter,
    Repair,
    Reservation,
    Spares,
    Stall,
    Swap,
    Verdict,
)

XID = (NodeCondition("SysLogsXIDError", "True", message="Xid 79"),)


def change(world, *names, **fields):
    world.put(*(replace(world.engine.node(name), **fields) for name in names))
    return world.step()


def fail(world, *names):
    return change(world, *names, conditions=XID)


def verdict(world, name):
    return world.engine.health(name, world.now).verdict


def test_two_failed_nodes_are_replaced_in_their_rack_and_the_rest_stay():
    world = World([[8] * 6, [8] * 9])
    before = world.submit("job", pods(4, required="rack"))
    [swap] = fail(world, before[1], before[2])
    assert [move.rank for move in swap.moves] == [1, 2] and "Xid 79" in swap.message
    assert world.nodes("job") == [before[0], "r0-n4", "r0-n5", before[3]]


def test_one_rack_is_repaired_whatever_happens_in_the_other():
    world = World([[8, 8, 0], [8, 8, 8]])
    world.submit("job", pods(4, preferred="rack", slices=[("rack", 2)]))
    swap, stall = fail(world, "r0-n0", "r1-n0")
    assert [(move.old, move.new) for move in swap.moves] == [("r1-n0", "r1-n2")]
    assert stall.nodes == ("r0-n0",)


def test_a_deleted_node_is_replaced_beside_the_rest_of_its_slice():
    world = World([[8] * 3] * 3)
    before = world.submit("job", pods(4, preferred="rack", slices=[("rack", 2)]))
    world.engine.remove(world.engine.node(before[2]))
    world.step()
    assert world.nodes("job")[2] == f"{rack(before[2])}-n2"


def test_a_deleted_node_with_a_slice_and_a_half_is_replaced_beside_the_other_half():
    world = World([[6, 2, 0], [0, 0, 0]])
    assert world.submit("job", pods(4, 2, slices=[("rack", 2)])) == [*["r0-n0"] * 3, "r0-n1"]
    for name in ("r0-n2", "r1-n0"):
        world.engine.remove(BoundPod(f"other/{name}", name, resources(8)))
    world.engine.remove(world.engine.node("r0-n0"))
    world.step()
    assert world.nodes("job") == [*["r0-n2"] * 3, "r0-n1"]


def test_a_gang_waits_for_a_node_and_is_then_requeued_on_its_former_nodes():
    world = World([[8] * 3, [8] * 3])
    world.run("neighbour", ["r0-n0"])
    before = world.submit("job", pods(2, required="rack"))
    [stall] = fail(world, before[0])
    assert isinstance(stall, Stall) and world.engine.next_wake() == stall.deadline
    world.step(stall.deadline)
    assert [victim.cause for victim in world.evicted] == [Cause.NODE_FAILURES]
    assert racks(world.nodes("job")) == {"r1": 2}
    former = world.nodes("job")
    world.engine.remove_gang("neighbour")
    world.engine.put_gang(world.engine.gang("job"))
    world.step()
    assert world.nodes("job") == former


def test_a_node_that_comes_free_goes_to_the_repair_before_a_waiting_job():
    world = World([[8] * 3])
    world.submit("job", pods(2, required="rack"))
    [spare] = world.submit("other", pods(1))
    fail(world, "r0-n0")
    world.submit("waiting", pods(1), priority=9)
    world.now += 600
    swap, over = world.finish("other")
    assert swap.moves[0].new == spare and over.nodes == ()


@pytest.mark.parametrize(("repair", "moved"), [(Repair.SLICES, 2), (Repair.NODES, 0)])
def test_a_slice_moves_only_where_that_costs_the_job_nothing(repair, moved):
    world = World([[8, 8]] * 3)
    before = world.submit("job", pods(4, preferred="rack", slices=[("rack", 2)]), repair=repair)
    fail(world, before[0])
    assert sum(a != b for a, b in zip(before, world.nodes("job"), strict=True)) == moved
    assert set(racks(world.nodes("job")).values()) == {2}


@pytest.mark.parametrize("level", ["rack", HOSTNAME])
def test_a_gang_that_was_all_on_the_failed_node_may_go_anywhere(level):
    world = World([[8], [8]])
    world.submit("job", pods(2, 4, required=level))
    [swap] = fail(world, "r0-n0")
    assert isinstance(swap, Swap) and world.nodes("job") == ["r1-n0"] * 2


def test_a_replacement_preempts_where_the_queue_allows():
    world = World([[8] * 18])
    world.queue("q", preemption=LOWER)
    before = world.submit("train", pods(16, required="rack"), priority=10)
    for name in ("a", "b"):
        world.submit(name, pods(1))
    [swap] = fail(world, before[3])
    assert len(swap.moves) == len(swap.victims) == 1


def test_a_gang_that_nothing_would_recreate_is_evicted():
    world = World([[8] * 3])
    world.submit("job", pods(2), repair=Repair.NONE)
    fail(world, "r0-n0")
    assert world.victims() == ["job"] and "r0-n0" not in world.nodes("job")


def test_a_rank_leaves_a_node_that_the_driver_blames():
    world = World([[8] * 3])
    world.submit("job", pods(2, required="rack"))
    gang = replace(
        world.engine.gang("job"), bad_nodes=FrozenMap({"r0-n1": "its pods keep failing"})
    )
    world.engine.put_gang(gang, world.engine.admission("job"))
    world.step()
    assert world.nodes("job") == ["r0-n0", "r0-n2"]


def test_a_blip_moves_nothing_but_a_long_silence_does():
    world = World([[8, 8]])
    world.submit("job", pods(1))
    assert change(world, "r0-n0", ready=False) == [] and world.step(120) == []
    assert change(world, "r0-n0", ready=True) == [] and world.step(3600) == []
    change(world, "r0-n0", ready=False)
    world.step(world.engine.next_wake() - world.now)
    assert world.nodes("job") == ["r0-n1"]


@pytest.mark.parametrize(("told", "moves_after"), [(0, 300), (None, 300), (3500, 200)])
def test_an_outage_is_not_dated_from_when_the_node_became_ready(told, moves_after):
    world = World([[8, 8]])
    world.submit("job", pods(1))
    slow = NodeCondition("CloseknitSlow", "True")
    change(world, "r0-n0", conditions=(NodeCondition("Ready", "True", 0), slow))
    world.step(3600)
    down = (NodeCondition("Ready", "Unknown", told), slow)
    assert change(world, "r0-n0", ready=False, conditions=down) == []
    assert world.step(moves_after - 1) == []
    world.step(1)
    assert world.nodes("job") == ["r0-n1"]


def test_a_recovered_node_is_used_last_until_it_has_been_quiet():
    world = World([[8, 8]])
    fail(world, "r0-n0")
    change(world, "r0-n0", conditions=())
    assert world.submit("a", pods(1)) == ["r0-n1"]
    assert verdict(world, "r0-n0") is Verdict.SUSPECT
    assert world.submit("b", pods(1)) == ["r0-n0"]
    world.step(900)
    assert verdict(world, "r0-n0") is Verdict.HEALTHY


def test_the_end_of_a_false_alarm_starts_no_quiet_period():
    world = World([[8]])
    for status in ("True", "False"):
        alarm = NodeCondition("GpuNvlinkWatch", status, world.now, at_worst=Verdict.HEALTHY)
        change(world, "r0-n0", conditions=(alarm,))
        assert verdict(world, "r0-n0") is Verdict.HEALTHY


def test_the_quiet_period_outlives_a_restart():
    world = World([[8]])
    world.now = 1000
    change(world, "r0-n0", conditions=(NodeCondition("GpuMemWatch", "False", since=980),))
    assert verdict(world, "r0-n0") is Verdict.SUSPECT


def test_a_faulty_node_is_never_used_and_the_evidence_is_shown():
    world = World([[8]], health=HealthPolicy((ConditionRule("Mine", "False"),)))
    change(world, "r0-n0", conditions=(NodeCondition("Mine", "False", message="no link"),))
    assert world.submit("job", pods(1)) is None
    assert "no link" in world.explain("job").message and not world.refusal("job").never


def test_slow_links_and_missing_gpus_make_a_node_suspect():
    world = World([[8] * 3])
    slow = {
        "ib.coreweave.cloud/speed.current": "2800G",
        "ib.coreweave.cloud/speed.expected": "3200G",
    }
    change(world, "r0-n0", labels=FrozenMap(world.engine.node("r0-n0").labels | slow))
    change(world, "r0-n1", installed_gpus=9)
    assert world.submit("job", pods(1)) == ["r0-n2"]


@pytest.mark.parametrize(("left", "node"), [(7, "r0-n1"), (0, "r0-n0")])
def test_a_lost_gpu_moves_its_rank_but_a_restarting_device_plugin_does_not(left, node):
    world = World([[8, 8]])
    world.submit("job", pods(1))
    change(world, "r0-n0", allocatable=FrozenMap({GPU: left, "pods": 9}), installed_gpus=8)
    assert world.nodes("job") == [node]


def test_a_bad_detector_cannot_empty_the_cluster():
    world = World([[8] * 12])
    names = [node.name for node in world.engine.nodes()]
    fail(world, *names)
    assert sum(verdict(world, name) is Verdict.FAULTY for name in names) == 3
    assert world.submit("job", pods(9))


def test_a_spare_is_refused_to_training_lent_to_inference_and_taken_back():
    world = World([[8] * 3], spares=Spares("rack", 1, lend_below=0))
    world.queue("serving")
    before = world.submit("train", pods(2, required="rack"))
    assert world.submit("more", pods(1)) is None
    assert "spare" in world.refusal("more").message()
    assert world.submit("infer", pods(1), queue="serving", priority=-1) == world.engine.spares()
    [swap] = fail(world, before[0])
    assert [(v.gang.name, v.cause) for v in swap.victims] == [("infer", Cause.SPARE)]


def test_failed_nodes_use_up_the_allowance_but_not_while_a_rank_is_on_them():
    world = World([[8] * 18], spares=Spares("rack", 2))
    fail(world, "r0-n0", "r0-n1")
    assert world.submit("job", pods(16, required="rack"))
    world = World([[8] * 3], spares=Spares("rack", 1))
    world.submit("job", pods(2))
    change(world, "r0-n0", ready=False)
    assert world.submit("waiting", pods(1)) is None


def test_random_failures_never_break_a_slice_or_move_a_healthy_rank():
    swaps = 0
    for seed in range(40):
        rng = random.Random(seed)
        world = World([[[8] * 5] * 3] * 2, health=HealthPolicy(max_condemned=99))
        for index in range(4):
            where = {rng.choice(["required", "preferred"]): "block"}
            job = pods(2 * rng.randint(1, 3), rng.choice([4, 8]), slices=[("rack", 2)], **where)
            world.submit(f"j{index}", job)
        for name in rng.sample([node.name for node in world.engine.nodes()], 12):
            if rng.random() < 0.3:
                world.engine.remove(world.engine.node(name))
            decisions = fail(world, name) if world.engine.node(name) else world.step()
            for swap in (d for d in decisions if isinstance(d, Swap)):
                swaps += 1
                nodes = swap.admission.placement[0].nodes
                assert all(verdict(world, m.old) is Verdict.FAULTY for m in swap.moves), seed
                assert all(verdict(world, m.new) is Verdict.HEALTHY for m in swap.moves), seed
                assert list(map(rack, nodes[::2])) == list(map(rack, nodes[1::2])), seed
                if swap.gang.pod_sets[0].topology.mode == "required":
                    assert len({node[:2] for node in nodes}) == 1, seed
    assert swaps > 100


def test_a_requeued_gangs_nodes_are_kept_from_the_backlog_while_it_stops():
    world = World([[8] * 3], reservation=Reservation(after=0), health=HealthPolicy(hot_swap=False))
    world.submit("big", pods(2))
    world.submit("neighbour", pods(1))
    world.submit("backlog", pods(1))
    fail(world, "r0-n0")
    assert world.victims() == ["big"] and world.nodes("backlog") is None
    world.finish("neighbour")
    assert world.nodes("big") == ["r0-n1", "r0-n2"]


def test_a_hold_that_loses_a_node_keeps_its_other_racks():
    world = World([[8] * 2] * 4, reservation=Reservation(after=0))
    for name in ("r0-n0", "r0-n1", "r1-n0", "r1-n1", "r2-n0", "r3-n0"):
        world.run(name, [name])
    world.submit("big", pods(4, preferred="rack", slices=[("rack", 2)]))
    world.finish("r0-n0", "r1-n0")
    assert world.engine.hold("big").domains == ("r2", "r3")
    fail(world, "r2-n1")
    assert world.engine.hold("big").domains == ("r0", "r3")


def with_a_head(**fields):
    """A gang whose head has no GPU, and shares its node with the first of two workers."""
    world = World([[8] * 3])
    head = replace(pods(1), name="head", requests=FrozenMap({"cpu": 1000}))
    head = replace(head, nodes=NodeFilter(FrozenMap({HOSTNAME: "r0-n0"})))
    world.submit("job", head, pods(2), **fields)
    assert world.nodes("job") == ["r0-n0", "r0-n0", "r0-n1"]
    return world


@pytest.mark.parametrize("condition", ["SysLogsXIDError", "GpuMemWatch", "CloseknitFaulty"])
def test_a_gpu_fault_moves_only_the_pods_that_use_a_device(condition):
    world = with_a_head(head="head")
    [swap] = change(world, "r0-n0", conditions=(NodeCondition(condition, "True"),))
    assert [move.pod_set for move in swap.moves] == ["main"]
    assert world.nodes("job") == ["r0-n0", "r0-n2", "r0-n1"]
    assert not world.step(world.now + 3600)


def test_a_fault_of_the_whole_machine_requeues_a_gang_whose_head_it_takes():
    world = with_a_head(head="head")
    change(world, "r0-n0", conditions=(*XID, NodeCondition("KernelDeadlock", "True")))
    assert [victim.cause for victim in world.evicted] == [Cause.NODE_FAILURES]


def test_a_finished_pod_sets_node_matters_only_once_it_is_to_run_again():
    world = World([[8] * 4])
    fetch = replace(pods(1), name="fetch")
    nodes = world.submit("job", fetch, pods(2), repair=Repair.NONE, idle=("fetch",))
    assert not fail(world, nodes[0])
    restarted = world.gang("job", fetch, pods(2), repair=Repair.NONE)
    world.engine.put_gang(restarted, world.engine.admission("job"))
    world.step()
    assert [victim.cause for victim in world.evicted] == [Cause.NODE_FAILURES]
