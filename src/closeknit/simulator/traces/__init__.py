"""Traces of jobs, each kind recognised by its content."""

from closeknit.errors import InputError
from closeknit.manifests.files import read_text
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces import native
from closeknit.simulator.traces.drafting import Drafter
from closeknit.simulator.traces.table import Table


def read_trace(path: str, drafter: Drafter) -> list[Job]:
    try:
        table = Table(read_text(path), (*native.REQUIRED, *native.OPTIONAL))
        return [native.native_job(row, drafter) for row in table.rows()]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
