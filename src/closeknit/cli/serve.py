"""The `closeknit serve` command."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.dashboard import usage_reader
from closeknit.cli.manifests import JobKinds
from closeknit.cli.options import DashboardDatabase, option


def serve(
    kubeconfig: Annotated[
        Path | None,
        option(
            "FILE",
            "The kubeconfig to use. Default: $KUBECONFIG, ~/.kube/config, or the pod's account.",
        ),
    ] = None,
    listen: Annotated[
        str,
        option(
            "HOST:PORT", "Where to serve the dashboard, /metrics and the probes, over plain HTTP."
        ),
    ] = "127.0.0.1:8080",
    webhook_url: Annotated[
        str | None,
        option(
            "https://HOST:PORT",
            "Where to listen for the API server's webhook calls, when run outside the cluster.",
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
            help="Run beside Kueue, change nothing, and log each decision on which the two differ.",
        ),
    ] = False,
    job_kinds: JobKinds = None,
    database: DashboardDatabase = None,
) -> None:
    """Run the controller: queue Jobs, place their pods, and release each gang whole."""
    from closeknit.controller.runtime.addresses import listen_address, webhook_address
    from closeknit.files.loader import read_job_kinds
    from closeknit.install.webhooks import JOB_KINDS_VARIABLE

    read_job_kinds(job_kinds or (), JOB_KINDS_VARIABLE, os.environ.get(JOB_KINDS_VARIABLE, "[]"))
    if shadow:
        from closeknit.controller.migration.shadow import run as run_shadow

        if database:
            print("closeknit: --shadow has no dashboard, so it reads no database.", file=sys.stderr)
        run_shadow(kubeconfig, listen_address(listen))
        return
    from closeknit.controller.server.main import run

    webhook = webhook_address(webhook_url) if webhook_url else None
    run(kubeconfig, listen_address(listen), webhook, lease_seconds, usage_reader(database))
