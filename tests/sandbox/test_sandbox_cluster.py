"""The sandbox behaves as a cluster does, in the ways that other tests rely on."""

import pytest

from closeknit.apis.keys import SANDBOX_RUN_SECONDS
from closeknit.sandbox import ApiError, SandboxError, objects

WIDGETS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
"""


@pytest.fixture(autouse=True)
def _four_nodes(sandbox):
    sandbox.create_all(objects.racks([1], nodes=4))


def phases(sandbox, job):
    return sorted(pod["status"]["phase"] for pod in sandbox.pods(job))


def bound(sandbox, job):
    return [pod for pod in sandbox.pods(job) if "nodeName" in pod["spec"]]


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def test_a_job_runs_on_separate_nodes_and_completes(sandbox):
    sandbox.apply(objects.job("train", 3))
    pods = sandbox.wait_running("train", 3)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 3
    assert sandbox.kubectl("get", "pods").count("1/1     Running") == 3
    sandbox.kubelet.finish_job("train")
    sandbox.kubectl("wait", "--for=condition=Complete", "job/train")


def test_a_failed_pod_keeps_its_exit_code(sandbox):
    sandbox.apply(objects.job("train"))
    sandbox.kubelet.fail(*sandbox.wait_running("train", 1), exit_code=7)
    [pod] = sandbox.list("Pod", fields="status.phase=Failed")
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7


def test_an_annotation_says_how_long_a_pod_runs(sandbox):
    for name, seconds in (("short", "1"), ("long", "600"), ("unreadable", "soon")):
        sandbox.apply(objects.job(name, pod_annotations={SANDBOX_RUN_SECONDS: seconds}))
    sandbox.wait_until(lambda: phases(sandbox, "short") == ["Succeeded"])
    sandbox.wait_until(lambda: "Failed" in phases(sandbox, "unreadable"))
    assert SANDBOX_RUN_SECONDS in sandbox.pods("unreadable")[0]["status"]["message"]
    sandbox.wait_running("long", 1)


def test_held_pods_neither_start_nor_exit_until_released(sandbox):
    with sandbox.kubelet.hold_start(job="held"):
        sandbox.apply(objects.job("held"))
        sandbox.wait_until(lambda: bound(sandbox, "held"))
        sandbox.apply(objects.job("free"))
        sandbox.wait_running("free", 1)
        assert phases(sandbox, "held") == ["Pending"]
    sandbox.wait_running("held", 1)

    with sandbox.kubelet.hold_exit(job="held"):
        sandbox.delete("Job", "held")
        sandbox.wait_until(lambda: "deletionTimestamp" in sandbox.pods("held")[0]["metadata"])
        sandbox.delete("Job", "free")
        sandbox.wait_until(lambda: not sandbox.pods("free"))
        assert phases(sandbox, "held") == ["Running"]
    sandbox.wait_until(lambda: not sandbox.pods("held"))


def test_a_silent_node_starts_nothing(sandbox):
    with sandbox.kubelet.silence("r01-n02"):
        sandbox.apply(objects.job("train", 4))
        sandbox.wait_until(lambda: len(bound(sandbox, "train")) == 4)
        assert "r01-n02" not in {p["spec"]["nodeName"] for p in sandbox.wait_running("train", 3)}
        sandbox.set_node_ready("r01-n02", "Unknown")
        assert "NotReady" in sandbox.kubectl("get", "node", "r01-n02")
    sandbox.wait_running("train", 4)


def test_a_resource_quota_is_enforced(sandbox):
    sandbox.apply(core("ResourceQuota", "few", spec={"hard": {"pods": "3"}}))
    sandbox.wait_until(lambda: sandbox.get("ResourceQuota", "few")["status"].get("used"))
    sandbox.apply(objects.job("train", 4))
    refusals = sandbox.wait_until(lambda: sandbox.list("Event", fields="reason=FailedCreate"))
    assert "exceeded quota" in refusals[0]["message"]
    sandbox.wait_running("train", 3)


def test_a_disruption_budget_gets_its_status(sandbox):
    sandbox.apply(objects.job("train", 3))
    sandbox.kubectl("create", "pdb", "two", "--selector=job-name=train", "--min-available=2")
    sandbox.wait_until(
        lambda: sandbox.get("PodDisruptionBudget", "two")["status"]["disruptionsAllowed"] == 1
    )


def test_a_namespace_can_be_deleted(sandbox):
    sandbox.apply(core("Namespace", "team"))
    sandbox.kubectl("create", "configmap", "note", "--namespace=team")
    sandbox.delete("Namespace", "team")
    sandbox.wait_until(lambda: not sandbox.find("Namespace", "team"))
    assert sandbox.list("ConfigMap", "team") == []


def test_objects_of_a_new_crd_are_collected_with_their_owner(sandbox):
    sandbox.apply(WIDGETS)
    uid = sandbox.create(core("ConfigMap", "owner"))["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
    metadata = {"name": "owned", "ownerReferences": [owner]}
    sandbox.create({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata})
    sandbox.delete("ConfigMap", "owner")
    sandbox.wait_until(lambda: not sandbox.list("Widget"))
    sandbox.kubectl("delete", "crd", "widgets.example.com")
    sandbox.wait_until(lambda: "Widget" not in {each.kind for each in sandbox.discover()})


def test_objects_and_the_kubelet_outlast_a_restart_of_the_api_server(sandbox):
    sandbox.restart_api_server()
    spec = {"nodeName": "r01-n01", "containers": [{"name": "main", "image": "none"}]}
    sandbox.create(core("Pod", "late", spec=spec))
    sandbox.wait_until(lambda: sandbox.get("Pod", "late")["status"]["phase"] == "Running")
    assert len(sandbox.list("Node")) == 4


def test_a_service_accounts_kubeconfig_has_its_rights_alone(sandbox):
    sandbox.apply(core("ServiceAccount", "guest"))
    with pytest.raises(SandboxError, match=r"serviceaccount:default:guest.* cannot list"):
        sandbox.kubectl("get", "nodes", "--kubeconfig", sandbox.kubeconfig_for("guest"))


def test_apply_merges_and_refuses_a_misspelt_field(sandbox):
    sandbox.apply(core("ConfigMap", "note", data={"a": "1"}))
    [merged] = sandbox.apply(core("ConfigMap", "note", data={"b": "2"}))
    assert merged["data"] == {"a": "1", "b": "2"}
    with pytest.raises(ApiError, match='unknown field "dta"'):
        sandbox.apply(core("ConfigMap", "typo", dta={}))


def test_reset_leaves_nothing_behind(sandbox):
    sandbox.apply(core("Namespace", "team"), objects.job("train", 5))
    sandbox.wait_running("train", 4)
    sandbox.kubelet.hold_exit(job="train")
    sandbox.reset()
    assert [sandbox.list(kind) for kind in ("Job", "Pod", "Node")] == [[], [], []]
    assert sandbox.find("Namespace", "team") is None
    assert sandbox.find("ClusterRole", "cluster-admin")
