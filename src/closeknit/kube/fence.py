"""Fences off the writes of a replica that no longer holds the leader's lease."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp.abc import AbstractStreamWriter
from aiohttp.payload import Payload

from closeknit.kube.errors import KubeError


class Fence:
    """Lets a write go to the API server only while its sender holds the lease."""

    def __init__(self, permit: Callable[[], float]) -> None:
        """`permit` gives the seconds that a write sent now may take, and 0 where none may go."""
        self._permit = permit
        self._closed = False
        self._under_way = 0
        self._quiet = asyncio.Event()

    def check(self) -> float:
        if self._closed or (seconds := self._permit()) <= 0:
            raise KubeError("this replica does not hold the lease")
        return seconds

    @contextmanager
    def passing(self) -> Iterator[float]:
        """Wrap one write. Yields the seconds that the API server may spend on it."""
        seconds = self.check()
        self._under_way += 1
        try:
            yield seconds
        finally:
            self._under_way -= 1
            if self._closed and not self._under_way:
                self._quiet.set()

    async def close(self) -> None:
        """Let no more out, and wait for the answers to those that have gone."""
        self._closed = True
        if self._under_way:
            await self._quiet.wait()


class FencedBody(Payload):
    """A request body that checks the fence again as it is sent.

    A process can be paused while it connects, and lose the lease meanwhile.
    """

    _autoclose = True

    def __init__(self, data: bytes, fence: Fence) -> None:
        super().__init__(data)
        self._size = len(data)
        self._fence = fence

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return bytes(self._value).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._fence.check()
        await writer.write(self._value)
