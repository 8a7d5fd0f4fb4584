"""The `closeknit manifests` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.options import option

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def _dns_label(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(_LABEL, name):
        raise typer.BadParameter("use 1 to 63 lowercase letters, digits and inner hyphens")
    return name


def _dns_name(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise typer.BadParameter("use lowercase letters, digits, and inner hyphens and dots")
    return name


Home = Annotated[
    str | None,
    option(
        "NAME",
        "The controller's namespace. Default: closeknit-system.",
        "--namespace",
        "-n",
        callback=_dns_label,
    ),
]
JobKinds = Annotated[
    list[Path] | None,
    option(
        "FILE",
        "A file of JobKinds, which describe your own kinds of job. Repeatable.",
        "--job-kinds",
    ),
]


def manifests(
    crds: Annotated[bool, typer.Option("--crds", help="Print the CRDs alone.")] = False,
    image: Annotated[
        str | None, option("NAME", "The controller's image. Default: closeknit:VERSION.")
    ] = None,
    namespace: Home = None,
    no_kueue_crds: Annotated[
        bool,
        typer.Option(
            "--no-kueue-crds",
            help="Leave out the CRDs for Kueue's kinds, if the cluster already has them.",
        ),
    ] = False,
    no_agent: Annotated[
        bool, typer.Option("--no-agent", help="Leave out the health agent.")
    ] = False,
    agent_runtime_class: Annotated[
        str | None,
        option(
            "NAME",
            "The agent's RuntimeClass: nvidia, under GPU Operator 25.10 or later.",
            callback=_dns_name,
        ),
    ] = None,
    job_kinds: JobKinds = None,
    recorder: Annotated[
        bool, typer.Option("--recorder", help="Add the recorder, which keeps a history of jobs.")
    ] = False,
    recorder_only: Annotated[
        bool, typer.Option("--recorder-only", help="Print the recorder alone, to run beside Kueue.")
    ] = False,
    recorder_secret: Annotated[
        str | None,
        option(
            "NAME",
            "A Secret whose key `url` names the recorder's PostgreSQL database, which the "
            "dashboard's Usage page then reads too. "
            "Default: a SQLite file on a volume.",
            callback=_dns_name,
        ),
    ] = None,
) -> None:
    """Print everything to install, for `kubectl apply -f -`."""
    from closeknit.files.loader import read_job_kinds
    from closeknit.install.bundle import installation, recorder_alone, to_yaml
    from closeknit.install.controller import Choices

    records = recorder or recorder_only
    if recorder_secret and not records:
        raise typer.BadParameter("it needs --recorder", param_hint="--recorder-secret")
    if crds and (image or namespace or no_agent or agent_runtime_class or job_kinds or records):
        raise typer.BadParameter("it goes only with --no-kueue-crds", param_hint="--crds")
    if no_agent and agent_runtime_class:
        raise typer.BadParameter(
            "it does not go with --no-agent", param_hint="--agent-runtime-class"
        )
    read_job_kinds(job_kinds or ())
    usual = Choices()
    choices = Choices(
        namespace=namespace or usual.namespace,
        image=image or usual.image,
        kueue_crds=not no_kueue_crds,
        agent=not no_agent,
        agent_runtime_class=agent_runtime_class or "",
        recorder=records,
        recorder_secret=recorder_secret or "",
    )
    chosen = recorder_alone(choices) if recorder_only else installation(choices)
    print(to_yaml(m for m in chosen if not crds or m["kind"] == "CustomResourceDefinition"), end="")
