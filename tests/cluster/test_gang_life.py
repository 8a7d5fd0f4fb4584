"""A gang's life on a real control plane, from submission to its end."""

import yaml
from barrier import catch_up
from stagehand import (
    QUEUE,
    assigned_nodes,
    by_index,
    job,
    nodes_of,
    uids,
)

from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU, RACK

CLUSTER, TIER_2, TIER_1 = (
    f"topology.nebius.com/{level}" for level in ("gpu-cluster-id", "tier-2", "tier-1")
)
TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}
WALK_THROUGH = f"""
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {{name: fabric}}
spec:
  levels:
  - nodeLabel: {CLUSTER}
  - nodeLabel: {TIER_2}
  - nodeLabel: {TIER_1}
  - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {{name: gpu}}
spec:
  nodeLabels: {{example.com/pool: gb200}}
  topologyName: fabric
  tolerations: [{{key: {GPU}, operator: Exists, effect: NoSchedule}}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {{name: gpus}}
spec:
  namespaceSelector: {{}}
  resourceGroups:
  - coveredResources: [cpu, memory, {GPU}]
    flavors:
    - name: gpu
      resources:
      - {{name: cpu, nominalQuota: 100}}
      - {{name: memory, nominalQuota: 1Ti}}
      - {{name: {GPU}, nominalQuota: 128}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {{name: team}}
spec: {{clusterQueue: gpus}}
"""


def test_a_providers_walk_through_with_kubectl(stage, sandbox):
    nodes = [objects.node("unlabelled", gpus=8)] + [
        objects.node(f"s{a}{b}-n{c}", {CLUSTER: "c", TIER_2: f"s{a}", TIER_1: f"l{b}"}, gpus=8)
        for a in (1, 2)
        for b in (1, 2)
        for c in (1, 2)
    ]
    stage.add_nodes([node | {"spec": {"taints": [TAINT]}} for node in nodes])
    stage.start()
    sandbox.kubectl("apply", "-f", "-", stdin=WALK_THROUGH)

    def apply(name, pods, **level):
        made = job(name, pods, gpus=8, **level)
        resources = made["spec"]["template"]["spec"]["containers"][0]["resources"]
        resources["requests"] = {"cpu": "1500m", "memory": "2Gi"}
        sandbox.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(made))

    apply("fits", 3, required=TIER_2)
    pods = by_index(sandbox.wait_running("fits", 3))
    assert len({node[:2] for node in nodes_of(pods.values())}) == 1
    workload = stage.until("fits", "PodsReady", reason="Started")
    assert assigned_nodes(workload) == [pods[rank]["spec"]["nodeName"] for rank in range(3)]
    assert workload["status"]["admission"]["podSetAssignments"][0]["resourceUsage"] == {
        "cpu": "4500m",
        "memory": "6Gi",
        GPU: "24",
    }

    apply("large", 5, required=TIER_2)
    assert "never fits" in stage.waits("large", "TopologyPlacementFailed")
    assert not sandbox.pods("large")
    apply("spreads", 5, preferred=TIER_2)
    assert {node[:2] for node in nodes_of(sandbox.wait_running("spreads", 5))} == {"s1", "s2"}

    rows = {
        row.split()[1][:-6]: row for row in sandbox.kubectl("get", "workloads", "-A").splitlines()
    }
    assert rows["job-fits"].split()[2:5] == ["team", "gpus", "True"]
    assert "TopologyPlacementFailed" in rows["job-large"]
    sandbox.wait_until(lambda: "Started" in stage.events("Job", "fits"))
    assert "Admitted by ClusterQueue gpus" in sandbox.kubectl("describe", "job", "fits")
    assert "Started" in stage.events("Workload", workload["metadata"]["name"])

    sandbox.kubelet.finish_job("fits")
    stage.until("fits", "Finished", reason="Succeeded")
    counted = {"pendingWorkloads": 1, "admittedWorkloads": 1}
    for kind, name in (("ClusterQueue", "gpus"), ("LocalQueue", "team")):
        sandbox.wait_until(lambda: counted.items() <= sandbox.get(kind, name)["status"].items())  # noqa: B023
        (flavor,) = sandbox.get(kind, name)["status"]["flavorsUsage"]
        assert {each["name"]: each["total"] for each in flavor["resources"]}[GPU] == "40"


def test_three_pods_of_four_bind_none_and_are_rolled_back(stage, sandbox):
    limit = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    timeouts = objects.policy(timeouts={"release": "6s", "backoff": "3s"})
    stage.build(limit | {"spec": {"hard": {"pods": "3"}}}, timeouts, nodes=4)
    sandbox.wait_until(lambda: sandbox.get("ResourceQuota", "few")["status"].get("used"))
    submitted = stage.submit("train", 4, required=RACK)

    assert not any("nodeName" in pod["spec"] for pod in stage.gated("train", 3))
    workload = stage.until("train", "Evicted", reason="PodsReadyTimeout", saying="3 of its 4 pods")
    assert "admission" not in workload["status"]
    assert workload["status"]["requeueState"]["count"] == 1
    sandbox.wait_until(lambda: sandbox.get("Job", "train")["spec"] == submitted["spec"])
    assert not sandbox.list("Event", fields="reason=Scheduled")

    sandbox.delete("ResourceQuota", "few")
    sandbox.wait_running("train", 4)
    stage.until("train", "Requeued", reason="BackoffFinished")


