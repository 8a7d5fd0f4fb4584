"""Builds a gang and its admission from a job, its Workload and its pods.

`plan` and `serve` both fill their engine through `read_gang`, so they start from the same state.
An object with no `metadata.generation` was written by hand, and has not met the webhook.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import naming
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.salvage import check_whole, has_lost
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import PodSetAssignment, Workload, WorkloadStatus
from closeknit.convert.state.adoption import adopt, started_at
from closeknit.convert.state.assumed_nodes import AssumedNodes
from closeknit.convert.state.check_states import is_reserved
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.pods import destination, is_stuck, live_pods, node_of
from closeknit.convert.state.workload_status import as_intended, read_admission
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.prebuilt import is_prebuilt, overridden
from closeknit.convert.workloads.spec_reader import Forbidden
from closeknit.convert.workloads.workloads import draft_workload, is_admitted, to_gang
from closeknit.jobs import adapter_for, suspend
from closeknit.model import Admission, FrozenMap, Gang, Repair, Resources, Stopping, Suspended
from closeknit.model.gangs import Scaling

PAUSED = Suspended("Its user suspended it. Set spec.suspend to false to queue it again.")


def desired_workload(job: Object, known: Workload | None, catalog: Catalog) -> Workload:
    """The job's Workload as it should be. One that exists keeps what users may edit on it."""
    draft = draft_workload(suspend.as_submitted(job), catalog)
    if known is None:
        return draft
    asked, had = draft.spec, known.spec
    if is_prebuilt(known, job):
        asked = overridden(asked, had)
    if _has_lost_its_class(job):
        asked = replace(asked, priority_class_ref=had.priority_class_ref)
    kept = asked.priority_class_ref == had.priority_class_ref and had.priority is not None
    priority = had.priority if kept else asked.priority
    return replace(known, spec=replace(asked, active=had.active, priority=priority))


def _has_lost_its_class(job: Object) -> bool:
    """Whether its pods run on with no owner, such as a StatefulSet, to name their priority."""
    if not isinstance(job, PodGang) or job.kind == kinds.POD.name:
        return False
    # Its pods may all be leaving, but then none is gated either.
    ownerless = (job.released or not job.gated) and isinstance(job.origin, Pod)
    return ownerless and keys.PRIORITY_CLASS not in job.metadata.labels


def read_gang(
    job: Object | None, workload: Workload, pods: Collection[Pod], sync: EngineSync, now: float
) -> tuple[Gang, Admission | None]:
    """The gang as the engine should know it, and the admission that it holds or is adopted with.

    Put the configuration and the pods first, and read last the gangs whose Workloads do not name
    their nodes. Raises ObjectError.
    """
    workload, admission = as_intended(workload), None
    gang = to_gang(workload, sync.catalog, now, job and suspend.as_submitted(job))
    began = started_at(job or workload, job, pods) or now
    runs = job is not None and runs_unadmitted(job, workload.status, pods)
    # While closeknit is uninstalled, a job that has only quota can be resumed by hand.
    if is_admitted(workload) and not (runs and is_reserved(workload.status)):
        admission = recorded_admission(gang, job, workload, pods, sync, began)
    elif job and runs:
        queue = _adopting_queue(gang, job, sync)
        gang = replace(gang, unmanaged=queue is None)
        # Counted from its start, a time limit of ours could end it at once.
        began = now if workload.spec.maximum_execution_time_seconds else began
        admission = adopt(gang, job, pods, queue or "", sync, began)
        # The gated pods of a job that lost its Workload could never be given nodes.
        if not admission.is_whole and suspend.gates_its_pods(job):
            admission = None
    return refreshed(gang, job, workload.status, pods, admission is not None, sync, now), admission


