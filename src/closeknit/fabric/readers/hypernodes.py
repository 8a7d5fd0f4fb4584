"""Reads Volcano's HyperNodes, which form a tree of network domains in numbered tiers.

A HyperNode may select Nodes by pattern or by label, and its members may be in other files. So the
tree is built only after every input, and the cluster's Nodes, have been read.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from closeknit.apis.meta import Count, LabelSelector, Name
from closeknit.apis.volcano import Tier
from closeknit.convert.objects.selectors import to_selector
from closeknit.errors import InputError
from closeknit.fabric.labels import label_value, tier_label
from closeknit.fabric.reading import Reading
from closeknit.model import Node
from closeknit.model.text import listing, plural

_MAX_TIERS = 15
"""A Topology has at most 16 levels, and the last is the hostname."""
_GO_SYNTAX = {
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9A-Fa-f",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:word:]": r"\w",
    r"\z": r"\Z",
}
"""What Go's regular expressions have and Python's spell differently."""


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt field is an error, since it would silently move Nodes to another domain."""


class _Exact(_Strict):
    name: Name


class _Regex(_Strict):
    pattern: Name


class _Labels(LabelSelector, frozen=True, forbid_unknown_fields=True):
    pass


class _Selector(_Strict):
    exact_match: _Exact | None = None
    regex_match: _Regex | None = None
    label_match: _Labels | None = None


class _Member(_Strict):
    type: Literal["Node", "HyperNode"]
    selector: _Selector


class _Spec(_Strict):
    tier: Count
    tier_name: str | None = None
    members: list[_Member] | None = None


class _Metadata(msgspec.Struct):
    name: Name


class _Document(msgspec.Struct, rename="camel"):
    api_version: Literal["topology.volcano.sh/v1alpha1"]
    kind: Literal["HyperNode"]
    metadata: _Metadata
    spec: _Spec


class _HyperNode(NamedTuple):
    name: str
    spec: _Spec
    file: str

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.file}: HyperNode {self.name}: {problem}")


def recognises(document: Mapping[str, Any]) -> bool:
    """Either field is enough, so that a slip in the other is an error and leaves no gap."""
    group, kind = document["apiVersion"].partition("/")[0], document["kind"]
    return bool(group == "topology.volcano.sh" or kind == "HyperNode")


def read(documents: Iterable[tuple[str, Any]], nodes: Mapping[str, Node]) -> Reading:
    """Build the tree from HyperNodes, each paired with its file's name. Raises InputError."""
    tree = _decode(documents)
    tiers = sorted({each.spec.tier for each in tree.values()})
    summary = f"{plural(len(tree), 'HyperNode')} in {plural(len(tiers), 'tier')}"
    reading = Reading("Volcano HyperNodes", summary, tuple(map(tier_label, reversed(tiers))))
    if len(tiers) > _MAX_TIERS:
        top = max(tree.values(), key=lambda each: each.spec.tier)
        raise top.error(f"spec.tier: there are {len(tiers)} tiers; keep {_MAX_TIERS} at most")
    reading.tiers = _named_tiers(tree.values())
    parents, holders = _link(tree, nodes, reading)
    leafless, rootless = [], []
    for host, own in holders.items():
        path = _path(host, own, parents)
        leafless += [host] if path[0].spec.tier > tiers[0] else []
        rootless += [path[-1].name] if path[-1].spec.tier < tiers[-1] else []
        reading.hosts[host] = {}
        for tier in reversed(tiers):
            # Where its tree skips a tier, the domain below stands for it, as Volcano allows.
            below = [host, *(each.name for each in path if each.spec.tier <= tier)]
            reading.hosts[host][tier_label(tier)] = label_value(below[-1])
    reading.report(
        f"Each is a domain of its own at tier {tiers[0]}, as no HyperNode of that tier holds it",
        leafless,
    )
    reading.report("Each is a domain of its own at the higher tiers, as it has no parent", rootless)
    if not reading.hosts:
        reading.levels = ()
    return reading


def _decode(documents: Iterable[tuple[str, Any]]) -> dict[str, _HyperNode]:
    tree: dict[str, _HyperNode] = {}
    for file, document in documents:
        try:
            found = msgspec.convert(document, _Document)
        except msgspec.ValidationError as error:
            meta = document.get("metadata")
            name = meta.get("name") if isinstance(meta, dict) else None
            problem, _, field = str(error).partition(" - at `$.")
            where = f"{field.rstrip('`')}: " if field else ""
            raise InputError(f"{file}: HyperNode {name or '(unnamed)'}: {where}{problem}") from None
        each = _HyperNode(found.metadata.name, found.spec, file)
        if (earlier := tree.setdefault(each.name, each)).spec != each.spec:
            raise each.error(f"spec: it differs from its namesake in {earlier.file}; keep one")
    return dict(sorted(tree.items()))


