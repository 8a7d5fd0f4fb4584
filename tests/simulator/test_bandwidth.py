"""The bandwidth estimate, and where it is shown."""

import json

import pytest
from replaying import hall

from closeknit.engine import Engine
from closeknit.model import (
    HOSTNAME,
    Admission,
    FrozenMap,
    Node,
    PodSetPlacement,
    PodSetQuota,
    Policy,
    Topology,
)
from closeknit.model.bandwidth import LINK_PRESETS, LinkRates
from closeknit.sandbox.objects import GPU, RACK, job, policy

NVL72, H100 = LINK_PRESETS["gb200-nvl72"], LINK_PRESETS["h100-infiniband"]


def priced(nodes, gpus, *rates, node_gpus=4):
    """A pod on each of `nodes`, which spell their block, rack and place, such as `a12`."""
    engine, levels = Engine(), ("block", "rack", HOSTNAME)
    for name in (f"{block}{rack}{slot}" for block in "ab" for rack in "12" for slot in "1234"):
        labels = FrozenMap(zip(levels, (name[0], name[1], name), strict=True))
        engine.put(Node(name, labels, FrozenMap({GPU: node_gpus})))
    engine.put(Topology("t", levels))
    engine.put(Policy(link_rates=rates))
    names = tuple(nodes.split())
    share = PodSetQuota("main", len(names), FrozenMap({GPU: gpus}), FrozenMap({GPU: "f"}))
    return engine.bandwidth(Admission.of("q", [(share, PodSetPlacement(names, "t"))], 0))


@pytest.mark.parametrize(
    ("nodes", "link", "bus"),
    [("a11 a11 a11 a11", 450, 360), ("a11 a11 a12 a12", 50, 90), ("a11 a11 a11 a12", 50, 45)],
)
def test_the_smallest_nvlink_group_sets_the_pace(nodes, link, bus):
    found = priced(nodes, 1, H100, node_gpus=8).estimate
    assert (found.slowest_link, found.all_reduce, found.best_all_reduce) == (link, bus, 360)


def test_on_nvl72_the_group_is_the_rack():
    whole, split = (priced(nodes, 4, NVL72) for nodes in ("a11 a12", "a11 b11"))
    assert (whole.estimate.slowest_link, whole.estimate.penalty) == (900, 0)
    assert split.message() == (
        "It spans 2 blocks, 2 racks and 2 nodes. Slowest link: 50 GB/s a GPU. "
        "Estimated all-reduce: 180 GB/s, 75% below the best shape's 720."
    )


def test_a_job_that_must_span_racks_is_judged_against_an_even_split():
    even, uneven = "a11 a12 a13 a21 a22 a23", "a11 a12 a13 a14 a21 a22"
    assert priced(even, 4, NVL72).estimate.penalty == 0
    assert priced(uneven, 4, NVL72).estimate.penalty == pytest.approx(1 / 3)


def test_a_thin_uplink_counts_only_when_it_is_crossed():
    rates = LinkRates(450, 50, uplinks=(("block", 10),))
    inside, across = (priced(nodes, 4, rates).estimate for nodes in ("a11 a21", "a11 b11"))
    assert (inside.slowest_link, across.slowest_link) == (50, 10)
    assert across.penalty == pytest.approx(0.8)


def test_a_flavors_own_rates_go_first():
    own, other = LinkRates(100, 1, flavor="f"), LinkRates(7, 1, flavor="g")
    assert priced("a11", 4, H100, other, own).estimate.slowest_link == 100


def test_no_number_is_invented():
    assert priced("a11 a21", 4).message() == "It spans 1 block, 2 racks and 2 nodes."
    assert priced("a11", 1, H100).estimate is None
    assert priced("a11 a21", 4, LinkRates(9, 1, True, "absent")).estimate is None


def test_plan_and_why_show_the_estimate_only_where_there_are_rates(run, desk):
    cluster = desk.save("cluster.json", [*hall(2), job("train", 3, queue="q", preferred=RACK)])
    rates = desk.save("policy.json", [policy(linkRates=[{"preset": "gb200-nvl72"}])])
    (entry,) = json.loads(run("plan", cluster, rates, "-o", "json")[1])["workloads"]
    assert (entry["bandwidth"]["slowestLinkGBps"], entry["bandwidth"]["allReduceGBps"]) == (50, 180)
    assert "180 GB/s" in run("plan", cluster, rates)[1]
    assert "Estimated all-reduce: 180 GB/s" in run("why", "train", cluster, rates)[1]
    assert "GB/s" not in run("plan", cluster)[1] + run("why", "train", cluster)[1]


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ([{"preset": "tpu"}], "spec.linkRates[0].preset: 'tpu' is not one of"),
        ([{"gpuLinkGBps": 9}], "spec.linkRates[0]: give a preset, or both"),
        ([{"preset": "pcie-gen4", "networkGBps": 0}], "networkGBps"),
        ([{"preset": "pcie-gen4"}] * 2, "spec.linkRates[1].flavor"),
    ],
)
def test_bad_rates_are_named(run, desk, entries, said):
    status, _, err = run("plan", desk.save("policy.json", [policy(linkRates=entries)]))
    assert status == 2 and said in err


def test_rates_that_can_never_apply_are_pointed_out(run, desk):
    entries = [{"preset": "gb200-nvl72", "flavor": "absent", "nvlinkLevel": "example.com/rak"}]
    _, out, _ = run("plan", desk.save("all.json", [*hall(), policy(linkRates=entries)]))
    assert "example.com/rak, which no Topology has" in out
    assert "ResourceFlavor absent, which does not exist" in out
