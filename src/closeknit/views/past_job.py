"""Renders the answer of `closeknit why` for a job that has ended, from its recorded history."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from msgspec import to_builtins

from closeknit.apis.scalars import to_time
from closeknit.history.records import CHANGED, DELETED, REQUEUED, SUSPENDED, Job, Run
from closeknit.model.text import clock, plural
from closeknit.planner.report import Answer
from closeknit.views.plan import bullets, titled
from closeknit.views.text import as_json, node_ranges, wrapped

_ENDINGS = {
    CHANGED: "Its size, its queue or its booking then changed.",
    SUSPENDED: "It was then suspended.",
    REQUEUED: "It then went back into the queue.",
    DELETED: "It was then deleted.",
}


def past_job_text(job: Job, warnings: Sequence[str]) -> str:
    events = [(run.queued_at, text) for run in job.runs for text in _wait(run)]
    events += [(run.started_at, _run(run)) for run in job.runs if run.started_at is not None]
    events += [(swap.at, swap.message) for swap in job.swaps]
    lines = [f"{clock(at)}: {text}" for at, text in sorted(events, key=lambda each: each[0])]
    sections = {"History": bullets(lines), "Warnings": bullets(warnings)}
    heading = wrapped(f"{job.kind} {job.ref} has finished: {job.outcome}", "")
    return "\n\n".join([heading, wrapped(_summary(job), ""), *titled(sections)])


def past_job_json(job: Job, warnings: Sequence[str]) -> str:
    """The fields of any answer of `why`, with the state `finished`, and the job's history."""
    answer = Answer(
        job.namespace,
        job.name,
        job.kind,
        "pending",
        reason=job.outcome,
        message=_summary(job),
        queue=job.local_queue,
        priority=job.priority,
        gpus=max((run.gpus for run in job.runs), default=0),
        warnings=tuple(warnings),
    )
    history = {
        "user": job.submitter,
        "submitted": to_time(job.submitted_at),
        "ended": to_time(job.ended_at or 0),
        "runs": [*map(_run_fields, job.runs)],
        "swaps": [{"at": to_time(each.at), "message": each.message} for each in job.swaps],
    }
    return as_json(to_builtins(answer) | {"state": "finished", "history": history})


def _run_fields(run: Run) -> dict[str, object]:
    times = {"queued": run.queued_at, "started": run.started_at, "ended": run.ended_at}
    return {
        **{name: None if at is None else to_time(at) for name, at in times.items()},
        "queue": run.queue,
        "flavor": run.flavor,
        "booking": run.booking,
        "gpus": run.gpus,
        "podSets": run.shares,
        "ending": run.ending,
        "evicted": run.evicted,
        "message": run.message,
        "lostGPUHours": round(run.lost_gpu_seconds / 3600, 6),
    }


def _summary(job: Job) -> str:
    ran = sum(run.run_seconds for run in job.runs)
    waited = sum(run.wait_seconds for run in job.runs)
    by = f" by {job.submitter}" if job.submitter else ""
    text = (
        f"It was submitted{by} at {clock(job.submitted_at)}, and ended at "
        f"{clock(job.ended_at or 0)}. It waited for {_span(waited)} and ran for {_span(ran)}."
    )
    if evictions := sum(run.evicted for run in job.runs):
        lost = sum(run.lost_gpu_seconds for run in job.runs) / 3600
        text += f" It was evicted {plural(evictions, 'time')}, and lost {lost:,.2f} GPU-hours."
    return text


def _wait(run: Run) -> Iterator[str]:
    if run.wait_seconds or run.started_at is None:
        where = f" in ClusterQueue {run.queue}" if run.queue else ""
        then = _ending(run) if run.started_at is None else ""
        yield f"It waited{where} for {_span(run.wait_seconds)}. {then}".strip()


def _run(run: Run) -> str:
    nodes = list(dict.fromkeys(node for share in run.shares for node in share.nodes))
    text = f"It ran for {_span(run.run_seconds)} on {plural(run.gpus, 'GPU')}"
    text += f" of flavor {run.flavor}" if run.flavor else ""
    text += f", on {node_ranges(nodes)}" if nodes else ""
    text += f", in Booking {run.booking}" if run.booking else ""
    return f"{text}. {_ending(run)}".strip()


def _ending(run: Run) -> str:
    text = _ENDINGS.get(run.ending, "")
    if run.evicted:
        text = f"It was evicted ({run.ending}): {run.message}"
    return f"{text} The time of that was not seen." if run.end_unseen else text


def _span(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
