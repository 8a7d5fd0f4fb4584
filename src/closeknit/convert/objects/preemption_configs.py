"""Converts Kueue's PreemptionConfig to the model, as a request for defragmentation.

Defragmentation evicts jobs of lower priority for one that has quota but fits no topology domain. A
rule narrows that and never widens it, so no job is evicted that the rule would have spared.
"""

from collections.abc import Iterator

from closeknit import model
from closeknit.apis import kueue as wire
from closeknit.apis.meta import LabelSelector
from closeknit.convert.objects.selectors import to_selector
from closeknit.model.preemption_rules import (
    GangSelector,
    NumericLabel,
    PreemptionRule,
    PreemptionScope,
)


def to_preemption_config(obj: wire.PreemptionConfig) -> model.PreemptionConfig:
    rules = tuple(_rules(obj))
    # An unknown field might be a restriction.
    asks = bool(rules) and not obj.metadata.unknown_fields
    return model.PreemptionConfig(
        obj.metadata.name, asks, () if PreemptionRule() in rules else rules
    )


def labels_read(obj: wire.PreemptionConfig) -> frozenset[str]:
    """The keys of the job labels that its rules test."""
    keys = set()
    for each in _rules(obj):
        terms = (*each.preemptors.labels.requirements, *each.victims.labels.requirements)
        keys |= {term.key for term in terms} | {number.key for number in each.numbers}
    return frozenset(keys)


def config_warnings(obj: wire.PreemptionConfig) -> Iterator[str]:
    if obj.metadata.unknown_fields:
        yield "it evicts nothing while it has unknown fields, which might be restrictions"
    for index, rule in enumerate(obj.spec.rules):
        name, trigger = f"rule {rule.name or index}", rule.activation_policy.trigger
        if trigger == "InsufficientQuota":
            yield f"{name} evicts nothing: closeknit does not honour the {trigger} trigger"
            continue
        if not rule.candidate_selectors:
            yield f"{name} evicts nothing: it has no candidateSelectors"
        elif trigger == "Always":
            yield f"{name} evicts only for a job that has quota but no room in the shape it needs"
        for at, each in enumerate(rule.candidate_selectors):
            if obstacle := _obstacle(each):
                yield f"{name} evicts nothing through candidateSelectors[{at}]: {obstacle}"
            elif each.priority.comparison != "LessThan":
                yield f"{name} evicts only jobs of strictly lower priority"


def _obstacle(selector: wire.CandidateSelector) -> str | None:
    if selector.scope not in PreemptionScope.__members__:
        known = ", ".join(PreemptionScope.__members__)
        return f"scope {selector.scope or '(none)'} is not one of {known}"
    if selector.priority.comparison not in ("", "LessThan", "LessThanOrEqual"):
        return f"closeknit does not honour the priority comparison {selector.priority.comparison}"
    return None


def _rules(obj: wire.PreemptionConfig) -> Iterator[PreemptionRule]:
    for rule in obj.spec.rules:
        if rule.activation_policy.trigger == "InsufficientQuota":
            continue
        preemptors = _gangs(rule.preemptor_selector, rule.preemptor_priority_class_selector)
        for each in rule.candidate_selectors:
            if _obstacle(each) is None:
                yield PreemptionRule(
                    preemptors,
                    PreemptionScope[each.scope],
                    to_selector(each.cluster_queue_selector),
                    _gangs(each.label_selector, each.priority),
                    tuple(map(_numeric, each.numeric_labels)),
                )


def _numeric(n: wire.NumericLabel) -> NumericLabel:
    return NumericLabel(n.key, n.fallback_value, n.comparison, n.min_value, n.max_value)


def _gangs(labels: LabelSelector, classes: wire.ClassSelector) -> GangSelector:
    return GangSelector(to_selector(labels), classes.match_names, classes.not_match_names)
