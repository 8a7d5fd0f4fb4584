"""The node agent's saved state. It is kept in a Node annotation, so a restart loses nothing."""

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from closeknit.apis.keys import FAULTY, SUSPECT
from closeknit.health.conditions import Condition, condition
from closeknit.health.findings import Finding, merge, tally
from closeknit.health.follow import Cursor
from closeknit.model import Verdict
from closeknit.model.health import severity
from closeknit.model.xids import RECOVERY_ACTION, known_xid

_MAX_EVENTS = 40
_MAX_SHOWN = 4
_REASONS = {
    "xid": "Xid",
    "sxid": "SXid",
    "nvlink": "NVLink",
    "infiniband": "LinkFlap",
    "fabricmanager": "FabricManager",
}
_SURVIVE_RESET = (54, 74, 79)
"""Xids that a reset of the GPU does not clear."""


class Event(Struct, frozen=True):
    """A finding from a log, with the time that decides when it expires."""

    finding: Finding
    at: float
    """When it was last seen."""


class Memory(Struct):
    """What the agent knows: its log positions, and the findings behind its conditions."""

    boot: str = ""
    repaired: str = ""
    """The last value of the operator's annotation that was acted on."""
    cursors: dict[str, Cursor] = {}
    events: list[Event] = []
    probed: list[Finding] = []

    def note(self, finding: Finding, now: float) -> None:
        if finding.key[:2] == ("xid", RECOVERY_ACTION) and finding.verdict is Verdict.HEALTHY:
            self.events = [
                e for e in self.events if not _is_cleared_by_reset(e.finding, finding.device)
            ]
        if not finding.matters:
            return
        by_key = {each.finding.key: each for each in self.events}
        earlier = by_key.pop(finding.key, None)
        merged = merge(earlier.finding, finding) if earlier else finding
        events = [*by_key.values(), Event(merged, now)]
        self.events = sorted(events, key=lambda each: -severity(each.finding.verdict))[:_MAX_EVENTS]

    def regrade(self) -> None:
        """Grade the saved Xids again, since an earlier release may have graded them otherwise."""
        for index, (finding, at) in enumerate(map(astuple, self.events)):
            if finding.source == "xid" and (grade := known_xid(finding.code, "")):
                self.events[index] = Event(replace(finding, verdict=grade[0], message=grade[1]), at)

    def forget(self, now: float, warnings_after: float, faults_after: float) -> None:
        def lasts(finding: Finding) -> float:
            return faults_after if finding.verdict is Verdict.FAULTY else warnings_after

        self.events = [each for each in self.events if now < each.at + lasts(each.finding)]

    def conditions(self) -> list[Condition]:
        findings = tally([*(each.finding for each in self.events), *self.probed])
        return [
            _condition(type_, [each for each in findings if each.verdict is verdict])
            for type_, verdict in ((FAULTY, Verdict.FAULTY), (SUSPECT, Verdict.SUSPECT))
        ]

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def _is_cleared_by_reset(finding: Finding, gpu: str | None) -> bool:
    return finding.source == "xid" and finding.device == gpu and finding.code not in _SURVIVE_RESET


def _condition(type_: str, shown: list[Finding]) -> Condition:
    more = [f"and {len(shown) - _MAX_SHOWN} more"] * (len(shown) > _MAX_SHOWN)
    evidence = ". ".join([*(each.describe() for each in shown[:_MAX_SHOWN]), *more])
    return condition(type_, _REASONS.get(shown[0].source, "GPU") if shown else "", evidence)
