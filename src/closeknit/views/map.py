"""The survey for a terminal: the tree of racks, what is out or held, and the shapes left free."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from rich.console import Console
from rich.text import Text

from closeknit.fabric.mapping import Map
from closeknit.model import HOSTNAME
from closeknit.model.cluster_map import Domain, NodeState, NodeUsage, Occupant, Slots, TopologyMap
from closeknit.model.text import listing, plural, short_level
from closeknit.views.racks import Palette, in_columns, rack_rows
from closeknit.views.text import node_ranges, plain, table, wrapped

_MAX_RACKS_IN_ONE_COLUMN = 24
_MAX_NOTES = 8


@dataclass(frozen=True)
class Style:
    by_queue: bool
    namespace: str | None
    """Where it is set, only its jobs get letters."""
    gpus: int | None
    """The size of job that was asked about."""
    zoomed: bool

    def owner_of(self, tenant: Occupant) -> str | None:
        if tenant.gang is None or (self.namespace and not self.covers(tenant.name)):
            return None
        return tenant.queue if self.by_queue else tenant.name

    def covers(self, ref: str) -> bool:
        return self.namespace in (None, ref.partition("/")[0])


def map_json(found: Map) -> str:
    return msgspec.json.format(msgspec.json.encode(found)).decode()


def print_map(found: Map, style: Style) -> None:
    console = Console(highlight=False, soft_wrap=True)
    lines: list[Text | str] = []
    for hall in found.topologies:
        lines += [*_hall(hall, style, console.width), ""]
    if not found.topologies:
        lines.append("There is no node with a GPU or in a Topology.")
    if waiting := list(filter(style.covers, found.waiting)):
        lines.append(wrapped(f"Waiting: {listing(waiting)}.", "  ", ""))
    lines += [wrapped(text, "  ", "Warning: ") for text in found.warnings[:_MAX_NOTES]]
    if more := found.warnings[_MAX_NOTES:]:
        lines.append(f"`closeknit check` lists {plural(len(more), 'more warning')}.")
    whole = Text("\n").join(Text(line) if isinstance(line, str) else line for line in lines)
    whole.rstrip()
    console.print(whole)


def _hall(hall: TopologyMap, style: Style, width: int) -> Iterator[Text | str]:
    berths = hall.root.berths()
    palette = Palette(berths, style.owner_of)
    used = sum(tenant.gpus for berth in berths for tenant in berth.tenants)
    title = f"Topology {hall.topology}" if hall.topology else "In no Topology"
    if hall.root.path:
        title += f", {'/'.join(hall.root.path)}"
    totals = f"{hall.root.gpus} GPUs, {used} in use, {hall.root.free} free"
    yield Text.assemble((plain(title), "bold"), f": {plural(len(berths), 'node')}, {totals}")
    yield from _tree(hall.root, palette, width)
    yield ""
    yield from palette.key(width)
    if style.zoomed:
        yield from ("", *_node_table(berths))
        return
    if notes := list(_notes(berths)):
        yield from ("", *notes)
    yield from ("", Text("Free now, by shape", "bold"))
    for slots in hall.slots:
        yield wrapped(_slots(slots), "    ", "  ")
    if not hall.slots:
        yield (
            f"  No room for {style.gpus} GPUs, even with nothing running."
            if style.gpus
            else "  None."
        )


def _tree(root: Domain, palette: Palette, width: int) -> Iterator[Text]:
    """Wider domains are headings. The racks under them line up across the whole hall."""
    racks = [domain for domain in root.walk() if domain.nodes]
    indent = " " * 2 * max(1, len(racks[0].path) - len(root.path))
    dense = len(racks) > _MAX_RACKS_IN_ONE_COLUMN
    named = [("".join(rack.path[-1:]), rack.nodes) for rack in racks]
    room = width - len(indent)
    drawn = rack_rows(named, palette, room, "" if dense else " free")
    rows = {rack.path: row for rack, row in zip(racks, drawn, strict=True)}
    if racks[0].level:
        level = plain(short_level(racks[0].level))
        yield Text(f"Each {level} shows one character for each node, and its free GPUs.", "dim")
    for domain in sorted(root.walk(), key=_as_numbered):
        depth = len(domain.path) - len(root.path)
        if depth and domain.domains and domain.level:
            name = plain(f"{short_level(domain.level)} {domain.path[-1]}")
            yield Text.assemble(
                "  " * depth, (name, "bold"), f"  {domain.free} of {domain.gpus} free"
            )
        inside = [domain] if domain is racks[0] is root else [d for d in domain.domains if d.nodes]
        entries = [rows[rack.path] for rack in sorted(inside, key=_as_numbered)]
        for line in in_columns(entries, room) if dense and entries else entries:
            yield from (Text.assemble(indent, part) for part in line.split("\n"))


def _as_numbered(domain: Domain) -> list[tuple[str, str]]:
    """r99 comes before r100."""
    return [(re.sub(r"[0-9]+", lambda n: n[0].zfill(20), name), name) for name in domain.path]


def _remarks(berth: NodeUsage) -> list[str]:
    remarks = []
    if berth.state is not NodeState.READY:
        state = "not ready" if berth.state is NodeState.NOT_READY else berth.state.value
        explained = berth.evidence and berth.state in (NodeState.FAULTY, NodeState.SUSPECT)
        remarks.append(f"{state} ({'; '.join(berth.evidence)})" if explained else state)
    if berth.maintenance:
        remarks.append(f"in maintenance ({berth.maintenance})")
    if berth.held_for:
        remarks.append(f"held for {berth.held_for}")
    return [*remarks, "spare"] if berth.spare else remarks


def _notes(berths: Sequence[NodeUsage]) -> Iterator[str]:
    alike = defaultdict(list)
    for berth in berths:
        for remark in _remarks(berth):
            alike[remark].append(berth.name)
    ranked = sorted(alike.items(), key=lambda item: -len(item[1]))
    for remark, names in ranked[:_MAX_NOTES]:
        yield wrapped(f"{plural(len(names), 'node')} {remark}: {node_ranges(names)}", "  ", "")
    if rest := {name for _, names in ranked[_MAX_NOTES:] for name in names}:
        yield f"{plural(len(rest), 'more node')} out or held: --domain lists a rack's nodes."


def _node_table(berths: Sequence[NodeUsage]) -> list[str]:
    rows = [["NODE", "GPUS", "FREE", "JOBS", "STATE"]]
    for berth in berths:
        jobs = ", ".join(f"{tenant.name} ({tenant.gpus})" for tenant in berth.tenants)
        state = ", ".join(_remarks(berth)) or "ready"
        rows.append([berth.name, str(berth.gpus), str(berth.free), jobs or "-", state])
    return table(rows)


def _slots(slots: Slots) -> str:
    where = "Anywhere"
    if slots.level:
        where = f"{'On' if slots.level == HOSTNAME else 'In'} one {short_level(slots.level)}"
    text = f"{where}: {plural(slots.count, 'slot')} of {plural(slots.gpus, 'GPU')}"
    if slots.stranded:
        free = f"{plural(slots.stranded, 'more GPU' if slots.count else 'GPU')}"
        text += f"; {free} {'is' if slots.stranded == 1 else 'are'} free but stranded"
        if slots.stranded_by:
            text += f", by {listing([each.name for each in slots.stranded_by], 3)}"
    if slots.left_over:
        text += f"; {slots.left_over} left over"
    return f"{text}."
