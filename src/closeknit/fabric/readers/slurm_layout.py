"""Slurm's switches, blocks, rings and toruses, and the topology labels that they give to hosts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from closeknit.apis.keys import OURS
from closeknit.errors import InputError
from closeknit.fabric.labels import BLOCK, is_placeholder, label_value
from closeknit.fabric.readers.hostlist import expand
from closeknit.fabric.reading import Reading
from closeknit.fabric.switches import place_hosts
from closeknit.model.text import plural

_GUID = re.compile(r"0x[0-9a-fA-F]{12,16}")
_MAX_TIERS = 9
_DEFAULT_SPANS = (1, 2, 4, 8, 16)
"""How many blocks Slurm joins at each level where no BlockSizes are given."""
_CATCH_ALL = re.compile(
    r"(?<![a-z0-9])(unknown|unassigned|dummy|catch[_-]?all|no[_-]?topology)(?![a-z])", re.IGNORECASE
)


@dataclass
class Layout:
    """Everything that one of Slurm's topology files defines."""

    members: dict[str, dict[str, list[str]]] = field(default_factory=lambda: defaultdict(dict))
    """The hosts of each leaf, block, ring and torus, by that word and then by name."""
    children: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    mentioned: set[str] = field(default_factory=set)
    """The nodes that upper switches list."""
    sizes: list[int] = field(default_factory=list)
    indexes: dict[str, int] = field(default_factory=dict)
    """Each block's position, which only scontrol prints."""
    warnings: list[str] = field(default_factory=list)

    def add(self, kind: str, name: str, nodes: str) -> None:
        self.members[kind].setdefault(name, []).extend(expand(nodes))

    def add_switch(self, name: str, switches: str, nodes: str) -> None:
        # For an upper switch, scontrol also lists all the nodes below it.
        if below := expand(switches):
            self.children[name] += below
            self.mentioned.update(expand(nodes))
        else:
            self.add("leaf", name, nodes)

    def readings(self) -> list[Reading]:
        found = [_tree(self)] if self.members["leaf"] or self.children else []
        found += [
            _shapes(kind, self.members[kind]) for kind in ("ring", "torus") if self.members[kind]
        ]
        if self.members["block"] or not found:
            found.append(_blocks(self))
        found[0].warnings += self.warnings
        return found


def _is_catch_all(name: str) -> bool:
    """Whether it is a name that generators of topology files give to hosts of unknown position."""
    return is_placeholder(name) or bool(_CATCH_ALL.search(name))


def _memberships(groups: Mapping[str, list[str]], reading: Reading) -> dict[str, set[str]]:
    """The groups that each host is in. Catch-all groups are reported, and do not count."""
    found: dict[str, set[str]] = defaultdict(set)
    for name, hosts in groups.items():
        for host in () if _is_catch_all(name) else hosts:
            found[host].add(name)
    for name in filter(_is_catch_all, groups):
        unplaced = set(groups[name]) - found.keys()
        reading.report(f"Not placed, as {name} only collects hosts of unknown position", unplaced)
    return found


def _tree(layout: Layout) -> Reading:
    reading, leaves = Reading("Slurm tree"), layout.members["leaf"]
    attached = _memberships(leaves, reading)
    listed = {host for hosts in leaves.values() for host in hosts}
    named = {child for below in layout.children.values() for child in below}
    reading.report("Named, but never defined", named - {*leaves, *layout.children})
    reading.report("Not placed, as they hang on no leaf", layout.mentioned - listed)
    reading.report("Not taken for real switches", filter(_is_catch_all, layout.children))
    tiers = _tiers(layout.children, reading)
    place_hosts(attached, list(_links(layout.children, tiers)), tiers, reading)
    if not listed:
        reading.warnings.append("No switch lists a node")
    if guids := sum(bool(_GUID.fullmatch(host)) for host in attached):
        reading.warnings.append(f"{guids} of the nodes are adapter GUIDs, which name no Node")
    reading.summary = (
        f"{plural(len(listed), 'node')}, {plural(len(leaves), 'leaf')}, "
        f"{plural(len(layout.children), 'upper switch')}"
    )
    return reading


def _links(children: Mapping[str, list[str]], tiers: Iterable[str]) -> Iterable[tuple[str, str]]:
    """Each real switch with the real ones below it. `tiers` lists children before parents."""
    real: dict[str, set[str]] = {}
    for switch in tiers:
        below = {each for child in children.get(switch, ()) for each in real[child]}
        real[switch] = below if _is_catch_all(switch) else {switch}
        yield from ((switch, child) for child in sorted(below - real[switch]))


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


def _blocks(layout: Layout) -> Reading:
    """Label hosts by block. As in Slurm, each larger size joins consecutive blocks."""
    reading, blocks = Reading("Slurm blocks"), layout.members["block"]
    indexes = {name: layout.indexes.get(name, index) for index, name in enumerate(blocks)}
    spans = _spans(layout, max(indexes.values(), default=0) + 1, reading)
    first: dict[tuple[str, int], str] = {}
    labels = {
        name: {
            level: first.setdefault((level, indexes[name] // span), label_value(name))
            for level, span in spans.items()
        }
        for name in sorted(blocks, key=indexes.__getitem__)
        if not _is_catch_all(name)
    }
    _place("block", blocks, labels, reading)
    reading.summary += f", BlockSizes {','.join(map(str, layout.sizes))}" if layout.sizes else ""
    if not blocks:
        reading.warnings.append("There is no block or switch, outside comments")
    return reading


def _spans(layout: Layout, blocks: int, reading: Reading) -> dict[str, int]:
    """The levels, widest first, each with the number of blocks that one of its domains joins."""
    sizes = sorted(set(layout.sizes))
    if not sizes and not layout.indexes:
        usual = next((len(set(hosts)) for hosts in layout.members["block"].values() if hosts), 1)
        sizes = [usual * span for span in _DEFAULT_SPANS]
    base, *larger = sizes or [1]
    usable = [size for size in larger if base and size % base == 0]
    reading.report("BlockSizes that are no multiple of the first", map(str, {*larger} - {*usable}))
    spans = {BLOCK: 1}
    for size in usable:
        # Slurm stops at the first size that holds every block.
        if max(spans.values()) < blocks:
            spans = {f"{BLOCK}-{size}": size // base} | spans
    return spans


def _shapes(kind: str, groups: Mapping[str, list[str]]) -> Reading:
    reading = Reading(f"Slurm {kind}")
    _place(kind, groups, {name: {OURS + kind: label_value(name)} for name in groups}, reading)
    reading.warnings.append(f"Each {kind} is one domain: the positions within it are not used")
    return reading


def _place(
    kind: str, groups: Mapping[str, list[str]], labels: dict[str, dict[str, str]], reading: Reading
) -> None:
    """Give each host the labels of its one group."""
    found = _memberships(groups, reading)
    reading.hosts = {host: dict(labels[min(own)]) for host, own in found.items() if len(own) == 1}
    reading.levels = tuple(next(iter(reading.hosts.values()), ()))
    several = plural(2, kind).removeprefix("2 ")
    reading.report(f"Not placed, as they are in several {several}", found.keys() - reading.hosts)
    reading.summary = f"{plural(len(found), 'node')}, {plural(len(groups), kind)}"
