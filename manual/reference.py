"""The pages of docs/reference, each of which is generated from the code."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from importlib import import_module
from inspect import getmembers, isclass
from pathlib import Path
from pkgutil import iter_modules

from prometheus_client.metrics import MetricWrapperBase

from closeknit import model
from closeknit.apis import keys
from closeknit.controller.state.gauge_definitions import GAUGES
from closeknit.controller.state.metrics import Metrics
from closeknit.fabric.checks.codes import Errors, Warnings
from closeknit.model import Cause
from closeknit.model.refusals import Refusal
from manual import commands, docstrings, fields
from manual.markdown import ROOT, code, table

_NOTICE = "<!-- Generated from the code by `make docs`. Do not edit. -->"


def pages() -> dict[Path, str]:
    parts = {
        "commands": commands.page(),
        "policy": fields.policy_page(),
        "booking": fields.booking_page(),
        "keys": _keys(),
        "metrics": _metrics(),
        "codes": _codes(),
    }
    return {
        ROOT / f"docs/reference/{name}.md": "\n\n".join([*paragraphs, _NOTICE]) + "\n"
        for name, paragraphs in parts.items()
    }


def _keys() -> Iterator[str]:
    meanings = {getattr(keys, name): text for name, text in docstrings.of_attributes(keys).items()}
    yield "# Labels and annotations"
    yield (
        "A key has an effect only in the place that its heading names; `closeknit plan` warns of "
        "one that is elsewhere. A level is a node label that the flavor's Topology lists. "
        "[Job kinds](../kinds.md#groups-of-pods) has the keys that group plain pods, and "
        "[Kueue's fields](../kueue.md) has the rest of Kueue's."
    )
    for title, listed in (
        ("Labels on the job", keys.JOB_LABELS),
        ("Annotations on the job", keys.JOB_ANNOTATIONS),
        ("Annotations on the pod template", keys.TEMPLATE_ANNOTATIONS),
        ("Others", (keys.SUBMITTER, keys.QUEUED_ONLY, keys.SANDBOX_RUN_SECONDS)),
    ):
        yield f"## {title}"
        yield table(("Key", "Meaning"), ((code(key), meanings[key]) for key in listed))


def _metrics() -> Iterator[str]:
    found = {name: ("gauge", labels, text) for name, (labels, text) in GAUGES.items()}
    found["closeknit_leader"] = (
        "gauge",
        [],
        "1 on the replica that schedules. A standby reports 0, and no other metric.",
    )
    metrics = Metrics()
    metrics.start_at_zero(["any"])
    # A registry shows no labels until they have values, so each collector is asked for its own.
    for collector in metrics.registry._collector_to_names:
        for family in collector.collect():
            if isinstance(collector, MetricWrapperBase):
                labels = list(collector._labelnames)
            else:
                labels = list(family.samples[0].labels)
            name = family.name + ("_total" if family.type == "counter" else "")
            found[name] = family.type, labels, family.documentation
    yield "# Metrics"
    yield "[Monitoring](../metrics.md) says how to collect these, and has the alerts."
    for title, prefix in (("closeknit's own", "closeknit_"), ("Under Kueue's names", "kueue_")):
        yield f"## {title}"
        rows = (
            (code(name), kind, code(*labels), text)
            for name, (kind, labels, text) in sorted(found.items())
            if name.startswith(prefix)
        )
        yield table(("Metric", "Type", "Labels", "Meaning"), rows)


def _codes() -> Iterator[str]:
    cases = defaultdict(list)
    cases[Refusal.reason].append("The gang has not been tried yet.")
    for refusal in _refusals():
        cases[refusal.reason].append((refusal.__doc__ or "").split("\n\n")[0])
    yield "# Reasons and problem codes"
    yield "Programs can rely on these codes. The messages that come with them may be reworded."
    yield "## Why a job waits"
    yield (
        "This is the `reason` in `plan`, in `why`, and in a Workload's `QuotaReserved` condition. "
        "A gang is the pods of one job. Where a reason has several sentences, any one may apply."
    )
    rows = ((code(reason), " ".join(sorted(texts))) for reason, texts in sorted(cases.items()))
    yield table(("Reason", "Meaning"), rows)
    yield "## Why a job was evicted"
    yield (
        "These are the scheduler's causes. [A Workload's conditions]"
        "(../operating.md#conditions-and-events) also give those that come from the job itself."
    )
    yield _members("Cause", Cause)
    yield "## Problems that `check` finds"
    yield "[`closeknit check`](../topology.md#check) exits with 1 if it finds any of these errors."
    yield _members("Error", Errors)
    yield "These are warnings, which leave the exit status at 0. A few codes are in both tables."
    yield _members("Warning", Warnings)


def _refusals() -> set[type[Refusal]]:
    """The model's refusals. Those of other packages only refine one of these."""
    modules = (import_module(f"{model.__name__}.{m.name}") for m in iter_modules(model.__path__))
    classes = (each for module in modules for _, each in getmembers(module, isclass))
    return {each for each in classes if issubclass(each, Refusal)} - {Refusal}


def _members(heading: str, codes: type[StrEnum]) -> str:
    meanings = docstrings.of_attributes(codes)
    return table((heading, "Meaning"), ((code(each), meanings[each.name]) for each in codes))
