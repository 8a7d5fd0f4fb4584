"""Derives a topology tree from cabling, in which hosts and switches can have several parents.

Hosts that share their leaves are one leaf domain. Above that, a domain of tier k is whatever can
be reached without climbing past tier k. A domain is named after the first of its top switches.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from closeknit.fabric.labels import label_value, tier_label
from closeknit.fabric.reading import Reading

T = TypeVar("T", str, int)


def group_by_leaves(attached: Mapping[str, set[str]], reading: Reading) -> dict[str, str]:
    """Each host's leaf domain, given the leaf switches that it is cabled to.

    The most common cabling patterns are grouped first, so one wrong cable joins no two domains.
    """
    wirings: dict[frozenset[str], list[str]] = defaultdict(list)
    for host, leaves in attached.items():
        wirings[frozenset(leaves)].append(host)
    owner: dict[str, int] = {}
    group_of: dict[frozenset[str], int] = {}
    ambiguous, crossed = [], []
    for wiring in sorted(wirings, key=lambda w: (-len(wirings[w]), -len(w), sorted(w))):
        unclaimed = wiring - owner.keys()
        claims = Counter(owner[leaf] for leaf in wiring - unclaimed).most_common()
        (best, most), (_, second) = [*claims, (0, 0), (0, 0)][:2]
        if len(unclaimed) > most or (len(unclaimed) == most and len(wirings[wiring]) > 1):
            group_of[wiring] = len(group_of)
        elif most > second:
            group_of[wiring] = best
            crossed += wirings[wiring] if second else []
        else:
            ambiguous += wirings[wiring]
            continue
        owner |= dict.fromkeys(unclaimed, group_of[wiring])
    owned: dict[int, set[str]] = defaultdict(set)
    for leaf, group in owner.items():
        owned[group].add(leaf)
    short = [h for w, group in group_of.items() if not owned[group] <= w for h in wirings[w]]
    reading.report("Not placed, as they are cabled equally to several leaf groups", ambiguous)
    reading.report("Placed by most of their links, but also cabled to another leaf group", crossed)
    reading.report("Placed, but short of a link that their neighbours have", {*short} - {*crossed})
    _report_missing_rails(list(owned.values()), reading)
    return {host: min(owned[group]) for w, group in group_of.items() for host in wirings[w]}


def _report_missing_rails(groups: list[set[str]], reading: Reading) -> None:
    """Warn of groups with few leaves. A dead leaf affects all their hosts, so none stands out."""
    for usual, times in Counter(map(len, groups)).most_common(1):
        if 2 * times > len(groups):
            fewer = (f"{min(each)} ({len(each)})" for each in groups if len(each) < usual)
            reading.report(f"Leaf groups with fewer than the usual {usual} leaves", fewer)


def place_hosts(
    attached: Mapping[str, set[str]],
    links: Collection[tuple[str, str]],
    tiers: Mapping[str, int],
    reading: Reading,
) -> None:
    """Fill in the reading's levels and hosts. Leaves are of tier 1."""
    domain_of = group_by_leaves(attached, reading)
    # A host's rails meet in the host, even where no switch joins them.
    rails = {(domain_of[host], leaf) for host in domain_of for leaf in attached[host]}
    paths = {domain: [domain] for domain in domain_of.values()}
    top = max((max(2, tiers[a], tiers[b]) for a, b in links), default=1)
    for tier in range(2, top + 1):
        below = [(a, b) for a, b in links if max(tiers[a], tiers[b]) <= tier]
        for part in components([*rails, *below]):
            name = min(part, key=lambda switch: (-tiers.get(switch, 1), switch))
            for domain in part & paths.keys():
                paths[domain].insert(0, name)
    if paths:
        reading.levels = tuple(map(tier_label, range(top, 0, -1)))
    for host, domain in domain_of.items():
        values = map(label_value, paths[domain])
        reading.hosts[host] = dict(zip(reading.levels, values, strict=True))


def neighbours(links: Iterable[tuple[T, T]]) -> dict[T, set[T]]:
    found: dict[T, set[T]] = defaultdict(set)
    for one, other in links:
        found[one].add(other)
        found[other].add(one)
    return found


def distances(starts: Iterable[T], near: Mapping[T, set[T]]) -> dict[T, int]:
    """Breadth-first distances to everything that can be reached. The starts are at 1."""
    found: dict[T, int] = {}
    edge, distance = set(starts), 1
    while edge:
        found |= dict.fromkeys(edge, distance)
        edge = {other for one in edge for other in near.get(one, ()) if other not in found}
        distance += 1
    return found


def components(links: Iterable[tuple[T, T]]) -> list[set[T]]:
    near = neighbours(links)
    parts: list[set[T]] = []
    seen: set[T] = set()
    for start in near:
        if start not in seen:
            parts.append(set(distances([start], near)))
            seen |= parts[-1]
    return parts
