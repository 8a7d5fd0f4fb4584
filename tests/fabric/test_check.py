import json
from functools import partial
from pathlib import Path

import pytest

from closeknit.sandbox import objects
from closeknit.sandbox.objects import BLOCK, GPU, RACK, fabric, kueue, policy, queue, racks

job = partial(objects.job, retries=1)
EXAMPLES = Path(__file__).parents[2] / "examples"
RDMA = "rdma/shared_ib"


@pytest.fixture
def check(run, saved):
    """The problems by code. Every one has a fix, and only errors change the exit status."""

    def problems(*objects, flags=()):
        status, out, _ = run("check", saved(*objects), "-o", "json", *flags)
        found = json.loads(out)["problems"]
        assert status == any(each["severity"] == "error" for each in found)
        assert all(each["fix"] for each in found)
        return {each["code"]: each for each in found}

    return problems


@pytest.fixture
def nodes():
    return racks([1, 2, 3, 4], nodes=6, racks_per_block=2)


def settings(quota=8, **spec):
    return [*fabric(), *queue("q", quota, **spec)]


def labels(node):
    return node["metadata"]["labels"]


def test_the_examples_raise_only_what_they_are_there_to_show(run):
    for name in ("nvl72", "defragmentation"):
        assert run("check", EXAMPLES / name)[1].startswith("No problems in ")
    status, out, _ = run("check", EXAMPLES / "cloud")
    headings = [line for line in out.splitlines() if line.startswith(("ERROR", "WARNING"))]
    assert (status, headings) == (1, ["ERROR missing-label", "ERROR never-fits"])


def test_missing_placeholder_and_contradictory_labels(check, nodes):
    del labels(nodes[6])[RACK]
    labels(nodes[7])[RACK] = "unknown"
    labels(nodes[0])[BLOCK] = "b2"
    found = check(nodes, settings())
    assert found["missing-label"]["objects"] == ["r02-n01"]
    assert found["placeholder-label"]["objects"] == ["r02-n02"]
    assert found["contradictory-labels"]["objects"] == ["r01-n01"]
    assert found["odd-size"]["objects"] == ["b1/r01 (5)", "b1/r02 (4)", "b2/r01 (1)"]


def test_rack_names_may_repeat_and_system_nodes_need_no_labels(check, nodes):
    for node in nodes[12:]:
        labels(node)[RACK] = {"r03": "r01", "r04": "r02"}[labels(node)[RACK]]
    (system,) = racks([9], nodes=1, gpus=0)
    del labels(system)[RACK], labels(system)[BLOCK], system["status"]["allocatable"][GPU]
    assert check(nodes, system, settings()) == {}


def test_levels_in_the_wrong_order(check, nodes):
    objects = settings()
    levels = objects[0]["spec"]["levels"]
    levels[:2] = levels[1::-1]
    assert f"list {BLOCK} before {RACK}" in check(nodes, objects)["level-order"]["fix"]


def test_two_nodes_with_one_hostname(check, nodes):
    labels(nodes[1])["kubernetes.io/hostname"] = "r01-n01"
    assert check(nodes, settings())["contradictory-labels"]["objects"] == ["r01-n01", "r01-n02"]


def test_quota_is_held_against_healthy_gpus(check, nodes):
    assert check(nodes, settings(96)) == {}
    nodes[0]["spec"] = {"unschedulable": True}
    nodes[1]["status"]["allocatable"][GPU] = "3"
    found = check(nodes, settings(60), queue("other", 36))
    assert (
        "adds up to 96, but its healthy nodes have 91" in found["quota-above-capacity"]["message"]
    )
    assert found["short-of-gpus"]["objects"] == ["r01-n02"]


