"""Nodes fail under running gangs, and only their ranks move."""

import json
import os
import signal

from barrier import catch_up
from stagehand import assigned_nodes, by_index, nodes_of, racks_of, uids
from tripwire import kill_once_refused, refusing

from closeknit.sandbox import objects
from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.objects import RACK
from closeknit.sandbox.serve import CLOSEKNIT

IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
TOLERANT = {"podFailurePolicy": {"rules": [IGNORE]}}
XID_79 = "[1234.5] NVRM: Xid (PCI:0000:91:00): 79, pid=1, GPU has fallen off the bus.\n"


def report(sandbox, kind, name, **status):
    patch = {"status": status}
    sandbox.patch(kind, name, patch, subresource="status", content_type=STRATEGIC_PATCH)


def break_node(sandbox, node):
    report(sandbox, "Node", node, conditions=[{"type": "GpuMemWatch", "status": "True"}])


def swapped(stage, name, before, *failed):
    """The gang's pods once it is whole off those nodes, having checked that no other moved."""

    def whole():
        pods = [p for p in stage.sandbox.pods(name) if p["status"]["phase"] == "Running"]
        return len(pods) == len(before) and not set(failed) & set(nodes_of(pods)) and pods

    after = stage.sandbox.wait_until(whole, f"{name} to leave {failed}")
    assert uids(p for p in before if p["spec"]["nodeName"] not in failed) <= uids(after)
    assert name not in stage.evictions()
    return after


def unhealthy(stage, name):
    return [each["name"] for each in stage.workload(name)["status"].get("unhealthyNodes", [])]


def test_one_node_and_then_two_are_replaced_in_their_rack(stage, sandbox):
    stage.build(racks=2, nodes=7)
    pods = stage.run("train", 8, gpus=2, required=RACK)
    break_node(sandbox, "r01-n02")
    pods = swapped(stage, "train", pods, "r01-n02")
    break_node(sandbox, "r01-n01")
    sandbox.delete("Node", "r01-n04")
    pods = swapped(stage, "train", pods, "r01-n01", "r01-n04")

    assert racks_of(pods) == {"r01"}
    workload = stage.until("train", "PodsReady", reason="Recovered")
    ranked = by_index(pods)
    assert assigned_nodes(workload) == [ranked[rank]["spec"]["nodeName"] for rank in range(8)]
    assert "GpuMemWatch" in workload["status"]["closeknit"]["swaps"][0]["message"]
    assert not sandbox.get("Job", "train")["status"].get("failed")
    sandbox.wait_until(lambda: "Swapped" in stage.events("Job", "train"))


def test_a_blip_moves_nothing_and_a_silent_kubelet_is_given_up_on(stage, sandbox):
    stage.build(nodes=3)
    pods = stage.run("train", 2, required=RACK, spec=TOLERANT)
    sandbox.set_node_ready("r01-n01", "False")
    catch_up(sandbox)
    sandbox.set_node_ready("r01-n01", "True")
    catch_up(sandbox)
    assert assigned_nodes(stage.workload("train")) == nodes_of(pods)

    sandbox.apply(objects.policy(health={"unreadyAfter": "1s"}))
    with sandbox.kubelet.silence("r01-n02"):
        sandbox.set_node_ready("r01-n02", "Unknown")
        swapped(stage, "train", pods, "r01-n02")
        assert len(sandbox.pods("train")) == 2


def test_a_pod_that_the_job_controller_has_yet_to_see_is_not_deleted(stage, sandbox):
    stage.build(nodes=4)
    pods = stage.run("train", 2, required=RACK)
    sandbox.wait_until(lambda: sandbox.get("Job", "train")["status"].get("ready") == 2)
    os.kill(sandbox.controller_manager.pid, signal.SIGSTOP)
    try:
        report(sandbox, "Job", "train", active=1, ready=1)
        catch_up(sandbox)  # So closeknit has heard of that count.
        break_node(sandbox, "r01-n01")
        sandbox.wait_until(lambda: "Swapped" in stage.events("Job", "train"))
        catch_up(sandbox)
        assert uids(filter(is_running, sandbox.pods("train"))) == uids(pods)
    finally:
        os.kill(sandbox.controller_manager.pid, signal.SIGCONT)
    swapped(stage, "train", pods, "r01-n01")


