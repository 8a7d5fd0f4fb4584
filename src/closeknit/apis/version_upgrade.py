"""Rewrites Kueue's v1beta1 and v1alpha1 objects as v1beta2."""

from typing import Any

from closeknit.apis.kinds import KUEUE_GROUP, PRIORITY_CLASS, WORKLOAD_CLASS


def upgrade(kind: str, obj: dict[str, Any]) -> None:
    """Rewrite in place. Anything of the wrong shape is left for decoding to name."""
    spec = _mapping(obj, "spec")
    if kind == "Cohort":
        _rename(spec, "parent", "parentName")
    elif kind == "ClusterQueue":
        _upgrade_queue(spec)
    elif kind == "Workload":
        _upgrade_workload(spec, _mapping(obj, "status"))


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
    _rename(spec, "cohort", "cohortName")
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
    _rename(status, "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds")
    for assignment in _sequence(_mapping(status, "admission"), "podSetAssignments"):
        topology = _mapping(assignment, "topologyAssignment")
        if "domains" in topology:
            topology["slices"] = [_slice(domain) for domain in _sequence(topology, "domains")]


def _slice(domain: Any) -> dict[str, Any]:
    return {
        "domainCount": 1,
        "valuesPerLevel": [{"universal": value} for value in _sequence(domain, "values")],
        "podCounts": {"universal": domain.get("count") if isinstance(domain, dict) else domain},
    }
