"""Volcano's Job and PodGroup under `serve`, with Volcano's controller and without its scheduler.

Volcano's webhooks do not run, so the Jobs spell out the `minAvailable` that those would add.
"""

import json
import os
from pathlib import Path

import pytest
from barrier import catch_up
from confined import Confined
from hall import CLUSTER, RACKS, Hall, nodes_of, uids
from operators import owner_reference
from real_operators import is_isolated
from volcano_controller import (
    JOB,
    POD_GROUP,
    RealController,
    StandIn,
    hard,
    member,
    partitions,
    task,
    volcano_group,
    volcano_job,
)

from closeknit.sandbox import ApiError, objects

OPERATORS = os.environ.get("CLOSEKNIT_OPERATORS")
RESTARTS = [{"event": "PodEvicted", "action": "RestartJob"}]


class VolcanoHall(Hall):
    def __init__(self, sandbox, controller):
        sandbox.install_crds()
        sandbox.apply(
            CLUSTER.read_text(), objects.kueue("WorkloadPriorityClass", "urgent", value=9)
        )
        super().__init__(sandbox, sandbox.serve())
        self.controller = controller
        self.kinds = [JOB, POD_GROUP]

    def until(self, probe, what):
        return self.sandbox.wait_until(lambda: self.controller.step() or probe(), what, 45)

    def status(self, name):
        return self.sandbox.get(JOB, name).get("status", {})

    def is_in(self, name, phase):
        self.until(lambda: self.status(name).get("state", {}).get("phase") == phase, phase)

    def phase_of_group(self, prefix):
        groups = self.sandbox.list(POD_GROUP)
        found = [each for each in groups if each["metadata"]["name"].startswith(prefix)]
        return found and found[0].get("status", {}).get("phase", "Pending")


@pytest.fixture(scope="module")
def volcano(request, binaries):
    if OPERATORS:
        if not (Path(OPERATORS) / "volcano").exists():
            pytest.skip(f"{OPERATORS} has no program named volcano; see docs/volcano.md")
        if not is_isolated():
            pytest.fail("real operators need a network namespace; run `make operators`")
        with Confined() as sandbox:
            yield VolcanoHall(sandbox, RealController(sandbox, OPERATORS))
        return
    sandbox = request.getfixturevalue("session_sandbox")
    built = VolcanoHall(sandbox, StandIn(sandbox))
    yield built
    for each in built.controller.crds:
        sandbox.delete(each["kind"], each["metadata"]["name"])
    sandbox.wait_until(lambda: not any("volcano" in each.group for each in sandbox.discover()))
    sandbox.reset()


@pytest.fixture
def hall(volcano, compare_with_plan):
    yield volcano
    try:
        compare_with_plan(volcano.sandbox)
    finally:
        print(log := volcano.serve.process.output()[-6000:])
        volcano.clear()
        volcano.kinds = [JOB, POD_GROUP]
    assert "forbidden" not in log and "Traceback" not in log


def racks(pods):
    return [name.partition("-")[0] for name in nodes_of(pods)]


def test_a_job_waits_without_pods_and_is_evicted_without_spending_a_retry(hall, tmp_path):
    sandbox = hall.sandbox
    hall.occupy()
    tasks = task("master", 1, dependsOn={"name": ["worker"]}), task("worker", 3, minAvailable=3)
    spec = {"minAvailable": 4, "networkTopology": hard(1), "policies": RESTARTS, "maxRetry": 3}
    job = volcano_job("train", *tasks, **spec)
    sandbox.apply(job, volcano_job("theirs", task("worker", 1), label=None, minAvailable=1))
    hall.reaches("train", "QuotaReserved", "False", "uota")
    hall.until(lambda: hall.phase_of_group("train") and hall.phase_of_group("theirs"), "PodGroups")
    catch_up(sandbox)
    assert (hall.phase_of_group("train"), hall.pods("train")) == ("Pending", [])
    (tmp_path / "snapshot.json").write_text(sandbox.closeknit("snapshot"))
    told = json.loads(sandbox.closeknit("why", "train", tmp_path / "snapshot.json", "-o", "json"))
    assert (told["state"], told["reason"]) == ("pending", "WaitingForQuota")

    sandbox.delete("Job", "urgent")
    first = hall.running("train", 4)
    assert nodes_of(first) in RACKS
    assert {pod["spec"]["schedulerName"] for pod in first} == {"default-scheduler"}
    hall.is_in("train", "Running")
    stored = sandbox.get(JOB, "train")["spec"]
    sandbox.apply(job)  # Volcano's webhook would refuse any change that this made.
    assert sandbox.get(JOB, "train")["spec"] == stored

    hall.occupy()
    hall.gated("train-worker", 3)
    hall.serve.process.kill()
    hall.serve = sandbox.serve()
    sandbox.delete("Job", "urgent")
    second = hall.running("train", 4, without=first)
    hall.is_in("train", "Running")
    assert hall.status("train").get("retryCount", 0) == 0

    sandbox.delete("Pod", "train-worker-1")  # Its own policy restarts it, on the same nodes.
    third = hall.running("train", 4, without=second)
    assert (nodes_of(third), hall.status("train")["retryCount"]) == (nodes_of(second), 1)

    hall.is_in("train", "Running")
    for each in third:
        sandbox.kubelet.finish(each)
    hall.reaches("train", "Finished", saying="Succeeded")
    assert (hall.phase_of_group("theirs"), hall.workloads("theirs")) == ("Pending", [])
    assert sandbox.get(JOB, "theirs")["spec"]["schedulerName"] == "volcano"
    with pytest.raises(ApiError, match="totalPartitions times partitionSize"):
        sandbox.create(volcano_job("odd", task("worker", 3, **partitions(2, 2, 1))))


