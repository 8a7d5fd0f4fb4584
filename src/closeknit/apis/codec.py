"""Decodes JSON or a dict into a wire struct, with errors that name the field, and encodes it."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from closeknit.apis import appwrapper, core
from closeknit.apis.keys import DEFAULT, TEMPLATE_ANNOTATIONS
from closeknit.apis.kinds import KUEUE_GROUP, WORKLOAD, Kind, kind_of, real
from closeknit.apis.meta import Meta, Object
from closeknit.apis.packed_status import unpack
from closeknit.apis.scalars import DURATION_HINT, TIME_HINT, FieldError, shown
from closeknit.apis.version_upgrade import upgrade
from closeknit.apis.workload import Workload
from closeknit.errors import InputError

T = TypeVar("T", bound=Object)

_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "int | float | str": "a quantity",
    "int | str": "a number or a percentage",
    "datetime": TIME_HINT,
}


_NESTED = (
    core.Job,
    core.JobSpec,
    core.PodTemplate,
    core.PodSpec,
    core.Container,
    core.Requirements,
    Meta,
)
_OFTEN_MISPLACED = {
    *("labels", "annotations", "parallelism", "completions", "completionMode", "template", "spec"),
    *("nodeSelector", "affinity", "tolerations", "priorityClassName", "containers"),
    *("resources", "requests", "limits"),
}
"""Keys that are often indented wrongly.

Where one of `_NESTED` lacks such a key, so does Kubernetes.
"""
_INDENT_HINT = "(is it indented wrongly?)"


class ObjectError(InputError):
    """An error in one object. Its message names the object and the field."""

    def __init__(self, kind: Kind[Object], namespace: str, name: str, problem: str) -> None:
        self.kind, self.namespace, self.name, self.problem = kind, namespace, name, problem
        self.key = f"{namespace}/{name}" if namespace else name
        super().__init__(f"{kind.name} {self.key if name else '(unnamed)'}: {problem}")


@contextmanager
def naming(obj: Object) -> Iterator[None]:
    """Add the object's name to an error in one of its fields."""
    try:
        yield
    except FieldError as error:
        obj = real(obj)
        meta = obj.metadata
        name = meta.name or meta.generate_name
        raise ObjectError(kind_of(obj), meta.namespace, name, str(error)) from None


def decode(kind: Kind[T], data: bytes | msgspec.Raw | Mapping[str, Any]) -> T:
    """Decode one object of this kind.

    Raises ObjectError. As in Kubernetes, a null is the same as an absent field.
    """
    obj = _decode_quickly(kind, data)
    if obj is None:
        try:
            tree = data if isinstance(data, Mapping) else msgspec.json.decode(data)
            obj = _decode_checked(kind, _without_nulls(tree))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ObjectError(kind, "", "", str(error)) from None
    namespace = (obj.metadata.namespace or DEFAULT) if kind.namespaced else ""
    if namespace != obj.metadata.namespace:
        obj = replace(obj, metadata=replace(obj.metadata, namespace=namespace))
    return cast(T, unpack(obj)) if isinstance(obj, Workload) else obj


def with_misspellings(obj: T, tree: Mapping[str, Any]) -> T:
    """Record likely misspelt fields, for a file that no API server has checked."""
    checked = {key: tree[key] for key in tree if key != "status"}
    unknown = _unknown_fields(checked, _type_info(type(obj)), "", complete=False)
    return _with_unknown(obj, tuple(unknown))


def encode(obj: Object) -> dict[str, Any]:
    """The object as a manifest of the version that closeknit serves."""
    kind = kind_of(obj)
    body = to_tree(replace(obj, api_version=""))
    return {"apiVersion": kind.api_version, "kind": kind.name, **body}


def to_tree(value: object) -> Any:
    """Any wire struct as plain dicts and lists, with no nulls."""
    return _without_nulls(msgspec.to_builtins(value))


def _decode_quickly(kind: Kind[T], data: bytes | msgspec.Raw | Mapping[str, Any]) -> T | None:
    """The fast path, for the kinds that have many objects.

    Returns None if the object is invalid, older, or must be searched for unknown fields.
    """
    try:
        if isinstance(data, Mapping):
            return None if kind.custom else msgspec.convert(data, kind.struct)
        if kind.custom and kind.name != WORKLOAD.name:
            return None
        obj = msgspec.json.decode(data, type=kind.struct)
    except (msgspec.DecodeError, RecursionError):
        return None
    return None if _is_older(kind, obj.api_version) else obj


def _is_older(kind: Kind[Object], api_version: object) -> bool:
    return kind.group == KUEUE_GROUP and api_version not in (kind.api_version, "", None)


def _decode_checked(kind: Kind[T], tree: Any) -> T:
    if not isinstance(tree, dict):
        raise ObjectError(kind, "", "", "it is not a mapping")
    if _is_older(kind, tree.get("apiVersion")):
        upgrade(kind.name, tree)
    unknown: tuple[str, ...] = ()
    if kind.custom:
        checked = {key: tree[key] for key in tree if key not in ("kind", "metadata", "status")}
        unknown = tuple(_unknown_fields(checked, _type_info(kind.struct), "", complete=True))
    try:
        obj = msgspec.convert(tree, kind.struct)
    except msgspec.ValidationError as error:
        meta = tree["metadata"] if isinstance(tree.get("metadata"), dict) else {}
        namespace = str(meta.get("namespace") or DEFAULT) if kind.namespaced else ""
        problem = _reword(str(error), tree, _type_info(kind.struct))
        if unknown and "is missing" in problem:
            problem += f"; unknown field {unknown[0]}"
        raise ObjectError(kind, namespace, str(meta.get("name", "")), problem) from None
    return _with_unknown(obj, unknown)


