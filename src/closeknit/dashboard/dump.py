"""Serves the dashboard from files, or from one reading of a cluster."""

import asyncio
import socket
from collections.abc import Hashable, Sequence
from datetime import datetime
from pathlib import Path

from aiohttp import web

from closeknit.apis.workload import WorkloadStatus
from closeknit.convert.workloads.catalog import Catalog
from closeknit.dashboard.guard import Guard
from closeknit.dashboard.site import Site
from closeknit.dashboard.source import HistoryEntry, recorded_history
from closeknit.dashboard.usage import UsageReader
from closeknit.fabric.mapping import assume_topology
from closeknit.model.text import listing
from closeknit.planner.api import clock, gather
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.planning import Planning


class Dump(OfflineCluster):
    """A dashboard source that never changes: a cluster as it was read once."""

    live = False

    def __init__(
        self,
        files: Sequence[str],
        kubeconfig: Path | None,
        context: str | None,
        now: datetime | None,
        *,
        planned: bool,
    ) -> None:
        inventory, home = gather(files, kubeconfig, context)
        super().__init__(inventory, clock(now, inventory))
        names = ["the cluster"] * (home is not None) + [Path(file).name or file for file in files]
        self.title = listing(names, 3) + (", as planned" if planned else "")
        self._warnings = super().warnings()
        if planned:
            Planning(self).plan()
        self._warnings += assume_topology(self.engine, inventory)

    @property
    def catalog(self) -> Catalog:
        return self._sync.catalog

    def stamp(self) -> Hashable:
        return self.now

    def warnings(self) -> list[str]:
        return self._warnings

    def warnings_of(self, key: str) -> list[str]:
        return super().warnings_of(key) if key in self.jobs else []

    def history(self, key: str) -> Sequence[HistoryEntry]:
        gang = self.engine.gang(key)
        if gang is None:
            return ()
        workload = self.jobs[key].workload
        return recorded_history(gang, workload.status if workload else WorkloadStatus())

    def recent(self) -> Sequence[HistoryEntry]:
        entries = (each for key in self.jobs for each in self.history(key))
        return sorted(
            (each for each in entries if each.event != "Queued"), key=lambda each: each.at
        )


async def serve_dump(dump: Dump, listener: socket.socket, usage: UsageReader) -> None:
    """Serve the dashboard until cancelled."""
    app = Site(dump, Guard(None), usage=usage).app()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
