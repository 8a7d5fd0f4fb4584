"""What cannot be read takes room and is left running, in `serve`, in `plan` and in snapshots."""

import json

import pytest
from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory, Source
from closeknit.files.loader import take_documents
from closeknit.files.snapshots import write_snapshot
from closeknit.jobs import suspend
from closeknit.jobs.batch import INDEX
from closeknit.sandbox import objects

GPU, N1 = objects.GPU, "r01-n01"
HUGE = {"limits": {GPU: "4", "memory": "1e30"}, "requests": {GPU: "4", "memory": "1Gi"}}
NEW_OPERATOR = [{"key": "a", "operator": "SemverGt"}]
PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def spoil(cluster, kind, name, path, value):
    obj = tree = cluster.get(kind, name)
    *parents, last = (int(step) if step.isdecimal() else step for step in path.split("."))
    for step in parents:
        tree = tree[step]
    tree[last] = value
    cluster.apply(obj)


def stranger(name="other", node=N1, gpus=4):
    spec = template(gpus)["spec"] | {"nodeName": node}
    meta, status = {"name": name}, {"phase": "Running"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}


def submit(cluster, name, pods, **options):
    cluster.put(objects.job(name, pods, queue="q", **options))
    cluster.apply(suspend.queued(cluster.read(kinds.JOB, name)))
    return cluster.controller.record(name)


def run(cluster, name, pods):
    submit(cluster, name, pods)
    job = cluster.get(kinds.JOB, name)
    for index in range(pods):
        cluster.make_pod(f"{name}-{index}", job["spec"]["template"], {INDEX: str(index)}, None, job)
    cluster.rest()
    assert len(cluster.running()) == pods
    return cluster.running()


def plans(cluster):
    """The plan of the live cluster, which a snapshot of it must give too."""
    saved = Inventory()
    snapshot = write_snapshot(cluster.inventory(), cluster.controller.now, live=True)
    take_documents([json.loads(snapshot)], Source("saved.json"), saved)
    plan = cluster.plan()
    assert cluster.plan(saved) == plan
    return plan


def warned(cluster, *words):
    return any(all(word in each for word in words) for each in plans(cluster).warnings)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("spec.containers.0.resources", HUGE),
        ("spec.containers.0.resources", {"requests": {GPU: "1e30"}}),
        ("spec.containers.0.resources", {"limits": {GPU: "1e300"}}),
        ("spec.containers.0.resources", {"limits": {GPU: ["4"]}}),
        ("spec.containers", "all"),
        ("spec.tolerations", NEW_OPERATOR),
        ("status.startTime", "yesterday"),
    ],
)
def test_an_unreadable_pod_keeps_its_gpus_until_it_has_gone(path, value):
    cluster = Rehearsal(stranger(), nodes=1)
    spoil(cluster, kinds.POD, "other", path, value)
    for restarts in (False, True):
        if restarts:
            cluster.restart()
        assert submit(cluster, "wide", 2).admission is None
        (blocker,) = (each for each in cluster.why("wide").blockers if each.kind == "pod")
        assert "cannot be read" in blocker.message
        assert warned(cluster, "Pod default/other", path.split(".")[1], "counted as taken")
    cluster.delete(kinds.POD, "other")
    cluster.rest()
    assert cluster.controller.record("wide").admission
    assert cluster.controller.sync.warnings() == []


def test_a_daemon_with_an_unreadable_limit_takes_only_what_it_requests():
    cluster = Rehearsal(stranger(), nodes=1)
    resources = {"limits": {"memory": "1e30"}, "requests": {"memory": "1Gi"}}
    spoil(cluster, kinds.POD, "other", "spec.containers.0.resources", resources)
    assert N1 in submit(cluster, "wide", 2).admission.nodes


def test_an_unreadable_amount_follows_a_node_that_comes_later():
    cluster = Rehearsal(stranger(node="r03-n01"), nodes=1)
    spoil(cluster, kinds.POD, "other", "spec.containers.0.resources", {"limits": {GPU: "1e30"}})
    cluster.apply(*objects.racks([3], 1))
    assert submit(cluster, "wide", 3).admission is None


def test_in_a_file_an_unreadable_pod_is_still_an_error():
    pod, inventory = stranger(), Inventory()
    pod["spec"]["containers"][0]["resources"] = HUGE
    take_documents([pod], Source("pod.yaml"), inventory)
    with pytest.raises(InputError, match=r"pod\.yaml: Pod default/other: .*too large"):
        Rehearsal().plan(inventory)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("status.allocatable", {GPU: "1e30", "pods": "110"}),
        ("status.conditions.0.status", True),
        ("spec", {"taints": [{"key": "a", "effect": "NoWay"}]}),
    ],
)
def test_an_unreadable_node_keeps_its_pods_and_takes_no_more(path, value):
    cluster = Rehearsal(nodes=1)
    before, good = run(cluster, "a", 1), cluster.get(kinds.NODE, N1)
    assert before["a-0"][0] == N1
    spoil(cluster, kinds.NODE, N1, path, value)
    cluster.rest(3600)
    cluster.restart()
    cluster.rest(3600)
    assert (cluster.running(), cluster.stopped) == (before, [])
    assert warned(cluster, f"Node {N1}", "no more are placed there")
    cluster.delete(kinds.JOB, "a")
    cluster.delete(kinds.POD, "a-0")
    assert submit(cluster, "wide", 2).admission is None
    assert any("is unreadable" in each.message for each in cluster.why("wide").blockers)
    cluster.apply(good)
    assert cluster.controller.record("wide").admission


