"""Every kind of job under `serve`, from the files in examples/kinds."""

import json
import time
from contextlib import suppress

import pytest
from barrier import catch_up
from hall import (
    QUEUE,
    RACKS,
    example,
    is_gated,
    members,
    nodes_of,
    on_real_operators,
    pod_group,
    renamed,
    uids,
)
from late_pods import *  # noqa: F403
from lifecycles import *  # noqa: F403
from more_kinds import *  # noqa: F403
from operator_quirks import *  # noqa: F403
from operators import is_suspended
from resizing import *  # noqa: F403

import closeknit
from closeknit.install.webhooks import webhook_configuration
from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.cluster import is_running

SUSPENDABLE = ("jobset", "pytorchjob", "mpijob", "trainjob", "rayjob", "raycluster")
KUBEFLOW = ("tfjob", "paddlejob", "xgboostjob", "jaxjob")
ENDINGS = {
    "jobset": "Completed",
    "pytorchjob": "Succeeded",
    "mpijob": "Succeeded",
    "trainjob": "Complete",
}


def without_blanks(tree):
    """An operator's own writes spell out empty fields, and put quantities in quotes."""
    if isinstance(tree, list):
        return list(map(without_blanks, tree))
    if not isinstance(tree, dict):
        return tree and str(tree)
    return {key: kept for key, value in tree.items() if (kept := without_blanks(value))}


