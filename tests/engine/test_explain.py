import pytest
from msgspec.structs import replace
from world import World, pods

from closeknit.model import Defragmentation, NodeCondition, Preempt, Preemption, Spares, Taint


def owed():
    """Queue `a` is owed a rack, and `b`, within its own quota, has a node in each."""
    world = World([[8, 8], [8, 8]])
    world.queue("a", 16, cohort="c", preemption=Preemption(reclaim=Preempt.ANY))
    world.queue("b", 16, cohort="c")
    world.run("left", ["r0-n0"], queue="b", time_limit=3600)
    world.run("right", ["r1-n0"], queue="b")
    world.submit("big", pods(2, required="rack"), queue="a", priority=1)
    return world


def remedies(explanation):
    return {remedy.kind: remedy.message for remedy in explanation.remedies}


def test_a_wait_for_shape_names_the_numbers_the_job_and_the_policy():
    explanation = owed().explain("big")
    refusal = explanation.refusal
    assert (refusal.reason, refusal.need, refusal.best) == ("TopologyPlacementFailed", 2, 1)
    assert explanation.message.startswith("Quota is fine.") and not refusal.never
    assert [(b.name, b.domain) for b in explanation.blockers] == [
        ("ns/left", "r0"),
        ("ns/right", "r1"),
    ]
    assert explanation.blockers[0].protected_by == (
        "it is within the quota of ClusterQueue b and defragmentation is off"
    )
    assert (explanation.position, explanation.expected_start) == (1, 3600)


def test_the_remedies_work_and_explaining_changes_nothing():
    world = owed()
    version = world.engine.version
    offered = remedies(world.explain("big"))
    assert set(offered) == {"preferred", "defragmentation", "pods", "jobs"}
    assert world.engine.version == version and world.step() == []
    world.policy(defragmentation=Defragmentation(enabled=True))
    world.step()
    assert f"evicting ns/{world.victims()[0]}" in offered["defragmentation"]


def test_smaller_slices_and_a_cordoned_node_are_offered():
    world = World([[8] * 4, [8, 8, 0, 0]])
    world.put(replace(world.engine.node("r0-n3"), cordoned=True))
    world.submit("job", pods(4, required="rack"))
    explanation = world.explain("job")
    assert "Node r0-n3 is cordoned." in explanation.message
    assert "slices of 2" in remedies(explanation)["slices"]
    assert "r0-n3" in remedies(explanation)["nodes"]


def test_a_wait_for_quota_names_its_users_and_the_missing_amount():
    world = World([[8] * 5])
    world.queue("q", 16)
    world.submit("user", pods(1))
    for name in ("first", "second"):
        world.submit(name, pods(2), priority=1)
    explanation = world.explain("second")
    assert explanation.position == 2
    assert [(b.kind, b.name) for b in explanation.blockers] == [("quota", "q"), ("job", "ns/user")]
    first = remedies(world.explain("first"))
    assert "8 more nvidia.com/gpu" in first["quota"] and "evicting ns/user" in first["preemption"]
    # The first would take either, so the second needs enough for both.
    assert "24 more nvidia.com/gpu" in remedies(explanation)["quota"]
    assert "preemption" not in remedies(explanation)
    assert world.step() == []


def test_never_is_told_from_not_now():
    world = World([[8, 0], [8]])
    world.submit("later", pods(2, required="rack"))
    world.submit("never", pods(3, required="rack"))
    assert "pod other/r0-n1" in world.explain("later").message
    assert [world.refusal(name).never for name in ("later", "never")] == [False, True]


def test_settings_that_are_switched_off_are_warned_of():
    world = World([[8]], defragmentation=Defragmentation(after=60))
    world.queue("heavy", weight=3)
    weight, defragmentation = world.engine.warnings()
    assert "weight of heavy" in weight and "without enabled: true" in defragmentation
    world.policy(defragmentation=Defragmentation(enabled=True, after=60), fair_sharing=True)
    assert not world.engine.warnings()


def change(world, name, **fields):
    world.put(replace(world.engine.node(name), **fields))


@pytest.mark.parametrize(
    "outage",
    [
        {"cordoned": True, "taints": (Taint("node.kubernetes.io/unschedulable"),)},
        {"ready": False, "taints": (Taint("node.kubernetes.io/unreachable", "", "NoExecute"),)},
        {"conditions": (NodeCondition("GpuMemWatch", "True"),)},
    ],
)
def test_a_node_that_is_out_of_service_means_not_now_and_is_the_remedy(outage):
    world = World([[8] * 3, [8] * 3])
    for name in ("r0-n0", "r0-n1", "r1-n2"):
        change(world, name, **outage)
    world.submit("job", pods(3, required="rack"))
    explanation = world.explain("job")
    assert not explanation.refusal.never
    assert remedies(explanation)["nodes"] == "With r1-n2 back in service it would start now."
    assert world.step() == []


def test_a_sliced_job_is_told_how_many_slices_fit_and_where_the_next_is_nearest():
    world = World([[8] * 4 + [0] * 4, [8] * 4, [8] * 3 + [0], [8] * 3])
    world.submit("job", pods(12, slices=[("rack", 4)]))
    message = world.explain("job").message
    assert "has room for 2 of its 3 slices. The rack nearest to taking another is r2," in message
    assert "with room for 3 of the 4 pods" in message
    assert "In the way in r2: pod other/r2-n3." in message


def test_the_nearest_rack_is_inside_the_best_block_and_may_have_a_cordoned_node():
    world = World([[[8, 8, 8], [8, 8, 8]], [[8, 8, 0], [8, 8, 0]]])
    change(world, "b0-r1-n0", cordoned=True)
    world.submit("job", pods(6, required="block", slices=[("rack", 3)]))
    message = world.explain("job").message
    assert "The best is b0, with room for 1 of its 2 slices." in message
    assert "another is b0/r1" in message and "Node b0-r1-n0 is cordoned." in message


def test_a_job_that_needs_the_spares_never_fits():
    world = World([[8] * 3, [8, 0, 0]], spares=Spares("rack", 1))
    world.submit("whole", pods(3, required="rack"))
    world.submit("later", pods(4))
    assert [world.refusal(name).never for name in ("whole", "later")] == [True, False]
    explanation = world.explain("whole")
    assert "keeps 1 node spare" in explanation.message and "spares" in remedies(explanation)
    assert world.step() == []


def test_a_blocks_spare_need_not_be_in_the_rack_that_the_job_needs():
    world = World([[[8, 0], [8]]], spares=Spares("block", 1))
    world.submit("job", pods(2, required="rack"))
    assert not world.refusal("job").never


def test_a_toleration_is_offered_for_the_pools_taint_but_not_for_one_nodes():
    world = World([[8] * 3])
    change(world, "r0-n0", taints=(Taint("broken"),))
    world.submit("three", pods(3))
    assert "toleration" not in remedies(world.explain("three"))
    for name in ("r0-n0", "r0-n1", "r0-n2"):
        change(world, name, taints=(Taint("nvidia.com/gpu", "present"),))
    assert "a toleration for nvidia.com/gpu" in world.explain("three").message
