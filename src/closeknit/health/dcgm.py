"""Reads `dcgmi diag` and `dcgmi health --check` of DCGM 2 to 4, as JSON (`-j`) or as tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from closeknit.apis.scalars import shown
from closeknit.errors import InputError
from closeknit.files.json_text import json_documents
from closeknit.health.findings import Finding
from closeknit.model.gpu_errors import Machine, grade_dcgm, grade_down_links
from closeknit.model.health import Verdict, worst
from closeknit.model.text import quote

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
_NUMBER = re.compile(r"\d+")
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


class _Error(Struct):
    text: str
    code: str = ""
    status: str = ""
    """Its own, where that is not the status of the whole test."""


class _Outcome(Struct):
    test: str
    status: str
    device: str | None = None
    errors: list[_Error] = []


def read_dcgm(
    text: str, lines: Sequence[str], machine: Machine
) -> Iterator[tuple[str, list[Finding]]]:
    """The kind of each report in the text, and what it found. Raises InputError."""
    for kind, outcomes in _read_outcomes(text, lines):
        yield kind, _findings(outcomes, machine)


def _read_outcomes(text: str, lines: Sequence[str]) -> Iterator[tuple[str, list[_Outcome]]]:
    if any(f'"{key}"' in text for key in (*_DIAG_KEYS, _HEALTH_TITLE)):
        # Whatever was printed before the JSON is blanked, so that an error's line number holds.
        start, end = max(text.find("{"), 0), text.rfind("}") + 1
        for document in json_documents("\n" * text.count("\n", 0, start) + text[start:end] or text):
            yield from _reports(document)
        return
    if _TABLE_HEAD.search(text):
        yield DIAG, _table_outcomes(lines)
    if overall := _OVERALL_ROW.findall(text):
        yield HEALTH, [_Outcome(_OVERALL, each, None, _health_errors(lines)) for each in overall]


def _reports(document: Any) -> Iterator[tuple[str, list[_Outcome]]]:
    fields = document if isinstance(document, dict) else {}
    if "iterations" in fields:
        for each in _convert(fields["iterations"], list[Any], "iterations"):
            yield from _reports(each)
    elif key := next((key for key in _DIAG_KEYS if key in fields), None):
        yield DIAG, list(_diag_outcomes(key, fields[key]))
    elif "body" in fields:
        body = _convert(fields["body"], dict[str, _Entry], "body")
        yield HEALTH, _health_outcomes(body)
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
        yield _Outcome("runtime_error", "warn", None, [_Error(stopped)])
    if "test_categories" not in fields:
        raise InputError(f"{key}: not as dcgmi prints it: there is no test_categories")
    for category in _convert(report, _Diagnostic, key).test_categories:
        for test in category.tests:
            results, summary = test.results, test.test_summary
            if summary and all(each.status != summary.status for each in results):
                results = [*results, summary]
            for each in results:
                errors = _errors(each.warnings or (summary and summary.warnings))
                yield _Outcome(test.name, each.status, each.device(), errors)


def _errors(warnings: Any) -> list[_Error]:
    return [
        _Error(_words(each), str(each.get("error_id") or "") if isinstance(each, dict) else "")
        for each in (warnings if isinstance(warnings, list) else [warnings])
        if each
    ]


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
        _Outcome(system, entry.value, f"{group} {number}", [_Error(_words(entry.overflow))])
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


def _health_errors(lines: Sequence[str]) -> list[_Error]:
    """An error for each row of the table that has a status, with the text below it."""
    errors: list[_Error] = []
    for name, value in _cells(lines):
        if name and name != _OVERALL:
            errors.append(_Error(f"{name.replace('->', '')} {value}", status="healthy"))
            status = value if value.lower() in _GRADES else ""
        elif errors and value and not name:
            errors[-1].text += f" {value}"
            errors[-1].status = status
    # Rows without text only sum up those below them, unless there are none.
    explained = any(each.status != "healthy" for each in errors)
    return errors if explained else [_Error(each.text) for each in errors]


def _table_outcomes(lines: Sequence[str]) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    warnings: dict[tuple[str, str | None], list[_Error]] = defaultdict(list)
    test, current = "", None
    for name, value in _cells(lines):
        is_remark = name.startswith(("Warning", "Error", "Info"))
        if not is_remark and (match := _STATUS.match(value)):
            test, current = name or test, None
            gpus = re.sub(r"GPUs?:", "GPU", match[4]) if match[4] and match[4] != "All" else None
            device = f"{match[1]} {match[2]}" if match[1] else gpus
            outcomes.append(_Outcome(test, match[3], device))
        elif name.startswith(("Warning", "Error")):
            about = re.search(r": ([A-Za-z]+) ?(\d+)$", name)
            current = _Error(value)
            warnings[test, f"{about[1]} {about[2]}" if about else None].append(current)
        elif name:
            current = None
        elif current:
            current.text += f" {value}"
    for each in outcomes:
        of_test = [e for (test, _), errors in warnings.items() if test == each.test for e in errors]
        own = warnings.get((each.test, each.device)) if each.device else None
        each.errors = own or of_test
    # DCGM 4 gives a test's status, and then each GPU's.
    by_device = {(each.test, each.status) for each in outcomes if each.device}
    return [each for each in outcomes if each.device or (each.test, each.status) not in by_device]


def _findings(outcomes: Sequence[_Outcome], machine: Machine) -> list[Finding]:
    ran = [each for each in outcomes if each.status.lower() not in _NOT_RUN]
    if not ran:
        raise InputError("dcgmi ran no test, so its report says nothing of the node")
    devices = (each.device for each in outcomes if each.device and each.device.startswith("GPU"))
    named = set(_NUMBER.findall(" ".join(devices)))
    machine = machine._replace(gpus=max(machine.gpus, len(named)))
    down_links = grade_down_links(" ".join(e.text for each in ran for e in each.errors), machine)
    findings = []
    for each in ran:
        if each.status.lower() not in _GRADES:
            raise InputError(f"{each.test}: {shown(each.status)} is not a status of dcgmi's")
        if _GRADES[each.status.lower()] is not Verdict.HEALTHY:
            detail = " ".join(error.text for error in each.errors).strip()
            message = quote(f"{each.status}. {detail}" if detail else each.status)
            verdict = _verdict(each, down_links)
            findings.append(Finding("dcgm", each.test, each.device, verdict, message, 1))
    return findings


def _verdict(outcome: _Outcome, down_links: Verdict | None) -> Verdict:
    """The worst of the errors' verdicts. One whose code says nothing has dcgmi's own grade."""
    if _SETTINGS.search(outcome.test):
        return Verdict.SUSPECT
    return worst(
        grade_dcgm(error.code, error.text, down_links)
        or _GRADES[(error.status or outcome.status).lower()]
        for error in outcome.errors or [_Error("")]
    )
