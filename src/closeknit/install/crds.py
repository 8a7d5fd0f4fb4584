"""CustomResourceDefinitions, generated from the wire structs.

Every object keeps fields that closeknit does not know, so a manifest written for Kueue loses
nothing here. Finer checks are the webhook's, which can say how to mend a mistake.
"""

from typing import Any, TypeAlias

from msgspec import inspect

from closeknit.apis import kinds
from closeknit.apis.core import PodTemplate
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.apis.workload import CheckState

Manifest: TypeAlias = dict[str, Any]

_KEEP = {"x-kubernetes-preserve-unknown-fields": True}
_SCALARS = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}

_SHORT_NAMES: dict[Kind[Object], tuple[str, ...]] = {
    kinds.TOPOLOGY: ("topo",),
    kinds.FLAVOR: ("flavor", "flavors", "rf"),
    kinds.COHORT: ("co",),
    kinds.CLUSTER_QUEUE: ("cq",),
    kinds.LOCAL_QUEUE: ("queue", "queues", "lq"),
    kinds.WORKLOAD_CLASS: ("wpc",),
    kinds.ADMISSION_CHECK: ("ac",),
    kinds.PROVISIONING_CONFIG: ("prc",),
    kinds.WORKLOAD: ("wl", "kwl", "kueueworkload", "kueueworkloads"),
}

WITH_STATUS: tuple[Kind[Object], ...] = (
    kinds.COHORT,
    kinds.CLUSTER_QUEUE,
    kinds.LOCAL_QUEUE,
    kinds.ADMISSION_CHECK,
    kinds.POLICY,
    kinds.BOOKING,
    kinds.WORKLOAD,
)
_BY_NAME = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}


def _column(name: str, path: str, type_: str = "string", wide: bool = False) -> Manifest:
    return {"name": name, "type": type_, "jsonPath": path, **({"priority": 1} if wide else {})}


def _condition(type_: str, field: str = "status") -> str:
    return f".status.conditions[?(@.type=='{type_}')].{field}"


_QUEUE_COLUMNS = (
    _column("Pending Workloads", ".status.pendingWorkloads", "integer"),
    _column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
    _column("Active", _condition("Active")),
)
_COLUMNS: dict[Kind[Object], tuple[Manifest, ...]] = {
    kinds.FLAVOR: (_column("Topology", ".spec.topologyName"),),
    kinds.COHORT: (_column("Parent", ".spec.parentName"), _column("Valid", _condition("Valid"))),
    kinds.CLUSTER_QUEUE: (
        _column("Cohort", ".spec.cohortName"),
        _column("Strategy", ".spec.queueingStrategy", wide=True),
        *_QUEUE_COLUMNS,
    ),
    kinds.LOCAL_QUEUE: (_column("ClusterQueue", ".spec.clusterQueue"), *_QUEUE_COLUMNS),
    kinds.WORKLOAD_CLASS: (_column("Value", ".value", "integer"),),
    kinds.ADMISSION_CHECK: (
        _column("Controller", ".spec.controllerName"),
        _column("Active", _condition("Active")),
    ),
    kinds.PROVISIONING_CONFIG: (_column("Class", ".spec.provisioningClassName"),),
    kinds.POLICY: (_column("Valid", _condition("Valid")),),
    kinds.BOOKING: (
        _column("ClusterQueue", ".spec.clusterQueue"),
        _column("Flavor", ".spec.flavor", wide=True),
        _column("Nodes", ".spec.nodes", "integer"),
        _column("Start", ".spec.start"),
        _column("End", ".spec.end"),
        _column("Phase", ".status.phase"),
        _column("Accepted", _condition("Accepted")),
        _column("Whole", _condition("Whole")),
        _column("Message", _condition("Accepted", "message"), wide=True),
    ),
    kinds.WORKLOAD: (
        _column("Queue", ".spec.queueName"),
        _column("Reserved in", ".status.admission.clusterQueue"),
        _column("Admitted", _condition("Admitted")),
        _column("Finished", _condition("Finished")),
        _column("Waiting for", ".status.closeknit.explanation.reason"),
        _column("Priority", ".spec.priority", "integer", wide=True),
        _column("Message", _condition("QuotaReserved", "message"), wide=True),
    ),
}
_AGE = _column("Age", ".metadata.creationTimestamp", "date")


def definitions() -> list[Manifest]:
    return [_definition(kind) for kind in kinds.KINDS if kind.custom]


def _definition(kind: Kind[Object]) -> Manifest:
    schema = schema_of(kind.struct)
    schema["properties"] |= {"kind": {"type": "string"}, "metadata": {"type": "object"}}
    version = {
        "name": kind.versions[0],
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*_COLUMNS.get(kind, ()), _AGE],
        "schema": {"openAPIV3Schema": schema},
    }
    if kind in WITH_STATUS:
        # Only controllers write it, and checking it would slow every admission.
        schema["properties"]["status"] = {"type": "object", **_KEEP}
        version["subresources"] = {"status": {}}
    if kind == kinds.WORKLOAD:
        # Others write these. Unless the list is keyed, one's apply would erase another's entry.
        checks = _schema(inspect.type_info(tuple[CheckState, ...])) | _BY_NAME
        schema["properties"]["status"]["properties"] = {"admissionChecks": checks}
    names: Manifest = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    if kind in _SHORT_NAMES:
        names["shortNames"] = _SHORT_NAMES[kind]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version],
        },
    }


def schema_of(struct: type) -> Manifest:
    return _schema(inspect.type_info(struct))


def _schema(info: inspect.Type) -> Manifest:
    match info:
        case inspect.StructType() if info.cls is PodTemplate:
            return {"type": "object", **_KEEP}
        case inspect.StructType():
            return _object(info)
        case inspect.UnionType():
            choices = [each for each in info.types if not isinstance(each, inspect.NoneType)]
            # A quantity may be a string, a whole number or a decimal: no one type says that.
            return _schema(choices[0]) if len(choices) == 1 else dict(_KEEP)
        case inspect.VarTupleType():
            return {"type": "array", "items": _schema(info.item_type)}
        case inspect.DictType() if isinstance(info.value_type, inspect.AnyType):
            return {"type": "object", **_KEEP}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case inspect.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case inspect.DateTimeType():
            return {"type": "string", "format": "date-time"}
        case inspect.IntType():
            bounds = {"minimum": info.ge, "maximum": info.le}
            return {"type": "integer", **{k: v for k, v in bounds.items() if v is not None}}
    return {"type": _SCALARS[type(info)]}


def _object(info: inspect.StructType) -> Manifest:
    properties = {}
    for field in info.fields:
        properties[field.encode_name] = schema = _schema(field.type)
        # Defaults that a reader could not guess from an absent field are spelt out.
        if field.default is True or ("enum" in schema and field.default in schema["enum"]):
            schema |= {"default": field.default} if field.default else {}
    required = [field.encode_name for field in info.fields if field.required]
    listed = {"required": required} if required else {}
    return {"type": "object", "properties": properties, **listed, **_KEEP}
