"""Small helpers for writing Markdown."""

import re
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def prose(text: str | None) -> str:
    """Text as one line, in which `<` is not taken for HTML."""
    line = " ".join((text or "").split())
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", line)


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    lines = [names, ["---"] * len(names), *rows]
    cells = ((prose(cell).replace("|", "\\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
