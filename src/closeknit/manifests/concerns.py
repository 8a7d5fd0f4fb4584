"""What an object says that closeknit will not act on. Each is a warning, never an error."""

import difflib
from collections.abc import Iterator, Mapping

from closeknit.manifests import names, wire_core, wire_kueue
from closeknit.manifests.catalog import Catalog
from closeknit.manifests.cluster import node_concerns
from closeknit.manifests.jobs import adapter_for
from closeknit.manifests.preemption_configs import config_concerns
from closeknit.manifests.queues import queue_concerns
from closeknit.manifests.wire import Meta, Object
from closeknit.manifests.wire_workload import Workload
from closeknit.model.words import listing

_PLACES = {
    "a label of the job": names.JOB_LABELS,
    "an annotation of the job": names.JOB_ANNOTATIONS,
    "an annotation of the pod template": (*names.TEMPLATE_ANNOTATIONS, names.SANDBOX_RUN_SECONDS),
    "an annotation of a ClusterQueue": (names.PREEMPTION_CONFIG, names.QUEUEING_STRATEGY),
}
_PLACE_OF = {key: place for place, keys in _PLACES.items() for key in keys}
_JOB_LABEL, _JOB_ANNOTATION, _TEMPLATE_ANNOTATION, _QUEUE_ANNOTATION = _PLACES

_BOOKKEEPING = {
    names.JOB_UID,
    names.POD_SET,
    names.WORKLOAD,
    names.STATE,
    names.INJECTED,
    names.ARRIVAL,
    names.NODE,
    names.ADAPTERS,
    names.INTERFACES,
    *(
        f"{names.KUEUE}{name}"
        for name in ("managed", "tas", "cluster-queue-name", "local-queue-name", "job-owner-gvk")
    ),
    f"{names.KUEUE}job-owner-name",
    f"{names.KUEUE}is-group-workload",
}
"""Written by closeknit or Kueue, not by users."""


def configuration_concerns(obj: Object) -> list[str]:
    concerns = list(_unknown_fields(obj.metadata))
    match obj:
        case wire_core.Node():
            concerns += node_concerns(obj)
        case wire_kueue.ClusterQueue():
            concerns += _stray_keys(obj.metadata.annotations, _QUEUE_ANNOTATION, {})
            concerns += queue_concerns(obj)
        case wire_kueue.Cohort():
            concerns += queue_concerns(obj)
        case wire_kueue.PreemptionConfig():
            concerns += config_concerns(obj)
    return concerns


def job_concerns(job: Object, catalog: Catalog) -> list[str]:
    """For a job of any kind, or a Workload that has none."""
    meta = job.metadata
    pod_sets = job.spec.pod_sets if isinstance(job, Workload) else adapter_for(job).pod_sets(job)
    in_force = {key: meta.labels[key] for key in names.JOB_LABELS if key in meta.labels}
    in_force |= {k: meta.annotations[k] for k in names.JOB_ANNOTATIONS if k in meta.annotations}
    concerns = list(_unknown_fields(meta))
    for pod_set in pod_sets:
        template = pod_set.template.metadata
        annotations = template.annotations
        in_force |= {k: annotations[k] for k in names.TEMPLATE_ANNOTATIONS if k in annotations}
        concerns += _stray_keys(template.labels, "a label of the pod template", in_force)
        concerns += _stray_keys(annotations, _TEMPLATE_ANNOTATION, in_force)
        concerns += _template_concerns(pod_set.template.spec, catalog)
        if pod_set.min_count is not None:
            concerns.append("minCount has no effect: a gang is admitted whole")
    concerns += _stray_keys(meta.labels, _JOB_LABEL, in_force)
    concerns += _stray_keys(meta.annotations, _JOB_ANNOTATION, in_force)
    return list(dict.fromkeys(concerns))


def meant_for_us(key: str) -> bool:
    """Whether a label or annotation is Kueue's or closeknit's, however badly it is spelt."""
    prefix, _, name = key.lower().rpartition("/")
    return "kueue" in prefix or "closeknit" in prefix or name.startswith("podset-")


def is_known(key: str) -> bool:
    return key in _PLACE_OF or key in _BOOKKEEPING


def _unknown_fields(meta: Meta) -> Iterator[str]:
    return (f"unknown field {field} has no effect" for field in meta.unknown_fields)


def _stray_keys(given: Mapping[str, str], place: str, in_force: Mapping[str, str]) -> Iterator[str]:
    for key in sorted(filter(meant_for_us, given)):
        if key in _BOOKKEEPING or _PLACE_OF.get(key) == place or in_force.get(key) == given[key]:
            continue
        if key in _PLACE_OF:
            yield f"{key} has no effect as {place}; make it {_PLACE_OF[key]}"
            continue
        by_name = {known.rpartition("/")[2]: known for known in _PLACE_OF}
        close = difflib.get_close_matches(key.rpartition("/")[2], by_name, n=1, cutoff=0.7)
        hint = f"; did you mean {by_name[close[0]]}?" if close else ""
        yield f"{key} is not known to closeknit, and has no effect{hint}"


def _template_concerns(spec: wire_core.PodSpec, catalog: Catalog) -> Iterator[str]:
    affinity = spec.affinity or wire_core.Affinity()
    ports = [port for each in (*spec.containers, *spec.init_containers) for port in each.ports]
    present = {
        "podAffinity": affinity.pod_affinity != wire_core.PodAffinity(),
        "podAntiAffinity": affinity.pod_anti_affinity != wire_core.PodAffinity(),
        "preferred nodeAffinity": affinity.node_affinity.preferred,
        "topologySpreadConstraints": spec.topology_spread_constraints,
        "hostPort": any(port.host_port or spec.host_network for port in ports),
        "persistent volumes": any(
            each.persistent_volume_claim or each.ephemeral for each in spec.volumes
        ),
        "resourceClaims": spec.resource_claims,
        "Gt and Lt tolerations": any(each.operator in ("Gt", "Lt") for each in spec.tolerations),
        "other schedulingGates": any(not meant_for_us(g.name) for g in spec.scheduling_gates),
        f"schedulerName {spec.scheduler_name}": spec.scheduler_name
        not in ("", "default-scheduler"),
    }
    if unmodelled := [name for name, value in present.items() if value]:
        yield f"placement does not take account of {listing(unmodelled, most=len(present))}"
    if spec.runtime_class_name and not catalog.has_runtime(spec.runtime_class_name):
        yield f"RuntimeClass {spec.runtime_class_name} was not found, so no overhead is counted"
