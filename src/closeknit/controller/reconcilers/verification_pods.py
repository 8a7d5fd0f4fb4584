"""The pods of verification tests, and what they say of their result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from closeknit.health.nccl import read_runs
from closeknit.model.text import quote

_FIGURE = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*(?:GB/s\s*)?")


class _Ending(Struct):
    message: str = ""


class _State(Struct):
    terminated: _Ending | None = None


class _Container(Struct):
    name: str
    state: _State = msgspec.field(default_factory=_State)


class _Spec(Struct):
    containers: list[_Container]


class _Condition(Struct):
    type: str
    status: str


class _Status(Struct, rename="camel"):
    phase: str = "Pending"
    conditions: list[_Condition] = []
    container_statuses: list[_Container] = []


class _Metadata(Struct, rename="camel"):
    uid: str
    deletion_timestamp: str | None = None


class Pod(Struct):
    """The fields of a verification pod that show how its test went."""

    metadata: _Metadata
    spec: _Spec
    status: _Status

    @property
    def is_disrupted(self) -> bool:
        marks = ((each.type, each.status) for each in self.status.conditions)
        return bool(self.metadata.deletion_timestamp) or ("DisruptionTarget", "True") in marks

    @property
    def ending(self) -> _Ending | None:
        """Of its first container, which is the test."""
        first = self.spec.containers[0].name
        states = (each.state for each in self.status.container_statuses if each.name == first)
        return next((state.terminated for state in states), None)


decode_pod = msgspec.json.Decoder(Pod).decode


@dataclass(frozen=True)
class Outcome:
    """The result of one verification test."""

    gbps: float | None = None
    """Zero for a collective that failed or hung. None where the test says nothing of the nodes."""
    problem: str = ""
    """What kept it from saying anything, unless it only gave way to other work."""


def outcome(pods: Sequence[Pod], late: bool) -> Outcome | None:
    """None while the test goes on. The first pod is the leader."""
    if any(pod.is_disrupted for pod in pods):
        return Outcome()
    if ending := pods[0].ending:
        return _from_message(ending.message)
    if not late and pods[0].status.phase != "Failed":
        return None
    if all(pod.status.phase == "Running" for pod in pods):
        return Outcome(0.0)
    return Outcome(problem="a pod did not start, or did not stay up")


def _from_message(message: str) -> Outcome:
    if figure := _FIGURE.fullmatch(message):
        return Outcome(float(figure[1]))
    if runs := read_runs(message + "\n"):
        return Outcome(0.0 if runs[-1].problems else runs[-1].bus)
    said = quote(message) or "empty"
    return Outcome(problem=f"its termination message is not a figure or nccl-tests' output: {said}")
