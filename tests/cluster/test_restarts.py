"""The controller is killed, or its API server is, and nothing is lost or booked twice."""

import random
import time

import pytest
from barrier import catch_up
from stagehand import PREEMPTS, assigned_nodes, by_index, condition, job, nodes_of, pod, uids
from tripwire import kill_once_refused, refusing

from closeknit.apis.keys import SANDBOX_RUN_SECONDS, WORKLOAD
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK


def test_a_release_that_was_cut_short_is_finished(stage, sandbox):
    stage.build(nodes=4)
    late = "object.metadata.name.matches('^train-[23]-') && !has(object.spec.schedulingGates)"
    with refusing(sandbox, "pods", late):
        stage.submit("train", 4, required=RACK)
        early = sandbox.wait_running("train", 2)
        kill_once_refused(stage)
    stage.serve.restart()
    pods = by_index(sandbox.wait_running("train", 4))
    assert uids(early) < uids(pods.values())
    assert assigned_nodes(stage.workload("train")) == [
        pods[r]["spec"]["nodeName"] for r in range(4)
    ]
    assert stage.evictions() == []


ADMITTED = "has(object.status) && has(object.status.admission)"


@pytest.mark.parametrize(
    ("resource", "when"),
    [
        ("workloads/status", f"object.metadata.name.startsWith('job-b-') && !({ADMITTED})"),
        ("workloads/status", f"object.metadata.name.startsWith('job-urgent-') && {ADMITTED}"),
        ("jobs", "object.metadata.name == 'b' && object.spec.suspend"),
    ],
    ids=["one victim evicted", "all victims evicted", "a victim not yet suspended"],
)
def test_a_preemption_that_was_cut_short_is_finished(stage, sandbox, resource, when):
    # Out of the preemptor's queue, the victims are first in their own line, and would return.
    defragment = objects.policy(defragmentation={"enabled": True})
    stage.build(objects.queue("lab", 12), defragment, nodes=3)
    keep = {"closeknit.dev/do-not-evict": "true"}
    bystander = stage.run("bystander", queue="lab", annotations=keep)
    freed = nodes_of(stage.run("a", queue="lab") + stage.run("b", queue="lab"))
    with refusing(sandbox, resource, when):
        stage.submit("urgent", 2, required=RACK, priority_class="high")
        stage.until("a", "Evicted")
        kill_once_refused(stage)
        # The preemption was begun, so it no longer needs the policy's leave.
        sandbox.delete("SchedulerPolicy", "default")
    stage.serve.restart()
    assert nodes_of(sandbox.wait_running("urgent", 2)) == freed
    stage.until("b", "Preempted", saying="default/urgent")
    assert sorted(stage.evictions()) == ["a", "b"]
    assert uids(sandbox.pods("bystander")) == uids(bystander)
    assert "intent" not in stage.workload("urgent")["status"]["closeknit"]


def test_a_job_whose_workload_is_refused_keeps_no_room_from_others(stage, sandbox):
    stage.build()
    with refusing(sandbox, "workloads", "object.metadata.name.startsWith('job-barred-')"):
        stage.submit("barred", 2)
        stage.run("next", 2)
        sandbox.wait_until(lambda: "tripped" in stage.events("Job", "barred").get("Pending", ""))
    sandbox.delete("Job", "next")
    stage.serve.restart()
    sandbox.wait_running("barred", 2)


def test_jobs_all_finish_though_the_controller_is_killed_again_and_again(stage, sandbox):
    stage.build(racks=2, nodes=4, preemption=PREEMPTS)
    steady = stage.run("steady", 2, priority_class="high")
    chance, names = random.Random(1), []
    for _ in range(5):
        for _ in range(4):
            names.append(f"job-{len(names)}")
            stage.submit(
                names[-1],
                chance.choice([1, 2, 4]),
                gpus=chance.choice([1, 2, 4]),
                required=RACK,
                priority_class=chance.choice(["low", "high", None]),
                pod_annotations={SANDBOX_RUN_SECONDS: "1"},
            )
        time.sleep(chance.uniform(0, 0.2))
        stage.serve.restart()
    for name in names:
        stage.until(name, "Finished", reason="Succeeded")
    assert uids(sandbox.pods("steady")) == uids(steady)
    assert not sandbox.list("Event", fields="reason=FailedScheduling")


