"""Moving from Kueue and back, with a stand-in for Kueue. `test_real_kueue` has the real one."""

import json

import pytest
from barrier import catch_up
from kueue_double import (
    ADMITTED,
    IN_USE,
    NOTES,
    K,
    Kueue,
    admission,
    conditions,
    pod,
    server,
    strict_workloads,
)
from stagehand import PREEMPTS, assigned_nodes, by_index, condition, job, nodes_of, uids

from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

N1, N2, N3, N4, N5 = (f"r01-n0{number}" for number in range(1, 6))


@pytest.fixture(scope="module", autouse=True)
def _strict(session_sandbox):
    with strict_workloads(session_sandbox):
        yield


@pytest.fixture
def kueue(sandbox):
    return Kueue(sandbox)


def template_of(sandbox, name):
    return sandbox.get("Job", name)["spec"]["template"]


def noted(stage, name):
    return stage.sandbox.wait_until(
        lambda: condition(found := stage.workload(name), NOTES) and found, f"notes on {name}"
    )


def account(sandbox, resource, verbs):
    """A kubeconfig with those rights alone."""
    named = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "reader"}}
    rules = [{"apiGroups": ["*"], "resources": [resource], "verbs": verbs}]
    binding = {"roleRef": {"kind": "ClusterRole", "name": "reader"}}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}]
    sandbox.apply(
        named | {"apiVersion": "v1", "kind": "ServiceAccount"},
        named | {"kind": "ClusterRole", "rules": rules},
        named | {"kind": "ClusterRoleBinding", **binding},
    )
    return sandbox.kubeconfig_for("reader")


def webhooks(sandbox):
    return sandbox.get("MutatingWebhookConfiguration", "closeknit").get("webhooks")


def versions(sandbox):
    listed = (sandbox.list(kind) for kind in ("Job", "Pod", "Workload", "ClusterQueue", "Secret"))
    return {o["metadata"]["uid"]: o["metadata"]["resourceVersion"] for os in listed for o in os}


def test_running_jobs_are_taken_over_in_place_once_kueue_has_stopped(stage, sandbox, kueue):
    stage.build(nodes=5, start=False, preemption=PREEMPTS)
    kueue.hold_lease()
    # Kueue puts indexes on any of the gang's nodes when it has no rank order.
    swapped = kueue.run("swapped", [N2, N1])
    kueue.queue("gated", 2)
    kueue.admit("gated", [N3, N4], release=False)
    taint = {"spec": {"taints": [{"key": "busy", "effect": "NoSchedule"}]}}
    for node in (N3, N4):
        sandbox.patch("Node", node, taint)
    loose = kueue.run("loose", [N5], topology=False)
    for node in (N3, N4):
        sandbox.patch("Node", node, {"spec": {"taints": None}})
    kueue.queue("older")
    born = stage.workload("older")["metadata"]

    stage.start(wait=False)
    sandbox.wait_until(lambda: "Kueue is running" in stage.serve.process.output())
    sandbox.wait_until(lambda: "kueue-0 holds the lease" in stage.serve.get("/readyz")[1])
    assert stage.serve.get("/healthz")[0] == 200
    assert not webhooks(sandbox) and not sandbox.list("Lease", "closeknit-system")
    kueue.hold_lease("")
    stage.serve.wait_ready()

    assert nodes_of(sandbox.wait_running("gated", 2)) == [N3, N4]
    stage.submit("a-newer")
    stage.waits("a-newer", saying="Quota is short")
    noted(stage, "swapped"), noted(stage, "loose")
    stage.serve.restart()
    assert stage.workload("swapped")["metadata"]["name"] == "by-kueue-swapped"
    assert uids(sandbox.wait_running("swapped", 2)) == uids(swapped)

    # A replacement goes where its index was, and the oldest waiting job takes what is freed.
    sandbox.delete("Pod", by_index(swapped)[0]["metadata"]["name"])
    sandbox.wait_until(lambda: uids(sandbox.pods("swapped")) - uids(swapped))
    again = by_index(sandbox.wait_running("swapped", 2))
    assert (again[0]["spec"]["nodeName"], uids([again[1]]) <= uids(swapped)) == (N2, True)
    assert uids(sandbox.wait_running("loose", 1)) == uids(loose)
    sandbox.delete("Job", "loose")
    assert nodes_of(sandbox.wait_running("older", 1)) == [N5]
    assert stage.workload("older")["metadata"]["uid"] == born["uid"]
    sandbox.wait_until(lambda: not sandbox.find("Workload", "by-kueue-loose"), "its finalizer")
    assert stage.evictions() == []

    # An eviction takes out all that Kueue had added.
    stage.run("urgent", 5, priority_class="high")
    submitted = template_of(sandbox, "a-newer")
    sandbox.wait_until(lambda: template_of(sandbox, "swapped")["spec"] == submitted["spec"])
    assert K not in json.dumps(template_of(sandbox, "swapped"))

    sandbox.patch("ClusterQueue", "team", {"metadata": {"finalizers": [IN_USE]}})
    sandbox.delete("ClusterQueue", "team")
    sandbox.wait_until(lambda: not sandbox.find("ClusterQueue", "team"), "the queue's finalizer")


