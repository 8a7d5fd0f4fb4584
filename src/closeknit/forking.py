"""Computes answers, such as explanations, in a forked copy of the process.

The copy is exact and costs milliseconds. Whatever it does, the engine that schedules is neither
changed nor kept waiting, and a computation that runs away can be killed.
"""

import asyncio
import gc
import os
import pickle
import signal
import socket
import time
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import NoReturn

from closeknit.errors import InputError

_TIMEOUT = 30
_NICENESS = 5
"""The copy gives way to the process that schedules, where they share a core."""
_MAX_WAITING = 16
_MAX_CACHED = 64
_REUSE_FACTOR = 3
"""An answer is reused for this many times as long as it took, however much has changed."""


class Unanswered(Exception):
    """There are too many questions, or this one took too long."""


async def run_forked(work: Callable[[], bytes], seconds: int = _TIMEOUT) -> bytes:
    """Run `work` in a child process, and return its result.

    Raises InputError where `work` does, and Unanswered after that many `seconds`.
    """
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            child = os.fork()
            if not child:
                _run_child(work, theirs, seconds)
        ours.setblocking(False)
        reply = bytearray()
        try:
            while chunk := await asyncio.get_running_loop().sock_recv(ours, 1 << 20):
                reply += chunk
        finally:
            _reap(child)
    try:
        outcome: bytes | Exception = pickle.loads(reply)
    except (EOFError, pickle.UnpicklingError):
        raise Unanswered(f"There was no answer within {seconds} s.") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _reap(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _run_child(work: Callable[[], bytes], parent: socket.socket, seconds: int) -> NoReturn:
    try:
        gc.freeze()  # Collecting the inherited objects would touch, and so copy, every page.
        # Each discarded copy of the scheduler is one large cycle, which only a full collection
        # frees. Those are rare in a large process, until one shows how little is left to scan.
        gc.collect()
        gc.set_threshold(gc.get_threshold()[0], 1, 1)
        os.nice(_NICENESS)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(seconds)
        # Otherwise it would keep the parent's ports and connections open.
        inherited = {int(path.name) for path in Path("/dev/fd").iterdir()}
        for descriptor in inherited - {parent.fileno()}:
            with suppress(OSError):
                os.close(descriptor)
        parent.sendall(pickle.dumps(_outcome(work)))
    finally:
        os._exit(0)


def _outcome(work: Callable[[], bytes]) -> bytes | Exception:
    try:
        return work()
    except InputError as error:
        return InputError(str(error))
    except Exception:
        return RuntimeError(traceback.format_exc())


@dataclass
class _Cached:
    stamp: Hashable = None
    fresh_until: float = -inf
    body: bytes = b""


class Answers:
    """A cache of answers, computed one at a time, so that more viewers do not mean more work."""

    def __init__(self, least_age: float) -> None:
        self._least_age = least_age
        self._cache: dict[Hashable, _Cached] = {}
        self._lock = asyncio.Lock()
        self._waiting = 0

    async def get(self, key: Hashable, stamp: Hashable, work: Callable[[], bytes]) -> bytes:
        """The cached answer, or a new one. `stamp` changes whenever the answer may have."""
        if self._waiting >= _MAX_WAITING:
            raise Unanswered("Too many questions are waiting. Try again in a moment.")
        self._waiting += 1
        try:
            async with self._lock:
                return await self._refreshed(key, stamp, work)
        finally:
            self._waiting -= 1

    async def _refreshed(self, key: Hashable, stamp: Hashable, work: Callable[[], bytes]) -> bytes:
        cached, began = self._cache.pop(key, _Cached()), time.monotonic()
        if cached.stamp != stamp and began >= cached.fresh_until:
            body, ended = await run_forked(work), time.monotonic()
            rest = self._least_age and max(self._least_age, _REUSE_FACTOR * (ended - began))
            cached = _Cached(stamp, ended + rest, body)
        self._cache[key] = cached
        if len(self._cache) > _MAX_CACHED:
            del self._cache[next(iter(self._cache))]
        return cached.body
