"""Everything that was read from files or a cluster, in order, each object with its source."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from closeknit.apis.codec import ObjectError
from closeknit.apis.keys import IMPORTED
from closeknit.apis.kinds import Kind, describe, kind_of
from closeknit.apis.meta import Object
from closeknit.errors import InputError
from closeknit.model import HOSTNAME
from closeknit.model.text import listing

T = TypeVar("T", bound=Object)
Witness: TypeAlias = Callable[[Object, Any], None]


class Source(Struct, frozen=True):
    name: str
    live: bool = False
    """A cluster, or a snapshot of one: there, one bad object must not stop the others."""


CLUSTER = Source("the cluster", live=True)


class Inventory:
    def __init__(self, witness: Witness | None = None) -> None:
        self.witness = witness
        """Is shown each object with its whole document, for fields that the structs leave out."""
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
        earlier = objects.get(obj.metadata.key)
        if earlier and _only_labels(obj):
            obj, source = _relabelled(earlier[0], obj), earlier[1]
        elif earlier and _only_labels(earlier[0]):
            obj = _relabelled(obj, earlier[0])
        elif earlier:
            self._repeated[earlier[1].name, source.name].add(describe(obj))
        objects[obj.metadata.key] = (obj, source)
        self._positions.setdefault((type(obj), obj.metadata.key), len(self._positions))

    def amend(self, obj: Object) -> None:
        """Change an object that has been read. It keeps its source and its place."""
        objects = self._objects[kind_of(obj)]
        objects[obj.metadata.key] = obj, objects[obj.metadata.key][1]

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


def _only_labels(obj: Object) -> bool:
    """A Node that `topology import` printed gives the real one its labels, in either order."""
    return IMPORTED in obj.metadata.annotations and not obj.metadata.uid


def _relabelled(real: Object, imported: Object) -> Object:
    meta, new = real.metadata, imported.metadata
    labels = meta.labels | {k: v for k, v in new.labels.items() if k != HOSTNAME}
    notes = meta.annotations | {k: v for k, v in new.annotations.items() if k != IMPORTED}
    return replace(real, metadata=replace(meta, labels=labels, annotations=notes))
