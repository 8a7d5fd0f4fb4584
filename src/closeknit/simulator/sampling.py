"""Looks at a replay at even steps, to learn why its idle GPUs are idle."""

from collections import Counter

from msgspec import Struct

from closeknit.model import Gang, NoDomainFits
from closeknit.model.values import count_gpus
from closeknit.simulator.cluster import Cluster
from closeknit.simulator.loop import Replay

_STEPS = 480


class Sample(Struct, frozen=True):
    """Counts are GPUs."""

    time: float
    held: int
    """Idle on nodes that are held for a waiting job."""
    fragmented: int
    """Idle elsewhere, while a job that has quota and needs no more than are idle lacks a shape."""
    waiting: int
    held_nodes: tuple[str, ...]


class Sampler:
    def __init__(
        self, replay: Replay, cluster: Cluster, start: float, end: float, *, stops: bool
    ) -> None:
        """Unless it `stops`, `end` is a guess: past it, the steps are made longer."""
        self.samples: list[Sample] = []
        self._replay, self._cluster = replay, cluster
        self._start, self._step = start, max(end - start, 1.0) / _STEPS
        self._most = _STEPS if stops else 2 * _STEPS
        self._stops = stops

    def catch_up(self, time: float) -> None:
        """Nothing has changed since the last call, and something is about to."""
        samples = self.samples
        while (due := self._start + (len(samples) + 0.5) * self._step) < time:
            if len(samples) < self._most:
                samples.append(self._look(due))
            elif self._stops:
                return
            else:
                del samples[::2]
                self._start += self._step / 2
                self._step *= 2

    def _look(self, time: float) -> Sample:
        replay, cluster = self._replay, self._cluster
        idle = cluster.capacity - sum(spell.gpus for spell in replay.running.values())
        held_nodes = sorted({node for hold in replay.holds.values() for node in hold.nodes})
        held = self._idle_on(held_nodes) if held_nodes else 0
        kinds: dict[object, list[Gang]] = {}
        for gang in replay.scheduler.waiting():
            kinds.setdefault((gang.namespace, gang.queue, gang.pod_sets), []).append(gang)
        stranded = idle > held and any(
            0 < head.gpus <= idle
            and replay.scheduler.refusal(head.key, time).reason == NoDomainFits.reason
            for head, *_ in kinds.values()
        )
        waiting = sum(gangs[0].gpus * len(gangs) for gangs in kinds.values())
        return Sample(time, held, idle - held if stranded else 0, waiting, tuple(held_nodes))

    def _idle_on(self, nodes: list[str]) -> int:
        used: Counter[str] = Counter()
        for spell in self._replay.running.values():
            for share in spell.admission.assignments:
                gpus = count_gpus(share.requests)
                for node in share.nodes:
                    used[node] += gpus
        return sum(self._cluster.gpus.get(node, 0) - used[node] for node in nodes)
