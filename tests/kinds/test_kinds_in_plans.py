"""Every kind of job under `plan`, `why` and `snapshot`."""

import pytest
from hall import CLUSTER, EXAMPLES, QUEUE, REQUIRED, example, members, pod_group

import closeknit
from closeknit.sandbox import objects

RACK_ONE = ["k1-n1", "k1-n2", "k1-n3", "k1-n4"]
GANGS = {
    "jobset": [("JobSet", "jobset")],
    "pytorchjob": [("PyTorchJob", "pytorch")],
    "mpijob": [("MPIJob", "mpi")],
    "trainjob": [("TrainJob", "trainjob")],
    "rayjob": [("RayJob", "rayjob")],
    "raycluster": [("RayCluster", "raycluster")],
    "rayservice": [("RayService", "rayservice")],
    "tfjob": [("TFJob", "tfjob")],
    "paddlejob": [("PaddleJob", "paddlejob")],
    "xgboostjob": [("XGBoostJob", "xgboostjob")],
    "jaxjob": [("JAXJob", "jaxjob")],
    "appwrapper": [("AppWrapper", "appwrapper")],
    "sparkapplication": [("SparkApplication", "spark")],
    "cronjob": [("Job", "cronjob")],
    "in-house": [("Sweep", "sweep")],
    "leaderworkerset": [("LeaderWorkerSet", "lws-0"), ("LeaderWorkerSet", "lws-1")],
    "statefulset": [("StatefulSet", "statefulset")],
    "deployment": [("Pod", f"deployment-{index}") for index in range(4)],
    "pod": [("Pod", "pod")],
    "pod-group": [("PodGroup", "pod-group")],
    "coscheduling": [("PodGroup", "coscheduling")],
    "native-podgroup": [("PodGroup", "native")],
}


@pytest.fixture
def plan(ask, saved):
    """The entries by name, and the warnings."""

    def answer(*manifests):
        found = ask("plan", CLUSTER, saved(*manifests))
        return {each["name"]: each for each in found["workloads"]} | {"": found["warnings"]}

    return answer


def nodes(entry):
    return [pod["node"] for pod in entry["pods"] if pod["podSet"] not in ("head", "driver")]


def racks(entry):
    return {node[:2] for node in nodes(entry)}


def strangers(*names):
    (pod,) = example("pod")
    return [
        pod | {"metadata": {"name": f"on-{name}"}, "spec": pod["spec"] | {"nodeName": name}}
        for name in names
    ]


@pytest.mark.parametrize("file", sorted({p.stem for p in EXAMPLES.glob("*.yaml")} - {CLUSTER.stem}))
def test_each_example_fills_a_rack_in_rank_order_from_a_snapshot_too(ask, tmp_path, file):
    files, saved = (CLUSTER, EXAMPLES / f"{file}.yaml"), tmp_path / "snapshot.json"
    found = ask("plan", *files)
    entries = found["workloads"]
    assert [(each["kind"], each["name"]) for each in entries] == GANGS[file]
    assert [n for each in entries for n in nodes(each)] == RACK_ONE[: 1 if file == "pod" else 4]
    assert not found["warnings"]
    saved.write_bytes(closeknit.snapshot(*files))
    assert b"example.com/trainer" not in saved.read_bytes()
    assert ask("plan", saved) == found
    assert ask("why", entries[0]["name"], saved)["state"] == "admitted"


@pytest.mark.parametrize("file", ["coscheduling", "native-podgroup"])
def test_a_pod_group_waits_for_its_members_and_for_one_rack(plan, file):
    group, job = example(file)
    name = group["metadata"]["name"]
    assert (
        plan(group, job, strangers("k1-n1", "k2-n1"))[name]["reason"] == "TopologyPlacementFailed"
    )
    assert racks(plan(group, job, strangers("k1-n1"))[name]) == {"k2"}
    assert plan(job)[name]["message"] == f"PodGroup {name} does not exist."
    job["spec"]["parallelism"] = 3
    assert plan(group, job)[name]["message"] == "It has 3 of its 4 pods."


