"""Predicts the tolerations and node selectors that Kubernetes' admission plugins give to a pod.

The plugins are ExtendedResourceToleration, PodTolerationRestriction, PodNodeSelector and
RuntimeClass. No API says which are switched on, so a namespace's annotation is taken at its word.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from closeknit.apis import keys
from closeknit.apis.core import Namespace, PodSpec, Scheduling
from closeknit.apis.meta import Toleration
from closeknit.apis.scalars import FieldError, shown
from closeknit.convert.objects.requests import is_extended


class NamespaceRules(NamedTuple):
    """What a namespace's annotations add to its pods, and which tolerations they allow."""

    node_selector: tuple[tuple[str, str], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    whitelist: tuple[Toleration, ...] = ()
    problem: str | None = None
    """Why the annotations could not be read, in which case none of them counts."""

    def allows(self, toleration: Toleration) -> bool:
        return not self.whitelist or any(_covers(each, toleration) for each in self.whitelist)


def to_namespace_rules(namespace: Namespace) -> NamespaceRules:
    try:
        return _parse(namespace.metadata.annotations)
    except FieldError as error:
        return NamespaceRules(problem=f"{error}; its rules for pods are not taken into account")


def _parse(notes: Mapping[str, str]) -> NamespaceRules:
    selector: dict[str, str] = {}
    for key in keys.NAMESPACE_SELECTORS:
        for term in filter(str.strip, notes.get(key, "").split(",")):
            label, equals, value = term.partition("=")
            if not equals:
                raise FieldError(key, f"{shown(term)} is not of the form label=value")
            selector[label.strip()] = value.strip()
    defaults, whitelist = (
        _tolerations(notes.get(key, ""), key) for key in keys.NAMESPACE_TOLERATIONS
    )
    return NamespaceRules(tuple(selector.items()), defaults, whitelist)


def _tolerations(text: str, key: str) -> tuple[Toleration, ...]:
    try:
        return msgspec.json.decode(text or "[]", type=tuple[Toleration, ...] | None) or ()
    except (msgspec.DecodeError, RecursionError) as error:
        raise FieldError(key, f"it is not a JSON list of tolerations: {error}") from None


def implied_tolerations(resources: Iterable[str], rules: NamespaceRules) -> tuple[Toleration, ...]:
    """The namespace's default tolerations, and one for each extended resource that a pod asks for.

    GKE, for one, taints its GPU nodes with the name of the resource, and relies on the latter.
    """
    devices = sorted(filter(is_extended, resources))
    own = (Toleration(name, "Exists", effect="NoSchedule") for name in devices)
    return tuple(filter(rules.allows, (*rules.tolerations, *own)))


def scheduling_problems(
    spec: PodSpec, field: str, runtime: Scheduling, rules: NamespaceRules
) -> Iterator[str]:
    """Why a pod would be refused for its node selector or its tolerations."""
    selected = dict(spec.node_selector)
    for source, pairs in (
        ("its namespace", rules.node_selector),
        (f"RuntimeClass {spec.runtime_class_name}", runtime.node_selector.items()),
    ):
        for key, value in pairs:
            if selected.setdefault(key, value) != value:
                yield f"{field} selects {key}={selected[key]}, and {source} selects {key}={value}"
    for each in (*spec.tolerations, *runtime.tolerations):
        if not rules.allows(each):
            taint = each.key or "every taint"
            yield f"{field} tolerates {taint}, which its namespace's tolerationsWhitelist forbids"


def _covers(wide: Toleration, narrow: Toleration) -> bool:
    most, asked = wide.toleration_seconds, narrow.toleration_seconds
    if wide.effect == "NoExecute" and most is not None and (asked is None or asked > most):
        return False
    if wide.operator == "Exists":
        matches = wide.key in ("", narrow.key)
    else:
        same = (wide.key, wide.value) == (narrow.key, narrow.value)
        matches = wide == narrow or (same and narrow.operator == "Equal")
    return matches and wide.effect in ("", narrow.effect)
