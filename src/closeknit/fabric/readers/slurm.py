"""Reads Slurm's trees and blocks from topology.conf, topology.yaml or `scontrol show topology`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec

from closeknit.apis.scalars import shown
from closeknit.errors import InputError
from closeknit.fabric.labels import BLOCK, label_value
from closeknit.fabric.readers.hostlist import expand
from closeknit.fabric.reading import Reading
from closeknit.fabric.switches import place_hosts
from closeknit.model.text import plural

_OPENING = re.compile(r"#*\s*(SwitchName|BlockName|BlockSizes)\s*=", re.IGNORECASE)
_PAIR = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(?!\w+=)((?:[^\s,]|,\s*(?!\w+=))*)),?')
_UNUSED = {"linkspeed", "level", "blockindex", "blocksize"}
_GUID = re.compile(r"0x[0-9a-fA-F]{12,16}")
_MAX_TIERS = 9


@dataclass
class _Layout:
    leaves: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    children: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    blocks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    mentioned: set[str] = field(default_factory=set)
    """The nodes that upper switches list."""
    sizes: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_switch(self, name: str, switches: str, nodes: str) -> None:
        # For an upper switch, scontrol also lists all the nodes below it.
        if below := expand(switches):
            self.children[name] += below
            self.mentioned.update(expand(nodes))
        else:
            self.leaves[name] += expand(nodes)


class _Entry(msgspec.Struct):
    switch: str | int = ""
    block: str | int = ""
    children: str = ""
    nodes: str = ""


class _Plugin(msgspec.Struct):
    switches: list[_Entry] = []
    blocks: list[_Entry] = []
    block_sizes: list[int] = []


class _Named(msgspec.Struct):
    topology: str
    cluster_default: bool = False
    tree: _Plugin | None = None
    block: _Plugin | None = None


def recognises(lines: list[str]) -> bool:
    return any(map(_OPENING.match, lines))


def recognises_yaml(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "topology" in first


def read(lines: list[str]) -> list[Reading]:
    layout = _Layout()
    for number, line in _statements(lines):
        try:
            _take(line, layout)
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
    return _readings(layout)


def read_yaml(document: Any) -> list[Reading]:
    """One tree and one set of blocks: the cluster's default, or else the first."""
    layout = _Layout()
    for each in sorted(
        msgspec.convert(document, list[_Named]), key=lambda t: not t.cluster_default
    ):
        if each.tree and not layout.leaves:
            for entry in each.tree.switches:
                layout.add_switch(str(entry.switch), entry.children, entry.nodes)
        elif each.block and not layout.blocks:
            layout.sizes = each.block.block_sizes
            for entry in each.block.blocks:
                layout.blocks[str(entry.block)] += expand(entry.nodes)
        else:
            layout.warnings.append(
                f"Topology {each.topology} is skipped: only one tree and one of blocks are read"
            )
    return _readings(layout)


def _statements(lines: list[str]) -> Iterator[tuple[int, str]]:
    carried = ""
    for number, line in enumerate([*lines, ""], 1):
        text = carried + line.partition("#")[0].rstrip()
        carried = text[:-1] if text.endswith("\\") else ""
        if text and not carried:
            yield number, text


def _take(line: str, layout: _Layout) -> None:
    fields = {key.lower(): quoted or bare for key, quoted, bare in _PAIR.findall(line)}
    fields = {key: "" if value == "(null)" else value for key, value in fields.items()}
    if not _OPENING.match(line):
        if "aggregatedblock" not in fields:
            layout.warnings.append(f"Skipped, as it names no switch or block: {shown(line)}")
        return
    known = {"switchname", "switches", "nodes", "blockname", "blocksizes", *_UNUSED}
    if stray := _PAIR.sub("", line).strip() or min(fields.keys() - known, default=""):
        raise InputError(f"{shown(stray)} is not a setting of topology.conf")
    if any("=" in value for value in fields.values()):
        raise InputError(f"{shown(line)} has one setting inside another's value")
    if name := fields.get("switchname"):
        layout.add_switch(name, fields.get("switches", ""), fields.get("nodes", ""))
    elif name := fields.get("blockname"):
        layout.blocks[name] += expand(fields.get("nodes", ""))
    elif re.fullmatch(r"[0-9]{1,9}(,\s*[0-9]{1,9})*", sizes := fields.get("blocksizes", "")):
        layout.sizes = [int(size) for size in sizes.split(",")]
    else:
        raise InputError(f"{shown(line)} needs a name, or sizes such as 18,36")


