"""What planning needs of a cluster, whether it was read from files or is being scheduled."""

from typing import Protocol

from closeknit.apis.workload import WorkloadStatus
from closeknit.engine import Engine


class ClusterSource(Protocol):
    """A filled engine, with what a plan needs to know beyond it."""

    @property
    def engine(self) -> Engine: ...

    @property
    def now(self) -> float: ...

    def warnings(self) -> list[str]: ...

    def warnings_of(self, key: str) -> list[str]:
        """What closeknit does not honour in a gang's job."""

    def knows_start(self, key: str) -> bool: ...

    def status_of(self, key: str) -> WorkloadStatus | None:
        """The status of a gang's Workload, if it has one."""

    def stop_pods(self, gang: str) -> None:
        """Play a gang's pods having gone."""

    def stop_pod(self, key: str) -> None: ...
