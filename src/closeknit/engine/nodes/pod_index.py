"""Which pods are where, by label: bound pods, and ranks that are promised but have no pod yet.

Nothing is indexed until some rule asks, so a cluster that has no such rule pays almost nothing.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from closeknit.engine.nodes.ledger import Ints, Mask, View
from closeknit.engine.nodes.node_fit import selects
from closeknit.engine.nodes.occupancy import AdmittedGang, Occupancy
from closeknit.engine.nodes.work import WorkMeter
from closeknit.model import BoundPod, Gang, Labels, NodeFilter, PodState, untolerated
from closeknit.model.pod_constraints import PodQuery, PodTerm, Spread

_MAX_MASKS = 256


class MatchedPods(NamedTuple):
    """Some pods on one node: an admitted gang's ranks, or a pod that no admission covers."""

    column: int
    pods: int
    admitted: AdmittedGang | None = None
    pod: BoundPod | None = None
    leaving: bool = False

    def shows(self, view: View) -> bool:
        if self.admitted:
            return not self.admitted.gone and view not in (View.UNMANAGED_ONLY, View.EMPTY)
        return view in (View.CURRENT, View.ALL_PODS) if self.leaving else view is not View.EMPTY

    @property
    def terminating(self) -> bool:
        return self.pod is not None and self.pod.state is not PodState.RUNNING


class _Index:
    """A mapping from any hashable mark to the keys that carry it."""

    def __init__(self) -> None:
        self.keys: dict[object, set[str]] = {}
        self._marks: dict[str, set[object]] = {}

    def set(self, key: str, marks: Iterable[object]) -> None:
        for mark in self._marks.pop(key, ()):
            self.keys[mark].remove(key)
            if not self.keys[mark]:
                del self.keys[mark]
        if distinct := set(marks):
            self._marks[key] = distinct
            for mark in distinct:
                self.keys.setdefault(mark, set()).add(key)


def _label_pairs(gang: Gang) -> Iterator[tuple[str, str]]:
    return (pair for each in gang.pod_sets for pair in gang.labels_of(each.name).items())


def order_sensitive(gang: Gang) -> list[PodQuery]:
    """The pods that could make a pinned pod of the gang unschedulable, by binding before it."""
    rules = [each.rules for each in gang.pod_sets if each.rules]
    spreads = (each for rule in rules for each in rule.spread if each.binding)
    return [
        *(term.pods for rule in rules for term in rule.affinity),
        *(each.pods for each in spreads if not each.honor_affinity or each.min_domains > 1),
    ]


