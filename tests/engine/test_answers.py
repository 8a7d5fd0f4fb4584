"""Answers must come true: a remedy is applied, or the time passes, and the job starts."""

import pickle
import random
import re
from collections import Counter
from math import inf

import pytest
from msgspec.structs import replace
from test_histories import History
from world import LOWER, World, pods

from closeknit.engine.nodes.work import SECOND
from closeknit.model import (
    Defragmentation,
    FrozenMap,
    MaintenanceWindow,
    Mode,
    Preempt,
    Requirement,
    Selector,
    Strategy,
)
from closeknit.model.pod_constraints import PodQuery, PodRules, Spread
from closeknit.model.run_times import Distribution, RunTimes
from closeknit.model.starts import without_start

HOUR = 3600


def follow(world, key, remedy):
    """Do what a remedy's words say. Returns False where they do not name everything."""
    engine, text = world.engine, remedy.message
    gang = engine.gang(key)
    [main] = gang.pod_sets
    queue = next(each for each in engine.cluster_queues() if each.name == gang.queue)
    number = int(found.group()) if (found := re.search(r"\d+", text)) else None
    if remedy.kind in ("jobs", "nodes") and " more" in text:
        return False
    match remedy.kind:
        case "jobs":
            for name in re.findall(r"ns/(\w+)", text):
                engine.remove_gang(name)
        case "nodes":
            for name in re.findall(r"b\d-r\d-n\d", text):
                world.put(replace(engine.node(name), cordoned=False))
        case "pods":
            engine.put_gang(replace(gang, pod_sets=(replace(main, count=number),)))
        case "preferred":
            loose = replace(main, topology=replace(main.topology, mode=Mode.PREFERRED))
            engine.put_gang(replace(gang, pod_sets=(loose,)))
        case "priority":
            engine.put_gang(replace(gang, priority=number + 1))
        case "strategy":
            world.put(replace(queue, strategy=Strategy.BEST_EFFORT))
        case "defragmentation":
            world.put(replace(engine.policy, defragmentation=Defragmentation(True, 0)))
        case "preemption":
            within = "withinClusterQueue" in text
            edit = {"within_queue": Preempt.LOWER_PRIORITY} if within else {"reclaim": Preempt.ANY}
            world.put(replace(queue, preemption=replace(queue.preemption, **edit)))
        case "quota":
            [group] = queue.resource_groups
            gpus = replace(group.quotas[0], nominal=group.quotas[0].nominal + number)
            group = replace(group, quotas=(gpus, *group.quotas[1:]))
            world.put(replace(queue, resource_groups=(group,)))
        case _:
            raise AssertionError(text)
    world.step()
    return True


def let_time_pass(world, until):
    """Every job runs to its time limit. Returns when each waiting job first starts."""
    engine, starts = world.engine, {}
    waiting = [gang.key for gang in engine.waiting()]
    while True:
        limited = (gang for gang in engine.gangs() if gang.time_limit)
        runs = {gang: engine.admission(gang.key) for gang in limited}
        ends = {gang.key: run.quota.at + gang.time_limit for gang, run in runs.items() if run}
        then = max(world.now, min([*ends.values(), engine.next_wake() or inf]))
        if then > until:
            return starts
        world.now = then
        world.finish(*(key for key, end in ends.items() if end <= then))
        starts = {key: then for key in waiting if engine.admission(key)} | starts


def busy(seed, steps=30):
    world = History(random.Random(seed))
    for _ in range(steps):
        world.change()
        world.step(world.rng.choice([1, 20]))
    return world


def test_every_remedy_starts_the_job_with_the_rest_of_the_line_in_place():
    followed = Counter()
    for seed in range(25):
        world = busy(seed)
        keys = [gang.key for gang in world.engine.waiting()]
        saved = pickle.dumps(world)
        for key, found in world.engine.explain_all(keys, world.now, 100 * SECOND).items():
            for remedy in found.remedies:
                if follow(changed := pickle.loads(saved), key, remedy):
                    assert changed.nodes(key), (seed, key, remedy)
                    followed[remedy.kind] += 1
    assert len(followed) >= 7 and followed["jobs"] > 30, followed


def test_every_job_starts_when_time_limits_say_that_it_will():
    told = 0
    for seed in range(25):
        world = busy(seed)
        keys = [gang.key for gang in world.engine.waiting()]
        starts = world.engine.forecast(keys, world.now, 100 * SECOND)
        expected = {key: start.by for key, start in starts.items() if start.by is not None}
        assert let_time_pass(world, 24 * HOUR) == expected, seed
        told += len(expected)
    assert told > 20


def line(*names, **fields):
    world = World([[8, 8], [8, 8]], **fields)
    world.run("long", ["r0-n0", "r0-n1"], time_limit=5 * HOUR)
    world.run("short", ["r1-n0", "r1-n1"], time_limit=HOUR)
    for name in names:
        world.submit(name, pods(2, required="rack"), time_limit=3 * HOUR)
    return world


