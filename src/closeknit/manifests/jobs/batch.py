"""The batch Job."""

import re
from collections.abc import Mapping

from closeknit.manifests import kinds
from closeknit.manifests.jobs.adapter import Adapter, Outcome
from closeknit.manifests.names import MAIN
from closeknit.manifests.scalars import to_seconds
from closeknit.manifests.wire import holds
from closeknit.manifests.wire_core import Job, Pod
from closeknit.manifests.wire_workload import PodSet

INDEX = "batch.kubernetes.io/job-completion-index"
_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
_UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")


class BatchJob(Adapter[Job]):
    kind = kinds.JOB

    def pod_sets(self, job: Job) -> tuple[PodSet, ...]:
        spec = job.spec
        most = spec.parallelism if spec.completions is None else spec.completions
        return (PodSet(spec.template, MAIN, min(spec.parallelism, most)),)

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
        return dict.fromkeys(_NAME_LABELS, job.metadata.name)

    def suspended(self, job: Job) -> bool:
        return job.spec.suspend

    def outcome(self, job: Job) -> Outcome | None:
        if holds(job.status.conditions, "Complete"):
            return "Succeeded"
        return "Failed" if holds(job.status.conditions, "Failed") else None

    def started_at(self, job: Job) -> float | None:
        return to_seconds(job.status.start_time)

    def time_limit(self, job: Job) -> float | None:
        return job.spec.active_deadline_seconds

    def owner_of(self, pod: Pod) -> tuple[str, str] | None:
        if owner := pod.metadata.owner:
            ours = owner.kind == self.kind.name and owner.api_version in ("", self.kind.api_version)
            return (owner.name, owner.uid) if ours else None
        labels = pod.metadata.labels
        name = next((labels[key] for key in _NAME_LABELS if key in labels), None)
        uid = next((labels[key] for key in _UID_LABELS if key in labels), "")
        return (name, uid) if name else None

    def slot(self, job: Job, pod: Pod) -> tuple[str, int | None]:
        index = pod.metadata.labels.get(INDEX) or pod.metadata.annotations.get(INDEX, "")
        return MAIN, int(index) if re.fullmatch(r"[0-9]{1,9}", index) else None


def _count_indexes(ranges: str) -> int:
    """4 for `1,3-5`."""
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", ranges)
    return sum(int(last or first) - int(first) + 1 for first, last in spans)