def _named_tiers(tree: Collection[_HyperNode]) -> tuple[Tier, ...]:
    names: dict[str, _HyperNode] = {}
    for each in (each for each in tree if each.spec.tier_name):
        first = names.setdefault(each.spec.tier_name or "", each)
        if first.spec.tier != each.spec.tier:
            raise each.error(
                f"spec.tierName: {each.spec.tier_name} is tier {each.spec.tier} here and tier "
                f"{first.spec.tier} in {first.name}; give each tier its own name"
            )
    named = {(each.spec.tier, name) for name, each in names.items()}
    unnamed = {each.spec.tier for each in tree} - {tier for tier, _ in named}
    pairs = sorted(named | {(tier, "") for tier in unnamed})
    return tuple(Tier(tier, tier_label(tier), name) for tier, name in pairs)


def _link(
    tree: Mapping[str, _HyperNode], nodes: Mapping[str, Node], reading: Reading
) -> tuple[dict[str, _HyperNode], dict[str, list[_HyperNode]]]:
    """Each HyperNode's parent, and the HyperNodes that list each host."""
    parents: dict[str, _HyperNode] = {}
    holders: dict[str, list[_HyperNode]] = defaultdict(list)
    absent, idle = [], []
    for each in tree.values():
        idle += [] if each.spec.members else [f"{each.name} spec.members"]
        for index, member in enumerate(each.spec.members or ()):
            field = f"spec.members[{index}]"
            selected = _select(each, member, f"{field}.selector", tree, nodes)
            idle += [] if selected else [f"{each.name} {field}"]
            for name in selected:
                if member.type == "Node":
                    holders[name].append(each)
                elif name not in tree:
                    absent.append(f"{name} (in {each.name})")
                elif (tier := tree[name].spec.tier) >= each.spec.tier:
                    # This also rules out every cycle.
                    raise each.error(
                        f"{field}: its member {name} is of tier {tier}, which is not below its own "
                        f"tier of {each.spec.tier}; a member must be of a lower tier"
                    )
                elif (other := parents.setdefault(name, each)) is not each:
                    raise each.error(
                        f"{field}: {name} is also a member of {other.name}; give it one parent"
                    )
    reading.report("These member HyperNodes are in no input", absent)
    reading.report("These select nothing", idle)
    return parents, holders


def _select(
    owner: _HyperNode,
    member: _Member,
    field: str,
    tree: Mapping[str, _HyperNode],
    nodes: Mapping[str, Node],
) -> list[str]:
    """The names of the Nodes or HyperNodes that one member stands for."""
    exact, regex, labels = msgspec.structs.astuple(member.selector)
    if [exact, regex, labels].count(None) != 2:
        raise owner.error(f"{field}: give exactly one of exactMatch, regexMatch and labelMatch")
    if exact:
        return [exact.name]
    pattern = _compile(owner, regex.pattern, f"{field}.regexMatch.pattern") if regex else None
    if member.type == "HyperNode":
        if pattern is None:
            raise owner.error(f"{field}.labelMatch: it can select only members of type Node")
        lower = (each.name for each in tree.values() if each.spec.tier < owner.spec.tier)
        return list(filter(pattern.search, lower))
    if not nodes:
        raise owner.error(
            f"{field}: it selects Nodes by {'pattern' if pattern else 'label'}, and no input has "
            "any; add the output of `kubectl get nodes -o yaml`, or use --diff or --apply"
        )
    if pattern:
        return list(filter(pattern.search, nodes))
    selector = to_selector(labels)
    return [name for name, node in nodes.items() if selector.matches(node.labels)]


def _compile(owner: _HyperNode, pattern: str, field: str) -> re.Pattern[str]:
    for go, python in _GO_SYNTAX.items():
        pattern = pattern.replace(go, python)
    if unknown := re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise owner.error(f"{field}: closeknit does not know {unknown[0]}; list the characters")
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise owner.error(f"{field}: it is not a regular expression: {error}") from None


def _path(host: str, own: list[_HyperNode], parents: Mapping[str, _HyperNode]) -> list[_HyperNode]:
    """The HyperNodes that hold a host, narrowest first. They must lie on one path to a root."""
    path = [min(own, key=lambda each: each.spec.tier)]
    while parent := parents.get(path[-1].name):
        path.append(parent)
    if others := [each for each in own if not any(each is step for step in path)]:
        both = listing([path[0].name, others[0].name])
        raise others[0].error(f"spec.members: Node {host} is in both {both}; keep it in one")
    return path