def finish(hall, kind, name):
    """A real operator works the status out from its pods. A stand-in's is written here."""
    sandbox = hall.sandbox
    if hall.real_operators:
        last = "job-name" if kind in ("RayJob", "MPIJob") else ""  # The submitter or the launcher.
        pods = hall.until(
            lambda: list(filter(is_running, sandbox.list("Pod", labels=last))), "pods"
        )
        hall.real_operators.dashboard.job_status = "SUCCEEDED"
        for pod in pods:
            with suppress(ApiError):  # The operator has cleaned it up.
                sandbox.kubelet.finish(pod)
        return
    status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
    if type_ := ENDINGS.get(kind.lower()):
        ending = {"type": type_, "status": "True", "reason": "Done", "message": "It is done."}
        status = {"conditions": [ending | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    sandbox.patch(kind, name, {"status": status}, subresource="status")


@pytest.mark.parametrize("file", [*SUSPENDABLE, *on_real_operators(*KUBEFLOW, "rayservice")])
def test_a_job_is_admitted_in_rank_order_preempted_whole_and_admitted_again(hall, run, file):
    sandbox = hall.sandbox
    submitted = hall.submit(example(file))[-1]
    kind, name = submitted["kind"], submitted["metadata"]["name"]
    assert is_suspended(submitted)
    first = hall.running(name, 4)
    assert nodes_of(first) in RACKS
    (_,) = hall.reaches(name, "PodsReady")
    ungated = json.dumps(sandbox.get(kind, name)["spec"]).replace('x-k8s.io/topology"', 'x/y"')
    # Trainer's own webhook and CRD refuse it before closeknit's policy is asked.
    trainers_own = hall.real_operators and kind == "TrainJob"
    with pytest.raises(ApiError, match="immutable" if trainers_own else "must stay on every"):
        sandbox.patch(kind, name, {"spec": json.loads(ungated)})
    _, uninstall, _ = run("uninstall", "--kubeconfig", sandbox.kubeconfig)
    assert f"{kind} default/{name}" in uninstall
    assert "Would suspend" not in uninstall

    hall.occupy()
    hall.reaches(name, "QuotaReserved", "False", "WaitingForQuota")
    assert not hall.pods(name)
    assert without_blanks(sandbox.get(kind, name)["spec"]) == without_blanks(submitted["spec"])

    sandbox.delete("Job", "urgent")
    assert nodes_of(hall.running(name, 4, without=first)) in RACKS
    if file not in ("raycluster", "rayservice"):
        finish(hall, kind, name)
        hall.reaches(name, "Finished", saying="Succeeded")


@pytest.mark.parametrize(
    ("file", "prefix", "gangs", "returns"),
    [
        ("leaderworkerset", "lws", 2, 4),
        ("statefulset", "statefulset", 1, 4),
        ("deployment", "deployment", 4, 4),
        ("coscheduling", "coschedul", 1, 4),
        ("pod-group", "pod-group", 1, 0),
        ("pod", "pod", 1, 0),
    ],
)
def test_gated_pods_are_released_deleted_on_preemption_and_queued_if_they_return(
    hall, file, prefix, gangs, returns
):
    submitted = hall.submit(example(file))[-1]
    first = hall.running(prefix, 1 if file == "pod" else 4)
    if gangs == 1:
        assert nodes_of(first) in [rack[: len(first)] for rack in RACKS]
    assert len(hall.reaches(prefix, "PodsReady")) == gangs
    if submitted["kind"] in ("Deployment", "StatefulSet", "LeaderWorkerSet", "Pod"):
        unqueued = {"metadata": {"labels": {QUEUE: None}}}
        with pytest.raises(ApiError, match="cannot be removed"):
            hall.sandbox.patch(submitted["kind"], submitted["metadata"]["name"], unqueued)

    hall.occupy()
    if not returns:
        hall.until(lambda: not hall.pods(prefix) and not hall.workloads(prefix), "it to go")
        return
    hall.gated(prefix, returns)
    hall.reaches(prefix, "QuotaReserved", "False", "WaitingForQuota")
    hall.sandbox.delete("Job", "urgent")
    hall.running(prefix, returns, without=first)
    if file == "coscheduling":
        assert not hall.sandbox.get("Job", "coscheduled")["status"].get("failed")


def test_a_pod_group_of_four_binds_nothing_at_three_and_lands_in_one_rack_at_four(hall):
    sandbox = hall.sandbox
    (taken,) = nodes_of(hall.occupy(1))
    hall.submit([pod_group(minMember=4, scheduleTimeoutSeconds=1), *members(3)])
    hall.reaches("group", "QuotaReserved", "False", "It has 3 of its 4 pods.")
    timeouts = "involvedObject.kind=PodGroup,reason=Timeout"
    hall.until(lambda: sandbox.list("Event", fields=timeouts), "its timeout to be reported")
    assert [is_gated(pod) for pod in hall.pods("group")] == [True] * 3

    def status(phase, **counts):
        wanted = ({"phase": phase} | counts).items()
        hall.until(
            lambda: wanted <= sandbox.get("PodGroup", "group").get("status", {}).items(), phase
        )

    status("Pending")
    sandbox.patch("PodGroup", "group", {"spec": {"scheduleTimeoutSeconds": None}})
    hall.submit(members(1, first=3))
    pods = hall.running("group", 4)
    assert nodes_of(pods) == next(rack for rack in RACKS if taken not in rack)
    hall.reaches("group", "QuotaReserved", saying="without quota")
    status("Running", running=4)

    # A fifth pod goes alone, but only to its group's rack.
    hall.submit(members(1, first=4))
    hall.reaches("group-4", "QuotaReserved", "False")
    sandbox.kubelet.finish(pods[1])
    assert nodes_of(hall.running("group-4", 1)) == nodes_of(pods[1:2])
    for pod in hall.running("group", 4):
        sandbox.kubelet.finish(pod)
    status("Finished", succeeded=5)
    hall.reaches("group", "Finished", saying="Succeeded")


def test_a_pod_group_that_cannot_be_released_within_its_timeout_gives_its_room_back(hall):
    pods = members(8, **{QUEUE: "kinds"})
    for pod in pods:
        del pod["metadata"]["annotations"]
    pods[0]["spec"]["schedulingGates"] = [{"name": "example.com/other"}]
    hall.submit([pod_group(minMember=8, scheduleTimeoutSeconds=1), *pods])
    hall.reaches("group", "Evicted", saying="within 1 s, so no pod was released")
    hall.submit(example("pod"))
    hall.running("pod", 1)
    hall.gated("group", 8)


@pytest.mark.parametrize(
    ("file", "prefix", "kept"),
    [
        ("jobset", "jobset", 3),
        ("trainjob", "trainjob", 3),
        ("pytorchjob", "pytorch", 3),
        ("raycluster", "raycluster", 2),
        ("statefulset", "statefulset", 3),
        ("coscheduling", "coschedul", 3),
        ("leaderworkerset", "lws", 2),
        ("mpijob", "mpi", 0),
        *on_real_operators(("paddlejob", "paddlejob", 3), ("jaxjob", "jaxjob", 3)),
    ],
)
def test_a_lost_node_moves_one_rank_where_the_kind_allows_it(hall, file, prefix, kept):
    sandbox, doomed = hall.sandbox, f"k1-n0-{file}"
    labels = {"example.com/pool": "kinds", objects.RACK: "k1"}
    sandbox.create(objects.node(doomed, labels, gpus=8))
    hall.occupy(4, node_selector={objects.RACK: "k2"})
    manifests = example(file)
    if file == "raycluster":  # With the head kept off the node, one replica of two hosts is lost.
        head = manifests[0]["spec"]["headGroupSpec"]["template"]["spec"]
        head["nodeSelector"] = {objects.RACK: "k2"}
    hall.submit(manifests)
    before = hall.running(prefix, 4)
    hall.reaches(prefix, "PodsReady")
    assert nodes_of(before)[0] == doomed

    sandbox.delete("Node", doomed)
    after = hall.running(prefix, 4, without=before[:1])
    assert len(uids(after) & uids(before)) == kept
    assert nodes_of(after) == (["k1-n4", *nodes_of(before)[1:]] if kept else RACKS[0])


@pytest.mark.parametrize("file", on_real_operators("tfjob", "xgboostjob"))
def test_a_job_that_outlives_no_pod_is_placed_again_whole_when_a_node_fails(hall, file):
    sandbox, doomed = hall.sandbox, f"k1-n0-{file}"
    sandbox.create(objects.node(doomed, {"example.com/pool": "kinds", objects.RACK: "k1"}, gpus=8))
    hall.occupy(4, node_selector={objects.RACK: "k2"})
    hall.submit(example(file))
    before = hall.running(file, 4)
    hall.reaches(file, "PodsReady")
    assert nodes_of(before)[0] == doomed

    faulty = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
    merged = "application/strategic-merge-patch+json"
    sandbox.patch("Node", doomed, faulty, subresource="status", content_type=merged)
    assert nodes_of(hall.running(file, 4, without=before)) == RACKS[0]


def test_an_ordered_stateful_set_starts_in_turn_and_may_be_resized(hall):
    sandbox, (ordered,) = hall.sandbox, example("statefulset")
    del ordered["spec"]["podManagementPolicy"]
    ordered["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][objects.GPU] = 4

    def reserved(gpus):
        def probe():
            found = (
                w.get("status", {}).get("admission", {}) for w in hall.workloads("statefulset")
            )
            assigned = (each for held in found for each in held.get("podSetAssignments", []))
            return sum(int(each["resourceUsage"][objects.GPU]) for each in assigned) == gpus

        hall.until(probe, f"{gpus} GPUs to be reserved")

    hall.submit([ordered])
    first = hall.running("statefulset", 4)
    sandbox.patch("StatefulSet", "statefulset", {"spec": {"replicas": 2}})
    assert uids(hall.running("statefulset", 2)) == uids(first[:2])
    reserved(8)

    # Its rack has room for eight.
    sandbox.patch("StatefulSet", "statefulset", {"spec": {"replicas": 10}})
    hall.reaches("statefulset-8-", "QuotaReserved", "False", saying=objects.RACK)
    second = hall.running("statefulset", 8)
    assert uids(first[:2]) < uids(second)
    assert sorted(set(nodes_of(second))) in RACKS

    sandbox.patch("StatefulSet", "statefulset", {"spec": {"replicas": 3}})
    assert uids(hall.running("statefulset", 3)) == uids(second[:3])
    reserved(12)

    sandbox.kubectl("delete", "statefulset", "statefulset", "--cascade=orphan")
    ordered["spec"]["replicas"] = 3
    hall.submit([ordered])
    hall.until(
        lambda: sandbox.get("StatefulSet", "statefulset")["status"]["replicas"] == 3, "adoption"
    )
    assert uids(hall.running("statefulset", 3)) == uids(second[:3])

    # A larger pod must not slip into the rank that was booked for a smaller one.
    template = example("statefulset")[0]["spec"]["template"]
    sandbox.patch("StatefulSet", "statefulset", {"spec": {"template": template}})
    hall.running("statefulset", 3, without=second)
    reserved(24)


def test_a_replacement_takes_the_failed_pods_rank_and_a_groups_name_can_be_used_again(hall):
    sandbox, manifests = hall.sandbox, example("pod-group")
    hall.submit(manifests)
    pods = hall.running("pod-group", 4)
    sandbox.kubelet.fail(pods[1])
    hall.reaches("pod-group", "PodsReady", "False")
    hall.occupy(1)
    hall.submit([renamed(manifests[1], "pod-group-again")])
    assert nodes_of(hall.running("pod-group-again", 1)) == nodes_of(pods[1:2])

    for pod in hall.running("pod-group", 4):
        sandbox.kubelet.finish(pod)
    hall.reaches("pod-group", "Finished", saying="Succeeded")
    time.sleep(1)  # Pods' times are in whole seconds.
    hall.submit([renamed(each, f"second-{each['metadata']['name']}") for each in manifests])
    assert nodes_of(hall.running("second", 4)) in RACKS


def test_the_default_queue_takes_groups_and_jobs_but_not_what_operators_make_of_them(hall):
    sandbox, (job_set,) = hall.sandbox, example("jobset")
    del job_set["metadata"]["labels"]
    taint = {"key": "example.com/gpu", "effect": "NoSchedule"}
    flavor = {"spec": {"tolerations": [taint | {"operator": "Exists"}]}}
    with (
        hall.changed("ResourceFlavor", ["kinds"], flavor, {"spec": {"tolerations": None}}),
        hall.changed(
            "Node",
            [*RACKS[0], *RACKS[1]],
            {"spec": {"taints": [taint]}},
            {"spec": {"taints": None}},
        ),
    ):
        sandbox.create(objects.kueue("LocalQueue", "default", spec={"clusterQueue": "kinds"}))
        hall.submit([job_set])
        hall.running("jobset", 4)
        hall.submit([pod_group(minMember=4), *members(4)])
        hall.running("group", 4)
        for name in ("jobset", "group"):
            (workload,) = hall.reaches(name, "PodsReady")
            assert workload["spec"]["queueName"] == "default"
        assert len(sandbox.list("Workload")) == 2
        hall.clear()
        sandbox.delete("LocalQueue", "default")


def test_a_restart_moves_no_pod_and_an_outage_stops_only_what_opts_in(hall):
    sandbox = hall.sandbox
    hall.submit([*example("trainjob"), pod_group(minMember=2), *members(2), *example("pod")])
    hall.submit(members(1, "waiting"))
    before = hall.running("", 7)
    for name in ("trainjob", "group", "pod"):
        hall.reaches(name, "PodsReady")
    (lost,) = hall.workloads("pod")
    kept = uids(hall.workloads("trainjob") + hall.workloads("group"))

    hall.serve.kill()
    # As if the controller had been killed between making the Workload and writing its status.
    sandbox.patch("Workload", lost["metadata"]["name"], {"status": None}, subresource="status")
    (plain,), (deployment,) = example("pod"), example("deployment")
    for refused in (renamed(plain, "other"), members(1, "other")[0], deployment):
        with pytest.raises(ApiError, match=r"closeknit\.dev"):
            sandbox.create(refused)
    plain["metadata"] = {"name": "unmanaged"}
    del plain["spec"]["containers"][0]["resources"]
    assert not is_gated(sandbox.create(plain))

    hall.serve.restart()
    hall.reaches("pod", "PodsReady")
    hall.submit([pod_group("waiting", minMember=1)])
    catch_up(sandbox)
    assert uids(before) < uids(hall.running("", 8))
    assert uids(hall.workloads("trainjob") + hall.workloads("group")) == kept


def test_no_gate_outlasts_what_it_waited_for(hall):
    sandbox = hall.sandbox
    hall.submit([pod_group(minMember=4), *members(2)])
    (lone,) = example("pod")
    lone["metadata"]["labels"][QUEUE] = "absent"
    hall.submit([lone])
    with hall.at_most_pods(5):
        hall.submit([objects.job("orphans", 3, queue="kinds", gpus=8)])
        hall.gated("", 5)
        sandbox.kubectl("delete", "job", "orphans", "--cascade=orphan")
    hall.running("orphans", 2)
    sandbox.delete("PodGroup", "group")
    sandbox.patch("Pod", "pod", {"metadata": {"labels": {QUEUE: "kinds"}}})
    hall.running("", 5)


def test_mistakes_are_refused_with_their_fix(hall):
    def spoilt(file, path, value):
        manifest = part = example(file)[-1]
        *parents, last = path.split()
        for key in parents:
            part = part[key]
        part[last] = value
        return manifest

    slices = "spec template metadata annotations kueue.x-k8s.io/podset-slice-size"
    exclusive = {"leaderworkerset.sigs.k8s.io/exclusive-topology": objects.RACK}
    subgroups = {"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": objects.RACK}
    workers = "spec leaderWorkerTemplate workerTemplate metadata annotations"
    for manifest, fix in (
        (spoilt("pod", "spec nodeName", "k1-n1"), "use a nodeSelector"),
        (spoilt("pod-group", "metadata annotations", {}), "add the annotation .*total-count"),
        (spoilt("statefulset", slices, "3"), "podset-slice-size"),
        (spoilt("deployment", "spec template spec nodeName", "k1-n1"), "use a nodeSelector"),
        (spoilt("leaderworkerset", "metadata annotations", exclusive), "podset-required-topology"),
        (spoilt("leaderworkerset", "metadata annotations", subgroups), "podset-slice-required"),
        (spoilt("leaderworkerset", workers, subgroups), "podset-slice-required"),
        (spoilt("rayjob", "spec shutdownAfterJobFinishes", False), "shutdownAfterJobFinishes"),
    ):
        with pytest.raises(ApiError, match=f"{manifest['kind']} default/.*{fix}"):
            hall.sandbox.create(manifest)


def test_a_kubeflow_job_that_its_user_resumes_stays_in_line(hall):
    hall.occupy()
    hall.submit(example("pytorchjob"))
    resumed = {"spec": {"runPolicy": {"suspend": False}}}
    assert is_suspended(hall.sandbox.patch("PyTorchJob", "pytorch", resumed))


def test_the_api_server_takes_the_webhook_for_kubernetes_own_pod_group(hall):
    """This one has no such pods, so the condition must let every pod by."""
    sandbox = hall.sandbox
    stored = sandbox.get("MutatingWebhookConfiguration", "closeknit")["webhooks"][0]["clientConfig"]
    untrusted = {"url": stored["url"].rpartition("/")[0]}
    made = webhook_configuration(untrusted, "nobody", native=True)
    (hook,) = (each for each in made["webhooks"] if each["name"].startswith("native"))
    marker = hook | {"name": "marker.example.com", "matchConditions": []}
    marker["objectSelector"] = {"matchLabels": {"marker": "yes"}}
    hall.submit([made | {"metadata": {"name": "native"}, "webhooks": [hook, marker]}])
    (pod,) = example("pod")

    def in_force():
        try:
            sandbox.create(pod | {"metadata": {"generateName": "m-", "labels": {"marker": "yes"}}})
        except ApiError as error:
            return "marker.example.com" in str(error)

    try:
        hall.kinds = ["Pod"]
        hall.until(in_force, "the webhook to be in force")
        assert not is_gated(sandbox.create(pod | {"metadata": {"name": "plain"}}))
    finally:
        sandbox.delete("MutatingWebhookConfiguration", "native")


def test_plan_and_why_see_what_serve_has_done_in_a_snapshot_too(hall, ask, tmp_path):
    hall.submit([*example("trainjob"), *example("leaderworkerset")])
    pods = hall.running("", 8)
    hall.submit([*example("coscheduling"), *example("rayjob")])
    for name in ("coscheduling", "rayjob"):
        hall.reaches(name, "QuotaReserved", "False", "WaitingForQuota")
    live, saved = ("--kubeconfig", hall.sandbox.kubeconfig), tmp_path / "snapshot.json"
    saved.write_bytes(closeknit.snapshot(kubeconfig=live[1]))
    for source in (live, (saved,)):
        plan = ask("plan", *source)
        assert [(each["kind"], each["name"], each["state"]) for each in plan["workloads"]] == [
            ("PodGroup", "coscheduling", "pending"),
            ("LeaderWorkerSet", "lws-0", "running"),
            ("LeaderWorkerSet", "lws-1", "running"),
            ("RayJob", "rayjob", "pending"),
            ("TrainJob", "trainjob", "running"),
        ]
        assert [pod["node"] for each in plan["workloads"] for pod in each["pods"]] == nodes_of(pods)
        assert not plan["warnings"]
        assert ask("why", "coscheduling", *source)["reason"] == "WaitingForQuota"