def test_a_namespace_switches_with_its_manifests_unchanged(hall):
    sandbox = hall.sandbox
    labels = [{"metadata": {"labels": {"closeknit.dev/volcano": on}}} for on in ("true", None)]
    with hall.changed("Namespace", ["default"], *labels):
        sliced = task("worker", 6, **partitions(3, 2, "rack", minPartitions=2))
        job = volcano_job("parts", sliced, label=None, queue="kinds", minAvailable=4)

        def is_taken():
            taken = "closeknit.dev/volcano-job" in json.dumps(sandbox.create(job))
            return taken or sandbox.delete(JOB, "parts")

        sandbox.wait_until(is_taken, "the API server to know of the Namespace's label")
        before = hall.running("parts", 6)
        assert racks(before)[::2] == racks(before)[1::2] and len(hall.workloads("parts")) == 2

        job["spec"]["minAvailable"], sliced["replicas"] = 8, 8
        sliced["partitionPolicy"] |= {"totalPartitions": 4}
        sandbox.apply(job)
        assert uids(before) < uids(hall.running("parts", 8))
        sandbox.delete(JOB, "parts")
        hall.until(lambda: not hall.pods("parts"), "the Job's pods to go")

        policy = {"name": "pair", "subGroupSize": 2, "matchLabelKeys": ["pair"]}
        policy["networkTopology"] = hard(1)
        sandbox.create(volcano_group(minMember=6, queue="kinds", subGroupPolicy=[policy]))
        hall.until(lambda: hall.phase_of_group("group") == "Inqueue", "an operator's cue")
        pods = [member(f"m{i}", label=None, pair="abc"[i % 3]) for i in range(6)]
        sandbox.apply(pods[:5])
        hall.reaches("group", "QuotaReserved", "False", "has 1 of its 2 pods")
        lone = member("lone", group=None, label=None)
        lone["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"] = "kinds"
        sandbox.apply(pods[5:], lone)
        running = hall.running("m", 6)
        assert racks(running)[:3] == racks(running)[3:] and len(set(racks(running))) == 2
        hall.running("lone", 1)

        sandbox.delete("Pod", "m0")
        hall.until(lambda: not hall.pods("m0"), "a member to go")
        sandbox.create(member("m9", label=None, pair="a"))
        again = hall.running("m", 6)
        assert nodes_of(again)[-1] == nodes_of(running)[0] and uids(running[1:]) < uids(again)


def test_a_faulty_node_moves_one_rank_and_a_failed_pod_is_not_awaited(hall):
    sandbox, doomed = hall.sandbox, "k1-n0-volcano"
    sandbox.create(objects.node(doomed, {"example.com/pool": "kinds", objects.RACK: "k1"}, gpus=8))
    hall.occupy(4, node_selector={objects.RACK: "k2"})
    sandbox.create(volcano_job("train", task("worker", 4), minAvailable=4, networkTopology=hard(1)))
    before = hall.running("train", 4)
    hall.reaches("train", "PodsReady")
    assert nodes_of(before)[0] == doomed

    faulty = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
    merged = "application/strategic-merge-patch+json"
    sandbox.patch("Node", doomed, faulty, subresource="status", content_type=merged)
    after = hall.running("train", 4, without=before[:1])
    assert (sorted(nodes_of(after)), uids(after[1:])) == (RACKS[0], uids(before[1:]))

    sandbox.kubelet.fail(after[3])  # With no policy, Volcano does not replace it.
    sandbox.create(volcano_job("next", task("worker", 1), minAvailable=1))
    assert nodes_of(hall.running("next", 1)) == nodes_of(after[3:])
    hall.reaches("train", "PodsReady")
    assert uids(hall.running("train", 3)) == uids(after[:3])


@pytest.mark.skipif(not OPERATORS, reason="only the real controller takes Volcano's commands")
def test_an_aborted_job_gives_up_its_room_until_it_is_resumed(hall):
    job = hall.sandbox.create(volcano_job("train", task("worker", 2), minAvailable=2))

    def command(action):
        made = {"apiVersion": "bus.volcano.sh/v1alpha1", "kind": "Command", "action": action}
        target = owner_reference(job, "Job")
        hall.sandbox.create(made | {"metadata": {"name": action.lower()}, "target": target})

    before = hall.running("train", 2)
    command("AbortJob")
    hall.is_in("train", "Aborted")
    hall.until(lambda: not hall.workloads("train"), "its Workload to go")
    command("ResumeJob")
    hall.running("train", 2, without=before)
