"""Verdicts on the errors that DCGM and NVSentinel report, by their codes and the node's hardware.

Those tools also report failures that are no fault of the hardware, such as a missing library or
an NVLink that the card was never fitted with. Each `grade` function returns None where it has no
reason to differ from the tool.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from closeknit.model.health import Verdict, worst
from closeknit.model.xids import known_sxid, known_xid

_OPTIONAL_LINKS = re.compile(r"PCIe|\b(NVL|MIG|A[34]0)\b|RTX|GeForce|Quadro|TITAN|GH200", re.I)
_EVERY_LINK_WIRED = re.compile(r"\b(A100|H[12]00|H20|G?B[123]00)\b", re.I)
_FEWEST_LINKS = 4

_NOT_RUN = {
    47: "ABORTED", 48: "TEST_DISABLED", 60: "ECC_UNSUPPORTED", 68: "CONCURRENT_GPUS",
    78: "L1TAG_UNSUPPORTED", 117: "TEST_SKIPPED",
}  # fmt: skip
_SOFTWARE = {
    18: "NO_ACCESS_TO_FILE", 19: "NVML_API", 20: "DEVICE_COUNT_MISMATCH", 21: "BAD_PARAMETER",
    22: "CANNOT_OPEN_LIB", 23: "DENYLISTED_DRIVER", 24: "NVML_LIB_BAD", 25: "GRAPHICS_PROCESSES",
    26: "HOSTENGINE_CONN", 27: "FIELD_QUERY", 28: "BAD_CUDA_ENV", 29: "PERSISTENCE_MODE",
    32: "CANNOT_GET_FIELD_TAG", 37: "UNSUPPORTED_FIELD_TYPE", 44: "INTERNAL", 49: "CANNOT_GET_STAT",
    51: "CUDA_API", 53: "CANNOT_SET_WATCHES", 55: "ECC_DISABLED", 56: "MEMORY_ALLOC",
    61: "ECC_PENDING", 67: "DCGM_API", 72: "ENFORCED_POWER_LIMIT", 73: "MEMORY_ALLOC_HOST",
    74: "GPU_OP_MODE", 75: "NO_MEMORY_CLOCKS", 76: "NO_GRAPHICS_CLOCKS", 77: "HAD_TO_RESTORE_STATE",
    82: "EMPTY_GPU_LIST", 89: "EUD_BINARY_PERMISSIONS", 90: "EUD_NON_ROOT_USER",
    91: "EUD_SPAWN_FAILURE", 96: "FILE_CREATE_PERMISSIONS", 97: "PAUSE_RESUME_FAILED",
    108: "CUDA_FM_NOT_INITIALIZED", 122: "IMEX_UNHEALTHY", 124: "BINARY_PERMISSIONS",
    130: "RETEST_REQUESTED",
}  # fmt: skip
_WARNING_SIGNS = {
    5: "VOLATILE_SBE_DETECTED", 6: "PENDING_PAGE_RETIREMENTS", 9: "CORRUPT_INFOROM",
    10: "CLOCKS_EVENT_THERMAL", 11: "POWER_UNREADABLE", 12: "CLOCKS_EVENT_POWER",
    13: "NVLINK_ERROR_THRESHOLD", 16: "NVSWITCH_NON_FATAL_ERROR", 40: "THERMAL_VIOLATIONS",
    41: "THERMAL_VIOLATIONS_TS", 42: "TEMP_VIOLATION", 43: "CLOCKS_EVENT_VIOLATION",
    45: "PCIE_GENERATION", 46: "PCIE_WIDTH", 63: "TARGET_POWER", 84: "UNCORRECTABLE_ROW_REMAP",
    85: "PENDING_ROW_REMAP", 102: "SBE_VIOLATION", 105: "SBE_THRESHOLD_VIOLATION",
    123: "FABRIC_PROBE_STATE", 131: "CONTAINED_ERROR",
}  # fmt: skip
"""DCGM or NVSentinel would only watch these, or they are suspect when another tool reports them."""
_DCGM_CODES = {
    code: verdict
    for codes, verdict in (
        (_NOT_RUN, Verdict.HEALTHY),
        (_SOFTWARE | _WARNING_SIGNS, Verdict.SUSPECT),
    )
    for number, name in codes.items()
    for code in (str(number), f"DCGM_FR_{name}")
}
_DCGM_CODES |= dict.fromkeys(
    ("DCGM_FR_CLOCK_THROTTLE_THERMAL", "DCGM_FR_CLOCK_THROTTLE_POWER"), Verdict.SUSPECT
)
_DEPEND_ON_TEXT = {
    *("14", "DCGM_FR_NVLINK_DOWN", "101", "DCGM_FR_XID_ERROR"),
    *("109", "DCGM_FR_SXID_ERROR", "122", "DCGM_FR_IMEX_UNHEALTHY"),
}


def _phrases(text: str) -> re.Pattern[str]:
    """A pattern for text without its spaces, because dcgmi's tables wrap in the middle of words."""
    return re.compile(text.replace(" ", ""), re.IGNORECASE)


