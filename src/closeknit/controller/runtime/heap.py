"""Keeps a long-running process small: it uses small buffers, and returns freed memory."""

import asyncio
import asyncio.sslproto
import ctypes
import sys

_EVERY = 30.0
_TLS_BUFFER = 32 * 1024
"""It holds two TLS records of the largest size."""


def shrink_tls_buffers() -> None:
    """By default asyncio gives each connection 256 KiB, and `serve` has over a hundred."""
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER


async def keep_trimmed() -> None:
    """Call malloc_trim now and then: glibc keeps the holes that large network buffers leave."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while trim:
        await asyncio.sleep(_EVERY)
        trim(ctypes.c_size_t(0))
