"""The rules of a Kueue PreemptionConfig, which narrow who may evict whom to defragment."""

import operator
import re
from enum import IntEnum

from msgspec import Struct

from closeknit.model.gangs import Gang
from closeknit.model.selectors import Selector
from closeknit.model.values import Labels

COMPARISONS = {
    "LessThan": operator.lt,
    "LessThanOrEqual": operator.le,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqual": operator.ge,
}


class PreemptionScope(IntEnum):
    """The narrowest thing that two gangs share, under Kueue's names for the scopes."""

    WithinLocalQueue = 0
    WithinClusterQueue = 1
    WithinParentCohort = 2
    WithinCohortTree = 3
    AnyClusterQueue = 4


class GangSelector(Struct, frozen=True):
    """A selector of gangs by their labels and priority class."""

    labels: Selector = Selector()
    classes: tuple[str, ...] = ()
    """Empty for any priority class."""
    but_classes: tuple[str, ...] = ()

    def include(self, gang: Gang) -> bool:
        named = not self.classes or gang.priority_class in self.classes
        barred = gang.priority_class in self.but_classes
        return named and not barred and self.labels.matches(gang.labels)


class NumericLabel(Struct, frozen=True):
    """A condition on the value of a numeric label of the victim."""

    key: str
    fallback: int | None = None
    comparison: str | None = None
    """Of the victim's value to the preemptor's."""
    least: int | None = None
    most: int | None = None

    def allows(self, preemptor: Gang, victim: Gang) -> bool:
        mine, theirs = self._value(preemptor), self._value(victim)
        if theirs is None or (self.least is not None and theirs < self.least):
            return False
        if self.most is not None and theirs > self.most:
            return False
        if self.comparison is None:
            return True
        return mine is not None and bool(COMPARISONS[self.comparison](theirs, mine))

    def _value(self, gang: Gang) -> int | None:
        text = gang.labels.get(self.key, "")
        return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else self.fallback


class PreemptionRule(Struct, frozen=True):
    """One rule on which gangs may evict which. The default allows everything."""

    preemptors: GangSelector = GangSelector()
    scope: PreemptionScope = PreemptionScope.AnyClusterQueue
    queues: Selector = Selector()
    victims: GangSelector = GangSelector()
    numbers: tuple[NumericLabel, ...] = ()

    def covers(self, preemptor: Gang, victim: Gang, scope: PreemptionScope, queue: Labels) -> bool:
        """`queue` is the labels of the victim's ClusterQueue."""
        return (
            scope <= self.scope
            and self.preemptors.include(preemptor)
            and self.victims.include(victim)
            and self.queues.matches(queue)
            and all(each.allows(preemptor, victim) for each in self.numbers)
        )
