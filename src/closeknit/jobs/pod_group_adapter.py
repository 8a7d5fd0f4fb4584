"""The adapter for gangs of gated pods, which have no job to suspend."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod, PodTemplate
from closeknit.apis.jobs import PodGang
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome
from closeknit.jobs.batch import BatchJob
from closeknit.model import Repair


class PodGangs(Adapter[PodGang]):
    """The adapter for a `PodGang`, which lets a pod group be treated as a job."""

    kind = kinds.POD_GANG
    tracking_finalizer = BatchJob.tracking_finalizer

    def pod_sets(self, job: PodGang) -> tuple[PodSet, ...]:
        held = {each.name: each for each in job.held}
        present = [
            replace(each, count=max(each.count, held.pop(each.name, each).count))
            for each in job.pod_sets
        ]
        return (*present, *held.values())

    def template_field(self, job: PodGang, pod_set: str) -> str:
        if job.kind == kinds.LEADER_WORKER_SET.name:
            role = "leader" if pod_set == "leader" else "worker"
            return f"spec.leaderWorkerTemplate.{role}Template"
        usual = "spec.template" if job.kind == kinds.STATEFUL_SET.name else "pod"
        return job.template_fields.get(pod_set, usual)

    def problem(self, job: PodGang) -> str | None:
        return job.problem

    def lacks(self, job: PodGang) -> str | None:
        return job.lacks

    def expected_pods(self, job: PodGang) -> Mapping[str, int]:
        return {s.name: s.count - job.succeeded.get(s.name, 0) for s in self.pod_sets(job)}

    def reserved_pods(self, job: PodGang) -> Mapping[str, int]:
        if job.restarts:
            return {each.name: each.count for each in self.pod_sets(job)}
        return self.expected_pods(job)

    def pods_at_first(self, job: PodGang) -> Mapping[str, int]:
        return job.at_first

    def one_by_one(self, job: PodGang) -> bool:
        return job.one_by_one and bool(job.at_first)

    def pod_labels(self, job: PodGang) -> Mapping[str, str]:
        """The label by which surplus pods, or a StatefulSet's other gangs, find the gang."""
        if job.part_of:
            return {keys.PART_OF: job.part_of}
        return {keys.GANG: job.metadata.uid} if job.followers else {}

    def outcome(self, job: PodGang) -> Outcome | None:
        return job.outcome

    def slot(self, job: PodGang, pod: Pod) -> tuple[str, int | None]:
        return job.slots.get(pod.metadata.name, ("", None))

    def repair(self, job: PodGang) -> Repair:
        return job.repair

    def completed(self, job: PodGang) -> int:
        return sum(job.succeeded.values())

    def index_done(self, job: PodGang) -> Callable[[int], bool]:
        return lambda index: index not in (job.ordinals or ())

    def renumbers(self, job: PodGang) -> bool:
        """A StatefulSet's indexes count from its `ordinals.start`."""
        return job.ordinals is not None

    def suspended(self, job: PodGang) -> bool:
        return not job.released

    def edited(self, job: PodGang, suspend: bool, templates: Mapping[str, PodTemplate]) -> PodGang:
        """Change nothing: a pod group is started and stopped through its pods."""
        return job
