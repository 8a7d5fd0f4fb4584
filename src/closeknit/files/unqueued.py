"""Finds the objects that have the queue label, but whose pods would run with no queue."""

from collections.abc import Iterator
from typing import Any

from closeknit.apis import keys, kinds
from closeknit.files.inventory import Inventory, Mislabelled
from closeknit.model.cautions import Concern

OLD_MPI_JOB = ("kubeflow.org/v1", "MPIJob")
"""The training operator's own, which has the name of mpi-operator's."""
UNQUEUED = "has the queue label, but would run with no queue"

ON_JOBS = "put the label on spec.jobTemplate.metadata"
BY_DEFAULT = f"its Jobs go to the LocalQueue default, whatever its own label says; {ON_JOBS}"

_ON_PODS = "put the label on spec.template.metadata"
FIXES = {
    ("batch/v1", "CronJob"): ON_JOBS,
    ("apps/v1", "ReplicaSet"): _ON_PODS,
    ("v1", "ReplicationController"): _ON_PODS,
    ("apps/v1", "DaemonSet"): "a DaemonSet's pods are never queued, so remove the label",
    OLD_MPI_JOB: "use mpi-operator's MPIJob, of kubeflow.org/v2beta1",
}
"""The kinds that are known to run pods and to pass on no label, each with what to do."""
_DESCRIBE = "describe its kind with a JobKind, or put the label on its pod templates"
_GROUPING = (keys.POD_GROUP, keys.COSCHEDULING)


def note_label(document: dict[str, Any], inventory: Inventory) -> None:
    """Note an object of a kind that is not queued, if its label reaches none of its pods.

    An object that has an owner is left out, as it may have inherited the label.
    """
    name, meta = (document["apiVersion"], document["kind"]), _at(document, "metadata")
    if not _at(meta, "labels").get(keys.QUEUE) or meta.get("ownerReferences"):
        return
    body = {key: value for key, value in document.items() if key not in ("metadata", "status")}
    inner = set(_keys(body))
    queued = keys.QUEUE in inner
    if name == ("batch/v1", "CronJob"):
        queued = keys.QUEUE in _at(body, "spec", "jobTemplate", "metadata", "labels")
    elif name in (("apps/v1", "DaemonSet"), OLD_MPI_JOB):
        queued = False
    if not (queued or inner.intersection(_GROUPING) or keys.PREBUILT in _keys(meta)):
        namespace = str(meta.get("namespace") or keys.DEFAULT)
        own = str(meta.get("name") or meta.get("generateName"))
        has_pods = name in FIXES or not inner.isdisjoint(("containers", "image"))
        fix = FIXES.get(name, _DESCRIBE)
        inventory.mislabelled.append(Mislabelled(name[1], namespace, own, fix, has_pods))


def report_labels(inventory: Inventory) -> None:
    """Turn what was noted into warnings, once the pods and Workloads have been read."""
    if not inventory.mislabelled:
        return
    queued, runs = set(), set()
    for obj in (*inventory.of(kinds.WORKLOAD), *inventory.of(kinds.POD)):
        meta = obj.metadata
        owners = {(each.kind, meta.namespace, each.name) for each in meta.owner_references}
        runs |= owners
        if kinds.kind_of(obj) == kinds.WORKLOAD or keys.QUEUE in meta.labels:
            queued |= owners
    queues = (each.metadata for each in inventory.of(kinds.LOCAL_QUEUE))
    defaults = {meta.namespace for meta in queues if meta.name == keys.DEFAULT}
    for each in inventory.mislabelled:
        name = each.kind, each.namespace, each.name
        if each.kind == kinds.CRON_JOB.name and each.namespace in defaults:
            inventory.note(f"{each.kind} {each.namespace}/{each.name}: {BY_DEFAULT}")
        elif name not in queued and (each.has_pods or name in runs):
            text = f"{each.kind} {each.namespace}/{each.name}: it {UNQUEUED}; {each.fix}"
            inventory.note(text, Concern.RUNS_UNQUEUED)
    inventory.mislabelled.clear()


def _at(tree: Any, *path: str) -> dict[str, Any]:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) else {}


def _keys(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        yield from tree
    for each in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _keys(each)
