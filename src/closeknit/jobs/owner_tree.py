"""Tracks which job created which: a TrainJob creates a JobSet, which creates Jobs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

_MAX_DEPTH = 4
"""A bound on the depth, since owner references written by hand can form a cycle."""


class OwnerTree(Generic[T]):
    """The parent and children of each job, from their owner references."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}
        self._children: dict[T, dict[T, None]] = defaultdict(dict)

    def parent(self, job: T) -> T | None:
        return self._parents.get(job)

    def link(self, job: T, parent: T | None) -> None:
        if (former := self._parents.pop(job, None)) is not None:
            del self._children[former][job]
            if not self._children[former]:
                del self._children[former]
        if parent is not None:
            self._parents[job] = parent
            self._children[parent][job] = None

    def top(self, job: T) -> T:
        for _ in range(_MAX_DEPTH):
            if job not in self._parents:
                break
            job = self._parents[job]
        return job

    def descendants(self, job: T, depth: int = _MAX_DEPTH) -> Iterator[T]:
        for child in self._children.get(job, ()) if depth else ():
            yield child
            yield from self.descendants(child, depth - 1)
