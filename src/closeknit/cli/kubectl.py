"""The `kubectl closeknit` plugin, and its shell completion."""

import inspect
import sys
from collections.abc import Sequence
from enum import Enum
from typing import Any

import typer

from closeknit.cli import app, main
from closeknit.cli.options import contexts

_SWITCHES = ("-A", "--all-namespaces")
_WITH_VALUES = ("-n", "--namespace", "--context", "--kubeconfig")
_FILES_TOO, _NO_FILES = ":0", ":4"
"""Cobra's directives, which end every answer."""


def plugin(args: Sequence[str] | None = None) -> None:
    """Run as a kubectl plugin. kubectl's own flags may come before the command."""
    flags, words = _leading_flags(sys.argv[1:] if args is None else args)
    _, depth = _command(words)
    main([*words[:depth], *flags, *words[depth:]], "kubectl closeknit")


def complete(args: Sequence[str] | None = None) -> None:
    """Print completions for kubectl. The last argument is the word so far."""
    *before, word = (sys.argv[1:] if args is None else args) or [""]
    command, _ = _command(_leading_flags(before)[1])
    options = {flag: each for each in command.params for flag in each.opts if flag.startswith("-")}
    flag, equals, value = word.partition("=")
    if not (equals and flag in options):
        flag, value = "".join(before[-1:]), word
    found: Sequence[str]
    if flag in _WITH_VALUES or (flag in options and not options[flag].is_flag):
        found = contexts() if flag == "--context" else _choices(command, options.get(flag))
        files = flag == "--kubeconfig" or (flag in options and options[flag].metavar == "FILE")
    elif word.startswith("-"):
        found, value, files = [f"{f}\t{o.help or ''}" for f, o in options.items()], word, False
    else:
        below = getattr(command, "commands", {})
        found = [f"{name}\t{each.get_short_help_str(80)}" for name, each in below.items()]
        value, files = word, not below
    matching = (each for each in found if each.startswith(value))
    print(*matching, _FILES_TOO if files else _NO_FILES, sep="\n")


def _choices(command: Any, option: Any) -> list[str]:
    """An option's values, read from the command's function, as typer's own types are private."""
    default = option and inspect.signature(command.callback).parameters[option.name].default
    return [str(each) for each in type(default)] if isinstance(default, Enum) else []


def _leading_flags(args: Sequence[str]) -> tuple[list[str], list[str]]:
    at = 0
    while at < len(args) and args[at].partition("=")[0] in (*_SWITCHES, *_WITH_VALUES):
        at += 2 if args[at] in _WITH_VALUES else 1
    return list(args[:at]), list(args[at:])


def _command(words: Sequence[str]) -> tuple[Any, int]:
    """The command that the first words name, and how many of them do."""
    command: Any = typer.main.get_command(app)
    depth = 0
    while depth < len(words) and words[depth] in getattr(command, "commands", {}):
        command = command.commands[words[depth]]
        depth += 1
    return command, depth
