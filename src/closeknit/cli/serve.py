"""The `closeknit serve` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.manifests import JobKinds
from closeknit.cli.options import option


def serve(
    kubeconfig: Annotated[
        Path | None,
        option(
            "FILE",
            "The cluster to run. Default: $KUBECONFIG, ~/.kube/config, or the pod's account.",
        ),
    ] = None,
    listen: Annotated[
        str, option("HOST:PORT", "Plain HTTP: the dashboard, /metrics and the probes.")
    ] = "127.0.0.1:8080",
    webhook_url: Annotated[
        str | None,
        option(
            "https://HOST:PORT",
            "Outside a cluster: where to listen for the API server's webhook calls.",
        ),
    ] = None,
    lease_seconds: Annotated[
        int,
        option(
            "N",
            "How long a leader may be silent before another replica takes over.",
            min=3,
            max=3600,
        ),
    ] = 15,
    shadow: Annotated[
        bool,
        typer.Option(
            "--shadow",
            help="Beside Kueue: write nothing, and log where closeknit would decide otherwise.",
        ),
    ] = False,
    job_kinds: JobKinds = None,
) -> None:
    """Run the controller: queue Jobs, place their pods, and release each gang whole."""
    from closeknit.controller.runtime.addresses import listen_address, webhook_address
    from closeknit.files.loader import read_job_kinds
    from closeknit.install.webhooks import JOB_KINDS_VARIABLE

    read_job_kinds(job_kinds or (), JOB_KINDS_VARIABLE, os.environ.get(JOB_KINDS_VARIABLE, "[]"))
    if shadow:
        from closeknit.controller.migration.shadow import run as run_shadow

        run_shadow(kubeconfig, listen_address(listen))
        return
    from closeknit.controller.server.main import run

    webhook = webhook_address(webhook_url) if webhook_url else None
    run(kubeconfig, listen_address(listen), webhook, lease_seconds)
