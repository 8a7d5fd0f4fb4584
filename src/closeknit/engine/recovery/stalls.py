"""Gangs with ranks on failed nodes: swap those ranks, wait for room, or at last requeue."""

from collections.abc import Callable, Iterator
from math import inf

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.queueing.attempt import queue_order
from closeknit.engine.recovery.node_replacement import NodeReplacer, failed_nodes
from closeknit.model import Admission, Cause, Decision, Evict, Gang, Move, Repair, Stall, Swap
from closeknit.model.text import clock, listing


class FailureRecovery:
    def __init__(
        self,
        evaluator: AdmissionEvaluator,
        put: Callable[[Gang, Admission], None],
        evict: Callable[[AdmittedGang, Cause, Gang | str, float], Evict],
    ) -> None:
        self._evaluator, self._state, self._put, self._evict = (
            evaluator,
            evaluator.state,
            put,
            evict,
        )
        self._stalls: dict[str, Stall] = {}
        self._reported: set[str] = set()
        self._seen: tuple[int, int] | None = None

    def note(self, gang: Gang) -> None:
        """An admitted gang that the driver has put, which may be on failed nodes already."""
        self._reported.add(gang.key)

    @property
    def next_deadline(self) -> float:
        return min((stall.deadline for stall in self._stalls.values()), default=inf)

    def rounds(self, now: float) -> Iterator[Decision]:
        state = self._state
        if (
            not (self._reported or self._stalls)
            and self._seen
            and self._seen[0] == state.cluster_generation
        ):
            return
        keys, self._reported = self._reported, set()
        cluster_generation, requeue_generation = self._seen or (-1, -1)
        if cluster_generation != state.cluster_generation:
            columns = (state.ledger.columns[name] for name in state.unwell_nodes())
            keys.update(key for column in columns for key in state.tenants.get(column, ()))
        if (cluster_generation, requeue_generation) != (
            state.cluster_generation,
            state.requeue_generation,
        ) or now >= self.next_deadline:
            keys.update(self._stalls)
        self._seen = state.cluster_generation, state.requeue_generation
        patients = [state.running[key].gang for key in keys if key in state.running]
        for key in keys - state.running.keys():
            self._stalls.pop(key, None)
        for gang in sorted(patients, key=queue_order):
            # One ahead of it may have taken its nodes.
            if gang.key in state.running:
                yield from self._treat(gang.key, now)

    def _treat(self, key: str, now: float) -> Iterator[Decision]:
        state, policy = self._state, self._state.config.policy
        gang, wounded = state.running[key].gang, failed_nodes(state, state.running[key])
        repairable = policy.health.hot_swap and gang.repair is not Repair.NONE
        if wounded and repairable:
            if swap := self._swap(key, wounded, now):
                yield swap
            wounded = failed_nodes(state, state.running[key])
        stall = self._stalls.pop(key, None)
        if not wounded:
            if stall or gang.stalled_since is not None:
                yield Stall(key, (), now, now, "")
            return
        since = stall.since if stall else now if gang.stalled_since is None else gang.stalled_since
        deadline, what = since + policy.timeouts.repair, _failures(wounded)
        if not repairable or now >= deadline:
            why = " No node was found for its ranks in time." if repairable else ""
            yield self._evict(state.running[key], Cause.NODE_FAILURES, what + why, now)
            return
        text = f"{what} No node can take its ranks yet; the job is requeued at {clock(deadline)}."
        self._stalls[key] = Stall(key, tuple(wounded), since, deadline, text)
        if self._stalls[key] != stall:
            yield self._stalls[key]

    def _swap(self, key: str, wounded: dict[str, str], now: float) -> Swap | None:
        """Each failed node is mended on its own, whatever happens to the others."""
        state = self._state
        gang, before = state.running[key].gang, state.running[key].admission
        victims: list[Evict] = []
        for index, failed in ((i, n) for i in range(len(before.placement)) for n in wounded):
            running = state.running[key]
            places = list(running.admission.placement)
            place = places[index]
            if failed not in place.nodes:
                continue
            if fix := NodeReplacer(self._evaluator, running, index, now).fix(failed, wounded):
                victims += (self._evict(r, cause, gang, now) for r, cause in fix.victims.items())
                nodes = tuple(fix.nodes.get(at, name) for at, name in enumerate(place.nodes))
                places[index] = replace(place, nodes=nodes)
                self._put(gang, replace(before, placement=tuple(places)))
                state.settle()
        after = state.running[key].admission
        moves = tuple(
            Move(share.pod_set, at, was, new.nodes[at])
            for (share, old), new in zip(before.placed, after.placement, strict=True)
            for at, was in enumerate(old.nodes)
            if was != new.nodes[at]
        )
        if not moves:
            return None
        mended = {move.old: wounded[move.old] for move in moves if move.old in wounded}
        text = listing([f"rank {m.rank} of {m.pod_set} to {m.new}" for m in moves])
        return Swap(gang, after, moves, f"{_failures(mended)} Moved {text}.", tuple(victims))


def _failures(wounded: dict[str, str]) -> str:
    sentences = [f"Node {name} failed: {evidence}." for name, evidence in wounded.items()]
    more = f" So did {len(sentences) - 3} more." if len(sentences) > 3 else ""
    return " ".join(sentences[:3]) + more
