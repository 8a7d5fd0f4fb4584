"""The adapter for Kubeflow's TrainJob."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from closeknit.apis import jobs as wire
from closeknit.apis import keys, kinds
from closeknit.apis.core import Job, Pod, PodSpec, PodTemplate, Requirements
from closeknit.apis.jobs import JobSet, JobSetSpec, ReplicatedJob, TrainJob
from closeknit.apis.meta import Meta, Object
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import GATE, Adapter, Outcome, Runtimes, ending
from closeknit.jobs.injection import Added, added_to, strip
from closeknit.jobs.jobset import JobSets, pruned_children, with_template
from closeknit.model import Repair

MANAGER = f"{keys.OURS}admission"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and of MPI's workers."""
_SETS = JobSets()
_EMPTY = JobSet(spec=JobSetSpec())


class TrainJobs(Adapter[TrainJob]):
    """The adapter for a TrainJob.

    It reads the job's JobSet, and edits it through a runtime patch. The runtime is read only until
    the JobSet exists, since Trainer keeps a snapshot and ignores later edits of the runtime.
    """

    kind = kinds.TRAIN_JOB
    name_label = _SETS.name_label
    tracking_finalizer = _SETS.tracking_finalizer
    # For a moment after Trainer's upgrade, its old schema would prune the gate and yet resume.
    strict_patches = True

    def resolved(
        self, job: TrainJob, descendants: Sequence[Object], runtimes: Runtimes
    ) -> TrainJob:
        made = next((each for each in descendants if isinstance(each, JobSet)), None)
        job_set = _as_submitted(job, made) if made else _predicted(job, runtimes)
        return replace(job, job_set=job_set and _SETS.resolved(job_set, descendants, runtimes))

    def problem(self, job: TrainJob) -> str | None:
        problem = _SETS.problem(job.job_set or _EMPTY)
        return problem and f"in its runtime, {problem}"

    def lacks(self, job: TrainJob) -> str | None:
        ref = job.spec.runtime_ref
        return None if job.job_set else f"{ref.kind} {ref.name} does not exist."

    def pod_sets(self, job: TrainJob) -> tuple[PodSet, ...]:
        return _SETS.pod_sets(job.job_set or _EMPTY)

    def templates(self, job: TrainJob) -> Mapping[str, PodTemplate]:
        """The base of our patch: the two fields that an admission adds to."""
        if job.job_set is None:  # The patch must be removable even then.
            return _our_patch(job)
        return {
            name: PodTemplate(
                spec=PodSpec(node_selector=t.spec.node_selector, tolerations=t.spec.tolerations)
            )
            for name, t in _SETS.templates(job.job_set).items()
        }

    def gates_pods(self, job: TrainJob) -> bool:
        return bool(_our_patch(job))

    def template_field(self, job: TrainJob, pod_set: str) -> str:
        return f"its runtime's replicatedJobs[{pod_set}].template.spec.template"

    def expected_pods(self, job: TrainJob) -> Mapping[str, int]:
        return _SETS.expected_pods(job.job_set or _EMPTY)

    def reserved_pods(self, job: TrainJob) -> Mapping[str, int]:
        return _SETS.reserved_pods(job.job_set or _EMPTY)

    def pods_at_first(self, job: TrainJob) -> Mapping[str, int]:
        return _SETS.pods_at_first(job.job_set or _EMPTY)

    def outcome(self, job: TrainJob) -> Outcome | None:
        return ending(job.status.conditions, "Complete")

    def time_limit(self, job: TrainJob) -> float | None:
        return job.spec.active_deadline_seconds or None

    def slot(self, job: TrainJob, pod: Pod) -> tuple[str, int | None]:
        return _SETS.slot(job.job_set or _EMPTY, pod)

    def repair(self, job: TrainJob) -> Repair:
        return _SETS.repair(job.job_set or _EMPTY)

    def completed(self, job: TrainJob) -> int:
        return _SETS.completed(job.job_set or _EMPTY)

    def suspended(self, job: TrainJob) -> bool:
        return job.spec.suspend

    def stopped(self, job: TrainJob) -> bool:
        return not any(each.active for each in job.status.jobs_status)

    def child_edits(self, job: TrainJob) -> Sequence[tuple[Job, PodTemplate]]:
        return pruned_children(job.job_set or _EMPTY, _our_patch(job))

    def edited(
        self, job: TrainJob, suspend: bool, templates: Mapping[str, PodTemplate]
    ) -> TrainJob:
        patches = job.spec.runtime_patches
        if templates:
            patches = tuple(each for each in patches if each.manager != MANAGER)
        roles = tuple(
            wire.ReplicatedJobPatch(name, wire.JobPatch(wire.JobPatchSpec(template)))
            for name, template in templates.items()
            if GATE in template.spec.scheduling_gates
        )
        if roles:
            # The JobSet lags behind the job, so it carries its own note of what was added to it.
            note = Meta(
                annotations={keys.INJECTED: job.metadata.annotations.get(keys.INJECTED, "")}
            )
            patch = wire.RuntimeSpecPatch(wire.JobSetPatch(wire.JobSetPatchSpec(roles), note))
            # To add a missing time, Trainer's webhook rewrites the whole job. That respells a
            # quantity such as 8 as "8", which its CRD refuses as a change to an immutable field.
            patches += (wire.RuntimePatch(MANAGER, patch, job.metadata.creation_timestamp),)
        return replace(job, spec=replace(job.spec, suspend=suspend, runtime_patches=patches))


