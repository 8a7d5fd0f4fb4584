"""Samples a replay at even steps, to learn why its idle GPUs are idle."""

from collections import Counter

from msgspec import Struct

from closeknit.engine import Engine
from closeknit.model import Gang, NoDomainFits
from closeknit.model.bookings import BookingPhase
from closeknit.simulator.cluster import Cluster
from closeknit.simulator.replay import Replay

_STEPS = 480


class Sample(Struct, frozen=True):
    """The idle and waiting GPUs at one moment, by cause."""

    time: float
    held: int
    """Idle on nodes that are held for a waiting job, or booked."""
    spare: int
    """Idle on spares."""
    down: int
    fragmented: int
    """Idle elsewhere, while a job that has quota and needs no more than are idle lacks a shape."""
    waiting: int
    marked: dict[str, list[str]]
    """The nodes that are held, spare and down."""


class Sampler:
    """Takes samples of a replay while it plays."""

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
        """Take the samples due before `time`. Nothing has changed since the last call."""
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
        down = {*replay.down}
        spares = {*replay.scheduler.spares()} - down
        held = {node for hold in replay.holds.values() for node in hold.nodes}
        for each in replay.scheduler.bookings() if isinstance(replay.scheduler, Engine) else ():
            if each.promise and each.phase is BookingPhase.ACTIVE:
                held.update(each.promise.nodes)
        held -= spares | down
        used: Counter[str] = Counter()
        for interval in replay.running.values() if held or spares or down else ():
            used.update(interval.gpus_by_node())
        on_held, on_spares, on_down = (
            sum(cluster.gpus.get(node, 0) - used[node] for node in nodes)
            for nodes in (held, spares, down)
        )
        running = sum(interval.gpus for interval in replay.running.values())
        idle = cluster.capacity - running - on_spares - on_down
        kinds: dict[object, list[Gang]] = {}
        for gang in replay.scheduler.waiting():
            kinds.setdefault((gang.namespace, gang.queue, gang.pod_sets), []).append(gang)
        stranded = idle > on_held and any(
            0 < head.gpus <= idle
            and replay.scheduler.refusal(head.key, time).reason == NoDomainFits.reason
            for head, *_ in kinds.values()
        )
        return Sample(
            time,
            held=on_held,
            spare=on_spares,
            down=sum(cluster.gpus[node] for node in down),
            fragmented=idle - on_held if stranded else 0,
            waiting=sum(gangs[0].gpus * len(gangs) for gangs in kinds.values()),
            marked={"held": sorted(held), "spare": sorted(spares), "down": sorted(down)},
        )
