"""A quick count of the free GPUs that are open to a waiting gang, for use on a long line."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS, View
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest
from closeknit.engine.queueing.attempt import place_in_line
from closeknit.engine.queueing.pending import EquivalenceClass
from closeknit.engine.reservations.holds import Holds
from closeknit.model.sizes import is_partial


class OpenRoom:
    """The free GPUs at one moment, less those that holds keep from the gangs behind them.

    It only says who is worth trying first. A gang that it passes over is still evaluated later.
    """

    def __init__(self, state: State, holds: Holds, now: float) -> None:
        self._state, self._now, self._free = state, now, state.ledger.free_gpus()
        self._nodes = NodeSet(state.fit_cache, View.CURRENT)
        self._verdicts: dict[PodSetRequest, bool] = {}
        free = state.ledger.free[GPUS].clip(min=0)
        idle = ((hold, int(free[hold.columns].sum())) for hold in holds.active.values())
        self._holds = sorted((each for each in idle if each[1]), key=lambda e: e[0].queue_order)
        self._places = [hold.queue_order for hold, _ in self._holds]
        self._kept = [0, *accumulate(gpus for _, gpus in self._holds)]
        self._horizon = max((hold.horizon for hold, _ in self._holds), default=now)
        self._own = {hold.queue: (hold, gpus) for hold, gpus in self._holds}
        self._quota_only = any(flavor.quota_only for flavor in state.config.flavors.values())
        self._defragments = any(
            state.config.defragments(queue) for queue in state.config.queues.values()
        )

    def might_take(self, queue: str, bucket: EquivalenceClass) -> bool:
        """Whether the bucket's first gang has quota, and there is room that may be open to it."""
        state, gang = self._state, bucket.head
        if queue in state.booked.by_queue:
            return True  # Its booked nodes are open to it under any hold, and add to its quota.
        # Admission checks come before any room is needed.
        checked = bool(state.config.queues[queue].checks)
        # Until its first search, a bucket counts all the GPUs that it asks for.
        needs_fewer = bucket.evaluated_in < 0 and (self._quota_only or is_partial(gang))
        if not (checked or needs_fewer or self._has_gpus(queue, bucket)):
            return False
        account = state.config.accounts.queues[queue]
        covered = (each for each in state.flavor_options(gang) if account.covers(each.usage))
        return any(checked or self._fits(each.requests) for each in covered)

    def _fits(self, requests: Sequence[PodSetRequest]) -> bool:
        """Whether each pod set would fit alone, if no node were kept from it."""
        for each in requests:
            if each not in self._verdicts:
                self._verdicts[each] = self._nodes.fits(each)
        return all(self._verdicts[each] for each in requests)

    def _has_gpus(self, queue: str, bucket: EquivalenceClass) -> bool:
        gang, missing = bucket.head, bucket.gpus - self._free
        if missing > 0 or not self._holds:
            return missing <= 0
        ahead = bisect_left(self._places, place_in_line(self._state, gang))
        if missing + self._kept[ahead] <= 0:
            return True
        backfills = gang.time_limit is not None and self._now + gang.time_limit <= self._horizon
        if backfills or gang.evictable or self._defragments:
            for hold, gpus in self._holds[:ahead]:
                if (missing := missing + gpus * hold.excludes(gang, queue, self._now)) > 0:
                    return False
            return True
        if queue not in self._own:
            return False
        hold, gpus = self._own[queue]
        return missing + self._kept[ahead] <= gpus and not hold.excludes(gang, queue, self._now)
