"""Builds a Workload's spec as Kueue would have written it.

The wire structs hold only what scheduling reads. But Kueue stops a running job whose containers
differ in any field from its Workload's, so those are copied whole from the job's manifest.
"""

import re
from typing import Any, TypeAlias

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.codec import to_tree
from closeknit.apis.jobs import JobSet
from closeknit.apis.meta import Object
from closeknit.apis.workload import WorkloadSpec
from closeknit.jobs import adapter_for
from closeknit.jobs.batch import INDEX
from closeknit.jobs.kubeflow import REPLICA_INDEX

_Tree: TypeAlias = dict[str, Any]

_CHANGED_BY_ADMISSION = ("nodeSelector", "tolerations", "schedulingGates")
_INDEX_LABELS = {
    kinds.JOB.name: INDEX,
    kinds.JOB_SET.name: INDEX,
    kinds.PYTORCH_JOB.name: REPLICA_INDEX,
    kinds.MPI_JOB.name: REPLICA_INDEX,
}


def same_pods(first: WorkloadSpec, second: WorkloadSpec) -> bool:
    """Whether two specs ask for the same pods, apart from labels and hints that Kueue writes."""
    return _pods(first) == _pods(second)


def settings(spec: WorkloadSpec) -> _Tree:
    """Every field of the spec but the pod sets.

    Kueue's schema allows no priority class without its value.
    """
    tree: _Tree = to_tree(replace(spec, pod_sets=()))
    del tree["podSets"]
    if spec.priority is None:
        tree.pop("priorityClassRef", None)
    return tree


def whole_pod_sets(spec: WorkloadSpec, job: Object | None, manifest: _Tree) -> list[_Tree]:
    """The pod sets with their full templates, where the job's manifest contains them."""
    pod_sets: list[_Tree] = to_tree(spec.pod_sets)
    if job is None:
        return pod_sets
    for each in pod_sets:
        field = adapter_for(job).template_field(job, each["name"])
        short, whole = each["template"].get("spec", {}), _follow(manifest, f"{field}.spec")
        if isinstance(whole, dict) and _container_names(whole) == _container_names(short):
            kept = {key: whole[key] for key in whole if key not in _CHANGED_BY_ADMISSION}
            each["template"]["spec"] = short | kept
        _add_hints(each, job)
    return pod_sets


def _pods(spec: WorkloadSpec) -> list[object]:
    return [
        (
            each.name,
            each.count,
            each.min_count,
            each.template.spec,
            each.template.metadata.annotations,
        )
        for each in spec.pod_sets
    ]


def _container_names(spec: _Tree) -> list[object]:
    return [each.get("name") for each in spec.get("containers") or ()]


def _follow(tree: Any, field: str) -> Any:
    """The value at a field path such as `spec.replicatedJobs[workers].template`, or None."""
    for item, key in re.findall(r"\[(.*?)\]|([^.\[]+)", field):
        if key and isinstance(tree, dict):
            tree = tree.get(key)
        elif item and isinstance(tree, list):
            named = (each for each in tree if item in (each.get("name"), each.get("groupName")))
            tree = next(named, None)
        else:
            return None
    return tree


def _add_hints(pod_set: _Tree, job: Object) -> None:
    """Add the labels that Kueue orders ranks by."""
    described = kinds.kind_of(job).description
    if label := described.rank_label if described else _INDEX_LABELS.get(kinds.kind_name(job)):
        request = pod_set.setdefault("topologyRequest", {})
        request["podIndexLabel"] = label
        for each in job.spec.replicated_jobs if isinstance(job, JobSet) else ():
            if each.name == pod_set["name"]:
                request["subGroupIndexLabel"] = "jobset.sigs.k8s.io/job-index"
                request["subGroupCount"] = each.replicas
