"""Keeps a long-running process from growing."""

import asyncio
import ctypes
import sys

_EVERY = 30.0


async def keep_trimmed() -> None:
    """Large, short-lived network buffers leave holes in glibc's heap, which it would keep."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while True:
        await asyncio.sleep(_EVERY)
        if trim:
            trim(ctypes.c_size_t(0))
