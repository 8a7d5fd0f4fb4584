"""Reads `dcgmi diag` and `dcgmi health --check` of DCGM 2 to 4, as JSON (`-j`) or as tables."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from closeknit.apis.scalars import shown
from closeknit.errors import InputError
from closeknit.files.json_text import json_documents
from closeknit.health.findings import Finding, quote
from closeknit.model import Verdict

DIAG, HEALTH = "dcgmi diag", "dcgmi health"

_DIAG_KEYS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_HEALTH_TITLE = "Health Monitor Report"
_OVERALL = "Overall Health"
_GRADES = {
    **dict.fromkeys(("pass", "healthy"), Verdict.HEALTHY),
    **dict.fromkeys(("warn", "warning", "internal error"), Verdict.SUSPECT),
    **dict.fromkeys(("fail", "failure"), Verdict.FAULTY),
}
_NOT_RUN = ("skip", "not run")
_SETTINGS = re.compile(r"persistence mode|environment variable|graphics processes", re.IGNORECASE)
"""Tests of how the node is set up. Their failure is no reason to move a running job."""
_TABLE_HEAD = re.compile(r"\| *Diagnostic +\| *Result")
_STATUS = re.compile(r"(?:([A-Za-z]+) ?(\d+): )?(Pass|Fail|Warn|Skip|Not Run)(?: - (.*))?$")
_OVERALL_ROW = re.compile(rf"{_OVERALL}[\s:|]+(Healthy|Warning|Failure|Internal error)")

T = TypeVar("T")


class _Result(Struct):
    status: str
    gpu_ids: int | str | list[int] | None = None
    gpu_id: int | str | None = None
    entity_group: str = "GPU"
    entity_id: int | None = None
    warnings: Any = None

    def device(self) -> str | None:
        ids = next((i for i in (self.entity_id, self.gpu_id, self.gpu_ids) if i is not None), "")
        return f"{self.entity_group} {str(ids).strip('[]')}" if ids != "" else None


class _Test(Struct):
    name: str
    results: list[_Result] = []
    test_summary: _Result | None = None


class _Category(Struct):
    tests: list[_Test]


class _Diagnostic(Struct):
    test_categories: list[_Category]


class _Entry(Struct):
    value: str = ""
    children: "dict[str, _Entry]" = {}
    overflow: list[Any] = []


class _Outcome(Struct):
    test: str
    status: str
    device: str | None = None
    detail: str = ""


def read_dcgm(text: str, lines: Sequence[str]) -> Iterator[tuple[str, list[Finding]]]:
    """The kind of each report in the text, and what it found. Raises InputError."""
    if any(f'"{key}"' in text for key in (*_DIAG_KEYS, _HEALTH_TITLE)):
        # Whatever was printed before the JSON is blanked, so that an error's line number holds.
        start, end = max(text.find("{"), 0), text.rfind("}") + 1
        for document in json_documents("\n" * text.count("\n", 0, start) + text[start:end] or text):
            yield from _reports(document)
        return
    if _TABLE_HEAD.search(text):
        yield DIAG, _findings(_table_outcomes(lines))
    if overall := _OVERALL_ROW.findall(text):
        yield HEALTH, _findings([_Outcome(_OVERALL, each, None, _rows(lines)) for each in overall])


def _reports(document: Any) -> Iterator[tuple[str, list[Finding]]]:
    fields = document if isinstance(document, dict) else {}
    if "iterations" in fields:
        for each in _convert(fields["iterations"], list[Any], "iterations"):
            yield from _reports(each)
    elif key := next((key for key in _DIAG_KEYS if key in fields), None):
        yield DIAG, _findings(list(_diag_outcomes(key, fields[key])))
    elif "body" in fields:
        body = _convert(fields["body"], dict[str, _Entry], "body")
        yield HEALTH, _findings(_health_outcomes(body))
    else:
        raise InputError("the JSON is not the output of dcgmi diag -j or dcgmi health -j")


def _convert(value: Any, shape: type[T], field: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InputError(f"{field}: not as dcgmi prints it: {error}") from None


def _diag_outcomes(key: str, report: Any) -> Iterator[_Outcome]:
    fields = report if isinstance(report, dict) else {}
    if stopped := _words(fields.get("runtime_error")):
        if "test_categories" not in fields:
            raise InputError(f"the diagnostic did not run: {quote(stopped)}")
        yield _Outcome("runtime_error", "warn", None, stopped)
    if "test_categories" not in fields:
        raise InputError(f"{key}: not as dcgmi prints it: there is no test_categories")
    for category in _convert(report, _Diagnostic, key).test_categories:
        for test in category.tests:
            results, summary = test.results, test.test_summary
            if summary and all(each.status != summary.status for each in results):
                results = [*results, summary]
            for each in results:
                detail = _words(each.warnings or (summary and summary.warnings))
                yield _Outcome(test.name, each.status, each.device(), detail)


def _words(value: Any) -> str:
    """A warning is a string, an object or a list of either, by DCGM's version."""
    if isinstance(value, list):
        return " ".join(map(_words, value))
    if isinstance(value, dict):
        return _words(value.get("warning") or value.get("value"))
    return str(value or "")


