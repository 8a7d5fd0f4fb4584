"""What each LocalQueue has used lately, by which admission fair sharing orders their gangs."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import TypeAlias

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.quota.config import Config
from closeknit.model import CPU
from closeknit.model.decay import DecayedUsage, faded

_Key: TypeAlias = tuple[str, str]


class PastUsage:
    """The decayed usage of every LocalQueue. It stands still unless the policy asks for it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.by_queue: dict[_Key, DecayedUsage] = {}
        self._sampled_at = inf
        """The time of the oldest sample."""

    def restore(self, key: _Key, usage: DecayedUsage) -> bool:
        """Take up a stored value, unless it is only an echo of this one. Returns whether it did."""
        known = self.by_queue.get(key)
        if key not in self._config.local_queues or (known and usage.at <= known.at):
            return False
        self.by_queue[key], self._sampled_at = usage, min(self._sampled_at, usage.at)
        return True

    @property
    def next_sample(self) -> float:
        settings = self._config.policy.admission_fair_sharing
        return self._sampled_at + settings.sampling_interval if settings else inf

    def sample(self, admitted: Iterable[AdmittedGang], now: float) -> bool:
        """Fold in what is in use, if that is due. Returns whether anything changed."""
        settings, queues = self._config.policy.admission_fair_sharing, self._config.local_queues
        if settings is None:
            return False
        new = [self.restore(key, DecayedUsage(now)) for key in queues.keys() - self.by_queue.keys()]
        if now < self.next_sample:
            return bool(new)
        gangs = defaultdict(list)
        for each in admitted:
            gangs[each.gang.namespace, each.gang.queue].append(each)
        self._sampled_at = now
        for key, usage in self.by_queue.items():
            self.by_queue[key] = usage.sampled(_in_use(gangs[key]), now, settings.half_life)
        return True

    def charge_entry(self, admitted: AdmittedGang) -> bool:
        """Charge a new gang one sample's worth at once. Returns whether its queue counts that.

        Otherwise a LocalQueue could fill the cluster between two samples.
        """
        settings = self._config.policy.admission_fair_sharing
        key = admitted.gang.namespace, admitted.gang.queue
        if settings is None or not self._orders(key):
            return False
        share = faded(settings.sampling_interval, settings.half_life)
        self.by_queue[key] = self.by_queue[key].plus(_in_use([admitted]), share)
        return True

    def weighted(self, namespace: str, name: str) -> float:
        """A LocalQueue's usage as one figure, over its weight."""
        settings, key = self._config.policy.admission_fair_sharing, (namespace, name)
        if settings is None or key not in self.by_queue:
            return 0.0
        weight = self._config.local_queues[key].weight
        return self.by_queue[key].total(settings.resource_weights) / weight if weight else inf

    def handicap(self, namespace: str, name: str) -> float:
        """The weighted usage where the ClusterQueue goes by it, and else zero. Less goes first."""
        if self._config.policy.admission_fair_sharing and self._orders((namespace, name)):
            return self.weighted(namespace, name)
        return 0.0

    def ranks(self) -> dict[_Key, int]:
        """For each LocalQueue, how many greater handicaps its ClusterQueue has."""
        handicaps: dict[str, dict[_Key, float]] = defaultdict(dict)
        for key in self.by_queue:
            handicaps[self._config.local_queues[key].cluster_queue][key] = self.handicap(*key)
        ranks: dict[_Key, int] = {}
        for rivals in handicaps.values():
            places = {n: at for at, n in enumerate(sorted(set(rivals.values()), reverse=True))}
            ranks |= {key: places[handicap] for key, handicap in rivals.items()}
        return ranks

    def _orders(self, key: _Key) -> bool:
        local = self._config.local_queues.get(key)
        queue = self._config.queues.get(local.cluster_queue) if local else None
        return queue is not None and queue.by_usage


def _in_use(gangs: Iterable[AdmittedGang]) -> dict[str, float]:
    total: dict[str, int] = defaultdict(int)
    for admitted in gangs:
        for (_, resource), amount in admitted.usage.items():
            total[resource] += amount
    return {name: amount / (1000 if name == CPU else 1) for name, amount in total.items()}
