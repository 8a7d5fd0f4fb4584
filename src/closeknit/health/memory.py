"""What the agent knows of its node. It is kept on the Node, so a restart loses nothing."""

import msgspec
from msgspec import Struct

from closeknit.apis.keys import FAULTY, SUSPECT
from closeknit.health.conditions import Condition, condition
from closeknit.health.findings import Finding, Verdict, merge, tally
from closeknit.health.follow import Cursor
from closeknit.health.xids import RECOVERY_ACTION

_MAX_EVENTS = 40
_MAX_SHOWN = 4
_REASONS = {
    "xid": "Xid",
    "sxid": "SXid",
    "nvlink": "NVLink",
    "infiniband": "LinkFlap",
    "fabricmanager": "FabricManager",
}
_NEEDS_A_PERSON = (54, 74, 79)
"""Xids that a reset of the GPU does not mend."""


class Event(Struct, frozen=True):
    finding: Finding
    at: float
    """When it was last seen."""


class Memory(Struct):
    boot: str = ""
    repaired: str = ""
    """The last value of the operator's annotation that was acted on."""
    cursors: dict[str, Cursor] = {}
    events: list[Event] = []
    probed: list[Finding] = []

    def note(self, finding: Finding, now: float) -> None:
        if finding.key[:2] == ("xid", RECOVERY_ACTION) and finding.verdict is Verdict.HEALTHY:
            self.events = [e for e in self.events if not _is_mended(e.finding, finding.device)]
        if not finding.matters:
            return
        others = [each for each in self.events if each.finding.key != finding.key]
        for earlier in self.events:
            if earlier.finding.key == finding.key:
                finding = merge(earlier.finding, finding)
        events = [*others, Event(finding, now)]
        self.events = sorted(events, key=lambda each: -each.finding.verdict.rank)[:_MAX_EVENTS]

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


def _is_mended(finding: Finding, gpu: str | None) -> bool:
    return finding.source == "xid" and finding.device == gpu and finding.code not in _NEEDS_A_PERSON


def _condition(type_: str, shown: list[Finding]) -> Condition:
    more = [f"and {len(shown) - _MAX_SHOWN} more"] * (len(shown) > _MAX_SHOWN)
    evidence = ". ".join([*(each.describe() for each in shown[:_MAX_SHOWN]), *more])
    return condition(type_, _REASONS.get(shown[0].source, "GPU") if shown else "", evidence)
