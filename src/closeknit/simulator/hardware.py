"""The facts about a simulated cluster that do not depend on who schedules it."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from closeknit.engine import Engine
from closeknit.model import Admission, Gang, Node, NodeCondition, Refusal
from closeknit.model.bandwidth import Estimate
from closeknit.model.bookings import Booking
from closeknit.simulator.cluster import Cluster

_LONG_AFTER = 1e12
"""By then no rule still tells a gang to wait."""
_FAULT = NodeCondition("CloseknitFaulty", "True")


class SimulatedHardware:
    """Says which jobs could ever start, estimates bandwidth, and reports node faults."""

    def __init__(self, cluster: Cluster, engine: Engine | None) -> None:
        """`engine` is told of faults."""
        unbooked = Cluster(fact for fact in cluster.facts if not isinstance(fact, Booking))
        self._idle = unbooked.plus(replace(cluster.policy, maintenance=())).engine()
        self._bookings = cluster.of(Booking) if engine else []
        self._engine = engine
        self._nodes = {node.name: node for node in cluster.of(Node)}
        self._has_rates = bool(cluster.policy.link_rates)
        self._verdicts: dict[Hashable, Refusal | None] = {}

    def screen(self, gang: Gang) -> Refusal | None:
        """Why a gang could not start even on the idle cluster, so that none is awaited for ever."""
        key = gang.namespace, gang.queue, gang.priority, gang.pod_sets, gang.blocked
        if key not in self._verdicts:
            refusal, queue = self._try(gang, ()), self._idle.cluster_queue_of(gang)
            own = [each for each in self._bookings if each.cluster_queue == queue]
            together = ([b for b in own if b.start <= each.start < b.end] for each in own)
            if refusal and not all(self._try(gang, bookings) for bookings in together):
                refusal = None
            self._verdicts[key] = refusal
        return self._verdicts[key]

    def _try(self, gang: Gang, bookings: Sequence[Booking]) -> Refusal | None:
        """Why the gang cannot start on the idle cluster while these bookings are active."""
        idle = self._idle
        for booking in bookings:
            idle.put(replace(booking, start=0.0, end=2 * _LONG_AFTER))
        idle.put_gang(replace(gang, queued_at=0.0))
        idle.decide(_LONG_AFTER)
        refusal = None if idle.admission(gang.key) else idle.refusal(gang.key, _LONG_AFTER)
        idle.remove_gang(gang.key)
        for booking in bookings:
            idle.remove(booking)
        return refusal

    def estimate(self, admission: Admission) -> Estimate | None:
        return self._idle.bandwidth(admission).estimate if self._has_rates else None

    def report(self, node: str, *, faulty: bool) -> None:
        """Tell the engine of a fault or a repair, as the node agent would."""
        assert self._engine
        real = self._nodes[node]
        self._engine.put(replace(real, conditions=(*real.conditions, _FAULT)) if faulty else real)
