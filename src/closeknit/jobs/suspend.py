"""Suspending, resuming and restoring a job of any kind. Each function returns an edited copy.

A job carries two annotations of ours. One says whether closeknit last queued or admitted it, so
that a suspension by its user can be told from ours. The other lists what admission added to its
templates, so that exactly that can be taken out again, by a later process too.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from closeknit.apis import autoscaling, keys
from closeknit.apis.core import PodTemplate
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.workload import PodSetUpdate
from closeknit.jobs import adapter_for, sizing
from closeknit.jobs.injection import Added, added_to, inject, strip, without
from closeknit.model import Admission, Flavor

J = TypeVar("J", bound=Object)

_KUEUE_ADDS = (keys.KUEUE, autoscaling.CONSUMES, autoscaling.CLASS_NAME)


def state_of(job: Object) -> str | None:
    return job.metadata.annotations.get(keys.STATE)


def is_paused(job: Object) -> bool:
    """Whether its user suspended it while it ran. It is not queued until they resume it."""
    return adapter_for(job).suspended(job) and state_of(job) == keys.ADMITTED


def is_injected(job: Object) -> bool:
    return keys.INJECTED in job.metadata.annotations


def gates_its_pods(job: Object | None) -> bool:
    """Whether the job's new pods are gated.

    Kueue gives no gate to a job that it admits on a flavor without a topology.
    """
    if job is None or isinstance(job, PodGang):
        return job is not None
    return is_injected(job) and adapter_for(job).gates_pods(job)


def annotated(job: J, key: str, value: str | None) -> J:
    annotations = without(job.metadata.annotations, [key]) | ({key: value} if value else {})
    return replace(job, metadata=replace(job.metadata, annotations=annotations))


def in_queue(job: J, queue: str) -> J:
    labels = job.metadata.labels | ({keys.QUEUE: queue} if queue else {})
    return replace(job, metadata=replace(job.metadata, labels=labels))


def queued(job: J) -> J:
    """The job as closeknit suspends it to wait in its queue."""
    return annotated(_edited(job, True, {}), keys.STATE, keys.QUEUED)


def resumed(
    job: J,
    workload: str,
    flavors: Mapping[str, Sequence[Flavor]],
    updates: Sequence[PodSetUpdate] = (),
    admission: Admission | None = None,
) -> J:
    """The job resumed, with its pods gated and given what their flavors and checks add.

    A Job that its `admission` has only some of the pods for is made that small.
    """
    job = as_submitted(job)
    templates, added = {}, {}
    for name, template in adapter_for(job).templates(job).items():
        update = next((each for each in updates if each.name == name), PodSetUpdate(name))
        templates[name], added[name] = inject(template, workload, flavors.get(name, ()), update)
    counts = {each.pod_set: each.count for each in admission.quota.pod_sets} if admission else {}
    if change := sizing.reduction(job, counts, adapter_for(job).expected_pods(job)):
        job, added[keys.MAIN] = (
            sizing.reduced(job, change),
            replace(added[keys.MAIN], reduced=change),
        )
    job = annotated(job, keys.INJECTED, msgspec.json.encode(added).decode())
    return annotated(_edited(job, False, templates), keys.STATE, keys.ADMITTED)


def as_submitted(job: J) -> J:
    """The job with its templates and its size as its user wrote them."""
    if not is_injected(job):
        return job
    adapter, added = adapter_for(job), added_to(job)
    templates = {
        name: strip(template, added.get(name, Added()))
        for name, template in adapter.templates(job).items()
    }
    job = sizing.restored(job, added.get(keys.MAIN, Added()).reduced)
    return annotated(_edited(job, adapter.suspended(job), templates), keys.INJECTED, None)


def added_since(
    job: Object, submitted: Mapping[str, PodTemplate], counts: Mapping[str, int]
) -> str:
    """What another controller's admission added to those templates, as `resumed` would note it."""
    added = {}
    for name, now in adapter_for(job).templates(job).items():
        was = submitted.get(name, now)
        added[name] = Added(
            tuple(key for key in now.spec.node_selector if key not in was.spec.node_selector),
            tuple(each for each in now.spec.tolerations if each not in was.spec.tolerations),
            _new_keys(now.metadata.labels, was.metadata.labels),
            _new_keys(now.metadata.annotations, was.metadata.annotations),
            sizing.reduced_by_kueue(job, counts.get(name, 0)),
        )
    return msgspec.json.encode(added).decode()


def _new_keys(now: Mapping[str, str], was: Mapping[str, str]) -> tuple[str, ...]:
    """The keys that Kueue added.

    Others do not count, since it leaves the Job controller's labels out of a Workload.
    """
    return tuple(key for key in now if key not in was and key.startswith(_KUEUE_ADDS))


def _edited(job: J, suspend: bool, templates: Mapping[str, PodTemplate]) -> J:
    edited: J = adapter_for(job).edited(job, suspend, templates)
    return edited
