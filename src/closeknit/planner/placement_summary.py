"""Summarizes where an admission puts a job, by rank and by domain."""

from collections import defaultdict
from typing import Any

from closeknit.convert.objects.link_rates import write_bandwidth
from closeknit.engine import Engine
from closeknit.model import HOSTNAME, Admission
from closeknit.model.text import listing, plural, short_level
from closeknit.planner.report import PlacedPod, Share


def layout(admission: Admission, engine: Engine) -> dict[str, Any]:
    """The fields of an Entry that say where a job runs."""
    pods: list[PlacedPod] = []
    shares: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    touched: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for quota, each in admission.placed:
        topology = engine.topology(each.topology) if each.topology else None
        known = each.levels or (topology.levels if topology else ())
        levels = [level for level in known if level != HOSTNAME]
        for rank, name in enumerate(each.nodes):
            pods.append(PlacedPod(quota.pod_set, rank, name))
            node = engine.node(name)
            path = tuple(node.labels.get(level, "?") if node else "?" for level in levels)
            shares[quota.pod_set, "/".join(path) or None].append(name)
            for depth, level in enumerate(levels, 1):
                touched[level].add(path[:depth])
    spans = {level: len(paths) for level, paths in touched.items()}
    return {
        "pods": tuple(pods),
        "flavors": tuple(sorted(admission.quota.flavors)),
        "quota_only_pods": admission.unplaced,
        "placement": tuple(
            Share(pod_set, domain, len(nodes), tuple(dict.fromkeys(nodes)))
            for (pod_set, domain), nodes in shares.items()
        ),
        "bandwidth": write_bandwidth(engine.bandwidth(admission)),
        "spans": spans | {HOSTNAME: len({pod.node for pod in pods})},
    }


def whereabouts(fields: dict[str, Any]) -> str:
    """`4 nodes in rack b0/r1`, from what `layout` returned."""
    if not (unplaced := fields["quota_only_pods"]):
        return _named_nodes(fields)
    where = _named_nodes(fields) if fields["pods"] else "quota alone"
    return f"{where}, with {plural(unplaced, 'pod')} left to kube-scheduler"


def _named_nodes(fields: dict[str, Any]) -> str:
    *levels, (_, nodes) = fields["spans"].items()
    domains = list(dict.fromkeys(share.domain for share in fields["placement"] if share.domain))
    if not nodes:
        return "nodes that the input does not name"
    if not domains:
        names = list(dict.fromkeys(pod.node for pod in fields["pods"]))
        return f"{'node' if nodes == 1 else 'nodes'} {listing(names)}"
    level = short_level(levels[-1][0])
    if len(domains) == 1:
        return f"{plural(nodes, 'node')} in {level} {domains[0]}"
    return f"{plural(nodes, 'node')} across {len(domains)} {level} domains: {listing(domains)}"
