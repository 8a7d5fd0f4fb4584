"""Guesses the nodes of a Workload that Kueue admitted without naming them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from closeknit.engine import Engine
from closeknit.model import FrozenMap, Node, Resources


class AssumedNodes:
    """Nodes for one gang's ranks: those of its pods, and else the first that have room.

    A guess only keeps a domain's room from being promised twice. Put every pod, and every gang
    whose nodes are known, into the engine first.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._guessed: dict[str, Counter[str]] = defaultdict(Counter)

    def locate(
        self, bound: Sequence[str], requests: Resources, domains: Sequence[dict[str, str]]
    ) -> list[str]:
        """`bound` are the nodes of a pod set's pods, and `domains` each rank's node labels."""
        left, found = list(bound), []
        free: dict[FrozenMap[str], Iterator[str]] = {}
        for labels in map(FrozenMap, domains):
            known = filter(None, map(self._engine.node, left))
            name = next((n.name for n in known if labels.items() <= n.labels.items()), None)
            if name:
                left.remove(name)
            found.append(name or next(free.setdefault(labels, self._free(labels, requests)), ""))
        return [*filter(None, found), *left]

    @cached_property
    def _nodes(self) -> list[Node]:
        return sorted(self._engine.nodes(), key=lambda node: node.cordoned or not node.ready)

    def _free(self, labels: FrozenMap[str], requests: Resources) -> Iterator[str]:
        for node in (each for each in self._nodes if labels.items() <= each.labels.items()):
            guessed = self._guessed[node.name]
            while self._engine.has_room(node.name, FrozenMap(guessed + Counter(requests))):
                guessed.update(requests)
                yield node.name
