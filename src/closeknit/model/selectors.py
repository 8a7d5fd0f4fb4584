"""Label selectors, taints and tolerations, with Kubernetes' meaning."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

Operator: TypeAlias = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def _exceeds(left: str, right: str) -> bool:
    return bool(_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)) and int(left) > int(right)


class Requirement(Struct, frozen=True):
    """One expression of a label selector."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1:
            return False
        bound = self.values[0]
        return _exceeds(value, bound) if self.operator == "Gt" else _exceeds(bound, value)


class Selector(Struct, frozen=True):
    """A label selector. All requirements must be met, so an empty one matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


class NodeTerm(Struct, frozen=True):
    """One term of a required node affinity. An empty term matches no node."""

    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.labels or self.fields)
            and all(requirement.matches(labels) for requirement in self.labels)
            and all(requirement.matches({"metadata.name": name}) for requirement in self.fields)
        )


class NodeNeed(Struct, frozen=True):
    """Nodes that a pod is confined to by something other than its own spec, such as a volume."""

    terms: tuple[NodeTerm, ...]
    unmet: str
    """What the other nodes are, in words."""


class Taint(Struct, frozen=True):
    """A taint of a node or a flavor."""

    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Struct, frozen=True):
    """A pod's toleration of taints."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations away."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None
