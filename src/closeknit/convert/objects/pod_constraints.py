"""Converts a pod's affinity, topology spread and host ports to the model."""

from collections.abc import Iterable, Iterator, Mapping

from closeknit.apis.core import (
    REQUIRED_AFFINITY,
    Affinity,
    PodAffinityTerm,
    PodSpec,
    SpreadConstraint,
    WeightedPodAffinityTerm,
)
from closeknit.apis.meta import LabelSelector
from closeknit.apis.scalars import FieldError, shown
from closeknit.convert.objects.selectors import to_selector
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.model import Operator, Requirement, Selector
from closeknit.model.pod_constraints import (
    NOTHING,
    PodQuery,
    PodRules,
    PodTerm,
    Spread,
    WeightedTerm,
    host_port,
)

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_WHEN = ("DoNotSchedule", "ScheduleAnyway")


def to_rules(
    spec: PodSpec, namespace: str, labels: Mapping[str, str], field: str
) -> PodRules | None:
    """A pod's required affinity, its anti-affinity and its spread, if it has any.

    `labels` are the pod's own. Raises FieldError for what the API server would refuse.
    """
    if not (spec.affinity or spec.topology_spread_constraints):
        return None
    affinity = spec.affinity or Affinity()
    both = {"podAffinity": affinity.pod_affinity, "podAntiAffinity": affinity.pod_anti_affinity}
    for name, each in both.items():
        for index, term in enumerate(each.required):
            where = f"{field}.affinity.{name}.{REQUIRED_AFFINITY}[{index}].topologyKey"
            check_label_key(term.topology_key, where)
    for index, wish in enumerate(affinity.pod_anti_affinity.preferred):
        where = f"{field}.affinity.podAntiAffinity.{_PREFERRED}[{index}]"
        if not 1 <= wish.weight <= 100:
            raise FieldError(f"{where}.weight", f"it is {wish.weight}; make it 1 to 100")
        key = wish.pod_affinity_term.topology_key if wish.pod_affinity_term else ""
        check_label_key(key, f"{where}.podAffinityTerm.topologyKey")
    near, apart = (to_terms(each.required, namespace, labels) for each in both.values())
    spread = tuple(
        _spread(each, namespace, labels, f"{field}.topologySpreadConstraints[{index}]")
        for index, each in enumerate(spec.topology_spread_constraints)
    )
    shuns = tuple(_weighted(affinity.pod_anti_affinity.preferred, namespace, labels))
    return PodRules(near, apart, spread, shuns) if near or apart or spread or shuns else None


def _weighted(
    terms: Iterable[WeightedPodAffinityTerm], namespace: str, labels: Mapping[str, str]
) -> Iterator[WeightedTerm]:
    for each in terms:
        [term] = to_terms([each.pod_affinity_term or PodAffinityTerm()], namespace, labels)
        yield WeightedTerm(each.weight, term)


def to_terms(
    terms: Iterable[PodAffinityTerm], namespace: str, labels: Mapping[str, str]
) -> tuple[PodTerm, ...]:
    def query(term: PodAffinityTerm) -> PodQuery:
        selector = _selector(
            term.label_selector,
            *_like(labels, term.match_label_keys, "In"),
            *_like(labels, term.mismatch_label_keys, "NotIn"),
        )
        if term.namespace_selector is None:
            return PodQuery(selector, term.namespaces or (namespace,))
        return PodQuery(selector, term.namespaces, to_selector(term.namespace_selector))

    return tuple(PodTerm(term.topology_key, query(term)) for term in terms)


def host_ports(spec: PodSpec) -> dict[str, int]:
    """A pod's host ports, as resource requests.

    Host IPs are not told apart, so a port counts as taken on all of a node's addresses.
    """
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    return {
        host_port(number, port.protocol): 1
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if (number := port.host_port or (spec.host_network and port.container_port))
    }


def _like(labels: Mapping[str, str], keys: Iterable[str], how: Operator) -> Iterator[Requirement]:
    return (Requirement(key, how, (labels[key],)) for key in keys if key in labels)


def _selector(selector: LabelSelector | None, *more: Requirement) -> Selector:
    if selector is None:
        return NOTHING
    return Selector(tuple(dict.fromkeys((*to_selector(selector).requirements, *more))))


def _spread(wire: SpreadConstraint, namespace: str, labels: Mapping[str, str], at: str) -> Spread:
    if wire.max_skew < 1:
        raise FieldError(f"{at}.maxSkew", "make it 1 or more")
    if wire.when_unsatisfiable not in _WHEN:
        problem = f"{shown(wire.when_unsatisfiable)} is not {' or '.join(_WHEN)}"
        raise FieldError(f"{at}.whenUnsatisfiable", problem)
    selector = _selector(wire.label_selector, *_like(labels, wire.match_label_keys, "In"))
    return Spread(
        key=check_label_key(wire.topology_key, f"{at}.topologyKey"),
        # kube-scheduler counts no pods for an empty selector.
        pods=PodQuery(selector if selector.requirements else NOTHING, (namespace,)),
        max_skew=wire.max_skew,
        binding=wire.when_unsatisfiable == _WHEN[0],
        min_domains=wire.min_domains or 1,
        honor_affinity=wire.node_affinity_policy != "Ignore",
        honor_taints=wire.node_taints_policy == "Honor",
    )
