"""Reads the fields that the checker needs from API objects.

A *job* is whatever a user submitted, of any kind. Its name has no dash and is never used twice,
and all that is made from it has that name before the first dash. Users repeat what they ask for
in annotations, in the same write, so that the checker need not know each kind's schema.
"""

import re
from datetime import datetime

from stagehand import QUEUE, assigned_nodes, condition

GPU = "nvidia.com/gpu"
RACK = "example.com/rack"
HOSTNAME = "kubernetes.io/hostname"
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
PRIORITIES = {"high": 100, None: 0, "low": -100}
DO_NOT_EVICT, EVICTABLE = "closeknit.dev/do-not-evict", "closeknit.dev/evictable"

PODS, GPUS, ONE_RACK = "example.com/pods", "example.com/gpus", "example.com/one-rack"
"""How many pods with GPUs a job asks for, the GPUs of each, and whether they must share a rack."""
SUSPENDED_BY_USER = "example.com/suspended"
DELETED_BY_USER = "example.com/deleted"
"""A bare pod is its own job, so nothing else would show who has deleted it."""

SUSPENDABLE = ("Job", "JobSet", "TrainJob", "PyTorchJob", "MPIJob", "RayJob", "RayCluster")
REPLICATED = ("Deployment", "StatefulSet", "LeaderWorkerSet")
"""The kinds that may be several gangs."""
POD_GROUP = "ConfigMap"
"""Kueue's pod group has no object of its own, so its user keeps its description in one of these."""
BARE = ("Pod", POD_GROUP)
JOB_KINDS = (*SUSPENDABLE, *REPLICATED, *BARE, "PodGroup")


def holds(obj, type_):
    return condition(obj, type_).get("status") == "True"


def name_of(obj):
    return obj["metadata"]["name"]


def uid_of(obj):
    return obj["metadata"]["uid"]


def revision(obj):
    return int(obj["metadata"]["resourceVersion"])


def label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


def annotation(obj, key):
    return obj["metadata"].get("annotations", {}).get(key)


def seconds(text):
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def is_job(obj):
    owned = obj["metadata"].get("ownerReferences")
    return "-" not in name_of(obj) and not owned and annotation(obj, PODS) is not None


def job_name(obj):
    """The job that an object was made from."""
    return (gang_name(obj) if obj["kind"] == "Workload" else name_of(obj)).partition("-")[0]


def queue_of(job):
    return label(job, QUEUE)


def priority_of(job):
    return PRIORITIES[label(job, PRIORITY_CLASS)]


def size_of(job):
    return int(annotation(job, PODS))


def is_suspended(job):
    spec = job.get("spec", {})
    return spec.get("runPolicy", spec).get("suspend", False)


def is_paused(job):
    return annotation(job, SUSPENDED_BY_USER) is not None


def has_ended(job):
    status = job.get("status", {})
    ended = any(holds(job, each) for each in ("Complete", "Completed", "Succeeded", "Failed"))
    return ended or status.get("jobDeploymentStatus") in ("Complete", "Failed")


def gpus_of(pod):
    return int(pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get(GPU, 0))


def is_live(pod):
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_running(pod):
    return pod["status"]["phase"] == "Running" and not is_leaving(pod)


def has_succeeded(pod):
    return pod["status"]["phase"] == "Succeeded" and not is_leaving(pod)


def is_released(pod):
    return not pod["spec"].get("schedulingGates")


def is_drained(pod):
    return condition(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"


def node_of(pod):
    return pod["spec"].get("nodeName") or pod["spec"].get("nodeSelector", {}).get(HOSTNAME)


def gang_name(workload):
    if named := annotation(workload, "closeknit.dev/gang"):
        return named.partition("/")[2]
    return workload["metadata"]["ownerReferences"][0]["name"]


def gang_uid(workload):
    """It stays the same if the Workload is deleted and made again."""
    return label(workload, "kueue.x-k8s.io/job-uid")


def notes_of(workload):
    return workload.get("status", {}).get("closeknit", {})


def is_admitted(workload):
    return "admission" in workload.get("status", {}) and not holds(workload, "Finished")


def admitted_at(workload):
    return seconds(condition(workload, "QuotaReserved").get("lastTransitionTime"))


def admitting_queue(workload):
    return workload["status"]["admission"].get("clusterQueue") if is_admitted(workload) else None


def ranks_of(workload):
    """The node and the GPUs of each rank, by pod set."""
    if not (workload and is_admitted(workload)):
        return {}
    # An admission that is written while its flavor is missing has its nodes in a note instead.
    noted = {each["name"]: each["nodes"] for each in notes_of(workload).get("podSets", ())}
    found = {}
    for each in workload["status"]["admission"]["podSetAssignments"]:
        nodes = assigned_nodes({"status": {"admission": {"podSetAssignments": [each]}}}, noted)
        total = int(each.get("resourceUsage", {}).get(GPU, 0))
        found[each["name"]] = [(node, total // len(nodes)) for node in nodes]
    return found


def bookings_of(workload):
    return [rank for ranks in ranks_of(workload).values() for rank in ranks]


def nodes_in(workload):
    return [node for node, _ in bookings_of(workload)]


def gpus_in(workload):
    return sum(gpus for _, gpus in bookings_of(workload))


def displacer(eviction):
    """The name of the gang that an eviction is said to make room for."""
    return next(iter(re.findall(r"default/([\w-]+)", eviction.get("message", ""))), "")


def quota_of(queue):
    """Its nominal quota, and the most that it may use."""
    quota = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
    nominal = int(quota["nominalQuota"])
    return nominal, nominal + int(quota.get("borrowingLimit", 0))
