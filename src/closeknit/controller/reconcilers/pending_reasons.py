"""Publishes why each gang waits and when it should start, without holding up admissions.

The answers are worked out in a forked copy of the process, within a budget of work. Only those that
differ enough from what is published come back, and the slighter changes are written slowly.
"""

import asyncio
import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from math import inf

import msgspec
from msgspec.structs import replace

from closeknit.apis import workload as wire
from closeknit.apis.scalars import to_seconds
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.evictions import note_return
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.check_states import READY
from closeknit.convert.state.workload_status import write_explanation
from closeknit.engine.nodes.work import SECOND
from closeknit.forking import Unanswered, run_forked
from closeknit.model import BackingOff, Explanation, Stopping, Suspended
from closeknit.model.admission_checks import AwaitingChecks, AwaitingNodes
from closeknit.model.starts import ExpectedStart, without_start

log = logging.getLogger(__name__)

_FOR_REASONS = 2 * SECOND
_FOR_STARTS = 10 * SECOND
_REST = 4
"""How many times as long as a pass has taken the next one waits."""
_FORK = 0.05
"""What a pass is taken to cost beyond its explanations, in seconds."""
_FORECAST_REST = 8
_QUICK_FORECAST = 0.1
"""A forecast that takes less than this many seconds is made in every pass."""
_WRITE_GAP = 0.01
_PASS_GAP = 0.1
_GIVE_WAY = 5.0
"""The most seconds for which a pass waits for a backlog of writes to clear."""
_RETRY_AFTER = 5.0
_MAX_SILENCE = 60.0
_REWORD_AFTER = 2.0
_RENUMBER_AFTER = 30.0
_MAX_CHANGES = 500
_REWRITES = 10
"""How many published answers a second are replaced. On a long line each end changes them all."""
_MAX_REWRITES = 200
_SLIGHT_WRITES = 2
"""How many Workloads a second are rewritten for their place or their start alone."""
_MAX_SLIGHT = 100
_TOLERANCE = 0.1
_MIN_SHIFT = 60.0


class _Difference(IntEnum):
    """How an explanation differs from the published one. The weightiest comes first."""

    FIRST = 0
    REASON = 1
    WORDS = 2
    FIGURES = 3


class _Change(msgspec.Struct):
    key: str
    difference: _Difference
    explanation: wire.Explanation
    in_line: bool


class _Pass(msgspec.Struct):
    """What the forked copy sends back."""

    changes: list[_Change] = []
    due: float = inf
    """When time alone calls for another pass."""
    starts: dict[str, ExpectedStart] | None = None
    seconds: float = 0.0
    """The CPU time of the explanations."""
    forecast_seconds: float = 0.0
    errors: list[str] = []


