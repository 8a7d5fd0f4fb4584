"""The `closeknit map` command."""

from enum import StrEnum
from typing import Annotated

import typer

from closeknit.cli.options import (
    AllNamespaces,
    Context,
    Files,
    Format,
    Kubeconfig,
    Namespace,
    Now,
    Output,
    moment,
    option,
)


class By(StrEnum):
    """The values of `--by`."""

    JOB = "job"
    QUEUE = "queue"


def map_(
    files: Files = None,
    by: Annotated[By, typer.Option(help="What the letters and colours stand for.")] = By.JOB,
    gpus: Annotated[
        int | None, option("N", "Say where there is room for jobs of this many GPUs.", min=1)
    ] = None,
    domain: Annotated[
        str | None, option("PATH", "List one domain node by node, such as b1/r07 or r07.")
    ] = None,
    planned: Annotated[
        bool, typer.Option("--planned", help="Draw the cluster as `plan` would leave it.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Draw the racks and the jobs on them, and say where a new job would have room."""
    from closeknit.fabric.mapping import find_domains, map_cluster
    from closeknit.views.map import Style, print_map
    from closeknit.views.text import as_json

    found = map_cluster(files or (), kubeconfig, context, moment(now), gpus, planned=planned)
    if domain:
        found = find_domains(found, domain)
    if output is Format.JSON:
        print(as_json(found))
    else:
        only = None if all_namespaces else namespace
        print_map(found, Style(by is By.QUEUE, only, gpus, zoomed=bool(domain)))
