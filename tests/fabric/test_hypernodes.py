import json

import pytest
import yaml
from cabling import LEAF, SPINE, warned

from closeknit.sandbox.objects import node

CORE = "closeknit.dev/core"


def hyper(name, tier, *members, **spec):
    return {
        "apiVersion": "topology.volcano.sh/v1alpha1",
        "kind": "HyperNode",
        "metadata": {"name": name},
        "spec": {"tier": tier, "members": list(members), **spec},
    }


def exact(name, type_="Node"):
    return {"type": type_, "selector": {"exactMatch": {"name": name}}}


def regex(pattern, type_="Node"):
    return {"type": type_, "selector": {"regexMatch": {"pattern": pattern}}}


def labelled(type_="Node", **selector):
    return {"type": type_, "selector": {"labelMatch": selector}}


def child(name):
    return exact(name, "HyperNode")


def text(*objects):
    return yaml.safe_dump_all(objects)


NODES = text(*(node(f"gpu-n{i}", labels={"row": "abcc"[i // 2]}) for i in range(8)))


def test_every_selector_places_nodes_whatever_the_order_of_files(imported):
    late = [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu-n6", "gpu-n7"]}]
    leaves = text(
        hyper("l0", 1, exact("gpu-n0"), exact("gpu-n1")),
        hyper("l1", 1, labelled(matchLabels={"row": "b"})),
        hyper("l2", 1, regex(r"[[:lower:]][45]\z")),
        hyper("l3", 1, labelled(matchLabels={"row": "c"}, matchExpressions=late)),
    )
    spines = [hyper("s0", 2, child("l0"), child("l1")), hyper("s1", 2, regex("[23]", "HyperNode"))]
    spines = json.dumps({"apiVersion": "v1", "kind": "List", "items": spines})
    for files in ((leaves, spines, NODES), (NODES, spines, leaves)):
        answer = imported(*files)
        assert (answer["levels"], answer["warnings"]) == ([SPINE, LEAF], [])
        assert {name: (own[SPINE], own[LEAF]) for name, own in answer["nodes"].items()} == {
            f"gpu-n{i}": (f"s{i // 4}", f"l{i // 2}") for i in range(8)
        }


def test_an_uneven_tree_joins_nothing_that_volcano_keeps_apart(imported):
    answer = imported(
        text(
            hyper("a", 1, exact("n0"), exact("n1")),
            hyper("b", 1, exact("n2")),
            hyper("alone", 1, exact("n3")),
            hyper("s", 2, child("a"), exact("n1"), exact("n4"), child("gone")),
            hyper("top", 3, child("s"), child("b")),
        )
    )
    assert {
        name: [own[k] for k in (CORE, SPINE, LEAF)] for name, own in answer["nodes"].items()
    } == {
        "n0": ["top", "s", "a"],
        "n1": ["top", "s", "a"],
        "n2": ["top", "b", "b"],
        "n3": ["alone", "alone", "alone"],
        "n4": ["top", "s", "n4"],
    }
    for words in ("gone (in s)", "holds it: n4", "no parent: alone"):
        assert words in warned(answer)


def test_the_topology_records_each_tier_and_its_name(run, written):
    tree = text(hyper("a", 0, exact("n0"), tierName="nvlink"), hyper("s", 2, child("a")))
    printed = yaml.safe_load_all(run("topology", "import", written(tree))[1])
    (topology,) = (each for each in printed if each["kind"] == "Topology")
    assert json.loads(topology["metadata"]["annotations"]["closeknit.dev/tiers"]) == [
        {"tier": 0, "level": "closeknit.dev/tier-0", "name": "nvlink"},
        {"tier": 2, "level": SPINE},
    ]


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ([hyper("x", 1, child("z")), hyper("z", 2, child("x"))], "member z is of tier 2"),
        ([hyper("x", 1, child("x"))], "a member must be of a lower tier"),
        ([hyper("l", 1), hyper("a", 2, child("l")), hyper("x", 2, child("l"))], "one parent"),
        ([hyper("a", 1, exact("n0")), hyper("x", 1, exact("n0"))], "Node n0 is in both a and x"),
        ([hyper("a", 1, tierName="r"), hyper("x", 2, tierName="r")], "spec.tierName"),
        ([hyper("x", 1), hyper("x", 2)], "differs from its namesake"),
        ([hyper("x", 1, regex("("))], "regexMatch.pattern: it is not a regular expression"),
        ([hyper("x", 1, regex("n0"))], "kubectl get nodes"),
        ([hyper("x", 2, labelled("HyperNode"))], "only members of type Node"),
        ([hyper("x", 1, labelled(matchLabel={"a": "b"}))], "unknown field `matchLabel`"),
        ([hyper("x", 1, {"type": "Node", "selector": {}})], "exactly one of"),
        ([hyper("x", 1, exact("n0", "Switch"))], "spec.members[0].type"),
        ([hyper("x", "one")], "spec.tier"),
    ],
)
def test_a_bad_tree_is_refused_with_its_file_object_and_field(run, written, tree, words):
    status, _, error = run("topology", "import", written(text(*tree), "tree.yaml"))
    assert status == 2
    assert "tree.yaml: HyperNode x: spec" in error and words in error


@pytest.mark.parametrize("slip", [{"kind": "Hypernode"}, {"apiVersion": "volcano.sh/v1alpha1"}])
def test_a_misspelt_kind_leaves_no_gap_in_the_tree(run, written, slip):
    tree = text(hyper("a", 1, exact("n0")), hyper("b", 1, exact("n1")) | slip)
    status, _, error = run("topology", "import", written(tree))
    assert status == 2 and f"HyperNode b: {min(slip)}" in error
