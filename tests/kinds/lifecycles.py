"""Each operator's kind through a whole life: waiting, edits, restarts and deletion.

test_kinds_on_a_cluster.py runs these, beside its own tests of eviction and node failure.
"""

from copy import deepcopy

import pytest
from barrier import catch_up
from hall import RACKS, condition, example, nodes_of, on_real_operators, uids

from closeknit.sandbox import ApiError, objects

NAMES = {
    "jobset": "jobset",
    "trainjob": "trainjob",
    "pytorchjob": "pytorch",
    "mpijob": "mpi",
    "rayjob": "rayjob",
    "raycluster": "raycluster",
    "leaderworkerset": "lws",
}
"""The name of the job in each example."""


def pod_specs(tree):
    """Every pod spec in a manifest."""
    if isinstance(tree, dict) and "containers" in tree:
        yield tree
    elif isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from pod_specs(each)


def with_selector(job, selector):
    """The job's spec, with this node selector for every pod."""
    spec = deepcopy(job["spec"])
    for each in pod_specs(spec):
        each["nodeSelector"] = selector
    if job["kind"] == "TrainJob":
        role = {
            "name": "node",
            "template": {"spec": {"template": {"spec": {"nodeSelector": selector}}}},
        }
        patch = {"template": {"spec": {"replicatedJobs": [role]}}}
        others = [p for p in spec.get("runtimePatches", ()) if p["manager"] != "example.com/user"]
        own = {"manager": "example.com/user", "trainingRuntimeSpec": patch}
        spec["runtimePatches"] = [own, *others]
    return spec


def select_nodes(user, kind, name, selector):
    spec = with_selector(user.get(kind, name), selector)
    edit = [{"op": "replace", "path": "/spec", "value": spec}]
    user.patch(kind, name, edit, content_type="application/json-patch+json")


def restart_whole(job_set_spec):
    """A lost pod restarts the JobSet, which unlike a Job's own retry takes no ten seconds."""
    job_set_spec["failurePolicy"] = {"maxRestarts": 5}
    for role in job_set_spec["replicatedJobs"]:
        role["template"]["spec"]["backoffLimit"] = 0


def assert_never_evicted(hall, name):
    """Returns its admissions."""
    workloads = hall.reaches(name, "PodsReady")
    assert not [condition(each, "Evicted") for each in workloads if condition(each, "Evicted")]
    return [each["status"]["admission"] for each in workloads]


@pytest.mark.parametrize("file", [*NAMES, *on_real_operators("paddlejob", "jaxjob", "rayservice")])
def test_a_job_waits_is_edited_starts_restarts_and_is_deleted(hall, file):
    name = NAMES.get(file, file)
    sandbox, manifests = hall.sandbox, example(file)
    job, kind = manifests[-1], manifests[-1]["kind"]
    if kind in ("JobSet", "TrainJob"):
        first = manifests[0]["spec"]
        restart_whole(first.get("template", manifests[0])["spec"])
    job["spec"] = with_selector(job, {"example.com/zone": "absent"})
    hall.submit(manifests)
    hall.reaches(name, "QuotaReserved", "False", "selector")
    hall.await_operator(kind, name)
    assert not any(pod["spec"].get("nodeName") for pod in sandbox.list("Pod"))

    select_nodes(hall.user, kind, name, {objects.RACK: "k2"})
    pods = hall.running(name, 4)
    assert sorted(nodes_of(pods)) == RACKS[1]
    admitted = assert_never_evicted(hall, name)

    urgent = {"kueue.x-k8s.io/priority-class": "urgent"}
    sandbox.patch(kind, name, {"metadata": {"labels": urgent}})
    hall.until(lambda: {w["spec"]["priority"] for w in hall.workloads(name)} == {100}, "priority")
    # A LeaderWorkerSet would roll out. For a TrainJob, it is Trainer's own webhook that refuses.
    if kind != "LeaderWorkerSet" and (kind != "TrainJob" or hall.real_operators):
        with pytest.raises(ApiError, match=r"immutable|suspend"):
            select_nodes(hall.user, kind, name, {objects.RACK: "k1"})
    assert uids(hall.running(name, 4)) == uids(pods)

    sandbox.delete("Pod", pods[-1]["metadata"]["name"])
    assert nodes_of(hall.running(name, 4, without=pods[-1:])) == nodes_of(pods)
    assert assert_never_evicted(hall, name) == admitted

    sandbox.delete(kind, name)
    hall.until(lambda: not sandbox.list("Pod") and not hall.workloads(name), "it to go")


def test_a_restart_of_closeknit_and_of_the_operators_moves_no_pod_of_any_kind(hall):
    for file in NAMES:
        manifests = example(file)
        asked = [spec["containers"][0].get("resources") for spec in pod_specs(manifests)]
        asked.append(manifests[-1]["spec"].get("trainer", {}).get("resourcesPerNode"))
        for resources in filter(None, asked):
            resources["limits"][objects.GPU] = 2
        hall.submit(manifests)
    before = hall.running("", 4 * len(NAMES))
    admitted = assert_never_evicted(hall, "")

    if hall.real_operators:
        hall.real_operators.restart()
    hall.serve.restart()
    catch_up(hall.sandbox)
    assert uids(hall.running("", 4 * len(NAMES))) == uids(before)
    assert assert_never_evicted(hall, "") == admitted
