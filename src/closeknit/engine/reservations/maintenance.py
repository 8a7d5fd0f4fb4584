"""Maintenance windows: a hold on a domain for a set time, with no gang behind it."""

from collections.abc import Iterator

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.model import Gang, MaintenanceWindow


class Windows:
    def __init__(self, state: State) -> None:
        self._state = state
        self._columns: dict[MaintenanceWindow, list[int]] = {}

    def forget(self) -> None:
        """Nodes or the policy have changed."""
        self._columns.clear()

    def columns(self, window: MaintenanceWindow) -> list[int]:
        if window not in self._columns:
            self._columns[window] = [
                column
                for column, node in enumerate(self._state.ledger.nodes)
                if node and window.nodes.items() <= node.labels.items()
            ]
        return self._columns[window]

    def barring(self, gang: Gang, now: float) -> Iterator[MaintenanceWindow]:
        for window in self._state.config.policy.maintenance:
            if now >= window.end:
                continue
            if now < window.start:
                in_time = gang.time_limit is not None and now + gang.time_limit <= window.start
                early = window.hold_from is not None and now < window.hold_from
                if in_time or early or gang.evictable:
                    continue
            yield window

    def in_the_way(self, window: MaintenanceWindow) -> list[AdmittedGang]:
        """Gangs on its nodes that no time limit stops before it starts."""
        tenants = self._state.tenants
        found = {
            k: r for column in self.columns(window) for k, r in tenants.get(column, {}).items()
        }
        return [r for _, r in sorted(found.items()) if r.end is None or r.end > window.start]

    def due_out(self, now: float) -> Iterator[tuple[MaintenanceWindow, AdmittedGang]]:
        for window in self._state.config.policy.maintenance:
            if window.start <= now < window.end:
                for running in self.in_the_way(window):
                    if window.evict or running.gang.evictable:
                        yield window, running

    def next_change(self, now: float) -> float | None:
        windows = self._state.config.policy.maintenance
        return min((t for w in windows for t in (w.start, w.end) if t > now), default=None)
