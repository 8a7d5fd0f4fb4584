"""Renders the result of `closeknit health scan`, as text or as JSON."""

import json

import msgspec

from closeknit.health.findings import Finding
from closeknit.health.nccl import Run
from closeknit.health.scan import Scan
from closeknit.model import Verdict
from closeknit.model.text import listing
from closeknit.views.text import plain, wrapped

_MEANINGS = {
    Verdict.HEALTHY: "Nothing in this input points to a hardware fault.",
    Verdict.SUSPECT: "The hardware works, but shows warning signs.",
    Verdict.FAULTY: "The hardware needs a reset, a reboot or a repair before it runs more jobs.",
}


def scan_json(scan: Scan) -> str:
    report: dict[str, object] = {"verdict": scan.verdict, "findings": scan.findings}
    if scan.bus_bandwidth is not None:
        report["busBandwidthGBps"] = scan.bus_bandwidth
    if scan.next_tests:
        report["nextTests"] = scan.next_tests
    files = [
        {"file": each.file, "kinds": each.kinds}
        | ({"runs": list(map(_run_json, each.runs))} if each.runs else {})
        for each in scan.readings
    ]
    return json.dumps(msgspec.to_builtins({**report, "files": files}), indent=2)


def _run_json(run: Run) -> dict[str, object]:
    return {
        "hosts": run.hosts,
        "messageBytes": run.size if run.bus is not None else None,
        "busBandwidthGBps": run.bus,
        "averageBusBandwidthGBps": run.average,
    }


def scan_text(scan: Scan) -> str:
    lines = [f"Verdict: {scan.verdict}", _MEANINGS[scan.verdict]]
    for reading in scan.readings:
        lines += ["", plain(f"{reading.file} (read as: {', '.join(reading.kinds)})")]
        lines += [wrapped(_run_text(run)) for run in reading.runs if run.bus is not None]
        lines += map(_finding_text, reading.findings)
        if not reading.findings and not reading.runs:
            lines.append("  It shows nothing wrong.")
    if compared := [each for each in scan.findings if each.file is None]:
        lines += ["", "Comparing the tests of similar nodes shows:", *map(_finding_text, compared)]
    if scan.next_tests:
        tests = "; ".join(" together with ".join(group) for group in scan.next_tests)
        advice = f"To be sure, run nccl-tests on {tests}. Then scan the old and new logs together."
        lines += ["", wrapped(advice, "")]
    return "\n".join(lines)


def _finding_text(finding: Finding) -> str:
    grade = "note" if finding.verdict is Verdict.HEALTHY else finding.verdict
    return wrapped(finding.describe(), " " * 11, f"  {grade:<9}")


def _run_text(run: Run) -> str:
    size, units = float(run.size), ["B", "KiB", "MiB", "GiB"]
    while size >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    hosts = f" on {listing(run.hosts)}" if run.hosts else ""
    average = "" if run.average is None else f", and averaged {run.average:.2f} GB/s over all sizes"
    return (
        f"The bus bandwidth{hosts} was {run.bus:.2f} GB/s with messages of "
        f"{size:g} {units[0]}{average}."
    )
