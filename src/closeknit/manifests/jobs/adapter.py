"""What closeknit must be able to read and change in each kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, Literal, TypeAlias, TypeVar

from closeknit.manifests.kinds import Kind
from closeknit.manifests.wire import Object
from closeknit.manifests.wire_core import Pod, PodTemplate
from closeknit.manifests.wire_workload import PodSet
from closeknit.model import Repair

J = TypeVar("J", bound=Object)

Outcome: TypeAlias = Literal["Succeeded", "Failed"]


class Adapter(ABC, Generic[J]):
    kind: Kind[J]
    tracking_finalizer: str | None = None
    """What its operator puts on a pod until it has counted the pod's end against the job."""

    @abstractmethod
    def pod_sets(self, job: J) -> tuple[PodSet, ...]:
        """In rank order, at their full counts."""

    @abstractmethod
    def template_field(self, job: J, pod_set: str) -> str:
        """Where that pod set's template is in the job, for messages."""

    @abstractmethod
    def expected_pods(self, job: J) -> Mapping[str, int]:
        """How many pods each pod set would have if the job ran now."""

    @abstractmethod
    def pod_labels(self, job: J) -> Mapping[str, str]:
        """The labels that the operator adds to every pod, which disruption budgets may select."""

    @abstractmethod
    def suspended(self, job: J) -> bool: ...

    @abstractmethod
    def outcome(self, job: J) -> Outcome | None:
        """None until it has finished."""

    @abstractmethod
    def started_at(self, job: J) -> float | None: ...

    @abstractmethod
    def time_limit(self, job: J) -> float | None:
        """A limit that the job's own operator enforces, from its start."""

    @abstractmethod
    def owner_of(self, pod: Pod) -> tuple[str, str] | None:
        """The name and uid of the pod's job, if it is of this kind. The uid may be empty."""

    @abstractmethod
    def slot(self, job: J, pod: Pod) -> tuple[str, int | None]:
        """The pod's pod set, and its index there if it has one. That may exceed the count."""

    @abstractmethod
    def repair(self, job: J) -> Repair:
        """Which of its pods may be replaced when a node fails."""

    @abstractmethod
    def completed(self, job: J) -> int:
        """How many of its pods have succeeded."""

    @abstractmethod
    def index_done(self, job: J) -> Callable[[int], bool]:
        """A test for indexes that will never have a pod again."""

    @abstractmethod
    def stopped(self, job: J) -> bool:
        """Whether its operator has acted on its suspension."""

    @abstractmethod
    def edited(self, job: J, suspend: bool, templates: Mapping[str, PodTemplate]) -> J:
        """The job with its switch set, and with these templates for the pod sets named."""

    @abstractmethod
    def unlocked(self, job: J) -> J:
        """The stopped job with the status that it needs before its templates may be changed."""
