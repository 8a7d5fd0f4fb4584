"""The node agent in its DaemonSet, under its own account, with a real kernel's log."""

import pytest
from harness.cluster import condition, is_ready, is_true, wait_until
from harness.machine import NVIDIA_HANDLER
from harness.site import AGENT_LABEL, CHART, HOME, JOBS, lives, node_of

from closeknit.apis.keys import AGENT_STATE, FAULTY, SUSPECT
from closeknit.sandbox import objects
from closeknit.sandbox.client import STRATEGIC_PATCH


def smi_script(memory_errors):
    errors = f"<dram_uncorrectable>{memory_errors}</dram_uncorrectable>"
    gpu = f'<gpu id="00000000:1A:00.0"><ecc_errors><volatile>{errors}</volatile></ecc_errors></gpu>'
    return f"#!/bin/sh\necho '<nvidia_smi_log>{gpu}</nvidia_smi_log>'\n"


@pytest.fixture
def start_agent(site):
    """Starts a node's agent, or starts it again, and gives its pod."""
    cluster, labelled = site.cluster, set()

    def agents():
        return cluster.list("Pod", HOME, labels="app.kubernetes.io/name=closeknit-agent")

    def start(node):
        labelled.add(node)
        for pod in agents():
            cluster.delete("Pod", pod["metadata"]["name"], HOME)
        cluster.patch("Node", node, {"metadata": {"labels": {AGENT_LABEL: "true"}}})
        return wait_until(lambda: next(filter(is_ready, agents()), None), "the agent")

    yield start
    for node in labelled:
        cluster.patch("Node", node, {"metadata": {"labels": {AGENT_LABEL: None}}})
    wait_until(lambda: not agents(), "the agent to go")
    for node in labelled:
        conditions = [{"type": each, "$patch": "delete"} for each in (FAULTY, SUSPECT)]
        patch = {
            "metadata": {"annotations": {AGENT_STATE: None}},
            "status": {"conditions": conditions},
        }
        cluster.patch("Node", node, patch, subresource="status", content_type=STRATEGIC_PATCH)


def test_it_follows_the_kernels_log_and_reports_on_its_own_node(site, start_agent):
    node = site.workers[0]
    name = start_agent(node)["metadata"]["name"]
    wait_until(lambda: condition(site.cluster.get("Node", node), FAULTY), "the agent's report")

    def log():
        return site.cluster.kubectl("logs", name, f"--namespace={HOME}")

    wait_until(lambda: "agentRuntimeClassName" in log(), "the agent to miss nvidia-smi")
    assert "Ready: following /dev/kmsg" in log()
    assert not site.cluster.get("Pod", name, HOME)["status"]["containerStatuses"][0]["restartCount"]


@pytest.mark.long
def test_under_its_runtime_class_it_finds_a_bad_gpu_and_that_rank_alone_moves(
    machines, site, start_agent
):
    cluster = site.cluster
    runtime_class = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "handler": NVIDIA_HANDLER,
    }
    cluster.apply({**runtime_class, "metadata": {"name": "nvidia"}})
    site.helm_install(CHART, site.image, "agentRuntimeClassName=nvidia")
    healthy, unlucky = site.run(site.job("train", gpus=4, required=objects.BLOCK))
    node = node_of(unlucky)

    machines[node].nvidia_smi.write_text(smi_script(memory_errors=2))
    start_agent(node)
    wait_until(lambda: is_true(cluster.get("Node", node), FAULTY), "the fault")
    assert "0000:1a:00" in condition(cluster.get("Node", node), FAULTY)["message"].lower()
    moved = site.wait_running("train", avoiding=(node,))
    assert lives(moved[:1]) == lives([healthy])
    assert not cluster.get("Job", "train", JOBS)["status"].get("failed")

    machines[node].nvidia_smi.write_text(smi_script(memory_errors=0))
    start_agent(node)
    wait_until(lambda: not is_true(cluster.get("Node", node), FAULTY), "the fault to clear")
    site.helm_install()