def test_what_kueue_had_not_finished_is_not_started(stage, sandbox, kueue):
    checks = {"admissionChecks": [{"name": "provision"}]}
    checked = objects.queue("checked", 4, admissionChecksStrategy=checks)
    racing = objects.queue("racing", 4, concurrentAdmissionPolicy={})
    stage.build(checked, racing, nodes=3, start=False)
    evicted = kueue.run("evicted", [N1])
    kueue.status("evicted", "kueue-reclaimer", reclaimablePods=[{"name": "main", "count": 0}])
    told = conditions(**ADMITTED, Evicted=("True", "Preempted"))
    kueue.status("evicted", admission=admission([N1]), conditions=told)
    kueue.queue("unchecked", queue="checked")
    kueue.status(
        "unchecked",
        admission=admission([N2], queue="checked"),
        admissionChecks=[{"name": "provision", "state": "Pending"}],
        conditions=conditions(QuotaReserved=ADMITTED["QuotaReserved"]),
    )
    kueue.queue("vetoed", annotations={f"{K}admission-gated-by": "example.com/budget"})
    stage.start()

    stage.waits("unchecked", saying="AdmissionCheck provision")
    assert "admission" not in stage.workload("unchecked")["status"]
    for queue, cause in (("checked", "provision"), ("racing", "concurrentAdmissionPolicy")):
        found = sandbox.wait_until(
            lambda q=queue: condition(sandbox.get("ClusterQueue", q), "Active")
        )
        assert found["status"] == "False" and cause in found["message"]
    stage.waits("vetoed", saying="example.com/budget")
    catch_up(sandbox)
    assert not sandbox.pods("unchecked") and not sandbox.pods("vetoed")

    sandbox.wait_until(lambda: uids(sandbox.pods("evicted")) - uids(evicted), "its new run")
    assert "reclaimablePods" not in stage.workload("evicted")["status"]
    sandbox.patch("Job", "vetoed", {"metadata": {"annotations": None}})
    sandbox.wait_running("vetoed", 1)


def test_pods_that_kueue_queued_one_by_one_are_taken_over(stage, sandbox, kueue):
    stage.build(nodes=2, start=False)
    # Kueue leaves a StatefulSet's template without the queue label.
    database = server("StatefulSet")
    database["spec"]["replicas"] = 0
    parent = {f"{K}pod-suspending-parent": "statefulset"}
    database["spec"]["template"]["metadata"]["annotations"] = parent
    sandbox.create(database)
    uid = kueue.gate(pod("first"), N1)
    kueue.gate(pod("second"), N2)
    kueue.gate(pod("third"))
    stage.start()

    def node_of(name):
        return sandbox.wait_until(lambda: sandbox.get("Pod", name)["spec"].get("nodeName"), name)

    sandbox.wait_until(lambda: all(condition(w, NOTES) for w in sandbox.list("Workload")))
    assert len(sandbox.list("Workload")) == 3
    assert sandbox.get("Workload", "by-kueue-first")["metadata"]["generation"] == 1
    sandbox.delete("Pod", "second")
    assert node_of("third") == N2
    sandbox.wait_until(lambda: not sandbox.find("Pod", "second"), "its finalizer")

    sandbox.patch("StatefulSet", "statefulset", {"spec": {"replicas": 1}})
    assert sandbox.wait_until(lambda: sandbox.find("Pod", "statefulset-0"))["spec"][
        "schedulingGates"
    ]
    assert sandbox.get("StatefulSet", "statefulset")["spec"]["template"]["metadata"]["labels"] == {
        "app": "statefulset"
    }
    assert uids([sandbox.get("Pod", "first")]) == {uid}
    sandbox.kubelet.finish(sandbox.get("Pod", "first"))
    assert node_of("statefulset-0") == N1


