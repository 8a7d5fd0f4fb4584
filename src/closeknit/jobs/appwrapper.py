"""The adapter for an AppWrapper. Its components never change: an admission goes in beside them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.appwrapper import AppWrapper, Component, PodSetInfo, WrappedPodSet
from closeknit.apis.core import Job, Pod, PodTemplate
from closeknit.apis.jobs import (
    Deployment,
    JobSet,
    LeaderWorkerSet,
    PyTorchJob,
    RayCluster,
    RayJob,
    StatefulSet,
)
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.workload import PodSet
from closeknit.jobs import pod_owners
from closeknit.jobs.adapter import Adapter, Outcome, Runtimes
from closeknit.jobs.batch import BatchJob
from closeknit.jobs.injection import without
from closeknit.jobs.jobset import JobSets
from closeknit.jobs.kubeflow import PyTorchJobs
from closeknit.jobs.ray import RayClusters, RayJobs
from closeknit.model import Repair

_JOBS: dict[type[Object], Adapter[Any]] = {
    each.kind.struct: each
    for each in (BatchJob(), JobSets(), PyTorchJobs(), RayClusters(), RayJobs())
}
_TEMPLATE = "template.spec.template"


class AppWrappers(Adapter[AppWrapper]):
    """The adapter for an AppWrapper, whose pod sets are those of all its components."""

    kind = kinds.APP_WRAPPER
    name_label = "workload.codeflare.dev/appwrapper"
    owns_by_label = True
    serves_in_part = True
    tracking_finalizer = BatchJob.tracking_finalizer

    def resolved(
        self, job: AppWrapper, descendants: Sequence[Object], runtimes: Runtimes
    ) -> AppWrapper:
        made = {(type(each), each.metadata.name): each for each in descendants}
        wrapped = []
        for each in _wrapped(replace(job, wrapped=())):
            child = made.get((type(each.job), each.job.metadata.name)) if each.job else None
            done = _done(child, each.role) if child and not job.spec.suspend else 0
            wrapped.append(replace(each, done=done))
        return replace(job, wrapped=tuple(wrapped))

    def completed(self, job: AppWrapper) -> int:
        return sum(each.done for each in _wrapped(job))

    def pod_sets(self, job: AppWrapper) -> tuple[PodSet, ...]:
        return tuple(replace(each.pods, template=_merged(job, each)) for each in _wrapped(job))

    def expected_pods(self, job: AppWrapper) -> Mapping[str, int]:
        """One that Kueue admitted runs on with the counts that it declared."""
        ours = self.suspended(job) or self.gates_pods(job)
        return {
            each.pods.name: max(0, (each.pods.count if ours else each.declared) - each.done)
            for each in _wrapped(job)
        }

    def reserved_pods(self, job: AppWrapper) -> Mapping[str, int]:
        return {each.pods.name: each.pods.count for each in _wrapped(job)}

    def problem(self, job: AppWrapper) -> str | None:
        for index, component in enumerate(job.spec.components):
            field, inner = f"spec.components[{index}]", component.wrapped()
            for each in component.pod_sets:
                if component.template_at(each.path) is None:
                    return f"{field}.podSets: there is no pod template at {each.path}"
            name = str(component.template.get("apiVersion")), str(component.template.get("kind"))
            known = kinds.find_kind(*name) in (*kinds.job_kinds(), *kinds.POD_OWNERS)
            if known and not any(each.component == index for each in _wrapped(job)):
                return f"{field}.podSets is missing, so the pods of its {name[1]} would not wait"
            if isinstance(inner, pod_owners.GangOwner) and keys.QUEUE in inner.metadata.labels:
                return f"{field}.template would be queued twice; remove its label {keys.QUEUE}"
            if isinstance(inner, JobSet | RayCluster) and (
                problem := _JOBS[type(inner)].problem(inner)
            ):
                return f"{field}.template: {problem}"
        return None

    def template_field(self, job: AppWrapper, pod_set: str) -> str:
        found = (each for each in _wrapped(job) if each.pods.name == pod_set)
        return next((f"spec.components[{e.component}].{e.path}" for e in found), "spec.components")

    def slot(self, job: AppWrapper, pod: Pod) -> tuple[str, int | None]:
        """A pod of an AppWrapper that was never admitted has no label to name its pod set."""
        named = pod.metadata.labels.get(keys.POD_SET)
        for each in _wrapped(job):
            if named == each.pods.name or (named is None and _could_make(each, pod)):
                return each.pods.name, _inner_slot(each, pod)[1]
        return named or "", None

    def pods_at_first(self, job: AppWrapper) -> Mapping[str, int]:
        stages = ((each, _inner_stages(each).get(each.role)) for each in _wrapped(job))
        return {each.pods.name: first for each, first in stages if first is not None}

    def one_by_one(self, job: AppWrapper) -> bool:
        return any(isinstance(each.job, StatefulSet | LeaderWorkerSet) for each in _wrapped(job))

    def repair(self, job: AppWrapper) -> Repair:
        """The operator restarts every component once a pod has failed."""
        return Repair.NONE

    def suspended(self, job: AppWrapper) -> bool:
        return job.spec.suspend

    def stopped(self, job: AppWrapper) -> bool:
        return job.status.phase in ("", "Suspended")

    def has_begun(self, job: AppWrapper) -> bool:
        return not self.suspended(job) and not self.stopped(job)

    def outcome(self, job: AppWrapper) -> Outcome | None:
        """One that has failed may keep its pods for a time, for debugging."""
        if job.status.phase == "Succeeded":
            return "Succeeded"
        deployed = is_condition_true(job.status.conditions, "ResourcesDeployed")
        return "Failed" if job.status.phase == "Failed" and not deployed else None

    def edited(
        self, job: AppWrapper, suspend: bool, templates: Mapping[str, PodTemplate]
    ) -> AppWrapper:
        components = list(job.spec.components)
        for index in range(len(components)) if templates else ():
            infos = tuple(
                _beyond(each.pods.template, templates.get(each.pods.name) or _merged(job, each))
                for each in _wrapped(job)
                if each.component == index
            )
            blank = all(each == PodSetInfo() for each in infos)
            components[index] = replace(components[index], pod_set_infos=() if blank else infos)
        return replace(job, spec=replace(job.spec, suspend=suspend, components=tuple(components)))


def wrapped_jobs(job: AppWrapper) -> Iterator[Object]:
    """The jobs that its operator would create."""
    for inner in (each.wrapped() for each in job.spec.components):
        if inner and type(inner) in _JOBS:
            yield replace(inner, metadata=replace(inner.metadata, namespace=job.metadata.namespace))


def _wrapped(job: AppWrapper) -> tuple[WrappedPodSet, ...]:
    """Its pod sets, in the operator's order and with Kueue's names."""
    if job.wrapped:
        return job.wrapped
    found: list[WrappedPodSet] = []
    for index, component in enumerate(job.spec.components):
        for each in _of_component(component, index):
            name = f"{job.metadata.name[:59]}-{len(found)}".lstrip("-")
            found.append(replace(each, pods=replace(each.pods, name=name)))
    return tuple(found)


def _of_component(component: Component, index: int) -> Iterator[WrappedPodSet]:
    """A count that is declared too low is raised, or some pods would stay gated for ever."""
    inner = component.wrapped()
    known = _known_pod_sets(inner) if inner else {}
    declared = {each.path: each.replicas for each in component.pod_sets}
    if not declared and not isinstance(inner, LeaderWorkerSet):
        declared = {path: _inferred_count(inner, each) for path, each in known.items()}
    for position, (path, count) in enumerate(declared.items()):
        pods = PodSet(component.template_at(path) or PodTemplate(), "", count)
        each = WrappedPodSet(pods, index, position, path, count)
        if own := known.get(path):
            pods = replace(pods, count=max(count, own.count))
            each = replace(each, pods=pods, job=inner, role=own.name)
        yield each


def _known_pod_sets(inner: Object) -> dict[str, PodSet]:
    """The wrapped object's own pod sets, by the paths that the operator knows them by."""
    if isinstance(inner, Pod):
        return {"template": PodSet(PodTemplate(), keys.MAIN, 1)}
    if isinstance(inner, Deployment | StatefulSet):
        return {_TEMPLATE: pod_owners.pod_sets(inner)[0]}
    if isinstance(inner, LeaderWorkerSet):
        group = "template.spec.leaderWorkerTemplate"
        return {
            f"{group}.{'leader' if each.name == 'leader' else 'worker'}Template": replace(
                each, count=each.count * inner.spec.replicas
            )
            for each in pod_owners.pod_sets(inner)
        }
    adapter, found = _JOBS[type(inner)], {}
    pod_sets = [each for each in adapter.pod_sets(inner) if each.name != "submitter"]
    for position, each in enumerate(pod_sets, -isinstance(inner, RayCluster | RayJob)):
        field = adapter.template_field(inner, each.name)
        found[f"template.{field.replace(f'[{each.name}]', f'[{position}]')}"] = each
    return found


