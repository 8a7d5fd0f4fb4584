"""Tells an outage, in which many nodes stop being Ready at once, from the failure of a few.

The likely cause of an outage is the network or the control plane, and the pods may well run on.
The rules and figures are the defaults of Kubernetes' node lifecycle controller.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from math import inf

from closeknit.model import Node

_ZONE_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
_EXCLUDED = "node.kubernetes.io/exclude-disruption"
_UNHEALTHY_SHARE = 0.55
_MIN_UNREADY = 3
_LARGE_ZONE = 50
_SLOW_INTERVAL = 100.0
"""The time between two nodes that are given up on in an outage of a large zone."""

_Zone = tuple[str | None, ...]


def _zone(node: Node) -> _Zone:
    return tuple(map(node.labels.get, _ZONE_LABELS))


class Outages:
    """Counts the unready nodes of each zone, and says when each may be taken for failed."""

    def __init__(self) -> None:
        self._sizes: Counter[_Zone] = Counter()
        self.unready: dict[str, Node] = {}
        self._ended: dict[_Zone, float] = {}
        """When each zone's last outage ended. Infinite while it lasts."""
        self.affected: set[str] = set()
        """The unready nodes of zones that are in an outage, or are coming out of one."""

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        for node, step in ((old, -1), (new, 1)):
            if node and _EXCLUDED not in node.labels:
                self._sizes[_zone(node)] += step
        if old:
            self.unready.pop(old.name, None)
        if new and not new.ready:
            self.unready[new.name] = new

    def deadlines(
        self, since: Mapping[str, float], wait: float, failed: Collection[str], now: float
    ) -> dict[str, float]:
        """When each unready node counts as failed. Those in `failed` already do, and stay so."""
        by_zone = defaultdict(list)
        for name in sorted(self.unready, key=lambda name: (since[name], name)):
            by_zone[_zone(self.unready[name])].append(name)
        down = Counter(_zone(n) for n in self.unready.values() if _EXCLUDED not in n.labels)
        everywhere = 0 < down.total() == self._sizes.total()
        self._ended = {zone: at for zone, at in self._ended.items() if zone in by_zone}
        self.affected, deadlines = set(), {}
        for zone, names in by_zone.items():
            size = self._sizes[zone]
            # A whole zone that is down beside a healthy one has really failed.
            partial = max(_MIN_UNREADY, _UNHEALTHY_SHARE * size) <= down[zone] < size
            if everywhere or partial:
                self._ended[zone] = inf
            elif self._ended.get(zone) == inf:
                self._ended[zone] = now  # Nodes come back one by one, so the rest wait afresh.
            ended = self._ended.get(zone, -inf)
            for position, name in enumerate(names, 1):
                due = since[name] + wait
                if name not in failed and since[name] <= ended:
                    self.affected.add(name)
                    slowly = partial and size > _LARGE_ZONE
                    due = due + position * _SLOW_INTERVAL if slowly else ended + wait
                deadlines[name] = due
        return deadlines
