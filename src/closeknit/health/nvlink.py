"""Reads and grades `nvidia-smi nvlink --status` and `--errorcounters`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from closeknit.health.findings import Finding
from closeknit.model import Verdict
from closeknit.model.gpu_errors import has_optional_links, is_built_without

_GPU = re.compile(r"\bGPU (\d{1,4}): (.{1,80}?) \(UUID: ")
_LINK = re.compile(r"\bLink (\d{1,4}): +(.{1,120})")
_SPEED = re.compile(r"(\d+(?:\.\d+)?) GB/s")
_COUNTER = re.compile(r"(.+?): *(\d{1,20})\s*$")
_ERRORS = re.compile(r"(?!Raw|FEC).*(?:errors?|discards|recovery failed events)$", re.IGNORECASE)
"""Raw and FEC counts are of errors that the link corrected, and rise on every healthy NVLink 5."""


@dataclass
class GpuLinks:
    """The state and error counters of one GPU's NVLinks."""

    index: int
    model: str
    speeds: dict[int, float] = field(default_factory=dict)
    inactive: set[int] = field(default_factory=set)
    none_active: bool = False
    errors: dict[tuple[int, str], int] = field(default_factory=dict)
    """By link and counter."""

    @property
    def has_status(self) -> bool:
        return bool(self.speeds or self.inactive or self.none_active)

    def finding(
        self, code: str, verdict: Verdict, message: str, links: Iterable[int] = (), count: int = 1
    ) -> Finding:
        device = f"GPU {self.index}"
        return Finding("nvlink", code, device, verdict, message, count, tuple(sorted(links)))


def read_links(lines: Iterable[str]) -> list[GpuLinks]:
    """The GPUs of which the text gives a status or a counter."""
    gpus: dict[int, GpuLinks] = {}
    gpu = None
    for line in lines:
        if "(UUID: " in line and (match := _GPU.search(line)):
            gpu = gpus.setdefault(int(match[1]), GpuLinks(int(match[1]), match[2]))
        elif gpu and "all links are inactive" in line.lower():
            gpu.none_active = True
        elif gpu and (match := _LINK.search(line)):
            _note(gpu, int(match[1]), match[2])
    return [gpu for gpu in gpus.values() if gpu.has_status or gpu.errors]


def _note(gpu: GpuLinks, link: int, text: str) -> None:
    if speed := _SPEED.match(text):
        gpu.speeds[link] = float(speed[1])
    elif "inactive" in text.lower():
        gpu.inactive.add(link)
    elif (counter := _COUNTER.match(text)) and _ERRORS.match(counter[1]):
        gpu.errors[link, counter[1]] = int(counter[2])


def status_findings(gpus: list[GpuLinks]) -> Iterator[Finding]:
    for gpu in gpus:
        if not gpu.has_status:
            continue
        like = [other for other in gpus if other.model == gpu.model]
        fastest = max((speed for other in like for speed in other.speeds.values()), default=0)
        if slow := [link for link, speed in gpu.speeds.items() if speed < 0.9 * fastest]:
            message = f"slower than the other links' {fastest:g} GB/s"
            yield gpu.finding("slow", Verdict.SUSPECT, message, slow)
        yield from _missing_links(gpu, most=max(len(other.speeds) for other in like), like=like)


def _missing_links(gpu: GpuLinks, most: int, like: list[GpuLinks]) -> Iterator[Finding]:
    active = len(gpu.speeds)
    if not gpu.inactive and 0 < active == most:
        return
    if has_optional_links(gpu.model):
        verdict, message = Verdict.HEALTHY, "normal for this card where no bridge is fitted"
    elif active == most > 0 and is_built_without([other.inactive for other in like], gpu.model):
        verdict, message = Verdict.HEALTHY, "normal for this machine, as every card lacks them"
    elif active:
        total = max(most, active + len(gpu.inactive))
        verdict, message = Verdict.SUSPECT, f"only {active} of {total} links are active"
    elif not most and any(other.index == 0 for other in like):
        verdict, message = Verdict.SUSPECT, "no GPU has a link: a fault, MIG mode or a one-GPU VM"
    else:
        verdict, message = Verdict.FAULTY, "all links are inactive"
    yield gpu.finding("inactive", verdict, message, gpu.inactive)


def counter_findings(gpus: list[GpuLinks], earlier: Iterable[GpuLinks] = ()) -> Iterator[Finding]:
    """Errors since the earlier reading, or else since the counters were reset."""
    before = {gpu.index: gpu.errors for gpu in earlier}
    for gpu in gpus:
        for (link, counter), value in gpu.errors.items():
            if (rise := value - before.get(gpu.index, {}).get((link, counter), 0)) > 0:
                yield gpu.finding(counter, Verdict.SUSPECT, "the link has errors", [link], rise)
