"""Stand-ins for the job kinds' operators: each says what its real one would make of an object.

Jobs and StatefulSets among the results are then run by Kubernetes' own controllers.
`make operators` runs the same tests on the real operators. Where versions differ, a stand-in
behaves like the one that asks the most of closeknit.
"""

import time
from contextlib import suppress
from copy import deepcopy

from closeknit.sandbox import ApiError
from closeknit.sandbox.cluster import is_running

KUBEFLOW, JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"
REDIS_FINALIZER = "ray.io/gcs-ft-redis-cleanup-finalizer"
REPLICA_SPECS = ("PyTorchJob", "TFJob", "PaddleJob", "XGBoostJob", "JAXJob")

_snapshots = {}
"""Each TrainJob's runtime as it was when Trainer first saw the job, by UID."""
_groups = {}
"""For each group of pods that is recreated whole, the UIDs that it has had, and its template."""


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


def set_status(sandbox, job, **status):
    job["status"] = job.get("status", {}) | status
    sandbox.patch(job["kind"], job["metadata"]["name"], {"status": status}, subresource="status")


def has_condition(obj, *types):
    conditions = (obj or {}).get("status", {}).get("conditions", ())
    return any(each["type"] in types and each["status"] == "True" for each in conditions)


def is_recreated(job, labels, template, sandbox):
    """Whether a group of pods is deleted whole, as it has lost a pod or its template is new."""
    key = job["metadata"]["uid"], labels
    metas = [each["metadata"] for each in sandbox.list("Pod", labels=labels)]
    if not metas:
        _groups.pop(key, None)
        return False
    live = {meta["uid"] for meta in metas if "deletionTimestamp" not in meta}
    seen, made_from = _groups.setdefault(key, (set(), template))
    seen |= live
    return made_from != template or seen != live or not live


def job_set(name, spec, job, sandbox):
    """Its Jobs exist while it is suspended. If one fails, it deletes and recreates them all."""
    own = sandbox.list("Job", labels=f"{JOBSET}jobset-name={name}")
    if spec.get("failurePolicy") and any(has_condition(each, "Failed") for each in own):
        return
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
            made["spec"]["suspend"] = is_suspended(job)
            yield child("batch/v1", "Job", f"{name}-{role['name']}-{index}", made)


