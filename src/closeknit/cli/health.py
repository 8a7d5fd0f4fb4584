"""The `closeknit health` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.options import Format, Output, option
from closeknit.errors import InputError

health = typer.Typer(help="Judge nodes from their logs and test output.", no_args_is_help=True)


@health.command()
def scan(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Files, folders, .gz, or - for standard input."),
    ],
    output: Output = Format.TEXT,
    mark_slow: Annotated[
        bool,
        typer.Option(
            "--mark-slow", help="Set or clear CloseknitSlow on the Nodes in nccl-tests logs."
        ),
    ] = False,
    kubeconfig: Annotated[Path | None, option("FILE", "The cluster for --mark-slow.")] = None,
    context: Annotated[
        str | None, option("NAME", "The kubeconfig context for --mark-slow.")
    ] = None,
) -> None:
    """Say whether a node is healthy, suspect or faulty.

    Reads kernel, system and Fabric Manager logs, and the output of nvidia-smi -q, nvidia-smi
    nvlink, dcgmi diag, dcgmi health and nccl-tests. Several nodes' nccl-tests logs are compared.
    """
    from closeknit.health.scan import scan as scan_files
    from closeknit.model.text import plural
    from closeknit.views.health import scan_json, scan_text

    if (kubeconfig or context) and not mark_slow:
        raise InputError("--kubeconfig and --context are only for --mark-slow")
    found = scan_files(files)
    if mark_slow:
        from closeknit.health.marking import mark_nodes

        slow, others = mark_nodes(found, kubeconfig, context)
        marked = (
            f"Marked {plural(slow, 'Node')} as slow, and cleared the mark, if any, on {others}."
        )
        print(marked, file=sys.stderr)
    print(scan_json(found) if output is Format.JSON else scan_text(found))
