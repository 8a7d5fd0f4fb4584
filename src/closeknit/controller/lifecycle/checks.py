"""Checks a gang against its job, pods and deadlines, and makes the transition that is due.

Each check looks only at how things stand now, so it is safe to run at any moment.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.codec import ObjectError
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.scalars import to_seconds
from closeknit.controller.lifecycle.kueue_takeover import take_over
from closeknit.controller.lifecycle.transitions import Transitions, recovery_reason
from closeknit.controller.lifecycle.verdicts import Verdicts
from closeknit.controller.state import drains, node_failures, pod_groups, standalone
from closeknit.controller.state.evictions import DEACTIVATED, JOB_SUSPENDED, NOT_RUNNING
from closeknit.controller.state.ranks import Ranks, ranks_of, written_indexes
from closeknit.controller.state.record import GangRecord, Phase
from closeknit.convert.state.adoption import adopt
from closeknit.convert.state.gangs import PAUSED, desired_workload, read_gang, scaling_of
from closeknit.convert.state.pods import node_of
from closeknit.convert.state.unreadable_gangs import as_unreadable, salvage_gang
from closeknit.convert.workloads.workloads import opts_in, requeued_at, to_gang
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.adapter import is_gated
from closeknit.model import Admission, Cause, ReleaseBlockers, Stopping, Verdict
from closeknit.model.sizes import is_partial
from closeknit.model.text import listing, plural

_PAUSE_A_POD = 0.0002
_DEAD_NODE_CHECK = 5.0
_CHILD_WAIT = 5.0
_CROWDED_FOR = 5.0
"""A victim's pods look like a stranger's between news of its job's end and news of their own."""


@dataclass
class PodWork:
    """What to do to a gang's pods, once its status has been written."""

    pins: list[tuple[Pod, str]] = field(default_factory=list)
    """The pods to release, each with its node. On a quota-only flavor that is empty."""
    evictions: tuple[str, ...] = ()
    """Verification pods."""
    strays: list[Pod] = field(default_factory=list)
    drained: list[Pod] = field(default_factory=list)
    """Pods that a drain has evicted. They are seen to at once, without waiting for the status."""


