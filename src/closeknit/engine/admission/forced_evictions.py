"""The evictions that no waiting gang asked for: by a maintenance window, or by a stopped queue."""

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.model import Cause, StopPolicy


def forced_evictions(
    evaluator: AdmissionEvaluator, now: float
) -> list[tuple[AdmittedGang, Cause, str]]:
    """Each gang that must go, with the cause and a message."""
    state, config = evaluator.state, evaluator.state.config
    due: dict[AdmittedGang, tuple[Cause, str]] = {}
    for window in evaluator.windows:
        for admitted in window.overrunning(evicted=True) if window.is_active(now) else ():
            due[admitted] = Cause.MAINTENANCE, f"Evicted for maintenance window {window.name}."
    drain = StopPolicy.HOLD_AND_DRAIN
    queues = {name for name, queue in config.queues.items() if queue.stop is drain}
    locals_ = {key for key, queue in config.local_queues.items() if queue.stop is drain}
    for admitted in state.admitted.values() if queues or locals_ else ():
        gang, queue = admitted.gang, admitted.queue
        if queue in queues:
            due[admitted] = Cause.CLUSTER_QUEUE_STOPPED, f"ClusterQueue {queue} is stopped."
        elif (gang.namespace, gang.queue) in locals_:
            due[admitted] = Cause.LOCAL_QUEUE_STOPPED, f"LocalQueue {gang.queue} is stopped."
    for held in state.reserved.values():  # Any stopPolicy cancels a mere reservation.
        gang, owner = held.gang, config.queues.get(held.queue)
        local = config.local_queues.get((gang.namespace, gang.queue))
        if owner and owner.stop is not StopPolicy.NONE:
            due[held] = Cause.CLUSTER_QUEUE_STOPPED, f"ClusterQueue {held.queue} is stopped."
        elif local and local.stop is not StopPolicy.NONE:
            due[held] = Cause.LOCAL_QUEUE_STOPPED, f"LocalQueue {gang.queue} is stopped."
    order = sorted(due, key=lambda admitted: admitted.gang.key)
    return [(admitted, *due[admitted]) for admitted in order]
