"""What a placement can expect of the fabric.

An all-reduce runs one ring for each NIC, and every ring passes through every NVLink group. So
the group with the fewest of the job's GPUs, which also has the fewest of its NICs, sets the pace.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from closeknit.engine.cache.state import State
from closeknit.model import HOSTNAME, Admission, PodSetQuota
from closeknit.model.bandwidth import Bandwidth, Estimate, LinkRates
from closeknit.model.values import count_gpus

LINK_EFFICIENCY = 0.8
NETWORK_EFFICIENCY = 0.9
"""The shares of the line rates that large all-reduces reach."""

_Path: TypeAlias = tuple[str | None, ...]


def all_reduce(rates: LinkRates, smallest_group: int, network: float | None) -> float:
    """Bus bandwidth. `network` is the slowest rate between groups, and None for one group."""
    inside = rates.gpu_link * LINK_EFFICIENCY
    if network is None:
        return inside
    return min(inside, smallest_group * network * NETWORK_EFFICIENCY)


class BandwidthEstimator:
    """Estimates the all-reduce bandwidth of placements from the policy's link rates."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._largest: dict[Hashable, list[int]] = {}
        self._cluster_generation = -1

    def bandwidth(self, admission: Admission) -> Bandwidth:
        """All of the job's GPUs are taken to be in one all-reduce."""
        placed = admission.placed
        if not placed:
            return Bandwidth(((HOSTNAME, 0),))
        shares = [(s, at) for s, at in placed if at.nodes and count_gpus(s.requests)] or placed
        main, where = max(shares, key=lambda pair: len(pair[1].nodes))
        topology = self._state.config.topologies.get(where.topology or "")
        known = where.levels or (topology.levels if topology else ())
        levels = [level for level in known if level != HOSTNAME]
        gpus: Counter[_Path] = Counter()
        for share, place in shares:
            for node, pods in Counter(place.nodes).items():
                gpus[self._path(node, levels)] += pods * count_gpus(share.requests)
        span = [len(_totals(gpus, depth)) for depth in range(1, len(levels) + 2)]
        rates, estimate = self._rates(main), None
        if rates and gpus.total() > 1 and (depth := _group_depth(rates, levels)):
            network = _network(rates, levels, [count > 1 for count in span], depth)
            bus = all_reduce(rates, min(_totals(gpus, depth).values()), network)
            best = self._best(rates, levels, depth, main, gpus.total())
            estimate = Estimate(min(rates.gpu_link, network or rates.gpu_link), bus, max(bus, best))
        return Bandwidth(tuple(zip((*levels, HOSTNAME), span, strict=True)), estimate)

    def _path(self, name: str, levels: Sequence[str]) -> _Path:
        node = self._state.ledger.node(name)
        return (*(node.labels.get(level) if node else None for level in levels), name)

    def _rates(self, share: PodSetQuota) -> LinkRates | None:
        flavors = (*share.flavors.values(), None)
        covering = [r for r in self._state.config.policy.link_rates if r.flavor in flavors]
        return min(covering, key=lambda rates: rates.flavor is None, default=None)

    def _best(
        self, rates: LinkRates, levels: list[str], depth: int, main: PodSetQuota, gpus: int
    ) -> float:
        """An even split over as few of the largest groups as would hold it."""
        largest, pod = self._largest_domains(levels, main), count_gpus(main.requests)
        network = _network(rates, levels, [gpus > most for most in largest], depth)
        groups = -(-gpus // max(largest[depth - 1], pod))
        return all_reduce(rates, max(1, gpus // pod // groups) * pod, network)

    def _largest_domains(self, levels: list[str], share: PodSetQuota) -> list[int]:
        """The most GPUs that such pods could take in one domain, for each level and the node."""
        state, pod = self._state, count_gpus(share.requests)
        if self._cluster_generation != state.cluster_generation:
            self._cluster_generation, self._largest = state.cluster_generation, {}
        names = frozenset(share.flavors.values())
        key = tuple(levels), names, pod
        if key not in self._largest:
            flavors = filter(None, map(state.config.flavors.get, names))
            wanted = {label for flavor in flavors for label in flavor.node_labels.items()}
            room: Counter[_Path] = Counter()
            for node in filter(None, state.ledger.nodes):
                if node.labels.items() >= wanted and node.labels.keys() >= set(levels):
                    room[self._path(node.name, levels)] = count_gpus(node.allocatable) // pod * pod
            depths = range(1, len(levels) + 2)
            self._largest[key] = [max(_totals(room, d).values(), default=0) for d in depths]
        return self._largest[key]


def _totals(gpus: Counter[_Path], depth: int) -> Counter[_Path]:
    totals: Counter[_Path] = Counter()
    for path, count in gpus.items():
        totals[path[:depth]] += count
    return totals


def _group_depth(rates: LinkRates, levels: list[str]) -> int | None:
    """The depth of an NVLink group. None where the topology does not show those groups."""
    if not rates.multi_node:
        return len(levels) + 1
    if rates.nvlink_level is None:
        return len(levels) or None
    return levels.index(rates.nvlink_level) + 1 if rates.nvlink_level in levels else None


def _network(rates: LinkRates, levels: list[str], split: list[bool], depth: int) -> float | None:
    """The slowest rate between groups, given at which depths the job is in several domains."""
    if not split[depth - 1]:
        return None
    left = {level for level, several in zip(levels[:depth], split, strict=False) if several}
    return min([rates.network, *(rate for level, rate in rates.uplinks if level in left)])
