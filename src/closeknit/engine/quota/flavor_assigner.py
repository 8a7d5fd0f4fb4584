"""The ways in which a gang could take flavors from its queue, in the order they are tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

from msgspec.structs import replace

from closeknit.engine.nodes.node_fit import PodFitKey
from closeknit.engine.placement.request import PodSetRequest, Shape
from closeknit.engine.quota.config import NO_QUEUE, Config
from closeknit.model import (
    PODS,
    ClusterQueue,
    Flavor,
    FrozenMap,
    Mode,
    NodeFilter,
    NoMatchingFlavor,
    PodSet,
    PodSetPlacement,
    PodSetQuota,
    Refusal,
    ResourceGroup,
    Resources,
    untolerated,
)
from closeknit.model.pod_constraints import exclusive
from closeknit.model.text import listing
from closeknit.model.values import Amounts, add_usage

MAX_OPTIONS = 512


@dataclass(frozen=True)
class PodSetFlavors:
    """One pod set with its flavors."""

    request: PodSetRequest
    flavors: FrozenMap[str]
    topology: str | None
    levels: tuple[str, ...] = ()
    """Those that stand in for the topology's."""
    counted: Resources | None = None
    """What quota counts for one pod, where that is not its requests."""


@dataclass(frozen=True)
class FlavorAssignment:
    """One choice of flavors for all of a gang's pod sets, with the quota that it would use."""

    pod_sets: tuple[PodSetFlavors, ...]
    requests: tuple[PodSetRequest, ...]
    usage: Amounts
    names: frozenset[str]
    """Those of all the flavors that it uses."""


class _MismatchError(Exception):
    """A flavor cannot serve a pod set. The text says why."""


def with_flavors(nodes: NodeFilter, flavors: Sequence[Flavor]) -> NodeFilter:
    """A pod's filter once admission has added its flavors' labels and tolerations."""
    selector, tolerations = dict(nodes.selector), nodes.tolerations + nodes.implied
    for flavor in flavors:
        selector |= flavor.node_labels
        tolerations += flavor.tolerations
    return NodeFilter(FrozenMap(selector), nodes.affinity, tolerations, nodes.needs)


def admitted_request(
    config: Config, pod_set: PodSet, share: PodSetQuota, place: PodSetPlacement
) -> PodSetRequest | None:
    """What a running pod set asks of a node. None where its flavors or levels have gone."""
    try:
        flavors = [config.flavors[name] for name in sorted(set(share.flavors.values()))]
        levels = place.levels or (
            config.topologies[place.topology].levels if place.topology else ()
        )
        shape = _shape(pod_set, levels, "")
    except (KeyError, _MismatchError):
        return None
    pod = PodFitKey(levels, with_flavors(pod_set.nodes, flavors), share.requests, pod_set.aligned)
    return PodSetRequest(pod_set.name, pod, shape, pod_set.topology.group)


def options_for(
    config: Config, queue: ClusterQueue, pod_sets: Sequence[PodSet]
) -> list[FlavorAssignment] | Refusal:
    units: dict[tuple[bool, str], list[PodSet]] = {}
    for pod_set in pod_sets:
        group = pod_set.topology.group
        units.setdefault((bool(group), group or pod_set.name), []).append(pod_set)
    try:
        per_unit = [_assign_unit(config, queue, unit) for unit in units.values()]
    except _MismatchError as mismatch:
        return NoMatchingFlavor(str(mismatch))
    order = {pod_set.name: index for index, pod_set in enumerate(pod_sets)}
    options = []
    for combination in islice(product(*per_unit), MAX_OPTIONS):
        parts = sorted(chain(*combination), key=lambda part: order[part.request.name])
        usage: Amounts = {}
        for part in parts:
            charged = part.request.pod.requests if part.counted is None else part.counted
            add_usage(usage, part.request.shape.count, charged, part.flavors)
        requests = tuple(part.request for part in parts if part.request.shape.count)
        names = frozenset(name for part in parts for name in part.flavors.values())
        options.append(FlavorAssignment(tuple(parts), requests, usage, names))
    return options


def _assign_unit(
    config: Config, queue: ClusterQueue, unit: list[PodSet]
) -> list[list[PodSetFlavors]]:
    """Pod sets of one unit take the same flavor from each resource group."""
    if queue is NO_QUEUE:
        return [[_assign(config, _with_levels(config, pod_set), [], ()) for pod_set in unit]]
    wanted = {name for each in unit for name, amount in _charged(config, each).items() if amount}
    covered = {name for group in queue.resource_groups for name in group.resources}
    missing = sorted(name for name in wanted - covered if not exclusive(name))
    if missing and not config.policy.quota_rules.ignores_undeclared:
        raise _MismatchError(
            f"ClusterQueue {queue.name} has no quota for {listing(missing)}, which the job "
            "requests. Add it to coveredResources."
        )
    groups = [g for g in queue.resource_groups if {PODS, *wanted}.intersection(g.resources)]
    groups = groups or list(queue.resource_groups[:1])
    found = []
    mismatches: dict[str, None] = {}
    for flavors in islice(product(*(_flavors(config, g, unit) for g in groups)), MAX_OPTIONS):
        try:
            found.append([_assign(config, pod_set, groups, flavors) for pod_set in unit])
        except _MismatchError as mismatch:
            mismatches[str(mismatch)] = None
    if not found:
        reasons = "; ".join(islice(mismatches, 5)) or "it lists none"
        raise _MismatchError(f"No flavor of ClusterQueue {queue.name} suits the job: {reasons}.")
    return found


