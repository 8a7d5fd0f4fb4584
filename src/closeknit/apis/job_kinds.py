"""JobKind: a kind of job that is described as data, and the wire struct that follows from it.

A description names the job's fields by paths such as `spec.workers.template`. In a path, `.*`
stands for each entry of a mapping, and `[*]` for each entry of a list whose entries have a `name`.
"""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec

from closeknit.apis.core import PodTemplate
from closeknit.apis.keys import MAIN
from closeknit.apis.meta import Count, Flag, Object, Seconds, Time, Wire
from closeknit.apis.scalars import FieldError

EACH_KEY, EACH_ITEM = "*", "[*]"
CONDITIONS = "status.conditions"

_KEYS = r"(\.[A-Za-z][A-Za-z0-9_]*)+"
_PATH = re.compile(rf"(spec|status){_KEYS}((\.\*|\[\*\]){_KEYS})?")
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAMES = {
    "apiVersion": (rf"{_LABEL}(\.{_LABEL})+/{_LABEL}", "example.com/v1"),
    "kind": ("[A-Z][A-Za-z0-9]*", "Sweep"),
    "plural": (_LABEL, "sweeps"),
}

Scalar: TypeAlias = str | int | bool


class Match(Wire, frozen=True):
    """A test of a job: that it has a true condition, or that a field has one of some values."""

    condition: str = ""
    field: str = ""
    values: tuple[Scalar, ...] = ()
    """An absent field has the value ""."""


class PodSetSource(Wire, frozen=True):
    """Where a job has one pod set, or one for each entry of a mapping or a list."""

    template: str
    name: str = MAIN
    """For a single pod set. The others are named by their entries, in lower case."""
    entries: tuple[str, ...] = ()
    """The only keys or names that are allowed, in rank order."""
    count: str = ""
    default_count: Count = 1
    succeeded: str = ""
    """The field that counts its pods that have succeeded, and will not be made again."""
    later: bool = False
    """Whether its pods are created only once the others run."""


class JobKindSpec(Wire, frozen=True):
    """What closeknit must know of a kind to queue its jobs."""

    api_version: str
    kind: str
    plural: str
    suspend: str
    pod_sets: tuple[PodSetSource, ...]
    name_label: str = ""
    pod_set_label: str = ""
    rank_label: str = ""
    succeeded: tuple[Match, ...] = ()
    failed: tuple[Match, ...] = ()
    start_time: str = ""
    priority_class: str = ""
    deadline: str = ""
    replaces_pods: bool = False
    """Whether a job outlives the loss of a pod, which its operator then creates again."""
    unless: tuple[Match, ...] = ()
    """The jobs for which `replaces_pods` does not hold."""


class JobKind(Object, frozen=True, kw_only=True):
    """The description of an in-house kind. It is a part of the installation; no API serves it."""

    spec: JobKindSpec


def steps(path: str) -> list[str]:
    return path.replace(EACH_ITEM, f".{EACH_ITEM}").split(".")


def attribute(key: str) -> str:
    """The name of a key's attribute in a generated struct, which no Python keyword can have."""
    return f"at_{key}"


def check(spec: JobKindSpec) -> None:
    """Raises FieldError for a description that cannot be used."""
    tree = msgspec.to_builtins(spec)
    for key, (pattern, example) in _NAMES.items():
        if not re.fullmatch(pattern, tree[key]):
            raise FieldError(f"spec.{key}", f"{tree[key]!r} is not a name such as {example}")
    if not spec.pod_sets:
        raise FieldError("spec.podSets", "give it at least one")
    for field, match in _matches(spec):
        if bool(match.condition) == bool(match.field) or bool(match.field) != bool(match.values):
            raise FieldError(f"spec.{field}", "give either a condition, or a field and its values")
    for field, path, _ in _fields(spec):
        if not _PATH.fullmatch(path):
            raise FieldError(f"spec.{field}", f"{path!r} is not a path such as spec.worker.size")
        if field.endswith(("suspend", "template")) and not path.startswith("spec."):
            raise FieldError(f"spec.{field}", "closeknit writes it, so it must be within spec")
        if EACH_KEY in path and not field.startswith(("podSets", "unless")):
            raise FieldError(f"spec.{field}", "it is one field, so its path cannot have a *")
    for index, each in enumerate(spec.pod_sets):
        if EACH_KEY not in each.template and (each.entries or EACH_KEY in each.count):
            raise FieldError(f"spec.podSets[{index}].template", "its path needs a * too")
    _layout(spec)


