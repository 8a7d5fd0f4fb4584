"""Computes a pod's effective requests as kube-scheduler does. Sums are in thousandths."""

from collections.abc import Mapping
from typing import TypeAlias

from closeknit.apis.core import Container, LimitRange, Pod, PodSpec, Requirements
from closeknit.apis.scalars import FieldError, thousandths, to_resources
from closeknit.model import CPU, Resources

Amounts: TypeAlias = dict[str, int]


def template_requests(spec: PodSpec, field: str, defaults: Amounts, overhead: Amounts) -> Resources:
    """The requests of a future pod, with its namespace's defaults and its runtime's overhead."""
    containers = [defaults | each for each in _asked(spec.containers, f"{field}.containers")]
    inits = [defaults | each for each in _asked(spec.init_containers, f"{field}.initContainers")]
    return _total(spec, field, containers, inits, overhead)


def pod_requests(pod: Pod) -> Resources:
    """The requests of an existing pod, which already has its defaults but may be being resized."""
    containers = _asked(pod.spec.containers, "spec.containers")
    inits = _asked(pod.spec.init_containers, "spec.initContainers")
    if pod.status.container_statuses:
        containers = _resized(pod, pod.spec.containers, containers)
        inits = _resized(pod, pod.spec.init_containers, inits)
    return _total(pod.spec, "spec", containers, inits, {})


def check_devices(spec: PodSpec, field: str) -> None:
    """Raises FieldError where an API server would refuse the pod for its extended resources.

    A request with no limit is let through, as files that are written by hand often have them.
    """
    parts = {"containers": spec.containers, "initContainers": spec.init_containers}
    for part, containers in parts.items():
        for index, container in enumerate(containers):
            place = f"{field}.{part}[{index}].resources"
            limits, requests = _parsed(container.resources, place)
            for name, amount in (limits | requests).items():
                if "/" not in name or "kubernetes.io/" in name:
                    continue
                at = f"{place}.{'requests' if name in requests else 'limits'}[{name}]"
                if amount % 1000:
                    fix = "ask for a whole number, as devices cannot be split"
                    raise FieldError(at, f"it is {amount / 1000:g}; {fix}")
                if amount != limits.get(name, amount):
                    problem = f"it is {amount // 1000} and the limit is {limits[name] / 1000:g}"
                    raise FieldError(at, f"{problem}; make them equal, or give only the limit")


def default_requests(limit_range: LimitRange) -> Amounts:
    """The requests that a LimitRange gives to a container that has none."""
    defaults: Amounts = {}
    for index, limit in enumerate(limit_range.spec.limits):
        if limit.type == "Container":
            field = f"spec.limits[{index}]"
            defaults |= thousandths(limit.min, f"{field}.min")
            defaults |= thousandths(limit.max, f"{field}.max")
            defaults |= thousandths(limit.default, f"{field}.default")
            defaults |= thousandths(limit.default_request, f"{field}.defaultRequest")
    return defaults


def default_limits(limit_range: LimitRange) -> Amounts:
    limits = (each for each in limit_range.spec.limits if each.type == "Container")
    return thousandths({k: v for each in limits for k, v in (each.max | each.default).items()}, "")


def _asked(containers: tuple[Container, ...], field: str) -> list[Amounts]:
    asked = []
    for index, container in enumerate(containers):
        limits, requests = _parsed(container.resources, f"{field}[{index}].resources")
        asked.append(limits | requests)
    return asked


def _parsed(resources: Requirements, field: str) -> tuple[Amounts, Amounts]:
    return (
        thousandths(resources.limits, f"{field}.limits"),
        thousandths(resources.requests, f"{field}.requests"),
    )


def _resized(pod: Pod, containers: tuple[Container, ...], asked: list[Amounts]) -> list[Amounts]:
    status = pod.status
    by_name = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = any(
        each.type == "PodResizePending" and each.reason == "Infeasible"
        for each in status.conditions
    )
    result = []
    for container, desired in zip(containers, asked, strict=True):
        held: Amounts = {}
        if found := by_name.get(container.name):
            held = _larger(
                thousandths(found.allocated_resources, "status.allocatedResources"),
                thousandths(found.resources.requests, "status.resources.requests"),
            )
        result.append(desired | held if infeasible else _larger(desired, held))
    return result


def _total(
    spec: PodSpec, field: str, containers: list[Amounts], inits: list[Amounts], overhead: Amounts
) -> Resources:
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container, amounts in zip(spec.init_containers, inits, strict=True):
        if container.restart_policy == "Always":
            sidecars = _sum(sidecars, amounts)
        else:
            peak = _larger(peak, _sum(sidecars, amounts))
    total = _larger(peak, _sum(sidecars, *containers))
    if spec.resources:
        limits, requests = _parsed(spec.resources, f"{field}.resources")
        total = _pod_level(limits) | total | _pod_level(requests)
    return to_resources(_sum(total, thousandths(spec.overhead, f"{field}.overhead") or overhead))


def _pod_level(amounts: Amounts) -> Amounts:
    return {
        name: amount
        for name, amount in amounts.items()
        if name in (CPU, "memory") or name.startswith("hugepages-")
    }


def _sum(*parts: Mapping[str, int]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _larger(first: Amounts, second: Amounts) -> Amounts:
    return first | {name: max(amount, first.get(name, 0)) for name, amount in second.items()}
