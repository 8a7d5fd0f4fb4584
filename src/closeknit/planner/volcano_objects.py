"""Volcano's objects in a plan: as the webhook would leave them, and with their warnings."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis import volcano as api
from closeknit.apis.core import Pod
from closeknit.apis.meta import Object, OwnerReference
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.volcano_warnings import volcano_warnings
from closeknit.files.inventory import Inventory
from closeknit.jobs import volcano
from closeknit.model.cautions import Caution, Concern

_OPT_IN = f"the label {keys.QUEUE}, or give its Namespace the label {api.OPT_IN}=true"


def as_created(pod: Pod, catalog: Catalog) -> Pod:
    """A pod that was written by hand, as the webhook would mark it."""
    takes = not pod.metadata.uid and volcano.would_take(
        pod, catalog.takes_volcano(pod.metadata.namespace)
    )
    return volcano.taken_pod(pod) if takes else pod


def as_submitted(
    job: VolcanoJob, inventory: Inventory, catalog: Catalog
) -> tuple[VolcanoJob, str | None]:
    """The Job as the webhook would store it, and why it has no gang, if it has none."""
    meta, phase = job.metadata, job.status.state.phase
    opts_in = keys.QUEUE in meta.labels or catalog.takes_volcano(meta.namespace)
    concern = Concern.NOT_QUEUED
    if phase in volcano.ABORTED:
        return job, "has been aborted or suspended"
    if meta.namespace in keys.SYSTEM_NAMESPACES:
        cause = f"is not queued: nothing in {meta.namespace} is"
    elif volcano.is_wrapped(job):
        return job, "is not queued: its pods belong to another job"
    elif not job.spec.tasks:
        cause, concern = "is not queued: spec.tasks is empty", Concern.INPUT
    elif volcano.is_taken(job) or (opts_in and not meta.uid):
        _note(job, [] if phase in volcano.OUTCOMES else volcano_warnings(job), inventory)
        return volcano.taken_job(job), None
    elif opts_in:
        cause = volcano.BEGAN_ELSEWHERE
    else:
        cause = f"is not queued, and is left to Volcano's scheduler; give it {_OPT_IN}"
    # A cluster may have many Jobs that are meant to stay with Volcano.
    if (opts_in or not meta.uid) and phase not in volcano.OUTCOMES:
        inventory.note(f"{kinds.describe(job)}: it {cause}", concern)
    return job, cause


def further_pods(job: VolcanoJob) -> Iterator[Pod]:
    """The pods beyond the Job's minimum, as its controller would make them."""
    meta, kind, sizes = job.metadata, kinds.VOLCANO_JOB, volcano.gang_sizes(job)
    owner = OwnerReference(kind.api_version, kind.name, meta.name, meta.uid, True)
    for task in () if volcano.problem(job) else volcano.tasks_of(job):
        for index in range(sizes[task.name], task.replicas):
            made = replace(
                task.template.metadata,
                name=f"{meta.name}-{task.name}-{index}",
                namespace=meta.namespace,
                creation_timestamp=meta.creation_timestamp,
                labels=task.template.metadata.labels | {api.TASK_INDEX: str(index)},
                owner_references=(owner,),
            )
            yield Pod(metadata=made, spec=task.template.spec)


def note_pod(pod: Pod, inventory: Inventory) -> None:
    """Warn of what has no effect on a pod. The pods of one owner share their warnings."""
    meta = pod.metadata
    if api.TAKEN_POD in meta.annotations and not pod.ended:
        who = f"{meta.owner.kind} {meta.namespace}/{meta.owner.name}" if meta.owner else ""
        for text in volcano_warnings(pod):
            inventory.note(f"{who or kinds.describe(pod)}: {text}")


def note_group(group: VolcanoPodGroup, pods: Sequence[Pod], inventory: Inventory) -> str | None:
    """Warn of what has no effect on a PodGroup. Returns why it has no gang, if it has none."""
    meta = group.metadata
    if meta.owner and kinds.VOLCANO_JOB.is_named_by(meta.owner):
        return f"is the PodGroup of a Volcano Job: ask about {meta.owner.name}"
    if any(api.TAKEN_POD in pod.metadata.annotations for pod in pods):
        _note(group, volcano_warnings(group), inventory)
        return None
    cause = (
        f"is not queued, as none of its pods has opted in; give them the annotation "
        f"{api.GROUP_NAME} and {_OPT_IN}"
    )
    if not meta.uid or (pods and keys.QUEUE in meta.labels):
        inventory.note(f"{kinds.describe(group)}: it {cause}", Concern.NOT_QUEUED)
    return cause


def _note(obj: Object, warnings: list[str], inventory: Inventory) -> None:
    inventory.notes += [Caution(text).about(kinds.describe(obj)) for text in warnings]
