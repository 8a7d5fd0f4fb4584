"""Pod affinity, anti-affinity and spread for one gang, with kube-scheduler's meaning.

A released pod is pinned to its node, which hides every other node from a spread constraint that
honours node affinity. So such a constraint is kept here as it was meant, without the pin, and also
as kube-scheduler will see it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeAlias

import numpy as np

from closeknit.engine.nodes.ledger import Ints, Mask, View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.pod_index import MatchedPods, PodIndex
from closeknit.engine.placement.domain_limits import (
    ANY,
    Batch,
    Bounds,
    Tally,
    binds_in_any_order,
    by_domain,
)
from closeknit.engine.placement.request import PodSetRequest
from closeknit.model import HOSTNAME, Gang
from closeknit.model.pod_constraints import PodQuery, PodRules, PodTerm, Spread

Pods: TypeAlias = Mapping[str, Ints]
"""For some pod sets, the pods on each column."""

_NO_RULES = PodRules()


@dataclass(frozen=True)
class Rules:
    """The pod affinity, anti-affinity and spread rules that bear on one gang.

    It caches its lookups, so it is valid only while nothing but `what_if` changes the state.
    """

    pod_index: PodIndex
    gang: Gang
    own: Mapping[str, PodRules]
    opposing: tuple[PodTerm, ...]
    """Other pods' anti-affinity terms that select its pods."""
    placed: Pods | None = None
    """Its pods that have nodes already. None while each pod set is checked alone."""
    _found: dict[Hashable, list[MatchedPods]] = field(default_factory=dict)

    @staticmethod
    def of(pod_index: PodIndex, gang: Gang) -> "Rules | None":
        own = {s.name: s.rules for s in gang.pod_sets if s.rules and s.rules.constrain}
        opposing = pod_index.terms_against(gang)
        return Rules(pod_index, gang, own, opposing) if own or opposing else None

    def beside(self, placed: Pods) -> "Rules":
        return replace(self, placed=placed)

    def find(self, *queries: PodQuery) -> list[MatchedPods]:
        if queries not in self._found:
            self._found[queries] = self.pod_index.find(queries, self.gang.key)
        return self._found[queries]

    def pods_with_term(self, term: PodTerm) -> list[MatchedPods]:
        if term not in self._found:
            self._found[term] = self.pod_index.pods_with_term(term, self.gang.key)
        return self._found[term]

    def selects(self, pod_set: str, *queries: PodQuery) -> bool:
        return self.pod_index.selects(queries, self.gang, pod_set)

    def anchors(self) -> set[AdmittedGang]:
        """The admitted gangs that it must be near, and so must not evict or wait out."""
        return {s.admitted for queries in self._wanted() for s in self.find(*queries) if s.admitted}

    def _wanted(self) -> list[list[PodQuery]]:
        return [[t.pods for t in each.affinity] for each in self.own.values() if each.affinity]

    def attracted_to(self, other: Gang) -> bool:
        """Whether a required pod affinity of this gang selects the other's pods."""
        pairs = product(self._wanted(), other.pod_sets)
        return any(self.pod_index.selects(queries, other, each.name) for queries, each in pairs)

    def conflicting_gangs(self) -> list[AdmittedGang]:
        """The admitted gangs that may be in its way from nodes that it would not use itself."""
        queries = [t.pods for each in self.own.values() for t in each.anti_affinity]
        queries += (spread.pods for each in self.own.values() for spread in each.spread)
        found = [*map(self.find, queries), *map(self.pods_with_term, self.opposing)]
        return [each.admitted for matches in found for each in matches if each.admitted]

    def placement_order(self, pod_set: str) -> tuple[bool, bool]:
        """Pod sets are placed after those that their rules depend on."""
        rules = self.own.get(pod_set, _NO_RULES)
        needs_others = not self.selects(pod_set, *(term.pods for term in rules.affinity))
        return needs_others, bool(rules.affinity or rules.spread)

    def bounds(self, request: PodSetRequest, view: View) -> Bounds:
        name, rules = request.name, self.own.get(request.name, _NO_RULES)
        bounds = Bounds(np.full(len(self.pod_index.domains(HOSTNAME)), ANY))
        for term in self.opposing:
            if self.selects(name, term.pods):
                self._keep_from(bounds, term.key, self._total(self.pods_with_term(term), view))
        for other, pods in (self.placed or {}).items():
            for term in self.own.get(other, _NO_RULES).anti_affinity:
                if self.selects(name, term.pods):
                    self._keep_from(bounds, term.key, pods)
        for term in rules.anti_affinity:
            self._repel(bounds, request, term, view)
        if rules.affinity:
            self._attract(bounds, request, rules.affinity, view)
        for spread in rules.spread:
            self._spread(bounds, request, spread, view)
        return bounds

    def accepts(self, requests: Sequence[PodSetRequest], pods: Pods, view: View) -> bool:
        """Whether each pod set's rules still hold with all the others in place."""
        return all(
            self.beside({name: each for name, each in pods.items() if name != request.name})
            .bounds(request, view)
            .allows(pods[request.name])
            for request in requests
        ) and self.binds(requests, pods, view)

    def binds(self, requests: Sequence[PodSetRequest], pods: Pods, view: View) -> bool:
        """Whether the pods get past the spread constraints that see through the pin."""
        strict = [
            (spread, request)
            for request in requests
            for spread in self.own.get(request.name, _NO_RULES).spread
            if spread.binding and not spread.honor_affinity
        ]
        if len({spread for spread, _ in strict}) < 2:
            return True
        tallies = [self._tally(request, spread, view)[0] for spread, request in strict]
        batches: Counter[Batch] = Counter()
        for name, counts in pods.items():
            obeys = tuple(i for i, (_, request) in enumerate(strict) if request.name == name)
            counted = tuple(i for i, (s, _) in enumerate(strict) if self.selects(name, s.pods))
            for column in np.flatnonzero(counts).tolist():
                domains = tuple(int(tally.ids[column]) for tally in tallies)
                batches[Batch(domains, obeys, counted)] += int(counts[column])
        return binds_in_any_order(tallies, batches, self.pod_index.work)

    def _total(self, matches: Iterable[MatchedPods], view: View) -> Ints:
        pods = np.zeros(len(self.pod_index.domains(HOSTNAME)), np.int64)
        for each in matches:
            if each.shows(view):
                pods[each.column] += each.pods
        return pods

    def _count(
        self, queries: Sequence[PodQuery], view: View, skip: Callable[[MatchedPods], bool]
    ) -> Ints:
        pods = self._total((each for each in self.find(*queries) if not skip(each)), view)
        for name, counts in (self.placed or {}).items():
            if self.selects(name, *queries):
                pods += counts
        return pods

    def _near(self, key: str, pods: Ints) -> Mask:
        ids = self.pod_index.domains(key)
        return by_domain(ids, pods)[ids] > 0

    def _keep_from(self, bounds: Bounds, key: str, pods: Ints) -> None:
        bounds.caps[self._near(key, pods)] = 0

    def _repel(self, bounds: Bounds, request: PodSetRequest, term: PodTerm, view: View) -> None:
        self._keep_from(bounds, term.key, self._count([term.pods], view, lambda _: False))
        if request.shape.count > 1 and self.selects(request.name, term.pods):
            ids = self.pod_index.domains(term.key)
            bounds.caps[(ids >= 0) & (bounds.caps > 1)] = 1
            if np.count_nonzero(ids >= 0) > ids.max(initial=-1) + 1:
                bounds.apart.append(ids)

    def _attract(
        self, bounds: Bounds, request: PodSetRequest, terms: Sequence[PodTerm], view: View
    ) -> None:
        """Only a pod that every term selects counts. With none, pods like it may start anywhere."""
        queries, labels = [t.pods for t in terms], [self.pod_index.domains(t.key) for t in terms]
        for ids in labels:
            bounds.caps[ids < 0] = 0
        siblings = (each.name for each in self.gang.pod_sets if each.name != request.name)
        hopeful = self.placed is None and any(self.selects(name, *queries) for name in siblings)
        if hopeful or view is View.EMPTY:
            return
        seen = View.CURRENT if view is View.UNMANAGED_ONLY else view
        pods = self._count(queries, seen, lambda each: each.leaving)
        near = [self._near(term.key, pods) for term in terms]
        if any(mask.any() for mask in near) or not self.selects(request.name, *queries):
            bounds.caps *= np.logical_and.reduce(near)
        elif request.shape.count > 1:
            bounds.together += labels

    def _tally(self, request: PodSetRequest, spread: Spread, view: View) -> tuple[Tally, Ints]:
        """With the pods that it counts on each node."""
        included = self.pod_index.included(spread, request.pod.nodes)
        for other in self.own[request.name].spread:
            if other.binding == spread.binding:
                included = included & (self.pod_index.domains(other.key) >= 0)
        ids = self.pod_index.domains(spread.key)
        pods = self._count([spread.pods], view, lambda each: each.terminating) * included
        eligible = by_domain(ids, included.astype(np.int64)) > 0
        if np.count_nonzero(eligible) < spread.min_domains:
            eligible[:] = False
        return Tally(ids, by_domain(ids, pods), eligible, spread.max_skew), pods

    def _spread(self, bounds: Bounds, request: PodSetRequest, spread: Spread, view: View) -> None:
        tally, pods = self._tally(request, spread, view)
        counts_itself = self.selects(request.name, spread.pods)
        if not spread.binding:
            bounds.soft_spreads += [tally] * counts_itself
            return
        bounds.caps[tally.ids < 0] = 0
        if spread.honor_affinity and spread.min_domains > 1:
            # Pinned, it sees one node: too few domains, so the minimum is zero.
            spare = spread.max_skew - pods
            bounds.caps = np.minimum(bounds.caps, spare.clip(0) if counts_itself else ANY)
            bounds.caps[spare < 0] = 0
        if counts_itself and request.shape.count > 1:
            bounds.spreads.append(tally)
        else:
            full = tally.counts + counts_itself > tally.floor(tally.counts) + tally.skew
            bounds.caps[full[tally.ids]] = 0
