"""The what-if form. Its fields become a Job, which is read and planned like any other."""

import uuid
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError, decode
from closeknit.convert.workloads.workloads import draft_workload, to_gang
from closeknit.dashboard.source import Source
from closeknit.errors import InputError
from closeknit.model.values import is_gpu
from closeknit.planner.planning import Planning
from closeknit.planner.report import Answer

_LAST_IN_LINE = 2**63
_MODES = {"required": keys.REQUIRED, "preferred": keys.PREFERRED}


class Shape(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The fields of the what-if form, which describe a job."""

    queue: Annotated[str, Meta(pattern=r"^[^/]+/[^/]+$")]
    """A LocalQueue, as `namespace/name`."""
    pods: Annotated[int, Meta(ge=1, le=100_000)]
    gpus: Annotated[int, Meta(ge=0, le=1024)]
    resource: str = "nvidia.com/gpu"
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    mode: Literal["", "required", "preferred"] = ""
    level: str = ""
    slice_level: str = ""
    slice_size: str = ""
    cpu: str = ""
    memory: str = ""
    minutes: Annotated[int, Meta(ge=1, le=10**7)] | None = None
    selector: str = ""
    tolerates: str = ""


def read_shape(query: Mapping[str, str]) -> Shape:
    given = {name: value.strip() for name, value in query.items() if value.strip()}
    try:
        shape = msgspec.convert(given, Shape, strict=False)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        raise InputError(f"{field.rstrip('`')}: {problem}".removeprefix(": ")) from None
    if not is_gpu(shape.resource):
        raise InputError(f"resource: {shape.resource} is not an accelerator")
    if bool(shape.mode) != bool(shape.level):
        raise InputError("mode and level: give both, or neither")
    return shape


def what_if(source: Source, shape: Shape) -> Answer:
    """The plan for such a job if it were submitted now, behind every job of its priority."""
    try:
        job = decode(kinds.JOB, msgspec.json.encode(_job(shape)))
        gang = to_gang(draft_workload(job, source.catalog), source.catalog, source.now, job)
    except ObjectError as error:
        raise InputError(error.problem) from None
    source.engine.put_gang(replace(gang, priority=shape.priority, order=_LAST_IN_LINE))
    return Planning(source).why(gang.key)


def _job(shape: Shape) -> dict[str, object]:
    namespace, _, queue = shape.queue.partition("/")
    limit = str(60 * shape.minutes) if shape.minutes else ""
    annotations = {keys.SLICE_LEVEL: shape.slice_level, keys.SLICE_SIZE: shape.slice_size}
    if shape.mode:
        annotations[_MODES[shape.mode]] = shape.level
    limits = {shape.resource: str(shape.gpus), "cpu": shape.cpu, "memory": shape.memory}
    # A GPU job tolerates the taint that keeps other pods off GPU nodes.
    taints = [shape.resource, *_items(shape.tolerates)]
    pod = {
        "containers": [{"name": "main", "resources": {"limits": _given(limits)}}],
        "nodeSelector": dict(map(_label, _items(shape.selector))),
        "tolerations": [{"key": key, "operator": "Exists"} for key in taints],
    }
    return {
        "metadata": {
            "name": "what-if",
            "namespace": namespace,
            "uid": str(uuid.uuid4()),
            "labels": _given({keys.QUEUE: queue, keys.MAX_EXEC_TIME: limit}),
        },
        "spec": {
            "parallelism": shape.pods,
            "completions": shape.pods,
            "completionMode": "Indexed",
            "template": {"metadata": {"annotations": _given(annotations)}, "spec": pod},
        },
    }


def _given(values: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"selector: {text} is not key=value")
    return key, value
