"""Warnings about the parts of an object that closeknit will not act on. None is an error."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from closeknit.apis import core, keys, kueue, volcano
from closeknit.apis.jobs import TrainingRuntime
from closeknit.apis.keys import meant_for_us
from closeknit.apis.meta import Meta, Object
from closeknit.apis.scalars import FieldError
from closeknit.apis.workload import PodSet, Workload
from closeknit.convert.objects.pod_admission import to_namespace_rules
from closeknit.convert.objects.preemption_configs import config_warnings
from closeknit.convert.objects.queues import queue_warnings
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.nodes_and_pods import node_warnings
from closeknit.convert.workloads.outer_templates import outer_templates, unapplied_patches
from closeknit.convert.workloads.pod_set_constraints import (
    attached,
    labels_of,
    rule_warnings,
    why_refused,
)
from closeknit.convert.workloads.spec_reader import has_several_minimums
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.membership import names_the_plugin, only
from closeknit.model.cautions import Caution, Concern
from closeknit.model.text import listing

_PLACES = {
    "a label of the job": (*keys.JOB_LABELS, keys.PREBUILT),
    "an annotation of the job": keys.JOB_ANNOTATIONS,
    "an annotation of the pod template": (*keys.TEMPLATE_ANNOTATIONS, keys.SANDBOX_RUN_SECONDS),
    "an annotation of a ClusterQueue": (keys.PREEMPTION_CONFIG, keys.QUEUEING_STRATEGY),
    "an annotation of a ResourceFlavor": (keys.PLACEMENT,),
}
_PLACE_OF = {key: place for place, keys in _PLACES.items() for key in keys}
_JOB_LABEL, _JOB_ANNOTATION, _TEMPLATE_ANNOTATION, _QUEUE_ANNOTATION, _FLAVOR_ANNOTATION = _PLACES

_BOOKKEEPING = {
    keys.JOB_UID,
    keys.POD_SET,
    keys.WORKLOAD,
    keys.SLICE_NAME,
    keys.STATE,
    keys.INJECTED,
    keys.APART_FROM,
    keys.ARRIVAL,
    keys.SUBMITTER,
    keys.NODE,
    keys.ADDED_SELECTOR,
    keys.GANG,
    keys.RELEASED_UNDER,
    keys.ROLE,
    keys.GATED_FOR,
    keys.ADAPTERS,
    keys.INTERFACES,
    keys.MANAGED,
    volcano.TAKEN_JOB,
    volcano.TAKEN_POD,
    volcano.RANK,
    *(keys.KUEUE + name for name in ("tas", "cluster-queue-name", "local-queue-name")),
    *(keys.KUEUE + name for name in ("job-owner-gvk", "job-owner-name", "is-group-workload")),
}
"""The keys that closeknit or Kueue writes, and users do not."""
_OF_POD_GROUPS = {
    keys.FAST_ADMISSION,
    keys.SERVING,
    keys.RETRIABLE,
    keys.POD_GROUP,
    keys.GROUP_SIZE,
    keys.POD_INDEX,
    keys.POD_INDEX_LABEL,
}


def configuration_warnings(obj: Object) -> list[Caution]:
    cautions: list[Caution] = []
    warnings = list(_unknown_fields(obj.metadata))
    match obj:
        case core.Node():
            cautions += (Caution(text, Concern.NODE_LACKS_STATUS) for text in node_warnings(obj))
        case core.Namespace() if problem := to_namespace_rules(obj).problem:
            warnings.append(problem)
        case TrainingRuntime():
            roles = obj.spec.template.spec.replicated_jobs
            warnings = misplaced_requests(obj, (each.template.spec.template for each in roles))
        case kueue.ClusterQueue():
            warnings += _stray_keys(obj.metadata.annotations, _QUEUE_ANNOTATION, {})
            cautions += queue_warnings(obj)
        case kueue.ResourceFlavor():
            warnings += _stray_keys(obj.metadata.labels, "a label of a ResourceFlavor", {})
            warnings += _stray_keys(obj.metadata.annotations, _FLAVOR_ANNOTATION, {})
        case kueue.Cohort():
            cautions += queue_warnings(obj)
        case kueue.PreemptionConfig():
            warnings += config_warnings(obj)
    return [*map(Caution, warnings), *cautions]


def job_warnings(job: Object, catalog: Catalog) -> list[str]:
    """The warnings for a job of any kind, or for a Workload that has no job."""
    meta = job.metadata
    pod_sets = job.spec.pod_sets if isinstance(job, Workload) else adapter_for(job).pod_sets(job)
    in_force = only(meta.labels, keys.JOB_LABELS) | only(meta.annotations, keys.JOB_ANNOTATIONS)
    in_force |= only(meta.annotations, [keys.PREBUILT]) | only(meta.labels, [keys.PREBUILT])
    warnings = list(_unknown_fields(meta))
    of_pod_set: dict[str | None, dict[str, str]] = {}
    for pod_set in pod_sets:
        template = pod_set.template.metadata
        own = in_force | only(template.annotations, keys.TEMPLATE_ANNOTATIONS)
        of_pod_set[pod_set.name] = own
        warnings += _stray_keys(template.labels, "a label of the pod template", own)
        warnings += _stray_keys(template.annotations, _TEMPLATE_ANNOTATION, own)
        with suppress(FieldError):  # A bad quantity is an error, and is reported as one.
            if refused := why_refused(pod_set, job, catalog):
                warnings.append(f"its pods cannot be created: {refused}")
        warnings += _template_warnings(pod_set, meta.namespace, catalog)
        labels = labels_of(pod_set, None if isinstance(job, Workload) else job)
        warnings += rule_warnings(pod_set, job, labels)
        if keys.SLICE_NAME in template.annotations and keys.WORKLOAD not in template.annotations:
            warnings.append(
                f"Kueue admitted it without {keys.WORKLOAD}, so it restarts when it next grows"
            )
    warnings += _idle_size_keys(job)
    in_force = {key: value for own in of_pod_set.values() for key, value in own.items()} | in_force
    for field, outer, name in outer_templates(job):
        own = of_pod_set.get(name, in_force)
        warnings += _stray_keys(outer.labels, f"a label of {field}", own)
        warnings += _stray_keys(outer.annotations, f"an annotation of {field}", own)
    warnings += unapplied_patches(job)
    warnings += _stray_keys(meta.labels, _JOB_LABEL, in_force)
    warnings += _stray_keys(meta.annotations, _JOB_ANNOTATION, in_force)
    return list(dict.fromkeys(warnings))


def _idle_size_keys(job: Object) -> Iterator[str]:
    notes = job.metadata.annotations
    for key in (keys.MIN_PARALLELISM, keys.EQUAL_COMPLETIONS):
        if key in notes and not isinstance(job, core.Job):
            yield f"{key} has an effect only on a batch Job"
    if isinstance(job, Workload) and has_several_minimums(job):
        yield "minCount has no effect, because only one pod set may have it"
    scales = not isinstance(job, Workload) and adapter_for(job).scaling(suspend.as_submitted(job))
    if notes.get(keys.ELASTIC, "false") != "false" and not scales:
        yield f'{keys.ELASTIC} has an effect only as "true", on a batch Job or a Ray kind'


def misplaced_requests(owner: Object, templates: Iterable[core.PodTemplate]) -> list[str]:
    """Warn of unknown fields and topology requests on an object that holds pod templates."""
    meta, wanted = owner.metadata, keys.TEMPLATE_ANNOTATIONS
    in_force = {k: v for each in templates for k, v in each.metadata.annotations.items()}
    return [
        *_unknown_fields(meta),
        *_stray_keys(only(meta.labels, wanted), "its own label", in_force),
        *_stray_keys(only(meta.annotations, wanted), "its own annotation", in_force),
    ]


def is_known(key: str) -> bool:
    return key in _PLACE_OF or key in _BOOKKEEPING or key in _OF_POD_GROUPS


def _unknown_fields(meta: Meta) -> Iterator[str]:
    return (f"unknown field {field} has no effect" for field in meta.unknown_fields)


def _stray_keys(given: Mapping[str, str], place: str, in_force: Mapping[str, str]) -> Iterator[str]:
    for key in sorted(filter(meant_for_us, given)):
        if key in _BOOKKEEPING or _PLACE_OF.get(key) == place or in_force.get(key) == given[key]:
            continue
        if key.startswith(keys.PROVISIONING_PARAMETER):
            if place != _JOB_ANNOTATION:
                yield f"{key} has no effect as {place}; make it {_JOB_ANNOTATION}"
            continue
        if key in _OF_POD_GROUPS and "pod template" in place:
            continue
        if key in _PLACE_OF:
            yield f"{key} has no effect as {place}; make it {_PLACE_OF[key]}"
            continue
        by_name = {known.rpartition("/")[2]: known for known in _PLACE_OF}
        close = difflib.get_close_matches(key.rpartition("/")[2], by_name, n=1, cutoff=0.7)
        hint = f"; did you mean {by_name[close[0]]}?" if close else ""
        yield f"{key} is not known to closeknit, and has no effect{hint}"


def _template_warnings(pod_set: PodSet, namespace: str, catalog: Catalog) -> Iterator[str]:
    spec, found = pod_set.template.spec, attached(pod_set, namespace, catalog)
    affinity = spec.affinity or core.Affinity()
    present = {
        "preferred podAffinity": affinity.pod_affinity.preferred,
        "preferred nodeAffinity": affinity.node_affinity.preferred,
        **dict.fromkeys(found.unmodelled, True),
        "Gt and Lt tolerations": any(each.operator in ("Gt", "Lt") for each in spec.tolerations),
        "other schedulingGates": any(not meant_for_us(g.name) for g in spec.scheduling_gates),
        f"schedulerName {spec.scheduler_name}": spec.scheduler_name not in ("", "default-scheduler")
        and not names_the_plugin(pod_set.template)
        and not (spec.scheduler_name == volcano.SCHEDULER and catalog.takes_volcano(namespace)),
    }
    if unmodelled := [name for name, value in present.items() if value]:
        yield f"placement does not take account of {listing(unmodelled, most=len(present))}"
    for name in found.missing:
        yield f"{name} was not found; on a cluster, the job waits until it exists"
    for name in catalog.missing_classes(spec) if not catalog.complete else ():
        if name.startswith("RuntimeClass"):
            yield f"{name} was not found, so no overhead is counted"
