"""Reads Slurm's topology.conf, its topology.yaml, and the output of `scontrol show topology`."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from closeknit.apis.scalars import shown
from closeknit.errors import InputError
from closeknit.fabric.readers.slurm_layout import Layout
from closeknit.fabric.reading import Reading, about

_OPENING = re.compile(
    r"#*\s*((Switch|Block|Ring|Torus)Name|BlockSizes|AggregatedBlock)\s*=", re.IGNORECASE
)
_PAIR = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(?!\w+=)((?:[^\s,]|,\s*(?!\w+=))*)),?')
_NUMBER = r"[0-9]{1,9}"
_SETTINGS = {
    *("switchname", "blockname", "ringname", "torusname"),
    *("switches", "nodes", "linkspeed", "blocksizes"),
}
_PRINTED = {
    *("level", "blockindex", "blocksize", "aggregatedblock"),
    *("ringsize", "dims", "placementdims", "anchors"),
}
"""The fields that scontrol prints and topology.conf does not have."""
_YAML_KEYS = {
    *("topology", "cluster_default", "flat", "alpha_step_rank", "nodes"),
    *("tree", "switches", "switch", "children", "block", "blocks", "block_sizes", "ring", "rings"),
    *("torus3d", "toruses", "name", "dims", "regions", "anchor", "x", "y", "z"),
    *("placements", "anchor_seed", "anchor_spacing"),
    "true",  # YAML 1.1 reads the key `y` as a boolean.
}


class _Entry(msgspec.Struct):
    switch: str | int = ""
    block: str | int = ""
    ring: str | int = ""
    name: str | int = ""
    children: str | None = None
    nodes: str | None = None
    regions: "list[_Entry] | None" = None


class _Plugin(msgspec.Struct):
    switches: list[_Entry] = []
    blocks: list[_Entry] = []
    block_sizes: list[int] | None = None
    rings: list[_Entry] = []
    toruses: list[_Entry] = []


class _Named(msgspec.Struct):
    topology: str
    cluster_default: bool = False
    tree: _Plugin | None = None
    block: _Plugin | None = None
    ring: _Plugin | None = None
    torus3d: _Plugin | None = None


def recognises(lines: list[str]) -> bool:
    return any(map(_OPENING.match, lines))


def recognises_yaml(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "topology" in first


def read(lines: list[str]) -> list[Reading]:
    layout = Layout()
    for number, line in _statements(lines):
        try:
            _take(line, layout)
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
    return layout.readings()


def read_yaml(document: Any) -> list[Reading]:
    """Read one topology of each type: the cluster's default, or else the first."""
    layout, topologies = Layout(), msgspec.convert(document, list[_Named])
    for each in sorted(topologies, key=lambda topology: not topology.cluster_default):
        if each.tree and each.tree.switches and not layout.members["leaf"]:
            for entry in each.tree.switches:
                layout.add_switch(str(entry.switch), entry.children or "", entry.nodes or "")
        elif each.block and each.block.blocks and not layout.members["block"]:
            layout.sizes = each.block.block_sizes or []
            for entry in each.block.blocks:
                layout.add("block", str(entry.block), entry.nodes or "")
        elif each.ring and each.ring.rings and not layout.members["ring"]:
            for entry in each.ring.rings:
                layout.add("ring", str(entry.ring), entry.nodes or "")
        elif each.torus3d and each.torus3d.toruses and not layout.members["torus"]:
            for entry in each.torus3d.toruses:
                for region in entry.regions or [entry]:
                    layout.add("torus", str(entry.name), region.nodes or "")
        else:
            layout.warnings.append(
                f"Topology {each.topology} is skipped: only one tree, and one each of blocks, "
                "rings and toruses, are read"
            )
    layout.warnings += about("Unknown keys are skipped", _keys(document, 8) - _YAML_KEYS)
    return layout.readings()


def _keys(value: Any, depth: int) -> set[str]:
    if isinstance(value, dict) and depth:
        return set(map(str, value)) | _keys(list(value.values()), depth)
    inner = value if isinstance(value, list) and depth else ()
    return {key for each in inner for key in _keys(each, depth - 1)}


def _statements(lines: list[str]) -> Iterator[tuple[int, str]]:
    carried = ""
    for number, line in enumerate([*lines, ""], 1):
        text = carried + line.partition("#")[0].rstrip()
        carried = text[:-1] if text.endswith("\\") else ""
        if text and not carried:
            yield number, text


def _take(line: str, layout: Layout) -> None:
    if not _OPENING.match(line):
        layout.warnings.append(f"Skipped, as it names no switch or block: {shown(line)}")
        return
    fields = _fields(line, layout)
    nodes, sizes = fields.get("nodes", ""), fields.get("blocksizes", fields.get("blocksize"))
    if sizes is not None:
        if not re.fullmatch(rf"{_NUMBER}(,\s*{_NUMBER})*", sizes):
            raise InputError(f"{shown(line)} needs sizes such as 18,36")
        # An AggregatedBlock follows from its size and the order of the blocks, as in topology.conf.
        layout.sizes = sorted({*layout.sizes, *map(int, sizes.split(","))})
    kind = next((each for each in ("block", "ring", "torus") if fields.get(f"{each}name")), None)
    if name := fields.get("switchname"):
        layout.add_switch(name, fields.get("switches", ""), nodes)
    elif kind:
        layout.add(kind, fields[f"{kind}name"], nodes)
        if kind == "block" and re.fullmatch(_NUMBER, index := fields.get("blockindex", "")):
            layout.indexes[fields["blockname"]] = int(index)
    elif sizes is None or (nodes and "aggregatedblock" not in fields):
        raise InputError(f"{shown(line)} needs a name, or sizes such as 18,36")


def _fields(line: str, layout: Layout) -> dict[str, str]:
    """A line's settings. An unknown one is a mistake in a file, but may be news from scontrol."""
    fields = {key.lower(): quoted or bare for key, quoted, bare in _PAIR.findall(line)}
    unknown = sorted(fields.keys() - _SETTINGS - _PRINTED)
    stray = _PAIR.sub("", line).strip()
    if stray or (unknown and _PRINTED.isdisjoint(fields)):
        raise InputError(f"{shown(stray or unknown[0])} is not a setting of topology.conf")
    if any("=" in value for value in fields.values()):
        raise InputError(f"{shown(line)} has one setting inside another's value")
    layout.warnings += set(about("Unknown fields are skipped", unknown)) - set(layout.warnings)
    return {key: "" if value == "(null)" else value for key, value in fields.items()}
