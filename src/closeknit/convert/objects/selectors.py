"""Converts label selectors, node selectors, taints and tolerations to the model."""

from collections.abc import Iterable

from closeknit import model
from closeknit.apis import core, meta


def to_selector(selector: meta.LabelSelector) -> model.Selector:
    labels = sorted(selector.match_labels.items())
    equal = tuple(model.Requirement(key, "In", (value,)) for key, value in labels)
    return model.Selector(equal + _requirements(selector.match_expressions))


def to_taints(taints: Iterable[meta.Taint]) -> tuple[model.Taint, ...]:
    return tuple(model.Taint(taint.key, taint.value, taint.effect) for taint in taints)


def to_tolerations(tolerations: Iterable[meta.Toleration]) -> tuple[model.Toleration, ...]:
    return tuple(
        model.Toleration(t.key, t.operator or "Equal", t.value, t.effect, t.toleration_seconds)
        for t in tolerations
    )


def to_node_filter(spec: core.PodSpec, runtime: core.Scheduling) -> model.NodeFilter:
    """The pod's own constraints, and those that its RuntimeClass adds when it is created."""
    required = spec.affinity.node_affinity.required if spec.affinity else None
    return model.NodeFilter(
        selector=model.FrozenMap({**runtime.node_selector, **spec.node_selector}),
        affinity=None if required is None else to_node_terms(required),
        tolerations=to_tolerations((*spec.tolerations, *runtime.tolerations)),
    )


def to_node_terms(selector: core.NodeSelector) -> tuple[model.NodeTerm, ...]:
    return tuple(
        model.NodeTerm(_requirements(term.match_expressions), _requirements(term.match_fields))
        for term in selector.node_selector_terms
    )


def _requirements(
    expressions: Iterable[meta.LabelRequirement | core.NodeRequirement],
) -> tuple[model.Requirement, ...]:
    return tuple(model.Requirement(each.key, each.operator, each.values) for each in expressions)
