"""Renders the result of `closeknit health scan`, as text or as JSON."""

import json

import msgspec

from closeknit.health.findings import Finding
from closeknit.health.nccl import Run
from closeknit.health.scan import Scan
from closeknit.model import Verdict
from closeknit.model.text import listing
from closeknit.views.text import plain, wrapped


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
    lines = [f"Verdict: {scan.verdict}"]
    for reading in scan.readings:
        lines += ["", plain(f"{reading.file} ({', '.join(reading.kinds)})")]
        lines += [wrapped(_run_text(run)) for run in reading.runs if run.bus is not None]
        lines += map(_finding_text, reading.findings)
        if not reading.findings and not reading.runs:
            lines.append("  Nothing found.")
    if compared := [each for each in scan.findings if each.file is None]:
        lines += ["", "Compared with like hardware", *map(_finding_text, compared)]
    if scan.next_tests:
        tests = "; ".join(" with ".join(group) for group in scan.next_tests)
        lines += ["", wrapped(f"To settle it, test {tests}, and scan all the logs again.", "")]
    return "\n".join(lines)


def _finding_text(finding: Finding) -> str:
    grade = "note" if finding.verdict is Verdict.HEALTHY else finding.verdict
    return wrapped(finding.describe(), " " * 11, f"  {grade:<9}")


def _run_text(run: Run) -> str:
    size, units = float(run.size), ["B", "KiB", "MiB", "GiB"]
    while size >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    hosts = f" on {listing(run.hosts)}" if run.hosts else ""
    average = f"; average {run.average:g}" if run.average is not None else ""
    return f"Bus bandwidth{hosts}: {run.bus:.2f} GB/s at {size:g} {units[0]}{average}"
