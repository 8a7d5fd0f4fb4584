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
_MAX_SETBACK = 72 * 3600.0
"""The most that slower ageing costs a gang, which is why none starves."""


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


def ageing(config: Config, gang: Gang) -> Ageing:
    """A gang ages normally unless the policy favors short jobs and its queue lets jobs pass."""
    queue = config.policy.favor_short_jobs and config.route(gang.namespace, gang.queue)
    if not isinstance(queue, ClusterQueue) or queue.strategy is not Strategy.BEST_EFFORT:
        return Ageing(gang.queued_at, 1)
    doublings = log2(max(1, gang.gpus) * (1 + gang.served / _SERVICE))
    # The time for which it ran is not a wait, so it gives no age.
    since = gang.queued_at + gang.served + _PER_DOUBLING * doublings
    return Ageing(since, min(_MAX_SLOWDOWN, 1 << int(doublings)))
