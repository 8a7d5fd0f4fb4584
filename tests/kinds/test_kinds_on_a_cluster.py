"""Every kind of job under `serve`, from the files in examples/kinds."""

import json

import pytest
from hall import QUEUE, example, is_gated, nodes_of
from operators import is_suspended

from closeknit.sandbox import ApiError, objects

RACKS = [[f"k{rack}-n{slot}" for slot in (1, 2, 3, 4)] for rack in (1, 2)]
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
SUSPENDABLE = ("jobset", "pytorchjob", "mpijob", "trainjob", "rayjob", "raycluster")
ENDINGS = {
    "jobset": "Completed",
    "pytorchjob": "Succeeded",
    "mpijob": "Succeeded",
    "trainjob": "Complete",
}


def finish(sandbox, kind, name):
    status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
    if type_ := ENDINGS.get(kind.lower()):
        ending = {"type": type_, "status": "True", "reason": "Done", "message": "It is done."}
        status = {"conditions": [ending | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    sandbox.patch(kind, name, {"status": status}, subresource="status")


def members(count, group="group", first=0, **more_labels):
    """Bare pods of a Coscheduling PodGroup, with no word of Kueue's queues."""
    made = []
    for index in range(first, first + count):
        (pod,) = example("pod")
        labels = {"scheduling.x-k8s.io/pod-group": group, **more_labels}
        annotations = {REQUIRED: objects.RACK}
        made.append(
            pod
            | {
                "metadata": {
                    "name": f"{group}-{index}",
                    "labels": labels,
                    "annotations": annotations,
                }
            }
        )
    return made


def pod_group(name="group", **spec):
    return example("coscheduling")[0] | {"metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize("file", SUSPENDABLE)
def test_a_job_is_admitted_in_rank_order_preempted_whole_and_admitted_again(hall, file):
    sandbox = hall.sandbox
    submitted = hall.submit(example(file))[-1]
    kind, name = submitted["kind"], submitted["metadata"]["name"]
    assert is_suspended(submitted)
    first = hall.running(name, 4)
    assert nodes_of(first) in RACKS
    (_,) = hall.reaches(name, "PodsReady")
    ungated = json.dumps(sandbox.get(kind, name)["spec"]).replace('x-k8s.io/topology"', 'x/y"')
    with pytest.raises(ApiError, match="must stay on every template"):
        sandbox.patch(kind, name, {"spec": json.loads(ungated)})

    hall.occupy()
    hall.reaches(name, "QuotaReserved", "False", "WaitingForQuota")
    assert not hall.pods(name)
    restored = json.dumps(sandbox.get(kind, name)["spec"]).replace('"metadata": {}, ', "")
    assert json.loads(restored) == submitted["spec"]

    sandbox.delete("Job", "urgent")
    assert nodes_of(hall.running(name, 4, without=first)) in RACKS
    if file != "raycluster":
        finish(sandbox, kind, name)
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
    assert sandbox.get("PodGroup", "group")["status"]["phase"] == "Pending"

    def status(phase, **counts):
        wanted = ({"phase": phase} | counts).items()
        hall.until(lambda: wanted <= sandbox.get("PodGroup", "group")["status"].items(), phase)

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
