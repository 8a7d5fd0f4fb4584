"""Pools that grow from zero, under a stand-in autoscaler and under the real one.

`CLOSEKNIT_AUTOSCALER` is the path of a Cluster Autoscaler that has its kwok provider.
"""

import os

import pytest
from autoscalers import (
    ATOMIC,
    NO_SCALE_DOWN,
    POOL_LABEL,
    REQUEST_CRD,
    affirm,
    cluster_autoscaler,
    stand_in,
)
from barrier import catch_up
from stagehand import GATE, QUEUE, job, nodes_of, pod

from closeknit.sandbox import objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.objects import FLAVOR, RACK, kueue

PROGRAM = os.environ.get("CLOSEKNIT_AUTOSCALER")
STRATEGY = {"admissionChecks": [{"name": "nodes", "onFlavors": [FLAVOR]}]}
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
HELD = {"name": "example.com/data-is-staged"}


@pytest.fixture
def request_crd(sandbox):
    if all(each.kind != "ProvisioningRequest" for each in sandbox.discover()):
        sandbox.apply(REQUEST_CRD)


@pytest.fixture(params=["stand-in", "real"])
def autoscaler(request, sandbox, request_crd):
    if request.param == "real" and not PROGRAM:
        pytest.skip("CLOSEKNIT_AUTOSCALER does not name a Cluster Autoscaler")
    pools = FLAVOR, "burst"
    with (
        cluster_autoscaler(sandbox, PROGRAM, pools)
        if request.param == "real"
        else stand_in(sandbox)
    ):
        yield


def queues(**config):
    ref = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "atomic"}
    check = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": ref}
    config |= {"provisioningClassName": ATOMIC, "parameters": {"Zone": "a", "Hours": "1"}}
    burst = kueue("ResourceFlavor", "burst", spec={"nodeLabels": {POOL_LABEL: "burst"}})
    burst["metadata"]["annotations"] = {"closeknit.dev/placement": "quota-only"}
    loose = objects.queue("loose", 8)
    loose[0]["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "burst"
    asks = kueue("ProvisioningRequestConfig", "atomic", spec=config)
    return [asks, kueue("AdmissionCheck", "nodes", spec=check), burst, *loose]


def test_pools_grow_for_their_jobs_keep_what_is_promised_and_shrink(stage, sandbox, autoscaler):
    def pool(name):
        return sandbox.list("Node", labels=f"{POOL_LABEL}={name}")

    def protected():
        notes = (
            (n["metadata"]["name"], n["metadata"].get("annotations", {})) for n in pool(FLAVOR)
        )
        return sorted(name for name, each in notes if each.get(NO_SCALE_DOWN) == "true")

    stage.build(queues(), nodes=0, quota=8, admissionChecksStrategy=STRATEGY)
    gang = job("gang", 2, required=RACK, annotations={"provreq.kueue.x-k8s.io/Hours": "9"})
    gang["spec"]["template"]["spec"]["schedulingGates"] = [HELD]
    sandbox.create(gang)
    stage.gated("gang", 2)
    stage.know_nodes(pool(FLAVOR))
    promised = sandbox.wait_until(lambda: len(found := protected()) == 2 and found, "protection")
    (request,) = sandbox.list("ProvisioningRequest")
    assert request["spec"]["parameters"] == {"Zone": "a", "Hours": "9"}

    # Now only the annotation keeps the gang's empty nodes, while another pool comes and goes.
    affirm(sandbox, "ProvisioningRequest", request["metadata"]["name"], "BookingExpired")
    stage.serve.kill()
    stage.start()
    for each in stage.run("loose", 2, queue="loose"):
        assert each["spec"]["nodeSelector"] == {POOL_LABEL: "burst"}
    sandbox.kubelet.finish_job("loose")
    sandbox.wait_until(lambda: not pool("burst"), "the quota-only pool to shrink")
    catch_up(sandbox)
    assert protected() == promised

    for each in sandbox.pods("gang"):
        sandbox.patch("Pod", each["metadata"]["name"], {"spec": {"schedulingGates": [GATE]}})
    pods = sandbox.wait_running("gang", 2)
    assert nodes_of(pods) == promised
    assert pods[0]["metadata"]["annotations"][CONSUMES] == request["metadata"]["name"]
    sandbox.kubelet.finish_job("gang")
    sandbox.wait_until(lambda: not pool(FLAVOR), "the gang's pool to shrink")
    sandbox.wait_until(lambda: not sandbox.list("PodTemplate"), "the request's template to go")
    assert (sandbox.list("ProvisioningRequest"), stage.evictions()) == ([], [])


def test_a_pod_groups_like_roles_are_asked_for_as_one_and_again_after_a_failure(
    stage, sandbox, request_crd
):
    def asked(attempt):
        found = sandbox.list("ProvisioningRequest")
        return len(found) == 1 and found[0]["metadata"]["name"].endswith(attempt) and found[0]

    merging = {"podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements"}
    settings = queues(**merging, retryStrategy={"backoffBaseSeconds": 0})
    stage.build(settings, admissionChecksStrategy=STRATEGY)
    group = {QUEUE: "team", "kueue.x-k8s.io/pod-group-name": "pair"}
    notes = {"kueue.x-k8s.io/pod-group-total-count": "2", "provreq.kueue.x-k8s.io/Hours": "3"}
    for name, spec in (("head", {"priorityClassName": "system-node-critical"}), ("worker", {})):
        sandbox.create(pod(name, spec=spec, labels=group, annotations=notes))
    first = sandbox.wait_until(lambda: asked("-1"), "the first request")
    (workload,) = sandbox.list("Workload")
    counts = [each["count"] for each in first["spec"]["podSets"]]
    assert (len(workload["spec"]["podSets"]), counts) == (2, [2])
    assert first["spec"]["parameters"]["Hours"] == "3"
    affirm(sandbox, "ProvisioningRequest", first["metadata"]["name"], "Failed")
    name = sandbox.wait_until(lambda: asked("-2"), "the second request")["metadata"]["name"]
    affirm(sandbox, "ProvisioningRequest", name, "Provisioned")
    sandbox.wait_until(lambda: all(map(is_running, sandbox.list("Pod"))), "its pods to run")
    assert [each["metadata"]["annotations"][CONSUMES] for each in sandbox.list("Pod")] == [name] * 2
