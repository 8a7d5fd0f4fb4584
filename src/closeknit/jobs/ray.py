"""The adapters for KubeRay's RayCluster, RayJob and RayService."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Container, Pod, PodTemplate, Requirements
from closeknit.apis.jobs import (
    HeadGroup,
    RayCluster,
    RayClusterSpec,
    RayJob,
    RayService,
    WorkerGroup,
)
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome, Runtimes, number
from closeknit.jobs.sizing import is_elastic
from closeknit.model.gangs import Scaling

_HEAD = "head"
_SUBMITTER = "submitter"
_SIDECAR = Container("ray-job-submitter", Requirements({"cpu": "500m", "memory": "200Mi"}))
"""What KubeRay adds to the head in SidecarMode."""
_AUTOSCALER = Requirements({"cpu": "500m", "memory": "512Mi"}, {"cpu": "500m", "memory": "512Mi"})
"""What KubeRay gives the autoscaler's container, unless `autoscalerOptions` says otherwise."""


class RayClusters(Adapter[RayCluster]):
    """The adapter for a RayCluster, which has a pod set for its head and for each worker group."""

    kind = kinds.RAY_CLUSTER
    name_label = "ray.io/cluster"

    def pod_sets(self, job: RayCluster) -> tuple[PodSet, ...]:
        return _with_autoscaler(job.spec, _pod_sets(job.spec))

    def templates(self, job: RayCluster) -> Mapping[str, PodTemplate]:
        return {each.name: each.template for each in _pod_sets(job.spec)}

    def scaling(self, job: RayCluster) -> Mapping[str, Scaling]:
        return _scaling(job, job.spec)

    def problem(self, job: RayCluster) -> str | None:
        return _problem(job, job.spec, "spec")

    def template_field(self, job: RayCluster, pod_set: str) -> str:
        return _field("spec", pod_set)

    def slot(self, job: RayCluster, pod: Pod) -> tuple[str, int | None]:
        return _slot(job.spec, pod)

    def suspended(self, job: RayCluster) -> bool:
        return bool(job.spec.suspend)

    def edited(
        self, job: RayCluster, suspend: bool, templates: Mapping[str, PodTemplate]
    ) -> RayCluster:
        return replace(job, spec=replace(_edited(job.spec, templates), suspend=suspend))


