import json

import pytest
from cabling import LEAF, SPINE, groups, ibnetdiscover, rails, smi, warned

from closeknit.errors import InputError
from closeknit.fabric.readers.hostlist import expand

A, B = ["a1", "a2", "a3"], ["b1", "b2", "b3"]
SIZE, NUMA = "closeknit.dev/nvlink-group-size", "closeknit.dev/gpus-per-numa-zone"


def test_a_missing_link_and_a_wrong_cable_leave_the_groups_whole(imported):
    cables = rails() | {"b2 mlx5_1": "a-1"}
    del cables["a1 mlx5_0"]
    answer = imported(ibnetdiscover(cables))
    assert groups(answer) == [A, B]
    assert "short of a link that their neighbours have: a1" in warned(answer)
    assert "also cabled to another leaf group: b2" in warned(answer)


def test_a_leaf_that_every_group_shares_joins_none_of_them(imported):
    storage = {f"{host} mlx5_9": "storage" for host in A + B}
    assert groups(imported(ibnetdiscover(rails() | storage))) == [A, B]


def test_a_line_that_is_not_ibnetdiscovers_is_reported(imported):
    assert not imported(ibnetdiscover(rails()))["warnings"]
    answer = imported("ibwarn: [7] mad_rpc: MAD failed\n" + ibnetdiscover(rails()))
    assert groups(answer) == [A, B] and "not understood: 1" in warned(answer)


def test_what_cannot_be_placed_is_named(imported):
    odd = {
        "torn mlx5_0": "a-0",
        "torn mlx5_1": "b-0",
        "localhost HCA-1": "a-0",
        "MT4123 ConnectX6 Mellanox Technologies": "a-0",
        "ufm mlx5_0": "top",
    }
    answer = imported(ibnetdiscover(rails() | odd, [(leaf, "top") for leaf in rails().values()]))
    assert (answer["levels"], groups(answer)) == ([SPINE, LEAF], [A, B])
    for cause in ("groups: torn", "machine: localhost", "1 adapter with no host", "no leaf: ufm"):
        assert cause in warned(answer)


def test_each_rail_may_have_its_own_spines(imported):
    pods = {"a": "p", "b": "p", "c": "q"}
    uplinks = [(f"{g}-{r}", f"{pod}{r}") for g, pod in pods.items() for r in (0, 1)]
    uplinks += [(spine, f"core{spine[1]}") for _, spine in uplinks] + [("empty", "p0")]
    answer = imported(ibnetdiscover(rails("abc", 1, 2), uplinks))
    assert [groups(answer, depth) for depth in (1, 2)] == [
        [["a1", "b1", "c1"]],
        [["a1", "b1"], ["c1"]],
    ]


def test_the_ports_report_is_read_and_like_named_switches_stay_apart(imported):
    line = "CA 4 1 0x0{0} 4x HDR - SW 9 1 0x1{0} ( 'n{0} HCA-1' - 'MF0;switch:MQM8700/U1' )"
    assert groups(imported("\n".join(map(line.format, (1, 2))))) == [["n1"], ["n2"]]


def test_host_ranges():
    assert expand("n[08-10,3],gpu7,r[1-2]s[1-2]-ib") == [
        *("n08", "n09", "n10", "n3", "gpu7"),
        *("r1s1-ib", "r1s2-ib", "r2s1-ib", "r2s2-ib"),
    ]
    for bad in ("n[1-", "n[3-1]", "n[a]", "n[1-999999999]", "n[1-999]x[1-999]"):
        with pytest.raises(InputError):
            expand(bad)


@pytest.mark.parametrize(
    "text",
    [
        "switchname=s1 nodes=a[1-2],\\\n a3 LinkSpeed=9 # one\nSwitchName = s2 Nodes=b[1-3]\n"
        "SwitchName=t1 Switches=s[1-2]\nSwitchName=t2 Switches=s1,s2",
        "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=a[1-3]\nSwitchName=s2 Level=0 Nodes=b[1-3]\n"
        "SwitchName=t Level=1 LinkSpeed=1 Nodes=a[1-3],b[1-3] Switches=s[1-2]",
        "- topology: main\n  tree:\n    switches:\n    - {switch: t, children: 's[1-2]'}\n"
        "    - {switch: s1, nodes: 'a[1-3]'}\n    - {switch: s2, nodes: 'b[1-3]'}",
    ],
)
def test_slurm_trees_in_each_form(imported, text):
    answer = imported(text)
    assert (groups(answer), groups(answer, 1), answer["warnings"]) == ([A, B], [A + B], [])


