"""Fills each `console` block of the README with what its command really prints."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from manual.markdown import ROOT

_BLOCK = re.compile(r"^```console\n\$ (closeknit .*)\n(?s:.*?)^```", re.MULTILINE)
_WIDTH = 100


def pages() -> dict[Path, str]:
    path = ROOT / "README.md"
    return {path: _BLOCK.sub(_filled, path.read_text(encoding="utf-8"))}


def _filled(block: re.Match[str]) -> str:
    printed = subprocess.check_output(
        [sys.executable, "-m", *shlex.split(block[1])],
        cwd=ROOT,
        env={"COLUMNS": str(_WIDTH)},
        encoding="utf-8",
    )
    return "\n".join(["```console", f"$ {block[1]}", *map(_wrapped, printed.splitlines()), "```"])


def _wrapped(line: str) -> str:
    """A terminal wraps a long line, but a page would hide its end."""
    indent = line[: len(line) - len(line.lstrip())]
    return textwrap.fill(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
