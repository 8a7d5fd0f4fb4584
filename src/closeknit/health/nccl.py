"""Reads the output of nccl-tests, with or without its `root` column and a launcher's prefixes."""

import re
from dataclasses import dataclass, field

from closeknit.health.findings import Finding
from closeknit.model import Verdict
from closeknit.model.text import quote

_NUMBER = r"\d{1,12}(?:\.\d{1,9})?(?:e[+-]\d{1,3})?"
_RATE = r"\d{1,9}\.\d{1,9}"
_ROW = re.compile(
    r"(?<![\w.])(?P<size>\d{1,20})\s+\d{1,20}\s+(?:u?int\d*|char|half|b?float\d*|double|f8e\dm\d)\s+"
    rf"(?:[a-z]+\s+)?(?:-?\d{{1,6}}\s+)?{_NUMBER}\s+{_RATE}\s+(?P<bus>{_RATE})(?P<rest>\s.*)"
)
_WRONG = re.compile(rf"(?:^|{_RATE}\s+{_RATE})\s+([1-9]\d*|\d(?:\.\d+)?e\+0*[1-9]\d*)(?!\S)")
"""A count of wrong values. The older layout's rounding error, such as 5e-07, is not one."""
_RANK = re.compile(r"#\s+Rank\s+(\d{1,9}) .{0,40}? on\s+(\S+) device\s+\d+ \[[^]]*\] (.*)")
_START = re.compile(r"# nThread \d+ nGpus \d+")
_PROGRAM = re.compile(r"# Collective test starting: (\S+)")
_BOUNDS = re.compile(r"# Out of bounds values\s*: (\d{1,20})")
_AVERAGE = re.compile(rf"# Avg bus bandwidth\s*: ({_NUMBER})(\s+FAILED)?")
_FAILURE = re.compile(r"Test (?:NCCL|CUDA) failure.*|Test failure \S+:\d+|Test timeout.*")
_LAUNCHER = re.compile(r"\[\d+,\d+\]<std(?:out|err)>:")
_DEBUG = re.compile(r"[A-Za-z][\w.-]{0,63}:\d+:\d+ \[\d+\] NCCL INFO .*\n")
_CLUES = ("# nThread", "busbw", "bus bandwidth", "Test NCCL failure", "Test CUDA failure")


@dataclass
class Run:
    """One run of an nccl-tests program: its ranks, its bandwidth and what went wrong."""

    program: str = ""
    ranks: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Each rank's host and GPU model."""
    size: int = -1
    """The largest message, in bytes."""
    bus: float | None = None
    """The out-of-place bus bandwidth for the largest message, in GB/s."""
    average: float | None = None
    started: bool = False
    problems: dict[str, tuple[Verdict, str]] = field(default_factory=dict)

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(sorted({host for host, _ in self.ranks.values()}))

    def findings(self) -> list[Finding]:
        device = ", ".join(self.hosts) or None
        return [Finding("nccl", code, device, *grade, 1) for code, grade in self.problems.items()]


def read_runs(text: str) -> list[Run]:
    """Every run in the text: none, if it is not nccl-tests' output."""
    if not any(clue in text for clue in _CLUES):
        return []
    # A debug line can land in the middle of a row. Without it, the row is whole again.
    text = _LAUNCHER.sub("", text)
    text = _DEBUG.sub("", text) if "NCCL INFO" in text else text
    runs, program = [Run()], ""
    for line in text.splitlines():
        if match := _PROGRAM.search(line):
            program = match[1]
        elif _START.search(line):
            runs.append(Run(program, started=True))
        elif runs[-1].average is not None and _ROW.search(line[:400]):
            runs.append(Run(program))
        _note(runs[-1], line[:400])
    for run in runs:
        if run.started and run.average is None and not run.problems:
            run.problems["unfinished"] = Verdict.SUSPECT, "the test hung, or its log is cut short"
    return [run for run in runs if run.bus is not None or run.problems]


def _note(run: Run, line: str) -> None:
    wrong = Verdict.FAULTY, "the collective gave wrong values"
    if match := _ROW.search(line):
        if int(match["size"]) > run.size:
            run.size, run.bus = int(match["size"]), float(match["bus"])
        if _WRONG.search(match["rest"]):
            run.problems["wrong"] = wrong
    elif match := _RANK.search(line):
        run.ranks[int(match[1])] = match[2], match[3].strip()
    elif (match := _BOUNDS.search(line)) and int(match[1]):
        run.problems["wrong"] = wrong
    elif match := _AVERAGE.search(line):
        run.average = float(match[1])
        if match[2]:
            run.problems["slow"] = Verdict.SUSPECT, "the average is below the test's own minimum"
    elif match := _FAILURE.search(line):
        run.problems.setdefault("failed", (Verdict.SUSPECT, quote(match[0])))
