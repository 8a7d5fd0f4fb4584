"""Slurm's three forms of one topology give the same labels."""

import pytest
from cabling import groups, warned

BLOCK = "closeknit.dev/block"
HOSTS = ["n[1-2]", "n[3-4]", "n[5-6]"]
CONF = "".join(f"BlockName=b{n} Nodes={hosts}\n" for n, hosts in enumerate(HOSTS, 1))
SHOWN = "".join(
    f"BlockName=b{n + 1} BlockIndex={n} Nodes={hosts} BlockSize=2\n"
    for n, hosts in enumerate(HOSTS)
)
PAIR = "AggregatedBlock=b[1-2] BlockIndex=3 Nodes=n[1-4] BlockSize=4\n"
ALL = "AggregatedBlock=b[1-3] BlockIndex=4 Nodes=n[1-6] BlockSize=8\n"
LEAVES = "SwitchName=a Nodes=a[1-2]\nSwitchName=b Nodes=b[1-2]\n"
A, B = ["a1", "a2"], ["b1", "b2"]


@pytest.mark.parametrize(
    ("sizes", "aggregated", "levels"),
    [
        ("2", "", []),
        ("2,4", PAIR, [4]),
        ("2,8", ALL, [8]),
        ("2,4,8,16,32", PAIR + ALL, [8, 4]),
        ("", PAIR + ALL, [8, 4]),
    ],
)
def test_scontrol_and_yaml_give_the_blocks_of_the_matching_conf(
    imported, sizes, aggregated, levels
):
    entries = "".join(f"    - {{block: b{n}, nodes: '{h}'}}\n" for n, h in enumerate(HOSTS, 1))
    yaml = f"- block:\n    block_sizes: [{sizes}]\n    blocks:\n{entries}  topology: t\n"
    conf = imported(CONF + (f"BlockSizes={sizes}" if sizes else ""))
    assert conf["levels"] == [*(f"{BLOCK}-{size}" for size in levels), BLOCK]
    for other in map(imported, (SHOWN + aggregated, yaml)):
        assert (other["levels"], other["nodes"]) == (conf["levels"], conf["nodes"])
        assert not other["warnings"]


def test_blocks_are_joined_by_their_index_where_some_are_not_shown(imported):
    answer = imported(SHOWN.partition("\n")[2] + PAIR)
    assert groups(answer, 1) == [["n3", "n4"], ["n5", "n6"]]


@pytest.mark.parametrize(
    "text",
    [
        "RingName=a Nodes=a[1-2]\nRingName=b Nodes=b[1-2]",
        "RingName=a Nodes=a[1-2] RingSize=2\nRingName=b Nodes=b[1-2] RingSize=2",
        "- topology: t\n  ring:\n    rings:\n    - {ring: a, nodes: 'a[1-2]'}\n"
        "    - {ring: b, nodes: 'b[1-2]'}",
        "TorusName=a Dims=2x1x1 Nodes=a[1-2]\n  TorusName=a PlacementDims=2x1x1(2) Anchors=1\n"
        "TorusName=b Dims=2x1x1 Nodes=b[1-2]",
        "- topology: t\n  torus3d:\n    toruses:\n    - {name: a, nodes: 'a[1-2]'}\n"
        "    - {name: b, dims: {x: 2, y: 1, z: 1}, regions: [{nodes: b1}, {nodes: b2}]}",
    ],
)
def test_a_ring_or_torus_is_one_domain(imported, text):
    answer = imported(text)
    assert groups(answer) == [A, B]
    (warning,) = answer["warnings"]
    assert "positions within it are not used" in warning


@pytest.mark.parametrize(
    "text",
    [
        "SwitchName=a Level=0 Nodes=a[1-2] Hue=red\nSwitchName=b Level=0 Nodes=b[1-2] Hue=red",
        LEAVES + "HueName=red Nodes=a1",
        "- topology: t\n  tree:\n    switches:\n    - {switch: a, nodes: 'a[1-2]', hue: red}\n"
        "    - {switch: b, nodes: 'b[1-2]'}",
    ],
)
def test_what_a_later_slurm_adds_is_reported_once(imported, text):
    answer = imported(text)
    (warning,) = answer["warnings"]
    assert groups(answer) == [A, B] and "hue" in warning.lower()


@pytest.mark.parametrize(
    "text",
    [
        LEAVES + "SwitchName=no-topology Nodes=x[1-2],a1",
        LEAVES + "SwitchName=ib.unknown Nodes=x[1-2]\nSwitchName=top Switches=a,b,ib.unknown",
        "BlockName=unknown Nodes=x[1-2]\n" + LEAVES.replace("Switch", "Block"),
    ],
)
def test_hosts_of_unknown_position_form_no_domain(imported, text):
    answer = imported(text)
    assert groups(answer) == [A, B]
    assert "unknown position: x1 and x2" in warned(answer) and "unknown" not in str(answer["nodes"])


def test_leaves_under_a_catch_all_share_only_what_is_above_it(imported):
    answer = imported(LEAVES + "SwitchName=unknown Switches=a,b\nSwitchName=top Switches=unknown")
    assert (groups(answer, 1), groups(answer, 2)) == ([A + B], [A, B])
