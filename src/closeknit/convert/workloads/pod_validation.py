"""The webhook's checks of a new queued pod, and of a pod owner that will create such pods."""

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.scalars import FieldError
from closeknit.apis.volcano import VolcanoJob
from closeknit.convert.objects.topology_requests import parse_annotations
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.volcano_warnings import volcano_warnings
from closeknit.convert.workloads.warnings import job_warnings, misplaced_requests
from closeknit.convert.workloads.workloads import why_invalid
from closeknit.jobs import membership, pod_group_builder, pod_owners, volcano_job_gangs


def pod_problem(pod: Pod, catalog: Catalog) -> str | None:
    """Why a pod is invalid whatever the rest of its group turns out to be, or None."""
    if pod.spec.node_name:
        return "spec.nodeName would bypass the queue; remove it, and use a nodeSelector"
    group = membership.group_of(membership.gated(pod))
    if group is None or group.kind == kinds.POD:
        return why_invalid(_sample(pod), catalog)
    try:
        parse_annotations(pod.metadata.annotations)
        if group.kind == kinds.WORKLOAD:
            pod_group_builder.total_count(pod)
    except FieldError as error:
        return str(error)
    return None


def owner_problem(owner: pod_owners.PodOwner, catalog: Catalog) -> str | None:
    """Why a pod owner's pods would be invalid, or None.

    Refusing the owner is clearer than letting its controller fail to create pods, where few people
    look.
    """
    if isinstance(owner, pod_owners.GangOwner) and (declared := pod_group_builder.declared(owner)):
        return why_invalid(pod_group_builder.templated(declared[0], owner, []).gang, catalog)
    problems = (pod_problem(pod, catalog) for pod in _pods_of(owner))
    return next(filter(None, problems), None)


def review_volcano_job(job: VolcanoJob, catalog: Catalog) -> tuple[str | None, list[str]]:
    """Why a Volcano Job that closeknit takes is invalid, if it is, and its warnings."""
    group = membership.Group(kinds.VOLCANO_JOB, job.metadata.namespace, job.metadata.name)
    for gang, _ in volcano_job_gangs.form(group, job, [], {}):
        gang = replace(gang, lacks=None)
        return why_invalid(gang, catalog), job_warnings(gang, catalog) + volcano_warnings(job)
    return None, []


def pod_warnings(subject: Pod | pod_owners.PodOwner, catalog: Catalog) -> list[str]:
    pods = [subject] if isinstance(subject, Pod) else _pods_of(subject)
    found = [text for pod in pods for text in job_warnings(_sample(pod), catalog)]
    if pods and not isinstance(subject, Pod):
        found += misplaced_requests(subject, (s.template for s in pod_owners.pod_sets(subject)))
    return list(dict.fromkeys(found))


def _pods_of(owner: pod_owners.PodOwner) -> list[Pod]:
    name, namespace = owner.metadata.name, owner.metadata.namespace
    return [
        Pod(metadata=replace(each.metadata, name=name, namespace=namespace), spec=each.spec)
        for each in (pod_set.template for pod_set in pod_owners.pod_sets(owner))
        if keys.QUEUE in each.metadata.labels
    ]


def _sample(pod: Pod) -> PodGang:
    return pod_group_builder.lone(membership.gated(pod))
