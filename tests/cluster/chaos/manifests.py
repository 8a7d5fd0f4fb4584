"""Jobs of every kind and of any size, made from the files in examples/kinds."""

from copy import deepcopy
from functools import cache, reduce
from operator import getitem

from hall import REQUIRED, example
from stagehand import QUEUE

from chaos import fields as f

GROUP_SIZE = 2
"""The pods in each of a LeaderWorkerSet's groups."""
SCALABLE = ("Job", "PyTorchJob", "MPIJob", "RayCluster", *f.REPLICATED)

_GROUP = "kueue.x-k8s.io/podset-group-name"
_POD_GROUP = "scheduling.x-k8s.io/pod-group"
_FILES = {"Job": "coscheduling", "PodGroup": "coscheduling", f.POD_GROUP: "pod"}
_COUNTS = {
    "Job": ("parallelism", "completions"),
    "JobSet": ("replicatedJobs 0 replicas",),
    "TrainJob": ("trainer numNodes",),
    "PyTorchJob": ("pytorchReplicaSpecs Worker replicas",),
    "MPIJob": ("mpiReplicaSpecs Worker replicas",),
    "RayJob": ("rayClusterSpec workerGroupSpecs 0 replicas",),
    "RayCluster": ("workerGroupSpecs 0 replicas",),
    "PodGroup": ("minMember",),
    **dict.fromkeys(f.REPLICATED, ("replicas",)),
}
"""Where each kind's spec has its size."""
_example = cache(example)


def sizes(kind):
    """The numbers of pods that it may have, each as often as it should be drawn."""
    if kind in ("JobSet", "LeaderWorkerSet"):
        return [2, 2, 4]
    if kind in ("PyTorchJob", "MPIJob"):
        return [2, 2, 3, 4]
    return [1] if kind == "Pod" else [1, 1, 2, 2, 3, 4]


def runtime():
    return _example("trainjob")[0]


def resized(job, size):
    job, kind = deepcopy(job), job["kind"]
    job["metadata"]["annotations"][f.PODS] = str(size)
    count = size - (kind in ("PyTorchJob", "MPIJob"))  # The master or launcher is one of them.
    count //= GROUP_SIZE if kind in ("JobSet", "LeaderWorkerSet") else 1
    for path in _COUNTS.get(kind, ()):
        *parents, last = (int(key) if key.isdigit() else key for key in path.split())
        reduce(getitem, parents, job["spec"])[last] = count
    return job


def manifests(kind, name, size, gpus, queue, priority_class=None, topology=None):
    """The job, and then anything else that its user creates with it."""
    labels = {QUEUE: queue} | ({f.PRIORITY_CLASS: priority_class} if priority_class else {})
    topology = {"TrainJob": REQUIRED, "Deployment": None, "Pod": None}.get(kind, topology)
    asked = {f.GPUS: str(gpus)} | ({f.ONE_RACK: "true"} if topology == REQUIRED else {})
    metadata = {"name": name, "labels": labels, "annotations": asked}
    if kind == f.POD_GROUP:
        job = {"apiVersion": "v1", "kind": kind, "data": {"topology": topology or ""}}
        return [resized(job | {"metadata": metadata}, size)]
    *others, job = deepcopy(_example(_FILES.get(kind, kind.lower())))
    _adjust(job, name, gpus, topology)
    job["metadata"] = metadata
    if kind == "Job":
        del job["spec"]["template"]["metadata"]["labels"]
    elif kind == "RayCluster":
        job["spec"]["workerGroupSpecs"][0]["numOfHosts"] = 1
    elif kind == "PodGroup":
        job["metadata"] = {"name": f"{name}-pods", "annotations": {}}
        return [resized(others[0] | {"metadata": metadata}, size), resized(job, size)]
    return [resized(job, size)]


def members(group):
    """The bare pods of Kueue's pod group, from the description that its user keeps."""
    name, size, topology = f.name_of(group), f.size_of(group), group["data"]["topology"]
    labels = group["metadata"]["labels"] | {"kueue.x-k8s.io/pod-group-name": name}
    notes = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
    notes |= {topology: f.RACK} if topology else {}
    for index in range(size):
        (pod,) = deepcopy(_example("pod"))
        _adjust(pod, name, int(f.annotation(group, f.GPUS)), topology)
        yield pod | {
            "metadata": {"name": f"{name}-{index}", "labels": labels, "annotations": notes}
        }


def _adjust(tree, name, gpus, topology):
    """Replaces the example's GPU counts, topology and names, wherever they are."""
    if isinstance(tree, dict):
        tree |= {key: name for key in ("app", _POD_GROUP) if key in tree}
        tree |= {f.GPU: str(gpus)} if f.GPU in tree else {}
        if tree.pop(REQUIRED, None) and topology:
            tree[topology] = f.RACK
        if not topology:
            tree.pop(_GROUP, None)
    for part in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        _adjust(part, name, gpus, topology)
