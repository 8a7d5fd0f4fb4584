"""Converts the policy's `resources`, which say what quota counts. Raises FieldError."""

from fractions import Fraction

from closeknit.apis import policy as wire
from closeknit.apis.scalars import FieldError, Quantity, parse_quantity
from closeknit.model import PODS, FrozenMap
from closeknit.model.quota_rules import QuotaRules, Transformation

_FIELD = "spec.resources"


def to_quota_rules(spec: wire.QuotaResources) -> QuotaRules:
    return QuotaRules(
        excluded_prefixes=spec.exclude_resource_prefixes,
        transformations=_transformations(spec.transformations),
        device_classes=_device_classes(spec.device_class_mappings),
        ignores_undeclared=spec.quota_check_strategy == "IgnoreUndeclared",
    )


def _transformations(given: tuple[wire.Transformation, ...]) -> FrozenMap[Transformation]:
    found = {}
    for index, each in enumerate(given):
        field = f"{_FIELD}.transformations[{index}]"
        if each.input in found:
            raise FieldError(f"{field}.input", f"{each.input} is used twice")
        _check_name(each.input, f"{field}.input")
        outputs = {}
        for name, value in each.outputs.items():
            _check_name(name, f"{field}.outputs")
            outputs[name] = _factor(value, f"{field}.outputs[{name}]")
        retain = each.strategy != "Replace"
        found[each.input] = Transformation(FrozenMap(outputs), retain, each.multiply_by)
    return FrozenMap(found)


def _device_classes(given: tuple[wire.DeviceClassMapping, ...]) -> FrozenMap[str]:
    found: dict[str, str] = {}
    for index, each in enumerate(given):
        field = f"{_FIELD}.deviceClassMappings[{index}]"
        _check_name(each.name, f"{field}.name")
        if each.sources:
            problem = "quota for parts of a device is unsupported; remove it to count whole ones"
            raise FieldError(f"{field}.sources", problem)
        for name in each.device_class_names:
            if found.setdefault(name, each.name) != each.name:
                raise FieldError(f"{field}.deviceClassNames", f"{name} is mapped twice")
    return FrozenMap(found)


def _check_name(resource: str, field: str) -> None:
    if resource == PODS:
        raise FieldError(field, "pods always counts one for each pod; choose another name")


def _factor(value: Quantity, field: str) -> Fraction:
    """A quantity that may be negative."""
    text = str(value)
    return (-1 if text.startswith("-") else 1) * parse_quantity(text.removeprefix("-"), field)
