"""How Volcano's Jobs and pods opt in, and what a Job's spec says about its gang.

Nothing changes hands unless the webhook marks it as it is created. The mark sends the pods behind
closeknit's gate and to kube-scheduler, so Volcano's scheduler and closeknit never share a pod.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from closeknit.apis import keys, kinds, volcano
from closeknit.apis.core import ClaimSource, Pod, PodSpec, PodTemplate, Volume
from closeknit.apis.volcano import NetworkTopology, Task, VolcanoJob
from closeknit.jobs.adapter import Outcome
from closeknit.model import Repair

UNCOUNTED = {"volcano.sh/controller-out-of-sync": "true", "volcano.sh/job-version": "-1"}
"""Annotations with which a pod's end fires none of its Job's policies, and so costs no retry.

The first is how Volcano's controller marks the pods that it removes itself. The second passes the
pod off as one of an earlier run, for a controller that does not know the first.
"""
ABORTED = ("Aborting", "Aborted")
"""The phases of a Job that `vcctl job suspend` or a policy has stopped. It may be resumed."""
OUTCOMES: dict[str, Outcome] = {
    "Completing": "Succeeded",
    "Completed": "Succeeded",
    "Terminating": "Failed",
    "Terminated": "Failed",
    "Failed": "Failed",
}
BEGAN_ELSEWHERE = (
    "is not queued: it was created before it opted in, so it is left to Volcano's scheduler"
)
_KUBE_SCHEDULER = "default-scheduler"
_POD_LOST = {"PodEvicted", "PodFailed", "*"}


def is_taken(job: VolcanoJob) -> bool:
    marked = (volcano.TAKEN_JOB in task.template.metadata.labels for task in job.spec.tasks)
    return bool(job.spec.tasks) and all(marked)


def is_wrapped(job: VolcanoJob) -> bool:
    """Whether its pods have been admitted already, within another job such as an AppWrapper."""
    return any(keys.WORKLOAD in task.template.metadata.annotations for task in job.spec.tasks)


def queue_of(owner: VolcanoJob | volcano.VolcanoPodGroup) -> str:
    """Its LocalQueue: the one in its label, or else the one that has its Volcano Queue's name."""
    return owner.metadata.labels.get(keys.QUEUE) or owner.spec.queue or keys.DEFAULT


def taken_job(job: VolcanoJob) -> VolcanoJob:
    """The Job as the webhook stores it.

    The queue stays off the templates, which Volcano lets nobody change, so that the Job can move.
    """
    # Volcano's webhook would fill an empty name with its own scheduler's.
    scheduler = _rescheduled(job.spec.scheduler_name or volcano.SCHEDULER)
    tasks = tuple(replace(task, template=_marked(task.template)) for task in job.spec.tasks)
    meta = replace(job.metadata, labels=job.metadata.labels | {keys.QUEUE: queue_of(job)})
    spec = replace(job.spec, scheduler_name=scheduler, tasks=tasks)
    return replace(job, metadata=meta, spec=spec)


def _marked(template: PodTemplate) -> PodTemplate:
    meta = template.metadata
    labels = meta.labels | {volcano.TAKEN_JOB: "true"}
    return PodTemplate(replace(meta, labels=labels), _for_kube_scheduler(template.spec))


def _rescheduled(name: str) -> str:
    return _KUBE_SCHEDULER if name == volcano.SCHEDULER else name


def _for_kube_scheduler(spec: PodSpec) -> PodSpec:
    return replace(spec, scheduler_name=_rescheduled(spec.scheduler_name))


def would_take(pod: Pod | PodTemplate, by_namespace: bool) -> bool:
    """Whether a new pod is written for Volcano, and opts in by its label or by its namespace."""
    meta = pod.metadata
    if meta.owner and kinds.VOLCANO_JOB.is_named_by(meta.owner):
        return False  # Its Job has decided for it.
    if by_namespace and pod.spec.scheduler_name == volcano.SCHEDULER:
        return True
    return keys.QUEUE in meta.labels and bool(meta.annotations.get(volcano.GROUP_NAME))


def taken_pod(pod: Pod) -> Pod:
    """The pod as the webhook stores it, apart from its gate.

    A pod of a job that closeknit has admitted, or of a DaemonSet, only changes its scheduler.
    """
    meta, spec = pod.metadata, _for_kube_scheduler(pod.spec)
    if keys.WORKLOAD in meta.annotations or (meta.owner and meta.owner.kind == "DaemonSet"):
        return replace(pod, spec=spec)
    group, labels = meta.annotations.get(volcano.GROUP_NAME, ""), meta.labels
    in_set = meta.owner is not None and kinds.STATEFUL_SET.is_named_by(meta.owner)
    if keys.QUEUE in labels and (in_set or not group):
        return replace(pod, spec=spec)  # It is queued as it would be without Volcano.
    if not group:
        labels = labels | {keys.QUEUE: meta.annotations.get(volcano.QUEUE_NAME) or keys.DEFAULT}
    meta = replace(meta, labels=labels, annotations=meta.annotations | {volcano.TAKEN_POD: group})
    return replace(pod, metadata=meta, spec=spec)


