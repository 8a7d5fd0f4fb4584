"""The `closeknit record` command."""

from pathlib import Path
from typing import Annotated

from closeknit.cli.options import Context, Database, option


def record(
    database: Database,
    kubeconfig: Annotated[
        Path | None,
        option(
            "FILE",
            "The kubeconfig to use. Default: $KUBECONFIG, ~/.kube/config, or the pod's account.",
        ),
    ] = None,
    context: Context = None,
) -> None:
    """Keep every job and each of its runs in a database. Only reads the cluster."""
    from closeknit.daemon import run_until_signal
    from closeknit.history import recorder

    run_until_signal(recorder.record(database, kubeconfig, context))
