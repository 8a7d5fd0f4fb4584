"""Adds to a pod set the other constraints that Kubernetes enforces: ports, volumes and claims."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import Affinity, PodSpec
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.workload import PodSet as WirePodSet
from closeknit.apis.workload import Workload
from closeknit.convert.objects.pod_constraints import host_ports
from closeknit.convert.objects.resource_slices import GPU
from closeknit.convert.objects.volumes_and_claims import Attached
from closeknit.convert.workloads.catalog import Catalog
from closeknit.jobs import adapter_for
from closeknit.model import HOSTNAME, FrozenMap, Labels, Mode, PodSet, Requirement, Selector
from closeknit.model.pod_constraints import PodQuery, PodRules, PodTerm

_PACKING = (keys.REQUIRED, keys.PREFERRED, keys.SLICE_LEVEL, keys.SLICE_LAYERS)


def labels_of(asked: WirePodSet, job: Object | None) -> Labels:
    """The labels that a pod set's pods will have: the template's, their operator's and ours."""
    added = {**adapter_for(job).pod_labels(job), keys.POD_SET: asked.name} if job else {}
    return FrozenMap(added | asked.template.metadata.labels)


def template_field(asked: WirePodSet, job: Object) -> str:
    """Where a pod set's template is in its job, or in a Workload that has no job."""
    if isinstance(job, Workload):
        return f"spec.podSets[{job.spec.pod_sets.index(asked)}].template"
    return adapter_for(job).template_field(job, asked.name)


def is_created(spec: PodSpec, job: Object | None) -> bool:
    """Whether a template is that of pods that exist. The API server gives each one a priority."""
    return isinstance(job, PodGang) and spec.priority is not None


def why_refused(asked: WirePodSet, job: Object, catalog: Catalog) -> str | None:
    """Why the API server would not create a pod set's pods, or None. Raises FieldError."""
    spec, field = asked.template.spec, f"{template_field(asked, job)}.spec"
    if not asked.count or is_created(spec, job):
        return None
    # Files may leave classes and limits out, and so may a Workload, from which no pod is made.
    strict = catalog.complete and not isinstance(job, Workload)
    if strict and (missing := catalog.missing_classes(spec)):
        return f"{missing[0]} does not exist"
    return catalog.why_refused(job.metadata.namespace, spec, field, strict=strict)


def attach(
    pod_set: PodSet, spec: PodSpec, namespace: str, labels: Labels, catalog: Catalog
) -> tuple[PodSet, list[str]]:
    """The pod set with its ports, volumes and claims, and the names of any that do not exist."""
    gpus = pod_set.requests.get(GPU, 0)
    found = catalog.attachments.of_template(namespace, spec, max(1, pod_set.count), gpus)
    if devices := catalog.attachments.devices(pod_set.requests, found):
        pod_set = replace(pod_set, devices=devices)
    if more := found.requests + Counter(host_ports(spec)):
        pod_set = replace(pod_set, requests=FrozenMap(more + Counter(pod_set.requests)))
    if found.needs:
        pod_set = replace(pod_set, nodes=replace(pod_set.nodes, needs=tuple(found.needs)))
    if found.one_node:
        own = Selector(tuple(Requirement(k, "In", (v,)) for k, v in sorted(labels.items())))
        rules, term = pod_set.rules or PodRules(), PodTerm(HOSTNAME, PodQuery(own, (namespace,)))
        pod_set = replace(pod_set, rules=replace(rules, affinity=(*rules.affinity, term)))
    if keys.PART_OF in labels and pod_set.topology.mode is Mode.REQUIRED:
        # All of a StatefulSet's gangs share the domain that it requires.
        kin = Selector((Requirement(keys.PART_OF, "In", (labels[keys.PART_OF],)),))
        level = pod_set.topology.level or HOSTNAME
        meaning = f"pods in the same {level} as the StatefulSet's other replicas"
        term = PodTerm(level, PodQuery(kin, (namespace,)), meaning)
        rules = pod_set.rules or PodRules()
        pod_set = replace(pod_set, rules=replace(rules, affinity=(*rules.affinity, term)))
    return pod_set, found.missing


def attached(asked: WirePodSet, namespace: str, catalog: Catalog) -> Attached:
    return catalog.attachments.of_template(namespace, asked.template.spec, max(1, asked.count), 0)


def rule_warnings(asked: WirePodSet, job: Object, labels: Labels) -> Iterator[str]:
    spec, annotations = asked.template.spec, asked.template.metadata.annotations
    packed = [name for name in _PACKING if name in annotations]
    packed += [keys.TOPOLOGY_POLICY] * (keys.TOPOLOGY_POLICY in job.metadata.annotations)
    for each in spec.topology_spread_constraints:
        if packed and asked.count > each.max_skew and each.label_selector is not None:
            yield (
                f"its topologySpreadConstraint over {each.topology_key} scatters the pods that "
                f"{packed[0]} asks to pack; remove one of them"
            )
    affinity = spec.affinity or Affinity()
    terms = (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required)
    named = [key for term in terms for key in (*term.match_label_keys, *term.mismatch_label_keys)]
    named += (key for each in spec.topology_spread_constraints for key in each.match_label_keys)
    for key in named:
        if key not in labels:
            yield f"placement ignores the label key {key}, which its pod template lacks"
