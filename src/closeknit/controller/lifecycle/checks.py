"""What must change for one gang, given only how things stand now. Safe to run at any moment."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.codec import ObjectError
from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.apis.scalars import to_time
from closeknit.controller.lifecycle.transitions import (
    DEACTIVATED,
    JOB_SUSPENDED,
    NOT_RUNNING,
    Book,
    recovery_reason,
)
from closeknit.controller.state import node_failures, pod_groups
from closeknit.controller.state.ranks import Ranks, ranks_of, written_homes
from closeknit.controller.state.record import Record
from closeknit.convert.workloads.workloads import bad_nodes, draft_workload, to_gang
from closeknit.jobs import adapter_for, suspend
from closeknit.model import Admission, Cause, Clearance, Misconfigured, Verdict
from closeknit.model.text import listing, plural

_PAUSE_A_POD = 0.0002
_DEAD_NODE_CHECK = 5.0
_CROWDED_FOR = 5.0
"""A victim's pods look like a stranger's between news of its job's end and news of their own."""


@dataclass
class PodWork:
    """To be done once the record's status is written."""

    pins: list[tuple[Pod, str]] = field(default_factory=list)
    evictions: tuple[str, ...] = ()
    """Verification pods."""
    strays: list[Pod] = field(default_factory=list)


