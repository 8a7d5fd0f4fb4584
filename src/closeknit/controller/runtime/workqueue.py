"""A work queue like client-go's: many keys are handled at once, but each by one worker only."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

from closeknit.kube import KubeError
from closeknit.kube.client import backoff

log = logging.getLogger(__name__)

_MAX_RETRY = 30.0


class WorkQueue:
    """Calls `handle` for each key that is added, with urgent keys before routine ones.

    A key that is added many times while it waits is handled once. If `handle` fails, that key is
    tried again with backoff, and no other key is affected.
    """

    def __init__(
        self, handle: Callable[[str], Awaitable[None]], urgent: Callable[[str], bool]
    ) -> None:
        self._handle = handle
        self._is_urgent = urgent
        self._urgent: dict[str, None] = {}
        self._routine: dict[str, None] = {}
        self._running: dict[str, bool] = {}
        """The keys being handled, each with whether it is routine."""
        self._again: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._changed = asyncio.Event()

    @property
    def backlog(self) -> int:
        """How many keys wait for a worker."""
        return len(self._urgent) + len(self._routine)

    @property
    def working(self) -> bool:
        return bool(self._running)

    @property
    def has_urgent(self) -> bool:
        """Whether an urgent key waits or is being handled."""
        return bool(self._urgent) or not all(self._running.values())

    def add(self, key: str) -> None:
        if key in self._running:
            self._again.add(key)
            return
        if key in self._urgent:
            return
        self._changed.set()
        if self._is_urgent(key):
            self._routine.pop(key, None)
            self._urgent[key] = None
        else:
            self._routine[key] = None

    def add_at(self, key: str, moment: float) -> None:
        """Add the key at a Unix time. Only its earliest is kept, so ask again on each run."""
        if key in self._timers:
            if self._timers[key][0] <= moment:
                return
            self._timers[key][1].cancel()
        timer = asyncio.get_running_loop().call_later(moment - time.time(), self._fire, key)
        self._timers[key] = (moment, timer)

    def forget(self, key: str) -> None:
        """Cancel the key's timer."""
        if key in self._timers:
            self._timers.pop(key)[1].cancel()

    async def run(self, workers: int) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self._changed.wait()
                    self._changed.clear()
                    for key in self._take(workers):
                        tasks.create_task(self._work(key))
        finally:
            for key in list(self._timers):
                self.forget(key)

    def _take(self, workers: int) -> Iterator[str]:
        """Routine keys get few of the workers, or their writes would slow urgent ones."""
        while len(self._running) < workers and (keys := self._urgent or self._routine):
            routine = keys is self._routine
            if routine and sum(self._running.values()) >= workers / (16 if self.has_urgent else 4):
                return
            key = next(iter(keys))
            del keys[key]
            self._running[key] = routine
            yield key

    def _fire(self, key: str) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self, key: str) -> None:
        try:
            await self._handle(key)
            del self._failures[key]
        except Exception as error:
            self._retry(key, error)
        del self._running[key]
        self._changed.set()
        if key in self._again:
            self._again.remove(key)
            self.add(key)

    def _retry(self, key: str, error: Exception) -> None:
        self._failures[key] += 1
        failures = self._failures[key]
        if not isinstance(error, KubeError):
            log.error("Unexpected failure on %s", key, exc_info=error)
        elif failures == 4 or (failures == 1 and error.refused):
            log.warning("A write for %s failed, and will be tried again: %s", key, error)
        # An outage may end at any moment; a refusal usually waits for a person.
        most = 2.0 if isinstance(error, KubeError) and not error.refused else _MAX_RETRY
        self.add_at(key, time.time() + backoff(failures, error, most))