def test_a_gang_that_does_not_run_by_its_deadline_gives_way(stage, sandbox):
    stage.build()
    kubelet = sandbox.kubelet
    with kubelet.hold_start(job="stuck", node="r01-n02"), kubelet.hold_exit(job="stuck"):
        stage.submit("stuck", 2)
        sandbox.wait_running("stuck", 1)
        stage.submit("next", 2)
        stage.waits("next")
        # Only for now, or a slow machine would miss this deadline for the next gang too.
        sandbox.apply(objects.policy(timeouts={"start": "1s"}))
        stage.until("stuck", "Evicted", reason="PodsReadyTimeout", saying="1 of its 2 pods")
        sandbox.delete("SchedulerPolicy", "default")
    sandbox.wait_running("next", 2)
    stage.waits("stuck", saying="tried again at")


def test_other_peoples_pods_are_charged_until_they_have_gone(stage, sandbox):
    stage.build()
    lone = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lone"}}
    sandbox.create(lone | {"spec": job("")["spec"]["template"]["spec"] | {"nodeName": "r01-n01"}})
    sandbox.wait_until(lambda: sandbox.get("Pod", "lone")["status"]["phase"] == "Running")
    stage.submit("pair", 2)
    stage.waits("pair", "TopologyPlacementFailed", saying="default/lone")

    with sandbox.kubelet.hold_exit(pod="lone"):
        sandbox.delete("Pod", "lone")
        catch_up(sandbox)
        assert not any("nodeName" in pod["spec"] for pod in sandbox.pods("pair"))
    sandbox.wait_running("pair", 2)


def test_a_verification_pod_gives_way_but_free_nodes_go_first(stage, sandbox):
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": -1}
    # A class that may not preempt leaves the eviction to closeknit alone.
    meek = low | {"metadata": {"name": "meek"}, "value": 0, "preemptionPolicy": "Never"}
    stage.build(low | {"metadata": {"name": "filler"}}, meek, start=False)
    spec = job("")["spec"]["template"]["spec"]
    spec |= {"nodeName": "r01-n01", "priorityClassName": "filler"}
    sandbox.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "check"}, "spec": spec})
    stage.start()

    assert nodes_of(stage.run("first")) == ["r01-n02"]
    assert sandbox.find("Pod", "check")
    second = job("second")
    second["spec"]["template"]["spec"]["priorityClassName"] = "meek"
    sandbox.create(second)
    assert nodes_of(sandbox.wait_running("second", 1)) == ["r01-n01"]
    assert not sandbox.find("Pod", "check")


def test_a_recreated_pod_returns_to_its_node_while_the_old_one_lingers(stage, sandbox):
    stage.build(nodes=5)
    before = by_index(stage.run("train", 3, required=RACK))
    old = before[1]["metadata"]["name"]

    def replacement():
        pods = [p for p in sandbox.pods("train") if not uids([p]) <= uids(before.values())]
        return pods and "schedulingGates" not in pods[0]["spec"] and pods[0]

    with sandbox.kubelet.hold_exit(pod=old):
        sandbox.delete("Pod", old)
        pinned = sandbox.wait_until(replacement)["spec"]["nodeSelector"]
        assert pinned["kubernetes.io/hostname"] == before[1]["spec"]["nodeName"]
    after = by_index(sandbox.wait_running("train", 3))
    assert [after[r]["spec"]["nodeName"] for r in range(3)] == nodes_of(before.values())
    assert uids([after[0], after[2]]) == uids([before[0], before[2]])
    stage.until("train", "PodsReady", reason="Recovered")


def test_later_pods_reuse_slots_and_the_last_ones_give_them_back(stage, sandbox):
    stage.build(racks=2)
    modes = {"indexed": "Indexed", "plain": "NonIndexed"}
    first = {
        name: stage.run(name, 2, required=RACK, spec={"completions": 3, "completionMode": mode})
        for name, mode in modes.items()
    }
    stage.submit("next", 2)
    stage.waits("next", "WaitingForQuota")

    for pods in first.values():
        sandbox.kubelet.finish(pods[0])
    for name, pods in first.items():
        assert nodes_of(sandbox.wait_running(name, 2)) == nodes_of(pods)
        sandbox.kubelet.finish(pods[1])
    freed = nodes_of(pods[1] for pods in first.values())
    assert nodes_of(sandbox.wait_running("next", 2)) == freed
    for name, pods in first.items():
        assert assigned_nodes(stage.workload(name)) == nodes_of(pods[:1])
        sandbox.kubelet.finish_job(name)
        stage.until(name, "Finished")


