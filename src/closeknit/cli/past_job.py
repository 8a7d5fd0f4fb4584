"""The part of `closeknit why` that answers from the history."""

from contextlib import closing

from closeknit.errors import InputError, NoSuchJob
from closeknit.history.database import Database
from closeknit.history.jobs import jobs_named
from closeknit.model.text import listing, plural
from closeknit.planner.job_lookup import Wanted
from closeknit.views.past_job import past_job_json, past_job_text


def past_answer(address: str, wanted: Wanted, failure: InputError, *, as_json: bool) -> str:
    """The latest ended job of that name. `failure` says why the cluster gave no answer."""
    with closing(Database(address)) as database, database.reading() as connection:
        named = jobs_named(connection, wanted.name, wanted.namespace)
    ended = [job for job in named if job.ended_at is not None]
    if not ended:
        raise InputError(f"{failure} ({database.name} has no ended job of that name)")
    if len(refs := sorted({job.ref for job in ended})) > 1:
        raise InputError(f"{wanted} could be {listing(refs)}; name one of them")
    job, warnings = ended[-1], []
    if not isinstance(failure, NoSuchJob):
        warnings.append(
            f"The cluster may have a newer job of this name, but was not read: {failure}"
        )
    if len(ended) > 1:
        warnings.append(f"This is the latest of {plural(len(ended), 'ended job')} of this name.")
    return (past_job_json if as_json else past_job_text)(job, warnings)