def test_the_third_in_line_is_told_its_own_start_and_no_remedy_that_others_would_take():
    world = line("first", "second", "third")
    found = [world.explain(name) for name in ("first", "second", "third")]
    assert [each.expected_start for each in found] == [HOUR, 4 * HOUR, 5 * HOUR]
    assert found[2].message.endswith("it should start by 1970-01-01 05:00:00 UTC.")
    assert [[r.message for r in each.remedies if r.kind == "jobs"] for each in found] == [
        ["Once ns/short had ended it would start."],
        ["Once ns/long and ns/short had ended it would start."],
        [],
    ]


@pytest.mark.parametrize("shape", [{"required": "rack"}, {"slices": [("rack", 2)]}, {}])
@pytest.mark.parametrize("quota", [32, 64])
def test_the_blocker_that_ends_soonest_comes_first(shape, quota):
    world = line()
    world.queue("q", quota)
    world.submit("job", pods(2, **shape))
    found = world.explain("job")
    assert [each.name for each in found.blockers if each.kind == "job"] == ["ns/short", "ns/long"]
    assert "r0" not in found.message


def test_a_start_that_a_timer_decides_needs_no_time_limit():
    window = MaintenanceWindow("firmware", FrozenMap(), HOUR, 2 * HOUR)
    world = World([[8]], maintenance=(window,))
    world.submit("job", pods(1))
    assert world.explain("job").message.endswith(" It should start by 1970-01-01 02:00:00 UTC.")
    assert let_time_pass(world, 3 * HOUR) == {"job": 2 * HOUR}


def with_history(run_times):
    world = World([[8]])
    for seconds in run_times:
        world.submit("past", pods(1))
        world.engine.record_run("past", world.now + seconds)
        world.finish("past")
    for name in ("runs", "first", "second"):
        world.submit(name, pods(1))
    return world


def test_the_run_times_of_finished_jobs_give_a_range_that_mostly_holds():
    rng = random.Random(0)
    draws = [rng.lognormvariate(8, 1) for _ in range(1300)]
    world = with_history(draws[:300])
    found = world.explain("second")
    guess = found.start.estimate
    assert found.expected_start is None and "estimated to start between" in found.message
    [timeless] = world.engine.explain_all(["second"], world.now, SECOND).values()
    assert without_start(found.message) == timeless.message
    waits = [a + b for a, b in zip(draws[300::2], draws[301::2], strict=True)]
    assert 0.8 < sum(guess.earliest <= wait <= guess.latest for wait in waits) / 500 < 1
    assert 0.35 < sum(wait < guess.likely for wait in waits) / 500 < 0.65


def test_a_few_finished_jobs_give_no_range():
    assert with_history([600] * 4).explain("first").start.estimate is None


def test_a_job_older_than_all_finished_ones_is_not_expected_to_end_at_once():
    world = with_history([600] * 50)
    assert 500 < world.explain("first").start.estimate.likely < 700
    world.step(10 * HOUR)
    assert world.explain("first").start.estimate.likely == 20 * HOUR


def test_run_times_stay_bounded_and_follow_a_change():
    times = RunTimes()
    for seconds in [60] * 10_000 + [6000] * 10_000:
        times = times.plus(8, seconds)
    recent = Distribution(times.sizes.values())
    assert times.jobs == 20_000 and recent.weight <= 4096
    assert 5000 < recent.quantile(0.1, 0) < 7000


def test_a_spent_budget_is_said_and_claims_nothing():
    world = line("first", "second")
    [start] = world.engine.forecast(["second"], world.now, 1).values()
    assert (start.by, start.cut_short) == (None, True)
    [found] = world.engine.explain_all(["second"], world.now, 0).values()
    assert found.cut_short and not found.refusal.never and found.position == 2
    assert world.step() == [] and world.explain("second").expected_start == 4 * HOUR


def spread_over_racks_and_blocks(racks_in_each_block, count):
    """A full cluster, and a job that may preempt but must be even over both levels."""
    world = World([[[8] * 4] * racks for racks in racks_in_each_block])
    world.queue("q", 32 * sum(racks_in_each_block), preemption=LOWER)
    for each in world.engine.nodes():
        world.run(each.name, [each.name])
    own = PodQuery(Selector((Requirement("app", "In", ("x",)),)), ("ns",))
    rules = PodRules(spread=tuple(Spread(key, own) for key in ("rack", "block")))
    asks = replace(pods(count), rules=rules)
    world.submit("job", asks, priority=1, pod_labels=FrozenMap({"app": "x"}))
    return world


def test_a_job_that_its_spread_rules_out_does_not_wait_for_quota():
    refusal = spread_over_racks_and_blocks([1, 3], 12).refusal("job")
    assert (refusal.reason, refusal.never) == ("TopologyPlacementFailed", True)
    assert "topologySpreadConstraint" in refusal.message()
    assert "Quota and room are fine" not in refusal.message()


def test_a_search_that_is_cut_short_never_claims_that_the_job_cannot_fit(monkeypatch):
    monkeypatch.setattr("closeknit.engine.placement.constrained._FLOORS_TRIED", 0)
    refusal = spread_over_racks_and_blocks([2, 2], 8).refusal("job")
    assert "cut short" in refusal.message() and not refusal.never
    monkeypatch.setattr("closeknit.engine.explain.explainer._DIAGNOSIS", 1)
    refusal = spread_over_racks_and_blocks([1, 3], 12).refusal("job")
    assert "may yet fit" in refusal.message() and not refusal.never