def training_job(name, spec, job, sandbox):
    (roles,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
    for role, replicas in () if is_suspended(job) else roles.items():
        for index in range(replicas["replicas"]):
            labels = {"job-name": name, "replica-type": role.lower(), "replica-index": str(index)}
            labels = {KUBEFLOW + key: value for key, value in labels.items()}
            yield pod(f"{name}-{role.lower()}-{index}", replicas["template"], labels)


def mpi_job(name, spec, job, sandbox):
    """As version 0.7, which never updates its launcher's template.

    A suspended job has no worker to wait for, so its launcher is created whatever its policy.
    """

    def labels(role, index):
        made = {"job-name": name, "job-role": role, "replica-index": str(index)}
        return {KUBEFLOW + key: value for key, value in made.items()}

    launcher, workers = (spec["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))
    count = 0 if is_suspended(job) else workers["replicas"]
    for index in range(count):
        rank = index + spec.get("runLauncherAsWorker", False)
        yield pod(f"{name}-worker-{index}", workers["template"], labels("worker", rank))
    waits = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    ready = all(runs(sandbox, f"{name}-worker-{index}") for index in range(count))
    if ready or not waits or sandbox.find("Job", f"{name}-launcher"):
        template = labelled(launcher["template"], labels("launcher", 0))
        made = {"spec": {"template": template, "suspend": is_suspended(job)}}
        yield child("batch/v1", "Job", f"{name}-launcher", made)


def train_job(name, spec, job, sandbox):
    uid = job["metadata"]["uid"]
    if uid not in _snapshots:
        _snapshots[uid] = sandbox.get("ClusterTrainingRuntime", spec["runtimeRef"]["name"])["spec"]
    made = deepcopy(_snapshots[uid]["template"])
    made["spec"]["suspend"] = is_suspended(job)
    (role,) = made["spec"]["replicatedJobs"]
    nodes = spec["trainer"].get("numNodes", _snapshots[uid]["mlPolicy"]["numNodes"])
    inner = role["template"]["spec"]
    inner |= {"parallelism": nodes, "completions": nodes}
    template = inner["template"]
    template["spec"]["containers"][0]["resources"] = spec["trainer"]["resourcesPerNode"]
    for patch in spec.get("runtimePatches", ()):
        made["metadata"] = patch["trainingRuntimeSpec"]["template"].get("metadata", {})
        (patched,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        patched = patched["template"]["spec"]["template"]
        selector = template["spec"].get("nodeSelector", {})
        template["spec"] |= patched.get("spec", {})
        template["spec"]["nodeSelector"] = selector | template["spec"].get("nodeSelector", {})
        for part, values in patched.get("metadata", {}).items():
            template["metadata"][part] = template["metadata"].get(part, {}) | values
    yield child("jobset.x-k8s.io/v1alpha2", "JobSet", name, made)


def next_ray_status(name, spec, status, sandbox):
    """A RayJob's `jobDeploymentStatus`. While it is Waiting, KubeRay does not read `suspend`."""
    head, mode = f"{name}-cluster-head", spec.get("submissionMode")
    if status in ("Initializing", "Running") and spec.get("suspend"):
        return "Suspending"
    if status == "Suspending" and not sandbox.find("RayCluster", f"{name}-cluster"):
        return "Suspended"
    if not status or (status == "Suspended" and not spec.get("suspend")):
        return "Initializing"
    if status == "Initializing" and runs(sandbox, head):
        return "Waiting" if mode == "InteractiveMode" else "Running"
    if status == "Running" and mode == "SidecarMode" and not sandbox.find("Pod", head):
        return "Failed"
    return status


def ray_job(name, spec, job, sandbox):
    before = job.get("status", {}).get("jobDeploymentStatus")
    if (status := next_ray_status(name, spec, before, sandbox)) != before:
        set_status(sandbox, job, jobDeploymentStatus=status)
    if status not in ("Running", "Waiting") and (status != "Initializing" or is_suspended(job)):
        return
    inherited = {part: job["metadata"][part] for part in ("labels", "annotations")}
    made = {"metadata": inherited, "spec": spec["rayClusterSpec"]}
    yield child("ray.io/v1", "RayCluster", f"{name}-cluster", made)
    if (template := spec.get("submitterPodTemplate")) and status == "Running":
        yield child("batch/v1", "Job", f"{name}-submitter", {"spec": {"template": template}})


def ray_cluster(name, spec, job, sandbox):
    def labels(node_type, group, **more):
        made = {"cluster": name, "node-type": node_type, "group": group, **more}
        return {f"ray.io/{key.replace('_', '-')}": str(value) for key, value in made.items()}

    head, meta = spec["headGroupSpec"]["template"], job["metadata"]
    if "deletionTimestamp" in meta:
        if has_condition(sandbox.find("Job", f"{name}-redis-cleanup"), "Complete"):
            sandbox.patch("RayCluster", name, {"metadata": {"finalizers": None}})
            return
        cleanup = labelled(head, labels("redis-cleanup", "headgroup"))
        cleanup["spec"]["restartPolicy"] = "Never"
        yield child("batch/v1", "Job", f"{name}-redis-cleanup", {"spec": {"template": cleanup}})
        return
    if "gcsFaultToleranceOptions" in spec and not meta.get("finalizers"):
        sandbox.patch("RayCluster", name, {"metadata": {"finalizers": [REDIS_FINALIZER]}})
    # Once it is suspended, only an explicit false resumes it.
    was_suspended = job.get("status", {}).get("state") == "suspended"
    suspended = spec.get("suspend", was_suspended)
    if suspended != was_suspended:
        set_status(sandbox, job, state="suspended" if suspended else "ready")
    if suspended:
        return
    yield pod(f"{name}-head", head, labels("head", "headgroup"))
    for group in spec["workerGroupSpecs"]:
        hosts = group.get("numOfHosts", 1)
        for replica in range(group["replicas"]):
            own = labels("worker", group["groupName"], worker_group_replica_index=replica)
            selector = ",".join(f"{key}={value}" for key, value in own.items())
            if hosts > 1 and is_recreated(job, selector, None, sandbox):
                continue
            for host in range(hosts):
                place = own | {"ray.io/replica-host-index": str(host)}
                yield pod(f"{name}-worker-{replica * hosts + host}", group["template"], place)


def ray_service(name, spec, job, sandbox):
    cluster = "" if is_suspended(job) else f"{name}-cluster"
    if job.get("status", {}).get("activeServiceStatus", {}).get("rayClusterName", "") != cluster:
        set_status(sandbox, job, activeServiceStatus={"rayClusterName": cluster})
    if cluster:
        inherited = {part: job["metadata"][part] for part in ("labels", "annotations")}
        made = {"metadata": inherited, "spec": spec["rayClusterConfig"]}
        yield child("ray.io/v1", "RayCluster", cluster, made)


def app_wrapper(name, spec, job, sandbox):
    """Only for the Deployments among its components."""
    phase = "Suspended" if is_suspended(job) else "Running"
    if job.get("status", {}).get("phase") != phase:
        set_status(sandbox, job, phase=phase)
    for component in () if is_suspended(job) else deepcopy(spec["components"]):
        if (made := component["template"])["kind"] == "Deployment":
            (info,) = component.get("podSetInfos", [{}])
            labels = info.pop("labels", {}) | {"workload.codeflare.dev/appwrapper": name}
            made["spec"]["template"] = template = labelled(made["spec"]["template"], labels)
            template["metadata"]["annotations"] |= info.pop("annotations", {})
            template["spec"] |= info
            yield made


def spark_application(name, spec, job, sandbox):
    """It plays the driver too, which asks for two executors at a time, once the others run."""

    def made(role, own):
        settings, container = spec[role], {"name": f"spark-kubernetes-{role}", "image": "spark"}
        gpu = settings.get("gpu")
        container["resources"] = {"limits": {gpu["name"]: gpu["quantity"]} if gpu else {}}
        template = deepcopy(settings.get("template", {"spec": {}}))
        template["spec"]["containers"] = [container]
        return pod(own, template, {"sparkoperator.k8s.io/app-name": name, "spark-role": role})

    driver = sandbox.find("Pod", f"{name}-driver")
    up = driver and is_running(driver)
    state = "SUSPENDED" if is_suspended(job) else "RUNNING" if up else "SUBMITTED"
    if job.get("status", {}).get("applicationState", {}).get("state") != state:
        set_status(sandbox, job, applicationState={"state": state})
    own = f"sparkoperator.k8s.io/app-name={name},spark-role=executor"
    executors = sandbox.list("Pod", labels=own)
    if is_suspended(job):
        for each in executors:
            with suppress(ApiError):
                sandbox.delete("Pod", each["metadata"]["name"])
        return
    yield made("driver", f"{name}-driver")
    if up and all(map(is_running, executors)):
        for index in range(len(executors), spec["executor"]["instances"])[:2]:
            executor = made("executor", f"{name}-exec-{index}")
            app = owner_reference(job, "SparkApplication")
            del app["controller"]
            parent = owner_reference(driver | {"apiVersion": "v1"}, "Pod")
            executor["metadata"]["ownerReferences"] = [parent, app]
            sandbox.spark_driver.create(executor)


def sweep(name, spec, job, sandbox):
    for role in () if is_suspended(job) else spec["roles"]:
        for rank in range(role["size"]):
            yield pod(f"{name}-{rank}", role["template"], {"example.com/rank": str(rank)})


def leader_worker_set(name, spec, job, sandbox):
    """The real one puts StatefulSets between itself and these."""
    templates = spec["leaderWorkerTemplate"]
    for group in range(spec["replicas"]):
        if is_recreated(job, f"{LWS}name={name},{LWS}group-index={group}", templates, sandbox):
            continue
        waits = spec.get("startupPolicy") == "LeaderReady" and not runs(sandbox, f"{name}-{group}")
        for index in range(1 if waits else templates["size"]):
            labels = {"name": name, "group-index": str(group), "worker-index": str(index)}
            template = templates["workerTemplate" if index else "leaderTemplate"]
            own = f"{name}-{group}-{index}".removesuffix("-0" * (not index))
            yield pod(own, template, {LWS + key: value for key, value in labels.items()})


OPERATORS = {
    "TrainJob": train_job,
    "JobSet": job_set,
    **dict.fromkeys(REPLICA_SPECS, training_job),
    "RayService": ray_service,
    "AppWrapper": app_wrapper,
    "SparkApplication": spark_application,
    "Sweep": sweep,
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
    "RayCluster": ["Pod", "Job"],
    "RayService": ["RayCluster"],
    "AppWrapper": ["Deployment"],
}


def is_suspended(job):
    spec = job["spec"]
    return spec.get("runPolicy", spec).get("suspend", spec.get("control", {}).get("paused", False))


def follow_suspension(sandbox, parent_kind, stored, wanted):
    """Updates a child Job or JobSet. Nothing changes one that runs and should run."""
    name, suspend = stored["metadata"]["name"], is_suspended(wanted)
    if stored["kind"] == "JobSet" and (suspend or is_suspended(stored)):
        notes = wanted["metadata"].get("annotations")
        sandbox.patch("JobSet", name, {"metadata": {"annotations": notes}, "spec": wanted["spec"]})
    elif stored["kind"] == "Job" and suspend != is_suspended(stored):
        spec = {"suspend": suspend}
        if parent_kind == "JobSet" and not suspend:
            set_status(sandbox, stored, startTime=None)
            # A merge patch adds to the node selector and never takes from it, as JobSet does.
            template = wanted["spec"]["template"]
            fields = ("nodeSelector", "tolerations", "schedulingGates")
            directives = {key: template["spec"][key] for key in fields if key in template["spec"]}
            spec["template"] = {"metadata": template["metadata"], "spec": directives}
        sandbox.patch("Job", name, {"spec": spec})


def owner_reference(job, kind):
    owner = {"apiVersion": job["apiVersion"], "kind": kind, "controller": True}
    return owner | {"name": job["metadata"]["name"], "uid": job["metadata"]["uid"]}


def operate(sandbox, kind):
    """One pass over every object of a kind, and of the kinds that it makes."""
    for job in sandbox.list(kind) if kind in OPERATORS else ():
        meta, owner = job["metadata"], owner_reference(job, kind)
        made = OPERATORS[kind](meta["name"], job["spec"], job, sandbox)
        wanted = {(each["kind"], each["metadata"]["name"]): each for each in made}
        for made_kind in MADE.get(kind, ["Pod"]):
            for each in sandbox.list(made_kind):
                name = each["metadata"]["name"]
                ours = owner in each["metadata"].get("ownerReferences", ())
                kept = wanted.pop((made_kind, name), None)
                with suppress(ApiError):  # It has just gone or changed.
                    if ours and kept:
                        follow_suspension(sandbox, kind, each | {"kind": made_kind}, kept)
                    elif ours and "deletionTimestamp" not in each["metadata"]:
                        sandbox.delete(made_kind, name)
        for number, each in enumerate(wanted.values()):
            if kind == "MPIJob" and number >= 10:  # Its client allows a burst, then five a second.
                time.sleep(0.2)
            each["metadata"]["ownerReferences"] = [owner]
            sandbox.create(each)
    for made_kind in MADE.get(kind, ()):
        operate(sandbox, made_kind)