def _with_unknown(obj: T, unknown: tuple[str, ...]) -> T:
    return replace(obj, metadata=replace(obj.metadata, unknown_fields=unknown)) if unknown else obj


def _without_nulls(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _without_nulls(value) for key, value in tree.items() if value is not None}
    if isinstance(tree, list | tuple):
        return [_without_nulls(value) for value in tree]
    return tree


_type_info = cache(inspect.type_info)


def _bare(info: inspect.Type) -> inspect.Type:
    """The type without its `| None`."""
    return info.types[0] if isinstance(info, inspect.UnionType) else info


def _unknown_fields(tree: Any, info: inspect.Type, path: str, complete: bool) -> Iterator[str]:
    """The paths of the fields that the struct lacks.

    Where the structs are not `complete`, only a near miss for one of their fields counts.
    """
    info = _bare(info)
    if isinstance(info, inspect.VarTupleType) and isinstance(tree, list):
        for index, item in enumerate(tree):
            yield from _unknown_fields(item, info.item_type, f"{path}[{index}]", complete)
    elif isinstance(info, inspect.DictType) and isinstance(tree, dict):
        for key, item in tree.items():
            yield from _unknown_fields(item, info.value_type, f"{path}.{key}", complete)
    elif isinstance(info, inspect.StructType) and isinstance(tree, dict):
        known = {field.encode_name: field.type for field in info.fields}
        for key, value in tree.items():
            here = f"{path}.{key}".lstrip(".")
            if key in known:
                if info.cls is core.PodSpec and key == "resources":
                    yield from _pod_level_devices(value, here)
                elif info.cls is appwrapper.Component and isinstance(value, dict):
                    known[key] = _type_info(appwrapper.struct_of(value) or Object)
                yield from _unknown_fields(value, known[key], here, complete and key != "template")
            elif info.cls in _NESTED and (key in _OFTEN_MISPLACED or "/" in key):
                yield f"{here} {_INDENT_HINT}"
            elif meant := _nearest(key[:100], tuple(known), 0.6 if complete else 0.87):
                yield f"{here} (did you mean {meant}?)"
            elif _asks_for_topology({key: value}):
                yield f"{here} (it holds a topology request, whose place is the pod template)"
            elif complete:
                yield here


def _asks_for_topology(tree: Any) -> bool:
    if isinstance(tree, dict):
        return any(key in TEMPLATE_ANNOTATIONS or _asks_for_topology(tree[key]) for key in tree)
    return isinstance(tree, list) and any(map(_asks_for_topology, tree))


def _pod_level_devices(resources: Any, path: str) -> Iterator[str]:
    """The devices in a pod's own `resources`.

    Those cannot name a GPU, so they are a container's, indented too little.
    """
    for part, amounts in resources.items() if isinstance(resources, dict) else ():
        if isinstance(amounts, dict):
            yield from (f"{path}.{part}.{name} {_INDENT_HINT}" for name in amounts if "/" in name)


@lru_cache(maxsize=4096)
def _nearest(key: str, known: tuple[str, ...], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key, known, 1, cutoff)), None)


def _reword(error: str, tree: Any, info: inspect.Type) -> str:
    """msgspec's message in a manifest's terms, with the key and the value that it leaves out."""
    problem, _, location = error.partition(" - at `$")
    path, value, info = _follow(location.rstrip("`"), tree, info)
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{path}.{missing[1]} is missing".lstrip(".")
    if isinstance(info, inspect.LiteralType):
        wanted = "one of " + ", ".join(f'"{each}"' for each in info.values if each)
        if not isinstance(value, str) and str(value) in info.values:
            wanted += "; put it in quotes"
    elif isinstance(info, inspect.DateTimeType):
        wanted = TIME_HINT
    elif isinstance(info, inspect.StrType) and info.pattern:
        wanted = DURATION_HINT
    elif expected := re.fullmatch(r"Expected `(.*?)(?: \| null)?`, got `.*`", problem):
        wanted = _WORDS.get(expected[1], expected[1])
        if expected[1] == "str" and not isinstance(value, dict | list):
            wanted += "; put it in quotes"
    else:
        return f"{path}: {problem[0].lower()}{problem[1:].replace('`', '')}"
    found = {"dict": "a mapping", "list": "a list"}.get(type(value).__name__) or shown(value)
    return f"{path}: {found} is not {wanted}"


def _follow(location: str, value: Any, info: inspect.Type) -> tuple[str, Any, inspect.Type]:
    path = ""
    for name, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", location):
        if isinstance(info, inspect.StructType):
            path, value = f"{path}.{name}", value[name]
            info = next(field.type for field in info.fields if field.encode_name == name)
        elif isinstance(info, inspect.VarTupleType):
            path, value, info = f"{path}[{index}]", value[int(index)], info.item_type
        elif isinstance(info, inspect.DictType):
            info = info.value_type
            key = next((key for key in value if not _suits(value[key], info)), next(iter(value)))
            path, value = f"{path}[{key}]", value[key]
        info = _bare(info)
    return path.lstrip("."), value, info


def _suits(value: Any, info: inspect.Type) -> bool:
    if not isinstance(info, inspect.StructType):
        return type(value) in ((str,) if isinstance(info, inspect.StrType) else (str, int, float))
    try:
        msgspec.convert(value, info.cls)
    except msgspec.ValidationError:
        return False
    return True
