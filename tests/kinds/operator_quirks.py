"""What the real operators do that a reader of their APIs would not expect.

test_kinds_on_a_cluster.py runs these, since a second module would install every CRD again.
"""

from copy import deepcopy

import pytest
from barrier import catch_up
from hall import RACKS, example, nodes_of, renamed, uids
from lifecycles import assert_never_evicted, pod_specs, restart_whole
from operators import KUBEFLOW, owner_reference, pod

from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.cluster import is_running


def ray_pods(hall, node_type):
    """The running pods of that type, once there are any."""
    labels = f"ray.io/node-type={node_type}"
    return hall.until(
        lambda: list(filter(is_running, hall.sandbox.list("Pod", labels=labels))), f"a {node_type}"
    )


def ray_status(hall, status):
    def probe():
        return hall.sandbox.get("RayJob", "rayjob").get("status", {}).get("jobDeploymentStatus")

    hall.until(lambda: probe() == status, f"the RayJob to be {status}")


def add_node(hall, name):
    """A node in a rack of its own, and a selector for it."""
    hall.sandbox.create(
        objects.node(name, {"example.com/pool": "kinds", objects.RACK: "k3"}, gpus=8)
    )
    return {objects.RACK: "k3"}


def test_a_train_job_keeps_the_runtime_that_it_was_submitted_with(hall):
    runtime, job = example("trainjob")
    del job["spec"]["trainer"]["numNodes"]
    runtime["spec"]["mlPolicy"]["numNodes"] = 3
    hall.occupy()
    hall.submit([runtime, job])
    hall.await_operator("TrainJob", "trainjob")
    runtime["spec"]["mlPolicy"]["numNodes"] = 2
    next(pod_specs(runtime))["nodeSelector"] = {objects.RACK: "absent"}
    hall.submit([runtime])

    hall.sandbox.delete("Job", "urgent")
    pods = hall.running("trainjob", 3)
    admitted = assert_never_evicted(hall, "trainjob")

    runtime["spec"]["mlPolicy"]["numNodes"] = 4
    del next(pod_specs(runtime))["nodeSelector"]
    later = job | {"metadata": job["metadata"] | {"name": "later"}}
    hall.submit([runtime])
    hall.submit([later])
    hall.running("later", 4)
    assert uids(hall.running("trainjob", 3)) == uids(pods)
    assert assert_never_evicted(hall, "trainjob") == admitted


def test_a_gpu_fault_spares_a_ray_head_and_a_lost_head_requeues_its_job(hall):
    sandbox, (job,) = hall.sandbox, example("rayjob")
    job["spec"]["submissionMode"] = "SidecarMode"
    cluster = job["spec"]["rayClusterSpec"]
    next(pod_specs(cluster["headGroupSpec"]))["nodeSelector"] = add_node(hall, "k3-n1")
    hall.submit([job])
    workers, (head,) = hall.running("rayjob", 4), ray_pods(hall, "head")
    ray_status(hall, "Running")

    add_node(hall, "k3-n2")
    fault = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
    sandbox.patch("Node", "k3-n1", fault, subresource="status", content_type=STRATEGIC_PATCH)
    catch_up(sandbox)
    assert uids(ray_pods(hall, "head")) == uids([head])
    assert_never_evicted(hall, "rayjob")

    sandbox.delete("Node", "k3-n1")
    workers = hall.running("rayjob", 4, without=workers)
    (head,) = ray_pods(hall, "head")
    assert nodes_of([head]) == ["k3-n2"]
    ray_status(hall, "Running")

    # As in a drain, where the head has a grace period.
    with sandbox.kubelet.hold_exit(pod=head["metadata"]["name"]):
        sandbox.delete("Pod", head["metadata"]["name"])
        hall.until(lambda: sandbox.get("RayJob", "rayjob")["spec"].get("suspend"), "a suspension")
    hall.running("rayjob", 4, without=workers)
    ray_status(hall, "Running")


@pytest.mark.parametrize("file", ["raycluster", "rayjob"])
def test_kuberays_redis_cleanup_runs_when_a_cluster_is_deleted_or_its_job_evicted(hall, file):
    sandbox, (job,) = hall.sandbox, example(file)
    cluster = job["spec"].get("rayClusterSpec", job["spec"])
    cluster["gcsFaultToleranceOptions"] = {"redisAddress": "redis.example.com:6379"}
    hall.submit([job])
    first = hall.running(file, 4)
    if file == "rayjob":
        hall.occupy()
        sandbox.kubelet.finish(*ray_pods(hall, "redis-cleanup"))
        sandbox.delete("Job", "urgent")
        hall.running(file, 4, without=first)
    sandbox.delete(job["kind"], file)
    sandbox.kubelet.finish(*ray_pods(hall, "redis-cleanup"))
    hall.until(lambda: not sandbox.list("RayCluster"), "the cluster to go")


def test_an_interactive_ray_job_that_waits_for_its_user_can_be_preempted(hall):
    (job,) = example("rayjob")
    job["spec"]["submissionMode"] = "InteractiveMode"
    del job["spec"]["entrypoint"]
    hall.submit([job])
    first = hall.running("rayjob", 4)
    ray_status(hall, "Waiting")
    hall.occupy()
    hall.sandbox.delete("Job", "urgent")
    hall.running("rayjob", 4, without=first)
    ray_status(hall, "Waiting")