class RayJobs(Adapter[RayJob]):
    """The adapter for a RayJob: its cluster's pod sets, and its submitter.

    A submitter that has no template cannot be gated, so it is no part of the gang.
    """

    kind = kinds.RAY_JOB
    head = _HEAD

    def exempt(self, job: RayJob) -> str | None:
        return "it runs on a RayCluster that exists" if job.spec.cluster_selector else None

    def pod_sets(self, job: RayJob) -> tuple[PodSet, ...]:
        pod_sets, cluster = _own_pod_sets(job), job.spec.ray_cluster_spec
        if cluster and job.spec.submission_mode == "SidecarMode":
            pod_sets = _with_sidecar(pod_sets, _SIDECAR)
        return _with_autoscaler(cluster, pod_sets) if cluster else pod_sets

    def scaling(self, job: RayJob) -> Mapping[str, Scaling]:
        return _scaling(job, job.spec.ray_cluster_spec) if job.spec.ray_cluster_spec else {}

    def resolved(self, job: RayJob, descendants: Sequence[Object], runtimes: Runtimes) -> RayJob:
        if job.spec.suspend or job.spec.ray_cluster_spec is None:
            return job
        cluster = _as_scaled(job, job.spec.ray_cluster_spec, descendants)
        return replace(job, spec=replace(job.spec, ray_cluster_spec=cluster))

    def templates(self, job: RayJob) -> Mapping[str, PodTemplate]:
        return {each.name: each.template for each in _own_pod_sets(job)}

    def problem(self, job: RayJob) -> str | None:
        if job.spec.ray_cluster_spec is None:
            return "spec.rayClusterSpec is missing"
        if not job.spec.shutdown_after_job_finishes:
            return "set spec.shutdownAfterJobFinishes to true, or KubeRay cannot suspend it"
        return _problem(job, job.spec.ray_cluster_spec, "spec.rayClusterSpec")

    def template_field(self, job: RayJob, pod_set: str) -> str:
        own = pod_set == _SUBMITTER
        return "spec.submitterPodTemplate" if own else _field("spec.rayClusterSpec", pod_set)

    def pods_at_first(self, job: RayJob) -> Mapping[str, int]:
        return {_SUBMITTER: 0}

    def outcome(self, job: RayJob) -> Outcome | None:
        if job.status.job_deployment_status not in ("Complete", "Failed", "ValidationFailed"):
            return None
        return "Succeeded" if job.status.job_status == "SUCCEEDED" else "Failed"

    def started_at(self, job: RayJob) -> float | None:
        return None if self.suspended(job) else to_seconds(job.status.start_time)

    def time_limit(self, job: RayJob) -> float | None:
        return job.spec.active_deadline_seconds

    def slot(self, job: RayJob, pod: Pod) -> tuple[str, int | None]:
        cluster = job.spec.ray_cluster_spec
        in_cluster = "ray.io/node-type" in pod.metadata.labels
        return _slot(cluster, pod) if cluster and in_cluster else (_SUBMITTER, 0)

    def suspended(self, job: RayJob) -> bool:
        return job.spec.suspend

    def stopped(self, job: RayJob) -> bool:
        """A new job that is suspended passes through two more states, without ever starting."""
        status = job.status.job_deployment_status
        new = (
            status in ("Initializing", "Suspending")
            and keys.INJECTED not in job.metadata.annotations
        )
        return status in ("", "Suspended") or new

    def interrupted(self, job: RayJob) -> RayJob:
        """KubeRay does not read `suspend` while an InteractiveMode job waits for its user."""
        if job.status.job_deployment_status != "Waiting":
            return job
        return replace(job, status=replace(job.status, job_deployment_status="Suspending"))

    def has_had_head(self, job: RayJob) -> bool:
        return job.status.job_deployment_status in ("Running", "Waiting")

    def edited(self, job: RayJob, suspend: bool, templates: Mapping[str, PodTemplate]) -> RayJob:
        spec = job.spec
        spec = replace(
            spec,
            suspend=suspend,
            ray_cluster_spec=spec.ray_cluster_spec and _edited(spec.ray_cluster_spec, templates),
            submitter_pod_template=spec.submitter_pod_template
            and templates.get(_SUBMITTER, spec.submitter_pod_template),
        )
        return replace(job, spec=spec)


class RayServices(Adapter[RayService]):
    """The adapter for a RayService, whose pod sets are those of its one cluster.

    Kueue suspends it by `rayClusterConfig.suspend`, which KubeRay reads only for a new cluster.
    """

    kind = kinds.RAY_SERVICE
    serves_in_part = True

    def pod_sets(self, job: RayService) -> tuple[PodSet, ...]:
        return _with_autoscaler(job.spec.ray_cluster_config, _pod_sets(job.spec.ray_cluster_config))

    def templates(self, job: RayService) -> Mapping[str, PodTemplate]:
        return {each.name: each.template for each in _pod_sets(job.spec.ray_cluster_config)}

    def scaling(self, job: RayService) -> Mapping[str, Scaling]:
        return _scaling(job, job.spec.ray_cluster_config)

    def resolved(
        self, job: RayService, descendants: Sequence[Object], runtimes: Runtimes
    ) -> RayService:
        if job.spec.suspend:
            return job
        cluster = _as_scaled(job, job.spec.ray_cluster_config, descendants)
        return replace(job, spec=replace(job.spec, ray_cluster_config=cluster))

    def problem(self, job: RayService) -> str | None:
        return _problem(job, job.spec.ray_cluster_config, "spec.rayClusterConfig")

    def template_field(self, job: RayService, pod_set: str) -> str:
        return _field("spec.rayClusterConfig", pod_set)

    def slot(self, job: RayService, pod: Pod) -> tuple[str, int | None]:
        return _slot(job.spec.ray_cluster_config, pod)

    def suspended(self, job: RayService) -> bool:
        return job.spec.suspend

    def stopped(self, job: RayService) -> bool:
        suspending = is_condition_true(job.status.conditions, "Suspending")
        return not suspending and not _has_cluster(job)

    def has_begun(self, job: RayService) -> bool:
        return _has_cluster(job) and not (job.spec.suspend or job.spec.ray_cluster_config.suspend)

    def edited(
        self, job: RayService, suspend: bool, templates: Mapping[str, PodTemplate]
    ) -> RayService:
        cluster = _edited(job.spec.ray_cluster_config, templates)
        if cluster.suspend and job.spec.suspend and not suspend:
            cluster = replace(cluster, suspend=False)
        return replace(job, spec=replace(job.spec, suspend=suspend, ray_cluster_config=cluster))