def test_overlapping_flavors(check, nodes):
    other = queue("other", 8)
    other[0]["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "first-rack"
    flavor = kueue("ResourceFlavor", "first-rack", spec={"nodeLabels": {RACK: "r01"}})
    assert check(nodes, settings(), flavor) == {}
    assert len(check(nodes, settings(), flavor, other)["overlapping-flavors"]["objects"]) == 6


@pytest.mark.parametrize(
    "extra",
    [
        kueue("LocalQueue", "x", spec={"clusterQueue": "gone"}),
        kueue("ResourceFlavor", "x", spec={"nodeLabels": {RACK: "r01"}, "topologyName": "gone"}),
        kueue("ResourceFlavor", "x", spec={"nodeLabels": {RACK: "gone"}}),
        job("x", queue="gone"),
        policy(sizeRules=[{"required": "example.com/gone"}]),
    ],
)
def test_dangling_references(check, nodes, extra):
    found = check(nodes, settings(), extra)
    assert list(found) == ["dangling-reference"]
    assert "gone" in found["dangling-reference"]["message"]


def test_jobs_that_never_fit_unless_they_are_in_another_namespace(check, nodes):
    wide = job("wide", 7, queue="q", required=RACK)
    assert check(nodes, settings(96), wide)["never-fits"]["objects"] == ["default/wide"]
    assert "quota" in check(nodes, settings(), job("big", 3, queue="q"))["never-fits"]["fix"]
    assert check(nodes, settings(96), wide, flags=["-n", "team"]) == {}
    assert check(nodes, settings(96), wide, flags=["-n", "team", "-A"])


def test_a_large_job_needs_a_level_of_its_own_or_from_a_size_rule(check):
    hall, large = [*racks([1]), *settings(72)], job("large", 16, queue="q", preferred=RACK)
    assert check(hall, large)["no-required-level"]["objects"] == ["default/large"]
    assert check(hall, large, policy(sizeRules=[{"minGPUs": 64, "neverCross": BLOCK}])) == {}
    assert check(hall, job("small", 15, queue="q"), job("r", 16, queue="q", required=RACK)) == {}


def test_only_multi_node_jobs_need_rdma(check, nodes):
    for node in nodes:
        node["status"]["allocatable"][RDMA] = "1"
    asks = job("asks", 2, queue="q")
    asks["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][RDMA] = "1"
    found = check(nodes, settings(), asks, job("one", queue="q"), job("two", 2, queue="q"))
    assert found["no-rdma"]["objects"] == ["default/two"]


@pytest.mark.parametrize(
    ("variable", "value", "host_network", "codes"),
    [
        ("NCCL_IB_HCA", "mlx5", False, []),
        ("NCCL_IB_HCA", "=mlx5_1:1,mlx5_7", False, []),
        ("NCCL_IB_HCA", "^mlx5_1", False, []),
        ("NCCL_IB_HCA", "=mlx5", False, ["unknown-adapter"]),
        ("NCCL_IB_HCA", "^mlx5", False, ["unknown-adapter"]),
        ("NCCL_IB_HCA", "ibp", False, ["unknown-adapter"]),
        ("NCCL_SOCKET_IFNAME", "net2", False, []),
        ("NCCL_SOCKET_IFNAME", "^docker,lo", False, []),
        ("NCCL_SOCKET_IFNAME", "bond0", False, ["unknown-adapter"]),
        ("NCCL_SOCKET_IFNAME", "bond0", True, ["unchecked-adapter"]),
    ],
)
def test_nccl_must_select_an_adapter(check, nodes, variable, value, host_network, codes):
    nodes[0]["metadata"]["annotations"] = {"closeknit.dev/adapters": "mlx5_0,mlx5_1"}
    train = job("train", 2, queue="q", pod_annotations={"k8s.v1.cni.cncf.io/networks": "a,b"})
    spec = train["spec"]["template"]["spec"]
    spec["hostNetwork"] = host_network
    spec["containers"][0]["env"] = [{"name": variable, "value": value}]
    assert list(check(nodes, settings(), train)) == codes


def test_kueue_fields_that_are_not_honoured(check, nodes):
    found = check(nodes, settings(concurrentAdmissionPolicy={}))
    assert found["not-honoured"]["severity"] == "error"
    assert "concurrentAdmissionPolicy" in found["not-honoured"]["message"]
    assert "novelty" in check(nodes, settings(novelty=1))["not-honoured"]["message"]


def exits(action, operator, *values, **more):
    rule = {"action": action, "onExitCodes": {"operator": operator, "values": values, **more}}
    return {"podFailurePolicy": {"rules": [rule]}}


DISRUPTED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


@pytest.mark.parametrize(
    ("pods", "restart_policy", "spec", "advice"),
    [
        (6, "Never", {}, None),
        (7, "Never", {}, "backoffLimitPerIndex: 6"),
        (6, "OnFailure", {}, None),
        (7, "OnFailure", {}, "backoffLimit: 42"),
        (8, "Never", {"completionMode": "NonIndexed", "completions": None}, "backoffLimit: 48"),
        (1, "Never", {"backoffLimit": 0}, None),
        (2, "Never", {"backoffLimit": 0}, "backoffLimitPerIndex: 6"),
        (8, "Never", {"backoffLimit": 8}, None),
        (8, "Never", {"completions": 100}, None),
        (8, "Never", {"completions": 4}, None),
        (8, "Never", {"backoffLimitPerIndex": 1}, None),
        (8, "Never", {"backoffLimitPerIndex": 1, "backoffLimit": 2**31 - 1}, None),
        (8, "Never", {"backoffLimitPerIndex": 1, "backoffLimit": 6}, "remove backoffLimit"),
        (8, "Never", {"backoffLimitPerIndex": 0}, "set it to 6"),
        (8, "Never", {"podFailurePolicy": {"rules": [DISRUPTED]}}, "backoffLimitPerIndex: 6"),
        (8, "Never", exits("Ignore", "In", 1), None),
        (8, "Never", exits("Ignore", "NotIn", 42, containerName="main"), None),
        (8, "Never", exits("Ignore", "In", 1, containerName="logs"), "backoffLimitPerIndex: 6"),
        (8, "Never", exits("Ignore", "In", 137), "backoffLimitPerIndex: 6"),
        (2, "Never", exits("FailJob", "NotIn", 137), "leave exit code 1 out"),
        (2, "Never", exits("FailJob", "In", 42), None),
    ],
)
def test_a_job_whose_retries_one_node_failure_would_use_up(
    check, nodes, pods, restart_policy, spec, advice
):
    train = objects.job("train", pods, queue="q")
    train["spec"] |= spec
    train["spec"]["template"]["spec"]["restartPolicy"] = restart_policy
    found = check(nodes, settings(96), train)
    assert list(found) == ["low-backoff-limit"] * bool(advice)
    assert all(advice in each["fix"] for each in found.values())


@pytest.mark.parametrize("example", ["nvl72", "cloud", "defragmentation", "topology-policy"])
def test_the_examples_have_retries_enough(run, example):
    _, out, _ = run("check", EXAMPLES / example, "-o", "json")
    report = json.loads(out)
    assert report["checked"]["jobs"]
    assert "low-backoff-limit" not in [each["code"] for each in report["problems"]]
