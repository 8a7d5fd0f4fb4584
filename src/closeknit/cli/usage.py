"""The `closeknit usage` command."""

import re
import sys
import time
from contextlib import closing
from enum import StrEnum
from typing import Annotated

import typer

from closeknit.cli.options import Database, option
from closeknit.errors import InputError


class Grouping(StrEnum):
    """The values of `--by`."""

    QUEUE = "queue"
    NAMESPACE = "namespace"
    USER = "user"
    FLAVOR = "flavor"
    JOB = "job"
    BOOKING = "booking"


class Format(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"


_FROM = option(
    "TIME",
    "The start of the period, such as 2026-01-31T15:00:00Z, or 2026-01-01 for midnight UTC. "
    "Default: the first record.",
    "--from",
)
_TO = option("TIME", "The period ends just before this time. Default: the last record.", "--to")


def usage(
    database: Database,
    start: Annotated[str | None, _FROM] = None,
    end: Annotated[str | None, _TO] = None,
    by: Annotated[
        Grouping, typer.Option(help="What to group the report's rows by.")
    ] = Grouping.QUEUE,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="How to print the report.")
    ] = Format.TEXT,
) -> None:
    """Report the GPU-hours that were used, lost and waited for, from a recorded history."""
    from closeknit.history import database as history
    from closeknit.history.usage import Usage
    from closeknit.views.text import plain
    from closeknit.views.usage import usage_csv, usage_json, usage_text

    first, last = _moment(start, "--from"), _moment(end, "--to")
    if first is not None and last is not None and last <= first:
        raise InputError("--to: it must be later than --from")
    render = {Format.TEXT: usage_text, Format.JSON: usage_json, Format.CSV: usage_csv}[output]
    with closing(history.Database(database)) as opened, opened.reading() as connection:
        report = Usage(connection, first, last).report(by.value, time.time())
        sys.stdout.writelines(render(report))
    for warning in report.warnings if output is Format.CSV else ():
        print(f"closeknit: {plain(warning)}", file=sys.stderr)


def _moment(text: str | None, flag: str) -> float | None:
    from closeknit.apis.scalars import FieldError, parse_time, shown

    if text is None:
        return None
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return parse_time(text, flag)
    try:
        return parse_time(f"{text}T00:00:00Z", flag)
    except FieldError:
        raise FieldError(flag, f"{shown(text)} is not a day of the calendar") from None
