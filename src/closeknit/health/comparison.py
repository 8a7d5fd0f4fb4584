"""Finds slow nodes and links by comparing all-reduce results. It is pure and deterministic.

A test runs at the pace of its slowest member, so a good result speaks for all of its nodes, and a
slow one counts against a node only where its partners did well without it. It takes two results
in a row to mark a node as slow, and two to clear it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_high

from closeknit.model.text import listing

TOLERANCE = 0.1

_MIN_NODES = 3
_KEPT = 8

Group = tuple[str, ...]


@dataclass(frozen=True)
class Result:
    """The bandwidth that one all-reduce test reached."""

    nodes: Group
    """The nodes that ran the test together, sorted by name."""
    like: Hashable
    """A key shared by comparable results: the same test, on as many nodes of one hardware."""
    gbps: float


@dataclass(frozen=True)
class Shortfall:
    """Slow results, with the usual bandwidth of comparable hardware."""

    results: tuple[Result, ...]
    usual: float

    @property
    def share(self) -> float:
        return self.results[-1].gbps / self.usual

    def describe(self, subject: Group) -> str:
        def figure(result: Result) -> str:
            partners = [node for node in result.nodes if node not in subject]
            return f"{result.gbps:.1f} GB/s" + (f" with {listing(partners)}" if partners else "")

        where = f" between {listing(subject)}" if len(subject) > 1 else ""
        return (
            f"all-reduce{where} reached {listing([figure(each) for each in self.results])}, "
            f"{1 - self.share:.0%} below the {self.usual:.1f} GB/s of like hardware"
        )


@dataclass
class Assessment:
    """The outcome of a comparison: what is slow, what passed, and what to test again."""

    slow: dict[Group, Shortfall] = field(default_factory=dict)
    """Confirmed slow nodes, and groups of nodes that are slow only together."""
    doubts: dict[Group, Shortfall] = field(default_factory=dict)
    """Slow results that nothing confirmed explains."""
    passed: set[tuple[str, int]] = field(default_factory=set)
    """Each node and size of test in which it last did well, or was held back by a slow partner."""
    unsettled: set[tuple[str, int]] = field(default_factory=set)
    """Each node and size of test that should be run again, with other partners if it has any."""
    repeats: set[Group] = field(default_factory=set)
    """Groups that should be run again as they are."""

    def evidence(self) -> dict[str, str]:
        """A message for each node that is slow, or at the end of a slow link."""
        by_size = sorted(self.slow.items(), key=lambda item: -len(item[0]))
        return {node: found.describe(group) for group, found in by_size for node in group}


def assess(results: Iterable[Result], tolerance: float = TOLERANCE) -> Assessment:
    """Compare results, which must be in the order in which they were measured."""
    by_kind = defaultdict(list)
    for result in results:
        by_kind[result.like].append(result)
    found = Assessment()
    for like in by_kind.values():
        peers = _Peers(like, tolerance)
        if peers.usual > 0 and len(peers.of_node) >= _MIN_NODES and len(peers.of_group) > 1:
            peers.assess_nodes(found)
            peers.assess_groups(found)
    return found


class History:
    """The results that still matter, and how often each group has ever been tested."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self.results: list[Result] = []
        self.met: Counter[Group] = Counter()
        for result in results:
            self.add(result)

    def add(self, result: Result) -> None:
        self.results.append(result)
        self.met[result.nodes] += 1

    def trim(self) -> None:
        """Drop results that are too old to matter to any of their nodes."""
        later: Counter[Hashable] = Counter()
        kept = []
        for result in reversed(self.results):
            if any(later[node, result.like] < _KEPT for node in result.nodes):
                kept.append(result)
            for node in result.nodes:
                later[node, result.like] += 1
        self.results = kept[::-1]


class _Peers:
    """Results that should all be equal."""

    def __init__(self, results: Sequence[Result], tolerance: float) -> None:
        self.size = len(results[0].nodes)
        self.of_node: defaultdict[str, list[Result]] = defaultdict(list)
        self.of_group: defaultdict[Group, list[Result]] = defaultdict(list)
        for result in results:
            self.of_group[result.nodes].append(result)
            for node in result.nodes:
                self.of_node[node].append(result)
        # Each node counts once, so testing a slow node again does not lower the threshold.
        self.usual = median_high(
            median_high(each.gbps for each in own) for own in self.of_node.values()
        )
        self._bar = self.usual * (1 - tolerance)
        self._slow_nodes: set[str] = set()

    def assess_nodes(self, found: Assessment) -> None:
        for node, own in self.of_node.items():
            telling = [each for each in own if self._is_good(each) or self._blames(each, node)]
            if proof := self._proof(telling, apart=self.size > 1):
                found.slow[node,] = proof
                self._slow_nodes.add(node)
        for node, own in self.of_node.items():
            if node in self._slow_nodes:
                if self._is_good(own[-1]):
                    found.unsettled.add((node, self.size))
                continue
            own = [each for each in own if self._is_good(each) or not self._is_explained(each)]
            passed = own and self._is_good(own[-1])
            (found.passed if passed else found.unsettled).add((node, self.size))

    def assess_groups(self, found: Assessment) -> None:
        for group, own in self.of_group.items():
            if self._is_explained(own[-1]):
                continue
            good = self._is_good(own[-1])
            proof = self._proof(own, apart=False)
            only_together = self.size > 1 and all(self._passes_elsewhere(n, group) for n in group)
            if only_together and proof:
                found.slow[group] = proof
            elif not good:
                found.doubts[group] = Shortfall(tuple(own[-1:]), self.usual)
            if only_together and good == bool(proof):
                found.repeats.add(group)

    def _is_good(self, result: Result) -> bool:
        return result.gbps >= self._bar

    def _is_explained(self, result: Result) -> bool:
        return not self._slow_nodes.isdisjoint(result.nodes)

    def _passes_elsewhere(self, node: str, without: Group) -> bool:
        """Whether a node did well when it last ran with no other member of the group."""
        others = set(without) - {node}
        apart = [each for each in self.of_node[node] if others.isdisjoint(each.nodes)]
        # A result with a partner that is known to be slow says nothing about this node.
        apart = [each for each in apart if self._is_good(each) or not self._is_explained(each)]
        return bool(apart) and self._is_good(apart[-1])

    def _blames(self, result: Result, node: str) -> bool:
        return all(self._did_well(other, node) for other in result.nodes if other != node)

    def _did_well(self, node: str, without: str) -> bool:
        """Whether a node passed either of its last two tests without the other node.

        Two are considered because one of them may have had a slow partner.
        """
        apart = [each for each in self.of_node[node] if without not in each.nodes]
        return any(map(self._is_good, apart[-2:]))

    def _proof(self, results: Sequence[Result], apart: bool) -> Shortfall | None:
        """The latest two slow results in a row, unless two good ones have followed."""
        proof = None
        for first, second in pairwise(results):
            good = self._is_good(first), self._is_good(second)
            if all(good):
                proof = None
            elif not any(good) and not (apart and first.nodes == second.nodes):
                proof = Shortfall((first, second), self.usual)
        return proof