def test_what_changed_while_it_was_down_is_caught_up_with_in_order(stage, sandbox):
    stage.build(nodes=4)
    kept = stage.run("kept")
    for name in ("deleted", "finished", "suspended"):
        stage.run(name)
    # Neither their names nor their creation times, in whole seconds, give this order.
    line = ["z", "y", "x", "w", "v"]
    for name in line:
        stage.submit(name)
    stage.waits("v")
    stage.serve.kill()

    sandbox.delete("Workload", stage.workload("kept")["metadata"]["name"])
    sandbox.delete("Job", "deleted")
    sandbox.kubelet.finish_job("finished")
    stage.suspend("suspended")
    sandbox.wait_until(lambda: condition(sandbox.get("Job", "finished"), "Complete"))
    stage.serve.restart()
    for name in line[:3]:
        sandbox.wait_running(name, 1)
    for name in line[3:]:
        stage.waits(name, "WaitingForQuota")
    stage.waits("suspended", "Suspended")
    assert assigned_nodes(stage.until("kept", "PodsReady")) == nodes_of(kept)
    catch_up(sandbox)
    assert uids(sandbox.pods("kept")) == uids(kept)


def test_jobs_from_before_the_controller_are_queued_or_adopted_in_place(stage, sandbox):
    stage.build(nodes=3, quota=8, start=False)
    running = stage.run("running", 2)
    stage.submit("waiting", spec={"suspend": True})
    stage.submit("early", queue="later", spec={"suspend": True})
    stage.start()
    assert assigned_nodes(stage.until("running", "PodsReady")) == [
        pod["spec"]["nodeName"] for _, pod in sorted(by_index(running).items())
    ]
    stage.waits("waiting", "WaitingForQuota")
    stage.waits("early", "Misconfigured", saying="later")
    sandbox.apply(objects.queue("later", 4))
    sandbox.wait_running("early", 1)
    catch_up(sandbox)
    assert uids(sandbox.pods("running")) == uids(running)


def test_a_job_found_with_half_its_pods_bound_is_charged_whole(stage, sandbox):
    stage.build(nodes=1, quota=8, start=False)
    stage.submit("half", 2)
    (first,) = sandbox.wait_until(lambda: [p for p in sandbox.pods("half") if is_running(p)])
    stage.submit("next", gpus=1, spec={"suspend": True})
    stage.start()
    stage.waits("next", "WaitingForQuota")
    stage.serve.restart()
    stage.add_nodes(objects.racks([2], 1))
    assert sorted(assigned_nodes(stage.until("half", "PodsReady"))) == ["r01-n01", "r02-n01"]
    assert uids([first]) < uids(sandbox.pods("half"))
    assert not stage.evictions()


def is_running(pod):
    return pod["status"]["phase"] == "Running"


def test_a_topology_made_again_with_another_level_frees_nothing(stage, sandbox):
    stage.build(nodes=1, quota=8)
    stage.run("a")
    topology = objects.fabric()[0]
    topology["spec"]["levels"].insert(0, {"nodeLabel": "example.com/pool"})
    sandbox.delete("Topology", "hall")
    sandbox.create(topology)
    stage.submit("b")
    stage.waits("b", "TopologyPlacementFailed", saying="default/a")
    sandbox.kubelet.finish_job("a")
    sandbox.wait_running("b", 1)


