"""Wire structs that many kinds share: metadata, conditions, selectors and taints.

The wire structs hold only the fields that closeknit uses. That makes decoding quick, and makes
them the allow-list for snapshots: add no field that could hold a secret.
"""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Struct, field

Time: TypeAlias = Annotated[datetime, msgspec.Meta(tz=True)]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Int32: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Seconds: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Name: TypeAlias = Annotated[str, msgspec.Meta(min_length=1)]


class Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of every wire struct: an immutable part of an API object, with camelCase keys."""


class OwnerReference(Wire, frozen=True):
    """An entry of `metadata.ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class Unreadable(Wire, frozen=True):
    """Why only a part of an object could be decoded, and the paths of what was left out."""

    problem: str
    fields: tuple[str, ...] = ()


class Meta(Wire, frozen=True):
    """The `metadata` of an object."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    unknown_fields: tuple[str, ...] = ()
    """The fields that decoding did not recognize. This is not an API field."""
    unreadable: Unreadable | None = None
    """Set on an object that was decoded only in part. This is not an API field either."""

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone outside a namespace."""
        name = self.name or self.generate_name
        return f"{self.namespace}/{name}" if self.namespace else name

    @property
    def owner(self) -> OwnerReference | None:
        """The controlling owner, or else the first: files written by hand omit the flag."""
        owners = self.owner_references
        return next((owner for owner in owners if owner.controller), owners[0] if owners else None)


class Object(Wire, frozen=True):
    """The base of every top-level API object."""

    api_version: str = ""
    metadata: Meta = Meta()


class Flag(Wire, frozen=True):
    """A condition without its message and time, so that they stay out of snapshots."""

    type: str
    status: str
    reason: str = ""


class Condition(Flag, frozen=True):
    """An entry of `status.conditions`."""

    message: str = ""
    last_transition_time: Time | None = None
    observed_generation: int = 0


def is_condition_true(conditions: tuple[Flag, ...], type_: str) -> bool:
    return any(each.type == type_ and each.status == "True" for each in conditions)


class LabelRequirement(Wire, frozen=True):
    """An entry of a label selector's `matchExpressions`."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelector(Wire, frozen=True):
    """A Kubernetes label selector."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[LabelRequirement, ...] = ()


class Taint(Wire, frozen=True):
    """A taint of a Node or a ResourceFlavor."""

    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class Toleration(Wire, frozen=True):
    """A toleration of a pod, a RuntimeClass or a ResourceFlavor."""

    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None
