"""Published dumps give the figures that their sources state."""

import pytest
from cabling import LEAF, groups, sizes, warned

from closeknit.sandbox.objects import job


@pytest.fixture
def data(shared):
    return shared / "data" / "fabric"


@pytest.mark.parametrize(
    ("name", "by_level"),
    [
        ("aws-instance-topology-16.json", [[16], [2, 14], [2, 4, 5, 5]]),
        ("ibnetdiscover-hdr-faked.txt", [[10], [4, 6], [2] * 5]),
        ("slurm-block-azure.conf", [[18] * 4]),
        ("slurm-block-topograph.conf", [[32] * 3, [16] * 6, [8] * 12]),
        ("slurm-tree-azure.conf", [[16], [2, 2, 3, 3, 6]]),
        ("slurm-tree-topograph.conf", [[96], [16] * 6, [8] * 12]),
    ],
)
def test_domains(imported, data, name, by_level):
    answer = imported(data / name)
    assert [sizes(answer, depth + 1) for depth in range(len(answer["levels"]))] == by_level
    assert answer["warnings"] == []


@pytest.mark.parametrize(
    ("name", "domains", "said"),
    [
        ("ibnetdiscover-ndr.out", 8, "582 adapters (40 inside switches, 69 unnamed, 473 named)"),
        ("ibnetdiscover-ndr.out", 8, "fewer than the usual 4 leaves: A09-P1-IBLEAF-01-01 (3)"),
        ("ibnetdiscover-no-switch.out", 0, "no switch: dgx-gb200-n01-c1"),
        ("lingjun-topo.csv", 119, "847 hosts"),
        ("nodes-aks-34-one-gpu-missing.json.gz", 0, "32 with 8, 1 with 0 and 1 with 7"),
        ("nodes-gke-8.json", 0, "no network topology labels"),
        ("nrt-example.yaml", 0, "4 NUMA zones; available: cpu 10, 15, 15, 15"),
        ("nrt-worker-node-a.yaml", 0, "deviceA 1, 2; example.com/deviceB 2, 1"),
        ("nrt-worker-node-b.yaml", 0, "deviceA 3, 0; example.com/deviceB 0, 3"),
        ("nvidia-smi-q-gb200.xml", 1, "clique 00000001-0000-0000-0000-000000000001.2"),
        ("nvidia-smi-q-gb300.xml", 1, ".32766"),
        ("nvidia-smi-q-h100.xml", 0, "no multi-node NVLink domain"),
        ("slurm-block-azure-all-commented.conf", 0, "0 blocks, BlockSizes 20"),
        ("slurm-tree-azure-guids.conf", 40, "cycle of switches"),
    ],
)
def test_what_is_said(imported, data, name, domains, said):
    answer = imported(data / name)
    assert len(groups(answer)) == domains
    assert said in answer["inputs"][0]["summary"] + warned(answer)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a100-4gpu-mesh", ["4", "1"]),
        ("a100-nvswitch", ["8", "4"]),
        ("hgx-h200", ["8", "4"]),
        ("nvlink-pair", ["2"]),
        ("pcie-2gpu", ["1", "2"]),
        ("pcie-4gpu", ["1", "2"]),
    ],
)
def test_nvlink_group_and_gpus_in_a_numa_zone(imported, data, name, values):
    (labels,) = imported(data / f"topo-m-{name}.excerpt.txt")["nodes"].values()
    assert list(labels.values()) == values


def test_instances_become_their_nodes(imported, data):
    answer = imported(data / "aws-instance-topology-16.json", data / "nodes-eks-16.json")
    assert (sizes(answer), answer["warnings"]) == ([2, 4, 5, 5], [])
    assert all(name.endswith(".ec2.internal") for name in answer["nodes"])


def test_the_node_that_is_short_of_a_gpu(ask, data):
    problems = ask("check", data / "nodes-aks-34-one-gpu-missing.json.gz")["problems"]
    found = {problem["code"]: problem["objects"] for problem in problems}
    assert found.keys() == {"no-topology", "short-of-gpus", "short-of-rdma"}
    assert found["short-of-gpus"] == ["aks-nodepool1-11506138-vmss00001l"]


def test_a_real_fabric_goes_from_dump_to_plan(run, ask, imported, data, written, saved):
    dump = data / "ibnetdiscover-ndr.out"
    dgx = [[host for host in group if "-dgx-" in host] for group in groups(imported(dump))]
    assert sorted(map(len, dgx)) == [10, 11, 14, 15, 16, 17, 18, 18]
    assert all(len({host.split("-")[3] for host in group}) == 1 for group in dgx)

    fabric = written(run("topology", "import", dump)[1], "fabric.yaml")
    train = job("train", 17, queue="fabric", gpus=8, required=LEAF)
    train["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1Ti"
    train = saved(train)
    codes = [problem["code"] for problem in ask("check", fabric, train)["problems"]]
    assert codes == ["odd-size", "input", "low-backoff-limit"]
    assert "4 jobs that each need 128 GPUs in one leaf" in run("map", fabric)[1]
    (entry,) = ask("plan", fabric, train)["workloads"]
    assert sorted(pod["node"] for pod in entry["pods"]) in dgx
