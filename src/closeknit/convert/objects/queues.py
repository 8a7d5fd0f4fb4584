"""Converts Kueue's configuration kinds to the model. Each conversion raises FieldError."""

from fractions import Fraction
from functools import partial
from math import ceil

from closeknit import model
from closeknit.apis import keys
from closeknit.apis import kueue as wire
from closeknit.apis.scalars import FieldError, Quantity, in_units, parse_quantity, shown
from closeknit.convert.objects.run_times import to_run_times
from closeknit.convert.objects.selectors import to_selector, to_taints, to_tolerations
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.convert.objects.usage_history import to_queue_history
from closeknit.model.admission_checks import CheckRule
from closeknit.model.cautions import Caution, Concern
from closeknit.model.decay import DecayedUsage
from closeknit.model.queues import StoredUsage
from closeknit.model.text import listing


def to_topology(obj: wire.Topology) -> model.Topology:
    levels = tuple(level.node_label for level in obj.spec.levels)
    for index, level in enumerate(levels):
        field = f"spec.levels[{index}].nodeLabel"
        check_label_key(level, field)
        if level in levels[:index]:
            raise FieldError(field, f"{level} is listed twice")
        if level == model.HOSTNAME and index < len(levels) - 1:
            raise FieldError(field, f"{level} can only be last; list levels widest first")
    return model.Topology(obj.metadata.name, levels)


def to_flavor(obj: wire.ResourceFlavor) -> model.Flavor:
    return model.Flavor(
        name=obj.metadata.name,
        node_labels=model.FrozenMap(obj.spec.node_labels),
        taints=to_taints(obj.spec.node_taints),
        tolerations=to_tolerations(obj.spec.tolerations),
        topology=obj.spec.topology_name or None,
        quota_only=_is_quota_only(obj),
    )


def _is_quota_only(obj: wire.ResourceFlavor) -> bool:
    value = obj.metadata.annotations.get(keys.PLACEMENT)
    field = f"metadata.annotations[{keys.PLACEMENT}]"
    if value not in (None, keys.QUOTA_ONLY):
        raise FieldError(field, f"{shown(value)} is not {keys.QUOTA_ONLY}")
    if value and obj.spec.topology_name:
        problem = "a flavor with a spec.topologyName is always placed; remove one of the two"
        raise FieldError(field, problem)
    return value is not None


def to_local_queue(obj: wire.LocalQueue) -> model.LocalQueue:
    return model.LocalQueue(
        namespace=obj.metadata.namespace,
        name=obj.metadata.name,
        cluster_queue=obj.spec.cluster_queue,
        stop=model.StopPolicy(obj.spec.stop_policy),
        weight=_weight(obj.spec.fair_sharing),
    )


def to_stored_usage(obj: wire.LocalQueue) -> StoredUsage | None:
    stored = obj.status.fair_sharing.admission_fair_sharing_status
    if stored is None or stored.last_update is None:
        return None
    field = "status.fairSharing.admissionFairSharingStatus.consumedResources"
    amounts = {
        name: float(parse_quantity(amount, f"{field}[{name}]"))
        for name, amount in (stored.consumed_resources or {}).items()
    }
    usage = DecayedUsage(stored.last_update.timestamp(), model.FrozenMap(amounts))
    return StoredUsage(obj.metadata.namespace, obj.metadata.name, usage)


def to_cohort(obj: wire.Cohort) -> model.Cohort:
    return model.Cohort(
        name=obj.metadata.name,
        parent=obj.spec.parent_name or None,
        resource_groups=_resource_groups(obj.spec.resource_groups, lends_own_only=False),
        weight=_weight(obj.spec.fair_sharing),
    )


def to_cluster_queue(obj: wire.ClusterQueue) -> model.ClusterQueue:
    spec, selector = obj.spec, obj.spec.namespace_selector
    mode = spec.admission_scope and spec.admission_scope.admission_mode
    return model.ClusterQueue(
        name=obj.metadata.name,
        resource_groups=_resource_groups(spec.resource_groups, lends_own_only=True),
        namespace_selector=None if selector is None else to_selector(selector),
        cohort=spec.cohort_name or None,
        strategy=_strategy(obj),
        preemption=_preemption(spec.preemption),
        fungibility=model.Fungibility(
            stop_when_borrowing=spec.flavor_fungibility.when_can_borrow == "MayStopSearch",
            stop_when_preempting=spec.flavor_fungibility.when_can_preempt == "MayStopSearch",
            prefer_preemption=spec.flavor_fungibility.preference == "PreemptionOverBorrowing",
        ),
        stop=model.StopPolicy(spec.stop_policy),
        weight=_weight(spec.fair_sharing),
        preemption_config=obj.metadata.annotations.get(keys.PREEMPTION_CONFIG) or None,
        problem=_unsupported(spec),
        labels=model.FrozenMap(obj.metadata.labels),
        by_usage=mode == "UsageBasedAdmissionFairSharing",
        checks=tuple(
            CheckRule(each.name, each.on_flavors)
            for each in spec.admission_checks_strategy.admission_checks
        ),
    )


