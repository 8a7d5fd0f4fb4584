"""Chooses which nodes the next all-reduce tests should run on. It is pure and deterministic."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping

from closeknit.health.comparison import Assessment, Group, History


def next_singles(found: Assessment, idle: Iterable[str], due: Collection[str]) -> list[Group]:
    """The nodes to test alone: those with unconfirmed results first, then those that are due."""
    wanted = [node for node in idle if node in due or (node, 1) in found.unsettled]
    return [(node,) for node in sorted(wanted, key=lambda n: (n, 1) not in found.unsettled)]


def next_pairs(
    found: Assessment,
    history: History,
    idle: Mapping[str, Hashable],
    due: Collection[str],
    most: int | None = None,
) -> list[Group]:
    """Disjoint pairs, the most useful first. Only nodes with equal values in `idle` are paired.

    A doubtful node gets a trusted partner, which tells the node from the link. Everyone else gets
    the partner that it has met least, so that every link is tried in time.
    """
    pairing = _Pairing(history, idle, len(idle) if most is None else most)
    slow_links = {group for group in found.slow if all(node in due for node in group)}
    for group in sorted(found.repeats | slow_links):
        if len(group) == 2 and all(node in pairing.free for node in group):
            pairing.take(*group)
    trusted = {node for node, size in found.passed if size == 2 and (node,) not in found.slow}
    doubtful = [node for node in idle if (node, 2) in found.unsettled]
    for node in doubtful + [node for node in idle if (node,) in found.slow and node in due]:
        pairing.pair(node, trusted - {pairing.last_partner.get(node)}, due)
    sound = {node for node in idle if (node,) not in found.slow}
    # The last to choose gets whoever is left, so those that have met the fewest choose first.
    partners_met = Counter(node for group in history.met for node in group)
    for node in sorted((node for node in idle if node in due), key=partners_met.__getitem__):
        pairing.pair(node, sound, due)
    return pairing.pairs[:most]


class _Pairing:
    def __init__(self, history: History, idle: Mapping[str, Hashable], most: int) -> None:
        self._most = most
        self.free = dict(idle)
        self.pairs: list[Group] = []
        self.last_partner: dict[str, str] = {}
        self._met = history.met
        self._domains: dict[Hashable, list[str]] = {}
        for node, domain in idle.items():
            self._domains.setdefault(domain, []).append(node)
        for one, other in (result.nodes for result in history.results if len(result.nodes) == 2):
            self.last_partner |= {one: other, other: one}

    def pair(self, node: str, among: Collection[str], due: Collection[str]) -> None:
        if node not in self.free or len(self.pairs) >= self._most:
            return
        near = self._domains[self.free[node]]
        partners = [each for each in near if each != node and each in self.free and each in among]
        if partners:
            self.take(node, min(partners, key=lambda p: (p not in due, self._met[_pair(node, p)])))

    def take(self, one: str, other: str) -> None:
        del self.free[one], self.free[other]
        self.pairs.append(_pair(one, other))


def _pair(one: str, other: str) -> Group:
    return (one, other) if one < other else (other, one)
