"""Parses the rows and cells of a text table, as spreadsheets and shells save it."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from functools import cached_property

from closeknit.apis.scalars import DURATION_PATTERN, parse_duration, shown
from closeknit.errors import InputError
from closeknit.simulator.traces.dates import LOOKS_LIKE_DATE, Dates

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 30
_EMPTY = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_MAX_NUMBER = 1e11
_LEAST_UNIX_TIME = 1e9
"""Fewer seconds than this count from the trace's start, and so cannot stand among dates."""
_SPACES = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_CLOCK = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")


def heading(cell: str) -> str:
    """`gpus_per_pod` for `GPUs per pod`, and `submit` for `Submit (s)`."""
    name = re.sub(r"\s*[(\[](s|sec|secs|seconds)[)\]]$", "", cell.strip().lower())
    return re.sub(r"[\s_-]+", "_", name)


def in_seconds(*parts: str | None) -> float:
    days, hours, minutes, seconds = (float(each or 0) for each in parts)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


class Table:
    """A table of delimited text.

    The header is the early line that has the most known names, under any delimiter.
    """

    def __init__(self, text: str, known: Collection[str]) -> None:
        self._lines = io.StringIO(text, newline="").readlines()
        candidates = (
            (len({*names}.intersection(known)), -index, delimiter, names)
            for index, line in enumerate(self._lines[:_MAX_LINES_ABOVE_HEADER])
            for delimiter in _DELIMITERS
            for names in [[heading(cell.strip().strip('"')) for cell in line.split(delimiter)]]
        )
        found, above, self.delimiter, self.names = max(
            candidates, key=lambda each: each[:2], default=(0, 0, ",", [])
        )
        self.header_line = 1 - above if found else 0
        self.columns = {name: index for index, name in enumerate(self.names) if name}
        for index, name in enumerate(self.names):
            if name in known and self.columns[name] != index:
                raise InputError(f"line {self.header_line}: column {name} is there twice")
        self.decimal_mark = self._decimal_mark()
        self.first_moment: dict[str, tuple[bool, int]] = {}
        """For each column of times: whether it began with a date, and on which line."""

    @cached_property
    def dates(self) -> Dates:
        return Dates("".join(self._lines[self.header_line :]))

    def _decimal_mark(self) -> str | None:
        """None where nothing in the file tells whether 1,234 and 1.234 are above a thousand."""
        if self.delimiter == ",":
            return "."
        body, edge = "".join(self._lines[self.header_line :]), re.escape(self.delimiter)
        for mark in ",.":
            fraction = rf"(0\{mark}\d+|[\d.,]+\{mark}(\d\d?|\d{{4,}})|\d{{4,}}\{mark}\d+)"
            if re.search(rf'(^|{edge})[" ]*{fraction}[" %]*({edge}|\r|$)', body, re.MULTILINE):
                return mark
        return None

    def rows(self) -> "Iterator[Row]":
        # sacct quotes nothing, and a job's name may well hold a quotation mark.
        reader = csv.reader(
            self._lines[self.header_line :],
            delimiter=self.delimiter,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if self.delimiter == "|" else csv.QUOTE_MINIMAL,
        )
        line = self.header_line + 1
        try:
            for cells in reader:
                if self._is_data(cells):
                    yield Row(self, line, cells)
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"line {line}: {error}; is a quotation mark left open?") from None

    def _is_data(self, cells: list[str]) -> bool:
        """Not a blank line, a comment, or the header again where files were joined."""
        first, rest = "".join(cells[:1]).strip(), "".join(cells[1:]).strip()
        if not rest:
            return bool(first) and not first.startswith("#")
        if first.startswith("# "):
            return False
        return first.lower()[:2] != self.names[0][:2] or [*map(heading, cells)] != self.names


