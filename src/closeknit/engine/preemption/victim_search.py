"""Find the cheapest set of gangs whose going lets another gang start.

Preemption and reservation both ask this, with different prices. The lowest tier that suffices is
found first. Within it, each domain gives a guess, which is completed and then stripped of every
gang that can be spared. Where few gangs are involved, branch and bound then makes it exact.
A search whose allowance of work runs low gives the best set so far, or else hurries to find one.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import WhatIf, what_if
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import Placed, gang_fits
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.preemption.hurried_search import FOR_NARROWING, HurriedSearch
from closeknit.engine.preemption.victim_seeds import VictimSeeder
from closeknit.engine.quota.flavor_assigner import FlavorAssignment

_REFINED = 4
"""Guesses that are refined once one of them has worked."""
_RETRIES = 12
"""Rounds that set aside gangs which may not all go together."""
_OPTIONAL_RETRIES = 2
EXACT_UP_TO = 12
_COSTLY_FROM = 50
"""With fewer candidates than this, rounds are quick and are not counted."""
_CHECKS = 3_000
"""What a search may spend on improving an answer, or on looking past a failed guess."""


class Candidate(NamedTuple):
    """The cost of removing a gang. Lower tiers are used up first, and prices decide within one."""

    tier: tuple[float, ...]
    price: int


@dataclass
class Goal:
    """What a set of victims must achieve: quota and room for one choice of flavors."""

    node_set: NodeSet
    flavors: FlavorAssignment
    has_quota: Callable[[], bool]
    """Called while the set is removed from the ledger."""
    excess: Callable[[Collection[AdmittedGang]], Collection[AdmittedGang]] = lambda _: ()
    """The members of a set that may not be evicted with the rest. Called with none removed."""
    placed: Placed | None = None
    """Set by a hurried search. Its set of victims makes room for just this placement."""

    def has_room(self) -> bool:
        return gang_fits(self.node_set, self.flavors.requests)


def cheapest_sets(
    state: State,
    goal: Goal,
    candidates: dict[AdmittedGang, Candidate],
    *,
    exact: bool = True,
    optional: bool = False,
) -> list[list[AdmittedGang]]:
    """A few sets that work and have no gang to spare, cheapest first.

    An `optional` search only tries to better a set that the caller has, and gives up sooner.
    """
    ordered = sorted(candidates, key=lambda v: (candidates[v].price, -v.at, v.gang.key))
    work = state.ledger.work
    with what_if(state) as scenario, work.at_most(work.allowance):
        search = _Search(scenario, goal, {v: candidates[v].price for v in ordered}, exact)
        began = work.spent
        if not search.works(ordered):
            return []
        for_hurrying = FOR_NARROWING + 2 * (work.spent - began)
        with work.at_most(work.allowance - for_hurrying):
            return _by_tier(search, {v: candidates[v].tier for v in ordered}, optional)
        if search.found or optional:
            return search.found
        return search.hurry(sorted(ordered, key=lambda victim: candidates[victim].tier))
    return []


def _by_tier(
    search: "_Search", tier_of: dict[AdmittedGang, tuple[float, ...]], optional: bool
) -> list[list[AdmittedGang]]:
    def pool(tier: tuple[float, ...]) -> list[AdmittedGang]:
        return [victim for victim, own in tier_of.items() if own <= tier]

    tiers = sorted(set(tier_of.values())) or [()]
    lowest = bisect_left(tiers, True, hi=len(tiers) - 1, key=lambda t: search.works(pool(t)))
    for tier in tiers[lowest:]:
        # There can be a tier for each queue. Once enough have failed, only the last is tried.
        if search.rounds >= _RETRIES and not optional and tier != tiers[-1]:
            continue
        if optional and search.rounds >= _OPTIONAL_RETRIES:
            break
        if found := search.among(pool(tier), _OPTIONAL_RETRIES if optional else _RETRIES):
            return found
    return []


class _Search:
    def __init__(
        self, scenario: WhatIf, goal: Goal, prices: dict[AdmittedGang, int], exact: bool
    ) -> None:
        self._scenario, self._goal, self._prices, self._exact = scenario, goal, prices, exact
        self._rank = {victim: rank for rank, victim in enumerate(prices)}
        simple = len(goal.flavors.requests) == 1 and not goal.node_set.rules
        self._checks = _CHECKS // (1 if simple else 20)
        self.rounds = 0
        """How many costly rounds of guessing it has made."""
        self.found: list[list[AdmittedGang]] = []
        """The sets that its guesses have given so far."""
        self._best_guess: set[AdmittedGang] = set()

    def works(self, gangs: Collection[AdmittedGang]) -> bool:
        self._scenario.without(gangs)
        return self._works()

    def _works(self) -> bool:
        self._checks -= 1
        return self._goal.has_quota() and self._goal.has_room()

    def _price(self, gangs: Iterable[AdmittedGang]) -> int:
        return sum(self._prices[victim] for victim in gangs)

    def _excess(self, gangs: Collection[AdmittedGang]) -> Collection[AdmittedGang]:
        self._scenario.without(())
        return self._goal.excess(gangs)

    def among(self, pool: list[AdmittedGang], retries: int) -> list[list[AdmittedGang]]:
        found: list[list[AdmittedGang]] = []
        allowed, costly = pool, len(self._prices) >= _COSTLY_FROM
        for _ in range(retries if costly else _RETRIES):
            if not self.works(allowed):
                break
            self.rounds += costly
            found, excess = self._refine(allowed)
            if found or not excess or self._checks < 0:
                break
            allowed = [victim for victim in allowed if victim not in excess]
        few = pool if len(pool) <= EXACT_UP_TO else {v for gangs in found for v in gangs}
        if self._exact and len(few) <= EXACT_UP_TO:
            better = self._branch_and_bound(few, self._price(found[0]) if found else None)
            if better is not None:
                found.insert(0, better)
        return found

    def hurry(self, pool: list[AdmittedGang]) -> list[list[AdmittedGang]]:
        goal = self._goal
        search = HurriedSearch(self._scenario, goal.node_set, goal.flavors, goal.has_quota)
        pool = sorted(pool, key=lambda victim: victim not in self._best_guess)
        while found := search.among(pool, len(self._best_guess.intersection(pool))):
            gangs, placed = found
            if not (excess := set(self._excess(gangs))):
                goal.placed = placed
                return [sorted(gangs, key=self._rank.__getitem__)]
            pool = [victim for victim in pool if victim not in excess]
        return []

    def _refine(
        self, pool: list[AdmittedGang]
    ) -> tuple[list[list[AdmittedGang]], set[AdmittedGang]]:
        prices = {victim: self._prices[victim] for victim in pool}
        node_set, guesses = self._goal.node_set, []
        seeders = [VictimSeeder(node_set, each, prices) for each in self._goal.flavors.requests]
        self._scenario.without(())
        for seeder in seeders:
            guesses.append(sorted(seeder.guesses(), key=self._price))
            if len(seeders) > 1:
                node_set.fit_cache.ledger.work.spend(8 * len(pool))
        # Each pod set's guesses alone, and then the best of each together.
        starts = [guess for each in guesses for guess in each]
        if len(guesses) != 1:
            starts.insert(0, [victim for each in guesses for victim in each[0]])
        self._best_guess = set(starts[0] if starts else ())
        found: list[list[AdmittedGang]] = []
        excess: set[AdmittedGang] = set()
        distinct = dict.fromkeys(frozenset(start) for start in starts)
        for tried, start in enumerate(distinct):
            if tried and (self._checks < 0 or (found and tried >= _REFINED)):
                break
            # Stripping a large set is costly, and seldom saves more than a part of its price.
            if found and len(start) > EXACT_UP_TO and self._price(start) >= self._price(found[0]):
                break
            gangs = self._stripped(self._completed(start, pool))
            # Under a spread constraint, evicting more can make things worse.
            if self._goal.node_set.rules and not self.works(gangs):
                continue
            if over := self._excess(gangs):
                excess.update(over)
            elif gangs not in found:
                found = self.found = sorted([*found, gangs], key=self._price)
        return found, excess

    def _completed(
        self, start: frozenset[AdmittedGang], pool: list[AdmittedGang]
    ) -> list[AdmittedGang]:
        if self.works(start):
            return list(start)
        rest = [victim for victim in pool if victim not in start]
        if self._goal.has_room():
            usage = self._goal.flavors.usage
            rest = [victim for victim in rest if not usage.keys().isdisjoint(victim.usage)]
        enough = bisect_left(range(len(rest)), True, key=lambda n: self.works([*start, *rest[:n]]))
        return [*start, *rest[:enough]]

    def _stripped(self, gangs: list[AdmittedGang]) -> list[AdmittedGang]:
        """Put back each gang that can be spared, costliest first.

        After some successes in a row, ever more are put back at once, since each test is costly.
        """
        self._scenario.without(gangs)
        ordered = sorted(gangs, key=self._rank.__getitem__, reverse=True)
        at = run = 0
        while batch := ordered[at : at + max(1, run // 2)]:
            for victim in batch:
                self._scenario.restore(victim)
            if self._works():
                self._checks -= len(batch) - 1
                at, run = at + len(batch), run + len(batch)
                continue
            for victim in batch:
                self._scenario.remove(victim)
            self._checks += len(batch) > 1
            at, run = at + (len(batch) == 1), 0
        return sorted(self._scenario.gone, key=self._rank.__getitem__)

    def _branch_and_bound(
        self, few: Collection[AdmittedGang], bound: int | None
    ) -> list[AdmittedGang] | None:
        gangs = sorted(few, key=self._rank.__getitem__, reverse=True)
        best: list[AdmittedGang] | None = None
        forbidden: list[set[AdmittedGang]] = []

        def explore(index: int, taken: list[AdmittedGang], price: int) -> None:
            """`taken` and all from `index` on would work together."""
            nonlocal best, bound
            if self._checks < 0 or (bound is not None and price >= bound):
                return
            if any(each.issubset(taken) for each in forbidden):
                return  # It would have gangs to spare.
            if index == len(gangs):
                if self._excess(taken):
                    forbidden.append(set(taken))
                else:
                    best, bound = taken[::-1], price
                return
            if self.works([*taken, *gangs[index + 1 :]]):
                explore(index + 1, taken, price)
            explore(index + 1, [*taken, gangs[index]], price + self._prices[gangs[index]])

        if self.works(gangs):
            explore(0, [], 0)
        return best
