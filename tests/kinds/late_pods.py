"""Gangs whose pods, or whose PodGroup, do not all arrive at once.

test_kinds_on_a_cluster.py runs these, since a second module would install every CRD again.
"""

import json
from copy import deepcopy

import pytest
from barrier import catch_up
from hall import RACKS, condition, example, is_gated, members, nodes_of, pod_group

from closeknit.controller.reconcilers.orphan_pods import _GRACE, _PAUSE
from closeknit.sandbox import objects


def launcher_last(spec):
    spec["launcherCreationPolicy"] = "WaitForWorkersReady"


def submitter_last(spec):
    (workers,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    workers["replicas"] = 3
    spec["submitterPodTemplate"] = {
        "spec": workers["template"]["spec"] | {"restartPolicy": "Never"}
    }


def leader_first(spec):
    spec |= {"replicas": 1, "startupPolicy": "LeaderReady"}
    spec["leaderWorkerTemplate"]["size"] = 4


@pytest.mark.parametrize(
    ("file", "stage", "at_first"),
    [
        ("mpijob", launcher_last, 3),
        ("rayjob", submitter_last, 3),
        ("leaderworkerset", leader_first, 1),
    ],
)
def test_a_first_stage_is_released_alone_and_the_next_finds_its_room(hall, file, stage, at_first):
    (job,) = example(file)
    name = job["metadata"]["name"]
    stage(job["spec"])
    with hall.sandbox.kubelet.hold_start():
        hall.submit([job])
        (booked,) = hall.reaches(name, "QuotaReserved")

        def bound():
            return sum("nodeName" in pod["spec"] for pod in hall.pods(name))

        hall.until(lambda: bound() == at_first, "the first stage to be bound")
        catch_up(hall.sandbox)
        assert bound() == at_first
    assert len(set(nodes_of(hall.running(name, 4)))) == 4
    (workload,) = hall.reaches(name, "PodsReady")
    assert workload["status"]["admission"] == booked["status"]["admission"]
    assert not condition(workload, "Evicted")


def test_a_later_stage_keeps_its_room_and_is_released_whole(hall):
    sandbox, (job_set,) = hall.sandbox, example("jobset")
    (workers,) = job_set["spec"]["replicatedJobs"]
    first = deepcopy(workers) | {"name": "fetch", "replicas": 1}
    first["template"]["spec"] |= {"parallelism": 1, "completions": 1}
    workers["dependsOn"] = [{"name": "fetch", "status": "Complete"}]
    job_set["spec"]["replicatedJobs"] = [first, workers]
    hall.submit([job_set])
    (fetch,) = hall.running("jobset", 1)
    hall.reaches("jobset", "PodsReady")

    with hall.at_most_pods(3):
        sandbox.kubelet.finish(fetch)
        hall.gated("jobset-workers", 3)
        hall.reaches("jobset", "PodsReady", "False")
        assert all(map(is_gated, hall.pods("jobset-workers")))
    assert nodes_of(hall.running("jobset-workers", 4)) in RACKS
    (workload,) = hall.reaches("jobset", "PodsReady")
    assigned = workload["status"]["admission"]["podSetAssignments"]
    assert sum(each["count"] for each in assigned) == 4
    assert not condition(workload, "Evicted")


def test_a_job_larger_than_its_pod_group_runs_whole_without_the_plugins_scheduler(hall):
    group, job = example("coscheduling")
    group["spec"]["minMember"] = 2
    job["spec"]["template"]["spec"]["schedulerName"] = "scheduler-plugins-scheduler"
    hall.occupy(2, node_selector={objects.RACK: "k1"})
    with hall.at_most_pods(4):
        hall.submit([group, job])
        hall.running("coscheduled", 2)
    assert {node[:2] for node in nodes_of(hall.running("coscheduled", 4))} == {"k2"}


def test_a_job_that_is_queued_itself_needs_no_plugins_scheduler_either(hall):
    group, job = example("coscheduling")
    job["metadata"]["labels"] = group["metadata"].pop("labels")
    job["spec"]["template"]["spec"]["schedulerName"] = "coscheduler"
    hall.submit([group, job])
    assert {pod["spec"]["schedulerName"] for pod in hall.running("coscheduled", 4)} == {
        "default-scheduler"
    }
    assert [each["metadata"]["name"][:4] for each in hall.workloads("")] == ["job-"]


def test_pods_wait_for_a_pod_group_that_was_deleted_before_they_came(hall):
    sandbox = hall.sandbox
    hall.submit([pod_group(minMember=1), *members(1)])
    (old,) = hall.running("group", 1)
    sandbox.kubelet.finish(old)
    hall.reaches("group", "Finished")
    sandbox.delete("PodGroup", "group")
    hall.submit(members(4, first=1))
    # After the grace, the pods that it left behind would go singly. A loop looks before and after.
    catch_up(sandbox, timers=_GRACE + 3 * _PAUSE)
    hall.reaches("group", "QuotaReserved", "False", "PodGroup group does not exist")
    hall.submit([pod_group(minMember=4)])
    assert len({node[:2] for node in nodes_of(hall.running("group", 4))}) == 1
    # The pod that succeeded under the first PodGroup takes no place in the second.
    (workload,) = hall.reaches("group", "PodsReady")
    assert [each["count"] for each in workload["status"]["admission"]["podSetAssignments"]] == [4]


def test_the_dashboard_draws_by_a_policy_where_there_is_no_topology(hall):
    def drawn():
        halls = json.loads(hall.serve.get("/api/overview")[1]).get("halls", ())
        return [(each["topology"], each["levels"]) for each in halls]

    level = {"name": "rack", "labelKey": objects.RACK, "weight": 50}
    policy = objects.policy(levels=[level]) | {"kind": "TopologyPolicy"}
    hall.submit([policy])
    hall.until(lambda: drawn() == [("kinds", [objects.RACK])], "the Topology to be drawn")
    topology = next(each for each in example("0-cluster") if each["kind"] == "Topology")
    hall.sandbox.delete("Topology", "kinds")
    try:
        hall.until(lambda: drawn() == [("default", [objects.RACK])], "the policy to be drawn")
    finally:
        hall.sandbox.apply([topology])