def _inferred_count(inner: Object | None, pods: PodSet) -> int:
    """The operator counts a Ray worker group's replicas, however many hosts each has."""
    cluster = inner.spec if isinstance(inner, RayCluster) else None
    cluster = inner.spec.ray_cluster_spec if isinstance(inner, RayJob) else cluster
    groups = cluster.worker_group_specs if cluster else ()
    return next((g.replicas for g in groups if g.group_name.lower() == pods.name), pods.count)


def _done(child: Object, role: str) -> int:
    adapter = _JOBS[type(child)]
    full = sum(each.count for each in adapter.pod_sets(child) if each.name == role)
    return full - adapter.expected_pods(child).get(role, 0)


def _inner_slot(each: WrappedPodSet, pod: Pod) -> tuple[str, int | None]:
    inner = each.job
    if isinstance(inner, Job | JobSet | PyTorchJob | RayCluster | RayJob):
        return _JOBS[type(inner)].slot(inner, pod)
    if isinstance(inner, StatefulSet):
        return pod_owners.slot(inner, pod)
    if isinstance(inner, LeaderWorkerSet):  # Each group counts from 0.
        return pod_owners.slot(inner, pod)[0], None
    return each.role, None


def _inner_stages(each: WrappedPodSet) -> Mapping[str, int]:
    if isinstance(each.job, StatefulSet | LeaderWorkerSet):
        return pod_owners.pods_at_first(each.job)
    adapter = _JOBS.get(type(each.job)) if each.job else None
    return adapter.pods_at_first(each.job) if adapter else {}


