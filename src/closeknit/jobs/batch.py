"""The adapter for batch Jobs."""

import re
from bisect import bisect
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.core import Job, Pod, PodConditionPattern, PodTemplate
from closeknit.apis.keys import MAIN
from closeknit.apis.meta import is_condition_true
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSet
from closeknit.jobs import sizing
from closeknit.jobs.adapter import Adapter, Outcome, ending, number
from closeknit.jobs.injection import added_to
from closeknit.model import Repair
from closeknit.model.gangs import Scaling

INDEX = "batch.kubernetes.io/job-completion-index"
_DISRUPTED = PodConditionPattern("DisruptionTarget")
_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")


class BatchJob(Adapter[Job]):
    """The adapter for a batch Job, which has one pod set."""

    kind = kinds.JOB
    tracking_finalizer = "batch.kubernetes.io/job-tracking"

    def pod_sets(self, job: Job) -> tuple[PodSet, ...]:
        spec = job.spec
        most = spec.parallelism if spec.completions is None else spec.completions
        count, least = min(spec.parallelism, most), sizing.min_parallelism(job)
        return (PodSet(spec.template, MAIN, count, least if least and least <= count else None),)

    def problem(self, job: Job) -> str | None:
        return sizing.problem(job)

    def scaling(self, job: Job) -> Mapping[str, Scaling]:
        """One whose parallelism was lowered at its admission would make no pods to grow with."""
        if not sizing.is_elastic(job) or any(each.reduced for each in added_to(job).values()):
            return {}
        return {MAIN: Scaling(sizing.min_parallelism(job) or 1)}

    def template_field(self, job: Job, pod_set: str) -> str:
        return "spec.template"

    def expected_pods(self, job: Job) -> Mapping[str, int]:
        spec, status = job.spec, job.status
        if spec.completions is not None:
            left = spec.completions - status.succeeded - _count_indexes(status.failed_indexes)
        else:
            # A work queue starts no more pods once any has succeeded.
            left = status.active if status.succeeded else spec.parallelism
        return {MAIN: max(0, min(spec.parallelism, left))}

    def pod_labels(self, job: Job) -> Mapping[str, str]:
        meta = job.metadata
        uids = dict.fromkeys(UID_LABELS, meta.uid or meta.key)
        return dict.fromkeys(_NAME_LABELS, meta.name) | uids

    def suspended(self, job: Job) -> bool:
        return job.spec.suspend

    def outcome(self, job: Job) -> Outcome | None:
        return ending(job.status.conditions, "Complete")

    def started_at(self, job: Job) -> float | None:
        return to_seconds(job.status.start_time)

    def time_limit(self, job: Job) -> float | None:
        return job.spec.active_deadline_seconds

    def owner_of(self, pod: Pod) -> tuple[str, str] | None:
        if pod.metadata.owner:
            return super().owner_of(pod)
        labels = pod.metadata.labels
        name = next((labels[key] for key in _NAME_LABELS if key in labels), None)
        uid = next((labels[key] for key in UID_LABELS if key in labels), "")
        return (name, uid) if name else None

    def slot(self, job: Job, pod: Pod) -> tuple[str, int | None]:
        return MAIN, number(pod, INDEX)

    def repair(self, job: Job) -> Repair:
        spec = job.spec
        rules = (r for r in spec.pod_failure_policy.rules if _DISRUPTED in r.on_pod_conditions)
        action = next((rule.action for rule in rules), "Count")
        if action == "Ignore":
            return Repair.SLICES
        # A job that allows no failure expects all its pods to stop together.
        allows_none = 0 in (spec.backoff_limit, spec.backoff_limit_per_index)
        return Repair.NONE if allows_none or action != "Count" else Repair.NODES

    def completed(self, job: Job) -> int:
        return job.status.succeeded

    def index_done(self, job: Job) -> Callable[[int], bool]:
        spans = sorted(_spans(f"{job.status.completed_indexes},{job.status.failed_indexes}"))
        if job.spec.completion_mode == "Indexed" and job.spec.completions is not None:
            spans.append((job.spec.completions, 2**31))

        def done(index: int) -> bool:
            after = bisect(spans, index, key=lambda span: span[0])
            return after > 0 and index <= spans[after - 1][1]

        return done

    def stopped(self, job: Job) -> bool:
        status = job.status
        return not (status.active or _is_ending(job)) and (
            not status.start_time or is_condition_true(status.conditions, "Suspended")
        )

    def interrupted(self, job: Job) -> Job:
        """Kubernetes cannot mark a Job as ended without the start time that `unlocked` removes."""
        if job.status.start_time or not _is_ending(job):
            return job
        return replace(job, status=replace(job.status, start_time=job.metadata.creation_timestamp))

    def edited(self, job: Job, suspend: bool, templates: Mapping[str, PodTemplate]) -> Job:
        template = templates.get(MAIN, job.spec.template)
        return replace(job, spec=replace(job.spec, suspend=suspend, template=template))

    def unlocked(self, job: Job) -> Job:
        return replace(job, status=replace(job.status, start_time=None))


def _is_ending(job: Job) -> bool:
    conditions = job.status.conditions
    return any(is_condition_true(conditions, c) for c in ("SuccessCriteriaMet", "FailureTarget"))


def _spans(ranges: str) -> list[tuple[int, int]]:
    """Parse index ranges: `1,3-5` gives (1, 1) and (3, 5)."""
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", ranges)
    return [(int(first), int(last or first)) for first, last in spans]


def _count_indexes(ranges: str) -> int:
    return sum(last - first + 1 for first, last in _spans(ranges))
