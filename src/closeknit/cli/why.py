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
) -> None:
    """Explain why one job waits, and what would let it start. Changes nothing."""
    from closeknit.views.why import why_text

    only = None if all_namespaces else namespace
    answer = closeknit.why(
        name, *files or (), namespace=only, kubeconfig=kubeconfig, context=context, now=moment(now)
    )
    print(answer.to_json() if output is Format.JSON else why_text(answer))
