"""What every reader reports."""

import re
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct, structs

from closeknit.model.text import listing

_MAX_QUOTE = 200
_SUSPECT_FROM = {"sxid": 3, "infiniband": 2}
"""How often something that is harmless once must happen to be worth avoiding."""

PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}"


class Verdict(StrEnum):
    HEALTHY = "healthy"
    SUSPECT = "suspect"
    FAULTY = "faulty"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Finding(Struct, frozen=True, omit_defaults=True):
    source: str
    code: int | str | None
    device: str | None
    verdict: Verdict
    message: str
    count: int
    """Zero for a line that only continues another's report."""
    links: tuple[int, ...] = ()
    file: str | None = None

    @property
    def key(self) -> tuple[str, int | str | None, str | None]:
        return self.source, self.code, self.device

    @property
    def matters(self) -> bool:
        """Whether it counts against the node, now or if it happens again."""
        return self.verdict is not Verdict.HEALTHY or self.source in _SUSPECT_FROM

    def describe(self) -> str:
        """Never in the kernel's own form, so that a log which quotes it is not a new fault."""
        name = {"xid": "Xid", "sxid": "SXid"}.get(self.source, self.source)
        words = [name, str(self.code)] if self.code is not None else [name]
        if self.device:
            words.append(f"on {self.device}")
        if self.links:
            numbers = listing([str(link) for link in self.links])
            words.append(f"link{'s' * (len(self.links) > 1)} {numbers}")
        times = f" ({self.count} times)" if self.count > 1 else ""
        return f"{' '.join(words)}: {self.message}{times}"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.rank, default=Verdict.HEALTHY)


def merge(first: Finding, second: Finding) -> Finding:
    """Two reports of one thing, in the words of the graver."""
    lead = max(first, second, key=lambda each: (each.verdict.rank, each.count > 0))
    links = tuple(sorted({*first.links, *second.links}))
    return structs.replace(lead, count=first.count + second.count, links=links)


def tally(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each code and device, graded with its repeats, the gravest first."""
    merged: dict[object, Finding] = {}
    for each in findings:
        merged[each.key] = merge(merged[each.key], each) if each.key in merged else each
    return sorted(map(_graded, merged.values()), key=lambda each: -each.verdict.rank)


def _graded(finding: Finding) -> Finding:
    verdict = finding.verdict
    if finding.source in _SUSPECT_FROM and finding.count >= _SUSPECT_FROM[finding.source]:
        verdict = worst((verdict, Verdict.SUSPECT))
    return structs.replace(finding, verdict=verdict, count=max(finding.count, 1))


def pci_address(text: str) -> str:
    """With four digits of domain, as the kernel prints it. NVIDIA's tools print eight."""
    return re.sub(r"^0+(?=[0-9a-f]{4}:)", "", text.lower())


def quote(text: str) -> str:
    """A tool's own words, on one line of bounded length."""
    line = " ".join(text.split())
    return line if len(line) <= _MAX_QUOTE else line[: _MAX_QUOTE - 3] + "..."
