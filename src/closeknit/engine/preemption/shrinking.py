"""Preemption that takes only the last ranks of elastic gangs, where that costs less.

Each elastic gang is offered to the ordinary search in pieces: a core, whose loss is the whole
gang's eviction, and for each pod set the ranks beyond its minimum.
"""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from closeknit.engine.cache.what_if import what_if
from closeknit.engine.nodes.ledger import Ledger
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.preemption.cost import DISTURBANCE, eviction_price
from closeknit.engine.preemption.preemptor import AdmissionPlan, Preemptor
from closeknit.engine.quota.accounts import Account
from closeknit.model import Admission, Cause
from closeknit.model.gangs import Placed
from closeknit.model.sizes import step_of


class Tail(AdmittedGang):
    """The ranks of one pod set from `keeps` on, as a victim of their own."""

    __slots__ = ("keeps", "pod_set", "whole")

    def __init__(self, ledger: Ledger, whole: AdmittedGang, pod_set: str, keeps: int) -> None:
        part = next(each for each in whole.admission.placed if each[0].pod_set == pod_set)
        ranks = Admission.of(whole.queue, [_ranks(part, slice(keeps, None))], whole.at)
        super().__init__(ledger, whole.gang, ranks, whole.booked)
        self.whole, self.pod_set, self.keeps = whole, pod_set, keeps


def _ranks(part: Placed, ranks: slice) -> Placed:
    share, place = part
    nodes = place.nodes[ranks]
    return replace(share, count=len(nodes)), replace(place, nodes=nodes)


def shrunk(admission: Admission, keeps: dict[str, int]) -> Admission:
    """The admission with only the first so many ranks of the pod sets named."""
    parts = [
        _ranks(each, slice(keeps[each[0].pod_set])) if each[0].pod_set in keeps else each
        for each in admission.placed
    ]
    return Admission.of(admission.quota.cluster_queue, parts, admission.quota.at)


def smaller_sizes(admitted: AdmittedGang) -> dict[str, range]:
    """The counts that each pod set may be shrunk to, the smallest first."""
    gang, found = admitted.gang, {}
    if not gang.elastic or not admitted.admission.is_whole:
        return {}
    ranks = {share.pod_set: len(place.nodes) for share, place in admitted.admission.placed}
    for pod_set in gang.pod_sets:
        if scaling := gang.elastic.get(pod_set.name):
            step = step_of(gang, pod_set)
            if sizes := range(-(-scaling.least // step) * step, ranks.get(pod_set.name, 0), step):
                found[pod_set.name] = sizes
    return found


class Shrinker(Preemptor):
    """A preemptor whose victims may be `Tail`s. It plans nothing where none would be."""

    def plan(self) -> AdmissionPlan | None:
        self._pieces: dict[AdmittedGang, list[AdmittedGang]] = {}
        self._whole: dict[AdmittedGang, AdmittedGang] = {}
        if not self._may_shrink_any() or (plan := super().plan()) is None:
            return None
        victims = {self._whole.get(each, each): cause for each, cause in plan.victims.items()}
        for covered in [v for v in victims if isinstance(v, Tail) and v.whole in victims]:
            del victims[covered]
        tails = [each for each in victims if isinstance(each, Tail)]
        if not tails or not self._allowed(victims):
            return None
        for tail in sorted(tails, key=self._price, reverse=True):
            cause = victims.pop(tail)
            victims[self._trimmed(tail, list(victims))] = cause
        # Where the search hurried, its own placement may be the only one that is known.
        return self._plan_for(victims, self._place_without(victims) or plan.placed)

    def _may_shrink_any(self) -> bool:
        sides = (*self._attempt.account.path[:-1], None)
        return any(
            any(self._eligibility.grounds(each, within) for within in sides) and smaller_sizes(each)
            for each in filter(self._could_regrow, self._state.elastic.values())
        )

    def _could_regrow(self, admitted: AdmittedGang) -> bool:
        """Growth asks no admission check, so a gang that has one would stay small for good."""
        flavors = admitted.admission.quota.flavors
        return not self._state.config.checks_for(admitted.queue, flavors, admitted.gang)

    def _allowed(self, victims: dict[AdmittedGang, Cause]) -> bool:
        """Whether the rules that allowed a gang's core to go allow all of it to."""
        if not any(each in victims for each in self._whole.values()):
            return True
        strategies = self._attempt.policy.preemption_strategies
        return any(
            self._eligibility.causes(victims, within, strategies) == victims
            for within in (*self._attempt.account.path[:-1], None)
        )

    def _grounds(
        self, within: Account | None, has_quota: Callable[[], bool]
    ) -> dict[AdmittedGang, list[Cause]]:
        grounds = super()._grounds(within, has_quota)
        return {piece: why for each, why in grounds.items() for piece in self._split(each)}

    def _split(self, whole: AdmittedGang) -> list[AdmittedGang]:
        keeps = {name: sizes[0] for name, sizes in smaller_sizes(whole).items()}
        if not (keeps and self._could_regrow(whole)):
            return [whole]
        if whole not in self._pieces:
            ledger = self._state.ledger
            core = AdmittedGang(ledger, whole.gang, shrunk(whole.admission, keeps), whole.booked)
            self._whole[core] = whole
            self._pieces[whole] = [core, *(Tail(ledger, whole, *each) for each in keeps.items())]
        return self._pieces[whole]

    def _price(self, victim: AdmittedGang) -> int:
        if isinstance(victim, Tail):  # Its pods lose their work, but nobody's run stops.
            price = eviction_price(victim, self._attempt.policy.checkpoints, self._attempt.now)
            return price - DISTURBANCE + victim.admission.quota.pods
        return super()._price(self._whole.get(victim, victim))

    def _trimmed(self, tail: Tail, others: list[AdmittedGang]) -> Tail:
        """The shortest tail that does as much for the waiting gang."""
        state, account, flavors = self._state, self._attempt.account, self._flavors
        with what_if(state, [*others, tail]):
            distance = account.distance(flavors.usage)

        def suffices(keeps: int) -> bool:
            with what_if(state, [*others, Tail(state.ledger, tail.whole, tail.pod_set, keeps)]):
                has_quota = self._has_quota() and account.distance(flavors.usage) <= distance
                return has_quota and gang_fits(self._node_set, flavors.requests)

        sizes = smaller_sizes(tail.whole)[tail.pod_set][::-1]
        keeps = sizes[bisect_left(sizes, True, hi=len(sizes) - 1, key=suffices)]
        return Tail(state.ledger, tail.whole, tail.pod_set, keeps)
