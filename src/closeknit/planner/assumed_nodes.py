"""Nodes for an admitted Workload that names none: its pods' nodes, or else a guess."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from closeknit.model import Admission, Node, Resources


class AssumedNodes:
    """Fills each domain's nodes in order. It only keeps the domain's room from being sold twice."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = sorted(nodes, key=lambda node: (node.cordoned or not node.ready, node.name))
        self._used: dict[str, Counter[str]] = defaultdict(Counter)
        self._members: dict[frozenset[tuple[str, str]], list[Node]] = {}

    def charge(self, node: str, requests: Resources) -> None:
        self._used[node].update(requests)

    def charge_admission(self, admission: Admission) -> None:
        for quota, place in admission.placed:
            for node in place.nodes:
                self.charge(node, quota.requests)

    def locate(
        self, bound: Sequence[str], requests: Resources, domains: Sequence[dict[str, str]]
    ) -> list[str]:
        """`bound` are its pods' nodes, and `domains` each rank's labels."""
        left = list(bound)
        found = []
        for domain in domains:
            members = self._in(domain)
            names = {node.name for node in members}
            name = next((each for each in left if each in names), None)
            if name is not None:
                left.remove(name)
            else:
                name = next((node.name for node in members if self._fits(node, requests)), None)
            if name is not None:
                self.charge(name, requests)
                found.append(name)
        for name in left:
            self.charge(name, requests)
        return found + left

    def _in(self, domain: dict[str, str]) -> list[Node]:
        key = frozenset(domain.items())
        if key not in self._members:
            self._members[key] = [n for n in self._nodes if domain.items() <= n.labels.items()]
        return self._members[key]

    def _fits(self, node: Node, requests: Resources) -> bool:
        used = self._used[node.name]
        return all(used[r] + amount <= node.allocatable.get(r, 0) for r, amount in requests.items())
