"""Today's code carries on from what the first release left, and restarts no running pod."""

from contextlib import ExitStack

import pytest
import released
from agreement import assert_plan_agrees
from barrier import catch_up
from kueue_double import NOTES, pod, strict_workloads
from released.record import notes
from stagehand import GATE, PREEMPTS, assigned_nodes, by_index, condition, nodes_of, uids
from test_hot_swap import swapped, unhealthy

import closeknit
from closeknit.install.bundle import installation
from closeknit.sandbox import objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.objects import RACK


def running(sandbox, labels=""):
    return list(filter(is_running, sandbox.list("Pod", labels=labels)))


def admissions(workloads):
    return {each["metadata"]["uid"]: each["status"].get("admission") for each in workloads}


def test_its_snapshot_is_planned():
    path = released.FOLDER / "snapshot.json"
    entries = {each.name: each for each in closeknit.plan(path).workloads}
    nodes = {name: [pod.node for pod in each.pods] for name, each in entries.items() if each.pods}
    assert nodes == {
        "running": ["r01-n01", "r01-n02"],
        "small": ["r02-n01"],
        "stalled": ["r03-n01", "r03-n02"],
        "swapped": ["r04-n03", "r04-n02"],
        "gated": ["r05-n01"],
        "successor": ["r06-n01"],
        "preemptor": ["r07-n01"],
        "unresumed": ["r08-n01"],
        "releasing": ["r09-n01"],
        "group": ["r10-n01", "r10-n02"],
    }
    waiting = {"waiting", "held", "victim", "stopping", "backing-off", "deactivated"}
    assert {name for name, each in entries.items() if each.state == "pending"} == waiting
    assert entries["stalled"].unhealthy_nodes == ("r03-n01",)
    assert entries["held"].hold.nodes == ("r02-n01", "r02-n02")
    assert closeknit.why("waiting", path).reason == "WaitingForQuota"


@pytest.fixture(params=["cluster.jsonl", "packed.jsonl"])
def file(request, session_sandbox):
    with ExitStack() as stack:
        if request.param == "packed.jsonl":
            stack.enter_context(strict_workloads(session_sandbox))
        yield request.param


def test_its_gangs_carry_on_from_every_phase(file, stage, sandbox):
    idle = ("waiting", "held", "backing-off", "deactivated", "finished")
    with sandbox.kubelet.hold_exit(job="stopping"):
        saved = released.restore(sandbox, file)
        stage.know_nodes(each for each in saved if each["kind"] == "Node")
        stage.forget_history()
        workloads, pods = sandbox.list("Workload"), running(sandbox)
        assert len(workloads) == 17
        assert all(bool(condition(each, NOTES)) == (file == "packed.jsonl") for each in workloads)
        before = {name: stage.workload(name) for name in (*idle, "victim", "preemptor")}
        hold, swaps = notes(stage, "held").hold, notes(stage, "swapped").swaps
        victims, stalled = sandbox.pods("victim"), sandbox.pods("stalled")
        stage.start()

        # Each step that was cut short is finished, and nothing else changes.
        for name, node in (("preemptor", "r07"), ("unresumed", "r08"), ("releasing", "r09")):
            assert nodes_of(sandbox.wait_running(name, 1)) == [f"{node}-n01"]
        stage.until("victim", "Preempted", saying="default/preemptor")
        catch_up(sandbox)
        assert uids(pods) - uids(running(sandbox)) == uids(victims)
        was, now = admissions(workloads), admissions(sandbox.list("Workload"))
        assert now.keys() == was.keys()
        changed = {uid for uid in now if now[uid] != was[uid]}
        assert changed == uids([before["victim"], before["preemptor"]])
        assert not any(running(sandbox, f"job-name={name}") for name in idle)
        assert (notes(stage, "held").hold, notes(stage, "swapped").swaps) == (hold, swaps)
        backoff = before["backing-off"]["status"]["requeueState"]
        assert stage.workload("backing-off")["status"]["requeueState"] == backoff
        assert stage.workload("finished")["status"] == before["finished"]["status"]
        assert unhealthy(stage, "stalled") == ["r03-n01"]
        stage.gated("successor", 1)
        assert_plan_agrees(sandbox)

    # Each gang that waited goes on when it gets what it waited for.
    assert nodes_of(sandbox.wait_running("successor", 1)) == ["r06-n01"]
    (gated,) = stage.gated("gated", 1)
    sandbox.patch("Pod", gated["metadata"]["name"], {"spec": {"schedulingGates": [GATE]}})
    stage.add_nodes(objects.racks([3], 3)[2:])
    for name in ("running", "small"):
        sandbox.kubelet.finish_job(name)
    assert nodes_of(sandbox.wait_running("gated", 1)) == ["r05-n01"]
    assert nodes_of(swapped(stage, "stalled", stalled, "r03-n01")) == ["r03-n02", "r03-n03"]
    assert nodes_of(sandbox.wait_running("held", 2)) == list(hold.nodes)
    sandbox.wait_running("waiting", 1)
    sandbox.kubelet.finish_job("gated")
    sandbox.patch("Workload", before["deactivated"]["metadata"]["name"], {"spec": {"active": True}})
    sandbox.wait_running("deactivated", 1)
    stage.waits("backing-off", saying="tried again at")
    assert uids(running(sandbox, "app=group") + sandbox.wait_running("swapped", 2)) < uids(pods)
    for member in running(sandbox, "app=group"):
        sandbox.kubelet.finish(member)
    sandbox.wait_until(
        lambda: sum(bool(condition(w, "Finished")) for w in sandbox.list("Workload")) == 5
    )


def test_a_live_cluster_is_upgraded_with_no_pod_restarted(stage, sandbox, tmp_path):
    command = released.unpack(tmp_path)
    if command is None:
        pytest.skip(f"git does not have commit {released.COMMIT} here")
    stage.build(racks=2, nodes=3, start=False, preemption=PREEMPTS)
    released.serve(stage, command)
    train = by_index(stage.run("train", 3, required=RACK))
    stage.run("small")
    sandbox.apply(pod(f"group-{index}", "group") for index in range(2))
    sandbox.wait_until(lambda: len(running(sandbox)) == 6, "the pod group")
    stage.submit("next")
    stage.waits("next", "WaitingForQuota")
    pods, before = running(sandbox), admissions(sandbox.list("Workload"))

    assert stage.serve.process.terminate() == 0
    released.install_policies(sandbox, installation())
    stage.start()
    catch_up(sandbox)
    assert admissions(sandbox.list("Workload")) == before
    assert uids(running(sandbox)) == uids(pods)

    # It also looks after what it has inherited.
    sandbox.delete("Pod", train[1]["metadata"]["name"])
    sandbox.wait_until(lambda: uids(sandbox.pods("train")) - uids(pods), "a replacement")
    again = by_index(sandbox.wait_running("train", 3))
    assert assigned_nodes(stage.workload("train")) == [
        again[r]["spec"]["nodeName"] for r in range(3)
    ]
    assert nodes_of([again[1]]) == nodes_of([train[1]])
    sandbox.kubelet.finish_job("small")
    sandbox.wait_running("next", 1)
    assert uids(pods) - uids(running(sandbox)) == uids([train[1], *sandbox.pods("small")])
    assert stage.evictions() == []
