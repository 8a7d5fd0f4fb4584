"""Jobs that already run when an upgrade first makes closeknit read their kind."""

import pytest
from rehearsal import Rehearsal, template

from closeknit.apis import keys, kinds
from closeknit.apis.codec import encode
from closeknit.sandbox import objects

KUBEFLOW = "training.kubeflow.org/"
NODES = ("r01-n01", "r01-n02")
FLAVOR = objects.fabric()[-1]["metadata"]["name"]
PLAIN = {"spec": template()["spec"]}
WRAPPED = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "spec": {"replicas": 2, "template": PLAIN},
}
CASES = {
    kinds.JAX_JOB: (
        {"jaxReplicaSpecs": {"Worker": {"replicas": 2, "template": PLAIN}}},
        {"startTime": "2026-01-01T00:00:00Z"},
        "worker",
        {f"{KUBEFLOW}replica-type": "worker"},
    ),
    kinds.APP_WRAPPER: (
        {"components": [{"template": WRAPPED}]},
        {"phase": "Running"},
        "job-0",
        {"workload.codeflare.dev/appwrapper": "job"},
    ),
}
each_kind = pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.name)


def stored(kind, name, spec, status=None, owner=None, labels=None):
    meta = {"name": name, "labels": {keys.QUEUE: "q"} if labels is None else labels}
    meta |= {"ownerReferences": [owner]} if owner else {}
    typed = {"apiVersion": kind.api_version, "kind": kind.name}
    return typed | {"metadata": meta, "spec": spec, "status": status or {}}