class PendingReasonPublisher:
    """The loop that puts each waiting gang's explanation in its Workload's status."""

    def __init__(self, transitions: Transitions, busy: Callable[[], bool]) -> None:
        self._transitions = transitions
        self._engine = transitions.engine
        self._busy = busy
        self._due = 0.0
        self._starts: dict[str, ExpectedStart] = {}
        self._forecast_due = 0.0
        self._slight_at = 0.0
        """The time up to which the allowance for slight changes has been used."""
        self._rewritten_at = 0.0
        """The same, for the allowance of all changes to a published answer."""

    async def run(self) -> None:
        version, idle_at = -1, 0.0
        while True:
            now, rest, busy = time.time(), 0.0, self._busy()
            if not busy:
                idle_at = now
            gives_way = busy and now < idle_at + _GIVE_WAY
            if not gives_way and (self._engine.version != version or now >= self._due):
                version, self._due, idle_at = self._engine.version, now + _MAX_SILENCE, now
                rest = await self._publish(now)
            await asyncio.sleep(max(rest, _PASS_GAP))

    async def _publish(self, now: float) -> float:
        """Make one pass. Returns how many seconds the next should wait."""
        if not (records := self._ready_to_explain(now)):
            return 0.0
        seen = {record.key: record.last_synced for record in records}
        try:
            reply = await run_forked(partial(self._work_out, records, now), 120)
        except (Unanswered, RuntimeError, OSError) as error:
            log.warning("Cannot work out why jobs wait: %s", error)
            self._due = now
            return _RETRY_AFTER
        found = msgspec.msgpack.decode(reply, type=_Pass)
        self._due = min(self._due, found.due)
        for text in found.errors:
            log.error("%s", text)
        if found.starts is not None:
            self._starts, spent = found.starts, found.forecast_seconds
            self._forecast_due = time.time() + _FORECAST_REST * spent * (spent > _QUICK_FORECAST)
        for change in found.changes:
            record = self._transitions.records.get(change.key)
            if record is None or record.last_synced is not seen[change.key]:
                continue  # It has changed meanwhile, and so has the engine's version.
            if change.difference is not _Difference.FIRST:
                self._rewritten_at = max(self._rewritten_at, now - _MAX_REWRITES / _REWRITES)
                self._rewritten_at += 1 / _REWRITES
            if change.difference is _Difference.FIGURES:
                self._slight_at = max(self._slight_at, now - _MAX_SLIGHT / _SLIGHT_WRITES)
                self._slight_at += 1 / _SLIGHT_WRITES
            self._write(record, change, time.time())
            await asyncio.sleep(_PASS_GAP if self._busy() else _WRITE_GAP)
        return _REST * (found.seconds + _FORK)

    def _ready_to_explain(self, now: float) -> list[GangRecord]:
        engine, records = self._engine, self._transitions.records
        found = []
        for key in engine.waiting_keys():
            if key in self._transitions.undecided:
                self._due = now
            elif records[key].last_synced is not None:
                found.append(records[key])
        return found

    def _work_out(self, records: list[GangRecord], now: float) -> bytes:
        """This runs in the forked copy."""
        began = time.process_time()
        found, keys = _Pass(), self._fronts_first(records)
        explanations = self._explain(keys, now, found)
        found.seconds = time.process_time() - began
        starts = self._forecast(keys, now, found)
        allowance = min((now - self._slight_at) * _SLIGHT_WRITES, _MAX_SLIGHT)
        for key in keys:
            record, explanation = self._transitions.records[key], explanations[key]
            if isinstance(explanation.refusal, BackingOff):
                found.due = min(found.due, explanation.refusal.until)
            old = record.status.closeknit.explanation
            # Its eviction's message says more, and most gangs have stopped within seconds.
            if old is None and isinstance(explanation.refusal, Stopping):
                continue
            start = None if explanation.refusal.never else starts.get(key)
            new = write_explanation(explanation.with_start(start or ExpectedStart()))
            if (difference := _difference(old, new, explanation, now)) is None:
                continue
            due = record.explained_at + (0, 0, _REWORD_AFTER, _RENUMBER_AFTER)[difference]
            if difference is _Difference.FIGURES and now >= due:
                allowance -= 1
                due = now + _RENUMBER_AFTER if allowance < 0 else due
            if now < due:
                found.due = min(found.due, due)
            else:
                in_line = not isinstance(explanation.refusal, BackingOff | Stopping | Suspended)
                found.changes.append(_Change(key, difference, new, in_line))
        found.changes.sort(key=self._urgency)
        first = sum(change.difference is _Difference.FIRST for change in found.changes)
        rewrites = int(min((now - self._rewritten_at) * _REWRITES, _MAX_REWRITES))
        if len(found.changes) > (most := min(first + max(0, rewrites), _MAX_CHANGES)):
            found.changes, found.due = found.changes[:most], now
        return msgspec.msgpack.encode(found)

    def _urgency(self, change: _Change) -> tuple[int, float]:
        return change.difference, self._transitions.records[change.key].explained_at

    def _fronts_first(self, records: list[GangRecord]) -> list[str]:
        """The first gang of every queue, then the second of every queue, and so on."""
        waiting = {record.key for record in records}
        seen: Counter[str] = Counter()
        places = {}
        for gang in (*self._engine.reserved(), *self._engine.growing(), *self._engine.waiting()):
            if gang.key in waiting:
                seen[queue := self._engine.cluster_queue_of(gang)] += 1
                places[gang.key] = seen[queue]
        return sorted(places, key=places.__getitem__)

    def _explain(self, keys: list[str], now: float, found: _Pass) -> dict[str, Explanation]:
        """A fault in one gang's explanation costs the others only their blockers and remedies."""
        try:
            return self._engine.explain_all(keys, now, _FOR_REASONS)
        except Exception:
            found.errors.append(f"Cannot explain in full why jobs wait:\n{traceback.format_exc()}")
        refusals = {key: self._engine.refusal(key, now) for key in keys}
        return {key: Explanation(each, each.message()) for key, each in refusals.items()}

    def _forecast(self, keys: list[str], now: float, found: _Pass) -> dict[str, ExpectedStart]:
        if now < self._forecast_due:
            found.due = min(found.due, self._forecast_due)
            return self._starts
        began = time.process_time()
        try:
            found.starts = self._engine.forecast(keys, now, _FOR_STARTS)
        except Exception:
            found.errors.append(f"Cannot work out when jobs will start:\n{traceback.format_exc()}")
            found.starts = {}
        found.forecast_seconds = time.process_time() - began
        return found.starts

    def _write(self, record: GangRecord, change: _Change, now: float) -> None:
        new = change.explanation
        if change.difference <= _Difference.REASON:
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
        if change.in_line:
            note_return(record, now)
        self._transitions.wake(record.key)


def _difference(
    old: wire.Explanation | None, new: wire.Explanation, timeless: Explanation, now: float
) -> _Difference | None:
    """None where what is published is still good enough. `timeless` is `new` without its start."""
    if old is None:
        return _Difference.FIRST
    if old.reason != new.reason:
        return _Difference.REASON
    if without_start(old.message) != timeless.message or _substance(old) != _substance(new):
        return _Difference.WORDS
    moved = abs((old.position or 0) - (new.position or 0)) > _TOLERANCE * (new.position or 0)
    pairs = zip(_times(old), _times(new), strict=True)
    return _Difference.FIGURES if moved or any(_shifted(*each, now) for each in pairs) else None


def _substance(explanation: wire.Explanation) -> object:
    """Without the figures that change by themselves as time passes or the line moves."""
    remedies = tuple(replace(each, lost_gpu_hours=None) for each in explanation.remedies)
    return explanation.never_fits, explanation.blockers, remedies


def _times(explanation: wire.Explanation) -> list[float | None]:
    guess = explanation.estimated_start
    ends = (guess.earliest, guess.latest) if guess else (None, None)
    return [to_seconds(each) for each in (explanation.expected_start, *ends)]


def _shifted(old: float | None, new: float | None, now: float) -> bool:
    """Whether a time has come, gone, or moved by more than a part of the wait that is left."""
    if old is None or new is None:
        return old != new
    return abs(new - old) > max(_MIN_SHIFT, _TOLERANCE * (new - now))
