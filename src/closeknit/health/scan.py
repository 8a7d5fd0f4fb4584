"""`health scan`: reads logs and tool output, and gives one verdict on them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from closeknit.errors import InputError
from closeknit.files.text import STANDARD_INPUT, decode_text, files_under, read_bytes
from closeknit.health import nvlink, smi, smi_checks
from closeknit.health.comparison import Assessment, Group, History, Result, assess
from closeknit.health.dcgm import read_dcgm
from closeknit.health.findings import Finding, tally
from closeknit.health.logs import read_log
from closeknit.health.nccl import Run, read_runs
from closeknit.health.rounds import next_pairs, next_singles
from closeknit.model import Verdict
from closeknit.model.gpu_errors import Machine
from closeknit.model.health import severity, worst

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_KINDS = "a kernel, system or Fabric Manager log, or the output of " + (
    "nvidia-smi -q, nvidia-smi nvlink, dcgmi diag, dcgmi health or nccl-tests"
)
_BEYOND_NOISE = 0.87
"""One result under this share of the usual is suspect even before it has been repeated."""

_HOLE = re.compile(rb"\A\0{4,}")
"""The zeros that open a log which was truncated while it was being written, as by logrotate."""


@dataclass
class Reading:
    """What was found in one file, which may hold the output of several tools."""

    file: str
    kinds: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)


@dataclass(frozen=True)
class Scan:
    """The result of a scan: the findings of all files, and the comparison of their bandwidths."""

    readings: list[Reading]
    findings: list[Finding]
    comparison: Assessment
    next_tests: list[Group]

    @property
    def verdict(self) -> Verdict:
        return worst(finding.verdict for finding in self.findings)

    @property
    def bus_bandwidth(self) -> float | None:
        """The lowest bus bandwidth of any nccl-tests run, in GB/s."""
        runs = (run for reading in self.readings for run in reading.runs)
        return min((run.bus for run in runs if run.bus is not None), default=None)

    def slow_nodes(self) -> dict[str, str]:
        """The evidence against each node that the comparison makes suspect."""
        once = {
            group[0]: doubt.describe(group)
            for group, doubt in self.comparison.doubts.items()
            if len(group) == 1 and doubt.share < _BEYOND_NOISE
        }
        return once | self.comparison.evidence()


def scan(paths: Iterable[str]) -> Scan:
    """Read files and folders, and compare their all-reduce results. Raises InputError."""
    readings = [_read_file(file) for path in dict.fromkeys(paths) for file in _files(path)]
    results = list(_results(readings))
    found = assess(results)
    findings = [each for reading in readings for each in reading.findings]
    findings += _bandwidth_findings(found)
    findings.sort(key=lambda finding: -severity(finding.verdict))
    return Scan(readings, findings, found, _next_tests(found, results))


def read(text: str, file: str) -> Reading:
    """Read one file's text with every reader. Raises InputError, without the file's name."""
    text = _COLOURS.sub("", text).replace("\xa0", " ").replace("\0", "")
    if not text.strip():
        raise InputError("it is empty, which says nothing of the node")
    lines = text.splitlines()
    reading = Reading(file, runs=read_runs("\n".join(lines) + "\n"))
    reports = list(_reports(text, lines))
    if reading.runs:
        reports.append(("nccl-tests", [each for run in reading.runs for each in run.findings()]))
    if not reports:
        raise InputError(f"not a kind that closeknit reads: expected {_KINDS}")
    reading.kinds = list(dict.fromkeys(kind for kind, _ in reports))
    merged = tally(each for _, findings in reports for each in findings)
    reading.findings = [structs.replace(each, file=file) for each in merged]
    return reading


def _reports(text: str, lines: Sequence[str]) -> Iterator[tuple[str, list[Finding]]]:
    if log := read_log(lines):
        yield log
    if gpus := smi.read_xml(text) if smi.XML_ROOT in text else smi.read_indented(lines):
        yield "nvidia-smi -q", list(smi_checks.gpu_findings(gpus))
    if failures := list(smi_checks.failure_findings(lines)):
        yield "nvidia-smi errors", failures
    links = nvlink.read_links(lines)
    if any(gpu.has_status for gpu in links):
        yield "NVLink status", list(nvlink.status_findings(links))
    if any(gpu.errors for gpu in links):
        yield "NVLink error counters", list(nvlink.counter_findings(links))
    yield from read_dcgm(text, lines, _machine(gpus, links))


def _machine(gpus: Sequence[smi.Gpu], links: Sequence[nvlink.GpuLinks]) -> Machine:
    """What nvidia-smi's output says of the node that DCGM's output in the same file is about."""
    models = {gpu.model for gpu in gpus} | {gpu.model for gpu in links}
    model = models.pop() if len(models) == 1 else ""
    return Machine(model, max(len({gpu.address for gpu in gpus}), len(links)))


def _files(path: str) -> list[str]:
    is_folder = path != STANDARD_INPUT and Path(path).is_dir()
    return files_under(Path(path), manifests_only=False) if is_folder else [path]


def _read_file(path: str) -> Reading:
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        if Path(path).is_char_device() and not path.startswith("/dev/std"):
            raise InputError("it is a device; save its contents, or pipe in dmesg and give -")
        # Kernel logs hold whatever bytes a device or a process name put there.
        return read(decode_text(_HOLE.sub(b"", read_bytes(path)), errors="replace"), name)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _results(readings: Iterable[Reading]) -> Iterator[Result]:
    for reading in readings:
        for run in reading.runs:
            if run.bus is not None and run.hosts and not run.problems:
                models = tuple(sorted(model for _, model in run.ranks.values()))
                yield Result(run.hosts, (run.program, len(run.hosts), models, run.size), run.bus)


def _bandwidth_findings(found: Assessment) -> Iterator[Finding]:
    for group, proof in found.slow.items():
        code = "slow-node" if len(group) == 1 else "slow-link"
        device = ", ".join(group)
        yield Finding("bandwidth", code, device, Verdict.SUSPECT, proof.describe(group), 1)
    for group, doubt in found.doubts.items():
        verdict = Verdict.SUSPECT if doubt.share < _BEYOND_NOISE else Verdict.HEALTHY
        yield Finding(
            "bandwidth", "unconfirmed", ", ".join(group), verdict, doubt.describe(group), 1
        )


def _next_tests(found: Assessment, results: Sequence[Result]) -> list[Group]:
    paired = {node: each.like for each in results if len(each.nodes) == 2 for node in each.nodes}
    nodes = sorted({node for each in results for node in each.nodes})
    return next_singles(found, nodes, ()) + next_pairs(found, History(results), paired, ())
