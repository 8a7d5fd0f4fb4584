"""Measures how long the event loop is kept from its other tasks."""

import asyncio
import time
from collections.abc import Callable

_PERIOD = 0.1


async def watch_loop(observe: Callable[[float], None]) -> None:
    """Sleep again and again, and report how many seconds too late each sleep has ended."""
    while True:
        due = time.monotonic() + _PERIOD
        await asyncio.sleep(_PERIOD)
        observe(max(0.0, time.monotonic() - due))
