"""The pod rules that keep a waiting gang from starting, or an admitted one from binding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.pod_index import MatchedPods
from closeknit.engine.placement.affinity import Rules
from closeknit.engine.placement.domain_limits import by_domain
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest
from closeknit.model import FrozenMap
from closeknit.model.pod_constraints import PodRules, exclusive
from closeknit.model.refusals import RuleUnmet
from closeknit.model.text import listing, plural


class _Rule(NamedTuple):
    text: str
    alone: Rules
    pods: list[MatchedPods]
    """Those that the rule counts against the gang."""


def rule_unmet(node_set: NodeSet, requests: Sequence[PodSetRequest]) -> RuleUnmet | None:
    """The rule that refuses a gang for which there is room."""
    rules = node_set.rules
    if rules is None or gang_fits(node_set, requests):
        return None
    if not gang_fits(structs.replace(node_set, rules=None), requests):
        return None
    each_rule = list(_each_rule(rules))
    culprit = next(
        (s for s in each_rule if not gang_fits(structs.replace(node_set, rules=s.alone), requests)),
        None,
    )
    blamed = [culprit] if culprit else each_rule
    pods = [each for rule in blamed for each in rule.pods]
    names = {("job", each.admitted.gang.ref) for each in pods if each.admitted}
    names |= {("pod", each.pod.key) for each in pods if each.pod}
    empty = NodeSet(node_set.fit_cache, View.EMPTY, rules=culprit.alone if culprit else rules)
    hopeless = not names and not gang_fits(empty, requests)
    return RuleUnmet(tuple(each.text for each in blamed), tuple(sorted(names)), hopeless)


def _each_rule(rules: Rules) -> Iterator[_Rule]:
    for term in rules.opposing:
        text = f"other pods' podAntiAffinity to {term.pods} by {term.key}"
        yield _Rule(text, replace(rules, own={}, opposing=(term,)), rules.pods_with_term(term))
    for name, own in rules.own.items():
        whose = f"pod set {name}'s" if len(rules.gang.pod_sets) > 1 else "its"
        parts = [
            (f"podAntiAffinity to {t.pods} by {t.key}", PodRules(anti_affinity=(t,)), [t.pods])
            for t in own.anti_affinity
        ]
        for each in own.spread:
            if each.binding:
                text = f"topologySpreadConstraint of maxSkew {each.max_skew} over {each.key}"
                parts.append((text, PodRules(spread=(each,)), [each.pods]))
        if own.affinity:
            terms = [f"{term.pods} by {term.key}" for term in own.affinity if not term.meaning]
            texts = [f"podAffinity to {listing(terms)}"] if terms else []
            texts += (term.meaning for term in own.affinity if term.meaning)
            parts.append((" and ".join(texts), PodRules(own.affinity), []))
        for text, part, queries in parts:
            found = (match for query in queries for match in rules.find(query))
            pods = [match for match in found if not (part.spread and match.terminating)]
            yield _Rule(f"{whose} {text}", replace(rules, own={name: part}, opposing=()), pods)


def inside_nodes(state: State, request: PodSetRequest, view: View) -> Iterator[str]:
    """Sentences on nodes that have room, but not the NUMA zones or what a node has one of."""
    fit_cache, pod = state.fit_cache, request.pod
    shared = {name: amount for name, amount in pod.requests.items() if not exclusive(name)}
    plain = structs.replace(pod, requests=FrozenMap(shared), aligned=())
    if plain == pod:
        return
    roomy = fit_cache.fit(plain, view).copy()
    zoned = fit_cache.fit(structs.replace(plain, aligned=pod.aligned), view)
    if nodes := int(np.count_nonzero(zoned < roomy)):
        yield (
            f"On {plural(nodes, 'node')}, the kubelet's topology policy would refuse pods "
            "that there is room for: they do not fit its NUMA zones."
        )
    for name in sorted(pod.requests.keys() - shared.keys()):
        fit = fit_cache.fit(structs.replace(plain, requests=FrozenMap(shared | {name: 1})), view)
        if (fit < roomy).any():
            taken = int(np.count_nonzero((fit == 0) & (roomy > 0)))
            rest = f", and {plural(taken, 'node')} with room cannot give it" if taken else ""
            yield f"Only one pod on a node can have {exclusive(name)}{rest}."


def terminating_conflicts(state: State, admitted: AdmittedGang) -> list[str]:
    """Pods on their way out that kube-scheduler would still hold against the gang's."""
    rules = Rules.of(state.pod_index, admitted.gang)
    if rules is None:
        return []
    found: list[MatchedPods] = []
    for share, place in admitted.admission.placed:
        own = rules.own.get(share.pod_set, PodRules())
        pods = np.zeros(len(state.ledger.nodes), np.int64)
        pods[[state.ledger.columns[name] for name in place.nodes]] = 1
        nearby = [
            (t.key, rules.pods_with_term(t))
            for t in rules.opposing
            if rules.selects(share.pod_set, t.pods)
        ]
        nearby += ((term.key, rules.find(term.pods)) for term in own.anti_affinity)
        nearby += (
            (each.key, [s for s in rules.find(each.pods) if not s.terminating])
            for each in own.spread
            if each.binding
        )
        for key, matches in nearby:
            ids = state.pod_index.domains(key)
            used = by_domain(ids, pods)
            found += (each for each in matches if each.leaving and used[ids[each.column]])
        # While a selected pod exists anywhere, the first of the gang may not start afresh.
        anchors = rules.find(*(term.pods for term in own.affinity)) if own.affinity else []
        found += anchors if all(each.leaving for each in anchors) else ()
    return sorted({each.pod.key for each in found if each.pod})


def must_bind_first(state: State, key: str) -> list[str]:
    """The gangs that must bind first, as its rules count their pods or theirs count its."""
    earlier = (state.admitted[each] for each in state.pod_index.follows.get(key, ()))
    return [admitted.gang.ref for admitted in earlier if not state.pod_index.is_bound(admitted)]
