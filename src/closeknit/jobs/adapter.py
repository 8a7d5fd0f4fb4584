"""The interface through which closeknit reads and edits a job of any kind."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, Literal, TypeAlias, TypeVar

from closeknit.apis import keys
from closeknit.apis.core import Job, Named, Pod, PodTemplate
from closeknit.apis.jobs import TrainingRuntime
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Flag, Object, is_condition_true
from closeknit.apis.workload import PodSet
from closeknit.model import Repair
from closeknit.model.gangs import Scaling

J = TypeVar("J", bound=Object)

Outcome: TypeAlias = Literal["Succeeded", "Failed"]
Runtimes: TypeAlias = Mapping[str, TrainingRuntime]
"""Training runtimes by `namespace/name`, or by name alone for a ClusterTrainingRuntime."""

GATE = Named(keys.TOPOLOGY_GATE)


class Adapter(ABC, Generic[J]):
    """Reads and edits one kind of job, like Kueue's GenericJob.

    The defaults suit a kind that runs until it is deleted, with all its pods at once.
    """

    kind: Kind[J]
    name_label: str | None = None
    """The label in which its operator gives every pod the job's name."""
    owns_by_label: bool = False
    """Whether that label ties a pod to the job, as its pods' controllers are of other kinds."""
    serves_in_part: bool = False
    """Whether a job that has started is still of use while some of its pods are missing."""
    tracking_finalizer: str | None = None
    """The finalizer that its operator keeps on a pod until it has counted the pod's end."""
    strict_patches: bool = False
    """Whether the API server should refuse a patch of the job rather than drop unknown fields."""
    head: str | None = None
    """The pod set whose loss would end the job, so that the job is requeued instead of repaired."""

    @abstractmethod
    def pod_sets(self, job: J) -> tuple[PodSet, ...]:
        """The job's pod sets in rank order, at their full counts."""

    @abstractmethod
    def template_field(self, job: J, pod_set: str) -> str:
        """Where that pod set's template is in the job, for messages."""

    @abstractmethod
    def slot(self, job: J, pod: Pod) -> tuple[str, int | None]:
        """The pod's pod set, and its index there if it has one. That may exceed the count."""

    @abstractmethod
    def suspended(self, job: J) -> bool: ...

    @abstractmethod
    def edited(self, job: J, suspend: bool, templates: Mapping[str, PodTemplate]) -> J:
        """A copy of the job with `suspend` set, and with these templates for the pod sets named."""

    def templates(self, job: J) -> Mapping[str, PodTemplate]:
        """The pod templates that `edited` would replace, without what the operator adds."""
        return {each.name: each.template for each in self.pod_sets(job)}

    def gates_pods(self, job: J) -> bool:
        """Whether every new pod of it would be gated."""
        templates = self.templates(job).values()
        return bool(templates) and all(map(_gates, templates))

    def resolved(self, job: J, descendants: Sequence[Object], runtimes: Runtimes) -> J:
        """The job with what its child jobs and runtime say of it, for the other methods to read."""
        return job

    def exempt(self, job: J) -> str | None:
        """Why the job is never queued, or None."""
        return None

    def problem(self, job: J) -> str | None:
        """What makes the job invalid for its kind, with the fix, or None."""
        return None

    def lacks(self, job: J) -> str | None:
        """What must come to exist before it can be placed, as a sentence."""
        return None

    def expected_pods(self, job: J) -> Mapping[str, int]:
        """How many pods each pod set would have if the job ran now."""
        return {each.name: each.count for each in self.pod_sets(job)}

    def scaling(self, job: J) -> Mapping[str, Scaling]:
        """How each pod set that can changes size as it runs. Empty unless the job is elastic."""
        return {}

    def reserved_pods(self, job: J) -> Mapping[str, int]:
        """How many ranks each pod set keeps: those expected, and those that a restart needs."""
        return self.expected_pods(job)

    def pods_at_first(self, job: J) -> Mapping[str, int]:
        """The initial count of each pod set whose other pods are created only once those run."""
        return {}

    def premature(self, job: J, pods: Collection[Pod]) -> Collection[Pod]:
        """Those of its gated pods that its operator has created before their turn."""
        return ()

    def one_by_one(self, job: J) -> bool:
        """Whether the pods that come later each wait for the one before."""
        return False

    def pod_labels(self, job: J) -> Mapping[str, str]:
        """The labels that the operator adds to every pod, which disruption budgets may select."""
        return {self.name_label: job.metadata.name} if self.name_label else {}

    def outcome(self, job: J) -> Outcome | None:
        """How the job ended, or None until it has."""
        return None

    def started_at(self, job: J) -> float | None:
        return None

    def has_begun(self, job: J) -> bool:
        """Whether its operator has started it, though its pods may be in gangs of their own."""
        return False

    def priority_class(self, job: J) -> str:
        """The PriorityClass that the job names for itself, which counts before its templates'."""
        return ""

    def time_limit(self, job: J) -> float | None:
        """A limit that the job's own operator enforces, from its start."""
        return None

    def owner_of(self, pod: Pod) -> tuple[str, str] | None:
        """The name and uid of the pod's job, if it is of this kind. The uid may be empty."""
        if (owner := pod.metadata.owner) and not self.owns_by_label:
            return (owner.name, owner.uid) if self.kind.is_named_by(owner) else None
        name = pod.metadata.labels.get(self.name_label or "")
        return (name, "") if name else None

    def repair(self, job: J) -> Repair:
        """Which of its pods may be replaced when a node fails."""
        return Repair.NODES

    def completed(self, job: J) -> int:
        """How many of its pods have succeeded."""
        return 0

    def index_done(self, job: J) -> Callable[[int], bool]:
        """A test of whether a completion index is done, so its vacant rank may serve another."""
        return lambda index: True

    def renumbers(self, job: J) -> bool:
        """Whether an edit of the job can change the indexes of pods that run."""
        return False

    def stopped(self, job: J) -> bool:
        """Whether its operator has acted on its suspension."""
        return True

    def interrupted(self, job: J) -> J:
        """The suspended job with the status that makes its operator act on the suspension."""
        return job

    def has_had_head(self, job: J) -> bool:
        """Whether its operator has seen the pod of its `head` run, and still relies on it."""
        return False

    def awaits_children(self, job: J) -> bool:
        """Whether its operator has yet to create a Job that `child_edits` must cover."""
        return False

    def child_edits(self, job: J) -> Sequence[tuple[Job, PodTemplate]]:
        """Its suspended Jobs that its operator would resume with outdated scheduling directives.

        Each comes with the template that it should have.
        """
        return ()

    def unlocked(self, job: J) -> J:
        """The stopped job with the status that it needs before its templates may be changed."""
        return job


def ending(conditions: tuple[Flag, ...], success: str) -> Outcome | None:
    if is_condition_true(conditions, success):
        return "Succeeded"
    return "Failed" if is_condition_true(conditions, "Failed") else None


def number(pod: Pod, key: str, first: int = 0) -> int | None:
    """The index in that label or annotation, counted from `first`."""
    text = pod.metadata.labels.get(key) or pod.metadata.annotations.get(key, "")
    index = int(text) - first if re.fullmatch(r"[0-9]{1,9}", text) else -1
    return index if index >= 0 else None


def _gates(template: PodTemplate) -> bool:
    """Kueue's elastic gate serves too. A RayJob has that only on the cluster that it makes."""
    elastic = template.metadata.annotations.keys() >= {keys.WORKLOAD, keys.SLICE_NAME}
    return elastic or GATE in template.spec.scheduling_gates


def is_gated(pod: Pod) -> bool:
    return GATE in pod.spec.scheduling_gates