class Row:
    """One row of a table. Its errors name the line and the column."""

    def __init__(self, table: Table, line: int, cells: list[str]) -> None:
        self.line, self._table, self._cells = line, table, cells

    def check_width(self, free_text: Collection[str], used: Collection[str]) -> None:
        """Raise InputError unless the cells line up with the header.

        sacct does not escape a bar in a job's name. Surplus cells are dropped from among the
        `free_text` columns, provided that none of the `used` columns lies between those.
        """
        names, cells, delimiter = self._table.names, self._cells, self._table.delimiter
        surplus, unescaped = len(cells) - len(names), bool(free_text) and delimiter == "|"
        free = [index for index, name in enumerate(names) if name in free_text]
        shifted = any(names[len(cells) :]) or (surplus > 0 and bool(free))
        if unescaped and surplus > 0 and free and not {*names[free[0] : free[-1]]} & {*used}:
            del cells[free[0] : free[0] + surplus]
        elif "".join(cells[len(names) :]).strip() or (unescaped and shifted):
            raise InputError(
                f"line {self.line}: it has {len(cells)} cells and the header has {len(names)}; "
                f"does a value hold a {delimiter!r}{' or a line break' * (surplus < 0)}?"
            )

    def error(self, column: str, problem: str) -> InputError:
        return InputError(f"line {self.line}, column {column}: {problem}")

    def raw(self, column: str) -> str:
        index = self._table.columns.get(column, len(self._cells))
        return self._cells[index].strip() if index < len(self._cells) else ""

    def name(self, column: str) -> str:
        if not self.raw(column):
            raise self.error(column, "it has no value")
        return self.raw(column)

    def text(self, column: str) -> str:
        """Empty also for the ways in which tools write that there is no value."""
        text = self.raw(column)
        return "" if text.lower() in _EMPTY else text

    def number(self, column: str, default: float | None = None, least: float = 0) -> float:
        text = self.text(column)
        if not text:
            if default is None:
                raise self.error(column, f"{shown(self.name(column))} is not a number")
            return default
        value = float(text) if text.isascii() and text.isdigit() else self._spelt(column, text)
        if not (math.isfinite(value) and abs(value) <= _MAX_NUMBER):
            raise self.error(column, f"{shown(text)} is too large")
        if value < least:
            raise self.error(column, f"{shown(text)} is below {least:g}")
        return value

    def count(self, column: str, default: int | None = None, least: float = 0) -> int:
        value = self.number(column, default, least)
        if value != int(value):
            raise self.error(column, f"{shown(self.text(column))} is not a whole number")
        return int(value)

    def seconds(self, column: str, default: float | None = None) -> float:
        """A number, [days-]hours:minutes:seconds, or such as 1h30m."""
        text = self.text(column)
        if ":" in text and (clock := _CLOCK.fullmatch(text)):
            return in_seconds(*clock.groups())
        if text[-1:].isalpha() and re.fullmatch(DURATION_PATTERN, text):
            return parse_duration(text, column)
        return self.number(column, default)

    def moment(self, column: str) -> float:
        """Seconds, or a date."""
        text, table = self.text(column), self._table
        dated = bool(LOOKS_LIKE_DATE.match(text))
        try:
            at = table.dates.read(text) if dated else self.seconds(column)
        except ValueError as error:
            raise self.error(column, f"{shown(text)} {error}") from None
        if dated or at < _LEAST_UNIX_TIME:
            was_dated, line = table.first_moment.setdefault(column, (dated, self.line))
            if dated != was_dated:
                kinds = ("a date", "seconds") if dated else ("seconds", "a date")
                problem = f"is {kinds[0]}, and line {line} has {kinds[1]}; keep to one of them"
                raise self.error(column, f"{shown(text)} {problem}")
        return at

    def _spelt(self, column: str, text: str) -> float:
        digits = _SPACES.sub("", text.removesuffix("%").strip()).replace("\u2212", "-")
        marks = [mark for mark in digits if mark in ",."]
        if len(set(marks)) == 2 or len(marks) > 1:
            whole, _, fraction = digits.partition(marks[-1] if marks[0] != marks[-1] else "\n")
            if _GROUPED[marks[0]].fullmatch(whole):
                digits = f"{whole.replace(marks[0], '')}.{fraction}"
        elif marks and _GROUPED[marks[0]].fullmatch(digits):
            if self._table.decimal_mark is None:
                problem = "could be a fraction or thousands; write it without a thousands mark"
                raise self.error(column, f"{shown(text)} {problem}")
            digits = digits.replace(marks[0], "." if marks[0] == self._table.decimal_mark else "")
        else:
            digits = digits.replace(",", ".")
        if not _PLAIN.fullmatch(digits):
            raise self.error(column, f"{shown(text)} is not a number")
        return float(digits) / (100 if text.endswith("%") else 1)
