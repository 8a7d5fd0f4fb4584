"""Answers questions in a forked copy of the process.

The copy is exact and costs milliseconds. Whatever is done to it, the engine that schedules is
neither changed nor kept waiting, and a question that runs away can be ended.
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
_MAX_WAITING = 16
_MAX_KEPT = 64
_REST = 3
"""How many times as long as an answer took it is then reused for, however much has changed."""


class Unanswered(Exception):
    """There are too many questions, or this one took too long."""


async def aside(work: Callable[[], bytes], patience: int = _TIMEOUT) -> bytes:
    """Raises InputError where `work` does, and Unanswered after `patience` seconds."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            child = os.fork()
            if not child:
                _be_the_copy(work, theirs, patience)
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
        raise Unanswered(f"There was no answer within {patience} s.") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _reap(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _be_the_copy(work: Callable[[], bytes], parent: socket.socket, patience: int) -> NoReturn:
    try:
        gc.disable()  # A collection would touch, and so copy, every page.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(patience)
        # Otherwise it would keep the parent's ports and connections open.
        for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {
            parent.fileno()
        }:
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
class _Kept:
    stamp: Hashable = None
    fresh_until: float = -inf
    body: bytes = b""


class Answers:
    """Makes one answer at a time and shares it, so that more viewers do not mean more work."""

    def __init__(self, least_age: float) -> None:
        self._least_age = least_age
        self._kept: dict[Hashable, _Kept] = {}
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def get(self, key: Hashable, stamp: Hashable, work: Callable[[], bytes]) -> bytes:
        """`stamp` changes whenever the answer may have."""
        if self._waiting >= _MAX_WAITING:
            raise Unanswered("Too many questions are waiting. Try again in a moment.")
        self._waiting += 1
        try:
            async with self._turn:
                return await self._refreshed(key, stamp, work)
        finally:
            self._waiting -= 1

    async def _refreshed(self, key: Hashable, stamp: Hashable, work: Callable[[], bytes]) -> bytes:
        kept, began = self._kept.pop(key, _Kept()), time.monotonic()
        if kept.stamp != stamp and began >= kept.fresh_until:
            body, ended = await aside(work), time.monotonic()
            rest = self._least_age and max(self._least_age, _REST * (ended - began))
            kept = _Kept(stamp, ended + rest, body)
        self._kept[key] = kept
        if len(self._kept) > _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return kept.body
