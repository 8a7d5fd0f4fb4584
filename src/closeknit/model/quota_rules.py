"""The rules that turn a pod's requests into what its quota counts. Nodes are not affected."""

from collections import defaultdict
from fractions import Fraction
from math import ceil

from msgspec import Struct

from closeknit.model.gangs import ClassDevices
from closeknit.model.values import CPU, NO_LABELS, FrozenMap, Resources


class Transformation(Struct, frozen=True):
    """What is counted for each unit of one requested resource."""

    outputs: FrozenMap[Fraction]
    retain: bool = True
    multiply_by: str | None = None


class QuotaRules(Struct, frozen=True):
    """The policy's `resources`, with the meaning that they have in Kueue's Configuration."""

    excluded_prefixes: tuple[str, ...] = ()
    transformations: FrozenMap[Transformation] = FrozenMap()
    """By input resource."""
    device_classes: FrozenMap[str] = NO_LABELS
    """The resource that each device class is counted as."""
    ignores_undeclared: bool = False
    """Whether a queue admits a job that requests a resource which it does not cover."""

    def counted(self, requests: Resources, devices: tuple[ClassDevices, ...]) -> Resources | None:
        """What quota counts for one pod. None where that is just its requests."""
        if not (self.excluded_prefixes or self.transformations or devices):
            return None
        mapped = [each for each in devices if each.device_class in self.device_classes]
        kept = {n: v for n, v in requests.items() if not n.startswith(self.excluded_prefixes)}
        for each in devices:
            if each.resource in kept and (each.free or each in mapped):
                kept[each.resource] -= each.count
        total = self._transformed({name: Fraction(v, _unit(name)) for name, v in kept.items() if v})
        for each in mapped:
            total[self.device_classes[each.device_class]] += each.count
        counted = FrozenMap({name: ceil(v * _unit(name)) for name, v in total.items() if v > 0})
        return None if counted == requests else counted

    def _transformed(self, asked: dict[str, Fraction]) -> defaultdict[str, Fraction]:
        total, made = defaultdict[str, Fraction](Fraction), defaultdict[str, Fraction](Fraction)
        for name, amount in asked.items():
            rule = self.transformations.get(name)
            if rule is None or rule.retain:
                total[name] = amount
            if rule:
                scaled = amount * asked.get(rule.multiply_by or "", 1)
                for output, factor in rule.outputs.items():
                    made[output] += scaled * factor
        # A negative output is an allowance against other outputs, and never against a request.
        for name, amount in made.items():
            total[name] += max(amount, Fraction(0))
        return total


def _unit(resource: str) -> int:
    return 1000 if resource == CPU else 1
