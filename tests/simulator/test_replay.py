"""The event loop and its figures, on traces small enough to work out by hand."""

import json
from collections import Counter

import pytest
from replaying import PREEMPTS, hall, row, times

from closeknit.engine import Engine
from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU, RACK, policy
from closeknit.simulator.baselines import SETUPS
from closeknit.simulator.events import event_lines
from closeknit.simulator.setup import Request, prepare

NVL72 = [{"preset": "gb200-nvl72"}]
INTERRUPTED = [row("low", 0, 7200, 2), row("high", 2400, 600, 2, priority=9)]


def test_local_queues_take_turns_by_what_they_have_used_in_the_replay(desk):
    stored = {"consumedResources": {GPU: "500"}, "lastUpdate": "2026-01-01T00:00:00Z"}
    status = {"fairSharing": {"admissionFairSharingStatus": stored}}
    cluster = [
        *hall(nodes=1, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
        objects.kueue("LocalQueue", "other", spec={"clusterQueue": "q"}, status=status),
        policy(admissionFairSharing={"usageHalfLifeTime": "24h"}),
    ]
    rows = [row("long", 0, 9000, queue="q"), row("next", 1, 600, queue="q")]
    rows += [row(f"short{n}", 2 + n, 3600, queue="other") for n in range(4)]
    _, events = desk.replay(cluster, rows)
    started = [name for name, _ in times(events, "start")]
    assert started == ["long", "short0", "short1", "short2", "next", "short3"]


def test_a_job_starts_when_the_one_before_it_finishes(desk):
    figures, events = desk.replay(hall(), [row("a", 0, 3600, 2), row("b", 0, 3600, 1)])
    happened = [(e["event"], e["job"], e["time"]) for e in events if e["event"] != "submit"]
    assert [each for each in happened if each[0] != "hold"] == [
        ("start", "a", 0),
        ("finish", "a", 3600),
        ("start", "b", 3600),
        ("finish", "b", 7200),
    ]
    assert (figures.goodput, figures.delay.mean_hours, figures.delay.max_hours) == (0.75, 0.5, 1)


@pytest.mark.parametrize("compare", [[], ["kueue"]])
def test_an_eviction_loses_the_work_since_a_checkpoint_and_costs_a_restart(desk, compare):
    figures, events = desk.replay(hall(**PREEMPTS), INTERRUPTED, compare=compare)
    assert times(events, "finish") == [("high", 3000), ("low", 3000 + 300 + 7200 - 1800)]
    assert (figures.evictions, figures.lost_gpu_hours) == (1, 8 * (600 + 300) / 3600)
    assert figures.delay.max_hours == pytest.approx(1500 / 3600, abs=1e-6)
    assert (figures.goodput, figures.occupancy) == (pytest.approx(7800 / 8700, abs=1e-6), 1)


def test_with_no_checkpoints_a_job_starts_over(desk):
    options = {"checkpoint_every": "0", "restart_cost": "1m"}
    _, events = desk.replay(hall(**PREEMPTS), INTERRUPTED, **options)
    assert times(events, "finish")[-1] == ("low", 3000 + 60 + 7200)


def test_an_eviction_during_a_restart_keeps_the_earlier_checkpoint(desk):
    again = row("again", 3100, 100, 2, priority=9)
    figures, events = desk.replay(hall(**PREEMPTS), [*INTERRUPTED, again])
    assert times(events, "finish")[-1] == ("low", 3200 + 300 + 5400)
    assert figures.lost_gpu_hours == pytest.approx(8 * (600 + 100 + 300) / 3600, abs=1e-4)


def test_an_evicted_job_keeps_its_place_in_line(desk):
    _, events = desk.replay(hall(**PREEMPTS), [*INTERRUPTED, row("younger", 10, 60, 2)])
    assert [job for job, _ in times(events, "start")] == ["low", "high", "low", "younger"]


def test_the_engine_hears_of_checkpoints_and_never_of_durations(desk, monkeypatch):
    told, put_gang = [], Engine.put_gang

    def listen(engine, gang, admission=None):
        told.append(gang)
        put_gang(engine, gang, admission)

    monkeypatch.setattr(Engine, "put_gang", listen)
    desk.replay(hall(**PREEMPTS), INTERRUPTED)
    assert (told[-1].name, told[-1].checkpoint_interval, told[-1].last_checkpoint) == (
        "low",
        1800,
        3300,
    )
    assert "7200" not in repr(told)


def test_the_engine_is_woken_when_it_asks_to_be(desk):
    cluster = [
        *hall(),
        *objects.queue("p", 8),
        policy(defragmentation={"enabled": True, "after": "7m"}),
    ]
    rows = [row("low", 0, 9000, 1, 1, queue="q"), row("big", 10, 60, 2, queue="p", priority=9)]
    assert times(desk.replay(cluster, rows)[1], "evict") == [("low", 430)]


def test_a_job_is_stopped_at_its_time_limit(desk):
    rows = [row("long", 0, 9000, 2, time_limit=2000), row("exact", 1, 500, 2, time_limit=500)]
    figures, events = desk.replay(hall(), rows)
    assert times(events, "finish") == [("long", 2000), ("exact", 2500)]
    assert (figures.timed_out, figures.finished) == (1, 1)
    assert figures.lost_gpu_hours == pytest.approx(8 * 200 / 3600, abs=1e-4)


def test_a_wide_placement_slows_only_the_communicating_share(desk):
    wide = [row("big", 0, 9000, 3, required=RACK), row("big2", 0, 9000, 3, required=RACK)]
    rows = [*wide, row("split", 0, 1000, 2, preferred=RACK, comm_fraction=0.1)]
    figures, events = desk.replay([*hall(2, 4), policy(linkRates=NVL72)], rows)
    assert times(events, "finish")[0] == ("split", pytest.approx(900 + 100 * 720 / 180))
    assert figures.bandwidth.of_best < 1
    assert times(desk.replay(hall(2, 4), rows)[1], "finish")[0] == ("split", 1000)
    assert "comm_fraction has no effect" in desk.experiment(hall(2, 4), rows).warnings[0]


@pytest.mark.parametrize("compare", [[], ["kueue-strict"]])
def test_jobs_that_never_fit_are_reported_and_block_nobody(desk, compare):
    rows = [
        row("wide", 0, 60, 3, required=RACK),
        row("greedy", 0, 60, 4),
        row("lost", 0, 60, queue="nowhere"),
        row("fine", 1, 60),
    ]
    cluster = hall(2, quota=12, queueingStrategy="StrictFIFO")
    figures, events = desk.replay(cluster, rows, compare=compare)
    assert [(each.job, each.reason) for each in figures.never_started] == [
        ("wide", "TopologyPlacementFailed"),
        ("greedy", "ExceedsMaxQuota"),
        ("lost", "Misconfigured"),
    ]
    assert times(events, "start") == [("fine", 1)]


def test_a_dumps_jobs_give_way_to_the_trace_and_its_other_pods_stay(desk):
    def pod(name, node, **meta):
        container = {"name": "main", "resources": {"limits": {GPU: 4}}}
        spec = {"nodeName": node, "containers": [container]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **meta}, "spec": spec}

    old = [objects.job("old", queue="q"), pod("old-0", "r01-n02", labels={"job-name": "old"})]
    cluster = [*hall(), pod("server", "r01-n01"), *old]
    figures, events = desk.replay(cluster, [row("a", 0, 60)])
    assert (figures.gpus, events[1]["nodes"]) == (4, ["r01-n02"])
    warnings = " ".join(desk.experiment(cluster, [row("a", 0, 60)]).warnings)
    assert "1 job, left out" in warnings and "keep 4 GPUs" in warnings


