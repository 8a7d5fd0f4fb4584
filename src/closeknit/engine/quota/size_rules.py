"""The policy's size rules: defaults and limits for the shape of large gangs.

A rule binds only on flavors whose topology has the level that it names.
"""

from dataclasses import replace as replace_fields

from msgspec.structs import replace

from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest, capacities
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Gang, Mode, PodSet, Policy, SizeRule


def rule_for(policy: Policy, queue: str, gang: Gang) -> SizeRule | None:
    """Each field comes from the most specific rule that covers the gang and sets it."""
    rules = [
        rule
        for rule in policy.size_rules
        if rule.cluster_queue in (None, queue) and gang.gpus >= rule.min_gpus
    ]
    if not rules:
        return None
    rules.sort(key=lambda rule: (rule.cluster_queue is None, -rule.min_gpus))
    fields = ("required", "slices", "never_cross", "wait_for_preferred")
    values = {f: next(filter(None, (getattr(r, f) for r in rules)), None) for f in fields}
    return replace(rules[0], **{field: value for field, value in values.items() if value})


def ruled(flavors: FlavorAssignment, rule: SizeRule, gang: Gang) -> FlavorAssignment:
    pod_sets = {pod_set.name: pod_set for pod_set in gang.pod_sets}
    requests = tuple(
        ruled_request(request, rule, pod_sets[request.name]) for request in flavors.requests
    )
    return replace_fields(flavors, requests=requests)


def ruled_request(request: PodSetRequest, rule: SizeRule, pod_set: PodSet) -> PodSetRequest:
    def depth(level: str | None) -> int:
        levels = request.pod.levels
        return levels.index(level) + 1 if level in levels else 0

    asked = pod_set.topology
    if not pod_set.gpus and not asked.group:
        return request
    if rule.slices and not (asked.slices or asked.group or asked.mode is Mode.UNCONSTRAINED):
        at, size = depth(rule.slices.level), rule.slices.size
        if at >= max(1, depth(asked.level)) and pod_set.count % size == 0:
            shape = replace(request.shape, layers=((at, size),), scatter=False)
            request = replace(request, shape=shape)
    # Slices of a level are a request to span that level.
    spans = any(at <= depth(rule.required) for at, _ in request.shape.layers)
    if asked.mode is None and not spans:
        request = _required(request, depth(rule.required))
    return _required(request, depth(rule.never_cross))


def is_ruled(request: PodSetRequest, gang: Gang) -> bool:
    """Whether it has a required level or slices that the job did not ask for."""
    asked = next(each.topology for each in gang.pod_sets if each.name == request.name)
    shape, required = request.shape, asked.level if asked.mode is Mode.REQUIRED else None
    level = request.pod.levels[shape.required - 1] if shape.required else None
    return level != required or len(shape.layers) != len(asked.slices)


def _required(request: PodSetRequest, depth: int) -> PodSetRequest:
    if depth <= request.shape.required:
        return request
    return replace(request, shape=replace(request.shape, required=depth, scatter=False))


def at_its_best(flavors: FlavorAssignment, drained: NodeSet) -> FlavorAssignment:
    """Require the preferred level, or the tightest wider one that could ever hold the pod set."""

    def best(request: PodSetRequest) -> PodSetRequest:
        tree, shape = drained.tree(request), request.shape
        if not tree.size:
            return request
        room = capacities(tree, drained.fit(request), shape)
        depths = range(shape.preferred, 0, -1)
        return _required(request, next((d for d in depths if room[d].max() >= shape.count), 0))

    return replace_fields(flavors, requests=tuple(map(best, flavors.requests)))
