"""Publishes why each gang waits, without taking much time or many writes from scheduling."""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from closeknit.apis import workload as wire
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.evictions import note_return
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.check_states import READY
from closeknit.convert.state.workload_status import write_explanation
from closeknit.model import BackingOff, Explanation, Stopping, Suspended
from closeknit.model.admission_checks import AwaitingChecks, AwaitingNodes

log = logging.getLogger(__name__)

_SLICE = 0.01
_REST = 4
"""How many times as long as it has worked it then pauses."""
_WRITE_GAP = 0.01
_PASS_GAP = 0.1
_MAX_SILENCE = 60.0
_REWORD_AFTER = 2.0
_RENUMBER_AFTER = 30.0


class PendingReasonPublisher:
    """The loop that puts each waiting gang's explanation in its Workload's status."""

    def __init__(self, transitions: Transitions, busy: Callable[[], bool]) -> None:
        self._transitions = transitions
        self._engine = transitions.engine
        self._busy = busy
        self._due = 0.0

    async def run(self) -> None:
        version = -1
        while True:
            now = time.time()
            if self._engine.version != version or now >= self._due:
                version, self._due = self._engine.version, now + _MAX_SILENCE
                await self._explain_all()
            await asyncio.sleep(_PASS_GAP)

    async def _explain_all(self) -> None:
        gangs = (*self._engine.reserved(), *self._engine.waiting(), *self._engine.growing())
        records = [self._transitions.records[gang.key] for gang in gangs]
        records.sort(key=lambda record: record.status.closeknit.explanation is not None)
        worked = 0.0
        for record in records:
            began = time.monotonic()
            waits = not record.is_admitted or self._engine.is_growing(record.key)
            changed = record.last_synced is not None and waits and self._explain(record)
            worked += time.monotonic() - began
            if changed or worked > _SLICE:
                await asyncio.sleep(max(worked * _REST, _PASS_GAP if self._busy() else _WRITE_GAP))
                worked = 0.0

    def _explain(self, record: GangRecord) -> bool:
        """Whether its status has changed."""
        now = time.time()
        if record.key in self._transitions.undecided:
            self._due = now
            return False
        try:
            explanation = self._engine.explain(record.key, now)
        except Exception:
            log.exception("Cannot explain why %s waits", record.gang.ref)
            refusal = self._engine.refusal(record.key, now)
            explanation = Explanation(refusal, refusal.message())
        if isinstance(explanation.refusal, BackingOff):
            self._due = min(self._due, explanation.refusal.until)
        old, new = record.status.closeknit.explanation, write_explanation(explanation)
        # Its eviction's message says more, and most gangs have stopped within seconds.
        if old is None and isinstance(explanation.refusal, Stopping):
            return False
        if old and _substance(old) == _substance(new):
            return False
        if old and old.reason == new.reason:
            # Every admission moves everybody up the line, so places alone are rewritten seldom.
            moved_only = _substance(replace(old, position=new.position)) == _substance(new)
            due = record.explained_at + (_RENUMBER_AFTER if moved_only else _REWORD_AFTER)
            if now < due:
                self._due = min(self._due, due)
                return False
        else:
            record.queue_event("Pending", new.message, warning=new.never_fits)
            self._transitions.decision_log.tell(record, "Pending", new.message, reason=new.reason)
        record.explained_at = now
        record.update_own_status(explanation=new)
        if record.is_reserved:
            passed = all(each.state == READY for each in record.status.admission_checks)
            reason = AwaitingNodes.reason if passed else AwaitingChecks.reason
            record.set_condition("Admitted", False, reason, new.message, now)
        elif not record.is_admitted:
            record.set_condition("QuotaReserved", False, new.reason, new.message, now)
        if not isinstance(explanation.refusal, BackingOff | Stopping | Suspended):
            note_return(record, now)
        self._transitions.wake(record.key)
        return True


def _substance(explanation: wire.Explanation) -> wire.Explanation:
    """Without the figures that grow by themselves as time passes."""
    remedies = tuple(replace(each, lost_gpu_hours=None) for each in explanation.remedies)
    return replace(explanation, remedies=remedies)
