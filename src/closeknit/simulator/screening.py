"""Asks an idle engine about each kind of job, so that none is waited on for ever."""

from collections.abc import Hashable

from msgspec.structs import replace

from closeknit.model import Gang, Refusal
from closeknit.simulator.cluster import Cluster

_LONG_AFTER = 1e12
"""By then no rule still tells a gang to wait."""


class Screen:
    def __init__(self, cluster: Cluster) -> None:
        self._engine = cluster.plus(replace(cluster.policy, maintenance=())).engine()
        self._verdicts: dict[Hashable, Refusal | None] = {}

    def __call__(self, gang: Gang) -> Refusal | None:
        """Why the gang would not start even if it were alone."""
        key = gang.namespace, gang.queue, gang.pod_sets, gang.blocked
        if key not in self._verdicts:
            engine = self._engine
            engine.put_gang(replace(gang, queued_at=0.0))
            engine.decide(_LONG_AFTER)
            admitted = engine.admission(gang.key)
            self._verdicts[key] = None if admitted else engine.refusal(gang.key, _LONG_AFTER)
            engine.remove_gang(gang.key)
        return self._verdicts[key]