def test_it_carries_on_after_the_api_server_restarts(stage, sandbox):
    stage.build()
    kept = stage.run("kept")
    stage.run("first")
    stage.submit("second")
    stage.waits("second")
    stage.audit()
    sandbox.restart_api_server()
    sandbox.wait_until(lambda: sandbox.discover() and sandbox.list("Workload"))
    stage.forget_history()
    sandbox.delete("Job", "first")
    sandbox.wait_running("second", 1)
    catch_up(sandbox)
    assert uids(sandbox.pods("kept")) == uids(kept)


def test_an_unreadable_pod_or_node_frees_no_room_and_stops_no_pod(stage, sandbox):
    stage.build(nodes=2)
    kept = stage.run("kept")
    (other,) = {"r01-n01", "r01-n02"} - {kept[0]["spec"]["nodeName"]}
    spec = job("")["spec"]["template"]["spec"] | {"nodeName": other}
    spec["containers"][0]["resources"]["limits"]["memory"] = "1e30"
    spec["containers"][0]["resources"]["requests"] = {"memory": "1Gi"}
    sandbox.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "odd"}, "spec": spec})
    spoilt = {"status": {"allocatable": {"memory": "1e30"}}}
    sandbox.patch("Node", kept[0]["spec"]["nodeName"], spoilt, subresource="status")
    stage.serve.restart()
    stage.submit("waits")
    stage.waits("waits", "TopologyPlacementFailed")
    assert "Pod default/odd: spec.containers[0]" in stage.serve.process.output()
    sandbox.delete("Pod", "odd")
    assert sandbox.wait_running("waits", 1)[0]["spec"]["nodeName"] == other
    assert uids(sandbox.pods("kept")) == uids(kept)


def test_a_broken_workload_stops_no_other(stage, sandbox):
    stage.build()
    template = job("")["spec"]["template"]

    def workload(name, template, count=1):
        pod_sets = [{"name": "main", "count": count, "template": template}]
        return objects.kueue("Workload", name, spec={"queueName": "team", "podSets": pod_sets})

    def bad(**container):
        return {"spec": {"containers": [{"name": "main", **container}]}}

    sandbox.apply(
        workload("unreadable", bad(resources="many")),
        workload("bad-quantity", bad(resources={"limits": {objects.GPU: "four"}})),
        workload("enormous", template, 2_000_000_000),
        workload("alone", template),
    )
    stage.run("train")

    def reserved(name):
        return condition(sandbox.get("Workload", name), "QuotaReserved")

    assert (
        "'four' is not a quantity"
        in sandbox.wait_until(lambda: reserved("bad-quantity"))["message"]
    )
    assert sandbox.wait_until(lambda: reserved("enormous"))["reason"] == "ExceedsMaxQuota"
    assert reserved("alone")["status"] == "True"
    assert "Workload default/unreadable" in stage.serve.process.output()


def test_the_pods_of_a_workload_that_stands_alone_are_charged_once(stage, sandbox):
    stage.build()
    pod_sets = [{"name": "main", "count": 1, "template": job("")["spec"]["template"]}]
    sandbox.apply(objects.kueue("Workload", "own", spec={"queueName": "team", "podSets": pod_sets}))

    def promised():
        own = sandbox.get("Workload", "own")
        return condition(own, "Admitted").get("status") == "True" and list(assigned_nodes(own))

    (first,) = sandbox.wait_until(promised)
    (other,) = {each["metadata"]["name"] for each in sandbox.list("Node")} - {first}
    owner = {"apiVersion": "example.com/v1", "kind": "Solver", "name": "own", "uid": "own"}
    named = {"annotations": {WORKLOAD: "own"}, "ownerReferences": [owner]}
    sandbox.create(pod("solver", spec={"nodeName": other}, **named))
    sandbox.wait_until(lambda: promised() == [other], "its admission to follow its pod")
    stage.submit("train")
    assert sandbox.wait_running("train", 1)[0]["spec"]["nodeName"] == first
