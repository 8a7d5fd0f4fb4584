"""The adapter for Kubeflow's TrainJob."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from closeknit.apis import jobs as wire
from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod, PodSpec, PodTemplate, Requirements
from closeknit.apis.jobs import JobSet, JobSetSpec, ReplicatedJob, TrainJob
from closeknit.apis.meta import Object
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import GATE, Adapter, Outcome, Runtimes, ending
from closeknit.jobs.jobset import JobSets, with_template
from closeknit.model import Repair

MANAGER = f"{keys.OURS}admission"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and of MPI's workers."""
_SETS = JobSets()
_EMPTY = JobSet(spec=JobSetSpec())


class TrainJobs(Adapter[TrainJob]):
    """The adapter for a TrainJob.

    It reads the JobSet that the runtime describes, and edits it through a runtime patch.
    """

    kind = kinds.TRAIN_JOB
    name_label = _SETS.name_label
    tracking_finalizer = _SETS.tracking_finalizer

    def resolved(
        self, job: TrainJob, descendants: Sequence[Object], runtimes: Runtimes
    ) -> TrainJob:
        ref = job.spec.runtime_ref
        local = ref.kind == kinds.TRAINING_RUNTIME.name
        runtime = runtimes.get(f"{job.metadata.namespace}/{ref.name}" if local else ref.name)
        if runtime:
            spec = runtime.spec.template.spec
            roles = tuple(_role(job, runtime.spec.ml_policy, r) for r in spec.replicated_jobs)
            status = wire.JobSetStatus(replicated_jobs_status=job.status.jobs_status)
            made: JobSet | None = JobSet(
                metadata=runtime.spec.template.metadata,
                spec=replace(spec, replicated_jobs=roles),
                status=status,
            )
        else:
            # A job outlives its runtime, in the JobSet that was made from it.
            made = next((each for each in descendants if isinstance(each, JobSet)), None)
        return replace(job, job_set=made and _SETS.resolved(made, descendants, runtimes))

    def lacks(self, job: TrainJob) -> str | None:
        ref = job.spec.runtime_ref
        return None if job.job_set else f"{ref.kind} {ref.name} does not exist."

    def pod_sets(self, job: TrainJob) -> tuple[PodSet, ...]:
        return _SETS.pod_sets(job.job_set or _EMPTY)

    def templates(self, job: TrainJob) -> Mapping[str, PodTemplate]:
        """The base of our patch: only the tolerations, since a patch replaces that list whole."""
        if job.job_set is None:  # The patch must be removable even then.
            return _our_patch(job)
        return {
            each.name: PodTemplate(spec=PodSpec(tolerations=each.template.spec.tolerations))
            for each in self.pod_sets(job)
        }

    def gates_pods(self, job: TrainJob) -> bool:
        return bool(_our_patch(job))

    def template_field(self, job: TrainJob, pod_set: str) -> str:
        return f"its runtime's replicatedJobs[{pod_set}].template.spec.template"

    def expected_pods(self, job: TrainJob) -> Mapping[str, int]:
        return _SETS.expected_pods(job.job_set or _EMPTY)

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
            patch = wire.RuntimeSpecPatch(wire.JobSetPatch(wire.JobSetPatchSpec(roles)))
            patches += (wire.RuntimePatch(MANAGER, patch),)
        return replace(job, spec=replace(job.spec, suspend=suspend, runtime_patches=patches))


def _our_patch(job: TrainJob) -> dict[str, PodTemplate]:
    return {
        role.name: role.template.spec.template
        for patch in job.spec.runtime_patches
        if patch.manager == MANAGER
        for role in patch.training_runtime_spec.template.spec.replicated_jobs
    }


def _role(job: TrainJob, policy: wire.MLPolicy | None, role: ReplicatedJob) -> ReplicatedJob:
    template = role.template.spec.template
    for patch in job.spec.runtime_patches:
        for each in patch.training_runtime_spec.template.spec.replicated_jobs:
            if each.name == role.name and patch.manager != MANAGER:
                template = _patched(template, each.template.spec.template)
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
        scheduling_gates=spec.scheduling_gates + patch.spec.scheduling_gates,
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
