"""Parses dates as spreadsheets write them in each part of the world."""

import re
from datetime import UTC, datetime, timedelta, timezone

_MONTH = re.compile(
    r".*?(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE
)
LOOKS_LIKE_DATE = re.compile(
    rf"\d+[-/.]\d+[-/]\d|\d+\.\d+\.\d{{4}}|\d{{4}}\.\d+\.\d|{_MONTH.pattern}", re.IGNORECASE
)
_NOT_A_TIME = "is not seconds, or a time such as 2026-01-31 15:00:00"

_WRITTEN = re.compile(
    r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:,? +(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s*([AP]M)?)?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(?<![\w./-])(\d\d?)([-/])(\d\d?)\2\d{4}(?![\w./-])")


class Dates:
    """A parser for the dates of one file.

    A day above 12, anywhere in the text, tells whether its days or its months come first.
    """

    def __init__(self, text: str) -> None:
        pairs = {(int(first), int(second)) for first, _, second in _YEAR_LAST.findall(text)}
        self._day_first = {first > 12 for first, second in pairs if max(first, second) > 12}

    def read(self, text: str) -> float:
        """Unix seconds. One with no zone is taken as UTC. Raises ValueError, with the problem."""
        if _MONTH.match(text):
            return _with_month_name(text)
        iso = self._as_iso(text.removesuffix(" UTC"))
        try:
            at = datetime.fromisoformat(iso)
        except ValueError:
            raise ValueError(_NOT_A_TIME) from None
        return (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()

    def _as_iso(self, text: str) -> str:
        if not (found := _WRITTEN.fullmatch(text)):
            return text.replace("/", "-")
        year, mark, month, day, hour, rest, half = found.groups()
        if len(year) < 3 and len(day) == 4:
            year, day = day, year
            if mark != "." and len(self._day_first) != 1:
                raise ValueError("could have its day or its month first; write 2026-01-31 15:00:00")
            if mark != "." and False in self._day_first:
                day, month = month, day
        hours = int(hour or 0)
        if half:
            hours = hours % 12 + 12 * (half.upper() == "PM")
        return f"{year}-{month:0>2}-{day:0>2} {hours:02}{rest or ':00'}"


def _with_month_name(text: str) -> float:
    """Such as `31 Jan 2026`, `31-Jan-26 15:00` or `January 31, 2026 3:00 PM`."""
    from dateutil import parser  # type: ignore[import-untyped]

    def zone(name: str | None, offset: int | None) -> timezone:
        if name and offset is None:
            raise LookupError(name)
        return timezone(timedelta(seconds=offset or 0))

    # People mean GMT+2 as two hours ahead. The parser would take it as POSIX does, as behind.
    spelt = re.sub(r"(GMT|UTC)(?=[+-])", "", " ".join(text.split()))
    try:
        # It fills in what is missing from a default, so two defaults show whether anything is.
        at, other = (
            parser.parse(spelt, default=datetime(year, day, day, tzinfo=UTC), tzinfos=zone)
            for year, day in ((2000, 1), (2004, 3))
        )
        seconds: float = (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()
    except LookupError as error:
        raise ValueError(f"names the time zone {error}; write its offset, such as +01:00") from None
    except (ValueError, OverflowError):
        raise ValueError(_NOT_A_TIME) from None
    if at != other:
        raise ValueError("lacks its day or its year; write 2026-01-31 15:00:00")
    return seconds
