"""Reports each decision once: a line in the log, a count in the metrics, an entry in history."""

import logging
import time
from collections import deque
from collections.abc import Sequence

from closeknit.controller.state.metrics import Metrics, Subject
from closeknit.controller.state.record import GangRecord, Phase
from closeknit.daemon import FIELDS
from closeknit.dashboard.source import HistoryEntry
from closeknit.engine import Engine
from closeknit.model import Admission, Admit, Decision, DropHold, Hold, Swap
from closeknit.model.decisions import Resize
from closeknit.model.text import listing, plural

log = logging.getLogger(__name__)

_MAX_RECENT = 50
_MAX_IN_A_HISTORY = 50
_ROUTINE = ("Pending", "Released", "Started")
"""They follow from a decision, and would crowd the decisions out of the recent list."""


class DecisionLog:
    """The record of decisions that the log, the metrics and the dashboard's history all show."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._version = -1
        self.metrics = Metrics()
        self.recent: deque[HistoryEntry] = deque(maxlen=_MAX_RECENT)
        self.length = 0

    def decided(self, decisions: Sequence[Decision], seconds: float) -> None:
        """After each call of the engine's `decide`, most of which find that nothing has changed."""
        version, self._version = self._version, self._engine.version
        if decisions or version != self._version:
            admitted = any(isinstance(each, Admit) for each in decisions)
            self.metrics.decided(seconds, admitted=admitted, waiting=self._engine.backlog > 0)
        for each in decisions:
            if isinstance(each, Admit | Swap | Resize):
                for victim in each.victims:
                    self.metrics.preempted(each.admission.quota.cluster_queue, victim.cause)

    def reserved(self, record: GangRecord, admission: Admission) -> None:
        waited = max(0.0, admission.quota.at - _in_line_since(record))
        self.metrics.reserved(self._subject(record), waited)

    def admitted(self, record: GangRecord, admission: Admission, message: str) -> None:
        waited = max(0.0, admission.quota.at - _in_line_since(record))
        bandwidth = self._engine.bandwidth(admission)
        self.metrics.admitted(self._subject(record), waited, bandwidth)
        self.tell(
            record, "Admitted", message, waitSeconds=round(waited, 3), span=dict(bandwidth.span)
        )

    def started(self, record: GangRecord, message: str, now: float) -> None:
        delay = max(0.0, now - record.admission.quota.at) if record.admission else 0.0
        self.metrics.started(self._subject(record), max(0.0, now - _in_line_since(record)), delay)
        self.tell(record, "Started", message, delaySeconds=round(delay, 3))

    def evicted(
        self, record: GangRecord, reason: str, cause: str, message: str, lost: float
    ) -> None:
        """Before the record loses its admission. `reason` is the Evicted condition's."""
        self.metrics.evicted(self._subject(record), reason, cause, lost)
        self.tell(record, "Evicted", message, reason=cause, lostGPUSeconds=round(lost))

    def timed_out(self, record: GangRecord) -> None:
        stage = "start" if record.phase is Phase.RELEASED else "release"
        self.metrics.timed_out(self._subject(record), stage)

    def swapped(self, record: GangRecord, swap: Swap) -> None:
        self.metrics.swapped(self._subject(record))
        moves = {move.old: move.new for move in swap.moves}
        self.tell(record, "Swapped", swap.message, moves=moves)

    def held(self, record: GangRecord, hold: Hold | DropHold) -> None:
        """Before the record notes it."""
        if isinstance(hold, DropHold):
            self.tell(record, "HoldDropped", "Nothing is held for it any more.")
            return
        if record.status.closeknit.hold is None:
            self.metrics.held(self._subject(record))
        what = plural(len(hold.nodes), "node") if hold.nodes else "quota"
        where = f" in {listing(hold.domains, 3)}" if hold.domains else ""
        self.tell(record, "Held", f"Holding {what}{where} for it.", nodes=len(hold.nodes))

    def finished(self, record: GangRecord, message: str) -> None:
        self.metrics.finished(self._subject(record))
        self.tell(record, "Finished", message)

    def tell(self, record: GangRecord, event: str, message: str, **fields: object) -> None:
        gang = record.gang
        entry = HistoryEntry(time.time(), record.key, gang.ref, event, message)
        record.history = (*record.history[1 - _MAX_IN_A_HISTORY :], entry)
        self.length += 1
        if event not in _ROUTINE:
            self.recent.append(entry)
        about = {"event": event, "job": gang.ref, "workload": record.key, "gpus": gang.gpus}
        about["clusterQueue"] = self._subject(record).cluster_queue
        log.info("%s", message, extra={FIELDS: about | fields})

    def _subject(self, record: GangRecord) -> Subject:
        gang, ref = record.gang, record.desired_workload.spec.priority_class_ref
        # The engine has already taken a victim's admission away.
        admission = record.admission
        queue = admission.quota.cluster_queue if admission else self._engine.cluster_queue_of(gang)
        return Subject(queue, gang.namespace, gang.queue, ref.name if ref else "")


def _in_line_since(record: GangRecord) -> float:
    """As Kueue counts a wait: from its creation, or from when it was last requeued."""
    eviction = record.status.closeknit.last_eviction
    return eviction.at.timestamp() if eviction else record.gang.queued_at
