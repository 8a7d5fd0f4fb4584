"""Stand-ins for the job kinds' operators: each says what its real one would make of an object.

Jobs and StatefulSets among the results are then run by Kubernetes' own controllers.
"""

from contextlib import suppress
from copy import deepcopy

from closeknit.sandbox import ApiError
from closeknit.sandbox.cluster import is_running

KUBEFLOW, JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"


def labelled(template, labels):
    template = deepcopy(template)
    meta = template.setdefault("metadata", {})
    meta["labels"] = meta.get("labels", {}) | labels
    return template


def child(api_version, kind, name, template):
    metadata = template.get("metadata", {}) | {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template["spec"]}


def pod(name, template, labels):
    return child("v1", "Pod", name, labelled(template, labels))


def runs(sandbox, name):
    found = sandbox.find("Pod", name)
    return found is not None and is_running(found)


def job_set(name, spec, job, sandbox):
    for role in spec["replicatedJobs"]:
        awaited = [f"{name}-{each['name']}-0" for each in role.get("dependsOn", ())]
        if not all(
            (sandbox.find("Job", n) or {}).get("status", {}).get("succeeded") for n in awaited
        ):
            continue
        for index in range(role.get("replicas", 1)):
            labels = {"jobset-name": name, "replicatedjob-name": role["name"], "job-index": index}
            labels = {JOBSET + key: str(value) for key, value in labels.items()}
            made = labelled(role["template"], labels)
            made["spec"]["template"] = labelled(made["spec"]["template"], labels)
            made["spec"].setdefault("completionMode", "Indexed")
            yield child("batch/v1", "Job", f"{name}-{role['name']}-{index}", made)


def pytorch_job(name, spec, job, sandbox):
    for role, replicas in spec["pytorchReplicaSpecs"].items():
        for index in range(replicas["replicas"]):
            labels = {"job-name": name, "replica-type": role.lower(), "replica-index": str(index)}
            labels = {KUBEFLOW + key: value for key, value in labels.items()}
            yield pod(f"{name}-{role.lower()}-{index}", replicas["template"], labels)


def mpi_job(name, spec, job, sandbox):
    def labels(role, index):
        made = {"job-name": name, "job-role": role, "replica-index": str(index)}
        return {KUBEFLOW + key: value for key, value in made.items()}

    launcher, workers = (spec["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))
    for index in range(workers["replicas"]):
        rank = index + spec.get("runLauncherAsWorker", False)
        yield pod(f"{name}-worker-{index}", workers["template"], labels("worker", rank))
    if spec.get("launcherCreationPolicy") == "WaitForWorkersReady" and not all(
        runs(sandbox, f"{name}-worker-{index}") for index in range(workers["replicas"])
    ):
        return
    template = labelled(launcher["template"], labels("launcher", 0))
    yield child("batch/v1", "Job", f"{name}-launcher", {"spec": {"template": template}})


def train_job(name, spec, job, sandbox):
    made = sandbox.get("ClusterTrainingRuntime", spec["runtimeRef"]["name"])["spec"]["template"]
    (role,) = made["spec"]["replicatedJobs"]
    nodes, inner = spec["trainer"]["numNodes"], role["template"]["spec"]
    inner |= {"parallelism": nodes, "completions": nodes}
    template = inner["template"]
    template["spec"]["containers"][0]["resources"] = spec["trainer"]["resourcesPerNode"]
    for patch in spec.get("runtimePatches", ()):
        (patched,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        patched = patched["template"]["spec"]["template"]
        template["spec"] |= patched.get("spec", {})
        for part, values in patched.get("metadata", {}).items():
            template["metadata"][part] = template["metadata"].get(part, {}) | values
    yield child("jobset.x-k8s.io/v1alpha2", "JobSet", name, made)


def ray_job(name, spec, job, sandbox):
    inherited = {part: job["metadata"][part] for part in ("labels", "annotations")}
    made = {"metadata": inherited, "spec": spec["rayClusterSpec"]}
    yield child("ray.io/v1", "RayCluster", f"{name}-cluster", made)
    if (template := spec.get("submitterPodTemplate")) and runs(sandbox, f"{name}-cluster-head"):
        yield child("batch/v1", "Job", f"{name}-submitter", {"spec": {"template": template}})


def ray_cluster(name, spec, job, sandbox):
    def labels(node_type, group, **more):
        made = {"cluster": name, "node-type": node_type, "group": group, **more}
        return {f"ray.io/{key.replace('_', '-')}": str(value) for key, value in made.items()}

    yield pod(f"{name}-head", spec["headGroupSpec"]["template"], labels("head", "headgroup"))
    for group in spec["workerGroupSpecs"]:
        hosts = group.get("numOfHosts", 1)
        for rank in range(group["replicas"] * hosts):
            replica, host = divmod(rank, hosts)
            place = {"worker_group_replica_index": replica, "replica_host_index": host}
            own = labels("worker", group["groupName"], **place)
            yield pod(f"{name}-worker-{rank}", group["template"], own)


def leader_worker_set(name, spec, job, sandbox):
    """The real one puts StatefulSets between itself and these."""
    templates = spec["leaderWorkerTemplate"]
    for group in range(spec["replicas"]):
        waits = spec.get("startupPolicy") == "LeaderReady" and not runs(sandbox, f"{name}-{group}")
        for index in range(1 if waits else templates["size"]):
            labels = {"name": name, "group-index": str(group), "worker-index": str(index)}
            template = templates["workerTemplate" if index else "leaderTemplate"]
            own = f"{name}-{group}-{index}".removesuffix("-0" * (not index))
            yield pod(own, template, {LWS + key: value for key, value in labels.items()})


OPERATORS = {
    "TrainJob": train_job,
    "JobSet": job_set,
    "PyTorchJob": pytorch_job,
    "MPIJob": mpi_job,
    "RayJob": ray_job,
    "RayCluster": ray_cluster,
    "LeaderWorkerSet": leader_worker_set,
}
MADE = {
    "TrainJob": ["JobSet"],
    "JobSet": ["Job"],
    "MPIJob": ["Pod", "Job"],
    "RayJob": ["RayCluster", "Job"],
}


def is_suspended(job):
    return job["spec"].get("runPolicy", job["spec"]).get("suspend", False)


def operate(sandbox, kind):
    """One pass over every object of a kind, and of the kinds that it makes."""
    for job in sandbox.list(kind) if kind in OPERATORS else ():
        meta = job["metadata"]
        owner = {"apiVersion": job["apiVersion"], "kind": kind, "controller": True}
        owner |= {"name": meta["name"], "uid": meta["uid"]}
        made = [] if is_suspended(job) else OPERATORS[kind](meta["name"], job["spec"], job, sandbox)
        wanted = {(each["kind"], each["metadata"]["name"]): each for each in made}
        for made_kind in MADE.get(kind, ["Pod"]):
            for each in sandbox.list(made_kind):
                name = each["metadata"]["name"]
                ours = owner in each["metadata"].get("ownerReferences", ())
                if not wanted.pop((made_kind, name), None) and ours:
                    with suppress(ApiError):  # It has just gone.
                        sandbox.delete(made_kind, name)
        for each in wanted.values():
            each["metadata"]["ownerReferences"] = [owner]
            sandbox.create(each)
    for made_kind in MADE.get(kind, ()):
        operate(sandbox, made_kind)
