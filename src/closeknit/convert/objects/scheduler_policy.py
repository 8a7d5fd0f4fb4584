"""Converts the SchedulerPolicy to the model. It can cause evictions, so any mistake is an error."""

import re
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from closeknit import model
from closeknit.apis import policy as wire
from closeknit.apis.keys import DEFAULT
from closeknit.apis.meta import LabelSelector
from closeknit.apis.scalars import FieldError, parse_duration, shown, to_seconds
from closeknit.convert.objects.link_rates import to_link_rates
from closeknit.convert.objects.quota_rules import to_quota_rules
from closeknit.convert.objects.selectors import to_selector
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.convert.objects.verification import to_verification
from closeknit.model.fairness import UserLimit, Users
from closeknit.model.policy import AdmissionFairSharing, PodsReady, PreemptionStrategy

_DEFAULTS = model.Policy()
_WEEK = 7 * 86400.0
_LABEL_VALUE = r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?"


def to_policy(obj: wire.SchedulerPolicy) -> model.Policy:
    """Convert the whole policy. Raises FieldError."""
    if unknown := obj.metadata.unknown_fields:
        raise FieldError("", f"unknown field {', '.join(unknown)}")
    if obj.metadata.name != DEFAULT:
        raise FieldError("metadata.name", f"the one SchedulerPolicy must be named {DEFAULT}")
    spec, checkpoints = obj.spec, model.Checkpoints(**_durations(obj.spec.checkpoints))
    selector = _namespaces(spec.managed_jobs_namespace_selector)
    return model.Policy(
        reservation=_reservation(spec.reservation),
        defragmentation=_defragmentation(spec.defragmentation),
        fair_sharing=spec.fair_sharing.enabled,
        preemption_strategies=_preemption_strategies(spec.fair_sharing),
        admission_fair_sharing=_admission_fair_sharing(spec.admission_fair_sharing),
        share_half_life=_half_life(spec.fair_sharing, "spec.fairSharing"),
        users=_users(spec.users),
        favor_short_jobs=spec.ordering.favor_short_jobs,
        checkpoints=replace(checkpoints, interval=checkpoints.interval or None),
        timeouts=_timeouts(spec.timeouts, spec.wait_for_pods_ready or wire.WaitForPodsReady()),
        size_rules=tuple(
            _size_rule(rule, f"spec.sizeRules[{index}]")
            for index, rule in enumerate(spec.size_rules)
        ),
        maintenance=tuple(_windows(spec.maintenance)),
        health=_health(spec.health),
        spares=_spares(spec.spares) if spec.spares else None,
        verification=to_verification(spec.verification),
        link_rates=tuple(to_link_rates(spec.link_rates)),
        quota_rules=to_quota_rules(spec.resources),
        pods_ready=_pods_ready(spec.wait_for_pods_ready),
        managed_namespaces=selector if spec.manage_jobs_without_queue_name else None,
    )


def _seconds(duration: str | None, default: float) -> float:
    """A duration in seconds. Decoding has already checked its format, and named the field."""
    return default if duration is None else parse_duration(duration, "spec")


def _durations(spec: wire.Checkpoints | wire.Timeouts) -> dict[str, float]:
    """The durations that are given, in seconds. The model's fields have the same names."""
    return {name: parse_duration(text, "spec") for name, text in asdict(spec).items() if text}


def _reservation(spec: wire.Reservation | None) -> model.Reservation:
    if spec is None:
        return _DEFAULTS.reservation
    after = _seconds(spec.after, _DEFAULTS.reservation.after)
    return model.Reservation(spec.enabled, after, spec.max_open_ended_gpus)


def _defragmentation(spec: wire.Defragmentation) -> model.Defragmentation:
    return model.Defragmentation(
        enabled=spec.enabled,
        after=_seconds(spec.after, _DEFAULTS.defragmentation.after),
        min_runtime=_seconds(spec.min_runtime, _DEFAULTS.defragmentation.min_runtime),
        max_evictions_per_hour=spec.max_evictions_per_hour,
        max_lost_gpu_hours_per_hour=spec.max_lost_gpu_hours_per_hour,
    )


