"""Preemption, defragmentation, reservation and stopping, carried out on a real control plane."""

import time
from datetime import UTC, datetime, timedelta

from barrier import catch_up
from stagehand import PREEMPTS, condition, job, nodes_of, on_rack, racks_of, uids

from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU, RACK


def fill(stage, racks, **options):
    """One whole-node job for each rack listed, named after its place in the list."""
    names = [f"small-{number}" for number in range(len(racks))]
    for name, rack in zip(names, racks, strict=True):
        stage.submit(name, node_selector=on_rack(rack), **options)
    return {name: stage.sandbox.wait_running(name, 1) for name in names}


def test_past_usage_is_kept_in_the_status_and_still_orders_jobs_after_a_restart(stage, sandbox):
    settings = {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1s"}
    stage.build(
        objects.policy(admissionFairSharing=settings),
        objects.kueue("LocalQueue", "light", spec={"clusterQueue": "team"}),
        nodes=1,
        admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"},
    )

    def used(queue):
        sharing = sandbox.get("LocalQueue", queue).get("status", {}).get("fairSharing", {})
        consumed = sharing.get("admissionFairSharingStatus", {}).get("consumedResources", {})
        return float(consumed.get(GPU, 0))

    stage.run("first")
    early = sandbox.wait_until(lambda: used("team"))
    sandbox.wait_until(lambda: used("team") > early, "a later sample")
    stage.submit("older")
    stage.submit("newer", queue="light")
    stage.waits("older")
    stage.waits("newer")
    stage.serve.kill()
    sandbox.delete("Job", "first")
    stage.serve.restart()
    sandbox.wait_running("newer", 1)
    stage.waits("older")
    assert sandbox.wait_until(lambda: used("light")) and used("team") > early


def test_a_lender_reclaims_exactly_one_borrowed_job(stage, sandbox):
    hall = objects.kueue("Cohort", "hall", spec={})
    stage.build(
        hall,
        objects.queue("borrower", 8, cohortName="hall"),
        objects.policy(fairSharing={"enabled": True}),
        nodes=4,
        quota=8,
        cohortName="hall",
        preemption={"reclaimWithinCohort": "Any"},
    )
    running = fill(stage, [1] * 4, queue="borrower")

    def borrowed():
        status = sandbox.get("ClusterQueue", "borrower").get("status", {})
        return status.get("admittedWorkloads") == 4 and status

    status = sandbox.wait_until(borrowed)
    assert status["flavorsUsage"][0]["resources"] == [{"name": GPU, "total": "16", "borrowed": "8"}]
    assert status["fairSharing"] == {"weightedShare": 500}
    assert sandbox.get("Cohort", "hall")["status"]["fairSharing"] == {"weightedShare": 0}

    with sandbox.kubelet.hold_exit():
        stage.submit("owner")
        stage.gated("owner", 1)
        (victim,) = stage.evictions()
        assert sandbox.get("Job", victim)["spec"]["suspend"]
    assert nodes_of(sandbox.wait_running("owner", 1)) == nodes_of(running[victim])
    workload = stage.until(victim, "Preempted", reason="InCohortReclamation", saying="owner")
    assert condition(workload, "Evicted")["reason"] == "Preempted"
    assert condition(workload, "Requeued")["status"] == "True"
    sandbox.wait_until(lambda: "default/owner" in stage.events("Job", victim).get("Preempted", ""))

    # The victim has kept its age, so it goes before a job that came while it ran.
    stage.submit("younger", queue="borrower")
    stage.waits(victim, "WaitingForQuota")
    sandbox.kubelet.finish_job("owner")
    sandbox.wait_running(victim, 1)
    stage.waits("younger", "WaitingForQuota")
    assert stage.evictions() == [victim]


def test_nobody_is_evicted_where_no_eviction_frees_a_rack(stage, sandbox):
    stage.build(racks=2, preemption=PREEMPTS)
    fill(stage, [1, 2], priority_class="low")
    for rack in (1, 2):
        stage.run(f"firm-{rack}", priority_class="high", node_selector=on_rack(rack))
    stage.submit("big", 2, required=RACK, priority_class="high")
    stage.waits("big", saying="uota")
    assert stage.evictions() == []


def test_defragmentation_takes_the_cheapest_rack_and_only_when_it_is_on(stage, sandbox):
    stage.build(objects.queue("lab", 20), racks=3, nodes=3, quota=24)
    fill(stage, [1, 1, 2, 3, 3], queue="lab")
    stage.submit("big", 3, required=RACK, priority_class="high")
    assert "Quota is fine" in stage.waits("big", "TopologyPlacementFailed")
    published = stage.workload("big")["status"]["closeknit"]["explanation"]
    assert "default/small-2" in [blocker["name"] for blocker in published["blockers"]]
    assert any("efragmentation" in remedy["message"] for remedy in published["remedies"])
    assert "efragmentation" in sandbox.closeknit("why", "big")
    assert stage.evictions() == []

    sandbox.apply(objects.policy(defragmentation={"enabled": True, "maxEvictionsPerHour": 1}))
    assert racks_of(sandbox.wait_running("big", 3)) == {"r02"}
    stage.until("small-2", "Preempted", reason="Defragmentation", saying="default/big")

    # The hour's one eviction is spent, and a restart does not forget it.
    sandbox.delete("Job", "small-0")
    stage.serve.restart()
    stage.submit("second", 3, required=RACK, priority_class="high")
    stage.waits("second", "TopologyPlacementFailed")
    assert stage.evictions() == ["small-2"]


def test_a_fresh_checkpoint_makes_a_running_job_the_cheapest_victim(stage, sandbox):
    stage.build(nodes=2, preemption=PREEMPTS)
    stage.run("older")
    stage.run("newer")
    time.sleep(1.5)  # So that both have work to lose.
    saved = {"closeknit.dev/last-checkpoint": datetime.now(UTC).isoformat()}
    sandbox.patch("Job", "older", {"metadata": {"annotations": saved}})
    stage.run("urgent", priority_class="high")
    assert stage.evictions() == ["older"]


def test_a_whole_rack_job_starts_under_a_stream_of_small_ones(stage, sandbox):
    stage.build(objects.policy(reservation={"after": "0s"}), racks=2, nodes=3, quota=48)
    running = fill(stage, [1, 1, 1, 2, 2, 2])
    stage.submit("big", 3, required=RACK)
    for number in range(8):
        stage.submit(f"stream-{number}")

    def finish_one(rack):
        name = next(name for name, pods in running.items() if racks_of(pods) == {rack})
        sandbox.kubelet.finish_job(name)
        stage.until(name, "Finished")
        del running[name]

    def hold():
        return stage.workload("big").get("status", {}).get("closeknit", {}).get("hold")

    (held,) = {node[:3] for node in sandbox.wait_until(hold)["nodes"]}
    (other,) = {"r01", "r02"} - {held}
    for number in range(3):
        finish_one(held)
        if number == 0:
            before = hold()
            stage.serve.restart()
            catch_up(sandbox)
            assert hold() == before
        if number < 2:
            finish_one(other)
            assert racks_of(sandbox.wait_running(f"stream-{number}", 1)) == {other}
    assert racks_of(sandbox.wait_running("big", 3)) == {held}
    assert not hold()
    assert stage.evictions() == []


def test_waiting_for_a_victims_grace_period_does_not_use_up_the_deadline(stage, sandbox):
    stage.build(preemption=PREEMPTS)
    stage.run("victim", 2)
    with sandbox.kubelet.hold_exit(job="victim"):
        stage.submit("urgent", 2, priority_class="high")
        stage.gated("urgent", 2)
        sandbox.apply(objects.policy(timeouts={"release": "1s"}))
        catch_up(sandbox, timers=1)
        stage.gated("urgent", 2)
    sandbox.wait_running("urgent", 2)
    assert stage.evictions() == ["victim"]


def test_each_way_of_stopping_a_gang_evicts_it_and_lets_it_return(stage, sandbox):
    stage.build()
    pods = stage.run("train", 2)
    name = stage.workload("train")["metadata"]["name"]
    drain, go = {"stopPolicy": "HoldAndDrain"}, {"stopPolicy": "None"}
    for kind, target, stop, start, evicted, returned in (
        ("Workload", name, {"active": False}, {"active": True}, "Deactivated", "Reactivated"),
        ("ClusterQueue", "team", drain, go, "ClusterQueueStopped", "ClusterQueueRestarted"),
        ("LocalQueue", "team", drain, go, "LocalQueueStopped", "LocalQueueRestarted"),
    ):
        sandbox.patch(kind, target, {"spec": stop})
        stage.until("train", "Evicted", reason=evicted)
        stage.waits("train", "Suspended")
        sandbox.wait_until(lambda: not sandbox.pods("train"))
        sandbox.patch(kind, target, {"spec": start})
        stage.until("train", "Requeued", reason=returned)
        assert uids(sandbox.wait_running("train", 2)).isdisjoint(uids(pods))


def test_a_maintenance_window_moves_a_gang_once_and_whole(stage, sandbox):
    stage.build(racks=2)
    assert racks_of(stage.run("train", 2, required=RACK)) == {"r01"}
    start = datetime.now(UTC) + timedelta(seconds=1)
    times = {"start": start.isoformat(), "end": (start + timedelta(hours=1)).isoformat()}
    window = {"name": "firmware", "nodeLabels": on_rack(1), "evict": True, **times}
    sandbox.apply(objects.policy(maintenance=[window]))
    stage.until("train", "Admitted", saying="r02-n01")
    assert racks_of(sandbox.wait_running("train", 2)) == {"r02"}
    assert stage.evictions() == ["train"]


def test_the_max_exec_time_label_is_enforced(stage, sandbox):
    stage.build()
    sandbox.create(job("brief", 2, labels={"kueue.x-k8s.io/max-exec-time-seconds": "1"}))
    stage.run("next", 2)
    workload = stage.until("brief", "Evicted", reason="Deactivated", saying="max-exec-time")
    assert workload["spec"]["active"] is False
