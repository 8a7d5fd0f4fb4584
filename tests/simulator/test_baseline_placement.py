"""The model of Kueue places pods where Kueue itself did."""

import json

import numpy as np

from closeknit.engine.placement.request import Shape
from closeknit.simulator.baselines.fitting import Domains, fit_pods

DEPTHS = {"block": 1, "rack": 2}


def place(blocks, shape):
    nodes = [
        ((f"b{b}", f"r{r}", f"n{n}"), room)
        for b, block in enumerate(blocks)
        for r, rack in enumerate(block)
        for n, room in enumerate(rack)
    ]
    paths, rooms = zip(*nodes, strict=True)
    shares = fit_pods(Domains(paths), np.array(rooms), shape)
    return shares and ["-".join(paths[at]) for at in sorted(shares) for _ in range(shares[at])]


def counts(nodes):
    return [nodes.count(f"b0-r0-n{n}") for n in range(4)]


def test_best_fit_gives_the_remainder_to_the_smallest_node_that_holds_it():
    assert counts(place([[[3, 3, 2, 1]]], Shape(7, required=2))) == [3, 3, 0, 1]


def test_unconstrained_pods_fill_from_the_smallest_node():
    assert counts(place([[[3, 3, 2, 1]]], Shape(7, scatter=True))) == [3, 1, 2, 1]


def test_a_required_level_takes_the_tightest_domain_or_nothing():
    blocks = [[[1, 1, 1], [1, 1, 0], [1, 0, 0]]]
    assert place(blocks, Shape(2, required=2)) == ["b0-r1-n0", "b0-r1-n1"]
    assert place(blocks, Shape(4, required=2)) is None


def test_every_recorded_answer_of_kueue_is_matched(shared):
    cases = [json.loads(line) for line in (shared / "cases/placements.jsonl").open()]
    different = []
    for case in cases:
        size = case["gpus_per_pod"]
        blocks = [[[free // size for free in rack] for rack in b] for b in case["free_gpus"]]
        layers = ((2, case["rack_slice"]),) if case["rack_slice"] > 1 else ()
        shape = Shape(case["pods"], layers=layers, **{case["mode"]: DEPTHS[case["level"]]})
        if place(blocks, shape) != case["kueue"]:
            different.append(case["name"])
    assert (len(cases), different) == (300, [])
