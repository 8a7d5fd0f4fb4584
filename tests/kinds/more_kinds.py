"""Described kinds, RayService, AppWrapper and Spark in one story; labels; prebuilt Workloads.

test_kinds_on_a_cluster.py runs these.
"""

import json

import pytest
from barrier import catch_up
from hall import QUEUE, RACKS, example, nodes_of, uids
from lifecycles import assert_never_evicted, pod_specs
from operators import is_suspended

from closeknit.apis import keys
from closeknit.sandbox import ApiError, objects

FILES = ("tfjob", "rayservice", "appwrapper", "sparkapplication", "in-house")
PODS = 4 * len(FILES)


def small(file):
    """Its job, with two GPUs for each pod."""
    job = example(file)[-1]
    for spec in pod_specs(job):
        if resources := spec["containers"][0].get("resources"):
            resources["limits"][objects.GPU] = 2
    if file == "sparkapplication":
        job["spec"]["executor"]["gpu"]["quantity"] = 2
    return job


def test_each_is_admitted_guarded_kept_over_a_restart_preempted_and_admitted_again(hall, run):
    sandbox = hall.sandbox
    sandbox.spark_driver = sandbox.user("spark", "edit")
    submitted = hall.submit(list(map(small, FILES)))
    assert all(map(is_suspended, submitted))
    first = hall.running("", PODS)
    admitted = assert_never_evicted(hall, "")
    assert len(admitted) == len(FILES)
    for job in submitted:
        kind, name = job["kind"], job["metadata"]["name"]
        assert any({*nodes_of(hall.pods(name))} <= {*rack} for rack in RACKS)
        ungated = json.dumps(sandbox.get(kind, name)["spec"]).replace('x-k8s.io/topology"', 'x/y"')
        with pytest.raises(ApiError, match="must stay on every"):
            hall.user.patch(kind, name, {"spec": json.loads(ungated)})
    with pytest.raises(ApiError, match="second cluster"):
        upgrade = {"spec": {"rayClusterConfig": {"rayVersion": "9"}}}
        hall.user.patch("RayService", "rayservice", upgrade)
    _, uninstall, _ = run("uninstall", "--kubeconfig", sandbox.kubeconfig)
    assert "Sweep default/sweep" in uninstall and "Would suspend" not in uninstall

    hall.serve.restart()
    catch_up(sandbox)
    assert uids(hall.running("", PODS)) == uids(first)
    assert assert_never_evicted(hall, "") == admitted

    hall.occupy()
    for job in submitted:
        hall.reaches(job["metadata"]["name"], "QuotaReserved", "False", "WaitingForQuota")
        assert "x-k8s.io/topology" not in json.dumps(
            sandbox.get(job["kind"], job["metadata"]["name"])["spec"]
        )
    assert is_suspended(hall.user.patch("Sweep", "sweep", {"spec": {"control": {"paused": False}}}))
    sandbox.delete("Job", "urgent")
    hall.until(lambda: not hall.pods("urgent"), "the urgent job to go")
    hall.running("", PODS, without=first)
    sandbox.patch("Sweep", "sweep", {"status": {"phase": "Done"}}, subresource="status")
    hall.reaches("sweep", "Finished", saying="Succeeded")


def test_a_queue_label_that_would_reach_no_pod_is_refused_or_found_by_check(hall, run):
    sandbox, (cron,), (deployment,) = hall.sandbox, example("cronjob"), example("deployment")
    cron["spec"]["suspend"] = True
    hall.submit([cron])
    cron["metadata"] = {"name": "astray", **cron["spec"]["jobTemplate"].pop("metadata")}
    with pytest.raises(ApiError, match=r"no queue; put the label on spec\.jobTemplate"):
        sandbox.create(cron)
    with pytest.raises(ApiError, match=r"no queue; put the label on spec\.template"):
        sandbox.create(deployment | {"kind": "ReplicaSet"})

    del cron["metadata"]["labels"]
    hall.submit([cron])
    sandbox.patch("CronJob", "astray", {"metadata": {"labels": {QUEUE: "kinds"}}})
    status, out, _ = run("check", "--kubeconfig", sandbox.kubeconfig, "-o", "json")
    (found,) = (each for each in json.loads(out)["problems"] if each["severity"] == "error")
    assert (status, found["code"]) == (1, "runs-unqueued")
    assert found["message"].startswith("CronJob default/astray")


def test_an_unqueued_wrappers_job_is_queued_and_a_default_queue_refuses_nothing_new(hall):
    sandbox, (cron,), spark = hall.sandbox, example("cronjob"), small("sparkapplication")

    def child_of(name, **labels):
        wrapper = small("appwrapper") | {"metadata": {"name": name, "labels": labels}}
        wrapper["spec"]["components"][0]["template"]["metadata"]["name"] = name
        wrapper["spec"]["suspend"] = True
        hall.submit([wrapper])
        uid = sandbox.get("AppWrapper", name)["metadata"]["uid"]
        owner = {key: wrapper[key] for key in ("apiVersion", "kind")} | {"name": name, "uid": uid}
        job = objects.job(f"in-{name}", 1, queue="kinds", gpus=2)
        job["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        job["spec"]["suspend"] = False
        return job

    (inner,) = hall.submit([child_of("queued", **{QUEUE: "absent"})])
    assert not is_suspended(inner)
    sandbox.delete("Job", "in-queued")
    assert is_suspended(hall.submit([child_of("plain")])[0])
    hall.reaches("in-plain", "PodsReady")

    cron["spec"]["suspend"] = True
    cron["metadata"] = {"name": "by-default", **cron["spec"]["jobTemplate"].pop("metadata")}
    del spark["metadata"]["labels"]
    spark["spec"]["dynamicAllocation"] = {"enabled": True}
    sandbox.create(objects.kueue("LocalQueue", "default", spec={"clusterQueue": "kinds"}))
    try:
        _, stored = hall.submit([cron, spark])
    finally:
        sandbox.delete("LocalQueue", "default")
    assert not is_suspended(stored) and QUEUE not in stored["metadata"].get("labels", {})


def test_a_job_takes_its_prebuilt_workload_and_a_fast_group_starts_with_one_pod(hall):
    sandbox, (pod,) = hall.sandbox, example("pod")
    job = objects.job("prebuilt", 2, queue="kinds", gpus=8)
    job["metadata"]["labels"][keys.PREBUILT] = "own-prebuilt"
    pod["metadata"]["labels"][keys.POD_GROUP] = "fast"
    pod["metadata"]["annotations"] = {keys.GROUP_SIZE: "3", keys.FAST_ADMISSION: "true"}
    hall.submit([job, pod])
    hall.running("pod", 1)
    (fast,) = hall.reaches("fast", "Admitted")
    assert fast["status"]["admission"]["podSetAssignments"][0]["count"] == 3
    catch_up(sandbox)
    assert is_suspended(sandbox.get("Job", "prebuilt")) and not hall.workloads("prebuilt")

    pods = {"name": "main", "count": 2, "template": job["spec"]["template"]}
    spec = {"queueName": "kinds", "podSets": [pods]}
    sandbox.create(objects.kueue("Workload", "own-prebuilt", spec=spec))
    hall.running("prebuilt", 2)
    (workload,) = hall.reaches("prebuilt", "PodsReady")
    assert workload["metadata"]["ownerReferences"][0]["name"] == "prebuilt"
