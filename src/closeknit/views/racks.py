"""Draws racks in a terminal, one character a node. Colour only repeats what the characters say."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from rich.text import Text

from closeknit.model.cluster import BoundPod, Node
from closeknit.model.cluster_map import NodeState, NodeUsage, Occupant
from closeknit.model.text import plural
from closeknit.model.values import count_gpus
from closeknit.views.text import plain

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWYZ"  # No X, whose lower case marks a node that is out.
_COLOURS = ("green", "cyan", "magenta", "yellow", "bright_blue")
_FREE, _SHARED, _OTHER, _HELD, _SPARE, _WINDOW, _BOOKED = ".+#~_%="
_UNFIT = {
    NodeState.NOT_READY: "x",
    NodeState.CORDONED: "x",
    NodeState.FAULTY: "!",
    NodeState.SUSPECT: "?",
}
_MEANINGS = {
    _OTHER: ("other work", ""),
    _SHARED: ("shared", ""),
    "x": ("not ready or cordoned", "bold red"),
    "!": ("faulty", "bold white on red"),
    "?": ("suspect", "bold yellow"),
    _WINDOW: ("in maintenance", "red"),
    _BOOKED: ("idle, booked", "bold magenta"),
    _HELD: ("idle, held for a job", "bold cyan"),
    _SPARE: ("spare", "bold green"),
    _FREE: ("free", "dim"),
}
_MAX_RACKS_IN_ONE_COLUMN = 12
_GUTTER = "    "


class Palette:
    """Chooses each node's character, with a letter for each of the largest owners, and the key."""

    def __init__(
        self,
        nodes: Iterable[NodeUsage],
        owner_of: Callable[[Occupant], str | None],
        letters: Mapping[str, str] | None = None,
    ) -> None:
        self._owner_of = owner_of
        self._totals: Counter[str] = Counter()
        for occupant in (occupant for node in nodes for occupant in node.tenants):
            if occupant.gpus and (owner := owner_of(occupant)):
                self._totals[owner] += occupant.gpus
        totals, wanted = self._totals, letters or {}
        spare = [letter for letter in _LETTERS if letter not in wanted.values()]
        others = sorted(totals.keys() - wanted.keys(), key=lambda owner: (-totals[owner], owner))
        self._letters = {owner: letter for owner, letter in wanted.items() if owner in totals}
        # Letters for some of many equal jobs would suggest a difference that is not there.
        cut = totals[others[len(spare)]] if len(others) > len(spare) else 0
        self._letters |= zip((o for o in others if totals[o] > cut), spare, strict=False)
        self._seen: set[str] = set()

    def draw(self, nodes: Iterable[NodeUsage]) -> Text:
        marks = list(map(self._mark, nodes))
        self._seen.update(marks)
        return Text.assemble(*map(_painted, marks))

    def _mark(self, node: NodeUsage) -> str:
        if node.state in _UNFIT:
            return _UNFIT[node.state]
        owners = {self._owner_of(occupant) for occupant in node.tenants if occupant.gpus}
        if len(owners) > 1:
            return _SHARED
        if owners:
            mark = self._letters.get(owners.pop() or "", _OTHER)
            return mark.lower() if sum(t.gpus for t in node.tenants) < node.gpus else mark
        if node.maintenance:
            return _WINDOW
        if node.booking:
            return _BOOKED
        return _HELD if node.held_for else _SPARE if node.spare else _FREE

    def key(self, width: int) -> list[Text]:
        entries = [
            _entry(letter, f"{plain(owner)} ({plural(self._totals[owner], 'GPU')})")
            for owner, letter in sorted(self._letters.items(), key=lambda item: item[1])
        ]
        if any(mark.islower() for mark in self._seen - _MEANINGS.keys()):
            entries.append(Text("lower case: partly used"))
        entries += [_entry(mark, _MEANINGS[mark][0]) for mark in _MEANINGS if mark in self._seen]
        return _wrap(entries, width)


def draw_racks(
    nodes: Iterable[Node],
    pods: Iterable[BoundPod],
    levels: Sequence[str],
    *,
    width: int = 80,
    letters: Mapping[str, str] | None = None,
) -> Text:
    """Each domain of the last of `levels`, then a key. Nodes that lack a level are left out.

    `letters` gives gangs the capitals that they should keep from one drawing to the next.
    """
    occupants = defaultdict(list)
    for pod in pods:
        occupants[pod.node].append(Occupant(pod.key, count_gpus(pod.requests), pod.gang))
    racks = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.name):
        if all(level in node.labels for level in levels):
            path = tuple(node.labels[level] for level in levels)
            racks[path].append(_usage(node, tuple(occupants[node.name])))
    if not racks:
        return Text("There are no racks to draw, because no node has all the Topology's labels.")
    palette = Palette((b for rack in racks.values() for b in rack), lambda t: t.gang, letters)
    rows = rack_rows([("/".join(p), racks[p]) for p in sorted(racks)], palette, width, " GPUs free")
    if len(rows) > _MAX_RACKS_IN_ONE_COLUMN:
        rows = in_columns(rows, width)
    return Text("\n").join([*rows, *palette.key(width)])


def _usage(node: Node, occupants: tuple[Occupant, ...]) -> NodeUsage:
    gpus = count_gpus(node.allocatable)
    if node.cordoned or not node.ready:
        return NodeUsage(node.name, gpus, 0, NodeState.NOT_READY, occupants)
    free = max(0, gpus - sum(each.gpus for each in occupants))
    return NodeUsage(node.name, gpus, free, NodeState.READY, occupants)


def rack_rows(
    racks: Sequence[tuple[str, Sequence[NodeUsage]]], palette: Palette, width: int, unit: str
) -> list[Text]:
    """One entry for each rack, all of one length: its name, its nodes and its free GPUs.

    A rack that is too long for the width takes several lines, and then no other entry is beside it.
    """
    free = [sum(node.free for node in nodes) for _, nodes in racks]
    indent, digits = max(len(plain(name)) for name, _ in racks), max(2, len(str(max(free))))
    room = max(16, width - indent - digits - len(unit) - 2)
    length = min(room, max(len(nodes) for _, nodes in racks))
    rows = []
    for (name, nodes), idle in zip(racks, free, strict=True):
        lines = [palette.draw(nodes[at : at + length]) for at in range(0, len(nodes), length)]
        lines[-1].pad_right(length - len(lines[-1]))
        cells = Text("\n" + " " * (indent + 1)).join(lines)
        rows.append(Text.assemble(f"{plain(name):<{indent}} ", cells, f" {idle:>{digits}}{unit}"))
    return rows


def in_columns(entries: Sequence[Text], width: int) -> list[Text]:
    columns = max(1, (width + 2) // (max(map(len, entries)) + 2))
    height = -(-len(entries) // columns)
    return [Text("  ").join(entries[row::height]) for row in range(height)]


def _entry(mark: str, meaning: str) -> Text:
    return Text.assemble(_painted(mark), f" {meaning}")


def _painted(mark: str) -> Text:
    if mark in _MEANINGS:
        return Text.assemble((mark, _MEANINGS[mark][1]))
    return Text.assemble((mark, f"black on {_COLOURS[ord(mark.upper()) % len(_COLOURS)]}"))


def _wrap(entries: Iterable[Text], width: int) -> list[Text]:
    lines: list[Text] = []
    for entry in entries:
        if lines and len(lines[-1]) + len(_GUTTER) + len(entry) <= width:
            lines[-1] += _GUTTER
            lines[-1] += entry
        else:
            lines.append(entry)
    return lines
