"""Checks that the nodes' labels form the tree that each Topology describes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import multimode

from closeknit.apis import kinds
from closeknit.convert.objects.topology_policies import levels_by_policy
from closeknit.fabric.checks.codes import Errors, Warnings
from closeknit.fabric.checks.context import CheckContext, Problem, problem
from closeknit.fabric.labels import PROVIDER_LEVELS, is_placeholder, narrowness, provider_levels
from closeknit.model import HOSTNAME, Node, count_gpus
from closeknit.model.text import listing, plural, short_level

_POLICY = kinds.TOPOLOGY_POLICY.name
_RELABEL = "Run `closeknit topology import FILE --apply`, or `kubectl label --overwrite node`."


def problems(context: CheckContext) -> Iterator[Problem]:
    for obj in context.inventory.of(kinds.TOPOLOGY):
        if topology := context.engine.topology(obj.metadata.name):
            nodes = _covered(context, topology.name, topology.levels)
            yield from _tree(f"Topology {topology.name}", topology.levels, nodes)
    policies = levels_by_policy(context.inventory.of(kinds.TOPOLOGY_POLICY))
    for name, levels in policies.items():
        # A policy may be meant for one kind of machine: that which has its closest level.
        closest = [level for level in levels if level != HOSTNAME][-1:]
        nodes = [node for node in context.nodes if node.labels.keys() >= set(closest)]
        yield from _tree(f"{_POLICY} {name}", levels, nodes or context.nodes)
    if not (context.inventory.count(kinds.TOPOLOGY) or policies):
        yield from _without_topology(context.nodes)
    yield from _shared_hostnames(context.nodes)


def _covered(context: CheckContext, name: str, levels: Sequence[str]) -> list[Node]:
    """The nodes that should carry a Topology's labels, without system nodes that have no GPU."""
    flavors = [flavor.name for flavor in context.flavors.values() if flavor.topology == name]
    selected = {node.name: node for flavor in flavors for node in context.selected[flavor]}
    nodes = list(selected.values()) if flavors else context.nodes
    if not any(count_gpus(node.allocatable) for node in nodes):
        return nodes
    above = set(levels) - {HOSTNAME}
    return [n for n in nodes if count_gpus(n.allocatable) or not above.isdisjoint(n.labels)]


def _without_topology(nodes: Sequence[Node]) -> Iterator[Problem]:
    with_gpus = [node for node in nodes if count_gpus(node.allocatable)]
    provider, levels = provider_levels([node.labels for node in with_gpus])
    if levels:
        yield from _tree(f"the {provider} labels", levels, with_gpus)
    if len(with_gpus) > 1:
        yield problem(
            Warnings.NO_TOPOLOGY,
            "There is no Topology, so jobs are placed with no regard to the network.",
            "Run `closeknit topology import` on "
            + ("these Nodes." if levels else "ibnetdiscover's output or the like, and the Nodes."),
        )


def _unlabelled(what: str, levels: Sequence[str], nodes: Sequence[Node]) -> Iterator[Problem]:
    lacking = defaultdict(list)
    for node in nodes:
        if missing := tuple(level for level in levels if level not in node.labels):
            lacking[missing].append(node.name)
    for missing, names in sorted(lacking.items()):
        text = f"These nodes are left out of {what} for lack of the label {listing(missing, 16)}"
        hint = "Check the spelling in spec.levels. " if len(names) == len(nodes) else ""
        yield problem(Errors.MISSING_LABEL, text, hint + _RELABEL, names)
    for level in levels:
        blank = {n.name: v for n in nodes if is_placeholder(v := n.labels.get(level, "set"))}
        if blank and level != HOSTNAME:
            values = listing(sorted(map(repr, set(blank.values()))))
            text = (
                f"{level} has the placeholder value {values}, which would count as one real "
                f"domain, on these nodes"
            )
            yield problem(
                Errors.PLACEHOLDER_LABEL, text, f"Remove it, or set it. {_RELABEL}", blank
            )


