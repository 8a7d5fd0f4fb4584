"""The counter of GPU-seconds used. It grows while jobs run, and not only as they end."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from closeknit.model import Admission
from closeknit.model.values import count_gpus


class GpuTime(Collector):
    """The GPUs that each ClusterQueue's admitted gangs hold, summed over time."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._gpus: Counter[str] = Counter()
        self._counted: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        """By queue: the GPU-seconds up to its last change, and the time of that change."""

    def change(self, old: Admission | None, new: Admission | None) -> None:
        """Note that a gang's admission has been replaced."""
        for admission, sign in ((old, -1), (new, 1)):
            if admission and not admission.reserved:
                queue, now = admission.quota.cluster_queue, self._clock()
                self._counted[queue] = self._total(queue, now), now
                held = (each.count * count_gpus(each.requests) for each in admission.quota.pod_sets)
                self._gpus[queue] += sign * sum(held)

    def start_at_zero(self, queue: str) -> None:
        self._gpus[queue] += 0

    def collect(self) -> Iterator[CounterMetricFamily]:
        text = "GPU-seconds that admitted gangs have held."
        family = CounterMetricFamily("closeknit_gpu_seconds", text, labels=["cluster_queue"])
        for queue in self._gpus:
            family.add_metric([queue], self._total(queue, self._clock()))
        yield family

    def _total(self, queue: str, now: float) -> float:
        seconds, since = self._counted[queue]
        return seconds + self._gpus[queue] * (now - since)