def test_idle_gpus_are_put_down_to_fragmentation_or_holds_but_not_to_quota(desk):
    rows = [row("a", 0, 1000, 1, 3), row("b", 0, 1000, 1, 3), row("c", 0, 0, 1, 2)]
    never, at_once = policy(reservation={"enabled": False}), policy(reservation={"after": "0s"})

    def idle(cluster):
        figures, _ = desk.replay(cluster, rows)
        return figures.idle_fragmented, figures.idle_held

    assert idle([*hall(), never]) == (0.25, 0)
    assert idle([*hall(), at_once]) == (0.125, 0.125)
    assert idle([*hall(quota=6), never]) == (0, 0)


def test_a_long_trace_is_measured_without_its_filling_and_draining(desk):
    day = 86400
    rows = [
        row("early", 5, 3 * day - 5, 2),
        row("mid", 3 * day, 9 * day, 2),
        row("z", 21 * day - 9, 0),
    ]
    figures, _ = desk.replay(hall(), rows)
    assert (figures.window.start, figures.window.end, figures.goodput) == (3 * day, 21 * day, 0.5)
    assert desk.replay(hall(), rows, window="3d:12d")[0].goodput == 1


def test_kueues_model_evicts_the_newest_and_only_those_it_needs(desk):
    rows = [row("old", 0, 9000), row("new", 1, 9000), row("high", 5, 60, priority=9)]
    assert times(desk.replay(hall(), rows, compare=["kueue-preempt"])[1], "evict") == [("new", 5)]
    assert times(desk.replay(hall(), rows, compare=["kueue"])[1], "evict") == []