def test_a_node_in_two_blocks_is_in_neither(imported):
    answer = imported("BlockName=x Nodes=a[1-3],n\nBlockName=y Nodes=b[1-3],n\nInclude more.conf")
    assert groups(answer) == [A, B]
    assert "several blocks: n" in warned(answer)
    assert "Include more.conf" in warned(answer)


@pytest.mark.parametrize(
    "text",
    [
        "```csv\nhost,block,rack,team\na,b1,r1,x\nb,b1,r1,y\nc,b1,r2,x\nd,b2,r1,x\n```",
        "H 3\n\nRack;Host name;GPUs;Block\r\nr1;a;8;b1\nr1; b ;4;b1\n;;;\nr2;c;8;b1\nr1;d;8;b2\n",
        "node\tlower\tupper\na\ts1\tt1\nb\ts1\tt1\nc\ts2\tt1\nd\ts3\tt2",
        "host,nic,leaf,spine\na,0,l1,s\na,1,l2,s\nb,0,l1,s\nc,0,l3,s\nd,0,l1,t",
    ],
)
def test_tables_in_any_order_of_columns(imported, text):
    answer = imported(text)
    assert groups(answer, 1) == [["a", "b", "c"], ["d"]]
    assert groups(answer) == [["a", "b"], ["c"], ["d"]]


def test_blank_and_contradictory_rows_are_not_placed(imported):
    answer = imported("host,spine,leaf\na,s,l 1\nb,s,l-1\nc,s,N/A\nd,s,l2\nd,t,l2")
    assert groups(answer) == [["a"], ["b"]]
    assert "blank: c" in warned(answer)
    assert "contradict each other: d" in warned(answer)


def test_ec2_pages_of_mixed_depth(imported):
    def page(name, *path):
        return json.dumps(
            {"Instances": [{"InstanceId": name, "NetworkNodes": path}], "NextToken": "t"}
        )

    answer = imported(page("i-1", "a", "b", "c") + page("i-2", "a", "b", "c", "d") + page("i-3"))
    assert (groups(answer, 3), groups(answer)) == ([["i-1", "i-2"]], [["i-1"], ["i-2"]])
    assert "no NetworkNodes: i-3" in warned(answer)
    assert "NextToken" in warned(answer)


def test_cliques_by_file_name_and_a_fabric_that_is_not_up(imported):
    answer = imported(smi(1), smi(1), smi(2), smi(1, "In Progress"))
    assert groups(answer) == [["n0", "n1"], ["n2"]]
    assert "n3 is not placed" in warned(answer)


def test_the_smallest_nvlink_group_counts_and_older_drivers_give_only_cpus(ask, written):
    matrix = written(
        "\t\x1b[4mGPU0\tGPU1\tGPU2\tmlx5_0\tCPU Affinity\x1b[0m\nGPU0\t X \tNV4\tSYS\tPIX\t0-7\n"
        "GPU1\tNV4\t X \tSYS\tPIX\t0-7\nGPU2\tSYS\tSYS\t X \tSYS\t0-7\nmlx5_0\tPIX\tPIX\tSYS\t X "
    )
    assert ask("topology", "import", f"gpu9={matrix}")["nodes"] == {"gpu9": {SIZE: "1", NUMA: "3"}}


def test_numa_zones_with_gpus(imported):
    gpus = {"name": "nvidia.com/gpu", "capacity": 4, "available": 0}
    zones = [{"resources": [{**gpus, "allocatable": n}]} for n in ("4", 2, 0)]
    kind = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
    text = json.dumps({**kind, "metadata": {"name": "n"}, "zones": zones})
    assert imported(text)["nodes"] == {"n": {NUMA: "2"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("hello\nworld", "not recognised"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Node=n2", "line 2: "),
        ("SwitchName=a Nodes=n1 n2", "not a setting"),
        ("host,rack\na,r1,extra", "line 2: it has 3 fields"),
        ('{"Instances": [{"NetworkNodes": []}]}', "InstanceId"),
        ("GPU0 GPU1 CPU Affinity\nGPU0 X NV1 0-3", "GPU1 is missing"),
        (smi(1)[:60], "cut short"),
        (smi(1) + smi(2), "one file for each node"),
    ],
)
def test_bad_input_is_one_line_that_names_the_file(run, written, text, cause):
    path = written(text)
    status, out, err = run("topology", "import", path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert f"{path}: " in err
    assert cause in err
