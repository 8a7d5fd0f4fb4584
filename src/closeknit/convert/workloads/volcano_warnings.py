"""Warnings about the fields and annotations of Volcano's objects that have no effect."""

from collections.abc import Iterator

from closeknit.apis import keys
from closeknit.apis import volcano as api
from closeknit.apis.core import Pod, PodTemplate
from closeknit.apis.meta import Meta
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.jobs import volcano

_ON_POD_GROUP = "set it in the spec of a PodGroup"
_SCHEDULER_KEYS = {
    "volcano.sh/preemptable": f"use the queue's preemption policy, or {keys.DO_NOT_EVICT}",
    "volcano.sh/cooldown-time": "use the SchedulerPolicy's minimum runtime",
    "volcano.sh/revocable-zone": "no node is lent by the time of day",
    "volcano.sh/jdb-min-available": "use a PodDisruptionBudget",
    "volcano.sh/jdb-max-unavailable": "use a PodDisruptionBudget",
    "volcano.sh/sla-waiting-time": "use the SchedulerPolicy's reservation",
    "sla-waiting-time": "use the SchedulerPolicy's reservation",
    "volcano.sh/task-priority": "a gang has one priority",
    "volcano.sh/task-topology-affinity": "use pod affinity",
    "volcano.sh/task-topology-anti-affinity": "use pod anti-affinity",
    "volcano.sh/task-topology-task-order": "a gang's tasks are placed together",
    "volcano.sh/numa-topology-policy": "the node's own topology policy counts",
    "volcano.sh/network-topology-mode": _ON_POD_GROUP,
    "volcano.sh/network-topology-highest-tier": _ON_POD_GROUP,
    "scheduling.volcano.sh/group-min-member": _ON_POD_GROUP,
    "scheduling.volcano.sh/group-min-resources": "the pods' own requests count",
    "scheduling.volcano.sh/queue-allocation-gate": "closeknit gates every pod that it takes",
}
"""The labels and annotations that only Volcano's scheduler acts on, each with what counts."""
_SHARED_DEVICES = ("volcano.sh/vgpu-", "volcano.sh/gpu-memory", "volcano.sh/gpu-number")


def is_scheduler_key(key: str) -> bool:
    return key in _SCHEDULER_KEYS


def volcano_warnings(obj: VolcanoJob | VolcanoPodGroup | Pod) -> list[str]:
    """One warning for each thing that is set on the object and that nothing will act on."""
    templates: list[Pod | PodTemplate] = [obj] if isinstance(obj, Pod) else []
    templates += [task.template for task in obj.spec.tasks] if isinstance(obj, VolcanoJob) else []
    found = [] if isinstance(obj, Pod) else list(_idle_fields(obj))
    for each in (obj, *templates):
        found += _idle_keys(each.metadata)
    asked = (container.resources for each in templates for container in each.spec.containers)
    found += _idle_resources({name for each in asked for name in (*each.requests, *each.limits)})
    return list(dict.fromkeys(found))


def _idle_keys(meta: Meta) -> Iterator[str]:
    for key in sorted(_SCHEDULER_KEYS.keys() & {*meta.labels, *meta.annotations}):
        yield f"{key} has no effect without Volcano's scheduler; {_SCHEDULER_KEYS[key]}"


def _idle_resources(names: set[str]) -> Iterator[str]:
    for name in sorted(each for each in names if each.startswith(_SHARED_DEVICES)):
        yield f"{name} needs Volcano's scheduler to choose a device; leave this job to Volcano"


def _idle_fields(owner: VolcanoJob | VolcanoPodGroup) -> Iterator[str]:
    spec, queue = owner.spec, volcano.queue_of(owner)
    if spec.queue not in ("", keys.DEFAULT, queue):
        yield f"spec.queue has no effect on quota, as the label {keys.QUEUE} names {queue}"
    for field, each in volcano.topologies(owner).items():
        named = each.highest_tier_allowed is not None or each.highest_tier_name
        tier = "highestTierName" if each.highest_tier_name else "highestTierAllowed"
        if field != "spec.networkTopology" and not each.binds:
            yield f"{field} has no effect unless it is hard and names a tier"
        elif each.mode == "soft" and named:
            yield f"{field}.{tier} has no effect in soft mode, which takes the lowest tier it can"
        elif each.mode == "hard" and not named:
            yield f"{field}.mode: hard has no effect without a tier, so it counts as soft"
    if isinstance(spec, api.JobSpec):
        policies = (*spec.policies, *(each for task in spec.tasks for each in task.policies))
        if any("Unknown" in (each.event, *each.events) for each in policies):
            yield "a policy for the event Unknown has no effect; only Volcano's scheduler raises it"
        if spec.running_estimate:
            yield f"spec.runningEstimate has no effect; the label {keys.MAX_EXEC_TIME} sets a limit"
        for index, task in enumerate(spec.tasks):
            if task.topology_policy not in ("", "none"):
                counts = "the node's own topology policy counts"
                yield f"spec.tasks[{index}].topologyPolicy has no effect; {counts}"
    # An operator fills it in by itself, and its user can do nothing about that.
    elif spec.min_resources is not None and not owner.metadata.owner:
        yield "spec.minResources has no effect, since every pod is placed before any starts"