def reference(cluster, kind, name):
    uid = cluster.get(kind, name)["metadata"]["uid"]
    return {"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}


OLDER = {
    kinds.PYTORCH_JOB: (
        {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": PLAIN}}},
        *CASES[kinds.JAX_JOB][1:],
    ),
    kinds.JOB: ({"parallelism": 2, "template": PLAIN}, CASES[kinds.JAX_JOB][1], "main", {}),
}


def before_the_upgrade(kind, *pod_labels):
    """The job and its pods are on the cluster, where no controller has read them."""
    cluster, (spec, status, _, own) = Rehearsal(), (CASES | OLDER)[kind]
    cluster.controller = None
    cluster.put(stored(kind, "job", spec, status))
    owner = reference(cluster, kind, "job")
    if kind == kinds.APP_WRAPPER:
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "job", "uid": "x"}
    for index, node in enumerate(NODES):
        bound = PLAIN["spec"] | {"nodeName": node}
        labels = own | (pod_labels[index] if pod_labels else {})
        cluster.put(stored(kinds.POD, f"job-{index}", bound, {"phase": "Running"}, owner, labels))
    return cluster


def runs_on(cluster, before):
    for _ in range(2):
        cluster.restart()
        cluster.rest(3600)
    records = cluster.controller.transitions.records.values()
    return all(each.admission for each in records) and cluster.running() == before


@each_kind
def test_one_that_ran_with_no_queue_is_charged_where_it_runs(kind):
    cluster = before_the_upgrade(kind)
    assert runs_on(cluster, cluster.running())
    assert cluster.controller.record("job").admission.nodes == [*NODES]
    assert cluster.gpus_charged() == 8


def admitted_by_kueue(kind, labels):
    cluster, pod_set = before_the_upgrade(kind, labels, labels), (CASES | OLDER)[kind][2]
    pods = {"name": pod_set, "count": 2, "template": PLAIN}
    usage = {"flavors": {objects.GPU: FLAVOR}, "resourceUsage": {objects.GPU: "8"}}
    admission = {"clusterQueue": "q", "podSetAssignments": [{"name": pod_set, "count": 2, **usage}]}
    status = {"admission": admission, "closeknit": {"queue": "q"}}
    spec = {"queueName": "q", "podSets": [pods]}
    cluster.put(stored(kinds.WORKLOAD, "kueues", spec, status, reference(cluster, kind, "job"), {}))
    return cluster


@pytest.mark.parametrize("labels", [{}, {keys.QUEUE: "q"}], ids=["plain", "labelled"])
@pytest.mark.parametrize("kind", CASES | OLDER, ids=lambda kind: kind.name)
def test_one_that_kueue_admitted_keeps_its_workload(kind, labels):
    cluster = admitted_by_kueue(kind, labels)
    assert runs_on(cluster, cluster.running())
    assert cluster.names(kinds.WORKLOAD) == ["kueues"]
    assert cluster.controller.record("job").status.closeknit.released_at
    assert cluster.gpus_charged() == 8


@each_kind
def test_a_labelled_replacement_takes_its_rank_under_kueues_workload(kind):
    cluster = admitted_by_kueue(kind, {keys.QUEUE: "q"})
    cluster.restart()
    lost = cluster.get(kinds.POD, "job-1")
    cluster.delete(kinds.POD, "job-1")
    gated = PLAIN["spec"] | {"schedulingGates": [{"name": keys.TOPOLOGY_GATE}]}
    lost["metadata"]["name"] = "job-2"
    cluster.apply(lost | {"spec": gated, "status": {}})
    assert len(cluster.running()) == 2 and runs_on(cluster, cluster.running())
    assert cluster.names(kinds.WORKLOAD) == ["kueues"]
    assert cluster.gpus_charged() == 8


@each_kind
def test_one_with_only_some_pods_in_gangs_of_their_own_is_left_alone(kind):
    cluster = before_the_upgrade(kind, {keys.QUEUE: "q"}, {})
    assert runs_on(cluster, cluster.running())
    assert cluster.controller.record("job") is None
    assert cluster.gpus_charged() == 4


def test_a_ray_services_cluster_that_was_queued_by_itself_stays_so():
    cluster, spec = Rehearsal(), {"headGroupSpec": {"template": PLAIN}}
    child = stored(kinds.RAY_CLUSTER, "child", spec | {"suspend": True})
    child["metadata"]["annotations"] = {keys.STATE: keys.QUEUED}
    cluster.apply(child)
    head = encode(cluster.read(kinds.RAY_CLUSTER, "child"))["spec"]["headGroupSpec"]["template"]
    child = cluster.get(kinds.RAY_CLUSTER, "child")
    cluster.make_pod("head", head, {"ray.io/node-type": "head"}, owner=child)
    cluster.rest()

    cluster.controller = None
    status = {"activeServiceStatus": {"rayClusterName": "child"}}
    cluster.put(stored(kinds.RAY_SERVICE, "service", {"rayClusterConfig": spec}, status))
    child["metadata"]["ownerReferences"] = [reference(cluster, kinds.RAY_SERVICE, "service")]
    cluster.put(child)
    assert runs_on(cluster, {"head": cluster.running()["head"]})
    assert cluster.controller.record("service") is None
    assert cluster.gpus_charged() == 4


def test_pods_that_were_queued_by_their_own_label_stay_so():
    cluster, role = Rehearsal(), {"replicas": 1, "template": template()}
    cluster.controller = None
    spec, status = {"jaxReplicaSpecs": {"Worker": role}}, CASES[kinds.JAX_JOB][1]
    cluster.put(stored(kinds.JAX_JOB, "job", spec, status))
    cluster.make_pod("job-0", template(), owner=cluster.get(kinds.JAX_JOB, "job"))
    cluster.restart()
    assert runs_on(cluster, {"job-0": cluster.running()["job-0"]})
    assert cluster.controller.record("job") is None
    assert cluster.gpus_charged() == 4


def test_one_whose_operator_put_its_pods_in_a_pod_group_is_left_alone():
    cluster, (spec, status, _, own) = Rehearsal(), CASES[kinds.JAX_JOB]
    cluster.controller = None
    cluster.put(stored(kinds.JAX_JOB, "job", spec, status))
    cluster.put(stored(kinds.POD_GROUP, "group", {"minMember": 2}))
    for name in ("job-0", "job-1"):
        labels = own | {keys.COSCHEDULING: "group"}
        cluster.make_pod(name, PLAIN, labels, owner=cluster.get(kinds.JAX_JOB, "job"))
    cluster.restart()
    assert len(cluster.running()) == 2 and runs_on(cluster, cluster.running())
    assert cluster.controller.record("job") is None
    assert [each.name for each in cluster.plan().workloads] == ["group"]
    assert cluster.gpus_charged() == 8