def _preemption_strategies(spec: wire.FairSharing) -> tuple[PreemptionStrategy, ...]:
    both = _DEFAULTS.preemption_strategies
    if spec.preemption_strategies is None:
        return both
    strategies = tuple(map(PreemptionStrategy, spec.preemption_strategies))
    if len(strategies) != 1 and strategies != both:
        problem = f"give one strategy, or both in the order {', '.join(both)}"
        raise FieldError("spec.fairSharing.preemptionStrategies", problem)
    return strategies


def _half_life(spec: wire.FairSharing | wire.Users, parent: str) -> float | None:
    if spec.usage_half_life_time is None:
        return None
    field, seconds = f"{parent}.usageHalfLifeTime", _seconds(spec.usage_half_life_time, 0.0)
    if isinstance(spec, wire.FairSharing) and not spec.enabled:
        raise FieldError(field, f"it has no effect without {parent}.enabled: true")
    if isinstance(spec, wire.Users) and not spec.take_turns:
        raise FieldError(field, f"it has no effect without {parent}.takeTurns: true")
    if seconds < 1:
        raise FieldError(field, "the least is 1s")
    return seconds


def _users(spec: wire.Users) -> Users:
    covered: dict[tuple[str | None, str | None], int] = {}
    for index, each in enumerate(spec.limits):
        if (first := covered.setdefault((each.cluster_queue, each.user), index)) != index:
            problem = f"it has the same clusterQueue and user as entry {first}; remove one of them"
            raise FieldError(f"spec.users.limits[{index}]", problem)
    half_life = _half_life(spec, "spec.users") or _WEEK
    limits = (UserLimit(each.max_gpus, each.cluster_queue, each.user) for each in spec.limits)
    return Users(half_life if spec.take_turns else None, tuple(limits))


def _admission_fair_sharing(spec: wire.AdmissionFairSharing | None) -> AdmissionFairSharing | None:
    if spec is None:
        return None
    half_life, weights = _seconds(spec.usage_half_life_time, 0.0), spec.resource_weights
    settings = AdmissionFairSharing(half_life, resource_weights=model.FrozenMap(weights))
    # As in Kueue, an interval of zero stands for the default.
    interval = _seconds(spec.usage_sampling_interval, 0.0) or settings.sampling_interval
    if interval < 1:
        raise FieldError("spec.admissionFairSharing.usageSamplingInterval", "the least is 1s")
    return replace(settings, sampling_interval=interval)


def _timeouts(spec: wire.Timeouts, ready: wire.WaitForPodsReady) -> model.Timeouts:
    """Three of them may be given under `waitForPodsReady` instead, by Kueue's names."""
    given, retry = _durations(spec), ready.requeuing_strategy
    fields = {name: f"spec.timeouts.{name}" for name in ("release", "start", "backoff")}
    fields["max_backoff"] = "spec.timeouts.maxBackoff"
    for name, alias, seconds in (
        ("start", "timeout", _seconds(ready.timeout, 0) if ready.timeout else None),
        ("backoff", "requeuingStrategy.backoffBaseSeconds", retry.backoff_base_seconds),
        ("max_backoff", "requeuingStrategy.backoffMaxSeconds", retry.backoff_max_seconds),
    ):
        if seconds is not None:
            field = f"spec.waitForPodsReady.{alias}"
            if given.setdefault(name, seconds) != seconds:
                raise FieldError(field, f"{fields[name]} is the same setting; remove one of them")
            fields[name] = field
    timeouts = model.Timeouts(**given)
    if "max_backoff" not in given:
        timeouts = replace(timeouts, max_backoff=max(timeouts.max_backoff, timeouts.backoff))
    for name, seconds in (("release", timeouts.release), ("start", timeouts.start)):
        if not seconds:
            raise FieldError(fields[name], "zero would roll every gang back; raise it")
    if timeouts.max_backoff < timeouts.backoff and spec.backoff is not None:
        raise FieldError(fields["max_backoff"], "it cannot be less than backoff")
    return timeouts


