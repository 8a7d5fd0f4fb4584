"""Reads a trace from the output of Slurm's `sacct -P`."""

import re

from closeknit.apis.scalars import shown
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces.drafting import Drafter
from closeknit.simulator.traces.table import Row, in_seconds

REQUIRED = (
    "jobid|jobidraw",
    "submit",
    "elapsed|elapsedraw|end",
    "alloctres|reqtres|allocgres|reqgres",
)
OPTIONAL = (
    *("start", "state", "nnodes", "partition", "account"),
    *("timelimit", "timelimitraw", "user"),
)
FREE_TEXT = (
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "extra", "licenses"),
    *("submitline", "workdir", "wckey", "container", "stdin", "stdout", "stderr"),
)
"""The columns whose text users choose."""
HINT = "run sacct -P -X -a -o JobID,Submit,Start,End,Elapsed,State,AllocTRES,Partition,Timelimit"

_UNFINISHED = ("RUNNING", "PENDING", "SUSPENDED", "RESIZING")
_NO_LIMIT = ("unlimited", "partition_limit", "invalid", "")
_SPAN = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d(?:\.\d+)?)", re.ASCII)
_ALL_GPUS = re.compile(r"(?:^|,)gres/gpu=(\d{1,9})(?:,|$)")
_TYPED_GPUS = re.compile(r"(?:^|,)(?:gres/gpu:[^,=]+=|gpu:(?:[^,:]+:)?)(\d{1,9})(?=[,(]|$)")
_NODES = re.compile(r"(?:^|,)node=(\d{1,9})(?:,|$)")


def slurm_job(row: Row, drafter: Drafter) -> Job | None:
    name = row.text("jobid") or row.text("jobidraw") or row.name("jobid")
    if "." in name:
        return None  # A step of a job that has its own row.
    resources = next(filter(None, map(row.text, REQUIRED[-1].split("|"))), "")
    gpus = sum(map(int, _ALL_GPUS.findall(resources) or _TYPED_GPUS.findall(resources)))
    if why := _unusable(row, gpus):
        drafter.skip(why)
        return None
    listed = _NODES.search(resources)
    nodes = int(listed[1]) if listed else row.count("nnodes", 1)
    duration, limit = _elapsed(row), _limit(row)
    return drafter.job(
        drafter.unused(name),
        drafter.known_queue(row.text("partition"), row.text("account")),
        drafter.shaped(gpus, min(nodes, gpus)),
        row.moment("submit"),
        # Slurm takes a little while to kill a job at its limit.
        min(duration, limit or duration),
        time_limit=limit,
        user=row.text("user"),
    )


def _unusable(row: Row, gpus: int) -> str | None:
    if row.text("state").startswith(_UNFINISHED) or row.raw("end") == "Unknown":
        return "not finished"
    if row.raw("start") in ("None", "Unknown") or not _elapsed(row):
        return "never ran"
    return None if gpus else "no GPUs"


def _elapsed(row: Row) -> float:
    if row.text("elapsedraw"):
        return row.number("elapsedraw")
    if row.text("elapsed"):
        return _span(row, "elapsed")
    seconds = row.moment("end") - row.moment("start")
    if seconds < 0:
        raise row.error("end", "it is before start")
    return seconds


def _limit(row: Row) -> float | None:
    if row.text("timelimitraw").lower() not in _NO_LIMIT:
        return row.number("timelimitraw") * 60 or None
    return None if row.text("timelimit").lower() in _NO_LIMIT else _span(row, "timelimit") or None


def _span(row: Row, column: str) -> float:
    found = _SPAN.fullmatch(row.text(column))
    if found is None:
        raise row.error(column, f"{shown(row.text(column))} is not a span such as 1-02:30:00")
    return in_seconds(*found.groups())
