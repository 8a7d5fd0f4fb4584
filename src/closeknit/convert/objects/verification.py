"""Converts the `verification` section of a SchedulerPolicy to the model."""

from typing import Any

import msgspec

from closeknit import model
from closeknit.apis import core, keys
from closeknit.apis import policy as wire
from closeknit.apis.scalars import FieldError, parse_duration
from closeknit.convert.objects.selectors import to_node_filter
from closeknit.convert.objects.topology_requests import check_label_key

_FIELD = "spec.verification"


def to_verification(spec: wire.Verification | None) -> model.Verification | None:
    """Convert the section, if there is one. Raises FieldError."""
    if spec is None:
        return None
    if spec.pairs and spec.pairs.within:
        check_label_key(spec.pairs.within, f"{_FIELD}.pairs.within")
    seconds = {}
    for name, text in (("interval", spec.interval), ("timeout", spec.timeout)):
        seconds[name] = parse_duration(text, f"{_FIELD}.{name}")
        if not seconds[name]:
            raise FieldError(f"{_FIELD}.{name}", "it cannot be zero")
    return model.Verification(
        template=msgspec.json.encode(spec.template, order="sorted").decode(),
        nodes=to_node_filter(_pod_spec(spec.template), core.Scheduling()),
        interval=seconds["interval"],
        timeout=seconds["timeout"],
        pairs=spec.pairs is not None,
        pairs_within=spec.pairs.within if spec.pairs else None,
        max_tests=spec.max_tests,
        tolerance=spec.tolerance_percent / 100,
    )


def _pod_spec(tree: dict[str, Any]) -> core.PodSpec:
    field = f"{_FIELD}.template"
    try:
        template = msgspec.convert(tree, core.PodTemplate)
    except msgspec.ValidationError as error:
        raise FieldError(field, f"not a pod template: {error}") from None
    if not template.spec.containers:
        raise FieldError(f"{field}.spec.containers", "it is empty; give the test's container")
    if keys.QUEUE in template.metadata.labels:
        raise FieldError(f"{field}.metadata.labels", f"tests join no queue; remove {keys.QUEUE}")
    for name in ("nodeName", "priority", "priorityClassName"):
        if name in tree["spec"]:
            raise FieldError(f"{field}.spec.{name}", "closeknit sets it; remove it")
    return template.spec
