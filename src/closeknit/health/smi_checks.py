"""Grades the fields of nvidia-smi's report, and the errors that it prints in place of one."""

import re
from collections.abc import Iterable, Iterator, Sequence

from closeknit.health.findings import PCI, Finding, pci_address
from closeknit.health.smi import Gpu
from closeknit.model import Verdict
from closeknit.model.text import quote

_SUSPECT, _FAULTY = Verdict.SUSPECT, Verdict.FAULTY
_SOME = r"[1-9]\d*"
_RULES = tuple(
    (re.compile(path), re.compile(value, re.IGNORECASE), code, verdict)
    for path, value, code, verdict in (
        (r"ecc_errors/volatile/(.*uncorrectable.*|double_bit/total)", _SOME, "ecc", _FAULTY),
        (r"ecc_errors/.*(threshold_exceeded|unrepairable_memory)", "Yes", "ecc", _FAULTY),
        (r"ecc_errors/.*repair_pending", "Yes", "repair-pending", _SUSPECT),
        (r"remapped_rows/.*failure.*", f"Yes|{_SOME}", "remap-failure", _FAULTY),
        (r"(remapped_rows|retired_pages)/.*pending.*", "Yes", "repair-pending", _SUSPECT),
        (r"gpu_recovery_action", r".*(Reset|Reboot|Drain).*", "recovery", _FAULTY),
        (r"gpu_reset_status/reset_required", "Yes", "recovery", _FAULTY),
        (r"gpu_reset_status/drain_and_reset.*", "Yes", "recovery", _SUSPECT),
        (r"clocks_\w+_reasons/.*(hw_.*|thermal_)slowdown", "Active", "slowdown", _SUSPECT),
        (r"fabric/state", "In Progress|Not Started", "fabric", _SUSPECT),
        (r"fabric/status", r"(?!.*(Success|N/A|Not Supported|Permission)).+", "fabric", _FAULTY),
        (r"fabric/health/summary", "Unhealthy", "fabric", _FAULTY),
        (r"fabric/health/(summary|bandwidth)", "Limited.*|Degraded", "fabric", _SUSPECT),
        (r"fabric/health/(route_|access_).*", "True", "fabric", _SUSPECT),
        (r".*", r"\[?GPU (is lost|requires reset)\]?", "lost", _FAULTY),
        (r".*", r"\[?(Unknown Error|ERR!)\]?", "unreadable", _SUSPECT),
    )
)
_WIDTH = re.compile(r"link_widths?/(max|current)")
_HALF_WIDTH_CARDS = re.compile(r"\b(T4|L4|A2|A10G)\b")
"""Cards that are commonly fitted in slots of eight lanes."""
_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for (?:GPU|gpu) ?(?:\d+: )?({PCI})?"
)
_NO_DRIVER = ("NVIDIA-SMI has failed because", "Failed to initialize NVML", "No devices were found")


def finding(code: str, device: str | None, verdict: Verdict, message: str) -> Finding:
    """A finding about the present state, which is not counted again each time it is read."""
    return Finding("nvidia-smi", code, device, verdict, quote(message), 0)


def gpu_findings(gpus: Sequence[Gpu]) -> Iterator[Finding]:
    for gpu in gpus:
        seen = set()
        for path, value in gpu.fields.items():
            for paths, values, code, verdict in _RULES:
                if (
                    values.fullmatch(value)
                    and paths.fullmatch(path)
                    and (code, verdict) not in seen
                ):
                    seen.add((code, verdict))
                    yield finding(code, gpu.address, verdict, f"{path} is {value}")
        yield from _narrow_bus(gpu, gpus)


def _narrow_bus(gpu: Gpu, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Report missing PCIe lanes. The generation is ignored, since an idle GPU lowers it."""
    lanes = _lanes(gpu)
    if len(lanes) < 2 or lanes["current"] >= lanes["max"]:
        return
    like = {each.address: _lanes(each) for each in gpus if each.model == gpu.model}
    shared = len(like) > 1 and all(each == lanes for each in like.values())
    message = f"PCIe runs on {lanes['current']} of {lanes['max']} lanes"
    if shared or (lanes["current"] == 8 and _HALF_WIDTH_CARDS.search(gpu.model)):
        message += ", which is how the machine was built"
        yield finding("pcie-width", gpu.address, Verdict.HEALTHY, message)
    else:
        yield finding("pcie-width", gpu.address, _SUSPECT, message)


def _lanes(gpu: Gpu) -> dict[str, int]:
    return {
        match[1]: int(value[:-1])
        for path, value in gpu.fields.items()
        if (match := _WIDTH.search(path)) and re.fullmatch(r"\d{1,2}x", value)
    }


def failure_findings(lines: Iterable[str]) -> Iterator[Finding]:
    """Grade nvidia-smi's errors. A missing driver is only suspect, as an upgrade looks the same."""
    for line in map(str.strip, lines):
        if match := _NO_HANDLE.match(line):
            yield finding("lost", match[1] and pci_address(match[1]), _FAULTY, line)
        elif line.startswith(_NO_DRIVER):
            yield finding("driver", None, _SUSPECT, line)


def uses_mig(gpu: Gpu) -> bool:
    return gpu.fields.get("mig_mode/current_mig") == "Enabled"