def test_kueues_model_reclaims_lent_quota(desk):
    cohort = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    cluster = [*hall(quota=4, **cohort), *objects.queue("p", 4, **cohort)]
    rows = [
        row(name, at, 900, queue=q) for name, at, q in (("a", 0, "q"), ("b", 1, "q"), ("c", 2, "p"))
    ]
    figures, events = desk.replay(cluster, rows, compare=["kueue"])
    assert times(events, "evict") == [("b", 2)]
    assert figures.evictions_by_reason == {"InCohortReclamation": 1}


def test_strict_order_blocks_and_blind_placement_crosses_racks(desk):
    rows = [row("a", 0, 100, 3, required=RACK), row("b", 0, 100, 3, required=RACK)]
    rows += [row("pair", 1, 10, 2, required=RACK), row("one", 2, 10)]

    def starts(name):
        found = dict(times(desk.replay(hall(2, 4), rows, compare=[name])[1], "start"))
        return found["pair"], found["one"]

    assert [*map(starts, ("kueue", "kueue-strict", "blind"))] == [(100, 2), (100, 100), (1, 11)]


@pytest.mark.parametrize("name", ["defragmenting", "faults", *SETUPS])
def test_no_node_is_ever_overfull_and_every_job_does_its_work(desk, name):
    spec = {"defragmentation": {"enabled": True}, "reservation": {"after": "0s"}}
    request = Request(
        "generate:jobs=250,load=1.2,seed=4,comm_fraction=0.1",
        [desk.save("policy.json", [policy(**spec)])],
        preset="nvl72:2",
        compare=[name] if name in SETUPS else [],
        faults="mtbf=3d,repair=2h" if name == "faults" else None,
    )
    experiment = prepare(request)
    run = experiment.run(experiment.variants[-1])
    each_pod = {job.gang.key: job.gang.pod_sets[0].requests[GPU] for job in experiment.jobs}
    used, where, now = Counter(), {}, 0
    for event in map(json.loads, event_lines(run.replay.log)):
        job, before, now = event["job"], now, event["time"]
        if event["event"] in ("evict", "finish", "swap"):
            used.subtract(where.pop(job) * each_pod[job])
        if event["event"] in ("start", "swap"):
            where[job] = event["nodes"]
            used.update(where[job] * each_pod[job])
        assert before <= now and max(used.values(), default=0) <= 4
    done = Counter()
    for interval in run.replay.intervals:
        done[interval.job.gang.key] += interval.kept
    assert done == pytest.approx({job.gang.key: job.duration for job in experiment.jobs})
    assert bool(run.figures.evictions) == (name not in SETUPS or "preempt" in name)


@pytest.mark.parametrize(("wait", "start"), [("30m", 3601), ("0s", 2400)])
def test_the_policy_says_how_long_to_wait_for_a_checkpoint(desk, wait, start):
    rules = policy(reservation={"after": "0s"}, checkpoints={"maxWait": wait})
    _, events = desk.replay([*hall(**PREEMPTS), rules], INTERRUPTED)
    assert dict(times(events, "start"))["high"] == start