class PodIndex:
    """An index of pods and admitted gangs by label, for pod affinity and spread."""

    def __init__(
        self,
        state: Occupancy,
        pods: dict[str, BoundPod],
        namespace_labels: Callable[[str], dict[str, str]],
    ) -> None:
        self._state, self._pods = state, pods
        self._namespace_labels = namespace_labels
        self._indexed = False
        self._pod_labels, self._gang_labels = _Index(), _Index()
        self._pod_terms, self._gang_terms = _Index(), _Index()
        self._domains: dict[str, Ints] = {}
        self._masks: dict[object, Mask] = {}
        self._watchers: set[str] = set()
        self._sensitive: dict[str, list[PodQuery]] = {}
        self.follows: dict[str, list[str]] = {}
        """For an admitted gang, the earlier ones whose rules count its pods, or the reverse."""
        self.may_unblock = False
        """Whether some rule's answer may have changed for the better, though no room was freed."""

    def node_changed(self) -> None:
        self._domains.clear()
        self._masks.clear()
        self.may_unblock |= bool(self._watchers)

    def pod_changed(self, old: BoundPod | None, pod: BoundPod | None) -> None:
        if old and old.anti_affinity:
            self._pod_terms.set(old.key, ())
            self.may_unblock |= pod is None or pod.state is not old.state
        if pod and pod.anti_affinity:
            self._pod_terms.set(pod.key, pod.anti_affinity)
        if self._indexed and (either := pod or old):
            self._pod_labels.set(either.key, pod.labels.items() if pod else ())
        self.may_unblock |= bool(self._watchers)

    def gang_changed(self, key: str, gang: Gang | None, *, admitted: bool, anew: bool) -> None:
        rules = [s.rules for s in gang.pod_sets if s.rules and s.rules.constrain] if gang else []
        (self._watchers.add if rules and not admitted else self._watchers.discard)(key)
        self.may_unblock |= admitted and bool(self._watchers)
        if not (rules or self._indexed or self._gang_terms.keys or self._sensitive):
            return
        self._gang_terms.set(key, (t for each in rules if admitted for t in each.anti_affinity))
        if self._indexed:
            self._gang_labels.set(key, _label_pairs(gang) if gang and admitted else ())
        if gang is None or not admitted:
            self._sensitive.pop(key, None)
            self.follows.pop(key, None)
            for earlier in self.follows.values():
                if key in earlier:
                    earlier.remove(key)
        elif anew:
            self._order_binding(gang)

    def _order_binding(self, gang: Gang) -> None:
        earlier = [
            key
            for key, queries in self._sensitive.items()
            if any(self.selects([query], gang, s.name) for query in queries for s in gang.pod_sets)
        ]
        if queries := order_sensitive(gang):
            self._sensitive[gang.key] = queries
            counted = {s.admitted for q in queries for s in self.find((q,), gang.key) if s.admitted}
            earlier += (each.gang.key for each in counted if not self.is_bound(each))
        if earlier:
            self.follows[gang.key] = sorted(set(earlier))

    def is_bound(self, admitted: AdmittedGang) -> bool:
        """Whether kube-scheduler can see all of its pods."""
        gang = admitted.gang
        ranks = Counter(admitted.admission.nodes)
        pods = (pod for node in ranks for pod in self._state.pods_on.get(node, {}).values())
        bound = Counter(
            pod.node
            for pod in pods
            if pod.gang == gang.key and pod.state is PodState.RUNNING and not pod.pending
        )
        # Nobody reports the pods of a Workload that stands alone.
        return gang.kind == "Workload" or ranks <= bound

    def matches(self, queries: Iterable[PodQuery], namespace: str, labels: Labels) -> bool:
        return all(q.selector.matches(labels) and self._covers(q, namespace) for q in queries)

    def selects(self, queries: Iterable[PodQuery], gang: Gang, pod_set: str) -> bool:
        return self.matches(queries, gang.namespace, gang.labels_of(pod_set))

    def _covers(self, query: PodQuery, namespace: str) -> bool:
        if namespace in query.namespaces or query.namespace_selector is None:
            return namespace in query.namespaces
        return query.namespace_selector.matches(self._namespace_labels(namespace))

    def terms_against(self, gang: Gang) -> tuple[PodTerm, ...]:
        """The anti-affinity terms of bound pods and admitted gangs that select any of its pods."""
        if not (self._pod_terms.keys or self._gang_terms.keys):
            return ()
        return tuple(
            term
            for term in self._pod_terms.keys | self._gang_terms.keys
            if isinstance(term, PodTerm)
            and any(self.selects([term.pods], gang, each.name) for each in gang.pod_sets)
        )

    def standing(self, gang: Gang) -> Hashable:
        """A key that is equal for like gangs whose labels the pod rules treat alike."""
        rules = [each.rules for each in gang.pod_sets if each.rules]
        terms = [term for each in rules for term in (*each.affinity, *each.anti_affinity)]
        queries = [term.pods for term in (*terms, *self.terms_against(gang))]
        queries += (spread.pods for each in rules for spread in each.spread)
        pairs = ((query, each.name) for query in queries for each in gang.pod_sets)
        return frozenset(pair for pair in pairs if self.selects(pair[:1], gang, pair[1]))

    def pods_with_term(self, term: PodTerm, other_than: str) -> list[MatchedPods]:
        """The pods that have this anti-affinity term."""
        ranks = [
            (admitted, each.name)
            for admitted in map(
                self._state.admitted.__getitem__, self._gang_terms.keys.get(term, ())
            )
            for each in admitted.gang.pod_sets
            if each.rules and term in each.rules.anti_affinity
        ]
        pods = [self._pods[key] for key in self._pod_terms.keys.get(term, ())]
        return self._matches(ranks, pods, other_than)

    def find(self, queries: tuple[PodQuery, ...], other_than: str) -> list[MatchedPods]:
        """The pods that all the queries select, but for those of one gang."""
        admitted = self._state.admitted
        if not self._indexed:
            self._indexed = True
            for key, pod in self._pods.items():
                self._pod_labels.set(key, pod.labels.items())
            for key, each in admitted.items():
                self._gang_labels.set(key, _label_pairs(each.gang))
        ranks = [
            (admitted[key], each.name)
            for key in _candidates(self._gang_labels, queries, admitted)
            for each in admitted[key].gang.pod_sets
            if self.selects(queries, admitted[key].gang, each.name)
        ]
        pods = map(self._pods.__getitem__, _candidates(self._pod_labels, queries, self._pods))
        chosen = [p for p in pods if self.matches(queries, p.key.partition("/")[0], p.labels)]
        return self._matches(ranks, chosen, other_than)

    def _matches(
        self, ranks: list[tuple[AdmittedGang, str]], pods: list[BoundPod], other_than: str
    ) -> list[MatchedPods]:
        state, found = self._state, []
        promised: Counter[tuple[AdmittedGang, int]] = Counter(
            (admitted, state.ledger.columns[node])
            for admitted, name in ranks
            for share, place in admitted.admission.placed
            if share.pod_set == name
            for node in place.nodes
        )
        present: Counter[tuple[AdmittedGang, int]] = Counter()
        for pod in pods:
            column, owner = state.ledger.column(pod.node), state.admitted.get(pod.gang or "")
            if owner and pod.state is PodState.RUNNING and column in owner.load:
                present[owner, column] += 1
            elif pod.gang != other_than:
                found.append(MatchedPods(column, 1, None, pod, state.is_leaving(pod)))
        both = (promised | present).items()
        return found + [MatchedPods(c, n, g) for (g, c), n in both if g.gang.key != other_than]

    @property
    def work(self) -> WorkMeter:
        return self._state.ledger.work

    def domains(self, key: str) -> Ints:
        """For each column, a number for its value of a label, or -1."""
        nodes = self._state.ledger.nodes
        ids = self._domains.get(key)
        if ids is None or len(ids) != len(nodes):
            values = [node.labels.get(key) if node else None for node in nodes]
            numbers = {v: n for n, v in enumerate(sorted({v for v in values if v is not None}))}
            found = [-1 if value is None else numbers[value] for value in values]
            ids = self._domains[key] = np.array(found, np.int64)
        return ids

    def included(self, spread: Spread, nodes: NodeFilter) -> Mask:
        """The columns that a spread constraint's inclusion policies let it count."""
        columns = self._state.ledger.nodes
        key = spread.honor_affinity, spread.honor_taints, nodes, len(columns)
        if key not in self._masks:
            if len(self._masks) > _MAX_MASKS:
                self._masks.clear()
            found = [
                node is not None
                and (not spread.honor_affinity or selects(nodes, node))
                and not (spread.honor_taints and untolerated(node.taints, nodes.tolerations))
                for node in columns
            ]
            self._masks[key] = np.array(found, bool)
        return self._masks[key]


def _candidates(index: _Index, queries: Iterable[PodQuery], every: Iterable[str]) -> Iterable[str]:
    needs = (need for q in queries for need in q.selector.requirements if need.operator == "In")
    lists = [[index.keys.get((need.key, value), set()) for value in need.values] for need in needs]
    if not lists:
        return every
    return set[str]().union(*min(lists, key=lambda sets: sum(map(len, sets))))
