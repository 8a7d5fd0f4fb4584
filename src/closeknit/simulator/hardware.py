"""The facts about a simulated cluster that do not depend on who schedules it."""

from collections.abc import Hashable

from msgspec.structs import replace

from closeknit.engine import Engine
from closeknit.model import Admission, Gang, Node, NodeCondition, Refusal
from closeknit.model.bandwidth import Estimate
from closeknit.simulator.cluster import Cluster

_LONG_AFTER = 1e12
"""By then no rule still tells a gang to wait."""
_FAULT = NodeCondition("CloseknitFaulty", "True")


class SimulatedHardware:
    """Says which jobs could ever start, estimates bandwidth, and reports node faults."""

    def __init__(self, cluster: Cluster, engine: Engine | None) -> None:
        """`engine` is told of faults."""
        self._idle = cluster.plus(replace(cluster.policy, maintenance=())).engine()
        self._engine = engine
        self._nodes = {node.name: node for node in cluster.of(Node)}
        self._has_rates = bool(cluster.policy.link_rates)
        self._verdicts: dict[Hashable, Refusal | None] = {}

    def screen(self, gang: Gang) -> Refusal | None:
        """Why a gang could not start even on the idle cluster, so that none is awaited for ever."""
        key = gang.namespace, gang.queue, gang.priority, gang.pod_sets, gang.blocked
        if key not in self._verdicts:
            idle = self._idle
            idle.put_gang(replace(gang, queued_at=0.0))
            idle.decide(_LONG_AFTER)
            admitted = idle.admission(gang.key)
            self._verdicts[key] = None if admitted else idle.refusal(gang.key, _LONG_AFTER)
            idle.remove_gang(gang.key)
        return self._verdicts[key]

    def estimate(self, admission: Admission) -> Estimate | None:
        return self._idle.bandwidth(admission).estimate if self._has_rates else None

    def report(self, node: str, *, faulty: bool) -> None:
        """Tell the engine of a fault or a repair, as the node agent would."""
        assert self._engine
        real = self._nodes[node]
        self._engine.put(replace(real, conditions=(*real.conditions, _FAULT)) if faulty else real)
