"""Reads the topology labels that Nodes already carry, such as a cloud provider's."""

from collections.abc import Collection, Sequence

from closeknit.fabric.labels import NVLINK_DOMAINS, is_placeholder, provider_levels
from closeknit.fabric.reading import Reading, tally
from closeknit.model import Node, count_gpus
from closeknit.model.text import plural


def describe(nodes: Collection[Node]) -> str:
    ready = sum(node.ready for node in nodes)
    gpus = tally(count_gpus(node.allocatable) for node in nodes)
    return f"{plural(len(nodes), 'Node')}, {ready} Ready; GPUs: {gpus}"


def read(nodes: Sequence[Node]) -> list[Reading]:
    provider, levels = provider_levels([node.labels for node in nodes])
    schemes = {f"{provider} labels": levels} | {key: (key,) for key in NVLINK_DOMAINS}
    readings = (_read_levels(kind, keys, nodes) for kind, keys in schemes.items() if keys)
    return [reading for reading in readings if reading.hosts]


def _read_levels(kind: str, levels: tuple[str, ...], nodes: Sequence[Node]) -> Reading:
    reading = Reading(kind, levels=levels)
    for node in nodes:
        labels = {level: node.labels.get(level, "") for level in levels}
        if not any(map(is_placeholder, labels.values())):
            reading.hosts[node.name] = labels
    for level in levels:
        values = {node.name: node.labels[level] for node in nodes if level in node.labels}
        reading.report(
            f"Not placed, as {level} holds a placeholder",
            (f"{name} ({value!r})" for name, value in values.items() if is_placeholder(value)),
        )
    return reading
