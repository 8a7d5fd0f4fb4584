"""What the webhook says of a new pod that opts in, or of the object that will make such pods."""

from msgspec.structs import replace

from closeknit.manifests import kinds, names
from closeknit.manifests.catalog import Catalog
from closeknit.manifests.concerns import job_concerns
from closeknit.manifests.jobs import forming, groups, owners
from closeknit.manifests.scalars import FieldError
from closeknit.manifests.topology_requests import parse_annotations
from closeknit.manifests.wire_core import Pod
from closeknit.manifests.wire_jobs import PodGang
from closeknit.manifests.workloads import why_invalid


def pod_problem(pod: Pod, catalog: Catalog) -> str | None:
    """What makes it invalid, whatever the rest of its group turns out to be."""
    if pod.spec.node_name:
        return "spec.nodeName would bypass the queue; remove it, and use a nodeSelector"
    group = groups.group_of(groups.gated(pod))
    if group is None or group.kind == kinds.POD:
        return why_invalid(_sample(pod), catalog)
    try:
        parse_annotations(pod.metadata.annotations)
        if group.kind == kinds.WORKLOAD:
            forming.total_count(pod)
    except FieldError as error:
        return str(error)
    return None


def owner_problem(owner: owners.PodOwner, catalog: Catalog) -> str | None:
    """Its controller would otherwise fail to make pods, where few people look."""
    if isinstance(owner, owners.GangOwner) and (declared := forming.declared(owner)):
        return why_invalid(forming.templated(declared[0], owner, []).gang, catalog)
    problems = (pod_problem(pod, catalog) for pod in _pods_of(owner))
    return next(filter(None, problems), None)


def pod_concerns(subject: Pod | owners.PodOwner, catalog: Catalog) -> list[str]:
    pods = [subject] if isinstance(subject, Pod) else _pods_of(subject)
    return list(dict.fromkeys(text for pod in pods for text in job_concerns(_sample(pod), catalog)))


def _pods_of(owner: owners.PodOwner) -> list[Pod]:
    name, namespace = owner.metadata.name, owner.metadata.namespace
    return [
        Pod(metadata=replace(each.metadata, name=name, namespace=namespace), spec=each.spec)
        for each in (pod_set.template for pod_set in owners.pod_sets(owner))
        if names.QUEUE in each.metadata.labels
    ]


def _sample(pod: Pod) -> PodGang:
    return forming.lone(groups.gated(pod))