def test_a_pod_group_needs_no_kueue_object_but_takes_the_default_queue(ask, saved, plan):
    gang = [pod_group(minMember=4), *members(4)]
    (entry,) = ask("plan", saved(objects.racks([1], 3, 8), objects.racks([2], 4, 8), gang))[
        "workloads"
    ]
    assert {node[:3] for node in nodes(entry)} == {"r02"}
    small = objects.queue("default", 8)
    small[0]["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "kinds"
    assert "quota" in plan(small, gang)["group"]["message"].lower()


def test_kubernetes_own_pod_group_gives_its_priority_and_may_be_no_gang(plan):
    group, job = example("native-podgroup")
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 7}
    group["spec"]["priorityClassName"] = "high"
    assert plan(group, job, high | {"metadata": {"name": "high"}})["native"]["priority"] == 7
    group["spec"] = {"schedulingPolicy": {"basic": {}}}
    entries = plan(group, job, strangers(*RACK_ONE, "k2-n1", "k2-n2"))
    states = [each["state"] for name, each in entries.items() if name]
    assert sorted(states) == ["admitted", "admitted", "pending", "pending"]


def test_pods_beyond_a_groups_size_follow_it_one_by_one_to_its_rack(plan):
    pods = members(5)
    entries = plan(pod_group(minMember=2), pods)
    assert nodes(entries["group"]) == RACK_ONE[:2]
    assert nodes(entries["group-2"]) + nodes(entries["group-3"]) == RACK_ONE[2:]
    assert entries["group-4"]["state"] == "pending"
    entries = plan(pod_group(minMember=2), pods, strangers(*RACK_ONE, "k2-n1", "k2-n2", "k2-n3"))
    assert "beyond the 2 pods of group group" in entries["group-2"]["message"]
    for pod, node in zip(pods, RACK_ONE[:2], strict=False):
        pod["spec"]["nodeName"] = node
    entries = plan(pod_group(minMember=2), pods)
    assert [racks(entries[name]) for name in ("group", "group-2", "group-3")] == [{"k1"}] * 3
    assert entries["group-4"]["state"] == "pending"


def test_a_further_pod_waits_while_its_group_is_only_partly_released(plan):
    pods = members(3)
    pods[0]["spec"]["nodeName"] = "k1-n1"
    pods[1]["spec"]["nodeSelector"] = {"example.com/absent": "true"}
    further = plan(pod_group(minMember=2), pods)["group-2"]
    assert further["state"] == "pending"
    assert "beyond the 2 pods of group group" in further["message"]


@pytest.mark.parametrize(("pods", "rack", "started"), [(2, "k1", 2), (3, "k2", 3), (9, "k2", 4)])
def test_a_pod_group_takes_the_rack_that_holds_most_of_its_further_pods(plan, pods, rack, started):
    entries = plan(pod_group(minMember=2), members(pods), strangers("k1-n1", "k1-n2"))
    assert [n[:2] for name, each in entries.items() if name for n in nodes(each)] == [
        rack
    ] * started


def test_a_replica_set_that_names_the_coscheduling_plugin_is_planned_once(plan):
    group, job = example("coscheduling")
    template = job["spec"]["template"]
    template["spec"]["schedulerName"] = "scheduler-plugins-scheduler"
    maker = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}}
    maker["spec"] = {"replicas": 4, "template": template}
    entries = plan(group, maker)
    assert (nodes(entries["coscheduling"]), entries[""]) == (RACK_ONE, [])

    template["spec"]["schedulerName"] = "other"
    assert "schedulerName other" in plan(group, maker)[""][0]
    owner = {"kind": "Deployment", "name": "web", "controller": True}
    made = maker | {"metadata": {"name": "web-5d4f", "ownerReferences": [owner]}}
    assert plan(group, made, maker | {"kind": "Deployment"}).keys() == {"", "coscheduling"}


