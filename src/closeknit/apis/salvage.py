"""Keeps the readable part of a cluster's object that cannot be read whole.

Leaving such an object out would make its room look free, or its job or node look deleted.
"""

from collections.abc import Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec.structs import fields, replace

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError, decode, to_tree
from closeknit.apis.meta import Object, Unreadable, Wire
from closeknit.apis.scalars import FieldError, parse_quantity

T = TypeVar("T", bound=Object)
W = TypeVar("W", bound=Wire)

_AMOUNTS = (
    *("requests", "limits", "overhead", "allocatedResources"),
    *("allocatable", "capacity", "resourceUsage"),
)


def is_salvaged(kind: kinds.Kind[Object]) -> bool:
    """Whether the kind has room or takes it. An unreadable setting is refused whole."""
    return kind in (kinds.NODE, kinds.POD, kinds.WORKLOAD, *kinds.job_kinds(), *kinds.GROUP_OWNERS)


def decode_leniently(kind: kinds.Kind[T], data: bytes | msgspec.Raw) -> T:
    """Like `decode`, but `metadata.unreadable` stands for the bad fields of a salvaged kind."""
    try:
        return decode(kind, data)
    except ObjectError as error:
        if not is_salvaged(kind) or not error.name:
            raise
        lost: list[str] = []
        obj = decode(kind, _pruned(msgspec.json.decode(data), kind.struct, "", lost))
        unreadable = Unreadable(error.problem, tuple(path.lstrip(".") for path in lost))
        return replace(obj, metadata=replace(obj.metadata, unreadable=unreadable))


def check_whole(obj: Object) -> None:
    """Raises FieldError for an object of which only a part could be decoded."""
    if unreadable := obj.metadata.unreadable:
        raise FieldError("", unreadable.problem)


def has_lost(obj: Object, *paths: str) -> bool:
    """Whether decoding left out anything at or below one of those paths."""
    unreadable = obj.metadata.unreadable
    return unreadable is not None and any(each.startswith(paths) for each in unreadable.fields)


def without_bad_amounts(value: W) -> tuple[W, set[str]]:
    """A copy without the quantities that cannot be parsed, and the resources left in doubt."""
    tree, doubtful = to_tree(value), set[str]()
    _drop_bad_amounts(tree, doubtful)
    return msgspec.convert(tree, type(value)), doubtful


def _drop_bad_amounts(tree: Any, doubtful: set[str]) -> None:
    if not isinstance(tree, dict):
        for item in tree if isinstance(tree, list) else ():
            _drop_bad_amounts(item, doubtful)
        return
    for key, child in tree.items():
        if key not in _AMOUNTS or not isinstance(child, dict):
            _drop_bad_amounts(child, doubtful)
            continue
        for name, amount in list(child.items()):
            try:
                parse_quantity(amount, "")
            except FieldError:
                del child[name]
                # A limit takes room only in place of a request.
                if key != "limits" or name not in tree.get("requests", ()):
                    doubtful.add(name)


def _pruned(value: Any, type_: Any, path: str, lost: list[str]) -> Any:
    """The value less whatever does not suit the type, or None. Adds the paths of that to `lost`."""
    if value is None or _suits(value, type_):
        return value
    if get_origin(type_) in (Union, UnionType) and NoneType in get_args(type_):
        type_ = get_args(type_)[0]
    origin, inner = get_origin(type_), get_args(type_)
    if isinstance(value, list) and origin is tuple:
        items = (_pruned(item, inner[0], f"{path}[{at}]", lost) for at, item in enumerate(value))
        value = [item for item in items if item is not None]
    elif isinstance(value, dict) and origin is dict:
        value = _present({k: _pruned(v, inner[1], f"{path}[{k}]", lost) for k, v in value.items()})
    elif isinstance(value, dict) and isinstance(type_, type) and issubclass(type_, Wire):
        value = _present(value | _pruned_fields(value, type_, path, lost))
    if _suits(value, type_):
        return value
    lost.append(path)
    return None


def _pruned_fields(
    tree: Mapping[str, Any], struct: type[Wire], path: str, lost: list[str]
) -> dict[str, Any]:
    kept = {}
    for field in fields(struct):
        name = field.encode_name
        kept[name] = _pruned(tree.get(name), field.type, f"{path}.{name}", lost)
        if kept[name] is None and field.required:
            lost.append(f"{path}.{name}")
            kept[name] = _pruned([] if get_origin(field.type) is tuple else {}, field.type, "", [])
    return kept


def _present(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in tree.items() if value is not None}


def _suits(value: Any, type_: Any) -> bool:
    with suppress(msgspec.ValidationError):
        msgspec.convert(value, type_)
        return True
    return False
