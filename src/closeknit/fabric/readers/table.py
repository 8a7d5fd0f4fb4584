"""Reads a CSV of hosts and their switches: a header, then a row for each host or adapter."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cmp_to_key

from closeknit.apis.keys import OURS
from closeknit.apis.scalars import FieldError
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.errors import InputError
from closeknit.fabric.labels import is_placeholder, label_value, narrowness
from closeknit.fabric.reading import Reading, nests
from closeknit.fabric.switches import group_by_leaves
from closeknit.model.text import plural

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_HOST_COLUMNS = (
    r"(kubernetes-io-)?(host|node|server|machine)s?(-?name)?|fqdn",
    r"name|(host|node|server|machine|instance)(-?id)?",
    r"((host|node)-?)?(ip|address|ip-address)",
)
_A_SWITCH = re.compile(r"switch|tier|level|layer|domain|group|^[lst]-?\d$|sw\d*$")
_NOT_A_PLACE = re.compile(
    r"(^|-)(gpus?|cpus?|memory|model|type|product|serial|mac|guid|port|nic|hca|adapter|rail|speed"
    r"|remarks?|notes?|comments?|description|owner|status|state|role|os|date|slot|position|unnamed)(-|$)"
)


def recognises(lines: list[str]) -> bool:
    return _header(lines) is not None


def read(lines: list[str]) -> Reading:
    found = _header(lines)
    assert found is not None
    start, delimiter, header = found
    reading, host_at = Reading("CSV"), _host_column(header)
    rows = list(_rows(lines, start, delimiter, header))
    hostless = [row for row in rows if not row[host_at]]
    rows = [row for row in rows if row[host_at]]
    columns = _level_columns(header, rows, reading)
    reading.levels = tuple(_key(header[column]) for column in columns)
    if len(set(reading.levels)) < len(columns):
        raise InputError(f"line {start + 1}: two columns have the same name")
    paths: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for row in rows:
        path = tuple(row[column] for column in columns)
        paths[row[host_at]] |= set() if any(map(is_placeholder, path)) else {path}
    _place(paths, reading)
    if hostless:
        reading.warnings.append(f"Skipped {plural(len(hostless), 'row')} with no host")
    reading.summary = plural(len(paths), "host")
    return reading


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")


def _host_rank(name: str) -> int:
    matches = (rank for rank, words in enumerate(_HOST_COLUMNS) if re.fullmatch(words, _slug(name)))
    return next(matches, len(_HOST_COLUMNS))


def _is_host(name: str) -> bool:
    return _host_rank(name) < len(_HOST_COLUMNS)


def _host_column(header: list[str]) -> int:
    return min(range(len(header)), key=lambda column: _host_rank(header[column]))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [
            c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error:
        return []


def _header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            if sum(map(bool, cells)) > 1 and any(map(_is_host, cells)):
                return index, delimiter, cells
    return None


def _rows(lines: list[str], start: int, delimiter: str, header: list[str]) -> Iterator[list[str]]:
    body = (f"{line}\n" for line in lines[start + 1 :])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
            if row[0].startswith("#") or not "".join(row).strip("-: ") or row == header:
                continue
            if any(row[len(header) :]):
                raise csv.Error(f"it has {len(cells)} fields, and the header {len(header)}")
            yield row
    except csv.Error as error:
        raise InputError(f"line {start + 1 + reader.line_num}: {error}") from None


def _level_columns(header: list[str], rows: list[list[str]], reading: Reading) -> list[int]:
    """The columns that are levels, widest first.

    They are ordered by how their values nest, or else by their names, or else from left to right.
    """

    def compare(one: int, other: int) -> int:
        ranks = narrowness(header[one]), narrowness(header[other])
        ones, others = ({n: row[c] for n, row in enumerate(rows) if row[c]} for c in (one, other))
        if nests(ones, others) != nests(others, ones):
            return 1 if nests(ones, others) else -1
        return 0 if ranks[0] is None or ranks[1] is None else ranks[0] - ranks[1]

    filled = [c for c, name in enumerate(header) if _slug(name) and any(row[c] for row in rows)]
    columns = [c for c in filled if not _is_host(header[c]) and _may_be_a_level(header[c])]
    # Where some columns are plainly switches, one with an unknown name is something else.
    columns = [c for c in columns if _is_plainly_a_level(header[c])] or [
        c for c in columns if not len({row[c] for row in rows}) == len(rows) > 2
    ]
    skipped = set(range(len(header))) - {*columns, _host_column(header)}
    reading.report(
        "Columns skipped, as they seem to name no switch",
        filter(None, (header[c] for c in skipped)),
    )
    return sorted(columns, key=cmp_to_key(compare))


def _may_be_a_level(name: str) -> bool:
    return "/" in name or not _NOT_A_PLACE.search(_slug(name))


def _is_plainly_a_level(name: str) -> bool:
    return "/" in name or narrowness(name) is not None or bool(_A_SWITCH.search(_slug(name)))


def _key(name: str) -> str:
    key = name if "/" in name else OURS + _slug(name)
    try:
        check_label_key(key, f"column {name}")
    except FieldError as error:
        raise InputError(str(error)) from None
    return key


def _place(paths: dict[str, set[tuple[str, ...]]], reading: Reading) -> None:
    if not reading.levels:
        reading.warnings.append("No row names a switch")
        return
    under: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(dict)
    for host, own in paths.items():
        if len(uppers := {path[:-1] for path in own}) == 1:
            under[uppers.pop()][host] = {path[-1] for path in own}
    for upper, attached in under.items():
        for host, leaf in group_by_leaves(attached, reading).items():
            values = map(label_value, (*upper, leaf))
            reading.hosts[host] = dict(zip(reading.levels, values, strict=True))
    ambiguous = (host for host, own in paths.items() if len({path[:-1] for path in own}) > 1)
    reading.report("Not placed, as their rows contradict each other", ambiguous)
    reading.report("Not placed, as a switch is blank", (h for h, own in paths.items() if not own))
