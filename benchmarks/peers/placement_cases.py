"""Recorded placement cases, and the verdict on a scheduler's answer to one."""

import json
from collections import Counter
from typing import NamedTuple

NODE_GPUS = 8


class Case(NamedTuple):
    """One gang and one partly used cluster of 8-GPU nodes. Its nodes are named `b0-r1-n2`."""

    name: str
    free: dict[str, int]
    """The free GPUs of each node."""
    pods: int
    gpus: int
    required: bool
    """Whether `level` is required, or only preferred."""
    level: str
    rack_slice: int
    fewest: list[int] | None
    """The fewest blocks, then racks, then nodes that hold the gang. None if nothing does."""
    kueue: list[str] | None
    """The node that Kueue gave each rank."""


def read_cases(path):
    return [_case(json.loads(line)) for line in path.read_text().splitlines()]


def _case(line):
    free = {
        f"b{b}-r{r}-n{n}": gpus
        for b, block in enumerate(line["free_gpus"])
        for r, rack in enumerate(block)
        for n, gpus in enumerate(rack)
    }
    gang = line["pods"], line["gpus_per_pod"], line["mode"] == "required", line["level"]
    return Case(line["name"], free, *gang, line["rack_slice"], line["fewest"], line["kueue"])


def block_of(node):
    return node.split("-")[0]


def rack_of(node):
    return "".join(node.split("-")[:2])


def verdict(case, nodes):
    """Judge an answer, which is each rank's node, or None for a refusal."""
    if nodes is None:
        return "refused" if case.fewest else "rightly refused"
    level_of = block_of if case.level == "block" else rack_of
    slices = (nodes[at : at + case.rack_slice] for at in range(0, len(nodes), case.rack_slice))
    if (
        len(nodes) != case.pods
        or any(pods * case.gpus > case.free[node] for node, pods in Counter(nodes).items())
        or (case.required and len(set(map(level_of, nodes))) > 1)
        or any(len(set(map(rack_of, each))) > 1 for each in slices)
    ):
        return "broken"
    return "wider" if span(nodes) > case.fewest[:2] else "fewest"


def span(nodes):
    """How many blocks and racks the nodes are in."""
    return [len(set(map(level_of, nodes))) for level_of in (block_of, rack_of)]
