"""Rewrites Kueue's v1beta1 and v1alpha1 objects as v1beta2, and v1beta2 objects as v1beta1."""

from itertools import groupby
from typing import Any

import msgspec

from closeknit.apis.kinds import KUEUE_GROUP, PRIORITY_CLASS, WORKLOAD_CLASS
from closeknit.apis.topology_assignment import expand
from closeknit.apis.workload import TopologyAssignment

CONVERTED = tuple(
    f"{plural}.{KUEUE_GROUP}"
    for plural in ("clusterqueues", "cohorts", "localqueues", "multikueueclusters", "workloads")
)
"""The CRDs that Kueue gives a conversion webhook."""

_RENAMED = {
    "ClusterQueue": ("spec", "cohort", "cohortName"),
    "LocalQueue": ("status", "flavorUsage", "flavorsUsage"),
    "Workload": (
        "status",
        "accumulatedPastExexcutionTimeSeconds",
        "accumulatedPastExecutionTimeSeconds",
    ),
}
_CLUSTER_SOURCES = ("kubeConfig", "clusterProfileRef")
_MAX_SLICES = 1000


def upgrade(kind: str, obj: dict[str, Any]) -> None:
    """Rewrite in place. Anything of the wrong shape is left for decoding to name."""
    spec = _mapping(obj, "spec")
    if kind in _RENAMED:
        part, old, new = _RENAMED[kind]
        _rename(_mapping(obj, part), old, new)
    if kind == "Cohort":
        _rename(spec, "parent", "parentName")
    elif kind == "ClusterQueue":
        _upgrade_queue(spec)
    elif kind == "Workload":
        _upgrade_workload(spec, _mapping(obj, "status"))
    elif kind == "MultiKueueCluster":
        spec["clusterSource"] = {key: spec.pop(key) for key in _CLUSTER_SOURCES if key in spec}


def downgrade(kind: str, obj: dict[str, Any]) -> None:
    """Rewrite a stored object in place. v1beta1 accepts the values that v1beta2 respelt."""
    spec = _mapping(obj, "spec")
    if kind in _RENAMED:
        part, old, new = _RENAMED[kind]
        _rename(_mapping(obj, part), new, old)
    if kind == "Workload":
        _downgrade_workload(spec, _mapping(obj, "status"))
    elif kind == "MultiKueueCluster":
        spec |= spec.pop("clusterSource", {})


def _mapping(parent: Any, key: str) -> dict[str, Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def _sequence(parent: Any, key: str) -> list[Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, list) else []


def _rename(mapping: dict[str, Any], old: str, new: str) -> None:
    if old in mapping:
        mapping.setdefault(new, mapping.pop(old))


def _upgrade_queue(spec: dict[str, Any]) -> None:
    fungibility = _mapping(spec, "flavorFungibility")
    for field, stop in (("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")):
        if fungibility.get(field) == stop:
            fungibility[field] = "MayStopSearch"
    if checks := spec.pop("admissionChecks", None):
        names = checks if isinstance(checks, list) else [checks]
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": name} for name in names]}


def _upgrade_workload(spec: dict[str, Any], status: dict[str, Any]) -> None:
    source = str(spec.pop("priorityClassSource", ""))
    if name := spec.pop("priorityClassName", None):
        kind = WORKLOAD_CLASS if source.startswith(KUEUE_GROUP) else PRIORITY_CLASS
        spec["priorityClassRef"] = {"group": kind.group, "kind": kind.name, "name": name}
    for assignment in _sequence(_mapping(status, "admission"), "podSetAssignments"):
        topology = _mapping(assignment, "topologyAssignment")
        if "domains" in topology:
            domains = _sequence(topology, "domains")
            size = len(domains) // _MAX_SLICES + 1
            parts = (domains[start : start + size] for start in range(0, len(domains), size))
            topology["slices"] = list(map(_slice, parts))
            del topology["domains"]


def _slice(domains: list[Any]) -> dict[str, Any]:
    levels = zip(*(_sequence(each, "values") for each in domains), strict=False)
    counts = [each.get("count") if isinstance(each, dict) else each for each in domains]
    return {
        "domainCount": len(domains),
        "valuesPerLevel": [{"individual": {"roots": list(values)}} for values in levels],
        "podCounts": {"individual": counts},
    }


def _downgrade_workload(spec: dict[str, Any], status: dict[str, Any]) -> None:
    if ref := spec.pop("priorityClassRef", None):
        spec["priorityClassName"] = ref["name"]
        spec["priorityClassSource"] = f"{ref['group']}/{ref['kind'].lower()}"
    for assignment in _sequence(_mapping(status, "admission"), "podSetAssignments"):
        topology = _mapping(assignment, "topologyAssignment")
        if "slices" in topology:
            runs = groupby(expand(msgspec.convert(topology, TopologyAssignment)))
            topology["domains"] = [{"values": list(d), "count": len(list(n))} for d, n in runs]
            del topology["slices"]
