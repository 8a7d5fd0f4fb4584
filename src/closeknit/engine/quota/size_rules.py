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


def ruled(option: FlavorAssignment, rule: SizeRule, gang: Gang) -> FlavorAssignment:
    pod_sets = {pod_set.name: pod_set for pod_set in gang.pod_sets}
    demands = tuple(ruled_demand(demand, rule, pod_sets[demand.name]) for demand in option.demands)
    return replace_fields(option, demands=demands)


def ruled_demand(demand: PodSetRequest, rule: SizeRule, pod_set: PodSet) -> PodSetRequest:
    def depth(level: str | None) -> int:
        levels = demand.pod.levels
        return levels.index(level) + 1 if level in levels else 0

    request = pod_set.topology
    if not pod_set.gpus and not request.group:
        return demand
    if rule.slices and not (request.slices or request.group or request.mode is Mode.UNCONSTRAINED):
        at, size = depth(rule.slices.level), rule.slices.size
        if at >= max(1, depth(request.level)) and pod_set.count % size == 0:
            shape = replace(demand.shape, layers=((at, size),), scatter=False)
            demand = replace(demand, shape=shape)
    # Slices of a level are a request to span that level.
    spans = any(at <= depth(rule.required) for at, _ in demand.shape.layers)
    if request.mode is None and not spans:
        demand = _required(demand, depth(rule.required))
    return _required(demand, depth(rule.never_cross))


def is_ruled(demand: PodSetRequest, gang: Gang) -> bool:
    """Whether it has a required level or slices that the job did not ask for."""
    request = next(each.topology for each in gang.pod_sets if each.name == demand.name)
    shape, asked = demand.shape, request.level if request.mode is Mode.REQUIRED else None
    level = demand.pod.levels[shape.required - 1] if shape.required else None
    return level != asked or len(shape.layers) != len(request.slices)


def _required(demand: PodSetRequest, depth: int) -> PodSetRequest:
    if depth <= demand.shape.required:
        return demand
    return replace(demand, shape=replace(demand.shape, required=depth, scatter=False))


def at_its_best(option: FlavorAssignment, drained: NodeSet) -> FlavorAssignment:
    """Require the preferred level, or the tightest wider one that could ever hold the pod set."""

    def best(demand: PodSetRequest) -> PodSetRequest:
        tree, shape = drained.tree(demand), demand.shape
        if not tree.size:
            return demand
        room = capacities(tree, drained.fit(demand), shape)
        depths = range(shape.preferred, 0, -1)
        return _required(demand, next((d for d in depths if room[d].max() >= shape.count), 0))

    return replace_fields(option, demands=tuple(map(best, option.demands)))
