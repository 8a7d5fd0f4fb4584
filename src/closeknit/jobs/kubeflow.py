"""The adapters for Kubeflow's PyTorchJob and MPIJob, which have a pod set for each replica type."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.core import Pod, PodTemplate
from closeknit.apis.jobs import MPIJob, PyTorchJob
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome, ending, number
from closeknit.model import Repair
from closeknit.model.text import listing

K = TypeVar("K", bound=PyTorchJob | MPIJob)

_PREFIX = "training.kubeflow.org/"
REPLICA_INDEX = f"{_PREFIX}replica-index"
_WORKER = "worker"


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
        # With Never, the first rank that notices the loss fails the whole job.
        fragile = any(role.restart_policy == "Never" for role in job.spec.roles.values())
        return Repair.NONE if fragile else Repair.NODES


class MPIJobs(_Kubeflow[MPIJob]):
    """The adapter for an MPIJob: a launcher and its workers."""

    kind = kinds.MPI_JOB
    field = "spec.mpiReplicaSpecs"
    default_counts: Mapping[str, int] = {"Launcher": 1, "Worker": 0}

    def pods_at_first(self, job: MPIJob) -> Mapping[str, int]:
        waits = job.spec.launcher_creation_policy == "WaitForWorkersReady"
        return {"launcher": 0} if waits else {}

    def slot(self, job: MPIJob, pod: Pod) -> tuple[str, int | None]:
        if pod.metadata.labels.get(f"{_PREFIX}job-role") != _WORKER:
            return "launcher", 0
        return _WORKER, number(pod, REPLICA_INDEX, int(job.spec.run_launcher_as_worker))

    def repair(self, job: MPIJob) -> Repair:
        """No pod can be replaced, since mpirun exits when one of its ranks does."""
        return Repair.NONE
