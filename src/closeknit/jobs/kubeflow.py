"""The adapters for Kubeflow's PyTorchJob and MPIJob, which have a pod set for each replica type."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Job, Pod, PodTemplate
from closeknit.apis.jobs import MPIJob, PyTorchJob
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome, Runtimes, ending, is_gated, number
from closeknit.jobs.injection import without
from closeknit.model import Repair
from closeknit.model.text import listing

K = TypeVar("K", bound=PyTorchJob | MPIJob)

_PREFIX = "training.kubeflow.org/"
REPLICA_INDEX = f"{_PREFIX}replica-index"
_LAUNCHER, _WORKER = "launcher", "worker"


class _Kubeflow(Adapter[K]):
    name_label = f"{_PREFIX}job-name"
    field: str
    default_counts: Mapping[str, int]
    """Its replica types in rank order, with the count that each has where none is given."""

    def pod_sets(self, job: K) -> tuple[PodSet, ...]:
        return tuple(
            PodSet(role.template, name.lower(), count if role.replicas is None else role.replicas)
            for name, count in self.default_counts.items()
            if (role := job.spec.roles.get(name))
        )

    def problem(self, job: K) -> str | None:
        if unknown := sorted(job.spec.roles.keys() - self.default_counts.keys()):
            return f"{self.field}.{unknown[0]} is unknown; use {listing(list(self.default_counts))}"
        return None

    def template_field(self, job: K, pod_set: str) -> str:
        return f"{self.field}.{pod_set.title()}.template"

    def expected_pods(self, job: K) -> Mapping[str, int]:
        # Suspension deletes the pods that have succeeded too, and they are all made again.
        tallies = {} if self.suspended(job) else job.status.replica_statuses
        done = {name.lower(): tally.succeeded for name, tally in tallies.items()}
        return {s.name: max(0, s.count - done.get(s.name, 0)) for s in self.pod_sets(job)}

    def outcome(self, job: K) -> Outcome | None:
        return ending(job.status.conditions, "Succeeded")

    def started_at(self, job: K) -> float | None:
        return None if self.suspended(job) else to_seconds(job.status.start_time)

    def priority_class(self, job: K) -> str:
        return job.spec.run_policy.scheduling_policy.priority_class

    def time_limit(self, job: K) -> float | None:
        return job.spec.run_policy.active_deadline_seconds

    def completed(self, job: K) -> int:
        return sum(each.succeeded for each in job.status.replica_statuses.values())

    def suspended(self, job: K) -> bool:
        return job.spec.run_policy.suspend

    def edited(self, job: K, suspend: bool, templates: Mapping[str, PodTemplate]) -> K:
        roles = {
            name: replace(role, template=templates.get(name.lower(), role.template))
            for name, role in job.spec.roles.items()
        }
        policy = replace(job.spec.run_policy, suspend=suspend)
        return replace(job, spec=replace(job.spec, roles=roles, run_policy=policy))


class PyTorchJobs(_Kubeflow[PyTorchJob]):
    """The adapter for a PyTorchJob: a master and its workers."""

    kind = kinds.PYTORCH_JOB
    field = "spec.pytorchReplicaSpecs"
    default_counts: Mapping[str, int] = {"Master": 1, "Worker": 1}

    def slot(self, job: PyTorchJob, pod: Pod) -> tuple[str, int | None]:
        return pod.metadata.labels.get(f"{_PREFIX}replica-type", ""), number(pod, REPLICA_INDEX)

    def repair(self, job: PyTorchJob) -> Repair:
        """No pod can be replaced if the first rank to notice the loss would fail the whole job.

        Such a rank exits with status 1, and ExitCode retries only those from 128 on.
        """
        fragile = any(r.restart_policy in ("Never", "ExitCode") for r in job.spec.roles.values())
        return Repair.NONE if fragile or job.spec.run_policy.backoff_limit == 0 else Repair.NODES


class MPIJobs(_Kubeflow[MPIJob]):
    """The adapter for an MPIJob: a launcher and its workers."""

    kind = kinds.MPI_JOB
    field = "spec.mpiReplicaSpecs"
    default_counts: Mapping[str, int] = {"Launcher": 1, "Worker": 0}

    def resolved(self, job: MPIJob, descendants: Sequence[Object], runtimes: Runtimes) -> MPIJob:
        return replace(job, launcher=next((d for d in descendants if isinstance(d, Job)), None))

    def pods_at_first(self, job: MPIJob) -> Mapping[str, int]:
        waits = job.spec.launcher_creation_policy == "WaitForWorkersReady"
        return {_LAUNCHER: 0} if waits else {}

    def premature(self, job: MPIJob, pods: Collection[Pod]) -> Collection[Pod]:
        """The launcher of a job that asks for it last, until the workers are ready.

        A suspended job has no worker to wait for, so its operator creates the launcher at once.
        """
        if not self.pods_at_first(job):
            return ()
        workers = [pod for pod in pods if self.slot(job, pod)[0] == _WORKER]
        ready = sum(is_condition_true(pod.status.conditions, "Ready") for pod in workers)
        if ready >= self.expected_pods(job).get(_WORKER, 0):
            return ()
        return [pod for pod in pods if is_gated(pod) and self.slot(job, pod)[0] == _LAUNCHER]

    def stopped(self, job: MPIJob) -> bool:
        return job.launcher is None or job.launcher.spec.suspend

    def awaits_children(self, job: MPIJob) -> bool:
        return job.launcher is None

    def child_edits(self, job: MPIJob) -> Sequence[tuple[Job, PodTemplate]]:
        """Before 0.8, mpi-operator never updates the launcher that it created while suspended."""
        launcher, wanted = job.launcher, self.templates(job).get(_LAUNCHER)
        if not (launcher and launcher.spec.suspend and wanted):
            return ()
        old = launcher.spec.template
        meta = replace(
            old.metadata,
            labels=without(old.metadata.labels, [keys.POD_SET]) | wanted.metadata.labels,
            annotations=without(old.metadata.annotations, [keys.WORKLOAD])
            | wanted.metadata.annotations,
        )
        spec = replace(
            old.spec,
            node_selector=wanted.spec.node_selector,
            tolerations=wanted.spec.tolerations,
            scheduling_gates=wanted.spec.scheduling_gates,
        )
        return [] if (new := PodTemplate(meta, spec)) == old else [(launcher, new)]

    def slot(self, job: MPIJob, pod: Pod) -> tuple[str, int | None]:
        if pod.metadata.labels.get(f"{_PREFIX}job-role") != _WORKER:
            return _LAUNCHER, 0
        return _WORKER, number(pod, REPLICA_INDEX, int(job.spec.run_launcher_as_worker))

    def repair(self, job: MPIJob) -> Repair:
        """No pod can be replaced, since mpirun exits when one of its ranks does."""
        return Repair.NONE
