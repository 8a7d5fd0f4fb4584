"""What KAI and Volcano share: each binds pods itself, and takes a gang as a PodGroup."""

import json
from abc import abstractmethod
from typing import ClassVar

from peers.interface import Scheduler, batch_job, priority_class

REQUESTS_A_SECOND = 1000


class PodGroupScheduler(Scheduler):
    """A job is a PodGroup and one Job for each rack slice, as a JobSet would make them.

    So the same Job controller makes the pods under every scheduler.
    """

    binds_pods = True
    scheduler_name: ClassVar[str]
    group_annotation: ClassVar[str]
    slice_label: ClassVar[str]

    @abstractmethod
    def pod_group(self, job):
        """The job's PodGroup. Raises CannotExpress."""

    @abstractmethod
    def describe_topology(self):
        """Apply the objects that tell it about the blocks and racks of the present nodes."""

    @abstractmethod
    def is_refused(self, pod_group):
        """Whether a PodGroup's status says that it was tried and did not fit."""

    def manifests(self, job):
        return [self.pod_group(job), *self._batch_jobs(job)]

    def bare_pods(self, job, attempt=0):
        """The pods that its Jobs would make, for a sandbox that has no Job controller."""
        made = []
        for part in self._batch_jobs(job):
            template = part["spec"]["template"]
            for _ in range(part["spec"]["parallelism"]):
                metadata = template["metadata"] | {"name": f"{job.name}-{attempt}-{len(made)}"}
                spec = template["spec"] | {"terminationGracePeriodSeconds": 0}
                made.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        return made

    def _batch_jobs(self, job):
        for name in slice_names(job) or [None]:
            part = batch_job(job._replace(pods=job.rack_slice) if name else job)
            # These schedulers evict by deleting pods, which a Job would count as failures.
            part["spec"]["backoffLimit"] = 1_000_000
            template = part["spec"]["template"]
            template["metadata"]["annotations"][self.group_annotation] = job.name
            template["spec"]["schedulerName"] = self.scheduler_name
            template["spec"]["priorityClassName"] = priority_class(job.priority)
            if name:
                part["metadata"]["name"] += f"-{name}"
                template["metadata"]["labels"][self.slice_label] = name
            yield part

    def apply_priorities(self):
        self.cluster.apply(
            {
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": priority_class(value)},
                "value": value,
            }
            for value in self.setup.priorities
        )

    def spawn(self, program, *flags):
        # The sandbox's GOGC would make its memory look larger than it is.
        command = ["env", "-u", "GOGC", str(program), *flags]
        self.processes.append(self.cluster.processes.spawn(program.name, command))

    def spawn_scheduler(self, program, configuration, *flags):
        folder = self.cluster.processes.folder / self.scheduler_name
        folder.mkdir(exist_ok=True)  # Volcano reloads whenever anything in this folder changes.
        (path := folder / "configuration.json").write_text(json.dumps(configuration))
        period = f"--schedule-period={self.setup.period}s"
        self.spawn(program, f"--scheduler-conf={path}", period, "--leader-elect=false", *flags)


def slice_names(job):
    """Empty if the job has no slices, or if a slice is one pod and so binds nothing."""
    size = job.rack_slice or 1
    return [f"s{n:03}" for n in range(job.pods // size)] if size > 1 else []
