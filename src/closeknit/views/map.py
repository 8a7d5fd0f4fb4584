"""Renders `closeknit map`: the racks, the nodes that are out or held, and the free slots."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from closeknit.fabric.mapping import Map
from closeknit.model import HOSTNAME, Verdict
from closeknit.model.cluster_map import (
    Domain,
    NodeState,
    NodeUsage,
    Occupant,
    Room,
    Slots,
    TopologyMap,
)
from closeknit.model.text import listing, plural, short_level
from closeknit.views.racks import Palette, in_columns, rack_rows
from closeknit.views.text import node_ranges, plain, table, wrapped

_MAX_RACKS_IN_ONE_COLUMN = 24
_MAX_NOTES = 8
_MAX_PLACES = 8


@dataclass(frozen=True)
class Style:
    """The options of `closeknit map` that change how it is drawn."""

    by_queue: bool
    namespace: str | None
    """Where it is set, only its jobs get letters."""
    gpus: int | None
    """The size of job that was asked about."""
    zoomed: bool

    def owner_of(self, occupant: Occupant) -> str | None:
        if occupant.gang is None or (self.namespace and not self.covers(occupant.name)):
            return None
        return occupant.queue if self.by_queue else occupant.name

    def covers(self, ref: str) -> bool:
        return self.namespace in (None, ref.partition("/")[0])


def print_map(found: Map, style: Style) -> None:
    console = Console(highlight=False, soft_wrap=True)
    lines: list[Text | str] = []
    for tree in found.topologies:
        lines += [*_topology(tree, style, console.width), ""]
    if not found.topologies:
        lines.append("There is nothing to draw, because no node has a GPU or is in a Topology.")
    if waiting := list(filter(style.covers, found.waiting)):
        lines.append(wrapped(f"{_are(len(waiting), 'job')} waiting: {listing(waiting)}.", "  ", ""))
    lines += [wrapped(text, "  ", "Warning: ") for text in found.warnings[:_MAX_NOTES]]
    if more := found.warnings[_MAX_NOTES:]:
        lines.append(f"`closeknit check` lists {plural(len(more), 'more warning')}.")
    whole = Text("\n").join(Text(line) if isinstance(line, str) else line for line in lines)
    whole.rstrip()
    console.print(whole)


def _topology(tree: TopologyMap, style: Style, width: int) -> Iterator[Text | str]:
    nodes = tree.root.all_nodes()
    palette = Palette(nodes, style.owner_of)
    used = sum(occupant.gpus for node in nodes for occupant in node.tenants)
    title = f"Topology {tree.topology}" if tree.topology else "The part outside any Topology"
    if tree.root.path:
        title = f"Domain {'/'.join(tree.root.path)} of {title}"
    size = f"{plural(len(nodes), 'node')} and {plural(tree.root.gpus, 'GPU')}"
    yield Text.assemble(
        (plain(title), "bold"), f" has {size}, with {used} in use and {tree.root.free} free."
    )
    yield from _rack_lines(tree.root, palette, width)
    yield ""
    yield from palette.key(width)
    if style.zoomed:
        yield from ("", *_node_table(nodes))
        return
    if notes := list(_notes(nodes)):
        yield from ("", *notes)
    yield from ("", Text("Room for new jobs", "bold"))
    for slots in tree.slots:
        yield wrapped(_slots(slots), "    ", "  ")
        if slots.level and slots.room:
            yield wrapped(f"The room is {_places(slots)}.", "      ", "    ")
        yield from (wrapped(text, "      ", "    ") for text in _other_free_gpus(slots))
    if not tree.slots:
        too_large = f"  There is no room for {style.gpus} GPUs, even with nothing running."
        yield too_large if style.gpus else "  There is none."


def _rack_lines(root: Domain, palette: Palette, width: int) -> Iterator[Text]:
    """Wider domains are headings. The racks under them line up across the whole map."""
    racks = [domain for domain in root.walk() if domain.nodes]
    indent = " " * 2 * max(1, len(racks[0].path) - len(root.path))
    dense = len(racks) > _MAX_RACKS_IN_ONE_COLUMN
    named = [("".join(rack.path[-1:]), rack.nodes) for rack in racks]
    room = width - len(indent)
    drawn = rack_rows(named, palette, room, "" if dense else " free")
    rows = {rack.path: row for rack, row in zip(racks, drawn, strict=True)}
    if racks[0].level:
        level = plain(short_level(racks[0].level))
        yield Text(
            f"Each character is a node, and the number counts the {level}'s free GPUs.", "dim"
        )
    for domain in sorted(root.walk(), key=_as_numbered):
        depth = len(domain.path) - len(root.path)
        if depth and domain.domains and domain.level:
            name = plain(f"{short_level(domain.level)} {domain.path[-1]}")
            yield Text.assemble(
                "  " * depth, (name, "bold"), f"  {domain.free} of {domain.gpus} GPUs free"
            )
        inside = [domain] if domain is racks[0] is root else [d for d in domain.domains if d.nodes]
        entries = [rows[rack.path] for rack in sorted(inside, key=_as_numbered)]
        for line in in_columns(entries, room) if dense and entries else entries:
            yield from (Text.assemble(indent, part) for part in line.split("\n"))


def _as_numbered(domain: Domain | Room) -> list[tuple[str, str]]:
    """A sort key under which r99 comes before r100."""
    return [(re.sub(r"[0-9]+", lambda n: n[0].zfill(20), name), name) for name in domain.path]


def _remarks(node: NodeUsage) -> list[str]:
    remarks = []
    if node.state is not NodeState.READY:
        state = "not ready" if node.state is NodeState.NOT_READY else node.state.value
        if node.state is NodeState.CORDONED and node.verdict is Verdict.SUSPECT:
            state = "cordoned and suspect"
        explained = node.evidence and node.state is not NodeState.NOT_READY
        remarks.append(f"{state} ({'; '.join(node.evidence)})" if explained else state)
    if node.maintenance:
        remarks.append(f"in maintenance ({node.maintenance})")
    if node.booking:
        remarks.append(f"booked ({node.booking})")
    if node.next_booking:
        remarks.append(f"picked for a coming booking ({node.next_booking})")
    if node.held_for:
        remarks.append(f"held for {node.held_for}")
    return [*remarks, "kept as a spare"] if node.spare else remarks


def _notes(nodes: Sequence[NodeUsage]) -> Iterator[str]:
    alike = defaultdict(list)
    for node in nodes:
        for remark in _remarks(node):
            alike[remark].append(node.name)
    ranked = sorted(alike.items(), key=lambda item: -len(item[1]))
    for remark, names in ranked[:_MAX_NOTES]:
        yield wrapped(f"{_are(len(names), 'node')} {remark}: {node_ranges(names)}.", "  ", "")
    if rest := {name for _, names in ranked[_MAX_NOTES:] for name in names}:
        yield f"Use --domain to see the state of {plural(len(rest), 'more node')} like these."


def _node_table(nodes: Sequence[NodeUsage]) -> list[str]:
    rows = [["NODE", "GPUS", "FREE", "JOBS", "STATE"]]
    for node in nodes:
        jobs = ", ".join(f"{occupant.name} ({occupant.gpus})" for occupant in node.tenants)
        state = ", ".join(_remarks(node)) or "ready"
        rows.append([node.name, str(node.gpus), str(node.free), jobs or "-", state])
    return table(rows)


def _slots(slots: Slots) -> str:
    """How many jobs of the size fit."""
    size = plural(slots.gpus, "GPU")
    if not slots.level:
        jobs = plural(slots.count, "job") if slots.count else "no job"
        return f"Taken together, the nodes have room for {jobs} of {size}."
    level = short_level(slots.level)
    if not slots.count:
        return f"No {level} has room for a job of {size}."
    within = f"{'on' if slots.level == HOSTNAME else 'in'} one {level}"
    jobs = "1 job that needs" if slots.count == 1 else f"{slots.count} jobs that each need"
    return f"There is room for {jobs} {size} {within}."


def _other_free_gpus(slots: Slots) -> Iterator[str]:
    """Why jobs of that size cannot use the rest of the free GPUs."""
    if slots.stranded:
        names = listing([each.name for each in slots.stranded_by], 3) or "other work"
        free = _are(slots.stranded, "more free GPU" if slots.count else "free GPU")
        them = "it" if slots.stranded == 1 else "them"
        yield f"{free} stranded: such a job cannot use {them} because of {names}."
    if slots.left_over:
        free = _are(slots.left_over, "free GPU")
        yield f"{free} left over, in groups too small for such a job even with nothing running."


def _are(count: int, noun: str) -> str:
    return f"{plural(count, noun)} {'is' if count == 1 else 'are'}"


def _places(slots: Slots) -> str:
    """The domains that have the slots. `-o json` lists them all."""
    rooms = sorted(slots.room, key=_as_numbered)
    if slots.level == HOSTNAME:
        return f"on {listing([each.path[-1] for each in rooms], 4)}"
    names = [
        "/".join(each.path) + (f" ({each.count} jobs)" if each.count > 1 else "") for each in rooms
    ]
    return f"in {listing(names, _MAX_PLACES)}"
