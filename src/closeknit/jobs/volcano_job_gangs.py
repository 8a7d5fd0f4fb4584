"""Builds the gangs of a Volcano Job: one for its minimum, and one for each pod or partition more.

The first gang comes from the Job's templates, so the Job can wait in line without any pod.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis import volcano as api
from closeknit.apis.core import Pod
from closeknit.apis.volcano import Task, TierRequest, VolcanoJob, VolcanoPodGroup
from closeknit.apis.workload import PodSet
from closeknit.jobs import membership, volcano
from closeknit.jobs.adapter import is_gated, number
from closeknit.jobs.membership import Group, is_alive
from closeknit.jobs.pod_group_builder import Formed, GroupSpec, gang_of_pods, new_gang
from closeknit.jobs.scaling import FIRST, Allocations
from closeknit.model.text import plural

_UNSEEN = (
    "Volcano's controller has not seen it. That controller must be running, and the Volcano Queue "
    "{} must exist."
)


def form(
    group: Group, job: VolcanoJob, pods: Sequence[Pod], allocations: Allocations
) -> Iterator[Formed]:
    """The Job's gangs. It has none if it is left to Volcano's scheduler, or has been aborted."""
    phase = job.status.state.phase
    if not volcano.is_taken(job) or phase in volcano.ABORTED:
        return
    tasks = {task.name: task for task in volcano.tasks_of(job)}
    sizes = volcano.gang_sizes(job)
    # Once it is admitted, an edit of the Job only shrinks this gang. Growth would evict it.
    if (held := allocations.get(FIRST)) and held.ranks is not None:
        counts = {each.name: each.count for each in held.pod_sets}
        sizes = {name: min(task.replicas, counts.get(name, 0)) for name, task in tasks.items()}
    members: list[Pod] = []
    further: dict[tuple[str, int], list[Pod]] = defaultdict(list)
    done: Counter[str] = Counter()
    for pod in pods:
        (name, index), home = _slot(pod), membership.gang_of(pod)
        if name not in tasks or index is None or not _is_of(job, pod):
            continue
        within = index < sizes[name]
        if home == group.uid or (within and home is None):
            members.append(pod)
            done[name] += within and _has_ended(pod)
        else:
            further[name, index // volcano.unit_of(tasks[name])].append(pod)
            done[name] += within and not pod.metadata.deletion_timestamp
    first = _first_gang(group, job, list(tasks.values()), sizes, members, done)
    anchor = anchor_of([*members, *(pod for own in further.values() for pod in own)])
    yield beside(first, anchor)
    for (name, unit), own in further.items():
        task = tasks[name]
        spec = GroupSpec(volcano.unit_of(task), final=True)
        part = group._replace(part=f"{name}-{unit}")
        yield beside(beyond(first, part, job, spec, own, _asks(job, task)), anchor)


def _slot(pod: Pod) -> tuple[str, int | None]:
    return pod.metadata.labels.get(api.TASK, ""), number(pod, api.TASK_INDEX)


def _is_of(job: VolcanoJob, pod: Pod) -> bool:
    """Whether it is this Job's pod, and not that of an earlier Job of the same name."""
    owner = pod.metadata.owner
    return not job.metadata.uid or (owner is not None and owner.uid == job.metadata.uid)


def _has_ended(pod: Pod) -> bool:
    """Volcano's controller replaces a pod that is deleted, but not one that has only failed."""
    return pod.ended and not pod.metadata.deletion_timestamp


def _asks(job: VolcanoJob, task: Task) -> TierRequest:
    slices = task.partition_policy.network_topology if task.partition_policy else None
    return TierRequest(job.spec.network_topology, slices, volcano.unit_of(task))


def _first_gang(
    group: Group,
    job: VolcanoJob,
    tasks: Sequence[Task],
    sizes: dict[str, int],
    members: Sequence[Pod],
    done: Counter[str],
) -> Formed:
    within = [task for task in tasks if sizes[task.name]] or tasks
    more = {task.name: task.replicas - sizes[task.name] for task in tasks}
    followers = {name: count for name, count in more.items() if count}
    outcome = volcano.OUTCOMES.get(job.status.state.phase)
    if followers and not outcome and done.total() >= sum(sizes.values()):
        failed = any(pod.status.phase == "Failed" for pod in members)
        outcome = "Failed" if failed else "Succeeded"  # The further pods may need its room.
    unseen = job.metadata.generation and not job.status.state.phase and not members
    gang = new_gang(
        group,
        job,
        members,
        pod_sets=tuple(PodSet(task.template, task.name, sizes[task.name]) for task in within),
        slots={pod.metadata.name: _slot(pod) for pod in members},
        succeeded=dict(+done),
        restarts=volcano.restarts(job),
        at_first={task.name: 0 for task in within if task.depends_on.name},
        repair=volcano.repair(job),
        problem=volcano.problem(job),
        lacks=_UNSEEN.format(job.spec.queue or keys.DEFAULT) if unseen else None,
        outcome=outcome,
        followers=followers,
        tiers={task.name: _asks(job, task) for task in within},
        template_fields={task.name: f"spec.tasks[{i}].template" for i, task in enumerate(tasks)},
    )
    labels = gang.metadata.labels | {keys.QUEUE: volcano.queue_of(job)}
    return Formed(replace(gang, metadata=replace(gang.metadata, labels=labels)), members)


def anchor_of(pods: Sequence[Pod]) -> str:
    """The UID of the gang of the first of these pods that has been released and is alive, or ""."""
    return next(filter(None, map(membership.gang_of, filter(is_alive, pods))), "")


def beside(formed: Formed, anchor: str) -> Formed:
    """The gang, made to join the domain of the gang `anchor` unless it has begun to run itself."""
    gang = formed.gang
    if not anchor or gang.released or gang.outcome:
        return formed
    tiers = {name: replace(each, joins=anchor) for name, each in gang.tiers.items()}
    return Formed(replace(gang, tiers=tiers), formed.pods)


def beyond(
    first: Formed | None,
    part: Group,
    owner: VolcanoJob | VolcanoPodGroup,
    spec: GroupSpec,
    pods: Sequence[Pod],
    asks: TierRequest,
) -> Formed:
    """The gang of one pod, partition or sub-group beyond the minimum.

    It waits until the `first` gang has been released.
    """
    gang = gang_of_pods(part, owner, spec, pods, pods)
    if first and any(map(is_gated, pods)):
        uid, released = first.gang.metadata.uid, [p for p in first.pods if not is_gated(p)]
        if not (first.gang.outcome or any(map(is_alive, released))):
            size = plural(sum(each.count for each in first.gang.pod_sets), "pod")
            lacks = f"It is beyond the {size} that {part.name} starts with, and waits for them."
            gang = replace(gang, lacks=gang.lacks or lacks, follows=None if gang.lacks else uid)
            asks = replace(asks, joins=uid)
    # A label's value may have characters that a Workload's name may not.
    suffix = part.part.lower().replace("_", "-")
    name = pods[0].metadata.name if spec.size == 1 else f"{part.name}-{suffix}"
    queue = {keys.QUEUE: volcano.queue_of(owner)}
    meta = replace(gang.metadata, name=name, labels=queue | gang.metadata.labels)
    if isinstance(owner, VolcanoJob):
        outcome = volcano.OUTCOMES.get(owner.status.state.phase) or gang.outcome
        gang = replace(gang, outcome=outcome, repair=volcano.repair(owner))
    tiers = {each.name: asks for each in gang.pod_sets}
    return Formed(replace(gang, metadata=meta, tiers=tiers), pods)
