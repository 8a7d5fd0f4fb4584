"""Gives a Workload that Kueue admitted the status that closeknit would have kept on it.

Nothing is written here. The job's annotations are written first and the Workload's status second,
so a process that is killed between the two works all of it out again.
"""

from collections import defaultdict
from collections.abc import Sequence

from closeknit.apis import workload as wire
from closeknit.apis.scalars import to_time
from closeknit.controller.state.ranks import NO_INDEX
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.check_states import final_updates, is_reserved
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.pods import destination, live_pods
from closeknit.convert.state.workload_status import names_its_nodes, write_requests
from closeknit.convert.workloads.workloads import is_admitted
from closeknit.jobs import suspend
from closeknit.model import Admission


def unfinished_eviction(workload: wire.Workload, sync: EngineSync) -> tuple[str, str] | None:
    """The reason and message with which to give back quota that Kueue left it holding."""
    status, evicted = workload.status, workload.condition("Evicted")
    if not is_admitted(workload):
        return (evicted.reason, evicted.message) if status.admission and evicted else None
    if status.admission and is_reserved(status):
        queue = sync.engine.queue_status(status.admission.cluster_queue)
        if queue.reason != "Ready":
            return "OutOfSync", f"Its admission checks had not passed. {queue.message}"
    return None


def take_over(
    record: GangRecord, workload: wire.Workload, admission: Admission, sync: EngineSync
) -> None:
    """Record in its status which node each rank is on, and whether its pods were released."""
    record.update_own_status(queue=workload.spec.queue_name, requests=write_requests(admission))
    record.update_own_status(pod_set_updates=final_updates(workload.status))
    if not names_its_nodes(workload):
        nodes = (
            wire.RankNodes(each.pod_set, at.nodes, quota_only=each.quota_only)
            for each, at in admission.placed
        )
        record.update_own_status(pod_sets=tuple(nodes))
    job, pods = record.job, record.pods.values()
    ungated = not record.suspended and not suspend.gates_its_pods(job)
    if job and (ungated or any(not pod.spec.scheduling_gates for pod in pods)):
        live, indexes = live_pods(job, pods), []
        for each, at in admission.placed:
            places = {i: destination(pod, sync) for i, pod in live.get(each.pod_set, ())}
            served = _completion_indexes(at.nodes, places)
            if served != list(range(len(served))):
                indexes.append(wire.RankIndexes(each.pod_set, tuple(served)))
        record.update_own_status(released_at=to_time(admission.quota.at), indexes=tuple(indexes))


def _completion_indexes(nodes: Sequence[str], places: dict[int | None, str]) -> list[int]:
    """The index that each rank serves. Kueue may have put any index on any of the nodes."""
    placed = {index: node for index, node in places.items() if index is not None and node}
    served = [NO_INDEX if rank in placed else rank for rank in range(len(nodes))]
    free = defaultdict(list)
    for rank in reversed(range(len(nodes))):
        if placed.get(rank) == nodes[rank]:
            served[rank] = rank
            del placed[rank]
        else:
            free[nodes[rank]].append(rank)
    for index, node in placed.items():
        if free[node]:
            served[free[node].pop()] = index
    return served
