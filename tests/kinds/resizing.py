"""Jobs that change size under `serve`. `test_kinds_on_a_cluster` collects these."""

import pytest
from hall import RACKS, example, nodes_of, on_real_operators, uids

from closeknit.apis import keys
from closeknit.sandbox import objects

__all__ = [
    "test_a_job_starts_in_part_and_an_elastic_one_grows_and_yields",
    "test_ray_follows_its_autoscaler",
]


def sized(name, pods, annotations, **options):
    job = objects.job(name, pods, queue="kinds", gpus=8, **options)
    job["metadata"]["annotations"] = annotations
    return job


def waits_because(hall, name):
    def probe():
        (workload,) = hall.workloads(name)
        return workload["status"]["closeknit"].get("explanation")

    return hall.until(probe, f"why {name} does not grow")["message"]


def test_a_job_starts_in_part_and_an_elastic_one_grows_and_yields(hall):
    sandbox = hall.sandbox

    def size(name):
        spec = sandbox.get("Job", name)["spec"]
        return spec["parallelism"], spec["completions"]

    hall.submit([sized("elastic", 2, {keys.ELASTIC: "true"}, required=objects.RACK)])
    first = hall.running("elastic", 2)
    sandbox.patch("Job", "elastic", {"spec": {"parallelism": 5, "completions": 5}})
    grown = hall.running("elastic", 4)
    assert uids(first) < uids(grown)
    assert nodes_of(grown) in RACKS
    assert "1 more pod waits" in waits_because(hall, "elastic")

    notes = {keys.MIN_PARALLELISM: "4", keys.EQUAL_COMPLETIONS: "true"}
    hall.submit([sized("part", 7, notes)])
    part = hall.running("part", 4)
    assert size("part") == (4, 4)

    hall.occupy(2)
    assert uids(hall.running("elastic", 2)) == uids(first)
    assert uids(hall.running("part", 4)) == uids(part)
    assert not sandbox.get("Job", "elastic")["status"].get("failed")

    (workload,) = hall.workloads("part")
    sandbox.patch("Workload", workload["metadata"]["name"], {"spec": {"active": False}})
    hall.until(lambda: size("part") == (7, 7), "its own size")
    sandbox.delete("Job", "urgent")
    assert uids(first) < uids(hall.running("elastic", 4))


@pytest.mark.parametrize("file", ["rayjob", *on_real_operators("raycluster")])
def test_ray_follows_its_autoscaler(hall, file):
    sandbox, job = hall.sandbox, example(file)[-1]
    name, spec = job["metadata"]["name"], job["spec"].get("rayClusterSpec", job["spec"])
    job["metadata"]["annotations"] = {keys.ELASTIC: "true"}
    spec["enableInTreeAutoscaling"] = True
    spec["workerGroupSpecs"][0] |= {"replicas": 1, "minReplicas": 0, "maxReplicas": 9}
    spec["workerGroupSpecs"][0]["numOfHosts"] = 1

    def scale(replicas, without=()):
        """As the autoscaler does it: on the cluster, and not as its operator."""
        (cluster,) = sandbox.list("RayCluster")
        (group,) = cluster["spec"]["workerGroupSpecs"]
        idle = [pod["metadata"]["name"] for pod in without]
        group |= {"replicas": replicas, "scaleStrategy": {"workersToDelete": idle}}
        patch = {"spec": {"workerGroupSpecs": [group]}}
        hall.user.patch("RayCluster", cluster["metadata"]["name"], patch)

    hall.submit([job])
    first = hall.running(name, 1)
    scale(5)
    grown = hall.running(name, 4)
    assert uids(first) < uids(grown)
    assert sorted(nodes_of(grown)) in RACKS
    assert "1 more pod waits" in waits_because(hall, name)
    scale(1, [pod for pod in hall.pods(name) if pod["metadata"]["uid"] not in uids(first)])
    assert uids(hall.running(name, 1)) == uids(first)
    hall.occupy(7)
    assert uids(hall.running(name, 1)) == uids(first)
