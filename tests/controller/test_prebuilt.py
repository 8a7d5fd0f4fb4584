"""Jobs and pod groups that name a Workload which somebody else makes."""

import pytest
from rehearsal import Rehearsal, template

from closeknit.apis import keys, kinds
from closeknit.sandbox import objects

PLAIN = {"spec": template()["spec"]}
NAMES_IT = {keys.PREBUILT: "booked"}


def workload(count=2, name="main", **more):
    pods = {"name": name, "count": count, "template": PLAIN, **more}
    spec = {"queueName": "q", "priority": 7, "podSets": [pods]}
    return objects.kueue("Workload", "booked", spec=spec)


def job(name="train"):
    meta = {"name": name, "labels": {keys.QUEUE: "q", **NAMES_IT}}
    meta["annotations"] = {keys.STATE: keys.QUEUED}
    spec = {"parallelism": 2, "suspend": True, "template": PLAIN}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": spec}


def waits(cluster, name, saying):
    (planned,) = (each for each in cluster.plan().workloads if each.name == name)
    return saying in cluster.why(name).message and saying in planned.message


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_starts_in_the_room_that_its_workload_already_holds(restarts):
    cluster = Rehearsal(quota=8)
    cluster.apply(workload(topologyRequest={"required": objects.RACK}))
    held = cluster.controller.record("booked").admission
    cluster.put(job())
    cluster.restart() if restarts else cluster.rest()
    for _ in range(2):
        record = cluster.controller.record("train")
        assert (record.key, record.gang.priority) == ("default/booked", 7)
        assert record.admission.nodes == held.nodes and not record.condition("Evicted")
        assert not record.suspended and cluster.names(kinds.WORKLOAD) == ["booked"]
        cluster.restart()
    cluster.delete(kinds.JOB, "train")
    cluster.rest()
    assert not cluster.names(kinds.WORKLOAD)


def test_a_job_waits_until_its_workload_exists_matches_and_is_free():
    cluster = Rehearsal()
    cluster.apply(job())
    assert waits(cluster, "train", "booked does not exist")
    assert not cluster.names(kinds.WORKLOAD)
    cluster.apply(workload(3))
    assert waits(cluster, "train", "has other pod sets, counts or requests")
    cluster.edit(kinds.WORKLOAD, "booked", podSets=workload()["spec"]["podSets"])
    cluster.rest(5)
    assert cluster.controller.record("train").admission
    cluster.apply(job("second"))
    assert waits(cluster, "second", "belongs to another job")
    assert cluster.gpus_charged() == 8


def test_a_pod_group_takes_its_workload_once_it_is_whole():
    cluster = Rehearsal()
    cluster.apply(workload(name="servers"))
    for name in ("a", "b"):
        labels = {keys.POD_GROUP: "booked", **NAMES_IT}
        cluster.make_pod(name, template(), labels, {keys.GROUP_SIZE: "2"})
        cluster.rest(5)
    before = cluster.running()
    cluster.restart()
    assert cluster.running() == before and len(before) == 2
    assert cluster.names(kinds.WORKLOAD) == ["booked"] and cluster.gpus_charged() == 8
