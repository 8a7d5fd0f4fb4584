"""What a controller makes of the running jobs that Kueue admitted, with no control plane."""

from offline import Offline

from closeknit.controller.lifecycle.restore import restore
from closeknit.controller.state.record import Phase
from closeknit.sandbox import objects

N1, N2 = "r01-n01", "r01-n02"
GPU = "nvidia.com/gpu"


def taken_over(cluster, job, nodes, flavor=objects.FLAVOR):
    """`nodes` has each bound pod's, by index. Kueue's admission names none."""
    cluster.index.loading = True
    cluster.put_job(cluster.stored(job))
    for index, node in nodes.items():
        cluster.put_pod("a", index, node)
    count = job["spec"]["parallelism"]
    pod_set = {"name": "main", "count": count}
    spec = {"queueName": "q", "podSets": [pod_set | {"template": job["spec"]["template"]}]}
    given = pod_set | {"flavors": {GPU: flavor}, "resourceUsage": {GPU: 4 * count}}
    status = {"admission": {"clusterQueue": "q", "podSetAssignments": [given]}}
    workload = objects.kueue("Workload", "job-a", spec=spec, status=status)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "a", "controller": True}
    workload["metadata"]["ownerReferences"] = [owner]
    cluster.index.put_workload(cluster.stored(workload))
    restore(cluster.transitions, cluster.index, cluster.checks, cluster.now)
    return cluster.record("a")


def test_a_job_whose_last_pod_had_no_node_at_the_takeover_runs_on_once_it_has():
    cluster = Offline()
    cluster.put_pod("other", 0, N1)
    record = taken_over(cluster, objects.job("a", 2, queue="q"), {1: N2})
    assert (record.phase, record.admission.nodes) == (Phase.QUOTA_RESERVED, [N2])
    cluster.index.delete_pod("default/other-0")
    cluster.put_pod("a", 0, N1)
    for _ in range(2):
        cluster.review(record)
    assert (record.phase, record.admission.nodes) == (Phase.RELEASED, [N1, N2])
    assert record.status.closeknit.indexes == ()


def test_a_job_with_a_pod_still_to_bind_keeps_the_flavor_that_kueue_charged():
    queue, _ = objects.queue("q", 8)
    flavors = queue["spec"]["resourceGroups"][0]["flavors"]
    flavors.append(flavors[0] | {"name": "spot"})
    cluster = Offline(queue, objects.kueue("ResourceFlavor", "spot"), nodes=1)
    record = taken_over(cluster, objects.job("a", 2, queue="q"), {0: N1}, "spot")
    cluster.review(record)
    assert record.phase is Phase.QUOTA_RESERVED
    assert record.admission.quota.pod_sets[0].flavors == {GPU: "spot"}


def test_a_running_job_with_a_quantity_that_cannot_be_read_keeps_its_admission():
    cluster, job = Offline(), objects.job("a", 2, queue="q")
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "100E"
    record = taken_over(cluster, job, {0: N1, 1: N2})
    cluster.review(record)
    assert record.phase is Phase.RELEASED
    assert cluster.engine.admission(record.key).nodes == [N1, N2]
