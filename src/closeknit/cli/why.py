"""The `closeknit why` command."""

from typing import Annotated

import typer

import closeknit
from closeknit.cli.options import (
    AllNamespaces,
    Context,
    Files,
    Format,
    Kubeconfig,
    Now,
    Output,
    moment,
    option,
)
from closeknit.errors import InputError, NoSuchJob


def why(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The job, or NAMESPACE/NAME.")],
    files: Files = None,
    namespace: Annotated[
        str | None, option("NAME", "The job's namespace.", "--namespace", "-n")
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
    database: Annotated[
        str | None,
        option("FILE|URL", "The database of `closeknit record`, for a job that has ended."),
    ] = None,
) -> None:
    """Explain why one job waits, and what would let it start. Changes nothing."""
    from closeknit.views.why import why_text

    only, at = None if all_namespaces else namespace, moment(now)
    try:
        answer = closeknit.why(
            name, *files or (), namespace=only, kubeconfig=kubeconfig, context=context, now=at
        )
    except InputError as error:
        # A bad file is an error. A cluster that cannot be read need not be.
        if database is None or (files and not isinstance(error, NoSuchJob)):
            raise
        from closeknit.cli.past_job import past_answer
        from closeknit.planner.job_lookup import Wanted

        print(past_answer(database, Wanted.parse(name, only), error, as_json=output is Format.JSON))
        return
    print(answer.to_json() if output is Format.JSON else why_text(answer))
