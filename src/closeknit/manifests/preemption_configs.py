"""Kueue's PreemptionConfig, read as a way to ask for defragmentation.

closeknit's defragmentation displaces lower-priority jobs of any queue. A rule switches it on only
if it allows at least that much, so that no job is evicted that the rule would have spared.
"""

from collections.abc import Iterator

from closeknit import model
from closeknit.manifests import wire_kueue as wire
from closeknit.manifests.wire import LabelSelector
from closeknit.model.words import listing


def to_preemption_config(obj: wire.PreemptionConfig) -> model.PreemptionConfig:
    # An unknown field might be a restriction.
    understood = not obj.metadata.unknown_fields
    asks = any(not _obstacles(rule) for rule in obj.spec.rules)
    return model.PreemptionConfig(obj.metadata.name, understood and asks)


def config_concerns(obj: wire.PreemptionConfig) -> Iterator[str]:
    if obj.metadata.unknown_fields:
        yield "it evicts nothing while it has unknown fields, which might be restrictions"
    for index, rule in enumerate(obj.spec.rules):
        name = f"rule {rule.name or index}"
        if obstacles := _obstacles(rule):
            yield f"{name} evicts nothing: closeknit does not honour {listing(obstacles)}"
            continue
        if rule.activation_policy.trigger == "Always":
            yield f"{name} evicts only for a job that has quota but no shape"
        if any(each.priority.comparison != "LessThan" for each in rule.candidate_selectors):
            yield f"{name} evicts only jobs of strictly lower priority"


def _obstacles(rule: wire.PreemptionRule) -> list[str]:
    """The parts of the rule that closeknit's defragmentation could overstep."""
    found = {
        "the InsufficientQuota trigger": rule.activation_policy.trigger == "InsufficientQuota",
        "preemptorSelector": rule.preemptor_selector != LabelSelector(),
        "preemptorPriorityClassSelector": (
            rule.preemptor_priority_class_selector != wire.ClassSelector()
        ),
    }
    narrowest = min(
        (_restrictions(each) for each in rule.candidate_selectors),
        key=len,
        default=["a rule with no candidateSelectors"],
    )
    return [name for name, present in found.items() if present] + narrowest


def _restrictions(selector: wire.CandidateSelector) -> list[str]:
    priority = selector.priority
    found = {
        f"scope {selector.scope or '(none)'}": selector.scope != "AnyClusterQueue",
        "clusterQueueSelector": selector.cluster_queue_selector != LabelSelector(),
        "labelSelector": selector.label_selector != LabelSelector(),
        "numericLabels": bool(selector.numeric_labels),
        "priority class names": bool(priority.match_names or priority.not_match_names),
        f"comparison {priority.comparison}": (
            priority.comparison not in ("", "LessThan", "LessThanOrEqual")
        ),
    }
    return [name for name, present in found.items() if present]