def _readings(layout: _Layout) -> list[Reading]:
    found = [_tree(layout)] if layout.leaves or layout.children else []
    if layout.blocks or not found:
        found.append(_blocks(layout))
    found[0].warnings += layout.warnings
    return found


def _tree(layout: _Layout) -> Reading:
    reading = Reading("Slurm tree")
    attached: dict[str, set[str]] = defaultdict(set)
    for leaf, hosts in layout.leaves.items():
        for host in hosts:
            attached[host].add(leaf)
    links = [(parent, child) for parent, below in layout.children.items() for child in below]
    named = {child for _, child in links}
    reading.report("Named, but never defined", named - {*layout.leaves, *layout.children})
    reading.report("Not placed, as they hang on no leaf", layout.mentioned - attached.keys())
    tiers = _tiers(layout.children, reading)
    place_hosts(attached, links if tiers else [], tiers, reading)
    if not attached:
        reading.warnings.append("No switch lists a node")
    if guids := sum(bool(_GUID.fullmatch(host)) for host in attached):
        reading.warnings.append(f"{guids} of the nodes are adapter GUIDs, which name no Node")
    reading.summary = (
        f"{plural(len(attached), 'node')}, {plural(len(layout.leaves), 'leaf')}, "
        f"{plural(len(layout.children), 'upper switch')}"
    )
    return reading


def _tiers(children: dict[str, list[str]], reading: Reading) -> dict[str, int]:
    """Each switch's tier. Empty if the switches form a cycle, which has no top."""
    tiers: dict[str, int] = {}
    try:
        for switch in TopologicalSorter(children).static_order():
            tiers[switch] = 1 + max((tiers[child] for child in children.get(switch, ())), default=0)
    except CycleError as error:
        reading.warnings.append(
            f"Not a tree: there is a cycle of switches, {' -> '.join(error.args[1])}; "
            "only the leaves are labelled"
        )
        return {}
    if max(tiers.values(), default=0) > _MAX_TIERS:
        raise InputError(f"the switches are more than {_MAX_TIERS} tiers deep")
    return tiers


def _blocks(layout: _Layout) -> Reading:
    """Label hosts by block. As in Slurm, each larger size joins consecutive blocks."""
    reading, names = Reading("Slurm blocks"), list(layout.blocks)
    base, *larger = sorted(set(layout.sizes)) or [1]
    usable = [size for size in larger if base and (size / base).is_integer()]
    reading.report("BlockSizes that are no multiple of the first", map(str, {*larger} - {*usable}))
    spans = {f"{BLOCK}-{size}": size // base for size in reversed(usable)} | {BLOCK: 1}
    ambiguous = set()
    for index, hosts in enumerate(layout.blocks.values()):
        labels = {key: label_value(names[index - index % span]) for key, span in spans.items()}
        for host in hosts:
            if reading.hosts.setdefault(host, dict(labels)) != labels:
                ambiguous.add(host)
    sizes = f", BlockSizes {','.join(map(str, layout.sizes))}" if layout.sizes else ""
    reading.summary = f"{plural(len(reading.hosts), 'node')}, {plural(len(names), 'block')}{sizes}"
    reading.report("Not placed, as they are in several blocks", ambiguous)
    reading.hosts = {
        host: labels for host, labels in reading.hosts.items() if host not in ambiguous
    }
    if reading.hosts:
        reading.levels = tuple(spans)
    elif not names:
        reading.warnings.append("There is no block or switch, outside comments")
    return reading