def queue_warnings(obj: wire.ClusterQueue | wire.Cohort) -> list[Caution]:
    """Warnings about settings that are allowed, but unlikely to do what their author meant."""
    warnings = []
    quotas = [q for g in obj.spec.resource_groups for f in g.flavors for q in f.resources]
    limited = any(q.borrowing_limit is not None or q.lending_limit is not None for q in quotas)
    if isinstance(obj, wire.Cohort):
        parent, field = obj.spec.parent_name, "spec.parentName"
    else:
        parent, field = obj.spec.cohort_name, "spec.cohortName"
        if obj.spec.namespace_selector is None:
            text = (
                "it has no spec.namespaceSelector, so it admits nobody; "
                "set it to {} to admit every namespace"
            )
            warnings.append(Caution(text, Concern.QUEUE_ADMITS_NOTHING))
        own = {flavor.name for group in obj.spec.resource_groups for flavor in group.flavors}
        for rule in obj.spec.admission_checks_strategy.admission_checks:
            if others := sorted(set(rule.on_flavors) - own):
                what = f"the onFlavors of admission check {rule.name}"
                warnings.append(
                    Caution(f"{what} name {listing(others)}, which it has no quota for")
                )
        for read in (partial(to_queue_history, obj), partial(to_run_times, obj.status)):
            try:
                read()
            except FieldError as error:
                warnings.append(Caution(str(error)))
    if limited and not parent:
        warnings.append(Caution(f"borrowing and lending limits have no effect without {field}"))
    return warnings


def _unsupported(spec: wire.ClusterQueueSpec) -> str | None:
    if spec.concurrent_admission_policy is None:
        return None
    return "it relies on spec.concurrentAdmissionPolicy, which closeknit does not run"


def _weight(sharing: wire.FairSharing) -> Fraction:
    return parse_quantity(sharing.weight, "spec.fairSharing.weight")


def _strategy(obj: wire.ClusterQueue) -> model.Strategy:
    own = obj.metadata.annotations.get(keys.QUEUEING_STRATEGY)
    if own not in (None, model.Strategy.STRICT_PER_FLAVOR):
        field = f"metadata.annotations[{keys.QUEUEING_STRATEGY}]"
        raise FieldError(field, f"{shown(own)} is not {model.Strategy.STRICT_PER_FLAVOR}")
    return model.Strategy(own or obj.spec.queueing_strategy)


def _preemption(spec: wire.Preemption) -> model.Preemption:
    borrowing = spec.borrow_within_cohort
    if borrowing.policy != "Never" and spec.reclaim_within_cohort == "Never":
        problem = "it needs reclaimWithinCohort set to LowerPriority or Any"
        raise FieldError("spec.preemption.borrowWithinCohort", problem)
    return model.Preemption(
        within_queue=model.Preempt(spec.within_cluster_queue),
        reclaim=model.Preempt(spec.reclaim_within_cohort),
        while_borrowing=model.Preempt(borrowing.policy),
        borrowing_threshold=borrowing.max_priority_threshold,
    )


def _resource_groups(
    groups: tuple[wire.ResourceGroup, ...], lends_own_only: bool
) -> tuple[model.ResourceGroup, ...]:
    seen: set[tuple[str, str]] = set()
    result = []
    for index, group in enumerate(groups):
        field = f"spec.resourceGroups[{index}]"
        flavors = tuple(flavor.name for flavor in group.flavors)
        for part, listed in (("coveredResources", group.covered_resources), ("flavors", flavors)):
            if not listed:
                raise FieldError(f"{field}.{part}", "it is empty; list at least one")
            for name in listed:
                if (part, name) in seen:
                    raise FieldError(f"{field}.{part}", f"{name} is listed twice")
                seen.add((part, name))
        quotas = []
        for at, flavor in enumerate(group.flavors):
            here = f"{field}.flavors[{at}].resources"
            if sorted(each.name for each in flavor.resources) != sorted(group.covered_resources):
                covered = listing(group.covered_resources)
                raise FieldError(here, f"give one quota for each of coveredResources: {covered}")
            for place, each in enumerate(flavor.resources):
                quotas.append(_quota(flavor.name, each, f"{here}[{place}]", lends_own_only))
        result.append(model.ResourceGroup(group.covered_resources, flavors, tuple(quotas)))
    return tuple(result)


def _quota(flavor: str, quota: wire.ResourceQuota, field: str, lends_own_only: bool) -> model.Quota:
    def amount(value: Quantity, name: str) -> int:
        return in_units(quota.name, ceil(parse_quantity(value, f"{field}.{name}") * 1000))

    nominal = amount(quota.nominal_quota, "nominalQuota")
    limits = {"borrowingLimit": quota.borrowing_limit, "lendingLimit": quota.lending_limit}
    borrowing, lending = (None if v is None else amount(v, name) for name, v in limits.items())
    if lends_own_only and lending is not None and lending > nominal:
        raise FieldError(f"{field}.lendingLimit", "it cannot exceed nominalQuota")
    return model.Quota(flavor, quota.name, nominal, borrowing, lending)
