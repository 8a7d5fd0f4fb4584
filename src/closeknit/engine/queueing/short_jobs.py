"""Short jobs first: how far `ordering.favorShortJobs` moves a waiting gang back in line.

Durations are unknown, so a gang's size and its attained service stand in for them, as in Tiresias
(NSDI 2019). A heavier gang starts further back, and its wait counts for less. A fixed setback
would be too small for a backlog of days and too large for one of hours. One that grows with the
wait suits both.
"""

from math import log2
from typing import NamedTuple

from closeknit.engine.quota.config import Config
from closeknit.model import ClusterQueue, Gang, Strategy

STEP = 300.0
"""The order is worked out for the start of each period of this length, and holds throughout it."""

_SERVICE = 3600.0
"""Each such time that a gang has run adds its GPUs to its weight once more."""
_PER_DOUBLING = 900.0
"""How much further back a gang starts for each doubling of its weight."""
_MAX_SLOWDOWN = 16
_MAX_SETBACK = 48 * 3600.0
"""The most that slower ageing costs a gang, which is why none starves."""
_MAX_AGE_LOST = 24 * 3600.0
"""The time for which a gang ran is not a wait, so up to this much of it is taken off its age."""


class Ageing(NamedTuple):
    """How a waiting gang advances in line. Gangs of one slowdown never change places."""

    since: float
    """The moment from which its wait counts."""
    slowdown: int
    """How many seconds it must wait to gain one second of age."""

    def queued_at(self, now: float) -> float:
        """The time at which a gang that ages normally would have joined the line at its place."""
        waited = max(0.0, now // STEP * STEP - self.since)
        return self.since + min(_MAX_SETBACK, waited - waited / self.slowdown)


def reordering_queue(config: Config, gang: Gang) -> ClusterQueue | None:
    """The gang's ClusterQueue, unless that is a strict one, which keeps its jobs in order."""
    queue = config.route(gang.namespace, gang.queue)
    if isinstance(queue, ClusterQueue) and queue.strategy is Strategy.BEST_EFFORT:
        return queue
    return None


def favors_short_jobs(config: Config, gang: Gang) -> bool:
    """Whether short jobs go first in the gang's queue."""
    return config.policy.favor_short_jobs and reordering_queue(config, gang) is not None


def ageing(config: Config, gang: Gang) -> Ageing:
    if not favors_short_jobs(config, gang):
        return Ageing(gang.queued_at, 1)
    doublings = log2(max(1, gang.gpus) * (1 + gang.served / _SERVICE))
    since = gang.queued_at + min(gang.served, _MAX_AGE_LOST) + _PER_DOUBLING * doublings
    return Ageing(since, min(_MAX_SLOWDOWN, 1 << int(doublings)))
