"""Parses a pod set's topology annotations. Where they conflict, the error says how to fix them."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec

from closeknit.apis import keys
from closeknit.apis import workload as wire
from closeknit.apis.scalars import FieldError, parse_boolean, parse_count, shown
from closeknit.model import Mode, PodSet, Slice, TopologyRequest
from closeknit.model.text import listing, plural

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(
    rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?"
    r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?",
    re.ASCII,
)
_MAX_LAYERS = 3


def check_label_key(key: str, field: str) -> str:
    if not _LABEL_KEY.fullmatch(key):
        raise FieldError(field, f"{shown(key)} is not a label key such as example.com/rack")
    return key


def parse_annotations(annotations: Mapping[str, str]) -> wire.TopologyRequest | None:
    """Parse each annotation alone; `to_request` checks them together. Raises FieldError."""
    if not any(name in annotations for name in keys.TEMPLATE_ANNOTATIONS):
        return None
    unconstrained = annotations.get(keys.UNCONSTRAINED)
    size = annotations.get(keys.SLICE_SIZE)
    layers = annotations.get(keys.SLICE_LAYERS)
    return wire.TopologyRequest(
        required=annotations.get(keys.REQUIRED),
        preferred=annotations.get(keys.PREFERRED),
        unconstrained=(
            None if unconstrained is None else parse_boolean(unconstrained, keys.UNCONSTRAINED)
        ),
        pod_set_group_name=annotations.get(keys.GROUP),
        pod_set_slice_required_topology=annotations.get(keys.SLICE_LEVEL),
        pod_set_slice_size=None if size is None else parse_count(size, keys.SLICE_SIZE),
        podset_slice_required_topology_constraints=() if layers is None else _parse_layers(layers),
    )


def to_request(pod_set: wire.PodSet) -> TopologyRequest:
    """A pod set's checked topology request. Raises FieldError."""
    asked = pod_set.topology_request or parse_annotations(pod_set.template.metadata.annotations)
    if asked is None:
        return TopologyRequest()
    mode, level = _mode(asked)
    slices = _slices(asked, pod_set.count)
    group = asked.pod_set_group_name
    if group is not None:
        if not group or group.isdigit():
            raise FieldError(keys.GROUP, f"{shown(group)} must be a name, not a number")
        if slices and not group.startswith(keys.OURS):
            raise FieldError(keys.GROUP, "a group cannot have slices; remove one or the other")
        if level is None:
            raise FieldError(keys.GROUP, f"add {keys.REQUIRED} or {keys.PREFERRED}")
    return TopologyRequest(mode, level, slices, group)


def check_groups(pod_sets: Sequence[PodSet]) -> None:
    """Check that each pod set group is one leader and its workers, which ask for the same level.

    Groups that closeknit itself creates may have any shape.
    """
    for group in sorted({each.topology.group for each in pod_sets if each.topology.group}):
        members = [each for each in pod_sets if each.topology.group == group]
        if group.startswith(keys.OURS):
            continue
        if len(members) != 2:
            problem = f"has {plural(len(members), 'pod set')}; name it on exactly two"
        elif members[0].topology != members[1].topology:
            problem = "asks for two levels; give both pod sets the same annotation"
        elif min(each.count for each in members) > 1:
            problem = "has no leader; one of its two pod sets must have a single pod"
        else:
            continue
        raise FieldError(keys.GROUP, f"group {shown(group)} {problem}")


def _parse_layers(text: str) -> tuple[wire.SliceLayer, ...]:
    try:
        layers = msgspec.json.decode(text, type=tuple[wire.SliceLayer, ...])
    except (msgspec.DecodeError, RecursionError):
        layers = ()
    if not layers:
        example = '[{"topology": "example.com/rack", "size": 16}]'
        raise FieldError(keys.SLICE_LAYERS, f"{shown(text)} is not a JSON list such as {example}")
    return layers


def _mode(asked: wire.TopologyRequest) -> tuple[Mode | None, str | None]:
    values = {
        keys.REQUIRED: asked.required,
        keys.PREFERRED: asked.preferred,
        keys.UNCONSTRAINED: asked.unconstrained,
    }
    given = [name for name, value in values.items() if value is not None]
    if len(given) > 1:
        raise FieldError("", f"{listing(given)} conflict; keep only one of them")
    if asked.required is not None:
        return Mode.REQUIRED, check_label_key(asked.required, keys.REQUIRED)
    if asked.preferred is not None:
        return Mode.PREFERRED, check_label_key(asked.preferred, keys.PREFERRED)
    return Mode.UNCONSTRAINED if asked.unconstrained else None, None


def _slices(asked: wire.TopologyRequest, count: int) -> tuple[Slice, ...]:
    level, size = asked.pod_set_slice_required_topology, asked.pod_set_slice_size
    if layers := asked.podset_slice_required_topology_constraints:
        if level is not None or size is not None:
            others = f"{keys.SLICE_LEVEL} and {keys.SLICE_SIZE}"
            raise FieldError(keys.SLICE_LAYERS, f"it replaces {others}; remove those")
        return _layers(layers, count)
    if level is None and size is None:
        return ()
    if level is None:
        raise FieldError(keys.SLICE_SIZE, f"add {keys.SLICE_LEVEL}, the level that holds a slice")
    if size is None:
        raise FieldError(keys.SLICE_LEVEL, f"add {keys.SLICE_SIZE}, the pods in a slice")
    _check_size(size, count, keys.SLICE_SIZE)
    return (Slice(check_label_key(level, keys.SLICE_LEVEL), size),)


def _layers(layers: Sequence[wire.SliceLayer], count: int) -> tuple[Slice, ...]:
    field = keys.SLICE_LAYERS
    if len(layers) > _MAX_LAYERS:
        raise FieldError(field, f"it has {len(layers)} layers; keep {_MAX_LAYERS} at most")
    if len({layer.topology for layer in layers}) < len(layers):
        raise FieldError(field, "it names a level twice; give each layer its own")
    _check_size(layers[0].size, count, field)
    for outer, inner in pairwise(layers):
        if inner.size < 1 or outer.size % inner.size:
            problem = f"size {inner.size} does not divide {outer.size}, the size before it"
            raise FieldError(field, f"{problem}; list layers widest first, each dividing the last")
    return tuple(Slice(check_label_key(layer.topology, field), layer.size) for layer in layers)


def _check_size(size: int, count: int, field: str) -> None:
    if size < 1:
        raise FieldError(field, f"the size is {size}; make it 1 or more")
    if size > count > 0:
        problem = f"slice size {size} is more than its {plural(count, 'pod')}"
        raise FieldError(field, f"{problem}; make it {count} or less")