# Tables and older versions of DCGM give an error's message, and no code.
_HARDWARE = _phrases(
    "double-bit|(?-i:DBE|BER)|faulty memory|memory mismatch|miscompare|unsuccessfully|fallen off"
    "|uncontained|remapping failed|Detected fatal errors|should be 0|NaN-value|SRAM Threshold"
    "|Recovery action|PCIe replay|retired pages|exceeding the limit|minimum required bandwidth"
    "|failing to meet|Latency type|desired stress level|NvLinks are up|Cluster UUID"
    "|Detected [0-9.]+ [a-z_]+ for GPU"
)
_NO_FAULT = _phrases("IMEX daemon status|aborted early|Skipping test\\.|test is skipped")
_SUSPECT = _phrases(
    "IMEX domain status|persistence mode|environment variable|graphics (processes|contexts)"
    "|Cannot open library|driver on the (deny|black)list|not be accessed|permissions to create"
    "|Could not (connect to the host|query field)|Error (using|calling) (CUDA|NVML|DCGM) API"
    "|n't allocate at least|Cannot allocate|Enforced power limit|desired power minimum"
    "|internal error during|single-bit ECC|pending retired page|rows were remapped"
    "|remappings are pending|corrupt InfoROM|(thermal|power) violation|a contained error"
    "|allowed temperature|Clocks (event for|are being throttled)|running at PCI link"
    "|NVLink which exceeds|nonfatal errors on NvSwitch|Fabric State is|ECC is not enabled"
)
_XID = _phrases(r"(?:Detected|by|NVRM:|NvSwitch) (S?)XID (?:\(.{0,40}?\):)? (\d{1,6})")
_LINK_DOWN = _phrases(r"GPU (\d{1,4})'s NvLink link (\d{1,4}) is currently down")

_ENTRY_END = re.compile(r"Recommended Action=\w+;?|;\s*(?=ErrorCode:)")
_ERROR_CODE = re.compile(r"ErrorCode: ?(\w+)\S*(?:\s|$)")


class Machine(NamedTuple):
    """How a node was built, as far as that is known."""

    model: str = ""
    gpus: int = 0


def has_optional_links(model: str) -> bool:
    """Whether a card has NVLinks only where a bridge or a second chip is fitted, or MIG is off."""
    return bool(_OPTIONAL_LINKS.search(model))


def is_built_without(links: Sequence[set[int]], model: str) -> bool:
    """Whether the inactive links of each of a node's cards are ones that were never wired.

    That is so where all the cards lack the same ones, as an H800 does. On a model that always has
    every link wired, it is the mark of a failed NVSwitch.
    """
    alike = len(links) > 1 and all(each == links[0] for each in links)
    return alike and not _EVERY_LINK_WIRED.search(model)


def grade_down_links(text: str, machine: Machine) -> Verdict | None:
    """The verdict on all the NVLinks that DCGM's messages call down."""
    if has_optional_links(machine.model):
        return Verdict.HEALTHY
    down: dict[int, set[int]] = defaultdict(set)
    for gpu, link in _LINK_DOWN.findall("".join(text.split())):
        down[int(gpu)].add(int(link))
    cards = [down[gpu] for gpu in range(max(machine.gpus, max(down, default=0) + 1))]
    every_link = set(range(max(_FEWEST_LINKS, len(cards[0]))))
    if all(each == every_link for each in cards):
        return Verdict.SUSPECT  # No card has a link: no bridge, MIG, a one-GPU VM, or a fault.
    if cards[0] and is_built_without(cards, machine.model):
        return Verdict.HEALTHY if machine.model else Verdict.SUSPECT
    return None


def grade_dcgm(code: str, text: str, down_links: Verdict | None) -> Verdict | None:
    """The verdict on a DCGM error, by its number or name if it has one, and its message."""
    if code and code not in _DEPEND_ON_TEXT:
        return _DCGM_CODES.get(code)
    text = "".join(text.split())
    grades = [_grade_code(int(n), bool(switch), "") for switch, n in _XID.findall(text)]
    grades += [None] if not code and _HARDWARE.search(text) else []
    if _LINK_DOWN.search(text) or code in ("14", "DCGM_FR_NVLINK_DOWN"):
        grades.append(down_links)
    grades += [Verdict.SUSPECT] if _SUSPECT.search(text) else []
    grades += [Verdict.HEALTHY] if _NO_FAULT.search(text) else []
    return _combined(grades) if grades else _DCGM_CODES.get(code)


def grade_condition(type_: str, message: str, machine: Machine) -> Verdict | None:
    """The verdict on a node condition in NVSentinel's form, which lists errors with their codes."""
    whole = message.rstrip("; ")
    cut_short = whole.endswith("...")
    entries = [each for each in _ENTRY_END.split(whole) if each.strip("; ")]
    # What was cut off may be worse than what is shown.
    grades: list[Verdict | None] = [Verdict.SUSPECT] if cut_short and len(entries) > 1 else []
    if grades and not re.search(r"ErrorCode:\S+ ", entries[-1]):
        entries.pop()
    down_links = grade_down_links(message, machine)
    for entry in entries:
        for code in _ERROR_CODE.findall(entry) or [""]:
            if code.isdecimal() and len(code) < 7:
                grades.append(_grade_code(int(code), "SXID" in type_, entry))
            else:
                grades.append(grade_dcgm(code, entry, down_links))
    return _combined(grades) if grades else None


def _grade_code(code: int, of_switch: bool, detail: str) -> Verdict | None:
    grade = (known_sxid if of_switch else known_xid)(code, detail)
    return grade[0] if grade else None


def _combined(grades: Iterable[Verdict | None]) -> Verdict | None:
    distinct = set(grades)
    known = worst(filter(None, distinct))
    return None if None in distinct and known is not Verdict.FAULTY else known