def _tree(what: str, levels: Sequence[str], nodes: Sequence[Node]) -> Iterator[Problem]:
    unlabelled = list(_unlabelled(what, levels, nodes))
    yield from unlabelled
    unusable = {name for each in unlabelled for name in each.objects}
    above = [level for level in levels if level != HOSTNAME]
    placed = [node for node in nodes if node.name not in unusable]
    if not (above and placed):
        return
    if inverted := list(_wrong_order(what, above, placed)):
        yield from inverted
        return
    for depth in range(2, len(above) + 1):
        yield from _strays(above[:depth], placed)
    yield from _odd_sizes(what, above, placed)


def _wrong_order(what: str, levels: Sequence[str], nodes: Sequence[Node]) -> Iterator[Problem]:
    for outer, inner in pairwise(levels):
        pairs = {(node.labels[outer], node.labels[inner]) for node in nodes}
        outers, inners = (len(set(side)) for side in zip(*pairs, strict=True))
        upside_down = len(pairs) == outers > inners
        known = next(
            (keys for keys in PROVIDER_LEVELS.values() if {outer, inner} <= set(keys)), None
        )
        ranks = narrowness(outer), narrowness(inner)
        if known:
            upside_down = known.index(outer) > known.index(inner)
        elif ranks[0] is not None and ranks[1] is not None:
            # Names repeat under different parents, so counts alone settle only a clean nesting.
            plausible = len(pairs) == inners
            upside_down = (upside_down and inners > 1) or (ranks[0] > ranks[1] and not plausible)
        if upside_down:
            yield problem(
                Errors.LEVEL_ORDER,
                f"The levels of {what} are in the wrong order: {outer} ({plural(outers, 'value')}) "
                f"comes before the wider {inner} ({plural(inners, 'value')}).",
                f"In spec.levels, weight {outer} above {inner}: the closest weighs most."
                if what.startswith(_POLICY)
                else f"In spec.levels, list {inner} before {outer}: the widest goes first.",
            )


def _domains(levels: Sequence[str], nodes: Sequence[Node]) -> dict[tuple[str, ...], list[str]]:
    domains = defaultdict(list)
    for node in nodes:
        domains[tuple(node.labels[level] for level in levels)].append(node.name)
    return domains


def _strays(levels: Sequence[str], nodes: Sequence[Node]) -> Iterator[Problem]:
    """Find a few nodes of a domain that are labelled with another parent than the rest.

    Nothing is reported where most names repeat under several parents, since that is by design.
    """
    domains = _domains(levels[-2:], nodes)
    parts = defaultdict(list)
    for (parent, name), members in sorted(domains.items()):
        parts[name].append((parent, members))
    whole = [len(each[0][1]) for each in parts.values() if len(each) == 1]
    if 2 * len(whole) < len(parts):
        return
    for name, each in parts.items():
        (home, most), *others = sorted(each, key=lambda part: -len(part[1]))
        strays = [node for _, members in others for node in members]
        if strays and len(most) + len(strays) <= max(whole) + 1:
            text = (
                f"{levels[-1]}={name} is in {short_level(levels[-2])} {home} according to "
                f"{plural(len(most), 'node')}, but in {others[0][0]} according to these"
            )
            fix = f"Correct {levels[-2]} or {levels[-1]} on those nodes. {_RELABEL}"
            codes = Errors if len(strays) < len(most) else Warnings
            yield problem(codes.CONTRADICTORY_LABELS, text, fix, strays)


def _odd_sizes(what: str, levels: Sequence[str], nodes: Sequence[Node]) -> Iterator[Problem]:
    sizes = {"/".join(path): len(members) for path, members in _domains(levels, nodes).items()}
    usual = max(multimode(sizes.values()))
    if odd := [f"{path} ({size})" for path, size in sizes.items() if size != usual]:
        yield problem(
            Warnings.ODD_SIZE,
            f"The usual {short_level(levels[-1])} of {what} has {plural(usual, 'node')}, "
            "but these differ",
            "Look for nodes that have not joined, are unplugged, or carry a neighbour's label.",
            odd,
        )


def _shared_hostnames(nodes: Sequence[Node]) -> Iterator[Problem]:
    named = _domains([HOSTNAME], [node for node in nodes if HOSTNAME in node.labels])
    for (hostname,), names in named.items():
        if len(names) > 1:
            text = f"{HOSTNAME}={hostname} is on several Nodes, so pods cannot be pinned to one"
            yield problem(
                Errors.CONTRADICTORY_LABELS, text, "Give each Node its own hostname label.", names
            )
