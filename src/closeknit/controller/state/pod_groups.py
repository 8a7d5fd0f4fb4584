"""How a gang that is queued by its pods' gates differs from a job that can be suspended."""

from collections.abc import Iterable

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.controller.state.record import GangRecord
from closeknit.jobs import adapter_for
from closeknit.jobs.adapter import is_gated
from closeknit.model import Admission, PodSet


def is_pod_group(record: GangRecord) -> bool:
    return isinstance(record.job, PodGang)


def released_pods(record: GangRecord) -> list[Pod]:
    """What an eviction must delete, since no pod can be gated again."""
    return [pod for pod in record.pods.values() if not is_gated(pod)]


def keep_ranks(record: GangRecord) -> None:
    """Once it is released, the ranks of the pods that it loses wait for their replacements."""
    job, status = record.job, record.status
    if not isinstance(job, PodGang):
        return
    held = []
    fast = job.one_by_one and job.kind == kinds.POD_GROUP.name
    if (job.lacks or fast) and status.admission and status.closeknit.released_at:
        # A pod that succeeded has given up its rank, and may have been deleted since.
        ranks = {each.name: each.count or 0 for each in status.admission.pod_set_assignments}
        for each in record.desired_workload.spec.pod_sets:
            most = ranks.get(each.name, 0) + job.succeeded.get(each.name, 0)
            held.append(replace(each, count=min(each.count, most)))
        if fast:  # It asks for its whole size, however many of its pods exist.
            counts = {each.name: each.count for each in held}
            kept = (replace(s, count=counts.get(s.name, s.count)) for s in job.pod_sets)
            job = replace(job, pod_sets=tuple(kept))
    record.job = replace(job, held=tuple(held))


def with_pods_to_come(gang: PodGang, owners: Iterable[Object]) -> PodGang:
    """A job makes its pods a few at a time, so its gang may be placed before the rest exist."""
    if gang.released or len(gang.pod_sets) != 1:
        return gang
    (pods,) = gang.pod_sets
    more = sum(sum(adapter_for(job).expected_pods(job).values()) for job in owners) - pods.count
    known = gang.followers.get(pods.name, 0)
    return replace(gang, followers={pods.name: more}) if more > known and not gang.lacks else gang


def has_outgrown(record: GangRecord, admission: Admission) -> bool:
    """Whether its gated pods are something other than replacements that fit their ranks."""
    job = record.job
    if not (isinstance(job, PodGang) and job.gated):
        return False
    if job.lacks and not job.released:
        return True
    if not job.released and _node_choices(record.gang.pod_sets) != _node_choices(record.decided):
        return True
    promised = {each.pod_set: each.requests for each in admission.quota.pod_sets}
    return any(
        amount > promised.get(each.name, each.requests).get(resource, 0)
        for each in record.gang.pod_sets
        for resource, amount in each.requests.items()
    )


def _node_choices(pod_sets: Iterable[PodSet]) -> set[object]:
    return {(each.nodes.selector, each.nodes.affinity) for each in pod_sets}


def serves_in_part(record: GangRecord) -> bool:
    """Whether its pods are of use without each other once it has started, as replicas are."""
    if isinstance(job := record.job, PodGang):
        return job.serving or job.kind == kinds.STATEFUL_SET.name
    return job is not None and adapter_for(job).serves_in_part


def schedule_timeout(record: GangRecord) -> float | None:
    """A PodGroup's own limit on each wait between its admission and the binding of its pods."""
    return record.job.schedule_timeout if isinstance(record.job, PodGang) else None
