"""Objects as a dump would hold them, to go with those of `closeknit.sandbox.objects`."""

import copy

from closeknit.sandbox.objects import FLAVOR, GPU, fabric, job, kueue, queue, racks

NOW = "2026-03-01T12:00:00Z"
EARLIER = "2026-03-01T10:00:00Z"
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def hall(rack_count=2, nodes=2, quota=1000, **spec):
    """Racks of 4-GPU nodes, the queue `q`, and the priority class `high`."""
    high = kueue("WorkloadPriorityClass", "high", value=100)
    return [*racks(range(1, rack_count + 1), nodes), *fabric(), *queue("q", quota, **spec), high]


def edit(obj, **changes):
    """A copy, with `spec__suspend=True` setting `spec.suspend`. Mappings are merged."""
    obj = copy.deepcopy(obj)
    for path, value in changes.items():
        *parents, last = path.split("__")
        target = obj
        for key in parents:
            target = target.setdefault(key, {})
        target[last] = {**target.get(last, {}), **value} if isinstance(value, dict) else value
    return obj


def pod(name, node, gpus=4, **changes):
    container = {"name": "main", "resources": {"limits": {GPU: gpus}}}
    bare = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": "Running", "startTime": EARLIER},
    }
    return edit(bare, **changes)


def owned_by(name, kind="Job", api_version="batch/v1"):
    return {"metadata__ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name}]}


def running(name, nodes, queue="q", **options):
    """A Job and its bound pods, with no Workload."""
    pods = [pod(f"{name}-{rank}", node, **owned_by(name)) for rank, node in enumerate(nodes)]
    return [job(name, len(nodes), queue=queue, **options), *pods]


def workload(name, count=1, **changes):
    pod_set = {"name": "main", "count": count, "template": job(name)["spec"]["template"]}
    return edit(kueue("Workload", name, spec={"queueName": "q", "podSets": [pod_set]}), **changes)


def admitted(name, values, level="kubernetes.io/hostname", **changes):
    """A Workload with one pod in each of these domains."""
    part = {
        "domainCount": len(values),
        "valuesPerLevel": [{"individual": {"roots": values}}],
        "podCounts": {"universal": 1},
    }
    assignment = {
        "name": "main",
        "flavors": {GPU: FLAVOR},
        "topologyAssignment": {"levels": [level], "slices": [part]},
    }
    status = {
        "admission": {"clusterQueue": "q", "podSetAssignments": [assignment]},
        "conditions": [{"type": "QuotaReserved", "status": "True", "lastTransitionTime": EARLIER}],
    }
    return edit(workload(name, len(values), status=status), **changes)


def nodes_of(entry):
    return [each["node"] for each in entry["pods"]]