def _health_outcomes(body: dict[str, _Entry]) -> list[_Outcome]:
    if _OVERALL not in body:
        raise InputError(f"body: not as dcgmi prints it: there is no {_OVERALL}")
    outcomes = [
        _Outcome(system, entry.value, f"{group} {number}", _words(entry.overflow))
        for group, entities in body.items()
        for number, entity in entities.children.items()
        for system, entry in entity.children.get("Errors", entity).children.items()
        if entry.value.lower() in _GRADES
    ]
    overall = body[_OVERALL].value
    explained = any(each.status == overall for each in outcomes)
    return outcomes if explained else [*outcomes, _Outcome(_OVERALL, overall)]


def _cells(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        if len(cells := line.split("|")) == 4:
            yield cells[1].strip(), cells[2].strip()


def _rows(lines: Sequence[str]) -> str:
    rows = (f"{name} {value}" for name, value in _cells(lines) if name != _OVERALL)
    return " ".join(rows).replace("->", "")


def _table_outcomes(lines: Sequence[str]) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    warnings: dict[str, str] = {}
    test = heading = ""
    for name, value in _cells(lines):
        heading = name or heading
        is_remark = name.startswith(("Warning", "Error", "Info"))
        if not is_remark and (match := _STATUS.match(value)):
            test = heading = name or test
            gpus = re.sub(r"GPUs?:", "GPU", match[4]) if match[4] and match[4] != "All" else None
            device = f"{match[1]} {match[2]}" if match[1] else gpus
            outcomes.append(_Outcome(test, match[3], device))
        elif heading.startswith(("Warning", "Error")):
            warnings[test] = f"{warnings.get(test, '')} {value}"
    # DCGM 4 gives a test's status, and then each GPU's.
    by_device = {(each.test, each.status) for each in outcomes if each.device}
    return [
        _Outcome(each.test, each.status, each.device, warnings.get(each.test, "").strip())
        for each in outcomes
        if each.device or (each.test, each.status) not in by_device
    ]


def _findings(outcomes: Sequence[_Outcome]) -> list[Finding]:
    ran = [each for each in outcomes if each.status.lower() not in _NOT_RUN]
    if not ran:
        raise InputError("dcgmi ran no test, so its report says nothing of the node")
    findings = []
    for each in ran:
        verdict = _GRADES.get(each.status.lower())
        if verdict is None:
            raise InputError(f"{each.test}: {shown(each.status)} is not a status of dcgmi's")
        if verdict is not Verdict.HEALTHY:
            if _SETTINGS.search(each.test) or _SETTINGS.match(each.detail):
                verdict = Verdict.SUSPECT
            message = quote(f"{each.status}. {each.detail}" if each.detail.strip() else each.status)
            findings.append(Finding("dcgm", each.test, each.device, verdict, message, 1))
    return findings
