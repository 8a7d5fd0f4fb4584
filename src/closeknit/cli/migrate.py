"""The `closeknit migrate` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.manifests import Home
from closeknit.cli.options import Format, Output, contexts, option
from closeknit.errors import InputError

_INTERRUPTED = 130


def migrate(
    apply: Annotated[
        bool,
        typer.Option("--apply", help="Carry out the steps. Without this, they are only listed."),
    ] = False,
    back: Annotated[bool, typer.Option("--back", help="Return to Kueue.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Move even if the checks find blockers.")
    ] = False,
    image: Annotated[
        str | None, option("NAME", "The image to install. Default: closeknit:VERSION.")
    ] = None,
    agent: Annotated[bool, typer.Option("--agent", help="Install the health agent too.")] = False,
    kueue_config: Annotated[
        Path | None,
        option("FILE", "A copy of Kueue's Configuration. Default: the one in Kueue's ConfigMap."),
    ] = None,
    timeout: Annotated[
        str, option("DURATION", "How long to wait for a controller to start or stop.")
    ] = "5m",
    namespace: Home = None,
    output: Output = Format.TEXT,
    kubeconfig: Annotated[
        Path | None, option("FILE", "The kubeconfig of the cluster to move.")
    ] = None,
    context: Annotated[
        str | None, option("NAME", "The kubeconfig's context to use.", autocompletion=contexts)
    ] = None,
) -> None:
    """Move a cluster from Kueue to closeknit, or back. Exits 1 if it is blocked or stops early."""
    import asyncio

    from closeknit.apis.scalars import parse_duration
    from closeknit.controller.migration.move.command import move
    from closeknit.controller.migration.move.forward import Wishes
    from closeknit.kube import KubeError
    from closeknit.views.migrate import migration_text
    from closeknit.views.text import as_json, plain

    if back and (image or agent or kueue_config):
        raise InputError("--back does not go with --image, --agent or --kueue-config")
    seconds = parse_duration(timeout, "--timeout")
    work = move(
        kubeconfig,
        context,
        namespace,
        None if back else Wishes(image, agent, kueue_config),
        apply=apply,
        force=force,
        patience=seconds,
        announce=lambda change: print(plain(change.description), file=sys.stderr),
    )
    try:
        report = asyncio.run(work)
    except KubeError as error:
        raise InputError(str(error)) from None
    except KeyboardInterrupt:
        print("closeknit: interrupted; run the same command again to go on", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    print(as_json(report) if output is Format.JSON else migration_text(report))
    if report.blockers or report.failure:
        raise typer.Exit(1)
