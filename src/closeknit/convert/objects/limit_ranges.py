"""Predicts whether the API server will refuse a pod for its resources or its LimitRanges."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from closeknit.apis.core import LimitRange, PodSpec
from closeknit.apis.scalars import thousandths, to_resources
from closeknit.convert.objects.requests import Amounts, Defaults, Sized, is_extended, sized
from closeknit.model import format_amount
from closeknit.model.text import listing


class _Bounds(NamedTuple):
    type: str
    min: Amounts
    max: Amounts
    ratio: Amounts


class Limits(NamedTuple):
    """A LimitRange: the defaults that it gives to containers, and the bounds that it enforces."""

    defaults: Defaults
    bounds: tuple[_Bounds, ...]


def to_limits(limit_range: LimitRange) -> Limits:
    """Convert a LimitRange, filling in its defaults as the API server does. Raises FieldError."""
    limits: Amounts = {}
    requests: Amounts = {}
    bounds = []
    for index, limit in enumerate(limit_range.spec.limits):
        field = f"spec.limits[{index}]"
        least, most = thousandths(limit.min, f"{field}.min"), thousandths(limit.max, f"{field}.max")
        ratio = thousandths(limit.max_limit_request_ratio, f"{field}.maxLimitRequestRatio")
        bounds.append(_Bounds(limit.type, least, most, ratio))
        if limit.type == "Container":
            limits |= most | thousandths(limit.default, f"{field}.default")
            requests |= (
                least | limits | thousandths(limit.default_request, f"{field}.defaultRequest")
            )
    return Limits(Defaults(limits, requests), tuple(bounds))


def merged_defaults(ranges: Mapping[str, Limits]) -> Defaults:
    """A namespace's defaults. Kubernetes takes any of two that differ; here the first by name."""
    merged = Defaults({}, {})
    for name in sorted(ranges, reverse=True):
        merged.limits.update(ranges[name].defaults.limits)
        merged.requests.update(ranges[name].defaults.requests)
    return merged


def resource_problems(
    spec: PodSpec, field: str, ranges: Mapping[str, Limits], *, strict: bool
) -> Iterator[str]:
    """Why a pod made from this template would be refused. Raises FieldError for a bad quantity.

    Unless `strict`, a device may have a request and no limit, as in files written by hand.
    """
    pod = sized(spec, field, merged_defaults(ranges))
    for name, limits in sorted(ranges.items()):
        for bounds in limits.bounds:
            for part in {"Container": pod.containers, "Pod": [pod.whole]}.get(bounds.type, ()):
                yield from (f"{text} in LimitRange {name}" for text in _out_of(bounds, part))
    hint = f" (LimitRange {listing(sorted(ranges))} may give defaults)" if ranges else ""
    for part in (*pod.containers, pod.own):
        yield from _inconsistent(part, strict, hint)
    for name, amount in pod.own.requests.items():
        if amount < (needed := pod.summed.requests.get(name, 0)):
            own = _has(pod.own, "request", name, amount)
            yield f"{own}, below the {_spelt(name, needed)} that its containers request"
    for part in pod.containers[: len(spec.containers)]:
        for name, most in pod.own.limits.items():
            if (limit := part.limits.get(name, 0)) > most:
                yield f"{_has(part, 'limit', name, limit)}, above the pod's {_spelt(name, most)}"


def _out_of(bounds: _Bounds, part: Sized) -> Iterator[str]:
    given = {"request": part.requests, "limit": part.limits}
    for side, needs, edges in (("min", "request", bounds.min), ("max", "limit", bounds.max)):
        for name, edge in edges.items():
            bound = f"the {side} of {_spelt(name, edge)}"
            if name not in given[needs]:
                yield f"{part.field} has no {name} {needs}, which is required by {bound}"
            for kind, amounts in given.items():
                amount = amounts.get(name, edge)
                if amount < edge if side == "min" else amount > edge:
                    word = "below" if side == "min" else "above"
                    yield f"{_has(part, kind, name, amount)}, {word} {bound}"
    for name, ratio in bounds.ratio.items():
        request, limit = part.requests.get(name, 0), part.limits.get(name, 0)
        # In floating point, as the API server has it.
        if not (request and limit) or limit / request * 1000 > ratio:
            yield (
                f"{part.field} needs a {name} request, and a limit of at most {ratio / 1000:g} "
                "times that, under maxLimitRequestRatio"
            )


def _inconsistent(part: Sized, strict: bool, hint: str) -> Iterator[str]:
    for name, request in part.requests.items():
        limit, exact = part.limits.get(name), is_extended(name) or name.startswith("hugepages-")
        if limit is None:
            if exact and strict:
                yield f"{_has(part, 'request', name, request)}, and needs an equal limit"
        elif request > limit or (exact and request != limit):
            word = "above" if request > limit else "which must equal"
            asks = _has(part, "request", name, request)
            yield f"{asks}, {word} its limit of {_spelt(name, limit)}{hint}"


def _has(part: Sized, kind: str, name: str, amount: int) -> str:
    return f"{part.field} has a {name} {kind} of {_spelt(name, amount)}"


def _spelt(name: str, amount: int) -> str:
    return format_amount(name, to_resources({name: amount}).get(name, 0))