def tasks_of(job: VolcanoJob) -> list[Task]:
    """Its tasks, each with its default name and with the template that its pods will have."""
    claims = (each.volume_claim_name for each in job.spec.volumes)
    volumes = tuple(Volume(name, ClaimSource(name)) for name in dict.fromkeys(claims) if name)
    tasks = []
    for index, task in enumerate(job.spec.tasks):
        meta, spec, name = (
            task.template.metadata,
            task.template.spec,
            task.name or f"default{index}",
        )
        labels = meta.labels | {volcano.JOB_NAME: job.metadata.name, volcano.TASK: name}
        spec = replace(
            spec,
            volumes=spec.volumes + volumes,
            scheduler_name=spec.scheduler_name or job.spec.scheduler_name,
            priority_class_name=job.spec.priority_class_name or spec.priority_class_name,
        )
        template = PodTemplate(replace(meta, labels=labels), spec)
        tasks.append(replace(task, name=name, template=template))
    return tasks


def unit_of(task: Task) -> int:
    """How many of the task's pods start together at least: one partition, or one pod."""
    return max(task.partition_policy.partition_size, 1) if task.partition_policy else 1


def _task_minimum(task: Task) -> int:
    if task.min_available is not None:
        return task.min_available
    partitions = task.partition_policy.min_partitions if task.partition_policy else 0
    return partitions * unit_of(task) or task.replicas


def gang_sizes(job: VolcanoJob) -> dict[str, int]:
    """How many of each task's pods must start together, in whole partitions.

    As in Volcano, the tasks' own minimums count only if `minAvailable` covers all of them. The
    rest of it is taken from the tasks in order, except that those which depend on others are last.
    """
    tasks = tasks_of(job)
    least = {task.name: _task_minimum(task) for task in tasks}
    wanted = job.spec.min_available or sum(least.values())
    sizes = least if wanted >= sum(least.values()) else dict.fromkeys(least, 0)
    for task in sorted(tasks, key=lambda each: bool(each.depends_on.name)):
        more, unit = max(max(wanted, 1) - sum(sizes.values()), 0), unit_of(task)
        sizes[task.name] = min(task.replicas, -(-(sizes[task.name] + more) // unit) * unit)
    return sizes


def _policies(job: VolcanoJob) -> Iterator[volcano.LifecyclePolicy]:
    yield from job.spec.policies
    for task in job.spec.tasks:
        yield from task.policies


def restarts(job: VolcanoJob) -> bool:
    """Whether its controller may make again a pod that has ended."""
    return any(each.action.startswith("Restart") for each in _policies(job))


def repair(job: VolcanoJob) -> Repair:
    """Whether a failed node's ranks may move while the others run on.

    They may not if a policy says that the loss of a pod stops more than that pod.
    """
    stops_others = (each for each in _policies(job) if each.action not in ("RestartPod", "SyncJob"))
    fragile = any(_POD_LOST & {each.event, *each.events} for each in stops_others)
    return Repair.NONE if fragile else Repair.NODES


def problem(job: VolcanoJob) -> str | None:
    """What makes the Job invalid, with the fix, or None."""
    tasks, total = tasks_of(job), sum(task.replicas for task in job.spec.tasks)
    names = [task.name for task in tasks]
    if job.spec.min_available > total:
        return f"spec.minAvailable is more than its {total} replicas; make it {total} or less"
    for index, task in enumerate(tasks):
        field, policy = f"spec.tasks[{index}]", task.partition_policy
        if task.name in names[:index]:
            return f"{field}.name: {task.name} is used twice; give each task its own name"
        if _task_minimum(task) > task.replicas:
            return f"{field} has a minimum above its {task.replicas} replicas; lower the minimum"
        if policy and policy.total_partitions * policy.partition_size != task.replicas:
            return f"{field}.replicas must be totalPartitions times partitionSize"
        if unknown := [name for name in task.depends_on.name if name not in names]:
            return f"{field}.dependsOn: there is no task named {unknown[0]}"
    return topology_problem(job)


def topologies(owner: VolcanoJob | volcano.VolcanoPodGroup) -> dict[str, NetworkTopology]:
    """Every `networkTopology` in the object, by the path of its field."""
    found = {"spec": owner.spec.network_topology}
    if isinstance(owner, VolcanoJob):
        for index, task in enumerate(owner.spec.tasks):
            if policy := task.partition_policy:
                found[f"spec.tasks[{index}].partitionPolicy"] = policy.network_topology
    else:
        for index, each in enumerate(owner.spec.sub_group_policy):
            found[f"spec.subGroupPolicy[{index}]"] = each.network_topology
    return {f"{field}.networkTopology": each for field, each in found.items() if each}


def topology_problem(owner: VolcanoJob | volcano.VolcanoPodGroup) -> str | None:
    for field, each in topologies(owner).items():
        if each.highest_tier_allowed is not None and each.highest_tier_name:
            return f"{field} has both highestTierAllowed and highestTierName; keep one"
    return None
