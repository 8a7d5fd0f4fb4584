"""Merges the readings of several inputs into one, with a single order of topology levels."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from closeknit.errors import InputError
from closeknit.fabric.reading import Reading, about, nests
from closeknit.model.text import listing

_Domains: TypeAlias = dict[str, tuple[str, ...]]
"""Each host's domain at one level, as its whole path."""


def combine(named: Sequence[tuple[str, Reading]]) -> Reading:
    """Merge readings, each paired with the name of its input.

    The reading that places the most hosts sets the levels. The others add the levels that nest in
    those.
    """
    whole = Reading("combined")
    chains: dict[tuple[str, ...], set[str]] = {}
    sources: dict[tuple[str, str], str] = {}
    for name, reading in named:
        for host, devices in reading.adapters.items():
            whole.adapters.setdefault(host, set()).update(devices)
        if _repeats(name, reading, whole, sources):
            continue
        for host, labels in reading.hosts.items():
            whole.hosts.setdefault(host, {}).update(labels)
            sources |= {(host, key): name for key in labels}
        if reading.levels:
            chains.setdefault(reading.levels, set()).update(reading.hosts)
    if chains:
        base = max(chains, key=lambda chain: (len(chains[chain]), len(chain)))
        order = {level: _domains(whole.hosts, chains[base], base, level) for level in base}
        for chain in chains:
            for level in (level for level in chain if level not in order):
                order = _with_level(order, chain, level, whole)
        whole.levels = tuple(order)
    return whole


def _domains(
    labels: Mapping[str, Mapping[str, str]], hosts: set[str], chain: tuple[str, ...], level: str
) -> _Domains:
    keys = chain[: chain.index(level) + 1]
    return {host: tuple(labels[host].get(key, "") for key in keys) for host in hosts}


def _repeats(
    name: str, reading: Reading, whole: Reading, sources: Mapping[tuple[str, str], str]
) -> bool:
    """Whether a reading only gives known domains new names. Raises InputError on a conflict."""
    clashes = sorted(
        (host, key)
        for host, labels in reading.hosts.items()
        for key, value in labels.items()
        if whole.hosts.get(host, {}).get(key, value) != value
    )
    if not clashes:
        return False
    earlier, hosts = sources[clashes[0]], set(reading.hosts)
    for key in dict.fromkeys(key for _, key in clashes):
        if key in reading.levels and hosts <= whole.hosts.keys():
            ours, theirs = (_domains(r.hosts, hosts, reading.levels, key) for r in (reading, whole))
            if nests(ours, theirs) and nests(theirs, ours):
                continue
        differing = listing([host for host, each in clashes if each == key])
        raise InputError(
            f"{name}: it contradicts {earlier} about {key} of {differing}; leave one out"
        )
    whole.warnings.append(f"{name}: Not used, as it groups the hosts just as {earlier} does")
    return True


def _with_level(
    order: dict[str, _Domains], chain: tuple[str, ...], level: str, whole: Reading
) -> dict[str, _Domains]:
    hosts = set(next(iter(order.values())))
    if lacking := [host for host in hosts if level not in whole.hosts[host]]:
        whole.warnings += about(f"{level} is a label but not a level, as these lack it", lacking)
        return order
    domains = _domains(whole.hosts, hosts, chain, level)
    wider = {key: each for key, each in order.items() if nests(domains, each)}
    narrower = {key: each for key, each in order.items() if key not in wider}
    if crossed := [key for key, each in narrower.items() if not nests(each, domains)]:
        whole.warnings.append(f"{level} is a label but not a level, as it cuts across {crossed[0]}")
        return order
    return {**wider, level: domains, **narrower}