def _could_make(each: WrappedPodSet, pod: Pod) -> bool:
    template, names = each.pods.template, {container.name for container in pod.spec.containers}
    return (
        template.metadata.labels.items() <= pod.metadata.labels.items()
        and all(container.name in names for container in template.spec.containers)
        and _inner_slot(each, pod)[0] == each.role
    )


def _merged(job: AppWrapper, each: WrappedPodSet) -> PodTemplate:
    infos = job.spec.components[each.component].pod_set_infos
    if each.position >= len(infos):
        return each.pods.template
    info, meta, spec = infos[each.position], each.pods.template.metadata, each.pods.template.spec
    return PodTemplate(
        replace(
            meta, labels=meta.labels | info.labels, annotations=meta.annotations | info.annotations
        ),
        replace(
            spec,
            node_selector=spec.node_selector | info.node_selector,
            tolerations=spec.tolerations + info.tolerations,
            scheduling_gates=tuple(dict.fromkeys(spec.scheduling_gates + info.scheduling_gates)),
        ),
    )


def _beyond(own: PodTemplate, wanted: PodTemplate) -> PodSetInfo:
    """What the operator must add to a component's own template."""
    meta, spec = wanted.metadata, wanted.spec
    return PodSetInfo(
        without(meta.labels, list(own.metadata.labels)),
        without(meta.annotations, list(own.metadata.annotations)),
        without(spec.node_selector, list(own.spec.node_selector)),
        tuple(each for each in spec.tolerations if each not in own.spec.tolerations),
        tuple(each for each in spec.scheduling_gates if each not in own.spec.scheduling_gates),
    )
