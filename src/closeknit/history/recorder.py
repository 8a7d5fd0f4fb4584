"""`closeknit record`: passes what the watchers collect to the writer, through any outage."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from closeknit.history.database import Database, DatabaseError
from closeknit.history.surroundings import Surroundings
from closeknit.history.watcher import WorkloadWatcher, find_workloads
from closeknit.history.writer import Change, Writer
from closeknit.kube import connect
from closeknit.kube.client import backoff

log = logging.getLogger(__name__)

_PAUSE = 0.25
"""Seconds between batches."""


async def record(address: str, kubeconfig: Path | None, context: str | None) -> None:
    """Record until cancelled. Raises InputError or KubeError if it cannot begin."""
    async with connect(kubeconfig, context=context) as client:
        # The cluster is tried first, so that a mistake makes no file and stops no other recorder.
        await find_workloads(client)
        database = Database(address, create=True)
        writer, surroundings = Writer(database), Surroundings(client)
        await surroundings.sync()
        watcher = WorkloadWatcher(client, writer.position, surroundings.cluster_queue)
        saver = _Saver(writer, watcher)
        log.info("Recording the cluster at %s in %s", client.server, database.name)
        others = surroundings.follow(watcher.note, writer.position.seen_until)
        work = (watcher.follow(), others, saver.follow())
        tasks = [asyncio.create_task(each) for each in work]
        try:
            await asyncio.gather(*tasks)
        except asyncio.CancelledError:
            await saver.finish()
            raise
        finally:
            for task in tasks:
                task.cancel()
            database.close()


class _Saver:
    """Cuts the watcher's changes into batches, and sends each until it has been written."""

    def __init__(self, writer: Writer, watcher: WorkloadWatcher) -> None:
        self._writer, self._watcher = writer, watcher
        self._thread = ThreadPoolExecutor(1)
        self._number, self._position = 0, writer.position
        self._unsaved: list[Change] | None = None

    async def follow(self) -> None:
        failures = 0
        while True:
            try:
                await self._save()
                if failures:
                    log.info("The database can be written again")
                failures = 0
            except DatabaseError as error:
                if failures % 30 == 0:
                    log.warning("Cannot write, so changes are kept in memory for now: %s", error)
                failures += 1
            await asyncio.sleep(_PAUSE + (backoff(failures, most=2.0) if failures else 0))

    async def finish(self) -> None:
        try:
            await self._save()  # The batch that was under way, if any.
            await self._save()
        except DatabaseError as error:
            log.warning("The last changes are not written, and will show as a gap: %s", error)

    async def _save(self) -> None:
        watcher = self._watcher
        if self._unsaved is None:
            if not watcher.changes and watcher.position == self._position:
                return
            self._unsaved, watcher.changes = watcher.changes, []
            self._number, self._position = self._number + 1, watcher.position
        batch = self._number, self._unsaved, self._position
        await asyncio.get_running_loop().run_in_executor(self._thread, self._writer.write, *batch)
        self._unsaved = None
