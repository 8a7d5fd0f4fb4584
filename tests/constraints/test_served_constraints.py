"""Constraints under `serve`, with the real kube-scheduler to judge."""

import json
from collections import Counter
from pathlib import Path

import confines as c
from confines import hall, job

from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.objects import GPU, RACK

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def nodes(sandbox, name, count):
    return sorted(pod["spec"]["nodeName"] for pod in sandbox.wait_running(name, count))


def status(sandbox, name):
    owned = (w for w in sandbox.list("Workload") if w["metadata"]["ownerReferences"])
    found = (w for w in owned if w["metadata"]["ownerReferences"][0]["name"] == name)
    return next(found, {}).get("status", {})


def waits(sandbox, name, saying):
    def probe():
        reserved = [
            each
            for each in status(sandbox, name).get("conditions", [])
            if (each["type"], each["status"]) == ("QuotaReserved", "False")
        ]
        return any(saying in each["message"] for each in reserved)

    sandbox.wait_until(probe, f"{name} to wait, saying {saying}")


def test_the_examples_run_and_outlast_a_restart(sandbox, ask, run, tmp_path):
    serve = sandbox.serve()
    sandbox.kubectl("apply", "-f", EXAMPLES / "topology-policy", "-f", EXAMPLES / "constraints")
    assert nodes(sandbox, "eight-by-eight", 8) == [f"fabric-of8-n0{n}" for n in range(1, 9)]
    assert Counter(name[4] for name in nodes(sandbox, "even", 4)) == {"a": 2, "b": 2}
    assert len(set(nodes(sandbox, "apart", 4))) == 4
    assert nodes(sandbox, "claims", 2) == ["mix-a-dra", "mix-b-dra"]
    (assignment,) = status(sandbox, "claims")["admission"]["podSetAssignments"]
    assert assignment["resourceUsage"] == {GPU: "6"}
    before = {pod["metadata"]["uid"] for pod in sandbox.list("Pod")}

    serve.restart()
    sandbox.apply(job("more", gpus=0, queue="mixed", spec=c.claims("three-gpus")))
    sandbox.apply(job("stored", queue="mixed", spec=c.mounts("data")))
    waits(sandbox, "more", "Quota is fine")
    waits(sandbox, "stored", "PersistentVolumeClaim default/data does not exist")
    live, copy = ("--kubeconfig", sandbox.kubeconfig), tmp_path / "snapshot.json"
    assert run("snapshot", *live, "-o", copy)[0] == 0
    planned = ask("plan", *live, "--now", json.loads(copy.read_text())["capturedAt"])
    assert planned == ask("plan", copy)
    assert Counter(each["state"] for each in planned["workloads"]) == {"running": 4, "pending": 2}
    assert before == {pod["metadata"]["uid"] for pod in sandbox.list("Pod")}

    sandbox.apply(c.volume("data", RACK, ["b"]))
    sandbox.delete("Job", "claims")
    assert nodes(sandbox, "stored", 1)[0].startswith("mix-b")
    assert nodes(sandbox, "more", 1)[0].endswith("-dra")
    assert "forbidden" not in serve.process.output(300)


def test_refused_and_rejected_pods_are_placed_again(sandbox, serve):
    """Each job has racks of its own, and needs a device that closeknit does not count."""
    nic = c.thing(c.DRA, "DeviceClass", "nic", spec={})
    sandbox.apply(hall(9, 3), nic, c.claim_template("nic", of="nic"))
    lacking = {"r01-n01", "r03-n01", "r08-n01", *(f"r05-n0{n}" for n in (1, 2, 3))}
    for node in (each["metadata"]["name"] for each in sandbox.list("Node")):
        if node not in lacking:
            published = c.devices(node, 1)
            published["spec"]["driver"] = "nic.example.com"
            sandbox.create(published)

    def submit(name, racks, pods=2, **spec):
        inside = {"matchExpressions": [{"key": RACK, "operator": "In", "values": racks}]}
        where = {"affinity": {"nodeAffinity": {c.REQUIRED: {"nodeSelectorTerms": [inside]}}}}
        made = job(name, pods, 4, spec=c.claims("nic") | where, required=RACK)
        made["spec"] |= spec
        sandbox.apply(made)

    with sandbox.kubelet.hold_start(node="r07-n01"):
        submit("one", ["r01"])
        submit("no-retries", ["r03"], backoffLimit=0)
        submit("all", ["r05", "r06"])
        submit("no-spare", ["r08", "r09"], 3)
        submit("rejected", ["r07"])
        fields = "spec.nodeName=r07-n01"
        (pod,) = sandbox.wait_until(lambda: sandbox.list("Pod", fields=fields))
        rejection = {"status": {"phase": "Failed", "reason": "TopologyAffinityError"}}
        name = pod["metadata"]["name"]
        sandbox.patch("Pod", name, rejection, subresource="status", content_type=STRATEGIC_PATCH)
    assert nodes(sandbox, "one", 2) == ["r01-n02", "r01-n03"]
    assert nodes(sandbox, "no-retries", 2) == ["r03-n02", "r03-n03"]
    assert {name[:3] for name in nodes(sandbox, "all", 2)} == {"r06"}
    assert {name[:3] for name in nodes(sandbox, "no-spare", 3)} == {"r09"}
    assert nodes(sandbox, "rejected", 2) == ["r07-n02", "r07-n03"]
    for name in ("one", "rejected"):
        assert "lastEviction" not in status(sandbox, name)["closeknit"]


def test_numa_reports_are_followed_from_when_their_crd_arrives(shared, sandbox, serve):
    crd = shared / "data/crds/topology.node.k8s.io_noderesourcetopologies.yaml"
    sandbox.apply(crd.read_text(), hall(1, 1, gpus=8), c.zones("r01-n01", [4, 4]))
    # This pod keeps the job waiting until the report has been read.
    sandbox.apply(c.pod("other", "r01-n01", container={"resources": {"limits": {GPU: 1}}}))
    sandbox.apply(job("wide", 1, 8))
    waits(sandbox, "wide", "NUMA zones")
    sandbox.delete("Pod", "other")
    sandbox.apply(job(name, 1, gpus) for name, gpus in (("a", 3), ("b", 3), ("c", 2)))
    assert nodes(sandbox, "a", 1) == nodes(sandbox, "b", 1)
    waits(sandbox, "c", "NUMA zones")
    sandbox.delete("NodeResourceTopology", "r01-n01")
    sandbox.wait_running("c", 1)
