"""Which job made which: a TrainJob its JobSet, and that its Jobs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

_DEEPEST = 4
"""Owner references can be written by hand, in a cycle too."""


class OwnerTree(Generic[T]):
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
        for _ in range(_DEEPEST):
            if job not in self._parents:
                break
            job = self._parents[job]
        return job

    def descendants(self, job: T, depth: int = _DEEPEST) -> Iterator[T]:
        for child in self._children.get(job, ()) if depth else ():
            yield child
            yield from self.descendants(child, depth - 1)
