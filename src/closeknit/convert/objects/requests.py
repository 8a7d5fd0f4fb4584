"""Computes a pod's effective requests as kube-scheduler does. Sums are in thousandths."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from closeknit.apis.core import Container, Pod, PodSpec, Requirements
from closeknit.apis.scalars import FieldError, thousandths, to_resources
from closeknit.model import CPU, Resources

Amounts: TypeAlias = dict[str, int]


class Defaults(NamedTuple):
    """The limits and requests that a namespace gives to a container that has none."""

    limits: Amounts
    requests: Amounts


class Sized(NamedTuple):
    """The limits and requests of a container or a pod, with its field for messages."""

    field: str
    limits: Amounts
    requests: Amounts


class SizedPod(NamedTuple):
    """A future pod's resources, as the API server will have filled them in."""

    containers: list[Sized]
    """Its containers, and then its init containers."""
    summed: Sized
    """The most that its containers have at any one time."""
    own: Sized
    """Its pod-level `resources`."""

    @property
    def whole(self) -> Sized:
        summed, own = self.summed, self.own
        return Sized(summed.field, summed.limits | own.limits, summed.requests | own.requests)


def sized(spec: PodSpec, field: str, defaults: Defaults) -> SizedPod:
    """Fill in a template's resources in the order of Kubernetes 1.34. Raises FieldError."""
    written = []
    for part, members in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for index, each in enumerate(members):
            limits, requests = _parsed(each.resources, f"{field}.{part}[{index}].resources")
            written.append(Sized(f"{field}.{part}[{index}]", limits, limits | requests))
    limits, requests = map(
        _pod_level, _parsed(spec.resources or Requirements(), f"{field}.resources")
    )
    if limits:
        requests = limits | _pod_level(_peak(spec, [each.requests for each in written])) | requests
    containers = [
        Sized(each.field, defaults.limits | each.limits, defaults.requests | each.requests)
        for each in written
    ]
    summed = Sized(
        field,
        _peak(spec, [each.limits for each in containers]),
        _peak(spec, [each.requests for each in containers]),
    )
    return SizedPod(containers, summed, Sized(f"{field}.resources", limits, requests))


def template_requests(
    spec: PodSpec, field: str, defaults: Defaults, overhead: Amounts
) -> Resources:
    """The requests of a future pod, with its namespace's defaults and its runtime's overhead."""
    overhead = thousandths(spec.overhead, f"{field}.overhead") or overhead
    return to_resources(_sum(sized(spec, field, defaults).whole.requests, overhead))


def is_extended(resource: str) -> bool:
    """Whether a resource is a device's, such as nvidia.com/gpu, and not one of Kubernetes' own."""
    return "/" in resource and "kubernetes.io/" not in resource


def pod_requests(pod: Pod) -> Resources:
    """The requests of an existing pod, which already has its defaults but may be being resized."""
    containers = _asked(pod.spec.containers, "spec.containers")
    inits = _asked(pod.spec.init_containers, "spec.initContainers")
    if pod.status.container_statuses:
        containers = _resized(pod, pod.spec.containers, containers)
        inits = _resized(pod, pod.spec.init_containers, inits)
    total = _peak(pod.spec, containers + inits)
    if pod.spec.resources:
        limits, requests = _parsed(pod.spec.resources, "spec.resources")
        total = _pod_level(limits) | total | _pod_level(requests)
    return to_resources(_sum(total, thousandths(pod.spec.overhead, "spec.overhead")))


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
                if not is_extended(name):
                    continue
                at = f"{place}.{'requests' if name in requests else 'limits'}[{name}]"
                if amount % 1000:
                    fix = "ask for a whole number, as devices cannot be split"
                    raise FieldError(at, f"it is {amount / 1000:g}; {fix}")
                if amount != limits.get(name, amount):
                    problem = f"it is {amount // 1000} and the limit is {limits[name] / 1000:g}"
                    raise FieldError(at, f"{problem}; make them equal, or give only the limit")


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


def _peak(spec: PodSpec, parts: list[Amounts]) -> Amounts:
    """The most that a pod has at once, given the amounts of its containers and init containers."""
    containers, inits = parts[: len(spec.containers)], parts[len(spec.containers) :]
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container, amounts in zip(spec.init_containers, inits, strict=True):
        if container.restart_policy == "Always":
            sidecars = _sum(sidecars, amounts)
        else:
            peak = _larger(peak, _sum(sidecars, amounts))
    return _larger(peak, _sum(sidecars, *containers))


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
