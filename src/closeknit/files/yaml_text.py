"""Parses YAML as kubectl does, straight from libyaml's events.

PyYAML's own loader is several times slower, gives some scalars other types than kubectl does,
lets a repeated key pass, and bounds neither nesting nor aliases.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml
from yaml.events import AliasEvent, MappingStartEvent, ScalarEvent

from closeknit.apis.scalars import shown
from closeknit.errors import InputError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE"), False),
    **dict.fromkeys(("on", "On", "ON"), True),
    **dict.fromkeys(("off", "Off", "OFF"), False),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_MAX_NUMBER = 80
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_PASTED = {
    "\t": "it is indented with a tab; use spaces",
    "\xa0": "it is indented with no-break spaces; use plain ones",
    "```": "it is Markdown's code fence; remove it",
}
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)


def yaml_documents(text: str) -> Iterator[Any]:
    """The documents in a text, in order. Raises InputError, which names the line."""
    try:
        yield from _Builder(text).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        pasted = _pasted(text, mark.line) if mark else None
        raise InputError(pasted or f"{where}not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None


def _pasted(text: str, line: int) -> str | None:
    """What copying from a page or an editor left on that line or the one before."""
    first = max(line - 1, 0)
    for number, content in enumerate(text.split("\n", line + 1)[first : line + 1], first + 1):
        for start, cause in _PASTED.items():
            if content.lstrip(" ").startswith(start):
                return f"line {number}: not valid YAML: {cause}"
    return None


def needs_quotes(text: str) -> bool:
    """Whether kubectl would read it as something other than a string, as it does `y` and `08`."""
    return not isinstance(_plain(text), str)


@lru_cache(maxsize=65536)
def _plain(text: str) -> Any:
    """An unquoted scalar. Times and base-60 numbers stay strings."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _MAX_NUMBER:
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if not _FLOAT.fullmatch(digits):
        return text
    number = float(digits)
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


class _Builder:
    """Builds plain values from libyaml's events, and bounds their depth and their aliases."""

    def __init__(self, text: str) -> None:
        loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
        self._next: Any = loader(text).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each anchor's value, its size and its height."""
        self._values = 0
        self._aliased = 0
        self._deepest = 0

    def documents(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(self._next(), 0)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is ScalarEvent:
            self._values += 1
            typed = not event.style if event.tag is None else event.tag in _TYPED_TAGS
            value = _plain(event.value) if typed else event.value
            if event.anchor:
                self._anchors[event.anchor] = (value, 1, 0)
            return value
        if type(event) is AliasEvent:
            return self._alias(event, depth)
        size, deepest, self._deepest = self._values, self._deepest, depth
        self._values += 1
        self._reach(event, depth + 1)
        build = self._mapping if type(event) is MappingStartEvent else self._sequence
        value = build(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) not in _ENDS:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) not in _ENDS:
            key = self._value(event, depth)
            if type(key) is not str:
                key = _key_text(key, event)
            value = self._value(self._next(), depth)
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _at(event, "<< can merge only mappings")
                    merged = source | merged
            elif key in own:
                hint = "; is a --- missing?" if depth == 1 else ""
                raise _at(event, f"the key {shown(key)} is repeated{hint}")
            else:
                own[key] = value
        return merged | own if merged else own

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event, f"the alias *{event.anchor} has no anchor that ends before it")
        value, size, height = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _at(event, f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        self._reach(event, depth + height)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _at(event, f"nesting passes the limit of {MAX_DEPTH} levels")
        self._deepest = max(self._deepest, depth)


def _key_text(key: object, event: Any) -> str:
    if key is None or isinstance(key, dict | list):
        raise _at(event, "a key must be a string; is this a template yet to be filled in?")
    return str(key).lower()


def _at(event: Any, problem: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {problem}")