def _charged(config: Config, pod_set: PodSet) -> Resources:
    counted = config.policy.quota_rules.counted(pod_set.requests, pod_set.devices)
    return pod_set.requests if counted is None else counted


def _with_levels(config: Config, pod_set: PodSet) -> PodSet:
    """With no flavor to say, the levels are those of a Topology that has all that it names."""
    asked = pod_set.topology
    named = dict.fromkeys(filter(None, (asked.level, *(s.level for s in asked.slices))))
    if asked.levels or not named:
        return pod_set
    known = (topology.levels for _, topology in sorted(config.topologies.items()))
    levels = next((each for each in known if named.keys() <= set(each)), tuple(named))
    return replace(pod_set, topology=replace(asked, levels=levels))


def _flavors(config: Config, group: ResourceGroup, unit: list[PodSet]) -> list[Flavor]:
    """A job that says nothing of topology leaves flavors that have one to jobs that do."""
    flavors = [config.flavors[name] for name in group.flavors]
    if named := [each for each in flavors if any(each.name == pod_set.flavor for pod_set in unit)]:
        return named
    if any(pod_set.topology.mode or pod_set.topology.slices for pod_set in unit):
        return flavors
    return [flavor for flavor in flavors if not flavor.topology] or flavors


def _assign(
    config: Config, pod_set: PodSet, groups: list[ResourceGroup], flavors: Sequence[Flavor]
) -> PodSetFlavors:
    written = replace(pod_set.nodes, implied=())
    for index, flavor in enumerate(flavors):
        _check_flavor(flavor, with_flavors(written, flavors[:index]))
    nodes = with_flavors(pod_set.nodes, flavors)
    names = listing(sorted({flavor.name for flavor in flavors}))
    topologies = {flavor.topology for flavor in flavors if flavor.topology}
    if len(topologies) > 1:
        raise _MismatchError(f"flavors {names} have different topologies")
    topology = next(iter(topologies), None)
    asked = pod_set.topology
    if flavors and not (topology or asked.levels) and (asked.mode or asked.slices):
        level = asked.level or next((layer.level for layer in asked.slices), None)
        needs = f", which level {level} needs" if level else ""
        raise _MismatchError(f"flavor {names} has no topologyName{needs}")
    levels = asked.levels or (config.topologies[topology].levels if topology else ())
    amounts = _charged(config, pod_set)
    counted = None if amounts is pod_set.requests else amounts
    charged = {
        resource: flavor.name
        for group, flavor in zip(groups, flavors, strict=True)
        for resource in group.resources
        if resource == PODS or amounts.get(resource)
    }
    for group, flavor in zip(groups, flavors, strict=True):
        if flavor.name not in charged.values() and group.resources:
            charged[group.resources[0]] = flavor.name  # Free of charge, but its nodes apply.
    pod = PodFitKey(levels, nodes, pod_set.requests, pod_set.aligned)
    source = "its own topology" if asked.levels else f"Topology {topology} of flavor {names}"
    request = PodSetRequest(pod_set.name, pod, _shape(pod_set, levels, source), asked.group)
    return PodSetFlavors(request, FrozenMap(charged), topology, asked.levels, counted)


def _check_flavor(flavor: Flavor, nodes: NodeFilter) -> None:
    if taint := untolerated(flavor.taints, nodes.tolerations + flavor.tolerations):
        raise _MismatchError(f"flavor {flavor.name} has the untolerated taint {taint}")
    labels = flavor.node_labels
    for key, value in labels.items():
        if nodes.selector.get(key, value) != value:
            raise _MismatchError(
                f"flavor {flavor.name} has {key}={value}, and the job selects {nodes.selector[key]}"
            )
    if nodes.affinity and not any(
        all(need.matches(labels) for need in term.labels if need.key in labels)
        for term in nodes.affinity
    ):
        raise _MismatchError(f"the labels of flavor {flavor.name} fail the job's node affinity")


def _shape(pod_set: PodSet, levels: tuple[str, ...], topology: str) -> Shape:
    def depth(level: str) -> int:
        if level not in levels:
            raise _MismatchError(f"{topology} has no level {level}, only {listing(levels, 16)}")
        return levels.index(level) + 1

    asked = pod_set.topology
    main = depth(asked.level) if asked.level else 0
    layers = tuple((depth(layer.level), layer.size) for layer in asked.slices)
    widest = main
    for layer, (at, _) in zip(asked.slices, layers, strict=True):
        if at < widest:
            raise _MismatchError(
                f"in {topology}, slice level {layer.level} must be narrower "
                "than the level before it"
            )
        widest = at + 1
    return Shape(
        pod_set.count,
        required=main if asked.mode is Mode.REQUIRED else 0,
        preferred=main if asked.mode is Mode.PREFERRED else 0,
        layers=layers,
        scatter=asked.mode is Mode.UNCONSTRAINED or not (asked.mode or layers),
        weights=asked.weights,
    )
