"""The reference of the SchedulerPolicy's and the Booking's fields, from their wire structs."""

import json
from collections.abc import Iterator

from msgspec import NODEFAULT, inspect

from closeknit import model
from closeknit.apis import policy as wire
from closeknit.apis.booking import BookingSpec
from closeknit.apis.meta import LabelSelector
from closeknit.apis.scalars import DURATION_PATTERN
from closeknit.model.policy import AdmissionFairSharing
from manual import docstrings
from manual.markdown import code, prose, table

_HEADER = ("Field", "Value", "Default", "Meaning")
_POLICY = model.Policy()
_DEFAULTS: dict[type, object] = {
    wire.Reservation: _POLICY.reservation,
    wire.Defragmentation: _POLICY.defragmentation,
    wire.Checkpoints: _POLICY.checkpoints,
    wire.Timeouts: _POLICY.timeouts,
    wire.Health: _POLICY.health,
    wire.SizeRule: model.SizeRule(),
    wire.AdmissionFairSharing: AdmissionFairSharing(half_life=0),
}
"""A wire field that is None takes the default of the model's field of the same name."""
_EXPLAINED = {
    "reservation": "scheduling.md#holds",
    "defragmentation": "scheduling.md#eviction",
    "fairSharing": "scheduling.md#fair-sharing",
    "admissionFairSharing": "scheduling.md#turns-by-past-usage",
    "users": "scheduling.md#users",
    "ordering": "scheduling.md#short-jobs-first",
    "timeouts": "operating.md#a-gangs-life",
    "sizeRules": "scheduling.md#size-rules",
    "maintenance": "guides/drain.md",
    "verification": "health.md#on-idle-nodes",
    "linkRates": "bandwidth.md#rates",
    "spares": "faults.md#spares",
    "health": "faults.md#health",
    "manageJobsWithoutQueueName": "policy.md#kueues-settings",
}
_WORDS: dict[type, str] = {
    inspect.BoolType: "Boolean",
    inspect.IntType: "Integer",
    inspect.FloatType: "Number",
    inspect.StrType: "String",
    inspect.DateTimeType: "Time",
    inspect.DictType: "Map",
    inspect.StructType: "Object",
}


def policy_page() -> Iterator[str]:
    yield "# SchedulerPolicy fields"
    yield (
        "These are the fields under `spec` in the SchedulerPolicy named `default`. A duration is "
        "written like `90s` or `1h30m`, and a time like `2027-01-04T08:00:00Z`. "
        "[Choosing a policy](../policy.md) says which settings to start with."
    )
    meanings = docstrings.of_attributes(wire.PolicySpec)
    for field in _fields(wire.PolicySpec):
        yield f"## {field.encode_name}"
        page = _EXPLAINED.get(field.encode_name)
        yield prose(meanings[field.name]) + (f" See [how it works](../{page})." if page else "")
        if inner := _struct(field.type):
            yield table(_HEADER, _rows(inner))
        else:
            default = _default(wire.PolicySpec, field)
            yield f"Value: {_kind(field.type)}." + (f" Default: {default}." if default else "")


def booking_page() -> Iterator[str]:
    yield "# Booking fields"
    yield (
        "These are the fields under `spec` in a Booking. [Book racks](../guides/book.md) has an "
        "example, and [Bookings](../bookings.md) explains the status and the rules."
    )
    yield table(_HEADER, _rows(BookingSpec))


def _fields(struct: type) -> tuple[inspect.Field, ...]:
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    return info.fields


def _rows(struct: type, prefix: str = "") -> Iterator[tuple[str, ...]]:
    meanings = docstrings.of_attributes(struct)
    for field in _fields(struct):
        name = prefix + field.encode_name
        yield code(name), _kind(field.type), _default(struct, field), meanings[field.name]
        if inner := _struct(field.type):
            listed = isinstance(_given(field.type), inspect.VarTupleType)
            yield from _rows(inner, f"{name}[]." if listed else f"{name}.")


def _given(info: inspect.Type) -> inspect.Type:
    """The type of an optional field, when it is given."""
    return info.types[0] if isinstance(info, inspect.UnionType) else info


def _struct(info: inspect.Type) -> type | None:
    """The struct whose fields are listed under a field of this type."""
    match _given(info):
        case inspect.VarTupleType(item):
            return _struct(item)
        case inspect.StructType(cls) if cls is not LabelSelector:
            return cls
    return None


def _kind(info: inspect.Type) -> str:
    match given := _given(info):
        case inspect.VarTupleType(inspect.LiteralType(values)):
            return f"List of {code(*values)}"
        case inspect.VarTupleType():
            return "List"
        case inspect.LiteralType(values):
            return f"One of {code(*values)}"
        case inspect.StrType(pattern=pattern) if pattern == DURATION_PATTERN:
            return "Duration"
        case inspect.StructType(cls) if cls is LabelSelector:
            return "Label selector"
    return _WORDS[type(given)]


def _default(struct: type, field: inspect.Field) -> str:
    if field.required:
        return "Required"
    value = field.default
    if value is None or value is NODEFAULT:
        value = getattr(_DEFAULTS.get(struct), field.name.removeprefix("usage_"), None)
    if isinstance(value, float) and _kind(field.type) == "Duration":
        size, unit = next((s, u) for s, u in ((3600, "h"), (60, "m"), (1, "s")) if not value % s)
        return code(f"{value / size:g}{unit}" if value else "0s")
    if isinstance(value, str):
        return code(value)
    return code(json.dumps(value)) if isinstance(value, int | float) else ""
