"""Formats text, tables and JSON for a terminal, with users' text made safe to print."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

import msgspec

_WIDEST = 110


def plain(text: str) -> str:
    """One line, with control characters spelt out so that a name cannot move the cursor."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c == "\n" else ascii(c)[1:-1] for c in text)


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def wrapped(text: str, indent: str = "  ", first: str | None = None) -> str:
    """A paragraph to fit the terminal, or one line in a pipe. Names are never split."""
    opening = indent if first is None else first
    if not sys.stdout.isatty():
        return opening + plain(text)
    return textwrap.fill(
        plain(text),
        min(shutil.get_terminal_size().columns, _WIDEST),
        initial_indent=opening,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """One indented line a row, in columns as kubectl prints them. Nothing is cut off."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def node_ranges(names: Sequence[str], most: int = 4) -> str:
    """`n[01-03], m7` for n01, n02, n03 and m7."""
    runs: list[list[tuple[str, str]]] = []
    for name in names:
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        last_stem, last = runs[-1][-1] if runs else ("", "")
        if last and stem == last_stem and digits == str(int(last) + 1).zfill(len(last)):
            runs[-1].append((stem, digits))
        else:
            runs.append([(stem, digits)])
    shown = [
        f"{run[0][0]}[{run[0][1]}-{run[-1][1]}]" if len(run) > 1 else "".join(run[0])
        for run in runs[:most]
    ]
    rest = sum(map(len, runs[most:]))
    return ", ".join(shown) + (f" and {rest} more" if rest else "")