class LifecycleChecks:
    """The checks that run on each event for a gang, and again when one of its deadlines comes."""

    def __init__(self, transitions: Transitions, wake_at: Callable[[str, float], None]) -> None:
        self._transitions = transitions
        self._engine = transitions.engine
        self._wake_at = wake_at
        self.verdicts = Verdicts(transitions, wake_at)

    def review(self, record: GangRecord, now: float) -> None:
        """Follow its job and its Workload. Quick enough for every event."""
        if record.phase in (Phase.FINISHED, Phase.DELETED):
            return
        job = record.job
        if job and (outcome := adapter_for(job).outcome(job)):
            self._transitions.finish(record, outcome, now)
            return
        was_readable = not record.is_unreadable
        self.derive(record, now)
        if (
            record.admission
            and was_readable
            and (blocked := record.is_unreadable and record.gang.blocked)
        ):
            message = f"It is left as it is until it can be read: {blocked.message()}"
            record.queue_event("Unreadable", message, warning=True)
        if record.admission:
            self._transitions.follow_job(record)
            self._check_time_limit(record, record.admission, now)
        if record.admission and (grounds := self._grounds(record, record.admission)):
            self._transitions.evict(record, *grounds, now)
        self.verdicts.review(record, now)
        self.derive(record, now)  # A check may have deactivated it.
        opted_out = not (record.desired_workload.spec.queue_name or record.gang.quota_free)
        catalog = self._transitions.sync.catalog
        if job and opted_out and not (suspend.is_injected(job) or opts_in(job, catalog)):
            self._transitions.withdraw(record)
            return
        if noted := record.status.closeknit.bad_nodes:
            record.update_own_status(bad_nodes=tuple(e for e in noted if now < e.until.timestamp()))
            self._wake_at(record.key, min(each.until.timestamp() for each in noted))
        self._transitions.sync_to_engine(record, now)

    def stranded(self, record: GangRecord, now: float) -> list[Pod]:
        """Its deleted pods that no kubelet will ever finish off."""
        own = record.pods.values() if record.job else ()
        deleted = [pod for pod in own if pod.metadata.deletion_timestamp]
        if deleted:
            self._wake_at(record.key, now + _DEAD_NODE_CHECK)
        return [pod for pod in deleted if node_failures.is_stranded(record, pod, self._engine, now)]

    def read(self, record: GangRecord, now: float) -> Admission | None:
        """Build a new record's gang, and find the admission that it has."""
        pod_groups.keep_ranks(record)
        self._redraft(record)
        damage = record.workload.metadata.unreadable if record.workload else None
        meta = replace(record.desired_workload.metadata, unreadable=damage)
        workload = replace(record.desired_workload, metadata=meta, status=record.status)
        pods, sync = record.pods.values(), self._transitions.sync
        try:
            record.gang, admission = read_gang(record.job, workload, pods, sync, now)
        except ObjectError:
            record.gang, admission, relocated = salvage_gang(record.job, workload, pods, sync, now)
            if admission and relocated:
                take_over(record, relocated, admission, sync)
        record.source = self._source(record)
        return admission

    def derive(self, record: GangRecord, now: float) -> None:
        """Make `desired_workload` and `gang` again if what they come from has changed."""
        pod_groups.keep_ranks(record)
        if self._source(record) == record.source:
            return
        self._redraft(record)
        record.source = self._source(record)
        workload = replace(record.desired_workload, status=record.status)
        job = record.job and suspend.as_submitted(record.job)
        try:
            record.gang = to_gang(workload, self._transitions.sync.catalog, now, job)
        except ObjectError as error:
            record.gang = as_unreadable(record.gang, error)

    def _source(self, record: GangRecord) -> object:
        spent = record.status.accumulated_past_execution_time_seconds
        catalog = self._transitions.sync.catalog
        requeued = requeued_at(record.status, catalog)
        evicted = record.status.closeknit.last_eviction is not None
        return record.job, record.desired_workload, catalog.version, spent, requeued, evicted

    def _redraft(self, record: GangRecord) -> None:
        if record.job is None:
            return
        catalog = self._transitions.sync.catalog
        record.desired_workload = desired_workload(record.job, record.desired_workload, catalog)
        # A class that is deleted leaves its jobs their priority.
        value = catalog.priority(record.desired_workload.spec.priority_class_ref)
        if value is not None:
            if record.class_value not in (None, value):
                record.update_spec(priority=value)
            record.class_value = value

    def review_head(self, record: GangRecord, pod: Pod, now: float) -> None:
        """Requeue a job that is losing its head, before its operator can fail it for that."""
        if node_failures.is_lost_head(record, pod):
            message = (
                f"Its head pod, {pod.metadata.name}, was removed, so the whole job is requeued."
            )
            self._transitions.evict(record, Cause.NODE_FAILURES, message, now)

    def may_resume(self, record: GangRecord, job: Object, now: float) -> bool:
        """False for a new job while its operator may be creating a child from the old templates."""
        due = (to_seconds(job.metadata.creation_timestamp) or 0.0) + _CHILD_WAIT
        if now < due and adapter_for(job).awaits_children(job):
            self._wake_at(record.key, due)
            return False
        return True

    def pods_changed(self, record: GangRecord) -> None:
        """A review reads every pod, so a large gang's changes are let gather for a moment."""
        pause = min(len(record.pods) * _PAUSE_A_POD, 1.0)
        if pause < 0.01:
            self._transitions.wake(record.key)
        else:
            self._wake_at(record.key, time.time() + pause)

    def review_pods(self, record: GangRecord, now: float) -> PodWork:
        """Follow a gang's pods and nodes."""
        drained = drains.take_drained_pods(record, self._engine)
        work = self._follow_pods(record, drained, now)
        work.drained = drained
        return work

    def _follow_pods(self, record: GangRecord, drained: list[Pod], now: float) -> PodWork:
        job, admission = record.job, record.admission
        if admission is None or admission.reserved or record.is_unreadable:
            return PodWork()
        if job is None:
            if (found := standalone.as_bound(record, admission)) != admission:
                self._transitions.amend(record, found, now)
            return PodWork()
        if record.phase is Phase.QUOTA_RESERVED:
            self._follow_bindings(record, job, admission, now)
            # Once whole it is released in this same turn, as no further event need come.
            waits = record.phase is Phase.QUOTA_RESERVED
            return PodWork() if waits else self._follow_pods(record, drained, now)
        ranks = ranks_of(job, record.pods.values(), admission, record.status.closeknit.indexes)
        blockers = self._engine.release_blockers(record.key)
        if record.phase is not Phase.RELEASED:
            if escaped := _ungated_from_birth(job, ranks):
                message = (
                    f"Its operator created {escaped} without the scheduling gate that closeknit "
                    "put on the pod template, so its pods could not be placed together."
                )
                self._transitions.roll_back(record, message, now)
                return PodWork()
            whole = record.phase is Phase.RESUMED and all(each.complete for each in ranks)
            if not (whole and blockers.clear):
                self._await_release(record, ranks, blockers, now)
                # Evicted any earlier, a verification pod could be back before the gang is whole.
                return PodWork(evictions=blockers.evict if whole and record.admission else ())
            for each in ranks:
                each.start()
            self._transitions.release(record, sum(each.due for each in ranks), now)
        node_failures.note_drains(record, drained, blockers.lost, self._engine.policy, now)
        return self._run(record, admission, ranks, blockers, now)

    def _follow_bindings(
        self, record: GangRecord, job: Object, admission: Admission, now: float
    ) -> None:
        """Its placement is wherever kube-scheduler has bound its pods so far."""
        quota, sync, pods = admission.quota, self._transitions.sync, record.pods.values()
        held = {flavor for each in quota.pod_sets for flavor in each.flavors.values()}
        found = adopt(record.gang, job, pods, quota.cluster_queue, sync, quota.at, held)
        if found.nodes and found != admission:
            self._transitions.amend(record, found, now)

    def _check_time_limit(self, record: GangRecord, admission: Admission, now: float) -> None:
        limit = record.desired_workload.spec.maximum_execution_time_seconds
        if not limit or admission.reserved:
            return
        end = admission.quota.at + limit - record.status.accumulated_past_execution_time_seconds
        if now < end:
            self._wake_at(record.key, end)
            return
        record.update_spec(active=False)
        message = f"It was stopped after the {limit} s that its {keys.MAX_EXEC_TIME} label allows."
        self._transitions.evict(record, DEACTIVATED, message, now)
        self.derive(record, now)

    def _grounds(self, record: GangRecord, admission: Admission) -> tuple[str, str] | None:
        """Why its admission no longer stands: a reason and a message."""
        gang, job = record.gang, record.job
        if not record.desired_workload.spec.active:
            return DEACTIVATED, "Its Workload has spec.active set to false."
        waits = record.phase is Phase.ADMITTED or admission.reserved
        begun = not waits and not pod_groups.is_pod_group(record)
        if job and (suspend.is_paused(job) or (begun and record.suspended)):
            return JOB_SUSPENDED, "Its user suspended it."
        if record.desired_workload.spec.queue_name != record.status.closeknit.queue:
            return "QueueChanged", f"It was moved out of queue {record.status.closeknit.queue}."
        if record.is_unreadable:
            runs = job is None or any(map(node_of, record.pods.values()))
            return (
                None if runs else ("OutOfSync", "Its job cannot be read, and has no pod running.")
            )
        if admission.reserved and gang.blocked and gang.blocked not in (PAUSED, Stopping()):
            return "OutOfSync", gang.blocked.message()
        slots = {each.pod_set: each.count for each in admission.quota.pod_sets}
        needed = adapter_for(job).expected_pods(job) if job else {}
        # One that is admitted in part is made to fit as it is resumed.
        flexible = scaling_of(job, admitted=True) or (waits and is_partial(gang))
        grown = not flexible and any(n > slots.get(name, 0) for name, n in needed.items())
        grown = grown or pod_groups.has_outgrown(record, admission)
        unreleased = waits or record.phase is Phase.RESUMED
        reshaped = unreleased and gang.pod_sets != record.decided
        if job is None:
            grown = standalone.has_grown(record)
            reshaped = reshaped and not standalone.has_shrunk(record)
        # An adopted job runs before it is released.
        staying = (pod for pod in record.pods.values() if not pod.metadata.deletion_timestamp)
        if grown or (reshaped and not any(map(node_of, staying))):
            before, after = sum(slots.values()), sum(needed.values())
            change = "Its pods have changed since it was admitted."
            if grown and after > before:
                change = f"It was admitted with {plural(before, 'pod')}, and now asks for {after}."
            return "Resized", f"{change} The job was stopped, and waits to be placed again."
        return None

    def _await_release(
        self, record: GangRecord, ranks: list[Ranks], blockers: ReleaseBlockers, now: float
    ) -> None:
        if blockers.lost:
            self._note_progress(record, "lost", now)
            crowded = all(self._is_sound(name, now) for name in blockers.lost)
            if crowded and not self._is_overdue(record, _CROWDED_FOR, now):
                return
            message = (
                f"Its pods can no longer go to {listing(blockers.lost)}, so the job is requeued."
            )
            self._transitions.evict(record, Cause.NODE_FAILURES, message, now)
            return
        # Time spent on other pods' grace periods is not the gang's fault.
        others = blockers.leaving or blockers.follows
        waiting = bool(others) and not self._transitions.write_order.owes_intent(record.key)
        if waiting:  # Pods on other nodes than its own wake nothing.
            self._wake_at(record.key, now + 0.5)
        self._note_progress(record, (waiting, record.phase), now)
        limit = pod_groups.schedule_timeout(record) or self._engine.policy.timeouts.release
        if waiting or not self._is_overdue(record, limit, now):
            return
        have, need = (sum(len(r.pods) for r in ranks), sum(r.due for r in ranks))
        if record.phase is Phase.ADMITTED:
            cause = "Its job could not be resumed"
        elif have < need:
            cause = f"Only {have} of its {plural(need, 'pod')} had been created"
        elif blockers.evict:
            cause = f"Verification pods ({listing(blockers.evict)}) could not be evicted"
        else:
            cause = "The other scheduling gates on its pods were not removed"
        refusal = record.resume_error if record.phase is Phase.ADMITTED else ""
        message = f"{cause} within {limit:g} s, so no pod was released to a node. {refusal}"
        self._transitions.roll_back(record, message.rstrip(), now)

    def _is_sound(self, name: str, now: float) -> bool:
        node = self._engine.node(name)
        usable = node is not None and node.ready and not node.cordoned
        return usable and self._engine.health(name, now).verdict is not Verdict.FAULTY

    def _run(
        self,
        record: GangRecord,
        admission: Admission,
        ranks: list[Ranks],
        blockers: ReleaseBlockers,
        now: float,
    ) -> PodWork:
        # A job about to be marked complete keeps its ranks, so its Workload shows where it ran.
        asked = record.desired_workload.spec.pod_sets
        if any(each.expected for each in ranks) or (asked and not asked[0].count):
            for each in ranks:
                each.give_back()
        kept, quota = [(each.quota, each.placement) for each in ranks], admission.quota
        if kept != admission.placed:
            self._transitions.amend(record, Admission.of(quota.cluster_queue, kept, quota.at), now)
        pins = [pin for each in ranks for pin in each.pins()]
        record.update_own_status(indexes=written_indexes(ranks))
        if due := node_failures.gather(record, ranks, pins, blockers, self._engine, now):
            self._wake_at(record.key, due)
        self._transitions.sync_to_engine(record, now)
        gated = suspend.gates_its_pods(record.job)
        strays = [pod for each in ranks for pod in each.strays()] if gated else []
        self._await_running(record, ranks, strays, blockers, now)
        if self._engine.policy.pods_ready.blocks_admission:
            self._transitions.sync_to_engine(record, now)
        if record.admission is None:
            return PodWork()
        shut = {*blockers.lost, *(each.name for each in record.status.closeknit.bad_nodes)}
        # A pod that waits for its own old self may go; one that waits for a victim may not.
        others = set(blockers.leaving) - record.pods.keys()
        ready = [] if others or blockers.evict else [pin for pin in pins if pin[1] not in shut]
        return PodWork(ready, blockers.evict if pins else (), strays)

    def _await_running(
        self,
        record: GangRecord,
        ranks: list[Ranks],
        strays: list[Pod],
        blockers: ReleaseBlockers,
        now: float,
    ) -> None:
        # The engine keeps a stalled gang's deadline, and says what becomes of a node that is down.
        if record.status.unhealthy_nodes:
            record.since, record.progress = now, None
            # Having never run, it has no work to save by keeping its other nodes.
            if recovery_reason(record) == "WaitForStart" and (why := node_failures.refusal(record)):
                message = f"{why} No nearby node is free to replace it, so the job is requeued."
                self._transitions.evict(record, Cause.NODE_FAILURES, message, now)
            return
        policy, reason = self._engine.policy, recovery_reason(record)
        pods = [pod for each in ranks for _, pod in each.pods]
        running = sum(map(_is_running, pods)) - sum(map(_is_running, strays))
        counts = _is_ready if policy.pods_ready.needs_readiness else _is_running
        ready = sum(map(counts, pods)) - sum(map(counts, strays))
        need = sum(each.due for each in ranks)
        if ready >= need:
            self._mark_running(record, need, reason != "WaitForStart", now)
            return
        text = NOT_RUNNING if running < need else "Not all of its pods are ready."
        record.set_condition("PodsReady", False, reason, text, now)
        recovery = None if reason == "WaitForStart" else policy.pods_ready.recovery_timeout
        # A rollout to a bad image must not stop the old replicas.
        in_part = pod_groups.serves_in_part(record) or scaling_of(record.job, admitted=True)
        serves = running and reason != "WaitForStart" and in_part
        # Nor is a job stopped that was found running on quota alone, with some pods still pending.
        found = running and not suspend.gates_its_pods(record.job)
        if serves or recovery == 0 or (found and any(each.quota.quota_only for each in ranks)):
            record.since, record.progress = now, None
            return
        completed = record.job and adapter_for(record.job).completed(record.job)
        limit, own = recovery or policy.timeouts.start, pod_groups.schedule_timeout(record)
        # A new limit counts from when it was set, so that lowering it stops nobody at once.
        self._note_progress(record, (completed, bool(blockers.leaving), limit), now)
        if own and reason == "WaitForStart" and not all(pod.spec.node_name for pod in pods):
            limit = min(limit, own)
        if self._is_overdue(record, limit, now):
            state = "ran" if ready == running else "had become ready"
            message = f"Only {ready} of its {plural(need, 'pod')} {state} after {limit:g} s."
            self._transitions.roll_back(record, message, now)

    def _mark_running(self, record: GangRecord, pods: int, started: bool, now: float) -> None:
        record.since = record.progress = None
        if record.is_condition_true("PodsReady"):
            return
        reason = "Recovered" if started else "Started"
        record.set_condition("PodsReady", True, reason, "All of its pods run.", now)
        record.update(requeue_state=None)
        if not started:
            message = f"The whole job is running, with {plural(pods, 'pod')}."
            record.queue_event(reason, message)
            self._transitions.decision_log.started(record, message, now)

    def _note_progress(self, record: GangRecord, progress: object, now: float) -> None:
        """Restart its clock if that has changed, or if its operator is still creating its pods."""
        most = 0 if record.since is None else record.most_pods
        needed = sum(each.count for each in record.gang.pod_sets)
        record.most_pods = max(most, min(len(record.pods), needed))
        progress = progress, record.most_pods
        if record.since is None or progress != record.progress:
            record.since, record.progress = now, progress

    def _is_overdue(self, record: GangRecord, limit: float, now: float) -> bool:
        deadline = (record.since or now) + limit
        if now < deadline:
            self._wake_at(record.key, deadline)
        return now >= deadline


def _is_running(pod: Pod) -> bool:
    return pod.status.phase == "Running"


def _is_ready(pod: Pod) -> bool:
    return _is_running(pod) and is_condition_true(pod.status.conditions, "Ready")


def _ungated_from_birth(job: Object, ranks: list[Ranks]) -> str:
    """The pods that were made from other templates than the job's admitted ones, for a message."""
    if isinstance(job, PodGang) or not suspend.gates_its_pods(job):
        return ""
    pods = (pod for each in ranks for _, pod in each.pods if not is_gated(pod))
    names = [pod.metadata.name for pod in pods if keys.WORKLOAD not in pod.metadata.annotations]
    return listing(names) if names else ""
