"""The dashboard on files, or on one reading of a cluster."""

import asyncio
import socket
from collections.abc import Hashable, Sequence
from datetime import datetime
from pathlib import Path

from aiohttp import web

from closeknit.apis.workload import WorkloadStatus
from closeknit.convert.workloads.catalog import Catalog
from closeknit.daemon import run_until_signal
from closeknit.dashboard.guard import Guard
from closeknit.dashboard.site import Site
from closeknit.dashboard.source import HistoryEntry, recorded_history
from closeknit.fabric.mapping import assume_topology
from closeknit.files.inventory import Inventory
from closeknit.model.text import listing
from closeknit.planner.api import clock, gather
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.planning import Planning


class Dump(OfflineCluster):
    live = False

    def __init__(self, inventory: Inventory, now: float, title: str, *, planned: bool) -> None:
        super().__init__(inventory, now)
        self.title = f"{title}, as planned" if planned else title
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
        told = (each for key in self.jobs for each in self.history(key))
        return sorted((each for each in told if each.event != "Queued"), key=lambda each: each.at)


def read_dump(
    files: Sequence[str],
    kubeconfig: Path | None,
    context: str | None,
    now: datetime | None,
    *,
    planned: bool,
) -> Dump:
    inventory, home = gather(files, kubeconfig, context)
    names = ["the cluster"] * (home is not None) + [Path(file).name or file for file in files]
    return Dump(inventory, clock(now, inventory), listing(names, 3), planned=planned)


def show(dump: Dump, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT."""
    run_until_signal(_serve(dump, listener))


async def _serve(dump: Dump, listener: socket.socket) -> None:
    app = Site(dump, Guard(None)).app()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
