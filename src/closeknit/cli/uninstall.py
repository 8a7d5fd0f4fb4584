"""The `closeknit uninstall` command."""

from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.manifests import Home, JobKinds
from closeknit.cli.options import option
from closeknit.errors import InputError


def uninstall(
    apply: Annotated[
        bool, typer.Option("--apply", help="Remove closeknit. Without this, nothing is changed.")
    ] = False,
    release_waiting_pods: Annotated[
        bool,
        typer.Option("--release-waiting-pods", help="Also start the plain pods that wait in line."),
    ] = False,
    namespace: Home = None,
    kubeconfig: Annotated[
        Path | None, option("FILE", "The kubeconfig of the cluster to remove closeknit from.")
    ] = None,
    context: Annotated[str | None, option("NAME", "The kubeconfig's context to use.")] = None,
    job_kinds: JobKinds = None,
) -> None:
    """Remove closeknit and its gates. Running jobs go on, and waiting jobs stay suspended."""
    import asyncio

    from closeknit.controller.migration.uninstall import remove
    from closeknit.files.loader import read_job_kinds
    from closeknit.kube import KubeError
    from closeknit.views.uninstall import removal_text

    read_job_kinds(job_kinds or ())
    work = remove(kubeconfig, context, namespace, apply=apply, release_waiting=release_waiting_pods)
    try:
        removal = asyncio.run(work)
    except KubeError as error:
        raise InputError(str(error)) from None
    print(removal_text(removal))
    if removal.failures:
        raise typer.Exit(1)