def test_an_mpi_launcher_may_restart_until_its_workers_answer(hall):
    sandbox = hall.sandbox
    hall.submit(example("mpijob"))
    pods = hall.running("mpi", 4)
    hall.reaches("mpi", "PodsReady")

    def crash(ranked):
        containers = [each | {"restartCount": 4} for each in ranked["status"]["containerStatuses"]]
        status = {"conditions": [{"type": "Ready", "status": "False"}]}
        status["containerStatuses"] = containers
        sandbox.patch("Pod", ranked["metadata"]["name"], {"status": status}, subresource="status")

    crash(pods[0])
    catch_up(sandbox)
    assert_never_evicted(hall, "mpi")

    # A worker that fails alone among its peers does show a bad node.
    crash(pods[2])
    hall.running("mpi", 4, without=pods)
    (workload,) = hall.reaches("mpi", "PodsReady")
    assert [each["name"] for each in workload["status"]["closeknit"]["badNodes"]] == nodes_of(
        pods[2:3]
    )


def test_a_job_set_that_restarts_after_a_finished_stage_keeps_its_admission(hall):
    sandbox, (job_set,) = hall.sandbox, example("jobset")
    (workers,) = job_set["spec"]["replicatedJobs"]
    fetch = deepcopy(workers) | {"name": "fetch", "replicas": 1}
    fetch["template"]["spec"] |= {"parallelism": 1, "completions": 1}
    next(pod_specs(fetch))["nodeSelector"] = add_node(hall, "k3-n1")
    workers["dependsOn"] = [{"name": "fetch", "status": "Complete"}]
    job_set["spec"]["replicatedJobs"] = [fetch, workers]
    restart_whole(job_set["spec"])
    hall.submit([job_set])
    first = hall.running("jobset-fetch", 1)
    admitted = assert_never_evicted(hall, "jobset")
    sandbox.kubelet.finish(*first)
    pods = hall.running("jobset-workers", 4)

    sandbox.kubelet.fail(pods[0])
    sandbox.kubelet.finish(*hall.running("jobset-fetch", 1, without=first))
    again = hall.running("jobset-workers", 4, without=pods)
    assert nodes_of(again) == nodes_of(pods)
    assert assert_never_evicted(hall, "jobset") == admitted

    # The room that is kept for a restart is no reason to stop the stage that runs.
    sandbox.delete("Node", "k3-n1")
    catch_up(sandbox)
    assert uids(hall.running("jobset-workers", 4)) == uids(again)
    assert_never_evicted(hall, "jobset")


def test_the_release_timeout_waits_for_an_operator_that_is_still_creating_pods(hall):
    (job,) = example("mpijob")
    job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] = 39
    for role in job["spec"]["mpiReplicaSpecs"].values():
        del role["template"]["metadata"]
        role["template"]["spec"]["containers"][0]["resources"]["limits"][objects.GPU] = 1
    hall.submit([objects.policy(timeouts={"release": "4s"}), job])
    hall.running("mpi", 40)
    assert_never_evicted(hall, "mpi")


def test_an_operator_that_would_drop_the_gate_is_refused_until_it_is_upgraded(hall):
    sandbox, (runtime, job) = hall.sandbox, example("trainjob")
    hall.occupy()
    hall.submit([runtime, job])
    hall.reaches("trainjob", "QuotaReserved", "False", "WaitingForQuota")

    crd = "CustomResourceDefinition", "trainjobs.trainer.kubeflow.org"
    current = sandbox.get(*crd)["spec"]["versions"]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {"runtimeRef": anything, "trainer": anything, "suspend": {"type": "boolean"}}
    parts = {"spec": {"type": "object", "properties": fields}, "status": anything}
    old = current[0] | {"schema": {"openAPIV3Schema": {"type": "object", "properties": parts}}}
    fix = "install Kubeflow Trainer 2.2 or later"

    def is_refused():
        path = sandbox.resource("TrainJob").path("default")
        try:
            sandbox.connection.request("POST", f"{path}?dryRun=All", renamed(job, "new"))
        except ApiError as error:
            return fix in str(error)

    with hall.changed(crd[0], [crd[1]], *({"spec": {"versions": v}} for v in ([old], current))):
        hall.reaches("trainjob", "QuotaReserved", "False", fix)
        hall.until(is_refused, "a new job to be refused")
        sandbox.delete("Job", "urgent")
        hall.until(lambda: not sandbox.list("Pod"), "the other job to go")
        catch_up(sandbox)
        assert sandbox.get("TrainJob", "trainjob")["spec"]["suspend"]
    assert nodes_of(hall.running("trainjob", 4)) in RACKS


def test_a_pod_that_its_operator_creates_without_the_gate_rolls_the_job_back(hall):
    (job,) = example("pytorchjob")
    held = [{"name": "example.com/held"}]
    for spec in pod_specs(job):
        spec["schedulingGates"] = held
    (stored,) = hall.submit([job])
    hall.gated("pytorch", 4)
    template = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]
    ungated = pod("ungated", template, {f"{KUBEFLOW}replica-type": "master"})
    ungated["metadata"]["ownerReferences"] = [owner_reference(stored, "PyTorchJob")]
    hall.submit([ungated])
    hall.reaches("pytorch", "Evicted", saying="created ungated without the scheduling gate")


def test_a_leader_worker_sets_new_size_follows_its_operators_rollout(hall):
    if not hall.real_operators:
        pytest.skip("the stand-in has no rolling update; `make operators` runs this")
    sandbox = hall.sandbox
    hall.submit(example("leaderworkerset"))
    first = hall.running("lws", 4)
    with sandbox.kubelet.hold_start():
        sandbox.patch("LeaderWorkerSet", "lws", {"spec": {"leaderWorkerTemplate": {"size": 3}}})

        def bound_anew():
            return [p for p in hall.pods("lws-1") if "nodeName" in p["spec"] and not is_running(p)]

        hall.until(lambda: len(bound_anew()) == 3, "the last group to be placed at its new size")
        catch_up(sandbox)
        assert uids(hall.running("lws-0", 2)) == uids(first[:2])
    hall.running("lws", 6, without=first)
