"""What an admission adds to a pod template, and how it is taken out again."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import PodSpec, PodTemplate
from closeknit.apis.meta import Object, Toleration, Wire
from closeknit.apis.workload import PodSetUpdate
from closeknit.jobs.adapter import GATE
from closeknit.jobs.sizing import Reduced
from closeknit.model import Flavor


class Added(Wire, frozen=True):
    """The keys and tolerations that an admission added to one template."""

    node_selector: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    reduced: Reduced | None = None
    """For a Job that was admitted in part."""


def added_to(job: Object) -> dict[str, Added]:
    """What the job's annotation says was added to each of its templates, by pod set."""
    try:
        record = job.metadata.annotations.get(keys.INJECTED, "{}")
        return msgspec.json.decode(record, type=dict[str, Added])
    except msgspec.DecodeError:
        return {}


def further_tolerations(spec: PodSpec, flavors: Sequence[Flavor]) -> tuple[Toleration, ...]:
    offered = dict.fromkeys(
        Toleration(each.key, each.operator, each.value, each.effect, each.seconds)  # type: ignore[arg-type]
        for flavor in flavors
        for each in flavor.tolerations
    )
    return tuple(each for each in offered if each not in spec.tolerations)


def inject(
    template: PodTemplate, workload: str, flavors: Sequence[Flavor], update: PodSetUpdate
) -> tuple[PodTemplate, Added]:
    """`update` names the pod set, and has whatever its admission checks add."""
    template, added = supplemented(template, flavors, update)
    meta, spec = template.metadata, template.spec
    meta = replace(
        meta,
        labels={**meta.labels, keys.POD_SET: update.name},
        annotations={**meta.annotations, keys.WORKLOAD: workload},
    )
    # Nothing would remove the gate that Kueue gives an elastic job. Ours does its work.
    gates = (each for each in spec.scheduling_gates if each.name != keys.ELASTIC)
    spec = replace(spec, scheduling_gates=tuple(dict.fromkeys((*gates, GATE))))
    return PodTemplate(meta, spec), added


def supplemented(
    template: PodTemplate, flavors: Sequence[Flavor], update: PodSetUpdate
) -> tuple[PodTemplate, Added]:
    """The template with what its flavors and its checks add. Its own values stay."""
    meta, spec = template.metadata, template.spec
    wanted = {key: value for flavor in flavors for key, value in flavor.node_labels.items()}
    selector = without(wanted | update.node_selector, list(spec.node_selector))
    offered = dict.fromkeys(further_tolerations(spec, flavors) + update.tolerations)
    tolerations = tuple(each for each in offered if each not in spec.tolerations)
    labels = without(update.labels, list(meta.labels))
    notes = without(update.annotations, list(meta.annotations))
    meta = replace(meta, labels=meta.labels | labels, annotations=meta.annotations | notes)
    spec = replace(
        spec,
        node_selector=spec.node_selector | selector,
        tolerations=spec.tolerations + tolerations,
    )
    return PodTemplate(meta, spec), Added(tuple(selector), tolerations, tuple(labels), tuple(notes))


def strip(template: PodTemplate, added: Added) -> PodTemplate:
    meta, spec = template.metadata, template.spec
    meta = replace(
        meta,
        labels=without(meta.labels, [keys.POD_SET, *added.labels]),
        annotations=without(meta.annotations, [keys.WORKLOAD, *added.annotations]),
    )
    spec = replace(
        spec,
        node_selector=without(spec.node_selector, added.node_selector),
        tolerations=tuple(each for each in spec.tolerations if each not in added.tolerations),
        scheduling_gates=tuple(each for each in spec.scheduling_gates if each != GATE),
    )
    return PodTemplate(meta, spec)


def without(mapping: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
    return {key: value for key, value in mapping.items() if key not in keys}
