"""Tells the owners of running jobs about the bookings and maintenance windows on their nodes.

What has been said is kept on the Workload, so a restart repeats no Event.
"""

import asyncio
import time
from collections.abc import Sequence

from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.record import GangRecord
from closeknit.model.bookings import Notice

_GAP = 1.0
_HOUR = 3600.0
_MAX_SILENCE = 30.0
_REMINDER = " This is the last notice."
"""Kubernetes keeps an Event for an hour, so one that was sent early is sent again."""
_ALL_CLEAR = "No booking or maintenance window is going to stop the job any more."


class NoticePublisher:
    """The loop that keeps `booking` and `notices` current in each running gang's status."""

    def __init__(self, transitions: Transitions) -> None:
        self._transitions, self._engine = transitions, transitions.engine
        self._anything_noted = True

    async def run(self) -> None:
        version, due = -1, 0.0
        while True:
            await asyncio.sleep(_GAP)
            now = time.time()
            if self._engine.version != version or now >= due:
                version, due = self._engine.version, now + _MAX_SILENCE
                self.publish(now)

    def publish(self, now: float) -> None:
        notices = self._engine.notices(now)
        anything = bool(notices or self._engine.bookings())
        if anything or self._anything_noted:
            for record in self._transitions.records.values():
                if record.is_admitted:
                    self._tell(record, notices.get(record.key, ()), now)
        self._anything_noted = anything

    def _tell(self, record: GangRecord, notices: Sequence[Notice], now: float) -> None:
        own, booking = record.status.closeknit, self._engine.booking_of(record.key)
        texts = tuple(_wording(each, own.notices, now) for each in notices)
        if (booking, texts) == (own.booking, own.notices):
            return
        news = [(n.reason, t) for n, t in zip(notices, texts, strict=True) if t not in own.notices]
        if own.notices and not texts:
            news.append(("NoticeWithdrawn", _ALL_CLEAR))
        for reason, text in news:
            record.queue_event(reason, text, warning=bool(texts))
            self._transitions.decision_log.tell(record, reason, text)
        record.update_own_status(booking=booking, notices=texts)
        self._transitions.wake(record.key)


def _wording(notice: Notice, told: Sequence[str], now: float) -> str:
    reminder = notice.message + _REMINDER
    return reminder if 0 < notice.at - now <= _HOUR or reminder in told else notice.message
