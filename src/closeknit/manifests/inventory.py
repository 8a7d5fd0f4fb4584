"""Everything that was read from files or a cluster, in order, each object with its source."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from msgspec import Struct

from closeknit.errors import InputError
from closeknit.manifests.decoding import ObjectError
from closeknit.manifests.kinds import Kind, describe, kind_of
from closeknit.manifests.wire import Object
from closeknit.model.words import listing

T = TypeVar("T", bound=Object)


class Source(Struct, frozen=True):
    name: str
    live: bool = False
    """A cluster, or a snapshot of one: there, one bad object must not stop the others."""


class Inventory:
    def __init__(self) -> None:
        self.captured_at: float | None = None
        """When the latest snapshot among the inputs was taken."""
        self.refused: list[ObjectError] = []
        """Objects on a cluster that could not be used."""
        self.notes: list[str] = []
        self._objects: dict[Kind[Object], dict[str, tuple[Object, Source]]] = defaultdict(dict)
        self._positions: dict[tuple[type[Object], str], int] = {}
        self._skipped: dict[str, set[str]] = defaultdict(set)
        self._repeated: dict[tuple[str, str], set[str]] = defaultdict(set)

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def from_cluster(self) -> bool:
        return any(source.live for each in self._objects.values() for _, source in each.values())

    def add(self, obj: Object, source: Source) -> None:
        """A later object replaces an earlier one of the same name, as `kubectl apply` would."""
        objects = self._objects[kind_of(obj)]
        if earlier := objects.get(obj.metadata.key):
            self._repeated[earlier[1].name, source.name].add(describe(obj))
        objects[obj.metadata.key] = (obj, source)
        self._positions.setdefault((type(obj), obj.metadata.key), len(self._positions))

    def position(self, obj: Object) -> int:
        return self._positions[type(obj), obj.metadata.key]

    def skip(self, kind: str, name: str) -> None:
        self._skipped[kind].add(name)

    def of(self, kind: Kind[T]) -> list[T]:
        """In the order in which they were read."""
        return [cast(T, obj) for obj, _ in self._objects[kind].values()]

    def count(self, kind: Kind[Object]) -> int:
        return len(self._objects[kind])

    @contextmanager
    def using(self, obj: Object) -> Iterator[None]:
        """An error in a file's object is fatal, and gains the file's name. Others are noted."""
        try:
            yield
        except ObjectError as error:
            _, source = (
                self._objects[error.kind].get(error.key)
                or (self._objects[kind_of(obj)][obj.metadata.key])
            )
            if not source.live:
                raise InputError(f"{source.name}: {error}") from None
            self.refused.append(error)

    def warnings(self) -> list[str]:
        """About the reading itself."""
        skipped = [
            f"{kind} {listing(sorted(names))}: skipped, as closeknit does not read this kind"
            for kind, names in self._skipped.items()
        ]
        repeated = [
            f"{listing(sorted(objects))}: duplicate in {second}, used in place of that in {first}"
            for (first, second), objects in self._repeated.items()
        ]
        return sorted({*self.notes, *skipped, *repeated})