def test_defragmentation_spares_a_pod_that_nothing_would_make_again(plan):
    (job,), small = example("jobset"), strangers("k1-n1", "k2-n1")
    for pod in small:
        pod["metadata"]["labels"] = example("deployment")[0]["metadata"]["labels"]
    queue = next(each for each in example("0-cluster") if each["kind"] == "ClusterQueue")
    del queue["spec"]["preemption"]
    setting = [queue, objects.policy(defragmentation={"enabled": True}), job]
    assert plan(setting, small)["jobset"]["state"] == "pending"
    small[1]["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "deployment-5d4f"}]
    assert plan(setting, small)["jobset"]["evicts"] == ["default/on-k2-n1"]


def test_pods_made_after_a_group_has_run_are_a_new_gang_even_while_it_is_being_released(plan):
    def planned(created, bound=0):
        pods = members(4)
        for pod, node in zip(pods[: 2 + bound], RACK_ONE, strict=False):
            pod["spec"]["nodeName"] = node
        for pod in pods[:2]:
            pod["status"] = {"phase": "Succeeded", "startTime": "2026-01-01T10:00:00Z"}
        for pod in pods[2:]:
            pod["metadata"]["creationTimestamp"] = f"2026-01-01T{created}:00Z"
        return plan(pod_group(minMember=2), pods).keys() - {""}

    assert planned("09:59") == {"group-2", "group-3"}
    assert planned("11:00") == planned("11:00", bound=1) == {"group"}


def test_a_pod_group_of_unlike_pods_stays_in_the_one_domain_that_they_all_require(plan):
    pods = members(4)
    for pod, cpus in zip(pods, (1, 1, 2, 3), strict=True):
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = cpus
    gang = [pod_group(minMember=4), *pods]
    assert racks(plan(gang, strangers("k1-n1", "k1-n2"))["group"]) == {"k2"}
    assert plan(gang, strangers("k1-n1", "k2-n1"))["group"]["state"] == "pending"


@pytest.mark.parametrize("level", ["preferred", "required"])
def test_a_launcher_and_its_workers_pair_off_by_rank(ask, saved, level):
    (job,) = example("mpijob")
    job["metadata"]["labels"][QUEUE] = "team"
    for role in job["spec"]["mpiReplicaSpecs"].values():
        asked = role["template"]["metadata"]["annotations"]
        del asked[REQUIRED]
        asked[REQUIRED.replace("required", level)] = objects.BLOCK
    hall = saved(objects.racks([1, 2], 2, 8), objects.fabric(), objects.queue("team", 32), job)
    (entry,) = ask("plan", hall)["workloads"]
    assert nodes(entry) == ["r01-n01", "r01-n02", "r02-n01", "r02-n02"]


def test_a_job_sets_slices_are_its_jobs(plan):
    (job,) = example("jobset")
    template = job["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
    template["metadata"]["annotations"] = {
        REQUIRED.replace("required", "slice-required"): objects.RACK
    }
    entry = plan(job, strangers("k1-n1", "k2-n1"))["jobset"]
    assert [node[:2] for node in nodes(entry)] == ["k1", "k1", "k2", "k2"]


def test_running_inference_gives_way_to_training_pod_by_pod(plan):
    (deployment,), (job,) = example("deployment"), example("jobset")
    serving = strangers("k1-n1", "k1-n2", "k2-n1")
    for pod in serving:
        pod["metadata"]["labels"] = deployment["metadata"]["labels"]
        pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "deployment-5d4f"}]
    entries = plan(deployment, serving, job)
    assert entries["jobset"]["evicts"] == ["default/on-k2-n1"]
    assert entries.keys() == {"", "jobset", "on-k1-n1", "on-k1-n2", "on-k2-n1"}
    assert "can start again" in entries["on-k2-n1"]["message"]
    del serving[2]["metadata"]["ownerReferences"]
    assert "no controller will create them" in plan(serving, job)["on-k2-n1"]["message"]


def test_what_cannot_run_says_why(plan, run, saved):
    assert "torch-in-a-rack does not exist" in plan(example("trainjob")[1])["trainjob"]["message"]
    pods = example("pod-group")
    pods[0]["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "5"
    entry = plan(pods)["pod-group"]
    assert (entry["state"], "make them agree" in entry["message"]) == ("invalid", True)

    status, _, err = run("why", "coscheduled", CLUSTER, EXAMPLES / "coscheduling.yaml")
    assert (status, "ask about coscheduling" in err) == (2, True)
    assert "PodGroup default/group: it has no pods" in plan(pod_group())[""][0]


@pytest.mark.parametrize("file", ["deployment", "statefulset", "pod", "coscheduling"])
def test_a_bad_quantity_names_the_file_and_the_object(run, saved, file):
    *others, bad = example(file)
    spec = bad["spec"].get("template", bad)["spec"]
    spec["containers"][0]["resources"]["limits"]["cpu"] = "lots"
    path = saved(others, bad)
    status, _, err = run("plan", CLUSTER, path)
    assert status == 2
    assert f"{path}: {bad['kind']} default/{bad['metadata']['name']}: " in err
    assert "spec.containers[0].resources" in err