def _has_cluster(job: RayService) -> bool:
    clusters = job.status.active_service_status, job.status.pending_service_status
    return any(each.ray_cluster_name for each in clusters)


def _own_pod_sets(job: RayJob) -> tuple[PodSet, ...]:
    spec = job.spec
    pod_sets = _pod_sets(spec.ray_cluster_spec) if spec.ray_cluster_spec else ()
    if spec.submitter_pod_template and spec.submission_mode == "K8sJobMode":
        return (*pod_sets, PodSet(spec.submitter_pod_template, _SUBMITTER))
    return pod_sets


def _pod_sets(spec: RayClusterSpec) -> tuple[PodSet, ...]:
    workers = (PodSet(g.template, g.group_name.lower(), _count(g)) for g in spec.worker_group_specs)
    return (PodSet(spec.head_group_spec.template, _HEAD), *workers)


def _count(group: WorkerGroup) -> int:
    replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
    return 0 if group.suspend else replicas * max(group.num_of_hosts, 1)


def _with_sidecar(pod_sets: tuple[PodSet, ...], sidecar: Container) -> tuple[PodSet, ...]:
    head = pod_sets[0].template
    spec = replace(head.spec, containers=(*head.spec.containers, sidecar))
    return (PodSet(replace(head, spec=spec), _HEAD), *pod_sets[1:])


def _with_autoscaler(spec: RayClusterSpec, pod_sets: tuple[PodSet, ...]) -> tuple[PodSet, ...]:
    if not spec.enable_in_tree_autoscaling:
        return pod_sets
    own = spec.autoscaler_options.resources if spec.autoscaler_options else None
    return _with_sidecar(pod_sets, Container("autoscaler", _AUTOSCALER if own is None else own))


def _scaling(job: Object, spec: RayClusterSpec) -> Mapping[str, Scaling]:
    if not is_elastic(job):
        return {}
    hosts = ((group, max(group.num_of_hosts, 1)) for group in spec.worker_group_specs)
    workers = {g.group_name.lower(): Scaling(g.min_replicas * n, n) for g, n in hosts}
    return {_HEAD: Scaling(1)} | workers


def _as_scaled(job: Object, spec: RayClusterSpec, below: Sequence[Object]) -> RayClusterSpec:
    """With the sizes of the cluster that was made from it, which is what the autoscaler edits."""
    clusters = [each for each in below if isinstance(each, RayCluster)]
    if len(clusters) != 1 or not is_elastic(job):
        return spec
    live = {each.group_name: each for each in clusters[0].spec.worker_group_specs}
    groups = (
        replace(live.get(g.group_name, g), template=g.template) for g in spec.worker_group_specs
    )
    return replace(spec, worker_group_specs=tuple(groups))


def _problem(job: Object, spec: RayClusterSpec, field: str) -> str | None:
    if spec.enable_in_tree_autoscaling and not is_elastic(job):
        fix = f'annotate it with {keys.ELASTIC}: "true"'
        return f"{field}.enableInTreeAutoscaling would restart the gang as it grows; {fix}"
    return None


def _field(root: str, pod_set: str) -> str:
    group = "headGroupSpec" if pod_set == _HEAD else f"workerGroupSpecs[{pod_set}]"
    return f"{root}.{group}.template"


def _slot(spec: RayClusterSpec, pod: Pod) -> tuple[str, int | None]:
    labels = pod.metadata.labels
    if labels.get("ray.io/node-type") == _HEAD:
        return _HEAD, 0
    name = labels.get("ray.io/group", "")
    hosts = next((g.num_of_hosts for g in spec.worker_group_specs if g.group_name == name), 1)
    replica = number(pod, "ray.io/worker-group-replica-index")
    host = number(pod, "ray.io/replica-host-index") if hosts > 1 else 0
    return name.lower(), None if replica is None or host is None else replica * hosts + host


def _edited(spec: RayClusterSpec, templates: Mapping[str, PodTemplate]) -> RayClusterSpec:
    head = HeadGroup(templates.get(_HEAD, spec.head_group_spec.template))
    workers = tuple(
        replace(each, template=templates.get(each.group_name.lower(), each.template))
        for each in spec.worker_group_specs
    )
    return replace(spec, head_group_spec=head, worker_group_specs=workers)
