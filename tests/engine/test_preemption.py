import random
from fractions import Fraction
from itertools import combinations

import pytest
from world import LOWER, World, layout, node, pods, racks, resources

from closeknit.engine.preemption.cost import DISTURBANCE
from closeknit.model import (
    BoundPod,
    Cause,
    Checkpoints,
    Cohort,
    Defragmentation,
    DisruptionBudget,
    FrozenMap,
    Preempt,
    Preemption,
    PreemptionConfig,
    Requirement,
    Selector,
)

RECLAIM = Preemption(reclaim=Preempt.ANY)
DEFRAGMENT = Defragmentation(enabled=True)


def preempting(free, **policy):
    world = World(free, **policy)
    world.queue("q", preemption=LOWER)
    return world


def test_nothing_is_evicted_where_no_node_can_be_cleared():
    world = preempting([[8] * 4])
    for index in range(32):
        world.run(f"j{index}", [f"r0-n{index // 8}"], 1, priority=10 if index % 8 < 6 else 0)
    assert world.submit("big", pods(1), priority=10) is None
    assert world.victims() == []


def test_a_victim_across_two_domains_frees_one_of_them_whole():
    world = preempting([[8, 8], [8, 8]])
    world.run("low", ["r0-n1", "r1-n0"])
    assert len(racks(world.submit("high", pods(2, required="rack"), priority=1))) == 1
    assert world.victims() == ["low"]
    assert "ns/high" in world.evicted[0].message


def test_a_pod_slot_is_worth_an_eviction():
    world = preempting([[8]])
    world.put(node("r0-n0", pods=2, labels={"rack": "r0"}))
    world.run("gpu", ["r0-n0"])
    world.run("cpu", ["r0-n0"], 0, cpu=100)
    assert world.submit("high", pods(2, 4), priority=1)
    assert world.victims() == ["cpu", "gpu"]


def test_priority_outweighs_lost_work_and_lost_work_decides_among_equals():
    world = preempting([[8], [8], [8]])
    world.now = 100_000
    world.run("fresh", ["r0-n0"], priority=2)
    world.run("old", ["r1-n0"], at=0)
    world.run("saved", ["r2-n0"], at=0, checkpoint_interval=600)
    for name in ("a", "b"):
        world.submit(name, pods(1), priority=5)
    assert [(v.gang.name, v.lost_gpu_seconds) for v in world.evicted] == [
        ("saved", 400 * 8),
        ("old", 100_000 * 8),
    ]


def test_freed_room_stays_with_the_preemptor_while_victims_leave():
    world = preempting([[8, 8]])
    world.run("low", ["r0-n0"])
    pod = BoundPod("ns/low-0", "r0-n0", resources(8), "low")
    world.put(pod)
    world.submit("high", pods(2), priority=1)
    assert world.engine.release_blockers("high").leaving == ("ns/low-0",)
    assert world.submit("small", pods(1, 1)) is None
    world.engine.remove(pod)
    assert world.step() == [] and world.engine.release_blockers("high").clear


def test_nobody_is_evicted_for_room_that_is_already_coming_free():
    world = preempting([[8], [8]])
    world.run("low", ["r0-n0"])
    world.run("done", ["r1-n0"])
    world.put(BoundPod("ns/done-0", "r1-n0", resources(8), "done"))
    world.add("done", pods(1), not_before=10**6)
    assert world.submit("high", pods(1), priority=1) is None
    assert world.victims() == []


def test_an_older_gang_of_equal_priority_preempts_only_where_the_queue_says_so():
    for rule, victims in ((Preempt.LOWER_PRIORITY, []), (Preempt.LOWER_OR_NEWER, ["new"])):
        world = World([[8]])
        world.queue("q", preemption=Preemption(within_queue=rule))
        world.run("new", ["r0-n0"], queued_at=5)
        world.submit("old", pods(1), queued_at=1)
        assert world.victims() == victims


def test_a_lender_reclaims_exactly_what_was_borrowed():
    world = World([[8] * 4])
    world.queue("lender", 16, cohort="c", preemption=RECLAIM)
    world.queue("borrower", 16, cohort="c")
    for index in range(3):
        world.submit(f"b{index}", pods(1), queue="borrower", priority=9)
    assert world.submit("owed", pods(2), queue="lender")
    assert [victim.cause for victim in world.evicted] == [Cause.RECLAIM]
    assert world.submit("more", pods(1), queue="lender") is None
    assert len(world.evicted) == 1


def test_reclaim_takes_no_more_than_was_borrowed_even_for_shape():
    world = World([[8, 8], [8, 8], [8, 0]])
    world.queue("lender", 16, cohort="c", preemption=RECLAIM)
    world.queue("borrower", 32, cohort="c")
    for name in ("r0-n0", "r0-n1", "r1-n0", "r1-n1", "r2-n0"):
        world.run(name, [name], queue="borrower")
    assert world.submit("owed", pods(2, required="rack"), queue="lender") is None
    assert world.victims() == []


