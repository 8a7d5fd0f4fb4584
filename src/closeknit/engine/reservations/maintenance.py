"""Maintenance windows, which keep gangs off some nodes for a set time."""

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.reservations.restriction import RepairAccess
from closeknit.model import Gang, MaintenanceWindow
from closeknit.model.text import clock


class Window:
    """One maintenance window with the nodes that it selects, as a `NodeRestriction`."""

    kind = "maintenance"
    repairs: RepairAccess = "barred"

    def __init__(self, state: State, spec: MaintenanceWindow) -> None:
        self._state, self.spec, self.name = state, spec, spec.name
        period = f"from {clock(spec.start)} until {clock(spec.end)}"
        self.purpose = f"for maintenance window {spec.name} {period}"
        nodes, labels = enumerate(state.ledger.nodes), spec.nodes.items()
        self.columns = [column for column, node in nodes if node and labels <= node.labels.items()]

    def is_active(self, now: float) -> bool:
        return self.spec.start <= now < self.spec.end

    def excludes(self, gang: Gang, queue: str, now: float) -> bool:
        spec = self.spec
        if now >= spec.start:
            return now < spec.end
        in_time = gang.time_limit is not None and now + gang.time_limit <= spec.start
        early = spec.hold_from is not None and now < spec.hold_from
        return not (in_time or early or gang.evictable)

    def overrunning(self, *, evicted: bool) -> list[AdmittedGang]:
        """The gangs that may still run there at its start: those that it evicts, or the others."""
        gangs = sorted(self._state.occupants(self.columns).items())
        late = (admitted for _, admitted in gangs if admitted.end > self.spec.start)
        return [each for each in late if self._evicts(each.gang) == evicted]

    def _evicts(self, gang: Gang) -> bool:
        return (self.spec.evict or gang.evictable) and not gang.unmanaged
