"""Workloads that stand alone, whose pods another controller makes and kube-scheduler binds."""

import pytest
from offline import Offline
from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode
from closeknit.controller.state.unmanaged_pods import as_unmanaged
from closeknit.planner.matching import match
from closeknit.sandbox import objects

PLAIN = template()["spec"]
OWNER = {"apiVersion": "example.com/v1", "kind": "Solver", "name": "theirs", "uid": "s"}
TIES = [
    {"ownerReferences": [OWNER | {"controller": True}]},
    {"annotations": {keys.WORKLOAD: "theirs"}},
]


def workload(name, count):
    pods = {"name": "main", "count": count, "template": {"spec": PLAIN}}
    made = objects.kueue("Workload", name, spec={"queueName": "q", "podSets": [pods]})
    made["metadata"] |= TIES[0] if name == "theirs" else {}
    return made


def bound(node, tie):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"on-{node}", **tie}}
    return pod | {"spec": PLAIN | {"nodeName": node}, "status": {"phase": "Running"}}


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize("elsewhere", [False, True])
def test_its_pods_are_charged_once_wherever_they_are_bound(tie, elsewhere):
    cluster = Rehearsal(quota=64)
    cluster.apply(workload("theirs", 2))
    promised = cluster.controller.record("theirs").admission.nodes
    other = next(each for each in cluster.names(kinds.NODE) if each not in promised)
    nodes = {promised[1], other if elsewhere else promised[0]}
    cluster.apply(*(bound(node, tie) for node in nodes))
    for _ in range(2):
        record = cluster.controller.record("theirs")
        assert set(record.admission.nodes) == nodes and not record.condition("Evicted")
        assert record.pods.keys() == {f"default/on-{node}" for node in nodes}
        cluster.restart()
    cluster.apply(workload("rest", 6))
    assert cluster.controller.record("rest").admission


def test_its_pods_make_room_for_a_preemptor():
    cluster = Rehearsal(quota=64, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.apply(workload("theirs", 8))
    cluster.apply(*(bound(node, TIES[0]) for node in cluster.names(kinds.NODE)))
    urgent = workload("urgent", 1)
    urgent["spec"]["priority"] = 100
    cluster.apply(urgent)
    assert cluster.controller.record("urgent").admission
    assert cluster.controller.record("theirs").is_condition_true("Evicted")


def test_what_its_controller_reports_is_kept_and_acted_on():
    cluster = Rehearsal()
    cluster.apply(workload("theirs", 3))
    last = cluster.controller.record("theirs").admission.nodes[-1]
    cluster.apply(bound(last, TIES[0]))
    stored = cluster.get(kinds.WORKLOAD, "theirs")
    stored["status"]["reclaimablePods"] = [{"name": "main", "count": 2}]
    stored["status"]["conditions"].append({"type": "PodsReady", "status": "True"})
    cluster.apply(stored)
    for _ in range(2):
        record = cluster.controller.record("theirs")
        assert record.is_condition_true("PodsReady") and record.status.reclaimable_pods
        assert (record.admission.nodes, cluster.gpus_charged()) == ([last], 4)
        assert not record.condition("Evicted")
        cluster.restart()


def test_it_is_queued_again_when_it_asks_for_more():
    cluster = Rehearsal(quota=8)
    cluster.apply(workload("theirs", 1))
    cluster.apply(bound(*cluster.controller.record("theirs").admission.nodes, TIES[0]))
    cluster.edit(kinds.WORKLOAD, "theirs", podSets=workload("theirs", 3)["spec"]["podSets"])
    assert cluster.controller.record("theirs").admission is None


@pytest.mark.parametrize("tie", [*TIES, {}])
def test_a_standby_keeps_its_pods_whole(tie):
    pod = bound("n", tie) | {"spec": {"nodeName": "n", "priority": 0, "containers": []}}
    assert (as_unmanaged(decode(kinds.POD, pod)) is None) == bool(tie)


def running_job(**options):
    cluster = Rehearsal(**options)
    cluster.apply(manifest("batch/v1", "Job", "train", suspend=True, template=template()))
    record = cluster.controller.record("train")
    assert record.admission
    return cluster, record.desired_workload.metadata.name


def test_a_pod_that_names_a_jobs_workload_is_no_part_of_that_job():
    cluster, name = running_job()
    (own,) = cluster.controller.record("train").admission.nodes
    other = next(each for each in cluster.names(kinds.NODE) if each != own)
    cluster.apply(bound(other, TIES[0] | {"annotations": {keys.WORKLOAD: name}}))
    assert f"default/on-{other}" not in cluster.controller.record("train").pods
    _, strays, _ = match(cluster.inventory(), cluster.controller.sync.catalog)
    assert [pod.metadata.name for pod in strays] == [f"on-{other}"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_pod_that_names_a_workload_gets_no_gpus_where_all_must_be_queued(exists):
    closed = {"name": "default", "labels": {keys.QUEUED_ONLY: "true"}}
    cluster, name = running_job()
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": closed})
    meta = {"name": "stray", "annotations": {keys.WORKLOAD: name if exists else "none"}, **TIES[0]}
    spec = PLAIN | {"schedulingGates": [{"name": keys.TOPOLOGY_GATE}]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})
    assert cluster.get(kinds.POD, "stray")["spec"] == spec
    deletes = [delete for _, delete in cluster.controller.index.pods.orphans.due()]
    assert deletes == ([] if exists else [True])


def test_a_pod_that_looks_like_kueues_and_missed_the_webhook_names_no_submitter():
    meta = {
        "name": "lone",
        "labels": {keys.QUEUE: "q", keys.MANAGED: "true"},
        "annotations": {keys.WORKLOAD: "any", keys.SUBMITTER: "somebody-else"},
    }
    spec = PLAIN | {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    controller = Offline()
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
    controller.index.put_pod(controller.stored(pod))
    controller.index.settle()
    assert controller.record("lone").gang.user == ""