@pytest.mark.parametrize(("threshold", "victims"), [(None, ["low"]), (1, ["low"]), (0, [])])
def test_preempting_while_borrowing_stops_at_the_threshold(threshold, victims):
    world = World([[8, 8]])
    rules = Preemption(Preempt.NEVER, Preempt.LOWER_PRIORITY, Preempt.LOWER_PRIORITY, threshold)
    world.queue("lender", 8, cohort="c")
    world.queue("a", 0, cohort="c", preemption=rules)
    world.queue("b", 0, cohort="c")
    world.submit("low", pods(1), queue="b", priority=1)
    world.submit("high", pods(1), queue="a", priority=5)
    assert world.victims() == victims


def test_a_cohort_reclaims_for_a_queue_that_borrows_only_from_its_siblings():
    world = World([[8, 8]])
    world.put(Cohort("left", "root"))
    world.queue("sibling", 8, cohort="left")
    world.queue("a", 0, cohort="left", preemption=RECLAIM)
    world.queue("outsider", 0, cohort="root")
    world.submit("out", pods(1), queue="outsider")
    assert world.submit("in", pods(1), queue="a")


def test_fair_sharing_preempts_the_highest_share_until_shares_are_level():
    world = World([[8] * 9], fair_sharing=True)
    world.queue("lender", 72, cohort="c")
    for name, jobs in (("a", 6), ("b", 3), ("c", 6)):
        world.queue(name, 0, cohort="c", preemption=RECLAIM)
        for index in range(jobs):
            world.submit(f"{name}{index}", pods(1), queue=name)
    assert [world.engine.queue_status(name).admitted for name in "abc"] == [3, 3, 3]
    assert {(v.gang.queue, v.cause) for v in world.evicted} == {("a", Cause.FAIR_SHARING)}


def test_a_borrower_with_the_higher_share_evicts_nobody():
    world = World([[8]], fair_sharing=True)
    for name, gpus in (("a", 3), ("b", 3), ("c", 0)):
        world.queue(name, gpus, cohort="c", preemption=RECLAIM)
    world.submit("a0", pods(1, 5), queue="a")
    world.submit("c0", pods(1, 1), queue="c")
    assert world.submit("a1", pods(1, 1), queue="a") is None
    assert world.victims() == []


@pytest.mark.parametrize("weight", [0, 10_000_000])
def test_queues_of_extreme_weight_settle(weight):
    world = World([[8]], fair_sharing=True)
    world.queue("lender", 8, cohort="c")
    for name in "ab":
        world.queue(name, 0, cohort="c", preemption=RECLAIM, weight=Fraction(weight))
        for index in range(8):
            world.submit(f"{name}{index}", pods(1, 1), queue=name)
    assert [world.engine.queue_status(name).admitted for name in "ab"] == [4, 4]
    assert world.step(3600) == []


def fragmented(defragmentation=DEFRAGMENT, **middle):
    """Another queue's jobs, within quota: two, one and two in three racks."""
    world = World([[8] * 4] * 3, defragmentation=defragmentation)
    world.queue("lab")
    for name in ("r0-n0", "r0-n1", "r1-n0", "r2-n0", "r2-n1"):
        world.run(name, [name], queue="lab", **(middle if name == "r1-n0" else {}))
    world.add("big", pods(4, required="rack"), priority=10)
    return world


def test_defragmentation_takes_the_rack_with_the_fewest_jobs_and_the_victim_moves():
    world = fragmented()
    world.step()
    assert racks(world.nodes("big")) == {"r1": 4}
    assert [(v.gang.name, v.cause) for v in world.evicted] == [("r1-n0", Cause.DEFRAGMENTATION)]
    assert world.nodes("r1-n0")


def test_a_preemption_config_asks_for_defragmentation():
    world = fragmented(Defragmentation())
    assert world.step() == []
    world.queue("q", preemption_config="shape")
    world.put(PreemptionConfig("shape", defragments=True))
    world.step()
    assert world.victims() == ["r1-n0"]


@pytest.mark.parametrize(
    "middle", [{"do_not_evict": True}, {"priority": 10}, {"pod_labels": FrozenMap(app="db")}]
)
def test_a_protected_job_sends_defragmentation_elsewhere(middle):
    world = fragmented(**middle)
    world.put(DisruptionBudget("ns", "db", Selector((Requirement("app", "In", ("db",)),)), 0))
    world.step()
    assert world.nodes("big") and len(world.evicted) == 2 and "r1-n0" not in world.victims()


@pytest.mark.parametrize("fields", [{"after": 900}, {"min_runtime": 900}])
def test_defragmentation_waits_its_time(fields):
    world = fragmented(Defragmentation(enabled=True, **fields))
    assert world.step() == [] and world.engine.next_wake() == 900
    world.step(900)
    assert world.victims() == ["r1-n0"]