def _our_patch(job: TrainJob) -> dict[str, PodTemplate]:
    return {name: template for manager, name, template in _patches(job) if manager == MANAGER}


def _patches(job: TrainJob) -> Iterator[tuple[str, str, PodTemplate]]:
    """Each patch of a pod template, with its manager and the name of its replicated job."""
    for patch in job.spec.runtime_patches:
        for role in patch.training_runtime_spec.template.spec.replicated_jobs:
            yield patch.manager, role.name, role.template.spec.template


def _as_submitted(job: TrainJob, made: JobSet) -> JobSet:
    """Its JobSet without our patch, and with others' patches that Trainer has yet to apply."""
    added = added_to(made) or added_to(job)
    templates = {
        name: _with_patches(job, name, strip(template, added.get(name, Added())))
        for name, template in _SETS.templates(made).items()
    }
    return _SETS.edited(made, made.spec.suspend, templates)


def _predicted(job: TrainJob, runtimes: Runtimes) -> JobSet | None:
    """The JobSet that Trainer will create, if the job's runtime exists."""
    ref = job.spec.runtime_ref
    local = ref.kind == kinds.TRAINING_RUNTIME.name
    runtime = runtimes.get(f"{job.metadata.namespace}/{ref.name}" if local else ref.name)
    if runtime is None:
        return None
    template = runtime.spec.template
    roles = tuple(_role(job, runtime.spec.ml_policy, r) for r in template.spec.replicated_jobs)
    return JobSet(
        metadata=template.metadata,
        spec=replace(template.spec, replicated_jobs=roles),
        status=wire.JobSetStatus(replicated_jobs_status=job.status.jobs_status),
    )


def _with_patches(job: TrainJob, role: str, template: PodTemplate) -> PodTemplate:
    for manager, name, patch in _patches(job):
        if name == role and manager != MANAGER:
            template = _patched(template, patch)
    return template


def _role(job: TrainJob, policy: wire.MLPolicy | None, role: ReplicatedJob) -> ReplicatedJob:
    template = _with_patches(job, role.name, role.template.spec.template)
    trains = role.template.metadata.labels.get(_STEP) == "trainer"
    mpi, asked = policy and policy.mpi, job.spec.trainer.num_nodes
    beside_launcher = bool(mpi and mpi.run_launcher_as_node and role.name == _NODE)
    count = policy.num_nodes if policy and trains else role.template.spec.parallelism
    if asked is not None and (role.name == _NODE if mpi else trains):
        count = max(asked - 1, 1) if beside_launcher else asked
    if (policy and trains) or beside_launcher:
        template = _with_resources(template, job.spec.trainer.resources_per_node)
    role = with_template(role, template, parallelism=count, completions=count)
    return replace(role, replicas=1) if trains else role


def _patched(template: PodTemplate, patch: PodTemplate) -> PodTemplate:
    meta, spec = template.metadata, template.spec
    meta = replace(
        meta,
        labels=meta.labels | patch.metadata.labels,
        annotations=meta.annotations | patch.metadata.annotations,
    )
    spec = replace(
        spec,
        node_selector=spec.node_selector | patch.spec.node_selector,
        affinity=patch.spec.affinity or spec.affinity,
        tolerations=patch.spec.tolerations or spec.tolerations,
        scheduling_gates=tuple(dict.fromkeys(spec.scheduling_gates + patch.spec.scheduling_gates)),
        volumes=tuple({v.name: v for v in spec.volumes + patch.spec.volumes}.values()),
    )
    return PodTemplate(meta, spec)


def _with_resources(template: PodTemplate, asked: Requirements) -> PodTemplate:
    def merged(base: Requirements) -> Requirements:
        return replace(
            base, requests=base.requests | asked.requests, limits=base.limits | asked.limits
        )

    containers = tuple(
        replace(each, resources=merged(each.resources)) if each.name == _NODE else each
        for each in template.spec.containers
    )
    return replace(template, spec=replace(template.spec, containers=containers))
