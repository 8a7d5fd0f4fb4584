import json

import pytest
from cabling import LEAF, SPINE, groups, smi, warned

from closeknit.sandbox.objects import job, node

TREE = "SwitchName=l1 Nodes=n[0-1]\nSwitchName=l2 Nodes=n[2-3]\nSwitchName=s Switches=l[1-2]"
CLIQUE, BLOCK = "nvidia.com/gpu.clique", "closeknit.dev/block"


@pytest.mark.parametrize(
    ("cliques", "levels", "warning"),
    [
        ((1, 2, 3, 3), [SPINE, LEAF, CLIQUE], ""),
        ((1, 1, 1, 1), [SPINE, CLIQUE, LEAF], ""),
        ((1, 2, 2, 3), [SPINE, LEAF], "cuts across"),
        ((1, 1), [SPINE, LEAF], "lack it: n2 and n3"),
    ],
)
def test_a_second_input_adds_a_level_where_it_nests(imported, cliques, levels, warning):
    answer = imported(*map(smi, cliques), TREE)
    assert answer["levels"] == levels
    assert answer["nodes"]["n0"][CLIQUE] == "ab.1"
    assert warning in warned(answer) if warning else not answer["warnings"]


def test_two_views_of_one_level_must_agree(imported, run, written):
    assert "Not used" in warned(imported(TREE, "host,leaf\nn0,x\nn1,x\nn2,y\nn3,y"))
    other = written("host,leaf\nn0,x\nn1,y\nn2,y\nn3,y", "other.csv")
    status, _, err = run("topology", "import", written(TREE), other)
    assert status == 2
    assert "other.csv: it contradicts" in err


def test_hosts_are_matched_to_nodes_and_the_fabric_overrules_their_labels(imported, saved):
    addressed = node("far")
    addressed["status"]["addresses"] = [{"address": "10.0.0.1"}]
    nodes = [
        node("n0.example.com", {LEAF: "old"}),
        addressed,
        node("t.a"),
        node("t.b"),
        node("new"),
    ]
    answer = imported("host,leaf\nN0,l1\n10.0.0.1,l1\nt,l1\n10.0.0.2,l1", saved(nodes))
    assert groups(answer) == [["far", "n0.example.com"]]
    assert {"node": "n0.example.com", "label": LEAF, "old": "old", "new": "l1"} in answer["changes"]
    assert "no one Node: 10.0.0.2 and t" in warned(answer)
    assert "every level: new, t.a and t.b" in warned(answer)


def test_a_providers_labels_need_no_change_and_placeholders_are_no_domain(imported, saved):
    keys = [f"oci.oraclecloud.com/rdma.{name}_id" for name in ("hpc_island", "network_block")]
    blocks = {"a": "x", "b": "x", "c": "y", "d": "no-imds-data"}
    answer = imported(saved([node(n, {keys[1]: b, keys[0]: "i"}) for n, b in blocks.items()]))
    assert (answer["levels"], groups(answer)) == (keys, [["a", "b"], ["c"]])
    assert answer["changes"] == []
    assert "d ('no-imds-data')" in warned(answer)


def test_the_output_labels_a_dump_in_either_order_and_tolerates_its_taint(run, ask, saved, written):
    nodes = [node(f"n{number}") for number in range(4)]
    for each in nodes:
        each["spec"] = {"taints": [{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]}
    nodes[0]["spec"]["unschedulable"] = True
    dump, train = saved(nodes), saved(job("train", 2, queue="hall", required=LEAF))
    table = written("host,leaf\nn0,y\nn1,y\nn2,08\nn3,08")
    output = written(run("topology", "import", table, dump, "--name", "hall")[1], "out.yaml")
    for files in ((dump, output), (output, dump)):
        plan = ask("plan", *files, train)
        assert [pod["node"] for pod in plan["workloads"][0]["pods"]] == ["n2", "n3"]
        assert plan["warnings"] == []


def test_with_no_nodes_gpus_are_supposed_until_a_real_node_is_given(run, ask, written, saved):
    output = written(run("topology", "import", written(TREE))[1], "out.yaml")
    assert "status" not in output.read_text()
    (problem,) = ask("check", output)["problems"]
    assert "--gpus-per-node" in problem["fix"]
    assert "4 nodes and 32 GPUs" in run("map", output)[1]
    (hall,) = ask("map", output, saved(node("n0")))["halls"]
    assert hall["root"]["gpus"] == 4


def test_the_starter_queue_covers_all_that_the_nodes_offer(run, ask, written, saved):
    nodes = [node(f"n{number}") for number in range(4)]
    for each in nodes:
        each["status"]["allocatable"]["rdma/ib"] = "8"
    train = job("train", 4, queue="fabric")
    container = train["spec"]["template"]["spec"]["containers"][0]
    container["resources"]["limits"] |= {"cpu": "144", "memory": "900Gi", "rdma/ib": "8"}
    output = written(run("topology", "import", written(TREE), saved(nodes))[1], "out.yaml")
    assert ask("plan", output, saved(train))["workloads"][0]["state"] == "admitted"


def test_labels_are_written_only_with_apply(sandbox, run, written):
    sandbox.install_crds()
    sandbox.apply([node("n0", {LEAF: "stale"}), node("n1"), node("n2")])
    command = ("topology", "import", written(TREE), "--kubeconfig", sandbox.kubeconfig)

    def leaves():
        return {
            n["metadata"]["name"]: n["metadata"]["labels"].get(LEAF) for n in sandbox.list("Node")
        }

    status, manifests, err = run(*command)
    assert (status, leaves()) == (0, {"n0": "stale", "n1": None, "n2": None})
    assert f"Change {LEAF} from stale to l1 on n0" in err
    assert "no one Node: n3" in err
    assert "Labelled 3 Nodes" in run(*command, "--apply")[2]
    assert leaves() == {"n0": "l1", "n1": "l1", "n2": "l2"}
    assert "Labelled 0 Nodes" in run(*command, "--apply")[2]

    sandbox.kubectl("apply", "-f", "-", stdin=manifests)
    train = job("train", 2, queue="fabric", required=LEAF)
    train["spec"]["suspend"] = True
    container = train["spec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": "NCCL_SOCKET_IFNAME", "value": "ib0"}]
    sandbox.apply(train)
    status, out, _ = run("check", "--kubeconfig", sandbox.kubeconfig, "-o", "json")
    codes = [problem["code"] for problem in json.loads(out)["problems"]]
    assert (status, codes) == (1, ["unknown-adapter", "odd-size"])
    assert "l1 AA  0 free" in run("map", "--planned", "--kubeconfig", sandbox.kubeconfig)[1]


def test_a_refused_write_says_which_nodes_were_left(sandbox, run, written):
    sandbox.apply([node("n0")])
    sandbox.kubectl("create", "serviceaccount", "node-reader")
    reader = sandbox.kubeconfig_for("node-reader")
    sandbox.kubectl("create", "clusterrole", "node-reader", "--verb=list", "--resource=nodes")
    binding = ("--clusterrole=node-reader", "--serviceaccount=default:node-reader")
    sandbox.kubectl("create", "clusterrolebinding", "node-reader", *binding)
    command = ("topology", "import", written(TREE), "--kubeconfig", reader)
    sandbox.wait_until(lambda: run(*command)[0] == 0, "the right to list Nodes")
    status, _, err = run(*command, "--apply")
    assert status == 2
    assert "labelled 0 Nodes, but not n0" in err
