"""The findings that every health reader reports, and how repeated ones are merged."""

import re
from collections.abc import Iterable

from msgspec import Struct, structs

from closeknit.model.health import Verdict, severity, worst
from closeknit.model.text import listing

_SUSPECT_FROM = {"sxid": 3, "infiniband": 2}
"""By source, the count at which errors that are harmless alone make a node suspect."""

PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}"


class Finding(Struct, frozen=True, omit_defaults=True):
    """One piece of evidence about a device, such as an Xid on a GPU, with its verdict."""

    source: str
    code: int | str | None
    device: str | None
    verdict: Verdict
    message: str
    count: int
    """How often it happened. Zero for a state, or a line that continues an earlier report."""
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
        """The finding as a line of text.

        It avoids the kernel's own wording, so that a log which quotes it is not read as a new
        fault.
        """
        name = {"xid": "Xid", "sxid": "SXid"}.get(self.source, self.source)
        words = [name, str(self.code)] if self.code is not None else [name]
        if self.device:
            words.append(f"on {self.device}")
        if self.links:
            numbers = listing([str(link) for link in self.links])
            words.append(f"link{'s' * (len(self.links) > 1)} {numbers}")
        times = f" ({self.count} times)" if self.count > 1 else ""
        return f"{' '.join(words)}: {self.message}{times}"


def merge(first: Finding, second: Finding) -> Finding:
    """Merge two reports of the same thing, keeping the message of the more severe."""
    lead = max(first, second, key=lambda each: (severity(each.verdict), each.count > 0))
    links = tuple(sorted({*first.links, *second.links}))
    return structs.replace(lead, count=first.count + second.count, links=links)


def tally(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each code and device, regraded by its count, the most severe first."""
    merged: dict[object, Finding] = {}
    for each in findings:
        merged[each.key] = merge(merged[each.key], each) if each.key in merged else each
    return sorted(map(_graded, merged.values()), key=lambda each: -severity(each.verdict))


def _graded(finding: Finding) -> Finding:
    verdict = finding.verdict
    if finding.source in _SUSPECT_FROM and finding.count >= _SUSPECT_FROM[finding.source]:
        verdict = worst((verdict, Verdict.SUSPECT))
    return structs.replace(finding, verdict=verdict, count=max(finding.count, 1))


def pci_address(text: str) -> str:
    """A PCI address with the kernel's four digits of domain. NVIDIA's tools print eight."""
    return re.sub(r"^0+(?=[0-9a-f]{4}:)", "", text.lower())
