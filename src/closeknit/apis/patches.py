"""Builds merge patches and JSON patches from two versions of an object."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from closeknit.apis.codec import to_tree
from closeknit.apis.core import Job
from closeknit.apis.meta import Object


def merge_patch(old: object, new: object) -> dict[str, Any]:
    """The merge patch from one wire struct or tree to another. A changed list is replaced whole."""
    return _difference(msgspec.to_builtins(old), msgspec.to_builtins(new))


def patch_for(tree: Mapping[str, Any], old: object, new: object) -> dict[str, Any]:
    """A merge patch whose lists keep the fields of `tree` that the wire structs do not know."""
    if isinstance(old, Job):  # The structs know every field of the lists that change in a Job.
        return merge_patch(old, new)
    return _difference(tree, _kept(tree, to_tree(old), to_tree(new)))


def on_version(obj: Object, patch: Mapping[str, Any]) -> dict[str, Any]:
    """That merge patch, made to fail with 409 unless the object is still as it was seen."""
    guard = {"resourceVersion": obj.metadata.resource_version}
    return {**patch, "metadata": patch.get("metadata", {}) | guard}


def json_patch(tree: Mapping[str, Any], patch: Mapping[str, Any], at: str = "") -> Iterator[object]:
    """A merge patch for `tree`, spelt as the operations that a webhook must answer with."""
    for key, value in patch.items():
        path = f"{at}/{key.replace('~', '~0').replace('/', '~1')}"
        if value is None:
            if key in tree:
                yield {"op": "remove", "path": path}
        elif isinstance(value, dict) and isinstance(tree.get(key), dict):
            yield from json_patch(tree[key], value, path)
        else:
            yield {"op": "add", "path": path, "value": value}


def _kept(tree: Any, old: Any, new: Any) -> Any:
    """`tree`, changed as `old` was to make `new`."""
    if old == new and tree is not None:
        return tree
    if isinstance(tree, dict) and isinstance(new, dict):
        old = old or {}
        changed = {k: _kept(tree.get(k), old.get(k), v) for k, v in new.items() if v != old.get(k)}
        return {key: tree[key] for key in tree if key in new or key not in old} | changed
    if not (isinstance(tree, list) and isinstance(old, list) and isinstance(new, list)):
        return new
    if len(old) == len(new):
        return list(map(_kept, tree, old, new))
    return [tree[old.index(each)] if each in old else each for each in new]


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if before != value:
            nested = isinstance(before, dict) and isinstance(value, dict)
            patch[key] = _difference(old[key], value) if nested else to_tree(value)
    return patch
