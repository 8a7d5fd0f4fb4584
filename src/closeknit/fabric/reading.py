"""What one input says about the fabric."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from closeknit.model.text import listing, plural

_MAX_NAMES = 20


@dataclass
class Reading:
    kind: str
    summary: str = ""
    levels: tuple[str, ...] = ()
    """Widest first."""
    hosts: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each host's labels, which need not all be levels."""
    adapters: dict[str, set[str]] = field(default_factory=dict)
    """Each host's RDMA devices, such as mlx5_0."""
    warnings: list[str] = field(default_factory=list)

    def report(self, problem: str, names: Iterable[str]) -> None:
        """A warning, if anything has this problem."""
        self.warnings += about(problem, names)


def about(problem: str, names: Iterable[str]) -> list[str]:
    named = sorted(set(names))
    return [f"{problem}: {listing(named, _MAX_NAMES)}"] if named else []


def count(number: int, noun: str) -> str:
    irregular = {"switch": "switches", "leaf": "leaves"}
    head, space, last = noun.rpartition(" ")
    if number != 1 and last in irregular:
        return f"{number} {head}{space}{irregular[last]}"
    return plural(number, noun)


def tally(sizes: Iterable[int]) -> str:
    """`32 with 8 and 1 with 7`."""
    return listing([f"{times} with {size}" for size, times in Counter(sizes).most_common()], 8)
