"""Returns freed memory to the system, so that a long-running process does not grow."""

import asyncio
import ctypes
import sys

_EVERY = 30.0


async def keep_trimmed() -> None:
    """Call malloc_trim now and then: glibc keeps the holes that large network buffers leave."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while trim:
        await asyncio.sleep(_EVERY)
        trim(ctypes.c_size_t(0))
