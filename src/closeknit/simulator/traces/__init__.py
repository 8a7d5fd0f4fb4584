"""Reads traces of jobs, and recognises each format by its content."""

import io
import re
import tarfile
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from math import isclose
from pathlib import Path

import chardet
from msgspec import Struct

from closeknit.apis.scalars import shown
from closeknit.errors import InputError, in_file
from closeknit.files.text import parse_documents, read_bytes
from closeknit.history.address import SQLITE_HEADER, is_database, printable
from closeknit.model.text import listing
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces import generator, native, public, slurm
from closeknit.simulator.traces.drafting import Drafter
from closeknit.simulator.traces.dumps import dumped_jobs
from closeknit.simulator.traces.table import Row, Table


class _Layout(Struct, frozen=True):
    """The columns of one tabular trace format, and how a row becomes a job."""

    required: tuple[str, ...]
    """Where one has several names, joined by `|`, any of them will do."""
    job: Callable[[Row, Drafter], Job | None]
    optional: tuple[str, ...] = ()
    hint: str = ""
    free_text: tuple[str, ...] = ()
    """Columns that any user can write to. With these, an odd row is left out with a warning."""

    @property
    def label(self) -> str:
        """The column that names a row."""
        return self.required[0].partition("|")[0]

    def missing(self, table: Table) -> list[str]:
        return [each for each in self.required if table.columns.keys().isdisjoint(each.split("|"))]

    def names(self) -> set[str]:
        return {name for each in (*self.required, *self.optional) for name in each.split("|")}


_NATIVE = _Layout(native.REQUIRED, native.native_job, native.OPTIONAL)
_LAYOUTS = (
    _NATIVE,
    _Layout(slurm.REQUIRED, slurm.slurm_job, slurm.OPTIONAL, f"; {slurm.HINT}", slurm.FREE_TEXT),
    _Layout(public.PHILLY, public.philly_job),
    _Layout(public.ITP, public.itp_job),
    _Layout(public.KALOS, public.kalos_job),
)
_KNOWN = {name for layout in _LAYOUTS for name in layout.names()}
_OBJECTS = re.compile(r'\A\s*\[?\s*\{|^(- )?"?(apiVersion|kind)"?: ', re.MULTILINE)
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_SERIAL_2010, _SERIAL_2060, _MAX_DAYS = 40_179, 58_441, 1000
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Unicode, and Windows-1252, in which Excel saves a plain CSV in much of the world."""
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_trace(source: str, drafter: Drafter) -> list[Job]:
    """A file, a database, `-`, or `generate[:options]`. Raises InputError."""
    name, _, options = source.partition(":")
    if source != "-" and is_database(source):
        return _recorded(source, drafter)
    with in_file("standard input" if source == "-" else source):
        if name == generator.NAME and not Path(source).is_file():
            return generator.generate(options, drafter)
        jobs = _read(read_bytes(source), source, drafter)
        if not jobs:
            raise InputError("; ".join(["it holds no job to replay", *drafter.warnings()]))
    if _dated_in_days(jobs):
        drafter.notes.append(
            f"its times, such as {jobs[0].submit:.12g}, are read as seconds, but look like a "
            "spreadsheet's dates; if so, format them as 2026-01-31 15:00:00 and save it again"
        )
    return jobs


def _recorded(address: str, drafter: Drafter) -> list[Job]:
    from closeknit.simulator.traces.recorded import recorded_jobs  # SQLAlchemy is slow to load.

    if jobs := recorded_jobs(address, drafter):
        return jobs
    causes = "; ".join(["it holds no job to replay", *drafter.warnings()])
    raise InputError(f"{printable(address)}: {causes}")


def _dated_in_days(jobs: list[Job]) -> bool:
    """A date cell that has lost its format is saved as days since 1900."""
    first, last = min(job.submit for job in jobs), max(job.submit for job in jobs)
    has_times = any(job.submit % 1 for job in jobs)
    return first > _SERIAL_2010 and last < _SERIAL_2060 and (has_times or last < first + _MAX_DAYS)


def _read(data: bytes, path: str, drafter: Drafter) -> list[Job]:
    if data[257:262] == b"ustar":
        return list(_archived(data, drafter))
    if data.startswith(SQLITE_HEADER):
        raise InputError("a database cannot be read from a pipe or an archive; name its file")
    if data.startswith(_SPREADSHEETS):
        raise InputError("it is a workbook or a zip file; save the sheet as CSV")
    text = _text(data)
    if _OBJECTS.search(text):
        return dumped_jobs(parse_documents(text, path), drafter)
    return list(_tabled(text, drafter))


def _text(data: bytes) -> str:
    # The only accented name may be on the last line, so the whole file is examined.
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError("it is not a text file; save it as CSV")
    # Files that were joined together keep their byte order marks.
    return data.decode(found["encoding"], "replace").replace("\ufeff", "")


def _archived(data: bytes, drafter: Drafter) -> Iterator[Job]:
    """Every CSV file of a tar archive, as one trace."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in sorted(archive, key=lambda each: each.name):
                name = Path(member.name).name
                if member.isfile() and name.endswith(".csv") and not name.startswith("."):
                    content = data[member.offset_data : member.offset_data + member.size]
                    with in_file(member.name):
                        yield from _tabled(_text(content), drafter)
    except tarfile.TarError as error:
        raise InputError(f"not a whole tar archive: {error}") from None


def _tabled(text: str, drafter: Drafter) -> Iterator[Job]:
    table = Table(text, _KNOWN)
    layout = _layout_of(table)
    if layout is _NATIVE:
        _warn_of_unknown_columns(table, drafter)
    durations: list[float] = []
    used = layout.names()
    for row in table.rows():
        try:
            row.check_width(layout.free_text, used)
            if _is_total(row, layout, durations):
                drafter.notes.append(f"line {row.line} is a row of totals, and is left out")
                continue
            job = layout.job(row, drafter)
        except InputError as error:
            if not layout.free_text:
                raise
            drafter.unread.append(str(error))
            continue
        if job:
            durations.append(job.duration)
            if not drafter.claim(job.gang.key):
                problem = f"{shown(job.gang.key)} is the name of an earlier job"
                raise row.error(layout.label, problem)
            yield job


def _is_total(row: Row, layout: _Layout, durations: list[float]) -> bool:
    """Only in our own CSV do people name the jobs, so that one may really be called `total`."""
    if len(durations) < 2 or not _TOTAL.fullmatch(row.raw(layout.label)):
        return False
    return layout is not _NATIVE or isclose(row.seconds("duration", 0.0), sum(durations), abs_tol=1)


def _layout_of(table: Table) -> _Layout:
    if not table.header_line:
        raise InputError(f"line 1: there is no header with {listing(native.REQUIRED)}")
    layout = min(
        _LAYOUTS,
        key=lambda each: (bool(each.missing(table)), -len(each.names() & table.columns.keys())),
    )
    if missing := [each.replace("|", " or ") for each in layout.missing(table)]:
        raise InputError(
            f"line {table.header_line}: the header lacks column {listing(missing)}{layout.hint}"
        )
    return layout


def _warn_of_unknown_columns(table: Table, drafter: Drafter) -> None:
    unused = sorted(set(native.OPTIONAL) - table.columns.keys())
    for name in table.columns:
        if name not in _NATIVE.names():
            close = get_close_matches(name, unused, 1)
            guess = f"; did you mean {close[0]}?" if close else ""
            drafter.notes.append(f"column {shown(name)} is not used{guess}")