def test_an_xid_in_a_followed_log_ends_in_a_swap(stage, sandbox, tmp_path):
    stage.build(nodes=3)
    log = tmp_path / "kern.log"
    log.touch()
    options = ["--node=r01-n01", f"--log={log}", "--probe-every=0s"]
    agent = sandbox.processes.spawn("agent", [*CLOSEKNIT, "agent", *options])
    try:
        pods = stage.run("train", 2, required=RACK)
        sandbox.wait_until(lambda: "CloseknitFaulty" in str(sandbox.get("Node", "r01-n01")))
        with log.open("a") as file:
            file.write(XID_79)
        swapped(stage, "train", pods, "r01-n01")
    finally:
        agent.kill()
    assert "79" in stage.workload("train")["status"]["closeknit"]["swaps"][0]["message"]


def test_a_spare_is_refused_to_training_lent_and_taken_back_across_kills(stage, sandbox):
    spares = objects.policy(spares={"level": RACK, "nodes": 1, "lendToPriorityBelow": 0})
    stage.build(spares, objects.queue("serving", 4), nodes=3)
    pods = stage.run("train", 2, required=RACK)
    stage.submit("more")
    assert "spare" in stage.waits("more", "TopologyPlacementFailed")
    (spare,) = nodes_of(stage.run("inference", queue="serving", priority_class="low"))
    failed = nodes_of(pods)[0]

    # Killed with the swap intended and its victim evicted, and again before the old pod has gone.
    moved = "object.metadata.name.startsWith('job-train-') && !has(object.status.closeknit.intent)"
    with refusing(sandbox, "workloads/status", f"{moved} && has(object.status.closeknit.swaps)"):
        break_node(sandbox, failed)
        kill_once_refused(stage)
    with refusing(sandbox, "pods/status", "object.metadata.name.startsWith('train-')"):
        stage.serve.restart()
        sandbox.wait_until(lambda: spare in assigned_nodes(stage.workload("train")))
        stage.serve.kill()
    stage.serve.restart()
    assert spare in nodes_of(swapped(stage, "train", pods, failed))
    stage.until("inference", "Preempted", reason="SpareReclaimed", saying="default/train")


def test_with_no_node_a_gang_waits_for_one_and_at_last_is_requeued(stage, sandbox):
    stage.build(racks=2, nodes=2)
    pods = stage.run("train", 2, required=RACK)
    break_node(sandbox, "r01-n01")
    sandbox.wait_until(lambda: unhealthy(stage, "train") == ["r01-n01"])
    stage.until("train", "PodsReady", "False", "WaitForRecovery", "No node can take")

    stage.serve.kill()
    stage.add_nodes(objects.racks([1], 3)[2:])
    (planned,) = json.loads(sandbox.closeknit("plan", "-o", "json"))["workloads"]
    assert planned["swaps"] == [{"podSet": "main", "rank": 0, "from": "r01-n01", "to": "r01-n03"}]
    stage.serve.restart()
    swapped(stage, "train", pods, "r01-n01")
    sandbox.wait_until(lambda: not unhealthy(stage, "train"))

    sandbox.apply(objects.policy(timeouts={"repair": "1s"}))
    break_node(sandbox, "r01-n02")
    stage.until("train", "Admitted", saying="r02-n01 and r02-n02")
    assert stage.evictions() == ["train"]


def test_what_may_move_follows_the_jobs_own_failure_policy(stage, sandbox):
    stage.build(racks=5, nodes=2)
    sliced = stage.run("sliced", 4, slices=(RACK, 2), spec=TOLERANT)
    brittle = stage.run("brittle", 2, spec={"backoffLimit": 0}, required=RACK)
    lost = nodes_of(sliced)[:2]
    break_node(sandbox, lost[0])
    assert len(racks_of(swapped(stage, "sliced", sliced, *lost))) == 2

    break_node(sandbox, nodes_of(brittle)[0])
    sandbox.wait_until(lambda: not uids(brittle) & uids(sandbox.pods("brittle")))
    assert racks_of(sandbox.wait_running("brittle", 2)) != racks_of(brittle)
    assert stage.evictions() == ["brittle"]


