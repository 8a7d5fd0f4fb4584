"""The adapter for JobSets."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Job, Pod, PodTemplate
from closeknit.apis.jobs import JobSet, ReplicatedJob
from closeknit.apis.meta import Object
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome, Runtimes, ending, number
from closeknit.jobs.batch import BatchJob
from closeknit.model import Repair

_PREFIX = "jobset.sigs.k8s.io/"
_ROLE = f"{_PREFIX}replicatedjob-name"
_JOB_INDEX = f"{_PREFIX}job-index"
_EXCLUSIVE = f"alpha.{_PREFIX}exclusive-topology"
_BATCH = BatchJob()


class JobSets(Adapter[JobSet]):
    """The adapter for a JobSet, which has a pod set for each replicated job."""

    kind = kinds.JOB_SET
    name_label = f"{_PREFIX}jobset-name"
    tracking_finalizer = _BATCH.tracking_finalizer

    def resolved(self, job: JobSet, descendants: Sequence[Object], runtimes: Runtimes) -> JobSet:
        return replace(job, children=tuple(each for each in descendants if isinstance(each, Job)))

    def pod_sets(self, job: JobSet) -> tuple[PodSet, ...]:
        return tuple(
            PodSet(_sliced(each), each.name, each.replicas * _width(each))
            for each in job.spec.replicated_jobs
        )

    def templates(self, job: JobSet) -> Mapping[str, PodTemplate]:
        return {each.name: each.template.spec.template for each in job.spec.replicated_jobs}

    def problem(self, job: JobSet) -> str | None:
        """Refuse exclusive placement, under which most pods are created only after one is bound."""
        metas = [job.metadata, *(each.template.metadata for each in job.spec.replicated_jobs)]
        metas += (each.metadata for each in self.templates(job).values())
        if any(_EXCLUSIVE in meta.annotations for meta in metas):
            return f"{_EXCLUSIVE} would fight the placement; use {keys.SLICE_LEVEL}"
        return None

    def template_field(self, job: JobSet, pod_set: str) -> str:
        return f"spec.replicatedJobs[{pod_set}].template.spec.template"

    def expected_pods(self, job: JobSet) -> Mapping[str, int]:
        return {each.name: _expected(job, each) for each in job.spec.replicated_jobs}

    def reserved_pods(self, job: JobSet) -> Mapping[str, int]:
        """A JobSet that can restart keeps every rank, since a restart runs finished Jobs again."""
        policy = job.spec.failure_policy
        endless = any(rule.action.endswith("IgnoreMaxRestarts") for rule in policy.rules)
        if policy.max_restarts or endless:
            return {each.name: each.replicas * _width(each) for each in job.spec.replicated_jobs}
        return self.expected_pods(job)

    def pods_at_first(self, job: JobSet) -> Mapping[str, int]:
        in_order = job.spec.startup_policy.startup_policy_order == "InOrder"
        later = job.spec.replicated_jobs[1:]
        return {each.name: 0 for each in later if in_order or each.depends_on}

    def outcome(self, job: JobSet) -> Outcome | None:
        return ending(job.status.conditions, "Completed")

    def slot(self, job: JobSet, pod: Pod) -> tuple[str, int | None]:
        name = pod.metadata.labels.get(_ROLE, "")
        role = next((each for each in job.spec.replicated_jobs if each.name == name), None)
        if role is None:
            return name, None
        outer, width = number(pod, _JOB_INDEX), _width(role)
        inner = 0 if width == 1 else _BATCH.slot(_job(role), pod)[1]
        # With more completions than pods, an index does not identify a rank.
        in_turns = width > 1 and (role.template.spec.completions or 0) > width
        if outer is None or inner is None or in_turns:
            return name, None
        return name, outer * width + inner

    def repair(self, job: JobSet) -> Repair:
        allowed = (_BATCH.repair(_job(each)) for each in job.spec.replicated_jobs)
        return min(allowed, key=list(Repair).index, default=Repair.NONE)

    def completed(self, job: JobSet) -> int:
        return sum(map(_BATCH.completed, job.children))

    def suspended(self, job: JobSet) -> bool:
        return job.spec.suspend

    def stopped(self, job: JobSet) -> bool:
        return not any(each.active for each in job.status.replicated_jobs_status)

    def child_edits(self, job: JobSet) -> Sequence[tuple[Job, PodTemplate]]:
        return pruned_children(job, {})

    def edited(self, job: JobSet, suspend: bool, templates: Mapping[str, PodTemplate]) -> JobSet:
        roles = tuple(
            with_template(each, templates[each.name]) if each.name in templates else each
            for each in job.spec.replicated_jobs
        )
        return replace(job, spec=replace(job.spec, suspend=suspend, replicated_jobs=roles))


def pruned_children(
    job: JobSet, patches: Mapping[str, PodTemplate]
) -> list[tuple[Job, PodTemplate]]:
    """The suspended Jobs that select on labels which their templates, so patched, no longer name.

    JobSet only ever adds to its Jobs' node selectors. An old key would keep their pods unbound.
    """
    wanted = {r.name: r.template.spec.template.spec.node_selector for r in job.spec.replicated_jobs}
    edits = []
    for child in job.children:
        role, template = child.metadata.labels.get(_ROLE, ""), child.spec.template
        selector = wanted.get(role, {}) | patches.get(role, PodTemplate()).spec.node_selector
        if child.spec.suspend and template.spec.node_selector.keys() - selector.keys():
            spec = replace(template.spec, node_selector=selector)
            edits.append((child, replace(template, spec=spec)))
    return edits


def with_template(role: ReplicatedJob, template: PodTemplate, **spec: object) -> ReplicatedJob:
    """The replicated job with this pod template. `spec` is any further change to its Jobs."""
    changed = replace(role.template.spec, template=template, **spec)
    return replace(role, template=replace(role.template, spec=changed))


def _job(role: ReplicatedJob) -> Job:
    return Job(spec=role.template.spec)


def _width(role: ReplicatedJob) -> int:
    return _BATCH.pod_sets(_job(role))[0].count


def _sliced(role: ReplicatedJob) -> PodTemplate:
    """The pod template, with a default slice size of one Job, as in Kueue."""
    template = role.template.spec.template
    if keys.SLICE_LEVEL not in template.metadata.annotations:
        return template
    annotations = {keys.SLICE_SIZE: str(_width(role))} | template.metadata.annotations
    return replace(template, metadata=replace(template.metadata, annotations=annotations))


def _expected(job: JobSet, role: ReplicatedJob) -> int:
    """How many pods a replicated job still needs.

    A failed Job keeps its ranks, since the JobSet may recreate it.
    """
    children = [each for each in job.children if each.metadata.labels.get(_ROLE) == role.name]
    width = _width(role)
    if not children:
        tallies = job.status.replicated_jobs_status
        done = sum(each.succeeded for each in tallies if each.name == role.name)
        return max(0, role.replicas - done) * width
    left = {"Succeeded": 0, "Failed": width}
    spare = sum(
        width - left.get(_BATCH.outcome(each) or "", _BATCH.expected_pods(each)[keys.MAIN])
        for each in children
    )
    return max(0, role.replicas * width - spare)
