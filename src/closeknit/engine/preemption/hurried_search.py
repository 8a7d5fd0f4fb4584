"""The search for victims that is made when there is no time to compare sets of them.

It places the gang once with many candidates gone, and then puts back each that is not in the way of
that placement. So it takes only a few costly tests, and still evicts no gang needlessly.
"""

from collections.abc import Callable

from closeknit.engine.cache.what_if import WhatIf
from closeknit.engine.nodes.ledger import Load, accumulate
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.work import SECOND
from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.quota.flavor_assigner import FlavorAssignment

FOR_NARROWING = SECOND // 15


class HurriedSearch:
    """Finds one set of gangs whose going gives a gang its quota and room."""

    def __init__(
        self,
        scenario: WhatIf,
        node_set: NodeSet,
        flavors: FlavorAssignment,
        has_quota: Callable[[], bool],
    ) -> None:
        self._scenario, self._node_set, self._has_quota = scenario, node_set, has_quota
        self._requests, self._ledger = flavors.requests, node_set.fit_cache.ledger
        self._conflicting = set(node_set.rules.conflicting_gangs() if node_set.rules else ())

    def among(
        self, pool: list[AdmittedGang], likely: int
    ) -> tuple[list[AdmittedGang], Placed] | None:
        """The victims and the placement.

        `pool` is in the order in which gangs should go, and its first `likely` may well suffice.
        """
        gangs = self._narrowed(pool, likely)
        nodes = self._node_set.avoiding([column for each in gangs for column in each.load])
        self._scenario.without(gangs)
        placed = place_gang(nodes, self._requests) if self._has_quota() else None
        return None if placed is None else (self._in_the_way(gangs, placed), placed)

    def _narrowed(self, pool: list[AdmittedGang], likely: int) -> list[AdmittedGang]:
        """The first gangs of the pool: as few as a short bisection shows to be enough."""
        work, too_few, enough = self._ledger.work, 0, len(pool)
        with work.at_most(min(FOR_NARROWING, work.allowance / 2)):
            while enough - too_few > 1 and enough != likely:
                middle = likely if too_few < likely < enough else (too_few + enough) // 2
                self._scenario.without(pool[:middle])
                if self._has_quota() and gang_fits(self._node_set, self._requests):
                    enough = middle
                else:
                    too_few = middle
        return pool[:enough]

    def _in_the_way(self, gangs: list[AdmittedGang], placed: Placed) -> list[AdmittedGang]:
        """Put back each gang that leaves the placement its room, rules and quota, last first."""
        load: Load = {}
        for request in self._requests:
            for column, vector in self._node_set.load(request, placed[request.name]).items():
                accumulate(load.setdefault(column, {}), vector)
        near = [g for g in gangs if g in self._conflicting or not load.keys().isdisjoint(g.load)]
        self._scenario.without(near)
        if self._has_quota():
            gangs = near
        self._scenario.without(gangs)
        for admitted in reversed(gangs):
            self._scenario.restore(admitted)
            if not (self._has_quota() and self._may_stay(admitted, placed, load)):
                self._scenario.remove(admitted)
        return [admitted for admitted in gangs if admitted.gone]

    def _may_stay(self, admitted: AdmittedGang, placed: Placed, load: Load) -> bool:
        nodes, requests = self._node_set, self._requests
        shared = load.keys() & admitted.load.keys()
        for column in shared:
            self._ledger.work.spend(15)
            spare = self._ledger.spare_on(nodes.view, list(load[column]), column)
            if any(spare[row] < amount for row, amount in load[column].items()):
                return False
        for request in (each for each in requests if each.pod.aligned and shared):
            fit = nodes.fit(request)
            if any(fit[position] < count for position, count in placed[request.name].items()):
                return False
        if nodes.rules is None or admitted not in self._conflicting:
            return True
        self._ledger.work.spend(len(requests) * (200 + len(self._ledger.nodes) // 5))
        pods = {each.name: nodes.pods(each, placed[each.name]) for each in requests}
        return nodes.rules.accepts(requests, pods, nodes.view)
