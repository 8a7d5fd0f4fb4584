"""Follows a log, giving each line once despite rotation, truncation and the agent's restarts."""

import ctypes
import glob
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

KMSG = Path("/dev/kmsg")

_CHUNK = 2**20
_READ_ALL, _RING_SIZE = 3, 10
_MARK = 256
_SEQUENCE = re.compile(rb"\d+,(\d{1,20}),\d+,")


class Cursor(Struct, frozen=True, array_like=True):
    """How far a log has been read. It is saved, so that reading resumes there."""

    position: int = 0
    """Bytes of a file, or the next sequence number of /dev/kmsg."""
    mark: int | None = None
    """A checksum of what was last read, which identifies the file after a rename."""


def follow(path: Path, cursor: Cursor, rebooted: bool) -> "Follower":
    """Open a log file or the kernel's ring buffer at a cursor. Raises OSError."""
    in_ring = Cursor() if rebooted else cursor
    if path == KMSG and not path.exists():
        return RingCopies(_copy_ring, in_ring)
    if path.is_char_device() or path.is_fifo():
        return _KernelRing(path, in_ring)
    return _RotatingFile(path, cursor)


def _open(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


class _KernelRing:
    """A reader of /dev/kmsg, which always opens at its oldest record and renumbers at boot."""

    def __init__(self, path: Path, cursor: Cursor) -> None:
        self.cursor = cursor
        self._descriptor = _open(path)
        self._rest = b""

    def lines(self) -> Iterator[str]:
        while chunk := self._read():
            *lines, self._rest = (self._rest[-_CHUNK:] + chunk).split(b"\n")
            for line in lines:
                if match := _SEQUENCE.match(line):
                    if int(match[1]) < self.cursor.position:
                        continue
                    self.cursor = Cursor(int(match[1]) + 1)
                yield line.decode(errors="replace")

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._descriptor, _CHUNK)
            except BlockingIOError:
                return b""
            except BrokenPipeError:
                continue  # The ring overtook this reader, which goes on from the oldest record.

    def close(self) -> None:
        os.close(self._descriptor)


class RingCopies:
    """A reader of the kernel's ring buffer through syslog(2), for when /dev/kmsg is absent."""

    def __init__(self, copy: Callable[[], bytes], cursor: Cursor) -> None:
        self.cursor = cursor
        self._copy = copy
        copy()  # Fail at once if the capability is missing.

    def lines(self) -> Iterator[str]:
        """The lines after the last one read, which its timestamp identifies; all, if it is gone."""
        ring = self._copy().splitlines()
        start = len(ring)
        while start and zlib.crc32(ring[start - 1]) != self.cursor.mark:
            start -= 1
        for line in ring[start:]:
            self.cursor = Cursor(mark=zlib.crc32(line))
            yield line.decode(errors="replace")

    def close(self) -> None:
        """Nothing is held open."""


def _copy_ring() -> bytes:
    """Copy the kernel's ring buffer without consuming it. Raises OSError."""
    klogctl = getattr(ctypes.CDLL(None, use_errno=True), "klogctl", None)
    if klogctl is None:
        raise OSError(0, "this system has no Linux kernel log")
    # Timestamps make the text longer than the ring.
    buffer = ctypes.create_string_buffer(2 * max(klogctl(_RING_SIZE, None, 0), _CHUNK))
    length = klogctl(_READ_ALL, buffer, len(buffer))
    if length < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{os.strerror(number)}; the kernel's log takes CAP_SYSLOG")
    return ctypes.string_at(buffer, length)


class _OpenFile:
    def __init__(self, path: Path, cursor: Cursor) -> None:
        self.descriptor = _open(path)
        self.cursor = cursor

    def is_intact(self) -> bool:
        """Whether what was last read is still there, which it is not after a truncation."""
        return not self.cursor.position or self._cursor_at(self.cursor.position) == self.cursor

    def lines(self) -> Iterator[str]:
        while chunk := os.pread(self.descriptor, _CHUNK, self.cursor.position):
            # A line that fills a whole chunk is taken in pieces; any other waits for its end.
            whole = chunk.rfind(b"\n") + 1 or (_CHUNK if len(chunk) == _CHUNK else 0)
            if not whole:
                return
            self.cursor = self._cursor_at(self.cursor.position + whole)
            yield from chunk[:whole].decode(errors="replace").removesuffix("\n").split("\n")

    def _cursor_at(self, position: int) -> Cursor:
        length = min(position, _MARK)
        return Cursor(position, zlib.crc32(os.pread(self.descriptor, length, position - length)))


class _RotatingFile:
    def __init__(self, path: Path, cursor: Cursor) -> None:
        self._path = path
        self._current = _OpenFile(path, cursor)
        self._rotated: _OpenFile | None = None
        """Kept open, since a logger writes to it until it is told of the rotation."""

    @property
    def cursor(self) -> Cursor:
        return self._current.cursor

    def lines(self) -> Iterator[str]:
        if not self._current.is_intact():
            self._retire(self._find_copy(self.cursor))
            self._current.cursor = Cursor()
        if self._rotated:
            yield from self._rotated.lines()
        yield from self._current.lines()
        if successor := self._successor():
            self._retire(self._current)
            self._current = successor
            yield from successor.lines()

    def _successor(self) -> _OpenFile | None:
        try:
            same = os.path.samestat(self._path.stat(), os.fstat(self._current.descriptor))
            return None if same else _OpenFile(self._path, Cursor())
        except FileNotFoundError:
            return None

    def _find_copy(self, cursor: Cursor) -> _OpenFile | None:
        """The file under the name that logrotate gave it, such as `kern.log.1`."""
        for path in sorted(self._path.parent.glob(f"{glob.escape(self._path.name)}[.-]*")):
            if path.is_file() and os.access(path, os.R_OK):
                copy = _OpenFile(path, cursor)
                if copy.is_intact():
                    return copy
                os.close(copy.descriptor)
        return None

    def _retire(self, file: _OpenFile | None) -> None:
        if self._rotated:
            os.close(self._rotated.descriptor)
        self._rotated = file

    def close(self) -> None:
        self._retire(None)
        os.close(self._current.descriptor)


Follower: TypeAlias = _KernelRing | RingCopies | _RotatingFile
"""An open log. Its `lines` gives the whole lines that are new since the last call, at once."""
