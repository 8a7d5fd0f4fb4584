"""Amounts of resources, and the hashable mapping that holds them and labels."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

V = TypeVar("V")

CPU = "cpu"
PODS = "pods"
HOSTNAME = "kubernetes.io/hostname"

ACCELERATOR_SUFFIXES = ("/gpu", "/tpu", "/gaudi", "/neuron")
_BINARY_UNITS = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


class FrozenMap(dict[str, V]):
    """A dict that is never changed once built, so that it can be part of a cache key."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash


Labels: TypeAlias = FrozenMap[str]
Resources: TypeAlias = FrozenMap[int]
"""CPU in thousandths of a core; everything else in whole units, rounded up."""

NO_LABELS: Labels = FrozenMap()
NO_RESOURCES: Resources = FrozenMap()


def is_gpu(resource: str) -> bool:
    return resource.endswith(ACCELERATOR_SUFFIXES)


Amounts: TypeAlias = dict[tuple[str, str], int]
"""Quota, by flavor and resource."""


def count_gpus(resources: Mapping[str, int]) -> int:
    total = 0  # It is called several times for each decision, and a generator is twice as slow.
    for name, amount in resources.items():
        if name.endswith(ACCELERATOR_SUFFIXES):
            total += amount
    return total


def format_amount(resource: str, amount: int) -> str:
    """Spell an amount as a Kubernetes quantity."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")):
        for suffix, unit in _BINARY_UNITS:
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return str(amount)


def add_usage(usage: Amounts, count: int, requests: Resources, flavors: FrozenMap[str]) -> None:
    for resource, flavor in flavors.items():
        if amount := count * (1 if resource == PODS else requests.get(resource, 0)):
            usage[flavor, resource] = usage.get((flavor, resource), 0) + amount
