"""Loads the Kubernetes objects in files into an inventory."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from closeknit.apis.codec import decode, with_misspellings
from closeknit.apis.job_kinds import JobKind
from closeknit.apis.kinds import (
    CLUSTER_RUNTIME,
    CRON_JOB,
    DEPLOYMENT,
    GROUP_OWNERS,
    JOB_KIND,
    REPLICA_SET,
    TRAINING_RUNTIME,
    Kind,
    find_kind,
)
from closeknit.apis.meta import Object
from closeknit.apis.scalars import shown
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory, Source
from closeknit.files.job_kinds import add_job_kind, take_job_kinds, use_job_kinds
from closeknit.files.snapshots import is_snapshot, read_header
from closeknit.files.text import STANDARD_INPUT, files_under, read_documents
from closeknit.files.unqueued import OLD_MPI_JOB, note_label
from closeknit.jobs import is_job
from closeknit.model.cautions import Concern
from closeknit.model.text import listing

_MAKE_PODS = (*GROUP_OWNERS, DEPLOYMENT, REPLICA_SET, CRON_JOB, TRAINING_RUNTIME, CLUSTER_RUNTIME)


class _NotAnObject(InputError):
    """A file holds something other than Kubernetes objects."""


def read_files(paths: Iterable[str | os.PathLike[str]], inventory: Inventory) -> None:
    """Read files, folders and `-`. Raises InputError, which names the file, object and field."""
    use_job_kinds(inventory)
    for path in (os.fspath(each) for each in paths):
        folder = path not in (STANDARD_INPUT, "") and os.path.isdir(path)  # noqa: PTH112 (never raises)
        for file in files_under(Path(path)) if folder else [path]:
            source = Source("standard input" if file == STANDARD_INPUT else file)
            try:
                take_documents(read_documents(file), source, inventory)
            except InputError as error:
                # A folder may also hold Helm values and the like.
                if not (folder and isinstance(error, _NotAnObject)):
                    raise InputError(f"{source.name}: {error}") from None
                inventory.note(f"{file}: skipped: {error}", Concern.INPUT)
    _take_unknown(inventory)


def read_job_kinds(paths: Iterable[Path], origin: str = "", listed: str = "[]") -> None:
    """Use the JobKinds in those files, and in a JSON list of specs. Raises InputError."""
    inventory = Inventory()
    take_job_kinds(listed, Source(origin), inventory)
    for path in paths:
        alone = Inventory()
        read_files([path], alone)
        if not alone.count(JOB_KIND):
            raise InputError(f"{path}: it holds no {JOB_KIND.name} of {JOB_KIND.api_version}")
        for each in alone.of(JOB_KIND):
            inventory.add(each, Source(str(path)))
    use_job_kinds(inventory)


def take_documents(documents: Iterable[Any], source: Source, inventory: Inventory) -> None:
    found = False
    for number, document in enumerate(documents, 1):
        if document is not None:
            if not found and not _looks_like_objects(document):
                raise _NotAnObject("it holds no Kubernetes object, as `kubectl get -o yaml` prints")
            found = True
            _take(document, f"document {number}", {}, source, inventory)
    if not found:
        inventory.note(f"{source.name}: it is empty", Concern.INPUT)


def _looks_like_objects(document: Any) -> bool:
    if isinstance(document, list):
        return all(map(_looks_like_objects, document[:1]))
    return isinstance(document, dict) and any(
        k in document for k in ("kind", "apiVersion", "items")
    )


def _take(
    document: Any, where: str, implied: dict[str, Any], source: Source, inventory: Inventory
) -> None:
    """Add one object or list. `implied` is the type that a typed list gives its items."""
    if isinstance(document, list):
        document = {"items": document}
    if not isinstance(document, dict):
        raise InputError(f"{where}: {shown(document)} is not a Kubernetes object")
    if implied:
        document = implied | document
    name = document.get("kind") or ("List" if "items" in document else None)
    if is_snapshot(document):
        source, name = Source(source.name, read_header(document, inventory)), "List"
    if not (isinstance(name, str) and name.endswith("List") and "items" in document):
        _take_object(document, where, source, inventory)
        return
    items = document["items"] or []
    if not isinstance(items, list):
        raise InputError(f"{where}: items is not a list")
    typed = {"apiVersion": document.get("apiVersion"), "kind": name.removesuffix("List")}
    for index, item in enumerate(items):
        _take(item, f"{where}, items[{index}]", typed if typed["kind"] else {}, source, inventory)


def _take_unknown(inventory: Inventory) -> None:
    """Come back to the objects of unknown kinds, since a JobKind may follow its jobs."""
    while inventory.unknown:
        document, where, source = inventory.unknown.pop(0)
        api_version, name, meta = document["apiVersion"], document["kind"], _metadata(document)
        if not _kind_of(document):
            parts = (meta.get("namespace"), meta.get("name") or where)
            inventory.skip(f"{name} ({api_version})", "/".join(str(part) for part in parts if part))
            note_label(document, inventory)
            continue
        try:
            _take_object(document, where, source, inventory)
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from None


def _kind_of(document: dict[str, Any]) -> Kind[Object] | None:
    name = document["apiVersion"], document["kind"]
    return None if name == OLD_MPI_JOB else find_kind(*name)


def _metadata(document: dict[str, Any]) -> dict[str, Any]:
    return document["metadata"] if isinstance(document.get("metadata"), dict) else {}


def _take_object(
    document: dict[str, Any], where: str, source: Source, inventory: Inventory
) -> None:
    for field in ("kind", "apiVersion"):
        if not document.get(field) or not isinstance(document[field], str):
            raise InputError(f"{where}: {field} is missing")
    api_version, name = document["apiVersion"], document["kind"]
    meta, kind = _metadata(document), _kind_of(document)
    if kind is None:
        inventory.unknown.append((document, where, source))
        return
    if api_version.rpartition("/")[2] not in kind.versions:
        known = listing(kind.versions)
        who = f"{name} {meta.get('name', '')}"
        raise InputError(f"{who}: apiVersion: {api_version} is unknown; closeknit reads {known}")
    if meta.get("name") in (None, "") and not meta.get("generateName"):
        raise InputError(f"{where}: {name}: metadata.name is missing")
    obj = decode(kind, document)
    if isinstance(obj, JobKind):
        add_job_kind(obj, source, inventory)
        return
    if kind in (CRON_JOB, REPLICA_SET):
        note_label(document, inventory)
    if (is_job(obj) or kind in _MAKE_PODS) and not obj.metadata.uid:
        obj = with_misspellings(obj, document)
    obj = _named(obj, kind, inventory)
    inventory.add(obj, source)
    if inventory.witness:
        inventory.witness(obj, document)


def _named(obj: Object, kind: Kind[Object], inventory: Inventory) -> Object:
    """Give a name to an object that has only a generateName. Each such object is a new one."""
    meta = obj.metadata
    if meta.name:
        return obj
    name = f"{meta.generate_name}{inventory.count(kind) + 1:05}"
    return replace(obj, metadata=replace(meta, name=name))