def refreshed(
    gang: Gang,
    job: Object | None,
    status: WorkloadStatus,
    pods: Collection[Pod],
    admitted: bool,
    sync: EngineSync,
    now: float,
) -> Gang:
    """The gang with everything that changes as it runs brought up to date."""
    blocked = None if gang.blocked in (PAUSED, Stopping()) else gang.blocked
    if not admitted and job and suspend.is_paused(job):
        blocked = PAUSED
    elif not admitted and any(node_of(pod) and not is_stuck(pod, now) for pod in pods):
        blocked = blocked or Stopping()
    scaling = scaling_of(job, admitted=admitted)
    noted = (each for each in status.closeknit.bad_nodes if now < each.until.timestamp())
    return replace(
        gang,
        blocked=blocked,
        # Without our gate, a replacement pod could not be sent to a new node.
        repair=adapter_for(job).repair(job) if job and _will_gate(job, admitted) else Repair.NONE,
        elastic=FrozenMap(scaling) if scaling else None,
        bad_nodes=FrozenMap({each.name: each.evidence for each in noted}),
        stalled_since=to_seconds(status.closeknit.stalled_since),
        cooldown_until=to_seconds(status.closeknit.cooldown_until),
        served=float(status.closeknit.served_seconds),
        not_before=to_seconds(status.requeue_state.requeue_at) if status.requeue_state else None,
        blocks_admission=sync.engine.policy.pods_ready.blocks_admission
        and not (job is None or gang.unmanaged)
        and (not admitted or is_reserved(status) or _awaits_pods(status)),
    )


def scaling_of(job: Object | None, *, admitted: bool) -> Mapping[str, Scaling]:
    """Empty unless the job is elastic, and the pods that it adds would wait for their ranks."""
    scaling = adapter_for(job).scaling(job) if job else {}
    return scaling if job and scaling and _will_gate(job, admitted) else {}


def _awaits_pods(status: WorkloadStatus) -> bool:
    states = {each.type: each.status for each in status.conditions}
    return (states.get("Admitted"), states.get("PodsReady")) == ("True", "False")


def _will_gate(job: Object, admitted: bool) -> bool:
    return not admitted or adapter_for(job).suspended(job) or suspend.gates_its_pods(job)


def recorded_admission(
    gang: Gang,
    job: Object | None,
    workload: Workload,
    pods: Collection[Pod],
    sync: EngineSync,
    began: float,
) -> Admission | None:
    """The admission that its Workload records. Raises ObjectError."""
    if has_lost(workload, "status.admission", "status.closeknit"):
        with naming(workload):
            check_whole(workload)
    assumed = AssumedNodes(sync.engine)

    def locate(
        written: PodSetAssignment, requests: Resources, count: int, domains: list[dict[str, str]]
    ) -> Sequence[str]:
        members = live_pods(job or workload, pods).get(written.name, ())
        bound = [node for _, pod in members if (node := destination(pod, sync))]
        if job and not domains:
            flavors = filter(None, map(sync.engine.flavor, written.flavors.values()))
            domains = [{k: v for each in flavors for k, v in each.node_labels.items()}] * count
        return bound if len(bound) >= count else assumed.locate(bound, requests, domains)

    return read_admission(workload, gang, sync, began, locate)


def runs_unadmitted(job: Object, status: WorkloadStatus, pods: Collection[Pod]) -> bool:
    """Whether it has pods on nodes that no eviction or suspension is about to stop."""
    if not any(node_of(pod) and not pod.metadata.deletion_timestamp for pod in pods):
        return False
    if suspend.is_paused(job) or (job.metadata.generation and adapter_for(job).suspended(job)):
        return False
    # An evicted job that had stopped can be resumed by hand while closeknit is uninstalled.
    restarted = suspend.state_of(job) == keys.QUEUED and not suspend.is_injected(job)
    return not is_condition_true(status.conditions, "Evicted") or (
        restarted and not status.admission
    )


def _adopting_queue(gang: Gang, job: Object, sync: EngineSync) -> str | None:
    """The ClusterQueue to charge. None for a job that could not be queued again if stopped."""
    local = sync.value(kinds.LOCAL_QUEUE, f"{gang.namespace}/{gang.queue}")
    asked = keys.QUEUE in job.metadata.labels or not job.metadata.generation
    # A LimitRange that came after its pods does not free a job from its quota.
    sound = gang.blocked is None or isinstance(gang.blocked, Forbidden)
    if isinstance(job, PodGang) or (local and asked and sound):
        return local.cluster_queue if local else ""
    return None
