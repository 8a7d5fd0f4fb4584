"""Racks drawn for a terminal, one character a node. Colour only repeats what the characters say."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from closeknit.model.cluster import BoundPod, Node
from closeknit.model.values import count_gpus
from closeknit.model.words import plural
from closeknit.views.text import plain

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWYZ"  # No X, whose lower case marks a node that is out.
_COLOURS = ("green", "cyan", "magenta", "yellow", "blue")
_FREE, _OUT, _SHARED, _OTHER = ".", "x", "+", "#"
_MEANINGS = {_OTHER: "other work", _SHARED: "shared", _OUT: "not ready or cordoned", _FREE: "free"}
_STYLES = {_FREE: "dim", _OUT: "bold red"}
_MOST_RACKS_IN_ONE_COLUMN = 12
_GUTTER = "    "


class _Cell(NamedTuple):
    mark: str
    free_gpus: int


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
    drawn = {
        node.name: node
        for node in sorted(nodes, key=lambda node: node.name)
        if all(level in node.labels for level in levels)
    }
    users: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    totals: Counter[str] = Counter()
    for pod in pods:
        if pod.node in drawn and (gpus := count_gpus(pod.requests)):
            users[pod.node][pod.gang] += gpus
            if pod.gang:
                totals[pod.gang] += gpus
    marks = _choose_letters(totals, letters or {})
    racks: defaultdict[tuple[str, ...], list[_Cell]] = defaultdict(list)
    for name, node in drawn.items():
        racks[tuple(node.labels[level] for level in levels)].append(_cell(node, users[name], marks))
    if not racks:
        return Text("No node has every level's label.")
    seen = {cell.mark for cells in racks.values() for cell in cells}
    return Text("\n").join([*_rows(racks, width), *_wrap(_key(totals, marks, seen), width)])


def _choose_letters(totals: Counter[str], wanted: Mapping[str, str]) -> dict[str, str]:
    """The largest gangs get what letters are left. Gangs of one size all get one, or none does."""
    marks = {gang: letter for gang, letter in wanted.items() if gang in totals}
    spare = [letter for letter in _LETTERS if letter not in wanted.values()]
    others = sorted(totals.keys() - marks.keys(), key=lambda gang: (-totals[gang], gang))
    if len(others) > len(spare):
        others = [gang for gang in others if totals[gang] > totals[others[len(spare)]]]
    return marks | dict(zip(others, spare, strict=False))


def _cell(node: Node, users: Counter[str | None], marks: Mapping[str, str]) -> _Cell:
    if node.cordoned or not node.ready:
        return _Cell(_OUT, 0)
    free = max(0, count_gpus(node.allocatable) - users.total())
    if len(users) != 1:
        return _Cell(_SHARED if users else _FREE, free)
    mark = marks.get(next(iter(users)) or "", _OTHER)
    return _Cell(mark.lower() if free else mark, free)


def _painted(mark: str) -> Text:
    if mark.upper() not in _LETTERS:
        return Text.assemble((mark, _STYLES.get(mark, "")))
    return Text.assemble((mark, f"black on {_COLOURS[ord(mark.upper()) % len(_COLOURS)]}"))


def _rows(racks: Mapping[tuple[str, ...], Sequence[_Cell]], width: int) -> list[Text]:
    names = {path: plain("/".join(path)) for path in sorted(racks)}
    free = {path: sum(cell.free_gpus for cell in cells) for path, cells in racks.items()}
    name_width = max(map(len, names.values()))
    most_nodes = max(map(len, racks.values()))
    digits = max(2, len(str(max(free.values()))))
    entries = [
        Text.assemble(
            f"{name:<{name_width}} ",
            *(_painted(cell.mark) for cell in racks[path]),
            f"{' ' * (most_nodes - len(racks[path]))} {free[path]:>{digits}} GPUs free",
        )
        for path, name in names.items()
    ]
    if len(entries) <= _MOST_RACKS_IN_ONE_COLUMN:
        return entries
    columns = max(1, (width + 2) // (len(entries[0]) + 2))
    height = -(-len(entries) // columns)
    return [Text("  ").join(entries[row::height]) for row in range(height)]


def _key(totals: Counter[str], marks: Mapping[str, str], seen: set[str]) -> list[Text]:
    entries = [
        Text.assemble(_painted(letter), f" {plain(gang)} ({plural(totals[gang], 'GPU')})")
        for gang, letter in sorted(marks.items(), key=lambda item: item[1])
    ]
    if any(mark.islower() for mark in seen - {_OUT}):
        entries.append(Text("lower case: partly used"))
    return entries + [
        Text.assemble(_painted(mark), f" {meaning}")
        for mark, meaning in _MEANINGS.items()
        if mark in seen
    ]


def _wrap(entries: Iterable[Text], width: int) -> list[Text]:
    lines: list[Text] = []
    for entry in entries:
        if lines and len(lines[-1]) + len(_GUTTER) + len(entry) <= width:
            lines[-1] += _GUTTER
            lines[-1] += entry
        else:
            lines.append(entry)
    return lines
