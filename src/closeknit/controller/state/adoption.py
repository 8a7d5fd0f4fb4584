"""The place of a job that is found running without a Workload."""

from collections.abc import Iterable

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.controller.state.ranks import live_pods, node_of
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.adoption import adopt
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.jobs import adapter_for
from closeknit.model import Admission, Gang


def running_admission(
    record: GangRecord, job: Object, pods: Iterable[Pod], sync: EngineSync, now: float
) -> Admission | None:
    """For a job that names a queue, and runs whole: its place as it is."""
    gang = record.gang
    if isinstance(job, PodGang):
        return _of_released_pods(gang, job, pods, sync, now)
    queue = sync.value(kinds.LOCAL_QUEUE, f"{gang.namespace}/{gang.queue}")
    if record.suspended or gang.blocked or not queue or keys.QUEUE not in job.metadata.labels:
        return None
    live = live_pods(job, pods)
    bound = {name: [p for _, p in members if p.spec.node_name] for name, members in live.items()}
    expected = adapter_for(job).expected_pods(job)
    if any(len(bound.get(name, ())) != count for name, count in expected.items()):
        return None
    shape = tuple(replace(each, count=expected[each.name]) for each in gang.pod_sets)
    return adopt(replace(gang, pod_sets=shape), bound, sync, now)


def _of_released_pods(
    gang: Gang, job: PodGang, pods: Iterable[Pod], sync: EngineSync, now: float
) -> Admission | None:
    """They cannot be queued again, only deleted. So they keep the room they have."""
    placed = {
        name: [
            replace(p, spec=replace(p.spec, node_name=node_of(p))) for _, p in members if node_of(p)
        ]
        for name, members in live_pods(job, pods).items()
    }
    shape = tuple(
        replace(s, count=len(placed[s.name])) for s in gang.pod_sets if placed.get(s.name)
    )
    return adopt(replace(gang, pod_sets=shape), placed, sync, now) if shape else None