def test_a_cordon_moves_a_rank_only_when_its_next_pod_comes(stage, sandbox):
    stage.build(nodes=3)
    pods = by_index(stage.run("train", 2, required=RACK, spec={"completions": 3}))
    for node in nodes_of(pods.values()):
        sandbox.patch("Node", node, {"spec": {"unschedulable": True}})
    sandbox.kubelet.finish(pods[0])
    assert nodes_of(swapped(stage, "train", pods.values(), "r01-n01")) == ["r01-n02", "r01-n03"]


def test_a_rank_that_keeps_failing_moves_unless_all_do(stage, sandbox):
    stage.build(nodes=6)
    broken, unlucky = stage.run("broken", 2), stage.run("unlucky", 2)

    def crash(pod, times):
        (container,) = pod["status"]["containerStatuses"]
        status = {"containerStatuses": [container | {"restartCount": times, "ready": False}]}
        conditions = [{"type": "Ready", "status": "False"}]
        report(sandbox, "Pod", pod["metadata"]["name"], conditions=conditions, **status)

    for times in (1, 2, 3):
        for pod in (*broken, unlucky[0]):
            crash(pod, times)
    pods = swapped(stage, "unlucky", unlucky, unlucky[0]["spec"]["nodeName"])
    assert assigned_nodes(stage.workload("broken")) == nodes_of(broken)

    # One refusal by a kubelet is enough, and the rank does not go back to where it failed.
    report(sandbox, "Pod", pods[0]["metadata"]["name"], phase="Failed", reason="OutOfcpu")
    left = {pod["spec"]["nodeName"] for pod in (unlucky[0], pods[0])}
    sandbox.wait_until(lambda: not left & set(assigned_nodes(stage.workload("unlucky"))))


def test_a_node_that_refused_a_pod_is_tried_again_and_a_dead_one_is_waited_for(stage, sandbox):
    stage.build(objects.policy(health={"quietPeriod": "1s"}), racks=2, nodes=2)
    refused = stage.run("refused", 2, required=RACK)
    bereft = stage.run("bereft", 2, required=RACK, spec={"backoffLimit": 3})
    report(sandbox, "Pod", refused[0]["metadata"]["name"], phase="Failed", reason="OutOfcpu")
    sandbox.wait_until(lambda: unhealthy(stage, "refused") == nodes_of(refused[:1]))
    with sandbox.kubelet.silence("r02-n01"):
        sandbox.delete("Node", "r02-n01")
        sandbox.delete("Pod", by_index(bereft)[0]["metadata"]["name"])
        stage.gated("bereft", 1)

        again = sandbox.wait_running("refused", 2)
        assert nodes_of(again) == nodes_of(refused) and uids(refused[1:]) < uids(again)
        assert not stage.workload("refused")["status"]["closeknit"].get("badNodes")
        stage.gated("bereft", 1)
        stage.add_nodes(objects.racks([2], 3)[2:])
        assert nodes_of(swapped(stage, "bereft", bereft, "r02-n01")) == ["r02-n02", "r02-n03"]
    assert sandbox.get("Job", "bereft")["status"].get("failed", 0) <= 1


def test_a_pod_that_kube_scheduler_refuses_is_placed_again(stage, sandbox):
    stage.build(nodes=3)
    # Anti-affinity that only the pod already there declares.
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    spec = {
        "nodeName": "r01-n01",
        "containers": [{"name": "web", "image": "web"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }
    sandbox.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
    stage.submit("train", 2, required=RACK)
    assert nodes_of(sandbox.wait_running("train", 2)) == ["r01-n02", "r01-n03"]
    assert stage.evictions() == []


def test_an_applications_xid_moves_nothing_until_a_real_fault_joins_it(stage, sandbox):
    def raise_xids(*codes):
        said = "".join(
            f"ErrorCode:{n} PCI:0000:29:00 Recommended Action=RESTART_VM;" for n in codes
        )
        condition = {"type": "SysLogsXIDError", "status": "True", "message": said}
        report(sandbox, "Node", node, conditions=[condition])

    stage.build(nodes=3)
    pods = stage.run("train", 2)
    node = nodes_of(pods)[0]
    raise_xids(45, 109)
    assert not stage.evictions() and uids(sandbox.pods("train")) == uids(pods)
    assert not unhealthy(stage, "train")
    raise_xids(*[45] * 8, 79)
    swapped(stage, "train", pods, node)
