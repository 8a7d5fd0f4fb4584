"""The what-if form. Its fields become a Job, which is read and planned like any other."""

import uuid
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError, decode
from closeknit.apis.scalars import parse_quantity, shown
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.convert.workloads.workloads import draft_workload, to_gang
from closeknit.dashboard.source import Source
from closeknit.errors import InputError
from closeknit.model.values import is_gpu
from closeknit.planner.planning import Planning
from closeknit.planner.report import Answer

_LAST_IN_LINE = 2**63
_MODES = {"required": keys.REQUIRED, "preferred": keys.PREFERRED}
_LABELS = {
    "queue": "Queue",
    "pods": "Pods",
    "gpus": "GPUs a pod",
    "priority": "Priority",
    "level": "Level",
    "mode": "The level is",
    "sliceLevel": "Slice level",
    "sliceSize": "Pods a slice",
    "resource": "GPU resource",
    "cpu": "CPU a pod",
    "memory": "Memory a pod",
    "minutes": "Time limit, minutes",
    "selector": "Node selector",
    "tolerates": "Tolerates taints",
}
"""What the form calls each field. A complaint begins with the label, so the page can mark it."""
_EXPECTED = {
    "queue": "a LocalQueue such as default/team",
    "pods": "a whole number from 1 to 100,000",
    "gpus": "a whole number from 0 to 1,024",
    "mode": "required or preferred",
    "minutes": "a whole number from 1 to 10,000,000",
}
_FIELD_OF_ANNOTATION = {
    keys.SLICE_LEVEL: "sliceLevel",
    keys.SLICE_SIZE: "sliceSize",
    keys.REQUIRED: "level",
    keys.PREFERRED: "level",
}
_Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class Shape(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The fields of the what-if form, which describe a job."""

    queue: Annotated[str, Meta(pattern=r"^[^/]+/[^/]+$")]
    """A LocalQueue, as `namespace/name`."""
    pods: Annotated[int, Meta(ge=1, le=100_000)]
    gpus: Annotated[int, Meta(ge=0, le=1024)]
    resource: str = "nvidia.com/gpu"
    priority: str = "0"
    """A number, or the name of a WorkloadPriorityClass."""
    mode: Literal["", "required", "preferred"] = ""
    level: str = ""
    slice_level: str = ""
    slice_size: str = ""
    cpu: str = ""
    memory: str = ""
    minutes: Annotated[int, Meta(ge=1, le=10**7)] | None = None
    selector: str = ""
    tolerates: str = ""


def read_shape(query: Iterable[tuple[str, str]]) -> Shape:
    """Raises InputError, which names the field as the form does."""
    given: dict[str, str] = {}
    for name, value in ((name, value.strip()) for name, value in query if value.strip()):
        if name not in _LABELS:
            raise InputError(f"The form has no field {shown(name)}. It has {', '.join(_LABELS)}.")
        if name in given:
            raise _wrong(name, "the address gives this field twice")
        given[name] = value
    for name in ("queue", "pods", "gpus"):
        if name not in given:
            raise _wrong(name, f"give {_EXPECTED[name]}")
    try:
        shape = msgspec.convert(given, Shape, strict=False)
    except msgspec.ValidationError as error:
        name = str(error).rpartition("`$.")[2].rstrip("`")
        raise _wrong(name, f"{shown(given[name])} is not {_EXPECTED[name]}") from None
    if not is_gpu(shape.resource):
        raise _wrong("resource", f"{shown(shape.resource)} is not an accelerator")
    if bool(shape.mode) != bool(shape.level):
        raise _wrong("mode", "give required or preferred together with a level, or give neither")
    for name in given.keys() & {"cpu", "memory"}:
        parse_quantity(given[name], _LABELS[name])
    return shape


def what_if(source: Source, shape: Shape) -> Answer:
    """The plan for such a job if it were submitted now, behind every job of its priority."""
    priority = _priority(source, shape.priority)
    try:
        job = decode(kinds.JOB, msgspec.json.encode(_job(shape)))
        gang = to_gang(draft_workload(job, source.catalog), source.catalog, source.now, job)
    except ObjectError as error:
        raise InputError(_in_the_forms_words(error.problem)) from None
    source.engine.put_gang(replace(gang, priority=priority, order=_LAST_IN_LINE))
    answer = Planning(source).why(gang.key)
    if answer.state == "invalid":
        return replace(answer, message=_in_the_forms_words(answer.message))
    return answer


def _wrong(name: str, problem: str) -> InputError:
    return InputError(f"{_LABELS[name]}: {problem}.")


def _priority(source: Source, text: str) -> int:
    try:
        return int(msgspec.convert(text, _Priority, strict=False))
    except msgspec.ValidationError:
        value = source.catalog.priority(source.catalog.class_for(text, ""))
    if value is None:
        expected = "a whole number of up to nine digits nor the name of a WorkloadPriorityClass"
        raise _wrong("priority", f"{shown(text)} is neither {expected}")
    return value


def _in_the_forms_words(message: str) -> str:
    """A complaint about the Job's annotations, with the form's fields in their place."""
    for annotation, name in _FIELD_OF_ANNOTATION.items():
        if f"{annotation}: " in message:
            message = message[message.index(f"{annotation}: ") :]
        message = message.replace(annotation, _LABELS[name])
    return message


def _job(shape: Shape) -> dict[str, object]:
    namespace, _, queue = shape.queue.partition("/")
    limit = str(60 * shape.minutes) if shape.minutes else ""
    annotations = {keys.SLICE_LEVEL: shape.slice_level, keys.SLICE_SIZE: shape.slice_size}
    if shape.mode:
        annotations[_MODES[shape.mode]] = shape.level
    limits = {shape.resource: str(shape.gpus), "cpu": shape.cpu, "memory": shape.memory}
    # A GPU job tolerates the taint that keeps other pods off GPU nodes.
    taints = [shape.resource, *map(_taint, _items(shape.tolerates))]
    pod = {
        "containers": [{"name": "main", "resources": {"limits": _given(limits)}}],
        "nodeSelector": _selector(shape.selector),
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


def _taint(key: str) -> str:
    return check_label_key(key, _LABELS["tolerates"])


def _selector(text: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    for item in _items(text):
        key, equals, value = item.partition("=")
        if not (key and equals):
            raise _wrong("selector", f"{shown(item)} is not key=value")
        if labels.setdefault(check_label_key(key, _LABELS["selector"]), value) != value:
            raise _wrong("selector", f"{shown(key)} is given two values")
    return labels
