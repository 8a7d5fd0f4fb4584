"""Gangs with ranks on failed nodes: swap those ranks, wait for room, or at last requeue."""

from collections.abc import Callable, Iterator
from math import inf

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.queueing.attempt import queue_order
from closeknit.engine.recovery.node_replacement import NodeReplacer, failed_nodes
from closeknit.model import Admission, Cause, Decision, Evict, Gang, Move, Repair, Stall, Swap
from closeknit.model.health import CLOSED, DRAINED
from closeknit.model.text import clock, listing


class FailureRecovery:
    """Finds gangs on failed nodes, and decides on a swap, a stall or an eviction for each."""

    def __init__(
        self,
        evaluator: AdmissionEvaluator,
        put: Callable[[str, Gang, Admission], None],
        evict: Callable[[AdmittedGang, Cause, Gang | str, float], Evict],
    ) -> None:
        self._evaluator, self._state = evaluator, evaluator.state
        self._put, self._evict = put, evict
        self._stalls: dict[str, Stall] = {}
        self.reported: set[str] = set()
        """Admitted gangs that the driver has just put, which may be on failed nodes already."""
        self._seen = -1, -1
        """The cluster and requeue generations at the last look."""

    @property
    def next_deadline(self) -> float:
        return min((stall.deadline for stall in self._stalls.values()), default=inf)

    def stall(self, key: str) -> Stall | None:
        return self._stalls.get(key)

    def decide(self, now: float) -> Iterator[Decision]:
        state, seen = self._state, self._seen
        if not (self.reported or self._stalls) and seen[0] == state.cluster_generation:
            return
        keys, self.reported = self.reported, set()
        self._seen = state.cluster_generation, state.requeue_generation
        if seen[0] != state.cluster_generation:
            keys.update(state.occupants(state.ledger.columns[n] for n in state.unhealthy_nodes()))
        if seen != self._seen or now >= self.next_deadline:
            keys.update(self._stalls)
        affected = [state.admitted[key].gang for key in keys if key in state.admitted]
        for key in keys - state.admitted.keys():
            self._stalls.pop(key, None)
        for gang in sorted(affected, key=queue_order):
            # One ahead of it may have taken its nodes.
            if gang.key in state.admitted:
                yield from self._recover(gang.key, now)

    def _recover(self, key: str, now: float) -> Iterator[Decision]:
        state, policy = self._state, self._state.config.policy
        gang, failures = state.admitted[key].gang, failed_nodes(state, state.admitted[key])
        headless = gang.head and failed_nodes(state, state.admitted[key], gang.head)
        repairable = policy.health.hot_swap and gang.repair is not Repair.NONE and not headless
        if failures and repairable:
            if swap := self._swap(key, failures, now):
                yield swap
            failures = failed_nodes(state, state.admitted[key])
        stall = self._stalls.pop(key, None)
        if not failures:
            if stall or gang.stalled_since is not None:
                yield Stall(key, (), now, now, "")
            return
        since = stall.since if stall else now if gang.stalled_since is None else gang.stalled_since
        deadline, what = since + policy.timeouts.repair, _describe(failures)
        if DRAINED in failures.values():
            # The drain would go on to evict its other pods one by one, and use up its retries.
            text = f"{what} Its pods cannot be moved one at a time, so the job is requeued."
            yield self._evict(state.admitted[key], Cause.NODE_DRAINED, text, now)
            return
        if not repairable or now >= deadline:
            why = " No node was found for its ranks in time." if repairable else ""
            yield self._evict(state.admitted[key], Cause.NODE_FAILURES, what + why, now)
            return
        text = f"{what} No node can take its ranks yet; the job is requeued at {clock(deadline)}."
        self._stalls[key] = Stall(key, tuple(failures), since, deadline, text)
        if self._stalls[key] != stall:
            yield self._stalls[key]

    def _swap(self, key: str, failures: dict[str, str], now: float) -> Swap | None:
        """Each failed node is replaced on its own, whatever happens to the others."""
        state = self._state
        gang, before = state.admitted[key].gang, state.admitted[key].admission
        victims: list[Evict] = []
        for index, failed in ((i, n) for i in range(len(before.placement)) for n in failures):
            admitted = state.admitted[key]
            places = list(admitted.admission.placement)
            place = places[index]
            pod_set = before.quota.pod_sets[index].pod_set
            if failed not in place.nodes or failed not in failed_nodes(state, admitted, pod_set):
                continue
            if replacement := NodeReplacer(self._evaluator, admitted, index, now).find_for(
                failed, failures
            ):
                victims += (
                    self._evict(r, cause, gang, now) for r, cause in replacement.victims.items()
                )
                nodes = tuple(
                    replacement.nodes.get(at, name) for at, name in enumerate(place.nodes)
                )
                places[index] = replace(place, nodes=nodes)
                self._put(key, gang, replace(before, placement=tuple(places)))
                state.settle()
        after = state.admitted[key].admission
        moves = tuple(
            Move(share.pod_set, at, was, new.nodes[at])
            for (share, old), new in zip(before.placed, after.placement, strict=True)
            for at, was in enumerate(old.nodes)
            if was != new.nodes[at]
        )
        if not moves:
            return None
        replaced = {move.old: failures[move.old] for move in moves if move.old in failures}
        text = listing([f"rank {m.rank} of {m.pod_set} to {m.new}" for m in moves])
        return Swap(gang, after, moves, f"{_describe(replaced)} Moved {text}.", tuple(victims))


def _describe(failures: dict[str, str]) -> str:
    sentences = [
        f"Node {name} {why}." if why in (CLOSED, DRAINED) else f"Node {name} failed: {why}."
        for name, why in failures.items()
    ]
    more = f" It must leave {len(sentences) - 3} more too." if len(sentences) > 3 else ""
    return " ".join(sentences[:3]) + more
