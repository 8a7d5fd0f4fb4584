"""The nodes that a booking of one flavor can be given, and what makes a booking meaningless."""

from collections import Counter

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.quota.config import Config
from closeknit.model import Flavor, Node, Taint, count_gpus, untolerated
from closeknit.model.bookings import Booking, Obstacle
from closeknit.model.text import listing


class Pool:
    """One flavor's nodes, as masks over the positions of its topology's tree."""

    def __init__(self, state: State, flavor: Flavor) -> None:
        self.tree = state.fit_cache.tree(_levels(state.config, flavor))
        self.positions = {name: position for position, name in enumerate(self.tree.names)}
        labels = flavor.node_labels.items()
        known = filter(None, map(state.ledger.node, self.tree.names))
        nodes = [node for node in known if labels <= node.labels.items()]
        nodes = [n for n in nodes if count_gpus(n.allocatable) or n.installed_gpus] or nodes
        # The flavor's jobs must already tolerate a taint that most of its nodes have.
        counts = Counter(taint for node in nodes for taint in _taints(node))
        usual = {*flavor.taints, *(taint for taint, n in counts.items() if 2 * n > len(nodes))}
        self.members, self.schedulable, self.ready = np.zeros((3, self.tree.size), bool)
        for node in nodes:
            at, unusual = self.positions[node.name], [t for t in _taints(node) if t not in usual]
            self.members[at] = True
            self.schedulable[at] = not (node.cordoned or untolerated(unusual, flavor.tolerations))
            self.ready[at] = node.ready and count_gpus(node.allocatable) >= node.installed_gpus


def _taints(node: Node) -> list[Taint]:
    """Without Kubernetes' own, which come and go with the node's conditions."""
    return [taint for taint in node.taints if not taint.key.startswith("node.kubernetes.io/")]


def _levels(config: Config, flavor: Flavor) -> tuple[str, ...]:
    return config.topologies[flavor.topology].levels if flavor.topology else ()


def misconfiguration(config: Config, booking: Booking) -> Obstacle | None:
    """What is wrong with the queue, the flavor or the levels that a booking names."""
    text = _problem(config, booking)
    return Obstacle("Misconfigured", text) if text else None


def _problem(config: Config, booking: Booking) -> str | None:
    queue, flavor = config.queues.get(booking.cluster_queue), config.flavors.get(booking.flavor)
    if queue is None:
        return f"ClusterQueue {booking.cluster_queue} does not exist."
    if flavor is None:
        return f"ResourceFlavor {booking.flavor} does not exist."
    if not any(flavor.name in group.flavors for group in queue.resource_groups):
        return (
            f"ClusterQueue {queue.name} does not list flavor {flavor.name}. "
            "Add the flavor to its resourceGroups; a nominalQuota of 0 is enough."
        )
    if flavor.quota_only and not flavor.topology:
        return f"ResourceFlavor {flavor.name} is quota-only, so its jobs are given no nodes."
    if flavor.topology and flavor.topology not in config.topologies:
        return f"Topology {flavor.topology} does not exist."
    levels = _levels(config, flavor)
    named = list(filter(None, (booking.required, booking.slices and booking.slices.level)))
    for level in named:
        if level not in levels:
            has = f"only {listing(levels, 16)}" if levels else "because it has no topologyName"
            return f"ResourceFlavor {flavor.name} has no level {level}, {has}."
    if named != sorted(named, key=levels.index):
        return f"The level of spec.slices, {named[1]}, is wider than spec.required, {named[0]}."
    return None
