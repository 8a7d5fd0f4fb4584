"""Gives the gangs of StatefulSets and LeaderWorkerSets their allocations, from the records."""

from msgspec.structs import replace

from closeknit.apis import workload as wire
from closeknit.controller.state.record import GangRecord, Phase
from closeknit.convert.state.allocations import AllocationIndex
from closeknit.convert.state.check_states import is_reserved
from closeknit.convert.workloads.catalog import Catalog
from closeknit.jobs.membership import Group


class RecordAllocations(AllocationIndex):
    """An index of allocations that reads each from its record, which is ahead of its Workload."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._seen: dict[str, tuple[Group, wire.Admission | None]] = {}

    def follow(self, record: GangRecord) -> None:
        def current() -> wire.Workload | None:
            workload = replace(record.desired_workload, status=record.status)
            return None if record.phase in (Phase.FINISHED, Phase.DELETED) else workload

        if group := self.put(record.desired_workload, current):
            self._seen[record.key] = group, _admission(record.status)

    def forget(self, record: GangRecord) -> None:
        if self._seen.pop(record.key, None):
            self.delete(record.desired_workload)

    def changed_by(self, workload: wire.Workload) -> Group | None:
        """The group to form again, if this version of a Workload has a new admission."""
        key, admission = workload.metadata.key, _admission(workload.status)
        if key not in self._seen or self._seen[key][1] == admission:
            return None
        group, _ = self._seen[key]
        self._seen[key] = group, admission
        return group


def _admission(status: wire.WorkloadStatus) -> wire.Admission | None:
    """A gang that has only quota is allocated for nothing yet, and may still change its size."""
    return None if is_reserved(status) else status.admission
