"""Reads `aws ec2 describe-instance-topology`, which names hosts by their instance ids."""

from typing import Any

import msgspec

from closeknit.fabric.labels import AWS_LAYER, label_value
from closeknit.fabric.reading import Reading
from closeknit.model.text import plural


class _Instance(msgspec.Struct, rename="pascal"):
    instance_id: str
    network_nodes: list[str] | None = None
    """Widest first."""


class _Page(msgspec.Struct, rename="pascal"):
    instances: list[_Instance]
    next_token: str | None = None


def recognises(document: Any) -> bool:
    """Whether it is that output, or the bare list that `--query Instances` makes of it."""
    if isinstance(document, list):
        return bool(document) and isinstance(document[0], dict) and "NetworkNodes" in document[0]
    return isinstance(document, dict) and "Instances" in document


def read(documents: list[Any]) -> Reading:
    whole = [{"Instances": each} if isinstance(each, list) else each for each in documents]
    pages = [msgspec.convert(each, _Page) for each in whole]
    paths = {
        each.instance_id: each.network_nodes or [] for page in pages for each in page.instances
    }
    depth = max(map(len, paths.values()), default=0)
    reading = Reading("EC2 instance topology", plural(len(paths), "instance"))
    reading.levels = tuple(f"{AWS_LAYER}{layer}" for layer in range(1, depth + 1))
    for instance, path in paths.items():
        if path:
            # Some instance types have a fourth layer. The others repeat their last one.
            values = map(label_value, path + path[-1:] * (depth - len(path)))
            reading.hosts[instance] = dict(zip(reading.levels, values, strict=True))
    reading.report("Not placed, as they have no NetworkNodes", paths.keys() - reading.hosts.keys())
    if pages[-1].next_token:
        reading.warnings.append("The list is incomplete: it ends with a NextToken")
    return reading
