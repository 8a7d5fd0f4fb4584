"""The verdict for each Xid (GPU) and SXid (NVSwitch) error code.

The classes follow NVIDIA's Xid catalogue and Fabric Manager guide. A code whose remedy is a reset
or a reboot is faulty; one that an application can cause never counts against the node. Where
NVIDIA's sources disagree the code is suspect: the catalogue would reset the GPU for Xid 109, which
the device plugin and the DRA driver take for an application's error.
"""

import re

from closeknit.model.health import Verdict
from closeknit.model.text import quote

HEALTHY, SUSPECT, FAULTY = Verdict
RECOVERY_ACTION = 154
OFF_THE_BUS = 79

Grade = tuple[Verdict, str]


def _codes(text: str) -> list[int]:
    spans = [span.split("-") for span in text.split()]
    return [code for span in spans for code in range(int(span[0]), int(span[-1]) + 1)]


def _table(*rows: tuple[str, Verdict, str]) -> dict[int, Grade]:
    return {code: (verdict, meaning) for codes, verdict, meaning in rows for code in _codes(codes)}


_XIDS = _table(
    ("13", HEALTHY, "engine exception, usually the application's"),
    ("31", HEALTHY, "memory page fault, usually the application's"),
    ("43", HEALTHY, "the application's own fault stopped its work"),
    ("45", HEALTHY, "clean-up after another event"),
    (
        "8 11 25 32 39-41 60 68-72 75-77 80 82-86 88 89 96-105 126-135 139",
        HEALTHY,
        "channel or engine error, the application's or transient",
    ),
    ("37 38 44 66 67 93 106 107 121 137 141 152 153 157 160 161", HEALTHY, "informational"),
    ("63", SUSPECT, "a memory row was remapped"),
    ("92", SUSPECT, "many single-bit memory errors"),
    ("94", SUSPECT, "memory error, contained in one process"),
    ("109", SUSPECT, "context switch timeout, from the application or the GPU"),
    ("48", FAULTY, "double-bit memory error; drain and reset the GPU"),
    ("64", FAULTY, "a memory row could not be remapped; reset the GPU"),
    ("95 140", FAULTY, "uncontained or unrecovered memory error; reset the GPU"),
    ("119 120", FAULTY, "GSP firmware timeout or error; reset the GPU"),
    ("46 62 110 136 143 155 156 158", FAULTY, "timeout, firmware or link error; reset the GPU"),
    ("74", FAULTY, "NVLink error; diagnose the link"),
    ("79", FAULTY, "the GPU has fallen off the bus; reboot the node"),
    ("54", FAULTY, "auxiliary power is missing; inspect the node"),
)
_SXIDS = _table(
    ("10003 12020 22003 22011 23001-23017", FAULTY, "fatal to the whole fabric; reboot the node"),
    (
        "11001 11009 11013 11018-11020 12001 12002 12022 12024-12027 12030-12032 14017 15001 15006 "
        "15009 15010 15012 15013 19047 19048 19054 19056 19058 19060 19061 19063 19064 19066 19067 "
        "19069 19070 20034 24004-24007",
        FAULTY,
        "fatal to the NVSwitch port's users; stop them and reset",
    ),
    ("10004", SUSPECT, "the NVSwitch is overheating; check its cooling"),
    ("10005", HEALTHY, "the NVSwitch has stopped overheating"),
)
_NON_FATAL_SXID = HEALTHY, "non-fatal NVSwitch error; watch for repeats"
_NVLINK_5 = range(144, 151)
_SEVERITY = re.compile(r"\b(non-?)?fatal\b", re.IGNORECASE)
_NEW_ACTION = re.compile(r"\bto 0x([0-9a-f]+) \(([^)]*)\)")


def grade_xid(code: int, detail: str) -> Grade:
    return known_xid(code, detail) or (SUSPECT, f"of unknown severity: {quote(detail)}")


def grade_sxid(code: int, detail: str) -> Grade:
    return known_sxid(code, detail) or _NON_FATAL_SXID


def known_xid(code: int, detail: str) -> Grade | None:
    """None where neither the code nor the rest of its log line says how serious it is."""
    if code in _NVLINK_5 and (severity := _SEVERITY.search(detail)):
        if severity[1]:
            return HEALTHY, "non-fatal NVLink error"
        return FAULTY, "fatal NVLink error; reset the GPU"
    if code == RECOVERY_ACTION and (action := _NEW_ACTION.search(detail)):
        if int(action[1], 16):
            return FAULTY, f"the driver asks for recovery: {quote(action[2])}"
        return HEALTHY, "the GPU needs no more recovery"
    return _XIDS.get(code)


def known_sxid(code: int, detail: str) -> Grade | None:
    if code in _SXIDS:
        return _SXIDS[code]
    severity = _SEVERITY.search(detail)
    if severity and not severity[1]:
        return FAULTY, "fatal NVSwitch error; stop its users and reset"
    return _NON_FATAL_SXID if severity else None
