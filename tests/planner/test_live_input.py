"""`plan`, `why` and `snapshot` on the sandbox's real API server."""

import json

import pytest
from scenery import edit, hall, nodes_of

from closeknit.sandbox import free_port
from closeknit.sandbox.objects import RACK, job, kueue

READER = """
apiVersion: v1
kind: ServiceAccount
metadata: {name: researcher}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: researcher}
rules: [{apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: researcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: researcher}
subjects: [{kind: ServiceAccount, name: researcher, namespace: default}]
"""


def test_no_cluster_is_exit_2(run, tmp_path):
    status, _, err = run("plan")
    assert status == 2
    assert "name files" in err
    config = {
        "contexts": [{"name": "gone", "context": {"cluster": "gone"}}],
        "clusters": [{"name": "gone", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    status, _, err = run("plan", "--kubeconfig", tmp_path / "config", "--context", "gone")
    assert (status, err.count("\n")) == (2, 1)
    assert "cannot reach the cluster" in err


def test_a_cluster_is_only_read_and_one_bad_object_stops_nothing(ask, sandbox, saved):
    sandbox.install_crds()
    cycle = kueue("Cohort", "loop", spec={"parentName": "loop"})
    sandbox.apply(hall(), cycle, edit(job("first", 2, queue="q"), spec__suspend=True))
    more = saved(job("second", 2, queue="q"))
    found = ask("plan", more, "--kubeconfig", sandbox.kubeconfig)
    assert [each["state"] for each in found["workloads"]] == ["admitted", "admitted"]
    assert ["Cohort loop: spec.parentName" in each for each in found["warnings"]] == [True]
    assert sandbox.list("Workload") == []


@pytest.mark.usefixtures("serve")
def test_live_dumped_saved_and_published_answers_agree(ask, run, sandbox, tmp_path):
    sandbox.apply(hall(1), READER, job("runs", queue="q"))
    (pod,) = sandbox.wait_running("runs", 1)
    sandbox.apply(job("waits", 2, queue="q", required=RACK))
    live = ("--kubeconfig", sandbox.kubeconfig)
    found = ask("plan", *live)
    assert found["warnings"] == []
    assert nodes_of(found["workloads"][0]) == [pod["spec"]["nodeName"]]
    assert [each["state"] for each in found["workloads"]] == ["running", "pending"]

    kinds = "no,po,jobs,topologies,resourceflavors,clusterqueues,localqueues,workloads"
    (tmp_path / "dump.yaml").write_text(sandbox.kubectl("get", kinds, "-A", "-o", "yaml"))
    assert run("snapshot", *live, "-o", tmp_path / "saved.json")[0] == 0
    assert ask("plan", tmp_path / "dump.yaml") == found == ask("plan", tmp_path / "saved.json")

    researcher = ("--kubeconfig", sandbox.kubeconfig_for("researcher"))
    status, _, err = run("plan", *researcher)
    assert status == 2
    assert "forbidden" in err

    def published():
        status, out, _ = run("why", "waits", *researcher, "-o", "json")
        return status == 0 and json.loads(out)["blockers"] and json.loads(out)

    answer, whole = sandbox.wait_until(published), ask("why", "waits", *live)
    for field in ("state", "reason", "message", "blockers", "remedies"):
        assert answer[field] == whole[field]
    assert "controller last published" in answer["warnings"][0]
    assert nodes_of(ask("why", "runs", *researcher)) == [pod["spec"]["nodeName"]]
