"""Acts on what a gang's admission checks have said: a retry, a rejection, or a pass in vain."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.scalars import to_seconds, to_time
from closeknit.apis.workload import CheckState, PodSetUpdate, RequeueState
from closeknit.controller.lifecycle.provisioning import Provisioning
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state import check_list
from closeknit.controller.state.evictions import CHECK_RETRY, DEACTIVATED
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.check_states import (
    READY,
    REJECTED,
    RETRY,
    clash,
    merged,
    passed_updates,
)
from closeknit.model.text import quote


class Verdicts:
    """The part of a gang's review that concerns its admission checks. The engine acts on a pass."""

    def __init__(self, transitions: Transitions, wake_at: Callable[[str, float], None]) -> None:
        self.provisioning = Provisioning(transitions)
        self._transitions, self._engine = transitions, transitions.engine
        self._wake_at = wake_at

    def review(self, record: GangRecord, now: float) -> None:
        if record.is_unreadable:
            return
        if not record.is_admitted:
            check_list.follow_queue(record, self._transitions.sync, now)
        if record.status.admission_checks:
            self.provisioning.answer(record, now)
        if record.is_reserved:
            self._await_room(record, now)
        if record.status.admission_checks and record.desired_workload.spec.active:
            self._obey(record, now)

    def _obey(self, record: GangRecord, now: float) -> None:
        states = self._binding(record)
        if rejected := [each for each in states if each.state == REJECTED]:
            message = _told(rejected, "rejected it")
            record.queue_event("AdmissionCheckRejected", message, warning=True)
            self._deactivate(record, message, now)
        elif not record.is_admitted and (problem := self._clash(record)):
            message = f"The podSetUpdates of its admission checks cannot be applied: {problem}."
            self._deactivate(record, message, now)
        elif retries := [each for each in states if each.state == RETRY]:
            backoff, until = (
                record.status.requeue_state or RequeueState(),
                check_list.retry_at(record),
            )
            if until and until > max(now, to_seconds(backoff.requeue_at) or 0):
                record.update(requeue_state=replace(backoff, requeue_at=to_time(until)))
            if record.admission:
                self._transitions.evict(
                    record, CHECK_RETRY, _told(retries, "asks for a retry"), now
                )

    def _binding(self, record: GangRecord) -> list[CheckState]:
        """A running job keeps the entry of a check that its queue has dropped, to no effect."""
        name = self._engine.cluster_queue_of(record.gang)
        queue = self._transitions.sync.value(kinds.CLUSTER_QUEUE, name)
        named = {rule.check for rule in queue.checks} if queue else set()
        return [each for each in record.status.admission_checks if each.name in named]

    def _deactivate(self, record: GangRecord, message: str, now: float) -> None:
        record.update_spec(active=False)
        self._transitions.evict(record, DEACTIVATED, message, now)

    def _clash(self, record: GangRecord) -> str | None:
        """Where an update contradicts the pods' template, their flavors or an earlier update."""
        given = [
            PodSetUpdate(each.name, meta.labels, meta.annotations, each.template.spec.node_selector)
            for each in record.desired_workload.spec.pod_sets
            for meta in [each.template.metadata]
        ]
        for share in record.admission.quota.pod_sets if record.admission else ():
            for flavor in filter(None, map(self._engine.flavor, share.flavors.values())):
                given.append(PodSetUpdate(share.pod_set, node_selector=dict(flavor.node_labels)))
        for update in passed_updates(record.status):
            if problem := clash(merged(given, update.name), update):
                return problem
            given.append(update)
        return None

    def _await_room(self, record: GangRecord, now: float) -> None:
        """Take back the quota of a gang that has passed, if its room is not going to come."""
        if any(each.state != READY for each in record.status.admission_checks):
            record.since = None
            return
        record.since, limit = record.since or now, self._engine.policy.timeouts.start
        if now >= record.since + limit:
            refusal = self._engine.refusal(record.key, now)
            message = f"It found no room within {limit:g} s. {refusal.message()}"
            if self.provisioning.give_up(record, message, now):
                return
            if refusal.never:
                self._transitions.roll_back(record, message, now)
                return
            record.since = now
        self._wake_at(record.key, record.since + limit)


def _told(states: Iterable[CheckState], verb: str) -> str:
    reasons = ((each.name, quote(each.message).rstrip(".")) for each in states)
    return " ".join(
        f"AdmissionCheck {name} {verb}{': ' * bool(why)}{why}." for name, why in reasons
    )
