"""Finds what blocks a move in either direction, and what its administrator should know."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from closeknit.apis import keys, kinds
from closeknit.apis.core import Job
from closeknit.apis.meta import Object
from closeknit.apis.workload import Workload
from closeknit.controller.migration.move.cluster import Cluster, describe, list_manifests
from closeknit.controller.webhook.conversion import CRDS
from closeknit.convert.objects.kueue_configuration import Translation
from closeknit.convert.workloads.workloads import is_admitted, is_finished, job_identity
from closeknit.files.inventory import Inventory
from closeknit.install.crds import Manifest
from closeknit.jobs import adapter_for
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.versions import checked_kinds, crd_name, why_unsupported
from closeknit.kube import Client
from closeknit.model import Cause
from closeknit.model.text import ADMITTED, listing
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.planning import Planning
from closeknit.views.migrate import Migration

_MULTIKUEUE = f"{keys.KUEUE}multikueue"
_DERIVED = (kinds.TRAIN_JOB.name, kinds.APP_WRAPPER.name, kinds.SPARK_APPLICATION.name)
"""The kinds for which Kueue works out other pod templates than closeknit does."""
_OWNERS = {
    "Helm": ("meta.helm.sh/release-name",),
    "Argo CD": (
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "argocd-controller",
    ),
    "Flux": ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"),
}
"""The annotations, labels and field managers by which each marks its objects."""
_PRUNES = (
    "Turn its automatic sync off first, or it will start Kueue again. Do not let it prune: "
    "that deletes Kueue's CRDs, with every queue and Workload."
)
_ADVICE = {
    "Helm": "`helm upgrade` would start Kueue again, and `helm uninstall` would delete its CRDs, "
    "with every queue and Workload. Run neither.",
    "Argo CD": _PRUNES,
    "Flux": _PRUNES,
}


def owned(objects: Iterable[Manifest]) -> dict[str, list[str]]:
    """The objects that each deployment tool manages."""
    found = defaultdict(list)
    for obj in filter(None, objects):
        meta = obj["metadata"]
        marks = {*meta.get("labels", ()), *meta.get("annotations", ())}
        marks.update(each.get("manager") for each in meta.get("managedFields", ()))
        for tool, signs in _OWNERS.items():
            if marks.intersection(signs):
                found[tool].append(describe(obj))
    return found


def ownership_warnings(cluster: Cluster, flavors: list[Manifest]) -> Iterator[str]:
    for tool, names in owned([cluster.kueue, *cluster.webhooks, *cluster.crds]).items():
        yield f"{tool} manages {listing(names, 2)}. {_ADVICE[tool]}"
    for owner in cluster.kueue.get("metadata", {}).get("ownerReferences", ()):
        yield f"{owner['kind']} {owner['name']} owns Kueue, and may start it again. Pause it first."
    for tool, names in owned(flavors).items():
        yield f"{tool} manages {listing(names)}. Add the annotation {keys.PLACEMENT} there too."


async def check_kinds(cluster: Cluster, config: Translation, report: Migration) -> None:
    """Find what Kueue queues and closeknit would not."""
    client = cluster.client
    known = {
        f"{kind.group}/{kind.name.lower()}" for kind in (*kinds.job_kinds(), *kinds.POD_OWNERS)
    }
    for name in config.frameworks:
        group, _, kind = name.rpartition("/")
        if group and name not in known and await client.get(f"/apis/{group}"):
            report.blockers.append(f"Kueue queues the kind {kind}, which would run with no queue.")
    left_alone = [
        kind.name
        for kind in kinds.JOBS
        if f"{kind.group}/{kind.name.lower()}" not in config.frameworks
        and (kind == kinds.JOB or await client.get(f"{CRDS}/{crd_name(kind)}"))
    ]
    if left_alone := left_alone + [kinds.POD.name] * (not config.queues_pods):
        report.warnings.append(
            f"Kueue does not queue the kinds {listing(left_alone, len(left_alone))}, and closeknit "
            f"will queue those that have the label {keys.QUEUE}. A new job of such a kind also "
            "waits without it, under a default LocalQueue or manageJobsWithoutQueueName."
        )
    if any(crd["spec"]["names"]["kind"] == "AdmissionCheck" for crd in cluster.crds):
        version = kinds.WORKLOAD.api_version
        checks = await list_manifests(
            client, version, "AdmissionCheck", f"/apis/{version}/admissionchecks"
        )
        report.blockers += (
            f"{describe(each)} is MultiKueue's, and closeknit schedules only one cluster."
            for each in checks
            if each["spec"].get("controllerName") == _MULTIKUEUE
        )


async def check_operators(client: Client, inventory: Inventory, report: Migration) -> None:
    """Find the operators that are too old for closeknit, which Kueue may work with."""
    queued = (each for each in inventory.of(kinds.WORKLOAD) if not is_finished(each))
    in_use = {job_identity(each)[0] for each in queued}
    for kind in checked_kinds():
        crd = await client.get(f"{CRDS}/{crd_name(kind)}")
        if crd and (why := why_unsupported(kind, crd)):
            found = report.blockers if kind.name in in_use else report.warnings
            found.append(f"No {kind.name} could be queued: {why}.")


def check_outcome(inventory: Inventory, config: Translation, report: Migration) -> None:
    """Let the engine decide on the cluster as the move would leave it."""
    cluster = OfflineCluster(inventory, time.time())
    idle = [queue for queue in cluster.engine.cluster_queues() if queue.problem]
    report.blockers += (f"ClusterQueue {q.name} would admit nothing: {q.problem}." for q in idle)
    plan = Planning(cluster).plan()
    for each in plan.workloads:
        job = f"{each.kind} {each.namespace}/{each.name}"
        if each.state == "invalid":
            report.warnings.append(f"{job} would never start. {each.message}")
        elif each.reason in ("Preempted", *Cause):
            report.blockers.append(f"{job} runs, and would be evicted. {each.message}")
    report.warnings += (
        text for text in plan.warnings if not any(str(q.problem) in text for q in idle)
    )
    defaults = [each for each in inventory.of(kinds.LOCAL_QUEUE) if each.metadata.name == "default"]
    if defaults and config.queues_pods:
        report.warnings.append(
            f"In {listing([each.metadata.namespace for each in defaults])}, the default LocalQueue "
            f"will take jobs, but no plain pod, Deployment or StatefulSet without {keys.QUEUE}."
        )


def check_return(inventory: Inventory, report: Migration) -> None:
    """Find the jobs that Kueue cannot take back as they are."""
    restarted, uncounted, unknown = [], [], []
    for workload in inventory.of(kinds.WORKLOAD):
        if not _is_ours(workload):
            continue
        kind, name = job_identity(workload)
        job = f"{kind} {workload.metadata.namespace}/{name}"
        if keys.GANG in workload.metadata.annotations:
            uncounted.append(job)
        elif not workload.spec.queue_name and is_admitted(workload):
            unknown.append(job)
        elif is_admitted(workload) and (kind in _DERIVED or job in _bare_ray(inventory)):
            restarted.append(job)
    if restarted:
        report.blockers.append(f"Kueue would restart {listing(restarted, 10)}. Let them finish.")
    if uncounted:
        report.warnings.append(
            f"Kueue will not know the pods of {listing(uncounted, 10)}. Those that are running "
            "continue, but count against no quota. Those that are gated wait until they are "
            "created again."
        )
    if unknown:
        report.warnings.append(f"Kueue will not count {listing(unknown, 10)}, which have no queue.")
    _check_gates(inventory, report)
    services = (each for each in inventory.of(kinds.RAY_SERVICE) if each.spec.suspend)
    if stuck := [
        kinds.describe(each) for each in services if keys.STATE in each.metadata.annotations
    ]:
        report.warnings.append(
            f"Kueue will not clear spec.suspend on {listing(stuck, 10)}. "
            "Clear it yourself once Kueue runs."
        )


def _is_ours(workload: Workload) -> bool:
    """Whether it is unfinished, and closeknit made it or gave it its present admission."""
    admitted = workload.condition("Admitted")
    # Kueue's message is "The workload is admitted", and a takeover leaves that as it is.
    by_us = admitted is not None and admitted.message.startswith(ADMITTED)
    return not is_finished(workload) and (by_us or keys.ARRIVAL in workload.metadata.annotations)


def _check_gates(inventory: Inventory, report: Migration) -> None:
    """Kueue ungates only the pods that it finds a topologyAssignment for."""
    jobs = {job.metadata.uid: job for kind in kinds.job_kinds() for job in inventory.of(kind)}
    gated = {
        f"{pod.metadata.namespace}/{pod.metadata.annotations.get(keys.WORKLOAD)}"
        for pod in inventory.of(kinds.POD)
        if is_gated(pod) and not pod.metadata.deletion_timestamp
    }
    stuck: list[str] = []
    at_risk: list[str] = []
    elastic = []
    for workload in filter(_is_ours, inventory.of(kinds.WORKLOAD)):
        owner, admission = workload.metadata.owner, workload.status.admission
        if (job := jobs.get(owner.uid) if owner else None) is None:
            continue
        adapter = adapter_for(job)
        if adapter.scaling(job):
            elastic.append(kinds.describe(job))
        pod_sets = admission.pod_set_assignments if admission and is_admitted(workload) else ()
        if adapter.gates_pods(job) and any(e.count and not e.topology_assignment for e in pod_sets):
            needs_more = workload.metadata.key in gated or _has_pods_to_come(job)
            (stuck if needs_more else at_risk).append(kinds.describe(job))
    cause = "Kueue removes no gate on a flavor without a topology"
    if stuck:
        report.blockers.append(
            f"{cause}, so the further pods of {listing(stuck, 10)} would never start. "
            "Let them finish."
        )
    if at_risk:
        report.warnings.append(
            f"{cause}, so a replacement pod of {listing(at_risk, 10)} will wait until its job is "
            "requeued. To requeue one, set its Workload's spec.active to false and then to true."
        )
    if elastic:
        report.warnings.append(
            f"The elastic jobs {listing(elastic, 10)} lack Kueue's gate {keys.ELASTIC}. Without "
            "it, Kueue may refuse to start or scale them. Create them again once Kueue runs."
        )


def _has_pods_to_come(job: Object) -> bool:
    """Whether it is a Job that has more completions left than it runs at once."""
    if not isinstance(job, Job):
        return False
    return (job.spec.completions or 0) - job.status.succeeded > job.spec.parallelism


def _bare_ray(inventory: Inventory) -> set[str]:
    """The RayJobs for whose submitter Kueue works out a pod set that closeknit does not."""
    return {
        kinds.describe(job)
        for job in inventory.of(kinds.RAY_JOB)
        if job.spec.submitter_pod_template is None and job.spec.submission_mode == "K8sJobMode"
    }
