"""The result that every topology reader returns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from closeknit.apis.volcano import Tier
from closeknit.model.text import listing

_MAX_NAMES = 20


@dataclass
class Reading:
    """What one input says about the network: its levels, and each host's place in them."""

    kind: str
    summary: str = ""
    levels: tuple[str, ...] = ()
    """Label keys, widest first."""
    hosts: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each host's labels, which need not all be levels."""
    adapters: dict[str, set[str]] = field(default_factory=dict)
    """Each host's RDMA devices, such as mlx5_0."""
    warnings: list[str] = field(default_factory=list)
    tiers: tuple[Tier, ...] = ()
    """The numbers and names by which Volcano's jobs ask for the levels."""

    def report(self, problem: str, names: Iterable[str]) -> None:
        """Add a warning that lists the names, unless there are none."""
        self.warnings += about(problem, names)


def about(problem: str, names: Iterable[str]) -> list[str]:
    named = sorted(set(names))
    return [f"{problem}: {listing(named, _MAX_NAMES)}"] if named else []


def tally(sizes: Iterable[int]) -> str:
    """How often each size occurs, such as `32 with 8 and 1 with 7`."""
    return listing([f"{times} with {size}" for size, times in Counter(sizes).most_common()], 8)


def nests(inner: Mapping[Any, Hashable], outer: Mapping[Any, Hashable]) -> bool:
    """Whether members that share an inner domain also share an outer one."""
    pairs = {(inner[member], outer[member]) for member in inner.keys() & outer.keys()}
    return len(pairs) == len(dict(pairs))
