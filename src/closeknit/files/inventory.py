"""The objects that were read from files or a cluster, in order, each with its source."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from closeknit.apis.booking import Booking, BookingStatus
from closeknit.apis.codec import ObjectError
from closeknit.apis.keys import IMPORTED
from closeknit.apis.kinds import Kind, describe, kind_of
from closeknit.apis.meta import Object
from closeknit.errors import InputError
from closeknit.model import HOSTNAME
from closeknit.model.cautions import Caution, Concern, texts
from closeknit.model.text import listing

T = TypeVar("T", bound=Object)
Witness: TypeAlias = Callable[[Object, Any], None]


class Source(Struct, frozen=True):
    """Where an object was read from: a file, or a cluster."""

    name: str
    live: bool = False
    """Whether it is a cluster or a snapshot of one, where a bad object must not stop the rest."""


CLUSTER = Source("the cluster", live=True)


class Mislabelled(Struct, frozen=True):
    """An object whose queue label closeknit does not act on, and whose templates lack it."""

    kind: str
    namespace: str
    name: str
    fix: str
    has_pods: bool
    """Whether its manifest shows that it runs pods."""


class Inventory:
    """The API objects that a command has read, and the warnings that reading them gave."""

    def __init__(self, witness: Witness | None = None) -> None:
        self.witness = witness
        """A callback that gets each object with its whole document, for fields the structs lack."""
        self.captured_at: float | None = None
        """When the latest snapshot among the inputs was taken."""
        self.refused: list[ObjectError] = []
        """Objects on a cluster that could not be used."""
        self.notes: list[Caution] = []
        self.unknown: list[tuple[dict[str, Any], str, Source]] = []
        """The documents whose kind is not known so far, each with its place in its source."""
        self.mislabelled: list[Mislabelled] = []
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
            obj = _with_promise(obj, earlier[0])
        objects[obj.metadata.key] = (obj, source)
        self._positions.setdefault((type(obj), obj.metadata.key), len(self._positions))

    def amend(self, obj: Object) -> None:
        """Change an object that has been read. It keeps its source and its place."""
        objects = self._objects[kind_of(obj)]
        objects[obj.metadata.key] = obj, objects[obj.metadata.key][1]

    def position(self, obj: Object) -> int:
        return self._positions[type(obj), obj.metadata.key]

    def note(self, text: str, concern: Concern = Concern.NO_EFFECT) -> None:
        self.notes.append(Caution(text, concern))

    def skip(self, kind: str, name: str) -> None:
        self._skipped[kind].add(name)

    def of(self, kind: Kind[T]) -> list[T]:
        """In the order in which they were read."""
        return [cast(T, obj) for obj, _ in self._objects[kind].values()]

    def in_order(self, kind: Kind[T]) -> list[T]:
        """By name, so that shuffled input gives the same plan. Bookings are served as they come."""
        found = self.of(kind)
        return found if kind.struct is Booking else sorted(found, key=lambda e: e.metadata.key)

    def count(self, kind: Kind[Object]) -> int:
        return len(self._objects[kind])

    @contextmanager
    def using(self, obj: Object) -> Iterator[None]:
        """Handle an ObjectError raised while `obj` is used.

        From a file it is fatal, and gains the file's name. From a cluster it is added to `refused`.
        """
        try:
            yield
        except ObjectError as error:
            named = self._objects[error.kind].get(error.key)
            _, source = named or self._objects[kind_of(obj)][obj.metadata.key]
            if not source.live:
                raise InputError(f"{source.name}: {error}") from None
            self.refused.append(error)

    def warnings(self) -> list[str]:
        return texts(self.cautions())

    def cautions(self) -> list[Caution]:
        """The warnings about the reading itself, such as skipped kinds and duplicates."""
        skipped = [
            f"{kind} {listing(sorted(names))}: skipped, as closeknit does not read this kind"
            for kind, names in self._skipped.items()
        ]
        repeated = [
            f"{listing(sorted(objects))}: duplicate in {second}, used in place of that in {first}"
            for (first, second), objects in self._repeated.items()
        ]
        return sorted({*self.notes, *(Caution(text, Concern.INPUT) for text in skipped + repeated)})


def _with_promise(obj: Object, earlier: Object) -> Object:
    """A Booking that is applied again is an edit, and keeps what it has been promised."""
    if isinstance(obj, Booking) and isinstance(earlier, Booking) and obj.status == BookingStatus():
        meta = replace(obj.metadata, creation_timestamp=earlier.metadata.creation_timestamp)
        return replace(obj, metadata=meta, status=earlier.status)
    return obj


def _only_labels(obj: Object) -> bool:
    """Whether it is a Node from `topology import`, which only gives its labels to the real one."""
    return IMPORTED in obj.metadata.annotations and not obj.metadata.uid


def _relabelled(real: Object, imported: Object) -> Object:
    meta, new = real.metadata, imported.metadata
    labels = meta.labels | {k: v for k, v in new.labels.items() if k != HOSTNAME}
    annotations = meta.annotations | {k: v for k, v in new.annotations.items() if k != IMPORTED}
    return replace(real, metadata=replace(meta, labels=labels, annotations=annotations))