def test_the_hourly_budget_counts_earlier_evictions():
    world = fragmented(Defragmentation(enabled=True, max_evictions_per_hour=1))
    world.engine.record_eviction(-600, 0)
    assert world.step() == [] and world.engine.next_wake() == 3000
    assert "budget" in world.explain("big").message
    world.step(3000)
    assert world.victims() == ["r1-n0"]


def test_defragmentation_is_not_a_way_past_quota():
    world = fragmented()
    world.queue("q", 32, cohort="c")
    world.run("mine", ["r0-n2"])
    assert world.step() == []


def test_defragmentation_prefers_a_victim_that_can_start_again():
    world = World([[8, 8], [8, 8], [4, 2, 2]], defragmentation=DEFRAGMENT)
    world.queue("lab")
    world.run("cheaper-but-stuck", ["r0-n0"], 5, queue="lab")
    world.run("movable", ["r1-n0", "r1-n1"] * 2, 2, queue="lab")
    assert world.submit("big", pods(2, required="rack"), priority=1)
    assert world.victims() == ["movable"] and world.nodes("movable")


def test_victim_sets_are_the_cheapest_that_brute_force_finds():
    evictions = 0
    for seed in range(200):
        rng = random.Random(seed)
        tree = [[8] * rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        world = World(tree, checkpoints=Checkpoints(restart_cost=0))
        quota = rng.choice([24, 40, 999])
        world.queue("q", quota, preemption=LOWER)
        world.now = 10_000
        free = {name: 8 for name, _, _ in layout(tree, ["rack"])}
        jobs = {}
        for index in range(8):
            gpus = rng.choice([2, 4, 8])
            roomy = [name for name in free if free[name] >= gpus]
            nodes = rng.sample(roomy, min(len(roomy), rng.randint(1, 2)))
            used = sum(len(job[0]) * job[1] for job in jobs.values())
            if nodes and used + gpus * len(nodes) <= quota:
                job = jobs[f"j{index}"] = nodes, gpus, rng.choice([0, 0, 1, 5]), rng.randrange(9000)
                world.run(f"j{index}", nodes, gpus, priority=job[2], at=world.now - job[3])
                free.update({name: free[name] - gpus for name in nodes})
        size, gpus, required = rng.choice([1, 1, 2]), rng.choice([4, 8]), rng.random() < 0.7
        count = size * rng.randint(1, 3)

        def works(gone, jobs=jobs, free=free, ask=(size, gpus, required, count, quota)):
            size, gpus, required, count, quota = ask
            room = {}
            for name, spare in free.items():
                spare += sum(jobs[job][1] for job in gone if name in jobs[job][0])
                room[name[:2]] = room.get(name[:2], 0) + spare // gpus
            slices = [pods // size * size for pods in room.values()]
            used = sum(len(job[0]) * job[1] for name, job in jobs.items() if name not in gone)
            return (max if required else sum)(slices) >= count and used + count * gpus <= quota

        def price(gone, jobs=jobs):
            def at(priority):
                alike = [jobs[name] for name in gone if jobs[name][2] == priority]
                return sum(len(nodes) * gpus * age + DISTURBANCE for nodes, gpus, _, age in alike)

            return at(1), at(0)

        lower = [name for name, job in jobs.items() if job[2] < 5]
        subsets = (gone for n in range(len(lower) + 1) for gone in combinations(lower, n))
        best = min(map(price, filter(works, subsets)), default=None)
        where = {"required" if required else "preferred": "rack"}
        world.add("new", pods(count, gpus, slices=[("rack", size)], **where), priority=5)
        admits = world.engine.decide(world.now)
        victims = [victim.gang.name for admit in admits for victim in admit.victims]
        assert (price(victims) if admits else None) == best, seed
        evictions += bool(victims)
    assert evictions > 50


def test_a_search_over_hundreds_of_victims_spares_all_that_it_can():
    world = World([[[4] * 18] * 4] * 4, 4)
    world.queue("q", preemption=LOWER)
    names = [node.name for node in world.engine.nodes()]
    for index in range(0, len(names), 2):
        world.run(f"j{index}", names[index : index + 2], 4)
    world.add("hero", pods(192, 4, preferred="block", slices=[("rack", 16)]), priority=1)
    [admit] = world.engine.decide(0)
    assert len(admit.victims) == 96
    assert set(racks(world.nodes("hero")).values()) == {16}


def test_a_gang_whose_pods_have_all_succeeded_can_be_a_victim():
    world = World([[8], [8]], defragmentation=DEFRAGMENT)
    world.queue("other")
    for name in ("r0-n0", "r1-n0"):
        world.run(name, [name], queue="other")
        done = world.gang(name, pods(0), queue="other")
        world.engine.put_gang(done, world.engine.admission(name))
    assert world.submit("urgent", pods(1), priority=10)
    assert len(world.victims()) == 1
