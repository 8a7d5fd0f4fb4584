"""Published traces: Microsoft's Philly and ITP, and Shanghai AI Laboratory's Kalos."""

from closeknit.simulator.jobs import Job
from closeknit.simulator.traces.drafting import Drafter
from closeknit.simulator.traces.table import Row

PHILLY = ("timestamp", "duration", "num_gpus")
ITP = ("job_id", "submission_time", "duration", "num_gpu")
KALOS = (
    "job_id",
    "arrival_time",
    "num_iteration",
    "iteration_computing_time",
    "gpu_workers",
    "gpu_per_worker",
)


def philly_job(row: Row, drafter: Drafter) -> Job:
    """Its rows have no names, so each is named after its line."""
    queue = drafter.known_queue(row.text("cluster"))
    shape = drafter.shaped(row.count("num_gpus", least=1))
    submit, duration = row.moment("timestamp"), row.seconds("duration")
    return drafter.job(f"line-{row.line}", queue, shape, submit, duration)


def itp_job(row: Row, drafter: Drafter) -> Job:
    shape = drafter.shaped(row.count("num_gpu", least=1))
    submit, duration = row.moment("submission_time"), row.seconds("duration")
    return drafter.job(row.name("job_id"), drafter.queue(""), shape, submit, duration)


def kalos_job(row: Row, drafter: Drafter) -> Job:
    """The converted file spells a duration as iterations. Its network times are not measured."""
    gpus = row.count("gpu_workers", least=1) * row.count("gpu_per_worker", least=1)
    duration = row.number("num_iteration") * row.number("iteration_computing_time")
    shape, submit = drafter.shaped(gpus), row.moment("arrival_time")
    return drafter.job(row.name("job_id"), drafter.queue(""), shape, submit, duration)