def test_a_job_that_its_user_suspends_frees_its_place_and_resumes_with_what_is_left(stage, sandbox):
    stage.build(nodes=3)
    pods = by_index(stage.run("train", 3))
    sandbox.kubelet.finish(pods[1])
    sandbox.wait_until(lambda: sandbox.get("Job", "train")["status"].get("succeeded"))
    stage.submit("other", 3)

    stage.suspend("train")
    sandbox.wait_running("other", 3)
    stage.waits("train", "Suspended", saying="spec.suspend")
    assert stage.suspend("train", False)["spec"]["suspend"] is True
    stage.waits("train", "WaitingForQuota", saying="needs 8 ")

    sandbox.delete("Job", "other")
    again = by_index(sandbox.wait_running("train", 2))
    assert assigned_nodes(stage.workload("train")) == [again[i]["spec"]["nodeName"] for i in (0, 2)]
    assert len(sandbox.list("Workload")) == 1


def test_edits_to_a_running_job_renew_its_place_only_where_they_must(stage, sandbox):
    stage.build(objects.queue("second", 12), nodes=3)
    pods = stage.run("train", 2, spec={"completions": 9})

    labels = {"kueue.x-k8s.io/priority-class": "high"}
    sandbox.patch("Job", "train", {"metadata": {"labels": labels}})
    sandbox.wait_until(lambda: stage.workload("train")["spec"]["priority"] == 100)
    old = stage.workload("train")
    sandbox.delete("Workload", old["metadata"]["name"])
    new = stage.until("train", "Admitted")
    assert uids([new]) != uids([old])
    assert new["status"]["admission"] == old["status"]["admission"]
    assert uids(sandbox.pods("train")) == uids(pods)

    sandbox.patch("Job", "train", {"spec": {"parallelism": 3}})
    pods = sandbox.wait_running("train", 3)
    sandbox.patch("Job", "train", {"spec": {"parallelism": 1}})
    sandbox.wait_until(lambda: len(assigned_nodes(stage.workload("train"))) == 1)
    assert uids(sandbox.wait_running("train", 1)) <= uids(pods)

    sandbox.patch("Job", "train", {"metadata": {"labels": {QUEUE: "second"}}})
    stage.until("train", "Admitted", saying="ClusterQueue second")
    sandbox.wait_running("train", 1)
    assert stage.evictions() == ["train"] * 2


def test_a_job_made_again_under_its_name_is_a_new_gang(stage, sandbox):
    stage.build()
    pods, old = stage.run("train", 2), stage.workload("train")
    with sandbox.kubelet.hold_exit(job="train"):
        sandbox.delete("Job", "train")
        stage.submit("train", 2)
        stage.waits("train", "TopologyPlacementFailed", saying=pods[0]["metadata"]["name"])
    assert uids(sandbox.wait_running("train", 2)).isdisjoint(uids(pods))
    (new,) = sandbox.list("Workload")
    assert new["metadata"]["name"] != old["metadata"]["name"]


def test_a_node_lost_before_release_moves_the_gang_at_once(stage, sandbox):
    stage.build(racks=2)
    held = job("train", 2, required=RACK)
    held["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "example.com/data"}]
    sandbox.create(held)
    stage.gated("train", 2)
    sandbox.patch("Node", "r01-n02", {"spec": {"unschedulable": True}})
    stage.until("train", "Admitted", saying="r02-n01 and r02-n02")
    assert stage.evictions() == ["train"]


def test_a_pod_is_pinned_by_name_where_hostname_labels_cannot_be_trusted(stage, sandbox):
    stage.build(racks=0, quota=8, start=False)
    labels = {objects.BLOCK: "b", RACK: "r", "kubernetes.io/hostname": "short"}
    stage.add_nodes([objects.node("short.example.com", labels)])
    stage.start()
    pods = stage.run("train")
    stage.serve.restart()
    stage.submit("next")
    stage.waits("next", "TopologyPlacementFailed")
    assert nodes_of(pods) == ["short.example.com"]
    assert uids(sandbox.pods("train")) == uids(pods)


def test_a_waiting_job_that_has_no_work_left_completes(stage, sandbox):
    stage.build(nodes=2)
    sandbox.kubelet.finish(by_index(stage.run("train", 2))[0])
    sandbox.wait_until(lambda: sandbox.get("Job", "train")["status"].get("succeeded"))
    sandbox.patch("ClusterQueue", "team", {"spec": {"stopPolicy": "HoldAndDrain"}})
    sandbox.wait_until(lambda: "startTime" not in sandbox.get("Job", "train")["status"])
    sandbox.patch("Job", "train", {"spec": {"parallelism": 1, "completions": 1}})
    stage.until("train", "Finished", reason="Succeeded")
