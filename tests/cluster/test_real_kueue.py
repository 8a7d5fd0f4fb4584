"""There and back with a real Kueue, following docs/migrating.md.

CLOSEKNIT_KUEUE_BINARY=PATH CLOSEKNIT_KUEUE_CHECKOUT=PATH pytest tests/cluster/test_real_kueue.py
"""

import json
import os
import runpy
from pathlib import Path

import pytest
from kueue_double import CONTAINERS, NOTES, pod, server
from stagehand import PREEMPTS, Stage, condition, job, uids

from closeknit.sandbox import Sandbox, objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.objects import RACK

BINARY, CHECKOUT = (os.environ.get(f"CLOSEKNIT_KUEUE_{each}") for each in ("BINARY", "CHECKOUT"))
pytestmark = [
    pytest.mark.skipif(not (BINARY and CHECKOUT), reason="no real Kueue was named"),
    pytest.mark.timeout(900),
]


class Migrating(Stage):
    def submit(self, name, pods=1, **options):
        made = job(name, pods, **options)
        made["spec"]["template"]["spec"]["containers"] = CONTAINERS
        return self.sandbox.create(made)


def plain_pool():
    """Two nodes under a flavor with no topology."""
    pool = {"example.com/pool": "plain"}
    queue = json.loads(json.dumps(objects.queue("plain", 8)).replace(objects.FLAVOR, "plain"))
    flavor = objects.kueue("ResourceFlavor", "plain", spec={"nodeLabels": pool})
    return [objects.node(f"plain-{n}", pool) for n in (1, 2)], [flavor, *queue]


def stop_converting(sandbox):
    patch = [
        {"op": "test", "path": "/spec/versions/0/name", "value": "v1beta1"},
        {"op": "replace", "path": "/spec/versions/0/served", "value": False},
        {"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}},
    ]
    for plural in ("clusterqueues", "cohorts", "localqueues", "multikueueclusters", "workloads"):
        name = f"{plural}.kueue.x-k8s.io"
        sandbox.kubectl("patch", "crd", name, "--type=json", "-p", json.dumps(patch))


@pytest.fixture
def cluster(binaries, compare_with_plan):
    peer = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/peers/kueue_process.py"))[
        "Peer"
    ]
    with Sandbox() as sandbox, peer(sandbox, BINARY, CHECKOUT) as kueue:
        stage = Migrating(sandbox)
        yield stage, kueue
        log = stage.serve.process.output() if stage.serve else ""
        errors = (line for line in kueue.process.output().splitlines() if '"error"' in line)
        print(log, *errors, *sandbox.list("Workload"), sep="\n")
        compare_with_plan(sandbox)


def test_there_and_back_and_there_again(cluster):
    stage, kueue = cluster
    sandbox = stage.sandbox

    def running(count, labels=""):
        def probe():
            pods = list(filter(is_running, sandbox.list("Pod", labels=labels)))
            return len(pods) == count and uids(pods)

        return sandbox.wait_until(probe, f"{count} running pods {labels}")

    def all_ours():
        unfinished = (w for w in sandbox.list("Workload") if not condition(w, "Finished"))
        return all(condition(each, NOTES) for each in unfinished)

    def move_to_closeknit():
        kueue.stop(keep_webhooks=True)
        stage.serve.wait_ready()
        kueue.stop()
        stop_converting(sandbox)
        sandbox.wait_until(all_ours, "closeknit's notes on every Workload")

    nodes, plain = plain_pool()
    stage.add_nodes(nodes)
    stage.build(plain, racks=2, nodes=4, start=False, preemption=PREEMPTS)
    shadow = sandbox.serve("--shadow")
    stage.run("train", 2, required=RACK)
    stage.run("short", 1)
    stage.run("flat", 2, queue="plain")
    sandbox.apply(pod("solo"), pod("g0", "group"), pod("g1", "group"))
    sandbox.apply(server("StatefulSet"), server("Deployment"))
    first = running(10)
    stage.submit("older", 1)
    born = stage.waits("older") and stage.workload("older")["metadata"]["uid"]
    sandbox.create(pod("late"))
    sandbox.wait_until(lambda: len(sandbox.list("Workload")) == 9)
    assert shadow.process.terminate() == 0
    print(shadow.process.output())
    assert json.loads(shadow.process.output(1))["decisions"] >= 3

    stage.start(wait=False)
    sandbox.wait_until(lambda: "Kueue is running" in stage.serve.process.output())
    move_to_closeknit()
    stage.submit("a-newer", 2, preferred=RACK)
    stage.waits("a-newer")
    stage.serve.restart()
    assert running(10) == first and len(sandbox.list("Workload")) == 10
    assert sandbox.get("ClusterQueue", "team")["status"]["admittedWorkloads"] == 6

    sandbox.kubelet.finish_job("short")
    sandbox.wait_running("older", 1)
    assert stage.workload("older")["metadata"]["uid"] == born
    sandbox.delete("Pod", "solo")
    running(1, "app=late")
    sandbox.wait_until(lambda: not sandbox.find("Pod", "solo"), "Kueue's finalizer to go")
    old = running(1, "app=statefulset")
    sandbox.delete("Pod", "statefulset-0")
    sandbox.wait_until(lambda: running(1, "app=statefulset") != old)
    assert "closeknit.dev/node" in sandbox.get("Pod", "statefulset-0")["metadata"]["annotations"]
    sandbox.delete("StatefulSet", "statefulset")
    sandbox.delete("Job", "older")
    sandbox.wait_running("a-newer", 2)
    stage.until("a-newer", "PodsReady")
    stage.submit("waiting", 2)
    stage.waits("waiting")
    second = running(10)

    # Back. closeknit stands aside by itself.
    kueue.start()
    hooks = "MutatingWebhookConfiguration", "closeknit"
    sandbox.wait_until(lambda: not sandbox.get(*hooks).get("webhooks"), "it to stand aside")
    sandbox.wait_until(lambda: not condition(stage.workload("waiting"), NOTES), "Kueue's verdict")
    assert running(10) == second
    stage.run("urgent", 2, priority_class="high")
    sandbox.wait_until(lambda: "admission" not in stage.workload("a-newer")["status"])
    assert condition(stage.workload("a-newer"), "Preempted")["status"] == "True"
    sandbox.delete("Job", "train")
    sandbox.wait_running("a-newer", 2)
    third = running(10)

    move_to_closeknit()
    stage.serve.restart()
    sandbox.delete("Job", "urgent")
    sandbox.wait_running("waiting", 2)
    assert len(third & running(10)) == 8
    assert "Evicted" not in stage.serve.process.output()