def test_objects_are_left_as_kueue_needs_them_and_it_may_come_and_go(stage, sandbox, kueue):
    stage.build(objects.queue("other", 4), nodes=2)
    made = job("train", 1, required=RACK)
    made["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "RATE", "value": "3"}]
    sandbox.create(made)
    sandbox.wait_running("train", 1)
    stage.submit("classless", priority_class="missing")
    stage.waits("classless", saying="missing does not exist")

    # The schema refuses a new queue for as long as the Workload holds quota.
    sandbox.patch("Job", "train", {"metadata": {"labels": {f"{K}queue-name": "other"}}})
    stage.until("train", "QuotaReserved", saying="other")
    sandbox.wait_until(lambda: stage.workload("train")["spec"]["queueName"] == "other")
    workload = stage.until("train", "PodsReady")
    (pod_set,) = workload["spec"]["podSets"]
    assert (
        pod_set["template"]["spec"]["containers"]
        == template_of(sandbox, "train")["spec"]["containers"]
    )
    assert "schedulingGates" not in pod_set["template"]["spec"]

    stage.submit("big", 3)
    stage.waits("big")
    config = account(sandbox, "workloads", ["list"])
    answer = json.loads(sandbox.closeknit("why", "big", f"--kubeconfig={config}", "-o", "json"))
    assert answer["neverFits"] and answer["blockers"]

    kueue.hold_lease()
    sandbox.wait_until(lambda: not webhooks(sandbox))
    # Kueue evicts it. It gives up an admission by leaving it out, and cannot if we own it too.
    name = workload["metadata"]["name"]
    status = {"conditions": conditions(QuotaReserved=("False", "Pending"))}
    assert "admission" not in kueue.apply_status(name, **status)["status"]
    stage.suspend("train")
    sandbox.wait_until(lambda: not sandbox.pods("train"))

    # Our annotation from before must not make that look like its user's wish.
    kueue.hold_lease("")
    assert nodes_of(sandbox.wait_running("train", 1)) == assigned_nodes(stage.workload("train"))


def test_a_shadow_reports_differences_and_writes_nothing(stage, sandbox, kueue):
    stage.build(racks=2, nodes=2, quota=12, start=False, preemption=PREEMPTS)
    kueue.hold_lease()
    config = account(sandbox, "*", ["list", "watch"])
    stage.serve = shadow = sandbox.serve("--shadow", kubeconfig=config)

    def lines():
        return [json.loads(line) for line in shadow.process.output().splitlines()]

    def told(event, name):
        def probe():
            wanted = {"event": event, "job": f"default/{name}"}.items()
            return next((line["message"] for line in lines() if wanted <= line.items()), None)

        return sandbox.wait_until(probe, f"{event} for {name}")

    kueue.run("split", [N1, "r02-n01"], preferred=RACK)
    assert "would use 1 at the rack level, not 2" in told("WouldPlace", "split")
    kueue.run("over", [N2, "r02-n02"])
    assert "Quota is short" in told("WouldWait", "over")
    sandbox.delete("Job", "over")
    sandbox.patch("Workload", "by-kueue-over", {"metadata": {"finalizers": None}})
    lost = conditions(Evicted=("True", "Preempted"), Preempted=("True", "InClusterQueue"))
    kueue.status("split", conditions=lost + conditions(QuotaReserved=("False", "Pending")))
    assert "would let it run" in told("WouldSpare", "split")
    kueue.queue("idle")
    sandbox.wait_until(lambda: condition(sandbox.get("Job", "idle"), "Suspended"))
    before = versions(sandbox)
    assert "Kueue: WaitingForQuota" in told("WouldStart", "idle")

    assert versions(sandbox).items() <= before.items()
    assert shadow.process.terminate() == 0
    assert lines()[-1]["decisions"] == 3
    assert "forbidden" not in shadow.process.output().lower()
    stage.forget_history()  # The stand-in has gone over the quota on purpose.
