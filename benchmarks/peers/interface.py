"""Plain descriptions of jobs and queues, and what every scheduler on the sandbox offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import ClassVar, NamedTuple

from closeknit.apis.keys import SANDBOX_RUN_SECONDS
from closeknit.sandbox import ApiError, Sandbox, SandboxError, objects

JOB_LABEL = "example.com/job"
"""Every pod carries its job's name in this label, under every scheduler."""
PATIENCE = 300.0


class CannotExpress(Exception):
    """The scheduler has no way to ask for what the job wants."""


class Job(NamedTuple):
    """A gang of like pods. Levels are node labels, such as `objects.RACK`."""

    name: str
    pods: int = 1
    gpus: int = 4
    """For each pod."""
    queue: str = "q0"
    priority: int = 0
    required: str | None = None
    preferred: str | None = None
    rack_slice: int | None = None
    """Each run of so many ranks must share a rack."""
    spread: Sequence[tuple[str, int]] = ()
    """Binding topology spread constraints over its own pods, each a level and a maxSkew."""
    run_seconds: float | None = None
    """How long each pod runs before it succeeds. By default it never ends."""
    node_selector: Mapping[str, str] = {}


class Queue(NamedTuple):
    """A queue that is guaranteed `gpus`. It may borrow others' idle quota, up to `limit` in all."""

    name: str
    gpus: int
    limit: int | None = None


class Setup(NamedTuple):
    """How a scheduler is configured, in terms that all of them share."""

    queues: Sequence[Queue]
    priorities: Sequence[int] = (0,)
    """Every priority that a job will have."""
    preemption: bool = True
    """A job evicts lower priorities in its own queue, and a queue takes back what it has lent."""
    fair_sharing: bool = False
    """For Kueue and closeknit. KAI and Volcano always order queues by their shares."""
    policy: Mapping[str, object] = {}
    """Further fields of closeknit's SchedulerPolicy."""
    period: float = 1.0
    """The seconds between KAI's or Volcano's cycles. Both ship with 1."""
    halls: Sequence[str] = ()
    """Node labels that each mark a separate fabric. A job names one in its node selector."""


class Scheduler(ABC):
    """One scheduler on a sandbox. Create the nodes first, and use it in a `with` block."""

    name: ClassVar[str]
    paths: ClassVar[Mapping[str, str]] = {}
    """The command-line options that it needs, with their help."""
    binds_pods: ClassVar[bool] = False
    """Whether it takes the place of kube-scheduler."""

    def __init__(self, sandbox, args, setup):
        self.cluster, self.args, self.setup = sandbox, args, setup
        self.processes = []
        """Its programs, with kube-scheduler left out."""

    @classmethod
    def sandbox(cls):
        """A sandbox with all that it takes to turn a job into running pods."""
        return Sandbox(scheduler=not cls.binds_pods)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    @property
    def pids(self):
        return [process.pid for process in self.processes]

    @abstractmethod
    def start(self):
        """Start its programs, and configure the topology, the queues and the priorities."""

    @abstractmethod
    def manifests(self, job):
        """The objects that submit a job. Raises CannotExpress."""

    def submit(self, jobs):
        self.cluster.create_all([each for job in jobs for each in self.manifests(job)])

    def delete(self, job):
        """Delete what `submit` made. The garbage collector then deletes the pods."""
        for each in self.manifests(job):
            with suppress(ApiError):
                self.cluster.delete(
                    f"{each['apiVersion']}/{each['kind']}", each["metadata"]["name"]
                )

    def warm_up(self):
        """Run one pod and remove it, so that connections are open and the CRDs are in use."""
        job = Job("warm-up", gpus=1, queue=self.setup.queues[0].name, required=objects.RACK)
        job = job._replace(priority=self.setup.priorities[0])

        def pods():
            return self.cluster.list("Pod", labels=f"{JOB_LABEL}={job.name}")

        self.submit([job])
        self.wait_until(lambda: any(map(is_bound, pods())), "bind a first pod")
        self.delete(job)
        self.wait_until(lambda: not pods(), "let its first pod go")

    def wait_until(self, probe, what):
        return self.cluster.wait_until(probe, f"{self.name} to {what}", PATIENCE)

    def apply_crds(self, folder, pattern="*.yaml"):
        if self.cluster.has_crds:
            return
        if not (files := sorted(folder.glob(pattern))):
            raise SandboxError(f"{folder} has no CRDs; is the path of the checkout right?")
        self.cluster.apply(*(each.read_text() for each in files))
        self.cluster.has_crds = True


def job_of(pod):
    return pod["metadata"].get("labels", {}).get(JOB_LABEL)


def is_bound(pod):
    return "nodeName" in pod["spec"]


def priority_class(priority):
    return f"priority-{priority}"


def batch_job(job, **kueue_fields):
    """The job as an Indexed Job, with what its pods have under every scheduler."""
    made = objects.job(
        job.name, job.pods, gpus=job.gpus, node_selector=job.node_selector, **kueue_fields
    )
    template = made["spec"]["template"]
    template["metadata"]["labels"] = {JOB_LABEL: job.name}
    if job.run_seconds is not None:
        template["metadata"]["annotations"][SANDBOX_RUN_SECONDS] = str(job.run_seconds)
    if job.spread:
        template["spec"]["topologySpreadConstraints"] = [
            {
                "topologyKey": level,
                "maxSkew": skew,
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {JOB_LABEL: job.name}},
            }
            for level, skew in job.spread
        ]
    return made