def struct_for(spec: JobKindSpec) -> type[Object]:
    """The kind's wire struct, which has only the fields that its description names."""
    struct: type[Object] = _struct(spec.kind, _layout(spec), Object)
    return struct


def _matches(spec: JobKindSpec) -> Iterator[tuple[str, Match]]:
    for name in ("succeeded", "failed", "unless"):
        yield from ((f"{name}[{index}]", each) for index, each in enumerate(getattr(spec, name)))


def _fields(spec: JobKindSpec) -> Iterator[tuple[str, str, Any]]:
    """Each path that the description gives: where it does so, the path, and the field's type."""
    yield "suspend", spec.suspend, bool
    optional = [
        ("startTime", spec.start_time, Time),
        ("priorityClass", spec.priority_class, str),
        ("deadline", spec.deadline, Seconds),
    ]
    for index, each in enumerate(spec.pod_sets):
        yield f"podSets[{index}].template", each.template, PodTemplate
        optional.append((f"podSets[{index}].count", each.count, Count))
        optional.append((f"podSets[{index}].succeeded", each.succeeded, Count))
    yield from (each for each in optional if each[1])
    for field, match in _matches(spec):
        if match.condition:
            yield field, CONDITIONS, tuple[Flag, ...]
        else:
            yield f"{field}.field", match.field, Scalar


def _layout(spec: JobKindSpec) -> dict[str, Any]:
    """The paths as a tree, with types for leaves. Raises FieldError."""
    root: dict[str, Any] = {}
    for field, path, type_ in _fields(spec):
        *outer, last = steps(path)
        node, agrees = root, True
        for step in outer:
            node = node.setdefault(step, {"name": str} if step == EACH_ITEM else {})
            if not (agrees := isinstance(node, dict)):
                break
        if not agrees or node.setdefault(last, type_) != type_ or not _is_uniform(root):
            raise FieldError(f"spec.{field}", f"another path reads a part of {path} differently")
    return root


def _is_uniform(node: Any) -> bool:
    """Whether nothing is read both by its entries and by a key."""
    if not isinstance(node, dict):
        return True
    mixed = len(node) > 1 and (EACH_KEY in node or EACH_ITEM in node)
    return not mixed and all(map(_is_uniform, node.values()))


def _struct(name: str, layout: dict[str, Any], base: type[Wire] = Wire) -> Any:
    fields: list[tuple[str, Any, Any]] = []
    default: object
    for key, inner in layout.items():
        if not isinstance(inner, dict):
            type_, default = inner | None, None
        elif EACH_KEY in inner:
            type_, default = dict[str, _struct(key, inner[EACH_KEY])], {}  # type: ignore[misc]
        elif EACH_ITEM in inner:
            type_, default = tuple[_struct(key, inner[EACH_ITEM]), ...], ()  # type: ignore[misc]
        else:
            type_ = _struct(key, inner)
            default = type_()
        fields.append((attribute(key), type_, default))
    names = {attribute(key): key for key in layout}
    return msgspec.defstruct(name, fields, bases=(base,), rename=names, frozen=True)


def kubeflow_kind(kind: str, field: str, roles: str, *fatal: str) -> JobKindSpec:
    """A kind of the training operator. `fatal` are the restartPolicies that outlive no lost pod.

    With none given, no policy does: the operator fails the job for any pod that has failed.
    """
    role, prefix = f"spec.{field}ReplicaSpecs.*", "training.kubeflow.org/"
    unless = (
        Match(field=f"{role}.restartPolicy", values=fatal),
        Match(field="spec.runPolicy.backoffLimit", values=(0,)),
    )
    pods = PodSetSource(
        template=f"{role}.template",
        entries=tuple(roles.split()),
        count=f"{role}.replicas",
        succeeded="status.replicaStatuses.*.succeeded",
    )
    return JobKindSpec(
        api_version="kubeflow.org/v1",
        kind=kind,
        plural=f"{kind.lower()}s",
        suspend="spec.runPolicy.suspend",
        pod_sets=(pods,),
        name_label=f"{prefix}job-name",
        pod_set_label=f"{prefix}replica-type",
        rank_label=f"{prefix}replica-index",
        succeeded=(Match("Succeeded"),),
        failed=(Match("Failed"),),
        start_time="status.startTime",
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
        deadline="spec.runPolicy.activeDeadlineSeconds",
        replaces_pods=bool(fatal),
        unless=unless if fatal else (),
    )
