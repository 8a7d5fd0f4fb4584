"""Reads a trace in closeknit's own CSV format."""

from closeknit.apis.keys import MAIN
from closeknit.apis.scalars import FieldError, shown
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.model import Mode, Slice, TopologyRequest
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces.drafting import Drafter
from closeknit.simulator.traces.table import Row

REQUIRED = ("name", "submit", "duration", "pods", "gpus_per_pod")
OPTIONAL = (
    "queue",
    "priority",
    "required",
    "preferred",
    "slice_level",
    "slice_size",
    "time_limit",
    "comm_fraction",
    "user",
    "flavor",
)
_LOWEST_PRIORITY = -(2**31)


def native_job(row: Row, drafter: Drafter) -> Job:
    submit, duration = row.moment("submit"), row.seconds("duration")
    pods = row.count("pods", least=1)
    fraction = row.number("comm_fraction", 0.0)
    if fraction > 1:
        raise row.error("comm_fraction", f"{shown(row.text('comm_fraction'))} is above 1")
    name, queue = row.name("name"), drafter.queue(row.text("queue"))
    pod_sets = drafter.pod_sets(pods, row.count("gpus_per_pod"), _request(row, pods))
    return drafter.job(
        name,
        queue,
        drafter.on_flavors(pod_sets, {MAIN: row.text("flavor")}, queue),
        submit,
        duration,
        priority=row.count("priority", 0, least=_LOWEST_PRIORITY),
        time_limit=row.seconds("time_limit", 0.0) or None,
        comm_fraction=fraction,
        user=row.text("user"),
    )


def _request(row: Row, pods: int) -> TopologyRequest:
    required, preferred = _level(row, "required"), _level(row, "preferred")
    if required and preferred:
        raise row.error("preferred", "required is also given; keep only one of them")
    level, size = _level(row, "slice_level"), row.count("slice_size", 0)
    if size and not level:
        raise row.error("slice_level", "it has no value, and slice_size needs it")
    if level and not size:
        raise row.error("slice_size", "slice_level needs a size of 1 or more")
    if size and pods % size:
        raise row.error("slice_size", f"{size} does not divide {pods}, the number of pods")
    mode = Mode.REQUIRED if required else Mode.PREFERRED if preferred else None
    return TopologyRequest(mode, required or preferred, (Slice(level, size),) if level else ())


def _level(row: Row, column: str) -> str | None:
    text = row.text(column)
    try:
        return check_label_key(text, "") if text else None
    except FieldError as error:
        raise row.error(column, str(error)) from None
