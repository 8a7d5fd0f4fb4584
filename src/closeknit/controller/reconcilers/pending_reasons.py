"""Publishes why each gang waits, without taking much time or many writes from scheduling."""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from closeknit.apis import workload as wire
from closeknit.controller.lifecycle.transitions import Book
from closeknit.controller.state.record import Record
from closeknit.convert.state.workload_status import write_explanation
from closeknit.model import BackingOff, Explanation, Stopping, Suspended

log = logging.getLogger(__name__)

_SLICE = 0.01
_REST = 4
"""How many times as long as it has worked it then pauses."""
_WRITE_GAP = 0.01
_PASS_GAP = 0.1
_LONGEST_SILENCE = 60.0
_REWORD_AFTER = 2.0
_RENUMBER_AFTER = 30.0


class Explainer:
    def __init__(self, book: Book, busy: Callable[[], bool]) -> None:
        self._book = book
        self._engine = book.engine
        self._busy = busy
        self._due = 0.0

    async def run(self) -> None:
        version = -1
        while True:
            now = time.time()
            if self._engine.version != version or now >= self._due:
                version, self._due = self._engine.version, now + _LONGEST_SILENCE
                await self._explain_all()
            await asyncio.sleep(_PASS_GAP)

    async def _explain_all(self) -> None:
        records = [self._book.records[gang.key] for gang in self._engine.waiting()]
        records.sort(key=lambda record: record.status.closeknit.explanation is not None)
        worked = 0.0
        for record in records:
            began = time.monotonic()
            changed = record.told is not None and not record.admission and self._explain(record)
            worked += time.monotonic() - began
            if changed or worked > _SLICE:
                await asyncio.sleep(max(worked * _REST, _PASS_GAP if self._busy() else _WRITE_GAP))
                worked = 0.0

    def _explain(self, record: Record) -> bool:
        """Whether its status has changed."""
        now = time.time()
        if record.key in self._book.undecided:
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
            record.announce("Pending", new.message, warning=new.never_fits)
            self._book.journal.tell(record, "Pending", new.message, reason=new.reason)
        record.explained_at = now
        record.note(explanation=new)
        record.set("QuotaReserved", False, new.reason, new.message, now)
        if not isinstance(explanation.refusal, BackingOff | Stopping | Suspended):
            self._book.requeue(record, now)
        self._book.wake(record.key)
        return True


def _substance(explanation: wire.Explanation) -> wire.Explanation:
    """Without the figures that grow by themselves as time passes."""
    remedies = tuple(replace(each, lost_gpu_hours=None) for each in explanation.remedies)
    return replace(explanation, remedies=remedies)
