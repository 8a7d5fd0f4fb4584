"""Made-up clusters, for a replay with no files."""

import re

from msgspec import Struct

from closeknit.apis.scalars import shown
from closeknit.convert.objects.resource_slices import GPU
from closeknit.engine.engine import Fact
from closeknit.errors import InputError
from closeknit.model import CPU, HOSTNAME, PODS, FrozenMap, Node, Policy, Topology
from closeknit.model.bandwidth import LINK_PRESETS

_DOMAINS_TO_A_PARENT = 8
_MAX_DOMAINS = 4096


class _Preset(Struct, frozen=True):
    levels: tuple[str, str]
    domains: int
    nodes: int
    gpus: int
    rates: str


_PRESETS = {
    "nvl72": _Preset(("block", "rack"), domains=8, nodes=18, gpus=4, rates="gb200-nvl72"),
    "leaf-spine": _Preset(("spine", "leaf"), domains=8, nodes=8, gpus=8, rates="h100-infiniband"),
}


def preset_facts(text: str) -> list[Fact]:
    """`nvl72`, or `nvl72:32` for that many of the narrowest domain."""
    name, colon, count = text.partition(":")
    preset = _PRESETS.get(name)
    sized = re.fullmatch(r"[1-9][0-9]{0,3}", count) and int(count) <= _MAX_DOMAINS
    if preset is None or (colon and not sized):
        raise InputError(
            f"--preset: {shown(text)} is not nvl72[:RACKS] or leaf-spine[:LEAVES], "
            f"with a count from 1 to {_MAX_DOMAINS}"
        )
    keys = (*(f"example.com/{level}" for level in preset.levels), HOSTNAME)
    room = FrozenMap({GPU: preset.gpus, CPU: 144_000, "memory": 900 * 2**30, PODS: 110})
    facts: list[Fact] = [Topology("fabric", keys), Policy(link_rates=(LINK_PRESETS[preset.rates],))]
    for domain in range(int(count or preset.domains)):
        places = zip(preset.levels, divmod(domain, _DOMAINS_TO_A_PARENT), strict=True)
        path = [f"{level[0]}{index}" for level, index in places]
        for index in range(preset.nodes):
            node = "-".join([*path, f"n{index:02}"])
            facts.append(Node(node, FrozenMap(zip(keys, (*path, node), strict=True)), room))
    return facts
