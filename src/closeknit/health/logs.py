"""Reads kernel, system and Fabric Manager logs line by line, in any timestamp format."""

import re
from collections.abc import Sequence

from msgspec import structs

from closeknit.health.findings import PCI, Finding, pci_address
from closeknit.model import Verdict
from closeknit.model.text import quote
from closeknit.model.xids import OFF_THE_BUS, grade_sxid, grade_xid

_MAX_LINE = 4096
_CLUES = ("Xid", "NVRM", "NVSwitch", "peermem", "carrier", "Link ", "fabric manager")
"""Most lines hold none of these, and looking for them is far quicker than any pattern."""

_MIG = r"(?: GPU-C?I:\d+){0,2}"
_XID = re.compile(rf"(?<!\w)(S?)Xid \((?:PCI:)?({PCI}(?:\.\d)?){_MIG}\): *(\d{{1,6}})\b,? *(.*)")
_PROCESS = re.compile(r"^pid=[^,]*, (?:name=[^,]*, )?")
_LINK = re.compile(r"\b(?:[Ll]ink|port) (\d{1,4})\b")
_SWITCH = re.compile(
    rf"detected NVSwitch ((?:non-)?fatal) error (\d{{1,6}})\b(?:.*?pci bus id ({PCI}\.\d))?"
)
_GPU = re.compile(rf"GPU (?:at )?(?:PCI:)?({PCI})")
_FLAP = re.compile(
    r"(?<![\w.-])(ib(?:\d|[ops]\d|P\d)[\w.]{0,15}): (?:[Ll]ost carrier|Link (?:down|DOWN))"
    rf"|mlx5_core {PCI}\.\d:? ([\w.]{{1,15}}): (?:Link down|Port: \d+ Link DOWN)"
)
_REPEATED = re.compile(r"message repeated (\d{1,9}) times: \[")
_BOOT = re.compile(r"(?:\] |kernel: |;|:\d\d |^)Linux version \d+\.\d+")
_PHRASES = (
    ("RmInitAdapter failed", "driver", Verdict.SUSPECT, "the driver could not start the GPU"),
    ("aborting fabric manager", "fabricmanager", Verdict.FAULTY, "Fabric Manager gave up"),
    (
        "ERROR detected invalid context",
        "peermem",
        Verdict.HEALTHY,
        "nvidia-peermem met an invalid context, which is not a hardware fault",
    ),
)

_TIME = r"\d\d:\d\d:\d\d"
_DATE = rf"\d{{4}}-\d\d-\d\dT{_TIME}"
_NO_LEVEL = r"(?!\[?(?i:trace|debug|info|notice|warn|warning|error|fatal|critical)\b)"
_NOT_A_PODS = r"(?![\d.]*Z (?!\S+ kernel: ))"
"""`kubectl logs --timestamps` ends its stamps with Z. Syslog gives an offset."""
_FABRIC_MANAGER = re.compile(rf"\[\w{{3}} +\d+ \d{{4}} {_TIME}\] \[([A-Z]+)\] \[tid \d+\]")
_STAMP = re.compile(
    r"[>\s]*(?:<\d+>)?(?:\w+ *:\w+ *: )?(?:"
    r"\[ *\+?\d+\.\d{6}\]"  # dmesg
    rf"|\[[\w.]{{1,5}} +[\w.]{{2,6}} +\d+ {_TIME} \d{{4}}\] {_NO_LEVEL}"  # dmesg -T, any locale
    r"|\[\w{3} ?\d+ \d\d:\d\d\]"  # dmesg -H
    rf"|{_DATE},\d{{6}}[+-]\d\d:?\d\d "  # dmesg --time-format iso
    r"|\d+,\d+,\d+,[-c+][^;]*;"  # /dev/kmsg
    rf"|(?:\w{{3}} +\d+ {_TIME}|{_DATE}){_NOT_A_PODS}\S* {_NO_LEVEL}"  # syslog
    r"[\w.-]+ [\w./()@-]+(?:\[\d+\])?: "
    r"|NVRM: |nvidia-nvswitch\d*: |Linux version \d"
    r")"
)


def finding_in(line: str) -> Finding | None:
    for clue in _CLUES:
        if clue in line:
            break
    else:
        return None
    line = line[:_MAX_LINE]
    found = _coded(line) or _uncoded(line)
    if found and (repeated := _REPEATED.search(line)):
        return structs.replace(found, count=found.count * int(repeated[1]))
    return found


def is_boot(line: str) -> bool:
    """Whether it is the first line that a kernel prints."""
    return "Linux version" in line and bool(_BOOT.search(line[:_MAX_LINE]))


def read_log(lines: Sequence[str]) -> tuple[str, list[Finding]] | None:
    """The kind of log and what it reports. None for any other text."""
    findings = list(filter(None, map(finding_in, lines)))
    # A record of /dev/kmsg goes on in indented lines.
    sample = [line[:300] for line in lines[:1000] if line.strip("> \t") and line[0] != " "]
    sample = sample or [line[:300] for line in lines[:1000] if line.strip()]
    if any(map(_FABRIC_MANAGER.search, sample)):
        return "Fabric Manager log", findings + _fabric_manager_errors(lines)
    stamped = sum(bool(_STAMP.match(line)) for line in sample)
    if findings or (stamped and (2 * stamped >= len(sample) or is_boot(sample[0]))):
        return "kernel or system log", findings
    return None


def _coded(line: str) -> Finding | None:
    if match := _XID.search(line):
        # Any user can choose a process's name, so it has no say in the grade.
        code, detail = int(match[3]), _PROCESS.sub("", match[4])
        device = pci_address(match[2])
        if match[1]:
            count = 0 if detail.startswith(("Severity", "Data")) else 1
            return Finding("sxid", code, device, *grade_sxid(code, detail), count, _links(detail))
        gpu = device.partition(".")[0]
        return Finding("xid", code, gpu, *grade_xid(code, detail), 1, _links(detail))
    if match := _SWITCH.search(line):
        code, switch = int(match[2]), match[3] and pci_address(match[3])
        return Finding("sxid", code, switch, *grade_sxid(code, match[1]), 1, _links(line))
    return None


def _uncoded(line: str) -> Finding | None:
    if match := _FLAP.search(line):
        port = match[1] or match[2]
        return Finding("infiniband", None, port, Verdict.HEALTHY, "the link went down", 1)
    gpu = pci_address(match[1]) if (match := _GPU.search(line)) else None
    if "NVRM" in line and "fallen off the bus" in line:
        return Finding("xid", OFF_THE_BUS, gpu, *grade_xid(OFF_THE_BUS, ""), 0)
    for phrase, source, verdict, message in _PHRASES:
        if phrase in line:
            return Finding(source, None, gpu, verdict, message, 1)
    return None


def _links(text: str) -> tuple[int, ...]:
    return (int(match[1]),) if (match := _LINK.search(text)) else ()


def _fabric_manager_errors(lines: Sequence[str]) -> list[Finding]:
    """Errors that name no SXid, such as a link that failed to train."""
    return [
        Finding("fabricmanager", None, None, Verdict.SUSPECT, quote(line[match.end() :]), 1)
        for line in lines
        if (match := _FABRIC_MANAGER.search(line))
        and match[1] in ("ERROR", "FATAL", "CRITICAL")
        and not finding_in(line)
    ]