class Reviewer:
    def __init__(self, book: Book, wake_at: Callable[[str, float], None]) -> None:
        self._book = book
        self._engine = book.engine
        self._wake_at = wake_at

    def review(self, record: Record, now: float) -> None:
        """Follow its job and its Workload. Quick enough for every event."""
        if record.gone or record.finished:
            return
        job = record.job
        if job and (outcome := adapter_for(job).outcome(job)):
            self._book.finish(record, outcome, now)
            return
        self.derive(record, now)
        if record.admission:
            record.resumed |= record.released or not record.suspended or pod_groups.is_loose(record)
            self._check_time_limit(record, record.admission, now)
        if record.admission and (grounds := self._grounds(record, record.admission)):
            self._book.evict(record, *grounds, now)
        opted_out = not (record.draft.spec.queue_name or record.gang.quota_free)
        if job and opted_out and not suspend.is_injected(job):
            record.gone = True
            self._book.withdraw(record)
            return
        noted = record.status.closeknit.bad_nodes
        if noted:
            record.note(bad_nodes=tuple(each for each in noted if now < each.until.timestamp()))
            self._wake_at(record.key, min(each.until.timestamp() for each in noted))
        self._book.tell_engine(record, now)

    def stranded(self, record: Record, now: float) -> list[Pod]:
        """Its deleted pods that no kubelet will ever finish off."""
        deleted = [pod for pod in record.pods.values() if pod.metadata.deletion_timestamp]
        if deleted:
            self._wake_at(record.key, now + _DEAD_NODE_CHECK)
        return [pod for pod in deleted if node_failures.is_stranded(pod, self._engine, now)]

    def derive(self, record: Record, now: float) -> None:
        """Make `draft` and `gang` again if what they come from has changed."""
        pod_groups.keep_ranks(record)
        catalog, spent = (
            self._book.feed.catalog,
            record.status.accumulated_past_execution_time_seconds,
        )
        subject = record.job or record.draft
        source = (subject, record.active, record.priority, catalog.version, spent)
        if source == record.source:
            return
        job = record.job and suspend.as_submitted(record.job)
        if job:
            self._redraft(record, job)
        record.source = (subject, record.active, record.priority, catalog.version, spent)
        spec = replace(record.draft.spec, active=record.active)
        record.draft = replace(record.draft, spec=spec)
        try:
            record.gang = to_gang(replace(record.draft, status=record.status), catalog, now, job)
        except ObjectError as error:
            record.gang = replace(record.gang, blocked=Misconfigured(f"{error.problem}."))

    def pods_changed(self, record: Record) -> None:
        """A review reads every pod, so a large gang's changes are let gather for a moment."""
        pause = min(len(record.pods) * _PAUSE_A_POD, 1.0)
        if pause < 0.01:
            self._book.wake(record.key)
        else:
            self._wake_at(record.key, time.time() + pause)

    def review_pods(self, record: Record, now: float) -> PodWork:
        """Follow an admitted gang's pods and nodes."""
        job, admission = record.job, record.admission
        if job is None or admission is None:
            return PodWork()
        ranks = ranks_of(job, record.pods.values(), admission, record.status.closeknit.indexes)
        clearance = self._engine.clearance(record.key)
        if not record.released:
            whole = record.resumed and all(each.complete for each in ranks)
            if not (whole and clearance.clear):
                self._await_release(record, ranks, clearance, now)
                # Evicted any earlier, a verification pod could be back before the gang is whole.
                return PodWork(evictions=clearance.evict if whole and record.admission else ())
            self._release(record, ranks, now)
        return self._run(record, admission, ranks, clearance, now)

    def _redraft(self, record: Record, job: Object) -> None:
        draft = draft_workload(job, self._book.feed.catalog)
        from_class = (draft.spec.priority_class_ref, draft.spec.priority)
        known = record.class_priority
        # A class that is deleted leaves its jobs their priority.
        deleted = known is not None and from_class == (known[0], None)
        if from_class != known and not deleted:
            record.class_priority, record.priority = from_class, draft.spec.priority
        spec = replace(draft.spec, priority=record.priority)
        record.draft = replace(record.draft, spec=spec)

    def _check_time_limit(self, record: Record, admission: Admission, now: float) -> None:
        limit = record.draft.spec.maximum_execution_time_seconds
        if not limit:
            return
        end = admission.at + limit - record.status.accumulated_past_execution_time_seconds
        if now < end:
            self._wake_at(record.key, end)
            return
        record.active = False
        message = f"It has run for the {limit} s that its {keys.MAX_EXEC_TIME} label allows."
        self._book.evict(record, DEACTIVATED, message, now)
        self.derive(record, now)

    def _grounds(self, record: Record, admission: Admission) -> tuple[str, str] | None:
        """Why its admission no longer stands: a reason and a message."""
        gang, job = record.gang, record.job
        if not record.active:
            return DEACTIVATED, "Its Workload has spec.active set to false."
        switched_off = record.resumed and record.suspended and not pod_groups.is_loose(record)
        if record.paused or switched_off:
            return JOB_SUSPENDED, "Its user suspended it."
        if record.draft.spec.queue_name != record.status.closeknit.queue:
            return "QueueChanged", f"It was moved out of queue {record.status.closeknit.queue}."
        slots = {each.pod_set: each.count for each in admission.assignments}
        needed = adapter_for(job).expected_pods(job) if job else {}
        grown = any(count > slots.get(name, 0) for name, count in needed.items())
        grown = grown or pod_groups.has_outgrown(record, admission)
        if grown or (not record.released and gang.pod_sets != record.decided):
            return "Resized", "It asks for other pods than were admitted, so it is placed again."
        return None

    def _await_release(
        self, record: Record, ranks: list[Ranks], clearance: Clearance, now: float
    ) -> None:
        if clearance.lost:
            self._note_progress(record, "lost", now)
            crowded = all(self._is_sound(name, now) for name in clearance.lost)
            if crowded and not self._is_overdue(record, _CROWDED_FOR, now):
                return
            message = f"It has lost {listing(clearance.lost)}, so it is placed again as a whole."
            self._book.evict(record, Cause.NODE_FAILURES, message, now)
            return
        # Time spent on other pods' grace periods is not the gang's fault.
        others = clearance.leaving or clearance.follows
        waiting = bool(others) and not self._book.ordering.owes_intent(record.key)
        if waiting:  # Pods on other nodes than its own wake nothing.
            self._wake_at(record.key, now + 0.5)
        self._note_progress(record, (waiting, record.resumed), now)
        limit = pod_groups.patience(record) or self._engine.policy.timeouts.release
        if waiting or not self._is_overdue(record, limit, now):
            return
        have, need = (sum(len(r.pods) for r in ranks), sum(r.due for r in ranks))
        if not record.resumed:
            cause = "Its job could not be resumed"
        elif have < need:
            cause = f"Only {have} of its {plural(need, 'pod')} came to exist"
        elif clearance.evict:
            cause = f"Verification pods ({listing(clearance.evict)}) could not be evicted"
        else:
            cause = "Its pods did not lose their other scheduling gates"
        self._book.roll_back(record, f"{cause} within {limit:g} s, so none was released.", now)

    def _is_sound(self, name: str, now: float) -> bool:
        node = self._engine.node(name)
        usable = node is not None and node.ready and not node.cordoned
        return usable and self._engine.health(name, now).verdict is not Verdict.FAULTY

    def _release(self, record: Record, ranks: list[Ranks], now: float) -> None:
        """The point of no return: once it is written, a restart finishes the release."""
        for each in ranks:
            each.start()
        record.note(released_at=to_time(now))
        pods = sum(each.due for each in ranks)
        message = f"Released {plural(pods, 'pod')} to their nodes together."
        record.announce("Released", message)
        self._book.journal.tell(record, "Released", message)

    def _run(
        self,
        record: Record,
        admission: Admission,
        ranks: list[Ranks],
        clearance: Clearance,
        now: float,
    ) -> PodWork:
        # A job about to be marked complete keeps its ranks, so its Workload shows where it ran.
        if any(each.expected for each in ranks) or not record.draft.spec.pod_sets[0].count:
            for each in ranks:
                each.give_back()
        assignments = tuple(each.assignment for each in ranks)
        if assignments != admission.assignments:
            self._book.shrink(record, replace(admission, assignments=assignments), now)
        pins = [pin for each in ranks for pin in each.pins()]
        record.note(indexes=written_homes(ranks))
        if due := node_failures.gather(record, ranks, pins, clearance, self._engine.policy, now):
            self._wake_at(record.key, due)
        self._book.tell_engine(record, now)
        gated = suspend.gates_its_pods(record.job)
        strays = [pod for each in ranks for pod in each.strays()] if gated else []
        self._await_running(record, ranks, strays, clearance, now)
        if record.admission is None:
            return PodWork()
        shut = {*clearance.lost, *bad_nodes(record.status, now)}
        # A pod that waits for its own old self may go; one that waits for a victim may not.
        others = set(clearance.leaving) - record.pods.keys()
        ready = [] if others or clearance.evict else [pin for pin in pins if pin[1] not in shut]
        return PodWork(ready, clearance.evict if pins else (), strays)

    def _await_running(
        self,
        record: Record,
        ranks: list[Ranks],
        strays: list[Pod],
        clearance: Clearance,
        now: float,
    ) -> None:
        # The engine keeps a stalled gang's deadline, and says what becomes of a node that is down.
        if record.status.unhealthy_nodes:
            record.since, record.progress = now, None
            # Having never run, it has no work to save by keeping its other nodes.
            if recovery_reason(record) == "WaitForStart" and (why := node_failures.refusal(record)):
                message = f"{why} No other node is near, so it is placed again as a whole."
                self._book.evict(record, Cause.NODE_FAILURES, message, now)
            return
        running = sum(pod.status.phase == "Running" for each in ranks for _, pod in each.pods)
        running -= sum(pod.status.phase == "Running" for pod in strays)
        need = sum(each.due for each in ranks)
        reason = recovery_reason(record)
        if running >= need:
            self._mark_running(record, need, reason != "WaitForStart", now)
            return
        record.set("PodsReady", False, reason, NOT_RUNNING, now)
        completed = record.job and adapter_for(record.job).completed(record.job)
        self._note_progress(record, (completed, bool(clearance.leaving)), now)
        limit, own = self._engine.policy.timeouts.start, pod_groups.patience(record)
        if (
            own
            and reason == "WaitForStart"
            and not all(p.spec.node_name for r in ranks for _, p in r.pods)
        ):
            limit = min(limit, own)
        if self._is_overdue(record, limit, now):
            message = f"Only {running} of its {plural(need, 'pod')} ran after {limit:g} s."
            self._book.roll_back(record, message, now)

    def _mark_running(self, record: Record, pods: int, started: bool, now: float) -> None:
        record.since = record.progress = None
        if record.holds("PodsReady"):
            return
        reason = "Recovered" if started else "Started"
        record.set("PodsReady", True, reason, "All of its pods run.", now)
        record.update(requeue_state=None)
        if not started:
            message = f"The whole gang runs: {plural(pods, 'pod')}."
            record.announce(reason, message)
            self._book.journal.started(record, message, now)

    def _note_progress(self, record: Record, progress: object, now: float) -> None:
        if record.since is None or progress != record.progress:
            record.since, record.progress = now, progress

    def _is_overdue(self, record: Record, limit: float, now: float) -> bool:
        deadline = (record.since or now) + limit
        if now < deadline:
            self._wake_at(record.key, deadline)
        return now >= deadline