ASSIGNMENT = "status.admission.podSetAssignments.0"


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        (kinds.JOB, "spec.template.spec.containers.0.resources", HUGE),
        (kinds.JOB, "spec.template.spec.tolerations", NEW_OPERATOR),
        (kinds.JOB, "spec.parallelism", "two"),
        (kinds.JOB, "spec.template", "none"),
        (kinds.WORKLOAD, "spec.podSets", "none"),
        (kinds.WORKLOAD, f"{ASSIGNMENT}.resourceUsage", {GPU: "eight"}),
        (kinds.WORKLOAD, f"{ASSIGNMENT}.count", "two"),
        (kinds.WORKLOAD, f"{ASSIGNMENT}.topologyAssignment.slices", [{}]),
        (kinds.WORKLOAD, f"{ASSIGNMENT}.topologyAssignment.slices.0.domainCount", 9),
        (kinds.WORKLOAD, "status.admission", "yes"),
        (kinds.POD, "spec.containers.0.resources", HUGE),
    ],
)
@pytest.mark.parametrize("while_down", [False, True])
def test_a_running_job_keeps_its_pods_and_its_room(kind, path, value, while_down):
    cluster = Rehearsal(quota=8)
    before = run(cluster, "a", 2)
    if while_down:
        cluster.controller = None
    spoil(cluster, kind, cluster.names(kind)[0], path, value)
    cluster.restart()
    assert submit(cluster, "b", 1).admission is None
    cluster.rest(3600)
    assert (cluster.running(), cluster.stopped, cluster.gpus_charged()) == (before, [], 8)
    assert kind == kinds.WORKLOAD or warned(cluster, f"{kind.name} default/a", "(refused)")


def test_an_unreadable_job_is_not_preempted_until_it_is_mended():
    high = objects.kueue("WorkloadPriorityClass", "high", value=10)
    cluster = Rehearsal(high, quota=8, preemption=PREEMPTS)
    run(cluster, "a", 2)
    good = cluster.get(kinds.JOB, "a")
    spoil(cluster, kinds.JOB, "a", "spec.activeDeadlineSeconds", -1)
    assert "Unreadable" in [each.reason for each in cluster.controller.record("a").notices]
    urgent = submit(cluster, "urgent", 1, priority_class="high")
    assert urgent.admission is None
    assert any("cannot be read" in each.message for each in cluster.why("urgent").blockers)
    cluster.put(good)
    cluster.controller.decide()
    assert urgent.admission


def test_an_unreadable_job_that_has_lost_its_workload_is_adopted():
    cluster = Rehearsal(quota=8)
    before = run(cluster, "a", 2)
    spoil(cluster, kinds.JOB, "a", "spec.template.spec.tolerations", NEW_OPERATOR)
    cluster.delete(kinds.WORKLOAD, *cluster.names(kinds.WORKLOAD))
    cluster.restart()
    assert (cluster.running(), cluster.gpus_charged()) == (before, 8)


def test_an_unreadable_job_or_pod_waits_and_says_why():
    cluster = Rehearsal()
    job = objects.job("job", queue="q")
    job["metadata"]["annotations"] = {keys.STATE: keys.QUEUED}
    job["spec"]["suspend"] = True
    job["spec"]["template"]["spec"]["tolerations"] = NEW_OPERATOR
    cluster.make_pod("pod", {"spec": job["spec"]["template"]["spec"]}, {keys.QUEUE: "q"})
    cluster.apply(job)
    for name in ("job", "pod"):
        assert "SemverGt" in cluster.why(name).message
    assert ["SemverGt" in each.message for each in plans(cluster).workloads] == [True, True]


@pytest.mark.parametrize(
    ("path", "value"),
    [("spec.replicas", "two"), ("spec.template.spec.containers.0.resources", HUGE)],
)
def test_an_unreadable_stateful_set_keeps_its_replicas(path, value):
    cluster, owner = Rehearsal(), manifest("apps/v1", "StatefulSet", "db", template=template())
    cluster.apply(owner | {"spec": owner["spec"] | {"replicas": 2}})
    cluster.edit(kinds.STATEFUL_SET, "db", replicas=3)
    before = cluster.running()
    cluster.operates = False
    spoil(cluster, kinds.STATEFUL_SET, "db", path, value)
    cluster.restart()
    cluster.rest(3600)
    assert (cluster.running(), cluster.gpus_charged()) == (before, 12)
