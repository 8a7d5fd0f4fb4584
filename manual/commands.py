"""The reference of commands and flags, from the command line's own definitions."""

import re
from collections.abc import Iterator
from typing import Any

import typer
from typer.main import get_command

from closeknit.cli import app
from manual.markdown import code, prose, table


def page() -> Iterator[str]:
    yield "# Commands and flags"
    yield (
        "`closeknit COMMAND --help` prints the same text, and `closeknit --version` prints the "
        "version. [Asking questions](../commands.md) describes the input files and the JSON."
    )
    yield from _sections("closeknit", get_command(app))


def _sections(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, each in command.commands.items():
            yield from _sections(f"{name} {word}", each)
        return
    yield f"## {name}"
    yield from map(prose, command.help.split("\n\n"))
    records = filter(
        None, (each.get_help_record(typer.Context(command)) for each in command.params)
    )
    yield table(("Argument or flag", "Meaning"), ((_spelt(flag), text) for flag, text in records))


def _spelt(flag: str) -> str:
    """Without Python's types, and without bars, which not every reader can escape in a table."""
    return code(re.sub(r" <(list\[)?str\]?>$", "", flag).replace("|", " or "))
