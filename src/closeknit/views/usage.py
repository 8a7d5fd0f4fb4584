"""Renders the report of `closeknit usage`, a page at a time, since it may have a million rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap

import msgspec

from closeknit.apis.scalars import to_time
from closeknit.history.usage import BookingUse, Report, Row
from closeknit.model.text import clock
from closeknit.views.plan import bullets, titled
from closeknit.views.text import plain, table

_FIELDS = ("jobs", "gpuHours", "lostGPUHours", "waitedGPUHours")
_BOOKING_FIELDS = ("booking", "queue", "flavor", "bookedGPUHours", "usedGPUHours")
_UNNAMED = "(none)"
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    "oct(ober)?|nov(ember)?|dec(ember)?"
)
_NOT_TEXT = re.compile(
    rf"[\W\d]|(?=.{{,20}}$)(true|false|({_MONTHS})[-/. ]?\d[-/.\d]*)$", re.IGNORECASE
)
"""A name that a spreadsheet would take for a formula, a number, a date or a Boolean."""


def usage_text(report: Report) -> Iterator[str]:
    if report.start is not None and report.end is not None and report.start < report.end:
        yield f"GPU-hours from {clock(report.start)} to {clock(report.end)}\n\n"
    sections = {"Bookings": _booking_table(report.bookings), "Warnings": bullets(report.warnings)}
    if report.by != "booking":
        yield from _row_table(report.by, report.pages)
    elif not report.bookings:
        yield "No booking had begun in this period.\n"
    yield from (f"\n{each}\n" for each in titled(sections))


def _row_table(by: str, pages: Iterable[Sequence[Row]]) -> Iterator[str]:
    line = ""
    for page in pages:
        names = [plain(row[0]) or _UNNAMED for row in page]
        if not line:  # The first page sets the width, as the rest are not read yet.
            width = max(len(by), *map(len, names))
            yield f"{by.upper():{width}}{'JOBS':>9}{'USED':>14}{'LOST':>14}{'WAITED':>14}\n"
            line = f"%-{width}s %8d %13.2f %13.2f %13.2f\n"
        yield "".join([line % (name, *row[1:]) for name, row in zip(names, page, strict=True)])
    if not line:
        yield "No job ran or waited in this period.\n"


def _booking_table(bookings: Sequence[BookingUse]) -> list[str]:
    rows = [(b.name, b.queue, b.flavor, f"{b.booked:.2f}", f"{b.used:.2f}") for b in bookings]
    return table([("BOOKING", "QUEUE", "FLAVOR", "BOOKED", "USED"), *rows]) if rows else []


def usage_json(report: Report) -> Iterator[str]:
    """One row on each line."""
    booked = [dict(zip(_BOOKING_FIELDS, each, strict=True)) for each in report.bookings]
    shape = msgspec.defstruct("Row", [report.by, *_FIELDS], gc=False)
    pages: Iterable[Sequence[object]] = ([*starmap(shape, page)] for page in report.pages)
    pages = [booked] if report.by == "booking" else pages
    yield '{\n  "rows": ['
    for number, page in enumerate(pages):
        lines = msgspec.json.Encoder().encode_lines(page).decode().removesuffix("\n")
        yield f"{',' if number else ''}\n{lines}".replace("}\n", "},\n").replace("\n", "\n    ")
    start, end = (None if at is None else to_time(at) for at in (report.start, report.end))
    rest = {"bookings": booked, "from": start, "to": end, "warnings": report.warnings}
    yield f"\n  ],{msgspec.json.format(msgspec.json.encode(rest)).decode().removeprefix('{')}\n"


def usage_csv(report: Report) -> Iterator[str]:
    if report.by == "booking":
        rows = [(*map(as_cell, each[:3]), *each[3:]) for each in report.bookings]
        yield _csv([_BOOKING_FIELDS, *rows])
        return
    yield _csv([(report.by, *_FIELDS)])
    for page in report.pages:
        # msgspec spells numbers several times as fast as the module csv does.
        figures = msgspec.json.encode([row[1:] for row in page]).decode()[2:-2].split("],[")
        names = [as_cell(row[0]).replace('"', '""') for row in page]
        yield "".join([f'"{name}",{rest}\r\n' for name, rest in zip(names, figures, strict=True)])


def as_cell(name: str) -> str:
    """The name, after an apostrophe if a spreadsheet would not otherwise keep it as text."""
    text = name if name.isprintable() else plain(name)
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _csv(rows: Iterable[Sequence[object]]) -> str:
    # Every name is quoted, since some spreadsheets would begin a new cell at a semicolon.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()
