"""Tests of idle nodes on the sandbox, where results are written as a kubelet would write them."""

import json
from contextlib import suppress

import pytest
from samples import nccl

from closeknit.controller.reconcilers.verification_pods import decode_pod, outcome
from closeknit.sandbox import objects
from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.errors import ApiError

NAMESPACE = "closeknit-verification"
TEMPLATE = {"spec": {"containers": [{"name": "test", "image": "nccl-tests"}]}}


def start(sandbox, nodes, **verification):
    sandbox.install()
    policy = objects.policy(verification={"template": TEMPLATE, **verification})
    sandbox.apply(nodes, objects.fabric(), objects.queue("team", 64), policy)
    return sandbox.serve()


def running_tests(sandbox):
    """Each test's pods by rank, once all of them run."""
    tests = {}
    for pod in sandbox.list("Pod", NAMESPACE):
        env = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
            tests.setdefault((env["CLOSEKNIT_LEADER"], int(env["CLOSEKNIT_NODES"])), []).append(pod)
    return [pods for (_, size), pods in tests.items() if len(pods) == size]


def finish(sandbox, pod, message):
    ended = {"terminated": {"exitCode": 0, "message": message}}
    container = {"name": "test", "image": "nccl-tests", "state": ended}
    patch = {"status": {"phase": "Succeeded", "containerStatuses": [container]}}
    with suppress(ApiError):  # The controller may have just ended the test.
        name = pod["metadata"]["name"]
        sandbox.patch(
            "Pod", name, patch, NAMESPACE, subresource="status", content_type=STRATEGIC_PATCH
        )


def slow_nodes(sandbox):
    return {
        node["metadata"]["name"]: each["message"]
        for node in sandbox.list("Node")
        for each in node["status"]["conditions"]
        if (each["type"], each["status"]) == ("CloseknitSlow", "True")
    }


def play(sandbox, slow_in_pairs, until):
    def answer():
        for pods in running_tests(sandbox):
            nodes = [pod["spec"]["nodeName"] for pod in pods]
            assert len({node[:3] for node in nodes}) == 1, "a pair left its rack"
            slow = len(nodes) == 2 and slow_in_pairs in nodes
            finish(sandbox, pods[0], nccl(152 if slow else 190, nodes))
        return until()

    return sandbox.wait_until(answer, timeout=200)


@pytest.mark.timeout(600)
def test_a_node_that_is_slow_only_in_pairs_is_marked_and_later_cleared(sandbox):
    serve = start(sandbox, objects.racks([1, 2], nodes=4), pairs={"within": objects.RACK})
    marked = play(sandbox, "r02-n03", until=lambda: slow_nodes(sandbox))
    assert list(marked) == ["r02-n03"]
    assert "20% below the 190.0 GB/s of like hardware" in marked["r02-n03"]

    serve.restart()
    assert slow_nodes(sandbox) == marked
    play(sandbox, None, until=lambda: not slow_nodes(sandbox))
    assert "forbidden" not in serve.process.output()


def test_tests_give_way_to_a_job_and_end_with_the_policy(sandbox):
    nodes = objects.racks([1], nodes=3)
    nodes[2]["spec"] = {"unschedulable": True}
    start(sandbox, [*nodes, objects.node("cpu", gpus=0)])
    sandbox.wait_until(lambda: len(running_tests(sandbox)) == 2)
    pods = sandbox.list("Pod", NAMESPACE)
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == ["r01-n01", "r01-n02"]
    for pod in pods:
        assert pod["spec"]["priority"] < 0
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {objects.GPU: "4"}

    sandbox.apply(objects.job("train", 2, queue="team", required=objects.RACK))
    sandbox.wait_running("train", 2)
    assert sandbox.list("Pod", NAMESPACE) == []

    sandbox.kubelet.finish_job("train")
    sandbox.wait_until(lambda: running_tests(sandbox))
    sandbox.delete("SchedulerPolicy", "default")
    sandbox.wait_until(lambda: not sandbox.list("Pod", NAMESPACE))
    assert slow_nodes(sandbox) == {}


@pytest.mark.parametrize(
    ("phase", "message", "late", "gbps"),
    [
        ("Succeeded", "431.5\n", False, 431.5),
        ("Succeeded", nccl(431.5)[90:], False, 431.5),
        ("Failed", "n1: Test NCCL failure common.cu:1 'unhandled error'", False, 0),
        ("Running", None, True, 0),
        ("Failed", "sh: all_reduce_perf: not found", False, None),
        ("Pending", None, True, None),
    ],
)
def test_only_the_collective_itself_speaks_of_the_node(phase, message, late, gbps):
    state = {"terminated": {"message": message}} if message else {}
    status = {"phase": phase, "containerStatuses": [{"name": "test", "state": state}]}
    pod = decode_pod(json.dumps({"metadata": {"uid": "1"}, **TEMPLATE, "status": status}))
    ended = outcome([pod], late)
    assert (ended.gbps, bool(ended.problem)) == (gbps, gbps is None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"template": {}}, "template.spec.containers"),
        ({"template": {"spec": {"containers": "x"}}}, "not a pod template"),
        ({"template": {"spec": {**TEMPLATE["spec"], "nodeName": "n"}}}, "template.spec.nodeName"),
        ({"interval": "0s"}, "verification.interval"),
        ({"pairs": {"within": "not a label"}}, "pairs.within"),
    ],
)
def test_a_bad_policy_names_its_field(cli, tmp_path, fields, cause):
    policy = objects.policy(verification={"template": TEMPLATE, **fields})
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    status, _, errors = cli("plan", tmp_path / "policy.json")
    assert status == 2
    assert cause in errors


def test_logs_that_are_handed_in_mark_and_clear_nodes(cli, sandbox, tmp_path):
    command = ("health", "scan", tmp_path, "--mark-slow", f"--kubeconfig={sandbox.kubeconfig}")
    sandbox.apply(objects.node(name) for name in ("n0", "n1.example.com"))
    for number, bus in enumerate([480, 380, 475]):
        (tmp_path / f"{number}.log").write_text(nccl(bus, [f"n{number}"]))
    status, _, errors = cli(*command)
    assert (status, slow_nodes(sandbox)) == (2, {})
    assert "no one Node is named n2" in errors

    sandbox.apply(objects.node("n2"))
    assert cli(*command)[0] == 0
    assert list(slow_nodes(sandbox)) == ["n1.example.com"]
    (tmp_path / "1.log").write_text(nccl(478, ["n1"]))
    assert cli(*command)[0] == 0
    assert slow_nodes(sandbox) == {}