def _pods_ready(spec: wire.WaitForPodsReady | None) -> PodsReady:
    if spec is None:
        return _DEFAULTS.pods_ready
    return PodsReady(
        needs_readiness=True,
        recovery_timeout=_seconds(spec.recovery_timeout, 0) if spec.recovery_timeout else None,
        blocks_admission=spec.block_admission,
        backoff_limit=spec.requeuing_strategy.backoff_limit_count,
        ages_from_eviction=spec.requeuing_strategy.timestamp == "Eviction",
    )


def _namespaces(selector: LabelSelector) -> model.Selector:
    """It goes into the webhook's configuration, all of which a bad selector would invalidate."""
    field, found = "spec.managedJobsNamespaceSelector", to_selector(selector)
    for each in found.requirements:
        check_label_key(each.key, field)
        if bool(each.values) != (each.operator in ("In", "NotIn")):
            takes = "no values" if each.values else "at least one value"
            raise FieldError(field, f"{each.key} {each.operator} takes {takes}")
        for value in each.values:
            if not re.fullmatch(_LABEL_VALUE, value):
                raise FieldError(field, f"{shown(value)} is not a label value")
    return found


def _health(spec: wire.Health) -> model.HealthPolicy:
    rules = []
    for index, each in enumerate(spec.conditions):
        if any(rule.type == each.type for rule in spec.conditions[:index]):
            raise FieldError(f"spec.health.conditions[{index}].type", f"{each.type} is used twice")
        rules.append(model.ConditionRule(each.type, each.status, model.Verdict(each.verdict)))
    for index, key in enumerate(spec.taints):
        check_label_key(key, f"spec.health.taints[{index}]")
    return model.HealthPolicy(
        conditions=tuple(rules),
        taints=spec.taints,
        unready_after=_seconds(spec.unready_after, _DEFAULTS.health.unready_after),
        swaps_dead_nodes=spec.unready_after is None,
        quiet_period=_seconds(spec.quiet_period, _DEFAULTS.health.quiet_period),
        max_condemned=spec.max_condemned,
        hot_swap=spec.hot_swap,
    )


def _spares(spec: wire.Spares) -> model.Spares:
    check_label_key(spec.level, "spec.spares.level")
    return model.Spares(spec.level, spec.nodes, spec.lend_to_priority_below)


def _size_rule(rule: wire.SizeRule, field: str) -> model.SizeRule:
    slices = model.Slice(rule.slices.level, rule.slices.size) if rule.slices else None
    levels = {
        "required": rule.required,
        "neverCross": rule.never_cross,
        "slices.level": slices.level if slices else None,
    }
    for name, level in levels.items():
        if level is not None:
            check_label_key(level, f"{field}.{name}")
    return model.SizeRule(
        min_gpus=rule.min_gpus,
        cluster_queue=rule.cluster_queue,
        required=rule.required,
        slices=slices,
        never_cross=rule.never_cross,
        wait_for_preferred=_seconds(rule.wait_for_preferred, 0.0),
    )


def _windows(windows: tuple[wire.MaintenanceWindow, ...]) -> Iterator[model.MaintenanceWindow]:
    for index, window in enumerate(windows):
        field = f"spec.maintenance[{index}]"
        if any(earlier.name == window.name for earlier in windows[:index]):
            raise FieldError(f"{field}.name", f"{window.name} is used twice")
        if not window.node_labels:
            raise FieldError(f"{field}.nodeLabels", "it is empty; give the labels of the domain")
        if window.end <= window.start:
            raise FieldError(f"{field}.end", "it must be after start")
        if window.hold_from and window.hold_from > window.start:
            raise FieldError(f"{field}.holdFrom", "it cannot be after start")
        yield model.MaintenanceWindow(
            name=window.name,
            nodes=model.FrozenMap(window.node_labels),
            start=window.start.timestamp(),
            end=window.end.timestamp(),
            hold_from=to_seconds(window.hold_from),
            evict=window.evict,
        )
